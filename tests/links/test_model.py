from dataclasses import replace
from itertools import combinations

import networkx as nx
import numpy as np
import pytest
from scipy.special import expit
from sklearn.linear_model import LogisticRegression

from ncore import Graph, InputError
from ncore.links.baselines import compute_baseline_scores
from ncore.links.design import NetworkDesign
from ncore.links.model import CORRECTION, fit_model
from ncore.links.scorer import SHRINKAGE
from ncore.links.split import Links, observe_all_edges, split_edges
from ncore.links.statistics import STATISTICS, compute_statistics, compute_walk_statistics
from ncore.links.suggestions import suggest
from ncore.links.training import train_network
from ncore.links.transfer import compute_mean_transfer, compute_transfer_matrix, score


@pytest.fixture(scope="module")
def graph(make_clustered_graph):
    return make_clustered_graph(250)


@pytest.fixture(scope="module")
def model(graph):
    return fit_model(split_edges(graph), refine=False)


@pytest.fixture(scope="module")
def corrected(graph, model):
    """The model with a network in it, regardless of the gate."""
    network, _ = train_network(
        NetworkDesign(), split_edges(graph), steps=30, stopping=None, prior=model.scorer.predict_logits
    )
    return replace(model, network=network)


def list_unlinked_pairs(graph):
    return np.column_stack(np.nonzero(np.triu(graph.adjacency.toarray() == 0, 1)))


def test_walks_and_baselines_agree_with_dense_references(graph):
    network, pairs = nx.from_scipy_sparse_array(graph.adjacency), list_unlinked_pairs(graph)[:1500:7]
    pair_list, dense = (
        pairs.tolist(),
        graph.adjacency.toarray() / np.sqrt(np.outer(graph.degrees, graph.degrees)),
    )
    expected = [
        [len(nx.common_neighbors(network, *pair)) for pair in pair_list],
        [value for *_, value in nx.resource_allocation_index(network, pair_list)],
        [value for *_, value in nx.adamic_adar_index(network, pair_list)],
        *(np.linalg.matrix_power(dense, steps)[tuple(pairs.T)] for steps in (3, 4)),
    ]
    np.testing.assert_allclose(
        compute_walk_statistics(observe_all_edges(graph), pairs).T, expected, rtol=1e-4
    )
    ranks = 0.15 * np.linalg.inv(
        np.eye(len(dense)) - 0.85 * graph.adjacency.toarray() / graph.degrees[:, None]
    )
    actual = compute_baseline_scores(observe_all_edges(graph), pairs)["Personalised PageRank"]
    np.testing.assert_allclose(actual, (ranks + ranks.T)[tuple(pairs.T)], rtol=0.02)


def test_the_shared_region_separates_communities_and_components():
    network = nx.barbell_graph(20, 0)
    network.add_edge(40, 41)
    observed = observe_all_edges(Graph.from_arrays(np.array(network.edges), ids=range(43)))
    values = compute_statistics(observed, np.array([[0, 1], [0, 39], [0, 40], [0, 42]]))
    same, across, disconnected, isolated = values[:, STATISTICS.index("far_region")]
    assert same > 0.99 > 0.5 > across
    assert disconnected == isolated == 0
    assert values[:, STATISTICS.index("isolated")].tolist() == [0, 0, 0, 2]


@pytest.mark.parametrize("fixture_name", ["model", "corrected"])
def test_every_explanation_sums_to_the_score_that_ranked_it(graph, fixture_name, request):
    model = request.getfixturevalue(fixture_name)
    result = suggest(model, graph, 15)
    pairs = np.concatenate([result.pairs, list_unlinked_pairs(graph)[::3000]])
    logits = model.predict_logits(observe_all_edges(graph), pairs)
    np.testing.assert_allclose(result.table["score"], logits[:15], atol=1e-5)
    assert result.table["score"].is_monotonic_decreasing
    for pair, logit in zip(pairs, logits, strict=True):
        explanation = model.explain(graph, *pair)
        assert sum(term.values[1] - term.values[0] for term in explanation.terms) == pytest.approx(
            logit, abs=1e-5
        )
        assert explanation.predicted == (logit > 0)
        assert (explanation.terms[-1].name == CORRECTION) == (fixture_name == "corrected")
        for term in explanation.terms:
            if term.items:
                np.testing.assert_allclose(sum(item.values for item in term.items), term.values)
        named = {item.index for item in explanation.terms[1].items if item.kind == "node"}
        assert named <= set(graph.neighbours(pair[0])) & set(graph.neighbours(pair[1]))


def test_test_links_change_nothing_and_validation_links_only_the_gate(graph):
    split = split_edges(graph)
    fitted = fit_model(split)
    without_test = fit_model(replace(split, test=Links(np.empty((0, 2), np.int32))))
    assert without_test.gate == fitted.gate
    assert np.array_equal(
        without_test.predict_logits(split.scoring, split.test.pairs),
        fitted.predict_logits(split.scoring, split.test.pairs),
    )
    swapped = fit_model(replace(split, val=Links(split.val.pairs[::-1])))
    assert np.array_equal(swapped.scorer.weights, fitted.scorer.weights)
    assert swapped.gate.refiner == pytest.approx(100 - fitted.gate.refiner, abs=0.01)


