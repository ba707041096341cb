"""Training of the feature network, independent of the scorer. The copies for all folds train in one pass."""

from dataclasses import replace
from functools import cache

import numpy as np
import torch
from torch.nn import functional

from ncore.core.splits import FOLD_COUNT
from ncore.nn.adam import Adam
from ncore.nn.backend import RandomSource, TorchOperations, TorchSparseMatrix
from ncore.nn.training import History, Schedule, train_with_early_stopping
from ncore.nodes.refiner.feature_loss import FusedLoss
from ncore.nodes.refiner.networks import FeatureNetwork
from ncore.nodes.refiner.training_data import TrainingData, convert_to_numpy
from ncore.runtime.progress import Progress

HIDDEN_SIZE = 32
DROPOUT = 0.4
LEARNING_RATE = 0.02
WEIGHT_DECAY = 1e-4
SCHEDULE = Schedule(max_steps=500, steps_per_epoch=5, early_stopping_epochs=3, min_relative_improvement=0.003)
BATCH_SIZE = 1024
MAX_HOLDOUT_SIZE = 10_000  # nodes in the hold-out loss; a judgement call that bounds the time of an epoch


def train_feature_network(data: TrainingData, progress: Progress) -> tuple[FeatureNetwork, History]:
    feature_columns = data.inputs.get_feature_columns()
    width, batch_count = len(feature_columns), -(-len(data.nodes) // BATCH_SIZE)
    network = FeatureNetwork(
        data.create_parameter(width**-0.5, width, FOLD_COUNT * HIDDEN_SIZE),
        data.create_parameter(width**-0.5, FOLD_COUNT * HIDDEN_SIZE),
        data.create_parameter(0, FOLD_COUNT, data.class_count, HIDDEN_SIZE),
        data.create_parameter(0, FOLD_COUNT, data.class_count, 1),
    )

    def select_inputs(rows: np.ndarray | slice) -> TorchSparseMatrix:
        return data.to_operator(data.inputs.encode_nodes(data.nodes[rows]).matrix[:, feature_columns])

    @cache
    def build_batch(index: int) -> tuple[TorchSparseMatrix, torch.Tensor, torch.Tensor]:
        """Return the inputs, the labels and the folds."""
        part = slice(index, None, batch_count)
        return select_inputs(part), data.to_tensor(data.labels[part]), data.to_tensor(data.folds[part])

    def compute_step_loss(step: int) -> torch.Tensor:
        inputs, labels, folds = build_batch(step % batch_count)
        total = compute_training_loss(network, data.random_source, inputs, labels, folds)
        return total / ((FOLD_COUNT - 1) * len(labels))

    folds = data.folds[:MAX_HOLDOUT_SIZE]
    members = {fold: np.flatnonzero(folds == fold) for fold in np.unique(folds).tolist()}
    holdout_batches = [
        (fold, select_inputs(rows), data.to_tensor(data.labels[None, rows])) for fold, rows in members.items()
    ]

    def compute_holdout_loss() -> float:
        operations = TorchOperations(data.random_source)
        totals = (
            functional.cross_entropy(network.forward(operations, inputs, fold), labels, reduction="sum")
            for fold, inputs, labels in holdout_batches
        )
        return float(sum(totals)) / len(folds)

    weights = list(vars(network).values())
    optimiser = Adam(weights, LEARNING_RATE, WEIGHT_DECAY)
    description = "Training on own features"
    history = train_with_early_stopping(
        weights, optimiser, compute_step_loss, compute_holdout_loss, SCHEDULE, progress, description
    )
    trained, input_weights = (
        convert_to_numpy(network),
        np.zeros((data.column_count, FOLD_COUNT * HIDDEN_SIZE), np.float32),
    )
    input_weights[feature_columns] = trained.input_weights
    return replace(trained, input_weights=input_weights), history


def compute_training_loss(
    network: FeatureNetwork,
    random_source: RandomSource,
    inputs: TorchSparseMatrix,
    labels: torch.Tensor,
    folds: torch.Tensor,
) -> torch.Tensor:
    """Return the cross-entropy under dropout, summed over each node and each copy but that of its fold."""
    if inputs.use_kernels:
        input_weights, *weights = vars(network).values()
        product = inputs @ input_weights
        return FusedLoss.apply(
            product, *weights, random_source.sample_dropout_mask(product, DROPOUT), labels, folds
        )
    logits = network.forward(TorchOperations(random_source, DROPOUT), inputs)
    losses = functional.cross_entropy(logits, labels.expand(FOLD_COUNT, -1), reduction="none")
    return (losses * (folds != torch.arange(FOLD_COUNT, device=folds.device)[:, None])).sum()
