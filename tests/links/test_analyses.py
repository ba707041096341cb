"""The study's analyses on synthetic trials, with and without a planted effect."""

import re
from itertools import permutations

import numpy as np
import pandas as pd
import pytest

from ncore.links import GRAPHS
from ncore.links.design import SPACE
from ncore.links.metrics import METRICS
from ncore.links.study import analyses
from ncore.links.study.findings import summarise_significant_dimensions, tabulate_findings
from ncore.links.study.plan import ON_TARGET, SEARCH, StudyPlan, plan_first_stage, plan_second_stage
from ncore.links.study.ranking import reduce_space
from ncore.links.study.results import Study

PLAN = StudyPlan(bases=15, seeds=2, comparison=40)
both_forms = pytest.mark.parametrize("corrected", [False, True])


def make_trials(source=None, target=None, val=None, seed=0, space=SPACE):
    """Return trials that score 0.7 plus noise, plus each evaluation set's effect (a function of
    the trials).
    """
    rng = np.random.default_rng(seed)
    trials = pd.concat([plan_first_stage(PLAN), plan_second_stage(PLAN, space, space)], ignore_index=True)
    trials["error"] = None
    for side, get_effect in {"source": source, "target": target, "val": val}.items():
        planted = get_effect(trials) if get_effect else 0
        for metric in METRICS:
            trials[f"{side}_{metric}"] = 0.7 + rng.normal(0, 0.02, len(trials)) + planted
    return trials


@pytest.fixture(scope="module")
def similarities():
    rng = np.random.default_rng(0)
    coordinates = {name: rng.random(2) for name in GRAPHS}
    rows = [(a, b, *(1 - np.abs(coordinates[a] - coordinates[b]))) for a, b in permutations(GRAPHS, 2)]
    return pd.DataFrame(rows, columns=["source", "target", "pyramid_match", "profile"])


@both_forms
def test_noise_is_rarely_significant(similarities, corrected):
    significance = []
    for seed in range(4):
        trials = make_trials(seed=seed)
        tables = (
            analyses.compare_source_and_target(trials, corrected),
            analyses.measure_transfer_loss(trials),
            analyses.compare_choices(trials, "auc", use_gap=corrected),
            analyses.run_gap_anova(trials, corrected),
            analyses.compare_reduced_and_full(trials, corrected),
            analyses.correlate_similarity_and_gap(trials, similarities, "auc", corrected),
        )
        assert all(table["p"].notna().all() for table in tables)
        significance += [is_significant for table in tables for is_significant in table["significant"]]
    assert np.mean(significance) < 0.04


@both_forms
def test_a_drop_is_found_and_a_rise_is_not(corrected):
    dropped = analyses.compare_source_and_target(make_trials(target=lambda trials: -0.02), corrected)
    assert dropped["significant"].all()
    assert (dropped["source"] - dropped["target"]).tolist() == pytest.approx([0.02] * 5, abs=0.005)
    assert not analyses.compare_source_and_target(make_trials(target=lambda trials: 0.02), corrected)[
        "significant"
    ].any()


def test_a_harder_target_is_not_reported_as_transfer_loss():
    assert not analyses.measure_transfer_loss(make_trials(target=lambda trials: -0.1))["significant"].any()
    lossy = make_trials(target=lambda trials: 0.03 * (trials["part"] == ON_TARGET))
    table = analyses.measure_transfer_loss(lossy)
    assert table["significant"].all()
    assert (table["n"] == PLAN.bases * len(SPACE)).all()


@both_forms
def test_a_better_choice_ranks_first_and_only_its_dimension_differs(corrected):
    trials = make_trials(target=lambda t: 0.08 * (t["network"] == "gin") + 0.08 * (t["optimiser"] == "sgd"))
    table = analyses.compute_mean_ranks(trials, "auc", corrected).set_index("choice")
    assert table.loc[["gin", "sgd"], "rank"].max() < 1.1
    assert table.loc["gin", "n"] == PLAN.bases * (1 if corrected else PLAN.seeds)
    tests = analyses.compare_choices(trials, "auc", use_gap=corrected)
    assert tests.loc[tests["significant"], "dimension"].tolist() == ["network", "optimiser"]


