"""Generated graphs on which a naive stack of ridge regressions fails."""

import numpy as np
import pytest
import scipy.sparse as sp
from sklearn.linear_model import LogisticRegression

import ncore
from ncore.data.generate import planted_graph


def make_split(nodes, train_fraction=0.5):
    train_size = int(nodes * train_fraction)
    return ncore.Split(np.arange(train_size), [], np.arange(train_size, nodes))


def fit(graph, split=None):
    return ncore.fit(graph, split or make_split(graph.num_nodes), refine=False)


def sample_edges_to_classes(rng, labels, target_classes, sources):
    """Return an edge from each source to a random node of its `target_classes` entry."""
    by_class = np.argsort(labels, kind="stable")
    sizes = np.bincount(labels)
    indices = (np.cumsum(sizes) - sizes)[target_classes] + (
        rng.random(len(target_classes)) * sizes[target_classes]
    ).astype(int)
    return np.column_stack([sources, by_class[indices]])


def test_view_that_is_constant_on_training_rows_is_not_amplified():
    rng = np.random.default_rng(0)
    users, items = 600, 200
    taste, kind = rng.integers(3, size=users), np.arange(items) % 3
    buyers = np.repeat(np.arange(users), 4)
    target_classes = np.where(rng.random(len(buyers)) < 0.6, taste[buyers], rng.integers(3, size=len(buyers)))
    edges = sample_edges_to_classes(rng, kind, target_classes, buyers) + np.array([0, users])
    features = np.vstack([np.ones((users, 3)), rng.normal(size=(items, 3)) + 2 * np.eye(3)[kind]])
    graph = ncore.Graph.from_arrays(edges, features, np.r_[taste, np.full(items, -1)])
    run = fit(graph, ncore.Split(np.arange(300), [], np.arange(300, users)))
    assert np.abs(run.scores).max() < 50
    assert np.bincount(run.predictions[users:]).max() < 0.7 * items
    assert run.score() > 75


@pytest.mark.parametrize("per_class", [1, 2])
def test_one_or_two_labels_per_class_propagate(per_class):
    graph = ncore.load("karate")
    scores = []
    for seed in range(10):
        order = np.random.default_rng(seed).permutation(graph.num_nodes)
        train = np.concatenate(
            [order[graph.labels[order] == c][:per_class] for c in range(len(graph.classes))]
        )
        scores.append(fit(graph, ncore.Split(train, [], np.setdiff1d(order, train))).score())
    assert np.mean(scores) > 80


def test_dense_embeddings_do_as_well_as_logistic_regression():
    rng = np.random.default_rng(0)
    labels = rng.integers(5, size=2000)
    features = (0.13 * rng.normal(size=(5, 128))[labels] + rng.normal(size=(2000, 128))) + 3
    run = fit(ncore.Graph.from_arrays(None, features, labels))
    baselines = (
        LogisticRegression(alpha=alpha).fit(features[:1000] - 3, labels[:1000])
        for alpha in (1000, 100, 10, 1)
    )
    assert (
        run.score()
        > 100 * max(baseline.score(features[1000:] - 3, labels[1000:]) for baseline in baselines) - 2
    )


def test_signal_is_found_among_heavy_tailed_noise_columns():
    rng = np.random.default_rng(0)
    latent = rng.normal(size=(2000, 80))
    labels = (latent[:, 0] - latent[:, 1] + 0.5 * rng.normal(size=2000) > 0).astype(int)
    features = np.exp(2 * latent) * 10.0 ** rng.integers(-3, 7, 80)
    assert fit(ncore.Graph.from_arrays(None, features, labels)).score() > 84  # the Bayes accuracy is 89


def test_direction_counts_when_it_is_stated_even_with_no_reciprocal_arc():
    rng = np.random.default_rng(0)
    labels = rng.integers(3, size=1500)
    sources = np.repeat(np.arange(1500), 3)
    arcs = sample_edges_to_classes(rng, labels, (labels[sources] + 1) % 3, sources)
    assert fit(ncore.Graph.from_arrays(arcs, None, labels, directed=True)).score() > 95


def test_an_undirected_edge_stored_once_leaks_nothing_through_sorted_ids():
    rng = np.random.default_rng(0)
    labels = np.repeat(np.arange(3), 500)
    edges = np.sort(rng.integers(1500, size=(9000, 2)), axis=1)
    assert ncore.fit(ncore.Graph.from_arrays(edges, None, labels), refine=False).score() < 42


