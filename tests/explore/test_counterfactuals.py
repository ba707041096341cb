from dataclasses import replace
from itertools import combinations

import numpy as np
import pytest

import ncore
from ncore.analysis.counterfactuals import find_counterfactual, list_removable_items
from ncore.core.attributions import (
    Attributions,
    Breakdown,
    TermDescription,
    make_feature_source,
    make_node_source,
    make_statistic_source,
)
from ncore.core.explanation import Explanation, Item, Term
from ncore.data.generate import planted_graph
from ncore.output import wording

GRAPH = ncore.Graph.from_arrays([[0, 1]], [[2, 3], [4, 5]], [0, 1], ids=["v", "n"], feature_names=["f", "g"])


def make_explanation(*terms):
    scores = np.sum([term.values for term in terms], 0)
    evidence = tuple(item for term in terms for item in term.items)
    return Explanation("v", tuple("abcd"[: len(scores)]), scores, int(scores.argmax()), terms, (), evidence)


def make_item(name, values, kind="feature", index=None):
    return Item(name, np.array(values, float), kind, index)


@pytest.mark.parametrize("seed", range(40))
def test_the_counterfactual_matches_exhaustive_search(seed):
    rng = np.random.default_rng(seed)
    values = rng.normal(size=(7, 4)) + np.array([0.5, 0, 0, 0])
    items = [make_item(f"f{index}", row, index=index) for index, row in enumerate(values)]
    explanation = make_explanation(
        Term("Prior", 2 * rng.normal(size=4)), Term.from_items("Own features", items)
    )
    flipping_sizes = [
        size
        for size in range(1, 8)
        for subset in combinations(values, size)
        if np.argmax(explanation.scores - sum(subset)) != explanation.predicted
    ]
    result = find_counterfactual(explanation)
    assert (result and len(result.removed_items)) == min(flipping_sizes, default=None)
    if result:
        remaining_scores = explanation.scores - sum(removed.values for removed in result.removed_items)
        assert remaining_scores.argmax() == result.new_class != explanation.predicted


def explain_attributions(*terms):
    breakdowns = [
        Breakdown(TermDescription(str(index), "", ""), attributions)
        for index, attributions in enumerate(terms)
    ]
    scores = sum(attribution.values.sum(0) for attributions in terms for attribution in attributions)
    return Explanation.from_breakdowns(GRAPH, 0, scores, int(scores.argmax()), breakdowns, None)


def make_attribution(source, index, values):
    return Attributions.from_dense(source, np.array([index]), np.array([[values]], float))


def test_a_node_is_one_item_across_terms_and_offsets_are_excluded():
    explanation = explain_attributions(
        [
            make_attribution(make_node_source(GRAPH), 1, [1, 0]),
            Attributions.from_offset("rest", np.array([[0, 1.5]])),
        ],
        [
            make_attribution(make_node_source(GRAPH), 1, [1, 0]),
            Attributions.from_offset("typical node", np.array([[0.2, 0]])),
        ],
        [make_attribution(make_feature_source(GRAPH), 1, [0.1, 0])],
    )
    assert [(removed.name, removed.values[0]) for removed in list_removable_items(explanation)] == [
        ("n", 2),
        ("g = 3 (typical: 5)", 0.1),
    ]
    assert [removed.name for removed in find_counterfactual(explanation).removed_items] == ["n"]


def test_statistics_of_different_terms_stay_apart_from_each_other_and_from_features():
    word_count, degree = (
        make_statistic_source(GRAPH, ["words"], np.full((GRAPH.num_nodes, 1), 9)),
        make_statistic_source(GRAPH, ["degree"], np.full((GRAPH.num_nodes, 1), 2)),
    )
    explanation = explain_attributions(
        [
            make_attribution(make_feature_source(GRAPH), 0, [3, 0]),
            make_attribution(word_count, 0, [1, 0]),
        ],
        [make_attribution(degree, 0, [2, 0])],
    )
    assert [removed.name for removed in list_removable_items(explanation)] == [
        "f = 2 (typical: 4)",
        "degree = 2",
        "words = 9",
    ]
    assert [result.name for result in wording.select_top_evidence(explanation, ["feature"], 5)] == [
        "f = 2 (typical: 4)"
    ]


def test_small_margins_are_not_rounded_to_zero():
    assert list(map(wording.format_signed, [1.234, 0.012, -0.0034, -1e-9])) == [
        "+1.23",
        "+0.01",
        "−0.003",
        "+0.00",
    ]


def test_a_margin_within_the_tie_tolerance_is_no_change():
    explanation = make_explanation(
        Term("Prior", np.array([0, 0.005])), Term.from_items("x", [make_item("f", [1, 0], index=0)])
    )
    assert find_counterfactual(explanation).new_class == 1
    assert find_counterfactual(explanation, tie_tolerance=0.01) is None


def test_the_sentence_names_the_strongest_reasons_and_the_case_against():
    explanation = make_explanation(
        Term("Prior", np.array([0.1, 0])),
        replace(
            Term.from_items("Own", [make_item("age = 3", [2, 0]), make_item("tall", [1, 0])]),
            phrase="its own features",
        ),
        Term("Neighbour vote", np.array([0.0, 1]), phrase="its neighbours' classes"),
    )
    assert wording.describe_reasons(explanation, 1, "[{}]".format) == (
        "It looks more like class [a] than class [b], mainly because of its own features (led by [age = 3]). "
        "The best case for class [b] comes from its neighbours' classes."
    )
    tied = make_explanation(Term("Prior", np.zeros(2)))
    assert wording.describe_reasons(tied, 1) == "No evidence sets it apart from class b."


def test_an_ambiguous_class_name_gets_a_prefix():
    names = ["2", "-1.5", "B", "No", "fraud", "AI"]
    assert list(map(wording.format_class, names)) == [
        "class 2",
        "class -1.5",
        "class B",
        "class No",
        "fraud",
        "AI",
    ]


def test_a_training_label_is_called_hidden_only_while_the_gate_is_closed():
    closed = ncore.fit(
        planted_graph(600, 2, homophily=0.5, feature_signal=0, interaction=1, in_words=True), refine=False
    )
    opened, node = closed.fit_refiner(), int(closed.split.train[0])
    assert opened.gate_open
    assert "hidden" in wording.describe_outcome(closed, node)
    assert "hidden" not in wording.describe_outcome(opened, node)
    assert wording.describe_refiner_caveat(opened)
    assert not wording.describe_refiner_caveat(closed)
