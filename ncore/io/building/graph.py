"""`build_graph`: from a complete schema and its tables to a graph."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np
import pandas as pd

from ncore.core.errors import make_unknown_error
from ncore.core.graph import Graph, GraphMetadata
from ncore.core.limits import check_size
from ncore.core.provenance import Provenance
from ncore.core.relations import Relation, merge_relation_edges
from ncore.io import names
from ncore.io.building import nodes
from ncore.io.building.context import BuildContext
from ncore.io.building.edges import read_edge_table, read_references
from ncore.io.building.node_index import NodeIndex, make_disjoint_error
from ncore.io.building.shared_values import link_shared_values
from ncore.io.features.embeddings import open_text_model
from ncore.io.report import Report, format_count, format_examples, summarize_graph
from ncore.io.schema import Schema
from ncore.io.stored_schema import FittedState, dump_stored_schema
from ncore.io.table import Table
from ncore.nn.text_encoder import TextEmbedder


def build_graph(
    schema: Schema,
    tables: Mapping[str, Table],
    state: FittedState,
    name: str,
    report: Report,
    embedder: TextEmbedder,
) -> Graph:
    """Return the graph called `name`, and describe it in `report`.

    `schema` must give every column's type and every edge table's direction, and `tables` must have one row
    for each primary key. A fitted `state` supplies the encodings, classes and relations of a training graph.
    """
    index = NodeIndex(report, list(state.kinds))
    context = BuildContext(schema, tables, state, report, index, embedder)
    for table_name in schema.select_tables("nodes"):
        nodes.add_table_nodes(context, table_name)
    fitted_names = {relation for relations in state.relations.values() for relation, _ in relations.values()}
    keyed_relations = _read_keyed_relations(context)
    labels = nodes.read_node_labels(context)
    check_size(nodes=len(labels), classes=len(state.classes))
    context.text_model = open_text_model(schema, state, embedder)
    features, set_aside, texts = nodes.read_node_features(context)
    for message in embedder.warnings[:1]:
        report.add("changed", "device", 1, message, warning=True)
    context_mask = nodes.find_context_nodes(context, labels, bool(len(features)))
    labelled_tables = [
        table for table, each in schema.tables.items() if each.label_column and each.role == "nodes"
    ]
    predicted_kinds = {kind for table in labelled_tables for kind in context.table_kinds[table]} - set(
        state.context_kinds
    )
    ids = index.make_unique_ids(state.prefixed_kinds, list(predicted_kinds))
    message = (
        f"Kinds share ids, so those of {format_examples(state.prefixed_kinds, 8)} start with the kind's name."
    )
    report.add("changed", "prefixed ids", len(state.prefixed_kinds), message)

    shared_relations = link_shared_values(context, keyed_relations)
    relations = keyed_relations + shared_relations
    directed = any(relation.directed for relation in relations)
    edges, weights = merge_relation_edges(relations, directed)
    listed_edges = merge_relation_edges(relations, False)[0] if len(relations) > 1 else edges
    _report_merged_edges(listed_edges, len(labels), directed, weights is not None, report)
    del listed_edges
    message = "There are no edges, so nodes are classified from their features alone."
    message += " Rows that share a value can be linked (--link-on)." * (
        not state.is_fitted and not shared_relations
    )
    report.add("assumed", "no edges", not len(edges), message)

    titles = nodes.read_node_titles(context, ids)
    graph = Graph.from_arrays(
        edges,
        features,
        labels,
        directed=directed,
        weights=weights,
        ids=pd.Index(ids.to_pandas()),
        titles=None if titles is None else titles.to_pandas(),
        classes=state.classes,
        splits=nodes.read_node_splits(context),
        about=GraphMetadata(name, "Your own graph."),
    )
    has_kinds = len(index.kinds) > 1
    if state.is_fitted:  # edges of a relation that the model never saw stay in the adjacency matrix only
        relations = [
            relation for relation in keyed_relations if relation.name in fitted_names
        ] + shared_relations
    else:
        _report_isolated_tables(schema, tables, report)
        has_attributes = any(len(relation.attributes) for relation in relations)
        state.has_relations = has_attributes or has_kinds or len(relations) > 1 or bool(shared_relations)
        state.kinds = index.kinds
    trusted_columns = (
        () if state.is_fitted else (column for each in schema.tables.values() for column in each.keep)
    )
    graph = replace(
        graph,
        relations=tuple(relations) if state.has_relations else (),
        kinds=tuple(index.kinds) if has_kinds else (),
        kind_indices=index.kind_indices if has_kinds else None,
        context_mask=context_mask,
        provenance=Provenance(
            from_tables=True,
            texts=texts,
            set_aside=set_aside if len(set_aside) else None,
            trusted=tuple(dict.fromkeys(trusted_columns)),
            schema=dump_stored_schema(replace(schema, text_model=state.text_model or None), state),
            warnings=tuple(report.warnings),
        ),
    )
    report.summary, report.schema = summarize_graph(graph), schema
    report.row_counts = {table_name: len(table) for table_name, table in tables.items()}
    report.relations = {source: dict(each.values()) for source, each in state.relations.items()}
    return graph


def _read_keyed_relations(context: BuildContext) -> list[Relation]:
    """Return the relations of the edge tables, and then those of the node tables' foreign keys."""
    schema, index = context.schema, context.index
    edge_tables = {name: context.tables[name] for name in schema.select_tables("edges")}
    check_size(edges=sum(map(len, edge_tables.values())))
    relations = [relation for name in edge_tables for relation in read_edge_table(context, name)]
    for name, table_schema in schema.select_tables("nodes").items():
        relations += [read_references(context, name, key) for key in table_schema.foreign_keys]
    has_edges = any(len(relation.edges) for relation in relations)
    if index.row_count and has_edges and not any((each.edges < index.row_count).any() for each in relations):
        edge_file, node_file = next(iter(edge_tables.values())).name, next(iter(index.file_names.values()))
        raise make_disjoint_error(
            edge_file, index.ids[index.row_count :], node_file, index.ids[: index.row_count]
        )
    relation_names = [relation.name for relation in relations]
    for name in (*schema.one_way, *schema.both_ways):
        if names.normalize_name(name) not in map(names.normalize_name, relation_names):
            raise make_unknown_error("relation", name, relation_names)
    return relations


