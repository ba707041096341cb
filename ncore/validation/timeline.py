"""Time columns: whether the unlabelled rows are later than the labels, and which dates to hide if so."""

import re
from dataclasses import dataclass, replace

import numpy as np

from ncore.core.errors import InputError, make_unknown_error
from ncore.core.features import FeatureKind, Features
from ncore.core.graph import Graph
from ncore.io.names import normalize_name, split_words
from ncore.numerics.encoding import extract_dense_columns
from ncore.validation.subsets import (
    draw_node_sample,
    drop_features,
    get_unlabelled_targets,
    group_features_by_column,
    restrict_columns,
)

_TIME_WORDS = re.compile("day|week|month|quarter|year|time|timestamp|timestep|step|period|epoch|t")
# The thresholds are judgement calls.
MIN_LATER_FRACTION = 1 / 3  # unlabelled rows after the last label, for a hold-out by date
_MIN_OUT_OF_RANGE_FRACTION = 0.15  # unlabelled rows outside the labelled range, for a date to be dropped
_MIN_COUNTER_FRACTION, _MIN_COUNTER_ROWS = (
    0.9,
    20,
)  # unlabelled rows above every label, for a counter
_MAX_COUNTER_COLUMNS = 40  # numeric columns that are tested as counters
_SAMPLE_SIZE = 5000  # rows on each side of a comparison
_MIN_DISTINCT_TIMES = 3  # among the labels: one each for training, the gate and the test


@dataclass(frozen=True, eq=False)
class Timeline:
    """A column that orders the nodes in time. A date counts days from 1970-01-01."""

    name: str
    is_date: bool
    values: np.ndarray  # for each node; NaN where it has none
    is_reversed: bool = False  # the unlabelled rows come first, and `values` are negated
    is_inferred: bool = False  # from its values alone; it may be a measurement, so it stays a feature

    def format_time(self, value: float) -> str:
        value = 0 - value if self.is_reversed else value
        return str(np.datetime64(int(np.floor(value)), "D")) if self.is_date else f"{value:.10g}"


def list_date_columns(graph: Graph) -> list[str]:
    """Return the names of the columns that a hold-out by date can use."""
    return list(_find_time_columns(graph))


def get_timeline(graph: Graph, name: str) -> Timeline:
    """Return the timeline of the date or numeric column `name`, whether or not it is a feature."""
    tables = [table for table in (graph.features, graph.provenance.set_aside) if table is not None]
    for table in tables:
        for index in np.flatnonzero(table.kinds <= FeatureKind.DATE):
            if normalize_name(table.names[index]) == normalize_name(name):
                timeline = _build_timeline(table, int(index))
                if not _has_distinct_times(graph, timeline):
                    raise InputError(
                        f"Labelled nodes need three different values of {name!r} to hold out the latest."
                    )
                return timeline
    if not list_date_columns(graph):
        raise InputError(f"{name!r} is not a date column of this graph, which has none.")
    raise make_unknown_error("date column", name, list_date_columns(graph))


def detect_timeline(graph: Graph) -> Timeline | None:
    """Return the column by which most unlabelled rows follow the labels, or else precede them, if any."""
    time_columns = _find_time_columns(graph)
    columns = time_columns or _find_counter_columns(graph)
    fractions = {name: _measure_out_of_range(graph, *columns[name]) for name in columns}
    for side, is_reversed in ((1, False), (0, True)):
        for name in sorted(fractions, key=lambda name: -fractions[name][side]):
            if fractions[name][side] < MIN_LATER_FRACTION or not _has_distinct_times(
                graph, timeline := _build_timeline(*columns[name])
            ):
                continue
            if not is_reversed:
                return replace(timeline, is_inferred=not time_columns)
            if timeline.is_date:
                return replace(timeline, values=-timeline.values, is_reversed=True)
    return None


