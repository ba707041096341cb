"""Cross-validated random search for the weights, and temperature scaling of the scores."""

from collections.abc import Sequence
from functools import partial

import numpy as np
lazy from scipy.optimize import minimize_scalar

from ncore.core.graph import Graph
from ncore.nodes.scorers.base import FULL_SLICE, FoldedLabels
from ncore.nodes.scorers.paper.class_statistics import ClassStatistics, LabelSubset
from ncore.nodes.scorers.paper.greedy import GreedyLabeller
from ncore.nodes.scorers.paper.weights import Weights, sample_weights
from ncore.runtime.progress import Progress
from ncore.runtime.threads import count_available_threads, parallel_map

MAX_CANDIDATES = 200  # from the published method; the limits below are judgement calls
_MAX_NODES_FOR_FULL_SEARCH = 100_000  # a larger graph gets proportionally fewer candidates
_MIN_CANDIDATES = 16
_MIN_LABELS_FOR_HALVING = 50  # evaluated labels before the worse half is dropped
_MIN_LABELS_FOR_RACING = 1000  # evaluated labels before candidates far behind the best are dropped
_MIN_SCREENED_CANDIDATES = 25  # kept by screening; an eighth chose the same weights on Pubmed
_PASSES_PER_REPORT = 10  # per thread, between progress reports
_TEMPERATURE_BOUNDS = 1e-4, 1e3


def tune_weights(
    graph: Graph,
    train_labels: FoldedLabels,
    class_statistics: tuple[ClassStatistics, ...],
    seed: int,
    progress: Progress,
) -> Weights:
    """Return the most accurate of up to MAX_CANDIDATES random weights, by successive halving over folds."""
    budget = MAX_CANDIDATES * _MAX_NODES_FOR_FULL_SEARCH // graph.num_nodes
    count = min(MAX_CANDIDATES, max(budget, _MIN_CANDIDATES))
    candidates = sample_weights(
        LabelSubset.from_slice(train_labels, FULL_SLICE).count_class_edges(graph), count, seed
    )
    schedule = _plan_halving(train_labels, count)
    correct, survivors, num_passes = np.zeros(count, np.int64), np.arange(count), 0
    is_densely_labelled = 3 * len(train_labels.nodes) > graph.num_nodes
    for fold, num_survivors in schedule.items():
        survivors = np.sort(survivors[np.argsort(-correct[survivors], kind="stable")[:num_survivors]])
        survivors = survivors[_is_competitive(correct[survivors], int(np.sum(train_labels.folds < fold)))]
        if len(survivors) == 1:
            break
        holdout = LabelSubset(
            train_labels.nodes[train_labels.folds == fold], train_labels.labels[train_labels.folds == fold]
        )
        labeller = GreedyLabeller(graph, LabelSubset.from_slice(train_labels, fold), class_statistics[fold])
        if not num_passes and len(holdout.nodes) >= _MIN_LABELS_FOR_RACING and is_densely_labelled:
            survivors = _screen_candidates(labeller, holdout, candidates)
        count_correct = partial(_count_correct, labeller, holdout)
        for group in np.array_split(
            survivors, -(-len(survivors) // (_PASSES_PER_REPORT * count_available_threads()))
        ):
            progress(
                num_passes / sum(schedule.values()), f"Trying {len(survivors)} candidates on fold {fold + 1}"
            )
            correct[group] += parallel_map(count_correct, [candidates[index] for index in group])
            num_passes += len(group)
    return candidates[survivors[correct[survivors].argmax()]]


def _plan_halving(train_labels: FoldedLabels, count: int) -> dict[int, int]:
    """Return the number of candidates to evaluate on each fold."""
    schedule, num_survivors = {}, count
    for fold in np.unique(train_labels.folds).tolist():
        if np.count_nonzero(train_labels.folds < fold) >= _MIN_LABELS_FOR_HALVING:
            num_survivors = -(-num_survivors // 2)
        if num_survivors == 1:
            break
        schedule[fold] = num_survivors
    return schedule


def _screen_candidates(
    labeller: GreedyLabeller, holdout: LabelSubset, candidates: Sequence[Weights]
) -> np.ndarray:
    """Return the indices of the best candidates when only the hold-out nodes are committed.

    This is much cheaper than a full pass, and commit order matters little when most neighbours are labelled.
    """
    correct = np.array(
        [
            np.sum(labeller.predict_directly(weights, holdout.nodes) == holdout.labels)
            for weights in candidates
        ]
    )
    num_survivors = np.clip(
        _is_competitive(correct, len(holdout.nodes)).sum(), _MIN_SCREENED_CANDIDATES, len(correct) // 2
    )
    return np.sort(np.argsort(-correct, kind="stable")[:num_survivors])


def _is_competitive(correct: np.ndarray, num_evaluated: int) -> np.ndarray:
    """Return a mask of the candidates within two standard errors (2√errors) of the best."""
    if num_evaluated < _MIN_LABELS_FOR_RACING:
        return np.ones(len(correct), bool)
    return correct >= correct.max() - 2 * np.sqrt(num_evaluated - correct.max())


def _count_correct(labeller: GreedyLabeller, holdout: LabelSubset, weights: Weights) -> int:
    return int(np.count_nonzero(labeller.run_pass(weights).classes[holdout.nodes] == holdout.labels))


def fit_temperature(scores: np.ndarray, labels: np.ndarray) -> float:
    """Return the temperature that minimises the log loss of out-of-fold `scores` [nodes, classes]."""
    shifted = scores - scores.max(1, keepdims=True)
    # Label smoothing, by one pseudo-node per class, prevents overconfidence on few labels.
    smoothing = scores.shape[1] / (len(labels) + scores.shape[1])
    target_score = (1 - smoothing) * shifted[
        np.arange(len(labels)), labels
    ].mean() + smoothing * shifted.mean()

    def compute_loss(log_temperature: float) -> float:
        inverse_temperature = np.exp(-log_temperature)
        return (
            np.log(np.exp(inverse_temperature * shifted).sum(1)).mean() - inverse_temperature * target_score
        )

    return float(
        np.exp(minimize_scalar(compute_loss, bounds=np.log(_TEMPERATURE_BOUNDS), method="bounded").x)
    )
