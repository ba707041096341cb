"""What the paper scorer learns: eight weights, class statistics and a temperature."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Self

from ncore.nodes.scorers.base import FULL_SLICE, Scorer
from ncore.nodes.scorers.paper.class_statistics import ClassStatistics
from ncore.nodes.scorers.paper.terms import TERMS
from ncore.nodes.scorers.paper.weights import Weights


@dataclass(frozen=True, eq=False)
class PaperParameters(Scorer):
    """The fields of PaperScorer, which adds `fit` and `apply`."""

    weights: Weights
    class_statistics: tuple[ClassStatistics, ...]  # without each fold in turn, then from all training labels
    temperature: float = 1.0

    def __post_init__(self) -> None:
        if len(self.class_statistics) != FULL_SLICE + 1 or not self.temperature > 0:
            raise ValueError("the scorer needs class statistics for each fold, and a temperature above 0")

    def scale_terms(self, factors: Mapping[str, float]) -> Self:
        weights = self.weights._asdict()
        for term in TERMS:
            weights[term.weight_name] *= factors.get(term.description.name, 1)
        return replace(self, weights=Weights.from_mapping(weights))
