"""Standard models to compare the scorers with. Each reads training labels only, and tunes on a hold-out."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from ncore.core.errors import make_unknown_error
from ncore.core.graph import Graph
from ncore.evaluation.baselines import simple
from ncore.evaluation.baselines.boosted_trees import predict_boosted_trees
from ncore.nodes.scorers.evidence.trees import has_table_columns
from ncore.runtime.progress import Progress
from ncore.validation.subsets import drop_link_sources
lazy from ncore.evaluation.baselines.networks import train_network


@dataclass(frozen=True)
class Baseline:
    """A model whose `predict(unlabelled graph, train, labels, progress)` returns class probabilities."""

    title: str
    description: str
    predict: Callable[[Graph, np.ndarray, np.ndarray, Progress], np.ndarray]
    is_applicable: Callable[[Graph], bool] = lambda graph: True


def _predict_mlp(graph: Graph, train: np.ndarray, labels: np.ndarray, progress: Progress) -> np.ndarray:
    graph = drop_link_sources(graph)
    if not len(graph.features):
        return simple.predict_majority(graph, train, labels, progress)
    return train_network(graph, train, labels, progress, convolve=False)


def _predict_gcn(graph: Graph, train: np.ndarray, labels: np.ndarray, progress: Progress) -> np.ndarray:
    return train_network(graph, train, labels, progress, convolve=True)


BASELINES = {
    baseline.title: baseline
    for baseline in (
        Baseline("Majority", "Always the commonest training class.", simple.predict_majority),
        Baseline(
            "Features only",
            "Logistic regression on a node's own features.",
            simple.predict_logistic_regression,
        ),
        Baseline("Label propagation", "Training labels spread along the edges.", simple.propagate_labels),
        Baseline(
            "Boosted trees",
            "LightGBM on a node's columns, on summaries of its neighbours and links, and on their labels.",
            predict_boosted_trees,
            has_table_columns,
        ),
        Baseline("MLP", "A two-layer network, 64 wide, on a node's own features.", _predict_mlp),
        Baseline("GCN", "A two-layer graph convolutional network, 64 wide.", _predict_gcn),
    )
}


def list_baselines(graph: Graph) -> list[str]:
    """Return the titles of the baselines that apply to `graph`."""
    return [title for title, baseline in BASELINES.items() if baseline.is_applicable(graph)]


def get_baseline(name: str) -> Baseline:
    """Return the baseline called `name`, ignoring case and reading hyphens and underscores as spaces."""
    normalised_name = name.strip().lower().replace("-", " ").replace("_", " ")
    for title, baseline in BASELINES.items():
        if title.lower() == normalised_name:
            return baseline
    raise make_unknown_error("baseline", name, BASELINES)
