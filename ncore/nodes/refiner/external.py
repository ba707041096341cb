"""A user-supplied refiner function, of which only the output logits are available."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from ncore.core.attributions import Attributions, Breakdown, TermDescription
from ncore.core.edit import Edit
from ncore.core.errors import InputError
from ncore.core.graph import Graph
from ncore.nodes.refiner.breakdown import NEURAL_TERM
from ncore.nodes.scorers.base import FoldedLabels
lazy from ncore.io.external_predictions import to_numpy

# (graph without labels, training nodes, their labels, the scorer's out-of-fold log-odds) → logits
type RefinerFunction = Callable[[Graph, np.ndarray, np.ndarray, np.ndarray], Any]

EXTERNAL_REFINER_NOTE = (
    "The correction comes from your own model, so it is one bar that does not split further."
)
_TERM = TermDescription(NEURAL_TERM.name, "what your own model adds", EXTERNAL_REFINER_NOTE)
MIN_PROBABILITY = 1e-12  # keeps the logarithm finite


@dataclass(frozen=True, eq=False)
class ExternalRefinement:
    """The interface of `Refinement`, backed by a fixed correction [nodes, classes]."""

    correction: np.ndarray
    refiner: ClassVar[None] = None
    prior_weight: ClassVar[float] = 1.0

    @classmethod
    def from_function(
        cls, function: RefinerFunction, graph: Graph, train_labels: FoldedLabels, prior: np.ndarray
    ) -> ExternalRefinement:
        logits = to_numpy(
            function(graph, train_labels.nodes.copy(), train_labels.labels.astype(np.int64), prior.copy())
        )
        if logits.shape != prior.shape or logits.dtype.kind not in "biuf":
            raise InputError(
                f"The refiner must return logits of shape {list(prior.shape)}, a row for every node; "
                f"got {logits.dtype} values of shape {list(logits.shape)}."
            )
        if len(non_finite := np.flatnonzero(~np.isfinite(logits).all(1))):
            raise InputError(f"The refiner's logits are not finite for node {graph.ids[non_finite[0]]!r}.")
        if logits.min() >= 0 and np.allclose(logits.sum(1), 1, atol=1e-4):  # these are probabilities
            logits = np.log(np.maximum(logits, MIN_PROBABILITY))
        return cls(logits.astype(np.float64) - prior)

    def compute_correction(self, nodes: np.ndarray) -> np.ndarray:
        return self.correction[nodes]

    def compute_breakdown(self, nodes: np.ndarray, class_pairs: object = None) -> Breakdown:
        return Breakdown(_TERM, [Attributions.from_offset("your model", self.compute_correction(nodes))])

    def apply_edit(self, edit: Edit, graph: Graph) -> ExternalRefinement:
        if edit != Edit(edit.node):
            raise InputError(
                "Your own model decided here, and ncore cannot run it on an edited graph. "
                "To ask the scorer, use run.scorer_alone().what_if(...)."
            )
        return self
