"""Additive attributions of class scores to features, nodes and statistics, for a batch of nodes.

Explanations and the reasons in a ranked list both use `merge_attributions` and `select_top_entries`.
"""

import weakref
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field, replace
from functools import cache, partial
from itertools import pairwise
from typing import Literal

import numpy as np
import scipy.sparse as sp

from ncore.core.features import FeatureKind, Features, format_feature
from ncore.core.graph import Graph
from ncore.core.node_kinds import find_foreign_features
from ncore.core.typical import build_median_lookup, compute_median, format_typical, sample_targets

ItemKind = Literal[
    "feature", "neighbours' feature", "node", "example", "statistic", "combination", "offset", "others"
]
TYPICAL, REMAINDER = "typical node", "remainder"
type ClassPairs = tuple[np.ndarray, np.ndarray]  # each node's predicted class and rival class
_MAX_BATCH_COST = 1 << 20  # the array elements that one batch holds in memory; a judgement call


@dataclass(frozen=True)
class AttributionSource:
    """What the indices of an Attributions refer to. Entries with equal source and index can be summed."""

    kind: ItemKind
    key: str
    # Takes (nodes, indices), and returns each item's display name.
    format_names: Callable[[np.ndarray, np.ndarray], Sequence[str]] = field(compare=False)
    # Takes (node, index), and returns the nodes that this item aggregates.
    get_member_nodes: Callable[[int, int], tuple[int, ...]] = field(
        default=lambda node, index: (), compare=False
    )
    # The source that these items are merged into when they are summed over terms.
    parent: AttributionSource | None = field(default=None, compare=False)
    # Takes (nodes, indices), and returns a mask of the items that only restate a node's kind.
    find_kind_items: Callable[[np.ndarray, np.ndarray], np.ndarray] | None = field(
        default=None, compare=False
    )
    # Maps each index to the index that it is merged into.
    item_indices: np.ndarray | None = field(default=None, compare=False)


@dataclass(frozen=True, eq=False)
class Attributions:
    """Sparse attributions: item `indices[k]` of `source` contributes `values[k]` to batch row `rows[k]`."""

    source: AttributionSource
    rows: np.ndarray
    indices: np.ndarray
    values: np.ndarray  # [entries, classes], or [entries, 1] if only the leads were requested

    @classmethod
    def from_entries(
        cls, source: AttributionSource, entries: sp.csr_array, weights: np.ndarray
    ) -> Attributions:
        """Multiply each stored value of `entries` [nodes, items] by its `weights` [entries, classes]."""
        return cls(source, get_entry_rows(entries), entries.indices, entries.data[:, None] * weights)

    @classmethod
    def from_dense(cls, source: AttributionSource, indices: np.ndarray, values: np.ndarray) -> Attributions:
        """Convert dense `values` of shape [nodes, len(indices), classes]."""
        rows, columns = np.divmod(np.arange(len(values) * len(indices)), max(len(indices), 1))
        return cls(source, rows, indices.take(columns), values.reshape(len(rows), values.shape[2]))

    @classmethod
    def from_offset(cls, name: str, values: np.ndarray, kind: ItemKind = "offset") -> Attributions:
        """Wrap `values` [nodes, classes] as one item called `name`, which refers to no feature or node."""
        source = AttributionSource(kind, name, lambda nodes, indices: [name] * len(indices))
        return cls(source, np.arange(len(values)), np.zeros(len(values), np.int64), values)

    def select_entries(self, entries: np.ndarray) -> Attributions:
        return Attributions(self.source, self.rows[entries], self.indices[entries], self.values[entries])

    def to_parent_source(self) -> Attributions:
        return replace(self, source=self.source.parent) if self.source.parent else self

    def scale(self, factor: float) -> Attributions:
        return replace(self, values=factor * self.values)

    def scale_rows(self, factors: np.ndarray) -> Attributions:
        """Multiply each entry by the element of `factors` for its row."""
        return replace(self, values=factors.take(self.rows)[:, None] * self.values)

    def compute_leads(self, winners: np.ndarray, rivals: np.ndarray) -> np.ndarray:
        """Return each entry's value for its row's class in `winners` minus its value for that in `rivals`."""
        if self.values.shape[1] == 1:
            return self.values[:, 0]
        starts, flat = np.arange(len(self.rows)) * self.values.shape[1], self.values.ravel()
        return flat.take(starts + winners.take(self.rows)) - flat.take(starts + rivals.take(self.rows))


