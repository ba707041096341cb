"""A pair's enclosing subgraph, truncated for display."""

from dataclasses import dataclass

import numpy as np
import scipy.sparse as sp

from ncore.links.split import ObservedGraph
from ncore.links.subgraphs import SubgraphExtractor

MAX_DRAWN_NODES = 40  # This and the next limit keep the figure legible; both are judgement calls.
_MAX_COMMON_NEIGHBOURS = 12


@dataclass(frozen=True, eq=False)
class EnclosingSubgraph:
    """The first two `nodes` are the endpoints. `edges` [count, 2] holds indices into `nodes`."""

    nodes: np.ndarray
    distances: np.ndarray  # [2, nodes]: to each endpoint, by paths that avoid the other endpoint
    edges: np.ndarray
    size: int  # node count before truncation


def extract_enclosing_subgraph(observed: ObservedGraph, first: int, second: int) -> EnclosingSubgraph:
    """Return up to `MAX_DRAWN_NODES` nodes, preferring short paths between the endpoints, then low degree."""
    subgraphs = SubgraphExtractor(observed)(np.array([[first, second]]))
    distances, size = subgraphs.compute_distances(mask_other_endpoint=True), len(subgraphs.nodes)
    order = 2 + np.lexsort((observed.degrees[subgraphs.nodes][2:], subgraphs.hops[2:], distances.sum(0)[2:]))
    is_common = (distances[:, order] == 1).all(0)
    rows = np.concatenate([[0, 1], order[is_common][:_MAX_COMMON_NEIGHBOURS], order[~is_common]])[
        :MAX_DRAWN_NODES
    ]
    matrix = sp.csr_array(
        (np.ones(len(subgraphs.indices)), subgraphs.indices, subgraphs.indptr), shape=(size, size)
    )
    edges = np.argwhere(np.triu(matrix[rows][:, rows].toarray()))
    return EnclosingSubgraph(subgraphs.nodes[rows], distances[:, rows], edges, size)
