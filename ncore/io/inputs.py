"""Load the user's sources as tables, each with the name and role that it was given."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from ncore.core.errors import InputError
from ncore.io import names
from ncore.io.formats import File
from ncore.io.formats.frames import convert_frame
from ncore.io.formats.matrices import convert_adjacency_table
from ncore.io.options import Options
from ncore.io.sources import load_tables
from ncore.io.table import Table
from ncore.io.text import TEXT, TextColumn, cast_to_text, match_pattern, take_or_null

type Source = str | os.PathLike[str] | File | pd.DataFrame
type Sources = Source | Sequence[Sources] | Mapping[str, Sources] | None

_CYTOSCAPE_EDGE = r"(?P<source>.+) \((?P<relation>[^()]+)\) (?P<target>.+)"


@dataclass(frozen=True, eq=False)
class InputTable:
    """A loaded table that is not yet assigned to a table of a schema."""

    table: Table
    name: str  # of the sheet or the file, or the user's own
    role: str = ""  # "nodes" or "edges", if the user or the format says
    is_named: bool = False  # whether `name` is the user's own
    source_role: str = ""  # the role given to a source of several tables; only tables of that role are used
    path: str = ""  # absolute for a file on disk, the file name for an upload, and empty for a frame
    source_table: str = ""  # which of the tables at `path` this is, if there can be several


def list_sources(sources: Sources) -> list[tuple[str, Source]]:
    """Flatten `sources` into pairs of the user's name (or "") and one source."""
    if isinstance(sources, Mapping):
        return [(str(name), source) for name, items in sources.items() for _, source in list_sources(items)]
    if isinstance(sources, list | tuple):
        return [pair for item in sources for pair in list_sources(item)]
    if sources is not None and not isinstance(sources, File | str | os.PathLike | pd.DataFrame):
        raise InputError(f"Expected a file name or a pandas DataFrame, not {type(sources).__name__}.")
    return [] if sources is None else [("", sources)]


def load_inputs(
    sources_by_role: Mapping[str, Sources], options: Options, expected_names: Sequence[str] = ()
) -> list[InputTable]:
    """Load the sources of each role: "nodes", "edges", or "" where the user did not say.

    `expected_names` are column names, besides those in `options`, that help to locate a header row.
    """
    inputs = []
    for role, sources in sources_by_role.items():
        named_sources = list_sources(sources)
        for number, (name, source) in enumerate(named_sources, 1):
            if isinstance(source, pd.DataFrame):
                title = name or (role or "the table") + f" {number}" * (len(named_sources) > 1)
                inputs += wrap_tables(_convert_dataframe(source, title, role), role, name)
            else:
                path = source.name if isinstance(source, File) else str(Path(source).expanduser().resolve())
                inputs += wrap_tables(_load_source(source, options, expected_names), role, name, path)
    if not inputs:
        raise InputError("Give a file, or a table of nodes, of edges or of both.")
    return inputs


def _convert_dataframe(frame: pd.DataFrame, title: str, role: str) -> list[Table]:
    is_square = role != "nodes" and frame.index.is_unique and frame.index.equals(frame.columns)
    tables = convert_adjacency_table(convert_frame(title, frame.rename_axis(None), "")) if is_square else []
    return tables or [convert_frame(title, frame, role)]


def _load_source(
    source: str | os.PathLike[str] | File, options: Options, expected_names: Sequence[str]
) -> list[Table]:
    expected_names = [*options.expected_names, *expected_names]
    tables = load_tables(source, expected_names=expected_names, encoding=options.encoding)
    sheets = [*options.node_sheet, *options.edge_sheet]
    if any(table.sheet for table in tables) and set(sheets) - {table.sheet for table in tables}:
        return load_tables(source, expected_names=expected_names, names=sheets)  # they may be hidden
    return tables


