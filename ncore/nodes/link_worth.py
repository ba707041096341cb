"""Link ablation: the scorer's cross-validated quality with all links, with none, and with each relation."""

from dataclasses import dataclass
from typing import cast

import numpy as np
from scipy.special import log_softmax

from ncore.core.metrics import METRICS, softmax
from ncore.nodes.refitting import refit_scorer
from ncore.nodes.run import Run
from ncore.nodes.scorers.evidence.ablation import Ablation
from ncore.nodes.scorers.evidence.fitted import FittedEvidence
from ncore.runtime.threads import limit_blas_threads
from ncore.validation.intervals import TAIL_PROBABILITY, Bootstrap
from ncore.validation.subsets import drop_link_sources

# Judgement calls.
_MIN_ROWS = 30  # training labels, for the ablation to run
_MIN_Z_SCORE = 2.5  # of the mean reduction in log loss, for a significant gain
_MIN_RELATIVE_LOSS_REDUCTION = 0.005  # with many rows, a smaller one can be significant but negligible
_MIN_GAIN = 0.1  # percentage points of the metric, for a significant gain
_MAX_LISTED_RELATIONS = 6


@dataclass(frozen=True)
class LinkGain:
    """The score with some links, and its gain over the score without any."""

    score: float  # in percent of the metric
    gain: float  # points over the score without links
    low: float  # the gain's 90% range
    high: float
    is_significant: bool


@dataclass(frozen=True)
class LinkWorth:
    """The result of `link_worth`. Scores are in percent of `metric`."""

    metric: str
    score_without_links: float
    links: LinkGain
    relations: dict[str, LinkGain]  # each as the only kind of link, best first; empty where there is one kind

    @property
    def sentence(self) -> str:
        """A plain-text summary. Relation names are the user's own, and are not escaped."""
        name = (
            METRICS[self.metric] if self.metric in ("roc_auc", "macro_f1") else METRICS[self.metric].lower()
        )
        comparison = f"{name} is {self.links.score:.1f} with them and {self.score_without_links:.1f} without"
        overall = (
            f"The links {'helped' if self.links.is_significant else 'did not clearly help'}: "
            f"in cross-validation, {comparison} "
            f"(a gain of {self.links.low:z.1f} to {self.links.high:z.1f} points, as a 90% range)."
        )
        items = [
            f"{relation} {worth.score:.1f}{'' if worth.is_significant else ' (no clear help)'}"
            for relation, worth in list(self.relations.items())[:_MAX_LISTED_RELATIONS]
        ]
        return f"{overall} With one kind of link alone: {', '.join(items)}." if items else overall


def link_worth(run: Run) -> LinkWorth | None:
    """Measure how much the links improve a run's scorer, by cross-validation on its training labels.

    The score without links also omits every column that links were built from.

    Parameters
    ----------
    run
        The result of `ncore.fit`.

    Returns
    -------
    LinkWorth or None
        None unless `run` is a fit of the evidence scorer on a graph with links, with at least 30 training
        labels of two or more classes.

    Examples
    --------
    >>> import ncore
    >>> from ncore.nodes.link_worth import link_worth
    >>> worth = link_worth(ncore.fit(ncore.load("marketplace"), refine=False))
    >>> worth.links.score > worth.score_without_links
    True
    """
    fitted = run.fitted
    ablation = fitted.ablation if isinstance(fitted, FittedEvidence) else None
    if ablation is None or not run.graph.num_edges or len(ablation.nodes) < _MIN_ROWS:
        return None
    nodes, units = ablation.nodes, np.argsort(np.argsort(run.graph.keys[ablation.nodes]))
    labels, metric = run.graph.labels[nodes], run.settings.metric
    if np.ptp(labels) == 0:
        return None
    # A column that the links were built from holds their information, so the baselines must not read it.
    if (reduced := drop_link_sources(run.graph)) is not run.graph:
        ablation = cast(Ablation, cast(FittedEvidence, refit_scorer(run, reduced).fitted).ablation)

    def evaluate_scores(scores: np.ndarray) -> tuple[float, np.ndarray, np.ndarray]:
        probabilities = softmax(scores)
        draws = Bootstrap(
            labels, probabilities, scores.argmax(1), units, 0, run.positive_class
        ).sample_metric(metric)
        return (
            run.compute_metric(nodes, probabilities),
            -log_softmax(scores, 1)[np.arange(len(nodes)), labels],
            draws,
        )

    def measure_gain(scores: np.ndarray) -> LinkGain:
        # Significance is tested on the log loss, which has far less variance than the metric.
        score, losses, draws = evaluate_scores(scores)
        loss_reductions = baseline_losses - losses
        min_reduction = max(
            _MIN_Z_SCORE * loss_reductions.std() / len(loss_reductions) ** 0.5,
            _MIN_RELATIVE_LOSS_REDUCTION * baseline_losses.mean(),
        )
        gain, (low, median, high) = (
            score - baseline,
            np.quantile(draws - baseline_draws, [TAIL_PROBABILITY, 0.5, 1 - TAIL_PROBABILITY]),
        )
        low, high = float(gain + low - median), float(gain + high - median)
        return LinkGain(
            score,
            gain,
            low,
            high,
            bool(loss_reductions.mean() > min_reduction and gain >= _MIN_GAIN and low > 0),
        )

    with limit_blas_threads():
        baseline, baseline_losses, baseline_draws = evaluate_scores(ablation.score_without_links())
        gains = {
            run.graph.relations[index].name: measure_gain(ablation.score_with_relation(index))
            for index in ablation.relations
        }
    ranked = dict(sorted(gains.items(), key=lambda item: -item[1].score))
    return LinkWorth(metric, baseline, measure_gain(fitted.scores[nodes]), ranked)
