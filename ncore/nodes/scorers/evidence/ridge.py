"""Ridge regression of the class labels on one view, for all slices and penalties in one Lanczos run.

Within a slice, all classes share one Krylov polynomial (global Lanczos). The fit is then invariant to class
order, and needs only classes − 1 contrasts. SciPy's iterative solvers take one target and one penalty per
call, and each call would repeat the sparse products that dominate a fit.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np
from numba import njit

from ncore.nodes.scorers.evidence.slices import NUM_SLICES, SlicedLabels, reshape_by_slice
from ncore.numerics.kernels.blocks import add_scaled, allocate_block, to_block
from ncore.numerics.kernels.operators import Operator, SparseOperator
from ncore.numerics.kernels.simd import SIMD_WIDTH, load_vector, make_zero_vector, multiply_add, store_vector

# The limits and the penalty grid below are judgement calls.
MAX_LANCZOS_STEPS = 20
RELATIVE_PENALTIES = np.array(
    [1, 0.1, 0.03, 0.01, 0.003, 0.001, 0.0003]
)  # times the first Lanczos coefficient
_MIN_VARIANCE_GAIN = 0.003  # stop when a step explains less than this fraction of the target variance
_REWEIGHTING_EXPONENT = 0.75  # 0 is plain ridge, and 0.5 is one reweighting step of the lasso
_MAX_BASIS_BYTES = 1 << 29  # a larger Lanczos basis is recomputed instead of stored
_MAX_COPIED_ENTRIES = 1 << 22  # up to this, training rows are copied; contiguous rows multiply twice as fast
_SUM_CHUNK_SIZE = 256  # rows per float32 partial sum
_EPSILON = 1e-12


class RidgeSolution(NamedTuple):
    """The prediction is `operator.forward(coefficients) - offset`, a block [nodes, slices × contrasts]."""

    coefficients: np.ndarray
    offset: np.ndarray


class RidgeTargets:
    """The training labels as a block of contrasts: centred per slice, and 0 where the slice hides them."""

    def __init__(self, train_labels: SlicedLabels) -> None:
        self.rows, self.folds = train_labels.nodes, train_labels.folds
        self.num_contrasts = len(train_labels.contrasts)
        sizes = np.bincount(self.folds, minlength=NUM_SLICES - 1)
        # [folds, width]: 1 in the columns of the slices that train on a fold.
        self.visible = to_block(np.repeat(1 - np.eye(NUM_SLICES)[:-1], self.num_contrasts, axis=1))
        self.counts = np.maximum(sizes @ self.visible, 1)
        # Hold-out arrays are sorted by fold; `holdout_positions` maps each training row into them.
        self.fold_bounds = np.r_[0, sizes.cumsum()]
        self.holdout_positions = np.empty(len(self.rows), np.int64)
        self.holdout_positions[np.argsort(self.folds.astype(np.int8), kind="stable")] = np.arange(
            len(self.rows)
        )
        self.block = to_block(np.tile(train_labels.contrasts.T, NUM_SLICES)).take(train_labels.labels, 0)
        self.holdout_values = self.centre_block(self.block)[2]
        self.variance = float(np.vdot(self.holdout_values, self.holdout_values)) + _EPSILON

    def centre_block(self, block: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Centre each column of `block` on its visible rows and zero its hidden rows, in place.

        Returns the column means, each slice's sum of squares, and the centred hold-out values [rows,
        contrasts].
        """
        holdout_values = np.empty((len(block), self.num_contrasts), np.float32)
        means, squares = _centre_block(
            block, self.folds, self.visible, self.counts, self.holdout_positions, holdout_values
        )
        return means, squares, holdout_values


@dataclass(frozen=True, eq=False)
class _LanczosStep:
    direction: np.ndarray
    off_diagonal: np.ndarray  # [slices]: the norm that `direction` was divided by
    diagonal: np.ndarray
    means: np.ndarray  # of operator @ direction, over the visible rows
    holdout_image: np.ndarray  # operator @ direction on the hidden rows


