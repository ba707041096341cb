"""Dense lookup arrays, built from the indices that have a value."""

import numpy as np


def scatter_values(
    size: int, indices: np.ndarray, values: np.ndarray, dtype: type = np.int32, fill: int = -1
) -> np.ndarray:
    """Return an array [size] that has `values` at `indices`, and `fill` elsewhere."""
    result: np.ndarray = np.full(size, fill, dtype)
    result[indices] = values
    return result


def invert_indices(size: int, indices: np.ndarray) -> np.ndarray:
    """Return an int32 array [size] with each index's position in the distinct `indices`, or -1 if absent."""
    return scatter_values(size, indices, np.arange(len(indices)))
