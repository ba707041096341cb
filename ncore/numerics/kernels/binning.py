"""Column-wise `np.digitize`, for tree bins and quantile ranks."""

import numpy as np
from numba import njit

_BATCH_SIZE = 256


@njit(cache=True, nogil=True)
def digitize_columns(values: np.ndarray, thresholds: np.ndarray, missing_code: int) -> np.ndarray:
    """Count the `thresholds` [columns, cuts] at or below each of `values` [rows, columns].

    Returns uint8 [columns, rows], with `missing_code` for NaN. Comparing each threshold with a batch of rows
    in SIMD is about 10 times as fast as `np.searchsorted`.
    """
    counts = np.empty(values.shape[::-1], np.uint8)
    batch, batch_counts = np.zeros(_BATCH_SIZE, np.float32), np.empty(_BATCH_SIZE, np.int32)
    for start in range(0, len(values), _BATCH_SIZE):
        rows = values[start : start + _BATCH_SIZE]
        for column in range(len(counts)):
            for row in range(len(rows)):
                batch[row], batch_counts[row] = rows[row, column], 0
            for threshold in thresholds[column]:
                if threshold == np.inf:
                    break
                for row in range(len(rows)):
                    batch_counts[row] += np.int32(batch[row] >= threshold)
            output = counts[column, start:]
            for row in range(len(rows)):
                output[row] = batch_counts[row] if batch[row] == batch[row] else missing_code
    return counts
