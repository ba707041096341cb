"""Quality by period in a hold-out by date, and a test for its decline."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from ncore.core.findings import QualityDecline
from ncore.validation.intervals import Estimate
from ncore.validation.out_of_fold import OutOfFold, estimate_metrics, score_majority_baseline
from ncore.validation.timeline import Timeline

# Judgement calls.
_MAX_PERIODS = 8
_MIN_PERIOD_ROWS = 150  # held-out rows per period, except that there are always two periods
_MIN_Z_SCORE = 2.5  # of the regression slope, for a decline
_MIN_AUC_DECLINE = 4  # points of ROC AUC from the first period to the last, for a decline

_INTERVAL_WIDTH_IN_ERRORS = 3.29  # a normal 90% interval spans 2 × 1.645 standard errors


class Period(NamedTuple):
    """The metric on the held-out rows of one period, in percent."""

    start: str
    end: str
    size: int
    estimate: Estimate
    baseline: float  # the majority baseline's score


@dataclass(frozen=True)
class Trend:
    holdout: OutOfFold  # the rows of all periods
    periods: tuple[Period, ...]
    decline: QualityDecline | None
    earlier_fraction: float  # of the unlabelled rows, that precede the last label


def estimate_trend(
    holdout: OutOfFold, timeline: Timeline, target_times: np.ndarray, metric: str, positive: int | None
) -> Trend:
    """Score `holdout` by period. `target_times` are the times of the unlabelled rows."""
    last_time = holdout.times.max()
    later_times = target_times[target_times >= last_time]
    target_time = float(np.median(later_times)) if len(later_times) else last_time
    earlier_fraction = float(np.mean(target_times < last_time)) if len(later_times) else 0.0
    period_count = int(np.clip(len(holdout) // _MIN_PERIOD_ROWS, 2, _MAX_PERIODS))
    edges = np.unique(np.quantile(holdout.times, np.arange(1, period_count) / period_count, method="higher"))
    indices = np.searchsorted(edges, holdout.times, "right")
    parts = [holdout.select_rows(indices == index) for index in np.unique(indices)]
    periods = tuple(measure_period(part, timeline.format_time, metric, positive) for part in parts)
    return Trend(holdout, periods, _detect_decline(parts, timeline, target_time, positive), earlier_fraction)


def measure_period(
    holdout: OutOfFold, format_time: Callable[[Any], str], metric: str, positive: int | None
) -> Period:
    """Score `holdout`, the rows of one period."""
    return Period(
        format_time(holdout.times.min()),
        format_time(holdout.times.max()),
        len(holdout),
        estimate_metrics(holdout, [metric], positive)[metric],
        score_majority_baseline(holdout, metric, positive),
    )


def _detect_decline(
    parts: list[OutOfFold], timeline: Timeline, target_time: float, positive: int | None
) -> QualityDecline | None:
    """Regress ROC AUC, which does not depend on prevalence, on time, and extrapolate to `target_time`."""
    rows = [(part.times.mean(), *estimate_metrics(part, ["roc_auc"], positive)["roc_auc"]) for part in parts]
    rows = [row for row in rows if not np.isnan(row[1])]
    if len(rows) < 2:
        return None
    times, aucs, lows, highs = np.array(rows).T
    times, horizon = times - times[-1], max(target_time - times[-1], 0)
    error = np.sqrt(np.mean(np.square(highs - lows))) / _INTERVAL_WIDTH_IN_ERRORS
    slope, intercept = np.polyfit(times, aucs, 1)
    if len(times) > 2:  # Periods can vary by more than their sampling error without any trend.
        error = max(error, np.sqrt(np.square(aucs - intercept - slope * times).sum() / (len(times) - 2)))
    if (
        slope * times[0] < _MIN_AUC_DECLINE
        or -slope * times.std() * np.sqrt(len(times)) < _MIN_Z_SCORE * error
    ):
        return None
    retained_fraction = float(np.clip((intercept + slope * horizon - 50) / max(intercept - 50, 1e-9), 0, 1))
    start, end = timeline.format_time(parts[0].times.min()), timeline.format_time(parts[-1].times.max())
    return QualityDecline(aucs[0], aucs[-1], retained_fraction, start, end, timeline.is_reversed)
