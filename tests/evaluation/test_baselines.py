from dataclasses import replace

import numpy as np
import pytest
import scipy.sparse as sp
import torch
from sklearn.linear_model import LogisticRegression

import ncore
import ncore.pyg
from ncore.core.features import to_compact_csr
from ncore.core.metrics import softmax
from ncore.data.generate import planted_graph
from ncore.evaluation import evaluate_baselines
from ncore.evaluation.baselines import BASELINES, inputs, list_baselines, networks, simple
from ncore.runtime.progress import ignore_progress

from torch_geometric.nn import GCNConv, LabelPropagation
from torch_geometric.nn.conv.gcn_conv import gcn_norm
from torch_geometric.utils import from_scipy_sparse_matrix, to_dense_adj


def score_baselines(graph, **options):
    return {name: results[0] for name, results in evaluate_baselines(graph, splits=[0], **options).items()}


def test_each_baseline_learns_from_its_own_signal_and_no_other():
    edges = score_baselines(planted_graph(nodes=500, classes=2, homophily=0.95, feature_signal=0))
    features = score_baselines(planted_graph(nodes=500, classes=2, homophily=0.5, feature_signal=1))
    assert edges["Majority"] == features["Majority"] == 50
    assert edges["Label propagation"] > 90 and edges["GCN"] > 65 > features["Label propagation"]
    for name in ("Features only", "MLP"):
        assert features[name] > 90 and edges[name] < 65


def test_no_label_outside_training_and_no_global_random_state_is_read():
    graph = planted_graph(nodes=120)
    split = graph.splits[0]
    labels = graph.labels.copy()
    labels[split.val] = 0
    states = torch.get_rng_state(), np.random.get_state()[1].copy()
    assert score_baselines(graph, workers=1) == score_baselines(replace(graph, labels=labels), workers=3)
    assert torch.equal(states[0], torch.get_rng_state()) and (states[1] == np.random.get_state()[1]).all()


@pytest.mark.parametrize("name", BASELINES)
@pytest.mark.parametrize(
    ("edges", "features", "labels"),
    [
        ([], None, [0, 1]),
        ([[0, 1], [1, 2]], [[np.nan, 2.5], [3e30, 2.5], [-4, 2.5], [np.nan, 2.5]], [0, 2, 2]),
        ([[0, 1]], np.eye(4), [1, 1, 1]),
    ],
    ids=["no edges or features", "missing values and a missing class", "one class"],
)
def test_degenerate_graphs_give_probabilities(name, edges, features, labels):
    graph = ncore.Graph.from_arrays(edges, features, [-1] * 4, classes="abc")
    probabilities = BASELINES[name].predict(graph, np.arange(len(labels)), np.array(labels), ignore_progress)
    assert probabilities.shape == (4, 3)
    np.testing.assert_allclose(probabilities.sum(1), 1, atol=1e-5)


def test_boosted_trees_apply_to_tabular_features_and_use_neighbours():
    graph = planted_graph(nodes=800, homophily=0.9, feature_signal=0)
    assert "Boosted trees" in list_baselines(graph)
    assert "Boosted trees" not in list_baselines(planted_graph(nodes=100, in_words=True))
    assert evaluate_baselines(graph, ["boosted-trees"], splits=[0])["boosted-trees"][0] > 85


def test_measurements_are_standardised_with_missing_ones_at_the_mean():
    graph = ncore.Graph.from_arrays([], [[10, 1], [np.nan, 0], [30, 0], [20, 1]])
    expected = [[-(2**0.5), 1], [0, 0], [2**0.5, 0], [0, 1]]
    np.testing.assert_allclose(inputs.standardise_features(graph).toarray(), expected, atol=1e-6)


def test_the_operators_agree_with_pyg(monkeypatch):
    graph = planted_graph(nodes=60, homophily=0.6)
    edge_index, _ = from_scipy_sparse_matrix(graph.adjacency)
    index, weight = gcn_norm(edge_index, num_nodes=60)
    expected = to_dense_adj(index, edge_attr=weight)[0]
    np.testing.assert_allclose(inputs.build_gcn_adjacency(graph).toarray(), expected, atol=1e-6)
    monkeypatch.setattr(simple, "PROPAGATION_ALPHAS", (0.9,))
    train = graph.splits[0].train
    actual = simple.propagate_labels(graph, train, graph.labels[train], ignore_progress)
    reference = LabelPropagation(50, 0.9)(torch.tensor(graph.labels), edge_index, torch.tensor(train))
    np.testing.assert_allclose(actual, reference / reference.sum(1, keepdim=True), atol=1e-5)


@pytest.mark.parametrize("max_entries", [0, inputs.MAX_PRECOMPUTED_ENTRIES])
def test_a_batch_matches_pyg_layers_on_the_full_graph(monkeypatch, max_entries):
    monkeypatch.setattr(inputs, "MAX_PRECOMPUTED_ENTRIES", max_entries)
    graph, nodes = planted_graph(nodes=200, classes=3, mean_degree=3), np.array([3, 17, 150])
    edge_index, _ = from_scipy_sparse_matrix(graph.adjacency)
    first, second = GCNConv(len(graph.features), 64), GCNConv(64, 3)
    features = torch.tensor(inputs.standardise_features(graph).toarray())
    reference = second(first(features, edge_index).relu(), edge_index)[nodes]
    weights = [first.lin.weight.T, first.bias, second.lin.weight.T, second.bias]
    actual = networks._compute_logits(weights, networks._build_batch(graph, True, nodes, graph.labels[nodes]))
    torch.testing.assert_close(actual, reference)
    torch.testing.assert_close(
        *(torch.autograd.grad(logits.square().sum(), first.lin.weight) for logits in (actual, reference))
    )


@pytest.mark.slow
def test_mini_batches_match_full_batch_accuracy(monkeypatch):
    graph = planted_graph(nodes=5000, classes=3, homophily=0.7, feature_signal=0.4)
    batched = score_baselines(graph, names=["MLP", "GCN"])
    assert len(graph.splits[0].train) > networks.MAX_FULL_BATCH_SIZE
    monkeypatch.setattr(networks, "MAX_FULL_BATCH_SIZE", graph.num_nodes)
    assert batched == pytest.approx(score_baselines(graph, names=["MLP", "GCN"]), abs=1.5)


def test_baseline_names_ignore_case_and_hyphens():
    graph = ncore.load("karate")
    assert list(evaluate_baselines(graph, ["label-propagation"], splits=[0])) == ["label-propagation"]
    with pytest.raises(ncore.InputError, match="Unknown baseline 'GAT'"):
        evaluate_baselines(graph, ["GAT"])


def test_networks_reach_standard_accuracy_on_cora(load_benchmark):
    results = score_baselines(load_benchmark("cora"), names=["MLP", "GCN"])
    assert results["MLP"] > 72 and results["GCN"] > 85


@pytest.mark.parametrize("classes", [2, 4])
def test_logistic_regression_matches_scikit_learn(monkeypatch, classes):
    monkeypatch.setattr(simple, "_TOLERANCE", 1e-7)
    rng = np.random.default_rng(0)
    labels = rng.integers(classes, size=60)
    rows = rng.normal(labels[:, None] * np.arange(5) / 5) * (rng.random((60, 5)) < 0.6)
    weights, bias = simple.fit_logistic_regression(to_compact_csr(sp.csr_array(rows)), labels, 0.1)
    expected = LogisticRegression(alpha=10, tol=1e-8).fit(rows, labels).predict_proba(rows)
    np.testing.assert_allclose(softmax(rows @ weights + bias), expected, atol=2e-3)
