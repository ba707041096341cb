"""Greedy commits: fix the most confident node, update its uncommitted neighbours' scores, and repeat."""

import numpy as np
from numba import njit

from ncore.nodes.scorers.evidence.design import Design
from ncore.numerics.kernels.simd import prefetch_element


def commit_nodes(
    design: Design,
    vote_weight: float,
    matrices: np.ndarray,
    scores: np.ndarray,
    beliefs: np.ndarray,
    nodes: np.ndarray,
    reorder: bool = True,
) -> np.ndarray:
    """Commit `nodes`, updating `scores` [nodes, classes] in place, and return the commit order.

    A change of `beliefs` [nodes, classes] reaches a neighbour through `vote_weight` and `matrices`
    [directions, classes, classes]. Ties, and `reorder=False`, keep the order of `nodes`.
    """
    transposed_means = design.transposed_means
    return _commit_nodes(
        transposed_means.indptr,
        transposed_means.indices,
        transposed_means.data,
        vote_weight * design.vote_scales,
        np.ascontiguousarray(matrices, np.float64),
        scores,
        np.ascontiguousarray(beliefs),
        nodes.astype(np.int64),
        reorder,
    )


@njit(cache=True, nogil=True, inline="always")
def _compute_error_odds(scores: np.ndarray, node: int) -> float:
    """Return the odds against the top class. Unlike a probability, they do not saturate."""
    top_class = 0
    for label in range(1, scores.shape[1]):
        if scores[node, label] > scores[node, top_class]:
            top_class = label
    total = 0.0
    for label in range(scores.shape[1]):
        if label != top_class:
            total += np.exp(scores[node, label] - scores[node, top_class])
    return total


@njit(cache=True, nogil=True, inline="always")
def _sift_heap(heap: np.ndarray, keys: np.ndarray, positions: np.ndarray, size: int, position: int) -> None:
    """Sift the entry at `position` up or down an indexed 4-ary min-heap.

    `heap` holds ranks in the input order, which break ties in `keys`. `positions` is the inverse of `heap`.
    """
    rank, key = heap[position], keys[position]
    while position:
        parent = (position - 1) // 4
        if (keys[parent], heap[parent]) < (key, rank):
            break
        heap[position], keys[position], positions[heap[parent]] = heap[parent], keys[parent], position
        position = parent
    while 4 * position + 1 < size:
        min_child = 4 * position + 1
        for child in range(min_child + 1, min(min_child + 4, size)):
            if keys[child] < keys[min_child] or (
                keys[child] == keys[min_child] and heap[child] < heap[min_child]
            ):
                min_child = child
        if (key, rank) < (keys[min_child], heap[min_child]):
            break
        heap[position], keys[position], positions[heap[min_child]] = (
            heap[min_child],
            keys[min_child],
            position,
        )
        position = min_child
    heap[position], keys[position], positions[rank] = rank, key, position


@njit(cache=True, nogil=True, error_model="numpy")
def _commit_nodes(
    indptr: np.ndarray,
    indices: np.ndarray,
    edge_weights: np.ndarray,
    vote_weights: np.ndarray,
    matrices: np.ndarray,
    scores: np.ndarray,
    beliefs: np.ndarray,
    nodes: np.ndarray,
    reorder: bool,
) -> np.ndarray:
    num_nodes, num_classes = scores.shape
    ranks = np.full(num_nodes, -1, np.int32)  # -1 for a labelled or committed node
    heap, positions = np.empty(len(nodes), np.int32), np.empty(len(nodes), np.int32)
    keys = np.zeros(len(nodes))
    for rank in range(len(nodes)):
        ranks[nodes[rank]] = heap[rank] = rank
        keys[rank] = _compute_error_odds(scores, nodes[rank]) if reorder else 0.0
        _sift_heap(heap, keys, positions, rank + 1, rank)

    order, change, message = np.empty_like(nodes), np.empty(num_classes), np.empty(num_classes)
    for size in range(len(nodes) - 1, -1, -1):
        node = order[len(nodes) - 1 - size] = nodes[heap[0]]
        ranks[node] = -1

        # On a large graph each neighbour is a cache miss; prefetching them together overlaps the latency.
        for entry in range(indptr[node], indptr[node + 1]):
            prefetch_element(ranks, indices[entry])
            prefetch_element(scores, indices[entry] * num_classes)
            prefetch_element(vote_weights, indices[entry])
        heap[0], keys[0] = heap[size], keys[size]
        _sift_heap(heap, keys, positions, size, 0)
        prefetch_element(indptr, nodes[heap[0]])

        max_score, total = -np.inf, 0.0
        for label in range(num_classes):
            max_score = max(max_score, scores[node, label])
        for label in range(num_classes):
            change[label] = np.exp(scores[node, label] - max_score)
            total += change[label]
        for label in range(num_classes):
            change[label] = change[label] / total - beliefs[node, label]

        for direction in range(len(matrices)):
            for label in range(num_classes):
                message[label] = 0
            for source_class in range(num_classes):
                for label in range(num_classes):
                    message[label] += change[source_class] * matrices[direction, source_class, label]
            for entry in range(
                indptr[direction * num_nodes + node], indptr[direction * num_nodes + node + 1]
            ):
                neighbour = indices[entry]
                if ranks[neighbour] < 0:
                    continue
                vote = 0.0 if direction else vote_weights[neighbour]
                for label in range(num_classes):
                    scores[neighbour, label] += edge_weights[entry] * (message[label] + vote * change[label])
                if reorder:
                    position = positions[ranks[neighbour]]
                    keys[position] = _compute_error_odds(scores, neighbour)
                    _sift_heap(heap, keys, positions, size, position)
    return order
