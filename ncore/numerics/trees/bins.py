"""Quantile binning of tree inputs into one-byte codes."""

from dataclasses import dataclass

import numpy as np

from ncore.numerics.kernels.binning import digitize_columns

NUM_CODES = 128
MISSING_CODE = NUM_CODES - 1
_MAX_NUMERIC_BINS = 48  # per numeric input; a judgement call


@dataclass(frozen=True, eq=False)
class Binner:
    """Maps a value to the number of its column's thresholds that are at or below it."""

    thresholds: np.ndarray  # float32 [inputs, MISSING_CODE], ascending, padded with infinity

    def __post_init__(self) -> None:
        if self.thresholds.dtype != np.float32 or self.thresholds.shape[1:] != (MISSING_CODE,):
            raise ValueError(f"thresholds must be float32 with {MISSING_CODE} columns")

    @classmethod
    def fit(cls, values: np.ndarray, categorical: np.ndarray) -> Binner:
        """Fit equal-frequency bins to `values` [rows, inputs].

        Where `categorical` [inputs] is set, values are integers below MISSING_CODE and are their own codes.
        """
        thresholds = np.full((values.shape[1], MISSING_CODE), np.inf, np.float32)
        for row, column, is_category in zip(thresholds, np.sort(values.T), categorical, strict=True):
            column_thresholds = (
                np.arange(MISSING_CODE - 1) + 0.5
                if is_category
                else _compute_thresholds(column[~np.isnan(column)])
            )
            row[: len(column_thresholds)] = column_thresholds
        return cls(thresholds)

    def transform(self, values: np.ndarray) -> np.ndarray:
        """Return the uint8 codes [rows, inputs] of `values`. NaN becomes MISSING_CODE."""
        return digitize_columns(np.ascontiguousarray(values, np.float32), self.thresholds, MISSING_CODE).T


def _compute_thresholds(sorted_values: np.ndarray) -> np.ndarray:
    """Return thresholds midway between distinct values, so that rounding cannot change a value's bin."""
    boundaries = np.flatnonzero(np.diff(sorted_values) > 1e-6 * np.abs(sorted_values[1:]))
    if len(boundaries) >= _MAX_NUMERIC_BINS:
        quantile_indices = np.searchsorted(
            boundaries, np.arange(1, _MAX_NUMERIC_BINS) * len(sorted_values) / _MAX_NUMERIC_BINS
        )
        # A frequent value spans several quantiles, and gets its own bin.
        repeated = quantile_indices[1:][quantile_indices[1:] == quantile_indices[:-1]]
        boundaries = boundaries[
            np.unique(np.clip(np.r_[quantile_indices, repeated - 1], 0, len(boundaries) - 1))
        ]
    return sorted_values[boundaries] / 2 + sorted_values[boundaries + 1] / 2
