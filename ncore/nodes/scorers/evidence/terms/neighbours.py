"""The two terms that read the neighbours' beliefs at the time of a node's commit."""

import numpy as np

from ncore.core.attributions import Attributions, Breakdown, TermDescription, make_node_source
from ncore.nodes.scorers.evidence.node_batch import NodeBatch
from ncore.nodes.scorers.evidence.slices import NUM_SLICES, multiply_by_slice
from ncore.nodes.scorers.evidence.terms.base import EvidenceTerm

VOTE_WEIGHT = "vote"
VOTE_PRIOR_WEIGHT = 0.3  # the centre of the L2 penalty on the vote's weight; a judgement call


class NeighbourVote(EvidenceTerm):
    description = TermDescription(
        "Neighbour vote", "its neighbours' classes", "The classes that its neighbours have, or seem to have."
    )

    def compute_scores(self, batch: NodeBatch) -> np.ndarray:
        return self._compute_vote_weights(batch)[:, None] * batch.mean_beliefs[:, 0]

    def compute_breakdown(self, batch: NodeBatch) -> Breakdown:
        identity = np.tile(np.eye(batch.train_labels.num_classes), (NUM_SLICES, 1, 1))
        return Breakdown(
            self.description,
            [_attribute_to_neighbours(batch, 0, identity).scale_rows(self._compute_vote_weights(batch))],
        )

    def _compute_vote_weights(self, batch: NodeBatch) -> np.ndarray:
        return batch.scorer.weights[VOTE_WEIGHT][batch.slices] * batch.design.vote_scales[batch.nodes]


class Compatibility(EvidenceTerm):
    description = TermDescription(
        "Compatibility",
        "the kinds of node it links to",
        "Which classes tend to link to which. It can speak for a class that no neighbour has.",
    )

    def compute_scores(self, batch: NodeBatch) -> np.ndarray:
        num_nodes, num_directions, num_classes = batch.mean_beliefs.shape
        matrices = batch.scorer.matrices.reshape(-1, num_directions * num_classes, num_classes)
        return multiply_by_slice(
            batch.mean_beliefs.reshape(num_nodes, num_directions * num_classes), matrices, batch.slices
        )

    def compute_breakdown(self, batch: NodeBatch) -> Breakdown:
        by_direction = enumerate(batch.scorer.matrices.swapaxes(0, 1))
        return Breakdown(self.description, [_attribute_to_neighbours(batch, *pair) for pair in by_direction])


def _attribute_to_neighbours(batch: NodeBatch, direction: int, matrices: np.ndarray) -> Attributions:
    links, beliefs = batch.neighbours_beliefs[direction]
    return batch.attribute_entries(
        make_node_source(batch.graph), links, beliefs, matrices, np.arange(len(beliefs))
    )
