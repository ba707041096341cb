"""Global explanations: term importance, term ablation, and each class's top features."""

import numpy as np
import pandas as pd

from ncore.core.arrays import scatter_values
from ncore.core.explanation import find_rivals
from ncore.core.features import FeatureKind
from ncore.core.metrics import softmax
from ncore.nodes.run import Run
from ncore.validation.subsets import draw_node_sample

SAMPLE_SIZE = 10_000  # Nodes. Both sample sizes are judgement calls that bound the time.
_TRAINING_SAMPLE_SIZE = 50_000
_EPSILON = 1e-9


def sample_predicted_nodes(run: Run, max_count: int = SAMPLE_SIZE) -> np.ndarray:
    """Sample up to `max_count` non-training nodes, or training nodes if there are no others."""
    return _sample_sorted(run, run.fitted.order if len(run.fitted.order) else run.split.train, max_count)


def _sample_sorted(run: Run, nodes: np.ndarray, max_count: int) -> np.ndarray:
    return np.sort(draw_node_sample(run.graph, nodes, max_count))


def compute_term_margins(run: Run, nodes: np.ndarray) -> tuple[tuple[str, ...], np.ndarray]:
    """Return the term names, and their margins [nodes, terms] over the runner-up class."""
    names, values = run.compute_term_scores(nodes)
    rows, winners = np.arange(len(nodes)), run.predictions[nodes]
    return names, values[rows, :, winners] - values[rows, :, find_rivals(run.scores[nodes], winners)]


def compute_term_importance(run: Run) -> pd.DataFrame:
    """Return each term's importance in percent, without reading any label.

    "Share" is its part of the summed absolute margins. "Strongest for" is the percentage of nodes at which it
    has the largest positive margin.
    """
    nodes = sample_predicted_nodes(run)
    names, margins = compute_term_margins(run, nodes)
    magnitudes = np.abs(margins).sum(0)
    strongest = margins.argmax(1)[margins.max(1) > _EPSILON]
    return pd.DataFrame(
        {
            "Term": names,
            "Share": 100 * magnitudes / max(magnitudes.sum(), _EPSILON),
            "Strongest for": 100 * np.bincount(strongest, minlength=len(names)) / len(nodes),
        }
    )


def ablate_terms(run: Run) -> pd.DataFrame:
    """Return the cross-validated training score with each term removed in turn, without refitting."""
    nodes, fitted = _sample_sorted(run, run.split.train, _TRAINING_SAMPLE_SIZE), run.fitted
    values = fitted.compute_term_scores(nodes)

    def score_terms(term_scores: np.ndarray) -> float:
        return run.compute_metric(nodes, softmax(term_scores.sum(1) / fitted.temperature))

    ablated_scores = np.array([score_terms(np.delete(values, term, 1)) for term in range(values.shape[1])])
    return pd.DataFrame(
        {
            "Term": fitted.term_names,
            "Score without it": ablated_scores,
            "Points lost": score_terms(values) - ablated_scores,
        }
    )


def rank_class_features(run: Run, top: int = 8) -> pd.DataFrame:
    """Return, for each class, the `top` features that most raise its score above the other classes' mean.

    A numeric or date feature may have either sign. A word or a category counts only if its effect is
    positive.
    """
    features, classes = run.graph.features, run.graph.classes
    effects = np.asarray(run.fitted.compute_feature_effects(), np.float64)
    centred_effects = (effects - effects.mean(1, keepdims=True)) * len(classes) / max(len(classes) - 1, 1)
    centred_effects[features.kinds == FeatureKind.VECTOR] = 0  # a dimension means nothing alone
    is_numeric = features.kinds <= FeatureKind.DATE
    rows = []
    for name, class_effects in zip(classes, centred_effects.T, strict=True):
        strength = np.where(is_numeric, np.abs(class_effects), class_effects)
        for column in np.argsort(-strength, kind="stable")[:top]:
            if strength[column] > _EPSILON:
                feature = _format_direction(
                    features.names[column], features.kinds[column], class_effects[column] > 0
                )
                rows.append((name, feature, strength[column]))
    return pd.DataFrame(rows, columns=["Class", "Feature", "Effect"])


def centre_compatibility(run: Run) -> dict[str, np.ndarray]:
    """Return the compatibility matrices minus their row means, which affect all classes equally."""
    return {name: matrix - matrix.mean(1, keepdims=True) for name, matrix in run.fitted.compatibility.items()}


def assign_commit_steps(run: Run, nodes: np.ndarray, step_count: int) -> np.ndarray:
    """Return the step, 1 to `step_count`, in which each of `nodes` was committed; 0 for a training node."""
    order = run.fitted.order
    steps = 1 + np.arange(len(order)) * step_count // max(len(order), 1)
    return scatter_values(run.graph.num_nodes, order, steps, fill=0)[nodes]


def _format_direction(name: str, kind: int, is_increasing: bool) -> str:
    if kind == FeatureKind.NUMBER:
        return f"{name} ({'high' if is_increasing else 'low'})"
    return f"{name} ({'late' if is_increasing else 'early'})" if kind == FeatureKind.DATE else name
