"""Restriction of a split to its labelled nodes."""

from ncore.core.errors import InputError
from ncore.core.graph import Graph, check_is_graph
from ncore.core.splits import SPLIT_PARTS, Split


def get_labelled_split(graph: Graph, split: int | Split) -> Split:
    """Return `split` without its unlabelled nodes, which can be neither trained on nor scored."""
    check_is_graph(graph)
    parts = graph.split(split)
    part_nodes = [getattr(parts, part) for part in SPLIT_PARTS]
    labelled_nodes = [nodes[graph.labels[nodes] >= 0] for nodes in part_nodes]
    if not len(labelled_nodes[0]):
        raise InputError("No training node has a label, so there is nothing to learn from.")
    return parts if sum(map(len, labelled_nodes)) == sum(map(len, part_nodes)) else Split(*labelled_nodes)
