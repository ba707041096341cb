"""The link scorer's input statistics, normalised to be comparable between graphs."""

import numpy as np
from numba import njit
from scipy.sparse.csgraph import connected_components

from ncore.links.encodings import normalise_adjacency
from ncore.links.split import ObservedGraph
from ncore.numerics.kernels.blocks import to_block
from ncore.numerics.kernels.sparse import multiply_block
from ncore.runtime import threads
from ncore.runtime.progress import Progress, ignore_progress

STATISTICS = (
    "common",  # the number of common neighbours
    "allocation",  # the resource allocation index: Σ 1/degree over the common neighbours
    "walks_3",  # the pair's entry in the third power of the normalised adjacency matrix
    "walks_4",  # and in the fourth power
    "near_region",  # the cosine similarity of the endpoints' random walk distributions, after a short walk
    "far_region",  # and after a long walk
    "degree",  # the larger endpoint degree, relative to the mean degree
    "prominence",  # Σ 1/degree over each endpoint's neighbours
    "small_neighbours",  # how low the degrees are among the neighbours of the higher-degree endpoint
    "isolated",  # whether an endpoint has degree 0
    "both_isolated",
)
SKETCH_WIDTH = 64  # random projections per node
SKETCH_STEPS = (8, 32)  # Walk lengths, chosen on training and validation edges (docs/method/links.md).
_SELF_LOOP_PROBABILITY = 0.2  # of a lazy random walk, which mixes odd and even lengths
_CHUNK_SIZE = 2048  # pairs per parallel task


def compute_statistics(
    observed: ObservedGraph, pairs: np.ndarray, progress: Progress = ignore_progress
) -> np.ndarray:
    """Return values [pairs, STATISTICS] for the node `pairs` [pairs, 2].

    Each statistic increases with the likelihood of a link, and all have similar scales.
    """
    degrees, mean_degree = observed.degrees[pairs], observed.degrees.mean()
    common, allocation, _, three_hop, four_hop = compute_walk_statistics(observed, pairs, progress).T
    has_larger_degree = degrees == degrees.max(1, keepdims=True)
    columns = (
        np.log1p(common),
        np.log1p(mean_degree * allocation),
        np.log1p(observed.num_nodes * three_hop),
        np.log1p(observed.num_nodes * four_hop),
        *(_compute_cosines(observed, sketch, pairs) for sketch in observed.derived(_compute_sketches)),
        np.log((1 + degrees.max(1)) / (1 + mean_degree)) / 2,
        # Both are discounted by the common neighbours, or hubs would dominate the suggestions.
        observed.derived(_compute_prominence)[pairs].sum(1) / (1 + common),
        np.average(
            observed.derived(_compute_neighbour_degree_deficit)[pairs], axis=1, weights=has_larger_degree
        )
        / (1 + common),
        # An isolated node has no paths, so these two offset its zero path statistics.
        2 * (degrees.min(1) == 0),
        degrees.max(1) == 0,
    )
    return np.column_stack(columns)


def compute_walk_statistics(
    observed: ObservedGraph, pairs: np.ndarray, progress: Progress = ignore_progress
) -> np.ndarray:
    """Return [pairs, 5] walk statistics.

    The columns are the common neighbour count, the resource allocation index, the Adamic-Adar index, and the
    pair's entries in the third and fourth powers of the normalised adjacency matrix.
    """
    degrees = observed.degrees[pairs]
    # Put the higher-degree endpoint first, so that the kernel expands a hub once for all of its pairs.
    pairs = np.where(degrees[:, :1] < degrees[:, 1:], pairs[:, ::-1], pairs)
    normalised, order = observed.derived(normalise_adjacency), np.argsort(pairs[:, 0], kind="stable")
    sorted_pairs, result = np.ascontiguousarray(pairs[order], np.int32), np.empty((len(pairs), 5))

    def compute_chunk(start: int) -> None:
        chunk = slice(start, start + _CHUNK_SIZE)
        result[order[chunk]] = _compute_walk_statistics(
            normalised.indptr, normalised.indices, normalised.data, sorted_pairs[chunk]
        )

    stride = _CHUNK_SIZE * threads.count_available_threads()
    for start in range(0, len(pairs), stride):
        progress(start / len(pairs), "Counting paths between pairs")
        threads.parallel_map(compute_chunk, range(start, min(start + stride, len(pairs)), _CHUNK_SIZE))
    return result


