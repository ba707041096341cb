"""Typical values, which explanations cite beside a node's own: medians over the predicted nodes."""

import math
from collections.abc import Callable
from functools import cache, lru_cache

import numpy as np

from ncore.core.features import FeatureKind, format_number
from ncore.core.graph import Graph

_SAMPLE_SIZE = 2000  # a judgement call; the median's standard error is about one percentile


def sample_targets(graph: Graph) -> np.ndarray:
    """Return a sorted sample of the predicted nodes, independent of their order. Use `graph.derived`."""
    nodes = np.flatnonzero(graph.targets)
    if len(nodes) <= _SAMPLE_SIZE:
        return nodes
    return np.sort(nodes[np.argpartition(graph.keys[nodes], _SAMPLE_SIZE)[:_SAMPLE_SIZE]])


def compute_median(values: np.ndarray) -> float:
    """Return the upper median, which is always one of `values`, ignoring NaN. NaN if there is no value."""
    present = np.sort(values[~np.isnan(values)])
    return float(present[len(present) // 2]) if len(present) else math.nan


def build_median_lookup(graph: Graph) -> Callable[[int], float]:
    """Return a function from a feature's index to its median; NaN for a flag or word. Use `graph.derived`."""
    features, sample = graph.features, graph.derived(sample_targets)
    get_rows = cache(lambda: features.matrix[sample].tocsc())

    @cache
    def get_median(column: int) -> float:
        is_numeric = features.kinds[column] <= FeatureKind.DATE
        return compute_median(get_rows()[:, [column]].toarray()) if is_numeric else math.nan

    return get_median


def format_typical(kind: int, value: float, median: float) -> str:
    """Return a suffix such as " (typical: 60)", or "" if `median` equals `value` or either is NaN."""
    return "" if value == median or math.isnan(value + median) else _format_median(kind, median)


@lru_cache(maxsize=4096)
def _format_median(kind: int, median: float) -> str:
    return f" (typical: {format_number(kind, median)})"
