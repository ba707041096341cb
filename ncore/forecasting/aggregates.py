"""The window aggregates of one event stream: which to compute, their names, and their values."""

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field

import numpy as np
import pandas as pd

from ncore.core.features import Phrase
from ncore.core.times import DAY, format_duration
from ncore.forecasting.events import EventStream
from ncore.forecasting.windows import WindowBounds

WINDOW_MULTIPLES = (1, 4, 12)  # of the horizon; a window over the whole history follows them
_SHORT, _MEDIUM, _LONG, _ALL, _LATEST = range(5)  # the columns of a WindowBounds

# These bounds are judgement calls. They keep a wide event table to a few hundred features.
_MAX_NUMERIC_COLUMNS = 16
_MAX_CATEGORY_COLUMNS = 8
_MAX_CATEGORIES = 12  # per column
_MIN_CATEGORY_FRACTION = 0.005  # of the events
_MAX_TIME_CORRELATION = (
    0.98  # Spearman; a column above it, such as a year, is an absolute date by another name
)
_CORRELATION_SAMPLE_SIZE = 20_000
_IDENTIFIER = re.compile(r"(^|[ _])(?i:id|key)$|[a-z]I[dD]$")


@dataclass(frozen=True)
class FeatureLabel:
    """A feature's name, and the events that it reads: those of `stream` in the last `window` microseconds."""

    name: str
    phrase: Phrase | None  # None for a flag
    stream: str = ""
    window: int | None = None  # None for the whole history
    since_last: bool = False  # whether it measures the time since the last event


type FeatureColumns = Iterator[tuple[FeatureLabel, np.ndarray]]


@dataclass(frozen=True)
class StreamPlan:
    """The columns of a stream that are aggregated. A saved model stores this under these field names."""

    numbers: tuple[str, ...] = ()
    signed: tuple[str, ...] = ()  # those of `numbers` that have negative values
    categories: Mapping[str, tuple[str, ...]] = field(default_factory=dict)

    @property
    def column_names(self) -> tuple[str, ...]:
        return *self.numbers, *self.categories


def plan_stream(stream: EventStream) -> StreamPlan:
    """Choose the numeric columns and frequent categories of `stream`, without dates and identifiers."""
    numbers, signed, categories = [], [], {}
    for name, column in stream.columns.items():
        if _IDENTIFIER.search(name) or pd.api.types.is_datetime64_any_dtype(column.values):
            continue
        if column.is_numeric:
            values = column.to_numbers()
            if _is_measurement(values, stream.times):
                numbers.append(name)
                signed += [name] if (values < 0).any() else []
            continue
        codes, texts = column.to_codes()
        counts = pd.Series(np.bincount(codes + 1, minlength=len(texts) + 1)[1:], texts)
        counts = counts[(counts >= max(_MIN_CATEGORY_FRACTION * len(codes), 2)) & (counts < len(codes))]
        if len(counts):
            frequent = counts.sort_index().nlargest(_MAX_CATEGORIES)
            # The second of two categories adds nothing.
            is_binary = len(frequent) == 2 and frequent.sum() == len(codes)
            categories[name] = tuple(frequent.index[1:] if is_binary else frequent.index)
    return StreamPlan(
        tuple(numbers[:_MAX_NUMERIC_COLUMNS]),
        tuple(signed),
        dict(list(categories.items())[:_MAX_CATEGORY_COLUMNS]),
    )


