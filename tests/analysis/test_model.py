"""Global analyses of a run: term importance and ablation, top features, calibration and the replay."""

from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest

import ncore
from ncore.analysis import terms
from ncore.analysis.calibration import compute_calibration
from ncore.analysis.layout import compute_layout
from ncore.data.generate import planted_graph
from ncore.output.figures.replay import plot_replay


def fit_planted_graph(scorer="evidence", **parameters):
    return ncore.fit(planted_graph(nodes=600, classes=3, **parameters), scorer=scorer, refine=False)


@pytest.fixture(scope="module", params=["evidence", "paper"])
def run(request):
    return fit_planted_graph(request.param, homophily=0.6)


def test_importances_agree_with_the_nodes_own_explanations(run):
    margins = []
    for node in run.fitted.order:
        explanation = run.explain(int(node), top=1)
        margins.append(
            [
                term.values[explanation.predicted] - term.values[explanation.runner_up]
                for term in explanation.terms
            ]
        )
    sizes = np.abs(margins).sum(0)
    assert terms.compute_term_importance(run)["Share"].tolist() == pytest.approx(
        100 * sizes / sizes.sum(), abs=0.01
    )


def test_the_only_signal_has_the_largest_importance_and_ablation_loss():
    run = fit_planted_graph(homophily=1 / 3, feature_signal=0.8)
    assert terms.compute_term_importance(run).set_index("Term")["Share"].idxmax() == "Own features"
    losses = terms.ablate_terms(run).set_index("Term")["Points lost"]
    assert losses["Own features"] > 30
    assert losses.drop("Own features").abs().max() < 5


def test_importance_and_ablation_read_no_held_out_label(run):
    labels = run.graph.labels.copy()
    labels[run.fitted.order] = (labels[run.fitted.order] + 1) % 3
    other = replace(run, graph=replace(run.graph, labels=labels))
    assert terms.ablate_terms(other).equals(terms.ablate_terms(run))
    assert terms.compute_term_importance(other).equals(terms.compute_term_importance(run))


def test_a_large_graph_is_sampled_among_the_predicted_nodes(run):
    sample = terms.sample_predicted_nodes(run, max_count=50)
    assert len(set(sample)) == 50
    assert set(sample) <= set(run.fitted.order)


@pytest.mark.parametrize("scorer", ["evidence", "paper"])
def test_top_features_name_the_planted_column_and_its_direction(scorer):
    rng = np.random.default_rng(0)
    labels = np.arange(300) % 2
    columns = rng.normal(size=(300, 4)) + np.outer(labels, [0, 0, 3, 0])
    names = {"classes": ["young", "old"], "feature_names": ["a", "b", "age", "c"]}
    run = ncore.fit(ncore.Graph.from_arrays(None, columns, labels, **names), scorer=scorer, refine=False)
    first = terms.rank_class_features(run).groupby("Class")["Feature"].first()
    assert first.to_dict() == {"old": "age (high)", "young": "age (low)"}


def test_compatibility_shows_that_a_class_avoids_itself():
    (margins,) = terms.centre_compatibility(fit_planted_graph(homophily=0.0)).values()
    assert margins.argmin(1).tolist() == [0, 1, 2]


def make_stub_run(confidence, is_correct):
    count = len(confidence)
    return SimpleNamespace(
        split=SimpleNamespace(test=np.arange(count)),
        adjustments={},
        confidence=np.asarray(confidence),
        predictions=np.asarray(is_correct, int),
        graph=SimpleNamespace(labels=np.ones(count, int)),
    )


def test_calibration_of_two_groups_worked_by_hand():
    result = compute_calibration(
        make_stub_run([0.6] * 15 + [0.9] * 15, [1] * 12 + [0] * 3 + [1] * 12 + [0] * 3)
    )
    assert result.bins.to_numpy() == pytest.approx(np.array([[60, 80, 15], [90, 80, 15]]))
    assert result.error == pytest.approx(15)


@pytest.mark.parametrize(
    ("shift", "verdict"), [(-0.1, "overconfident"), (0, "about as sure as it should be"), (0.1, "too modest")]
)
def test_calibration_verdict(shift, verdict):
    rng = np.random.default_rng(0)
    confidence = rng.uniform(0.5, 0.9, 5000)
    assert (
        compute_calibration(make_stub_run(confidence, rng.random(5000) < confidence + shift)).verdict
        == verdict
    )


def test_an_adjusted_run_is_calibrated_on_training_nodes_only(run):
    assert compute_calibration(run).size == len(run.split.test)
    adjusted = compute_calibration(run.scale_terms({"Prior": 2}))
    assert (adjusted.part, adjusted.size) == ("train", len(run.split.train))


def test_the_replay_shows_nodes_in_commit_order_and_counts_them(run):
    figure = plot_replay(run, compute_layout(run.graph))
    sorted_nodes, order = np.sort(run.fitted.order), run.fitted.order
    counts = [int(message["label"]) for message in figure.layout.sliders[0]["steps"]]
    assert (counts[0], counts[-1]) == (0, len(order))
    for frame, count in zip(figure.frames, counts, strict=True):
        assert set(sorted_nodes[frame.data[0].marker.size > 0]) == set(order[:count])
