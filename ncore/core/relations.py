"""Edge types. A graph's adjacency matrix is the union of its relations."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from ncore.core.features import Features


@dataclass(frozen=True, eq=False)
class Relation:
    """One edge type, with a row per input edge. Duplicate edges are kept, and self-loops are not."""

    name: str
    edges: np.ndarray  # int32 [edges, 2]: source and target
    directed: bool
    attributes: Features  # one row per edge
    weights: np.ndarray | None = None  # float32, above 0

    def select_edges(self, keep_mask: np.ndarray) -> Relation:
        """Return the relation with only the edges in `keep_mask`."""
        if keep_mask.all():
            return self
        rows = np.flatnonzero(keep_mask)
        attributes = self.attributes.select_rows(rows)
        weights = None if self.weights is None else self.weights[rows]
        return replace(self, edges=self.edges[rows], attributes=attributes, weights=weights)


def merge_relation_edges(
    relations: Sequence[Relation], directed: bool
) -> tuple[np.ndarray, np.ndarray | None]:
    """Concatenate the edges of `relations`, with their weights if any relation is weighted, else None.

    Unweighted edges get the median weight. If `directed`, an undirected edge is listed in both directions.
    """
    explicit_weights = [
        relation.weights for relation in relations if relation.weights is not None and len(relation.edges)
    ]
    if len(relations) == 1 and relations[0].directed >= directed:
        return relations[0].edges, relations[0].weights
    median_weight = np.median(np.concatenate(explicit_weights)) if explicit_weights else 1
    edges, weights = [np.empty((0, 2), np.int32)], []
    for relation in relations:
        directions = [relation.edges, relation.edges[:, ::-1]][: 1 + (directed and not relation.directed)]
        edges += directions
        if explicit_weights:
            relation_weights = (
                np.full(len(relation.edges), median_weight, np.float32)
                if relation.weights is None
                else relation.weights
            )
            weights += [relation_weights] * len(directions)
    return np.concatenate(edges), np.concatenate(weights) if explicit_weights else None
