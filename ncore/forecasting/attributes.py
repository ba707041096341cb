"""An entity table's own columns as features, without those that were overwritten by later events.

The table is a snapshot from the day of the export. A column such as `status` or `total_orders` then describes
that day, and at any earlier date it would reveal the future.
"""

from collections.abc import Mapping

import numpy as np
import pandas as pd
lazy from sklearn.ensemble import ExtraTreesRegressor

from ncore.core.features import Phrase
from ncore.core.times import DAY, NEVER, to_microseconds
from ncore.forecasting.aggregates import (
    WINDOW_MULTIPLES,
    FeatureColumns,
    FeatureLabel,
    StreamPlan,
    aggregate_stream,
    plan_stream,
)
from ncore.forecasting.events import EntityHistory, EventColumn, EventStream

# These bounds are judgement calls, checked on generated shops with honest and overwritten columns.
_MAX_LATE_FRACTION = 0.2  # of the entities whose date may follow their first event by more than a day
_MIN_EXPLAINED_FRACTION = 0.25  # of the variance that earlier events leave, and later events explain
_DECISIVE_FRACTION = 0.75  # the same, for a column that earlier events already explain in large part
_MIN_ENTITIES, _MAX_ENTITIES = 40, 2000  # that the regressions read


def plan_attributes(history: EntityHistory, excluded: tuple[str, ...], time: int) -> StreamPlan:
    """Choose the numeric columns and frequent categories, among the entities that have an event by `time`."""
    rows = np.flatnonzero(history.first_times <= time)
    attributes = history.attributes.drop(columns=list(excluded))
    columns = {str(name): EventColumn(history.table, values, rows) for name, values in attributes.items()}
    return plan_stream(
        EventStream(history.table, "", np.array([0, len(rows)]), history.first_times[rows], columns)
    )


def list_date_columns(history: EntityHistory) -> list[str]:
    return [str(name) for name, values in history.attributes.items() if values.dtype.kind == "M"]


def compute_attributes(
    history: EntityHistory,
    plan: StreamPlan,
    date_columns: tuple[str, ...],
    entities: np.ndarray,
    dates: np.ndarray,
) -> FeatureColumns:
    """Yield the planned columns for each row. A date becomes an age, which is missing before that date."""
    for name in date_columns:
        times = to_microseconds(history.attributes[name])[entities]
        label = FeatureLabel(f"days since {name}", Phrase(f"{{}} days since {name}"))
        yield label, np.where(times <= dates, (dates - times.astype(float)) / DAY, np.nan)
    for name in plan.numbers:
        yield (
            FeatureLabel(name, Phrase(f"{name}: {{}}")),
            EventColumn("", history.attributes[name], entities).to_numbers(),
        )
    for name, categories in plan.categories.items():
        codes, texts = EventColumn("", history.attributes[name], entities).to_codes()
        for category in categories:
            yield FeatureLabel(f"{name} = {category}", None), np.append(texts == category, False)[codes]


def find_overwritten_columns(history: EntityHistory, horizon: int) -> tuple[str, ...]:
    """Return the entity columns that depend on events after the entity's first one.

    A date is overwritten if it often follows that event. Any other column, and whether a date is blank, is
    regressed on the aggregates at the median event time, and again on those at the end of the data. A fixed
    trait shows about as much in one half of the events as in the other, so the second fit gains less than the
    first did. An overwritten column gains more, or becomes nearly determined.
    """
    has_events = history.first_times != NEVER
    overwritten, targets = [], {}
    for name in list_date_columns(history):
        times = to_microseconds(history.attributes[name])
        dated = has_events & (times != NEVER)
        if np.sum(times[dated] - history.first_times[dated] > DAY) > _MAX_LATE_FRACTION * dated.sum():
            overwritten.append(name)
        else:
            targets[name] = (times == NEVER)[:, None]
    plan = plan_attributes(history, (), history.end_time)
    for name in plan.numbers:
        targets[name] = history.attributes[name].rank(pct=True).fillna(-0.5).to_numpy(float)[:, None]
    for name, categories in plan.categories.items():
        targets[name] = history.attributes[name].astype(str).to_numpy()[:, None] == np.array(categories)
    return (*overwritten, *_find_dependent_targets(history, targets, horizon))


def _find_dependent_targets(
    history: EntityHistory, targets: Mapping[str, np.ndarray], horizon: int
) -> list[str]:
    if not targets:
        return []
    midpoint = int(np.median(np.concatenate([each.times for each in history.streams])))
    entities = np.flatnonzero(history.find_active(midpoint, horizon * WINDOW_MULTIPLES[1]))
    hashes = pd.util.hash_array(history.ids[entities].to_numpy(object))
    entities = np.sort(entities[np.argsort(hashes)[:_MAX_ENTITIES]])
    if len(entities) < _MIN_ENTITIES:
        return []
    selected = np.isin(np.arange(len(history.ids)), entities)
    streams = [each.filter_events(selected[each.entities]) for each in history.streams]
    rows = entities.repeat(2), np.tile([midpoint, history.end_time], len(entities))
    aggregates = np.column_stack(
        [
            values
            for each in streams
            for _, values in aggregate_stream(each, plan_stream(each), *rows, horizon)
        ]
    )
    earlier, latest = aggregates[::2], aggregates[1::2]
    dependent = []
    for name, values in targets.items():
        after = _explain_variance(np.hstack([earlier, latest]), values[entities])
        if after <= _MIN_EXPLAINED_FRACTION:
            continue
        before = _explain_variance(earlier, values[entities])
        fraction = (after - before) / max(1 - before, 0.05)
        if fraction > _DECISIVE_FRACTION or (fraction > _MIN_EXPLAINED_FRACTION and after > 2 * before):
            dependent.append(name)
    return dependent


def _explain_variance(inputs: np.ndarray, targets: np.ndarray) -> float:
    """Return the R² on every third row of a small forest that is fitted on the other rows, at least 0."""
    is_test, targets = np.arange(len(inputs)) % 3 == 0, targets.astype(float)
    inputs = np.nan_to_num(inputs.astype(np.float32), nan=-1)
    forest = ExtraTreesRegressor(10, min_samples_leaf=3, max_features=0.3, max_depth=8, random_state=0)
    predicted = forest.fit(inputs[~is_test], targets[~is_test].squeeze()).predict(inputs[is_test])
    variance = targets[is_test].var(0).sum()
    error = np.square(predicted.reshape(targets[is_test].shape) - targets[is_test]).mean(0).sum()
    return max(1 - float(error / variance), 0.0) if variance else 0.0