def wrap_tables(tables: Sequence[Table], role: str = "", name: str = "", path: str = "") -> list[InputTable]:
    """Return the tables of one source, which the user gave for `role` and under `name`, if at all."""
    inputs = []
    for table in tables:
        is_one_of_several = sum(other.path == table.path for other in tables) > 1
        sheet = table.sheet if is_one_of_several else ""
        item = InputTable(
            table,
            name or table.key or sheet or table.name.split(".")[0],
            table.role or (role if len(tables) == 1 else ""),
            bool(name),
            role if len(tables) > 1 else "",
            str(Path(table.path).resolve()) if table.path else path,
            (table.key or sheet or table.role) if is_one_of_several else "",
        )
        inputs += _unpack_export(item)
    return inputs


def is_overridden(item: InputTable, inputs: Sequence[InputTable]) -> bool:
    """Return whether `item` is a graph file's node or edge table for which another table was given."""

    def is_implied(other: InputTable) -> bool:
        return other.table.directed is not None and other.source_role != other.role

    if item.table.directed is not None and item.role == "nodes" and not len(item.table):
        return True
    has_replacement = any(
        item.role in (other.role, other.source_role) and not is_implied(other) for other in inputs
    )
    return is_implied(item) and (has_replacement or item.source_role == "nodes")


def _unpack_export(item: InputTable) -> list[InputTable]:
    """Split a table of both nodes and edges (Neo4j's APOC), or cells that hold both endpoints (Cytoscape)."""
    table = item.table
    named_endpoints = names.find_endpoint_names(table.column_names)
    endpoints = named_endpoints or next(iter(names.find_paired_names(table.column_names[:200])), None)
    id_columns = names.find_known_names(table.column_names, names.ID_NAMES)
    if endpoints and id_columns and table.directed is None and not item.role:
        has_id, has_source, has_target = (
            table.get_text(name).codes >= 0 for name in (id_columns[0], *endpoints)
        )
        is_node = has_id & ~has_source & ~has_target
        if is_node.any() and (has_source & has_target).any() and not (has_id & has_source).any():
            return [_select_rows(item, "nodes", is_node), _select_rows(item, "edges", ~is_node)]
    if named_endpoints or item.role == "nodes":
        return [item]
    packed_columns = [name for name in table.column_names[:30] if _has_packed_edges(table.columns[name])]
    if not packed_columns:
        return [item]
    text = table.get_text(packed_columns[0])
    groups = take_or_null(pc.extract_regex(text.values, _CYTOSCAPE_EDGE), text.codes)
    columns = {name: pc.struct_field(groups, name).cast(TEXT) for name in ("source", "target", "relation")}
    relation_copies = names.find_known_names(table.column_names, ["interaction", "sharedinteraction"])
    redundant = {*packed_columns, *relation_copies, *columns}
    columns |= {name: values for name, values in table.columns.items() if name not in redundant}
    return [replace(item, table=replace(table, columns=columns), role="edges")]


def _has_packed_edges(column: pa.Array) -> bool:
    """Return whether the cells have the form "A (interacts with) B", with few distinct relations."""
    if pa.types.is_nested(column.type):
        return False
    sample = TextColumn.from_array(column[:200]).values
    if not len(sample) or not match_pattern(sample, _CYTOSCAPE_EDGE).all():
        return False
    relations = pc.extract_regex(sample, _CYTOSCAPE_EDGE).field("relation")
    return len(pc.unique(relations)) <= max(len(sample) // 4, 2)


def _select_rows(item: InputTable, role: str, row_mask: np.ndarray) -> InputTable:
    table = item.table.take(np.flatnonzero(row_mask))
    non_empty_columns = {
        name: values
        for name, values in table.columns.items()
        if pc.any(pc.not_equal(cast_to_text(values), "")).as_py()
    }
    table = replace(table, columns=non_empty_columns, notes=table.notes if role == "nodes" else ())
    return replace(item, table=table, role=role, name=role, source_table=role)
