"""Node filters, groups and colourings, checked against reference loops over a fitted run."""

from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest
from sklearn.metrics import confusion_matrix

import ncore
from ncore.analysis import colouring, slices
from ncore.analysis.neighbourhood import compute_node_leads, get_displayed_classes
from ncore.analysis.search import search_nodes, select_example_node
from ncore.data.generate import planted_graph


@pytest.fixture(scope="module", params=["evidence", "paper"])
def run(request):
    graph = planted_graph(nodes=400, classes=3, mean_degree=4, homophily=0.6, feature_signal=0.3)
    labels = np.where(np.arange(400) % 17, graph.labels, -1)
    return ncore.fit(replace(graph, labels=labels), 0, request.param, refine=False)


def test_the_confusion_matrix_leaves_out_unlabelled_nodes(run):
    is_labelled = run.graph.labels >= 0
    expected = confusion_matrix(run.graph.labels[is_labelled], run.predictions[is_labelled])
    assert np.array_equal(slices.compute_confusion_matrix(run, np.arange(400)), expected)


@pytest.mark.parametrize(
    "group_nodes",
    [slices.group_by_class, slices.group_by_degree, slices.group_by_homophily, slices.group_by_commit_order],
)
def test_groups_partition_the_test_nodes_and_their_score(run, group_nodes):
    groups = group_nodes(run, run.split.test)
    table = groups.compute_accuracy(run)
    assert sorted(np.concatenate([groups.get_members(group) for group in table.index])) == list(
        run.split.test
    )
    assert np.average(table["Accuracy"], weights=table["Nodes"]) == pytest.approx(
        run.score("test", metric="accuracy")
    )


def test_group_members_match_the_group_names(run):
    graph, nodes = run.graph, run.split.test
    degrees = slices.group_by_degree(run, nodes)
    assert set(graph.degrees[degrees.get_members(degrees.names.index("4–7"))]) == {4, 5, 6, 7}
    homophily_groups = slices.group_by_homophily(run, nodes)
    for node in (middle := homophily_groups.get_members(homophily_groups.names.index("60–80%"))):
        neighbourhood = graph.labels[graph.neighbours(node)]
        assert 0.6 <= np.mean(neighbourhood[neighbourhood >= 0] == graph.labels[node]) < 0.8
    assert len(middle)
    stages, order = slices.group_by_commit_order(run, nodes), list(run.fitted.order)
    assert max(map(order.index, stages.get_members(1))) < min(map(order.index, stages.get_members(2)))


def test_node_filters(run):
    labels, all_nodes = run.graph.labels, np.arange(400)
    errors = [v for v in all_nodes if labels[v] not in (-1, run.predictions[v]) and run.confidence[v] > 0.5]
    assert list(slices.find_confident_errors(run, all_nodes)) == sorted(
        errors, key=lambda v: -run.confidence[v]
    )
    assert set(slices.find_label_errors(run, all_nodes)) == set(errors) & set(run.split.train) != set()
    gaps = np.diff(np.sort(run.probabilities)[:, -2:]).ravel()
    assert list(gaps[slices.find_low_margin_nodes(run, all_nodes)]) == sorted(gaps[gaps < 0.1]) != []


def test_fixed_and_broken_follow_the_two_models():
    predictions = {"scorer": np.array([0, 1, 0, 1, 1]), "refiner": np.array([0, 0, 1, 2, 0])}
    graph = SimpleNamespace(labels=np.array([0, 0, 0, 0, -1]), targets=np.ones(5, bool))
    run = SimpleNamespace(graph=graph, get_predictions=predictions.get, confidence=np.ones(5))
    assert list(slices.find_refiner_corrections(run, np.arange(5))) == [1]
    assert list(slices.find_refiner_regressions(run, np.arange(5))) == [2]


def test_a_planted_wrong_label_is_ranked_first():
    graph = planted_graph(nodes=400, classes=3, homophily=0.95, feature_signal=0.9)
    labels, node = graph.labels.copy(), graph.split(0).train[graph.degrees[graph.split(0).train].argmax()]
    labels[node] = (labels[node] + 1) % 3
    run = ncore.fit(replace(graph, labels=labels), 0, refine=False)
    assert slices.find_label_errors(run, run.split.test)[0] == node


def test_the_deciding_term_is_the_longest_bar_of_the_waterfall(run):
    nodes = run.split.test[:20]
    result = colouring.colour_by_deciding_term(run, nodes)
    for node, position in zip(nodes, result.values, strict=True):
        explanation = run.explain(node)
        longest = max(
            explanation.terms,
            key=lambda term: term.values[explanation.predicted] - term.values[explanation.runner_up],
        )
        assert result.names[position] == longest.name


def test_a_neighbour_counts_through_every_term_and_shows_no_held_out_label(run):
    node = select_example_node(run)
    explanation = run.explain(node, None)
    neighbours, leads = run.graph.neighbours(node), compute_node_leads(run.graph, node, run.explain(node, 1))
    for other, margin, displayed_class in zip(
        neighbours, leads[neighbours], get_displayed_classes(run, neighbours)[0], strict=True
    ):
        item_values = [
            item.values
            for term in explanation.terms
            for item in term.items
            if (item.kind, item.index) == ("node", other)
        ]
        assert margin == pytest.approx(
            sum(values[explanation.predicted] - values[explanation.runner_up] for values in item_values)
        )
        assert displayed_class == (run.graph.labels if other in run.split.train else run.predictions)[other]


def test_search_prefers_the_exact_id_then_short_matches():
    ids, titles = ["1007", "007", "7", "a.b", "axb"], ["North", "Northern Star", "South", "", ""]
    graph = ncore.Graph.from_arrays([], ids=ids, titles=titles)
    result = {text: list(search_nodes(graph, text)) for text in ("7", " 007 ", "07", "NORTH", "A.", "", "(")}
    assert result == {"7": [2], " 007 ": [1], "07": [1, 0], "NORTH": [0, 1], "A.": [3, 4], "": [], "(": []}


def test_the_most_frequent_error_must_be_unique():
    assert slices.find_most_frequent_error(np.array([[9, 2], [3, 9]])) == (1, 0)
    assert slices.find_most_frequent_error(np.array([[9, 3], [3, 9]])) is None
    assert slices.find_most_frequent_error(np.array([[9, 0], [1, 9]])) is None
