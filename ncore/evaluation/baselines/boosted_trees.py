"""LightGBM on a node's columns, summaries of its neighbours and links, and its neighbours' labels."""

from typing import Any

import numpy as np

from ncore.core.errors import InputError
from ncore.core.graph import Graph
from ncore.evaluation.baselines.inputs import select_holdout_mask
from ncore.evaluation.baselines.simple import predict_majority
from ncore.nodes.scorers.evidence.trees import select_tree_inputs
from ncore.numerics.encoding import sample_nodes
from ncore.numerics.graph_inputs import build_edge_inputs
from ncore.numerics.routes import Route
from ncore.runtime.progress import Progress

_SETTINGS = {
    "learning_rate": 0.1,
    "num_leaves": 15,
    "feature_fraction": 0.5,
    "max_bin": 63,
    "force_col_wise": True,  # otherwise LightGBM picks a layout by timing, which is not repeatable
    "num_threads": 1,  # two active OpenMP runtimes in one process crash on macOS
    "verbose": -1,
}
# Judgement calls that bound the training time.
MAX_ROUNDS = 500
EARLY_STOPPING_ROUNDS = 15
MAX_TRAINING_ROWS = 100_000


def predict_boosted_trees(
    graph: Graph, train: np.ndarray, labels: np.ndarray, progress: Progress
) -> np.ndarray:
    """Select the rounds and the inputs (own columns, or all) on a hold-out, then refit on all rows."""
    label_fractions = _compute_label_fractions(graph, train, labels)
    rows = np.arange(len(train))[sample_nodes(graph.keys[train], MAX_TRAINING_ROWS)]
    rows = rows[np.argsort(graph.keys[train[rows]])]
    nodes, (seen_classes, targets) = train[rows], np.unique(labels[rows], return_inverse=True)
    holdout_mask = select_holdout_mask(graph, nodes, targets)
    if len(seen_classes) < 2 or not holdout_mask.any():
        return predict_majority(graph, train, labels, progress)
    lightgbm, inputs = _import_lightgbm(), select_tree_inputs(graph, nodes[:2000])
    values = np.hstack([inputs.extract_values(graph, np.arange(graph.num_nodes)), label_fractions])
    categories = [
        index for index, column in enumerate(inputs.own_columns.list_inputs(graph)) if column.is_category
    ]
    objective = (
        {"objective": "multiclass", "num_class": len(seen_classes)}
        if len(seen_classes) > 2
        else {"objective": "binary"}
    )
    settings = _SETTINGS | objective

    def build_dataset(selection: np.ndarray | slice, width: int) -> object:
        return lightgbm.Dataset(
            values[nodes[selection], :width], targets[selection], categorical_feature=categories
        )

    def report_progress(_: object) -> None:
        progress(0.5, "Boosting trees")

    candidates = []
    for width in filter(None, (len(inputs.own_columns.columns), values.shape[1])):
        callbacks = [lightgbm.early_stopping(EARLY_STOPPING_ROUNDS, verbose=False), report_progress]
        trial = lightgbm.train(
            settings,
            build_dataset(~holdout_mask, width),
            MAX_ROUNDS,
            [build_dataset(holdout_mask, width)],
            callbacks=callbacks,
        )
        candidates.append((*trial.best_score["valid_0"].values(), trial.best_iteration, width))
    _, rounds, width = min(candidates)
    booster = lightgbm.train(settings, build_dataset(slice(None), width), rounds, callbacks=[report_progress])
    predicted = booster.predict(values[:, :width], num_threads=1)
    probabilities = np.zeros((graph.num_nodes, len(graph.classes)))
    probabilities[:, seen_classes] = (
        predicted if len(seen_classes) > 2 else np.column_stack([1 - predicted, predicted])
    )
    return probabilities


def _compute_label_fractions(graph: Graph, train: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """Return, for each route, the count of labelled neighbours and each class's fraction of them."""
    one_hot_labels = np.zeros((graph.num_nodes, len(graph.classes)), np.float32)
    one_hot_labels[train, labels] = 1
    routes, blocks = graph.derived(build_edge_inputs).constants.routes, []
    for route in (Route(), *(routes if len(routes) > 1 else ())):
        counts = graph.derived(route).matrix @ one_hot_labels
        totals = counts.sum(1, keepdims=True)
        blocks += [totals, counts / np.where(totals > 0, totals, np.nan)]
    return np.hstack(blocks, dtype=np.float32)


def _import_lightgbm() -> Any:
    """Return the lightgbm module, or raise InputError if its OpenMP library is missing."""
    try:
        import lightgbm
    except OSError as error:
        raise InputError(
            f"LightGBM could not be loaded ({error}). It needs an OpenMP library: "
            "`brew install libomp` on macOS, or the package libgomp1 on Debian and Ubuntu."
        ) from error
    return lightgbm