def fit_adaptive_ridge(operator: Operator, targets: RidgeTargets) -> RidgeSolution:
    """Fit an adaptive ridge: refit with smaller penalties on the columns with large coefficients."""
    coefficients = reshape_by_slice(fit_ridge(operator, targets).coefficients, targets.num_contrasts)
    importance = np.square(coefficients, dtype=np.float64).sum(2) ** _REWEIGHTING_EXPONENT
    scales = np.sqrt(importance / (importance.mean(0) + _EPSILON))
    return fit_ridge(operator, targets, to_block(np.repeat(scales, targets.num_contrasts, axis=1)))


def fit_ridge(operator: Operator, targets: RidgeTargets, scales: np.ndarray | None = None) -> RidgeSolution:
    return LanczosRidgeSolver(operator, targets, scales).compute_solution()


class LanczosRidgeSolver:
    """Runs Lanczos steps until the hold-out fit stops improving, and selects the best penalty.

    `scales`, shaped like the coefficients, multiplies the view's columns during the fit.
    """

    def __init__(self, operator: Operator, targets: RidgeTargets, scales: np.ndarray | None = None) -> None:
        self._targets, self._scales = targets, scales
        self._restart = partial(_iterate_lanczos, operator, targets, scales)
        self._steps = self._restart()
        self._images = np.empty((MAX_LANCZOS_STEPS, *targets.holdout_values.shape), np.float32)
        self._off_diagonal, self._diagonal, self._overlap = np.zeros((3, MAX_LANCZOS_STEPS, NUM_SLICES))
        self._gram = np.zeros((NUM_SLICES, MAX_LANCZOS_STEPS, MAX_LANCZOS_STEPS))
        self._basis: list[np.ndarray] = []
        self._means: list[np.ndarray] = []
        self._explained: list[float] = []

    @property
    def has_converged(self) -> bool:
        explained = self._explained
        return (
            len(explained) > 1 and explained[-1] - explained[-2] < _MIN_VARIANCE_GAIN * self._targets.variance
        )

    def run_steps(self, max_steps: int) -> None:
        """Continue until convergence, or until `max_steps` steps have run in total."""
        targets, explained = self._targets, self._explained
        while (count := len(explained)) < max_steps and not self.has_converged:
            step = next(self._steps)
            self._off_diagonal[count], self._diagonal[count] = step.off_diagonal, step.diagonal
            self._images[count] = step.holdout_image
            self._means.append(step.means)
            self._basis.append(step.direction)
            if step.direction.nbytes * (count + 1) > _MAX_BASIS_BYTES:
                self._basis.clear()
            _extend_gram(
                self._images, targets.holdout_values, targets.fold_bounds, count, self._gram, self._overlap
            )
            history = self._off_diagonal, self._diagonal, self._gram, self._overlap
            variance, self._basis_weights = _select_penalty(*history, count + 1, RELATIVE_PENALTIES)
            explained.append(variance)

    def predict_holdout(self) -> np.ndarray:
        """Return the current out-of-fold predictions [rows, contrasts], sorted by fold."""
        sizes, images = np.diff(self._targets.fold_bounds), self._images[: len(self._basis_weights)]
        weights = self._basis_weights[:, :-1].astype(np.float32).repeat(sizes * images.shape[2], 1)
        return np.einsum("src,src->rc", weights.reshape(images.shape), images)

    def compute_solution(self) -> RidgeSolution:
        self.run_steps(MAX_LANCZOS_STEPS)
        del self._images, self._steps
        weights = to_block(np.repeat(self._basis_weights, self._targets.num_contrasts, axis=1))
        directions = iter(self._basis or (step.direction for step in self._restart()))
        first = next(directions)
        coefficients = np.multiply(first, weights[0], out=allocate_block(*first.shape))
        for weight, direction in zip(weights[1:], directions, strict=False):
            add_scaled(coefficients, weight, direction)
        return RidgeSolution(
            _scale_block(coefficients, self._scales), (weights * self._means).sum(0, dtype=np.float32)
        )


def _scale_block(block: np.ndarray, scales: np.ndarray | None) -> np.ndarray:
    return block if scales is None else np.multiply(block, scales, out=allocate_block(*block.shape))


