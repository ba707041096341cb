"""The additive link scorer: a weighted sum of `STATISTICS`, grouped into explainable terms."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from ncore.core.attributions import Attributions, AttributionSource
from ncore.core.explanation import TOP_ITEMS, Item, Term, build_items
from ncore.links.metrics import to_class_scores
from ncore.links.split import Links, ObservedGraph
from ncore.links.statistics import STATISTICS, compute_statistics
from ncore.numerics.stacking import WEIGHT_PENALTY, StackingData, StackingWeights, fit_stacking_weights
from ncore.runtime.progress import Progress, ignore_progress

TRAINING_POSITIVES = 5_000  # Training edges used at most; a judgement call that bounds the fitting time.
# L2 penalty per link on each weight's distance from the best common weight. Chosen on training and validation
# edges (docs/method/links.md).
SHRINKAGE = 0.03

BASELINE = "Baseline"
COMMON_NEIGHBOURS = "Common neighbours"
# Term name → (the statistics that it sums, its description for users).
TERMS = {
    COMMON_NEIGHBOURS: (
        ("common", "allocation"),
        "Nodes linked to both ends. One with few other links counts for more.",
    ),
    "Longer paths": (
        ("walks_3", "walks_4"),
        "Walks between the two ends. One through a hub counts for less.",
    ),
    "Shared region": (
        ("near_region", "far_region"),
        "Whether long walks from the two ends reach the same part of the graph.",
    ),
    "Popularity": (
        ("degree", "prominence", "small_neighbours"),
        "How many links the ends have. A link to a node with few others counts for more.",
    ),
    "Isolated ends": (("isolated", "both_isolated"), "An end with no known link can have no path to show."),
}


@dataclass(frozen=True, eq=False)
class LinkScorer:
    """Gives the log-odds that a pair is a link and not a random unlinked pair, under equal priors."""

    weights: np.ndarray  # one for each of STATISTICS
    offset: float

    def combine_statistics(self, values: np.ndarray) -> np.ndarray:
        """Return logits for `values` [pairs, STATISTICS]."""
        return (values * self.weights).sum(1) + self.offset

    def predict_logits(self, observed: ObservedGraph, pairs: np.ndarray) -> np.ndarray:
        return self.combine_statistics(compute_statistics(observed, pairs))

    def compute_term_scores(self, values: np.ndarray) -> dict[str, np.ndarray]:
        """Return the contribution of each of `TERMS` to the logits of `values` [pairs, STATISTICS]."""
        contributions = dict(zip(STATISTICS, (values * self.weights).T, strict=True))
        return {
            term: np.sum([contributions[name] for name in names], 0) for term, (names, _) in TERMS.items()
        }

    def explain_pair(
        self, observed: ObservedGraph, first: int, second: int, get_node_name: Callable[[int], str]
    ) -> list[Term]:
        """Return the terms that sum to the pair's logit.

        `get_node_name` maps a node index to its display name.
        """
        values = compute_statistics(observed, np.array([[first, second]]))[0]
        contributions = dict(zip(STATISTICS, to_class_scores(values * self.weights), strict=True))
        descriptions = {
            "walks_3": "walks of 3 steps",
            "walks_4": "walks of 4 steps",
            "near_region": f"overlap {values[STATISTICS.index('near_region')]:.2f} after short walks",
            "far_region": f"overlap {values[STATISTICS.index('far_region')]:.2f} after long walks",
            "degree": f"degree {observed.degrees[[first, second]].max()}, mean {observed.degrees.mean():.1f}",
            "prominence": "the ends' shares of their neighbours' links",
            "small_neighbours": "degrees of the better-linked end's neighbours",
            "isolated": "an end has no link",
            "both_isolated": "neither end has a link",
        }
        # Each logarithm is attributed to the neighbours in proportion to their summands inside it.
        common_neighbours = np.intersect1d(observed.neighbours(first), observed.neighbours(second))
        inverse_degrees = 1 / observed.degrees[common_neighbours]
        attributions = np.outer(
            inverse_degrees / inverse_degrees.sum(), contributions["allocation"]
        ) + contributions["common"] / max(len(common_neighbours), 1)
        source = AttributionSource("node", "nodes", lambda _, nodes: list(map(get_node_name, nodes)))
        node_items = build_items(
            [Attributions.from_dense(source, common_neighbours, attributions[None])], first, 1, 0, TOP_ITEMS
        )
        other_terms = [
            Term.from_items(
                term, [Item(descriptions[name], contributions[name], "statistic") for name in names]
            )
            for term, (names, _) in TERMS.items()
            if term != COMMON_NEIGHBOURS
        ]
        return [
            Term(BASELINE, to_class_scores(np.array([self.offset]))[0]),
            Term(COMMON_NEIGHBOURS, attributions.sum(0), tuple(node_items)),
            *other_terms,
        ]


def fit_scorer(observed: ObservedGraph, links: Links, progress: Progress = ignore_progress) -> LinkScorer:
    """Fit a logistic regression whose weights are non-negative and shrunk towards one common weight.

    The statistics are collinear, so an unconstrained fit overfits the source graph and transfers poorly.
    """
    links = links.sample(TRAINING_POSITIVES)
    values = compute_statistics(observed, links.pairs, progress)
    mean = values.mean(0)
    (common_weight,), _ = _fit_logistic_regression(np.sum(values - mean, 1, keepdims=True), links, 0.0, 1.0)
    weights, offset = _fit_logistic_regression(values - mean, links, common_weight, SHRINKAGE * len(links))
    return LinkScorer(weights, float(offset - mean @ weights))


def _fit_logistic_regression(
    values: np.ndarray, links: Links, prior_weight: float, penalty: float
) -> tuple[np.ndarray, float]:
    """Return weights and an intercept.

    The solver's penalty is fixed, so `values` are scaled to get `penalty`.
    """
    scale = np.sqrt(WEIGHT_PENALTY / penalty)
    views = np.array([to_class_scores(scale * column).T for column in values.T])
    initial = StackingWeights(np.full(len(views), prior_weight / scale), np.zeros((2, 1)))
    rows = StackingData(
        views, np.ones((1, len(links))), np.eye(2)[:, links.labels], np.zeros(2), initial.weights
    )
    fitted = fit_stacking_weights(rows, initial, tolerance=1e-3)
    return scale * fitted.weights, fitted.matrix[1, 0] - fitted.matrix[0, 0]
