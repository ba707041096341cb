"""Applying a model to other graphs, and saving, loading and validating its file."""

import gc
import io
import json
import weakref
import zipfile
from dataclasses import replace
from functools import cache, partial

import numpy as np
import pandas as pd
import pytest

import ncore
from ncore import Graph, InputError, Split
from ncore.core.features import Features
from ncore.data.storage import save_graph
from ncore.nodes.scorers import SCORERS

NODE_COUNT = 900


def build_table_graph(
    nodes=None, labels=None, names=("size", "weight", "colour = red", "colour = blue"), **changes
):
    """Return a generated directed graph and its true labels. `nodes` selects rows, and `names` columns."""
    rng = np.random.default_rng(0)
    true_labels = rng.integers(3, size=NODE_COUNT)
    red = rng.random(NODE_COUNT) < 0.2 + 0.2 * true_labels
    columns = {"size": rng.normal(true_labels), "weight": rng.normal(size=NODE_COUNT), "colour = red": red}
    columns |= {"colour = blue": ~red, "extra": rng.normal(size=NODE_COUNT)} | changes
    edges = rng.integers(NODE_COUNT, size=(9000, 2))
    edges = edges[(true_labels[edges[:, 0]] == true_labels[edges[:, 1]]) | (rng.random(9000) < 0.2)]
    nodes = np.arange(NODE_COUNT) if nodes is None else np.asarray(nodes)
    new_indices = np.full(NODE_COUNT, -1)
    new_indices[nodes] = np.arange(len(nodes))
    visible_labels = np.where(np.arange(NODE_COUNT) % 2, true_labels, -1) if labels is None else labels
    graph = Graph.from_arrays(
        new_indices[edges][(new_indices[edges] >= 0).all(1)],
        np.column_stack([columns[name] for name in names])[nodes],
        visible_labels[nodes],
        directed=True,
        ids=[f"n{node}" for node in nodes],
        classes=["a", "b", "c"],
        feature_names=names,
    )
    return graph, true_labels[nodes]


def fit_on_all_labels(graph, scorer="evidence"):
    return ncore.fit(graph, Split(graph.labels >= 0, [], []), scorer, refine=False)


@cache
def get_cached_run(scorer="evidence"):
    return fit_on_all_labels(build_table_graph()[0], scorer)


def assert_close(actual, expected):
    np.testing.assert_allclose(actual, expected, rtol=0, atol=1e-4)


@pytest.mark.parametrize("scorer", SCORERS)
def test_a_saved_model_reproduces_its_run_and_apply_does_not_mutate_it(scorer, tmp_path):
    run = get_cached_run(scorer)
    run.model.save(tmp_path / "saved")
    model = ncore.load_model(tmp_path / "saved")

    def read_members():
        archive = zipfile.ZipFile(io.BytesIO(model.to_bytes()))
        return [archive.read(name) for name in archive.namelist()]

    before = read_members()
    model.apply(build_table_graph(range(100, 700))[0]).explain(0)
    restored = model.apply(run.graph)
    assert read_members() == before
    assert_close(restored.probabilities, run.probabilities)
    assert [item.name for item in restored.explain(4).evidence] == [
        item.name for item in run.explain(4).evidence
    ]


def test_deleting_a_run_frees_its_graphs_without_garbage_collection():
    get_cached_run().explain(0)  # compiling kernels leaves cycles of its own
    gc.disable()
    try:
        run = fit_on_all_labels(build_table_graph()[0])
        run.explain(0)
        model, graphs = run.model, [weakref.ref(run.graph), weakref.ref(run.fitted.graph)]
        del run
        assert model and not any(graph() for graph in graphs)
    finally:
        gc.enable()


def test_rows_columns_and_classes_come_in_any_order():
    order = np.random.default_rng(1).permutation(NODE_COUNT)
    graph = build_table_graph(order, names=("colour = blue", "extra", "weight", "colour = red", "size"))[0]
    graph = replace(graph, classes=("c", "b", "a"), labels=np.where(graph.labels < 0, -1, 2 - graph.labels))
    assert_close(get_cached_run().model.apply(graph).probabilities, get_cached_run().probabilities[order])


@pytest.mark.parametrize("scorer", SCORERS)
def test_accuracy_on_a_larger_graph_is_close_to_a_refit(scorer):
    larger_graph, true_labels = build_table_graph()
    model, new = (
        fit_on_all_labels(build_table_graph(range(700))[0], scorer).model,
        np.arange(700, NODE_COUNT, 2),
    )
    applied, refitted = (
        np.mean(run.predictions[new] == true_labels[new])
        for run in (model.apply(larger_graph), get_cached_run(scorer))
    )
    assert applied > max(refitted - 0.05, 0.7)
    assert np.array_equal(
        model.get_trained_mask(larger_graph), (larger_graph.labels >= 0) & (np.arange(NODE_COUNT) < 700)
    )


