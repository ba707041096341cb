"""The as-of date of each labelled row, such that it sees its links as the predicted rows see theirs."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from ncore.core.errors import InputError
from ncore.core.graph import Graph
from ncore.core.times import DAY, Instant, format_instant, parse_instant
from ncore.io.names import normalize_name
from ncore.validation.label_date import LabelDate, find_label_date, is_label_from_next_link
from ncore.validation.link_times import (
    AsOfRule,
    DatedGraph,
    list_dates,
    read_node_times,
    round_to_milliseconds,
)
from ncore.validation.subsets import get_unlabelled_targets
from ncore.validation.timeline import MIN_LATER_FRACTION, Timeline

_AS_OF_NAMES = ("asof", "asat", "snapshot", "cutoff", "referencedate", "observationdate", "predictiondate")
# Judgement calls.
_MAX_LATER_LINK_RATIO = 0.1  # rows with links after an as-of column: unlabelled rate over labelled rate
_MIN_EXPECTED_ROWS = 10  # unlabelled rows that would have such links at the labelled rate
_RECENT_QUANTILE = 0.8  # labels after it stand for the predicted rows, if those are not later
_MIN_LINKED_FRACTION = 0.9  # of rows that have dated links, for a row to exist only from its first link
_MAX_OVERWRITTEN_FRACTION = 0.02  # of a date column's labelled values that may be after the labels' date

NOTE_PREFIX = "Links are read as of"


@dataclass(frozen=True, eq=False)
class LabelledHistory:
    """The date as of which each row of `labelled_mask` sees the links of a graph."""

    dated: DatedGraph
    labelled_mask: np.ndarray
    timeline: Timeline | None = None  # set if the hold-out is by date

    @cached_property
    def label_date(self) -> LabelDate | None:
        """The date whose later links reproduce the labels, if the rows have no date of their own."""
        if self.dated.rule.column or _is_time_trusted(self.dated):
            return None
        return find_label_date(self.dated, np.flatnonzero(self.labelled_mask))

    @cached_property
    def dates(self) -> np.ndarray:
        """Each node's as-of date. It is NaN for an unlabelled node without a date of its own."""
        dates = np.fmin(self.dated.row_dates, np.where(self.labelled_mask, self.dated.as_of, np.nan))
        if self.label_date:
            dates = np.minimum(dates, self.label_date.date)
        if self._is_periodic and self.timeline:
            periodic = _assign_periodic_dates(self.dated, self.timeline.values.astype(float))
            dates = np.where(periodic < dates, periodic, dates)
        return dates

    @cached_property
    def usable_mask(self) -> np.ndarray:
        """The labelled rows, without those that first appear after the date of the labels."""
        if self.dated.rule.column or not (self.label_date or self.dated.requested_date is not None):
            return self.labelled_mask
        first_times = _aggregate_link_times(self.dated, np.fmin)
        if np.mean(~np.isnan(first_times[self.labelled_mask])) < _MIN_LINKED_FRACTION:
            return self.labelled_mask
        return self.labelled_mask & ~(first_times > self.dates)

    @cached_property
    def current(self) -> DatedGraph:
        """The graph as of the predictions: the labels' date if the unlabelled rows' links end there."""
        dated = self.dated
        if not self.label_date or dated.requested_date is not None:
            return dated
        has_later_link = _aggregate_link_times(dated, np.fmax) > self.label_date.date
        if _lacks_later_links(
            has_later_link[self.labelled_mask], has_later_link[get_unlabelled_targets(dated.graph)]
        ):
            return replace(dated, requested_date=self.label_date.date)
        return dated

    @property
    def is_current(self) -> bool:
        """Whether the labelled rows see the same graph as the rows to be predicted."""
        return not self.dated.rule.column and bool((self.dates[self.labelled_mask] == self.dated.as_of).all())

    def build_view(self, nodes: np.ndarray) -> Graph:
        """Return the graph without labelled rows' later links, and without any after all of `nodes`."""
        return self.dated.build_view(self.dates, self.labelled_mask, self.dates[nodes].max(), self._tie_break)

    def build_joint_view(self) -> Graph:
        """Return a graph in which both labelled and unlabelled rows have their links, to compare the two."""
        if not (self._is_periodic or self.dated.rule.column):
            return self.build_view(np.flatnonzero(self.labelled_mask))
        dated = self.dated
        return dated.build_view(
            np.fmin(self.dates, dated.as_of), dated.graph.targets, dated.as_of, self._tie_break
        )

    def list_overwritten_dates(self) -> list[str]:
        """Return the date features in which labelled rows have values from after the date of the labels."""
        graph = self.dated.graph
        if not (self.label_date or self.dated.rule.column):
            return []
        return [
            name
            for name in list_dates(graph.features)
            if name not in (*graph.provenance.trusted, self.dated.rule.column)
            and np.mean((read_node_times(graph, name) > self.dates)[self.usable_mask])
            > _MAX_OVERWRITTEN_FRACTION
        ]

    def describe_label_date(self) -> tuple[str, ...]:
        if not self.label_date:
            return ()
        date, current_date = map(format_days, (self.label_date.date, self.current.as_of))
        new_count = np.sum(self.labelled_mask & ~self.usable_mask)
        return (
            f"The label is largely reproduced by whether a row has links after {date} "
            f"({self.label_date.agreement:.0%} of labelled rows agree). That is taken as the date of the "
            "labels, so later links are hidden from them"
            + f", and {new_count:,} rows without an earlier link are left out" * bool(new_count)
            + f". The predictions are as of {current_date}.",
        )

    @property
    def _tie_break(self) -> np.ufunc:
        """A row on a timeline sees its links to earlier rows, as a predicted row does."""
        return np.fmax if self._is_periodic else np.fmin

    @property
    def _is_periodic(self) -> bool:
        timeline, dated = self.timeline, self.dated
        is_forward = timeline is not None and timeline.is_date and not timeline.is_reversed
        return is_forward and not dated.rule.column and not _is_time_trusted(dated)


