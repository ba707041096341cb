"""Saving, explaining and editing a run whose gate is open."""

import pickle
from dataclasses import replace

import numpy as np
import pytest

import ncore
from ncore.nodes.refiner import training
from ncore.prediction.reasons import build_reason_columns

NODE_COUNT = 600


@pytest.fixture(scope="module", params=["evidence", "paper"])
def run(request):
    """The class is the parity of three flags: a node's own two, and its partner's first."""
    flags, pairs = (
        np.random.default_rng(0).integers(2, size=(NODE_COUNT, 2)),
        np.arange(NODE_COUNT).reshape(-1, 2),
    )
    labels = (flags.sum(1) + flags[np.arange(NODE_COUNT) ^ 1, 0]) % 2
    graph = ncore.Graph.from_arrays(pairs, flags, labels, feature_names=["red", "round"])
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(training, "MIN_RELATIVE_GAIN_FOR_DEEP", np.inf)  # the deep network would only add time
        fitted_run = ncore.fit(graph, 0, request.param)
    assert fitted_run.gate_open
    assert fitted_run.model.refiner.graph_network
    return fitted_run


def test_a_saved_model_repeats_the_refined_scores(run):
    restored = ncore.load_model(run.model.to_bytes()).apply(run.graph, run.split)
    node = int(run.split.test[0])
    assert restored.gate_open
    assert np.allclose(restored.explain(node).scores, run.scores[node], atol=1e-4)
    assert np.allclose(restored.scores, run.scores, atol=1e-4)


def test_correction_sums_by_node_and_by_feature_and_merges_a_neighbours_items(run):
    node = next(int(node) for node in run.split.test if node ^ 1 in run.split.train)
    explanation = run.explain(node, top=None)
    term, label = explanation.terms[-1], run.graph.labels[node ^ 1]
    assert np.allclose(term.values, run.refinement.correction[node], atol=1e-4)
    for items in (term.items, term.by_feature):
        assert np.allclose(np.sum([item.values for item in items], 0), term.values, atol=1e-4)
        assert [item.name for item in items[-2:]] == ["typical node", "remainder"]
    names = {item.name for item in term.items}
    assert names > {f"features and links of {node ^ 1}", f"{node ^ 1} is labelled {label}"}
    (partner,) = (item for item in explanation.evidence if item.kind == "node" and item.index == node ^ 1)
    assert term.name in partner.terms


def test_reasons_name_the_refiners_inputs(run):
    nodes = run.split.test
    top_reasons_text = build_reason_columns(run, nodes, run.predictions[nodes])[0].to_pylist()
    mentions_input = [
        "red" in text or "round" in text or f"to {node ^ 1} " in text
        for node, text in zip(nodes, top_reasons_text, strict=True)
    ]
    assert np.mean(mentions_input) > 0.9


def test_what_if_follows_the_refiner(run):
    node = int(run.split.test[0])
    assert np.array_equal(run.what_if(ncore.Edit(node)).terms[-1].values, run.explain(node).terms[-1].values)
    flipped = run.what_if(ncore.Edit(node, features={1: 1 - run.graph.features.get_row(node)[1]}))
    assert flipped.predicted != run.predictions[node]
    assert np.allclose(np.sum([term.values for term in flipped.terms], 0), flipped.scores, atol=1e-4)


@pytest.mark.parametrize("change", ["edge", "label"])
def test_what_if_matches_applying_the_model_to_the_edited_graph(run, change):
    node = next(int(node) for node in run.split.test if node ^ 1 in run.split.train)
    labels = run.graph.labels.copy()
    if change == "label":
        labels[node ^ 1] ^= 1
        edit = ncore.Edit(node, labels={node ^ 1: labels[node ^ 1]})
    else:
        edit = ncore.Edit(node, drop_edges=[node ^ 1])
    edited_graph = replace(edit.apply(run.graph), labels=labels)
    expected = run.model.apply(edited_graph, run.split).refinement.correction[node]
    assert np.allclose(run.what_if(edit).terms[-1].values, expected, atol=1e-4)
    assert not np.allclose(expected, run.refinement.correction[node], atol=1e-3)


def test_a_run_can_be_pickled_after_an_explanation(run):
    node = int(run.split.test[0])
    expected = run.explain(node).to_dict()
    assert pickle.loads(pickle.dumps(run)).explain(node).to_dict() == expected
