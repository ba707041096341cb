"""The validation gate, which chooses between the scorer and the refiner. Only it reads validation labels."""

from dataclasses import dataclass

import numpy as np
lazy from scipy.special import bdtr

from ncore.core.errors import InputError
from ncore.core.metrics import METRICS, evaluate_metric

DEFAULT_MARGIN = 0.5  # the validation gain, in percentage points, that the refiner must exceed


@dataclass(frozen=True)
class Gate:
    """The validation scores of the scorer and the refiner, in percent, and the resulting decision."""

    metric: str
    margin: float
    scorer: float
    refiner: float
    fixed: int  # the number of validation cases that only the refiner classifies correctly
    broken: int  # the number that only the scorer classifies correctly
    size: int  # the number of validation cases

    @property
    def gain(self) -> float:
        """The refiner's score minus the scorer's, in percentage points."""
        return self.refiner - self.scorer

    @property
    def open(self) -> bool:
        """Whether `gain` exceeds `margin`, in which case the refiner is used."""
        return self.opens_at(self.margin)

    def opens_at(self, margin: float) -> bool:
        # Rounding keeps floating-point error from opening the gate when gain == margin. NaN closes it.
        return bool(round(self.gain - margin, 9) > 0)

    def verdict(
        self, challenger: str = "the refiner", incumbent: str = "the scorer", *, binding: bool = True
    ) -> str:
        """Return the decision and its reason as text, calling the two models `challenger` and `incumbent`.

        If `binding` is False, the text uses the conditional: "would be used".
        """
        used, decides = ("is used", "decides") if binding else ("would be used", "would decide")
        if np.isnan(self.gain):
            return (
                f"The gate is closed: validation labels cannot score {challenger}, so {incumbent} {decides}."
            )
        scores = (
            f"on {self.size:,} validation labels, {challenger} scored {self.refiner:.1f} and {incumbent} "
            f"{self.scorer:.1f} ({METRICS[self.metric]}, in percent)"
        )
        if self.open:
            change = f"That gain of {self.gain:.2f} points is above the margin of {self.margin:g}"
            return f"The gate is open: {scores}. {change}, so {challenger} {used}."
        change = f"That gain of {self.gain:.2f} points is not above the margin of {self.margin:g}"
        if self.gain <= 0:
            change = f"That is a loss of {-self.gain:.2f} points" if self.gain else "That is no gain"
        return f"The gate is closed: {scores}. {change}, so {incumbent} {decides} alone."

    @property
    def p_value(self) -> float:
        """The exact two-sided McNemar p-value of `fixed` against `broken`. It does not affect `open`."""
        return min(1.0, 2 * float(bdtr(min(self.fixed, self.broken), self.fixed + self.broken, 0.5)))


def check_margin(margin: float) -> float:
    if not np.isfinite(margin) or margin < 0:
        raise InputError(f"margin must be at least 0 (percentage points), got {margin}.")
    return float(margin)


def evaluate_gate(
    labels: np.ndarray,
    scorer: np.ndarray,
    refiner: np.ndarray,
    metric: str,
    margin: float = DEFAULT_MARGIN,
    scorer_predictions: np.ndarray | None = None,
    positive: int | None = None,
) -> Gate:
    """Compare two models' probabilities [cases, classes] on the validation cases with these `labels`."""
    predictions = scorer.argmax(1) if scorer_predictions is None else scorer_predictions
    scorer_correct, refiner_correct = predictions == labels, refiner.argmax(1) == labels
    return Gate(
        metric,
        margin,
        evaluate_metric(metric, labels, scorer, predictions, positive),
        evaluate_metric(metric, labels, refiner, positive=positive),
        fixed=int(np.sum(refiner_correct & ~scorer_correct)),
        broken=int(np.sum(scorer_correct & ~refiner_correct)),
        size=len(labels),
    )
