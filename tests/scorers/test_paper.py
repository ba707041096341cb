"""The paper scorer against a dense reference implementation of its definition."""

import json
from dataclasses import replace

import numpy as np
import pytest

import ncore
from ncore import Edit, Graph, InputError, Split
from ncore.core.features import FeatureKind, Features
from ncore.data.generate import planted_graph
from ncore.nodes.scorers.paper import tuning
from ncore.nodes.scorers.paper.class_statistics import LabelSubset
from ncore.nodes.scorers.paper.weights import sample_weights

WEIGHTS = {
    "prior": 0.2,
    "neighbours": 0.4,
    "similarity": 0.9,
    "compatibility": 0.3,
    "order_inferred": 0.2,
    "order_known": 0.5,
    "order_similarity": 0.6,
    "centroid_drift": 0.3,
}


class Reference:
    def __init__(self, graph, train, weights):
        self.weights, self.num_classes = weights, len(graph.classes)
        self.edges = graph.adjacency.toarray().astype(float)
        self.rows = graph.features.matrix.toarray().astype(float)
        self.mean = np.nanmean(self.rows[train], 0)
        self.deviation = np.maximum(np.nanstd(self.rows[train], 0, ddof=1), 1e-6)
        self.train_labels = {node: graph.labels[node] for node in train}
        self.prior = (np.bincount(graph.labels[train], minlength=self.num_classes) + 1) / (
            len(train) + self.num_classes
        )
        self.compatibility = np.ones((self.num_classes, self.num_classes))
        for a, b in zip(*self.edges.nonzero(), strict=True):
            if a in self.train_labels and b in self.train_labels:
                self.compatibility[self.train_labels[a], self.train_labels[b]] += 1
        self.compatibility /= self.compatibility.sum(1, keepdims=True)

        self.committed, self.commit_states = {}, {}
        while remaining := [v for v in range(graph.num_nodes) if v not in self.train_labels | self.committed]:
            centroids = self.compute_centroids()
            remaining.sort(key=lambda node: -self.compute_priority(node, centroids))
            for node in remaining[: max(graph.num_nodes // 5, 1)]:
                self.commit_states[node] = self.train_labels | self.committed, centroids
                self.committed[node] = self.score(
                    self.edges[node], self.rows[node], *self.commit_states[node]
                )[1]

    def standardise_rows(self, row):
        return np.nan_to_num((row - self.mean) / self.deviation)

    def compute_centroids(self):
        drift, centroids = self.weights["centroid_drift"], {}
        for label in range(self.num_classes):
            members = [
                node
                for node, member_label in (self.train_labels | self.committed).items()
                if member_label == label
            ]
            if members:
                member_weights = [1 - drift if node in self.train_labels else drift for node in members]
                centroids[label] = np.average(self.standardise_rows(self.rows[members]), 0, member_weights)
        return centroids

    def compute_similarity(self, row, centroids):
        result, z = np.zeros(self.num_classes), self.standardise_rows(row)
        for label, centroid in centroids.items():
            result[label] = (z @ centroid / np.linalg.norm(z) / np.linalg.norm(centroid) + 1) / 2
        return result

    def compute_priority(self, node, centroids):
        edges, weights = self.edges[node], self.weights
        if not edges.any():
            return 0
        inferred, train_weight = edges[list(self.committed)].sum(), edges[list(self.train_labels)].sum()
        labelled = (
            weights["order_inferred"] * inferred + weights["order_known"] * train_weight
        ) / edges.sum()
        return (
            labelled + weights["order_similarity"] * self.compute_similarity(self.rows[node], centroids).max()
        )

    def score(self, edges, row, labels, centroids):
        weights, similarity, class_weights = (
            self.weights,
            self.compute_similarity(row, centroids),
            np.zeros(self.num_classes),
        )
        scores = weights["prior"] * self.prior + weights["similarity"] * similarity
        if labelled_neighbours := [other for other in labels if edges[other]]:
            for other in labelled_neighbours:
                class_weights[labels[other]] += edges[other]
            support = min(len(labelled_neighbours) / 6, 1)
            scores += weights["neighbours"] * support * class_weights / edges.sum()
            scores += (
                weights["compatibility"]
                * support
                * (class_weights / class_weights.sum())
                @ self.compatibility
            )
        tied = [label for label in range(self.num_classes) if scores[label] >= scores.max() - 0.01]
        return scores, max(tied, key=lambda c: (class_weights[c], similarity[c], self.prior[c], -c))

    def score_edit(self, edit):
        edges, row = self.edges[edit.node].copy(), self.rows[edit.node].copy()
        edges[list(edit.drop_edges)] = 0
        row[list(edit.features)] = list(edit.features.values())
        labels, centroids = self.commit_states[edit.node]
        return self.score(edges, row, labels | dict(edit.labels), centroids)


def make_edge_case_graph(seed, classes=5):
    """Return a graph with weights, isolated nodes, missing values, dates, a huge constant and an
    empty class.
    """
    rng = np.random.default_rng(seed)
    labels = rng.integers(classes - 1, size=63)
    rows = rng.normal(size=(63, 9)) + labels[:, None] * rng.normal(size=9) / 2
    rows[:, 3:] *= rng.random((63, 6)) < 0.3
    rows[rng.random(rows.shape) < 0.05] = np.nan
    rows[:, 0], rows[:, 1] = rows[:, 0] + 20_000, 1.7e9
    edges = rng.integers(58, size=(200, 2))
    names = list("abcdefghi")[:classes]
    return Graph.from_arrays(edges, rows, labels, weights=rng.uniform(0.5, 2, 200), classes=names)


def fit(graph, split=0, weights=WEIGHTS, **options):
    return ncore.fit(graph, split, "paper", weights=weights, refine=False, **options)


def test_predictions_match_the_published_code(load_benchmark, expected_dir):
    cases = json.loads((expected_dir / "paper_scorer.json").read_text())
    assert cases
    for case in cases:
        run = fit(load_benchmark(case["dataset"]), case["split"], case["weights"])
        expected = np.array(list(case["test_predictions"]), int)
        assert np.mean(run.predictions[run.split.test] == expected) >= 0.99, case["dataset"]


@pytest.mark.parametrize(("seed", "classes", "neighbours"), [(0, 3, 0.4), (1, 5, -0.3), (2, 9, 0.05)])
def test_order_scores_and_classes_match_the_reference(seed, classes, neighbours):
    graph, weights = make_edge_case_graph(seed, classes), WEIGHTS | {"neighbours": neighbours}
    run = fit(graph, weights=weights)
    reference = Reference(graph, run.split.train, weights)
    assert run.fitted.order.tolist() == list(reference.committed)
    assert run.predictions[run.fitted.order].tolist() == list(reference.committed.values())
    for node in reference.committed:
        np.testing.assert_allclose(run.scores[node], reference.score_edit(Edit(node))[0], atol=1e-8)


def test_training_nodes_get_out_of_fold_scores():
    graph = make_edge_case_graph(3)
    run = fit(graph)
    for fold in range(5):
        train_labels = run.fitted.train_labels
        reference = Reference(graph, train_labels.nodes[train_labels.folds != fold], WEIGHTS)
        for node in train_labels.nodes[train_labels.folds == fold]:
            np.testing.assert_allclose(run.scores[node], reference.score_edit(Edit(node))[0], atol=1e-8)


def test_what_if_matches_the_reference():
    graph = make_edge_case_graph(4)
    run = fit(graph)
    reference = Reference(graph, run.split.train, WEIGHTS)
    for node in run.fitted.order[graph.degrees[run.fitted.order] > 1]:
        first, *_, last = graph.neighbours(node).tolist()
        edit = Edit(node, (first,), {last: 2}, {2: np.nan, 4: 1.5})
        scores, winner = reference.score_edit(edit)
        np.testing.assert_allclose(run.what_if(edit).scores, scores, atol=1e-8)
        assert run.what_if(edit).predicted == winner


@pytest.mark.parametrize(
    ("edges", "features", "train", "winner", "rule"),
    [
        ([[4, 2]], None, [0, 1, 2], 1, "most labelled neighbours"),
        (None, [[0], [0], [1], [1], [1]], [0, 1, 2], 1, "most similar"),
        (None, None, [0, 2, 3], 1, "most common"),
        (None, None, [0, 2], 0, "listed first"),
    ],
)
def test_each_tie_rule_decides_and_is_named(edges, features, train, winner, rule):
    graph = Graph.from_arrays(edges, features, [0, 0, 1, 1, -1])
    run = fit(graph, Split(train, [], []), dict.fromkeys(WEIGHTS, 0) | {"prior": 0.01})
    explanation = run.explain(4)
    assert run.predictions[4] == explanation.predicted == winner
    assert rule in explanation.notes[0]


def test_a_clear_winner_has_no_tie_note():
    run = fit(make_edge_case_graph(0))
    gaps = np.diff(np.sort(run.scores))[:, -1]
    assert run.explain(max(run.fitted.order, key=gaps.__getitem__)).notes == ()


@pytest.mark.parametrize(
    ("weights", "message"),
    [
        (WEIGHTS | {"neighbors": 1}, "Did you mean 'neighbours'"),
        ({"prior": 1}, "Missing: neighbours, similarity"),
        (WEIGHTS | {"prior": float("nan")}, "'prior' must be a finite number"),
        (WEIGHTS | {"similarity": float("inf")}, "'similarity' must be a finite number"),
        (WEIGHTS | {"prior": "high"}, "'prior' must be a finite number"),
        (WEIGHTS | {"centroid_drift": 2}, "centroid_drift"),
        ([0.1] * 8, "mapping from names to numbers"),
    ],
)
def test_bad_weights_are_named(weights, message):
    with pytest.raises(InputError, match=message):
        fit(make_edge_case_graph(0), weights=weights)


@pytest.mark.parametrize(
    ("arcs", "sign", "largest"),
    [([[90, 5], [5, 90]], 1, 0.9), ([[40, 55], [55, 45]], -1, 0.3), ([[0]], -1, 0.2)],
)
def test_candidates_fill_the_published_ranges(arcs, sign, largest):
    candidates = np.array(sample_weights(np.array(arcs), 2000, 0))
    assert (sign * candidates[:, 1]).min() == pytest.approx(0.01, abs=0.005)
    assert (sign * candidates[:, 1]).max() == pytest.approx(largest, abs=0.01)
    assert (candidates[:, 4] <= candidates[:, 5]).all()
    np.testing.assert_allclose(candidates[:, [0, 2, 3, 5, 6, 7]].max(0), [1, 1, 1, 1, 1, 0.5], atol=0.01)


def test_tuning_drops_candidates_yet_finds_one_of_the_best(monkeypatch):
    graph, passes, count_correct = planted_graph(600, homophily=0.5), [], tuning._count_correct
    monkeypatch.setattr(
        tuning, "_count_correct", lambda *arguments: passes.append(1) or count_correct(*arguments)
    )
    run = fit(graph, weights=None)
    assert len(passes) == 200 + 100 + 50 + 25 + 13
    candidates = sample_weights(
        LabelSubset.from_slice(run.fitted.train_labels, 5).count_class_edges(graph), 30, 0
    )
    others = [fit(graph, weights=weights._asdict()).score("train") for weights in candidates]
    assert run.score("train") >= np.quantile(others, 0.9)


@pytest.mark.parametrize(("max_nodes", "expected"), [(60, 20 + 10 + 5 + 3 + 2), (1, 16 + 8 + 4 + 2)])
def test_a_large_graph_gets_fewer_candidates(monkeypatch, max_nodes, expected):
    passes, count_correct = [], tuning._count_correct
    monkeypatch.setattr(
        tuning, "_count_correct", lambda *arguments: passes.append(1) or count_correct(*arguments)
    )
    monkeypatch.setattr(tuning, "_MAX_NODES_FOR_FULL_SEARCH", max_nodes)
    run = fit(planted_graph(600), weights=None)
    assert len(passes) == expected
    assert run.score("val") > run.score_majority_baseline("val") + 20


@pytest.mark.parametrize("kind", [FeatureKind.NUMBER, FeatureKind.FLAG, FeatureKind.WORD])
@pytest.mark.parametrize("period", [3, 2])
def test_zero_values_are_evidence_except_for_absent_words(kind, period):
    labels = (np.arange(60) % period == 0).astype(int)
    for values in (labels, 1 - labels):
        features = Features.from_matrix(values[:, None], 60, kinds=[kind])
        run = fit(Graph.from_arrays(None, features, labels))
        named = (values > 0) | (kind != FeatureKind.WORD)
        assert [bool(run.explain(node).evidence) for node in range(60)] == list(named)


def test_confidence_is_near_accuracy():
    run = fit(planted_graph(3000, homophily=0.5))
    nodes = run.split.val
    assert 100 * run.confidence[nodes].mean() == pytest.approx(run.score("val"), abs=5)


def test_folds_follow_the_ids_and_not_the_rows():
    graph = make_edge_case_graph(5)
    order = np.random.default_rng(0).permutation(graph.num_nodes)
    permuted = Graph.from_arrays(None, None, graph.labels[order], ids=graph.ids[order], classes=graph.classes)
    np.testing.assert_array_equal(fit(permuted).fitted.node_slices, fit(graph).fitted.node_slices[order])


def test_scores_are_invariant_to_edge_weight_scale():
    graph = make_edge_case_graph(6)
    np.testing.assert_allclose(fit(replace(graph, adjacency=graph.adjacency * 8)).scores, fit(graph).scores)


def test_negative_seed_is_accepted_and_changes_the_candidates():
    graph = make_edge_case_graph(7)
    assert fit(graph, weights=None, seed=-1).fitted.weights != fit(graph, weights=None).fitted.weights


def test_racing_finds_the_same_weights_in_fewer_passes(monkeypatch):
    graph = planted_graph(nodes=3000, classes=3, homophily=0.6, feature_signal=0.4)
    passes, count_correct = [], tuning._count_correct
    monkeypatch.setattr(
        tuning, "_count_correct", lambda *arguments: passes.append(1) or count_correct(*arguments)
    )
    without_racing = ncore.fit(graph, 0, "paper", refine=False).fitted.weights
    full_pass_count = len(passes)
    monkeypatch.setattr(tuning, "_MIN_LABELS_FOR_RACING", 250)
    assert ncore.fit(graph, 0, "paper", refine=False).fitted.weights == without_racing
    assert len(passes) - full_pass_count < full_pass_count - 50
