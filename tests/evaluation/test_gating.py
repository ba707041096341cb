"""The gate over many splits, at its own margin and at others."""

import math
from types import SimpleNamespace

import numpy as np
import pytest

import ncore
from ncore.core.gate import DEFAULT_MARGIN, Gate
from ncore.core.metrics import evaluate_metric
from ncore.data.generate import planted_graph
from ncore.evaluation import Evaluation, SplitResult, gating, per_split
from ncore.nodes.gain_interval import bootstrap_gain_interval, compute_gain_interval


def build_split_result(split, gain, scorer_test, refiner_test):
    gate = Gate("accuracy", DEFAULT_MARGIN, 80.0, 80.0 + gain, fixed=10 + int(2 * gain), broken=10, size=200)
    return SplitResult(split, 79.0, 80.0, scorer_test, gate.refiner, refiner_test, gate, None, {}, 300, 125)


@pytest.fixture
def evaluation():
    results = (
        build_split_result(0, -1.0, 70.0, 64.0),
        build_split_result(1, 0.5, 70.0, 73.0),
        build_split_result(2, 2.0, 70.0, 76.0),
    )
    return Evaluation("synthetic", "evidence", "accuracy", DEFAULT_MARGIN, results)


@pytest.mark.parametrize(("margin", "opened"), [(0.0, [1, 2]), (0.5, [2]), (1.9, [2]), (2.0, [])])
def test_a_gain_must_exceed_the_margin(evaluation, margin, opened):
    assert gating.tabulate_decisions(evaluation, margin).query("Gate == 'open'")["Split"].tolist() == opened


def test_policies_match_manual_calculation(evaluation):
    table = gating.tabulate_policies(evaluation, DEFAULT_MARGIN)
    assert table["Test"].tolist() == pytest.approx([70, 71, 72])
    assert table["Validation"].tolist() == pytest.approx([80, 80.5, 80 + 2 / 3])
    assert gating.tabulate_policies(evaluation, 0)["Validation"].iloc[2] == pytest.approx(80 + 2.5 / 3)


@pytest.mark.parametrize("table", [gating.tabulate_decisions, gating.tabulate_policies])
def test_test_scores_are_given_only_at_the_official_margin(evaluation, table):
    assert table(evaluation, DEFAULT_MARGIN).columns.str.contains("test", case=False).any()
    assert not table(evaluation, DEFAULT_MARGIN + 0.1).columns.str.contains("test", case=False).any()


@pytest.mark.parametrize(("size", "fixes", "breaks"), [(59, 0.08, 0.03), (800, 0.05, 0.04), (300, 0.2, 0.01)])
def test_the_gain_interval_covers_the_true_gain_95_times_in_100(size, fixes, breaks):
    draws = np.random.default_rng(0).multinomial(size, [fixes, breaks, 1 - fixes - breaks], 2000)
    intervals = np.array(
        [compute_gain_interval(Gate("accuracy", 0, 0, 0, *draw[:2], size)) for draw in draws]
    )
    true_gain = 100 * (fixes - breaks)
    assert 0.93 < np.mean((intervals[:, 0] <= true_gain) & (true_gain <= intervals[:, 1])) < 0.985


def test_resampling_agrees_with_the_closed_form_for_accuracy():
    run = ncore.fit(planted_graph(nodes=1500, homophily=0.25, interaction=0.9, in_words=True))
    assert run.gate.fixed + run.gate.broken > 30
    assert bootstrap_gain_interval(run) == pytest.approx(compute_gain_interval(run.gate), abs=1.5)


def test_the_table_by_split_follows_the_gate(evaluation):
    scores = per_split.tabulate_scores_by_split([evaluation], {"Majority": [50.0, 52.0, math.nan]})
    assert scores.loc["evidence, gated"].tolist() == [70, 70, 76]
    table = per_split.add_summary_column(scores).set_index("Model")
    assert table.loc["Majority", "Mean ± deviation"] == "51.00 ± 1.00"
    assert table.loc["evidence + refiner", "Split 1"] == 73


@pytest.mark.slow
def test_a_large_validation_set_gets_the_same_interval_from_smaller_resamples(monkeypatch):
    rng, size = np.random.default_rng(0), 40_000
    labels, sample_sizes = rng.integers(2, size=size), set()

    def compute_metric(nodes, probabilities, predictions):
        sample_sizes.add(len(nodes))
        return evaluate_metric("average_precision", labels[nodes], probabilities, positive=1)

    run = SimpleNamespace(
        graph=SimpleNamespace(labels=labels),
        split=SimpleNamespace(val=np.arange(size)),
        settings=SimpleNamespace(seed=0),
        compute_metric=compute_metric,
    )
    scores = [np.eye(2)[labels] + rng.normal(0, noise, (size, 2)) for noise in (1.0, 0.9)]
    outputs = [(values, values.argmax(1)) for values in scores]
    low, high = bootstrap_gain_interval(run, outputs=outputs)
    assert sample_sizes == {size, 10_000}
    monkeypatch.setattr("ncore.nodes.gain_interval.MIN_RESAMPLE_SIZE", size)
    assert bootstrap_gain_interval(run, outputs=outputs) == pytest.approx(
        (low, high), abs=0.15 * (high - low)
    )
