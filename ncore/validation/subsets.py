"""Samples of a graph's rows, and copies of a graph with fewer columns or relations."""

from collections.abc import Collection, Sequence
from dataclasses import replace

import numpy as np
import scipy.sparse as sp

from ncore.core.features import Features
from ncore.core.graph import Graph
from ncore.core.relations import Relation, merge_relation_edges
from ncore.core.splits import shuffle_keys
from ncore.numerics.encoding import EncodedMatrix, Encoder, sample_nodes

UNUSED_COLUMNS, UNUSED_LINKS = "unused", "unused links"  # keys that a model adds to a schema
UNNAMED_RELATION = "links"  # the name of the edges of a graph without relations


def get_unlabelled_targets(graph: Graph) -> np.ndarray:
    """Return the nodes to be predicted."""
    return np.flatnonzero(graph.targets & (graph.labels < 0))


def draw_node_sample(graph: Graph, nodes: np.ndarray, max_count: int) -> np.ndarray:
    """Return at most `max_count` of `nodes`, in a pseudo-random order independent of the input file."""
    sample = nodes[sample_nodes(graph.keys[nodes], max_count)]
    return sample[np.argsort(graph.keys[sample])]


def hash_to_uniform(keys: np.ndarray, seed: int) -> np.ndarray:
    """Hash each key to a number that is uniform in [0, 1]."""
    return shuffle_keys(keys.astype(np.uint64), seed) / 2.0**64


def select_feature_rows(features: Features, rows: np.ndarray) -> Features:
    return replace(features, matrix=features.matrix[rows])


def drop_features(features: Features, drop_mask: np.ndarray) -> Features:
    """Return the features that are not in `drop_mask`."""
    return features.select_columns(np.flatnonzero(~drop_mask)) if drop_mask.any() else features


def restrict_columns(graph: Graph, features: Features, relations: Sequence[Relation]) -> Graph:
    """Return the graph with these features and relations, and mark dropped columns in its schema."""
    restricted = replace(graph, features=features, relations=tuple(relations))
    if graph.provenance.schema is None:
        return restricted
    unused = {*graph.provenance.schema.get(UNUSED_COLUMNS, ()), *list_input_columns(graph)} - set(
        list_input_columns(restricted)
    )
    return restricted.with_provenance(schema={**graph.provenance.schema, UNUSED_COLUMNS: sorted(unused)})


def replace_relations(graph: Graph, relations: Sequence[Relation]) -> Graph:
    """Return the graph with its adjacency rebuilt from `relations`."""
    pairs, weights = merge_relation_edges(relations, graph.directed)
    rebuilt = Graph.from_arrays(pairs, labels=graph.labels, directed=graph.directed, weights=weights)
    return replace(graph, adjacency=rebuilt.adjacency, arcs=rebuilt.arcs, relations=tuple(relations))


def drop_relations(graph: Graph, names: Sequence[str]) -> Graph:
    """Return the graph without the relations in `names`, and mark them as unused in its schema."""
    remaining = [relation for relation in graph.relations if relation.name not in names]
    if len(remaining) == len(graph.relations):
        return graph
    return replace_relations(graph, remaining).with_provenance(
        schema=graph.provenance.schema and {**graph.provenance.schema, UNUSED_LINKS: list(names)}
    )


def drop_inputs(graph: Graph, names: Collection[str]) -> Graph:
    """Return the graph without the columns, link attributes and relations in `names`."""
    if not names:
        return graph
    if UNNAMED_RELATION in names and not graph.relations:
        graph = replace_relations(graph, [])
    graph = drop_relations(graph, [relation.name for relation in graph.relations if relation.name in names])
    relations = [
        replace(relation, attributes=_drop_columns(relation.attributes, names))
        for relation in graph.relations
    ]
    return restrict_columns(graph, _drop_columns(graph.features, names), relations)


def drop_link_sources(graph: Graph) -> Graph:
    """Return the graph without the columns that its relations were built from, and are named after."""
    sources = {relation.name.rpartition(": ")[2] for relation in graph.relations}
    features = _drop_columns(graph.features, {*sources, *list_relation_names(graph)} if sources else ())
    return graph if features is graph.features else replace(graph, features=features)


def _drop_columns(features: Features, names: Collection[str]) -> Features:
    return drop_features(features, np.array([column in names for column in features.columns], bool))


def list_relation_names(graph: Graph) -> list[str]:
    return [relation.name for relation in graph.relations] or [UNNAMED_RELATION]


def list_input_columns(graph: Graph) -> tuple[str, ...]:
    """Return the table columns that the features and link attributes come from."""
    tables = [graph.features, *(relation.attributes for relation in graph.relations)]
    return tuple(dict.fromkeys(column for table in tables for column in table.columns))


def group_features_by_column(features: Features) -> dict[str, np.ndarray]:
    """Return the indices of each table column's features."""
    members: dict[str, list[int]] = {}
    for index, column in enumerate(features.columns):
        members.setdefault(column, []).append(index)
    return {column: np.array(indices) for column, indices in members.items()}


def standardise_features(features: Features) -> tuple[sp.csr_array, np.ndarray]:
    """Return the features on a common scale, and the feature index of each matrix column."""
    keys = shuffle_keys(np.arange(features.matrix.shape[0], dtype=np.uint64), 0)
    encodings = Encoder.fit(features, keys).encode(features.matrix)
    encoded = EncodedMatrix.from_parts([encodings.linear, encodings.tfidf, encodings.vectors])
    return encoded.matrix, encoded.sources
