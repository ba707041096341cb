"""Candidate generation: for each node, the best unlinked nodes at a distance of two or three."""

import numpy as np
from numba import njit

from ncore.links.encodings import normalise_adjacency
from ncore.links.split import ObservedGraph
from ncore.runtime import threads
from ncore.runtime.progress import Progress, ignore_progress

# Two-hop nodes that are expanded by a third hop, which finds every candidate of a bipartite graph. The three
# limits here are judgement calls that bound time and memory.
BEAM_WIDTH = 24
MAX_FAN_OUT = 500  # edges followed from one intermediate node
_CHUNK_SIZE = 8192  # nodes per thread between progress reports


def find_candidates(
    observed: ObservedGraph,
    nodes: np.ndarray,
    max_per_node: int,
    max_count: int,
    progress: Progress = ignore_progress,
) -> np.ndarray:
    """Return up to `max_count` distinct pairs [count, 2], with up to `max_per_node` for each of `nodes`."""
    normalised, nodes = observed.derived(normalise_adjacency), nodes.astype(np.int32)
    pairs, priorities = np.empty((0, 2), np.int32), np.empty(0, np.float32)
    stride = _CHUNK_SIZE * threads.count_available_threads()
    for start in range(0, len(nodes), stride):
        progress(start / len(nodes), "Looking for nearby unlinked pairs")
        chunks = np.array_split(nodes[start : start + stride], threads.count_available_threads())
        results = threads.parallel_map(
            lambda chunk: _find_nearby_pairs(
                normalised.indptr, normalised.indices, normalised.data, chunk, max_per_node
            ),
            chunks,
        )
        pairs = np.concatenate([pairs, *(chunk for chunk, _ in results)])
        priorities = np.concatenate([priorities, *(chunk for _, chunk in results)])
        if len(pairs) > max_count:
            top_indices = np.sort(np.argsort(-priorities, kind="stable")[:max_count])
            pairs, priorities = pairs[top_indices], priorities[top_indices]
    sorted_pairs = np.sort(pairs, axis=1).astype(np.int64)
    return pairs[
        np.sort(np.unique(sorted_pairs[:, 0] * observed.num_nodes + sorted_pairs[:, 1], return_index=True)[1])
    ]


@njit(cache=True, nogil=True)
def _find_nearby_pairs(
    indptr: np.ndarray, indices: np.ndarray, weights: np.ndarray, nodes: np.ndarray, max_per_node: int
) -> tuple[np.ndarray, np.ndarray]:
    """Return candidate pairs and their priorities, an unweighted approximation of the scorer's sum."""
    degrees = np.diff(indptr)
    node_count, mean_degree = len(degrees), len(indices) / len(degrees)
    two_hop = np.zeros(node_count, np.float32)
    three_hop = np.zeros(node_count, np.float32)
    common = np.zeros(node_count, np.float32)
    visited, scores = np.empty(node_count, np.int32), np.empty(node_count, np.float32)
    pairs = np.empty((len(nodes) * max_per_node, 2), np.int32)
    priorities = np.empty(len(nodes) * max_per_node, np.float32)
    pair_count = 0
    for node in nodes:
        count = 0
        for entry in range(indptr[node], indptr[node + 1]):
            intermediate = indices[entry]
            for next_entry in range(
                indptr[intermediate], indptr[intermediate] + min(degrees[intermediate], MAX_FAN_OUT)
            ):
                other = indices[next_entry]
                if two_hop[other] == 0:
                    visited[count] = other
                    count += 1
                two_hop[other] += weights[entry] * weights[next_entry]
                common[other] += 1
        for position in range(count):
            scores[position] = two_hop[visited[position]]
        for position in _select_top_k(scores[:count], BEAM_WIDTH):
            intermediate = visited[position]
            for next_entry in range(
                indptr[intermediate], indptr[intermediate] + min(degrees[intermediate], MAX_FAN_OUT)
            ):
                other = indices[next_entry]
                if two_hop[other] == 0 and three_hop[other] == 0:
                    visited[count] = other
                    count += 1
                three_hop[other] += two_hop[intermediate] * weights[next_entry]
        for other in indices[indptr[node] : indptr[node + 1]]:
            common[other] = -1
        common[node] = -1
        for position in range(count):
            other = visited[position]
            allocation = two_hop[other] * np.sqrt(np.float32(degrees[node]) * degrees[other])
            proximity = (
                (1 + common[other]) * (1 + mean_degree * allocation) * (1 + node_count * three_hop[other])
            )
            scores[position] = (
                proximity
                * (1 + node_count * (two_hop[other] + three_hop[other]))
                * max(degrees[node], degrees[other])
            )
        for position in _select_top_k(scores[:count], max_per_node):
            pairs[pair_count, 0] = node
            pairs[pair_count, 1] = visited[position]
            priorities[pair_count] = scores[position]
            pair_count += 1
        for other in visited[:count]:
            two_hop[other] = three_hop[other] = common[other] = 0
        for other in indices[indptr[node] : indptr[node + 1]]:
            common[other] = 0
        common[node] = 0
    return pairs[:pair_count], priorities[:pair_count]


@njit(cache=True, nogil=True)
def _select_top_k(values: np.ndarray, count: int) -> np.ndarray:
    """Return the indices of the `count` largest positive `values`, by insertion into a sorted buffer."""
    top_indices, size = np.empty(count, np.int64), 0
    for position in range(len(values)):
        if values[position] <= (values[top_indices[-1]] if size == count else 0):
            continue
        size = min(size + 1, count)
        slot = size - 1
        while slot and values[top_indices[slot - 1]] < values[position]:
            top_indices[slot] = top_indices[slot - 1]
            slot -= 1
        top_indices[slot] = position
    return top_indices[:size]
