"""The greedy pass: label nodes by descending priority, each using the labels committed before it."""

from typing import NamedTuple

import numpy as np
from numba import njit

from ncore.core.graph import Graph
from ncore.nodes.scorers.paper.class_statistics import ClassStatistics, LabelSubset
from ncore.nodes.scorers.paper.similarity import ClassSums, StandardisedFeatures
from ncore.nodes.scorers.paper.weights import Weights
from ncore.numerics.kernels.simd import prefetch_element
from ncore.numerics.kernels.sparse import prefetch_row

# The first three constants are from the published method.
TIE_TOLERANCE = 0.01 + 1e-12  # the epsilon makes a gap of exactly 0.01 a tie despite rounding
FULL_SUPPORT_NEIGHBOURS = 6  # with fewer labelled neighbours, the neighbour terms are scaled down
_NUM_ROUNDS = 5
_PREFETCH_NODES = 8


class GreedyPass(NamedTuple):
    """The result of one pass. An unlabelled node's rows hold their values at its commit."""

    order: np.ndarray  # the unlabelled nodes, in commit order
    classes: np.ndarray  # [nodes]: the training label or the prediction
    class_weights: np.ndarray  # [nodes, classes]: total edge weight to labelled neighbours
    labelled_counts: np.ndarray  # [nodes]: the number of labelled neighbours
    similarity: np.ndarray  # [nodes, classes]