def _compute_prominence(observed: ObservedGraph) -> np.ndarray:
    """Return log((1 + Σ 1/degree of the neighbours) / 2) for each node. It is about 0 on average."""
    allocations = observed.adjacency @ (1 / np.maximum(observed.degrees, 1))
    return np.where(observed.degrees, np.log((1 + allocations) / 2), 0)


def _compute_neighbour_degree_deficit(observed: ObservedGraph) -> np.ndarray:
    """Return how far the mean log degree of each node's neighbours is below its average over the nodes."""
    has_edges = observed.degrees > 0
    mean_log_degree = observed.adjacency @ np.log1p(observed.degrees) / np.maximum(observed.degrees, 1)
    return has_edges * (mean_log_degree.sum() / max(has_edges.sum(), 1) - mean_log_degree)


def _compute_cosines(observed: ObservedGraph, sketch: np.ndarray, pairs: np.ndarray) -> np.ndarray:
    """Return the cosine similarity of each pair's rows of `sketch`, or 0 across connected components."""
    components = observed.derived(_find_components)
    chunks = np.split(pairs, range(16 * _CHUNK_SIZE, len(pairs), 16 * _CHUNK_SIZE))
    cosines = np.concatenate([(sketch[chunk[:, 0]] * sketch[chunk[:, 1]]).sum(1) for chunk in chunks])
    return cosines * (components[pairs[:, 0]] == components[pairs[:, 1]])


def _compute_sketches(observed: ObservedGraph) -> list[np.ndarray]:
    """Return unit-length random projections of the lazy walk distributions after `SKETCH_STEPS`."""
    signals = np.random.default_rng(0).standard_normal((observed.num_nodes, SKETCH_WIDTH), np.float32)
    # Project out the stationary distribution, which is the same from every start node.
    stationary = np.sqrt(observed.degrees / max(observed.adjacency.nnz, 1)).astype(np.float32)
    signals -= np.outer(stationary, np.einsum("i,ij->j", stationary, signals))
    block, sketches = to_block(signals), []
    for step in range(1, max(SKETCH_STEPS) + 1):
        block = multiply_block(
            observed.derived(normalise_adjacency), block, blend=(_SELF_LOOP_PROBABILITY, block)
        )
        if step in SKETCH_STEPS:
            sketches.append(block / np.maximum(np.linalg.norm(block, axis=1, keepdims=True), 1e-20))
    return sketches


def _find_components(observed: ObservedGraph) -> np.ndarray:
    """Return the index of each node's connected component."""
    return connected_components(observed.adjacency, directed=False)[1]


@njit(cache=True, nogil=True)
def _compute_walk_statistics(
    indptr: np.ndarray, indices: np.ndarray, weights: np.ndarray, pairs: np.ndarray
) -> np.ndarray:
    """The kernel of `compute_walk_statistics`, which expands two hops from each endpoint.

    Consecutive pairs with the same first endpoint reuse its expansion.
    """
    result = np.zeros((len(pairs), 5))
    is_neighbour, two_hop = np.zeros(len(indptr) - 1, np.bool_), np.zeros(len(indptr) - 1, np.float32)
    for row in range(len(pairs)):
        first, second = pairs[row]
        if row == 0 or pairs[row - 1, 0] != first:
            for entry in range(indptr[first], indptr[first + 1]):
                intermediate, weight = indices[entry], weights[entry]
                is_neighbour[intermediate] = True
                for next_entry in range(np.uint64(indptr[intermediate]), np.uint64(indptr[intermediate + 1])):
                    two_hop[np.uint32(indices[next_entry])] += weight * weights[next_entry]
        for entry in range(indptr[second], indptr[second + 1]):
            intermediate, three_hop = indices[entry], 0.0
            if is_neighbour[intermediate]:
                degree = indptr[intermediate + 1] - indptr[intermediate]
                result[row, 0] += 1
                result[row, 1] += 1 / degree
                result[row, 2] += 1 / np.log(max(degree, 2))
            for next_entry in range(np.uint64(indptr[intermediate]), np.uint64(indptr[intermediate + 1])):
                three_hop += weights[next_entry] * two_hop[np.uint32(indices[next_entry])]
            result[row, 3] += weights[entry] * two_hop[intermediate]
            result[row, 4] += weights[entry] * three_hop
        if row == len(pairs) - 1 or pairs[row + 1, 0] != first:
            for intermediate in indices[indptr[first] : indptr[first + 1]]:
                is_neighbour[intermediate] = False
                for other in indices[indptr[intermediate] : indptr[intermediate + 1]]:
                    two_hop[np.uint32(other)] = 0
    return result
