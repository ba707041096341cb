"""What a graph or a model stores about its tables, as JSON values: the schema and the fitted state."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from ncore.core.errors import InputError
from ncore.io.parsing.column_types import to_json_value, validate_json_value
from ncore.io.schema import ForeignKey, Schema, TableSchema, convert_schema

_VERSION = 2


@dataclass
class FittedState:
    """What building the training graph learned from the data. New files are encoded with it."""

    encodings: dict[str, dict[str, Any]] = field(default_factory=dict)  # table → column → ColumnType as JSON
    # Edge source (see `name_edge_source`) → value of its relation column → (relation name, directed).
    relations: dict[str, dict[str, tuple[str, bool]]] = field(default_factory=dict)
    classes: list[str] = field(default_factory=list)
    kinds: list[str] = field(default_factory=list)
    context_kinds: list[str] = field(default_factory=list)  # not predicted
    prefixed_kinds: list[str] = field(default_factory=list)  # their ids start with the kind's name
    predicts_unlisted: bool = False  # whether ids that only edges mention are predicted
    has_relations: bool = False
    text_model: str = ""  # the name, revision and digest of a `TextModel`
    text_revision: str = ""
    text_digest: str = ""
    is_fitted: bool = False


def name_edge_source(table_name: str, key: ForeignKey | None = None) -> str:
    """Return the key in `FittedState.relations` of an edge table, or of a node table's foreign key."""
    return table_name if key is None else f"{table_name}.{key.name}"


def dump_stored_schema(schema: Schema, state: FittedState) -> dict[str, Any]:
    """Return the stored form. It has no paths, which say nothing about new files and may be private."""
    tables = {
        name: replace(table, path=(), source_tables=())
        for name, table in schema.select_tables("nodes", "edges").items()
    }
    return {
        "version": _VERSION,
        "schema": replace(schema, tables=frozendict(tables)).to_dict(),
        "state": to_json_value(replace(state, is_fitted=True)),
    }


def load_stored_schema(stored: Mapping[str, Any], unused: Sequence[str] = ()) -> tuple[Schema, FittedState]:
    """Return the schema and state in any version of the stored form, without the `unused` feature columns."""
    try:
        if stored["version"] == 1:
            stored = _migrate_version_1(stored)
        if stored["version"] != _VERSION:
            raise InputError(f"unknown version {stored['version']!r}")
        schema = convert_schema(stored["schema"])
        state: FittedState = validate_json_value(stored["state"], FittedState)
    except (LookupError, TypeError, AttributeError, ValueError) as error:
        raise InputError(f"The model's schema is damaged: {error!s}") from error
    earlier_columns: set[str] = set()
    for name, table in schema.tables.items():
        encodings = state.encodings.get(name, {})
        # A node column that an earlier kind has too is known by its kind's name.
        prefixed = earlier_columns if table.role == "nodes" else ()
        state.encodings[name] = {
            column: encoding
            for column, encoding in encodings.items()
            if (f"{schema.get_kind(name)}: {column}" if column in prefixed else column) not in unused
        }
        earlier_columns |= encodings.keys()
    return schema, state


def has_node_ids(stored: Mapping[str, Any] | None) -> bool:
    """Return whether the tables identified their nodes. A frame's index does only if a key refers to it."""
    if not stored:
        return True
    tables = load_stored_schema(stored)[0].tables.values()
    positional_keys = [()] if any(table.foreign_keys for table in tables) else [(), ("index",)]
    return all(table.primary_key not in positional_keys for table in tables if table.role == "nodes")


def _migrate_version_1(layout: Mapping[str, Any]) -> dict[str, Any]:
    """Convert the layout that ncore 0.1 stored: lists of `nodes` and `links`, with their `readings`."""
    state = FittedState(
        classes=layout["classes"],
        kinds=layout["kinds"],
        context_kinds=layout["bystanders"],
        prefixed_kinds=layout["prefixed"],
        predicts_unlisted=layout["predicts_unlisted"],
        has_relations=layout["has_relations"],
    )
    tables: dict[str, TableSchema] = {}
    table_names: dict[str, str] = {}  # by kind

    def add_table(record: Mapping[str, Any], headers: Sequence[Any], kind: str, **attributes: Any) -> str:
        name = headers[0]["name"] + f" {len(tables)}" * (headers[0]["name"] in [*tables, *layout["kinds"]])
        columns = {column: "excluded" for header in headers for column in header["columns"]}
        columns |= {
            column: each["type"].replace("money", "number") for column, each in record["readings"].items()
        }
        has_header = headers[0]["columns"][:2] != ["column 1", "column 2"]
        tables[name] = TableSchema(kind=kind, header=has_header, columns=frozendict(columns), **attributes)
        state.encodings[name] = record["readings"]
        return name

    def convert_endpoint(end: Mapping[str, Any]) -> ForeignKey:
        # Version 1 lists kinds, and does not say which table has those that a kind column gives.
        kinds = end["kinds"] or list(table_names)
        table, *other_tables = (table_names.get(kind, kind) for kind in kinds)
        separator = end.get("separator", "")
        return ForeignKey((end["column"],), table, (), tuple(other_tables), (), end["kind_column"], separator)

    for record in layout["nodes"]:
        table_names[record["kind"]] = add_table(
            record,
            record["headers"],
            record["kind"],
            primary_key=(record["id"],) if record["id"] else (),
            key_aliases=tuple({header["id"] for header in record["headers"]} - {record["id"], None}),
            kind_column=record["kind_column"],
            label_column=record["label"],
            title_column=record["title"],
            link_on=tuple(record["link_on"]),
        )
    for record in layout["links"]:
        source, target = convert_endpoint(record["source"]), convert_endpoint(record["target"])
        if record["header"]:
            name = add_table(
                record,
                [record["header"]],
                record["name"],
                role="edges",
                foreign_keys=(source, target),
                directed=record["directed"],
                weight_column=record["weight"],
                relation_column=record["relation_column"],
            )
            state.relations[name] = record["relations"]
        else:
            name = list(tables)[record["node_table"]]
            tables[name] = replace(tables[name], foreign_keys=(*tables[name].foreign_keys, target))
            state.relations[name_edge_source(name, target)] = record["relations"]
    keys = [key for table in tables.values() for key in table.foreign_keys]
    implicit_tables = {name for key in keys for name in (key.table, *key.other_tables)} - tables.keys()
    options = {name: value for name, value in layout["options"].items() if value not in (None, [])}
    return dump_stored_schema(Schema(frozendict(tables), tuple(sorted(implicit_tables)), **options), state)
