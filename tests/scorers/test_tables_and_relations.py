"""Combinations and relations, on generated graphs in which the signal is known."""

import subprocess
import sys
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

import ncore
from ncore.core.explanation import compute_lead
from ncore.core.features import Features
from ncore.core.graph import Graph
from ncore.core.relations import Relation
from ncore.nodes.link_worth import link_worth
from ncore.prediction.reasons import build_reason_columns

NODES = 1500


def make_relation(name, edges, directed=False, **attributes):
    table = pd.DataFrame(attributes)[edges[:, 0] != edges[:, 1]] if attributes else None
    edges = edges[edges[:, 0] != edges[:, 1]].astype(np.int32)
    return Relation(name, edges, directed, Features.from_matrix(table, len(edges)))


def make_graph(relations, features, labels, **changes):
    edges = np.vstack([link_type.edges for link_type in relations])
    graph = Graph.from_arrays(
        edges, features, labels, directed=any(link_type.directed for link_type in relations)
    )
    return replace(graph, relations=tuple(relations), **changes)


def sample_class_edges(rng, labels, count, shift=0):
    sources = rng.integers(len(labels), size=count)
    members = [np.flatnonzero(labels == label) for label in range(labels.max() + 1)]
    targets = [rng.choice(members[(labels[source] + shift) % len(members)]) for source in sources]
    return np.column_stack([sources, targets])


@pytest.fixture(scope="module")
def claims():
    """Fraud is a pair of categories, or one very low rating received. Devices are shuffled."""
    rng = np.random.default_rng(0)
    table = pd.DataFrame({name: rng.choice(list("abc"), NODES) for name in ("fault", "cover")})
    edges, ratings = rng.integers(NODES, size=(6000, 2)), rng.integers(-7, 11, 6000).astype(float)
    ratings[(rng.random(6000) < 0.04) & (edges[:, 0] != edges[:, 1])] = -10
    labels = (table.fault == "a") & (table.cover == "b") | table.index.isin(edges[ratings == -10, 1])
    features = pd.get_dummies(table, prefix_sep=" = ").assign(age=rng.normal(size=NODES))
    links = [
        make_relation("trade", edges, True, rating=ratings),
        make_relation("device", rng.integers(NODES, size=(3000, 2))),
    ]
    return ncore.fit(make_graph(links, features, labels.to_numpy(int)), refine=False)


def get_top_evidence(run, node):
    return run.explain(int(node), rival=1 - int(run.predictions[node])).evidence[0]


def find_low_rated_nodes(run):
    """Return (node, rater) rows for test nodes with exactly one -10 rating and no fraudulent
    category pair.
    """
    trade, graph = run.graph.relations[0], run.graph
    edges = trade.edges[trade.attributes.matrix.toarray()[:, 0] == -10]
    is_single = np.bincount(edges[:, 1], minlength=NODES)[edges[:, 1]] == 1
    lacks_pair = graph.features.matrix.toarray()[edges[:, 1], 0] == 0
    return edges[is_single & lacks_pair & np.isin(edges[:, 1], run.split.test)][:5, ::-1]


def test_a_pair_of_values_is_learned_and_named(claims):
    assert claims.score(metric="accuracy") > 98
    flags = claims.graph.features.matrix.toarray()
    node = next(node for node in claims.split.test if flags[node, 0] and flags[node, 4])
    items = {term.name: term.items for term in claims.explain(int(node)).terms}
    assert "fault = a with cover = b" in [item.name for item in items["Combinations"][:2]]
    assert {"fault = a", "cover = b"} <= {item.name for item in items["Own features"]}


def test_a_link_attribute_leads_to_the_link_and_dropping_it_undoes_the_prediction(claims):
    for node, rater in find_low_rated_nodes(claims):
        item = get_top_evidence(claims, node)
        assert item.name.startswith("lowest rating of trade links received = -10 (typical: ")
        assert item.nodes == (rater,)
        assert claims.predictions[node] == 1
        assert claims.what_if(ncore.Edit(node, drop_edges=(rater,))).predicted == 0


