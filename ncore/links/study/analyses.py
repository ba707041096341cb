"""The study's five analyses, each as in the thesis or, with `corrected`, corrected for dependent trials.

Trials on one base share their graphs and most of their design, so the corrected forms count a base once. A
failed trial ranks last. Where a test needs its score, it is dropped and counted in the `failed` column.
"""

import warnings
from collections.abc import Callable
from itertools import combinations
from typing import Any

import numpy as np
import pandas as pd
from scipy import stats

from ncore.links.design import SPACE
from ncore.links.metrics import METRICS
from ncore.links.similarity import MEASURES
from ncore.links.study.plan import FULL, KEY_COLUMNS, ON_TARGET, REDUCED, REDUCED_ON_VAL, SEARCH
from ncore.links.study.ranking import get_design_space, pivot_scores, rank_choices

ALPHA = 0.01  # 0.05 with Bonferroni's correction for five metrics
_BASE_COLUMNS = ["dimension", "base"]
_PERMUTATION_COUNT = 999


def compare_source_and_target(trials: pd.DataFrame, corrected: bool) -> pd.DataFrame:
    """Run a paired one-sided t-test per metric of whether the source scores higher than the target."""
    observations, rows = _get_observations(trials, corrected), []
    for metric in METRICS:
        source, target = observations[f"source_{metric}"], observations[f"target_{metric}"]
        result = _run_test(stats.ttest_rel, source, target, alternative="greater")
        rows.append({"metric": metric, "source": source.mean(), "target": target.mean()} | result)
    return pd.DataFrame(rows).assign(n=len(observations), failed=_count_failures(trials, SEARCH))


def measure_transfer_loss(trials: pd.DataFrame) -> pd.DataFrame:
    """Compare each base design trained on the target and on the source, on the same test links."""
    join_columns = [*_BASE_COLUMNS, *(column for column in KEY_COLUMNS if column != "source")]
    paired = _select_part(trials, ON_TARGET).merge(
        _select_part(trials, SEARCH), on=join_columns, suffixes=("", "_transferred")
    )
    finished = paired.dropna(subset=["target_auc", "target_auc_transferred"])
    bases, rows = finished.groupby(_BASE_COLUMNS).mean(numeric_only=True), []
    for metric in METRICS:
        on_target, transferred = bases[f"target_{metric}"], bases[f"target_{metric}_transferred"]
        result = _run_test(stats.ttest_rel, on_target, transferred, alternative="greater")
        rows.append(
            {"metric": metric, "trained on target": on_target.mean(), "transferred": transferred.mean()}
            | result
        )
    return pd.DataFrame(rows).assign(n=len(bases), failed=len(paired) - len(finished))


def compute_mean_ranks(trials: pd.DataFrame, metric: str, corrected: bool) -> pd.DataFrame:
    """Return each choice's mean rank on the target (1 is best), its standard error, and its mean score."""
    rows, column = [], f"target_{metric}"
    for dimension, choices in get_design_space(trials).items():
        ranked, scores = (
            table(trials, dimension, column, corrected) for table in (rank_choices, pivot_scores)
        )
        for choice in choices:
            summary = ranked[choice].mean(), ranked[choice].sem(), scores[choice].mean(), len(ranked)
            rows.append((dimension, str(choice), *summary))
    return pd.DataFrame(rows, columns=["dimension", "choice", "rank", "error", "score", "n"])


def compare_choices(trials: pd.DataFrame, metric: str, use_gap: bool = False) -> pd.DataFrame:
    """Test whether each dimension's choices differ in target score or, with `use_gap`, in source − target.

    The test is Friedman's, or Wilcoxon's signed-rank test for two choices.
    """
    source, target = trials[f"source_{metric}"], trials[f"target_{metric}"]
    # a failed trial's 0 is then the minimum
    scored_trials = trials.assign(tested=1 + target - source if use_gap else target)
    rows = []
    for dimension, choices in SPACE.items():
        table = pivot_scores(scored_trials, dimension, "tested", average_seeds=True)
        test = stats.friedmanchisquare if len(choices) > 2 else stats.wilcoxon
        rows.append({"dimension": dimension} | _run_test(test, *table.to_numpy().T) | {"n": len(table)})
    return pd.DataFrame(rows)


def run_gap_anova(trials: pd.DataFrame, corrected: bool) -> pd.DataFrame:
    """Run a one-way ANOVA of source − target, grouped by the dimension that a trial varies."""
    observations = _get_observations(trials, corrected)
    rows = [
        {"metric": metric} | _run_test(stats.f_oneway, *_group_gaps(observations, metric).values())
        for metric in METRICS
    ]
    return pd.DataFrame(rows).assign(n=len(observations), failed=_count_failures(trials, SEARCH))


def run_gap_tukey(trials: pd.DataFrame, metric: str, corrected: bool) -> pd.DataFrame:
    """Run Tukey's HSD on each pair of the groups of `run_gap_anova`."""
    gaps, rows = _group_gaps(_get_observations(trials, corrected), metric), []
    if min(map(len, gaps.values())) > 1:
        with warnings.catch_warnings(action="ignore"):
            result = stats.tukey_hsd(*gaps.values())
        for (a, first), (b, second) in combinations(enumerate(gaps), 2):
            rows.append(
                (first, second, result.statistic[a, b], result.pvalue[a, b], result.pvalue[a, b] < ALPHA)
            )
    return pd.DataFrame(rows, columns=["first", "second", "difference", "p", "significant"])


