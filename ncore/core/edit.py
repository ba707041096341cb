"""Counterfactual edits around one node."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from operator import index

import numpy as np
import scipy.sparse as sp

from ncore.core.errors import InputError
from ncore.core.features import FeatureKind, to_compact_csr
from ncore.core.graph import Graph
from ncore.core.relations import Relation


@dataclass(frozen=True)
class Edit:
    """A counterfactual change around one node, for `Run.what_if`.

    Nodes, classes and features are integer indices. `Graph.index` converts a node id to its index.

    Parameters
    ----------
    node : int
        The node whose prediction is recomputed.
    drop_edges : tuple of int, optional
        Neighbours whose edges to `node` are removed, in both directions and in every relation.
    labels : mapping of int to int, optional
        Other nodes, each with the class that it is assumed to have.
    features : mapping of int to float, optional
        Feature columns, each with its new value at `node`.

    Raises
    ------
    InputError
        If an index is not an integer, or a feature value is not a number.

    Examples
    --------
    >>> graph = Graph.from_arrays([[0, 1], [0, 2]])
    >>> Edit(0, drop_edges=(1,)).apply(graph).neighbours(0).tolist()
    [2]
    """

    node: int
    drop_edges: tuple[int, ...] = ()
    labels: Mapping[int, int] = field(default_factory=dict)
    features: Mapping[int, float] = field(default_factory=dict)

    def __post_init__(self) -> None:
        try:
            converted = {
                "node": index(self.node),
                "drop_edges": tuple(map(index, self.drop_edges)),
                "labels": {index(node): index(label) for node, label in self.labels.items()},
                "features": {index(column): float(value) for column, value in self.features.items()},
            }
        except (TypeError, ValueError) as error:
            raise InputError(
                f"An Edit takes integer indices, and graph.index converts a node id to one: {error}"
            ) from error
        for name, value in converted.items():
            object.__setattr__(self, name, value)

    def apply(self, graph: Graph) -> Graph:
        """Return `graph` with `drop_edges` and `features` applied. The scorer applies `labels`.

        Raises
        ------
        InputError
            If the edit names a node, edge, class or feature that `graph` lacks, or an invalid value.
        """
        self._validate(graph)
        if self.drop_edges:
            arcs = None if graph.arcs is None else self._drop_matrix_edges(graph.arcs)
            relations = tuple(map(self._drop_relation_edges, graph.relations))
            graph = replace(
                graph, adjacency=self._drop_matrix_edges(graph.adjacency), arcs=arcs, relations=relations
            )
        if self.features:
            matrix, row = graph.features.matrix, graph.features.get_row(self.node)
            row[list(self.features)] = list(self.features.values())
            rows = [matrix[: self.node], sp.csr_array(row[None]), matrix[self.node + 1 :]]
            graph = replace(
                graph, features=replace(graph.features, matrix=to_compact_csr(sp.vstack(rows, "csr")))
            )
        return graph

    def _drop_relation_edges(self, relation: Relation) -> Relation:
        edges = relation.edges
        return relation.select_edges(~((edges == self.node).any(1) & np.isin(edges, self.drop_edges).any(1)))

    def _drop_matrix_edges(self, matrix: sp.csr_array) -> sp.csr_array:
        result = matrix.copy()
        for other in self.drop_edges:
            for source, target in ((self.node, other), (other, self.node)):
                row = slice(*result.indptr[source : source + 2])
                result.data[row][result.indices[row] == target] = 0
        result.eliminate_zeros()
        return result

    def _validate(self, graph: Graph) -> None:
        neighbours = graph.neighbours(graph.index(self.node))
        for other in self.drop_edges:
            if graph.index(other) not in neighbours:
                raise InputError(f"No edge joins {graph.ids[self.node]!r} and {graph.ids[other]!r}.")
        for other, label in self.labels.items():
            if graph.index(other) == self.node:
                raise InputError("A what-if can change other nodes' labels, not the node's own.")
            if not 0 <= label < len(graph.classes):
                raise InputError(f"Unknown class {label}: indices run from 0 to {len(graph.classes) - 1}.")
        for column, value in self.features.items():
            if not 0 <= column < len(graph.features):
                raise InputError(f"Unknown feature {column}: the graph has {len(graph.features)}.")
            is_non_negative = graph.features.kinds[column] >= FeatureKind.FLAG
            if abs(value) > np.finfo(np.float32).max.item() or (is_non_negative and not value >= 0):
                raise InputError(f"{graph.features.names[column]!r} cannot take the value {value}.")
