"""Cross-fitted gradient boosting of depth-2 trees."""

from dataclasses import dataclass
from functools import partial

import numpy as np

from ncore.core.metrics import softmax
from ncore.numerics.trees.bins import NUM_CODES
from ncore.numerics.trees.growing import BinnedRows, Trees, grow_trees
from ncore.numerics.trees.interactions import find_interactions
from ncore.runtime import threads
from ncore.runtime.progress import Progress, ignore_progress

# These limits are judgement calls.
_MAX_TREES = 600  # per fold
_MAX_INPUTS_PER_TREE = 24  # candidate inputs sampled for one tree
_SAMPLE_FRACTION, _MAX_SAMPLE_SIZE = 0.4, 2000  # rows on which one tree's splits are chosen
_EVALUATION_INTERVAL = 10  # trees between evaluations of the hold-out loss
_EARLY_STOPPING_EVALUATIONS = 3  # evaluations without improvement before boosting stops
_MIN_RELATIVE_GAIN = 6e-4  # decrease of the hold-out loss that counts as improvement


@dataclass(frozen=True)
class BoostingParameters:
    learning_rate: float
    feature_fraction: float  # of the inputs, sampled for each tree


def fit_boosters(
    codes: np.ndarray,
    categorical: np.ndarray,
    labels: np.ndarray,
    initial_scores: np.ndarray,
    folds: np.ndarray,
    parameters: BoostingParameters,
    seed: int = 0,
    progress: Progress = ignore_progress,
) -> dict[int, Trees]:
    """Return, for each fold, trees boosted without it from `initial_scores` [rows, classes].

    `codes` is uint8 [rows, inputs], `categorical` is bool [inputs], and `labels` and `folds` are [rows]. All
    folds keep the number of trees with the lowest out-of-fold loss.
    """
    (row_count, class_count), input_count = initial_scores.shape, codes.shape[1]
    initial_probabilities = softmax(initial_scores)
    rows = _build_rows(codes, categorical, labels, initial_probabilities)
    # Feature sampling depends on column order, so sort the columns by content.
    input_order = sorted(range(input_count), key=lambda column: codes[:500, column].tobytes())
    candidate_count = min(int(np.ceil(parameters.feature_fraction * input_count)), _MAX_INPUTS_PER_TREE)
    all_inputs, interaction_columns = (
        np.tile(np.array(columns, np.uint32), (_EVALUATION_INTERVAL, 1))
        for columns in (input_order, range(input_count, len(rows.categorical)))
    )
    split_classes = np.resize(np.arange(int(class_count == 2), class_count), _MAX_TREES)
    fold_ids = np.unique(folds).tolist()
    boosters = {fold: _allocate_trees(_MAX_TREES, class_count) for fold in fold_ids}
    probabilities = {fold: np.array(initial_probabilities.T, np.float32, order="C") for fold in fold_ids}
    generators = {fold: np.random.default_rng([seed, fold]) for fold in fold_ids}
    train_masks = {fold: (folds != fold).astype(np.float32) for fold in fold_ids}
    label_cells = np.ravel_multi_index((labels, np.arange(row_count)), (class_count, row_count))
    holdout_cells = {fold: label_cells[folds == fold] for fold in fold_ids}

    def compute_holdout_loss(fold: int) -> float:
        return -float(np.log(probabilities[fold].take(holdout_cells[fold])).sum(dtype=np.float64))

    def add_trees(indices: slice, fold: int) -> None:
        candidates = generators[fold].permuted(all_inputs, axis=1)[:, :candidate_count]
        grow_trees(
            rows,
            train_masks[fold],
            probabilities[fold],
            _select_trees(boosters[fold], indices),
            split_classes[indices],
            np.ascontiguousarray(np.hstack([candidates, interaction_columns])),
            generators[fold].random(_EVALUATION_INTERVAL),
            float(min(_SAMPLE_FRACTION * row_count, _MAX_SAMPLE_SIZE)),
            parameters.learning_rate,
        )

    losses, best_evaluation = [sum(map(compute_holdout_loss, fold_ids))], 0
    for start in range(0, _MAX_TREES, _EVALUATION_INTERVAL):
        progress(start / _MAX_TREES, "Boosting trees")
        threads.parallel_map(partial(add_trees, slice(start, start + _EVALUATION_INTERVAL)), fold_ids)
        losses.append(sum(map(compute_holdout_loss, fold_ids)))
        if losses[-1] < losses[best_evaluation] * (1 - _MIN_RELATIVE_GAIN):
            best_evaluation = len(losses) - 1
        if len(losses) - best_evaluation > _EARLY_STOPPING_EVALUATIONS:
            break
    best_trees = slice(np.argmin(losses) * _EVALUATION_INTERVAL)
    return {fold: _select_trees(trees, best_trees) for fold, trees in boosters.items()}


def _build_rows(
    codes: np.ndarray, categorical: np.ndarray, labels: np.ndarray, probabilities: np.ndarray
) -> BinnedRows:
    """Add a column for each interaction that predicts the errors of `probabilities` [rows, classes]."""
    targets = np.eye(probabilities.shape[1], dtype=np.float32)[labels]
    interactions = find_interactions(codes, categorical, targets - probabilities)
    trees, node_inputs = _allocate_trees(len(interactions), probabilities.shape[1]), [0, 1, 1]
    for inputs, sides, interaction in zip(trees.inputs, trees.sides, interactions, strict=True):
        inputs[:], sides[:] = np.take(interaction.inputs, node_inputs), interaction.split_masks[node_inputs]
    columns = np.vstack([codes.T, *(interaction.compute_agreement(codes) for interaction in interactions)])
    return BinnedRows(
        np.ascontiguousarray(columns.T),
        np.ascontiguousarray(columns),
        ((columns + 1) % NUM_CODES).max(1).astype(np.int64),
        np.pad(categorical, (0, len(interactions))),
        np.ascontiguousarray(targets.T),
        trees,
    )


def _allocate_trees(count: int, class_count: int) -> Trees:
    return Trees(
        np.zeros((count, 3), np.int64),
        np.zeros((count, 3, NUM_CODES), np.uint8),
        np.zeros((count, 4, class_count), np.float32),
    )


def _select_trees(trees: Trees, indices: slice) -> Trees:
    return Trees(*(array[indices] for array in trees))
