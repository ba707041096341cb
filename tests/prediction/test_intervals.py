"""Metrics against scikit-learn's, and the coverage of their intervals."""

import numpy as np
import pytest
from sklearn import metrics

from ncore.core.metrics import METRICS, evaluate_metric, softmax
from ncore.validation.intervals import estimate_hit_count
from ncore.validation.out_of_fold import OutOfFold, estimate_metrics


def draw_out_of_fold(rng, size, copies=1):
    """Draw calibrated probabilities and their labels, with each row repeated `copies` times."""
    probabilities = softmax(np.c_[np.zeros(size), rng.normal(-1.5, 1.5, size)])
    labels = (rng.random(size) < probabilities[:, 1]).astype(int)
    rows = np.arange(size).repeat(copies)
    return OutOfFold(
        labels, probabilities, probabilities.argmax(1), np.arange(size), np.zeros(size)
    ).select_rows(rows)


@pytest.mark.parametrize("seed", range(3))
def test_metrics_match_scikit_learn_even_with_ties(seed):
    rng = np.random.default_rng(seed)
    labels, probabilities = rng.integers(3, size=200), rng.random((200, 4)).round(1)
    predictions, options = probabilities.argmax(1), {"labels": [0, 1, 2], "average": "macro"}
    expected = {
        "accuracy": metrics.accuracy_score(labels, predictions),
        "balanced_accuracy": metrics.recall_score(labels, predictions, **options),
        "macro_f1": metrics.f1_score(labels, predictions, **options),
        "roc_auc": np.mean([metrics.roc_auc_score(labels == k, probabilities[:, k]) for k in range(3)]),
        "average_precision": np.mean(
            [metrics.average_precision_score(labels == k, probabilities[:, k]) for k in range(3)]
        ),
    }
    assert {key: evaluate_metric(key, labels, probabilities) / 100 for key in METRICS} == pytest.approx(
        expected
    )


@pytest.mark.parametrize(
    ("size", "row_count", "copies"), [(300, 300, 1), (150, 3000, 1), (600, 100, 1), (150, 150, 5)]
)
@pytest.mark.slow
def test_interval_has_90_percent_coverage(size, row_count, copies):
    rng, covered = np.random.default_rng(0), []
    for _ in range(120):
        ranges = estimate_metrics(draw_out_of_fold(rng, size, copies), METRICS, 1, row_count * copies)
        population = draw_out_of_fold(rng, row_count)
        truth = {
            key: evaluate_metric(key, population.labels, population.probabilities, positive=1)
            for key in METRICS
        }
        covered.append([estimate.low <= truth[key] <= estimate.high for key, estimate in ranges.items()])
    assert 0.85 <= np.mean(covered) <= 0.95 and np.mean(covered, 0).min() >= 0.8


def test_perfect_hold_out_has_nonzero_interval():
    labels = np.arange(40) % 2
    holdout = OutOfFold(labels, np.eye(2)[labels], labels, np.arange(40), np.zeros(40))
    assert all(
        estimate.value == 100 and estimate.low < 97
        for estimate in estimate_metrics(holdout, METRICS, 1, 1000).values()
    )


def test_hit_count_interval_has_90_percent_coverage_and_reflects_sample_size():
    rng, covered = np.random.default_rng(0), []
    for rate in rng.uniform(0.1, 0.9, 600):
        _, low, high = estimate_hit_count(rng.random(20) < rate, np.arange(20), 20)
        covered.append(low <= rng.binomial(20, rate) <= high)
    assert 0.85 <= np.mean(covered) <= 0.95
    assert estimate_hit_count(np.ones(1, bool), np.zeros(1), 20).low < 8
    hits = np.arange(40) < 20
    independent, clustered = (
        estimate_hit_count(hits, units, 40) for units in (np.arange(40), np.arange(40) // 5)
    )
    assert clustered.high - clustered.low > 1.5 * (independent.high - independent.low)
