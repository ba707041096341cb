"""Homophily measures. They count edges whose endpoints are both labelled, and ignore edge weights.

`nodes` restricts the labels that are read, for example to a split's training nodes. None reads all labels.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import scipy.sparse as sp

from ncore.core.arrays import scatter_values
from ncore.core.graph import Graph, build_relation_matrices


class MeasureInfo(NamedTuple):
    title: str
    sentence: str
    minimum: int = 0  # the maximum is 1


MEASURES = {
    "edge": MeasureInfo("Edge homophily", "The share of edges that join two nodes of the same class."),
    "node": MeasureInfo(
        "Node homophily", "The share of a node's neighbours that are in its class, averaged over nodes."
    ),
    "class_insensitive": MeasureInfo(
        "Class-insensitive homophily",
        "How much more each class links to itself than its size would explain, from 0 (no more) to 1.",
    ),
    "adjusted": MeasureInfo(
        "Adjusted homophily",
        "Edge homophily against chance: 0 is random wiring, 1 is perfect, and below 0 unlike nodes attract.",
        -1,
    ),
    "unbiased": MeasureInfo(
        "Unbiased homophily",
        "Runs from −1 to 1 with chance at 0, so graphs with different numbers and sizes of classes compare.",
        -1,
    ),
    "label_informativeness": MeasureInfo(
        "Label informativeness",
        "How much a neighbour's class tells about a node's, from 0 to 1, whether or not they are the same.",
    ),
}

# Where `describe_homophily` changes its wording: two bounds on adjusted homophily and one on label
# informativeness. All the thresholds here are judgement calls.
_STRONG_HOMOPHILY, _MILD_HOMOPHILY, _MIN_INFORMATIVENESS = 0.5, 0.1, 0.05
_MIN_RELATION_PAIRS = 100  # the fewest labelled pairs for which the description names a relation


@dataclass(frozen=True, eq=False)
class ClassMixing:
    """The class mixing matrix of one relation, directly or `through` common neighbours of another kind."""

    relation: str
    through: str  # the kind of the common neighbours, or "" for the relation's own edges
    counts: np.ndarray  # [classes, classes], with each pair of labelled nodes counted in both directions

    @property
    def title(self) -> str:
        return f"{self.relation}, through a shared {self.through}" if self.through else self.relation

    @property
    def pair_count(self) -> int:
        return int(self.counts.sum()) // 2

    @property
    def measures(self) -> dict[str, float | None]:
        return _compute_mixing_measures(self.counts)


def compute_homophily(graph: Graph, nodes: np.ndarray | None = None) -> dict[str, float | None]:
    """Return the six MEASURES. A measure that is undefined on these labels is None."""
    counts = compute_mixing_matrix(graph, nodes)
    measures = dict.fromkeys(MEASURES) | _compute_mixing_measures(counts)
    if not counts.any():
        return measures
    measures["node"] = float(np.nanmean(compute_node_homophily(graph, nodes)))
    labels, class_degrees = _mask_labels(graph, nodes), counts.sum(1)
    class_sizes, has_edges = np.bincount(labels[labels >= 0], minlength=len(class_degrees)), class_degrees > 0
    if (class_count := np.count_nonzero(class_sizes)) > 1:
        excess = (
            counts.diagonal()[has_edges] / class_degrees[has_edges]
            - class_sizes[has_edges] / class_sizes.sum()
        )
        measures["class_insensitive"] = float(excess.clip(0).sum() / (class_count - 1))
    return measures


def _compute_mixing_measures(counts: np.ndarray) -> dict[str, float | None]:
    """Return the four measures that depend only on the mixing matrix `counts`."""
    measures: dict[str, float | None] = dict.fromkeys(
        ("edge", "adjusted", "unbiased", "label_informativeness")
    )
    if not counts.any():
        return measures
    mixing, degree_fractions = counts / counts.sum(), counts.sum(1) / counts.sum()
    measures["edge"] = edge_homophily = float(np.trace(counts) / counts.sum())
    if np.count_nonzero(degree_fractions) > 1:
        expected_homophily, squared_root_sum = (
            degree_fractions @ degree_fractions,
            np.sqrt(mixing.diagonal()).sum() ** 2,
        )
        measures["adjusted"] = float((edge_homophily - expected_homophily) / (1 - expected_homophily))
        measures["unbiased"] = float((squared_root_sum - 1) / (squared_root_sum + 1 - 2 * edge_homophily))
        measures["label_informativeness"] = max(
            2 - _compute_entropy(mixing) / _compute_entropy(degree_fractions), 0.0
        )
    return measures


def compute_relation_mixing(graph: Graph, nodes: np.ndarray | None = None) -> list[ClassMixing]:
    """Return the mixing of each relation, if there are several, and through each unlabelled node kind.

    For example, two papers count as one pair for each author that they have in common.
    """
    labels, node_count = _mask_labels(graph, nodes), graph.num_nodes
    labelled = np.flatnonzero(labels >= 0)
    one_hot_labels = sp.csr_array(
        (np.ones(len(labelled)), (labelled, labels[labelled])), shape=(node_count, len(graph.classes))
    )
    kind_indices = np.zeros(node_count, int) if graph.kind_indices is None else graph.kind_indices
    labelled_kinds = np.unique(kind_indices[labelled])
    intermediary_masks = {
        name: kind_indices == kind for kind, name in enumerate(graph.kinds) if kind not in labelled_kinds
    }
    intermediary_masks["outside party"] = ~graph.targets & np.isin(kind_indices, labelled_kinds)
    mixings = []
    for name, arcs in zip(
        graph.relation_sizes, graph.derived(build_relation_matrices) or [graph.adjacency], strict=True
    ):
        neighbour_counts = arcs.maximum(arcs.T).sign() @ one_hot_labels  # [nodes, classes]
        indirect = []
        for kind, members in intermediary_masks.items():
            counts = neighbour_counts[np.flatnonzero(members)]
            indirect.append(
                ClassMixing(
                    name, kind, ((counts.T @ counts).toarray() - np.diag(counts.sum(0))).astype(np.int64)
                )
            )
        direct = ClassMixing(name, "", (one_hot_labels.T @ neighbour_counts).toarray().astype(np.int64))
        indirect = [mixing for mixing in indirect if mixing.pair_count]
        mixings += [direct] * (
            len(graph.relations) > 1 and (direct.pair_count > 0 or not indirect)
        ) + indirect
    return mixings


def describe_graph_homophily(graph: Graph, nodes: np.ndarray | None = None, *, brief: bool = False) -> str:
    """Describe the homophily of all edges, and name a relation that is much more homophilic, if any.

    If no edge joins two labelled nodes, describe the pairs that have a common neighbour instead.
    """
    measures = graph.derived(compute_homophily) if nodes is None else compute_homophily(graph, nodes)
    if not graph.relations and graph.context_mask is None:
        return describe_homophily(measures, brief=brief)
    mixings = (
        graph.derived(compute_relation_mixing) if nodes is None else compute_relation_mixing(graph, nodes)
    )
    largest = max(mixings, key=lambda mixing: mixing.pair_count, default=None)
    if measures["edge"] is None and largest and largest.pair_count:
        return describe_homophily(largest.measures, f"pairs with a shared {largest.through} are", brief=brief)
    adjusted = {
        mixing: mixing.measures["adjusted"] or 0
        for mixing in mixings
        if mixing.pair_count >= _MIN_RELATION_PAIRS
    }
    best = max(adjusted, key=adjusted.__getitem__, default=None)
    summary = describe_homophily(measures, brief=brief)
    if best is None or adjusted[best] < max(measures["adjusted"] or 0, 0) + 2 * _MILD_HOMOPHILY:
        return summary
    return f"{summary} But in {best.title}, {best.measures['edge']:.0%} of pairs are of one class."


def compute_mixing_matrix(graph: Graph, nodes: np.ndarray | None = None) -> np.ndarray:
    """Return the [classes, classes] matrix of edge counts, with each edge counted in both directions."""
    return count_class_pairs(graph, _mask_labels(graph, nodes))


def count_class_pairs(graph: Graph, labels: np.ndarray) -> np.ndarray:
    """Return the mixing matrix for `labels`, which hold a class index or -1 for each node of `graph`."""
    class_count, labels = len(graph.classes), labels.astype(np.int32, copy=False)
    sources, targets = labels.repeat(graph.degrees), labels[graph.adjacency.indices]
    flat_indices = (sources * class_count + targets)[(sources >= 0) & (targets >= 0)]
    return np.bincount(flat_indices, minlength=class_count * class_count).reshape(class_count, class_count)


def compute_node_homophily(graph: Graph, nodes: np.ndarray | None = None) -> np.ndarray:
    """Return the fraction of each node's labelled neighbours that have its class, or NaN if undefined."""
    labels = _mask_labels(graph, nodes)
    targets = labels[graph.adjacency.indices]

    def count_by_node(arc_mask: np.ndarray) -> np.ndarray:
        return np.diff(np.searchsorted(np.flatnonzero(arc_mask), graph.adjacency.indptr))

    same_counts, labelled_counts = (
        count_by_node(labels.repeat(graph.degrees) == targets),
        count_by_node(targets >= 0),
    )
    return np.divide(
        same_counts,
        labelled_counts,
        out=np.full(len(labels), np.nan),
        where=(labels >= 0) & (labelled_counts > 0),
    )


