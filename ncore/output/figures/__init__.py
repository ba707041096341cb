"""Plotly figures from result objects, for pages, notebooks and the report."""
