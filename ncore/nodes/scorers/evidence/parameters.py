"""What the evidence scorer learns."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Self

import numpy as np

from ncore.nodes.scorers.base import Scorer
from ncore.nodes.scorers.evidence.slices import NUM_SLICES
from ncore.nodes.scorers.evidence.trees import TreeModel
from ncore.nodes.scorers.evidence.views import ViewFit
from ncore.numerics.routes import Route


@dataclass(frozen=True, eq=False)
class EvidenceParameters(Scorer):
    """The fields of EvidenceScorer, which adds `fit` and `apply`.

    The final weights have one copy per slice, fitted without the fold that the slice hides.
    """

    class_counts: np.ndarray  # [classes], in the training labels
    fits: dict[str, ViewFit]  # of the views with a non-zero weight
    initial_weights: dict[str, float]  # of the views, for the initial beliefs
    initial_bias: np.ndarray  # [classes]
    weights: dict[str, np.ndarray]  # [slices] for each view, the vote and each forest
    bias: np.ndarray  # [slices, classes]
    matrices: np.ndarray  # [slices, directions, neighbour's class, node's class]
    routes: tuple[Route, ...]  # those with their own compatibility matrix
    route_matrices: np.ndarray  # [slices, routes, neighbour's class, node's class]
    trees: TreeModel | None  # already multiplied by their weights
    factors: dict[str, float] = field(default_factory=dict)  # the user's multipliers, by term name

    def __post_init__(self) -> None:
        classes = len(self.class_counts)
        shapes = [self.initial_bias.shape, self.bias.shape, self.matrices[:, 0].shape]
        expected = [(classes,), (NUM_SLICES, classes), (NUM_SLICES, classes, classes)]
        if shapes != expected or self.class_counts.max() < 1:
            raise ValueError("the scorer's weights do not match its classes")
        if self.route_matrices.shape != (NUM_SLICES, len(self.routes), classes, classes):
            raise ValueError("the scorer's matrices do not match its relations")
        if self.trees and self.trees.shapes.intercept.shape != (NUM_SLICES, classes):
            raise ValueError("the scorer's curves do not match its classes")
        if {weights.shape for weights in self.weights.values()} != {(NUM_SLICES,)}:
            raise ValueError("the scorer's weights do not match its folds")

    def scale_terms(self, factors: Mapping[str, float]) -> Self:
        """The initial beliefs do not change."""
        products = {term: self.factors.get(term, 1.0) * factor for term, factor in factors.items()}
        return replace(self, factors=self.factors | products)
