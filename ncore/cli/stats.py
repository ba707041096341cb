"""`ncore stats`"""

from typing import Annotated

import typer
lazy import numpy as np

from ncore.cli.common import JsonOption, LoadedGraph, print_json, print_table
from ncore.cli.source import add_graph_parameters
lazy from ncore.core import homophily


@add_graph_parameters
def run_stats(
    graph: LoadedGraph,
    split: Annotated[
        int | None,
        typer.Option(help="Measure homophily on this split's training labels.", show_default="all labels"),
    ] = None,
    as_json: JsonOption = False,
) -> None:
    """Count a graph's parts, and measure its homophily."""
    nodes = None if split is None else graph.split(split).train
    measures, relation_measures = (
        homophily.compute_homophily(graph, nodes),
        homophily.compute_relation_mixing(graph, nodes),
    )
    sizes = np.bincount(graph.labels + 1, minlength=len(graph.classes) + 1)[1:]
    counts = {
        "nodes": graph.num_nodes,
        "edges": graph.num_edges,
        "features": len(graph.features),
        "classes": len(graph.classes),
        "labelled": int(sizes.sum()),
        "isolated": int(np.sum(graph.degrees == 0)),
    }
    if as_json:
        metadata = {"graph": graph.about.name, "directed": graph.directed, "generated": graph.about.generated}
        class_sizes = dict(zip(graph.classes, sizes, strict=True))
        by_relation = [
            {
                "relation": item.relation,
                "through": item.through or None,
                "pairs": item.pair_count,
                **item.measures,
            }
            for item in relation_measures
        ]
        parts = {"kinds": graph.kind_sizes, "relations": graph.relation_sizes, "class_sizes": class_sizes}
        print_json(metadata | counts | parts | {"homophily": measures, "homophily_by_relation": by_relation})
        return
    direction = "directed" if graph.directed else "undirected"
    print(f"{graph.about.name} ({direction}). {graph.about.description}\n")
    print_table(("Part", "Count"), [(name.capitalize(), f"{count:,}") for name, count in counts.items()])
    if graph.kinds:
        print()
        print_table(("Kind", "Nodes"), [(name, f"{size:,}") for name, size in graph.kind_sizes.items()])
    if graph.relations:
        print()
        links = [
            (
                item.name,
                "directed" if item.directed else "undirected",
                f"{len(item.edges):,}",
                len(item.attributes),
            )
            for item in graph.relations
        ]
        print_table(("Relation", "Direction", "Links", "Attributes"), links, text_columns=2)
    if graph.classes:
        print()
        print_table(("Class", "Nodes"), zip(graph.classes, map("{:,}".format, sizes), strict=True))
    print()
    rows = [(homophily.MEASURES[key].title, _format_measure(value)) for key, value in measures.items()]
    print_table(("Measure", "All labels" if split is None else f"Training labels of split {split}"), rows)
    if relation_measures and graph.classes:
        print()
        keys = "edge", "adjusted", "label_informativeness"
        print_table(
            ("Relation", "Labelled pairs", *(homophily.MEASURES[key].title for key in keys)),
            [
                (item.title, f"{item.pair_count:,}", *(_format_measure(item.measures[key]) for key in keys))
                for item in relation_measures
            ],
        )
    print(f"\n{homophily.describe_graph_homophily(graph, nodes)}")


def _format_measure(value: float | None) -> str:
    return "undefined" if value is None else f"{value:.4f}"
