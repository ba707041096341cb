"""The log of each class's frequency, plus a fitted bias."""

import numpy as np

from ncore.core.attributions import Attributions, Breakdown, TermDescription
from ncore.nodes.scorers.evidence.node_batch import NodeBatch
from ncore.nodes.scorers.evidence.terms.base import EvidenceTerm


class Prior(EvidenceTerm):
    description = TermDescription(
        "Prior", "how common the class is", "How common each class is, before looking at the node."
    )

    def compute_scores(self, batch: NodeBatch) -> np.ndarray:
        return batch.scorer.bias.take(batch.slices, 0)

    def compute_breakdown(self, batch: NodeBatch) -> Breakdown:
        return Breakdown(
            self.description,
            [Attributions.from_offset("how common each class is", self.compute_scores(batch))],
        )
