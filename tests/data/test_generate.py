from functools import partial

import numpy as np
import pytest
from sklearn.ensemble import ExtraTreesClassifier
from sklearn.linear_model import RidgeClassifier

from ncore import InputError
from ncore.core.homophily import compute_homophily
from ncore.data.generate import planted_graph, scale_graph


def score_on_features(model, graph):
    rows, split = graph.features.matrix.toarray(), graph.splits[0]
    model.fit(rows[split.train], graph.labels[split.train])
    return model.score(rows[split.val], graph.labels[split.val])


@pytest.mark.parametrize("homophily", [0, 0.25, 0.8, 1])
def test_planted_graph_matches_its_parameters(homophily):
    graph = planted_graph(homophily=homophily, mean_degree=6, label_share=0.1)
    assert compute_homophily(graph)["edge"] == pytest.approx(homophily, abs=0.02)
    assert graph.degrees.mean() == pytest.approx(6, rel=0.03)
    assert [len(split.train) for split in graph.splits] == [200] * 10
    assert graph.about.generated


def test_accuracy_increases_with_feature_signal():
    none, some, strong = (
        score_on_features(RidgeClassifier(), planted_graph(feature_signal=signal)) for signal in (0, 0.5, 1)
    )
    assert none < 0.31 and 0.45 < some < 0.75 and strong > 0.8


def test_interaction_is_learned_by_trees_but_not_by_a_linear_model():
    trees = ExtraTreesClassifier(30, random_state=0)
    graph = planted_graph(feature_signal=0, interaction=1)
    assert score_on_features(RidgeClassifier(), graph) < 0.31
    assert score_on_features(trees, graph) > 0.8
    assert score_on_features(trees, planted_graph(feature_signal=0)) < 0.31


def test_the_scale_graph_has_its_stated_shape_and_both_signals():
    graph = scale_graph(4000)
    assert len(graph.features) == 1000 and set(np.diff(graph.features.matrix.indptr)) == {10}
    assert graph.degrees.mean() == pytest.approx(10, rel=0.02)
    assert compute_homophily(graph)["adjusted"] > 0.2
    assert score_on_features(RidgeClassifier(), graph) > 0.3


def test_scale_graph_interaction_has_no_marginal_signal():
    graph = scale_graph(20_000, interaction=1)
    first, second = graph.features.matrix[:, [1, 101]].toarray().T
    np.testing.assert_array_equal(first != second, graph.labels % 2)
    for word in first, second:
        np.testing.assert_allclose(np.bincount(graph.labels, word) / 4000, 0.5, atol=0.03)


@pytest.mark.parametrize("generate", [partial(planted_graph, 200), partial(scale_graph, 200)])
def test_generators_are_deterministic_given_the_seed(generate):
    assert generate(seed=1).digest == generate(seed=1).digest != generate(seed=2).digest


@pytest.mark.parametrize(
    ("parameters", "message"),
    [
        ({"homophily": 1.5}, "homophily"),
        ({"interaction": float("nan")}, "interaction"),
        ({"label_share": 0}, "label_share"),
        ({"classes": 1}, "classes"),
        ({"mean_degree": -1}, "degree"),
        ({"nodes": 10**9}, "limit"),
    ],
)
def test_invalid_parameters_are_rejected(parameters, message):
    with pytest.raises(InputError, match=message):
        planted_graph(**parameters)
