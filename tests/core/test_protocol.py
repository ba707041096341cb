"""Training labels tune, validation labels gate, test labels only report."""

from dataclasses import replace

import numpy as np
import pytest

import ncore
from ncore.core.gate import Gate, evaluate_gate
from ncore.data.generate import planted_graph
from ncore.nodes.scorers import SCORERS


@pytest.fixture(scope="module", params=SCORERS)
def run(request):
    graph = planted_graph(nodes=800, homophily=0.3, feature_signal=0.2, interaction=0.95, in_words=True)
    fitted_run = ncore.fit(graph, 0, request.param)
    assert fitted_run.gate_open
    return fitted_run


def refit_with_labels(run, nodes, labels):
    changed = run.graph.labels.copy()
    changed[nodes] = labels
    return ncore.fit(replace(run.graph, labels=changed), run.split, run.settings.scorer)


def assert_same_models(one, other):
    assert np.array_equal(one.fitted.scores, other.fitted.scores)
    assert np.array_equal(one.fitted.order, other.fitted.order)
    assert np.array_equal(one.refinement.correction, other.refinement.correction)
    assert one.refinement.prior_weight == other.refinement.prior_weight


def test_test_labels_change_no_prediction_and_no_decision(run):
    refitted = refit_with_labels(run, run.split.test, (run.graph.labels[run.split.test] + 1) % 4)
    assert_same_models(run, refitted)
    assert refitted.gate == run.gate
    assert np.array_equal(refitted.predictions, run.predictions)
    assert refitted.score() < run.score() - 30


def test_validation_labels_change_nothing_but_the_verdict(run):
    refitted = refit_with_labels(run, run.split.val, run.fitted.predictions[run.split.val])
    assert_same_models(run, refitted)
    assert not refitted.gate_open
    assert np.array_equal(refitted.predictions, run.fitted.predictions)


def test_any_number_of_threads_gives_the_same_run(run, monkeypatch):
    for count in ("1", "4"):
        monkeypatch.setenv("NCORE_THREADS", count)
        assert_same_models(run, refit_with_labels(run, [], []))


def test_explanations_sum_to_the_refined_score_where_the_gate_is_open(run):
    nodes = np.r_[run.split.train[:3], run.split.test[:3]]
    names, values = run.compute_term_scores(nodes)
    for node, by_term in zip(nodes, values, strict=True):
        explanation = run.explain(node)
        assert tuple(term.name for term in explanation.terms) == names
        assert np.allclose([term.values for term in explanation.terms], by_term, atol=1e-4)
        assert np.allclose(by_term.sum(0), run.scores[node], atol=1e-4)
        assert explanation.predicted == run.scores[node].argmax() == run.predictions[node]
        assert "gate is open" in explanation.notes[-1]


def test_the_gate_needs_more_than_the_margin():
    labels = np.zeros(200, int)

    def build_gate(wrong_before, wrong_after):
        probabilities = (
            np.eye(2)[(np.arange(200) < wrong).astype(int)] for wrong in (wrong_before, wrong_after)
        )
        return evaluate_gate(labels, *probabilities, "accuracy")

    assert not build_gate(7, 6).open
    assert build_gate(7, 5).open
    assert (build_gate(7, 2).fixed, build_gate(7, 2).broken) == (5, 0)
    assert build_gate(7, 2).p_value == pytest.approx(2 / 2**5)
    assert build_gate(7, 7).p_value == 1


@pytest.mark.parametrize("rare", [40, 41, 49])
def test_every_part_is_ranked_for_the_class_that_is_rarer_in_training(rare):
    percentages = {"train": rare, "val": 30, "test": 70}
    labels = np.concatenate([np.arange(100) >= percentage for percentage in percentages.values()])
    graph, split = ncore.Graph.from_arrays(None, labels=labels), ncore.Split(*np.arange(300).reshape(3, 100))
    run = ncore.fit(graph, split, metric="average_precision", refine=False)
    assert {part: run.score_majority_baseline(part) for part in percentages} == pytest.approx(percentages)


@pytest.mark.parametrize(
    ("refiner", "expected_text"),
    [
        (85, "is open"),
        (80.2, "not above the margin"),
        (80, "no gain"),
        (75, "loss of 5.00"),
        (np.nan, "cannot"),
    ],
)
def test_verdict_describes_the_decision(refiner, expected_text):
    assert expected_text in Gate("accuracy", 0.5, 80, refiner, 0, 0, 100).verdict()
