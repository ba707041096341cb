"""Forecasts: test ROC AUC, time beside Featuretools, DuckDB and LightGBM, range coverage, and scale."""

import argparse
import tempfile
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd

import ncore
from benchmarks import forecast_peers
from benchmarks.common import log_step, print_table, run_in_subprocess, time_call
from benchmarks.forecast_tasks import TASKS, ForecastTask
from ncore.core.metrics import evaluate_metric
from ncore.data.shop import generate_shop
from ncore.forecasting.result import Forecast
from ncore.runtime.threads import count_cores

_SECTIONS = ("accuracy", "coverage", "scale")
_ORDERS_PER_CUSTOMER = 15.3


def main(arguments: list[str]) -> None:
    parser = argparse.ArgumentParser("python -m benchmarks forecasts", description=__doc__)
    parser.add_argument("--tasks", nargs="+", choices=TASKS, default=list(TASKS))
    parser.add_argument("--sections", nargs="+", choices=_SECTIONS, default=_SECTIONS)
    parser.add_argument(
        "--featuretools", metavar="PYTHON", help="an interpreter with featuretools and pyarrow"
    )
    options = parser.parse_args(arguments)
    if "scale" in options.sections:  # first, because a subprocess inherits this one's peak memory
        print_table(
            "A generated shop, from Parquet files", [_measure_scale(count) for count in (10**6, 10**7)]
        )
    _time_shop(generate_shop(500))  # loads the kernels
    if "accuracy" in options.sections:
        columns = {name: _measure_task(name, options.featuretools) for name in options.tasks}
        print_table(
            "Test ROC AUC and seconds", pd.DataFrame(columns).round(3).fillna("–").reset_index(names="")
        )
    if "coverage" in options.sections:
        print_table("90% ranges that contain the next period's score", map(_measure_coverage, options.tasks))


def _forecast_from(
    task: ForecastTask, start: pd.Timestamp, stop: pd.Timestamp, as_of: pd.Timestamp | None = None
) -> Forecast:
    """Hide the labels dated from `start` to `stop`, drop the later ones, and forecast the hidden rows."""
    labels = task.labels[task.labels["date"] <= stop]
    labels = labels.assign(label=labels["label"].mask(labels["date"] >= start))
    return ncore.forecast(task.tables, labels=labels, horizon=task.horizon, as_of=as_of, refine=False)


def _score_rows(
    task: ForecastTask, forecast: Forecast, metric: str, probabilities: np.ndarray | None = None
) -> float:
    graph, nodes = forecast.run.graph, forecast.list_nodes()
    ids = task.labels[task.key].astype(str) + " @ " + task.labels["date"].dt.strftime("%Y-%m-%d")
    truth = (task.labels["label"].set_axis(ids)[graph.ids[nodes]] == "yes").to_numpy(int)
    scores = forecast.run.probabilities[nodes] if probabilities is None else probabilities
    return evaluate_metric(metric, truth, scores, None, forecast.run.positive_class)


def _measure_task(name: str, featuretools_python: str | None) -> dict[str, float]:
    log_step(name)
    task = TASKS[name]()
    run_forecast = partial(_forecast_from, task, task.test_start, task.labels["date"].max())
    forecast_seconds, forecast = time_call(run_forecast)
    table = forecast.row_table
    run_lightgbm = partial(
        forecast_peers.predict_with_lightgbm, table.values, table.rows.labels, table.rows.dates
    )
    lightgbm_seconds, scores = time_call(partial(run_lightgbm, count_cores()))
    figures = {
        "ncore": _score_rows(task, forecast, "roc_auc"),
        "LightGBM on ncore's features": _score_rows(
            task, forecast, "roc_auc", np.column_stack([1 - scores, scores])
        ),
        "ncore, frozen at the first test date": _score_rows(task, run_forecast(task.test_start), "roc_auc")
        if "driverId" in task.labels
        else np.nan,
        "Whole forecast, s": forecast_seconds,
        "LightGBM's fits, s": lightgbm_seconds,
    }
    source = task.tables[task.main_events]
    key = [column for column in source if column.endswith(task.key)][-1]
    numbers = [column for column in source.select_dtypes("number") if not column.lower().endswith("id")]
    events = source[[key, "date", *numbers]].rename(columns={key: "entity"})
    rows = task.labels[[task.key, "date"]].rename(columns={task.key: "entity"})
    inputs = events, rows, [task.horizon.days * multiple for multiple in (1, 4, 12, 300)]
    timings = {
        "ncore": time_call(partial(forecast_peers.aggregate_with_ncore, *inputs), 3),
        "DuckDB": time_call(partial(forecast_peers.aggregate_with_duckdb, *inputs, count_cores()), 3),
    }
    if featuretools_python:
        timings["Featuretools"] = forecast_peers.time_featuretools(featuretools_python, *inputs)
    for tool, (seconds, means) in timings.items():
        np.testing.assert_allclose(means, timings["ncore"][1], rtol=1e-6, atol=1e-9, err_msg=tool)
        figures[f"Aggregates, {tool}, s"] = seconds
    return figures


def _measure_coverage(name: str) -> dict[str, str]:
    """Forecast each of the last periods from the labels before it. A period has 300 rows, or one date."""
    log_step(name)
    task = TASKS[name]()
    dates = np.unique(task.labels["date"])[::-1]
    size = int(np.ceil(300 * len(dates) / len(task.labels)))
    hits: dict[str, list[bool]] = {"roc_auc": [], "average_precision": [], "accuracy": []}
    for index in range(min(5, len(dates) // size - 2)):
        forecast = _forecast_from(task, dates[(index + 1) * size - 1], dates[index * size])
        for metric, outcomes in hits.items():
            estimate = forecast.quality.ranges[metric]
            outcomes.append(estimate.low <= _score_rows(task, forecast, metric) <= estimate.high)
    return {"Task": name} | {
        metric: f"{sum(outcomes)} of {len(outcomes)}" for metric, outcomes in hits.items()
    }


def _measure_scale(event_count: int) -> dict[str, str]:
    log_step(f"{event_count:,} events")
    with tempfile.TemporaryDirectory() as directory:
        run_in_subprocess(_write_shop, directory, event_count)
        seconds, megabytes = run_in_subprocess(_time_warm_shop, directory)
    return {"Events": f"{event_count:,}", "Seconds": f"{seconds:.1f}", "Peak MB": f"{megabytes:,.0f}"}


def _write_shop(directory: str, event_count: int) -> None:
    for name, frame in generate_shop(round(event_count / _ORDERS_PER_CUSTOMER)).items():
        frame.to_parquet(Path(directory, f"{name}.parquet"), index=False)


def _time_warm_shop(directory: str) -> float:
    _time_shop(generate_shop(500))
    return _time_shop(directory)


def _time_shop(sources: object) -> float:
    """Return the seconds from `sources` to the first 1,000 rows of the list."""
    run_forecast = partial(ncore.forecast, entity="customers", event="orders", horizon="90d", refine=False)
    return time_call(lambda: run_forecast(sources).table(top=1000))[0]
