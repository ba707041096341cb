"""The graph, its splits and the result types, which every other layer uses."""
