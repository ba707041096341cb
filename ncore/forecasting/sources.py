"""Reading a forecast's tables, and its optional table of labels."""

from collections.abc import Collection, Mapping
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa

from ncore.core.errors import InputError, format_name_list, make_unknown_error
from ncore.core.graph import GraphMetadata
from ncore.core.times import NEVER, format_instant, to_microseconds
from ncore.data.databases import find_database
from ncore.forecasting.task import Rows
from ncore.io.dataframes import convert_tables
from ncore.io.inputs import InputTable, list_sources, load_inputs
from ncore.io.names import extract_entity_name
from ncore.io.options import Options
from ncore.io.parsing.dates import infer_date_type, parse_datetimes
from ncore.io.reader import is_schema_file, load_database
from ncore.io.rows import normalize_ids
from ncore.io.schema import Schema, parse_schema
from ncore.io.text import NULL_TOKENS, TEXT, take_or_null
from ncore.runtime.progress import Progress

_LABEL_NAMES = ("label", "target", "class", "outcome", "y")
_DATE_NAMES = {"date", "time", "timestamp"}
_BLANK_TOKENS = pa.array([*NULL_TOKENS.to_pylist(), "na"], TEXT)  # "none" may be a class
_FORMAT_OPTIONS = ("day_first", "decimal", "encoding")  # these apply to the table of labels too


class SourceTables(NamedTuple):
    """The typed tables of a forecast's sources."""

    schema: Schema
    frames: dict[str, pd.DataFrame]
    warnings: tuple[str, ...]  # the reader's
    about: GraphMetadata  # of a database that is known by name


def find_table(schema: Schema, name: str, option: str) -> str:
    """Return the table that `name` stands for: "customers", "Customer" and "customer_id" are the same."""
    tables = [*schema.tables, *schema.implicit_tables]
    if name in tables:
        return name
    matches = [table for table in tables if extract_entity_name(table) == extract_entity_name(name)]
    if len(matches) != 1:
        raise make_unknown_error(f"{option} table", name, tables)
    return matches[0]


def read_tables(
    sources: Any,
    entity: str | None,
    progress: Progress,
    options: Mapping[str, Any] = frozendict(),
    default_schema: str | None = None,
    labels: pd.DataFrame | None = None,
) -> SourceTables:
    """Read `sources` with the reader's `options`.

    An `entity` without a table is looked for among the columns. `default_schema` is the TOML of a schema to
    apply, unless `sources` has one of its own. Tables like `labels` are left out.
    """
    if entry := find_database(sources):
        sources, default_schema = entry.load_tables(progress), default_schema or entry.schema
    progress(0, "Reading the tables")
    schema = None
    if isinstance(sources, Schema):
        sources, schema = None, sources
    elif default_schema and not any(is_schema_file(source) for _, source in list_sources(sources)):
        schema = parse_schema(default_schema)
    read_options, noun = Options.from_keywords(options), extract_entity_name(entity or "")
    if read_options.text_model:
        raise InputError("text_model has no effect on a forecast, which does not read free text.")

    def drop_label_tables(inputs: list[InputTable]) -> list[InputTable]:
        return [item for item in inputs if not is_label_table(item.table.column_names, labels)] or inputs

    load = partial(load_database, sources, None, None, schema, filter_inputs=drop_label_tables)
    database = load(read_options)
    if entity and noun not in map(extract_entity_name, [*database.tables, *database.schema.implicit_tables]):
        names = [name for table in database.tables.values() for name in table.column_names]
        if end_kinds := {name: noun for name in names if extract_entity_name(name) == noun}:
            read_options = replace(read_options, end_kinds={**read_options.end_kinds, **end_kinds})
            database = load(read_options)
    warnings = tuple(database.report.warnings)
    about = GraphMetadata("", entry.description, entry.credit, entry.generated) if entry else GraphMetadata()
    return SourceTables(database.schema, convert_tables(database), warnings, about)


