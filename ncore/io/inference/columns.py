"""Infer what a schema leaves open: column types, time columns and directions.

Thresholds without a measurement are judgement calls.
"""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np
import pyarrow as pa
import scipy.sparse as sp
from scipy.sparse.csgraph import connected_components

from ncore.io import names
from ncore.io.factorize import factorize
from ncore.io.features.type_inference import infer_type_name
from ncore.io.options import Options
from ncore.io.parsing.money import find_currency_column
from ncore.io.report import Report
from ncore.io.rows import count_distinct_rows, get_key_text
from ncore.io.schema import Schema, TableSchema
from ncore.io.table import Table
from ncore.io.text import normalize_spelling

_HEAD_ROWS = 5000
_MAX_BLANK_TIME_FRACTION = 0.1
_MIN_SYMMETRY = 0.95  # fraction of edges with a reverse edge, from which a table lists undirected edges twice


def complete_schema(schema: Schema, tables: Mapping[str, Table], report: Report) -> Schema:
    """Return `schema` with a type for every column of `tables`, and a direction for every edge table."""
    options = Options(day_first=schema.day_first, decimal=schema.decimal)
    completed = {}
    for name, table in tables.items():
        table_schema = schema.tables[name]
        is_new = not table_schema.columns.keys() >= table.columns.keys()
        if is_new and table_schema.role != "unused":
            table_schema = replace(table_schema, columns=_infer_types(table, table_schema, options))
            time_column = table_schema.time_column or _infer_time_column(table, table_schema)
            table_schema = replace(table_schema, time_column=time_column)
        if table_schema.role == "edges" and table_schema.directed is None:
            directed, reason = _infer_direction(table, table_schema)
            table_schema = replace(table_schema, directed=directed)
            message = (
                f"{table.name}: links are {'directed' if directed else 'undirected'}, since "
                f"{reason}. To change "
                f"that, set their direction ({'--undirected' if directed else '--directed'})."
            )
            report.add("assumed", "direction", bool(reason), message)
        completed[name] = table_schema
    return replace(schema, tables=schema.tables | completed)


def read_stated_direction(table: Table, name: str) -> bool | None:
    """Return whether edges are directed, if `name` is the column in which Gephi says so."""
    if names.normalize_name(name) != "type":
        return None
    values = set(normalize_spelling(table.get_text(name).values[:10]).to_pylist())
    return "directed" in values if values and values <= {"directed", "undirected"} else None


def _infer_types(table: Table, table_schema: TableSchema, options: Options) -> frozendict[str, str]:
    keys = [name for key in table_schema.foreign_keys for name in key.columns]
    keys += table_schema.primary_key if len(table_schema.primary_key) == 1 else ()
    role_types = [
        *((name, "identifier") for name in (*keys, table_schema.title_column)),
        *((name, "category") for name in (table_schema.label_column, table_schema.relation_column)),
        *((name, "category") for name in table_schema.split_columns),
        (table_schema.weight_column, "number"),
        (table_schema.time_column, "date"),
    ]
    declared = {name: type_name for name, type_name in role_types if name} | dict(table_schema.columns)
    types = {}
    for name in table.columns:
        keep = name in table_schema.keep
        types[name] = declared.get(name) or infer_type_name(table, name, options, keep=keep)
        is_open = name not in declared and not keep and types[name] != "date"
        if is_open and _is_redundant_attribute(table, table_schema, name):
            types[name] = "excluded"
    options = replace(options, exclude=list(declared))
    for name in [name for name, type_name in types.items() if type_name == "number"]:
        if currency_column := find_currency_column(table, name, options):
            types[currency_column] = "currency"
    return frozendict(types)


def _is_redundant_attribute(table: Table, table_schema: TableSchema, name: str) -> bool:
    """Return whether an edge table's column is its direction, a row number or an endpoint's alias."""
    if table_schema.role != "edges" or pa.types.is_nested(table.columns[name].type):
        return False
    endpoints = [key.columns[0] for key in table_schema.edge_keys]
    row_count = min(len(table), _HEAD_ROWS)
    columns = {column: table.columns[column][:row_count] for column in (name, *endpoints)}
    head = Table(table.name, columns, table.row_numbers[:row_count])
    value_count = len(head.get_text(name).values)
    is_row_number = table.header == "none" and name == table.column_names[0] and value_count == row_count
    is_alias = 10 < value_count < 0.8 * row_count and any(
        value_count == len(head.get_text(end).values) == count_distinct_rows(head, (name, end))
        for end in endpoints
    )
    return is_row_number or is_alias or read_stated_direction(table, name) is not None


def _infer_time_column(table: Table, table_schema: TableSchema) -> str | None:
    """Return the first date column that is nearly always filled and can be the time of the row's creation."""
    for name, type_name in table_schema.columns.items():
        if type_name == "date" and not names.NON_CREATION_WORDS & set(names.split_words(name)):
            is_blank = table.get_head_text(name, _HEAD_ROWS).mask_tokens().codes < 0
            if is_blank.sum() <= _MAX_BLANK_TIME_FRACTION * len(is_blank):
                return name
    return None


def _infer_direction(table: Table, table_schema: TableSchema) -> tuple[bool, str]:
    """Return whether the edges are directed, and why if the file does not say. Column names play no part.

    A program writes an undirected graph with each edge both ways, or once in node order, which has no cycle.
    """
    stated = (read_stated_direction(table, name) for name in table.columns)
    if (directed := next((each for each in stated if each is not None), table.directed)) is not None:
        return directed, ""
    source_key, target_key = table_schema.edge_keys
    if source_key.table != target_key.table or (
        source_key.kinds != target_key.kinds and source_key.kinds and target_key.kinds
    ):
        return False, "they join two kinds of node"
    if source_key.separator or target_key.separator:
        return True, "a row links one node to several"
    source, target = (get_key_text(table, key.columns) for key in (source_key, target_key))
    ids, codes = factorize(pa.concat_arrays([source.values, target.values]))
    sources = source.expand_to_rows(codes[: len(source.values)], -1)
    targets = target.expand_to_rows(codes[len(source.values) :], -1)
    is_edge = (sources >= 0) & (targets >= 0) & (sources != targets)
    arcs = sp.csr_array((np.ones(is_edge.sum(), bool), (sources[is_edge], targets[is_edge])), (len(ids),) * 2)
    degree_difference = np.abs(np.diff(arcs.indptr) - np.bincount(arcs.indices, minlength=len(ids))).sum()
    may_be_symmetric = degree_difference <= 2 * (1 - _MIN_SYMMETRY) * arcs.nnz  # much cheaper than the test
    if not arcs.nnz or (may_be_symmetric and arcs.multiply(arcs.T).nnz >= _MIN_SYMMETRY * arcs.nnz):
        return False, "each is listed both ways" * bool(arcs.nnz)
    if "date" in table_schema.columns.values():
        return True, "they are dated events"
    if connected_components(arcs, connection="strong", return_labels=False) < len(ids):
        return True, "they form cycles and are not all listed both ways"
    return False, "each is listed once, in one order of the nodes"