def test_the_gate_opens_where_only_the_network_can_learn_the_pattern():
    """In a regular graph a node with few links is missing some, which the scorer cannot express."""
    split = split_edges(Graph.from_arrays(np.array(nx.random_regular_graph(8, 400, seed=0).edges)))
    opened, closed = fit_model(split), fit_model(split, margin=50)
    assert opened.gate.open
    assert opened.describe_gate().startswith(opened.gate.verdict("the network"))
    assert not closed.gate.open
    assert closed.network is None
    assert score(opened, split).metrics["auc"] > score(closed, split).metrics["auc"]


def test_a_network_is_used_only_on_the_graph_that_it_was_validated_on(
    graph, model, corrected, make_clustered_graph
):
    other = make_clustered_graph(250, seed=1)
    relabelled = replace(graph, about=other.about)
    for target, used in ((graph, True), (relabelled, True), (other, False)):
        split = split_edges(target)
        assert (score(corrected, split) != score(model, split)) == used
        result = suggest(corrected, target, 5)
        assert (CORRECTION in result.terms) == used
        assert (corrected.explain(target, *result.pairs[0]).terms[-1].name == CORRECTION) == used
    splits = {"other": split_edges(other)}
    assert compute_transfer_matrix({"a": corrected}, splits).equals(
        compute_transfer_matrix({"a": model}, splits)
    )


def test_the_weights_are_the_optimum_of_the_penalised_logistic_loss(graph, model):
    split = split_edges(graph)
    values, labels = compute_statistics(split.training, split.train.pairs), split.train.labels
    weights, errors = model.scorer.weights, expit(model.scorer.combine_statistics(values)) - labels
    centred_values = values - values.mean(0)
    common = LogisticRegression(tol=1e-8).fit(centred_values.sum(1, keepdims=True), labels).coef_.item()
    gradient = errors @ centred_values / len(labels) + SHRINKAGE * (weights - common)
    assert weights.min() > 0
    np.testing.assert_allclose(gradient, 0, atol=1e-3)


def test_popularity_follows_its_definition():
    network = nx.star_graph(4)
    network.add_edges_from([(4, 5), (5, 6)])
    values = compute_statistics(
        observe_all_edges(Graph.from_arrays(np.array(network.edges), ids=range(8))), np.array([[5, 0]])
    )
    result = dict(zip(STATISTICS, values[0], strict=True))
    # Both are halved, since the pair has one common neighbour.
    assert result["prominence"] == pytest.approx((np.log((1 + 1.5) / 2) + np.log((1 + 3.5) / 2)) / 2)
    mean_log_degrees = [
        np.mean([np.log1p(network.degree[other]) for other in network[node]]) for node in range(7)
    ]
    assert result["small_neighbours"] == pytest.approx((np.mean(mean_log_degrees) - mean_log_degrees[0]) / 2)


def test_a_model_transfers_and_beats_the_baselines(model, make_clustered_graph):
    splits = {
        "a": split_edges(make_clustered_graph(900, seed=1)),
        "b": split_edges(make_clustered_graph(500, 6, seed=2)),
    }
    scores = score(model, splits["a"])
    assert scores.metrics["auc"] == max(scores.compared_auc.values()) > 0.75
    matrix = compute_transfer_matrix({"a": model}, splits)
    assert matrix.loc[0, list(scores.metrics)].to_dict() == scores.metrics
    assert compute_mean_transfer(matrix) == matrix.loc[1, "auc"]


def test_suggestions_match_scoring_all_pairs_while_scoring_few(model, make_clustered_graph):
    graph = make_clustered_graph(700, seed=3)
    pairs, result = list_unlinked_pairs(graph), suggest(model, graph, 50)
    best = pairs[np.argsort(-model.predict_logits(observe_all_edges(graph), pairs))[:50]]
    actual = {frozenset(pair) for pair in result.pairs.tolist()}
    assert len(actual) == 50
    assert len(actual & {frozenset(pair) for pair in best.tolist()}) >= 48
    assert result.scored_count < len(pairs) / 8
    assert not graph.adjacency[tuple(result.pairs.T)].any()
    assert (suggest(model, graph, 5, node="17").table["source"] == "17").all()


def test_a_bipartite_graph_gets_links_across_its_sides():
    edges = np.array(nx.bipartite.random_graph(40, 40, 0.3, seed=0).edges)
    graph = Graph.from_arrays(edges)
    result = suggest(fit_model(split_edges(graph)), graph, 20)
    assert ((result.pairs < 40).sum(1) == 1).mean() > 0.9


def test_pairs_and_graphs_with_nothing_to_predict_raise_input_error(model, graph):
    with pytest.raises(InputError, match="linked already"):
        model.explain(graph, 0, int(graph.neighbours(0)[0]))
    with pytest.raises(InputError, match="two different nodes"):
        model.explain(graph, 3, "3")
    for edges in (list(combinations(range(5), 2)), []):
        with pytest.raises(InputError, match="no link to suggest"):
            suggest(model, Graph.from_arrays(edges, ids=range(5)))


def test_a_bad_seed_or_count_is_named(make_clustered_graph):
    split = split_edges(make_clustered_graph(60))
    with pytest.raises(InputError, match="seed must be 0 or more"):
        fit_model(split, seed=-1)
    with pytest.raises(InputError, match="at least 1 edge"):
        score(fit_model(split, refine=False), split, -5)
