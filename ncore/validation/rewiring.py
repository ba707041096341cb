"""Clustering and rewiring, which give held-out rows as few links to labels as the unlabelled rows have."""

from dataclasses import replace

import numpy as np
import pandas as pd
import scipy.sparse as sp
from scipy.sparse.csgraph import connected_components, dijkstra

from ncore.core.features import Features
from ncore.core.graph import Graph
from ncore.core.relations import Relation
from ncore.core.splits import FOLD_COUNT
from ncore.validation.connectivity import LabelConnectivity
from ncore.validation.subsets import hash_to_uniform, replace_relations

# Judgement calls.
_CLUSTER_SIZE = 10  # target number of nodes in a cluster
_REGION_COUNT = 40  # number of clusters in a spatial graph
_MAX_CLIQUE_SIZE = 30  # nodes in a near-clique that is kept whole, such as a household
_BATCH_SIZE = 20_000  # rows per sparse product, which bounds the memory


def partition_nodes(graph: Graph, labelled: np.ndarray, connectivity: LabelConnectivity) -> np.ndarray:
    """Return a cluster for each of the `labelled` nodes, such that many edges stay within clusters.

    In a spatial graph, isolated unlabelled rows form another region. The clusters are then whole regions,
    because a small cluster would be surrounded by training rows.
    """
    nodes = np.union1d(labelled, np.flatnonzero(~graph.targets))
    nodes = nodes[np.argsort(graph.keys[nodes])]
    adjacency = graph.adjacency[nodes][:, nodes].sorted_indices()
    # Random edge lengths break ties between seeds, which would otherwise all go to the first.
    adjacency.data = 1 + hash_to_uniform(np.arange(adjacency.nnz), 2).astype(np.float32)
    regions = (
        _grow_clusters(adjacency, max(len(nodes) // _REGION_COUNT, _CLUSTER_SIZE))
        if connectivity.isolated_fraction > 0.5
        else None
    )
    assignments = (
        regions
        if regions is not None and _retains_cycles(adjacency, regions)
        else _grow_clusters(adjacency, _CLUSTER_SIZE)
    )
    clusters = np.empty(graph.num_nodes, np.int64)
    clusters[nodes] = assignments[_find_near_cliques(adjacency)]
    return clusters[labelled]


def _grow_clusters(adjacency: sp.csr_array, size: int) -> np.ndarray:
    """Return a graph Voronoi partition with cells of about `size` nodes. Small components stay whole."""
    components = connected_components(adjacency, False)[1]
    candidates = np.flatnonzero(np.bincount(components)[components] > size)
    if not len(candidates):
        return components
    nearest = dijkstra(
        adjacency,
        indices=candidates[: len(candidates) // size],
        min_only=True,
        return_predecessors=True,
    )[2]
    return np.where(nearest >= 0, len(components) + nearest, components)


def _retains_cycles(adjacency: sp.csr_array, clusters: np.ndarray) -> bool:
    """Return whether the clusters contain most of the edges that are not in their spanning trees."""
    crossing_count = np.sum(clusters.repeat(np.diff(adjacency.indptr)) != clusters[adjacency.indices])
    return bool(2 * crossing_count < adjacency.nnz - 2 * (len(clusters) - len(np.unique(clusters))))


def _find_near_cliques(adjacency: sp.csr_array) -> np.ndarray:
    """Return a representative of each node's near-clique: a small set with many common neighbours."""
    degrees = np.diff(adjacency.indptr)
    low_degree = sp.diags_array((degrees <= _MAX_CLIQUE_SIZE).astype(np.float32))
    subgraph = low_degree @ adjacency.astype(bool) @ low_degree
    parts = (subgraph[start : start + _BATCH_SIZE] for start in range(0, len(degrees), _BATCH_SIZE))
    common_neighbours = sp.vstack([(part @ subgraph).multiply(part) for part in parts], format="coo")
    common_neighbours.data = 3 * common_neighbours.data >= np.minimum(
        degrees[common_neighbours.row], degrees[common_neighbours.col]
    )
    common_neighbours.eliminate_zeros()
    _, first_indices, components, sizes = np.unique(
        connected_components(common_neighbours, False)[1], True, True, True
    )
    return np.where(
        sizes[components] <= _MAX_CLIQUE_SIZE, first_indices[components], np.arange(len(components))
    )


def isolate_blocks(
    graph: Graph,
    labelled: np.ndarray,
    blocks: np.ndarray,
    is_isolated: np.ndarray,
    connectivity: LabelConnectivity,
) -> Graph:
    """Rewire the graph so that `blocks` of the `labelled` nodes link to each other as `connectivity` says.

    Nodes marked `is_isolated` link only to each other. Edges are dropped only to match a lower mean degree.
    """
    if is_isolated.any() and not is_isolated.all():
        sides = _assign_blocks(graph, labelled, is_isolated.astype(np.int64))
        graph = _rewire_edges(graph, sides, np.zeros(graph.num_nodes), np.ones(graph.num_nodes), sides == 1)
    node_blocks = _assign_blocks(graph, labelled, 2 * blocks + is_isolated)  # odd blocks are isolated
    adjacency = graph.adjacency[labelled[~is_isolated]].tocoo()
    sources, targets = node_blocks[labelled[~is_isolated]][adjacency.row], node_blocks[adjacency.col]
    crossing_fraction = np.mean(sources != targets, where=targets >= 0) if (targets >= 0).any() else 0
    crossing_rate = connectivity.label_link_ratio * (1 - 1 / FOLD_COUNT) / max(crossing_fraction, 1e-9)

    def compute_keep_rate(target_degree: float, degrees: np.ndarray) -> float:
        return (
            target_degree / degrees.mean() if len(degrees) and target_degree < 0.9 * degrees.mean() else 1.0
        )

    degrees, is_isolated_node = graph.degrees[labelled], (node_blocks >= 0) & (node_blocks % 2 == 1)
    keep_rate = np.where(
        is_isolated_node,
        compute_keep_rate(connectivity.isolated_mean_degree, degrees[is_isolated]),
        compute_keep_rate(connectivity.mean_degree, degrees[~is_isolated & (degrees > 0)]),
    )
    return _rewire_edges(graph, node_blocks, crossing_rate * ~is_isolated_node, keep_rate, is_isolated_node)


def _assign_blocks(graph: Graph, labelled: np.ndarray, blocks: np.ndarray) -> np.ndarray:
    """Return each node's block, or -1. Non-target nodes relay labels, so they join a neighbour's block."""
    node_blocks, adjacency = np.full(graph.num_nodes, -1), graph.adjacency[labelled].tocoo()
    node_blocks[labelled] = blocks
    non_targets = np.flatnonzero(~graph.targets[adjacency.col])
    non_targets = non_targets[
        np.argsort(graph.keys[labelled[adjacency.row[non_targets]]] ^ graph.keys[adjacency.col[non_targets]])
    ]
    node_blocks[adjacency.col[non_targets]] = blocks[adjacency.row[non_targets]]
    return node_blocks


def _rewire_edges(
    graph: Graph,
    node_blocks: np.ndarray,
    crossing_rate: np.ndarray,
    keep_rate: np.ndarray,
    is_closed: np.ndarray,
) -> Graph:
    """Redirect edges between blocks to a node of the source's block that has the old target's class.

    Cutting them would lower the degrees. For each source node, `keep_rate` is the fraction of its edges to
    blocks that remain, and `crossing_rate` is the fraction of those that may still cross. A node marked
    `is_closed` also loses its edges to nodes without a block.
    """
    relations = []
    for relation in graph.relations or [_build_relation(graph)]:
        source_blocks, target_blocks = node_blocks[relation.edges.T]
        keys = graph.keys[relation.edges[:, 0]] ^ graph.keys[relation.edges[:, 1]]
        within_blocks = (source_blocks >= 0) & (target_blocks >= 0)
        sources = relation.edges[:, 0]
        keep_mask = np.where(
            within_blocks, hash_to_uniform(keys, 3) < keep_rate[sources], ~is_closed[relation.edges].any(1)
        )
        rewired = np.flatnonzero(
            keep_mask
            & within_blocks
            & (source_blocks != target_blocks)
            & (hash_to_uniform(keys, 4) >= crossing_rate[sources])
        )
        rewired, edges = rewired[np.argsort(keys[rewired])], relation.edges.copy()
        edges[rewired, 1] = _draw_replacement_targets(graph, edges[rewired], node_blocks)
        keep_mask &= (edges[:, 1] >= 0) & (edges[:, 0] != edges[:, 1])
        relations.append(replace(relation, edges=edges).select_edges(keep_mask))
    rewired_graph = replace_relations(graph, relations)
    return rewired_graph if graph.relations else replace(rewired_graph, relations=())


def _build_relation(graph: Graph) -> Relation:
    """Return the edges of a graph without relations as one relation."""
    adjacency = (graph.adjacency if graph.arcs is None else graph.arcs).tocoo()
    keep_mask = graph.directed | (graph.keys[adjacency.row] < graph.keys[adjacency.col])
    weights = None if (adjacency.data == 1).all() else adjacency.data[keep_mask]
    edges = np.column_stack(adjacency.coords)[keep_mask]
    return Relation("links", edges, graph.directed, Features.from_matrix(None, len(edges)), weights)


def _draw_replacement_targets(graph: Graph, edges: np.ndarray, node_blocks: np.ndarray) -> np.ndarray:
    """Return for each edge the old target of another edge, in its source's block, or -1."""
    width = len(graph.classes) + 1
    class_pairs = (graph.labels[edges[:, 0]] + 1) * width + graph.labels[edges[:, 1]] + 1
    demand_keys, supply_keys = node_blocks[edges.T] * width**2 + class_pairs
    order = np.argsort(supply_keys, kind="stable")
    starts, stops = (np.searchsorted(supply_keys[order], demand_keys, side) for side in ("left", "right"))
    offsets = pd.Series(demand_keys).groupby(demand_keys).cumcount().to_numpy() % np.maximum(
        stops - starts, 1
    )
    return np.where(stops > starts, edges[order[np.minimum(starts + offsets, len(order) - 1)], 1], -1)
