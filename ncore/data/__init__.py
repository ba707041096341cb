"""The graph catalogue, generators, downloads and the saved-graph format."""