def _iterate_lanczos(
    operator: Operator, targets: RidgeTargets, scales: np.ndarray | None
) -> Iterator[_LanczosStep]:
    num_contrasts = targets.num_contrasts
    rows: np.ndarray | None = targets.rows
    if isinstance(operator, SparseOperator) and operator.cost <= _MAX_COPIED_ENTRIES:
        operator, rows = SparseOperator(operator.get_rows(targets.rows)), None
    direction = _scale_block(operator.backward(targets.block, rows), scales)
    previous, zeros = direction, np.zeros(NUM_SLICES)
    norms = _orthonormalise_block(direction, direction, zeros, direction, zeros, num_contrasts)
    coupling = zeros
    while True:
        image = operator.forward(_scale_block(direction, scales), rows)
        means, diagonal, holdout_values = targets.centre_block(image)
        yield _LanczosStep(direction, norms, diagonal, means, holdout_values)
        next_direction = _scale_block(operator.backward(image, rows), scales)
        coupling = norms = _orthonormalise_block(
            next_direction, direction, diagonal, previous, coupling, num_contrasts
        )
        previous, direction = direction, next_direction


@njit(cache=True, nogil=True)
def _centre_block(
    block: np.ndarray,
    folds: np.ndarray,
    visible: np.ndarray,
    counts: np.ndarray,
    holdout_positions: np.ndarray,
    holdout_values: np.ndarray,
) -> tuple[np.ndarray, np.ndarray]:
    width, num_contrasts = block.shape[1], holdout_values.shape[1]
    means, squares, buffer = np.zeros(width, np.float32), np.zeros(width), np.empty(SIMD_WIDTH, np.float32)
    sums = np.zeros(width)
    for start in range(0, len(block), _SUM_CHUNK_SIZE):
        for column in range(0, width, SIMD_WIDTH):
            partial_sum = make_zero_vector(SIMD_WIDTH)
            for row in range(start, min(start + _SUM_CHUNK_SIZE, len(block))):
                mask = load_vector(visible, folds[row] * width + column, SIMD_WIDTH)
                partial_sum = multiply_add(
                    mask, load_vector(block, row * width + column, SIMD_WIDTH), partial_sum
                )
            store_vector(buffer, 0, partial_sum)
            for lane in range(SIMD_WIDTH):
                sums[column + lane] += buffer[lane]
    for column in range(width):
        means[column] = sums[column] / counts[column]
    for start in range(0, len(block), _SUM_CHUNK_SIZE):
        for row in range(start, min(start + _SUM_CHUNK_SIZE, len(block))):
            first = folds[row] * num_contrasts
            for column in range(num_contrasts):
                holdout_values[holdout_positions[row], column] = (
                    block[row, first + column] - means[first + column]
                )
        for column in range(0, width, SIMD_WIDTH):
            mean, partial_sum = load_vector(means, column, SIMD_WIDTH), make_zero_vector(SIMD_WIDTH)
            for row in range(start, min(start + _SUM_CHUNK_SIZE, len(block))):
                mask = load_vector(visible, folds[row] * width + column, SIMD_WIDTH)
                centred = multiply_add(-1.0, mean, load_vector(block, row * width + column, SIMD_WIDTH))
                centred = multiply_add(mask, centred, make_zero_vector(SIMD_WIDTH))
                store_vector(block, row * width + column, centred)
                partial_sum = multiply_add(centred, centred, partial_sum)
            store_vector(buffer, 0, partial_sum)
            for lane in range(SIMD_WIDTH):
                squares[column + lane] += buffer[lane]
    return means, _sum_by_slice(squares, num_contrasts)


