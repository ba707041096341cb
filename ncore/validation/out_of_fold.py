"""Out-of-fold predictions, and the metrics and intervals that are computed from them."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from ncore.core.metrics import evaluate_metric
from ncore.validation.intervals import Bootstrap, Estimate


@dataclass(frozen=True, eq=False)
class OutOfFold:
    """Held-out labels and a model's predictions for them, ordered independently of the input file."""

    labels: np.ndarray
    probabilities: np.ndarray  # [rows, classes]
    predictions: np.ndarray
    units: np.ndarray  # rows of one unit, such as a customer or a day, have correlated errors
    times: np.ndarray  # 0 unless the hold-out is by date
    instability: float = 0.0  # the fraction of the probabilities' variance due to the training sample

    @classmethod
    def concatenate(cls, parts: Sequence[Self], class_count: int) -> Self:
        """Join the rows of `parts`, which may be empty."""
        empty = np.zeros(0, np.int64)
        parts = parts or [cls(empty, np.zeros((0, class_count)), empty, empty, empty)]
        columns: list[Any] = [*map(np.concatenate, zip(*(part._columns for part in parts), strict=True))]
        return cls(*columns)

    def __len__(self) -> int:
        return len(self.labels)

    def select_rows(self, rows: np.ndarray) -> OutOfFold:
        return OutOfFold(*(column[rows] for column in self._columns))

    def compute_metric(self, metric: str, positive: int | None) -> float:
        return evaluate_metric(metric, self.labels, self.probabilities, self.predictions, positive)

    @property
    def _columns(self) -> tuple[Any, ...]:
        return self.labels, self.probabilities, self.predictions, self.units, self.times


def estimate_metrics(
    holdout: OutOfFold,
    metrics: Iterable[str],
    positive: int | None,
    row_count: int = 0,
    row_weights: np.ndarray | None = None,
) -> dict[str, Estimate]:
    """Return each metric with its 90% interval on `row_count` similar rows, or on the population for 0."""
    outcomes = holdout.labels, holdout.probabilities, holdout.predictions
    bootstrap = Bootstrap(*outcomes, holdout.units, row_count, positive, holdout.instability, row_weights)
    return {
        metric: bootstrap.estimate_interval(metric, holdout.compute_metric(metric, positive))
        for metric in metrics
    }


def score_majority_baseline(holdout: OutOfFold, metric: str, positive: int | None) -> float:
    """Return the metric of a model that always predicts the most frequent class."""
    counts = np.bincount(holdout.labels, minlength=holdout.probabilities.shape[1])
    return evaluate_metric(
        metric, holdout.labels, np.broadcast_to(counts, holdout.probabilities.shape), None, positive
    )
