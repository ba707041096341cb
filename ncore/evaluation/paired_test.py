"""The corrected resampled t-test, for comparing two models on the same splits."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
lazy from scipy.special import stdtr, stdtrit

from ncore.core.errors import InputError
from ncore.evaluation.results import Evaluation


@dataclass(frozen=True)
class PairedTest:
    """The first model's mean lead in points, and its 95% interval. With one split, the last three are NaN."""

    difference: float
    wins: int
    ties: int
    losses: int
    low: float
    high: float
    p_value: float


def run_paired_t_test(
    first: Sequence[float], second: Sequence[float], test_train_ratio: float = 0.0
) -> PairedTest:
    """Run a two-sided paired t-test over the splits on which both scores are defined.

    Splits of one graph overlap, so their scores vary less than those of independent samples. The corrected
    resampled test adds `test_train_ratio`, the test size over the training size, to 1 / splits.
    """
    if len(first) != len(second):
        raise InputError(f"Paired scores need the same splits; got {len(first)} and {len(second)}.")
    differences = np.round(np.subtract(first, second), 9)
    differences = differences[~np.isnan(differences)]
    mean = float(differences.mean()) if len(differences) else math.nan
    outcome_counts = int(np.sum(differences > 0)), int(np.sum(differences == 0)), int(np.sum(differences < 0))
    if len(differences) < 2:
        return PairedTest(mean, *outcome_counts, math.nan, math.nan, math.nan)
    standard_error = math.sqrt(differences.var(ddof=1) * (1 / len(differences) + test_train_ratio))
    half_width = float(stdtrit(len(differences) - 1, 0.975)) * standard_error
    p_value = (
        2 * float(stdtr(len(differences) - 1, -abs(mean) / standard_error))
        if standard_error
        else float(mean == 0)
    )
    return PairedTest(mean, *outcome_counts, mean - half_width, mean + half_width, p_value)


def compare_with_evaluation(evaluation: Evaluation, scores: Sequence[float]) -> PairedTest:
    """Test the final scores of `evaluation` against other test `scores` on the same splits."""
    ratio = np.mean([result.test_size / result.train_size for result in evaluation.splits])
    return run_paired_t_test(evaluation.scores(), scores, float(ratio))