def aggregate_stream(
    stream: EventStream, plan: StreamPlan, entities: np.ndarray, dates: np.ndarray, horizon: int
) -> FeatureColumns:
    """Yield each feature of the rows (`entities`, `dates`), which are sorted by entity."""
    lengths = [multiple * horizon for multiple in WINDOW_MULTIPLES]
    bounds = WindowBounds.from_rows(stream.offsets, stream.times, entities, dates, np.array(lengths))
    spans = [*(f"in the last {format_duration(length)}" for length in lengths), "so far"]
    plural, singular = stream.plural, stream.singular

    def make_label(name: str, template: str = "", window: int = _ALL, missing: str = "") -> FeatureLabel:
        phrase = Phrase(template or f"{name}: {{}}", missing or f"no {plural} {spans[window]}")
        return FeatureLabel(name, phrase, stream.name, [*lengths, None][window])

    counts = bounds.counts
    ages = [
        bounds.compute_age(stream.times, dates, events) / DAY for events in (bounds.stops - 1, bounds.firsts)
    ]
    recency = Phrase(f"no {singular} for {{}} days", f"no {plural} so far", f"last {singular} {{}} days ago")
    yield FeatureLabel(f"days since last {singular}", recency, stream.name, since_last=True), ages[0]
    yield make_label(f"days since first {singular}", f"first {singular} {{}} days ago"), ages[1]
    days = stream.times // DAY
    starts_day = np.diff(days, prepend=days[:1] - 1) != 0
    starts_day[stream.offsets[:-1][np.diff(stream.offsets) > 0]] = True
    active_days = bounds.sum_values(starts_day)
    for window, span in enumerate(spans):
        yield make_label(f"{plural} {span}", f"{{}} {plural} {span}", window), counts[:, window]
        name = f"days with {plural} {span}"
        yield make_label(name, f"{{}} {name}", window), active_days[:, window]
    no_gap = f"fewer than two days with {plural}"
    with np.errstate(divide="ignore", invalid="ignore"):
        gaps = np.where(active_days[:, _ALL] > 1, (ages[1] - ages[0]) / (active_days[:, _ALL] - 1), np.nan)
        trend = counts[:, _SHORT] / counts[:, _MEDIUM]
        overdue = ages[0] / np.maximum(gaps, 1)
    yield make_label(f"days between {plural}", f"{{}} days between {plural}", missing=no_gap), gaps
    delay = Phrase(f"time since last {singular} is {{}} times its usual gap", no_gap)
    yield (
        FeatureLabel(f"time since last {singular} ÷ usual gap", delay, stream.name, since_last=True),
        overdue,
    )
    name = f"% of {plural} {spans[_MEDIUM]} that came {spans[_SHORT]}"
    yield make_label(name, f"{{}}{name}", _MEDIUM), 100 * trend

    def aggregate_indicator(
        indicator: np.ndarray, condition: str, windows: tuple[int, ...]
    ) -> FeatureColumns:
        with np.errstate(invalid="ignore"):
            percentages = 100 * bounds.sum_values(indicator) / counts
        for window in windows:
            name = f"% of {plural} {spans[window]} with {condition}"
            yield make_label(name, f"{{}}{name}", window), percentages[:, window]

    for column in plan.numbers:
        values, noun = stream.columns[column].to_numbers(), column.replace("_", " ")
        noun = noun if noun.startswith(singular) else f"{singular} {noun}"
        means = bounds.average_values(values)
        latest = Phrase(f"last {noun}: {{}}", f"no last {noun}")
        yield FeatureLabel(f"last {noun}", latest, stream.name, since_last=True), means[:, _LATEST]
        for window, span in enumerate(spans):
            yield (
                make_label(f"average {noun} {span}", window=window, missing=f"no {noun} {span}"),
                means[:, window],
            )
        totals = bounds.sum_values(np.nan_to_num(values))
        for window in (_MEDIUM, _ALL):
            yield make_label(f"total {noun} {spans[window]}", window=window), totals[:, window]
        name = f"change in average {noun} {spans[_SHORT]}"
        yield (
            make_label(name, window=_LONG, missing=f"no {noun} {spans[_SHORT]}"),
            means[:, _SHORT] - means[:, _LONG],
        )
        if column in plan.signed:
            yield from aggregate_indicator(values < 0, f"negative {column}", (_SHORT, _MEDIUM, _ALL))
    for column, categories in plan.categories.items():
        codes, texts = stream.columns[column].to_codes()
        for category in categories:
            indicator = np.isin(codes, np.flatnonzero(texts == category), kind="sort")
            yield from aggregate_indicator(indicator, f"{column} = {category}", (_MEDIUM, _ALL))


def _is_measurement(values: np.ndarray, times: np.ndarray) -> bool:
    """Return whether `values` vary, other than by following `times`."""
    present = np.flatnonzero(~np.isnan(values))
    if not len(present) or np.ptp(values[present]) == 0:
        return False
    sample = present[:: len(present) // _CORRELATION_SAMPLE_SIZE + 1]
    ranks = pd.DataFrame({"value": values[sample], "time": times[sample]}).corr("spearman")
    return not abs(ranks.to_numpy()[0, 1]) > _MAX_TIME_CORRELATION
