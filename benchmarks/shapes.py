"""Speed on generated graphs with dense features, many classes or relations, hubs or high degree."""

import argparse
from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import numpy as np
import scipy.sparse as sp

from benchmarks import speed
from ncore.core.features import FeatureKind, Features
from ncore.core.graph import Graph
from ncore.core.relations import Relation
from ncore.data.generate import scale_graph

SHAPES = {
    "plain": "5 classes, mean degree 10, 10 of 1,000 features set",
    "dense-features": "256 real-valued features on every node",
    "40-classes": "40 classes",
    "77-classes-dense": "77 classes, 384 real-valued features and no links",
    "77-classes-vector": "the same features as one vector column",
    "77-classes-table": "77 classes, links and 20 table columns",
    "77-classes-relations": "77 classes, and the links in 8 directed relations",
    "wide": "5,000 real-valued features on a twentieth of the nodes",
    "hubs": "twice the edges, the new ones on a few hubs",
    "dense-graph": "mean degree near 200",
}
MODELS = ("evidence", "evidence, gated", "paper", speed.STOCK_GCN)


def main(argv: Sequence[str]) -> None:
    parser = argparse.ArgumentParser("python -m benchmarks shapes", description=__doc__)
    parser.add_argument("--shapes", nargs="+", default=list(SHAPES), choices=SHAPES)
    parser.add_argument("--models", nargs="+", default=MODELS, choices=speed.MODELS)
    parser.add_argument("--nodes", type=int, default=10_000)
    parser.add_argument("--repeats", type=int, default=1, help="the median is shown")
    arguments = parser.parse_args(argv)
    load = partial(generate_graph, nodes=arguments.nodes)
    results = {
        shape: speed.measure_models(load, shape, arguments.models, arguments.repeats)
        for shape in arguments.shapes
    }
    descriptions = "; ".join(f"{shape}: {SHAPES[shape]}" for shape in arguments.shapes)
    speed.print_report(results, f"Generated graphs of {arguments.nodes:,} nodes. {descriptions}.")


def generate_graph(shape: str, nodes: int) -> Graph:
    nodes = nodes // 20 if shape == "wide" else nodes
    class_count = int(shape.partition("-")[0]) if "-classes" in shape else 5
    graph, rng = scale_graph(nodes, class_count), np.random.default_rng(0)

    def generate_features(width: int, signal: float, kind: FeatureKind = FeatureKind.NUMBER) -> Features:
        values = rng.normal(0, signal, (class_count, width))[graph.labels] + rng.normal(size=(nodes, width))
        columns = ["embedding"] * width if kind == FeatureKind.VECTOR else None
        return Features.from_matrix(values, nodes, kinds=[kind] * width, columns=columns)

    if shape in ("dense-features", "wide"):
        return replace(graph, features=generate_features(5000 if shape == "wide" else 256, 0.08))
    if shape in ("77-classes-dense", "77-classes-vector"):
        features = generate_features(384, 0.25, FeatureKind["VECTOR" if "vector" in shape else "NUMBER"])
        return Graph.from_arrays(np.empty((0, 2), int), features, graph.labels, about=graph.about)
    if shape == "77-classes-table":
        return replace(graph, features=generate_features(20, 0.7))
    if shape == "77-classes-relations":
        edges = rng.permutation(np.column_stack(sp.triu(graph.adjacency).nonzero()))
        relations = [
            Relation(f"relation {index}", part, True, Features.from_matrix(None, len(part)))
            for index, part in enumerate(np.array_split(edges, 8))
        ]
        return replace(graph, relations=tuple(relations))
    if shape == "hubs":
        targets = np.minimum(rng.zipf(1.5, 5 * nodes), nodes) - 1
    elif shape == "dense-graph":
        targets = rng.integers(nodes, size=95 * nodes)
    else:
        return graph
    # Each new edge starts at a random node, or for a fifth of them at one of the target's class.
    sources = rng.integers(nodes, size=len(targets))
    for label in range(len(graph.classes)):
        same_class_mask = (graph.labels[targets] == label) & (rng.random(len(targets)) < 0.2)
        sources[same_class_mask] = rng.choice(np.flatnonzero(graph.labels == label), same_class_mask.sum())
    edges = np.vstack([np.column_stack(graph.adjacency.nonzero()), np.column_stack([sources, targets])])
    return Graph.from_arrays(edges, graph.features, graph.labels, about=graph.about)
