"""The refiner's two networks. Weights are torch tensors during training, and NumPy arrays afterwards."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from ncore.core.splits import FOLD_COUNT
from ncore.nn.arrays import Array, Operations, RowSelection
from ncore.nodes.refiner.inputs import NO_FOLD
from ncore.nodes.refiner.receptive_field import Hop


@dataclass(frozen=True, eq=False)
class FeatureNetwork:
    """A one-hidden-layer MLP on a node's own inputs, cross-fitted: copy k is not trained on fold k."""

    input_weights: np.ndarray  # [columns, copies × hidden]
    bias: np.ndarray  # [copies × hidden]
    output_weights: np.ndarray  # [copies, classes, hidden]
    output_bias: np.ndarray  # [copies, classes, 1]

    def __post_init__(self) -> None:
        (columns, _), (_, classes, hidden) = self.input_weights.shape, self.output_weights.shape
        width = FOLD_COUNT * hidden
        _check_shapes(
            self, (columns, width), (width,), (FOLD_COUNT, classes, hidden), (FOLD_COUNT, classes, 1)
        )

    def forward(self, operations: Operations, columns: Any, fold: int = NO_FOLD) -> Array:
        """Return logits [copies, classes, nodes] from the copy of `fold`, or from all copies for NO_FOLD."""
        hidden_size = self.output_weights.shape[2]
        copies = slice(0, FOLD_COUNT) if fold == NO_FOLD else slice(fold, fold + 1)
        units = slice(copies.start * hidden_size, copies.stop * hidden_size)
        hidden = operations.multiply_sparse(
            columns, self.input_weights if fold == NO_FOLD else self.input_weights[:, units]
        )
        hidden += self.bias[units]
        by_copy = operations.activate(hidden).reshape(len(hidden), -1, hidden_size).swapaxes(0, 1).mT
        return self.output_weights[copies] @ by_copy + self.output_bias[copies]


def compute_copy_weights(folds: np.ndarray) -> np.ndarray:
    """Return ensemble weights [copies, nodes]: one-hot on a labelled node's fold, else uniform."""
    return np.where(folds == NO_FOLD, 1 / FOLD_COUNT, folds == np.arange(FOLD_COUNT)[:, None]).astype(
        np.float32
    )


@dataclass(frozen=True, eq=False)
class GraphNetwork:
    """Residual GraphSAGE layers, with separate weights for a node and for its neighbours on each route.

    The inputs are features and training labels. Scores are excluded, because a neighbour's score depends on
    the node's own label.
    """

    input_weights: np.ndarray  # [columns, width]
    label_weights: np.ndarray  # [classes, width]
    bias: np.ndarray  # [width]
    self_weights: np.ndarray  # [layers, width, width]
    neighbour_weights: np.ndarray  # [layers, routes, width, width]
    layer_bias: np.ndarray  # [layers, width]
    output_weights: np.ndarray  # [width, classes]

    def __post_init__(self) -> None:
        (columns, width), (classes, _) = self.input_weights.shape, self.label_weights.shape
        depth, routes, _, _ = self.neighbour_weights.shape
        layers = (depth, width, width), (depth, routes, width, width), (depth, width)
        _check_shapes(self, (columns, width), (classes, width), (width,), *layers, (width, classes))

    @property
    def depth(self) -> int:
        return len(self.self_weights)

    def embed_columns(self, operations: Operations, columns: Any) -> Array:
        """Return the label-independent part of the initial state, which all folds share."""
        embedded = operations.multiply_sparse(columns, self.input_weights)
        embedded += self.bias
        return embedded

    def forward(
        self, operations: Operations, embedded: Array, visible_labels: Any, hops: Sequence[Hop]
    ) -> Array:
        """Return logits [rows of the last hop, classes]. `visible_labels` is a sparse one-hot matrix."""
        state = operations.multiply_sparse(visible_labels, self.label_weights)
        state += embedded
        for hop, *weights in zip(
            hops, self.self_weights, self.neighbour_weights, self.layer_bias, strict=True
        ):
            normalised = operations.layer_norm(state)
            state = operations.map_row_batches(
                partial(_apply_layer, operations, state, normalised, hop, *weights), hop.rows
            )
        return operations.layer_norm(state) @ self.output_weights


def _apply_layer(
    operations: Operations,
    state: Array,
    normalised: Array,
    hop: Hop,
    self_weights: Array,
    neighbour_weights: Array,
    bias: Array,
    rows: RowSelection,
) -> Array:
    total = operations.take_rows(normalised, rows) @ self_weights
    total += bias
    for aggregator, weights in zip(hop.aggregators, neighbour_weights, strict=True):
        total += operations.multiply_sparse(aggregator, normalised, rows) @ weights
    return operations.take_rows(state, rows) + operations.activate(total)


def _check_shapes(network: object, *shapes: tuple[int, ...]) -> None:
    for (name, weights), shape in zip(vars(network).items(), shapes, strict=True):
        if tuple(weights.shape) != shape or 0 in shape:
            raise ValueError(
                f"the refiner's {name} has shape {tuple(weights.shape)}, expected non-empty {shape}"
            )
        if isinstance(weights, np.ndarray) and weights.dtype != np.float32:
            raise ValueError(f"the refiner's {name} holds {weights.dtype}, not float32")
