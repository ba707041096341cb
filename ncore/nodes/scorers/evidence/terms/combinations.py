"""The trees' tables on two inputs, and their curves on aggregates of neighbours and links.

The same trees' curves on a single own column count under own features.
"""

import numpy as np

from ncore.core.attributions import (
    Breakdown,
    TermDescription,
    split_by_cost,
)
from ncore.core.graph import Graph
from ncore.nodes.scorers.evidence.node_batch import NodeBatch
from ncore.nodes.scorers.evidence.parameters import EvidenceParameters
from ncore.nodes.scorers.evidence.slices import SlicedLabels
from ncore.nodes.scorers.evidence.terms.base import EvidenceTerm
from ncore.nodes.scorers.evidence.trees import CORRECTING_TREES, TreeModel
from ncore.numerics.trees.bins import MISSING_CODE
from ncore.runtime import threads


class Combinations(EvidenceTerm):
    description = TermDescription(
        "Combinations",
        "a combination of values",
        "What two values say together, and summaries of its neighbours and links.",
    )

    def is_used_by(self, scorer: EvidenceParameters) -> bool:
        return CORRECTING_TREES in scorer.weights

    def compute_breakdown(self, batch: NodeBatch) -> Breakdown:
        return Breakdown(
            self.description, batch.shapes.attribute_combinations(batch.class_pairs) if batch.shapes else []
        )


def compute_tree_totals(
    trees: TreeModel, graph: Graph, train_labels: SlicedLabels, beliefs: np.ndarray
) -> np.ndarray:
    """Return [2, nodes, classes]: the scores of the own-column curves, and of the combinations."""
    graph.derived(trees.inputs)  # validates a loaded model; the kernels have no bounds checks
    totals = np.empty((2, graph.num_nodes, train_labels.num_classes), np.float32)

    def score_rows(rows: slice) -> None:
        codes = trees.binner.transform(
            trees.inputs.extract_with_beliefs(graph, train_labels, beliefs, np.arange(graph.num_nodes)[rows])
        )
        for total, shapes in zip(totals, (trees.own_curves, trees.combinations), strict=True):
            total[rows] = trees.shapes.sum_scores(codes, train_labels.node_slices[rows], shapes)

    threads.parallel_map(score_rows, split_by_cost(np.full(graph.num_nodes, len(trees.inputs))))
    return totals


def compute_curve_effects(trees: TreeModel, graph: Graph) -> np.ndarray:
    """Return [features, classes]: the effect of a flag, or of a number from its first to ninth decile."""
    effects, inputs = np.zeros((len(graph.features), len(graph.classes))), graph.derived(trees.inputs)
    for shape in trees.own_curves:
        column = trees.shapes.inputs[shape, 0]
        features, curve = inputs[column].features, trees.shapes.get_grid(shape, -1)[:, 0]
        if inputs[column].is_category:
            effects[list(features)] = curve[np.minimum(np.arange(len(features)), MISSING_CODE - 1)]
        else:
            last = np.isfinite(trees.binner.thresholds[column]).sum()
            effects[features[0]] = curve[last - last // 10] - curve[last // 10]
    return effects