@pytest.mark.parametrize("factors", [{}, {"Combinations": 0.3, "Own features": 2, "Relations": -1}])
def test_items_add_up_to_terms_and_terms_to_scores(claims, factors):
    run = claims.scale_terms(factors)
    nodes = np.r_[run.split.train[:4], run.split.test[:4]]
    names, values = run.compute_term_scores(nodes)
    assert {"Combinations", "Relations"} <= set(names)
    for node, expected in zip(nodes.tolist(), values, strict=True):
        terms = run.explain(node).terms
        np.testing.assert_allclose(
            [sum(item.values for item in term.items) + 0 * term.values for term in terms], expected, atol=1e-4
        )
        np.testing.assert_allclose(expected.sum(0), run.scores[node], atol=1e-4)
        np.testing.assert_allclose(run.what_if(ncore.Edit(node)).scores, run.scores[node], atol=1e-4)


def test_ranked_lists_name_the_same_combinations_as_explanations(claims):
    nodes = claims.split.test[:40]
    class_pairs = claims.predictions[nodes], 1 - claims.predictions[nodes]
    full, margins_only = (
        claims.fitted.compute_breakdowns(nodes, class_pairs=requested_sides)[-1].attributions
        for requested_sides in (None, class_pairs)
    )
    assert len(margins_only[0].rows) < len(full[0].rows)
    for row in range(len(nodes)):
        best = [
            np.sort(attributions[0].compute_leads(*class_pairs)[attributions[0].rows == row])
            for attributions in (full, margins_only)
        ]
        np.testing.assert_allclose(*(margins[margins > 0][-3:] for margins in best), atol=1e-6)
        np.testing.assert_allclose(
            *(
                sum(s.compute_leads(*class_pairs)[s.rows == row].sum() for s in attributions)
                for attributions in (full, margins_only)
            ),
            atol=1e-4,
        )
    node = find_low_rated_nodes(claims)[0, :1]
    assert build_reason_columns(claims, node, np.ones(1, int))[0].to_pylist() == [
        get_top_evidence(claims, node[0]).name
    ]


@pytest.mark.slow
def test_a_saved_model_scores_the_same_without_lightgbm(claims, tmp_path):
    claims.model.save(tmp_path / "model")
    ncore.data.storage.save_graph(claims.graph, tmp_path / "graph.ncore")
    np.save(tmp_path / "scores.npy", claims.scores)
    script = """
import sys, numpy as np, ncore, ncore.data.storage
run = ncore.load_model("model").apply(ncore.data.storage.open_graph("graph.ncore"), 0)
np.testing.assert_allclose(run.scores, np.load("scores.npy"), atol=1e-4)
run.explain(0)
from ncore.data.generate import scale_graph
assert "Combinations" not in ncore.fit(scale_graph(1000), refine=False).fitted.term_names
assert "lightgbm" not in sys.modules
"""
    subprocess.run([sys.executable, "-c", script], cwd=tmp_path, check=True)


def test_a_model_scores_a_graph_that_lacks_a_relation(claims):
    trade = claims.graph.relations[0]
    reduced = make_graph([trade], claims.graph.features, claims.graph.labels)
    assert claims.model.apply(reduced, claims.split).score(metric="accuracy") > 98


def test_ablation_separates_useful_and_useless_relations(claims):
    gain = link_worth(claims)
    assert gain.links.is_significant
    assert {name: link_type.is_significant for name, link_type in gain.relations.items()} == {
        "trade": True,
        "device": False,
    }
    assert gain.sentence.startswith("The links helped")
    assert f"device {gain.relations['device'].score:.1f} (no clear help)" in gain.sentence


@pytest.mark.parametrize("seed", range(3))
def test_ablation_reports_no_gain_from_random_links(seed):
    rng = np.random.default_rng(seed)
    values = rng.normal(size=(NODES, 4))
    labels = values[:, 0] + values[:, 1] * (values[:, 2] > 0) + rng.normal(size=NODES) / 2 > 0.5
    gain = link_worth(
        ncore.fit(Graph.from_arrays(rng.integers(NODES, size=(4000, 2)), values, labels), refine=False)
    )
    assert gain.score_without_links > 80
    assert gain.sentence.startswith("The links did not clearly help")


