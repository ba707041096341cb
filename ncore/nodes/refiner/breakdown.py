"""Attribution of the neural correction to a node's features and statistics, other nodes and
training labels.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cache

import numpy as np
import scipy.sparse as sp

from ncore.core import attributions
from ncore.core.attributions import (
    REMAINDER,
    TYPICAL,
    Attributions,
    AttributionSource,
    Breakdown,
    ClassPairs,
    TermDescription,
    get_entry_rows,
)
from ncore.core.features import to_compact_csr
from ncore.nn.arrays import multiply_sparse_dense
from ncore.nodes.refiner.deeplift import Multipliers, compute_feature_multipliers, compute_graph_multipliers
from ncore.nodes.refiner.inputs import NetworkInputs, encode_one_hot
from ncore.nodes.refiner.model import Refiner
from ncore.nodes.refiner.networks import FeatureNetwork, GraphNetwork, compute_copy_weights
from ncore.nodes.refiner.receptive_field import build_receptive_field
from ncore.runtime.threads import limit_blas_threads

NEURAL_TERM = TermDescription(
    "Neural correction",
    "what the neural refiner adds",
    "What the refiner's networks add, measured from a graph of typical nodes with no known labels.",
    is_estimate=True,
)
# Limits on the (query, node) pairs that one layer adds. They are judgement calls that bound time and memory.
MAX_PAIRS_PER_LAYER = 250_000
MIN_PAIRS_PER_QUERY = 32


@limit_blas_threads()
def attribute_correction(
    refiner: Refiner, inputs: NetworkInputs, nodes: np.ndarray, class_pairs: ClassPairs | None = None
) -> Breakdown:
    """Return attributions that sum to the correction of `nodes`.

    With `class_pairs` (predicted classes and rivals), only the difference between each pair is attributed. It
    is stored under the predicted class, and the remainder from pruned nodes is omitted.
    """
    builder = _AttributionBuilder(refiner, inputs, nodes, class_pairs)
    if refiner.feature_network:
        builder.add_feature_network(refiner.feature_network)
    if refiner.graph_network:
        for fold in np.unique(builder.inputs.folds[nodes]):
            builder.add_graph_network(refiner.graph_network, fold)
    return builder.build_breakdown(with_remainder=class_pairs is None)


@dataclass(frozen=True, eq=False)
class _Entries:
    """Contributions in coordinate format: the source at `indices[i]` adds `values[i]` to `queries[i]`."""

    queries: np.ndarray
    indices: np.ndarray
    values: np.ndarray


class _AttributionBuilder:
    """Accumulates attributions. A query is one node's logits projected on one direction in class space."""

    def __init__(
        self, refiner: Refiner, inputs: NetworkInputs, nodes: np.ndarray, class_pairs: ClassPairs | None
    ) -> None:
        self.graph, self.nodes, self.inputs = inputs.graph, nodes, inputs
        self.baseline = to_compact_csr(sp.csr_array(refiner.baseline[None]))
        identity = np.eye(len(refiner.bias), dtype=np.float32)
        if class_pairs:
            self.rows, self.classes = np.arange(len(nodes)), class_pairs[0]
            self.directions = identity[class_pairs[0]] - identity[class_pairs[1]]
        else:
            self.rows, self.classes = np.divmod(np.arange(len(nodes) * len(identity)), len(identity))
            self.directions = identity[self.classes]
        self.columns = self.inputs.encode_nodes(nodes)
        self.deltas = self._subtract_baseline(self.columns.matrix)[self.rows]
        self.own_contributions = np.zeros(self.deltas.nnz)  # for each stored entry of `deltas`
        self.baseline_logits = np.tile(refiner.bias.astype(np.float64), (len(nodes), 1))
        self.remainder = np.zeros(len(self.rows))
        self.neighbour_entries: list[_Entries] = []
        self.label_entries: list[_Entries] = []
        self.column_entry_factories: list[Callable[[], Iterator[_Entries]]] = []

    def add_feature_network(self, network: FeatureNetwork) -> None:
        copy_weights = compute_copy_weights(self.inputs.folds[self.nodes])
        baseline_logits, multipliers = compute_feature_multipliers(
            network, self.baseline, self.columns.matrix, copy_weights, self.rows, self.directions
        )
        self.baseline_logits += baseline_logits
        self._add_own_contributions(multipliers, network.input_weights)

    def add_graph_network(self, network: GraphNetwork, fold: int) -> None:
        """Add the graph network's attributions for the nodes in `fold`, which see the same labels."""
        inputs, members = self.inputs, np.flatnonzero(self.inputs.folds[self.nodes] == fold)
        queries, targets = np.flatnonzero(np.isin(self.rows, members)), np.unique(self.nodes[members])
        target_indices = np.searchsorted(targets, self.nodes)
        field_nodes, hops = build_receptive_field(inputs.aggregators, targets, network.depth)
        columns, visible_labels = (
            inputs.encode_nodes(field_nodes).matrix,
            encode_one_hot(inputs.get_visible_labels(field_nodes, fold), len(network.label_weights)),
        )
        baseline_state = self.baseline @ network.input_weights
        column_deltas = multiply_sparse_dense(columns, network.input_weights) - baseline_state
        label_deltas = multiply_sparse_dense(visible_labels, network.label_weights)
        own_rows, directions = target_indices[self.rows[queries]], self.directions[queries]
        max_neighbours = max(MAX_PAIRS_PER_LAYER // len(self.rows), MIN_PAIRS_PER_QUERY)
        reference_logits, actual_logits, pairs = compute_graph_multipliers(
            network,
            baseline_state + network.bias,
            column_deltas + label_deltas,
            hops,
            own_rows,
            directions,
            max_neighbours,
        )
        self.baseline_logits[members] += reference_logits[target_indices[members]]

        column_contributions, label_contributions = (
            np.einsum("pw,pw->p", pairs.values, delta.take(pairs.rows, 0))
            for delta in (column_deltas, label_deltas)
        )
        explained = np.bincount(pairs.queries, column_contributions + label_contributions, len(queries))
        self.remainder[queries] = ((actual_logits - reference_logits)[own_rows] * directions).sum(
            1
        ) - explained
        pair_queries, is_own = queries[pairs.queries], pairs.rows == own_rows[pairs.queries]
        own_multipliers = np.zeros((len(self.rows), pairs.values.shape[1]), np.float32)
        own_multipliers[pair_queries[is_own]] = pairs.values[is_own]
        self._add_own_contributions(own_multipliers, network.input_weights)
        self.neighbour_entries.append(
            _Entries(pair_queries, field_nodes[pairs.rows], np.where(is_own, 0, column_contributions))
        )
        self.label_entries.append(_Entries(pair_queries, field_nodes[pairs.rows], label_contributions))

        def iterate_columns() -> Iterator[_Entries]:
            neighbour_pairs = Multipliers(pair_queries[~is_own], pairs.rows[~is_own], pairs.values[~is_own])
            return self._iterate_column_entries(neighbour_pairs, columns, network.input_weights)

        self.column_entry_factories.append(iterate_columns)

    def build_breakdown(self, with_remainder: bool) -> Breakdown:
        graph, node_labels = self.graph, self.inputs.labels
        all_queries = np.arange(len(self.rows)), np.zeros(len(self.rows), int)
        baseline_logits = (self.baseline_logits[self.rows] * self.directions).sum(1)
        totals = {TYPICAL: baseline_logits} | ({REMAINDER: self.remainder} if with_remainder else {})
        offsets = [
            Attributions.from_offset(name, self._sum_entries([_Entries(*all_queries, values)], dense=True)[2])
            for name, values in totals.items()
        ]
        groups = self.inputs.statistics
        own_attributions = self._group_by_source(
            [_Entries(get_entry_rows(self.deltas), self.deltas.indices, self.own_contributions)],
            [
                attributions.make_feature_source(graph),
                *(attributions.make_statistic_source(graph, *group) for group in groups),
            ],
        )
        nodes, name = attributions.make_node_source(graph), graph.node_name
        neighbour_source = _build_node_source(
            nodes, "node features", lambda node: f"features and links of {name(node)}"
        )
        label_source = _build_node_source(
            nodes, "known labels", lambda node: f"{name(node)} is labelled {graph.classes[node_labels[node]]}"
        )

        @cache
        def group_by_feature() -> list[Attributions]:
            neighbour_sources = [
                attributions.make_neighbour_feature_source(graph.features),
                *(_build_neighbour_source(names) for names, _ in groups),
            ]
            class_source = AttributionSource(
                "statistic",
                "known classes",
                _make_name_formatter(lambda label: f"nodes labelled {graph.classes[label]}"),
            )
            by_class = [replace(item, indices=node_labels[item.indices]) for item in self.label_entries]
            by_column = [entries for part in self.column_entry_factories for entries in part()]
            return [
                *own_attributions,
                *self._group_by_source(by_column, neighbour_sources),
                Attributions(class_source, *self._sum_entries(by_class)),
                *offsets,
            ]

        by_node = (
            Attributions(neighbour_source, *self._sum_entries(self.neighbour_entries)),
            Attributions(label_source, *self._sum_entries(self.label_entries)),
        )
        return Breakdown(NEURAL_TERM, [*own_attributions, *by_node, *offsets], group_by_feature)

    def _subtract_baseline(self, columns: sp.csr_array) -> sp.csr_array:
        return columns - self.baseline[np.zeros(columns.shape[0], int)]

    def _add_own_contributions(self, multipliers: np.ndarray, input_weights: np.ndarray) -> None:
        deltas = self.deltas
        for query in np.flatnonzero(multipliers.any(1)):
            span = slice(*deltas.indptr[query : query + 2])
            self.own_contributions[span] += deltas.data[span] * (
                input_weights[deltas.indices[span]] @ multipliers[query]
            )

    def _iterate_column_entries(
        self, pairs: Multipliers, columns: sp.csr_array, input_weights: np.ndarray
    ) -> Iterator[_Entries]:
        """Yield each column's contribution to each query, summed over the query's receptive field."""
        column_indices = np.arange(columns.shape[1])
        for query in np.unique(pairs.queries):
            rows, multipliers = pairs.rows[pairs.queries == query], pairs.values[pairs.queries == query]
            weighted_sums = multiply_sparse_dense(columns, multipliers, rows, transposed=True)
            weighted_sums -= np.outer(self.baseline.toarray(), multipliers.sum(0, np.float64))
            yield _Entries(
                np.full(len(column_indices), query),
                column_indices,
                np.einsum("cw,cw->c", weighted_sums, input_weights),
            )

    def _group_by_source(
        self, parts: Sequence[_Entries], column_sources: Sequence[AttributionSource]
    ) -> list[Attributions]:
        """Convert entries by column to attributions of the features, then of each group of statistics."""
        rows, indices, values = self._sum_entries(
            [replace(item, indices=self.columns.sources[item.indices]) for item in parts]
        )
        sizes = [len(self.graph.features), *(len(names) for names, _ in self.inputs.statistics)]
        return [
            Attributions(source, rows, indices - start, values).select_entries(
                (indices >= start) & (indices < start + size)
            )
            for source, size, start in zip(column_sources, sizes, np.cumsum(sizes) - sizes, strict=True)
        ]

    def _sum_entries(
        self, parts: Sequence[_Entries], dense: bool = False
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Return batch rows, source indices and values [entries, classes], with duplicates summed."""
        width, empty = self.directions.shape[1], _Entries(*np.zeros((3, 0), int))
        queries, indices, values = (
            np.concatenate(item)
            for item in zip(*(vars(part).values() for part in (empty, *parts)), strict=True)
        )
        if not dense:
            queries, indices, values = (item[values != 0] for item in (queries, indices, values))
        keys, entries = np.unique(self.rows[queries] << 32 | indices, return_inverse=True)
        totals = np.bincount(entries * width + self.classes[queries], values, len(keys) * width)
        return keys >> 32, keys & 0xFFFFFFFF, totals.reshape(-1, width).astype(np.float64, copy=False)


def _make_name_formatter(name: Callable[[int], str]) -> Callable[[np.ndarray, np.ndarray], Sequence[str]]:
    """Turn `name(index)` into the batch formatter of an AttributionSource."""
    return lambda nodes, indices: [name(index) for index in indices.tolist()]


def _build_node_source(nodes: AttributionSource, key: str, name: Callable[[int], str]) -> AttributionSource:
    return AttributionSource("node", key, _make_name_formatter(name), parent=nodes)


def _build_neighbour_source(names: Sequence[str]) -> AttributionSource:
    return AttributionSource(
        "statistic",
        f"neighbours': {', '.join(names)}",
        _make_name_formatter(lambda column: f"{names[column]} among neighbours"),
    )
