"""The Scorer and FittedScorer contract, checked for every scorer."""

import pickle
from dataclasses import replace
from functools import cache

import numpy as np
import pytest

import ncore
from ncore import Edit, Graph, Split
from ncore.core.explanation import TOP_ITEMS, Explanation, compute_lead
from ncore.core.features import FeatureKind, Features
from ncore.data.generate import planted_graph
from ncore.nodes.scorers import SCORERS
from ncore.prediction.reasons import build_reason_columns
from ncore.runtime.progress import Cancelled

NODES = 120
TOLERANCE = 1e-4
SPLIT = Split(np.arange(60), np.arange(60, 90), np.arange(90, NODES))

pytestmark = pytest.mark.parametrize("scorer", SCORERS)


def make_graph(**changes):
    """Return a directed, weighted graph with a hub, isolated nodes and every kind of feature."""
    rng = np.random.default_rng(0)
    labels = np.arange(NODES) % 3
    sources = rng.integers(NODES - 6, size=350)
    targets = (sources + 3 * rng.integers(38, size=350) + (rng.random(350) < 0.3)) % (NODES - 6)
    edges = np.vstack([np.column_stack([sources, targets]), [[100, other] for other in range(0, 110, 2)]])
    size = labels + rng.normal(size=NODES)
    size[::11] = np.nan
    words = rng.random((NODES, 30)) < np.where(np.arange(30) % 3 == labels[:, None], 0.25, 0.08)
    rows = np.column_stack([size, 20_000 + rng.integers(99, size=NODES), rng.random(NODES) < 0.4, words])
    names = ["size", "joined", "verified", *(f"word {number}" for number in range(30))]
    features = Features.from_matrix(
        rows, NODES, names, [FeatureKind.NUMBER, FeatureKind.DATE, FeatureKind.FLAG] + [FeatureKind.WORD] * 30
    )
    arguments = {"edges": edges, "features": features, "labels": labels, "directed": True} | changes
    weights = None if arguments["edges"] is None else rng.uniform(0.5, 2, len(arguments["edges"]))
    return Graph.from_arrays(**arguments, weights=weights, ids=[f"n{node}" for node in range(NODES)])


def fit(scorer, graph, split=SPLIT, **options):
    return ncore.fit(graph, split, scorer, refine=False, **options).fitted


@cache
def fit_example(scorer):
    return fit(scorer, make_graph())


@pytest.fixture
def fitted(scorer):
    return fit_example(scorer)


def explain_node(fitted, node, top=TOP_ITEMS, rival=None):
    breakdowns, predicted = fitted.compute_breakdowns(np.array([node])), int(fitted.predictions[node])
    explanation = Explanation.from_breakdowns(
        fitted.graph, node, fitted.scores[node], predicted, breakdowns, top, rival
    )
    return replace(explanation, notes=fitted.get_notes(node))


def explain_edit(fitted, edit):
    return explain_node(fitted.apply_edit(edit), edit.node)


def assert_close(actual, expected):
    np.testing.assert_allclose(actual, expected, rtol=0, atol=TOLERANCE, equal_nan=False)


def assert_adds_up(explanation):
    assert_close(sum(term.values for term in explanation.terms), explanation.scores)
    for term in explanation.terms:
        for items in filter(None, (term.items, term.by_feature)):
            assert_close(sum(item.values for item in items), term.values)
        # Only the prior may be a bare number.
        assert term.items or term.name == "Prior" or not term.values.any()


def assert_exact(fitted, nodes, top=TOP_ITEMS):
    for node, values in zip(nodes, fitted.compute_term_scores(np.array(nodes)), strict=True):
        explanation = explain_node(fitted, node, top)
        assert_adds_up(explanation)
        assert_close(explanation.scores, fitted.scores[node])
        assert explanation.predicted == fitted.predictions[node]
        assert tuple(term.name for term in explanation.terms) == fitted.term_names
        assert_close([term.values for term in explanation.terms], values)


def test_fitted_scorer_is_accurate_and_has_every_field(fitted):
    assert fitted.scores.shape == (NODES, 3) and fitted.scores.dtype == np.float64
    assert np.mean(fitted.predictions == make_graph().labels) > 0.7
    assert sorted(fitted.order) == list(range(60, NODES))
    assert 0 < fitted.temperature < np.inf
    assert {matrix.shape for matrix in fitted.compatibility.values()} == {(3, 3)}
    assert (fitted.graph.labels == -1).all()


@pytest.mark.parametrize("top", [None, 1, TOP_ITEMS])
def test_explanations_sum_to_the_scores(fitted, top):
    assert_exact(fitted, range(NODES)[:: 1 if top else 5], top)


