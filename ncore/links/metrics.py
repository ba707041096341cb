"""The five link prediction metrics, each from 0 to 1."""

import numpy as np

from ncore.core.metrics import evaluate_metric

METRICS = {"auc": "AUC", "accuracy": "Accuracy", "f1": "F1", "precision": "Precision", "recall": "Recall"}
CLASSES = ("no link", "link")


def to_class_scores(logits: np.ndarray) -> np.ndarray:
    """Convert `logits` to scores [pairs, 2] ordered as `CLASSES`.

    Unlike probabilities, they never saturate.
    """
    return np.column_stack([-logits, logits]) / 2


def compute_auc(labels: np.ndarray, scores: np.ndarray) -> float:
    return evaluate_metric("roc_auc", labels, to_class_scores(scores), positive=1) / 100


def compute_metrics(labels: np.ndarray, logits: np.ndarray) -> dict[str, float]:
    """Return each of `METRICS`. A pair is predicted to be a link if its logit is above 0."""
    predictions = (logits > 0).astype(int)
    # These equal scikit-learn's with zero_division=0, whose import takes a second.
    hit_count, predicted_count, link_count = np.sum(predictions * labels), predictions.sum(), labels.sum()
    f1, precision, recall = hit_count / np.maximum(
        [(predicted_count + link_count) / 2, predicted_count, link_count], 1
    )
    values = compute_auc(labels, logits), np.mean(predictions == labels), f1, precision, recall
    return dict(zip(METRICS, map(float, values), strict=True))
