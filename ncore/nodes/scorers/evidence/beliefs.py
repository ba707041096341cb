"""Initial beliefs and term totals from the views' outputs, shared by fitting and applying.

A belief is a node's class distribution minus the prior. `beliefs` is a block [nodes, slices × classes].
"""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from functools import partial

import numpy as np
from numba import njit

from ncore.core.graph import Graph
from ncore.nodes.scorers.evidence.design import Design
from ncore.nodes.scorers.evidence.parameters import EvidenceParameters
from ncore.nodes.scorers.evidence.slices import NUM_SLICES, SlicedLabels
from ncore.nodes.scorers.evidence.terms import COMBINATIONS, OWN_FEATURES, RELATIONS, build_design
from ncore.nodes.scorers.evidence.terms.combinations import compute_tree_totals
from ncore.nodes.scorers.evidence.terms.relations import compute_route_totals
from ncore.nodes.scorers.evidence.views import RidgeView
from ncore.numerics.kernels.blocks import add_scaled, allocate_block, get_padded_width
from ncore.runtime import threads

_BATCH_SIZE = 2048  # nodes


def compute_initial_beliefs(
    blocks: Iterable[tuple[float, np.ndarray]], bias: np.ndarray, train_labels: SlicedLabels
) -> np.ndarray:
    """Return the beliefs: one-hot for a visible label, else the softmax of the (weight, block) sum."""
    total = np.zeros((train_labels.num_nodes, train_labels.block_width), np.float32)
    for weight, block in blocks:
        add_scaled(total, np.full(total.shape[1], weight, np.float32), block)
        del block  # free it before the next one is computed
    beliefs = allocate_block(train_labels.num_nodes, get_padded_width(NUM_SLICES * train_labels.num_classes))
    contrasts, labels, prior = train_labels.contrasts, train_labels.visible_labels, train_labels.prior
    threads.parallel_map(
        lambda rows: _fill_beliefs(total[rows], contrasts, bias, labels[rows], prior, beliefs[rows]),
        [slice(start, start + _BATCH_SIZE) for start in range(0, len(total), _BATCH_SIZE)],
    )
    return beliefs


def compute_mean_beliefs(design: Design, train_labels: SlicedLabels, beliefs: np.ndarray) -> np.ndarray:
    """Return [nodes, directions, classes]: the neighbours' mean belief, in each node's own slice."""
    means = design.means.values()
    return np.stack(
        [train_labels.gather_slices(mean.forward(beliefs), train_labels.num_classes) for mean in means], 1
    )


def compute_term_totals(
    graph: Graph,
    train_labels: SlicedLabels,
    scorer: EvidenceParameters,
    view_scores: Mapping[str, np.ndarray],
    beliefs: np.ndarray,
) -> dict[str, np.ndarray]:
    """Return the scores [nodes, classes] that commits do not change, by term name.

    The self-loop part of a feature diffusion is counted under own features.
    """
    design = graph.derived(build_design)
    shape = train_labels.num_nodes, train_labels.num_classes
    totals: dict[str, np.ndarray] = defaultdict(partial(np.zeros, shape, np.float32))
    for name, fit in scorer.fits.items():
        view, scores = design.views[name], view_scores[name]
        weights = scorer.weights[name].astype(np.float32)[train_labels.node_slices, None]
        if isinstance(view, RidgeView) and view.self_weights is not None:
            unpropagated = RidgeView(columns=view.columns, source=view.source).predict_block(
                fit, train_labels
            )
            self_scores = view.self_weights[:, None] * train_labels.gather_scores(unpropagated)
            totals[OWN_FEATURES.name] += weights * self_scores
            scores = scores - self_scores
        totals[design.view_terms[name]] += weights * scores
    if scorer.routes:
        totals[RELATIONS.name] += compute_route_totals(scorer, graph, train_labels, beliefs)
    if scorer.trees:
        curves, totals[COMBINATIONS.name] = compute_tree_totals(scorer.trees, graph, train_labels, beliefs)
        totals[OWN_FEATURES.name] += curves
    return totals


@njit(cache=True, nogil=True, error_model="numpy")
def _fill_beliefs(
    total: np.ndarray,
    contrasts: np.ndarray,
    bias: np.ndarray,
    visible_labels: np.ndarray,
    prior: np.ndarray,
    beliefs: np.ndarray,
) -> None:
    """The kernel of `compute_initial_beliefs`, 3-7 times as fast as NumPy with `scipy.special.softmax`."""
    num_contrasts, num_classes = contrasts.shape
    scores = np.empty(num_classes)
    for node in range(len(total)):
        for column in range(NUM_SLICES * num_classes, beliefs.shape[1]):
            beliefs[node, column] = 0
        for slice_index in range(NUM_SLICES):
            if visible_labels[node, slice_index] >= 0:
                for label in range(num_classes):
                    beliefs[node, slice_index * num_classes + label] = (
                        label == visible_labels[node, slice_index]
                    ) - prior[label]
                continue
            max_score, normaliser = -np.inf, 0.0
            for label in range(num_classes):
                scores[label] = bias[label]
            for column in range(num_contrasts):
                for label in range(num_classes):
                    scores[label] += (
                        total[node, slice_index * num_contrasts + column] * contrasts[column, label]
                    )
            for label in range(num_classes):
                max_score = max(max_score, scores[label])
            for label in range(num_classes):
                scores[label] = np.exp(np.float32(scores[label] - max_score))
                normaliser += scores[label]
            for label in range(num_classes):
                beliefs[node, slice_index * num_classes + label] = scores[label] / normaliser - prior[label]
