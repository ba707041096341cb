"""`forecast` and `score_forecast`: from dated tables to a ranked list."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Unpack

import msgspec
import numpy as np

from ncore.core.errors import InputError
from ncore.core.gate import DEFAULT_MARGIN
from ncore.core.graph import GraphMetadata
from ncore.core.metrics import parse_metric, select_default_metric, select_positive_class
from ncore.core.splits import Split
from ncore.core.times import Duration, Instant
from ncore.forecasting import backtest
from ncore.forecasting.features import FeaturePlan, compute_features, plan_features
from ncore.forecasting.graph import RowTable
from ncore.forecasting.problem import Problem, define_task, prepare_problem
from ncore.forecasting.result import Forecast
from ncore.forecasting.sources import read_label_table, read_tables
from ncore.io.options import ReadOptions
from ncore.io.schema import Schema, TableSchema
from ncore.nodes.fitting import fit
from ncore.nodes.model.drift import FeatureProfile
from ncore.nodes.run import Model
from ncore.prediction.result import find_rare_class
from ncore.prediction.scoring import score
from ncore.runtime.progress import Progress, ignore_progress, scale_progress


@dataclass(frozen=True)
class StoredForecast:
    """What `Model.forecast` holds, as JSON values under these field names."""

    plan: FeaturePlan
    schema: str  # TOML


def forecast(
    sources: Any,
    *,
    horizon: Duration,
    entity: str | None = None,
    event: str | None = None,
    where: str | None = None,
    via: str | None = None,
    active: Duration | None = None,
    labels: Any = None,
    as_of: Instant | None = None,
    scorer: str = "evidence",
    metric: str | None = None,
    refine: bool = True,
    margin: float = DEFAULT_MARGIN,
    seed: int = 0,
    device: str = "auto",
    scheduler: str | None = None,
    progress: Progress = ignore_progress,
    **options: Unpack[ReadOptions],
) -> Forecast:
    """Predict what happens to each entity within a horizon, from the events up to its date.

    Give `entity` and `event` to ask who will have an event: the class is "yes" if there is one in
    (date, date + horizon], else "no". Or give `labels`, a table of classes at past dates.

    Parameters
    ----------
    sources : path, list of paths, mapping of DataFrames or Schema
        The tables: files, a directory, a database, a schema file, or anything else that `infer_schema` takes.
        "shop" and "formula1" name the databases that `ncore datasets` lists.
    horizon : str or timedelta
        How far to look ahead, such as "12h", "90d", "2w", "3mo" or "1y".
    entity : str, optional
        The table whose rows are predicted. If there is no such table, the key column in the event table.
    event : str, optional
        The dated table whose rows are the outcome.
    where : str, optional
        Only events that meet this condition count as the outcome, such as "amount > 100 and channel = web".
    via : str, optional
        The foreign key to follow, if `event` has several to `entity`. By default all count.
    active : str or timedelta, optional
        An entity is listed if it had an event this recently: four horizons by default, or "all".
    labels : path or DataFrame, optional
        An entity key, a date and a label. Rows with a blank label are predicted.
    as_of : str or datetime, optional
        No later event is read. By default, the time of the last event.
    scorer, metric, refine, margin, seed, device, progress
        As for `predict`.
    scheduler : str, optional
        The address of a Dask scheduler that computes the features.
    **options
        How to read the tables, such as `day_first` or `exclude`. See `ReadOptions`.

    Returns
    -------
    Forecast
        A `Prediction` whose quality is estimated by a backtest.

    Raises
    ------
    InputError
        If no table has dated events of the entity, the history is too short for the horizon, or an option is
        invalid or has no effect.

    Examples
    --------
    >>> import ncore
    >>> from ncore.data.shop import generate_shop
    >>> shop = generate_shop(300)
    >>> result = ncore.forecast(shop, entity="customers", event="orders", horizon="90d", refine=False)
    >>> list(result.table("no", top=3).columns[:3])
    ['id', 'date', 'predicted']
    """
    label_table = None if labels is None else read_label_table(labels, options)
    schema, frames, warnings, about = read_tables(
        sources, entity, scale_progress(progress, 0, 0.1), options, labels=label_table
    )
    task = define_task(schema, label_table, horizon, entity, event, where, via, active)
    problem = prepare_problem(schema, frames, task, label_table, as_of)
    del frames
    rows = problem.rows
    known = rows.labels[rows.labels >= 0]
    blocks = backtest.split_blocks(rows, task.horizon)
    # Columns and categories are chosen before the first tested date, so that the backtest is not flattered.
    plan_time = int(rows.dates[blocks[0].test].min())
    linked = rows.is_complete and len(known) <= backtest.MAX_TRAIN_LABELS
    linked &= len(np.unique(rows.dates[blocks[0].train])) > 1
    linked &= any(stream.counterparts is not None for stream in problem.history.streams)
    plan = plan_features(problem.history, task, problem.overwritten, plan_time, linked)
    table = _build_table(plan, problem, schema, about, scheduler, scale_progress(progress, 0.1, 0.25))

    metric, positive = parse_metric(metric or select_default_metric(known)), select_positive_class(known)
    fit_run = partial(fit, scorer=scorer, metric=metric, margin=margin, seed=seed, device=device)
    holdout, gate = backtest.run_backtest(
        table, blocks, fit_run, refine, device, scale_progress(progress, 0.25, 0.7)
    )
    quality = replace(
        backtest.estimate_backtest_quality(holdout, rows, metric, positive, task.horizon), gate=gate
    )
    recency_scores = backtest.score_recency(
        table, blocks, holdout, problem.compute_recency(), metric, positive
    )

    train = np.flatnonzero(rows.labels >= 0)
    run = backtest.fit_rows(
        table, fit_run, train, train[:0], backtest.MAX_TRAIN_LABELS, scale_progress(progress, 0.7, 0.95)
    )
    if gate and gate.open:
        run = run.fit_refiner(device)
    stored = msgspec.json.decode(msgspec.json.encode(StoredForecast(plan, schema.to_toml())))
    model = run.replace_model_fields(gate=gate, forecast=stored).model
    if task.event:  # Histories grow with time, so later rows are compared with those at the as-of date.
        listed_graph = table.build_graph(np.flatnonzero(rows.labels < 0))
        model = replace(model, profile=FeatureProfile.from_graph(listed_graph, model.constants.encoder))
    # The graph's own split is by date, so that a fit on that split does not read the future either.
    val = blocks[-2].test if len(blocks) > 1 else train[:0]
    split = Split(
        blocks[-2:][0].train,
        val[rows.dates[val] + task.horizon <= rows.dates[blocks[-1].test].min()],
        blocks[-1].test,
    )
    run = model.apply(table.build_graph(np.arange(len(rows.labels)), (split,)))
    ranked_by = find_rare_class(quality.class_fractions, np.bincount(known))
    if ranked_by is None and len(rows.classes) == 2:
        ranked_by = 1
    return Forecast(
        run,
        quality,
        ranked_by,
        notes=problem.notes,
        cautions=(*warnings, *problem.warnings, *run.warnings),
        plan=plan,
        row_table=table,
        as_of_time=problem.as_of,
        recency_scores=tuple(recency_scores),
    ).store_in_model()


def score_forecast(
    model: Model,
    sources: Any,
    *,
    as_of: Instant | None = None,
    labels: Any = None,
    scheduler: str | None = None,
    progress: Progress = ignore_progress,
    **options: Unpack[ReadOptions],
) -> Forecast:
    """Forecast from newer tables with a saved model. Nothing is refitted.

    Parameters
    ----------
    model : Model
        `forecast(...).run.model`, or that model opened with `load_model`.
    sources, as_of, labels, scheduler, progress, **options
        As for `forecast`. The tables are read with the model's schema. Give `labels` if the model was trained
        on a table of labels: its rows with a blank label are predicted.

    Returns
    -------
    Forecast
        Its estimate is the model's backtest, unless the new rows have drifted.

    Raises
    ------
    InputError
        If the model is not a forecast's, or the tables lack a column that it reads.

    Examples
    --------
    >>> import ncore
    >>> from ncore.data.shop import generate_shop
    >>> shop = generate_shop(300)
    >>> question = {"entity": "customers", "event": "orders", "horizon": "90d"}
    >>> model = ncore.forecast(shop, **question, as_of="2025-01-01", refine=False).run.model
    >>> ncore.score_forecast(model, shop, as_of="2025-06-01").as_of
    Timestamp('2025-06-01 00:00:00')
    """
    stored = read_stored_forecast(model.forecast)
    plan = stored.plan
    if (labels is None) != bool(plan.task.event):
        requirement = (
            "makes its own rows, so labels has no effect" if plan.task.event else "needs a table of labels"
        )
        raise InputError(f"This model {requirement}.")
    label_table = None if labels is None else read_label_table(labels, options)
    schema, frames, warnings, about = read_tables(
        sources, None, scale_progress(progress, 0, 0.1), options, stored.schema
    )
    problem = prepare_problem(
        schema, frames, plan.task, label_table, as_of, plan.overwritten, model.signature.classes
    )
    table = _build_table(plan, problem, schema, about, scheduler, scale_progress(progress, 0.1, 0.7))
    prediction = score(model, table.build_graph(np.arange(len(table.values))))
    fields: dict[str, Any] = vars(prediction) | {
        "notes": problem.notes,
        "cautions": (*warnings, *problem.warnings, *prediction.cautions),
    }
    return Forecast(**fields, plan=plan, row_table=table, as_of_time=problem.as_of)


def _build_table(
    plan: FeaturePlan,
    problem: Problem,
    schema: Schema,
    about: GraphMetadata,
    scheduler: str | None,
    progress: Progress,
) -> RowTable:
    labels, values = compute_features(
        plan, problem.history, problem.outcomes, problem.rows, problem.as_of, scheduler, progress
    )
    title_column = schema.tables.get(plan.task.entity, TableSchema()).title_column
    return RowTable(problem.history, problem.rows, labels, values, plan.linked, about, title_column)


def read_stored_forecast(stored: Mapping[str, Any] | None) -> StoredForecast:
    if stored is None:
        raise InputError("This model is not a forecast's. Score a graph with it instead.")
    try:
        return msgspec.convert(stored, StoredForecast)
    except msgspec.ValidationError as error:
        raise InputError(f"The model's forecast settings are damaged: {error}.") from error
