"""The evidence graph: the nodes that one node's score cites, as a tree rooted at that node."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from ncore.core.explanation import Explanation
from ncore.core.graph import Graph
from ncore.nodes.run import Run

# The limits are judgement calls that keep the labels apart in a chart 350 pixels wide.
NEIGHBOURS_PER_PAGE, MAX_PAGES = 9, 4
MAX_DISTANT_NODES, _MAX_CHILDREN = 3, 5
_MIN_DISTANT_FRACTION = 0.15  # of the largest contribution, for a node beyond the neighbours to be drawn


@dataclass(frozen=True, eq=False)
class EvidenceGraph:
    """The nodes to draw around `node`. Their `leads` and `hidden_lead` sum to all that other nodes add."""

    node: int
    parents: dict[int, int]  # the node that each drawn node is attached to; parents precede their children
    leads: np.ndarray  # [nodes]: each node's contribution to the winner's margin over the rival
    winner: int
    rival: int
    hidden_neighbours: np.ndarray
    hidden_distant_count: int  # cited nodes that are neither drawn nor neighbours
    is_estimate: bool  # `leads` include the neural correction's approximate attributions

    @property
    def hidden_lead(self) -> float:
        return float(self.leads.sum() - self.leads[list(self.parents)].sum())


def compute_node_leads(graph: Graph, node: int, explanation: Explanation) -> np.ndarray:
    """Return each other node's contribution [nodes] to the margin of `explanation`, summed over all terms."""
    leads = np.zeros(graph.num_nodes)
    if cited := explanation.node_attributions:
        leads[cited.indices] = cited.values[:, explanation.predicted] - cited.values[:, explanation.rival]
    leads[node] = 0
    return leads


def sort_by_strength(nodes: np.ndarray, leads: np.ndarray) -> np.ndarray:
    """Return `nodes` by decreasing absolute value of `leads` [all nodes]."""
    return nodes[np.argsort(-np.abs(leads[nodes]), kind="stable")]


def get_displayed_classes(run: Run, nodes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the training label or else the prediction of `nodes` (-1 for a context node), and a mask of
    those that are training labels.
    """
    is_training = np.isin(nodes, run.split.train)
    classes = np.where(is_training, run.graph.labels[nodes], run.predictions[nodes])
    return np.where(run.graph.targets[nodes], classes, -1), is_training


def build_evidence_graph(
    graph: Graph,
    node: int,
    explanation: Explanation,
    expansions: Mapping[int, int] = frozendict(),
    edited: Explanation | None = None,
) -> EvidenceGraph:
    """Select the strongest neighbours and distant nodes of `explanation`.

    `expansions` maps `node` to its number of extra pages of neighbours, and another node to 1 if its own
    neighbours are shown. `edited` replaces the contributions but not the selection, so the layout is stable.
    """
    leads = compute_node_leads(graph, node, explanation)
    neighbours = sort_by_strength(graph.neighbours(node), leads)
    drawn = neighbours[: NEIGHBOURS_PER_PAGE * (1 + expansions.get(node, 0))]
    parents = dict.fromkeys(drawn.tolist(), node)
    is_distant = np.ones(graph.num_nodes, bool)
    is_distant[neighbours] = is_distant[node] = False
    is_strong = np.abs(leads) > _MIN_DISTANT_FRACTION * np.abs(leads).max()
    for other in sort_by_strength(np.flatnonzero(is_distant & is_strong), leads)[:MAX_DISTANT_NODES].tolist():
        common = drawn[np.isin(drawn, graph.neighbours(other))]
        parents[other] = int(common[0]) if len(common) else node
    for parent, is_expanded in expansions.items():
        if is_expanded and parent in parents:
            children = graph.neighbours(parent)
            children = sort_by_strength(children[~np.isin(children, [node, *parents])], leads)
            parents |= dict.fromkeys(children[:_MAX_CHILDREN].tolist(), parent)
    leads = compute_node_leads(graph, node, edited) if edited else leads
    is_distant[list(parents)] = False
    return EvidenceGraph(
        node,
        parents,
        leads,
        explanation.predicted,
        explanation.rival,
        neighbours[~np.isin(neighbours, list(parents))],
        int(np.count_nonzero(leads[is_distant])),
        any(item.is_estimate for item in explanation.evidence if item.kind == "node"),
    )
