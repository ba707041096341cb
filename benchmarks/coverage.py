"""The coverage of the 90% intervals of `ncore.predict`, on generated review jobs."""

import argparse
from collections.abc import Sequence

import numpy as np
import pandas as pd

import ncore
from benchmarks.common import log_step, print_table
from benchmarks.situations import SITUATIONS, ReviewJob
from ncore.core.metrics import evaluate_metric
from ncore.prediction import Prediction

TOP = 20


def main(argv: Sequence[str]) -> None:
    parser = argparse.ArgumentParser("python -m benchmarks coverage", description=__doc__)
    parser.add_argument(
        "--situations", nargs="+", choices=SITUATIONS, default=list(SITUATIONS), metavar="NAME"
    )
    parser.add_argument("--seeds", type=int, default=20, help="of each situation")
    parser.add_argument("--refiner", action="store_true", help="train the refiner too, which is slower")
    arguments = parser.parse_args(argv)
    rows = []
    for situation_index, name in enumerate(SITUATIONS):
        if name in arguments.situations:
            log_step(name)
            # Each situation has its own seeds: those that differ in one column would otherwise be correlated.
            jobs = (SITUATIONS[name](1000 * situation_index + seed) for seed in range(arguments.seeds))
            rows += [{"Situation": name} | _evaluate_job(job, arguments.refiner) for job in jobs]
    frame = pd.DataFrame(rows)
    summaries = [_summarise_runs(str(name), part) for name, part in frame.groupby("Situation", sort=False)]
    print_table(
        "Claims against the truth",
        [
            *summaries,
            _summarise_runs("All", frame) | dict.fromkeys(("Hold-out", "Claimed", "True", "Width"), ""),
        ],
        f"The data is generated, with {arguments.seeds} seeds a situation. Figures are means, in percent. "
        f"The top {TOP} are ranked by fraud. Target: ranges hold the truth 85 to 95% of the time.",
    )


def compute_true_score(job: ReviewJob, prediction: Prediction) -> float:
    """Return the score of the predictions for the unlabelled rows against their true labels."""
    run, nodes = prediction.run, prediction.list_nodes()
    true_labels = job.get_true_labels(run.graph)[nodes]
    return evaluate_metric(
        run.settings.metric, true_labels, run.probabilities[nodes], run.predictions[nodes], run.positive_class
    )


def count_detected_frauds(job: ReviewJob, prediction: Prediction, by: str | None = None) -> int:
    graph = prediction.run.graph
    return int(
        np.sum(job.get_true_labels(graph)[prediction.rank_nodes(by, top=TOP)] == graph.classes.index("fraud"))
    )


def _evaluate_job(job: ReviewJob, refine: bool) -> dict[str, object]:
    prediction = ncore.predict(job.to_graph(), refine=refine)
    quality, true_score = prediction.quality, compute_true_score(job, prediction)
    outcome: dict[str, object] = {
        "strategy": quality.strategy,
        "true": true_score,
        "warned": bool(prediction.warnings),
    }
    outcome |= dict.fromkeys(("claimed", "width", "covered", "top covered", "guessing"), np.nan)
    if quality.estimate and (expected := prediction.expected("fraud", TOP)):
        value, low, high = quality.estimate
        outcome |= {"claimed": value, "width": high - low, "covered": float(low <= true_score <= high)}
        outcome["top covered"] = float(
            expected.low <= count_detected_frauds(job, prediction, "fraud") <= expected.high
        )
        outcome["guessing"] = float(not quality.beats_baseline)
    return outcome


def _summarise_runs(name: str, runs: pd.DataFrame) -> dict[str, object]:
    def format_count(column: str) -> str:
        values = runs[column].dropna()
        return f"{values.sum():.0f} of {len(values)} ({values.mean():.0%})" if len(values) else "–"

    def format_mean(column: str) -> str:
        return f"{runs[column].mean():.1f}" if runs[column].notna().any() else "none"

    return {
        "Situation": name,
        "Hold-out": runs["strategy"].mode()[0],
        "Claimed": format_mean("claimed"),
        "True": format_mean("true"),
        "Width": format_mean("width"),
        "Range holds": format_count("covered"),
        f"Top {TOP} range holds": format_count("top covered"),
        "No better than guessing": f"{runs['guessing'].sum():.0f}",
        "Warned": f"{runs['warned'].sum():.0f}",
    }
