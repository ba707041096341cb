"""Out-of-fold stacking: fit one weight per view on the training nodes' out-of-fold scores."""

from collections.abc import Mapping

import numpy as np

from ncore.core.splits import FOLD_COUNT
from ncore.nodes.scorers.evidence.slices import NUM_SLICES, SlicedLabels
from ncore.numerics.encoding import sample_nodes
from ncore.numerics.stacking import (
    MAX_STACKING_ROWS,
    TOLERANCE,
    StackingData,
    StackingWeights,
    fit_stacking_weights,
)

# The limits below are judgement calls.
UNSEEN_CLASS_SCORE = -30.0  # the log-odds of a class without training labels
_MIN_SHRINKAGE_FACTOR = 0.25  # calibration multiplies the weights by at least this
_MAX_CROSS_FIT_ROWS_PER_PARAMETER = 200  # with more rows, overfitting is negligible
_MIN_SCALE = 1e-3  # a view with a smaller RMS counts as constant
_COARSE_TOLERANCE = 0.5  # in total log-likelihood


class Stacker:
    """Fits view weights in two stages: for the initial beliefs, then for the final scores.

    Internally, views have unit RMS and only the seen classes. Results are in the caller's units and classes.
    """

    def __init__(self, train_labels: SlicedLabels, keys: np.ndarray) -> None:
        self.train_labels = train_labels
        # The out-of-fold score of a class's only node comes from a model without that class.
        usable = np.flatnonzero(train_labels.class_counts[train_labels.labels] > 1)
        usable = usable[sample_nodes(keys[train_labels.nodes[usable]], MAX_STACKING_ROWS)]
        usable = usable[np.argsort(keys[train_labels.nodes[usable]])]  # makes sums independent of row order
        self.nodes, self.folds = train_labels.nodes[usable], train_labels.folds[usable]
        self.targets = (train_labels.seen_classes[:, None] == train_labels.labels[usable]).astype(np.float32)
        self.views: dict[str, np.ndarray] = {}  # [seen classes, rows], scaled
        self.scales: dict[str, float] = {}
        self.prior_weights: dict[str, float] = {}
        self.warm_start: dict[str, float] = {}

    def add_view(self, name: str, scores: np.ndarray, prior_weight: float) -> None:
        """Add a view from its `scores` [all nodes, classes]."""
        # A view may be near 0 on the training rows and large elsewhere, so its scale uses both.
        mean_square = _compute_mean_square(scores, len(scores) * len(self.train_labels.seen_classes))
        self.add_view_rows(name, scores.take(self.nodes, 0), prior_weight, mean_square)

    def add_view_rows(
        self, name: str, scores: np.ndarray, prior_weight: float = 0.0, mean_square: float = 0.0
    ) -> None:
        """Add a view from its `scores` [rows, classes] on `self.nodes`."""
        view = scores.T[self.train_labels.seen_classes]
        scale = max(float(np.sqrt(max(_compute_mean_square(view, view.size), mean_square))), _MIN_SCALE)
        self.views[name], self.scales[name] = (view / scale).astype(np.float32), scale
        self.prior_weights[name] = prior_weight * (scale > _MIN_SCALE)

    def fit_screening_weights(self) -> dict[str, float]:
        """Fit coarse scaled weights, keep them as a warm start, and remove all views."""
        names = list(self.views)
        self.warm_start = dict(
            zip(names, self._fit_view_weights(names, _COARSE_TOLERANCE).weights.tolist(), strict=True)
        )
        for mapping in (self.views, self.scales, self.prior_weights):
            mapping.clear()
        return self.warm_start

    def fit_initial_weights(self) -> tuple[dict[str, float], np.ndarray]:
        """Return the weights of the current views and the bias [classes], for the initial beliefs."""
        names = list(self.views)
        self.initial_fit = self._fit_view_weights(names, TOLERANCE)
        weights = self.initial_fit.weights / self._get_scales(names)
        return dict(zip(names, weights.tolist(), strict=True)), self._extract_bias(self.initial_fit)

    def fit_final_weights(
        self, neighbour_beliefs: np.ndarray, fixed_weights: Mapping[str, float] | None
    ) -> tuple[dict[str, np.ndarray], np.ndarray, np.ndarray]:
        """Fit the views together with one matrix per route of `neighbour_beliefs` [rows, routes, classes].

        Returns each view's weights [slices], the bias [slices, classes] and the matrices [slices, routes,
        classes, classes].
        """
        names, freeze_weights = list(self.views), fixed_weights is not None
        data = self._build_data(names, neighbour_beliefs)
        scales = self._get_scales(names)
        start = np.pad(self.initial_fit.weights, (0, len(names) - len(self.initial_fit.weights)))
        if fixed_weights is not None:
            start = np.array([fixed_weights.get(name, 0.0) for name in names]) * scales
        matrix = np.hstack(
            [
                np.zeros((len(self.train_labels.seen_classes), len(data.covariates) - 1)),
                self.initial_fit.matrix,
            ]
        )
        full_fit = fit_stacking_weights(
            data, StackingWeights(start, matrix), tune_penalty=True, freeze_weights=freeze_weights
        )
        solutions = _cross_fit_weights(data, self.folds, full_fit, freeze_weights)
        weights = np.stack([solution.weights for solution in solutions], 1) / scales[:, None]
        return (
            dict(zip(names, weights, strict=True)),
            np.stack([self._extract_bias(solution) for solution in solutions]),
            np.stack([self._extract_matrices(solution) for solution in solutions]),
        )

    def predict_out_of_fold(
        self, names: list[str], neighbour_beliefs: np.ndarray | None = None
    ) -> np.ndarray:
        """Return cross-validated scores [rows, classes] from a stack of only the views in `names`."""
        data, seen = self._build_data(names, neighbour_beliefs), self.train_labels.seen_classes
        start = StackingWeights(data.prior_weights, np.zeros((len(seen), len(data.covariates))))
        full_fit = fit_stacking_weights(data, start, tune_penalty=neighbour_beliefs is not None)
        scores = np.full((len(self.nodes), self.train_labels.num_classes), UNSEEN_CLASS_SCORE)
        for fold, solution in enumerate(_cross_fit_weights(data, self.folds, full_fit, False)[:FOLD_COUNT]):
            mask = self.folds == fold
            parameters = np.concatenate([solution.weights, solution.matrix.ravel()])
            scores[np.ix_(mask, seen)] = data.select_rows(mask).compute_scores(parameters).T + data.log_prior
        return scores

    def _fit_view_weights(self, names: list[str], tolerance: float) -> StackingWeights:
        start = np.array([self.warm_start.get(name, self.prior_weights[name]) for name in names])
        return fit_stacking_weights(
            self._build_data(names),
            StackingWeights(start, np.zeros((len(self.train_labels.seen_classes), 1))),
            tolerance=tolerance,
        )

    def _get_scales(self, names: list[str]) -> np.ndarray:
        return np.array([self.scales[name] for name in names])

    def _build_data(self, names: list[str], neighbour_beliefs: np.ndarray | None = None) -> StackingData:
        seen = self.train_labels.seen_classes
        covariates = (
            [] if neighbour_beliefs is None else [part[seen] for part in neighbour_beliefs.transpose(1, 2, 0)]
        )
        return StackingData(
            np.array([self.views[name] for name in names], np.float32).reshape(
                len(names), *self.targets.shape
            ),
            np.vstack([*covariates, np.ones((1, len(self.nodes)), np.float32)]),
            self.targets,
            np.log(self.train_labels.prior[seen]),
            np.array([self.prior_weights[name] for name in names]),
        )

    def _extract_bias(self, solution: StackingWeights) -> np.ndarray:
        seen = self.train_labels.seen_classes
        bias = np.full(self.train_labels.num_classes, UNSEEN_CLASS_SCORE)
        bias[seen] = np.log(self.train_labels.prior[seen]) + solution.matrix[:, -1]
        return bias

    def _extract_matrices(self, solution: StackingWeights) -> np.ndarray:
        seen, num_classes = self.train_labels.seen_classes, self.train_labels.num_classes
        seen_matrices = solution.matrix[:, :-1].T.reshape(-1, len(seen), len(seen))
        matrices = np.zeros((len(seen_matrices), num_classes, num_classes))
        matrices[:, seen[:, None], seen] = seen_matrices
        return matrices


