"""Tables of the gate's decisions over many splits, at any margin."""

import math

import pandas as pd

from ncore.evaluation.results import Evaluation, Summary
from ncore.nodes.gain_interval import compute_gain_interval
from ncore.nodes.scored_split import STAGES

POLICIES = ("Never refine", "Always refine", "Gated")  # in the order of STAGES


def tabulate_decisions(evaluation: Evaluation, margin: float) -> pd.DataFrame:
    """Return a row for each split that has a gate, decided at `margin`.

    Test scores are included only at the evaluation's own margin, so that they cannot be used to tune it.
    """
    rows = []
    for result in evaluation.splits:
        if gate := result.gate:
            low, high = compute_gain_interval(gate)
            row: dict[str, object] = {
                "Split": result.split,
                "Scorer, validation": gate.scorer,
                "Refiner, validation": gate.refiner,
                "Gain": gate.gain,
                "Gain from": low,
                "Gain to": high,
                "Margin": margin,
                "Gate": "open" if gate.opens_at(margin) else "closed",
                "Fixed": gate.fixed,
                "Broken": gate.broken,
                "p-value": gate.p_value,
            }
            if can_show_test_scores(evaluation, margin):
                test_scores = result.scorer_test, result.refiner_test, result.final_test
                row |= dict(zip(("Scorer, test", "Refiner, test", "Gated, test"), test_scores, strict=True))
            rows.append(row)
    table = pd.DataFrame(rows)
    return (
        table if evaluation.metric == "accuracy" or not rows else table.drop(columns=["Gain from", "Gain to"])
    )


def tabulate_policies(evaluation: Evaluation, margin: float) -> pd.DataFrame:
    """Return each policy's mean validation score and, at the evaluation's own margin, its test score."""
    gates = [result.gate for result in evaluation.splits if result.gate]
    scores = [
        (gate.scorer, gate.refiner, gate.refiner if gate.opens_at(margin) else gate.scorer) for gate in gates
    ]
    table = {
        "Policy": list(POLICIES),
        "Validation": [
            Summary.from_scores(policy_scores).mean for policy_scores in zip(*scores, strict=True)
        ],
    }
    if can_show_test_scores(evaluation, margin):
        table["Test"] = [evaluation.summary(stage).mean for stage in STAGES]
    return pd.DataFrame(table)


def can_show_test_scores(evaluation: Evaluation, margin: float) -> bool:
    return math.isclose(margin, evaluation.margin) and not math.isnan(evaluation.summary().mean)