def find_extrapolated_dates(graph: Graph, timeline: Timeline | None) -> list[str]:
    """Return the date features that a model would have to extrapolate."""
    names = [
        name
        for name, (table, index) in _find_time_columns(graph).items()
        if table is graph.features
        and sum(_measure_out_of_range(graph, table, index)) >= _MIN_OUT_OF_RANGE_FRACTION
    ]
    if timeline:
        names += [timeline.name] * (timeline.name in graph.features.names and not timeline.is_inferred)
    return [name for name in dict.fromkeys(names) if name not in graph.provenance.trusted]


def drop_date_columns(graph: Graph, names: list[str]) -> Graph:
    features = drop_features(graph.features, np.isin(graph.features.names, names))
    return restrict_columns(graph, features, graph.relations)


def _find_time_columns(graph: Graph) -> dict[str, tuple[Features, int]]:
    """Return the table and index of each date column, and of numbers with a name such as "year"."""
    columns: dict[str, tuple[Features, int]] = {}
    for table in filter(None, (graph.features, graph.provenance.set_aside)):
        for name, (index, *other_indices) in group_features_by_column(table).items():
            kind, tokens = table.kinds[index], split_words(name)
            is_time_number = (
                kind == FeatureKind.NUMBER
                and not other_indices
                and tokens
                and _TIME_WORDS.fullmatch(tokens[-1])
            )
            if kind == FeatureKind.DATE or (is_time_number and not {"per", "of", "in", "last"} & set(tokens)):
                columns.setdefault(table.names[index], (table, int(index)))
    return columns


def _find_counter_columns(graph: Graph) -> dict[str, tuple[Features, int]]:
    """Return integer columns, such as a batch number, in which unlabelled rows exceed every label."""
    table, unlabelled = graph.features, draw_node_sample(graph, get_unlabelled_targets(graph), _SAMPLE_SIZE)
    indices = np.flatnonzero(table.kinds == FeatureKind.NUMBER)[:_MAX_COUNTER_COLUMNS]
    if len(unlabelled) < _MIN_COUNTER_ROWS:
        return {}
    labelled = draw_node_sample(graph, np.flatnonzero(graph.labels >= 0), _SAMPLE_SIZE)
    labelled_values, unlabelled_values = (
        extract_dense_columns(table.matrix, indices, nodes) for nodes in (labelled, unlabelled)
    )
    is_counter = (labelled_values % 1 == 0).all(0) & (
        (unlabelled_values > labelled_values.max(0)).mean(0) >= _MIN_COUNTER_FRACTION
    )
    return {table.names[index]: (table, int(index)) for index in indices[is_counter]}


def _build_timeline(table: Features, index: int) -> Timeline:
    values = extract_dense_columns(table.matrix, np.array([index]), np.arange(table.matrix.shape[0]))[:, 0]
    return Timeline(table.names[index], bool(table.kinds[index] == FeatureKind.DATE), values)


def _has_distinct_times(graph: Graph, timeline: Timeline) -> bool:
    values = timeline.values[graph.labels >= 0]
    return len(np.unique(values[~np.isnan(values)])) >= _MIN_DISTINCT_TIMES


def _measure_out_of_range(graph: Graph, table: Features, index: int) -> tuple[float, float]:
    """Return the fractions of unlabelled rows before and after the labelled range, beyond chance."""
    labelled, unlabelled = (
        extract_dense_columns(table.matrix, np.array([index]), draw_node_sample(graph, nodes, _SAMPLE_SIZE))[
            :, 0
        ]
        for nodes in (np.flatnonzero(graph.labels >= 0), get_unlabelled_targets(graph))
    )
    labelled = labelled[~np.isnan(labelled)]
    if not len(labelled) or not len(unlabelled):
        return 0.0, 0.0
    first, last = np.quantile(labelled, [0.02, 0.98], method="nearest")
    fractions = np.array([np.mean(unlabelled < first), np.mean(unlabelled > last)])
    chance_fraction = 0.02 + 4 / len(labelled)
    # A bound on the binomial tail rejects a few rows that are out of range by chance.
    is_significant = chance_fraction ** (fractions * len(unlabelled)) * len(unlabelled) < 0.05
    before, after = np.maximum(fractions - chance_fraction, 0) * is_significant
    return float(before), float(after)
