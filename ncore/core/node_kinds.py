"""Features that belong to another node kind, such as a product's price on a customer."""

import numpy as np

from ncore.core.graph import Graph


def find_foreign_features(
    graph: Graph, nodes: np.ndarray | int, columns: np.ndarray | slice = slice(None)
) -> np.ndarray:
    """Return a mask of the `columns` that only kinds other than that of the matching `nodes` have."""
    if graph.kind_indices is None:
        return np.zeros(len(graph.features), bool)[columns]
    return graph.derived(_build_foreign_mask)[graph.kind_indices[nodes], columns]


def _build_foreign_mask(graph: Graph) -> np.ndarray:
    """Return a mask [kinds, features] of the features that have no value in one kind but do in another."""
    assert graph.kind_indices is not None
    matrix, has_value = graph.features.matrix, np.zeros((len(graph.kinds), len(graph.features)), bool)
    is_present = ~np.isnan(matrix.data)
    has_value[graph.kind_indices.repeat(np.diff(matrix.indptr))[is_present], matrix.indices[is_present]] = (
        True
    )
    return ~has_value & has_value.any(0)
