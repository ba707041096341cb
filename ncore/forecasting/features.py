"""Which features a forecast has, and their values for any (entity, date) rows."""

from collections.abc import Mapping
from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from ncore.core.errors import InputError
from ncore.core.features import Phrase
from ncore.core.times import format_duration
from ncore.forecasting.aggregates import (
    WINDOW_MULTIPLES,
    FeatureColumns,
    FeatureLabel,
    StreamPlan,
    aggregate_stream,
    plan_stream,
)
from ncore.forecasting.attributes import compute_attributes, list_date_columns, plan_attributes
from ncore.forecasting.events import EntityHistory, EventStream
from ncore.forecasting.neighbours import aggregate_neighbours
from ncore.forecasting.task import Rows, Task, describe_event
from ncore.forecasting.windows import WindowBounds
from ncore.runtime.executor import run_tasks
from ncore.runtime.progress import Progress, ignore_progress

_EVENTS_PER_TASK = 250_000  # plus rows; one task's temporary arrays then stay within a few tens of megabytes


@dataclass(frozen=True)
class FeaturePlan:
    """All that was chosen from the training data. A saved model stores this under these field names."""

    task: Task
    streams: Mapping[str, StreamPlan]
    attributes: StreamPlan
    date_columns: tuple[str, ...]
    overwritten: tuple[str, ...]
    linked: bool  # whether rows of one date are linked where their entities are


@dataclass(frozen=True, eq=False)
class _Batch:
    """The rows of a range of entities with their events: one task for the executor."""

    streams: tuple[tuple[EventStream, StreamPlan], ...]
    entities: np.ndarray
    dates: np.ndarray


def plan_features(
    history: EntityHistory, task: Task, overwritten: tuple[str, ...], time: int, linked: bool
) -> FeaturePlan:
    """Choose the columns and categories from the events up to `time`."""
    streams = {stream.name: plan_stream(stream) for stream in history.truncate_events(time).streams}
    date_columns = tuple(name for name in list_date_columns(history) if name not in overwritten)
    return FeaturePlan(
        task, streams, plan_attributes(history, overwritten, time), date_columns, overwritten, linked
    )


def compute_features(
    plan: FeaturePlan,
    history: EntityHistory,
    outcomes: Mapping[str, EventStream],
    rows: Rows,
    as_of: int,
    scheduler: str | None = None,
    progress: Progress = ignore_progress,
) -> tuple[list[FeatureLabel], np.ndarray]:
    """Return the features' labels, and their float32 values [rows, features].

    `outcomes` holds, for each class, the times at which an entity became known to have it. A row that is
    dated after `as_of` sees what was known at `as_of`.
    """
    task, entities, dates = plan.task, rows.entities, np.minimum(rows.dates, as_of)
    _check_columns(plan, history)
    columns = dict(compute_attributes(history, plan.attributes, plan.date_columns, entities, dates))
    columns |= _aggregate_outcomes(task, history, outcomes, entities, dates)
    streams = [
        (stream, plan.streams[stream.name]) for stream in history.streams if stream.name in plan.streams
    ]
    if task.event:
        predicate, positives = f"had {describe_event(task)}", outcomes["yes"]
    else:
        name, positives = list(outcomes.items())[-1]
        predicate = f"were {name}"
    for stream, _ in streams:
        if stream.counterparts is not None:
            columns |= aggregate_neighbours(
                stream, positives, entities, dates, task.horizon, history.table, predicate
            )
    if task.where or (
        task.event and not task.via and sum(each.table == task.event for each, _ in streams) > 1
    ):
        streams.insert(0, (positives, StreamPlan()))

    row_offsets = np.searchsorted(entities, np.arange(len(history.ids) + 1))
    loads = row_offsets + np.sum([stream.offsets for stream, _ in streams], 0)
    cuts = np.unique(
        np.r_[np.searchsorted(loads, np.arange(0, loads[-1], _EVENTS_PER_TASK)), len(history.ids)]
    )
    parts = [(start, stop, slice(*row_offsets[[start, stop]])) for start, stop in pairwise(cuts)]
    batches = [
        _Batch(
            tuple((stream.slice_entities(start, stop, each.column_names), each) for stream, each in streams),
            entities[part] - start,
            dates[part],
        )
        for start, stop, part in parts
    ]
    matrix, labels = np.empty((len(entities), 0), np.float32), list(columns)
    results = run_tasks(
        _aggregate_batch, batches, shared=task.horizon, scheduler=scheduler, progress=progress
    )
    for index, (batch_labels, values) in results:
        if not matrix.shape[1]:
            labels += batch_labels
            matrix = np.empty((len(entities), len(labels)), np.float32)
        matrix[parts[index][2], len(columns) :] = values
    for index, values in enumerate(columns.values()):
        matrix[:, index] = values
    return labels, matrix


def _aggregate_batch(horizon: int, batch: _Batch) -> tuple[list[FeatureLabel], np.ndarray]:
    columns = {
        label: values.astype(np.float32)
        for stream, plan in batch.streams
        for label, values in aggregate_stream(stream, plan, batch.entities, batch.dates, horizon)
    }
    return list(columns), np.array(list(columns.values())).T


def _aggregate_outcomes(
    task: Task,
    history: EntityHistory,
    outcomes: Mapping[str, EventStream],
    entities: np.ndarray,
    dates: np.ndarray,
) -> FeatureColumns:
    """Yield the entity's own earlier outcomes, each counted from the time at which it became known."""
    if task.event:
        stream, periods = outcomes["yes"], np.arange(1, WINDOW_MULTIPLES[-1] + 1)
        counts = WindowBounds.from_rows(
            stream.offsets, stream.times, entities, dates, periods * task.horizon
        ).counts
        hits = (np.diff(counts[:, : len(periods)], prepend=0) > 0).cumsum(1)
        for multiple in WINDOW_MULTIPLES[1:]:
            name = f"of the last {multiple} periods of {format_duration(task.horizon)} had {stream.plural}"
            yield (
                FeatureLabel(
                    f"how many {name}", Phrase(f"{{}} {name}"), stream.name, multiple * task.horizon
                ),
                hits[:, multiple - 1],
            )
        return
    lengths = np.array(WINDOW_MULTIPLES[1:]) * task.horizon
    spans = [*(f"in the last {format_duration(length)}" for length in lengths), "so far"]
    counts_by_class = {
        name: WindowBounds.from_rows(stream.offsets, stream.times, entities, dates, lengths).counts
        for name, stream in outcomes.items()
    }
    totals = np.sum(list(counts_by_class.values()), 0)
    for name in list(outcomes)[len(outcomes) == 2 :]:
        for window, span in enumerate(spans):
            label = f"% of earlier labels {span} that were {name}"
            yield (
                FeatureLabel(label, Phrase(f"{{}}{label}", f"no earlier labels {span}")),
                100
                * counts_by_class[name][:, window]
                / np.where(totals[:, window], totals[:, window], np.nan),
            )


def _check_columns(plan: FeaturePlan, history: EntityHistory) -> None:
    """Raise InputError if new tables lack a table or column that the plan reads."""
    available = {stream.name: set(stream.columns) for stream in history.streams}
    required = {name: {*each.column_names} for name, each in plan.streams.items()}
    available[history.table] = set(history.attributes)
    required[history.table] = {*plan.attributes.column_names, *plan.date_columns}
    for name, columns in required.items():
        if name not in available:
            raise InputError(f"The model reads the events in {name!r}, but these tables do not have them.")
        if missing := sorted(columns - available[name]):
            raise InputError(f"The model reads the column {missing[0]!r} of {name!r}, but it is missing.")
