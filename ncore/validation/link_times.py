"""Point-in-time views of a graph: links after an as-of date are hidden, and the other dates become ages.

Times are float64 days from 1970-01-01, and NaN where there is none. A link's time is a date attribute, or the
date of an event at one end. An event is a node that is not predicted and refers to other nodes, as a row of
an order table does.
"""

from collections.abc import Collection
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import pandas as pd
import scipy.sparse as sp

from ncore.core.features import FeatureKind, Features
from ncore.core.graph import Graph
from ncore.core.relations import Relation
from ncore.io.stored_schema import load_stored_schema
from ncore.numerics.encoding import extract_dense_columns
from ncore.validation.subsets import drop_features, replace_relations

AGE_SUFFIX = " (days ago)"

_MILLISECONDS_PER_DAY = 86_400_000
_OUTLIER_QUANTILE = 0.99  # dates far above it, such as typing errors, are not the latest; a judgement call


@dataclass(frozen=True)
class AsOfRule:
    """The features that date a graph's links. A model stores this, to read new graphs in the same way."""

    time_names: tuple[str, ...]  # the time of each relation, and of each kind of event
    event_names: tuple[str, ...] = ()  # all date features of events
    column: str | None = None  # the node column that holds each row's own as-of date

    @classmethod
    def from_graph(cls, graph: Graph) -> AsOfRule | None:
        """Return the rule for `graph`, or None if no link is dated."""
        events = _find_event_dates(graph)
        tables = [*events, *(list_dates(relation.attributes) for relation in graph.relations)]
        time_names = tuple(dict.fromkeys(_select_time_name(graph, names) for names in tables if names))
        return cls(time_names, tuple(name for names in events for name in names)) if time_names else None

    def has_dates(self, graph: Graph) -> bool:
        """Whether `graph` has absolute dates to convert, which a view does not."""
        link_dates = any(list_dates(relation.attributes) for relation in graph.relations)
        return link_dates or any(name in self.event_names for name in list_dates(graph.features))