def get_round_size(graph: Graph) -> int:
    """Return the number of commits between updates of the centroids and priorities."""
    return max(graph.num_nodes // _NUM_ROUNDS, 1)


def compute_inverse_strengths(graph: Graph) -> np.ndarray:
    """Return 1 / weighted degree [nodes], or 0 for an isolated node."""
    strengths = graph.adjacency @ np.ones(graph.num_nodes)
    return np.divide(1, strengths, out=np.zeros(graph.num_nodes), where=strengths > 0)


class GreedyLabeller:
    """Runs greedy passes for one set of training labels, sharing the work that no weight affects."""

    def __init__(self, graph: Graph, subset: LabelSubset, class_statistics: ClassStatistics) -> None:
        self.graph, self.prior = graph, class_statistics.prior
        self.compatibility = class_statistics.compatibility
        shape, adjacency = (graph.num_nodes, len(graph.classes)), graph.adjacency
        self.csr_arrays = adjacency.indptr, adjacency.indices, adjacency.data
        self.inverse_strengths = graph.derived(compute_inverse_strengths)

        self.classes = subset.to_dense(graph)
        self.unlabelled = np.flatnonzero(self.classes < 0)
        self.class_weights = adjacency @ (self.classes[:, None] == np.arange(shape[1])).astype(np.float64)
        self.train_weights = self.class_weights.sum(1)
        self.labelled_counts = np.bincount(adjacency[subset.nodes].indices, minlength=shape[0]).astype(
            np.int32
        )

        self.features = StandardisedFeatures(graph.features.matrix, class_statistics.scaling)
        self.train_sums = class_statistics.class_sums
        self.empty_sums = ClassSums(np.zeros_like(self.train_sums.sums), np.zeros_like(self.train_sums.sizes))
        self.similarity = np.zeros(shape)
        # Before any commit the drift cancels, so these similarities serve every candidate.
        centroids = self.features.compute_centroids(self.train_sums, self.empty_sums, 0.0)
        self.max_similarity = self.features.compute_similarity(centroids, self.unlabelled, self.similarity)

    def run_pass(self, weights: Weights) -> GreedyPass:
        classes, class_weights = self.classes.copy(), self.class_weights.copy()
        labelled_counts = self.labelled_counts.copy()
        similarity, inferred_weights = self.similarity.copy(), np.zeros(len(classes))
        remaining, max_similarity = self.unlabelled, self.max_similarity
        committed, rounds = self.empty_sums, []
        while True:
            scale = self.inverse_strengths[remaining]
            labelled = (
                weights.order_inferred * inferred_weights[remaining]
                + weights.order_known * self.train_weights[remaining]
            )
            priority = labelled * scale + weights.order_similarity * max_similarity * (scale > 0)
            batch = remaining[_select_top_indices(priority, get_round_size(self.graph))]
            self._commit_batch(
                weights, batch, similarity, classes, class_weights, labelled_counts, inferred_weights
            )
            rounds.append(batch)
            if len(batch) == len(remaining):
                return GreedyPass(np.concatenate(rounds), classes, class_weights, labelled_counts, similarity)
            current_classes = classes[remaining]
            labelled_nodes, remaining = remaining[current_classes >= 0], remaining[current_classes < 0]
            committed = committed.add_sums(
                self.features.sum_by_class(labelled_nodes, classes[labelled_nodes], len(self.prior))
            )
            centroids = self.features.compute_centroids(self.train_sums, committed, weights.centroid_drift)
            max_similarity = self.features.compute_similarity(centroids, remaining, similarity)

    def predict_directly(self, weights: Weights, nodes: np.ndarray) -> np.ndarray:
        """Commit only `nodes`, ahead of all other unlabelled nodes, and return their classes."""
        classes, class_weights = self.classes.copy(), self.class_weights.copy()
        labelled_counts = self.labelled_counts.copy()
        self._commit_batch(
            weights, nodes, self.similarity, classes, class_weights, labelled_counts, np.zeros(len(classes))
        )
        return classes[nodes]

    def _commit_batch(self, weights: Weights, *batch_and_state: np.ndarray) -> None:
        constants = *self.csr_arrays, self.inverse_strengths, self.prior, self.compatibility
        _commit_nodes(*constants, np.array(weights[:4]), *batch_and_state)


def _select_top_indices(priority: np.ndarray, count: int) -> np.ndarray:
    """Return the indices of the `count` highest priorities; ties go to the lower index."""
    threshold = np.partition(priority, -count)[-count] if len(priority) > count else -np.inf
    indices = np.flatnonzero(priority >= threshold)
    return indices[np.argsort(-priority[indices], kind="stable")[:count]]


@njit(cache=True, nogil=True, inline="always")
def choose_class(
    scores: np.ndarray, class_weights: np.ndarray, similarity: np.ndarray, prior: np.ndarray
) -> int:
    """Return the best class. Ties go to the larger class weight, similarity, prior, then the lower index."""
    best = scores[0]
    for score in scores:
        best = max(best, score)
    winner = -1
    for label in range(len(scores)):
        if best - scores[label] <= TIE_TOLERANCE and (
            winner < 0
            or (class_weights[label], similarity[label], prior[label])
            > (class_weights[winner], similarity[winner], prior[winner])
        ):
            winner = label
    return winner


@njit(cache=True, nogil=True)
def _commit_nodes(
    indptr: np.ndarray,
    indices: np.ndarray,
    edge_weights: np.ndarray,
    inverse_strengths: np.ndarray,
    prior: np.ndarray,
    compatibility: np.ndarray,
    term_weights: np.ndarray,
    batch: np.ndarray,
    similarity: np.ndarray,
    classes: np.ndarray,
    class_weights: np.ndarray,
    labelled_counts: np.ndarray,
    inferred_weights: np.ndarray,
) -> None:
    """Label each node of `batch` in turn, and update its unlabelled neighbours' counts in place."""
    num_classes = len(prior)
    scores = np.empty(num_classes)
    for position, node in enumerate(batch):
        prefetch_row(indptr, indices, edge_weights, batch, position)
        upcoming = batch[min(position + _PREFETCH_NODES, len(batch) - 1)]
        prefetch_element(class_weights, upcoming * num_classes)
        prefetch_element(similarity, upcoming * num_classes)
        support, total = min(labelled_counts[node] / FULL_SUPPORT_NEIGHBOURS, 1.0), 0.0
        vote = term_weights[1] * support * inverse_strengths[node]
        for label in range(num_classes):
            own_score = term_weights[0] * prior[label] + term_weights[2] * similarity[node, label]
            scores[label] = own_score + vote * class_weights[node, label]
            total += class_weights[node, label]
        for source in range(num_classes):
            if class_weights[node, source] > 0:
                fraction = term_weights[3] * support * class_weights[node, source] / total
                for label in range(num_classes):
                    scores[label] += fraction * compatibility[source, label]
        winner = choose_class(scores, class_weights[node], similarity[node], prior)
        classes[node] = winner
        for entry in range(indptr[node], indptr[node + 1]):
            neighbour = indices[entry]
            if classes[neighbour] < 0:
                class_weights[neighbour, winner] += edge_weights[entry]
                inferred_weights[neighbour] += edge_weights[entry]
                labelled_counts[neighbour] += 1