def test_items_carry_the_users_names(fitted):
    graph = fitted.graph
    items = [item for term in explain_node(fitted, 100, None).terms for item in term.items]
    assert all(item.kind != "others" for item in items)
    features = [item for item in items if item.kind == "feature"]
    nodes = [item for item in items if item.kind == "node" and item.index != 100]
    assert features and all(graph.features.names[item.index] in item.name for item in features)
    assert nodes and all(item.name == graph.ids[item.index] for item in nodes)
    assert any(item.kind == "others" for term in explain_node(fitted, 100, 2).terms for item in term.items)


def test_term_scores_take_any_list_of_nodes(fitted):
    nodes = np.array([119, 3, 100, 3])
    assert_close(fitted.compute_term_scores(nodes).sum(1), fitted.scores[nodes])
    assert fitted.compute_term_scores(nodes[:0]).shape == (0, len(fitted.term_names), 3)


@pytest.mark.parametrize("node", [4, 70, 100, 119])
def test_an_empty_edit_changes_nothing(fitted, node):
    before, after = explain_node(fitted, node), explain_edit(fitted, Edit(node))
    assert_close([term.values for term in after.terms], [term.values for term in before.terms])
    assert (after.predicted, after.notes) == (before.predicted, before.notes)


@pytest.mark.parametrize("node", [4, 100])
def test_each_kind_of_edit_moves_the_score_and_leaves_the_model_alone(fitted, node):
    before, others = fitted.scores.copy(), fitted.graph.neighbours(node).tolist()
    for edit in (
        Edit(node, drop_edges=tuple(others)),
        Edit(node, labels=dict.fromkeys(others, 2)),
        Edit(node, features={0: -2.0, 5: 1.0, 8: 1.0}),
    ):
        after = explain_edit(fitted, edit)
        assert_adds_up(after)
        assert np.abs(after.scores - before[node]).max() > TOLERANCE
    np.testing.assert_array_equal(fitted.scores, before)
    assert_exact(fitted, [node])


@pytest.mark.parametrize("rival", [None, 0, 1, 2])
def test_top_items_are_selected_by_margin_over_the_rival(fitted, rival):
    for node in range(0, NODES, 9):
        short, full = explain_node(fitted, node, 2, rival), explain_node(fitted, node, None, rival)
        class_pairs = full.predicted, full.rival
        assert full.rival == (full.runner_up if rival in (None, full.predicted) else rival)
        pairs = [(one.items, other.items) for one, other in zip(short.terms, full.terms, strict=True)]
        for top_items, full_items in [*pairs, (short.evidence, full.evidence)]:
            for kind in ("feature", "node"):
                top_margins, all_margins = (
                    [abs(compute_lead(i, *class_pairs)) for i in items if i.kind == kind]
                    for items in (top_items, full_items)
                )
                assert top_margins[:2] == pytest.approx(sorted(all_margins, reverse=True)[:2])


def test_evidence_sums_a_node_over_all_terms_before_truncation(fitted):
    full = explain_node(fitted, 100, None)
    for merged_item in (item for item in explain_node(fitted, 100, 3).evidence if item.kind == "node"):
        by_term = {
            t.name: i for t in full.terms for i in t.items if (i.kind, i.index) == ("node", merged_item.index)
        }
        assert_close(merged_item.values, sum(item.values for item in by_term.values()))
        assert set(merged_item.terms) >= by_term.keys() and len(by_term) > 1


def test_batch_attributions_sum_to_term_scores(fitted):
    nodes = np.array([119, 3, 100, 3, 70])
    for index, breakdown in enumerate(fitted.compute_breakdowns(nodes)):
        totals = np.zeros((len(nodes), 3))
        for attributions in breakdown.attributions:
            np.add.at(totals, attributions.rows, attributions.values)
        assert_close(totals, fitted.compute_term_scores(nodes)[:, index])


def test_feature_effects_point_to_the_planted_classes(fitted):
    effects = fitted.compute_feature_effects()
    assert effects.shape == (33, 3)
    assert effects[0, 2] > effects[0, 0]
    assert np.mean(effects[3:].argmax(1) == np.arange(30) % 3) > 0.6


def test_reweighting_scales_the_named_terms(fitted):
    assert_close(fitted.reweight_terms({}).scores, fitted.scores)
    factors = {"Prior": 2.0, "Neighbour vote": 0.0}
    changed, nodes = fitted.reweight_terms(factors), np.arange(NODES)
    before, after = fitted.compute_term_scores(nodes), changed.compute_term_scores(nodes)
    for name, factor in factors.items():
        index = fitted.term_names.index(name)
        assert_close(after[:, index], factor * before[:, index])
    assert_exact(changed, [4, 70, 100, 119])
    assert not fitted.reweight_terms(dict.fromkeys(fitted.term_names, 0.0)).scores.any()


