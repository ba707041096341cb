"""Three classic link scores that need no training."""

import numpy as np
from numba import njit

from ncore.links.encodings import RESTART_PROBABILITY
from ncore.links.split import ObservedGraph
from ncore.links.statistics import compute_walk_statistics
from ncore.runtime import threads

# Residual per edge below which a node is not pushed; a judgement call between speed and error.
TOLERANCE = 3e-5


def compute_baseline_scores(observed: ObservedGraph, pairs: np.ndarray) -> dict[str, np.ndarray]:
    """Return each baseline's scores for `pairs`, keyed by its display name."""
    common, _, adamic_adar = compute_walk_statistics(observed, pairs).T[:3]
    return {
        "Common neighbours": common.astype(int),
        "Adamic-Adar": adamic_adar,
        "Personalised PageRank": compute_personalised_pagerank(observed, pairs),
    }


def compute_personalised_pagerank(observed: ObservedGraph, pairs: np.ndarray) -> np.ndarray:
    """Return, for each pair (u, v), the personalised PageRank of v from u plus that of u from v."""
    graph = observed.adjacency
    chunks = np.array_split(np.ascontiguousarray(pairs, np.int32), threads.count_available_threads())
    return np.concatenate(
        threads.parallel_map(lambda chunk: _compute_pair_pagerank(graph.indptr, graph.indices, chunk), chunks)
    )


@njit(cache=True, nogil=True)
def _compute_pair_pagerank(indptr: np.ndarray, indices: np.ndarray, pairs: np.ndarray) -> np.ndarray:
    """Run a forward push from both endpoints of each pair.

    Random walks are reversible, so the second push estimates the value of the first push's residuals.
    """
    degrees, result = np.diff(indptr), np.zeros(len(pairs))
    ranks, residuals = np.zeros((2, len(degrees))), np.zeros((2, len(degrees)))
    visited = np.empty((2, len(degrees)), np.int32)
    for row in range(len(pairs)):
        first, second = pairs[row]
        if degrees[first] == 0 or degrees[second] == 0:
            continue
        first_visited = _push_residuals(indptr, indices, first, ranks[0], residuals[0], visited[0])
        second_visited = _push_residuals(indptr, indices, second, ranks[1], residuals[1], visited[1])
        rank_per_edge = ranks[0, second] / degrees[second]
        for node in first_visited:
            rank_per_edge += (
                residuals[0, node]
                * (ranks[1, node] + RESTART_PROBABILITY * residuals[1, node])
                / degrees[node]
            )
        result[row] = rank_per_edge * (degrees[first] + degrees[second])
        for endpoint, nodes in enumerate((first_visited, second_visited)):
            for node in nodes:
                ranks[endpoint, node] = residuals[endpoint, node] = 0
    return result


@njit(cache=True, nogil=True)
def _push_residuals(
    indptr: np.ndarray,
    indices: np.ndarray,
    start: int,
    ranks: np.ndarray,
    residuals: np.ndarray,
    visited: np.ndarray,
) -> np.ndarray:
    """Run the forward push of Andersen, Chung and Lang from `start`, and return the visited nodes."""
    visited[0], residuals[start] = start, 1
    count, has_pushed = 1, True
    while has_pushed:
        has_pushed = False
        for node in visited[:count]:
            degree, residual = indptr[node + 1] - indptr[node], residuals[node]
            if residual <= TOLERANCE * degree and (node != start or ranks[node] > 0):
                continue
            ranks[node] += RESTART_PROBABILITY * residual
            residuals[node], has_pushed, increment = 0, True, (1 - RESTART_PROBABILITY) * residual / degree
            for entry in indices[indptr[node] : indptr[node + 1]]:
                neighbour = np.uint32(entry)
                if residuals[neighbour] == 0 and ranks[neighbour] == 0:
                    visited[count] = neighbour
                    count += 1
                residuals[neighbour] += increment
    return visited[:count]
