"""Stacking by L2-penalised multinomial logistic regression, with a non-negative weight per view.

    scores = log prior + Σ weight × view + matrix @ covariates

A view is the out-of-fold output of one base model. Rows are the last axis of every array, so that sums over
classes read contiguous memory. A parameter vector is the weights, then the flattened matrix.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

type _LinearMap = Callable[[np.ndarray], np.ndarray]

# The penalties and limits below are judgement calls.
WEIGHT_PENALTY = 2.0  # L2, toward the prior weights
BIAS_PENALTY = 3.0  # L2, toward 0
MATRIX_PENALTY = 3.0  # the initial value and prior mean of the tuned L2 penalty
_HYPERPRIOR_STRENGTH = 4.0  # pseudo-parameters that pull the tuned penalty toward MATRIX_PENALTY
MAX_STACKING_ROWS = 60_000  # callers subsample to this many rows
TOLERANCE = 0.05  # in total log-likelihood
_MAX_HESSIAN_ROWS = 2000
_CG_TOLERANCE = 0.01  # relative squared residual at which conjugate gradient stops
_MAX_NEWTON_STEPS = 40
_MAX_CG_STEPS = 30


@dataclass(frozen=True, eq=False)
class StackingWeights:
    weights: np.ndarray  # [views]
    matrix: np.ndarray  # [classes, covariates]; the last column is the bias
    penalty: float = MATRIX_PENALTY
    hessian: _ApproximateHessian | None = None  # at this solution; preconditions a warm start


@dataclass(frozen=True, eq=False)
class StackingData:
    """Out-of-fold predictions and their targets. Each view is scaled to about unit RMS."""

    views: np.ndarray  # [views, classes, rows]
    covariates: np.ndarray  # [covariates, rows]; the last is all ones
    targets: np.ndarray  # [classes, rows], one-hot
    log_prior: np.ndarray  # [classes]
    prior_weights: np.ndarray  # [views]: the centre of the L2 penalty

    def select_rows(self, mask: np.ndarray) -> StackingData:
        views, covariates, targets = (
            part.compress(mask, -1) for part in (self.views, self.covariates, self.targets)
        )
        return replace(self, views=views, covariates=covariates, targets=targets)

    def compute_scores(self, parameters: np.ndarray) -> np.ndarray:
        """Return the scores [classes, rows], without the log prior."""
        num_views, (num_classes, num_rows) = len(self.views), self.targets.shape
        parameters = parameters.astype(self.views.dtype)
        scores = parameters[num_views:].reshape(num_classes, -1) @ self.covariates
        scores += (parameters[:num_views] @ self.views.reshape(num_views, num_classes * num_rows)).reshape(
            num_classes, num_rows
        )
        return scores

    def compute_gradient(self, errors: np.ndarray) -> np.ndarray:
        """Apply the transpose of `compute_scores` to `errors` [classes, rows]."""
        view_gradient = self.views.reshape(len(self.views), errors.size) @ errors.ravel()
        return np.concatenate([view_gradient, (errors @ self.covariates.T).ravel()], dtype=np.float64)

    def compute_loss(self, parameters: np.ndarray) -> tuple[float, np.ndarray]:
        """Return the negative log-likelihood and the probabilities [classes, rows]."""
        scores = self.compute_scores(parameters)
        scores += self.log_prior[:, None].astype(scores.dtype)
        scores -= scores.max(0)
        probabilities = np.exp(np.maximum(scores, -30))
        totals = probabilities.sum(0)
        probabilities /= totals
        return float((np.log(totals) - (scores * self.targets).sum(0)).sum(dtype=np.float64)), probabilities


def fit_stacking_weights(
    data: StackingData,
    initial: StackingWeights,
    *,
    tune_penalty: bool = False,
    freeze_weights: bool = False,
    tolerance: float = TOLERANCE,
) -> StackingWeights:
    """Run projected Newton-CG from `initial` until the expected gain in log-likelihood is under `tolerance`.

    `tune_penalty` also fits the matrix penalty by marginal likelihood (MacKay's update). `freeze_weights`
    fits the matrix only.

    SciPy's L-BFGS-B, given the tuned penalty and stopped at the same loss, takes 2.2-3.3 times as long on
    Cora, Actor and Amazon Computers, which adds 10-26% to the scorer's whole fit.
    """
    if not data.targets.size:
        return initial
    num_views, shape = len(initial.weights), initial.matrix.shape
    parameters, penalty = np.concatenate([initial.weights, initial.matrix.ravel()]), initial.penalty
    prior_mean = np.concatenate([data.prior_weights, np.zeros(initial.matrix.size)])
    penalties = np.full(len(parameters), WEIGHT_PENALTY)
    loss, probabilities = data.compute_loss(parameters)
    hessian = initial.hessian
    for step in range(_MAX_NEWTON_STEPS):
        if hessian is None or step % 2 or (step and tune_penalty):  # otherwise reuse it: it changes slowly
            hessian = _ApproximateHessian(data, probabilities)
        penalty_converged = not tune_penalty
        if tune_penalty and step:
            updated = hessian.update_penalty(parameters[num_views:].reshape(shape), penalty)
            penalty_converged, penalty = abs(np.log(updated / penalty)) < 0.2, updated
        covariate_penalties = np.full(shape[1], penalty)
        covariate_penalties[-1] = BIAS_PENALTY
        penalties[num_views:].reshape(shape)[:] = covariate_penalties
        penalty_gradient = penalties * (parameters - prior_mean)
        gradient = data.compute_gradient(probabilities - data.targets) + penalty_gradient
        free = np.ones(len(parameters), bool)
        free[:num_views] = (
            False if freeze_weights else (parameters[:num_views] > 0) | (gradient[:num_views] < 0)
        )
        multiply_hessian = partial(_multiply_hessian, data, probabilities, penalties, free)
        precondition = hessian.build_preconditioner(covariate_penalties, free[:num_views])
        direction = _solve_conjugate_gradient(multiply_hessian, precondition, -gradient * free)
        expected_gain = -gradient @ direction / 2
        objective = loss + penalty_gradient @ (parameters - prior_mean) / 2
        for halvings in range(12):
            trial = parameters + direction / 2**halvings
            np.maximum(trial[:num_views], 0, out=trial[:num_views])
            trial_loss, trial_probabilities = data.compute_loss(trial)
            gain = objective - trial_loss - penalties @ (trial - prior_mean) ** 2 / 2
            if gain >= 0 or expected_gain < tolerance:
                break
        if gain > 0:
            parameters, loss, probabilities = trial, trial_loss, trial_probabilities
        # If the quadratic model was accurate, only the gain that the inexact solve missed remains.
        remaining_gain = min(expected_gain, _CG_TOLERANCE * expected_gain + abs(gain - expected_gain))
        if (remaining_gain < tolerance or gain <= 0) and (penalty_converged or step > 8):
            break
    return StackingWeights(parameters[:num_views], parameters[num_views:].reshape(shape), penalty, hessian)


def _multiply_hessian(
    data: StackingData, probabilities: np.ndarray, penalties: np.ndarray, free: np.ndarray, vector: np.ndarray
) -> np.ndarray:
    change = data.compute_scores(vector)
    change -= (probabilities * change).sum(0)  # these two lines apply the softmax Jacobian
    change *= probabilities
    return (data.compute_gradient(change) + penalties * vector) * free


class _ApproximateHessian:
    """A block-diagonal approximation of the loss Hessian on a subsample of rows, used as a preconditioner."""

    def __init__(self, data: StackingData, probabilities: np.ndarray) -> None:
        stride = -(-probabilities.shape[1] // _MAX_HESSIAN_ROWS)
        views, covariates, probabilities = (
            np.ascontiguousarray(part[..., ::stride]) for part in (data.views, data.covariates, probabilities)
        )
        centred = (views - np.einsum("vcr,cr->vr", views, probabilities)[:, None]) * np.sqrt(probabilities)
        flat = centred.reshape(len(views), probabilities.size)
        self.view_block = stride * (flat @ flat.T).astype(np.float64)
        # The matrix block is a Kronecker product of a class factor and a covariate factor (K-FAC).
        impurity = 1 - (probabilities * probabilities).sum(0)
        class_factor = (np.diag(probabilities.sum(1)) - probabilities @ probabilities.T) / (
            impurity.sum() + 1e-6
        )
        eigenvalues, self.class_eigenvectors = np.linalg.eigh(class_factor.astype(np.float64))
        self.class_eigenvalues = np.maximum(eigenvalues, 0)
        self.covariate_block = stride * ((covariates * impurity) @ covariates.T).astype(np.float64)

    def update_penalty(self, matrix: np.ndarray, penalty: float) -> float:
        """Return the matrix penalty after one MacKay update."""
        eigenvalues = np.outer(
            self.class_eigenvalues, np.maximum(np.linalg.eigvalsh(self.covariate_block[:-1, :-1]), 0)
        )
        effective_parameters = (eigenvalues / (eigenvalues + penalty)).sum()
        squares = (matrix[:, :-1] ** 2).sum()
        return float(
            (effective_parameters + _HYPERPRIOR_STRENGTH) / (squares + _HYPERPRIOR_STRENGTH / MATRIX_PENALTY)
        )

    def build_preconditioner(self, covariate_penalties: np.ndarray, free: np.ndarray) -> _LinearMap:
        """Return the inverse of the penalised Hessian. `free` [views] masks the weights that may change."""
        num_views, class_basis = len(free), self.class_eigenvectors
        view_block = self.view_block * np.outer(free, free) + WEIGHT_PENALTY * np.eye(num_views)
        view_inverse, scales = np.linalg.inv(view_block), covariate_penalties**-0.5
        eigenvalues, covariate_basis = np.linalg.eigh(self.covariate_block * np.outer(scales, scales))
        covariate_basis *= scales[:, None]
        divisors = np.outer(self.class_eigenvalues, np.maximum(eigenvalues, 0)) + 1

        def apply_inverse(vector: np.ndarray) -> np.ndarray:
            rotated = class_basis.T @ vector[num_views:].reshape(divisors.shape) @ covariate_basis / divisors
            matrix = class_basis @ rotated @ covariate_basis.T
            return np.concatenate([view_inverse @ vector[:num_views], matrix.ravel()])

        return apply_inverse


def _solve_conjugate_gradient(
    multiply: _LinearMap, precondition: _LinearMap, target: np.ndarray
) -> np.ndarray:
    """Solve multiply(x) = target inexactly by preconditioned conjugate gradient.

    With `scipy.sparse.linalg.cg`, the scorer's whole fit takes 6% longer on Texas and 9% longer on Cora.
    """
    solution, residual = np.zeros_like(target), target.copy()
    direction = precondition(residual)
    error = initial_error = residual @ direction
    for _ in range(_MAX_CG_STEPS):
        if error <= _CG_TOLERANCE * initial_error or error < 1e-9:
            break
        product = multiply(direction)
        step_size = error / (direction @ product)
        solution += step_size * direction
        residual -= step_size * product
        preconditioned = precondition(residual)
        error, previous_error = residual @ preconditioned, error
        direction = preconditioned + error / previous_error * direction
    return solution