def resolve_as_of(graph: Graph, as_of: Instant | None, rule: AsOfRule | None) -> DatedGraph | None:
    """Return `graph` with its as-of date, or None without a `rule`. `as_of` is a date or a date column."""
    if as_of is None:
        return DatedGraph(graph, rule) if rule else None
    columns = {normalize_name(name): name for name in _list_row_date_columns(graph)}
    column = columns.get(normalize_name(str(as_of)))
    date = (
        None
        if column
        else float(round_to_milliseconds(np.array(parse_instant(as_of, "The as-of date") / DAY)))
    )
    if rule is None:
        raise InputError(
            f"The as-of date {str(as_of)!r} cannot be used, because the model reads no dated links."
        )
    dated = DatedGraph(graph, replace(rule, column=column or rule.column), date)
    first_time = np.fmin.reduce(np.concatenate([[np.nan], *dated.link_times]))
    if dated.as_of < first_time:
        raise InputError(
            f"The as-of date {format_days(dated.as_of)} is before the first link, "
            f"of {format_days(first_time)}."
        )
    return dated


def detect_as_of_column(dated: DatedGraph) -> DatedGraph:
    """Return `dated` with the column that holds each row's own as-of date, if there is one."""
    if dated.rule.column or _is_time_trusted(dated):
        return dated
    graph, is_labelled = dated.graph, dated.graph.labels >= 0
    names = [name for name in _list_row_date_columns(graph) if name not in graph.provenance.trusted]
    if not names:
        return dated
    first_times, last_times = (_aggregate_link_times(dated, reduce) for reduce in (np.fmin, np.fmax))
    unlabelled = get_unlabelled_targets(graph)

    def is_as_of_column(name: str) -> bool:
        dates = read_node_times(graph, name)
        has_date = ~np.isnan(dates)
        if has_date[is_labelled].mean() < _MIN_LINKED_FRACTION:
            return False
        # Links of the same day do not count, or the day of a row's last link would have later links.
        has_later_link = last_times >= np.floor(dates) + 1
        if _lacks_later_links(has_later_link[is_labelled], has_later_link[unlabelled[has_date[unlabelled]]]):
            return True
        # A row that has no earlier links was created at this date, and is not a snapshot.
        rows = np.flatnonzero(is_labelled & (first_times < dates))
        return 2 * len(rows) >= int(is_labelled.sum()) and is_label_from_next_link(dated, rows, dates)

    named = (name for name in names if any(word in normalize_name(name) for word in _AS_OF_NAMES))
    column = next(named, None) or next(filter(is_as_of_column, names), None)
    return replace(dated, rule=replace(dated.rule, column=column)) if column else dated