def test_relations_that_cancel_out_in_the_union_each_keep_their_evidence():
    rng = np.random.default_rng(0)
    labels = rng.integers(2, size=NODES)
    edges = [sample_class_edges(rng, labels, 3000, shift) for shift in (0, 1)]
    typed = make_graph([make_relation("friend", edges[0]), make_relation("foe", edges[1])], None, labels)
    signed = make_graph(
        [make_relation("vote", np.vstack(edges), sign=np.repeat([1.0, -1.0], 3000))], None, labels
    )
    assert ncore.fit(replace(typed, relations=()), refine=False).score() < 60
    for graph, names in ((typed, ("friend", "foe")), (signed, ("positive", "negative"))):
        run = ncore.fit(graph, refine=False)
        homophilic, heterophilic = (run.fitted.compatibility[f"{name} links"] for name in names)
        assert run.score() > 95
        assert homophilic[0, 0] > homophilic[0, 1]
        assert heterophilic[0, 0] < heterophilic[0, 1]


def test_labels_propagate_through_other_node_kinds_despite_a_noise_relation():
    rng = np.random.default_rng(0)
    accounts, devices = np.arange(NODES), rng.integers(200, size=NODES)
    labels = np.r_[devices % 2, np.full(400, -1)]
    shops = np.column_stack([accounts.repeat(8), NODES + 200 + rng.integers(200, size=8 * NODES)])
    links = [
        make_relation("device", np.column_stack([accounts, NODES + devices])),
        make_relation("shop", shops),
    ]
    kind_indices = np.repeat([0, 1, 2], [NODES, 200, 200])
    graph = make_graph(
        links,
        None,
        labels,
        kinds=("account", "device", "shop"),
        kind_indices=kind_indices,
        context_mask=kind_indices > 0,
    )
    run = ncore.fit(graph, refine=False)
    assert run.score() > 95
    node = int(run.split.test[0])
    items = next(term.items for term in run.explain(node).terms if term.name == "Relations")
    peers = [item for item in items if item.kind == "node" and item.index < NODES]
    assert devices[peers[0].index] == devices[node]
    assert compute_lead(peers[0], labels[node], 1 - labels[node]) > 0
    assert not run.explain(node).notes and "not among those to be predicted" in run.explain(NODES).notes[0]


def make_linked_graph(device_effect, device_count, seed):
    """Return a graph whose rows are linked on `device`. The first 1,200 of 3,000 are labelled."""
    rng = np.random.default_rng(seed)
    devices, values = rng.integers(device_count, size=3000), rng.normal(size=(3000, 4))
    logits = device_effect * (devices < 0.15 * device_count) + values[:, 0] + 0.7 * values[:, 1] - 3
    labels = (logits + rng.logistic(size=3000) > 0).astype(int)
    nodes = pd.DataFrame(values, columns=list("abcd")).assign(
        id=range(3000),
        device=np.char.add("d", devices.astype(str)),
        label=pd.Series(labels[:1200], dtype="Int64"),
    )
    return ncore.from_pandas(nodes, id="id", label="label", link_on="device")


def fit_on_all_labels(graph):
    return ncore.fit(graph, ncore.Split(*np.split(np.arange(1200), [1190, 1195])), refine=False)


def test_a_category_with_many_values_does_not_dilute_the_other_columns():
    weights = fit_on_all_labels(make_linked_graph(0, 250, 0)).fitted.weights
    assert weights["common_columns"] > 3 * (weights["linear"] + weights["curves"])


def test_a_model_without_the_view_of_common_columns_still_applies():
    fitted = fit_on_all_labels(make_linked_graph(0, 250, 0)).fitted
    earlier = replace(
        fitted.scorer,
        **{
            field: {
                name: value
                for name, value in getattr(fitted.scorer, field).items()
                if name != "common_columns"
            }
            for field in ("fits", "weights", "initial_weights")
        },
    )
    assert np.isfinite(fitted.from_scorer(earlier, fitted.graph, fitted.train_labels).scores).all()


@pytest.mark.parametrize("seed", range(4))
def test_a_linked_column_that_causes_the_class_is_not_mistaken_for_leakage(seed):
    run = fit_on_all_labels(make_linked_graph(4, 40, seed))
    assert "device" in run.fitted.graph.features.columns
    assert not [warning for warning in run.warnings if "leakage" in warning]
