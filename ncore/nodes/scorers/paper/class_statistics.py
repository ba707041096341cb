"""The training labels of each cross-validation slice, and the class statistics counted from them."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from ncore.core.arrays import scatter_values
from ncore.core.graph import Graph
from ncore.core.homophily import count_class_pairs
from ncore.nodes.scorers.base import FoldedLabels
from ncore.nodes.scorers.paper.similarity import ClassSums, Scaling, StandardisedFeatures


class LabelSubset(NamedTuple):
    """Node indices and their labels."""

    nodes: np.ndarray
    labels: np.ndarray

    @classmethod
    def from_slice(cls, train_labels: FoldedLabels, slice_index: int) -> LabelSubset:
        return cls(
            train_labels.nodes[train_labels.folds != slice_index],
            train_labels.labels[train_labels.folds != slice_index],
        )

    def to_dense(self, graph: Graph) -> np.ndarray:
        """Return the label [nodes] of every node, or -1 outside the subset."""
        return scatter_values(graph.num_nodes, self.nodes, self.labels, np.int16)

    def count_class_edges(self, graph: Graph) -> np.ndarray:
        """Return [classes, classes]: the edges within the subset, counted in both directions."""
        return count_class_pairs(graph, self.to_dense(graph))


@dataclass(frozen=True, eq=False)
class ClassStatistics:
    """Laplace-smoothed priors and compatibilities, and the feature sums of each class, for one slice."""

    prior: np.ndarray
    compatibility: np.ndarray  # [neighbour's class, node's class], with rows that sum to 1
    scaling: Scaling
    class_sums: ClassSums

    def __post_init__(self) -> None:
        num_classes, num_features = self.class_sums.sums.shape
        shapes = [
            part.shape for part in (self.prior, self.class_sums.sizes, self.compatibility, *self.scaling)
        ]
        if shapes != [
            (num_classes,),
            (num_classes,),
            (num_classes, num_classes),
            (num_features,),
            (num_features,),
        ]:
            raise ValueError("the centroids do not match the classes and features")

    @classmethod
    def from_labels(cls, graph: Graph, subset: LabelSubset) -> ClassStatistics:
        num_classes, rows = len(graph.classes), graph.features.matrix[subset.nodes]
        counts = np.bincount(subset.labels, minlength=num_classes) + 1
        edge_counts = subset.count_class_edges(graph) + 1
        scaling = Scaling.from_rows(rows)
        class_sums = StandardisedFeatures(rows, scaling).sum_by_class(
            np.arange(len(subset.nodes)), subset.labels, num_classes
        )
        return cls(
            counts / counts.sum(), edge_counts / edge_counts.sum(1, keepdims=True), scaling, class_sums
        )
