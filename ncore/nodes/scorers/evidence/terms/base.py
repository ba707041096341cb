"""The interface of a term of the evidence scorer."""

from abc import ABC, abstractmethod

import numpy as np

from ncore.core.attributions import Breakdown, TermDescription
from ncore.core.graph import Graph
from ncore.nodes.scorers.evidence.node_batch import NodeBatch
from ncore.nodes.scorers.evidence.parameters import EvidenceParameters
from ncore.nodes.scorers.evidence.views import View


class EvidenceTerm(ABC):
    """One additive part of the score. It declares its views, scores nodes and attributes the scores."""

    description: TermDescription

    @property
    def name(self) -> str:
        return self.description.name

    def is_used_by(self, scorer: EvidenceParameters) -> bool:
        """Return whether `scorer` includes this term."""
        return True

    def build_views(self, graph: Graph) -> dict[str, View]:
        """Return the term's views by weight name. Call it through `graph.derived`."""
        return {}

    def compute_scores(self, batch: NodeBatch) -> np.ndarray:
        """Return the scores [nodes, classes]; by default, the weighted sum of the term's views."""
        return batch.term_totals[self.name].take(batch.nodes, 0)

    @abstractmethod
    def compute_breakdown(self, batch: NodeBatch) -> Breakdown:
        """Return attributions that sum to `compute_scores(batch)`."""