@pytest.mark.parametrize("scorer", SCORERS)
def test_a_new_label_is_evidence_for_others_and_hidden_from_its_own_node(scorer):
    model, node, scores = get_cached_run(scorer).model, 10, []
    for label in (0, 2):
        labels = get_cached_run(scorer).graph.labels.copy()
        labels[node] = label
        scores.append(model.apply(build_table_graph(labels=labels)[0]).scores)
    assert_close(scores[0][node], scores[1][node])
    assert np.abs(scores[0] - scores[1])[get_cached_run().graph.neighbours(node)].max() > 0.01


def test_an_unknown_id_gets_no_coefficient_of_its_own():
    graph = build_table_graph()[0]
    model = ncore.fit(graph, Split(graph.labels >= 0, [], []), weights={"adjacency": 1.0}).model

    def get_node_items(graph):
        (position,) = (term for term in model.apply(graph).explain(0).terms if term.name == "Position")
        return [item for item in position.items if item.kind == "node"]

    assert get_node_items(graph)
    assert not get_node_items(replace(graph, ids="other " + graph.ids))


@pytest.mark.parametrize("scorer", SCORERS)
def test_one_row_without_labels_or_links_is_scored_and_has_reasons(scorer):
    run = get_cached_run(scorer).model.apply(build_table_graph([2], size=np.full(NODE_COUNT, 4.0))[0])
    assert run.predictions[0] == 2
    assert "size = 4" in [item.name for item in run.explain(0).evidence]


def test_graph_mismatches_are_reported():
    model, graph = get_cached_run().model, get_cached_run().graph
    with pytest.raises(InputError, match="needs 'weight', 'colour'"):
        model.apply(build_table_graph(names=("size",))[0])
    with pytest.raises(InputError, match="no class 'd'"):
        model.apply(replace(graph, classes=("a", "b", "d")))
    with pytest.raises(InputError, match="directed"):
        model.apply(replace(graph, arcs=None))
    assert (
        "count as absent"
        in model.apply(build_table_graph(names=("size", "weight", "colour = red"))[0]).warnings[-1]
    )


def test_a_new_node_kind_is_accepted():
    graph = replace(get_cached_run().graph, kinds=("shop", "buyer"), kind_indices=np.arange(NODE_COUNT) % 2)
    new_graph = replace(graph, kinds=("buyer", "courier", "shop"), kind_indices=np.arange(NODE_COUNT) % 3)
    run = fit_on_all_labels(graph).model.apply(new_graph)
    assert [run.graph.get_kind_name(node) for node in range(3)] == ["buyer", "courier", "shop"]


@pytest.mark.parametrize("as_file", [True, False])
def test_rows_without_ids_are_recognised_by_their_values_and_not_their_numbers(as_file, tmp_path):
    def build_source(rows):
        rows = rows.reset_index(drop=True)
        rows.to_csv(tmp_path / "rows.csv", index=False)
        return tmp_path / "rows.csv" if as_file else rows

    rng = np.random.default_rng(0)
    rows = pd.DataFrame({"size": rng.normal(size=200), "shop": rng.choice(list("abcdefgh"), 200)})
    rows["label"] = np.where(rows["size"] > rng.normal(size=200), "big", "small")
    model = fit_on_all_labels(
        ncore.read_graph(nodes=build_source(rows[:100]), label="label", link_on=["shop"]).graph
    ).model
    new_graph = model.read_graph(nodes=build_source(rows[50:][::-1])).graph
    assert model.get_trained_mask(new_graph).tolist() == [False] * 100 + [True] * 50


def test_drift_is_detected_in_shifted_columns_and_not_in_samples():
    model, rng = get_cached_run().model, np.random.default_rng(2)
    for size in (20, 100, 600):
        subgraph = build_table_graph(rng.choice(NODE_COUNT, size, replace=False))[0]
        assert list(model.detect_drift(subgraph)) == ["number of links"]  # links to other nodes are lost
    shifted_columns = {"weight": rng.normal(2, size=NODE_COUNT), "colour = red": np.zeros(NODE_COUNT)}
    assert list(model.detect_drift(build_table_graph(**shifted_columns)[0])) == ["weight", "colour"]
    with_missing = np.where(
        np.arange(NODE_COUNT) % 2, np.nan, get_cached_run().graph.features.matrix[:, [0]].toarray()[:, 0]
    )
    assert list(model.detect_drift(build_table_graph(size=with_missing)[0])) == ["size"]


def test_drift_gives_the_distributions_before_and_after():
    run = get_cached_run()
    columns = {"weight": np.full(NODE_COUNT, 1e6), "colour = red": np.zeros(NODE_COUNT)}
    weight, colour = run.model.measure_drift(build_table_graph(**columns)[0]).values()
    assert weight.is_numeric and np.allclose(weight.bins.sum(), 1)
    assert weight.bins.index.astype(float).is_monotonic_increasing and weight.bins["after"].iloc[-1] == 1
    red_fraction = run.graph.features.matrix[:, [run.graph.features.names.index("colour = red")]].mean()
    assert not colour.is_numeric and colour.bins.loc["red"].tolist() == pytest.approx([red_fraction, 0])