@dataclass(frozen=True)
class TermDescription:
    """The display text of a term."""

    name: str
    phrase: str  # a noun phrase that completes "because of"
    meaning: str  # a sentence that defines the term
    is_estimate: bool = False  # the term is exact, but its split into items is an approximation


@dataclass(frozen=True, eq=False)
class Breakdown:
    """One term's attributions. `by_feature`, if given, attributes the same total to features."""

    description: TermDescription
    attributions: Sequence[Attributions]
    by_feature: Callable[[], Sequence[Attributions]] = tuple  # called only for a full explanation

    def scale(self, factor: float) -> Breakdown:
        if factor == 1:
            return self
        scaled = [group.scale(factor) for group in self.attributions]
        return Breakdown(
            self.description, scaled, lambda: [group.scale(factor) for group in self.by_feature()]
        )

    def merge_kind_items(self, nodes: np.ndarray) -> Breakdown:
        """Move into the TYPICAL offset the items that all nodes of a kind share. `nodes` is the batch."""

        def merge_groups(groups: Sequence[Attributions]) -> list[Attributions]:
            result = []
            for group in groups:
                find_items = group.source.find_kind_items
                if not find_items or not (mask := find_items(nodes[group.rows], group.indices)).any():
                    result.append(group)
                    continue
                totals = np.zeros((len(nodes), group.values.shape[1]))
                np.add.at(totals, group.rows[mask], group.values[mask])
                result += [group.select_entries(~mask), Attributions.from_offset(TYPICAL, totals)]
            return result

        return Breakdown(
            self.description, merge_groups(self.attributions), lambda: merge_groups(self.by_feature())
        )


