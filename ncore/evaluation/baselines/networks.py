"""The MLP and GCN baselines. They always train on the CPU."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import scipy.sparse as sp
import torch
from torch import Tensor
from torch.nn.functional import cross_entropy

from ncore.core.features import to_compact_csr
from ncore.core.graph import Graph
from ncore.core.metrics import softmax
from ncore.evaluation.baselines.inputs import (
    build_gcn_adjacency,
    build_gcn_inputs,
    build_mlp_inputs,
    select_holdout_mask,
)
from ncore.nn.adam import AveragingAdam
from ncore.nn.backend import RandomSource, TorchSparseMatrix, limit_torch_threads
from ncore.nn.training import History, Schedule, train_with_early_stopping
from ncore.runtime.progress import Progress, scale_progress

HIDDEN_SIZE = 64
DROPOUT = 0.5
LEARNING_RATE = 0.01
WEIGHT_DECAYS = (5e-4, 5e-3)
FULL_BATCH = Schedule(max_steps=200, steps_per_epoch=5, early_stopping_epochs=6)
MINI_BATCH = Schedule(
    max_steps=200, steps_per_epoch=10, early_stopping_epochs=3, min_relative_improvement=0.005
)
MAX_FULL_BATCH_SIZE = 2048  # training nodes; a judgement call that bounds the time of a step
_MLP_BATCH, _GCN_BATCH = 512, 256
_AVERAGED_STEPS = 10
_FINE_TUNING_STEPS = 40  # on all training nodes, after tuning with mini-batches
_CPU = torch.device("cpu")


class _NodeBatch(NamedTuple):
    """The part of the graph that the outputs of a batch of nodes depend on."""

    inputs: list[TorchSparseMatrix]  # their product is the first layer's input, in the rows that are needed
    aggregator: TorchSparseMatrix | None  # from those rows to the batch's nodes
    labels: Tensor


def _build_batch(graph: Graph, convolve: bool, nodes: np.ndarray, labels: np.ndarray) -> _NodeBatch:
    *leading_factors, last_factor = graph.derived(build_gcn_inputs if convolve else build_mlp_inputs)
    input_rows, aggregator = nodes, None
    if convolve:
        edges = graph.derived(build_gcn_adjacency)[nodes]
        input_rows, columns = np.unique(edges.indices, return_inverse=True)
        aggregator = TorchSparseMatrix(
            to_compact_csr(sp.csr_array((edges.data, columns, edges.indptr))), _CPU
        )
    inputs = [
        *(TorchSparseMatrix(matrix, _CPU) for matrix in leading_factors),
        TorchSparseMatrix(last_factor, _CPU, rows=input_rows.astype(np.int32)),
    ]
    return _NodeBatch(inputs, aggregator, torch.tensor(labels))


def _compute_logits(
    weights: Sequence[Tensor], batch: _NodeBatch, random_source: RandomSource | None = None
) -> Tensor:
    hidden, first_bias, second_weights, second_bias = weights
    for matrix in batch.inputs:
        hidden = matrix @ hidden
    hidden = (hidden + first_bias).relu_()
    if random_source:
        hidden = hidden * random_source.sample_dropout_mask(hidden, DROPOUT)
    output = hidden @ second_weights
    return (batch.aggregator @ output if batch.aggregator else output) + second_bias


def _train_weights(
    class_count: int,
    batches: Sequence[_NodeBatch],
    holdout_batch: _NodeBatch | None,
    weight_decay: float,
    schedule: Schedule,
    progress: Progress,
    initial_weights: Sequence[Tensor] = (),
) -> tuple[list[Tensor], History]:
    """Train on `batches` in rotation, from `initial_weights` if given, stopping early on `holdout_batch`."""
    random_source, weights = RandomSource(0, _CPU), []
    for inputs, outputs in ((batches[0].inputs[0].matrix.shape[1], HIDDEN_SIZE), (HIDDEN_SIZE, class_count)):
        weights += [
            random_source.sample_uniform(np.sqrt(6 / (inputs + outputs)), inputs, outputs),
            torch.zeros(outputs),
        ]
    weights = [weight.clone() for weight in initial_weights] or weights
    window = _AVERAGED_STEPS if len(batches) > 1 else 1
    optimiser = AveragingAdam(
        [weight.requires_grad_() for weight in weights], LEARNING_RATE, weight_decay, window
    )
    averages = optimiser.averages

    def compute_step_loss(step: int) -> Tensor:
        batch = batches[step % len(batches)]
        return cross_entropy(_compute_logits(weights, batch, random_source), batch.labels)

    holdout_loss = (
        (lambda: float(cross_entropy(_compute_logits(averages, holdout_batch), holdout_batch.labels)))
        if holdout_batch
        else None
    )
    return averages, train_with_early_stopping(
        averages, optimiser, compute_step_loss, holdout_loss, schedule, progress
    )


@limit_torch_threads()
def train_network(
    graph: Graph, train: np.ndarray, labels: np.ndarray, progress: Progress, *, convolve: bool
) -> np.ndarray:
    """Select the weight decay and the step count on a hold-out, then train on all training nodes.

    In full-batch training each stage starts from new weights. With mini-batches it continues from the best
    weights so far.
    """
    is_full_batch = len(train) <= MAX_FULL_BATCH_SIZE
    schedule, class_count = FULL_BATCH if is_full_batch else MINI_BATCH, len(graph.classes)
    batch_size = len(train) if is_full_batch else _GCN_BATCH if convolve else _MLP_BATCH

    def build_batches(rows: np.ndarray) -> list[_NodeBatch]:
        parts = np.array_split(np.random.default_rng(0).permutation(rows), max(len(rows) // batch_size, 1))
        parts = [np.sort(part) for part in parts[: schedule.max_steps]]
        return [_build_batch(graph, convolve, train[part], labels[part]) for part in parts]

    holdout_mask, best_decay, steps = (
        select_holdout_mask(graph, train, labels),
        WEIGHT_DECAYS[0],
        schedule.max_steps,
    )
    stage_count = len(WEIGHT_DECAYS) + 1
    stage_progresses = [
        scale_progress(progress, stage / stage_count, (stage + 1) / stage_count)
        for stage in range(stage_count)
    ]
    all_batches, best_loss = build_batches(np.arange(len(train))), np.inf
    initial_weights: list[Tensor] = []
    if holdout_mask.any():
        parts = (
            build_batches(np.flatnonzero(~holdout_mask)),
            _build_batch(graph, convolve, train[holdout_mask], labels[holdout_mask]),
        )
        for weight_decay, stage_progress in zip(WEIGHT_DECAYS, stage_progresses, strict=False):
            weights, history = _train_weights(
                class_count, *parts, weight_decay, schedule, stage_progress, initial_weights
            )
            if min(history.holdout_losses) < best_loss:
                best_loss, best_decay, initial_weights = (
                    min(history.holdout_losses),
                    weight_decay,
                    [] if is_full_batch else weights,
                )
                steps = (
                    max(history.best_epoch, 1) * schedule.steps_per_epoch
                    if is_full_batch
                    else _FINE_TUNING_STEPS
                )
    weights, _ = _train_weights(
        class_count,
        all_batches,
        None,
        best_decay,
        replace(schedule, max_steps=steps),
        stage_progresses[-1],
        initial_weights,
    )
    full_batch = _build_batch(graph, convolve, np.arange(graph.num_nodes), graph.labels)
    return softmax(_compute_logits(weights, full_batch).double().numpy())
