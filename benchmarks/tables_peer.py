"""The peer for table graphs: LightGBM on neighbour aggregates, taking the best of six fits."""

from collections.abc import Callable

import lightgbm
import numpy as np
import pandas as pd
import scipy.sparse as sp

from ncore.core.splits import Split
from ncore.runtime.threads import count_cores

_MAX_ONE_HOT_COLUMNS = 40
_SETTINGS = {"learning_rate": 0.05, "feature_fraction": 0.7, "bagging_fraction": 0.8, "bagging_freq": 1}


def predict(
    nodes: pd.DataFrame,
    links: pd.DataFrame,
    labels: np.ndarray,
    split: Split,
    score_validation: Callable[[np.ndarray], float],
) -> np.ndarray:
    """Return class probabilities for every node. `score_validation` scores them on the validation nodes."""
    table, ids = nodes.drop(columns=["id", "label"]), pd.Index(nodes.id)
    numbers = table.select_dtypes(["number", "bool"])
    texts = table.drop(columns=numbers.columns)
    node_inputs = table.assign(**{name: pd.factorize(texts[name])[0] for name in texts}).to_numpy(np.float32)
    relations = [_build_adjacency(links, ids)]
    if "type" in links and links.type.nunique() > 1:
        relations += [_build_adjacency(part, ids) for _, part in links.groupby("type")]
    graph_inputs = np.column_stack(
        [node_inputs, *_aggregate_neighbours(numbers, texts, relations), *_aggregate_links(links, ids)]
    )
    label_inputs = np.column_stack([graph_inputs, *_aggregate_labels(labels, split.train, relations)])
    categories = [int(index) for index in table.columns.get_indexer(texts.columns)]
    fits = (
        _fit_and_predict(inputs.astype(np.float32), categories, labels, split, leaf_count)
        for inputs in (node_inputs, graph_inputs, label_inputs)
        for leaf_count in (7, 31)
        if inputs.shape[1]
    )
    return max(fits, key=score_validation)


def _fit_and_predict(
    inputs: np.ndarray, categories: list[int], labels: np.ndarray, split: Split, leaf_count: int
) -> np.ndarray:
    classes = int(labels.max()) + 1
    task = {"objective": "multiclass", "num_class": classes} if classes > 2 else {"objective": "binary"}
    train = lightgbm.Dataset(inputs[split.train], labels[split.train], categorical_feature=categories)
    probabilities = lightgbm.train(
        _SETTINGS | task | {"num_leaves": leaf_count, "num_threads": count_cores(), "verbose": -1},
        train,
        1500,
        [train.create_valid(inputs[split.val], labels[split.val])],
        callbacks=[lightgbm.early_stopping(40, verbose=False)],
    ).predict(inputs, num_threads=count_cores())
    return (
        np.asarray(probabilities)
        if classes > 2
        else np.column_stack([1 - np.asarray(probabilities), probabilities])
    )


def _build_adjacency(links: pd.DataFrame, ids: pd.Index) -> sp.csr_array:
    edge_index = ids.get_indexer(links.source), ids.get_indexer(links.target)
    arcs = sp.csr_array((np.ones(len(links), bool), edge_index), (len(ids), len(ids)))
    return (arcs + arcs.T).astype(np.float32)


def _aggregate_neighbours(
    numbers: pd.DataFrame, texts: pd.DataFrame, relations: list[sp.csr_array]
) -> list[np.ndarray]:
    numbers = numbers.astype(np.float32)
    values = numbers.fillna(numbers.median()).to_numpy()
    union, degrees = relations[0], np.diff(relations[0].indptr)
    mean = sp.diags_array(1 / np.maximum(degrees, 1)) @ union
    one_hop_means = mean @ np.column_stack([values, np.log1p(degrees)])
    aggregates = [degrees, one_hop_means, mean @ one_hop_means]
    if texts.shape[1]:
        flags = pd.get_dummies(texts).to_numpy(np.float32)
        aggregates.append(mean @ flags[:, np.argsort(-flags.sum(0))[:_MAX_ONE_HOT_COLUMNS]])
    for extreme in (np.maximum, np.minimum):
        for column in values.T:
            aggregates.append(np.full(len(degrees), np.nan))
            aggregates[-1][degrees > 0] = extreme.reduceat(
                column[union.indices], union.indptr[:-1][degrees > 0]
            )
    for relation in relations[1:]:
        aggregates += [relation.sum(1), _divide_rows(relation @ values, relation.sum(1))]
    return aggregates


def _aggregate_links(links: pd.DataFrame, ids: pd.Index) -> list[np.ndarray]:
    return [
        links.groupby(endpoint)[name].agg(["count", "mean", "min", "max"]).reindex(ids).to_numpy()
        for name in links.columns.difference(["source", "target", "type"])
        for endpoint in ("source", "target")
    ]


def _aggregate_labels(
    labels: np.ndarray, train: np.ndarray, relations: list[sp.csr_array]
) -> list[np.ndarray]:
    one_hot_labels = np.zeros((len(labels), labels.max() + 1), np.float32)
    one_hot_labels[train, labels[train]] = 1
    aggregates = []
    for counts in (relation @ one_hot_labels for relation in relations):
        aggregates += [
            counts.sum(1),
            _divide_rows(counts, counts.sum(1))[:, int(one_hot_labels.shape[1] == 2) :],
        ]
    return aggregates


def _divide_rows(totals: np.ndarray, counts: np.ndarray) -> np.ndarray:
    return totals / np.where(counts > 0, counts, np.nan)[:, None]
