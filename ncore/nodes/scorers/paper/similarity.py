"""The similarity D = (cosine + 1) / 2 between z-scored features and class centroids, on sparse rows."""

from typing import NamedTuple

import numpy as np
import scipy.sparse as sp
from numba import njit

from ncore.numerics.kernels.sparse import prefetch_row

_MIN_DEVIATION = 1e-6  # from the published method
_MIN_SQUARED_NORM = 1e-10  # anything smaller is rounding error on a zero vector


class Scaling(NamedTuple):
    """Each feature's mean and sample deviation, ignoring missing values, whose z-score is 0."""

    mean: np.ndarray
    deviation: np.ndarray

    @classmethod
    def from_rows(cls, rows: sp.csr_array) -> Scaling:
        missing = np.isnan(rows.data)
        columns, values = rows.indices[~missing], rows.data[~missing].astype(np.float64)

        def sum_columns(indices: np.ndarray, addends: np.ndarray | None = None) -> np.ndarray:
            return np.bincount(indices, addends, rows.shape[1])

        counts = rows.shape[0] - sum_columns(rows.indices[missing])
        mean = sum_columns(columns, values) / np.maximum(counts, 1)
        squares = (
            sum_columns(columns, (values - mean[columns]) ** 2) + (counts - sum_columns(columns)) * mean**2
        )
        return cls(mean, np.maximum(np.sqrt(squares / np.maximum(counts - 1, 1)), _MIN_DEVIATION))


class StandardisedFeatures:
    """The z-scores of a feature matrix, stored as sparse `values` minus a dense `offset` [features]."""

    def __init__(self, matrix: sp.csr_array, scaling: Scaling) -> None:
        mean, deviation = scaling
        filled, missing = matrix.data.astype(np.float64), np.isnan(matrix.data)
        filled[missing] = mean[matrix.indices[missing]]
        values = sp.csr_array((filled, matrix.indices, matrix.indptr), matrix.shape)
        # A large offset causes catastrophic cancellation. Such a column is mostly non-zero, so centre it.
        shift = np.where(np.abs(mean) > deviation, mean, 0)
        if shift.any():
            values = values - sp.csr_array(np.ones((matrix.shape[0], 1))) @ sp.csr_array(shift[None])
        values.data /= deviation[values.indices]
        self.values = values.indptr.astype(np.int32), values.indices.astype(np.int32, copy=False), values.data
        self.offset = (mean - shift) / deviation
        squares = (
            values.power(2) @ np.ones(len(mean)) - 2 * (values @ self.offset) + self.offset @ self.offset
        )
        # A zero vector gets 0, so that its cosine with every centroid is 0.
        self.inverse_norms = (squares > _MIN_SQUARED_NORM) / np.sqrt(np.maximum(squares, _MIN_SQUARED_NORM))

    def sum_by_class(self, nodes: np.ndarray, labels: np.ndarray, num_classes: int) -> ClassSums:
        sums = np.zeros((num_classes, len(self.offset)))
        _add_rows(*self.values, nodes, labels.astype(np.int16), sums)
        return ClassSums(sums, np.bincount(labels, minlength=num_classes))

    def compute_centroids(self, train_sums: ClassSums, committed_sums: ClassSums, drift: float) -> Centroids:
        sizes = (1 - drift) * train_sums.sizes + drift * committed_sums.sizes
        directions = _compute_directions(train_sums.sums, committed_sums.sums, drift, sizes, self.offset)
        return Centroids(directions, sizes > 0)

    def compute_similarity(self, centroids: Centroids, nodes: np.ndarray, out: np.ndarray) -> np.ndarray:
        """Write D into `out[nodes]` [nodes, classes], and return each row's maximum."""
        offset_products = centroids.directions @ self.offset
        return _compute_similarities(
            *self.values, self.inverse_norms, *centroids, offset_products, nodes, out
        )


class ClassSums(NamedTuple):
    """Per class, the sum [classes, features] of `StandardisedFeatures.values` and the node count."""

    sums: np.ndarray
    sizes: np.ndarray

    def add_sums(self, other: ClassSums) -> ClassSums:
        return ClassSums(self.sums + other.sums, self.sizes + other.sizes)


class Centroids(NamedTuple):
    directions: np.ndarray  # [classes, features]: unit vectors, or zeros
    present: np.ndarray  # [classes]: false for an empty class, whose D is 0


@njit(cache=True, nogil=True)
def _add_rows(
    indptr: np.ndarray,
    indices: np.ndarray,
    data: np.ndarray,
    nodes: np.ndarray,
    labels: np.ndarray,
    sums: np.ndarray,
) -> None:
    for position in range(len(nodes)):
        prefetch_row(indptr, indices, data, nodes, position)
        total = sums[labels[position]]
        # Unsigned indices skip numba's check for negative indices.
        for entry in range(np.uint32(indptr[nodes[position]]), np.uint32(indptr[nodes[position] + 1])):
            total[np.uint32(indices[entry])] += data[entry]


@njit(cache=True, nogil=True)
def _compute_directions(
    train_sums: np.ndarray, committed_sums: np.ndarray, drift: float, sizes: np.ndarray, offset: np.ndarray
) -> np.ndarray:
    """Return the unit centroids [classes, features]. Committed nodes have weight `drift`."""
    directions = np.zeros(train_sums.shape)
    for label in range(len(sizes)):
        if sizes[label] == 0:
            continue
        train_weight, committed_weight, square = (1 - drift) / sizes[label], drift / sizes[label], 0.0
        for column in range(len(offset)):
            value = (
                train_weight * train_sums[label, column]
                + committed_weight * committed_sums[label, column]
                - offset[column]
            )
            directions[label, column] = value
            square += value * value
        factor = 1 / np.sqrt(square) if square > _MIN_SQUARED_NORM else 0.0
        for column in range(len(offset)):
            directions[label, column] *= factor
    return directions


@njit(cache=True, nogil=True)
def _compute_similarities(
    indptr: np.ndarray,
    indices: np.ndarray,
    data: np.ndarray,
    inverse_norms: np.ndarray,
    directions: np.ndarray,
    present: np.ndarray,
    offset_products: np.ndarray,
    nodes: np.ndarray,
    out: np.ndarray,
) -> np.ndarray:
    last, largest = len(present) - 1, np.zeros(len(nodes))
    for first in range(0, last + 1, 4):  # four classes at a time, whose sums stay in registers
        second, third, fourth = min(first + 1, last), min(first + 2, last), min(first + 3, last)
        for position in range(len(nodes)):
            prefetch_row(indptr, indices, data, nodes, position)
            node, a, b, c, d = nodes[position], 0.0, 0.0, 0.0, 0.0
            for entry in range(np.uint32(indptr[node]), np.uint32(indptr[node + 1])):
                column, value = np.uint32(indices[entry]), data[entry]
                a += value * directions[first, column]
                b += value * directions[second, column]
                c += value * directions[third, column]
                d += value * directions[fourth, column]
            for label, product in ((first, a), (second, b), (third, c), (fourth, d)):
                cosine = (product - offset_products[label]) * inverse_norms[node]
                out[node, label] = (cosine + 1) / 2 if present[label] else 0.0
                largest[position] = max(largest[position], out[node, label])
    return largest
