"""From the user's question and tables to rows, labels and the events that they may see."""

from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from ncore.core.errors import InputError, format_name_list
from ncore.core.times import (
    DAY,
    NEVER,
    Duration,
    Instant,
    format_duration,
    format_instant,
    parse_duration,
    parse_instant,
    to_microseconds,
)
from ncore.forecasting.aggregates import WINDOW_MULTIPLES
from ncore.forecasting.attributes import find_overwritten_columns
from ncore.forecasting.events import EntityHistory, EventStream, build_history
from ncore.forecasting.sources import build_labelled_rows, find_labelled_entity, find_table, is_label_table
from ncore.forecasting.task import (
    EVENT_CLASSES,
    Rows,
    Task,
    build_event_rows,
    describe_event,
    find_data_end,
    find_outcomes,
    list_entities,
    select_streams,
)
from ncore.forecasting.windows import WindowBounds
from ncore.io.schema import Schema


@dataclass(frozen=True, eq=False)
class Problem:
    """Rows to learn from and to predict. `history` and `outcomes` hold nothing after `as_of`."""

    task: Task
    history: EntityHistory
    rows: Rows
    outcomes: Mapping[str, EventStream]  # for each class, when an entity became known to have it
    as_of: int
    overwritten: tuple[str, ...]
    notes: tuple[str, ...]
    warnings: tuple[str, ...]

    def compute_recency(self) -> np.ndarray:
        """Return each row's days since its last outcome event, or any event if labels are given, or NaN."""
        dates, ages = np.minimum(self.rows.dates, self.as_of), []
        for stream in [self.outcomes["yes"]] if self.task.event else self.history.streams:
            bounds = WindowBounds.from_rows(
                stream.offsets, stream.times, self.rows.entities, dates, dates[:0]
            )
            ages.append(bounds.compute_age(stream.times, dates, bounds.stops - 1) / DAY)
        return np.fmin.reduce(ages)


def define_task(
    schema: Schema,
    labels: pd.DataFrame | None,
    horizon: Duration,
    entity: str | None,
    event: str | None,
    where: str | None,
    via: str | None,
    active: Duration | None,
) -> Task:
    """Validate the options of `forecast`, and resolve its table names."""
    length = parse_duration(horizon, "horizon")
    if labels is not None:
        options = {"event": event, "where": where, "via": via, "active": active}
        if given := [name for name, value in options.items() if value is not None]:
            raise InputError(
                f"{given[0]} has no effect with a table of labels, which fixes the rows and classes."
            )
        return Task(
            find_table(schema, entity, "entity") if entity else find_labelled_entity(schema, labels), length
        )
    if not (entity and event):
        raise InputError(
            "Name the entity table and the event table, or give a table of labels. The tables are "
            f"{format_name_list(schema.tables)}."
        )
    window = None
    if str(active).casefold() != "all":
        window = WINDOW_MULTIPLES[1] * length if active is None else parse_duration(active, "active")
    return Task(
        find_table(schema, entity, "entity"), length, find_table(schema, event, "event"), via, where, window
    )


