"""The array operations of a forward pass, and their NumPy implementation.

Networks are written against `Operations`, so one forward pass trains on torch tensors and predicts on NumPy
arrays. Scoring or explaining with a saved refiner therefore never imports torch, which takes 1.6 s of CPU
time and 490 MB of memory (torch 2.16 with CUDA).
"""

from collections.abc import Callable
from typing import Any, Protocol

import numpy as np
import scipy.sparse as sp
from numba import njit

from ncore.numerics.kernels.blocks import get_padded_width, to_block
from ncore.numerics.kernels.sparse import multiply_block, multiply_transposed
from ncore.runtime.threads import parallel_map

type Array = Any  # a float32 NumPy array or torch tensor, depending on the Operations in use
type RowSelection = np.ndarray | slice  # int32 indices, or `slice(0, count)` for the leading rows

NORM_EPSILON = 1e-5  # the default of torch.nn.LayerNorm
ROW_BATCH_SIZE = 4096  # keeps a layer's intermediate arrays in the CPU cache


class Operations(Protocol):
    def multiply_sparse(self, matrix: Any, dense: Array, rows: RowSelection | None = None) -> Array:
        """Return `(matrix @ dense)[rows]` for a sparse `matrix`. A slice must cover all of its rows."""

    def take_rows(self, values: Array, rows: RowSelection) -> Array: ...

    def map_row_batches(self, compute: Callable[[RowSelection], Array], rows: RowSelection) -> Array:
        """Return `compute(rows)`, possibly by concatenating the results for batches of `rows`."""

    def activate(self, values: Array) -> Array:
        """Apply ReLU, and dropout if training, in place."""

    def layer_norm(self, values: Array) -> Array:
        """Apply layer normalisation without affine parameters."""


class NumpyOperations:
    """`Operations` for inference on NumPy arrays: no gradients and no dropout."""

    def multiply_sparse(
        self, matrix: sp.csr_array, dense: np.ndarray, rows: RowSelection | None = None
    ) -> np.ndarray:
        return multiply_sparse_dense(matrix, dense, rows)

    def take_rows(self, values: np.ndarray, rows: RowSelection) -> np.ndarray:
        return values[rows] if isinstance(rows, slice) else values.take(rows, 0)

    def map_row_batches(
        self, compute: Callable[[RowSelection], np.ndarray], rows: RowSelection
    ) -> np.ndarray:
        indices = np.arange(rows.stop, dtype=np.int32) if isinstance(rows, slice) else rows
        if len(indices) <= ROW_BATCH_SIZE:
            return compute(rows)
        first_batch = compute(indices[:ROW_BATCH_SIZE])
        result = np.empty((len(indices), first_batch.shape[1]), np.float32)
        result[:ROW_BATCH_SIZE] = first_batch

        def compute_batch(start: int) -> None:
            result[start : start + ROW_BATCH_SIZE] = compute(indices[start : start + ROW_BATCH_SIZE])

        parallel_map(compute_batch, range(ROW_BATCH_SIZE, len(indices), ROW_BATCH_SIZE))
        return result

    def activate(self, values: np.ndarray) -> np.ndarray:
        return np.maximum(values, 0, out=values)

    def layer_norm(self, values: np.ndarray) -> np.ndarray:
        return compute_layer_norm(np.ascontiguousarray(values))[0]


def multiply_sparse_dense(
    matrix: sp.csr_array, dense: np.ndarray, rows: RowSelection | None = None, transposed: bool = False
) -> np.ndarray:
    """Return `matrix[rows] @ dense`, or `matrix[rows].T @ dense` if `transposed`, for any width."""
    width = dense.shape[1]
    block = np.ascontiguousarray(dense, np.float32) if width == get_padded_width(width) else to_block(dense)
    product = multiply_transposed if transposed else multiply_block
    return product(matrix, block, rows if isinstance(rows, np.ndarray) else None)[:, :width]


@njit(cache=True, nogil=True, fastmath={"reassoc"})
def compute_layer_norm(values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the rows standardised to mean 0 and variance 1, and each row's inverse deviation."""
    normalised, inverse_deviations, width = (
        np.empty_like(values),
        np.empty(len(values), np.float32),
        values.shape[1],
    )
    for row in range(len(values)):
        mean, variance = np.float32(0), np.float32(0)
        for column in range(width):
            mean += values[row, column]
        mean /= np.float32(width)
        for column in range(width):
            variance += (values[row, column] - mean) ** 2
        inverse_deviation = inverse_deviations[row] = np.float32(1 / np.sqrt(variance / width + NORM_EPSILON))
        for column in range(width):
            normalised[row, column] = (values[row, column] - mean) * inverse_deviation
    return normalised, inverse_deviations


@njit(cache=True, nogil=True, fastmath={"reassoc"})
def compute_layer_norm_gradient(
    gradient: np.ndarray, normalised: np.ndarray, inverse_deviations: np.ndarray
) -> np.ndarray:
    """Return the gradient with respect to the input of `compute_layer_norm`, given its outputs."""
    result, width = np.empty_like(gradient), gradient.shape[1]
    for row in range(len(gradient)):
        mean, projection = np.float32(0), np.float32(0)
        for column in range(width):
            mean += gradient[row, column]
            projection += gradient[row, column] * normalised[row, column]
        mean, projection, inverse_deviation = (
            mean / np.float32(width),
            projection / np.float32(width),
            inverse_deviations[row],
        )
        for column in range(width):
            result[row, column] = inverse_deviation * (
                gradient[row, column] - mean - projection * normalised[row, column]
            )
    return result
