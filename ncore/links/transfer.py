"""Evaluation of a link model on the test links of its own graph and of others."""

from collections.abc import Mapping
from dataclasses import dataclass

import pandas as pd

from ncore.links.baselines import compute_baseline_scores
from ncore.links.metrics import compute_auc, compute_metrics
from ncore.links.model import LinkModel
from ncore.links.split import EdgeSplit
from ncore.links.statistics import compute_statistics
from ncore.runtime.progress import Progress, ignore_progress, scale_progress

COMPARED_POSITIVES = 2_000  # Test edges on which the slower baselines are scored; a judgement call.


@dataclass(frozen=True)
class LinkScores:
    """A model's metrics on one graph's test links."""

    metrics: dict[str, float]  # on all scored test links
    test_edge_count: int  # each edge is paired with one non-edge
    compared_auc: dict[str, float]  # of the model and of each baseline, on up to COMPARED_POSITIVES edges


def score(
    model: LinkModel, split: EdgeSplit, positives: int | None = None, progress: Progress = ignore_progress
) -> LinkScores:
    """Evaluate a link model on the test links of `split`.

    Parameters
    ----------
    model : LinkModel
        The result of `fit_model`, on this graph or another.
    split : EdgeSplit
        The result of `split_edges`.
    positives : int, optional
        The maximum number of test edges. The default is all of them.
    progress : callable
        Called with the fraction completed and a message.

    Returns
    -------
    LinkScores
        `metrics` holds five metrics, each from 0 to 1.

    Raises
    ------
    InputError
        If `positives` is below 1.

    Examples
    --------
    >>> import ncore
    >>> from ncore.links.model import fit_model
    >>> from ncore.links.split import split_edges
    >>> split = split_edges(ncore.load("karate"))
    >>> list(score(fit_model(split, refine=False), split).metrics)
    ['auc', 'accuracy', 'f1', 'precision', 'recall']
    """
    test = split.test.sample(positives)
    logits = model.predict_logits(split.scoring, test.pairs, scale_progress(progress, 0, 0.7))
    progress(0.7, "Scoring the baselines")
    sample = test.sample(COMPARED_POSITIVES)
    scores_by_model = {"This model": logits[: len(sample)]} | compute_baseline_scores(
        split.scoring, sample.pairs
    )
    compared = {name: compute_auc(sample.labels, values) for name, values in scores_by_model.items()}
    return LinkScores(compute_metrics(test.labels, logits), len(test) // 2, compared)


def compute_transfer_matrix(
    models: Mapping[str, LinkModel], splits: Mapping[str, EdgeSplit], progress: Progress = ignore_progress
) -> pd.DataFrame:
    """Return a row of test metrics for each source in `models` and each target in `splits`."""
    rows = []
    for target_index, (target, split) in enumerate(splits.items()):

        def report_progress(
            fraction: float, message: str, completed: int = target_index, name: str = target
        ) -> None:
            progress((completed + fraction) / len(splits), f"Scoring {name}")

        values = compute_statistics(split.scoring, split.test.pairs, scale_progress(report_progress, 0, 0.5))
        for source, model in models.items():
            correction = model.predict_correction(
                split.scoring, split.test.pairs, scale_progress(report_progress, 0.5, 0.5)
            )
            metrics = compute_metrics(split.test.labels, model.scorer.combine_statistics(values) + correction)
            rows.append({"source": source, "target": target} | metrics)
    return pd.DataFrame(rows)


def compute_mean_transfer(matrix: pd.DataFrame, metric: str = "auc") -> float:
    """Return the mean of `metric` over the rows whose source and target differ."""
    return float(matrix.loc[matrix["source"] != matrix["target"], metric].mean())
