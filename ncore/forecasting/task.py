"""The question that a forecast answers, and its (entity, date) rows with their labels."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from ncore.core.errors import InputError, make_unknown_error
from ncore.core.times import NEVER, format_duration, format_instant
from ncore.forecasting.events import EntityHistory, EventStream
from ncore.forecasting.filters import match_events

EVENT_CLASSES = ("no", "yes")

# Judgement calls: enough dates for a backtest and enough rows for the scorer, in a time that stays short.
_USUAL_DATE_COUNT = 12
_MAX_DATE_COUNT = 600
_ENOUGH_LABELS = 15_000  # dates beyond the usual count are added until there are this many labels
_MAX_LABELS = 100_000  # beyond it, past dates keep a sample of the entities


@dataclass(frozen=True)
class Task:
    """What is predicted. Durations are in microseconds. A saved model stores this under these field names."""

    entity: str
    horizon: int
    event: str | None = None  # None where a table gives the labels
    via: str | None = None  # the foreign key, where `event` has several to the entity
    where: str | None = None
    active: int | None = None  # an entity is listed if it had an event this recently; None lists all


@dataclass(frozen=True, eq=False)
class Rows:
    """(entity, date) rows, sorted by entity and date. A label indexes `classes`, or is -1 if unknown."""

    entities: np.ndarray
    dates: np.ndarray
    labels: np.ndarray
    classes: tuple[str, ...]
    is_complete: bool = False  # whether each date has a row for every listed entity, so rows may be linked

    @classmethod
    def from_arrays(
        cls,
        entities: np.ndarray,
        dates: np.ndarray,
        labels: np.ndarray,
        classes: tuple[str, ...],
        is_complete: bool,
    ) -> Rows:
        order = np.lexsort((dates, entities))
        return cls(entities[order], dates[order], labels[order], classes, is_complete)


def select_streams(history: EntityHistory, task: Task) -> list[EventStream]:
    """Return the streams of the task's event table."""
    streams = [stream for stream in history.streams if stream.table == task.event]
    if not streams:
        cause = "has no time column" if task.event in history.undated_tables else "has no foreign key to it"
        raise InputError(
            f"The event table {task.event!r} must hold dated events of {task.entity!r}, but {cause}. Declare "
            "its time_column and foreign_keys in the schema."
        )
    if task.via is None:
        return streams
    if chosen := [stream for stream in streams if stream.role == task.via]:
        return chosen
    if len(streams) == 1:
        raise InputError(f"via has no effect: {task.event!r} refers to {task.entity!r} in only one way.")
    raise make_unknown_error("foreign key", task.via, [stream.role for stream in streams])


def find_outcomes(history: EntityHistory, task: Task) -> EventStream:
    """Return the events that make a label "yes"."""
    streams = select_streams(history, task)
    masks = [match_events(each, task.where) if task.where else slice(None) for each in streams]
    entities = np.concatenate([each.entities[mask] for each, mask in zip(streams, masks, strict=True)])
    times = np.concatenate([each.times[mask] for each, mask in zip(streams, masks, strict=True)])
    return EventStream.from_events(describe_event(task), entities, times, len(history.ids))


def describe_event(task: Task) -> str:
    name = (f"{task.event} ({task.via})" if task.via else str(task.event)).replace("_", " ")
    return f"{name} with {task.where}" if task.where else name


def find_data_end(stream_times: np.ndarray, as_of: int) -> int:
    """Return `as_of`, or the last event time if the gap since is over twice the longest earlier gap."""
    times = np.sort(stream_times[stream_times <= as_of])
    if not len(times):
        return as_of
    return as_of if as_of - times[-1] <= 2 * np.diff(times).max(initial=0) else int(times[-1])


def list_entities(history: EntityHistory, task: Task, time: int, created: np.ndarray) -> np.ndarray:
    """Return the entities that exist at `time` and were active by the task's rule. Being created counts."""
    is_new = (created <= time) & (created > (-NEVER if task.active is None else time - task.active))
    return np.flatnonzero(history.find_active(time, task.active) | is_new)


def build_event_rows(
    history: EntityHistory, task: Task, outcomes: EventStream, created: np.ndarray, as_of: int, end: int
) -> Rows:
    """Return unlabelled rows at `as_of`, and labelled rows at dates whose horizon is over by `end`."""
    start = min(int(stream.times.min(initial=end)) for stream in select_streams(history, task))
    span, horizon = end - start, task.horizon
    if span <= 2 * horizon:
        problem = "is longer than the data" if horizon > span else "leaves too little history"
        raise InputError(
            f"The horizon of {format_duration(horizon)} {problem}: {task.event!r} covers "
            f"{format_duration(span)}, from {format_instant(start)} to {format_instant(end)}. A forecast "
            "needs more than two horizons, one to learn from and one to test on. Choose a shorter one."
        )
    # A short history gets overlapping windows, so that there are still several dates to train and test on.
    step = horizon if span >= 5 * horizon else horizon // 2 if span >= 3 * horizon else horizon // 4
    dates = range(end - horizon, start - 1, -step)[:_MAX_DATE_COUNT]
    members: dict[int, np.ndarray] = {}
    for date in dates:
        if len(members) >= _USUAL_DATE_COUNT and sum(map(len, members.values())) >= _ENOUGH_LABELS:
            break
        members[date] = list_entities(history, task, date, created)
    fraction = _MAX_LABELS / max(sum(map(len, members.values())), 1)
    if fraction < 1:
        is_sampled = pd.util.hash_array(history.ids.to_numpy(object)) < np.uint64(fraction * 2**64)
        members = {date: entities[is_sampled[entities]] for date, entities in members.items()}
    labels = [outcomes.count_events(date + horizon, horizon)[each] > 0 for date, each in members.items()]
    members[as_of] = list_entities(history, task, as_of, created)
    return Rows.from_arrays(
        np.concatenate(list(members.values())),
        np.repeat(list(members), [len(entities) for entities in members.values()]),
        np.concatenate([*labels, np.full(len(members[as_of]), -1)]),
        EVENT_CLASSES,
        is_complete=fraction >= 1,
    )
