"""The estimated quality of a prediction, from labels that neither the model nor the gate saw."""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import pandas as pd

from ncore.core.gate import Gate
from ncore.core.metrics import METRICS
from ncore.validation.drift import DistributionShift
from ncore.validation.intervals import Count, Estimate, estimate_hit_count
from ncore.validation.out_of_fold import OutOfFold, estimate_metrics, score_majority_baseline
from ncore.validation.trend import Period

# Judgement calls.
_MIN_CLASS_SIZE = 10  # held-out labels in each class, below which the estimate gets a warning
_MIN_REVIEWED_ROWS = 10  # held-out rows that an expected count is based on
_NO_ESTIMATE = Estimate(np.nan, np.nan, np.nan)


class Precision(NamedTuple):
    """Of the top `reviewed` held-out nodes for a class, `found` have it. The fields are JSON keys."""

    reviewed: int
    found: int
    present: int  # held-out nodes of the class, at any rank
    by_chance: float  # the precision of a random ranking, in percent

    @property
    def percent(self) -> float:
        return 100 * self.found / self.reviewed


@dataclass(frozen=True, eq=False, repr=False)
class Quality:
    """The estimated quality on the unlabelled nodes. Scores are in percent, and NaN if there is no estimate.

    Attributes
    ----------
    metric
        The key of the main metric.
    ranges
        The value and 90% interval of every metric, by key.
    majority
        The score of always predicting the most frequent class, by key.
    size
        The number of held-out labels.
    strategy
        "random", "date", "group", "unlinked", "own", or "new" for a saved model's new labels.
    periods
        The main metric in each period of a hold-out by date.
    """

    metric: str
    ranges: dict[str, Estimate]
    majority: dict[str, float]
    size: int
    strategy: str
    description: str  # how the hold-out was chosen, in words
    reason: str  # and why
    gate: Gate | None
    holdout: OutOfFold
    class_fractions: np.ndarray  # estimated for the unlabelled rows
    withheld: str = ""  # why there is no estimate
    doubts: tuple[str, ...] = ()  # warnings about the estimate
    periods: tuple[Period, ...] = ()
    retained_fraction: float = 1.0  # of the gain over the baseline, if a decline continues or an input leaks

    @property
    def scores(self) -> dict[str, float]:
        return {metric: estimate.value for metric, estimate in self.ranges.items()}

    @property
    def estimate(self) -> Estimate | None:
        """The main metric with its 90% interval, or None if there is no estimate."""
        estimate = self.ranges[self.metric]
        return None if np.isnan(estimate.value) else estimate

    @property
    def labels(self) -> np.ndarray:
        return self.holdout.labels

    @property
    def probabilities(self) -> np.ndarray:
        return self.holdout.probabilities

    @property
    def beats_baseline(self) -> bool:
        """Whether the model beats the majority guess, in the estimate or in each of several periods."""
        wins = [period.estimate.low > period.baseline for period in self.periods]
        always_wins = len(wins) > 1 and all(wins) and self.retained_fraction == 1
        return self.estimate is not None and (always_wins or self.estimate.low > self.majority[self.metric])

    @property
    def warnings(self) -> tuple[str, ...]:
        if self.estimate is None:
            return self.summary(), *self.doubts
        value, _, high = self.estimate
        # A lower bound that allows for a decline or for leakage is not what the held-out labels show.
        if self.beats_baseline or (
            self.retained_fraction < 1 and 2 * value - high > self.majority[self.metric]
        ):
            return self.doubts
        interval = f"{self.estimate.low:.1f} to {self.estimate.high:.1f}%"
        message = (
            f"The model is no better than guessing, as far as held-out labels show: it scores {interval}, "
            f"and always guessing the commonest class scores {self.majority[self.metric]:.1f}%."
        )
        if (ranking := self.ranges["roc_auc"]).low > 55:
            message += f" It does rank rows better than chance, with a ROC AUC of {ranking}."
        return message, *self.doubts

    def withhold_estimate(self, message: str) -> Quality:
        """Return a copy without scores, whose summary is `message`."""
        empty = self.holdout.select_rows(np.zeros(0, int))
        ranges, majority = dict.fromkeys(METRICS, _NO_ESTIMATE), dict.fromkeys(METRICS, np.nan)
        return replace(self, ranges=ranges, majority=majority, holdout=empty, withheld=message, periods=())

    def compute_precision_at(self, label: int, top: int) -> Precision | None:
        """Return the precision of the `top` held-out nodes for `label`, or None if no node has it."""
        hits = self.labels[self.rank_rows(label)] == label
        if not hits.any():
            return None
        top_hits = hits[: max(top, 1)]
        return Precision(len(top_hits), int(top_hits.sum()), int(hits.sum()), 100 * float(hits.mean()))

    def rank_rows(self, label: int) -> np.ndarray:
        """Return the held-out rows in descending order of their probability of `label`."""
        return np.argsort(-self.probabilities[:, label], kind="stable")

    def estimate_hits(
        self, label: int, top: int, min_probability: float, min_window: int = _MIN_REVIEWED_ROWS
    ) -> Count | None:
        """Estimate how many of `top` rows, whose probabilities reach `min_probability`, have class `label`.

        The estimate reads the held-out rows that reach that probability, and at least the first `min_window`.
        """
        order = self.rank_rows(label)
        hits, units = self.labels[order] == label, self.holdout.units[order]
        if not hits.any() or not top:
            return None
        exact = max(1, int(np.count_nonzero(self.probabilities[:, label] >= min_probability)))
        # A very short list maps to too few held-out rows, so the window is widened. The upper bound also
        # covers the exact window, whose precision may be higher.
        window = max(exact, min_window)
        expected, low, high = estimate_hit_count(hits[:window], units[:window], top)
        high = max(high, estimate_hit_count(hits[:exact], units[:exact], top).high)
        weights = (
            self.class_fractions
            / np.maximum(np.bincount(self.labels, minlength=len(self.class_fractions)), 1)
        )[self.labels[order]]
        if not np.allclose(weights, weights[0], rtol=0.02, atol=0):
            weighted_precision = np.average(hits[:window], weights=weights[:window])
            adjustment = round(top * (weighted_precision - hits[:window].mean()))
            low, high = max(low + min(adjustment, 0), 0), min(high + max(adjustment, 0), top)
        if self.retained_fraction < 1:
            random_count = estimate_hit_count(hits, units, top)
            low = min(low, int(random_count.low + self.retained_fraction * (low - random_count.low)))
            expected = max(
                low,
                expected - round((1 - self.retained_fraction) * max(expected - random_count.found, 0) / 2),
            )
        return Count(expected, low, high)

    def tabulate_metrics(self) -> pd.DataFrame:
        """Return every metric with its interval and majority baseline, the main metric first."""
        keys = sorted(METRICS, key=lambda key: key != self.metric)
        rows = [(METRICS[key], *self.ranges[key], self.majority[key]) for key in keys]
        return pd.DataFrame(rows, columns=["Metric (%)", "Model", "Low", "High", "Majority guess"]).round(1)

    def tabulate_periods(self) -> pd.DataFrame:
        """Return the main metric in each period of a hold-out by date."""
        rows = [
            (period.start, period.end, period.size, *period.estimate, period.baseline)
            for period in self.periods
        ]
        columns = ["From", "To", "Labels", f"{METRICS[self.metric]} (%)", "Low", "High", "Majority guess"]
        return pd.DataFrame(rows, columns=columns).round(1)

    def summary(self) -> str:
        """Describe the estimate in one sentence.

        Returns
        -------
        str
            The main metric, its 90% interval and the majority baseline, or why there is no estimate.

        Examples
        --------
        >>> import ncore
        >>> ncore.predict(ncore.load("karate"), hold_out="random", refine=False).quality.summary()
        'Accuracy is about ...% (90% range ...), from 34 held-out labels (chosen at random); ...'
        """
        if self.estimate is None:
            return self.withheld or "There are too few held-out labels to estimate the quality."
        value, low, high = self.estimate
        return (
            f"{METRICS[self.metric]} is about {value:.1f}% (90% range {low:.1f} to {high:.1f}), from "
            f"{self.size:,} held-out labels ({self.description}); always guessing the commonest class scores "
            f"{self.majority[self.metric]:.1f}%."
        )

    def __repr__(self) -> str:
        return f"<Quality: {METRICS[self.metric]} {self.estimate or 'unknown'}>"

    def describe_hold_out(self) -> str:
        return f"The hold-out is {self.description}, because {self.reason}." if self.reason else ""

    def describe_gate(self) -> str:
        return self.gate.verdict() if self.gate else "No neural refiner was tried."


def measure_quality(
    holdout: OutOfFold,
    classes: tuple[str, ...],
    shift: DistributionShift,
    metric: str,
    positive: int | None,
    row_count: int,
) -> Quality:
    """Return the metrics of `holdout`, with intervals for a list of `row_count` rows."""
    ranges = estimate_metrics(holdout, METRICS, positive, row_count, shift.compute_weights(holdout))
    majority = {key: score_majority_baseline(holdout, key, positive) for key in METRICS}
    quality = Quality(
        metric, ranges, majority, len(holdout), "", "", "", None, holdout, shift.class_fractions
    )
    counts = np.bincount(holdout.labels, minlength=len(classes))
    if not len(holdout) or counts.min() >= _MIN_CLASS_SIZE:
        return quality
    warning = (
        f"The hold-out has {counts.min() or 'none'} of class {classes[counts.argmin()]!r}, "
        "so the quality estimate is rough. More labels would sharpen it."
    )
    return replace(quality, doubts=(warning,))
