"""The paper scorer applied to one graph."""

from collections.abc import Iterator, Mapping
from copy import copy
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from ncore.core.arrays import invert_indices, scatter_values
from ncore.core.attributions import Attributions, Breakdown, ClassPairs
from ncore.core.edit import Edit
from ncore.core.graph import Graph
from ncore.nodes.scorers.base import FULL_SLICE, FittedScorer, FoldedLabels
from ncore.nodes.scorers.paper.class_statistics import LabelSubset
from ncore.nodes.scorers.paper.greedy import TIE_TOLERANCE, GreedyLabeller, choose_class, get_round_size
from ncore.nodes.scorers.paper.parameters import PaperParameters
from ncore.nodes.scorers.paper.similarity import Centroids, StandardisedFeatures
from ncore.nodes.scorers.paper.terms import TERMS, RoundBatch
from ncore.numerics.graph_inputs import apply_anchored_edit
from ncore.numerics.kernels.operators import Detail
from ncore.numerics.routes import ANY_DIRECTION
from ncore.runtime.threads import parallel_map


class FittedPaper(FittedScorer):
    """Runs one greedy pass per slice. Each node's results come from the pass of its own slice."""

    scorer: PaperParameters
    term_descriptions = tuple(term.description for term in TERMS)
    tie_tolerance = TIE_TOLERANCE

    def __init__(self, scorer: PaperParameters, graph: Graph, train_labels: FoldedLabels) -> None:
        shape = graph.num_nodes, len(graph.classes)
        self.scorer, self.graph, self.train_labels = scorer, graph, train_labels
        self.weights = scorer.weights._asdict()
        self.compatibility = {ANY_DIRECTION: scorer.class_statistics[FULL_SLICE].compatibility}
        self.label_overrides: Mapping[int, int] = {}  # what-if labels
        self._centroids: dict[int, list[Centroids]] = {}
        self.node_slices = scatter_values(
            shape[0], train_labels.nodes, train_labels.folds, np.int8, FULL_SLICE
        )
        self.class_weights, self.similarity, self.scores = (np.empty(shape) for _ in range(3))
        self.predictions, self.labelled_counts = np.empty(shape[0], np.int64), np.empty(shape[0], np.int32)

        slices = [*np.unique(train_labels.folds).tolist(), FULL_SLICE]
        self.passes = dict(zip(slices, parallel_map(self._run_pass, slices), strict=True))
        for rows, batch in self._iterate_rounds(np.arange(shape[0])):
            self.scores[rows] = sum(self._compute_weighted_terms(batch))

    def _run_pass(self, slice_index: int) -> tuple[np.ndarray, np.ndarray]:
        """Fill the rows of one slice's nodes; return every node's class and commit rank (-1 if labelled)."""
        subset = LabelSubset.from_slice(self.train_labels, slice_index)
        labeller = GreedyLabeller(self.graph, subset, self.scorer.class_statistics[slice_index])
        result = labeller.run_pass(self.scorer.weights)
        nodes = np.flatnonzero(self.node_slices == slice_index)
        self.class_weights[nodes] = result.class_weights[nodes]
        self.labelled_counts[nodes] = result.labelled_counts[nodes]
        self.similarity[nodes], self.predictions[nodes] = result.similarity[nodes], result.classes[nodes]
        if slice_index == FULL_SLICE:
            self.order = result.order
        return result.classes, invert_indices(self.graph.num_nodes, result.order)

    @property
    def temperature(self) -> float:
        return self.scorer.temperature

    def compute_term_scores(self, nodes: np.ndarray) -> np.ndarray:
        values = np.empty((len(nodes), len(TERMS), len(self.graph.classes)))
        for rows, batch in self._iterate_rounds(nodes):
            values[rows] = np.stack(self._compute_weighted_terms(batch), 1)
        return values

    def compute_breakdowns(
        self, nodes: np.ndarray, detail: Detail = "all", class_pairs: ClassPairs | None = None
    ) -> list[Breakdown]:
        by_term: list[list[Attributions]] = [[] for _ in TERMS]
        for rows, batch in self._iterate_rounds(nodes):
            for parts, term in zip(by_term, TERMS, strict=True):
                parts += [replace(part, rows=rows[part.rows]) for part in term.compute_attributions(batch)]
        return [
            Breakdown(term.description, parts).scale(self.weights[term.weight_name])
            for term, parts in zip(TERMS, by_term, strict=True)
        ]

    def apply_edit(self, edit: Edit) -> FittedPaper:
        """The centroids stay fixed, and nodes committed earlier keep their classes."""
        node, edited = edit.node, copy(self)
        edited.graph, edited.label_overrides = apply_anchored_edit(self.graph, edit), edit.labels
        slice_index = int(self.node_slices[node])
        edited._centroids = {slice_index: self.get_centroids(slice_index)}
        for name in ("class_weights", "labelled_counts", "similarity", "scores", "predictions"):
            setattr(edited, name, getattr(self, name).copy())
        ((_, batch),) = edited._iterate_rounds(np.array([node]))
        links, labels = batch.labelled_neighbours
        edited.class_weights[node] = np.bincount(labels, links.data, len(self.graph.classes))
        edited.labelled_counts[node] = len(labels)
        statistics = batch.class_statistics
        row = StandardisedFeatures(edited.graph.features.matrix[batch.nodes], statistics.scaling)
        row.compute_similarity(batch.centroids, np.zeros(1, np.int64), edited.similarity[node : node + 1])
        edited.scores[batch.nodes] = sum(edited._compute_weighted_terms(batch))
        edited.predictions[node] = choose_class(
            edited.scores[node], edited.class_weights[node], edited.similarity[node], statistics.prior
        )
        return edited

    def reweight_terms(self, factors: Mapping[str, float]) -> FittedPaper:
        return FittedPaper(self.scorer.scale_terms(factors), self.graph, self.train_labels)

    def compute_feature_effects(self) -> np.ndarray:
        """The effect of one standard deviation, at the training centroids, on a node of median norm."""
        scaling = self.scorer.class_statistics[FULL_SLICE].scaling
        inverse_norms = StandardisedFeatures(self.graph.features.matrix, scaling).inverse_norms
        scale = self.weights["similarity"] * np.median(inverse_norms) / 2
        return scale * self.get_centroids(FULL_SLICE)[0].directions.T

    def get_notes(self, node: int) -> tuple[str, ...]:
        scores, winner = self.scores[node], self.predictions[node]
        tied = np.flatnonzero(scores.max() - scores <= TIE_TOLERANCE)
        if len(tied) < 2:
            return ()
        rules = {
            "has the most labelled neighbours": self.class_weights[node],
            "is the most similar in features": self.similarity[node],
            "is the most common in training": self.scorer.class_statistics[self.node_slices[node]].prior,
            "is listed first": -np.arange(len(scores)),
        }
        rival = max(tied[tied != winner], key=lambda label: [values[label] for values in rules.values()])
        rule = next(rule for rule, values in rules.items() if values[winner] != values[rival])
        return (
            f"A tie rule decided: {len(tied)} classes are within {TIE_TOLERANCE:g} of the best score, "
            f"and {self.graph.classes[winner]!r} won because it {rule}.",
        )

    def get_centroids(self, slice_index: int) -> list[Centroids]:
        """Return the centroids of each round in one slice's pass, computing them on first use."""
        if slice_index not in self._centroids:
            statistics, (classes, ranks) = self.scorer.class_statistics[slice_index], self.passes[slice_index]
            features = StandardisedFeatures(self.graph.features.matrix, statistics.scaling)
            drift, centroids = self.weights["centroid_drift"], []
            for start in range(0, ranks.max(initial=0) + 1, get_round_size(self.graph)):
                committed = np.flatnonzero((ranks >= 0) & (ranks < start))
                sums = features.sum_by_class(committed, classes[committed], len(statistics.prior))
                centroids.append(features.compute_centroids(statistics.class_sums, sums, drift))
            self._centroids[slice_index] = centroids
        return self._centroids[slice_index]

    def _iterate_rounds(self, nodes: np.ndarray) -> Iterator[tuple[np.ndarray, RoundBatch]]:
        """Group `nodes` by slice and round; yield each group's indices into `nodes`, and its batch."""
        nodes = np.asarray(nodes, np.int64)
        for slice_index, in_slice in _group_indices(self.node_slices[nodes]):
            classes, ranks = self.passes[slice_index]
            for round_index, rows in _group_indices(ranks[nodes[in_slice]] // get_round_size(self.graph)):
                batch = RoundBatch(
                    graph=self.graph,
                    nodes=nodes[in_slice[rows]],
                    round_index=round_index,
                    get_centroids=partial(self.get_centroids, slice_index),
                    class_statistics=self.scorer.class_statistics[slice_index],
                    label_overrides=self.label_overrides,
                    classes=classes,
                    commit_ranks=ranks,
                    labelled_counts=self.labelled_counts,
                    class_weights=self.class_weights,
                    similarity=self.similarity,
                )
                yield in_slice[rows], batch

    def _compute_weighted_terms(self, batch: RoundBatch) -> list[np.ndarray]:
        return [self.weights[term.weight_name] * term.compute_scores(batch) for term in TERMS]

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_centroids": {}}


def _group_indices(values: np.ndarray) -> Iterator[tuple[int, np.ndarray]]:
    return ((value, np.flatnonzero(values == value)) for value in np.unique(values).tolist())
