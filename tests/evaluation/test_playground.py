"""The playground's lessons hold on more seeds than the page's default."""

from dataclasses import replace

import pandas as pd
import pytest

from ncore.analysis.lessons import LESSONS
from ncore.analysis.playground import (
    SWEEP_PARAMETERS,
    GeneratorParameters,
    get_test_scores,
    run_experiment,
    run_sweep,
    tabulate_sweep,
)
from ncore.core.errors import InputError
from ncore.ui.views.playground import _format_sweep_summary


def run_lesson(name, seed=0):
    return run_experiment(replace(LESSONS[name].parameters, seed=seed), "evidence")


@pytest.mark.parametrize("seed", [0, 1])
def test_both_outcomes_of_the_gate_are_reached_and_are_right_on_test(seed):
    hidden, plain = run_lesson("Hidden pairs", seed).result, run_lesson("Like links to like", seed).result
    assert hidden.gate_open
    assert hidden.refiner_test > hidden.scorer_test + 5
    assert not plain.gate_open
    assert plain.refiner_test < plain.scorer_test + 1


def test_copying_neighbours_needs_homophily_and_the_scorer_does_not():
    homophilous, noise, opposite = (
        get_test_scores(run_lesson(name))
        for name in ("Like links to like", "Edges are noise", "Opposites attract")
    )
    assert homophilous["Label propagation"] > 85
    assert noise["Label propagation"] == pytest.approx(25, abs=8)
    assert opposite["Label propagation"] < 15
    assert opposite["Scorer"] > noise["Scorer"] + 15
    assert opposite["Scorer"] > opposite["GCN"] + 15


def test_the_scorer_sees_the_pairs_and_only_the_refiner_the_switch():
    hidden = run_lesson("Hidden pairs")
    assert hidden.result.scorer_test > run_lesson("Edges are noise").result.scorer_test + 5
    summary = LESSONS["Hidden pairs"].answer(hidden)
    assert f"Combinations makes {hidden.term_importance['Combinations']:.0f}%" in summary
    assert f"learns more of the rule, and gets {hidden.result.refiner_test:.0f}%" in summary


def test_a_sweep_that_resumes_keeps_its_completed_values():
    cached_experiment = run_lesson("Like links to like")
    completed = dict.fromkeys(SWEEP_PARAMETERS["interaction"].grid[1:], cached_experiment)
    first, *others = run_sweep(GeneratorParameters(nodes=200), "interaction", "evidence", completed=completed)
    assert first.parameters.nodes == 200 and completed[0] is first
    assert all(experiment is cached_experiment for experiment in others)


@pytest.mark.slow
def test_a_sweep_varies_only_one_parameter():
    parameters = GeneratorParameters(homophily=0.25, nodes=400)
    experiments = run_sweep(parameters, "feature_signal", "evidence")
    assert {
        replace(experiment.parameters, feature_signal=parameters.feature_signal) for experiment in experiments
    } == {parameters}
    table = tabulate_sweep(experiments, "feature_signal")
    assert table["Feature signal"].tolist() == list(SWEEP_PARAMETERS["feature_signal"].grid)
    assert table["Scorer"].iloc[-1] > table["Scorer"].iloc[0] + 30
    assert table.filter(like="Share: ").sum(axis=1).tolist() == pytest.approx([100] * len(table))


def test_a_sweep_points_to_hidden_pairs_only_if_it_did_not_try_them():
    def summarise_sweep(parameter_name, parameters):
        return _format_sweep_summary(
            pd.DataFrame({SWEEP_PARAMETERS[parameter_name].title: [0, 1], "Scorer": 90, "Gate": "closed"}),
            parameters,
        )

    assert "Hidden pairs" in summarise_sweep("homophily", GeneratorParameters())
    assert "Hidden pairs" not in summarise_sweep("interaction", GeneratorParameters())
    assert "Hidden pairs" not in summarise_sweep("homophily", GeneratorParameters(interaction=1))


def test_an_unknown_parameter_is_named():
    with pytest.raises(InputError, match="homophily"):
        run_sweep(GeneratorParameters(), "homofily", "evidence")
