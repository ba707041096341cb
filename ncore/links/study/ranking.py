"""Ranks of the choices within each base, and the reduced space of the best choices."""

from typing import Any

import numpy as np
import pandas as pd

from ncore.links.design import Space
from ncore.links.metrics import METRICS
from ncore.links.study.plan import SEARCH, StudyPlan


def get_design_space(trials: pd.DataFrame) -> Space:
    """Return `SPACE`, extended by any other networks in `trials`."""
    return StudyPlan(extra_networks=tuple(trials.loc[trials["dimension"] == "network", "network"])).space


def pivot_scores(trials: pd.DataFrame, dimension: str, column: str, average_seeds: bool) -> pd.DataFrame:
    """Pivot `column` to a row per complete base and a column per choice.

    Without `average_seeds`, each seed has its own row. A failed trial scores 0, so that it ranks last.
    """
    search_trials = trials[(trials["part"] == SEARCH) & (trials["dimension"] == dimension)]
    table = search_trials.fillna({column: 0.0}).pivot(
        index=["base", "seed"], columns=dimension, values=column
    )
    table = table.reindex(columns=list(get_design_space(trials)[dimension])).dropna()
    return table.groupby("base").mean() if average_seeds else table


def rank_choices(trials: pd.DataFrame, dimension: str, column: str, average_seeds: bool) -> pd.DataFrame:
    """Rank each row of `pivot_scores`: 1 is best, and ties get their mean rank."""
    return pivot_scores(trials, dimension, column, average_seeds).rank(axis=1, ascending=False)


def find_best_choices(trials: pd.DataFrame, dimension: str, column: str, average_seeds: bool) -> list[Any]:
    """Return the choices with the best mean rank."""
    means = rank_choices(trials, dimension, column, average_seeds).mean().to_numpy()
    best = np.isclose(means, means.min())
    return [
        choice for choice, is_best in zip(get_design_space(trials)[dimension], best, strict=True) if is_best
    ]


def reduce_space(trials: pd.DataFrame, on_validation: bool) -> dict[str, list[Any]]:
    """Return each dimension's choices that rank best on any metric, on validation or on target test links."""
    evaluation_set, space = "val" if on_validation else "target", {}
    for dimension, choices in get_design_space(trials).items():
        best_by_metric = [
            find_best_choices(trials, dimension, f"{evaluation_set}_{metric}", on_validation)
            for metric in METRICS
        ]
        space[dimension] = [choice for choice in choices if any(choice in best for best in best_by_metric)]
    return space