def read_label_table(source: Any, options: Mapping[str, Any]) -> pd.DataFrame:
    """Return a table of labels with its date column parsed, and all other columns as text."""
    read_options = Options.from_keywords({key: options.get(key) for key in _FORMAT_OPTIONS})
    table, *others = (item.table for item in load_inputs({"nodes": {"labels": source}}, read_options))
    dates = [name for name in table.column_names if infer_date_type(table, name, read_options)]
    if others or len(dates) != 1 or len(table.column_names) < 3:
        raise InputError(
            "labels must be one table with an entity key, one date and a label, but has the columns "
            f"{format_name_list(table.column_names)}, of which {len(dates)} hold dates."
        )
    texts = {
        name: table.get_text(name).mask_tokens(_BLANK_TOKENS)
        for name in table.column_names
        if name not in dates
    }
    columns = {
        name: take_or_null(normalize_ids(text.values), text.codes).to_pandas() for name, text in texts.items()
    }
    return pd.DataFrame(columns | {dates[0]: parse_datetimes(table, dates[0], read_options)})


def list_possible_classes(labels: pd.DataFrame) -> tuple[str, ...]:
    """Return the values of the columns that may be the label, from the column with the fewest values."""
    names = _list_label_columns([name for name in labels.columns if labels[name].dtype.kind != "M"])
    columns = sorted((sorted(labels[name].dropna().unique()) for name in names), key=len)
    return tuple(value for column in columns for value in column)


def _list_label_columns(names: list[str]) -> list[str]:
    return [name for name in names if name.casefold() in _LABEL_NAMES] or names


def find_labelled_entity(schema: Schema, labels: pd.DataFrame) -> str:
    """Return the table whose primary key is a column of `labels`."""
    names = {extract_entity_name(column) for column in labels}
    tables = [
        name
        for name, table in schema.tables.items()
        if table.primary_key and {*table.primary_key} <= {*labels}
    ]
    tables = tables or [
        name for name in (*schema.tables, *schema.implicit_tables) if extract_entity_name(name) in names
    ]
    if len(tables) != 1:
        raise InputError(
            f"The entity is ambiguous: the labels' columns {format_name_list(labels)} match the "
            f"key of {format_name_list(tables) or 'no table'}. Name the entity table."
        )
    return tables[0]


def is_label_table(column_names: Collection[str], labels: pd.DataFrame | None) -> bool:
    """Return whether a table with these columns holds labels. As events, they would leak."""
    names = {name.casefold() for name in column_names}
    if labels is not None and names == set(labels.columns.str.casefold()):
        return True
    return len(names) == 3 and "label" in names and bool(names & _DATE_NAMES)


def build_labelled_rows(labels: pd.DataFrame, entity: str, key: tuple[str, ...], ids: pd.Index) -> Rows:
    """Return the rows of `labels`. `key` is the primary key of `entity`, and `ids` are its values."""
    date_column = next(name for name in labels if labels[name].dtype.kind == "M")
    columns = [name for name in labels if name != date_column]
    if not {*key} <= {*columns}:
        named = [name for name in columns if extract_entity_name(name) == extract_entity_name(entity)]
        key = (
            named[0]
            if named
            else max(columns, key=lambda name: labels[name][labels[name].isin(ids)].nunique()),
        )
    candidates = _list_label_columns([name for name in columns if name not in key])
    if len(candidates) != 1:
        raise InputError(
            f"Cannot tell which of {format_name_list(candidates)} is the label. Name it 'label'."
        )
    texts = labels[key[0]].str.cat(labels[list(key[1:])], sep="|") if key[1:] else labels[key[0]]
    codes, classes = pd.factorize(labels[candidates[0]], sort=True)
    rows = pd.DataFrame(
        {"entity": ids.get_indexer(texts), "date": to_microseconds(labels[date_column]), "label": codes}
    )
    for is_invalid, problem in (
        (rows["entity"] < 0, f"is not in {entity!r}"),
        (rows["date"] == NEVER, f"has no {date_column}"),
    ):
        if is_invalid.any():
            raise InputError(
                f"In the labels, {key[0]} {texts.iloc[is_invalid.argmax()]!r} {problem} "
                f"({is_invalid.sum():,} such rows)."
            )
    rows = rows.drop_duplicates()
    if (conflicts := rows[rows.duplicated(["entity", "date"])].to_numpy()).size:
        raise InputError(
            f"In the labels, {key[0]} {ids[conflicts[0, 0]]!r} has different labels on "
            f"{format_instant(conflicts[0, 1])}. Keep one row for each entity and date."
        )
    entities, dates, codes = rows.to_numpy(np.int64).T
    return Rows.from_arrays(entities, dates, codes, tuple(classes), is_complete=False)
