"""The paper's four terms. Each computes its scores for a weight of 1, and their attributions."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import scipy.sparse as sp

from ncore.core.attributions import (
    TYPICAL,
    Attributions,
    TermDescription,
    get_entry_rows,
    make_feature_source,
    make_node_source,
)
from ncore.core.features import FeatureKind
from ncore.core.graph import Graph
from ncore.nodes.scorers.paper.class_statistics import ClassStatistics
from ncore.nodes.scorers.paper.greedy import FULL_SUPPORT_NEIGHBOURS, compute_inverse_strengths
from ncore.nodes.scorers.paper.similarity import Centroids, StandardisedFeatures


@dataclass(frozen=True, eq=False)
class RoundBatch:
    """Nodes that one greedy pass committed in the same round, and so with the same centroids."""

    graph: Graph
    nodes: np.ndarray
    round_index: int
    get_centroids: Callable[[], list[Centroids]]  # of every round; called only for attributions and edits
    class_statistics: ClassStatistics
    label_overrides: Mapping[int, int]
    # The arrays below have one row for every node of the graph. See GreedyPass.
    classes: np.ndarray
    commit_ranks: np.ndarray
    labelled_counts: np.ndarray
    class_weights: np.ndarray
    similarity: np.ndarray

    @property
    def centroids(self) -> Centroids:
        return self.get_centroids()[self.round_index]

    @cached_property
    def support(self) -> np.ndarray:
        """[nodes]: the paper's factor r, below 1 for a node with few labelled neighbours."""
        return np.minimum(self.labelled_counts[self.nodes] / FULL_SUPPORT_NEIGHBOURS, 1)

    @cached_property
    def labelled_neighbours(self) -> tuple[sp.csr_array, np.ndarray]:
        """The edges [nodes, all nodes] to neighbours labelled before each node's commit, and their labels."""
        links, classes, ranks = self.graph.adjacency[self.nodes], self.classes, self.commit_ranks
        labels = np.where(
            ranks[links.indices] < ranks[self.nodes[get_entry_rows(links)]], classes[links.indices], -1
        )
        for neighbour, label in self.label_overrides.items():
            labels[links.indices == neighbour] = label
        links.data = links.data.astype(np.float64) * (labels >= 0)
        links.eliminate_zeros()
        return links, labels[labels >= 0]


class PaperTerm(ABC):
    description: TermDescription
    weight_name: str  # its field of `Weights`

    @abstractmethod
    def compute_scores(self, batch: RoundBatch) -> np.ndarray: ...

    @abstractmethod
    def compute_attributions(self, batch: RoundBatch) -> list[Attributions]: ...


class ClassPrior(PaperTerm):
    description = TermDescription(
        "Prior", "how common the class is", "Each class's share of the training labels."
    )
    weight_name = "prior"

    def compute_scores(self, batch: RoundBatch) -> np.ndarray:
        return np.tile(batch.class_statistics.prior, (len(batch.nodes), 1))

    def compute_attributions(self, batch: RoundBatch) -> list[Attributions]:
        return [Attributions.from_offset("share of training labels", self.compute_scores(batch))]


class _NeighbourTerm(PaperTerm):
    """A term of the form scale [nodes] × class weights [nodes, classes] @ matrix [classes, classes]."""

    @abstractmethod
    def get_factors(self, batch: RoundBatch) -> tuple[np.ndarray, np.ndarray]: ...

    def compute_scores(self, batch: RoundBatch) -> np.ndarray:
        scale, matrix = self.get_factors(batch)
        return scale[:, None] * batch.class_weights[batch.nodes] @ matrix

    def compute_attributions(self, batch: RoundBatch) -> list[Attributions]:
        (scale, matrix), (links, labels) = self.get_factors(batch), batch.labelled_neighbours
        contributions = scale[get_entry_rows(links), None] * matrix[labels]
        return [Attributions.from_entries(make_node_source(batch.graph), links, contributions)]


class LabelCount(_NeighbourTerm):
    description = TermDescription(
        "Neighbour vote",
        "its neighbours' classes",
        "The classes of the neighbours that were labelled before it.",
    )
    weight_name = "neighbours"

    def get_factors(self, batch: RoundBatch) -> tuple[np.ndarray, np.ndarray]:
        return batch.support * batch.graph.derived(compute_inverse_strengths)[batch.nodes], np.eye(
            len(batch.class_statistics.prior)
        )


class CountedCompatibility(_NeighbourTerm):
    description = TermDescription(
        "Compatibility",
        "the kinds of node it links to",
        "How often its neighbours' classes link to each class among the training nodes.",
    )
    weight_name = "compatibility"

    def get_factors(self, batch: RoundBatch) -> tuple[np.ndarray, np.ndarray]:
        totals = batch.class_weights[batch.nodes].sum(1)
        return batch.support / np.where(totals > 0, totals, 1), batch.class_statistics.compatibility


class CentroidSimilarity(PaperTerm):
    description = TermDescription(
        "Own features", "its own features", "How close the node's own features are to each class's average."
    )
    weight_name = "similarity"

    def compute_scores(self, batch: RoundBatch) -> np.ndarray:
        return batch.similarity[batch.nodes]

    def compute_attributions(self, batch: RoundBatch) -> list[Attributions]:
        """Zeros are attributed like other values, except that absent words are summed into one item."""
        features, (mean, deviation) = batch.graph.features, batch.class_statistics.scaling
        rows, directions = features.matrix[batch.nodes], batch.centroids.directions.T
        row_scales = StandardisedFeatures(rows, batch.class_statistics.scaling).inverse_norms / 2
        non_words = np.flatnonzero(features.kinds != FeatureKind.WORD)
        table = (
            np.nan_to_num((rows[:, non_words].toarray() - mean[non_words]) / deviation[non_words])
            * row_scales[:, None]
        )
        z_scores = (
            (rows.data - mean[rows.indices]) / deviation[rows.indices] * row_scales[get_entry_rows(rows)]
        )
        rows.data = np.where(features.kinds[rows.indices] == FeatureKind.WORD, z_scores, 0)
        rows.eliminate_zeros()
        source = make_feature_source(batch.graph)
        baseline = np.tile(batch.centroids.present / 2, (len(batch.nodes), 1))
        attributions = [
            Attributions.from_dense(source, non_words, table[:, :, None] * directions[non_words]),
            Attributions.from_entries(source, rows, directions[rows.indices]),
            Attributions.from_offset(TYPICAL, baseline),
        ]
        if len(non_words) < len(features):
            absent_words = (
                self.compute_scores(batch) - baseline - table @ directions[non_words] - rows @ directions
            )
            attributions.insert(2, Attributions.from_offset("words it lacks", absent_words))
        return attributions


TERMS: tuple[PaperTerm, ...] = (ClassPrior(), LabelCount(), CentroidSimilarity(), CountedCompatibility())
