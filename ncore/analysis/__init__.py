"""Analyses of a graph or a run, returned as data. Plotting is in `ncore.output`."""
