"""The evidence scorer applied to one graph."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from ncore.core.attributions import Breakdown, ClassPairs, split_by_cost
from ncore.core.edit import Edit
from ncore.core.errors import InputError
from ncore.core.graph import Graph
from ncore.nodes.scorers.base import FittedScorer
from ncore.nodes.scorers.evidence.ablation import Ablation
from ncore.nodes.scorers.evidence.beliefs import (
    compute_initial_beliefs,
    compute_mean_beliefs,
    compute_term_totals,
)
from ncore.nodes.scorers.evidence.commit import commit_nodes
from ncore.nodes.scorers.evidence.design import Design
from ncore.nodes.scorers.evidence.node_batch import NodeBatch
from ncore.nodes.scorers.evidence.parameters import EvidenceParameters
from ncore.nodes.scorers.evidence.slices import SlicedLabels, reshape_by_slice
from ncore.nodes.scorers.evidence.terms import (
    COMPATIBILITY,
    OWN_FEATURES,
    RELATIONS,
    TERMS,
    VOTE,
    build_design,
)
from ncore.nodes.scorers.evidence.terms.base import EvidenceTerm
from ncore.nodes.scorers.evidence.terms.neighbours import VOTE_WEIGHT
from ncore.nodes.scorers.evidence.terms.own_features import COMMON_COLUMNS
from ncore.nodes.scorers.evidence.trees import FOREST_NAMES
from ncore.numerics.graph_inputs import apply_anchored_edit
from ncore.numerics.kernels.operators import Detail


class FittedEvidence(FittedScorer):
    scorer: EvidenceParameters
    train_labels: SlicedLabels
    ablation: Ablation | None = None  # set only by `EvidenceScorer.fit`

    def __init__(
        self,
        scorer: EvidenceParameters,
        graph: Graph,
        train_labels: SlicedLabels,
        beliefs: np.ndarray,
        totals: dict[str, np.ndarray],
        mean_beliefs: np.ndarray | None = None,
        order: np.ndarray | None = None,
    ) -> None:
        """Sum the terms, then commit the unlabelled nodes: most confident first, or in the given `order`."""
        self.scorer, self.graph, self.train_labels = scorer, graph, train_labels
        self.term_descriptions = tuple(term.description for term in self._terms)
        self.initial_beliefs = beliefs  # a block [nodes, slices × classes], minus the prior
        self.term_totals = totals  # float32 [nodes, classes] by term name
        self._cache: dict[str, np.ndarray] = {}
        self.weights = {name: float(weights[-1]) for name, weights in scorer.weights.items()}
        design, matrices = self.design, scorer.matrices[-1] * self._get_factor(COMPATIBILITY)
        self.compatibility = dict(zip(design.means, matrices, strict=True))
        for route, matrix in zip(scorer.routes, scorer.route_matrices[-1], strict=True):
            self.compatibility[route.describe_links(graph)] = matrix * self._get_factor(RELATIONS)

        batch = NodeBatch(self, np.arange(graph.num_nodes))
        batch.mean_beliefs = (
            compute_mean_beliefs(design, train_labels, beliefs) if mean_beliefs is None else mean_beliefs
        )
        self.scores = np.zeros((graph.num_nodes, train_labels.num_classes))
        for term in self._terms:
            self.scores += self._score_term(term, batch)
        # Nodes that are not targets keep their initial beliefs, since no label calibrates their scores.
        unlabelled = np.flatnonzero((train_labels.visible_labels[:, -1] < 0) & graph.targets)
        self.order = commit_nodes(
            design,
            self.weights[VOTE_WEIGHT] * self._get_factor(VOTE),
            matrices,
            self.scores,
            reshape_by_slice(beliefs, train_labels.num_classes)[:, -1] + train_labels.prior,
            unlabelled[np.argsort(graph.keys[unlabelled])] if order is None else order,
            reorder=order is None,
        )
        self.predictions = self.scores.argmax(1)

    @classmethod
    def from_scorer(
        cls,
        scorer: EvidenceParameters,
        graph: Graph,
        train_labels: SlicedLabels,
        order: np.ndarray | None = None,
    ) -> FittedEvidence:
        """Score `graph` by recomputing every view's output from the learned coefficients."""
        design, view_scores = graph.derived(build_design), {}
        stored_names = (scorer.weights.keys() - FOREST_NAMES) | (design.views.keys() & {COMMON_COLUMNS})
        if unmatched := sorted(stored_names ^ {*design.views, VOTE_WEIGHT}):
            raise InputError(
                "The model is damaged, or was fitted with other terms: "
                f"its weights do not match the views {', '.join(unmatched)}. Fit it again."
            )
        if len(design.means) != len(scorer.matrices[0]):
            raise InputError("The model is damaged: its weights do not match its features and links.")

        def predict_view(name: str) -> tuple[float, np.ndarray]:
            block = design.views[name].predict_block(scorer.fits[name], train_labels)
            view_scores[name] = train_labels.gather_scores(block)
            return scorer.initial_weights[name], block

        beliefs = compute_initial_beliefs(map(predict_view, scorer.fits), scorer.initial_bias, train_labels)
        totals = compute_term_totals(graph, train_labels, scorer, view_scores, beliefs)
        return cls(scorer, graph, train_labels, beliefs, totals, order=order)

    @property
    def design(self) -> Design:
        return self.graph.derived(build_design)

    def get_cached(self, key: str, compute: Callable[[], np.ndarray]) -> np.ndarray:
        """Return `compute()`, a whole-graph array that is shared by all batches and is not pickled."""
        if key not in self._cache:
            self._cache[key] = compute()
        return self._cache[key]

    def compute_term_scores(self, nodes: np.ndarray) -> np.ndarray:
        nodes, num_classes = np.asarray(nodes, np.int64), self.train_labels.num_classes
        values = np.empty((len(nodes), len(self.term_descriptions), num_classes))
        for rows in split_by_cost((self.graph.degrees[nodes] + 1) * num_classes):
            batch = NodeBatch(self, nodes[rows])
            values[rows] = np.stack([self._score_term(term, batch) for term in self._terms], 1)
        return values

    def compute_breakdowns(
        self, nodes: np.ndarray, detail: Detail = "all", class_pairs: ClassPairs | None = None
    ) -> list[Breakdown]:
        batch = NodeBatch(self, nodes, detail, class_pairs)
        return [term.compute_breakdown(batch).scale(self._get_factor(term)) for term in self._terms]

    def apply_edit(self, edit: Edit) -> FittedEvidence:
        graph = apply_anchored_edit(self.graph, edit)
        order = self.order[~np.isin(self.order, list(edit.labels))]
        train_labels = replace(self.train_labels, label_overrides=dict(edit.labels))
        return self.from_scorer(self.scorer, graph, train_labels, order)

    def reweight_terms(self, factors: Mapping[str, float]) -> FittedEvidence:
        scorer = self.scorer.scale_terms(factors)
        return FittedEvidence(scorer, self.graph, self.train_labels, self.initial_beliefs, self.term_totals)

    def compute_feature_effects(self) -> np.ndarray:
        return self._get_factor(OWN_FEATURES) * OWN_FEATURES.compute_effects(NodeBatch(self, self.order[:0]))

    @property
    def _terms(self) -> list[EvidenceTerm]:
        return [term for term in TERMS if term.is_used_by(self.scorer)]

    def _get_factor(self, term: EvidenceTerm) -> float:
        return self.scorer.factors.get(term.name, 1.0)

    def _score_term(self, term: EvidenceTerm, batch: NodeBatch) -> np.ndarray:
        factor, scores = self._get_factor(term), term.compute_scores(batch)
        return scores if factor == 1 else factor * scores

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_cache": {}}
