"""Training of the graph network as a residual on top of a prior.

Each step masks some training labels and learns to predict them. One fold is masked in every step, and its
loss decides early stopping.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import scipy.sparse as sp
import torch
from torch.nn import functional

from ncore.core.arrays import scatter_values
from ncore.core.features import to_compact_csr
from ncore.nn.adam import AveragingAdam
from ncore.nn.backend import TorchOperations, TorchSparseMatrix
from ncore.nn.training import History, Schedule, train_with_early_stopping
from ncore.nodes.refiner.inputs import encode_one_hot
from ncore.nodes.refiner.networks import GraphNetwork
from ncore.nodes.refiner.receptive_field import Hop, build_full_graph_hops, build_receptive_field
from ncore.nodes.refiner.training_data import TrainingData, convert_to_numpy
from ncore.numerics.kernels.operators import build_mean_operator
from ncore.runtime.progress import Progress

HIDDEN_SIZE = 32
LEARNING_RATE = 0.01
WEIGHT_DECAY = 0.01
MASKED_LABEL_FRACTION = 0.5  # of the labels outside the hold-out, at each step
FAN_OUT = 10  # neighbours sampled on each of up to two routes; more routes divide 2 × FAN_OUT among them
AVERAGING_WINDOW = 7  # steps in the moving average of the weights, which is what is evaluated and kept
# The limits below are judgement calls that trade training time against accuracy.
MIN_EPOCHS_WITH_SHRINKAGE = 30  # the loss plateaus while the network relearns what shrinkage removed
MAX_FULL_GRAPH_NODES = 40_000  # a larger graph is trained on sampled neighbourhoods
BATCH_SIZE = 512  # with neighbour sampling
MAX_HOLDOUT_SIZE = 4096  # with neighbour sampling


@dataclass(frozen=True)
class Architecture:
    depth: int
    dropout: float
    schedule: Schedule


@dataclass(frozen=True, eq=False)
class TrainedGraphNetwork:
    """A trained graph network, whose logits are `prior_weight` × the prior + `bias` + its output."""

    network: GraphNetwork
    prior_weight: float
    bias: np.ndarray
    history: History
    gains: np.ndarray  # in log-likelihood over the prior, on each held-out node
    prior_loss: float  # on those nodes


@dataclass(frozen=True, eq=False)
class _Subgraph:
    nodes: np.ndarray
    columns: TorchSparseMatrix
    hops: Sequence[Hop]


def uses_neighbour_sampling(data: TrainingData) -> bool:
    return data.inputs.graph.num_nodes > MAX_FULL_GRAPH_NODES


def train_graph_network(
    data: TrainingData, prior: np.ndarray, shrinkage: float, architecture: Architecture, progress: Progress
) -> TrainedGraphNetwork:
    """Learn a residual on `prior`, the out-of-fold logits of the training nodes.

    If the prior includes boosted trees, its residuals are mostly noise, which the network would fit first. So
    the prior is moved a fraction `shrinkage` of the way to the log class frequencies. The hold-out then
    selects between the result alone and its average with the unshrunk prior.
    """
    class_logits = np.log(np.bincount(data.labels), dtype=np.float32)
    class_logits -= class_logits.mean()
    shrunk_prior, blends = prior + shrinkage * (class_logits - prior), (1.0, 0.5) if shrinkage else (1.0,)
    sampled = uses_neighbour_sampling(data)
    loader = (_NeighbourSampler if sampled else _FullGraphLoader)(data, architecture.depth)
    is_holdout = data.folds == data.holdout_fold
    holdout_rows, train_rows = np.flatnonzero(is_holdout), np.flatnonzero(~is_holdout)
    node_labels = scatter_values(data.inputs.graph.num_nodes, data.nodes[train_rows], data.labels[train_rows])

    def compute_logits(
        network: GraphNetwork, rows: np.ndarray, subgraph: _Subgraph, dropout: float
    ) -> torch.Tensor:
        operations, visible_labels = TorchOperations(data.random_source, dropout), node_labels.copy()
        visible_labels[data.nodes[rows]] = -1
        embedded = network.embed_columns(operations, subgraph.columns)
        labels = data.to_operator(encode_one_hot(visible_labels[subgraph.nodes], data.class_count))
        return network.forward(operations, embedded, labels, subgraph.hops) + data.to_tensor(
            shrunk_prior[rows]
        )

    def compute_losses(scores: torch.Tensor, rows: np.ndarray) -> torch.Tensor:
        targets = data.to_tensor(data.labels[rows])  # transposed, as softmax over a short last axis is slow
        return functional.cross_entropy(scores.T[None], targets[None], reduction="none")[0]

    network = _initialise_network(data, architecture.depth)
    optimiser = AveragingAdam(
        vars(network).values(), LEARNING_RATE, WEIGHT_DECAY, AVERAGING_WINDOW, decoupled=True
    )
    average = GraphNetwork(*optimiser.averages)
    batch_size = min(
        int(np.ceil(len(train_rows) * MASKED_LABEL_FRACTION)), BATCH_SIZE if sampled else len(train_rows)
    )
    monitored_rows = holdout_rows[:MAX_HOLDOUT_SIZE] if sampled else holdout_rows
    holdout_subgraph, holdout_prior = (
        loader.load_subgraph(data.nodes[monitored_rows]),
        data.to_tensor(prior[monitored_rows]),
    )
    evaluations: list[tuple[float, torch.Tensor]] = []  # the best blend and its losses, for each epoch

    def compute_step_loss(step: int) -> torch.Tensor:
        rows = data.random_source.rng.choice(train_rows, batch_size, replace=False)
        return compute_losses(
            compute_logits(network, rows, loader.load_subgraph(data.nodes[rows]), architecture.dropout), rows
        ).mean()

    def compute_holdout_loss() -> float:
        refined_logits = compute_logits(average, monitored_rows, holdout_subgraph, 0)
        candidates = [
            (blend, compute_losses(holdout_prior.lerp(refined_logits, blend), monitored_rows))
            for blend in blends
        ]
        evaluations.append(min(candidates, key=lambda candidate: float(candidate[1].mean())))
        return float(evaluations[-1][1].mean())

    schedule = (
        replace(architecture.schedule, min_epochs=MIN_EPOCHS_WITH_SHRINKAGE)
        if shrinkage
        else architecture.schedule
    )
    if sampled:  # the hold-out has eight times as many nodes as a batch
        schedule = schedule.double_epoch_length()
    description = f"Training {architecture.depth} graph layers"
    history = train_with_early_stopping(
        optimiser.averages,
        optimiser,
        compute_step_loss,
        compute_holdout_loss,
        schedule,
        progress,
        description,
    )
    (blend, refined_losses), prior_losses = (
        evaluations[history.best_epoch],
        compute_losses(holdout_prior, monitored_rows),
    )
    best_network = convert_to_numpy(replace(average, output_weights=blend * average.output_weights))
    gains = (prior_losses - refined_losses).cpu().numpy()
    return TrainedGraphNetwork(
        best_network,
        1 - blend * shrinkage,
        blend * shrinkage * class_logits,
        history,
        gains,
        float(prior_losses.mean()),
    )


def _initialise_network(data: TrainingData, depth: int) -> GraphNetwork:
    """Return a network whose zero label and output weights add nothing to the prior."""
    columns, routes, bound = data.column_count, len(data.inputs.aggregators), HIDDEN_SIZE**-0.5
    return GraphNetwork(
        input_weights=data.create_parameter(columns**-0.5, columns, HIDDEN_SIZE),
        label_weights=data.create_parameter(0, data.class_count, HIDDEN_SIZE),
        bias=data.create_parameter(columns**-0.5, HIDDEN_SIZE),
        self_weights=data.create_parameter(bound, depth, HIDDEN_SIZE, HIDDEN_SIZE),
        neighbour_weights=data.create_parameter(bound, depth, routes, HIDDEN_SIZE, HIDDEN_SIZE),
        layer_bias=data.create_parameter(bound, depth, HIDDEN_SIZE),
        output_weights=data.create_parameter(0, HIDDEN_SIZE, data.class_count),
    )


class _FullGraphLoader:
    """Loads the full graph with nodes sorted by key, so that dropout does not depend on row order."""

    def __init__(self, data: TrainingData, depth: int) -> None:
        self.nodes, self.depth = np.argsort(data.inputs.graph.keys), depth
        self.inverse_order, self.columns = (
            np.argsort(self.nodes),
            data.to_operator(data.inputs.encode_nodes(self.nodes).matrix),
        )
        reordered = (
            aggregator[self.nodes][:, self.nodes].sorted_indices() for aggregator in data.inputs.aggregators
        )
        self.aggregators = [data.to_operator(to_compact_csr(aggregator)) for aggregator in reordered]

    def load_subgraph(self, targets: np.ndarray) -> _Subgraph:
        hops = build_full_graph_hops(
            self.aggregators, len(self.nodes), self.inverse_order[targets], self.depth
        )
        return _Subgraph(self.nodes, self.columns, hops)


class _NeighbourSampler:
    """Loads subgraphs with a random sample of each node's neighbours."""

    def __init__(self, data: TrainingData, depth: int) -> None:
        self.data, self.depth = data, depth
        self.fan_out = np.clip(2 * FAN_OUT / len(data.inputs.aggregators), 2, FAN_OUT)

    def load_subgraph(self, targets: np.ndarray) -> _Subgraph:
        data = self.data
        nodes, hops = build_receptive_field(
            data.inputs.aggregators, targets, self.depth, self._sample_neighbours
        )
        hops = [Hop(list(map(data.to_operator, hop.aggregators)), hop.rows) for hop in hops]
        return _Subgraph(nodes, data.to_operator(data.inputs.encode_nodes(nodes).matrix), hops)

    def _sample_neighbours(self, aggregator: sp.csr_array) -> sp.csr_array:
        degrees = np.diff(aggregator.indptr)
        aggregator.data[
            self.data.random_source.rng.random(aggregator.nnz) * np.repeat(degrees, degrees) > self.fan_out
        ] = 0
        aggregator.eliminate_zeros()
        return build_mean_operator(aggregator).matrix
