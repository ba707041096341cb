"""Training of the refiner. Network selection and early stopping use training labels only."""

from copy import deepcopy
from dataclasses import replace

import numpy as np
import torch

from ncore.core.graph import Graph
from ncore.core.splits import FOLD_COUNT
from ncore.nn.backend import RandomSource, limit_torch_threads, run_on_device
from ncore.nn.training import History, Schedule
from ncore.nodes.refiner.feature_training import train_feature_network
from ncore.nodes.refiner.graph_training import (
    Architecture,
    TrainedGraphNetwork,
    train_graph_network,
    uses_neighbour_sampling,
)
from ncore.nodes.refiner.inputs import InputEncoder, NetworkInputs
from ncore.nodes.refiner.model import Memoizer, Refiner, compute_feature_logits
from ncore.nodes.refiner.networks import FeatureNetwork
from ncore.nodes.refiner.training_data import TrainingData
from ncore.nodes.scorers.base import FoldedLabels
from ncore.nodes.scorers.evidence.trees import has_table_columns
from ncore.numerics.encoding import sample_nodes
from ncore.numerics.graph_inputs import build_feature_inputs
from ncore.numerics.stacking import MAX_STACKING_ROWS, StackingData, StackingWeights, fit_stacking_weights
from ncore.runtime.progress import Progress, scale_progress
from ncore.runtime.threads import limit_blas_threads

# Early stopping waits 10 epochs, because the loss stays flat at first for a rule that spans several nodes.
_SCHEDULE = Schedule(
    max_steps=300,
    steps_per_epoch=4,
    early_stopping_epochs=10,
    min_relative_improvement=0.002,
    warmup_epochs=2,
    max_loss_ratio=1.015,
)
SHALLOW_ARCHITECTURE = Architecture(2, 0.3, _SCHEDULE)
DEEP_ARCHITECTURE = Architecture(
    8, 0.2, replace(_SCHEDULE, max_steps=600, early_stopping_epochs=15, warmup_epochs=8)
)
# The thresholds below are judgement calls.
MIN_PRIOR_WEIGHT = 0.05  # keeps the scorer's terms in the refined logits, with their signs
MIN_Z_SCORE_FOR_DEEP = 2.5  # of the shallow network's hold-out gain
PRIOR_SHRINKAGE = 0.5  # only with tabular features: on bags of words the network overfits before it recovers
MIN_RELATIVE_GAIN_FOR_DEEP = 0.05  # the shallow network's gain, as a fraction of the prior's hold-out loss


def train_refiner(
    graph: Graph,
    train_labels: FoldedLabels,
    prior: np.ndarray,
    seed: int,
    device: str,
    progress: Progress,
    memoize: Memoizer | None = None,
) -> Refiner:
    """Train a refiner on `prior`, the scorer's log-odds for all nodes, out-of-fold on the training nodes.

    The feature network does not depend on `prior`, so scorers can share it through `memoize`.
    """
    train, labels, folds = train_labels.nodes, train_labels.labels, train_labels.folds
    inputs = NetworkInputs(InputEncoder.fit(graph), graph, train_labels)
    inputs.cache_dense_columns()
    order = np.argsort(graph.keys[train])
    seen_classes, class_indices = np.unique(labels[order], return_inverse=True)
    empty_loss, zero_bias = np.full(1, np.nan), np.zeros(len(seen_classes), np.float32)
    untrained = Refiner(
        inputs.encoder, _compute_baseline(inputs), 1.0, zero_bias, None, None, empty_loss, empty_loss
    )

    def train_on_device(device: torch.device) -> Refiner:
        random_source = RandomSource(seed, device)
        data = TrainingData(
            inputs, train[order], class_indices, folds[order], len(seen_classes), random_source
        )
        scorer_logits = prior[data.nodes][:, seen_classes].astype(np.float32)
        return _add_networks(untrained, data, scorer_logits, progress, memoize)

    with limit_torch_threads(), limit_blas_threads():
        refiner, warning = run_on_device(device, train_on_device)
    return replace(
        _expand_to_all_classes(refiner, seen_classes, prior), warnings=(warning,) if warning else ()
    )


def _add_networks(
    refiner: Refiner,
    data: TrainingData,
    scorer_logits: np.ndarray,
    progress: Progress,
    memoize: Memoizer | None,
) -> Refiner:
    """Return `refiner` with the networks that lower the hold-out loss of `scorer_logits`."""
    graph, prior = data.inputs.graph, scorer_logits
    if data.class_count < 2 or len(data.nodes) < 2 * FOLD_COUNT or np.ptp(data.folds) == 0:
        return refiner
    if len(graph.features):

        def fit_feature_network() -> tuple[FeatureNetwork, History, RandomSource]:
            return *train_feature_network(data, scale_progress(progress, 0, 0.25)), data.random_source

        network, history, random_source = (
            memoize(str(data.random_source.device), fit_feature_network) if memoize else fit_feature_network()
        )
        data = replace(data, random_source=deepcopy(random_source))  # same state on a cache hit or miss
        feature_logits = compute_feature_logits(_scale_logits(network, 1), data.inputs, data.nodes)
        prior_weight, weight, bias = _fit_blend_weights(data, scorer_logits, feature_logits)
        prior = prior_weight * scorer_logits + weight * feature_logits + bias
        updated = replace(
            refiner, prior_weight=prior_weight, bias=bias, feature_network=_scale_logits(network, weight)
        )
        refiner = _record_losses(updated, history)
    if graph.num_edges:
        best = _select_graph_network(data, prior, scale_progress(progress, 0.25, 1))
        if _compute_gain_z_score(best) > 1:
            feature_network = refiner.feature_network
            updated = replace(
                refiner,
                prior_weight=best.prior_weight * refiner.prior_weight,
                bias=best.prior_weight * refiner.bias + best.bias,
                feature_network=feature_network and _scale_logits(feature_network, best.prior_weight),
                graph_network=best.network,
                holdout_folds=(data.holdout_fold,),
            )
            refiner = _record_losses(updated, best.history)
    return refiner


