"""Node encodings: positional (relative to the graph) and structural (relative to the pair)."""

from collections.abc import Callable
from functools import cache

import numpy as np
import scipy.sparse as sp
lazy from scipy.sparse.linalg import eigsh

from ncore.core.features import to_compact_csr
from ncore.links.split import ObservedGraph
from ncore.links.subgraphs import UNREACHABLE, Subgraphs
from ncore.runtime.threads import limit_blas_threads

# Structural labels are clamped to these sizes, so that an unseen graph produces no unseen label.
VOCABULARY_SIZES = {"none": 1, "de": 4, "de+": 8, "drnl": 16}
RANDOM_WIDTH = 4
SPECTRAL_WIDTH = 8
RESTART_PROBABILITY = 0.15  # PageRank's conventional value
_BATCH_SIZE = 2048  # rows per sparse product, which bounds memory


def compute_structural_labels(kind: str, subgraphs: Subgraphs) -> np.ndarray:
    """Return labels [1 or 2, rows], each below `VOCABULARY_SIZES[kind]`."""
    if kind == "none":
        return np.zeros((1, len(subgraphs.nodes)), np.int32)
    distances = subgraphs.compute_distances(mask_other_endpoint=kind != "de")
    if kind != "drnl":
        return np.minimum(distances, VOCABULARY_SIZES[kind] - 1)
    # Any finite distance past the vocabulary gives the top label, so a small table covers every case.
    max_distance = VOCABULARY_SIZES[kind]
    first, second = np.where(distances == UNREACHABLE, max_distance + 1, np.minimum(distances, max_distance))
    return _build_drnl_table(max_distance)[first, second][None]


@cache
def _build_drnl_table(max_distance: int) -> np.ndarray:
    """Return the double-radius node label of each pair of distances. The last index means unreachable."""
    first, second = np.indices((max_distance + 2, max_distance + 2))
    half, remainder = np.divmod(first + second, 2)
    table = np.minimum(1 + np.minimum(first, second) + half * (half + remainder - 1), max_distance - 1)
    table[-1] = table[:, -1] = 0
    table[0] = table[:, 0] = 1
    return table.astype(np.int32)


def compute_positional_encoding(
    kind: str, observed: ObservedGraph, nodes: np.ndarray, rng: np.random.Generator
) -> np.ndarray:
    """Return float32 features [len(nodes), width]. "rni" draws new values on every call."""
    if kind == "rni":
        return rng.standard_normal((len(nodes), RANDOM_WIDTH), np.float32)
    return observed.derived(_ENCODERS[kind]).take(nodes, axis=0)


def get_input_width(positional_kind: str, structural_kind: str) -> int:
    widths = {"none": 0, "degree": 1, "rni": RANDOM_WIDTH, "random-walk": 3, "pagerank": 1}
    return VOCABULARY_SIZES[structural_kind] + widths.get(positional_kind, SPECTRAL_WIDTH)


def normalise_adjacency(observed: ObservedGraph) -> sp.csr_array:
    """Return D^-1/2 A D^-1/2."""
    scale = sp.diags_array(np.maximum(observed.degrees, 1).astype(np.float32) ** -0.5)
    return to_compact_csr(scale @ observed.adjacency @ scale)


def _encode_empty(observed: ObservedGraph) -> np.ndarray:
    return np.empty((observed.num_nodes, 0), np.float32)


def _encode_degree(observed: ObservedGraph) -> np.ndarray:
    return np.log((1 + observed.degrees) / (1 + observed.degrees.mean()))[:, None].astype(np.float32)


def _encode_random_walk(observed: ObservedGraph) -> np.ndarray:
    """Return the scaled probabilities that a random walk returns to its start after 2, 3 and 4 steps."""
    normalised, return_probabilities = observed.derived(normalise_adjacency), []
    for start in range(0, observed.num_nodes, _BATCH_SIZE):
        one_hop = normalised[start : start + _BATCH_SIZE]
        two_hop = one_hop @ normalised
        return_probabilities.append(
            np.column_stack(
                [(a * b).sum(1) for a, b in ((one_hop, one_hop), (one_hop, two_hop), (two_hop, two_hop))]
            )
        )
    return _scale_columns(np.concatenate(return_probabilities))


def _encode_laplacian(observed: ObservedGraph) -> np.ndarray:
    """Return the eigenvectors of the normalised Laplacian with the smallest eigenvalues."""
    return _scale_columns(
        compute_leading_eigenvectors(observed.derived(normalise_adjacency), SPECTRAL_WIDTH, "LA")
    )


def _encode_svd(observed: ObservedGraph) -> np.ndarray:
    """Return the leading singular vectors of the adjacency matrix, which is symmetric."""
    return _scale_columns(compute_leading_eigenvectors(observed.adjacency, SPECTRAL_WIDTH, "LM"))


def _encode_pagerank(observed: ObservedGraph) -> np.ndarray:
    degrees, rank = np.maximum(observed.degrees, 1), np.ones(observed.num_nodes)
    for _ in range(50):
        rank = RESTART_PROBABILITY + (1 - RESTART_PROBABILITY) * (observed.adjacency @ (rank / degrees))
    return np.log(rank / rank.mean())[:, None].astype(np.float32)


def compute_leading_eigenvectors(matrix: sp.csr_array, count: int, which: str) -> np.ndarray:
    """Return eigenvectors [nodes, count] by decreasing |eigenvalue|, each with its largest entry positive."""
    with limit_blas_threads():
        values, vectors = eigsh(matrix.astype(np.float64), count, which=which, tol=1e-4, rng=0)
    vectors = vectors[:, np.argsort(-np.abs(values), kind="stable")]
    return vectors * np.sign(vectors[np.abs(vectors).argmax(0), np.arange(count)])


def _scale_columns(columns: np.ndarray) -> np.ndarray:
    """Divide each column by its root mean square, which removes the graph's size, then apply arcsinh."""
    scale = np.sqrt(np.mean(columns**2, axis=0))
    return np.arcsinh(columns / np.where(scale > 0, scale, 1)).astype(np.float32)


_ENCODERS: dict[str, Callable[[ObservedGraph], np.ndarray]] = {
    "none": _encode_empty,
    "degree": _encode_degree,
    "random-walk": _encode_random_walk,
    "laplacian": _encode_laplacian,
    "svd": _encode_svd,
    "pagerank": _encode_pagerank,
}
