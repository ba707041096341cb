"""Detection of XOR-like interactions, which greedy trees miss because they have no main effects.

A split is a binary partition of one input's bin codes, as at a node of a tree.
"""

from dataclasses import dataclass

import numpy as np

from ncore.numerics.trees.bins import MISSING_CODE, NUM_CODES

# Limits on the cost of the search; judgement calls.
_MAX_ROWS, _MAX_SPLITS, _MAX_INTERACTIONS = 5000, 100, 12
_MAX_CATEGORY_SPLITS = 3  # per categorical input: its most frequent values, each against all others
_MIN_SQUARED_Z_SCORE = 25  # z = 5, a two-sided p-value below 1e-6


@dataclass(frozen=True, eq=False)
class Interaction:
    """A binary feature: whether the binary splits of two inputs agree."""

    inputs: tuple[int, int]
    split_masks: np.ndarray  # bool [2, NUM_CODES]: the codes on one side of each input's split

    def compute_agreement(self, codes: np.ndarray) -> np.ndarray:
        """Return the feature's value [rows] for `codes` [rows, inputs]."""
        first, second = (
            mask[codes[:, column]] for mask, column in zip(self.split_masks, self.inputs, strict=True)
        )
        return first == second


def find_interactions(codes: np.ndarray, categorical: np.ndarray, residuals: np.ndarray) -> list[Interaction]:
    """Return the pairs of splits whose product predicts `residuals` [rows, classes] better than either does.

    The statistic is a score test's squared z-score, maximised over classes. It must exceed
    _MIN_SQUARED_Z_SCORE.
    """
    codes, residuals = codes[:_MAX_ROWS], residuals[:_MAX_ROWS].astype(np.float32)
    inputs, split_masks = _list_binary_splits(codes, categorical)
    indicators = split_masks[np.arange(len(inputs)), codes[:, inputs]].astype(np.float32)
    indicators -= indicators.mean(0)
    squares = indicators**2
    pair_statistics, split_statistics = np.zeros((len(inputs), len(inputs))), np.zeros(len(inputs))
    # With two classes, one's residuals are the negatives of the other's, so the first class is skipped.
    for errors in (residuals - residuals.mean(0)).T[int(residuals.shape[1] == 2) :]:
        split_statistics = np.maximum(
            split_statistics, (errors @ indicators) ** 2 / (errors**2 @ squares + 1e-6)
        )
        variances = (squares.T * errors**2) @ squares + 1e-6
        pair_statistics = np.maximum(pair_statistics, ((indicators.T * errors) @ indicators) ** 2 / variances)
    thresholds = np.maximum(np.maximum.outer(split_statistics, split_statistics), _MIN_SQUARED_Z_SCORE)
    pairs = np.argwhere((pair_statistics > thresholds) & (inputs[:, None] < inputs))
    pairs = pairs[np.argsort(-pair_statistics[*pairs.T], kind="stable")[:_MAX_INTERACTIONS]]
    return [
        Interaction((int(inputs[first]), int(inputs[second])), split_masks[[first, second]])
        for first, second in pairs
    ]


def _list_binary_splits(codes: np.ndarray, categorical: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return candidate splits as input indices [splits] and code masks [splits, NUM_CODES].

    A numeric input is split at its median, and a categorical one on its most frequent values.
    """
    all_codes, splits = np.arange(NUM_CODES), []
    for column, is_category in enumerate(categorical[:_MAX_SPLITS]):
        counts = np.bincount(codes[:, column], minlength=NUM_CODES)
        if is_category:
            num_splits = min(_MAX_CATEGORY_SPLITS, int(np.count_nonzero(counts)) - 1)
            splits += [(column, all_codes == code) for code in range(num_splits)]
        else:
            median_code = np.abs(counts[:MISSING_CODE].cumsum() - len(codes) / 2).argmin()
            splits.append((column, all_codes <= median_code))
    splits = splits[:_MAX_SPLITS]
    masks = np.array([mask for _, mask in splits], bool).reshape(-1, NUM_CODES)
    return np.array([column for column, _ in splits], int), masks
