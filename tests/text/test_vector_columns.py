"""A vector column: its kernel ridge, the training rows that it cites, and the absence of dimension names."""

import io
import re
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from sklearn.kernel_ridge import KernelRidge

import ncore
from ncore.analysis.terms import rank_class_features
from ncore.data.storage import open_graph, save_graph
from ncore.nodes.scorers.evidence import kernel_ridge

NODE_COUNT, DIMENSION_COUNT = 400, 16
DIMENSION_NAME = re.compile(r"embedding \d")
CITATION = re.compile(r"embedding is like that of (Q\d+) \((\w+)\)")


def make_tables(class_count=3, shift=0.0):
    """Return nodes and edges. Each class is two opposite clusters, which no linear model separates."""
    rng = np.random.default_rng(0)
    labels, centres = np.arange(NODE_COUNT) % class_count, rng.normal(size=(class_count, DIMENSION_COUNT))
    vectors = centres[labels] * rng.choice([-1, 1], (NODE_COUNT, 1)) + shift
    vectors += 0.7 * rng.normal(size=vectors.shape)
    nodes = pd.DataFrame(
        {
            "id": [f"Q{index}" for index in range(NODE_COUNT)],
            "age": rng.normal(40, 10, NODE_COUNT).round(1),
            "embedding": [None if index % 50 == 7 else row for index, row in enumerate(vectors.tolist())],
            "label": [f"c{label}" if index < 300 else None for index, label in enumerate(labels)],
        }
    )
    pairs = rng.integers(NODE_COUNT, size=(3000, 2))
    pairs = pairs[(labels[pairs[:, 0]] == labels[pairs[:, 1]]) | (rng.random(len(pairs)) < 0.3)]
    edges = pd.DataFrame({"source": nodes.id[pairs[:, 0]].values, "target": nodes.id[pairs[:, 1]].values})
    return nodes, edges.assign(embedding=rng.normal(size=(len(edges), 4)).tolist())


def read_graph(nodes, edges=None):
    return ncore.read_graph(nodes=nodes, edges=edges, label="label").graph


def list_item_names(explanation):
    items = [item for term in explanation.terms for item in (*term.items, *term.by_feature)]
    return [item.name for item in (*items, *explanation.evidence)]


@pytest.fixture(scope="module")
def prediction():
    return ncore.predict(read_graph(make_tables()[0]), refine=False)


def test_a_nonlinear_class_is_learned(prediction):
    assert (prediction.run.predictions == np.arange(NODE_COUNT) % 3)[300:].mean() > 0.93


def test_each_slice_is_a_kernel_ridge_without_its_fold(prediction):
    fitted = prediction.run.fitted
    fit, labels = fitted.scorer.fits["vector_1"], fitted.train_labels
    block = fitted.design.views["vector_1"].predict_block(fit, labels)
    folds, targets = labels.node_slices[fit.nodes], labels.contrasts.T[fit.labels]
    gamma, penalty = kernel_ridge._tune_kernel(fit.vectors, targets)
    for hidden in (0, 5):
        visible = folds != hidden
        reference = KernelRidge(alpha=penalty, kernel="rbf", gamma=gamma)
        reference.fit(fit.vectors[visible], targets[visible] - targets[visible].mean(0))
        actual = block[fit.nodes, 2 * hidden : 2 * hidden + 2]
        assert np.allclose(actual, reference.predict(fit.vectors), atol=1e-4)


def test_a_reason_cites_a_training_row_of_the_predicted_class(prediction):
    graph, table = prediction.run.graph, prediction.table(include_labelled=True).set_index("id")
    cited = table["reason 1"].str.extract(CITATION).dropna()
    assert len(cited) > 0.9 * NODE_COUNT
    assert (cited[1] == table["predicted"][cited.index]).all()
    assert (cited[0] != cited.index).all()
    assert [graph.classes[graph.labels[graph.index(name)]] for name in cited[0]] == cited[1].tolist()
    assert "Q307" not in cited.index  # its vector is missing