def describe_homophily(
    measures: Mapping[str, float | None], subject: str = "edges join nodes", *, brief: bool = False
) -> str:
    """Summarise the `measures` from `compute_homophily` in one sentence; `brief` omits the interpretation."""
    edge, adjusted, informativeness = (
        measures["edge"],
        measures["adjusted"],
        measures["label_informativeness"],
    )
    if edge is None:
        return "No edge joins two labelled nodes, so homophily cannot be measured."
    if adjusted is None or informativeness is None:
        return "All linked, labelled nodes are of one class, so there is no mixing to measure."
    if adjusted >= _STRONG_HOMOPHILY:
        kind, detail = "Strongly homophilic", "so a neighbour's class is a good guess at a node's own"
    elif adjusted >= _MILD_HOMOPHILY:
        kind, detail = "Mildly homophilic", "more than by chance, but copying neighbours would often mislead"
    else:
        is_heterophilic = adjusted <= -_MILD_HOMOPHILY
        kind = "Heterophilic" if is_heterophilic else "Mixed"
        detail = "less often than by chance" if is_heterophilic else "about as often as by chance"
        if informativeness >= _MIN_INFORMATIVENESS:
            detail += ", yet which classes link to which still says much about a node"
        else:
            detail += ", and one neighbour's class says little about a node's own"
    return f"{kind}: {edge:.0%} of {subject} of the same class{'' if brief else f', {detail}'}."


def _mask_labels(graph: Graph, nodes: np.ndarray | None) -> np.ndarray:
    """Return the graph's labels with -1 for every node outside `nodes`."""
    if nodes is None:
        return graph.labels.astype(np.int32)
    return scatter_values(graph.num_nodes, nodes, graph.labels[nodes])


def _compute_entropy(probabilities: np.ndarray) -> float:
    positive = probabilities[probabilities > 0]
    return -float(positive @ np.log(positive))
