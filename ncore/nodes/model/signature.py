"""The classes, features and relations that a model expects, and alignment of a graph with them."""

from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
import scipy.sparse as sp

from ncore.core.errors import InputError, format_name_list
from ncore.core.features import FeatureKind, Features, to_compact_csr
from ncore.core.graph import Graph
from ncore.core.relations import Relation
from ncore.validation.link_times import AsOfRule, DatedGraph


@dataclass(frozen=True, eq=False)
class FeatureSignature:
    """`Features` without their values."""

    names: tuple[str, ...]
    kinds: np.ndarray
    columns: tuple[str, ...]

    def __post_init__(self) -> None:
        if not len(self.names) == len(self.kinds) == len(self.columns):
            raise ValueError("the features' names, kinds and columns differ in number")

    @classmethod
    def from_features(cls, features: Features) -> FeatureSignature:
        return cls(features.names, features.kinds, features.columns)

    def align_features(self, features: Features) -> tuple[Features, int]:
        """Return `features` reordered to this signature, and the count of absent words and categories."""
        matrix, absent_count = features.matrix, 0
        if features.names != self.names:
            index_by_name = {name: index for index, name in enumerate(features.names)}
            indices = np.array([index_by_name.get(name, -1) for name in self.names], np.int64)
            absent_indices, columns = np.flatnonzero(indices < 0), set(features.columns)
            missing = [
                self.columns[index]
                for index in absent_indices
                if self.kinds[index] < FeatureKind.FLAG or self.columns[index] not in columns
            ]
            if missing and matrix.shape[0]:
                raise InputError(
                    f"The model needs {format_name_list(missing)}, which the graph does not have."
                )
            padded = sp.hstack([matrix, sp.csr_array((matrix.shape[0], 1), dtype=np.float32)], "csr")
            matrix, absent_count = (
                to_compact_csr(padded[:, indices % padded.shape[1]].sorted_indices()),
                len(absent_indices),
            )
        elif np.array_equal(features.kinds, self.kinds):
            return features, 0
        is_count = self.kinds[matrix.indices] >= FeatureKind.FLAG
        if len(negative := matrix.indices[is_count & (matrix.data < 0)]):
            raise InputError(
                f"{self.names[negative[0]]!r} is below 0, but in training it was a count or a yes/no."
            )
        return Features.from_matrix(
            matrix, matrix.shape[0], self.names, self.kinds, self.columns
        ), absent_count


@dataclass(frozen=True, eq=False)
class RelationSignature:
    name: str
    directed: bool
    attributes: FeatureSignature

    def align_relation(self, relation: Relation | None) -> Relation:
        """Return `relation` with this signature's attributes, or an empty relation for None."""
        relation = relation or Relation(
            self.name, np.empty((0, 2), np.int32), False, Features.from_matrix(None, 0)
        )
        attributes = self.attributes.align_features(relation.attributes)[0]
        return replace(relation, name=self.name, directed=self.directed, attributes=attributes)


@dataclass(frozen=True, eq=False)
class GraphSignature:
    classes: tuple[str, ...]
    features: FeatureSignature
    directed: bool
    relations: tuple[RelationSignature, ...]
    kinds: tuple[str, ...]
    as_of_rule: AsOfRule | None = None  # set if the model reads link dates as ages

    @classmethod
    def from_graph(cls, graph: Graph) -> GraphSignature:
        relations = (
            RelationSignature(
                relation.name, relation.directed, FeatureSignature.from_features(relation.attributes)
            )
            for relation in graph.relations
        )
        return cls(
            graph.classes,
            FeatureSignature.from_features(graph.features),
            graph.directed,
            tuple(relations),
            graph.kinds,
        )

    def align_graph(self, graph: Graph) -> tuple[Graph, tuple[str, ...]]:
        """Return `graph` with the training graph's classes, features and relations, and any warnings."""
        if self.directed and not graph.directed and graph.num_edges:
            raise InputError("The model was fitted on directed links, and this graph's have no direction.")
        if self.as_of_rule and self.as_of_rule.has_dates(graph):
            graph = DatedGraph(graph, self.as_of_rule).build_current_view()
        features, absent_count = self.features.align_features(graph.features)
        warning = (
            f"{absent_count:,} of the model's words or categories are not among this graph's features, and "
            "count as absent. To read files as the training files were, use model.read_graph."
        )
        labels = _remap_codes(graph.labels, graph.classes, self.classes)
        if self.kinds and graph.kind_indices is None:
            raise InputError(f"The model needs the kinds of node {format_name_list(list(self.kinds))}.")
        kinds = tuple(dict.fromkeys(self.kinds + graph.kinds))  # new kinds come last, and are ignored
        kind_indices = (
            None if graph.kind_indices is None else _remap_codes(graph.kind_indices, graph.kinds, kinds)
        )
        arcs = (graph.arcs if graph.directed else graph.adjacency) if self.directed else None
        aligned = replace(
            graph,
            arcs=arcs,
            features=features,
            labels=labels,
            classes=self.classes,
            relations=self._align_relations(graph),
            kinds=kinds,
            kind_indices=kind_indices,
        )
        return aligned, (warning,) * bool(absent_count)

    def _align_relations(self, graph: Graph) -> tuple[Relation, ...]:
        relations_by_name, names = (
            {relation.name: relation for relation in graph.relations},
            [relation.name for relation in self.relations],
        )
        if not names:
            return ()
        # A single relation is named after its file, whose name may change.
        if len(relations_by_name) == len(names) == 1:
            relations_by_name = {names[0]: graph.relations[0]}
        if unknown_names := [name for name in relations_by_name if name not in names]:
            raise InputError(
                f"The model has no relation {format_name_list(unknown_names)}. "
                f"It knows {format_name_list(names)}."
            )
        if graph.num_edges and not relations_by_name:
            raise InputError(
                f"The model needs links of the kinds {format_name_list(names)}, with their attributes."
            )
        return tuple(
            relation.align_relation(relations_by_name.get(relation.name)) for relation in self.relations
        )


def _remap_codes(codes: np.ndarray, names: tuple[str, ...], target_names: tuple[str, ...]) -> np.ndarray:
    if names == target_names:
        return codes
    indices = np.append(pd.Index(target_names).get_indexer(pd.Index(names)), -1).take(codes)
    if len(unknown_codes := np.unique(codes[(indices < 0) & (codes >= 0)])):
        raise InputError(
            f"The model has no class {format_name_list([names[code] for code in unknown_codes])}. "
            f"It knows {format_name_list(list(target_names))}; fit it again to add another."
        )
    return indices.astype(codes.dtype)
