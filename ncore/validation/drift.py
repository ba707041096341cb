"""Drift tests: whether a quality estimate carries over from the held-out rows to the unlabelled rows.

The tests compare the model's probabilities, so drift in a column that the model ignores raises no alarm.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy.special import logit, stdtrit

from ncore.core.findings import Finding, FindingKind
from ncore.core.graph import Graph
from ncore.validation.connectivity import is_significantly_lower, measure_label_connectivity
from ncore.validation.intervals import compute_design_effect
from ncore.validation.out_of_fold import OutOfFold
from ncore.validation.subsets import (
    draw_node_sample,
    get_unlabelled_targets,
    select_feature_rows,
    standardise_features,
)

# All are judgement calls. `benchmarks/coverage.py` measures the coverage that results from them.
MAX_COMPARED_ROWS = 20_000  # unlabelled rows that a test samples
_ALPHA = 0.0005  # significance level of the t tests on the mean probabilities, before Bonferroni correction
_WIDENING_ALPHA = 0.07  # the same, one-sided, for a change in prevalence that only widens the intervals
_MAX_ODDS_RATIO = 1.7  # change in the odds of two classes that an estimate survives
_MAX_CALIBRATED_ODDS_RATIO = 2.5  # the same under covariate shift, where the new proportions are known
_MAX_TOTAL_VARIATION = 0.15  # the same for the distribution of more than two classes
_MAX_CONFIDENCE_DROP = 0.06  # the same for the model's mean confidence
_MIN_DEGREE_RATIO = 0.75  # the same for the mean degree, relative to that in training
_MIN_SLOPE = 0.05  # floor of the divisor in the prevalence estimate, for a model with little skill
_TILT_GRID = np.linspace(-1.5, 1.5, 61)  # log weight per standard deviation of confidence
_SAMPLE_SIZE = 3000  # rows on each side in `find_differing_columns`
_MIN_EFFECT_SIZE = 0.3  # standardised mean difference from which a column is reported


@dataclass(frozen=True)
class Moments:
    """Moments of each class's probability and, last, of the confidence. Model files store these fields."""

    means: tuple[float, ...]
    variances: tuple[float, ...]  # multiplied by the design effect of the units
    rows: int
    units: int

    @classmethod
    def from_probabilities(cls, probabilities: np.ndarray, units: np.ndarray | None = None) -> Self:
        columns = np.vstack([probabilities.T, probabilities.max(1)])
        effects = [1 if units is None else compute_design_effect(column, units) for column in columns]
        unit_count = len(probabilities if units is None else np.unique(units))
        variances = tuple(map(float, columns.var(1) * effects))
        return cls(tuple(map(float, columns.mean(1))), variances, len(probabilities), unit_count)


@dataclass(frozen=True, eq=False)
class DistributionShift:
    """How the unlabelled rows differ from the held-out rows, according to the model's probabilities."""

    class_fractions: np.ndarray  # estimated for the unlabelled rows
    is_significant: bool = False
    finding: Finding | None = None  # set if the shift is too large for an estimate
    confidence_change: float = 0.0  # in the mean confidence; 0 unless it is significant
    plausible_fractions: np.ndarray | None = None  # class fractions that the intervals must also cover

    def compute_weights(self, holdout: OutOfFold) -> np.ndarray | None:
        """Return importance weights that give `holdout` the unlabelled rows' classes and mean confidence."""
        if self.plausible_fractions is None:
            return None
        labels = holdout.labels
        weights = len(holdout) * self.plausible_fractions[labels] / np.bincount(labels)[labels]
        if not self.confidence_change:
            return weights
        # Exponential tilting, with the tilt chosen by grid search.
        confidence = holdout.probabilities.max(1)
        z_scores = (confidence - confidence.mean()) / (confidence.std() + 1e-9)
        candidates = weights * np.exp(np.outer(_TILT_GRID, z_scores).clip(-3, 3))
        errors = candidates @ confidence / candidates.sum(1) - confidence.mean() - self.confidence_change
        best = candidates[np.abs(errors).argmin()]
        return best / best.mean()


