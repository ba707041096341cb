"""The baselines that need no network."""

from collections.abc import Callable, Sequence

import numpy as np
import scipy.sparse as sp
lazy from scipy.optimize import minimize

from ncore.core.graph import Graph
from ncore.core.metrics import softmax
from ncore.evaluation.baselines.inputs import select_holdout_mask, standardise_features
from ncore.nn.arrays import multiply_sparse_dense
from ncore.numerics.kernels.blocks import to_block
from ncore.numerics.kernels.operators import DiffusionOperator, normalize_adjacency
from ncore.runtime.progress import Progress
from ncore.validation.subsets import drop_link_sources

# The first candidate wins ties, and is used when there are too few labels for a hold-out.
INVERSE_PENALTIES = (1.0, 0.1, 10.0)
PROPAGATION_ALPHAS = (0.9, 0.5, 0.99)
PROPAGATION_STEPS = 50
_TOLERANCE = 1e-3  # of the gradient; 1e-4 takes three times the steps, for the same accuracy


def predict_majority(graph: Graph, train: np.ndarray, labels: np.ndarray, progress: Progress) -> np.ndarray:
    class_fractions = np.bincount(labels, minlength=len(graph.classes)) / len(labels)
    return np.tile(class_fractions, (graph.num_nodes, 1))


def predict_logistic_regression(
    graph: Graph, train: np.ndarray, labels: np.ndarray, progress: Progress
) -> np.ndarray:
    graph = drop_link_sources(graph)
    if not len(graph.features) or len(np.unique(labels)) < 2:
        return predict_majority(graph, train, labels, progress)
    features = graph.derived(standardise_features)

    def predict(inverse_penalty: float, train_mask: np.ndarray) -> np.ndarray:
        progress(0.5, "Fitting logistic regression")
        seen_classes, class_indices = np.unique(labels[train_mask], return_inverse=True)
        weights, bias = fit_logistic_regression(features[train[train_mask]], class_indices, inverse_penalty)
        probabilities = np.zeros((graph.num_nodes, len(graph.classes)))
        probabilities[:, seen_classes] = softmax(multiply_sparse_dense(features, weights) + bias)
        return probabilities

    return tune_and_predict(predict, INVERSE_PENALTIES, graph, train, labels)


def fit_logistic_regression(
    rows: sp.csr_array, labels: np.ndarray, inverse_penalty: float
) -> tuple[np.ndarray, np.ndarray]:
    """Return the weights and bias of scikit-learn's `LogisticRegression`, using ncore's sparse kernels.

    On one thread, three fits on Pubmed take 0.14 s against scikit-learn's 0.41 s, and on Cora 0.05 s against
    0.07 s.
    """
    one_hot_labels = np.arange(labels.max() + 1)[:, None] == labels
    # For two classes scikit-learn has one weight vector, the difference of the two here.
    penalty = (2 if len(one_hot_labels) == 2 else 1) / inverse_penalty

    def compute_loss(parameters: np.ndarray) -> tuple[float, np.ndarray]:
        weights, bias = np.split(parameters.reshape(-1, len(one_hot_labels)), [-1])
        # Classes come first, because NumPy is slow along a short last axis.
        scores = np.add(multiply_sparse_dense(rows, weights).T, bias.T, order="C")
        scores -= scores.max(0)
        exponentials = np.exp(scores)
        totals = exponentials.sum(0)
        errors = exponentials / totals - one_hot_labels
        gradient = multiply_sparse_dense(rows, errors.T, transposed=True) + penalty * weights
        value = (
            np.log(totals).sum() - np.vdot(scores, one_hot_labels) + penalty * np.vdot(weights, weights) / 2
        )
        return value / len(labels), np.append(gradient, errors.sum(1)) / len(labels)

    initial_state = np.zeros((rows.shape[1] + 1) * len(one_hot_labels))
    solution = minimize(
        compute_loss,
        initial_state,
        method="L-BFGS-B",
        jac=True,
        options={"gtol": _TOLERANCE, "maxiter": 1000},
    ).x
    return solution[: -len(one_hot_labels)].reshape(-1, len(one_hot_labels)), solution[-len(one_hot_labels) :]


def propagate_labels(graph: Graph, train: np.ndarray, labels: np.ndarray, progress: Progress) -> np.ndarray:
    """Iterate state = alpha × adjacency @ state + (1 − alpha) × labels. Unreached nodes get the prior."""
    adjacency = normalize_adjacency(graph.adjacency, loop_weight=0)
    prior = predict_majority(graph, train, labels, progress)

    def predict(alpha: float, train_mask: np.ndarray) -> np.ndarray:
        progress(0.5, "Propagating labels")
        initial_state = np.zeros(prior.shape, np.float32)
        initial_state[train[train_mask], labels[train_mask]] = 1
        state = DiffusionOperator(adjacency, PROPAGATION_STEPS, 1 - alpha).forward(to_block(initial_state))[
            :, : prior.shape[1]
        ]
        totals = state.sum(1, keepdims=True)
        return np.divide(state, totals, out=prior.copy(), where=totals > 0)

    return tune_and_predict(predict, PROPAGATION_ALPHAS, graph, train, labels)


def tune_and_predict(
    predict: Callable[[float, np.ndarray], np.ndarray],
    candidates: Sequence[float],
    graph: Graph,
    train: np.ndarray,
    labels: np.ndarray,
) -> np.ndarray:
    """Return `predict(candidate, train_mask)` for all of `train`, with the best candidate on a hold-out."""
    holdout_mask = select_holdout_mask(graph, train, labels)

    def count_correct(candidate: float) -> int:
        return int(
            np.sum(predict(candidate, ~holdout_mask)[train[holdout_mask]].argmax(1) == labels[holdout_mask])
        )

    return predict(
        max(candidates, key=count_correct) if holdout_mask.any() else candidates[0], np.ones(len(train), bool)
    )
