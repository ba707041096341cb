"""Test score and time on graphs whose nodes are table rows, for ncore and for LightGBM."""

import argparse
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial

import numpy as np
import pandas as pd

import ncore
from benchmarks import tables_peer
from benchmarks.common import log_step, print_table, time_call
from benchmarks.tables_graphs import SOURCES, TableSource
from ncore.core.metrics import evaluate_metric, select_positive_class
from ncore.core.splits import Split

SCORER, GATED, PEER = "evidence", "evidence, gated", "LightGBM"
METHOD = (
    "Means over random 48/32/20 splits: average precision of the rarer of two classes, or else accuracy. "
    "LightGBM takes the best of six fits on the validation labels. "
    "Each side's time includes its own summaries of the graph."
)


def main(argv: Sequence[str]) -> None:
    parser = argparse.ArgumentParser("python -m benchmarks tables", description=__doc__)
    parser.add_argument("--graphs", nargs="+", default=list(SOURCES), choices=SOURCES)
    parser.add_argument("--splits", type=int, default=3)
    parser.add_argument("--no-refiner", action="store_true")
    arguments = parser.parse_args(argv)
    rows = []
    for name in arguments.graphs:
        log_step(name)
        rows += [
            (name, *row) for row in _compare_models(SOURCES[name], arguments.splits, not arguments.no_refiner)
        ]
    results = pd.DataFrame(rows, columns=["graph", "Model", "score", "seconds"])
    scores, seconds = (
        results.pivot_table(value, "Model", "graph", sort=False) for value in ("score", "seconds")
    )
    scores["Mean"] = scores.mean(axis=1)
    seconds.loc["evidence, times faster than LightGBM"] = seconds.loc[PEER] / seconds.loc[SCORER]
    print_table("Test score", scores.map("{:.1f}".format).reset_index(), METHOD)
    print_table("Seconds", seconds.map("{:.2f}".format).reset_index())
    sources = {name: SOURCES[name] for name in arguments.graphs}
    print_table(
        "Data",
        [
            {"Graph": name, "Credit": source.credit, "Derived": source.derived}
            for name, source in sources.items()
        ],
    )


def generate_splits(labels: np.ndarray, count: int) -> Iterator[Split]:
    labelled = np.flatnonzero(labels >= 0)
    for seed in range(count):
        shuffled = labelled[np.random.default_rng(seed).permutation(len(labelled))]
        yield Split(*np.split(shuffled, [int(0.48 * len(labelled)), int(0.8 * len(labelled))]))


def _compare_models(source: TableSource, splits: int, refine: bool) -> Iterator[tuple[str, float, float]]:
    nodes, links = source.load_frames()
    graph = source.build_graph(nodes, links)
    labels, metric = graph.labels, "average_precision" if len(graph.classes) == 2 else "accuracy"

    def score_probabilities(indices: np.ndarray, probabilities: np.ndarray) -> float:
        return evaluate_metric(
            metric,
            labels[indices],
            probabilities[indices],
            positive=select_positive_class(labels[labels >= 0]),
        )

    fit = partial(ncore.fit, metric=metric, refine=False, device="cpu")
    fit(replace(graph), next(generate_splits(labels, 1)))  # loads the kernels and libraries
    for split in generate_splits(labels, splits):
        seconds, run = time_call(partial(fit, replace(graph), split))  # a copy has no label-free work done
        yield SCORER, run.score(), seconds
        if refine:
            refiner_seconds, run = time_call(partial(run.fit_refiner, "cpu"))
            yield GATED, run.score(), seconds + refiner_seconds
        score_validation = partial(score_probabilities, split.val)
        seconds, probabilities = time_call(
            partial(tables_peer.predict, nodes, links, labels, split, score_validation)
        )
        yield PEER, score_probabilities(split.test, probabilities), seconds
