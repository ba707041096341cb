"""Row identity: key values, combining the parts of a table, and counting rows with one key once."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from ncore.core.errors import InputError
from ncore.io import names
from ncore.io.concatenation import concatenate_tables
from ncore.io.factorize import find_indices
from ncore.io.report import Report, format_count
from ncore.io.schema import ForeignKey, Schema, TableSchema
from ncore.io.table import Table
from ncore.io.text import NULL_TOKENS, TEXT, TextColumn, match_pattern, take_or_null

MAX_KINDS = 50  # distinct values of a kind column; a judgement call
OTHER_KIND = "other"  # of a node whose kind nothing gives
_ROW_NUMBER_NAMES = ("index", "column1")  # such a column differs between copies of a row


def normalize_ids(ids: pa.Array) -> pa.Array:
    """Remove differences that programs introduce: a final ".0", Unicode form, an address's case."""
    ids = pc.if_else(pc.match_substring(ids, "@"), pc.ascii_lower(ids), ids)
    return pc.replace_substring_regex(pc.utf8_normalize(ids, "NFC"), r"^(-?\d+)[.,]0$", r"\1")


def get_key_text(table: Table, columns: Sequence[str]) -> TextColumn:
    """Return each row's key. The values of a composite key are joined with "/"."""
    if len(columns) == 1:
        return table.get_text(columns[0])
    parts = [take_or_null(normalize_ids(text.values), text.codes) for text in map(table.get_text, columns)]
    return TextColumn.from_array(pc.binary_join_element_wise(*parts, pa.scalar("/", TEXT)))


def read_key(table: Table, columns: Sequence[str]) -> TextColumn:
    """Return `get_key_text`, or raise if a spreadsheet has rounded the ids."""
    text = get_key_text(table, columns)
    if (is_rounded := match_pattern(text.values, r"\d([.,]\d+)?e\+\d\d")).any():
        rows = np.flatnonzero(text.expand_to_rows(is_rounded, False))
        raise InputError(
            f"{table.format_location(rows)}: the id {text.find_first_row(is_rounded)[1]!r} is a long number "
            f"that was rounded, so its last digits are lost. Export {columns[0]!r} again, formatted as text."
        )
    return text


def read_foreign_key(
    table: Table, key: ForeignKey, schema: Schema, tables: Mapping[str, Table]
) -> TextColumn:
    """Return the primary key that each row refers to, with sentinels blank."""
    text = read_key(table, key.columns)
    if key.null_values:
        text = text.mask_tokens(pc.ascii_lower(pa.array(key.null_values, TEXT)))
    if not key.referenced_columns or key.table not in tables:
        return text
    referenced = tables[key.table]
    primary_key = get_key_text(referenced, schema.tables[key.table].primary_key)
    rows = _find_rows(text.values, get_key_text(referenced, key.referenced_columns))
    return text.replace_values(take_or_null(primary_key.values, np.append(primary_key.codes, -1)[rows]))


def _find_rows(values: pa.Array, key: TextColumn) -> np.ndarray:
    """Return the first row of `key` that has each of `values`, or -1."""
    return find_indices(values, take_or_null(key.values, key.codes))


def group_rows(table: Table, columns: Sequence[str]) -> np.ndarray:
    """Return a code for each row that is equal where the rows agree in `columns`."""
    codes = np.zeros(len(table), np.int64)
    for text in map(table.get_text, columns):
        codes = pd.factorize(codes * (len(text.values) + 1) + text.codes + 1)[0]
    return codes


def count_distinct_rows(table: Table, columns: Sequence[str]) -> int:
    return int(group_rows(table, columns).max(initial=-1)) + 1


def list_value_columns(table: Table) -> list[str]:
    """Return the columns in which two copies of a row must agree."""
    return [name for name in table.columns if names.normalize_name(name) not in _ROW_NUMBER_NAMES]


def read_kinds(table: Table, column: str) -> tuple[list[str], np.ndarray]:
    """Return the sorted kinds of node in `column`, and each row's index among them."""
    text = table.get_text(column).merge_spellings()
    if len(text.values) > MAX_KINDS:
        count = format_count(len(text.values), "kind")
        raise InputError(f"{table.name}: {column!r} has {count} of node; the limit is {MAX_KINDS}.")
    values = [value.lstrip(":") or value for value in text.values.to_pylist()]  # Neo4j writes ":Person"
    values += [OTHER_KIND] * bool((text.codes < 0).any())  # last, where the code -1 finds it
    kinds = sorted(set(values))
    return kinds, np.array(list(map(kinds.index, values)), int)[text.codes]


def are_identical(first: Table, second: Table) -> bool:
    return len(first) > 0 and first.columns == second.columns


