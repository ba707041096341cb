"""The terms of the score, in display order. A new term is one module and one entry in TERMS."""

from ncore.core.graph import Graph
from ncore.nodes.scorers.evidence.design import Design
from ncore.nodes.scorers.evidence.terms.base import EvidenceTerm
from ncore.nodes.scorers.evidence.terms.combinations import Combinations
from ncore.nodes.scorers.evidence.terms.distant_labels import DistantLabels
from ncore.nodes.scorers.evidence.terms.neighbours import Compatibility, NeighbourVote
from ncore.nodes.scorers.evidence.terms.neighbours_features import NeighboursFeatures
from ncore.nodes.scorers.evidence.terms.own_features import OwnFeatures
from ncore.nodes.scorers.evidence.terms.position import Position
from ncore.nodes.scorers.evidence.terms.prior import Prior
from ncore.nodes.scorers.evidence.terms.relations import Relations

PRIOR, OWN_FEATURES, VOTE, COMPATIBILITY = Prior(), OwnFeatures(), NeighbourVote(), Compatibility()
RELATIONS, COMBINATIONS = Relations(), Combinations()
TERMS: tuple[EvidenceTerm, ...] = (
    PRIOR,
    OWN_FEATURES,
    NeighboursFeatures(),
    Position(),
    DistantLabels(),
    VOTE,
    COMPATIBILITY,
    RELATIONS,
    COMBINATIONS,
)


def build_design(graph: Graph) -> Design:
    """Build the views of every term on `graph`. Call it through `graph.derived`."""
    return Design.from_builders(graph, {term.name: term.build_views for term in TERMS})
