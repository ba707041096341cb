"""Decision thresholds: which rows to flag, given a target precision, recall or cost."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from ncore.core.errors import InputError
from ncore.output.findings import get_option_hint
from ncore.prediction.quality import Quality

UNREACHABLE_THRESHOLD = 2.0  # flags nothing
_MIN_FLAGGED_ROWS = 5  # held-out rows that a precision must be measured on; a judgement call
_MAX_CURVE_POINTS = 300  # bounds the size of the chart


@dataclass(frozen=True)
class ThresholdObjective:
    """The criterion for a threshold. Exactly one field is set. Fractions above 1 are percentages."""

    precision: float | None = None
    recall: float | None = None
    costs: tuple[float, float] | None = None  # of a false negative and of a false positive
    probability: float | None = None

    def __post_init__(self) -> None:
        given = [name for name, field in vars(self).items() if field is not None]
        if len(given) != 1:
            raise InputError("Give exactly one of precision, recall, costs and probability.")
        if self.costs is not None:
            if len(self.costs) != 2 or not all(0 < cost < np.inf for cost in self.costs):
                raise InputError(
                    f"costs must be two numbers above 0 (a miss, a false alarm), got {self.costs}."
                )
            return
        value = getattr(self, given[0])
        if not 0 < value <= 100:
            raise InputError(
                f"{given[0]} must be a fraction in (0, 1] or a percentage up to 100, got {value}."
            )
        object.__setattr__(self, given[0], value / 100 if value > 1 else value)

    def __str__(self) -> str:
        if self.costs:
            return f"the least cost, where a miss costs {self.costs[0]:g} and a false alarm {self.costs[1]:g}"
        name, value = next((name, value) for name, value in vars(self).items() if value is not None)
        return f"a {name} of {round(100 * value, 1):g}%"


@dataclass(frozen=True)
class Threshold:
    """Flags rows whose probability of class `label` is at least `probability`. Model files store it."""

    label: int
    probability: float
    aim: str  # the objective, in words

    def flag_rows(self, probabilities: np.ndarray) -> np.ndarray:
        return probabilities[:, self.label] >= self.probability


def choose_threshold(quality: Quality, label: int, objective: ThresholdObjective) -> Threshold:
    """Return the threshold that meets `objective` on the held-out labels, or one that flags nothing."""
    if objective.probability is not None:
        return Threshold(label, objective.probability, str(objective))
    if not (quality.labels == label).any():
        raise InputError(
            f"A cut-off for {objective} needs held-out labels that stand for the rows to be predicted. "
            f"{quality.withheld or 'None has the class.'} "
            f"You can still set {get_option_hint('probability')}."
        )
    probabilities, flagged, true_positives = _count_by_threshold(quality, label)
    if objective.precision is not None:
        feasible = np.flatnonzero(
            (true_positives >= objective.precision * flagged) & (flagged >= _MIN_FLAGGED_ROWS)
        )
        # Rows after the last true positive add only false positives.
        index = int(np.searchsorted(true_positives, true_positives[feasible[-1]])) if len(feasible) else -1
    elif objective.recall is not None:
        index = int(np.searchsorted(true_positives, objective.recall * true_positives[-1] - 1e-9))
    else:
        assert objective.costs
        savings = objective.costs[0] * true_positives - objective.costs[1] * (flagged - true_positives)
        index = int(savings.argmax()) if savings.max() > 0 else -1
    return Threshold(
        label, UNREACHABLE_THRESHOLD if index < 0 else float(probabilities[index]), str(objective)
    )


def compute_precision_recall_curve(quality: Quality, label: int) -> pd.DataFrame:
    """Return precision and recall on the held-out labels, in percent, at up to 300 thresholds."""
    probabilities, flagged, true_positives = _count_by_threshold(quality, label)
    frame = pd.DataFrame(
        {
            "Cut-off": 100 * probabilities,
            "Flagged": 100 * flagged / flagged[-1],
            "Precision": 100 * true_positives / flagged,
            "Recall": 100 * true_positives / true_positives[-1],
        }
    )
    hits = np.flatnonzero(
        (np.diff(true_positives, prepend=0) > 0)
        & (flagged >= min(_MIN_FLAGGED_ROWS, flagged[true_positives.argmax()]))
    )
    return frame.iloc[hits[np.unique(np.linspace(0, len(hits) - 1, _MAX_CURVE_POINTS).astype(int))]]


def _count_by_threshold(quality: Quality, label: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the distinct probabilities, descending, with the flagged rows and true positives at each."""
    order = quality.rank_rows(label)
    probabilities = quality.probabilities[order, label]
    last_indices = np.flatnonzero(np.diff(probabilities, append=-1))
    return (
        probabilities[last_indices],
        last_indices + 1,
        np.cumsum(quality.labels[order] == label)[last_indices],
    )