def test_pickle_round_trip(fitted):
    assert_exact(fitted, [4, 100])
    copy = pickle.loads(pickle.dumps(fitted))
    np.testing.assert_array_equal(copy.scores, fitted.scores)
    assert_exact(copy, [4, 100])
    edit = Edit(100, drop_edges=(0,))
    assert_close(explain_edit(copy, edit).scores, explain_edit(fitted, edit).scores)


def test_fit_accepts_its_own_weights(scorer, fitted):
    refitted = fit(scorer, make_graph(), weights=fitted.weights)
    assert refitted.weights == pytest.approx(fitted.weights)
    assert np.mean(refitted.predictions[60:] == fitted.predictions[60:]) >= 0.95


@pytest.mark.parametrize("threads", ["1", "3"])
def test_the_number_of_threads_changes_nothing(scorer, fitted, monkeypatch, threads):
    monkeypatch.setenv("NCORE_THREADS", threads)
    np.testing.assert_array_equal(fit(scorer, make_graph()).scores, fitted.scores)


def test_random_labels_score_near_chance_on_training_nodes(scorer):
    graph = planted_graph(800, classes=2)
    graph = replace(graph, labels=np.random.default_rng(1).integers(2, size=800))
    assert ncore.fit(graph, 0, scorer, refine=False).score("train") < 60


def test_progress_rises_and_can_cancel(scorer):
    fractions = []
    fit(scorer, make_graph(), progress=lambda fraction, step: fractions.append(fraction))
    assert fractions and fractions == sorted(fractions) and 0 <= fractions[0] <= fractions[-1] <= 1

    def raise_cancelled(fraction, step):
        raise Cancelled

    with pytest.raises(Cancelled):
        fit(scorer, make_graph(), progress=raise_cancelled)


def make_train_split(train):
    return Split(train, [], [])


DEGENERATE = {
    "no edges": ({"edges": None}, SPLIT),
    "no features": ({"features": None}, SPLIT),
    "neither": ({"edges": None, "features": None}, SPLIT),
    "constant features": ({"features": np.full((NODES, 2), 1e9)}, SPLIT),
    "all values missing": ({"features": np.full((NODES, 2), np.nan)}, SPLIT),
    "huge values": ({"features": np.random.default_rng(0).normal(size=(NODES, 2)) * 1e30}, SPLIT),
    "a class missing from training": ({}, make_train_split([node for node in range(60) if node % 3])),
    "one class in training": ({}, make_train_split(np.arange(0, 60, 3))),
    "one class in all": ({"labels": np.zeros(NODES)}, SPLIT),
    "one label": ({}, make_train_split([7])),
    "one label a class": ({}, make_train_split([0, 1, 2])),
    "only isolated labels": ({}, make_train_split(np.arange(NODES - 6, NODES))),
    "every node in training": ({}, make_train_split(np.arange(NODES))),
}


@pytest.mark.parametrize("case", DEGENERATE)
def test_degenerate_graphs_are_scored_and_explained(scorer, case):
    changes, split = DEGENERATE[case]
    fitted, nodes = fit(scorer, make_graph(**changes), split), np.array([0, 7, 100, 119])
    assert np.isfinite(fitted.scores / fitted.temperature).all()
    assert len(fitted.order) == NODES - len(split.train)
    assert_exact(fitted, nodes)
    assert_close(explain_edit(fitted, Edit(100)).scores, fitted.scores[100])
    assert np.isfinite(fitted.compute_feature_effects()).all()
    run = ncore.fit(make_graph(**changes), split, scorer, refine=False)
    assert all(build_reason_columns(run, nodes, run.predictions[nodes])[0].to_pylist())
    reloaded = ncore.load_model(run.model.to_bytes()).apply(run.graph, split)
    assert_close(reloaded.scores, run.scores)


@pytest.mark.parametrize("detail", ["all", "adjacent"])
def test_margin_attributions_match_full_attributions(fitted, detail):
    nodes, class_pairs = (
        np.array([119, 3, 100, 3, 70]),
        (np.array([0, 1, 2, 2, 0]), np.array([1, 0, 0, 1, 2])),
    )

    def sum_margins(breakdown):
        totals = np.zeros((len(nodes), 2))
        for attributions in breakdown.attributions:
            np.add.at(
                totals,
                (attributions.rows, int(attributions.source.kind == "node")),
                attributions.compute_leads(*class_pairs),
            )
        return totals

    full, margins_only = (
        fitted.compute_breakdowns(nodes, detail, requested_sides) for requested_sides in (None, class_pairs)
    )
    assert_close([*map(sum_margins, margins_only)], [*map(sum_margins, full)])


def test_negative_node_indices(fitted):
    assert_close(
        fitted.compute_term_scores(np.array([-1, 3])), fitted.compute_term_scores(np.array([NODES - 1, 3]))
    )
