"""A rolling-origin backtest: each block of dates is predicted by a model that knew only earlier labels."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
from scipy.special import expit, logit, stdtrit

from ncore.core.errors import InputError
from ncore.core.gate import Gate
from ncore.core.metrics import METRICS, evaluate_metric, softmax
from ncore.core.splits import FOLD_COUNT, Split
from ncore.core.times import format_duration, format_instant
from ncore.forecasting.graph import RowTable
from ncore.forecasting.task import Rows
from ncore.nodes.run import Run
from ncore.numerics.stacking import StackingData, StackingWeights, fit_stacking_weights
from ncore.prediction.quality import Quality, measure_quality
from ncore.runtime.progress import Progress, scale_progress
from ncore.runtime.threads import limit_blas_threads
from ncore.validation.drift import DistributionShift
from ncore.validation.intervals import Estimate
from ncore.validation.out_of_fold import OutOfFold
from ncore.validation.trend import measure_period

# Judgement calls that trade the precision of the estimate against the time of the fits.
_BLOCK_COUNT = 3  # fits
_TESTED_FRACTION = 0.5  # of the labels, the latest ones
_MAX_PERIOD_COUNT = 12
_MIN_PERIOD_EXAMPLES = 20  # of all classes but the commonest
_SINGLE_PERIOD_RADIUS = 0.5  # in logits; stands in for the variation that one period cannot show
_MAX_BACKTEST_LABELS = 12_000  # that one backtest fit trains on
MAX_TRAIN_LABELS = 40_000  # likewise, for the final fit

type FitRun = Callable[..., Run]  # ncore.fit, with the user's options bound


@dataclass(frozen=True)
class Block:
    """The indices of the rows that one fit trains on, and of those that it is tested on."""

    train: np.ndarray
    test: np.ndarray


def split_blocks(rows: Rows, horizon: int) -> list[Block]:
    """Divide the latest labels into blocks of dates. Each trains on the labels known at its first date."""
    labelled = rows.labels >= 0
    if len(present := np.unique(rows.labels[labelled])) == 1:
        raise InputError(f"Every label is {rows.classes[present[0]]!r}, so there is nothing to tell apart.")
    dates, counts = np.unique(rows.dates[labelled], return_counts=True)
    is_testable = dates - horizon >= dates[:1]
    is_latest = counts[::-1].cumsum()[::-1] <= _TESTED_FRACTION * counts.sum()
    is_latest[-np.clip(len(dates) // 2, _BLOCK_COUNT, 2 * _BLOCK_COUNT) :] = (
        True  # also if rows have multiplied
    )
    blocks = []
    for block_dates in np.array_split(dates[is_testable & is_latest], _BLOCK_COUNT):
        if len(block_dates):
            train = np.flatnonzero(labelled & (rows.dates + horizon <= block_dates[0]))
            if np.ptp(rows.labels[train]):
                blocks.append(Block(train, np.flatnonzero(labelled & np.isin(rows.dates, block_dates))))
    if not blocks:
        raise InputError(
            f"There is too little history for a backtest: it needs two classes, and later labels at "
            f"least one horizon ({format_duration(horizon)}) after them. The labels have {len(dates):,} "
            "distinct dates. Choose a shorter horizon, or add earlier data."
        )
    return blocks


def fit_rows(
    table: RowTable, fit_run: FitRun, train: np.ndarray, val: np.ndarray, max_labels: int, progress: Progress
) -> Run:
    """Fit on a graph of the `train` and `val` rows alone. With `val` rows, a refiner is trained and gated."""
    if not table.linked:
        train, val = (each[np.argsort(table.keys[each])[:max_labels]] for each in (train, val))
    indices = np.union1d(train, val)
    split = Split(np.searchsorted(indices, np.sort(train)), np.searchsorted(indices, np.sort(val)), val[:0])
    # Linked rows share a fold, as a predicted row has no labelled neighbour. Otherwise an entity's rows do.
    if table.linked:
        groups = np.unique(table.rows.dates[indices], return_inverse=True)[1]
    else:
        groups = pd.util.hash_array(table.history.ids[table.rows.entities[indices]].to_numpy(object))
    folds = (groups % FOLD_COUNT).astype(np.int64)
    return fit_run(table.build_graph(indices), split, folds=folds, refine=len(val) > 0, progress=progress)


def run_backtest(
    table: RowTable, blocks: list[Block], fit_run: FitRun, refine: bool, device: str, progress: Progress
) -> tuple[OutOfFold, Gate | None]:
    """Return the predictions for every block, and the gate.

    The gate is evaluated on the block before the last. That block counts with the scorer's predictions, so no
    label is scored under a decision that it influenced.
    """
    gate, parts = None, []
    gate_block = blocks[-2:][0]
    for index, block in enumerate(sorted(blocks, key=lambda block: block is not gate_block)):
        step = scale_progress(progress, index / len(blocks), (index + 1) / len(blocks))
        val = block.test if refine and block is gate_block else block.test[:0]
        run = fit_rows(table, fit_run, block.train, val, _MAX_BACKTEST_LABELS, step)
        if block is gate_block:
            gate, run = run.gate, run.scorer_alone()
        elif gate and gate.open:
            run = run.fit_refiner(device).replace_model_fields(gate=gate)
        graph = table.build_graph(block.test)
        run, order = run.model.apply(graph.unlabelled), np.argsort(graph.keys)
        entities, dates = table.rows.entities[block.test], table.rows.dates[block.test]
        units = pd.util.hash_array(table.history.ids[entities].to_numpy(object)).astype(np.int64)
        parts.append(
            OutOfFold(graph.labels, run.probabilities, run.predictions, units, dates).select_rows(order)
        )
    return OutOfFold.concatenate(parts, len(table.rows.classes)), gate


@limit_blas_threads()
def estimate_backtest_quality(
    holdout: OutOfFold, rows: Rows, metric: str, positive: int | None, horizon: int
) -> Quality:
    """Return the backtest's quality, with ranges for a new period.

    Each range is the union of two: the bootstrap range for a list of the predicted size, and Student's
    prediction interval from the scores of the periods.
    """
    fractions = np.bincount(holdout.labels, minlength=len(rows.classes)) / len(holdout)
    shift, row_count = DistributionShift(fractions), int(np.sum(rows.labels < 0))
    quality = measure_quality(holdout, rows.classes, shift, metric, positive, row_count)
    parts = [holdout.select_rows(period) for period in split_periods(holdout)]
    ranges = dict(quality.ranges)
    for key in METRICS:
        scores = np.array(
            [
                evaluate_metric(key, each.labels, each.probabilities, each.predictions, positive)
                for each in parts
            ]
        )
        scores = scores[~np.isnan(scores)]
        if len(scores):
            value, (pooled, low, high) = float(scores.mean()), ranges[key]
            period_low, period_high = _predict_interval(scores)
            low, high = min(period_low, value + low - pooled), max(period_high, value + high - pooled)
            ranges[key] = Estimate(value, max(low, 0.0), min(high, 100.0))
    periods = tuple(measure_period(part, format_instant, metric, positive) for part in parts)
    return replace(
        quality,
        ranges=ranges,
        periods=periods,
        strategy="date",
        description=f"a backtest from {periods[0].start} to {periods[-1].end}",
        reason=f"each model is tested on dates at least {format_duration(horizon)} after its training dates",
    )


def _predict_interval(scores: np.ndarray) -> list[float]:
    """Return the 90% prediction interval for one more of these percentages, computed on the logit scale."""
    logits = logit(np.clip(scores / 100, 0.005, 0.995))
    radius = _SINGLE_PERIOD_RADIUS
    if len(logits) > 1:
        radius = stdtrit(len(logits) - 1, 0.95) * logits.std(ddof=1) * np.sqrt(1 + 1 / len(logits))
    return (100 * expit(logits.mean() + np.array([-radius, radius]))).tolist()


def split_periods(holdout: OutOfFold) -> list[np.ndarray]:
    """Group consecutive dates into periods with enough examples to score, and return the rows of each."""
    dates = np.unique(holdout.times)
    example_count = len(holdout) - np.bincount(holdout.labels).max()
    count = np.clip(
        example_count // _MIN_PERIOD_EXAMPLES,
        min(len(dates), _BLOCK_COUNT),
        min(len(dates), _MAX_PERIOD_COUNT),
    )
    return [np.flatnonzero(np.isin(holdout.times, each)) for each in np.array_split(dates, count)]


@limit_blas_threads()
def score_recency(
    table: RowTable,
    blocks: list[Block],
    holdout: OutOfFold,
    recency: np.ndarray,
    metric: str,
    positive: int | None,
) -> list[float]:
    """Return each period's score for a logistic regression on `recency`, the days since the last event."""
    ages = np.log1p(np.nan_to_num(recency, nan=2 * np.nanmax(recency, initial=1)))
    rows, class_count, no_weights = table.rows, len(table.rows.classes), np.zeros(0)
    covariates = np.array([ages - ages.mean(), np.ones(len(ages))])
    targets = (np.arange(class_count)[:, None] == rows.labels).astype(float)
    data = StackingData(np.zeros((0, *targets.shape)), covariates, targets, np.zeros(class_count), no_weights)
    solution, probabilities = (
        StackingWeights(no_weights, np.zeros((class_count, 2))),
        np.zeros(targets.T.shape),
    )
    for block in blocks:
        solution = fit_stacking_weights(
            data.select_rows(np.isin(np.arange(len(ages)), block.train)), solution
        )
        probabilities[block.test] = softmax((solution.matrix @ covariates[:, block.test]).T)
    periods = [
        (rows.labels >= 0) & np.isin(rows.dates, holdout.times[each]) for each in split_periods(holdout)
    ]
    return [
        evaluate_metric(metric, rows.labels[each], probabilities[each], None, positive) for each in periods
    ]
