"""Splitters, leakage and drift tests, and intervals. Nothing here depends on a fitted model."""
