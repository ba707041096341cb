"""Compiled extraction of enclosing subgraphs, many at a time, as one block-diagonal CSR matrix."""

from typing import NamedTuple

import numpy as np
import scipy.sparse as sp
from numba import njit

from ncore.core.features import to_compact_csr
from ncore.links.split import ObservedGraph

# Subgraph size limit, a judgement call that bounds the work at a hub. Common neighbours are taken first.
MAX_NODES = 5_000
UNREACHABLE = 1 << 20


class Subgraphs(NamedTuple):
    """Subgraph `k` is rows `starts[k]:starts[k + 1]`. Its first two rows are the pair's endpoints."""

    starts: np.ndarray
    nodes: np.ndarray  # each row's node in the graph
    hops: np.ndarray  # each row's distance to the nearer endpoint
    indptr: np.ndarray
    indices: np.ndarray

    def compute_distances(self, mask_other_endpoint: bool) -> np.ndarray:
        """Return each row's distance to each endpoint [2, rows], or `UNREACHABLE`."""
        return _compute_distances(self.starts, self.indptr, self.indices, mask_other_endpoint)


class SubgraphExtractor:
    """Extracts enclosing subgraphs from one graph. Not thread-safe, because it reuses a buffer."""

    def __init__(self, observed: ObservedGraph) -> None:
        self._graph, self._hops = observed.adjacency, observed.hops
        self._oriented = observed.derived(_orient_by_degree)
        self._rows = np.full(observed.num_nodes, -1, np.int32)

    def __call__(self, pairs: np.ndarray) -> Subgraphs:
        """Return the enclosing subgraph of each of `pairs`, without the pair's own edge."""
        pairs = np.ascontiguousarray(pairs, np.int32)
        graph, oriented = self._graph, self._oriented
        starts, nodes, hops = _find_subgraph_nodes(graph.indptr, graph.indices, pairs, self._hops, self._rows)
        edges = _build_induced_edges(oriented.indptr, oriented.indices, starts, nodes, self._rows)
        return Subgraphs(starts, nodes, hops, *edges)


def _orient_by_degree(observed: ObservedGraph) -> sp.csr_array:
    """List each edge once, under its endpoint of lower degree, to avoid scanning a hub's edges."""
    rank = np.argsort(np.argsort(observed.degrees, kind="stable"))
    edges = observed.adjacency.tocoo()
    keep_mask = rank[edges.row] < rank[edges.col]
    return to_compact_csr(
        sp.csr_array((edges.data[keep_mask], (edges.row[keep_mask], edges.col[keep_mask])), shape=edges.shape)
    )


@njit(cache=True, nogil=True)
def _find_subgraph_nodes(
    indptr: np.ndarray, indices: np.ndarray, pairs: np.ndarray, radius: int, visited: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Run a breadth-first search from both endpoints of each pair. `visited` is all -1 before and after."""
    starts = np.zeros(len(pairs) + 1, np.int32)
    nodes = np.empty(len(pairs) * min(MAX_NODES, len(visited)), np.int32)
    hops = np.empty(len(nodes), np.int8)
    count = 0
    for pair in range(len(pairs)):
        first_row, low_degree_node, high_degree_node = count, pairs[pair, 0], pairs[pair, 1]
        for endpoint in (low_degree_node, high_degree_node):
            nodes[count], hops[count], visited[endpoint] = endpoint, 0, 0
            count += 1
        if (
            indptr[low_degree_node + 1] - indptr[low_degree_node]
            > indptr[high_degree_node + 1] - indptr[high_degree_node]
        ):
            low_degree_node, high_degree_node = high_degree_node, low_degree_node
        # Expand the endpoint of lower degree first, so that truncation keeps the common neighbours.
        for position in range(first_row, first_row + MAX_NODES):
            if position == count or hops[position] == radius:
                break
            node = (
                low_degree_node
                if position == first_row
                else high_degree_node
                if position == first_row + 1
                else nodes[position]
            )
            for entry in range(indptr[node], indptr[node + 1]):
                if count - first_row == MAX_NODES:
                    break
                neighbour = indices[entry]
                if visited[neighbour] < 0:
                    nodes[count], hops[count], visited[neighbour] = neighbour, hops[position] + 1, 0
                    count += 1
        for row in range(first_row, count):
            visited[nodes[row]] = -1
        starts[pair + 1] = count
    return starts, nodes[:count].copy(), hops[:count].copy()


@njit(cache=True, nogil=True)
def _build_induced_edges(
    indptr: np.ndarray, indices: np.ndarray, starts: np.ndarray, nodes: np.ndarray, node_rows: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return the symmetric CSR of each subgraph's induced edges, from a CSR that lists each edge once."""
    max_edge_count = 1
    for node in nodes:
        max_edge_count += indptr[node + 1] - indptr[node]
    neighbour_rows, stops = np.empty(max_edge_count, np.int32), np.zeros(len(nodes) + 1, np.int32)
    count = np.uint64(0)  # unsigned indices avoid numba's check for negative values
    for pair in range(len(starts) - 1):
        first_row, stop_row = starts[pair], starts[pair + 1]
        for row in range(first_row, stop_row):
            node_rows[nodes[row]] = row
        for row in range(first_row, stop_row):
            min_row = (
                first_row + 2 if row < first_row + 2 else 0
            )  # excludes the edge between the two endpoints
            for neighbour in indices[indptr[nodes[row]] : indptr[nodes[row] + 1]]:
                neighbour_rows[count] = neighbour_row = node_rows[np.uint32(neighbour)]
                count += np.uint64(neighbour_row >= min_row)
            stops[row + 1] = count
        for row in range(first_row, stop_row):
            node_rows[nodes[row]] = -1

    offsets = np.zeros(len(nodes) + 1, np.int32)
    for neighbour in neighbour_rows[:count]:
        offsets[np.uint32(neighbour)] += 1
    total = 0
    for row in range(len(nodes)):
        total += offsets[row] + stops[row + 1] - stops[row]
        offsets[row] = total
    offsets[-1] = total
    columns = np.empty(total, np.int32)
    for row in range(len(nodes)):  # each offset moves down from its row's end to its start
        row_neighbours = neighbour_rows[stops[row] : stops[row + 1]]
        offsets[row] -= len(row_neighbours)
        index = np.uint64(offsets[row])
        for neighbour in row_neighbours:
            columns[index] = neighbour
            index += np.uint64(1)
            offsets[np.uint32(neighbour)] -= 1
            columns[np.uint32(offsets[np.uint32(neighbour)])] = row
    return offsets, columns


@njit(cache=True, nogil=True)
def _compute_distances(
    starts: np.ndarray, indptr: np.ndarray, indices: np.ndarray, mask_other_endpoint: bool
) -> np.ndarray:
    distances = np.full((2, starts[-1]), UNREACHABLE, np.int32)
    queue = np.empty(MAX_NODES, np.int32)
    for pair in range(len(starts) - 1):
        first_row, size = starts[pair], starts[pair + 1] - starts[pair]
        for endpoint in range(2):
            distance = distances[endpoint]
            queue[0], distance[first_row + endpoint] = first_row + endpoint, 0
            if mask_other_endpoint:
                distance[first_row + 1 - endpoint] = 0  # as if already visited, so no path runs through it
            head, tail = 0, 1
            while head < tail < size - mask_other_endpoint:
                row = queue[head]
                head += 1
                for neighbour in indices[indptr[row] : indptr[row + 1]]:
                    if distance[np.uint32(neighbour)] == UNREACHABLE:
                        queue[tail], distance[neighbour] = neighbour, distance[row] + 1
                        tail += 1
    return distances
