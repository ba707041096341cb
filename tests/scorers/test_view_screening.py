"""Screening drops the views that would get no weight."""

import numpy as np
import pytest

import ncore
from ncore.nodes.scorers.evidence import view_fitting
from ncore.nodes.scorers.evidence.views import RidgeView

NODES = 5000


def make_graph(homophilic):
    """Return a graph with weakly informative words, and homophilic or random edges."""
    rng = np.random.default_rng(0)
    labels, sources = np.arange(NODES) % 4, rng.integers(NODES, size=3 * NODES)
    steps = rng.integers(NODES, size=len(sources))
    steps[rng.random(len(steps)) < 0.6 * homophilic] *= 4
    words = rng.random((NODES, 80)) < 0.05 + 0.05 * (np.arange(80) % 4 == labels[:, None])
    return ncore.Graph.from_arrays(np.column_stack([sources, (sources + steps) % NODES]), words, labels)


def fit_and_list_views(monkeypatch, graph, **options):
    """Return the run, and the names of the ridges whose output was computed."""
    seen, predict_block = [], RidgeView.predict_block
    monkeypatch.setattr(
        RidgeView,
        "predict_block",
        lambda view, *arguments: seen.append(view) or predict_block(view, *arguments),
    )
    run = ncore.fit(graph, refine=False, **options)
    return run, {name for name, view in run.fitted.design.views.items() if view in seen}


@pytest.mark.parametrize("homophilic", [False, True])
def test_screening_drops_views_without_losing_accuracy(monkeypatch, homophilic):
    graph = make_graph(homophilic)
    run, fitted = fit_and_list_views(monkeypatch, graph)
    monkeypatch.setattr(view_fitting, "_MIN_SCREENING_WEIGHT", -1)
    unscreened, all_views = fit_and_list_views(monkeypatch, graph)
    assert {"words", "rare_words"} <= fitted
    assert "diffused_features" in fitted if homophilic else fitted < all_views
    assert not any(run.fitted.weights[name] for name in all_views - fitted)
    assert run.score("train") == pytest.approx(unscreened.score("train"), abs=0.5)
    np.testing.assert_allclose(run.model.apply(graph, 0).scores, run.scores, atol=1e-4)


def test_view_with_a_fixed_weight_is_never_dropped(monkeypatch):
    graph = make_graph(homophilic=False)
    run, fitted = fit_and_list_views(monkeypatch, graph)
    dropped = min(run.fitted.design.views.keys() - fitted - {"distant_labels"})
    fixed_run, fitted = fit_and_list_views(monkeypatch, graph, weights={dropped: 0.5})
    assert dropped in fitted and fixed_run.fitted.weights[dropped] == pytest.approx(0.5)


@pytest.mark.parametrize(("class_count", "expected"), [(2, {"curves", "linear"}), (50, {"linear"})])
def test_curves_are_fitted_only_for_few_features_times_classes(monkeypatch, class_count, expected):
    rng, labels = np.random.default_rng(0), np.arange(500) % class_count
    values = rng.normal(size=(class_count, 100))[labels] + rng.normal(size=(500, 100))
    graph = ncore.Graph.from_arrays(np.empty((0, 2), int), values, labels)
    run, fitted = fit_and_list_views(monkeypatch, graph)
    assert fitted == expected and run.score() > 90
    np.testing.assert_allclose(run.model.apply(graph, 0).scores, run.scores, atol=1e-3)
    assert "curves" in fit_and_list_views(monkeypatch, graph, weights={"curves": 1})[1]
