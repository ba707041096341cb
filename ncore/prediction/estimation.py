"""The quality estimate for the unlabelled rows, from the trials' out-of-fold predictions."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from ncore.core.gate import Gate
from ncore.core.metrics import METRICS, select_positive_class
from ncore.output.findings import format_quality_decline, format_selection_bias
from ncore.prediction.quality import Quality, measure_quality
from ncore.prediction.trials import TrialResult, estimate_instability
from ncore.validation.drift import (
    DistributionShift,
    Moments,
    estimate_distribution_shift,
    find_differing_columns,
)
from ncore.validation.intervals import Estimate
from ncore.validation.out_of_fold import OutOfFold, estimate_metrics
from ncore.validation.plan import ValidationPlan
from ncore.validation.splitters import ClusterSplitter
from ncore.validation.subsets import get_unlabelled_targets
from ncore.validation.trend import Trend, estimate_trend

# Trials by date that count towards the estimate. A judgement call: earlier ones train on too few labels.
_RECENT_TRIAL_COUNT = 3


def estimate_quality(
    plan: ValidationPlan, results: Sequence[TrialResult], metric: str, gate: Gate | None
) -> Quality:
    """Estimate the quality on the unlabelled rows, or withhold the estimate if they have drifted."""
    graph, timeline, class_count = plan.graph, plan.splitter.timeline, len(plan.graph.classes)
    labels, unlabelled = graph.labels[graph.labels >= 0], get_unlabelled_targets(graph)
    positive, trend, description = select_positive_class(labels), None, plan.description
    if timeline and results:
        results = sorted(results, key=lambda result: -result.test.times.min())
        parts = [part for result in results for part in (result.test, result.val) if part]
        all_periods = OutOfFold.concatenate(parts, class_count)
        trend = estimate_trend(all_periods, timeline, timeline.values[unlabelled], metric, positive)
        results = results[: 1 if trend.decline else _RECENT_TRIAL_COUNT]
        boundary = timeline.format_time(results[-1].test.times.min())
        description += f", {'up to' if timeline.is_reversed else 'from'} {boundary}"
    holdout = OutOfFold.concatenate([result.test for result in results], class_count)
    if not timeline:
        instability = estimate_instability([result.unlabelled_probabilities for result in results])
        holdout = replace(holdout, instability=instability)
    batch_size = len(unlabelled)
    if plan.is_batched:
        batch_size = min(batch_size, len(holdout) // len(np.unique(holdout.units)))
    shift = (
        _estimate_shift(plan, holdout, results, batch_size)
        if len(holdout)
        else DistributionShift(np.bincount(labels, minlength=class_count) / len(labels))
    )
    # The unlabelled rows vary less than one batch and more than independent rows: take the geometric mean.
    row_count = int(np.sqrt(batch_size * len(unlabelled)))
    quality = measure_quality(holdout, graph.classes, shift, metric, positive, row_count)
    quality = replace(
        quality, strategy=plan.splitter.strategy, description=description, reason=plan.reason, gate=gate
    )
    if len(results) > 1 and not timeline and not plan.is_batched:
        quality = _allow_for_more_labels(quality, results, positive)
    if trend:
        quality = _apply_trend(quality, trend, positive)
    if ablated := [result.ablated for result in results if result.ablated]:
        instability = estimate_instability(
            [] if timeline else [result.ablated_probabilities for result in results]
        )
        ablated_holdout = replace(OutOfFold.concatenate(ablated, class_count), instability=instability)
        floors = estimate_metrics(ablated_holdout, METRICS, positive, row_count)
        quality = _allow_for_leakage(quality, floors)
    if not shift.finding:
        return quality
    is_withheld = not plan.splitter.is_user_specified
    message = format_selection_bias(shift.finding, find_differing_columns(graph), is_withheld=is_withheld)
    if is_withheld:
        return replace(quality.withhold_estimate(message), doubts=())
    return replace(quality, doubts=(message, *quality.doubts))


def _estimate_shift(
    plan: ValidationPlan, holdout: OutOfFold, results: Sequence[TrialResult], batch_size: int
) -> DistributionShift:
    # The trials are stacked and not averaged, because a mean of probabilities has lower confidence.
    probabilities = np.vstack([result.unlabelled_probabilities for result in results])
    row_count = len(results[0].unlabelled_probabilities)
    # Five batches give the test little power, so rows count as independent if few links were cut.
    is_independent = (
        isinstance(plan.splitter, ClusterSplitter) and plan.connectivity and plan.connectivity.is_minor
    )
    reference = Moments.from_probabilities(holdout.probabilities, None if is_independent else holdout.units)
    effective_rows = row_count if is_independent else min(batch_size, row_count)
    return estimate_distribution_shift(
        holdout,
        reference,
        probabilities,
        plan.graph.classes,
        effective_rows,
        is_covariate_shift=plan.is_forecast,
    )


def _allow_for_more_labels(quality: Quality, results: Sequence[TrialResult], positive: int | None) -> Quality:
    """Raise each upper bound by the gain that is expected from the labels that the trials did not train on.

    The final model has a quarter more labels than a trial, which has a quarter more than its inner folds.
    The gain from the second step therefore estimates that from the first.
    """
    class_count, ranges = len(quality.class_fractions), {}
    inner = OutOfFold.concatenate([result.inner for result in results], class_count)
    outer = OutOfFold.concatenate([result.scorer_test for result in results], class_count)
    for metric, estimate in quality.ranges.items():
        gain = outer.compute_metric(metric, positive) - inner.compute_metric(metric, positive)
        ranges[metric] = estimate._replace(high=min(estimate.high + max(gain, 0), 100.0))
    return replace(quality, ranges=ranges)


def _allow_for_leakage(quality: Quality, floors: dict[str, Estimate]) -> Quality:
    """Extend each interval down to `floors`, the intervals without the unconfirmed inputs."""
    ranges = {
        metric: estimate._replace(low=min(estimate.low, floors[metric].low))
        for metric, estimate in quality.ranges.items()
    }
    baseline, value = quality.majority[quality.metric], quality.scores[quality.metric]
    retained = (floors[quality.metric].value - baseline) / (value - baseline) if value > baseline else 1.0
    return replace(quality, ranges=ranges, retained_fraction=min(max(retained, 0), quality.retained_fraction))


def _apply_trend(quality: Quality, trend: Trend, positive: int | None) -> Quality:
    """Add the periods. After a decline, lower each interval by its extrapolation, and each value by half.

    Unlabelled rows that precede the last label count at the quality of all periods together.
    """
    quality, decline = replace(quality, periods=trend.periods), trend.decline
    if decline is None:
        return quality
    ranges, weights = {}, [trend.earlier_fraction, 1 - trend.earlier_fraction]
    overall = estimate_metrics(trend.holdout, METRICS, positive) if trend.earlier_fraction else {}
    for metric, (value, low, high) in quality.ranges.items():
        loss = (1 - decline.retained_fraction) * max(value - quality.majority[metric], 0)
        ranges[metric] = Estimate(value - loss / 2, max(min(low, (value + low) / 2 - loss), 0.0), high)
        if overall:
            ranges[metric] = Estimate(*np.average([overall[metric], ranges[metric]], 0, weights).tolist())
    message = format_quality_decline(decline, METRICS[quality.metric], quality.scores[quality.metric])
    return replace(
        quality, ranges=ranges, retained_fraction=decline.retained_fraction, doubts=(message, *quality.doubts)
    )