def prepare_problem(
    schema: Schema,
    frames: Mapping[str, pd.DataFrame],
    task: Task,
    labels: pd.DataFrame | None,
    as_of: Instant | None,
    overwritten: tuple[str, ...] | None = None,
    trained_classes: tuple[str, ...] | None = None,
) -> Problem:
    """Build the rows of `task`. For a trained model, give its `overwritten` columns and `trained_classes`."""
    # A declared schema may list the table of labels.
    frames = {name: frame for name, frame in frames.items() if not is_label_table(frame.columns, labels)}
    history = build_history(schema, frames, task.entity)
    streams = select_streams(history, task) if task.event else history.streams
    rows = None
    if labels is not None:
        key = schema.tables[task.entity].primary_key if task.entity in schema.tables else ("",)
        rows = build_labelled_rows(labels, task.entity, key, history.ids)
    if as_of is not None:
        time = parse_instant(as_of, "as_of")
    else:
        time = max(int(stream.times.max(initial=-NEVER)) for stream in streams)
        time = time if rows is None else max(time, int(rows.dates.max()))
    complete_history, history = history, history.truncate_events(time)
    if not any(len(stream.times) for stream in history.streams if task.event in (None, stream.table)):
        raise InputError(
            f"{task.event or 'The data'} has no dated event on or before {format_instant(time)}."
        )
    if overwritten is None:
        # Entity columns may reflect events after the as-of date too. Those events can only remove a column.
        histories = [history, complete_history][: 1 + (complete_history.end_time > time)]
        found = [name for each in histories for name in find_overwritten_columns(each, task.horizon)]
        overwritten = tuple(name for name in history.attributes if name in found)

    notes, warnings = [], []
    if rows is None:
        ends = {each.table: find_data_end(each.times, time) for each in history.streams if len(each.times)}
        outcomes, created = (
            {"yes": find_outcomes(history, task)},
            _get_creation_times(schema, history, overwritten),
        )
        listed = list_entities(history, task, time, created)
        if not len(listed):
            raise InputError(
                f"None of {task.entity!r} was active by {format_instant(time)}. Set active to all."
            )
        if trained_classes is None:
            rows = build_event_rows(history, task, outcomes["yes"], created, time, ends[str(task.event)])
        else:
            rows = Rows(listed, np.full(len(listed), time), np.full(len(listed), -1), EVENT_CLASSES, True)
        notes.append(_describe_task(task, time, len(listed)))
        warnings += [
            f"{table!r} stops on {format_instant(end)}, {format_duration(time - end)} before the as-of "
            "date. If its later events are missing, every entity looks less active than it is: export them, "
            f"or set the as-of date to {format_instant(end)}."
            for table, end in ends.items()
            if end < time
        ]
    else:
        outcomes = {}
        for name in trained_classes or rows.classes:
            is_known = np.append(np.array(rows.classes) == name, False)[rows.labels] & (
                rows.dates + task.horizon <= time
            )
            known_times = rows.dates[is_known] + task.horizon
            outcomes[name] = EventStream.from_events(
                name, rows.entities[is_known], known_times, len(history.ids)
            )
        rows = _drop_unknown_labels(rows, task.horizon, time, notes, warnings)
    if overwritten:
        notes.append(
            f"The forecast does not read {format_name_list(overwritten)} of {task.entity!r}. Such a "
            "column changes with later events, so at a past date it would be data leakage."
        )
    if history.undated_tables:
        warnings.append(f"{format_name_list(history.undated_tables)} has no time column, so it is not read.")
    return Problem(task, history, rows, outcomes, time, overwritten, tuple(notes), tuple(warnings))


def _get_creation_times(schema: Schema, history: EntityHistory, overwritten: tuple[str, ...]) -> np.ndarray:
    column = schema.tables[history.table].time_column if history.table in schema.tables else None
    if column is None or column in overwritten:
        return np.full(len(history.ids), NEVER)
    return to_microseconds(history.attributes[column])


def _describe_task(task: Task, as_of: int, count: int) -> str:
    rule = "exist" if task.active is None else f"had an event in the {format_duration(task.active)} before"
    return (
        f"The class is yes if there are {describe_event(task)} in the {format_duration(task.horizon)} after "
        f"{format_instant(as_of)}. The list has the {count:,} {task.entity} that {rule}."
    )


def _drop_unknown_labels(rows: Rows, horizon: int, as_of: int, notes: list[str], warnings: list[str]) -> Rows:
    """Drop the labels that are not yet known at the first date to be predicted, or at `as_of`."""
    is_labelled = rows.labels >= 0
    blank_dates, cutoff = rows.dates[~is_labelled], as_of
    is_ahead = blank_dates >= rows.dates[is_labelled].max(initial=-NEVER)
    if is_ahead.any():
        cutoff = min(cutoff, int(blank_dates[is_ahead].min()))
    if not is_ahead.all():
        warnings.append(
            f"{np.sum(~is_ahead):,} rows with a blank label are dated before the latest labels. The model "
            "has learned from labels after their dates, so their probabilities are not forecasts."
        )
    keep_mask = ~is_labelled | (rows.dates + horizon <= cutoff)
    if not keep_mask.all():
        notes.append(
            f"{np.sum(~keep_mask):,} labels are not learned from, because their horizon ends after "
            f"{format_instant(cutoff)}."
        )
    return replace(
        rows, entities=rows.entities[keep_mask], dates=rows.dates[keep_mask], labels=rows.labels[keep_mask]
    )