def _report_isolated_tables(schema: Schema, tables: Mapping[str, Table], report: Report) -> None:
    """Warn about each node table that no foreign key connects to another table."""
    used = schema.select_tables("nodes", "edges")
    pairs = [
        (name, other)
        for name, table_schema in used.items()
        for key in table_schema.edge_keys
        for other in (key.table, *key.other_tables)
        if other != name
    ]
    connected = {name for pair in pairs for name in pair}
    isolated = [tables[name].name for name in used if name not in connected and len(used) > 1]
    message = (
        f"No key connects {format_examples(isolated, 8)} to another table. If a column refers to "
        "one, give its "
        "kind of node (--end-kind), or declare a foreign key in the schema."
    )
    report.add("ignored", "unconnected tables", len(isolated), message, warning=True)


def _report_merged_edges(
    edges: np.ndarray, node_count: int, directed: bool, weighted: bool, report: Report
) -> None:
    """Count the repeated and the reciprocal edges, which the adjacency matrix merges."""
    sources, targets = edges.T
    # Sort by the unordered pair and then by direction, so that both kinds of repeat are adjacent. In place.
    keys = np.minimum(sources, targets, dtype=np.int64)
    keys *= node_count
    keys += np.maximum(sources, targets)
    keys *= 2
    keys += sources > targets
    keys.sort()
    repeated_count = int(np.count_nonzero(keys[1:] == keys[:-1]))
    keys >>= 1
    reciprocal_count = int(np.count_nonzero(keys[1:] == keys[:-1])) - repeated_count
    message = f"Merged {format_count(repeated_count, 'repeated edge')}{', adding their weights' * weighted}."
    report.add("merged", "repeated edges", repeated_count, message)
    outcome = "; both directions are kept" if directed else ", keeping the larger weight" * weighted
    message = f"Merged {format_count(reciprocal_count, 'pair')} of reciprocal edges{outcome}."
    report.add("merged", "reciprocal edges", reciprocal_count, message)