@dataclass(frozen=True, eq=False)
class DatedGraph:
    """A graph with absolute dates, and the date `as_of` after which no row can see a link."""

    graph: Graph
    rule: AsOfRule
    requested_date: float | None = None

    @cached_property
    def event_times(self) -> np.ndarray:
        names = set(self.rule.time_names) & set(self.rule.event_names)
        return np.where(self.graph.targets, np.nan, read_times(self.graph.features, names))

    @cached_property
    def link_times(self) -> list[np.ndarray]:
        """For each relation, the time of each link."""
        return [
            np.fmax(
                read_times(relation.attributes, self.rule.time_names),
                np.fmax(*self.event_times[relation.edges.T]),
            )
            for relation in self.graph.relations
        ]

    @cached_property
    def row_dates(self) -> np.ndarray:
        """Each node's own as-of date."""
        return read_node_times(self.graph, self.rule.column)

    @cached_property
    def as_of(self) -> float:
        """The requested date, or else the latest date in the data."""
        if self.requested_date is not None:
            return self.requested_date
        times = np.concatenate([*self.link_times, self.row_dates])
        if not len(times := times[~np.isnan(times)]):
            return 0.0
        low, high = np.quantile(times, [1 - _OUTLIER_QUANTILE, _OUTLIER_QUANTILE], method="nearest")
        return float(times[times <= high + max(high - low, 365)].max())

    def build_current_view(self, to_ages: bool = True) -> Graph:
        """Return the graph as the rows to be predicted see it."""
        return self.build_view(self.row_dates, self.graph.labels < 0, self.as_of, to_ages=to_ages)

    def build_view(
        self,
        row_dates: np.ndarray,
        priority_mask: np.ndarray,
        cutoff: float,
        tie_break: np.ufunc = np.fmin,
        to_ages: bool = True,
    ) -> Graph:
        """Hide each link that is after `cutoff`, or after its row's date in `row_dates`.

        A link between two rows belongs to the one in `priority_mask`. If both are or neither is, `tie_break`
        selects one of their dates. A link between other nodes takes the date of the rows next to them.
        """
        graph, relations = self.graph, []
        dates, ranks = self._propagate_dates(row_dates, priority_mask, tie_break)
        event_limits = np.full(graph.num_nodes, np.nan)
        for relation, times in zip(graph.relations, self.link_times, strict=True):
            ends = relation.edges.T
            limits = tie_break(*np.where(ranks[ends] == ranks[ends].min(0), dates[ends], np.nan))
            limits = np.fmin(limits, cutoff)
            if self.rule.event_names:
                np.fmax.at(event_limits, ends.ravel(), np.tile(limits, 2))
            if to_ages:
                attributes = _convert_to_ages(relation.attributes, list_dates(relation.attributes), limits)
                relation = replace(relation, attributes=attributes)
            relations.append(relation.select_edges(~(times > limits)))
        features, event_limits = graph.features, np.fmin(event_limits, cutoff)
        if to_ages:
            features = _convert_to_ages(features, self.rule.event_names, event_limits)
            features = drop_features(features, np.array(features.names, object) == self.rule.column)
        view = replace(graph, features=_mask_rows(features, self.event_times > event_limits))
        if _count_links(relations) == _count_links(graph.relations):
            return replace(view, relations=tuple(relations))
        return replace_relations(view, relations)

    def _propagate_dates(
        self, row_dates: np.ndarray, priority_mask: np.ndarray, tie_break: np.ufunc
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return each node's date, and its rank: of a link's two ends, the lower rank sets the date."""
        graph = self.graph
        dates = np.where(graph.targets, row_dates, np.nan)
        has_date = ~np.isnan(dates)
        for mask in (has_date & priority_mask, has_date & ~priority_mask):
            links, inherited = graph.adjacency[mask].tocoo(), np.full(graph.num_nodes, np.nan)
            tie_break.at(inherited, links.col, dates[mask][links.row])
            dates = np.where(np.isnan(dates) & ~graph.targets, inherited, dates)
        is_event = ~np.isnan(self.event_times + dates)
        conditions = [graph.targets & priority_mask, graph.targets, is_event]
        return dates, np.select(conditions, range(len(conditions)), len(conditions)).astype(np.int8)


def select_inputs(view: Graph, reference: Graph) -> Graph:
    """Return `view` with only the features, relations and link attributes that `reference` has."""

    def select_features(table: Features, kept: Features) -> Features:
        return drop_features(table, ~pd.Index(table.names).isin(kept.names))

    attributes = {relation.name: relation.attributes for relation in reference.relations}
    relations = tuple(
        replace(relation, attributes=select_features(relation.attributes, attributes[relation.name]))
        for relation in view.relations
        if relation.name in attributes
    )
    if len(relations) < len(view.relations):
        view = replace_relations(view, relations)
    features = select_features(view.features, reference.features)
    return replace(view, features=features, relations=relations, provenance=reference.provenance)


def list_dates(table: Features) -> list[str]:
    return [table.names[index] for index in np.flatnonzero(table.kinds == FeatureKind.DATE)]


def read_times(table: Features, names: Collection[str | None]) -> np.ndarray:
    """Return each row's earliest value among the date features `names`."""
    return np.fmin.reduce(_read_dates(table, names)[1], axis=1, initial=np.nan)


def read_node_times(graph: Graph, name: str | None) -> np.ndarray:
    """Return the node column `name`, whether or not it is a feature."""
    tables = (table for table in (graph.features, graph.provenance.set_aside) if table is not None)
    return np.fmin.reduce([read_times(table, [name]) for table in tables])


def _read_dates(table: Features, names: Collection[str | None]) -> tuple[np.ndarray, np.ndarray]:
    """Return the indices of the date features in `names`, and their values [rows, features]."""
    indices = np.array([table.names.index(name) for name in list_dates(table) if name in names], np.int64)
    dates = extract_dense_columns(table.matrix, indices, np.arange(table.matrix.shape[0])).astype(float)
    for column, index in enumerate(indices):
        dates[:, column] = table.exact_dates.get(table.names[index], dates[:, column])
    return indices, round_to_milliseconds(dates)


def round_to_milliseconds(days: np.ndarray) -> np.ndarray:
    """Round times, so that two conversions of one instant to days compare as equal."""
    return np.rint(days * _MILLISECONDS_PER_DAY) / _MILLISECONDS_PER_DAY


def _select_time_name(graph: Graph, names: list[str]) -> str:
    """Return the first of the dates `names` that is a time column in the schema, or else the first."""
    stored = graph.provenance.schema
    declared = (
        {table.time_column for table in load_stored_schema(stored)[0].tables.values()} if stored else set()
    )
    # A name starts with its kind of node if an earlier kind has the same column.
    return next((name for name in names if {name, name.partition(": ")[2]} & declared), names[0])


def _find_event_dates(graph: Graph) -> list[list[str]]:
    """Return the date features of each kind of node that is the "many" side of a many-to-one relation."""
    if graph.kind_indices is None or graph.context_mask is None:
        return []
    names_by_kind: dict[int, list[str]] = {}
    for name in list_dates(graph.features):
        has_value = ~np.isnan(read_times(graph.features, [name]))
        if has_value.any() and not (has_value & graph.targets).any():
            names_by_kind.setdefault(int(graph.kind_indices[has_value.argmax()]), []).append(name)
    event_kinds = set()
    for relation in graph.relations if names_by_kind else ():
        is_unique = [np.bincount(side).max(initial=0) == 1 for side in relation.edges.T]
        if sum(is_unique) == 1:
            event_kinds.add(int(graph.kind_indices[relation.edges[0, is_unique.index(True)]]))
    return [names for kind, names in names_by_kind.items() if kind in event_kinds]


def _convert_to_ages(table: Features, names: Collection[str], as_of: np.ndarray) -> Features:
    """Replace the date features `names` by the days until each row's `as_of`. Later dates become missing."""
    indices, dates = _read_dates(table, names)
    if not len(indices):
        return table
    ages = np.where(dates <= as_of[:, None], as_of[:, None] - dates, np.nan)
    sources, kinds = np.arange(len(table)), table.kinds.copy()
    sources[indices], kinds[indices] = len(table) + np.arange(len(indices)), FeatureKind.NUMBER
    matrix = sp.hstack([table.matrix, sp.csr_array(ages, dtype=np.float32)], "csr")[:, sources]
    new_names = [name + AGE_SUFFIX * (index in indices) for index, name in enumerate(table.names)]
    return Features.from_matrix(matrix, len(ages), new_names, kinds, table.columns)


def _mask_rows(table: Features, mask: np.ndarray) -> Features:
    """Return `table` with every feature missing in the rows of `mask`."""
    if not mask.any():
        return table
    missing_row = sp.csr_array(np.where(table.kinds <= FeatureKind.DATE, np.nan, 0).astype(np.float32)[None])
    matrix = sp.vstack([table.matrix, missing_row], "csr")[np.where(mask, len(mask), np.arange(len(mask)))]
    return Features.from_matrix(matrix, len(mask), table.names, table.kinds, table.columns)


def _count_links(relations: Collection[Relation]) -> int:
    return sum(len(relation.edges) for relation in relations)
