import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp

import ncore
from ncore.core.features import FeatureKind
from ncore.core.metrics import evaluate_metric, select_default_metric
from ncore.core.splits import assign_folds, convert_masks_to_splits


def test_from_arrays_merges_duplicates_drops_self_loops_and_keeps_arcs_if_directed():
    edges = [[0, 1], [0, 1], [1, 0], [2, 2], [1, 2]]
    unweighted = ncore.Graph.from_arrays(edges, labels=[0, 1, 0, -1])
    assert (unweighted.num_nodes, unweighted.num_edges, unweighted.arcs) == (4, 2, None)
    assert set(unweighted.adjacency.data) == {1}
    weighted = ncore.Graph.from_arrays(edges, weights=[1, 2, 2, 9, 5], directed=True)
    assert weighted.arcs.toarray().tolist() == [[0, 3, 0], [2, 0, 5], [0, 0, 0]]
    assert weighted.adjacency.toarray().tolist() == [[0, 3, 0], [3, 0, 5], [0, 5, 0]]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"edges": [[0, 1, 2], [1, 2, 0]]}, "Transpose"),
        ({"edges": [[0, 5]], "labels": [0, 1]}, "names node 5"),
        ({"edges": [[0, -1]]}, "names node -1"),
        ({"edges": [[0, 0.5]]}, "whole numbers"),
        ({"edges": [[0, 10**9]]}, "limit"),
        ({"edges": None}, "no nodes"),
        ({"edges": None, "labels": [0, 1], "features": np.ones((3, 2))}, "2 labels and 3 feature rows"),
        ({"edges": None, "labels": [0, 5000]}, "classes"),
        ({"edges": None, "features": [["a"]]}, "matrix of numbers"),
        ({"edges": None, "ids": ["a", "a"]}, "used twice"),
        ({"edges": [[0, 1]], "weights": [-1]}, "above 0"),
        ({"edges": [[0, 1], [0, 1]], "weights": [3e38, 3e38]}, "has 3e"),
        ({"edges": [[0, 1]], "weights": ["a"]}, "array of numbers"),
        ({"edges": [[0, 1], [2]]}, "array of numbers"),
        ({"edges": None, "labels": 3}, "array of labels"),
        ({"edges": None, "labels": [0, 1], "titles": ["a"]}, "1 titles"),
        ({"edges": None, "ids": ["a", None]}, "no id"),
        ({"edges": None, "labels": [0, 1], "classes": ["a", "a"]}, "used twice"),
    ],
)
def test_from_arrays_rejects_invalid_arguments(arguments, message):
    with pytest.raises(ncore.InputError, match=message):
        ncore.Graph.from_arrays(**arguments)


def test_unknown_nodes_and_splits_raise_input_error():
    graph = ncore.Graph.from_arrays([[0, 1]], labels=[0, 1], ids=["007", "7"])
    assert (graph.index("7"), graph.index(0)) == (1, 0)
    for call in (lambda: graph.index("07"), lambda: graph.index(-1), lambda: graph.split(10)):
        with pytest.raises(ncore.InputError, match="Unknown"):
            call()


def test_dataframe_features_keep_names_and_missing_values():
    frame = pd.DataFrame({"age": pd.array([3, None, 5], "Int64"), "country = UK": [True, False, True]})
    features = ncore.Graph.from_arrays(None, frame).features
    formatted = [features.format_value(column, value) for column, value in enumerate(features.get_row(1))]
    assert formatted == ["age is missing", "country ≠ UK"]


@pytest.mark.parametrize(
    "call",
    [
        lambda run: run.score("test", "refined"),
        lambda run: run.scale_terms({"Prior": np.nan}),
        lambda run: run.what_if(ncore.Edit(0, labels={"1": 1})),
        lambda run: ncore.fit(run.graph, seed=None),
        lambda run: ncore.fit(run.graph, weights=[1]),
    ],
)
def test_run_and_fit_reject_invalid_arguments(call):
    with pytest.raises(ncore.InputError):
        call(ncore.fit(ncore.load("karate"), refine=False))


def test_numpy_integers_are_valid_seeds_and_indices():
    run = ncore.fit(ncore.load("karate"), seed=np.int64(3))
    isolated = run.what_if(ncore.Edit(np.int64(0), drop_edges=run.graph.neighbours(0)))
    assert not isolated.terms[-1].values.any()


def test_feature_kinds_are_inferred_from_values():
    rng = np.random.default_rng(0)
    table = np.column_stack([rng.normal(size=200), rng.integers(2, size=200)])
    words = sp.random_array((200, 40), density=0.1, rng=rng).toarray()
    assert list(ncore.Graph.from_arrays(None, table).features.kinds) == [FeatureKind.NUMBER, FeatureKind.FLAG]
    mixed = ncore.Graph.from_arrays(None, np.hstack([table[:, :1], words]))
    assert list(mixed.features.kinds) == [FeatureKind.NUMBER] + [FeatureKind.WORD] * 40


def test_digest_changes_with_one_value_in_a_large_graph():
    features = np.ones((100_000, 3))
    original_digest = ncore.Graph.from_arrays(None, features).digest
    features[54_321, 1] = 2
    assert ncore.Graph.from_arrays(None, features).digest != original_digest


def test_seeded_splits_and_folds_are_stratified():
    graph = ncore.Graph.from_arrays(None, labels=np.repeat([0, 1, 2, -1], [100, 50, 1, 9]))
    assert len({tuple(split.train) for split in graph.splits}) == 10
    split = graph.splits[3]
    counts = [np.bincount(graph.labels[part]).tolist() for part in (split.train, split.val, split.test)]
    assert counts == [[48, 24, 1], [32, 16], [20, 10]]
    folds = assign_folds(graph.keys[:150], graph.labels[:150])
    assert np.bincount(folds[100:]).tolist() == [10] * 5


def test_masks_broadcast_and_overlaps_are_rejected():
    train = np.array([[1, 0], [0, 1], [0, 0], [0, 0]], np.uint8)
    splits = convert_masks_to_splits(train, [0, 0, 1, 0], [0, 0, 0, 1])
    assert [split.train.tolist() for split in splits] == [[0], [1]]
    with pytest.raises(ncore.InputError, match="train and test sets overlap"):
        convert_masks_to_splits(train, [0, 0, 1, 0], [0, 1, 0, 1])


def test_majority_baseline_scores_low_on_default_metric_for_imbalanced_labels():
    labels = np.repeat([0, 1], [400, 1])
    assert (
        evaluate_metric(select_default_metric(labels), labels, np.tile([1.0, 0.0], (401, 1)), positive=1) < 1
    )
    assert select_default_metric(np.arange(30) % 3) == "accuracy"
    assert np.isnan(evaluate_metric("roc_auc", labels[:5], np.ones((5, 2))))