def _cross_fit_weights(
    data: StackingData, folds: np.ndarray, full_fit: StackingWeights, freeze_weights: bool
) -> list[StackingWeights]:
    """Return a solution per slice. Fold k's is fitted without fold k, so its scores are unbiased."""
    if len(folds) > _MAX_CROSS_FIT_ROWS_PER_PARAMETER * (full_fit.weights.size + full_fit.matrix.size):
        return [full_fit] * NUM_SLICES
    solutions = [
        fit_stacking_weights(
            data.select_rows(folds != fold),
            full_fit,
            freeze_weights=freeze_weights,
            tolerance=_COARSE_TOLERANCE,
        )
        for fold in range(FOLD_COUNT)
    ]
    return (
        [*solutions, full_fit] if freeze_weights else _calibrate_weights(data, folds, [*solutions, full_fit])
    )


def _calibrate_weights(
    data: StackingData, folds: np.ndarray, solutions: list[StackingWeights]
) -> list[StackingWeights]:
    """Shrink all solutions by one temperature, fitted on their out-of-fold scores."""
    out_of_fold = np.zeros_like(data.targets)
    for fold, solution in enumerate(solutions[:FOLD_COUNT]):
        without_bias = np.hstack([solution.matrix[:, :-1], np.zeros((len(solution.matrix), 1))])
        out_of_fold += data.compute_scores(np.concatenate([solution.weights, without_bias.ravel()])) * (
            folds == fold
        )
    calibration_data = StackingData(
        out_of_fold[None], data.covariates[-1:], data.targets, data.log_prior, np.ones(1)
    )
    solution = fit_stacking_weights(
        calibration_data, StackingWeights(calibration_data.prior_weights, solutions[-1].matrix[:, -1:])
    )
    shrinkage = float(np.clip(solution.weights[0], _MIN_SHRINKAGE_FACTOR, 1))
    return [
        StackingWeights(shrinkage * fold_fit.weights, shrinkage * fold_fit.matrix) for fold_fit in solutions
    ]


def _compute_mean_square(values: np.ndarray, count: int) -> float:
    return float(np.square(values).sum(dtype=np.float64)) / max(count, 1)
