"""95% confidence intervals for one model's validation gain over another, in percentage points."""

import math
from collections.abc import Sequence

import numpy as np
import pandas as pd

from ncore.core.gate import Gate
from ncore.nodes.scored_split import ScoredSplit, Stage
from ncore.runtime.progress import Progress, ignore_progress

BOOTSTRAP_RESAMPLES = 200
# The least size of a resample from a large validation set, and of each class in it; judgement calls.
MIN_RESAMPLE_SIZE, _MIN_RESAMPLE_CLASS_SIZE = 10_000, 500
_Z_95 = 1.96  # the 97.5% quantile of the standard normal distribution


def compute_gain_interval(gate: Gate) -> tuple[float, float]:
    """Return the Wald interval for the gain in accuracy, after adding one fixed and one broken node."""
    sample_size = gate.size + 2
    fixed, broken = (gate.fixed + 1) / sample_size, (gate.broken + 1) / sample_size
    half_width = _Z_95 * math.sqrt((fixed + broken - (fixed - broken) ** 2) / sample_size)
    return 100 * max(fixed - broken - half_width, -1), 100 * min(fixed - broken + half_width, 1)


def bootstrap_gain_interval(
    run: ScoredSplit,
    progress: Progress = ignore_progress,
    outputs: Sequence[tuple[np.ndarray, np.ndarray]] = (),
) -> tuple[float, float]:
    """Return the percentile bootstrap interval for the gain in the run's metric, resampling validation nodes.

    `outputs` holds two models' (probabilities, predictions). The default is the scorer's and the refiner's.
    A large validation set gets an m-out-of-n bootstrap, whose spread is scaled by sqrt(m / n).
    """
    nodes, rng = run.split.val, np.random.default_rng(run.settings.seed)
    if not len(nodes):
        return math.nan, math.nan
    stages: tuple[Stage, ...] = ("scorer", "refiner")
    outputs = outputs or [(run.get_probabilities(stage), run.get_predictions(stage)) for stage in stages]
    class_sizes = np.unique(run.graph.labels[nodes], return_counts=True)[1]
    fraction = min(1, max(MIN_RESAMPLE_SIZE / len(nodes), _MIN_RESAMPLE_CLASS_SIZE / class_sizes.min()))

    def compute_gain(sample: np.ndarray) -> float:
        before, after = (
            run.compute_metric(sample, probabilities[sample], predictions[sample])
            for probabilities, predictions in outputs
        )
        return after - before

    gain, gains = compute_gain(nodes), []
    for iteration in range(BOOTSTRAP_RESAMPLES):
        progress(iteration / BOOTSTRAP_RESAMPLES, "")
        gains.append(compute_gain(nodes[rng.integers(len(nodes), size=round(fraction * len(nodes)))]))
    low, high = gain + math.sqrt(fraction) * (pd.Series(gains).quantile([0.025, 0.975]) - gain)
    return low, high
