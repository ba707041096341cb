"""The paper scorer's eight weights, and the published ranges for their random search."""

from collections.abc import Mapping
from math import isfinite
from numbers import Real
from typing import NamedTuple

import numpy as np

from ncore.core.errors import InputError, make_unknown_error

_MAX_WEIGHT = 1e6  # bounds the absolute value of a user's weight; a judgement call


class Weights(NamedTuple):
    prior: float
    neighbours: float
    similarity: float
    compatibility: float
    order_inferred: float
    order_known: float
    order_similarity: float
    centroid_drift: float

    @classmethod
    def from_mapping(cls, values: Mapping[str, float]) -> Weights:
        """Validate `values`, and raise InputError for an unknown, missing or out-of-range weight."""
        for name, value in values.items():
            if name not in cls._fields:
                raise make_unknown_error("weight", name, cls._fields)
            if not (isinstance(value, Real) and isfinite(value) and abs(float(value)) <= _MAX_WEIGHT):
                raise InputError(
                    f"The weight {name!r} must be a finite number within ±{_MAX_WEIGHT:,.0f}, not {value!r}."
                )
        if missing := [name for name in cls._fields if name not in values]:
            raise InputError(f"The paper scorer needs all eight weights. Missing: {', '.join(missing)}.")
        if not 0 <= (drift := values["centroid_drift"]) < 1:
            raise InputError(f"The weight 'centroid_drift' must be from 0 to below 1, not {drift}.")
        return cls(*(float(values[name]) for name in cls._fields))


def sample_weights(class_edge_counts: np.ndarray, count: int, seed: int) -> list[Weights]:
    """Draw `count` candidates. The range of `neighbours` follows the homophily of `class_edge_counts`."""
    num_classes = len(class_edge_counts)
    excess = (np.trace(class_edge_counts) + 5 / num_classes) / (class_edge_counts.sum() + 5) - 1 / num_classes
    # The sign of `excess`, in exact arithmetic.
    sign = 1 if num_classes * np.trace(class_edge_counts) > class_edge_counts.sum() else -1
    max_magnitude = 0.2 + 0.8 * min(1, num_classes * abs(excess))
    draws = np.random.default_rng(int(seed) % 2**64).random((count, len(Weights._fields)))
    columns = dict(zip(Weights._fields, draws.T, strict=True))
    columns["neighbours"] = sign * (0.01 + (max_magnitude - 0.01) * columns["neighbours"])
    columns["order_inferred"] *= columns["order_known"]
    columns["centroid_drift"] *= 0.5
    return [Weights(*row) for row in np.column_stack(list(columns.values())).tolist()]