def estimate_distribution_shift(
    holdout: OutOfFold,
    reference: Moments,
    probabilities: np.ndarray,
    classes: tuple[str, ...],
    max_effective_rows: int = MAX_COMPARED_ROWS,
    *,
    is_covariate_shift: bool = False,
) -> DistributionShift:
    """Compare the unlabelled rows' `probabilities`, as at most `max_effective_rows`, with `reference`.

    `is_covariate_shift` says that the inputs changed and the probabilities stay calibrated, as at a later
    as-of date. Otherwise a change is attributed to the class proportions (label shift).
    """
    holdout_fractions = np.bincount(holdout.labels, minlength=len(classes)) / len(holdout)
    if not len(probabilities) or reference.units < 2:
        return DistributionShift(holdout_fractions)
    observed = Moments.from_probabilities(probabilities)
    changes = np.subtract(observed.means, reference.means)
    variances = np.maximum(reference.variances, observed.variances)
    errors = np.sqrt(variances * (1 / reference.rows + 1 / min(observed.rows, max_effective_rows)))
    is_significant = np.abs(changes) > errors * stdtrit(reference.units - 1, 1 - _ALPHA / len(changes)) + 1e-4
    min_t_score = stdtrit(reference.units - 1, 1 - _WIDENING_ALPHA / max(len(classes) - 1, 1))
    plausible = holdout_fractions if is_significant[-1] else None
    if (np.abs(changes) > errors * min_t_score + 1e-4)[:-1].any():
        # Probabilistic adjusted count: a class's mean probability is linear in its prevalence.
        slopes = [
            1 if is_covariate_shift else _estimate_slope(holdout, label) for label in range(len(classes))
        ]
        plausible = np.clip(holdout_fractions + changes[:-1] / slopes, 1e-3, 1 - 1e-3)
        plausible /= plausible.sum()
    fractions = plausible if plausible is not None and is_significant[:-1].any() else holdout_fractions
    confidence_change = float(changes[-1] * is_significant[-1])
    max_odds_ratio = _MAX_CALIBRATED_ODDS_RATIO if is_covariate_shift else _MAX_ODDS_RATIO
    finding = None
    if is_significant[:-1].any():
        finding = _detect_prevalence_shift(holdout_fractions, fractions, classes, max_odds_ratio)
    if not finding and confidence_change < -_MAX_CONFIDENCE_DROP:
        finding = Finding("lower_confidence", reference=reference.means[-1], observed=observed.means[-1])
    return DistributionShift(
        fractions, bool(is_significant.any()), finding, 0.0 if finding else confidence_change, plausible
    )


def detect_degree_drop(graph: Graph, reference_degree: float) -> Finding | None:
    """Test whether the unlabelled rows' mean degree is far below `reference_degree`."""
    degree = float(graph.degrees[sample_unlabelled_targets(graph)].mean())
    if degree >= _MIN_DEGREE_RATIO * reference_degree:
        return None
    return Finding("lower_degree", reference=reference_degree, observed=degree)


def detect_connectivity_drop(graph: Graph, reference_fraction: float) -> Finding | None:
    """Test whether the unlabelled rows' fraction of labelled neighbours is far below `reference_fraction`."""
    fractions = measure_label_connectivity(graph)
    if not is_significantly_lower(fractions, reference_fraction):
        return None
    return Finding("lower_connectivity", reference=reference_fraction, observed=fractions.mean())


def sample_unlabelled_targets(graph: Graph) -> np.ndarray:
    """Return the unlabelled nodes that the drift tests read."""
    return draw_node_sample(graph, get_unlabelled_targets(graph), MAX_COMPARED_ROWS)


def find_differing_columns(graph: Graph) -> list[str]:
    """Return up to three columns whose means differ most between the labelled and the unlabelled rows."""
    labelled, unlabelled = (
        draw_node_sample(graph, nodes, _SAMPLE_SIZE)
        for nodes in (np.flatnonzero(graph.labels >= 0), get_unlabelled_targets(graph))
    )
    matrix, sources = standardise_features(select_feature_rows(graph.features, np.r_[labelled, unlabelled]))
    deviations = np.sqrt(np.maximum(matrix.power(2).mean(0) - matrix.mean(0) ** 2, 1e-9))
    effects = np.abs(matrix[: len(labelled)].mean(0) - matrix[len(labelled) :].mean(0)) / deviations
    threshold = max(_MIN_EFFECT_SIZE, 4 * np.sqrt(1 / len(labelled) + 1 / len(unlabelled)))
    ranked = [
        graph.features.columns[sources[index]] for index in np.argsort(-effects) if effects[index] > threshold
    ]
    return list(dict.fromkeys(ranked))[:3]


def _detect_prevalence_shift(
    reference: np.ndarray, observed: np.ndarray, classes: tuple[str, ...], max_odds_ratio: float
) -> Finding | None:
    """Test whether the `observed` class fractions are too far from the `reference` ones for an estimate."""
    if len(classes) == 2:
        label = observed.argmin()
        is_large = abs(logit(observed[0]) - logit(reference[0])) > np.log(max_odds_ratio)
    else:
        label = np.abs(observed - reference).argmax()
        is_large = np.abs(observed - reference).sum() / 2 > _MAX_TOTAL_VARIATION
    kind: FindingKind = "class_rarer" if observed[label] < reference[label] else "class_commoner"
    return Finding(kind, None, classes[label], reference[label], observed[label]) if is_large else None


def _estimate_slope(holdout: OutOfFold, label: int) -> float:
    """Return the mean probability of `label` in rows that have it, minus the mean in the other rows."""
    has_label, probabilities = holdout.labels == label, holdout.probabilities[:, label]
    if has_label.all() or not has_label.any():
        return 1.0
    return max(float(probabilities[has_label].mean() - probabilities[~has_label].mean()), _MIN_SLOPE)