def split_by_cost(costs: np.ndarray) -> list[slice]:
    """Split the nodes into consecutive slices whose `costs` sum to about _MAX_BATCH_COST."""
    starts = np.flatnonzero(np.diff(np.cumsum(costs, dtype=np.int64) // _MAX_BATCH_COST, prepend=-1))
    return [slice(*bounds) for bounds in pairwise([*starts.tolist(), len(costs)])]


def get_entry_rows(matrix: sp.csr_array) -> np.ndarray:
    """Return the row index of each stored value of `matrix`."""
    return np.arange(matrix.shape[0]).repeat(matrix.indptr[1:] - matrix.indptr[:-1])


def merge_attributions(attributions: Iterable[Attributions]) -> list[Attributions]:
    """Return one Attributions per source, sorted by row and index, with duplicate entries summed."""
    by_source: dict[AttributionSource, list[Attributions]] = {}
    for group in attributions:
        if group.source.item_indices is not None:
            group = replace(group, indices=group.source.item_indices.take(group.indices))
        if len(group.rows):
            by_source.setdefault(group.source, []).append(group)
    merged = []
    for source, parts in by_source.items():
        keys = np.concatenate([part.rows.astype(np.int64) << 32 | part.indices for part in parts])
        if len(parts) == 1 and (keys[1:] > keys[:-1]).all():
            merged.append(parts[0])
            continue
        order = np.argsort(keys, kind="stable")  # fast, because each part is nearly sorted
        keys, values = keys.take(order), np.concatenate([part.values for part in parts]).take(order, 0)
        starts = np.flatnonzero(np.concatenate([[True], keys[1:] != keys[:-1]]))
        keys = keys.take(starts)
        merged.append(Attributions(source, keys >> 32, keys & 0xFFFFFFFF, np.add.reduceat(values, starts)))
    return merged


def select_top_entries(rows: np.ndarray, strengths: np.ndarray, top: int | None) -> np.ndarray:
    """Return the indices of each row's `top` largest non-negative `strengths`, by row, then descending."""
    # Non-negative floats sort as their bits do.
    descending_keys = ~strengths.astype(np.float32).view(np.uint32)
    order = np.argsort(rows.astype(np.int64) << 32 | descending_keys, kind="stable")
    return order if top is None else order[rank_within_rows(rows.take(order)) < top]


def rank_within_rows(rows: np.ndarray) -> np.ndarray:
    """Return each element's offset within its run of equal values in the sorted `rows`."""
    counts = np.bincount(rows)
    return np.arange(len(rows)) - (counts.cumsum() - counts).take(rows)


def make_feature_source(graph: Graph) -> AttributionSource:
    """Return the source for a node's own features, each named with its value and the typical one."""
    features, get_median = graph.features, graph.derived(build_median_lookup)

    def format_pair(column: int, value: float) -> str:
        has_median = (
            features.kinds[column] != FeatureKind.VECTOR and features.names[column] not in features.phrases
        )
        median = get_median(column) if has_median else np.nan
        return features.format_value(column, value) + format_typical(features.kinds[column], value, median)

    def format_names(nodes: np.ndarray, columns: np.ndarray) -> Sequence[str]:
        values = features.matrix[nodes, columns]
        rounded = np.where(features.kinds[columns] == FeatureKind.DATE, np.floor(values), values)
        names = list(format_unique_pairs(columns, rounded, format_pair))
        for name, phrase in features.phrases.items():
            if phrase.total:
                entries = np.flatnonzero(columns == features.names.index(name))
                totals = features.matrix[nodes[entries]][:, features.names.index(phrase.total)].toarray()
                for entry, total in zip(entries, totals, strict=True):
                    names[entry] = features.format_value(columns[entry], values[entry], total)
        return names

    return AttributionSource(
        "feature",
        "own",
        format_names,
        find_kind_items=partial(find_foreign_features, weakref.proxy(graph)),  # the graph caches this source
        item_indices=features.item_indices,
    )


def make_neighbour_feature_source(features: Features) -> AttributionSource:
    """Return the source for features that are aggregated over a node's neighbourhood."""

    def format_names(nodes: np.ndarray, columns: np.ndarray) -> Sequence[str]:
        return [f"{features.get_item_name(column)} among neighbours" for column in columns]

    return AttributionSource(
        "neighbours' feature", "neighbours", format_names, item_indices=features.item_indices
    )


def make_node_source(graph: Graph) -> AttributionSource:
    """Return the source for other nodes, each named with the relations that link it to the explained node."""

    def format_name(node: int, other: int) -> str:
        if other == node:
            return "its own, echoed by neighbours"
        relations = graph.list_relations_between(node, other) if len(graph.relations) > 1 else ()
        return f"{graph.node_name(other)} · {', '.join(relations)}" if relations else graph.node_name(other)

    return AttributionSource(
        "node",
        "nodes",
        lambda nodes, others: list(map(format_name, nodes.tolist(), others.tolist(), strict=True)),
    )


def make_statistic_source(graph: Graph, names: Sequence[str], values: np.ndarray) -> AttributionSource:
    """Return the source for node statistics, such as the degree. `values` has shape [nodes, len(names)]."""
    sample = graph.derived(sample_targets)
    get_median = cache(lambda column: compute_median(values[sample, column]))

    def format_pair(column: int, value: float) -> str:
        kind = FeatureKind.NUMBER
        return format_feature(names[column], kind, value) + format_typical(kind, value, get_median(column))

    def format_names(nodes: np.ndarray, columns: np.ndarray) -> Sequence[str]:
        return format_unique_pairs(columns, values[nodes, columns], format_pair)

    is_kind = np.isin(names, [f"is {kind}" for kind in graph.kinds])
    return AttributionSource(
        "statistic", ", ".join(names), format_names, find_kind_items=lambda _, columns: is_kind[columns]
    )


def format_unique_pairs(
    columns: np.ndarray, values: np.ndarray, format_pair: Callable[[int, float], str]
) -> Sequence[str]:
    """Return `format_pair(column, value)` for each pair, calling it once per distinct pair."""
    keys = columns.astype(np.int64) << 32 | values.astype(np.float32).view(np.uint32)
    _, first_indices, inverse = np.unique(keys, return_index=True, return_inverse=True)
    texts = list(
        map(format_pair, columns[first_indices].tolist(), values[first_indices].tolist(), strict=True)
    )
    return np.array(texts, object).take(inverse).tolist()
