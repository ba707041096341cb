"""Receptive fields: the subgraph that the graph network reads to score given nodes."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import scipy.sparse as sp

from ncore.core.arrays import invert_indices
from ncore.nn.arrays import RowSelection


@dataclass(frozen=True, eq=False)
class Hop:
    """One layer's mean aggregators over its input rows, and the rows that it outputs."""

    aggregators: Sequence[Any]  # sparse matrices, one for each route
    rows: RowSelection


def build_full_graph_hops(
    aggregators: Sequence[Any], node_count: int, targets: np.ndarray, depth: int
) -> list[Hop]:
    """Return `depth` hops whose inputs have a row for every node. The last outputs only `targets`."""
    return [Hop(aggregators, slice(0, node_count))] * (depth - 1) + [
        Hop(aggregators, targets.astype(np.int32))
    ]


def build_receptive_field(
    aggregators: Sequence[sp.csr_array],
    targets: np.ndarray,
    depth: int,
    sample_neighbours: Callable[[sp.csr_array], sp.csr_array] = lambda blocks: blocks,
) -> tuple[np.ndarray, list[Hop]]:
    """Return the distinct `targets` followed by the nodes within `depth` hops, and the hops over them."""
    nodes, hops = targets, []
    local_indices = invert_indices(aggregators[0].shape[0], targets)
    for _ in range(depth):
        blocks, reached = (
            [sample_neighbours(aggregator[nodes]) for aggregator in aggregators],
            np.zeros(len(local_indices), bool),
        )
        for block in blocks:
            reached[block.indices] = True
        reached[nodes] = False
        added = np.flatnonzero(reached)
        local_indices[added] = len(nodes) + np.arange(len(added))
        shape, nodes = (len(nodes), len(nodes) + len(added)), np.concatenate([nodes, added])
        renumbered = [
            sp.csr_array((block.data, local_indices[block.indices], block.indptr), shape) for block in blocks
        ]
        hops.append(Hop(renumbered, slice(0, shape[0])))
    return nodes, hops[::-1]
