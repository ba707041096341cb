from dataclasses import replace

import numpy as np
import pytest
from scipy.optimize import minimize
from scipy.special import log_softmax

from ncore.numerics import stacking
from ncore.numerics.stacking import StackingData, StackingWeights, fit_stacking_weights

VIEWS, CLASSES, COVARIATES, ROWS = 4, 3, 4, 300


def make_problem(seed, covariate_signal=0.5):
    rng = np.random.default_rng(seed)
    targets = np.eye(CLASSES)[rng.integers(CLASSES, size=ROWS)].T
    views = rng.normal(size=(VIEWS, CLASSES, ROWS)) + np.array([1, 0.5, 0, -1])[:, None, None] * targets
    covariates = np.vstack(
        [rng.normal(size=targets.shape) + covariate_signal * np.roll(targets, 1, 0), np.ones(ROWS)]
    )
    parts = (part.astype(np.float32) for part in (views, covariates, targets))
    return StackingData(*parts, np.log([0.5, 0.3, 0.2]), np.full(VIEWS, 0.1))


def make_initial_weights():
    return StackingWeights(np.zeros(VIEWS), np.zeros((CLASSES, COVARIATES)))


@pytest.mark.parametrize("seed", range(3))
def test_optimum_matches_scipy(seed):
    data = make_problem(seed)
    penalties = np.array([stacking.MATRIX_PENALTY] * (COVARIATES - 1) + [stacking.BIAS_PENALTY])

    def compute_objective(parameters):
        weights, matrix = parameters[:VIEWS], parameters[VIEWS:].reshape(CLASSES, COVARIATES)
        scores = np.tensordot(weights, data.views, 1) + matrix @ data.covariates + data.log_prior[:, None]
        penalty = (
            stacking.WEIGHT_PENALTY * ((weights - data.prior_weights) ** 2).sum()
            + (penalties * matrix**2).sum()
        )
        return penalty / 2 - (log_softmax(scores, 0) * data.targets).sum()

    bounds = [(0, None)] * VIEWS + [(None, None)] * (CLASSES * COVARIATES)
    best = minimize(compute_objective, np.zeros(len(bounds)), bounds=bounds).x
    solution = fit_stacking_weights(data, make_initial_weights(), tolerance=1e-4)
    assert np.allclose(np.r_[solution.weights, solution.matrix.ravel()], best, atol=0.01)
    assert solution.weights[-1] == 0


def test_tuned_penalty_is_higher_for_noise_covariates():
    useless, useful = (
        fit_stacking_weights(make_problem(0, signal), make_initial_weights(), tune_penalty=True)
        for signal in (0, 3)
    )
    assert useless.penalty > 1.5 * useful.penalty


def test_frozen_weights_are_unchanged():
    solution = fit_stacking_weights(
        make_problem(0),
        replace(make_initial_weights(), weights=np.array([1, 2, 0, 3.0])),
        freeze_weights=True,
    )
    assert solution.weights.tolist() == [1, 2, 0, 3]
    assert np.abs(solution.matrix).max() > 0.1
