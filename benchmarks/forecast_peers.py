"""The same window aggregates in ncore, DuckDB and Featuretools, and LightGBM on a forecast's features.

Events have `entity`, `date` and numeric columns; rows have `entity` and `date`. Each function computes the
count and every column's mean in each window, and returns the first column's means [rows, windows].
"""

import subprocess
import tempfile
from pathlib import Path

import duckdb
import lightgbm
import numpy as np
import pandas as pd

from ncore.core.times import DAY, to_microseconds
from ncore.forecasting.windows import WindowBounds, sort_events

# Featuretools needs pandas 2, so this script runs in another environment.
_FEATURETOOLS_SCRIPT = """
import sys, time
import featuretools, numpy, pandas
events, rows = pandas.read_parquet("events.parquet"), pandas.read_parquet("rows.parquet")
columns, rows = list(events.columns[2:]), rows.rename(columns={"date": "time"})
start = time.perf_counter()
entity_set = featuretools.EntitySet().add_dataframe(
    events, "events", index="event", make_index=True, time_index="date",
    logical_types={name: "Double" for name in columns})
entity_set.normalize_dataframe("events", "entities", "entity", make_time_index=False)
means = [
    featuretools.dfs(
        entityset=entity_set, target_dataframe_name="entities", cutoff_time=rows,
        agg_primitives=["count", "mean"], trans_primitives=[], max_depth=1, training_window=f"{days} days",
    )[0][f"MEAN(events.{columns[0]})"].to_numpy(float)
    for days in sys.argv[1:]
]
numpy.savez("result.npz", seconds=time.perf_counter() - start, means=numpy.column_stack(means))
"""


def aggregate_with_ncore(events: pd.DataFrame, rows: pd.DataFrame, window_days: list[int]) -> np.ndarray:
    codes, ids = pd.factorize(events["entity"])
    times, entities = to_microseconds(events["date"]), ids.get_indexer(rows["entity"]) % (len(ids) + 1)
    order, offsets = sort_events(codes.astype(np.int32), times, len(ids) + 1)
    row_order, lengths = np.argsort(entities, kind="stable"), np.array(window_days) * DAY
    dates = to_microseconds(rows["date"])[row_order]
    bounds = WindowBounds.from_rows(offsets, times[order], entities[row_order], dates, lengths)
    means = np.empty((events.shape[1] - 2, len(rows), len(lengths)))
    for index, name in enumerate(events.columns[2:]):
        means[index, row_order] = bounds.average_values(events[name].to_numpy(float)[order])[
            :, : len(lengths)
        ]
    return means[0]


def aggregate_with_duckdb(
    events: pd.DataFrame, rows: pd.DataFrame, window_days: list[int], threads: int
) -> np.ndarray:
    connection = duckdb.connect(config={"threads": threads})
    connection.register("events", events).register("cutoffs", rows.assign(row_index=np.arange(len(rows))))
    calls = [*(f'avg(events."{name}")' for name in events.columns[2:]), "count(events.date)"]
    terms = [
        f"{call} FILTER (events.date > cutoffs.date - INTERVAL {days} DAY)"
        for call in calls
        for days in window_days
    ]
    query = f"""
        SELECT {", ".join(terms)} FROM cutoffs
        LEFT JOIN events ON events.entity = cutoffs.entity AND events.date <= cutoffs.date
        GROUP BY row_index ORDER BY row_index"""
    return connection.sql(query).df().to_numpy(float)[:, : len(window_days)]


def time_featuretools(
    python: str, events: pd.DataFrame, rows: pd.DataFrame, window_days: list[int]
) -> tuple[float, np.ndarray]:
    """Return the seconds, without imports and file access, and the means. `python` has Featuretools."""
    with tempfile.TemporaryDirectory() as name:
        events.to_parquet(Path(name, "events.parquet"), index=False)
        rows.to_parquet(Path(name, "rows.parquet"), index=False)
        command = [python, "-W", "ignore", "-c", _FEATURETOOLS_SCRIPT, *map(str, window_days)]
        subprocess.run(command, cwd=name, check=True)
        with np.load(Path(name, "result.npz")) as result:
            return float(result["seconds"]), result["means"]


def predict_with_lightgbm(
    values: np.ndarray, labels: np.ndarray, dates: np.ndarray, threads: int
) -> np.ndarray:
    """Choose the best of six fits on the latest fifth of the labels, refit, and score the unlabelled rows."""
    is_train = labels >= 0
    is_early = is_train & (dates < np.quantile(dates[is_train], 0.8))
    early, late, train = (
        lightgbm.Dataset(values[mask], labels[mask], params={"feature_pre_filter": False})
        for mask in (is_early, is_train & ~is_early, is_train)
    )
    common = {"objective": "binary", "learning_rate": 0.05, "feature_fraction": 0.5, "verbose": -1}
    candidates = []
    for leaf_count in (7, 31, 127):
        for min_rows in (20, 100):
            parameters = common | {
                "num_leaves": leaf_count,
                "min_data_in_leaf": min_rows,
                "num_threads": threads,
            }
            stopping = [lightgbm.early_stopping(40, verbose=False)]
            booster = lightgbm.train(parameters, early, 1000, [late], callbacks=stopping)  # type: ignore[arg-type]
            candidates.append(
                (booster.best_score["valid_0"]["binary_logloss"], booster.best_iteration, parameters)
            )
    _, round_count, parameters = min(candidates, key=lambda candidate: candidate[0])
    return np.asarray(lightgbm.train(parameters, train, round_count).predict(values[~is_train]))
