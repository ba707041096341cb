"""90% prediction intervals for the metrics that the unlabelled rows will score.

Both the hold-out and the unlabelled rows are samples. Each draw therefore reweights the hold-out (a Bayesian
bootstrap), and then resamples a list of the required length from the result.
"""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy.special import betaln, gammaln, ndtri, stdtrit

TAIL_PROBABILITY = 0.05  # on each side of a 90% interval

# Judgement calls. `benchmarks/coverage.py` measures the coverage that results from them.
_DRAW_COUNT = 400
_MAX_UNITS = 500  # any more are merged, which preserves the variance
_MIN_UNITS = 3  # with fewer units, rows are resampled individually
_MAX_BINS = 128  # of the probabilities, in ranking metrics
_MIN_LIST_LENGTH = 50  # a shorter list gets the interval of this length, as its metric is too discrete


class Estimate(NamedTuple):
    """A metric and its 90% interval, in percent."""

    value: float
    low: float
    high: float

    def __str__(self) -> str:
        return f"{self.value:.1f}% ({self.low:.1f} to {self.high:.1f})"


class Count(NamedTuple):
    """An expected number of rows (`found`) and its 90% interval."""

    found: int
    low: int
    high: int


@dataclass(frozen=True, eq=False)
class Bootstrap:
    """A cluster bootstrap of the metrics over `units`. A `list_length` of 0 means the population."""

    labels: np.ndarray
    probabilities: np.ndarray
    predictions: np.ndarray
    units: np.ndarray
    list_length: int
    positive: int | None
    instability: float = 0.0  # the fraction of the predictions' variance due to the training sample
    row_weights: np.ndarray | None = None  # importance weights

    def estimate_interval(self, metric: str, value: float) -> Estimate:
        """Return the interval around the exact `value`. It covers the weighted and the unweighted case."""
        if np.isnan(value):
            return Estimate(value, value, value)
        low, median, high = self._compute_quantiles(metric)
        if self.row_weights is not None:
            plain_low, median, plain_high = replace(self, row_weights=None)._compute_quantiles(metric)
            low, high = min(low, plain_low), max(high, plain_high)
        return Estimate(
            value, max(float(value + low - median), 0.0), min(float(value + high - median), 100.0)
        )

    def sample_metric(self, metric: str) -> np.ndarray:
        """Return draws of `metric` in percent. The draws of two models on the same rows are paired."""
        is_ranking = metric in ("roc_auc", "average_precision")
        return 100 * (
            self._sample_ranking_metric(metric) if is_ranking else self._sample_classification_metric(metric)
        )

    def _compute_quantiles(self, metric: str) -> np.ndarray:
        quantiles, units = (
            np.quantile(self.sample_metric(metric), [TAIL_PROBABILITY, 0.5, 1 - TAIL_PROBABILITY]),
            max(self._unit_codes.max() + 1, 2),
        )
        # Student's t correction, because a bootstrap of few units is too narrow.
        correction = (
            np.sqrt((units + 1) / (units - 1))
            * stdtrit(units - 1, TAIL_PROBABILITY)
            / ndtri(TAIL_PROBABILITY)
        )
        return quantiles[1] + correction * (quantiles - quantiles[1])

    @cached_property
    def _unit_codes(self) -> np.ndarray:
        codes, unique_units = pd.factorize(self.units)
        return (codes if len(unique_units) >= _MIN_UNITS else np.arange(len(codes))) % _MAX_UNITS

    @cached_property
    def _unit_weights(self) -> np.ndarray:
        """Weights [draws, units + 2]. The last two are half-row priors, so no interval has zero width."""
        rng, unit_count = np.random.default_rng(0), self._unit_codes.max() + 1
        # Cross-validation folds share training rows, which adds variance if the model is unstable.
        dispersion = 1 + self.instability
        weights = dispersion * rng.standard_gamma(
            np.r_[np.ones(unit_count), 0.5, 0.5] / dispersion, (_DRAW_COUNT, unit_count + 2)
        )
        if not self.list_length:
            return weights
        # A list spans at least two units.
        length = max(max(self.list_length, _MIN_LIST_LENGTH) / len(self.labels), 2 / unit_count)
        return rng.standard_gamma(weights * length) / length + 1e-12

    def _sum_weights(self, cells: np.ndarray, width: int, rows: np.ndarray | bool = True) -> np.ndarray:
        """Return the total weight [draws, width] of the selected `rows` in each of their `cells`."""
        unit_count = self._unit_weights.shape[1] - 2
        weights = np.ones(len(cells)) if self.row_weights is None else self.row_weights
        table = np.bincount(self._unit_codes * width + cells, weights * rows, unit_count * width).reshape(
            unit_count, width
        )
        return self._unit_weights[:, :-2] @ table

    def _sample_classification_metric(self, metric: str) -> np.ndarray:
        class_count, present = self.probabilities.shape[1], np.unique(self.labels)
        correct_prior, incorrect_prior = (
            self._unit_weights[:, [column]] / len(present) for column in (-2, -1)
        )
        correct = (
            self._sum_weights(self.labels, class_count, self.labels == self.predictions)[:, present]
            + correct_prior
        )
        totals = self._sum_weights(self.labels, class_count)[:, present] + correct_prior + incorrect_prior
        if metric == "accuracy":
            return correct.sum(1) / totals.sum(1)
        if metric == "balanced_accuracy":
            return (correct / totals).mean(1)
        return (
            2
            * correct
            / (
                totals
                + self._sum_weights(self.predictions, class_count)[:, present]
                + correct_prior
                + incorrect_prior
            )
        ).mean(1)

    def _sample_ranking_metric(self, metric: str) -> np.ndarray:
        labels = np.unique(self.labels) if self.positive is None else [self.positive]
        return np.mean([self._sample_class_ranking_metric(metric, label) for label in labels], 0)

    def _sample_class_ranking_metric(self, metric: str, label: int) -> np.ndarray:
        is_positive, probabilities = self.labels == label, self.probabilities[:, label]
        edges = np.unique(-probabilities[is_positive])
        edges = edges[np.unique(np.linspace(0, len(edges) - 1, _MAX_BINS).astype(int))]
        bins = np.searchsorted(edges, -probabilities)
        hits, misses = (self._sum_weights(bins, len(edges) + 1, mask) for mask in (is_positive, ~is_positive))
        hits[:, -1] += self._unit_weights[:, -2]
        misses[:, 0] += self._unit_weights[:, -1]
        true_positives, false_positives = hits.cumsum(1), misses.cumsum(1)
        quality = (
            1 - false_positives / false_positives[:, -1:]
            if metric == "roc_auc"
            else true_positives / (true_positives + false_positives)
        )
        return (hits * quality).sum(1) / true_positives[:, -1]