@pytest.mark.slow
@pytest.mark.parametrize("scorer", ["evidence", "paper"])
def test_explanations_are_exact_and_name_no_dimension(scorer):
    run = ncore.fit(read_graph(*make_tables()), scorer=scorer)
    run = run.replace_model_fields(gate=replace(run.model.gate, refiner=100.0, scorer=0.0))
    assert run.gate_open
    for node in (0, 7, 350):
        explanation = run.explain(node, top=None)
        assert np.allclose(sum(term.values for term in explanation.terms), explanation.scores, atol=1e-3)
        names = list_item_names(explanation)
        assert not list(filter(DIMENSION_NAME.search, names))
    assert "embedding as a whole" in names
    if scorer == "evidence":
        assert "embedding as a whole among neighbours" in names
        assert any(map(CITATION.match, names))
    assert not rank_class_features(run)["Feature"].str.contains("embedding").any()


def test_a_saved_model_cites_rows_that_the_new_table_lacks(prediction):
    model, nodes = ncore.load_model(prediction.run.model.to_bytes()), make_tables()[0]
    run = model.apply(model.read_graph(nodes=nodes[300:]).graph)
    assert np.allclose(run.probabilities, prediction.run.probabilities[300:], atol=1e-4)
    before, after = (
        [item for item in each.explain("Q350").evidence if item.kind == "example"]
        for each in (prediction.run, run)
    )
    assert [item.name for item in after] == [item.name for item in before]
    assert [item.nodes for item in after] == [()] * len(before)
    reversed_run = model.apply(model.read_graph(nodes=nodes[::-1]).graph)
    item = next(item for item in reversed_run.explain("Q350").evidence if item.kind == "example")
    assert reversed_run.graph.ids[item.nodes[0]] == CITATION.match(item.name)[1]


def test_landmarks_approximate_the_exact_fit(monkeypatch):
    monkeypatch.setattr(kernel_ridge, "MAX_EXACT_ROWS", 100)
    monkeypatch.setattr(kernel_ridge, "LANDMARK_COUNT", 48)
    nodes = make_tables()[0]
    nodes.loc[:59, "embedding"] = pd.Series(nodes.embedding[:3].tolist() * 20)  # a singular kernel matrix
    run = ncore.predict(read_graph(nodes), refine=False).run
    assert np.bincount(run.model.scorer.fits["vector_1"].labels).tolist() == [16, 16, 16]
    assert (run.predictions == np.arange(NODE_COUNT) % 3)[300:].mean() > 0.9
    explanation = run.explain(350)
    assert np.allclose(sum(term.values for term in explanation.terms), explanation.scores, atol=1e-3)


def test_a_short_vector_may_mix_units():
    vectors = np.random.default_rng(0).normal(size=(NODE_COUNT, 3)) * [1, 1000, 0]
    nodes = pd.DataFrame({"id": range(NODE_COUNT), "readings": vectors.tolist(), "label": vectors[:, 0] > 0})
    assert ncore.fit(read_graph(nodes), refine=False).score(metric="accuracy") > 90


def test_random_labels_are_not_learned_out_of_fold():
    nodes = make_tables()[0]
    nodes["label"] = np.random.default_rng(1).permutation(nodes["label"].to_numpy())
    assert ncore.fit(read_graph(nodes), refine=False).score("train", metric="accuracy") < 48


def test_training_rows_without_vectors():
    nodes = make_tables()[0]
    nodes.loc[:299, "embedding"] = None
    graph = ncore.read_graph(nodes=nodes, label="label", keep="embedding").graph
    run = ncore.fit(graph, refine=False)
    assert np.isfinite(run.probabilities).all()
    assert not any(map(CITATION.match, list_item_names(run.explain(350))))


def test_drift_names_the_column(prediction):
    model = prediction.run.model
    assert not model.detect_drift(model.read_graph(nodes=make_tables()[0][200:]).graph)
    assert list(model.detect_drift(model.read_graph(nodes=make_tables(shift=1.0)[0]).graph)) == ["embedding"]


def test_a_saved_graph_keeps_vectors_and_texts(prediction):
    texts = pd.Index([f"text {index}" for index in range(NODE_COUNT)])
    graph, buffer = prediction.run.graph.with_provenance(texts={"embedding": texts}), io.BytesIO()
    save_graph(graph, buffer)
    opened = open_graph(buffer.getvalue())
    assert opened.provenance.texts["embedding"].equals(texts)
    assert len(opened.features.vector_columns["embedding"]) == DIMENSION_COUNT
