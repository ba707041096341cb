"""Standard preprocessing of the baselines' inputs."""

import numpy as np
import scipy.sparse as sp

from ncore.core.features import FeatureKind, to_compact_csr
from ncore.core.graph import Graph
from ncore.core.splits import assign_folds
from ncore.numerics.kernels.operators import normalize_adjacency

MAX_PRECOMPUTED_ENTRIES = 30_000_000  # a judgement call: about 240 MB as a float32 CSR matrix


def standardise_features(graph: Graph) -> sp.csr_array:
    """Standardise numeric columns with mean imputation, and scale word columns to a root mean square of 1.

    A numeric column that is mostly zero is not centred, so that it stays sparse.
    """
    matrix, kinds = graph.features.matrix, graph.features.kinds
    columns, values = matrix.indices, matrix.data.astype(np.float64)
    missing = np.isnan(values)

    def sum_by_column(entries: np.ndarray) -> np.ndarray:
        return np.bincount(columns, entries, len(kinds))

    values[missing] = 0
    means = sum_by_column(values) / np.maximum(graph.num_nodes - sum_by_column(missing), 1)
    values[missing] = means[columns[missing]]
    entry_counts = np.bincount(columns, minlength=len(kinds))
    variances = (
        sum_by_column((values - means[columns]) ** 2) + (graph.num_nodes - entry_counts) * means**2
    ) / graph.num_nodes
    is_numeric, is_word = kinds <= FeatureKind.DATE, kinds == FeatureKind.WORD
    scales = np.where(is_numeric & (variances > 1e-12 * means**2), np.sqrt(variances), 1.0)
    if entry_counts[is_word].any():
        scales[is_word] = np.sqrt(np.mean(values[is_word[columns]] ** 2))
    scaled = sp.csr_array((values / scales[columns], columns, matrix.indptr), shape=matrix.shape)
    centres = np.where(is_numeric & (entry_counts > graph.num_nodes / 2), means / scales, 0)
    return to_compact_csr(scaled - sp.csr_array(np.ones((graph.num_nodes, 1))) @ sp.csr_array(centres[None]))


def build_mlp_inputs(graph: Graph) -> list[sp.csr_array]:
    """Return the features or, if there are none, an identity matrix, which learns node embeddings."""
    identity = to_compact_csr(sp.eye_array(graph.num_nodes, format="csr"))
    return [graph.derived(standardise_features) if len(graph.features) else identity]


def build_gcn_inputs(graph: Graph) -> list[sp.csr_array]:
    """Return the factors of adjacency @ features, as one precomputed product if it is small enough."""
    [features], adjacency = graph.derived(build_mlp_inputs), graph.derived(build_gcn_adjacency)
    max_entries = min(
        np.diff(features.indptr)[adjacency.indices].sum(dtype=np.int64),
        np.prod(features.shape, dtype=np.int64),
    )
    return (
        [to_compact_csr((adjacency @ features).sorted_indices())]
        if max_entries <= MAX_PRECOMPUTED_ENTRIES
        else [features, adjacency]
    )


def build_gcn_adjacency(graph: Graph) -> sp.csr_array:
    """Return D^-1/2 A D^-1/2 after adding self-loops with the mean edge weight."""
    return normalize_adjacency(graph.adjacency, graph.adjacency.data.mean() if graph.num_edges else 1.0)


def select_holdout_mask(graph: Graph, train: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """Return a mask of a stratified fifth of `train`, excluding any class that it would contain entirely."""
    holdout_mask = assign_folds(graph.keys[train], labels) == 0
    return holdout_mask & np.isin(labels, labels[~holdout_mask])