def test_forty_heterophilic_classes_learn_their_compatibility():
    rng = np.random.default_rng(0)
    labels = rng.permutation(np.arange(6000) % 40)
    sources = np.repeat(np.arange(6000), 4)
    partner = (labels[sources] + 20) % 40
    target_classes = np.where(rng.random(len(sources)) < 0.4, partner, rng.integers(40, size=len(sources)))
    run = fit(
        ncore.Graph.from_arrays(sample_edges_to_classes(rng, labels, target_classes, sources), None, labels)
    )
    learned = run.fitted.compatibility["neighbours"].argmax(1)
    assert np.array_equal(learned, (np.arange(40) + 20) % 40)
    assert run.score() > 60
    assert abs(run.score("train") - run.score()) < 15


def test_hubs_are_not_overconfident():
    rng = np.random.default_rng(0)
    nodes, hubs = 6000, np.arange(5970, 6000)
    labels = rng.integers(3, size=nodes)
    sources = np.repeat(np.arange(nodes - len(hubs)), 3)
    target_classes = np.where(
        rng.random(len(sources)) < 0.6, labels[sources], rng.integers(3, size=len(sources))
    )
    hub_sources = np.repeat(hubs, 800)
    biased_classes = rng.integers(3, size=nodes)[hub_sources]  # a slight bias, independent of the hub's class
    hub_targets = np.where(
        rng.random(len(hub_sources)) < 0.05, biased_classes, rng.integers(3, size=len(hub_sources))
    )
    edges = np.vstack(
        [
            sample_edges_to_classes(rng, labels, target_classes, sources),
            sample_edges_to_classes(rng, labels, hub_targets, hub_sources),
        ]
    )
    run = fit(ncore.Graph.from_arrays(edges, None, labels))
    assert run.confidence[hubs].mean() < 0.6


def fit_noise_graph(seed, labelled, classes=3):
    rng = np.random.default_rng(seed)
    labels = rng.integers(classes, size=1000)
    words = sp.random_array((1000, 200), density=0.05, rng=rng)
    graph = ncore.Graph.from_arrays(rng.integers(1000, size=(3000, 2)), words, labels)
    return fit(graph, make_split(1000, labelled / 1000))


def test_twenty_labels_of_noise_give_low_confidence_and_a_warning():
    runs = [fit_noise_graph(seed, 20) for seed in range(10)]
    assert np.mean([run.confidence[20:].mean() for run in runs]) < 0.55
    assert sum(any("commonest class" in warning for warning in run.warnings) for run in runs) >= 7


@pytest.mark.parametrize("classes", [2, 20])
def test_training_rows_score_near_chance_on_random_labels(classes):
    scores = [fit_noise_graph(seed, 500, classes).score("train", metric="accuracy") for seed in range(5)]
    assert np.mean(scores) < 100 / classes + 3.5


def test_the_order_of_rows_columns_and_classes_changes_no_prediction():
    graph = planted_graph(nodes=1500, homophily=0.5, feature_signal=0.3)
    rng = np.random.default_rng(0)
    rows, classes = rng.permutation(graph.num_nodes), rng.permutation(len(graph.classes))
    new_indices = np.argsort(rows)
    shuffled = ncore.Graph.from_arrays(
        new_indices[np.column_stack(graph.adjacency.nonzero())],
        graph.features.matrix[rows][:, rng.permutation(len(graph.features))],
        classes[graph.labels[rows]],
        ids=graph.ids[rows],
    )
    train = graph.splits[0].train
    before, after = (
        fit(graph, ncore.Split(train, [], [])),
        fit(shuffled, ncore.Split(new_indices[train], [], [])),
    )
    assert np.array_equal(classes[before.predictions], after.predictions[new_indices])


def test_scorer_learns_pure_pairwise_interactions():
    run = ncore.fit(planted_graph(homophily=0.25, feature_signal=0, interaction=1), refine=False)
    assert run.score() > 95


@pytest.mark.slow
def test_three_way_interactions_open_the_gate():
    run = ncore.fit(planted_graph(homophily=0.25, feature_signal=0, interaction=1, switched=0.3, nodes=3000))
    assert run.gate_open
    assert run.score() > run.score(model="scorer") + 20


def test_a_node_s_own_features_are_not_credited_to_its_neighbours():
    rng = np.random.default_rng(0)
    labels = np.arange(400) % 2
    edges = rng.integers(1, 400, size=(800, 2))  # node 0 has none
    graph = ncore.Graph.from_arrays(edges, rng.normal(3 * labels)[:, None], labels)
    run = ncore.fit(graph, weights={"diffused_features": 1.0}, refine=False)
    terms = {term.name: term.values for term in run.explain(0).terms}
    assert np.allclose(terms["Neighbours' features"], 0, atol=1e-5)
    assert terms["Own features"][0] > 0.1
    assert (run.explain(0).evidence[0].kind, run.explain(0).evidence[0].index) == ("feature", 0)
    low, high = run.fitted.compute_feature_effects()[0]
    assert low < 0 < high