def compute_design_effect(values: np.ndarray, units: np.ndarray) -> float:
    """Return the variance of the mean of `values` clustered by `units`, over that of independent rows."""
    deviations = values - values.mean()
    unit_sums = np.bincount(pd.factorize(units)[0], deviations)
    if len(unit_sums) in (1, len(values)) or not deviations.any():
        return len(values) / len(unit_sums)
    cluster_variance = np.square(unit_sums).sum() * len(unit_sums) / (len(unit_sums) - 1)
    return max(1.0, float(cluster_variance / np.square(deviations).sum()))


def estimate_hit_count(hits: np.ndarray, units: np.ndarray, size: int) -> Count:
    """Estimate the hits in `size` similar rows: the beta-binomial posterior under Jeffreys' prior."""
    effect = compute_design_effect(hits.astype(float), units)
    alpha, beta = hits.sum() / effect + 0.5, (~hits).sum() / effect + 0.5
    effective_size = max(min(size, 20), round(size / effect))
    counts = np.arange(effective_size + 1)
    log_probabilities = (
        betaln(counts + alpha, effective_size - counts + beta)
        - gammaln(counts + 1)
        - gammaln(effective_size - counts + 1)
    )
    probabilities = np.exp(log_probabilities - log_probabilities.max())
    probabilities /= probabilities.sum()
    # Mid-p quantiles: a count is in the interval if over half of its probability mass is.
    mid_cdf = probabilities.cumsum() - probabilities / 2
    low, high = np.searchsorted(mid_cdf, TAIL_PROBABILITY), np.searchsorted(mid_cdf, 1 - TAIL_PROBABILITY) - 1
    expected = round(size * (hits.sum() + 0.5) / (len(hits) + 1))
    return Count(
        expected,
        min(int(low * size / effective_size), expected),
        max(int(np.ceil(high * size / effective_size)), expected),
    )
