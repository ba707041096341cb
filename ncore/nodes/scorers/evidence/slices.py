"""The training labels in each cross-validation slice.

Every term is computed NUM_SLICES times at once, as column groups of one block: slice k hides the labels of
fold k, and the last slice hides none. A training node is scored in its fold's slice, and any other node in
the last.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
from numba import njit

from ncore.core.arrays import scatter_values
from ncore.nodes.scorers.base import FULL_SLICE, FoldedLabels
from ncore.numerics.kernels.blocks import get_padded_width

NUM_SLICES = FULL_SLICE + 1


@dataclass(frozen=True, eq=False)
class SlicedLabels(FoldedLabels):
    num_nodes: int
    class_counts: np.ndarray  # [classes], in the labels that the scorer was fitted on
    label_overrides: Mapping[int, int] = field(default_factory=dict)  # what-if labels, visible in every slice

    @classmethod
    def from_folded(
        cls, train_labels: FoldedLabels, num_nodes: int, class_counts: np.ndarray
    ) -> SlicedLabels:
        return cls(
            train_labels.nodes.astype(np.int32),
            train_labels.labels,
            train_labels.folds,
            num_nodes,
            class_counts,
        )

    @property
    def num_classes(self) -> int:
        return len(self.class_counts)

    @property
    def block_width(self) -> int:
        """The padded width of a block with the contrasts of every slice."""
        return get_padded_width(NUM_SLICES * len(self.contrasts))

    @cached_property
    def seen_classes(self) -> np.ndarray:
        """The classes with a training label. Other classes are excluded from every fit."""
        return np.flatnonzero(self.class_counts)

    @cached_property
    def prior(self) -> np.ndarray:
        return np.where(self.class_counts, self.class_counts + 1, 0) / (
            self.class_counts.sum() + len(self.seen_classes)
        )

    @cached_property
    def contrasts(self) -> np.ndarray:
        """Helmert contrasts [seen classes − 1, classes]: an orthonormal basis of the scores that sum to 0."""
        size = len(self.seen_classes)
        basis = np.zeros((max(size - 1, 1), self.num_classes))
        for row in range(1, size):
            basis[row - 1, self.seen_classes[: row + 1]] = np.r_[np.ones(row), -row] / np.sqrt(
                row * (row + 1)
            )
        return basis

    @cached_property
    def label_contrasts(self) -> np.ndarray:
        """[classes, contrasts]: each one-hot label minus the prior, in contrasts."""
        return (np.eye(self.num_classes) - self.prior) @ self.contrasts.T

    @cached_property
    def node_slices(self) -> np.ndarray:
        """[nodes]: the slice in which each node is scored."""
        return scatter_values(self.num_nodes, self.nodes, self.folds, np.int64, FULL_SLICE)

    @cached_property
    def visible_labels(self) -> np.ndarray:
        """[nodes, slices]: the label that each slice may read, or -1."""
        labels = np.full((self.num_nodes, NUM_SLICES), -1, np.int16)
        labels[self.nodes] = self.labels[:, None]
        labels[self.nodes, self.folds] = -1
        for node, label in self.label_overrides.items():
            labels[node] = label
        return labels

    def gather_slices(self, block: np.ndarray, size: int) -> np.ndarray:
        """Return [nodes, size]: each node's own slice of a block with `size` columns per slice."""
        return _gather_slices(block, self.node_slices, size)

    def gather_scores(self, block: np.ndarray) -> np.ndarray:
        """Return [nodes, classes]: each node's own slice of a block of contrasts, as scores."""
        return self.gather_slices(block, len(self.contrasts)) @ self.contrasts.astype(np.float32)


@njit(cache=True, nogil=True)
def _gather_slices(block: np.ndarray, slices: np.ndarray, size: int) -> np.ndarray:
    """The kernel of `gather_slices`, 2-5 times as fast as NumPy indexing."""
    result = np.empty((len(block), size), np.float32)
    for node in range(len(block)):
        for column in range(size):
            result[node, column] = block[node, slices[node] * size + column]
    return result


def reshape_by_slice(block: np.ndarray, size: int) -> np.ndarray:
    """Return a view [rows, slices, size] of `block`, without its padding."""
    return block[:, : NUM_SLICES * size].reshape(len(block), NUM_SLICES, size)


def multiply_by_slice(rows: np.ndarray, matrices: np.ndarray, slices: np.ndarray) -> np.ndarray:
    """Multiply each of `rows` [rows, inputs] by its slice of `matrices` [slices, inputs, outputs]."""
    products = np.empty((len(rows), matrices.shape[2]))
    for slice_index, matrix in enumerate(matrices):
        indices = np.flatnonzero(slices == slice_index)
        products[indices] = rows.take(indices, 0) @ matrix
    return products
