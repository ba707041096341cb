"""Node colourings for the graph map."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal

import numpy as np

from ncore.analysis.terms import compute_term_margins
from ncore.core.homophily import compute_node_homophily
from ncore.nodes.comparison import Comparison
from ncore.nodes.run import Run

_NON_TARGET = "not predicted"


@dataclass(frozen=True, eq=False)
class Colouring:
    """A value per node: an index into `names` (-1 if missing), or a fraction from 0 to 1 (NaN if missing)."""

    kind: Literal["class", "error", "term", "fraction", "selection", "comparison"]
    values: np.ndarray
    names: tuple[str, ...] = ()  # for fractions, the title of the colour scale
    missing: str = "unlabelled"  # the legend label of the nodes without a value


def colour_by_label(run: Run, nodes: np.ndarray) -> Colouring:
    return Colouring("class", run.graph.labels[nodes], run.graph.classes)


def colour_by_prediction(run: Run, nodes: np.ndarray) -> Colouring:
    return Colouring(
        "class",
        np.where(run.graph.targets[nodes], run.predictions[nodes], -1),
        run.graph.classes,
        _NON_TARGET,
    )


def colour_by_error(run: Run, nodes: np.ndarray) -> Colouring:
    labels = run.graph.labels[nodes]
    return Colouring("error", np.where(labels < 0, -1, labels != run.predictions[nodes]), ("right", "wrong"))


def colour_by_confidence(run: Run, nodes: np.ndarray) -> Colouring:
    values = np.where(run.graph.targets[nodes], run.confidence[nodes], np.nan)
    return Colouring("fraction", values, ("Probability of the predicted class",), _NON_TARGET)


def colour_by_homophily(run: Run, nodes: np.ndarray) -> Colouring:
    values = run.graph.derived(compute_node_homophily)[nodes]
    return Colouring("fraction", values, ("Neighbours in the node's class",), "not measurable")


def colour_by_deciding_term(run: Run, nodes: np.ndarray) -> Colouring:
    """Colour each node by the term that adds most to its predicted class's margin over the runner-up."""
    names, margins = compute_term_margins(run, nodes)
    is_target = run.graph.targets[nodes]
    missing = "a tie" if is_target.all() else f"{_NON_TARGET}, or a tie"
    return Colouring(
        "term", np.where(is_target & (margins.max(1) > 0), margins.argmax(1), -1), names, missing
    )


def colour_by_selection(selected: np.ndarray, nodes: np.ndarray) -> Colouring:
    return Colouring("selection", np.isin(nodes, selected) - 1, ("in the list",), "other nodes")


def colour_by_disagreement(comparison: Comparison, nodes: np.ndarray) -> Colouring:
    """Colour the nodes on which two models differ by which model is correct."""
    labels, models = comparison.run.graph.labels[nodes], (comparison.reference, comparison.challenger)
    cases = [
        ~np.isin(nodes, comparison.disagreement_indices),
        *(model.predictions[nodes] == labels for model in models),
    ]
    names = (*(f"{model.name} is right" for model in models), "both are wrong", "they differ; no label")
    return Colouring(
        "comparison", np.select([*cases, labels >= 0], [-1, 0, 1, 2], 3), names, "agreed, or in training"
    )


COLOURINGS: dict[str, Callable[[Run, np.ndarray], Colouring]] = {
    "Prediction": colour_by_prediction,
    "True class": colour_by_label,
    "Error": colour_by_error,
    "Confidence": colour_by_confidence,
    "Local homophily": colour_by_homophily,
    "Deciding term": colour_by_deciding_term,
}
"""Colouring functions by display name. Each takes a run and node indices, such as `layout.nodes`."""
