"""One graph's results with a column for each split."""

from collections.abc import Iterable, Mapping, Sequence

import numpy as np
import pandas as pd

from ncore.core.graph import Graph
from ncore.evaluation.results import Evaluation, SplitResult, Summary
from ncore.evaluation.table import get_row_stages
from ncore.nodes.external_model import ExternalModel
from ncore.nodes.run import Run


def convert_to_evaluation(run: Run) -> Evaluation:
    """Wrap one run as an evaluation, without published scores, which are means over ten splits."""
    settings = run.settings
    result = SplitResult.from_run(run, settings.split or 0)
    return Evaluation(run.graph.about.name, settings.scorer, settings.metric, settings.margin, (result,))


def tabulate_scores_by_split(
    evaluations: Sequence[Evaluation], baselines: Mapping[str, Sequence[float]]
) -> pd.DataFrame:
    """Return test scores, with the accuracy table's rows and a column for each split."""
    rows: dict[str, Sequence[float]] = {
        row: evaluation.scores(stage)
        for evaluation in evaluations
        for row, stage in get_row_stages(evaluation).items()
    }
    splits = [result.split for result in evaluations[0].splits]
    return pd.DataFrame.from_dict(rows | dict(baselines), orient="index", columns=splits)


def add_summary_column(scores: pd.DataFrame) -> pd.DataFrame:
    """Flatten `tabulate_scores_by_split`, adding the mean and deviation if there are several splits."""
    table = scores.add_prefix("Split ")
    if scores.shape[1] > 1:
        table.insert(0, "Mean ± deviation", [str(Summary.from_scores(row)) for row in scores.to_numpy()])
    return table.rename_axis("Model").reset_index()


def tabulate_validation_scores(evaluation: Evaluation) -> pd.DataFrame:
    """Return the cross-validated and validation scores, for a graph with no test nodes."""
    rows = [
        (result.split, result.scorer_train, result.scorer_val, result.refiner_val)
        for result in evaluation.splits
    ]
    columns = ["Split", "Scorer, cross-validated", "Scorer, validation", "Refiner, validation"]
    return pd.DataFrame(rows, columns=columns).dropna(axis=1, how="all")


def score_external_models(
    models: Iterable[ExternalModel], graph: Graph, evaluation: Evaluation
) -> dict[str, list[float]]:
    """Return each model's test scores on the evaluation's splits, with NaN for a split that it lacks."""
    split_indices, rows = [result.split for result in evaluation.splits], {}
    for model in models:
        scores = {
            index: model.compute_test_score(graph, index, evaluation.metric)
            for index in split_indices
            if index in model.probabilities
        }
        suffix = "" if len(scores) == len(split_indices) else f", split {', '.join(map(str, scores))} only"
        if scores:
            rows[f"{model.name} (yours{suffix})"] = [scores.get(index, np.nan) for index in split_indices]
    return rows
