"""Mini-batches of enclosing subgraphs, pruned to the receptive field of each pair's endpoints.

Only the two endpoints are pooled, so the last layer needs only their rows, the layer before it only their
neighbours' rows, and so on. With rows sorted by distance from the endpoints, each layer works on a prefix.
"""

from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import numpy as np
import scipy.sparse as sp
import torch
from numba import njit
from torch import Tensor

from ncore.links import encodings
from ncore.links.design import NetworkDesign
from ncore.links.message_graph import AggregatedInputs, MessageGraph
from ncore.links.split import ObservedGraph
from ncore.links.subgraphs import SubgraphExtractor, Subgraphs

_EDGE_BYTES = 24  # Memory per edge, in the CSR matrix and in `edges` together.
SUM, MEAN, SYMMETRIC = range(3)
# Networks whose batches are pruned: (has self-loops, edge normalisation).
_PRUNED_NETWORKS = {
    "gcn": (True, SYMMETRIC),
    "sage": (False, MEAN),
    "gat": (True, SUM),
    "gin": (False, SUM),
    "graphconv": (False, SUM),
}


@dataclass(frozen=True, eq=False)
class SubgraphBatch:
    """The subgraphs of a batch.

    Rows are all first endpoints, all second endpoints, then other nodes by distance.
    """

    pair_count: int
    inputs: Tensor  # [rows, width]
    graphs: list[Any]  # a MessageGraph or AggregatedInputs for each layer
    pruned: bool  # if False, every layer receives the full subgraphs
    nbytes: int


class Batcher:
    """Builds a `SubgraphBatch` from node pairs, for one graph and one design. Not thread-safe."""

    def __init__(self, observed: ObservedGraph, design: NetworkDesign, rng: np.random.Generator) -> None:
        self._observed, self._design, self._rng = observed, design, rng
        self._extract = SubgraphExtractor(observed)

    def __call__(self, pairs: np.ndarray) -> SubgraphBatch:
        design = self._design
        subgraphs = self._extract(pairs)
        pruned = self._design.network in _PRUNED_NETWORKS
        order, row_counts = _sort_by_distance(subgraphs, design.layers)
        if not pruned:
            row_counts[:] = len(order)
        labels = encodings.compute_structural_labels(design.structural, subgraphs)
        input_rows = order[: row_counts[-1]]
        positional_features = encodings.compute_positional_encoding(
            design.positional, self._observed, subgraphs.nodes[input_rows], self._rng
        )
        inputs = torch.from_numpy(
            _build_inputs(
                labels, encodings.VOCABULARY_SIZES[design.structural], input_rows, positional_features
            )
        )
        aggregation = _PRUNED_NETWORKS.get(design.network, (False, SUM))
        indptr, indices, weights = _reorder_adjacency(
            subgraphs.indptr, subgraphs.indices, order, row_counts[-2], *aggregation
        )
        graphs: list[Any] = []
        for sender_count, rows in pairwise(row_counts[::-1].tolist()):
            parts = weights[: indptr[rows]], indices[: indptr[rows]], indptr[: rows + 1]
            graphs.append(MessageGraph(sp.csr_array(parts, shape=(rows, sender_count), copy=True)))
        if pruned and design.network != "gat":
            graphs[0] = AggregatedInputs(graphs[0].aggregate(inputs).contiguous(), graphs[0].receiver_count)
        edge_count = sum(graph.matrix.nnz for graph in graphs if isinstance(graph, MessageGraph))
        return SubgraphBatch(len(pairs), inputs, graphs, pruned, 2 * inputs.nbytes + _EDGE_BYTES * edge_count)


def _sort_by_distance(subgraphs: Subgraphs, layers: int) -> tuple[np.ndarray, np.ndarray]:
    """Return the rows sorted by distance from the endpoints, and the row count within 0 to `layers` hops."""
    hops = subgraphs.hops.copy()
    hops[subgraphs.starts[:-1]] = -1  # first endpoints sort before second endpoints
    order = np.argsort(hops, kind="stable")
    return order, np.searchsorted(hops[order], np.arange(layers + 1), "right")


@njit(cache=True, nogil=True)
def _build_inputs(
    labels: np.ndarray, vocabulary_size: int, rows: np.ndarray, positional_features: np.ndarray
) -> np.ndarray:
    """Concatenate one-hot `labels` and `positional_features` for `rows`.

    The one-hot vectors of a label pair are summed, so the result is symmetric in the endpoints. About
    4 times as fast as NumPy indexing on Cora.
    """
    inputs = np.zeros((len(rows), vocabulary_size + positional_features.shape[1]), np.float32)
    for position in range(len(rows)):
        for endpoint in range(len(labels)):
            inputs[position, labels[endpoint, rows[position]]] += 1
        for column in range(positional_features.shape[1]):
            inputs[position, vocabulary_size + column] = positional_features[position, column]
    return inputs


@njit(cache=True, nogil=True)
def _reorder_adjacency(
    indptr: np.ndarray,
    indices: np.ndarray,
    order: np.ndarray,
    row_count: int,
    self_loops: bool,
    normalisation: int,
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the CSR arrays of the first `row_count` rows of the matrix, normalised and permuted."""
    new_index, sender_weights = np.empty(len(order), np.int32), np.ones(len(order), np.float32)
    for position in range(len(order)):
        row = order[position]
        new_index[row] = position
        if normalisation == SYMMETRIC:
            sender_weights[row] = 1 / np.sqrt(indptr[row + 1] - indptr[row] + self_loops)
    new_indptr = np.zeros(row_count + 1, np.int32)
    for position in range(row_count):
        new_indptr[position + 1] = (
            new_indptr[position] + self_loops + indptr[order[position] + 1] - indptr[order[position]]
        )
    columns, weights = np.empty(new_indptr[-1], np.int32), np.empty(new_indptr[-1], np.float32)
    for position in range(row_count):
        row, entry = order[position], np.uint64(new_indptr[position])
        size = max(indptr[row + 1] - indptr[row] + self_loops, 1)
        scale = np.float32(1 / size if normalisation == MEAN else sender_weights[row])
        if self_loops:
            columns[entry], weights[entry] = position, scale * sender_weights[row]
            entry += np.uint64(1)
        for neighbour in indices[indptr[row] : indptr[row + 1]]:
            columns[entry] = new_index[np.uint32(neighbour)]
            weights[entry] = scale * sender_weights[np.uint32(neighbour)]
            entry += np.uint64(1)
    return new_indptr, columns, weights