@njit(cache=True, nogil=True)
def _orthonormalise_block(
    block: np.ndarray,
    latest: np.ndarray,
    alpha: np.ndarray,
    earlier: np.ndarray,
    beta: np.ndarray,
    num_contrasts: int,
) -> np.ndarray:
    """Subtract alpha × latest and beta × earlier, normalise each slice, and return the norms [slices]."""
    width = block.shape[1]
    column_factors, column_betas = np.zeros(width, np.float32), np.zeros(width, np.float32)
    squares = np.zeros(width)
    for column in range(NUM_SLICES * num_contrasts):
        column_factors[column], column_betas[column] = (
            alpha[column // num_contrasts],
            beta[column // num_contrasts],
        )
    for row in range(len(block)):
        values, latest_row, earlier_row = block[row], latest[row], earlier[row]
        for column in range(width):
            value = (
                values[column]
                - column_factors[column] * latest_row[column]
                - column_betas[column] * earlier_row[column]
            )
            values[column] = value
            squares[column] += value * value
    norms = np.sqrt(_sum_by_slice(squares, num_contrasts))
    for column in range(NUM_SLICES * num_contrasts):
        # After a Lanczos breakdown only rounding error remains, which must not be normalised.
        exhausted = norms[column // num_contrasts] < 1e-5 * (1 + alpha[column // num_contrasts])
        column_factors[column] = 0 if exhausted else 1 / norms[column // num_contrasts]
    for row in range(len(block)):
        values = block[row]
        for column in range(width):
            values[column] *= column_factors[column]
    return norms


@njit(cache=True, nogil=True)
def _sum_by_slice(values: np.ndarray, num_contrasts: int) -> np.ndarray:
    totals = np.zeros(NUM_SLICES)
    for column in range(NUM_SLICES * num_contrasts):
        totals[column // num_contrasts] += values[column]
    return totals


@njit(cache=True, nogil=True)
def _extend_gram(
    images: np.ndarray,
    targets: np.ndarray,
    bounds: np.ndarray,
    step: int,
    gram: np.ndarray,
    overlap: np.ndarray,
) -> None:
    """Add the newest hold-out image's inner products with the targets and all earlier images, per fold."""
    num_contrasts = targets.shape[1]
    for fold in range(len(bounds) - 1):
        rows = slice(bounds[fold] * num_contrasts, bounds[fold + 1] * num_contrasts)
        newest = images[step].ravel()[rows]
        overlap[step, fold] = _compute_dot(newest, targets.ravel()[rows])
        for earlier in range(step + 1):
            gram[fold, step, earlier] = gram[fold, earlier, step] = _compute_dot(
                newest, images[earlier].ravel()[rows]
            )


@njit(cache=True, nogil=True, fastmath={"reassoc"})
def _compute_dot(first: np.ndarray, second: np.ndarray) -> float:
    total = 0.0
    for index in range(len(first)):
        total += first[index] * second[index]
    return total


@njit(cache=True, nogil=True)
def _select_penalty(
    off_diagonal: np.ndarray,
    diagonal: np.ndarray,
    gram: np.ndarray,
    overlap: np.ndarray,
    num_steps: int,
    penalties: np.ndarray,
) -> tuple[float, np.ndarray]:
    """Return the hold-out variance explained at the best penalty, and its basis weights [steps, slices]."""
    best, best_weights, pivots = -np.inf, np.zeros((num_steps, NUM_SLICES)), np.empty(num_steps)
    for relative in penalties:
        penalty = relative * diagonal[0, NUM_SLICES - 1] + 1e-3
        weights, covariance, variance = np.empty((num_steps, NUM_SLICES)), 0.0, 0.0
        for slice_index in range(NUM_SLICES):  # the Thomas algorithm for a tridiagonal system
            pivots[0], weights[0, slice_index] = (
                diagonal[0, slice_index] + penalty,
                off_diagonal[0, slice_index],
            )
            for step in range(1, num_steps):
                ratio = off_diagonal[step, slice_index] / pivots[step - 1]
                pivots[step] = (
                    max(diagonal[step, slice_index] - ratio * off_diagonal[step, slice_index], 0.0) + penalty
                )
                weights[step, slice_index] = -ratio * weights[step - 1, slice_index]
            for step in range(num_steps - 1, -1, -1):
                if step + 1 < num_steps:
                    weights[step, slice_index] -= (
                        off_diagonal[step + 1, slice_index] * weights[step + 1, slice_index]
                    )
                weights[step, slice_index] /= pivots[step]
            for step in range(num_steps):
                covariance += weights[step, slice_index] * overlap[step, slice_index]
                for other in range(num_steps):
                    variance += (
                        weights[step, slice_index]
                        * weights[other, slice_index]
                        * gram[slice_index, step, other]
                    )
        explained = 2 * covariance - variance
        if explained > best + 1e-6:
            best, best_weights = explained, weights
    return best, best_weights