def test_extra_context_nodes_neither_cause_nor_hide_drift():
    rng = np.random.default_rng(0)

    def build_tables(payees, shift=0):
        rows = pd.DataFrame({"id": range(300), "size": rng.normal(shift, size=300)})
        rows = rows.assign(plan=rng.choice(list("abc"), 300), label=rng.choice(["x", "y"], 300))
        endpoints = {"source": rng.integers(300, size=900), "target": 300 + rng.integers(payees, size=900)}
        return {"nodes": rows, "edges": pd.DataFrame(endpoints)}

    model = ncore.load_model(
        fit_on_all_labels(ncore.from_pandas(**build_tables(20), label="label")).model.to_bytes()
    )
    assert model.detect_drift(model.read_graph(**build_tables(900)).graph) == {}
    assert list(model.detect_drift(model.read_graph(**build_tables(900, 1.5)).graph)) == ["size"]


def test_wrong_argument_types_are_reported():
    model = get_cached_run().model
    for call in (ncore.fit, ncore.predict, ncore.evaluate, model.apply, partial(ncore.score, model)):
        with pytest.raises(InputError, match=r"not a DataFrame.*from_pandas"):
            call(pd.DataFrame({"a": [1]}))
    with pytest.raises(InputError, match="load_model"):
        ncore.score("fraud.ncore-model", get_cached_run().graph)


def test_term_factors_are_saved():
    run = get_cached_run().scale_terms({"Prior": 0.5, "Compatibility": 2, "Own features": 0})
    restored = ncore.load_model(run.model.to_bytes()).apply(run.graph)
    assert_close(restored.scores, run.scores)
    assert restored.adjustments == run.adjustments


def test_given_folds_are_used_and_checked():
    graph, folds = get_cached_run().graph, np.arange(NODE_COUNT) // 180
    run = ncore.fit(graph, Split(graph.labels >= 0, [], []), folds=folds)
    assert np.array_equal(run.model.folds, np.where(graph.labels >= 0, folds, -1))
    with pytest.raises(InputError, match="fold from 0 to 4"):
        ncore.fit(graph, folds=folds + 1)


def rewrite_member(name, change):
    source, target = zipfile.ZipFile(io.BytesIO(get_cached_run().model.to_bytes())), io.BytesIO()
    with zipfile.ZipFile(target, "w") as copy:
        for member in source.namelist():
            content = source.read(member)
            if member == name:
                change(content := json.loads(content))
                content = json.dumps(content)
            copy.writestr(member, content)
    return target.getvalue()


INVALID_FILES = {
    "newer ncore": lambda: rewrite_member("ncore-model.json", lambda header: header.update(version=99)),
    "truncated": lambda: get_cached_run().model.to_bytes()[:5000],
    "not a saved ncore model": lambda: b"id,label\n1,a\n",
    "damaged.*Path": lambda: rewrite_member("model.json", lambda model: model["scorer"].update(type="Path")),
    "damaged.*should": lambda: rewrite_member("model.json", lambda model: model["settings"].update(seed="x")),
    "damaged.*folds": lambda: rewrite_member(
        "model.json", lambda model: model.update(folds=model["class_counts"])
    ),
}


@pytest.mark.parametrize("cause", INVALID_FILES)
def test_an_invalid_file_is_rejected_with_the_cause(cause):
    with pytest.raises(InputError, match=cause):
        ncore.load_model(INVALID_FILES[cause]())


def test_coefficients_of_the_wrong_shape_never_reach_a_kernel():
    def swap_coefficients(model):
        fits = model["scorer"]["fits"]
        fits["diffused_features"] = fits["linear"]

    with pytest.raises(InputError, match="damaged"):
        ncore.load_model(rewrite_member("model.json", swap_coefficients)).apply(get_cached_run().graph)


def test_a_saved_graph_is_not_taken_for_a_model(tmp_path):
    save_graph(Graph.from_arrays([[0, 1]], Features.from_matrix(None, 2)), tmp_path / "g.ncore")
    with pytest.raises(InputError, match="not a saved ncore model"):
        ncore.load_model(tmp_path / "g.ncore")


@pytest.mark.parametrize("scorer", SCORERS)
def test_the_training_graph_reuses_its_inputs_and_scores_as_a_copy_does(scorer):
    graph = build_table_graph()[0]
    model = ncore.fit(graph, 0, scorer, refine=False).model
    itself, copy = model.apply(graph), model.apply(replace(graph))
    assert itself.fitted.graph is graph.unlabelled and copy.fitted.graph.reference is model.constants
    assert_close(itself.scores, copy.scores)
