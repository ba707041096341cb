"""Counterfactual explanations: the smallest set of evidence items whose removal changes a prediction."""

from dataclasses import dataclass

import numpy as np

from ncore.core.explanation import Explanation, Item

# Items per term that an explanation needs for this search; a judgement call.
DETAILED_ITEM_COUNT = 1000


@dataclass(frozen=True)
class Counterfactual:
    """Without `removed_items`, and with all else fixed, the prediction would be `new_class`."""

    removed_items: tuple[Item, ...]
    new_class: int


def list_removable_items(explanation: Explanation) -> list[Item]:
    """Return the evidence items, except neighbours' features, which the node items include."""
    return [item for item in explanation.evidence if item.kind != "neighbours' feature"]


def find_counterfactual(explanation: Explanation, tie_tolerance: float = 0.0) -> Counterfactual | None:
    """Return the fewest items whose removal lets another class lead by over `tie_tolerance`, or None.

    Scores are additive, so greedy removal is optimal against one rival class. Every rival is tried.
    """
    items, winner = list_removable_items(explanation), explanation.predicted
    if not items:
        return None
    values = np.array([item.values for item in items])
    margins = values[:, [winner]] - values
    order = np.argsort(-margins, axis=0, kind="stable")
    remaining_margins = (
        explanation.scores[winner] - explanation.scores - np.take_along_axis(margins, order, 0).cumsum(0)
    )
    flip_indices = np.flatnonzero(remaining_margins.min(1) < -tie_tolerance - 1e-9)
    if not len(flip_indices):
        return None
    selected = order[: flip_indices[0] + 1, remaining_margins[flip_indices[0]].argmin()]
    new_class = np.argmax(explanation.scores - values[selected].sum(0))
    return Counterfactual(tuple(items[row] for row in selected), int(new_class))
