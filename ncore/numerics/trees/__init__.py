"""Boosted trees of depth 2, and their exact decomposition into shape functions (GA2M)."""
