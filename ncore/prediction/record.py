"""The estimate, ranking class and threshold that a model file stores in `Model.decision`, as JSON values."""

from dataclasses import dataclass
from typing import Annotated, Any

import msgspec
import numpy as np

from ncore.core.errors import InputError
from ncore.core.metrics import METRICS
from ncore.nodes.run import Model, Run
from ncore.prediction.quality import Quality
from ncore.prediction.thresholds import Threshold
from ncore.validation.connectivity import measure_label_connectivity
from ncore.validation.drift import Moments, sample_unlabelled_targets
from ncore.validation.intervals import Estimate
from ncore.validation.out_of_fold import OutOfFold
from ncore.validation.trend import Period

_MAX_STORED_CELLS = 100_000  # hold-out probabilities to store, which bounds the file size
UnitInterval = Annotated[float, msgspec.Meta(ge=0, le=1)]
Score = float | None  # None for NaN, which JSON lacks


@dataclass(frozen=True)
class PredictionRecord:
    """The stored form. Field names are keys in model files, and must not change."""

    ranked_by: int | None
    cut_off: Threshold | None
    notes: tuple[str, ...]
    cautions: tuple[str, ...]
    figures: dict[str, tuple[Score, Score, Score, Score]]  # value, low, high, baseline
    size: int
    way: str  # Quality.strategy
    chosen: str  # Quality.description
    cause: str  # Quality.reason
    withheld: str
    doubts: tuple[str, ...]
    periods: tuple[tuple[str, str, int, tuple[Score, Score, Score], Score], ...]
    retained: UnitInterval  # Quality.retained_fraction
    shares: tuple[UnitInterval, ...]  # Quality.class_fractions
    labels: tuple[int, ...]  # of the hold-out, or of a sample of it; no ids
    probabilities: tuple[tuple[UnitInterval, ...], ...]
    units: tuple[int, ...]
    reference: Moments | None  # of the rows that the estimate was for
    contact: UnitInterval | None  # their fraction of labelled neighbours
    degree: float | None = None  # their mean degree; older model files lack it

    @classmethod
    def from_quality(
        cls,
        run: Run,
        quality: Quality,
        ranked_by: int | None,
        cut_off: Threshold | None,
        notes: tuple[str, ...],
        cautions: tuple[str, ...],
    ) -> PredictionRecord:
        holdout, unlabelled = (quality.holdout, sample_unlabelled_targets(run.graph))
        holdout = holdout.select_rows(
            np.arange(0, len(holdout), holdout.probabilities.size // _MAX_STORED_CELLS + 1)
        )
        reference = run.probabilities[unlabelled] if len(unlabelled) else holdout.probabilities
        return cls(
            ranked_by,
            cut_off,
            notes,
            cautions,
            {key: (*quality.ranges[key], quality.majority[key]) for key in METRICS},
            quality.size,
            quality.strategy,
            quality.description,
            quality.reason,
            quality.withheld,
            quality.doubts,
            quality.periods,
            quality.retained_fraction,
            tuple(quality.class_fractions.tolist()),
            tuple(holdout.labels.tolist()),
            tuple(map(tuple, holdout.probabilities.astype(float).round(6).tolist())),
            tuple(np.unique(holdout.units, return_inverse=True)[1].tolist()),
            Moments.from_probabilities(reference) if len(reference) else None,
            float(measure_label_connectivity(run.graph).mean()) if len(unlabelled) else None,
            float(run.graph.degrees[unlabelled].mean()) if len(unlabelled) else None,
        )

    @classmethod
    def from_model(cls, model: Model) -> PredictionRecord | None:
        """Return the record in `model.decision`, or None if the model is not from a prediction."""
        if not model.decision:
            return None
        try:
            record = msgspec.convert(model.decision, cls)
            record._check_consistency(len(model.class_counts))
        except ValueError as error:
            raise InputError(
                f"The model's record of its estimate and cut-off is damaged: {error}."
            ) from error
        return record

    def to_json(self) -> dict[str, Any]:
        return msgspec.json.decode(msgspec.json.encode(self, enc_hook=float))

    def restore_quality(self, model: Model) -> Quality:
        scores = {key: np.array(values, float).tolist() for key, values in self.figures.items()}
        labels, units = np.array(self.labels, np.int64), np.array(self.units, np.int64)
        probabilities = np.array(self.probabilities, float).reshape(len(labels), len(self.shares))
        periods = (
            Period(
                start,
                end,
                size,
                Estimate(*np.array(estimate, float).tolist()),
                np.nan if baseline is None else baseline,
            )
            for start, end, size, estimate, baseline in self.periods
        )
        return Quality(
            model.settings.metric,
            {key: Estimate(*values[:3]) for key, values in scores.items()},
            {key: values[3] for key, values in scores.items()},
            self.size,
            self.way,
            self.chosen,
            self.cause,
            model.gate,
            OutOfFold(labels, probabilities, probabilities.argmax(1), units, np.zeros(len(labels))),
            np.array(self.shares),
            self.withheld,
            self.doubts,
            tuple(periods),
            self.retained,
        )

    def _check_consistency(self, class_count: int) -> None:
        labels = {*self.labels, self.ranked_by or 0, self.cut_off.label if self.cut_off else 0}
        widths = {len(self.shares), *map(len, self.probabilities)}
        if self.reference:
            widths |= {len(self.reference.means) - 1, len(self.reference.variances) - 1}
        if not labels <= set(range(class_count)) or widths != {class_count}:
            raise ValueError("it does not match the model's classes")
        if (
            not len(self.labels) == len(self.probabilities) == len(self.units)
            or self.figures.keys() != METRICS.keys()
        ):
            raise ValueError("a part of it is missing")
        if self.reference and not 0 < self.reference.units <= self.reference.rows:
            raise ValueError("it counts no rows")
