"""The interface that every scorer implements."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from ncore.core.attributions import Breakdown, ClassPairs, TermDescription
from ncore.core.edit import Edit
from ncore.core.graph import Graph
from ncore.core.splits import FOLD_COUNT
from ncore.numerics.kernels.operators import Detail
from ncore.runtime.progress import Progress

FULL_SLICE = FOLD_COUNT
"""The cross-validation slice that hides no label. Each slice k below it hides the labels of fold k."""


@dataclass(frozen=True, eq=False)
class FoldedLabels:
    """Training labels and their folds. A node is scored with its own fold's labels hidden."""

    nodes: np.ndarray  # sorted node indices; `labels` and `folds` are parallel to it
    labels: np.ndarray
    folds: np.ndarray


class Scorer(ABC):
    """A scorer's learned parameters, without the graph: a frozen dataclass that model files store."""

    @classmethod
    @abstractmethod
    def fit(
        cls,
        graph: Graph,
        train_labels: FoldedLabels,
        weights: Mapping[str, float] | None,
        seed: int,
        progress: Progress,
    ) -> FittedScorer:
        """Fit on `train_labels` and score `graph`, which has no labels. Passing `weights` skips tuning."""

    @abstractmethod
    def apply(self, graph: Graph, train_labels: FoldedLabels, training_indices: np.ndarray) -> FittedScorer:
        """Score a graph without labels.

        `training_indices` [nodes] is each node's index in the training graph, or -1 for a new node.
        """

    @abstractmethod
    def scale_terms(self, factors: Mapping[str, float]) -> Scorer:
        """Return a copy with each named term multiplied by its factor."""


class FittedScorer(ABC):
    """A scorer applied to one graph. Its pickle must omit whatever `graph.derived` can recompute."""

    scorer: Scorer
    graph: Graph  # without labels
    train_labels: FoldedLabels
    scores: np.ndarray  # float64 [nodes, classes]: the sum of the terms
    predictions: np.ndarray  # [nodes]
    tie_tolerance: float = 0.0  # score differences up to this are decided by tie rules
    order: np.ndarray  # the unlabelled nodes, in commit order
    term_descriptions: tuple[TermDescription, ...]
    weights: dict[str, float]  # the tuned weights, in the form that `Scorer.fit` accepts
    compatibility: dict[str, np.ndarray]  # by edge direction: [neighbour's class, node's class]

    @property
    def temperature(self) -> float:
        """softmax(scores / temperature) is a probability."""
        return 1.0

    @property
    def term_names(self) -> tuple[str, ...]:
        return tuple(description.name for description in self.term_descriptions)

    @abstractmethod
    def compute_term_scores(self, nodes: np.ndarray) -> np.ndarray:
        """Return [nodes, terms, classes], which sums over terms to `scores[nodes]`."""

    @abstractmethod
    def compute_breakdowns(
        self, nodes: np.ndarray, detail: Detail = "all", class_pairs: ClassPairs | None = None
    ) -> list[Breakdown]:
        """Return each term's attributions for `nodes`. A lower `detail` omits distant nodes.

        Given `class_pairs` (each node's winner and rival), attributions may hold only each pair's margin.
        """

    @abstractmethod
    def apply_edit(self, edit: Edit) -> FittedScorer:
        """Rescore `edit.node` on the edited graph, with the same coefficients and commit order."""

    @abstractmethod
    def reweight_terms(self, factors: Mapping[str, float]) -> FittedScorer:
        """Apply `scorer.scale_terms(factors)` to this graph, and rerun the commits."""

    @abstractmethod
    def compute_feature_effects(self) -> np.ndarray:
        """Return [features, classes]: the change in a node's own scores when a feature increases."""

    def get_notes(self, node: int) -> tuple[str, ...]:
        """Return notes on any rule besides the scores that decided the class of `node`."""
        return ()