def describe_as_of(dated: DatedGraph) -> str:
    """State the as-of date of the rows to be predicted."""
    date = f"each row's {dated.rule.column!r}" if dated.rule.column else format_days(dated.as_of)
    hidden_count = sum(np.sum(times > dated.as_of) for times in dated.link_times)
    return f"{NOTE_PREFIX} {date}." + f" {hidden_count:,} later links are hidden." * bool(hidden_count)


def format_days(days: float) -> str:
    return format_instant(round(days * 86_400) * (DAY // 86_400))


def _lacks_later_links(labelled_flags: np.ndarray, unlabelled_flags: np.ndarray) -> bool:
    """Test whether far fewer unlabelled rows than labelled rows are flagged as having later links."""
    expected_count = labelled_flags.mean() * len(unlabelled_flags)
    return bool(
        expected_count >= _MIN_EXPECTED_ROWS
        and unlabelled_flags.sum() <= _MAX_LATER_LINK_RATIO * expected_count
    )


def _is_time_trusted(dated: DatedGraph) -> bool:
    """Whether the user chose to keep the links' time column, which turns off the inference of as-of dates."""
    return set(dated.rule.time_names) <= set(dated.graph.provenance.trusted)


def _list_row_date_columns(graph: Graph) -> list[str]:
    tables = (table for table in (graph.features, graph.provenance.set_aside) if table is not None)
    names = (name for table in tables for name in list_dates(table))
    return [name for name in names if not np.isnan(read_node_times(graph, name)[graph.targets]).all()]


def _aggregate_link_times(dated: DatedGraph, reduce: np.ufunc) -> np.ndarray:
    """Return the time of each node's first link with `np.fmin`, or of its last with `np.fmax`."""
    result = np.full(dated.graph.num_nodes, np.nan)
    for relation, times in zip(dated.graph.relations, dated.link_times, strict=True):
        for nodes in relation.edges.T:
            reduce.at(result, nodes, times)
    return result


def _assign_periodic_dates(dated: DatedGraph, times: np.ndarray) -> np.ndarray:
    """Return the as-of date that each row would have had, if predictions were made at regular intervals.

    The predicted rows span one interval. A labelled row thus sees its links for as long as they see theirs.
    """
    labelled_times, recent_times = times[dated.graph.labels >= 0], times[get_unlabelled_targets(dated.graph)]
    start = np.nanmax(labelled_times)
    if np.sum(recent_times > start) < max(MIN_LATER_FRACTION * len(recent_times), 1):
        earlier_times = labelled_times[labelled_times < start]
        start, recent_times = np.quantile(earlier_times, _RECENT_QUANTILE, method="lower"), labelled_times
    recent_times = recent_times[recent_times > start]
    end = recent_times.max()
    interval, lag = end - start, max(dated.as_of - end, 0)
    period_ends = end - np.floor((end - times) / interval) * interval
    return np.minimum(period_ends, times + end - recent_times.min()) + lag