def compare_reduced_and_full(trials: pd.DataFrame, corrected: bool) -> pd.DataFrame:
    """Test, one-sided, whether random designs from the reduced space score higher on the target.

    The thesis uses a t-test of independent samples. With `corrected`, the space is reduced on validation
    scores, both spaces run on the same pairs of graphs, a failure scores 0, and the test is Wilcoxon's.
    """
    parts, rows = (REDUCED_ON_VAL if corrected else REDUCED, FULL), []
    for metric in METRICS:
        reduced, full = (_select_part(trials, part).set_index("base")[f"target_{metric}"] for part in parts)
        if corrected:
            reduced, full = reduced.fillna(0).align(full.fillna(0), join="inner")
        test = stats.wilcoxon if corrected else stats.ttest_ind
        result = _run_test(test, reduced.dropna(), full.dropna(), alternative="greater")
        means = {"reduced": reduced.mean(), "full": full.mean()}
        rows.append({"metric": metric} | means | result | {"n": reduced.count() + full.count()})
    return pd.DataFrame(rows).assign(failed=sum(_count_failures(trials, part) for part in parts))


def join_gap_and_similarity(
    trials: pd.DataFrame, similarities: pd.DataFrame, metric: str, corrected: bool
) -> pd.DataFrame:
    """Return source − target with the similarities, per trial or, if `corrected`, per graph pair."""
    observations = _get_observations(trials, corrected=False)
    gaps = observations[["source", "target"]].assign(
        gap=observations[f"source_{metric}"] - observations[f"target_{metric}"]
    )
    if corrected:
        gaps = gaps.groupby(["source", "target"], as_index=False).mean()
    return gaps.merge(similarities, on=["source", "target"])


def correlate_similarity_and_gap(
    trials: pd.DataFrame, similarities: pd.DataFrame, metric: str, corrected: bool
) -> pd.DataFrame:
    """Return Pearson's r over trials or, if `corrected`, Spearman's ρ with a Mantel test."""
    points, rows = join_gap_and_similarity(trials, similarities, metric, corrected), []
    for measure in MEASURES:
        result = _run_test(stats.spearmanr if corrected else stats.pearsonr, points[measure], points["gap"])
        if corrected and np.isfinite(result["statistic"]):
            result = _make_test_result(result["statistic"], _run_mantel_test(points, similarities, measure))
        rows.append({"measure": measure} | result)
    return pd.DataFrame(rows).assign(n=len(points), failed=_count_failures(trials, SEARCH))


def _run_mantel_test(points: pd.DataFrame, similarities: pd.DataFrame, measure: str) -> float:
    """Return a p-value from permuting the graphs, since pairs that share a graph are not independent."""
    table = similarities.pivot(index="source", columns="target", values=measure)
    sources, targets = (table.index.get_indexer(points[column]) for column in ("source", "target"))
    values, gaps = table.to_numpy(), stats.rankdata(points["gap"])

    def compute_correlation(order: np.ndarray, axis: int) -> np.ndarray:
        shuffled = stats.rankdata(values[order[..., sources], order[..., targets]], axis=axis)
        return np.abs(stats.pearsonr(shuffled, gaps, axis=axis).statistic)

    options = {
        "permutation_type": "pairings",
        "alternative": "greater",
        "n_resamples": _PERMUTATION_COUNT,
        "rng": 0,
    }
    with warnings.catch_warnings(action="ignore"):
        return float(stats.permutation_test([np.arange(len(table))], compute_correlation, **options).pvalue)


def _select_part(trials: pd.DataFrame, part: str) -> pd.DataFrame:
    return trials[trials["part"] == part]


def _count_failures(trials: pd.DataFrame, part: str) -> int:
    return int(_select_part(trials, part)["error"].notna().sum())


def _get_observations(trials: pd.DataFrame, corrected: bool) -> pd.DataFrame:
    """Return the search's successful trials or, with `corrected`, their mean on each base."""
    finished = _select_part(trials, SEARCH).dropna(subset="target_auc")
    return finished.groupby(_BASE_COLUMNS, as_index=False).mean(numeric_only=True) if corrected else finished


def _group_gaps(observations: pd.DataFrame, metric: str) -> dict[str, np.ndarray]:
    gaps = observations[f"source_{metric}"] - observations[f"target_{metric}"]
    return {dimension: gaps[observations["dimension"] == dimension].to_numpy() for dimension in SPACE}


def _run_test(test: Callable[..., Any], *samples: Any, **options: Any) -> dict[str, Any]:
    """Run a SciPy `test`.

    With under two observations or no variance, the result is NaN and not significant.
    """
    if min(map(len, samples)) < 2:
        return _make_test_result(np.nan, np.nan)
    with warnings.catch_warnings(action="ignore"):
        result = test(*(np.asarray(sample, float) for sample in samples), **options)
    return _make_test_result(result.statistic, result.pvalue)


def _make_test_result(statistic: float, p: float) -> dict[str, Any]:
    return {"statistic": float(statistic), "p": float(p), "significant": bool(p < ALPHA)}
