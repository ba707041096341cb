"""Accuracy with few labels or no features. The target is within one point of the better peer."""

import argparse
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

import ncore
from benchmarks.common import log_step, print_table
from ncore.core.features import Features
from ncore.core.graph import Graph
from ncore.core.splits import Split
from ncore.evaluation import Summary, evaluate, evaluate_baselines

PEERS = ("GCN", "Label propagation")
VALIDATION_NODES = 500


def main(argv: Sequence[str]) -> None:
    parser = argparse.ArgumentParser("python -m benchmarks few-labels", description=__doc__)
    parser.add_argument("--graphs", nargs="+", default=("cora", "citeseer", "pubmed"))
    parser.add_argument("--splits", type=int, default=10, help="how many, from split 0")
    parser.add_argument("--labels", type=int, default=20, help="training labels a class")
    arguments = parser.parse_args(argv)
    rows, splits, few_labels_title = [], range(arguments.splits), f"{arguments.labels} labels a class"
    for full_graph in map(ncore.load, arguments.graphs):
        few_labels_graph = subsample_labels(full_graph, arguments.labels)
        cases = {
            few_labels_title: few_labels_graph,
            "no features": remove_features(full_graph),
            f"{few_labels_title}, no features": remove_features(few_labels_graph),
        }
        for case, graph in cases.items():
            log_step(f"{graph.about.name}, {case}")
            evaluation = evaluate(graph, splits=splits)
            baseline_scores = evaluate_baselines(graph, PEERS, splits=splits)
            peers = {name: Summary.from_scores(scores) for name, scores in baseline_scores.items()}
            lead = evaluation.summary("final").mean - max(peer.mean for peer in peers.values())
            row = {"Case": f"{evaluation.title}, {case}", "evidence": evaluation.summary("scorer")}
            rows.append(row | {"gated": evaluation.summary("final"), **peers, "Lead": f"{lead:+.2f}"})
    print_table(
        "Few labels and no features",
        rows,
        f"Test accuracy over {arguments.splits} splits. Few labels are drawn from each fixed training set, "
        f"with {VALIDATION_NODES} of its validation nodes for the gate. The peers tune on training labels "
        "alone. Lead is gated minus the better peer; the target is −1 or more.",
    )


def subsample_labels(graph: Graph, per_class: int) -> Graph:
    splits = []
    for seed, split in enumerate(graph.splits):
        rng = np.random.default_rng(seed)
        train, val = rng.permutation(split.train), rng.permutation(split.val)
        train_by_class = [
            train[graph.labels[train] == label][:per_class] for label in range(len(graph.classes))
        ]
        splits.append(Split(np.concatenate(train_by_class), val[:VALIDATION_NODES], split.test))
    return replace(graph, fixed_splits=tuple(splits))


def remove_features(graph: Graph) -> Graph:
    return replace(graph, features=Features.from_matrix(None, graph.num_nodes))