def _record_losses(refiner: Refiner, history: History) -> Refiner:
    return replace(
        refiner,
        training_loss=np.array(history.training_losses),
        holdout_loss=np.array(history.holdout_losses),
    )


def _scale_logits(network: FeatureNetwork, factor: float) -> FeatureNetwork:
    """Return `network` with its logits centred over the classes and multiplied by `factor`."""
    weights, bias = (
        factor * (array - array.mean(1, keepdims=True))
        for array in (network.output_weights, network.output_bias)
    )
    return replace(network, output_weights=weights, output_bias=bias)


def _fit_blend_weights(
    data: TrainingData, scorer_logits: np.ndarray, feature_logits: np.ndarray
) -> tuple[float, float, np.ndarray]:
    """Return the scorer's weight, the feature network's weight and a bias, fitted on out-of-fold logits."""
    sample = sample_nodes(data.inputs.graph.keys[data.nodes], MAX_STACKING_ROWS)
    views = np.stack([scorer_logits[sample].T, feature_logits[sample].T])
    one_hot_labels = (np.arange(data.class_count)[:, None] == data.labels[sample]).astype(np.float32)
    ones = np.ones((1, one_hot_labels.shape[1]), np.float32)
    rows = StackingData(views, ones, one_hot_labels, np.zeros(data.class_count), np.array([1.0, 0.0]))
    solution = fit_stacking_weights(
        rows, StackingWeights(rows.prior_weights, np.zeros((data.class_count, 1)))
    )
    prior_weight, weight = map(float, solution.weights)
    return max(prior_weight, MIN_PRIOR_WEIGHT), weight, solution.matrix[:, 0].astype(np.float32)


def _select_graph_network(data: TrainingData, prior: np.ndarray, progress: Progress) -> TrainedGraphNetwork:
    """Train the shallow network, then the deep one only if the shallow gain is large and significant."""
    shrinkage = PRIOR_SHRINKAGE if has_table_columns(data.inputs.graph) else 0.0
    shallow = train_graph_network(
        data, prior, shrinkage, SHALLOW_ARCHITECTURE, scale_progress(progress, 0, 0.3)
    )
    is_large_gain = shallow.gains.mean() > MIN_RELATIVE_GAIN_FOR_DEEP * shallow.prior_loss
    if (
        not is_large_gain
        or _compute_gain_z_score(shallow) < MIN_Z_SCORE_FOR_DEEP
        or uses_neighbour_sampling(data)
    ):
        return shallow
    deep = train_graph_network(data, prior, shrinkage, DEEP_ARCHITECTURE, scale_progress(progress, 0.3, 1))
    return deep if deep.gains.mean() > shallow.gains.mean() else shallow


def _compute_gain_z_score(trained: TrainedGraphNetwork) -> float:
    """Return the mean hold-out gain divided by its standard error."""
    gains = trained.gains
    return float(gains.mean() * np.sqrt(len(gains)) / (gains.std() + 1e-9))


def _compute_baseline(inputs: NetworkInputs) -> np.ndarray:
    """Return the mean encoded row, with 0 for words and rare flags, which are attributed by presence."""
    graph = inputs.graph
    columns = inputs.encode_nodes(np.arange(graph.num_nodes)[sample_nodes(graph.keys)])
    by_presence = np.isin(columns.sources, np.flatnonzero(~graph.derived(build_feature_inputs).centred))
    return np.where(by_presence, 0, columns.matrix.astype(np.float64).mean(0)).astype(np.float32)


def _expand_to_all_classes(refiner: Refiner, seen_classes: np.ndarray, prior: np.ndarray) -> Refiner:
    """Add outputs for the classes that no training node has, keeping their logits as low as in `prior`."""
    if len(seen_classes) == prior.shape[1]:
        return refiner

    def expand_axis(values: np.ndarray, axis: int) -> np.ndarray:
        expanded = np.zeros((*values.shape[:axis], prior.shape[1], *values.shape[axis + 1 :]), np.float32)
        expanded.swapaxes(0, axis)[seen_classes] = values.swapaxes(0, axis)
        return expanded

    bias = ((1 - refiner.prior_weight) * np.minimum(prior.max(0), 0)).astype(np.float32)
    bias[seen_classes] = refiner.bias
    feature_network, graph_network = refiner.feature_network, refiner.graph_network
    feature_network = feature_network and replace(
        feature_network,
        output_weights=expand_axis(feature_network.output_weights, 1),
        output_bias=expand_axis(feature_network.output_bias, 1),
    )
    graph_network = graph_network and replace(
        graph_network,
        label_weights=expand_axis(graph_network.label_weights, 0),
        output_weights=expand_axis(graph_network.output_weights, 1),
    )
    return replace(refiner, bias=bias, feature_network=feature_network, graph_network=graph_network)
