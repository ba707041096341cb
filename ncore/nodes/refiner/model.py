"""A trained refiner and its inference, which does not import torch."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from ncore.core.errors import InputError
from ncore.core.graph import Graph
from ncore.core.splits import FOLD_COUNT
from ncore.nn.arrays import NumpyOperations, RowSelection
from ncore.nodes.refiner.inputs import GRAPH_MISMATCH_MESSAGE, InputEncoder, NetworkInputs, encode_one_hot
from ncore.nodes.refiner.networks import FeatureNetwork, GraphNetwork
from ncore.nodes.refiner.receptive_field import build_full_graph_hops, build_receptive_field
from ncore.nodes.scorers.base import FoldedLabels
from ncore.runtime.threads import limit_blas_threads

# The largest fraction of nodes that is scored on its receptive field, and not on the full graph. A judgement
# call: the receptive field of more nodes covers most of the graph.
MAX_LOCAL_FRACTION = 0.02
_NUMPY = NumpyOperations()
# (key, compute) → compute(), possibly cached from a call with the same graph, labels and seed
type Memoizer = Callable[[str, Callable[[], Any]], Any]


@dataclass(frozen=True, eq=False)
class Refiner:
    """Refined logits are `prior_weight` × the scorer's log-odds + the correction."""

    encoder: InputEncoder
    baseline: np.ndarray  # the encoded inputs of the reference node for attributions
    prior_weight: float
    bias: np.ndarray  # [classes]
    feature_network: FeatureNetwork | None
    graph_network: GraphNetwork | None
    training_loss: np.ndarray  # of the last network, by epoch from 0
    holdout_loss: np.ndarray  # on the training nodes held out from that network
    # The folds that are scored only by networks that were not trained on them.
    holdout_folds: tuple[int, ...] = tuple(range(FOLD_COUNT))
    warnings: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        sizes = (*self.baseline.shape, *self.bias.shape)
        networks = [network for network in (self.feature_network, self.graph_network) if network]
        if any(
            (len(network.input_weights), network.output_weights.shape[1]) != sizes for network in networks
        ):
            raise ValueError("the refiner's networks disagree on the number of columns or classes")
        if self.baseline.dtype != np.float32 or not self.prior_weight > 0:
            raise ValueError("the refiner's baseline must be float32, and its prior_weight above 0")
        if self.bias.ndim != 1 or self.holdout_loss.ndim != 1 or not len(self.holdout_loss):
            raise ValueError("the refiner needs a bias for each class, and a loss for each epoch")

    @property
    def design(self) -> str:
        """A description of the networks that were selected on the training hold-out."""
        parts = ["a one-layer network on own features"] if self.feature_network else []
        parts += [f"{self.graph_network.depth} residual GraphSAGE layers"] if self.graph_network else []
        return ", then ".join(parts) or "no network, since there is too little to learn from"

    @property
    def best_epoch(self) -> int:
        return int(np.argmin(self.holdout_loss))

    def build_inputs(self, graph: Graph, train_labels: FoldedLabels) -> NetworkInputs:
        """Return the networks' inputs for `graph`, after checking sizes, which the kernels do not."""
        inputs, network = NetworkInputs(self.encoder, graph, train_labels), self.graph_network
        sizes = len(graph.classes), len(inputs.encode_nodes(np.arange(1)).sources)
        if sizes != (len(self.bias), len(self.baseline)) or (
            network and len(inputs.aggregators) != network.neighbour_weights.shape[1]
        ):
            raise InputError(GRAPH_MISMATCH_MESSAGE)
        return inputs

    def compute_correction(self, inputs: NetworkInputs, nodes: np.ndarray) -> np.ndarray:
        """Return the correction [nodes, classes] of distinct `nodes`."""
        correction = np.tile(self.bias.astype(np.float32), (len(nodes), 1))
        if self.feature_network and len(nodes):
            correction += compute_feature_logits(self.feature_network, inputs, nodes)
        if self.graph_network and len(nodes):
            correction += compute_graph_logits(self.graph_network, inputs, nodes)
        return correction


@limit_blas_threads()
def compute_feature_logits(network: FeatureNetwork, inputs: NetworkInputs, nodes: np.ndarray) -> np.ndarray:
    """Return logits [nodes, classes]: its fold's copy's for a labelled node, else the copies' mean."""

    def compute_batch(fold: int, members: np.ndarray, rows: RowSelection) -> np.ndarray:
        return network.forward(_NUMPY, inputs.encode_nodes(members[rows]).matrix, fold).mean(0).T

    logits, folds = np.empty((len(nodes), network.output_weights.shape[1]), np.float32), inputs.folds[nodes]
    for fold in np.unique(folds).tolist():
        members = nodes[folds == fold]
        logits[folds == fold] = _NUMPY.map_row_batches(
            partial(compute_batch, fold, members), slice(0, len(members))
        )
    return logits


@limit_blas_threads()
def compute_graph_logits(network: GraphNetwork, inputs: NetworkInputs, nodes: np.ndarray) -> np.ndarray:
    """Return logits [nodes, classes] for distinct `nodes`, with one forward pass for each fold among them."""
    node_count, class_count = inputs.graph.num_nodes, len(network.label_weights)

    def embed_nodes(field_nodes: np.ndarray) -> np.ndarray:
        def embed_batch(rows: RowSelection) -> np.ndarray:
            return network.embed_columns(_NUMPY, inputs.encode_nodes(field_nodes[rows]).matrix)

        return _NUMPY.map_row_batches(embed_batch, slice(0, len(field_nodes)))

    all_embeddings = (
        embed_nodes(np.arange(node_count)) if len(nodes) > MAX_LOCAL_FRACTION * node_count else None
    )
    logits, folds = np.empty((len(nodes), class_count), np.float32), inputs.folds[nodes]
    for fold in np.unique(folds):
        targets = nodes[folds == fold]
        if all_embeddings is None:
            field_nodes, hops = build_receptive_field(inputs.aggregators, targets, network.depth)
        else:
            field_nodes, hops = (
                np.arange(node_count),
                build_full_graph_hops(inputs.aggregators, node_count, targets, network.depth),
            )
        visible_labels = encode_one_hot(inputs.get_visible_labels(field_nodes, fold), class_count)
        embedded = embed_nodes(field_nodes) if all_embeddings is None else all_embeddings
        logits[folds == fold] = network.forward(_NUMPY, embedded, visible_labels, hops)
    return logits
