"""The registry of scorers. Importing it loads no scorer, and so no NumPy."""

from ncore.core.errors import make_unknown_error
lazy from ncore.nodes.scorers.base import Scorer
lazy from ncore.nodes.scorers.evidence.scorer import EvidenceScorer
lazy from ncore.nodes.scorers.paper.scorer import PaperScorer

SCORERS = ("evidence", "paper")


def get_scorer_class(name: str) -> type[Scorer]:
    """Return the scorer called `name`, or raise InputError if it is not in SCORERS."""
    if name not in SCORERS:
        raise make_unknown_error("scorer", name, SCORERS)
    classes: dict[str, type[Scorer]] = {"evidence": EvidenceScorer, "paper": PaperScorer}
    return classes[name]
