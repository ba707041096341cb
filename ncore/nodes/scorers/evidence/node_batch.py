"""A batch of scored nodes, with everything that a term needs to score them or attribute their scores."""

from collections.abc import Callable
from functools import cached_property
from typing import Protocol

import numpy as np
import scipy.sparse as sp
from numba import njit

from ncore.core.arrays import invert_indices
from ncore.core.attributions import Attributions, AttributionSource, ClassPairs, get_entry_rows
from ncore.core.graph import Graph
from ncore.core.metrics import softmax
from ncore.nodes.scorers.evidence.design import Design
from ncore.nodes.scorers.evidence.parameters import EvidenceParameters
from ncore.nodes.scorers.evidence.shape_attribution import ShapeAttributor
from ncore.nodes.scorers.evidence.slices import SlicedLabels, reshape_by_slice
from ncore.numerics.kernels.operators import Detail
from ncore.numerics.kernels.simd import prefetch_element

_PREFETCH_ENTRIES = 16


class ScoredGraph(Protocol):
    """The part of FittedEvidence that terms may read."""

    scorer: EvidenceParameters
    graph: Graph
    train_labels: SlicedLabels
    initial_beliefs: np.ndarray
    term_totals: dict[str, np.ndarray]
    scores: np.ndarray
    order: np.ndarray

    @property
    def design(self) -> Design: ...

    def get_cached(self, key: str, compute: Callable[[], np.ndarray]) -> np.ndarray: ...


class NodeBatch:
    """Given `class_pairs` (winners and rivals), attributions hold only the margin, which is faster."""

    def __init__(
        self,
        fitted: ScoredGraph,
        nodes: np.ndarray,
        detail: Detail = "all",
        class_pairs: ClassPairs | None = None,
    ) -> None:
        self.fitted, self.detail, self.class_pairs = fitted, detail, class_pairs
        self.graph, self.scorer, self.train_labels = fitted.graph, fitted.scorer, fitted.train_labels
        self.design, self.term_totals, self.views = fitted.design, fitted.term_totals, fitted.design.views
        nodes = np.asarray(nodes, np.int64)
        self.slices = self.train_labels.node_slices.take(nodes)  # raises IndexError for an invalid node
        self.nodes = nodes % self.graph.num_nodes  # the kernels do not support negative indices

    def select_slices(self, values: np.ndarray) -> np.ndarray:
        """Return each node's slice of `values` [slices, items, classes], or only its margin."""
        if self.class_pairs is None:
            return values.take(self.slices, 0)
        by_class = np.concatenate(list(values.swapaxes(1, 2)))
        winners, rivals = (
            by_class.take(self.slices * values.shape[2] + classes, 0) for classes in self.class_pairs
        )
        return (winners - rivals)[:, :, None]

    def attribute_entries(
        self,
        source: AttributionSource,
        entries: sp.csr_array,
        table: np.ndarray,
        projections: np.ndarray,
        table_rows: np.ndarray | None = None,
    ) -> Attributions:
        """Multiply each of `entries` [nodes, items] by a row of `table`, then by its node's projection.

        `projections` is [slices, size, classes]. `table` is a block with `size` columns per slice, or has
        only `size` columns, shared by all slices. `table_rows` [entries] defaults to each entry's item.
        """
        size, table_rows = projections.shape[1], entries.indices if table_rows is None else table_rows
        values = _project_entries(
            entries.indptr.astype(np.int64),
            entries.data.astype(np.float64, copy=False),
            table_rows.astype(np.int64, copy=False),
            np.ascontiguousarray(table, np.float32),
            self.slices * size * (table.shape[1] > size),
            self.select_slices(projections).astype(np.float64, copy=False),
        )
        return Attributions(source, get_entry_rows(entries), entries.indices, values)

    @cached_property
    def shapes(self) -> ShapeAttributor | None:
        trees, beliefs = self.scorer.trees, self.fitted.initial_beliefs
        if trees is None:
            return None
        values = trees.inputs.extract_with_beliefs(self.graph, self.train_labels, beliefs, self.nodes)
        return ShapeAttributor(trees, self.graph, self.nodes, self.slices, values)

    @cached_property
    def neighbours_beliefs(self) -> list[tuple[sp.csr_array, np.ndarray]]:
        """By direction: the averaging rows, and the neighbours' beliefs [entries, classes] at commit."""
        labels, result = self.train_labels, []
        initial = reshape_by_slice(self.fitted.initial_beliefs, labels.num_classes)
        ranks = self.fitted.get_cached(
            "commit ranks", lambda: invert_indices(self.graph.num_nodes, self.fitted.order)
        )
        for mean in self.design.means.values():
            links = mean.get_rows(self.nodes)
            neighbours, nodes = links.indices, self.nodes.repeat(np.diff(links.indptr))
            beliefs = initial[neighbours, labels.node_slices.take(nodes)]
            neighbour_ranks = ranks.take(neighbours)
            earlier = np.flatnonzero((neighbour_ranks >= 0) & (neighbour_ranks < ranks.take(nodes)))
            beliefs[earlier] = softmax(self.fitted.scores.take(neighbours[earlier], 0)) - labels.prior
            result.append((links, beliefs))
        return result

    @cached_property
    def mean_beliefs(self) -> np.ndarray:
        """[nodes, directions, classes]: the weighted means of `neighbours_beliefs`."""
        means = [
            sp.csr_array((links.data, np.arange(links.nnz), links.indptr), (len(self.nodes), links.nnz))
            @ beliefs.astype(np.float64)
            for links, beliefs in self.neighbours_beliefs
        ]
        return np.stack(means, 1)


@njit(cache=True, nogil=True)
def _project_entries(
    indptr: np.ndarray,
    factors: np.ndarray,
    table_rows: np.ndarray,
    table: np.ndarray,
    starts: np.ndarray,
    projections: np.ndarray,
) -> np.ndarray:
    """For each entry of each node, return factor × table[row, start : start + size] @ projections[node]."""
    num_nodes, size, num_outputs = projections.shape
    values = np.empty((len(table_rows), num_outputs))
    for node in range(num_nodes):
        start = starts[node]
        for entry in range(indptr[node], indptr[node + 1]):
            upcoming = table_rows[min(entry + _PREFETCH_ENTRIES, len(table_rows) - 1)]
            prefetch_element(table, upcoming * table.shape[1] + start)
            for output in range(num_outputs):
                total = 0.0
                for column in range(size):
                    total += (
                        table[np.uint64(table_rows[entry]), np.uint64(start + column)]
                        * projections[node, column, output]
                    )
                values[entry, output] = factors[entry] * total
    return values