def combine_parts(parts: Sequence[Table], node_key: Sequence[str], report: Report) -> Table:
    """Return the parts of a table as one. A part that is identical to an earlier one is dropped.

    Parts are concatenated, except that one with new columns for known values of `node_key` is joined.
    """
    groups = [parts[0]]
    for index, part in enumerate(parts[1:], 1):
        if original := next((other for other in parts[:index] if are_identical(other, part)), None):
            message = f"{part.name} is identical to {original.name}, so its rows count once."
            report.add("merged", "identical tables", 1, message)
            continue
        new_columns = [name for name in part.columns if not groups[0].find_column(name) or name.isdecimal()]
        if node_key and new_columns:
            groups = [table := concatenate_tables(groups)]
            part = _deduplicate_nodes(part, node_key, None, report)
            ids = get_key_text(table, node_key)
            rows = ids.expand_to_rows(_find_rows(ids.values, get_key_text(part, node_key)), -1)
            if (rows >= 0).any():
                report.add("merged", "joined tables", 1, f"Joined {part.name} to {table.name} by their ids.")
                joined_columns = {name: take_or_null(part.columns[name], rows) for name in new_columns}
                unmatched = np.setdiff1d(np.arange(len(part)), rows)
                groups = [replace(table, columns=table.columns | joined_columns)]
                groups += [part.take(unmatched)] if len(unmatched) else []
                continue
        report.add("merged", "stacked tables", 1, f"Stacked {part.name} beneath {groups[0].name}.")
        groups.append(part)
    return concatenate_tables(groups)


def deduplicate_rows(table: Table, table_schema: TableSchema, report: Report) -> Table:
    """Return `table` with one row for each value of its primary key."""
    key = table_schema.primary_key
    if not key or table_schema.role == "unused" or not set(key) <= table.columns.keys():
        return table
    if table_schema.role == "edges":
        return _deduplicate_edges(table, table_schema, report)
    return _deduplicate_nodes(table, key, table_schema.kind_column, report)


def _deduplicate_nodes(table: Table, key: Sequence[str], kind_column: str | None, report: Report) -> Table:
    """Merge rows with the same id and kind, taking each column's first non-blank cell. Conflicts raise."""
    ids, key_name = read_key(table, key), ", ".join(key)
    if len(blank_rows := np.flatnonzero(ids.codes < 0)):
        raise InputError(
            f"{table.format_location(blank_rows)}: the node id ({key_name!r}) is blank. "
            "Fill it in, or delete the row."
        )
    if ids.counts.max(initial=0) < 2:
        return table
    kinds = read_kinds(table, kind_column)[1] if kind_column else 0
    node_codes = ids.codes.astype(np.int64) * (MAX_KINDS + 1) + kinds
    _, first_rows, nodes, counts = np.unique(node_codes, True, True, True)
    repeated_rows, output_rows = np.flatnonzero(counts[nodes] > 1), np.sort(first_rows)
    merged = table.take(output_rows)
    columns = dict(merged.columns)
    for name in list_value_columns(table):
        column = table.columns[name]
        cells = (
            TextColumn.from_array(column.take(repeated_rows)).mask_tokens(NULL_TOKENS).merge_spellings().codes
        )
        filled_rows, source_rows = repeated_rows[cells >= 0], first_rows.copy()
        source_rows[nodes[filled_rows[::-1]]] = filled_rows[::-1]
        columns[name] = column.take(source_rows[nodes[output_rows]])
        source_cells = cells[np.searchsorted(repeated_rows, source_rows[nodes[filled_rows]])]
        if len(conflicts := filled_rows[cells[cells >= 0] != source_cells]):
            rows, other_count = np.flatnonzero(nodes == nodes[conflicts[0]]), len(set(nodes[conflicts])) - 1
            raise InputError(
                f"{table.format_location(rows)}: the id {ids.values[ids.codes[rows[0]]].as_py()!r} is there "
                f"twice, with different values of {name!r}"
                f"{f', as are {other_count:,} more ids' if other_count else ''}. The key {key_name!r} is "
                "repeated: keep one row for each node, such as its current version, or choose another id "
                "column (--id)."
            )
    count = len(table) - len(merged)
    report.add(
        "merged", "repeated nodes", count, f"{table.name}: merged {format_count(count, 'repeated row')}."
    )
    return replace(merged, columns=columns)


def _deduplicate_edges(table: Table, table_schema: TableSchema, report: Report) -> Table:
    """Keep the last of the rows with the same key and endpoints. Conflicts give a warning."""
    key = table_schema.primary_key
    ids, key_name = get_key_text(table, key), ", ".join(key)
    repeated_rows = np.flatnonzero(ids.expand_to_rows(ids.counts > 1, False))
    if not len(repeated_rows):
        return table
    repeated = table.take(repeated_rows)
    endpoints = [name for foreign_key in table_schema.edge_keys for name in foreign_key.columns]
    is_superseded = pd.Index(group_rows(repeated, [*key, *endpoints])).duplicated("last")
    count = int(is_superseded.sum())
    message = f"{table.name}: dropped {format_count(count, 'row')} whose {key_name!r} is repeated."
    report.add("merged", "repeated keys", count, message)
    versions = pd.Series(group_rows(repeated, list_value_columns(table))).groupby(ids.codes[repeated_rows])
    if len(conflicts := repeated_rows[versions.transform("nunique") > 1]):
        message = (
            f"{table.format_location(conflicts)}: rows with the same {key_name!r}, such as "
            f"{ids.values[ids.codes[conflicts[0]]].as_py()!r}, conflict in other columns. The last one is "
            "used, or all of them where they link different nodes."
        )
        report.add("merged", "conflicting rows", len(conflicts), message, warning=True)
    return table.take(np.delete(np.arange(len(table)), repeated_rows[is_superseded]))