@both_forms
def test_one_dimension_with_a_larger_gap_is_identified(corrected):
    trials = make_trials(target=lambda trials: -0.05 * (trials["dimension"] == "layers"))
    assert analyses.run_gap_anova(trials, corrected)["significant"].all()
    pairs = analyses.run_gap_tukey(trials, "auc", corrected)
    assert pairs["significant"].equals((pairs["first"] == "layers") | (pairs["second"] == "layers"))


def test_the_corrected_anova_controls_false_positives_from_base_effects():
    rng = np.random.default_rng(1)

    def draw_base_effects(trials):
        numbers = trials.groupby(["dimension", "base"]).ngroup()
        return rng.normal(0, 0.1, numbers.max() + 1)[numbers]

    studies = [make_trials(target=draw_base_effects, seed=seed) for seed in range(8)]
    uncorrected, corrected = (
        np.mean([analyses.run_gap_anova(trials, flag)["significant"] for trials in studies])
        for flag in (False, True)
    )
    assert uncorrected > 0.6
    assert corrected < 0.15


def test_the_corrected_reduced_space_reads_validation_scores_only():
    trials = make_trials(target=lambda t: 0.1 * (t["layers"] == 1), val=lambda t: 0.1 * (t["layers"] == 3))
    assert reduce_space(trials, on_validation=False)["layers"] == [1]
    assert reduce_space(trials, on_validation=True)["layers"] == [3]


@both_forms
def test_a_better_reduced_space_is_found(corrected):
    trials = make_trials(target=lambda trials: 0.1 * (trials["layers"] == 1), space=SPACE | {"layers": [1]})
    assert analyses.compare_reduced_and_full(trials, corrected)["significant"].all()


@both_forms
def test_a_gap_that_follows_one_similarity_is_found(similarities, corrected):
    trials = make_trials(target=lambda t: 0.2 * t.merge(similarities, how="left")["profile"].fillna(1))
    table = analyses.correlate_similarity_and_gap(trials, similarities, "auc", corrected).set_index("measure")
    assert table.loc["profile", "significant"]
    assert table.loc["profile", "statistic"] < -0.7
    assert abs(table.loc["pyramid_match", "statistic"]) < 0.3


def test_failed_trials_rank_last_and_are_counted():
    trials = make_trials()
    failing = (trials["part"] == SEARCH) & (trials["dimension"] == "rate") & (trials["rate"] == 0.01)
    trials.loc[failing, "error"] = "diverged"
    trials.loc[failing, [f"{side}_{metric}" for side in ("source", "target") for metric in METRICS]] = np.nan
    assert analyses.compute_mean_ranks(trials, "auc", True).set_index("choice").loc["0.01", "rank"] == 3
    assert (analyses.compare_source_and_target(trials, False)["failed"] == failing.sum()).all()


def test_findings_hold_only_where_the_trials_agree(similarities):
    trials = make_trials(target=lambda t: 0.1 * (t["layers"] == 1) + 0.1 * (t["network"] == "gat") - 0.2)
    replicated = tabulate_findings(Study(PLAN, trials, similarities)).set_index("Question")["Held"]
    assert replicated["Is AUC lower on the target?"]
    assert not replicated["Is recall lower on the target?"]
    assert replicated["Layers: which ranks best by AUC?"]
    assert not replicated["Network: which ranks best by AUC?"]


def test_the_summary_names_what_was_planted_and_nothing_else(similarities):
    def get_effect(trials):
        penalty = 0.1 * (trials["structural"] == "none") + 0.2 * (trials["optimiser"] == "sgd")
        return 0.1 * (trials["structural"] == "drnl") - penalty

    significant_text, other_text = summarise_significant_dimensions(
        Study(PLAN, make_trials(target=get_effect), similarities)
    ).split("No clear")
    assert "optimiser (“adam” ranks best" in significant_text
    assert re.search(r"structural encoding \(“drnl” ranks best.*and “none” last", significant_text)
    assert other_text.endswith("for: positional encoding, network, layers, hidden channels, learning rate.")
    assert summarise_significant_dimensions(Study(PLAN, make_trials(), similarities)).startswith(
        "No choice made a clear difference"
    )
