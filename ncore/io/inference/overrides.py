"""Apply the reader's options to a schema, and refuse those that have no effect."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from ncore.core.errors import InputError, make_unknown_error
from ncore.io.options import Options
from ncore.io.schema import Schema, TableSchema
from ncore.io.table import Table

_NODE_OPTIONS = ("label", "id", "title", "split", "kind_column", "link_on")
_EDGE_OPTIONS = ("source", "target", "weight", "relation_column")
_COLUMN_OPTIONS = (*_NODE_OPTIONS, *_EDGE_OPTIONS, "end_kinds", "exclude", "keep", "types")
_SCHEMA_OPTIONS = (
    "one_way",
    "both_ways",
    "unlabelled",
    "as_class",
    "encoding",
    "day_first",
    "decimal",
    "text_model",
)


def check_columns_exist(nodes: Sequence[Table], edges: Sequence[Table], options: Options) -> None:
    """Raise unless each column in `options` is in a table of the role that the option applies to."""
    for option in _COLUMN_OPTIONS:
        tables = nodes if option in _NODE_OPTIONS else edges if option in _EDGE_OPTIONS else [*nodes, *edges]
        for name in options.list_columns(option):
            if any(table.find_column(name) for table in tables):
                continue
            if not tables and nodes:
                raise InputError(f"{option}={name!r} has no effect: there is no table of edges (--edges).")
            if not tables:
                raise InputError(
                    f"{edges[0].name} lists only edges. {name!r} needs a table of nodes (--nodes)."
                )
            if len(tables) == 1:
                tables[0].require_column(name)
            raise make_unknown_error(
                "column", name, dict.fromkeys(each for table in tables for each in table.columns)
            )


def apply_schema_options(schema: Schema, options: Options) -> Schema:
    """Return `schema` with the options that name no column."""
    changes = {name: value for name, value in options.get_changed().items() if name in _SCHEMA_OPTIONS}
    return replace(schema, **changes)


def apply_options(schema: Schema, tables: Mapping[str, Table], options: Options) -> Schema:
    """Return `schema` with `options` applied. Keys are not changed: inference reads the options for those."""
    used = schema.select_tables("nodes", "edges")
    nodes, edges = ([tables[name] for name in schema.select_tables(role)] for role in ("nodes", "edges"))
    check_columns_exist(nodes, edges, options)
    edited = {name: _edit_table(table_schema, tables[name], options) for name, table_schema in used.items()}
    is_label_typed = any(
        tables[name].find_column(column) == each.label_column and type_name == "category"
        for name, each in edited.items()
        for column, type_name in options.types.items()
        if each.label_column
    )
    _check_effects(edited, tables, options)
    # The nodes of the tables with labels come first in the graph.
    ordered = sorted(
        (schema.tables | edited).items(), key=lambda item: (item[1].role != "nodes", not item[1].label_column)
    )
    schema = replace(
        schema, tables=frozendict(ordered), check_label=schema.check_label and not is_label_typed
    )
    return apply_schema_options(schema, options)


def _edit_table(table_schema: TableSchema, table: Table, options: Options) -> TableSchema:
    def find_columns(option: str) -> list[str]:
        return list(dict.fromkeys(filter(None, map(table.find_column, options.list_columns(option)))))

    def choose_column(option: str, current: str | None, released: Sequence[str]) -> str | None:
        return next(iter(find_columns(option)), None if current in released else current)

    excluded, keep_columns, linked = map(find_columns, ("exclude", "keep", "link_on"))
    types = {
        column: type_name for name, type_name in options.types.items() if (column := table.find_column(name))
    }
    claimed = [*excluded, *keep_columns, *types]
    changes: dict[str, Any]
    if table_schema.role == "nodes":
        label = choose_column("label", None if options.label else table_schema.label_column, excluded)
        claimed += filter(None, [label])
        changes = {
            "label_column": label,
            "title_column": choose_column("title", table_schema.title_column, claimed),
            "kind_column": choose_column("kind_column", table_schema.kind_column, claimed),
            "split_columns": tuple(find_columns("split"))
            or tuple(name for name in table_schema.split_columns if name not in claimed),
            "link_on": tuple(dict.fromkeys([*table_schema.link_on, *linked])),
            "foreign_keys": tuple(
                key if options.directed is None else replace(key, directed=options.directed)
                for key in table_schema.foreign_keys
                if not set(key.columns) <= set(claimed)
            ),
        }
        if label in changes["link_on"]:
            raise InputError(f"Linking rows on the label, {label!r}, would hand the answers to the model.")
    else:
        changes = {
            "weight_column": choose_column("weight", table_schema.weight_column, excluded),
            "relation_column": choose_column("relation_column", table_schema.relation_column, claimed),
            "directed": table_schema.directed if options.directed is None else options.directed,
            "primary_key": () if set(table_schema.primary_key) & set(claimed) else table_schema.primary_key,
        }
    # These types depend on `keep`, so they are inferred again.
    columns = {
        name: type_name
        for name, type_name in table_schema.columns.items()
        if not (name in keep_columns and type_name in ("identifier", "excluded"))
    }
    columns |= types | dict.fromkeys(excluded, "excluded")
    return replace(
        table_schema,
        **changes,
        keep=tuple(dict.fromkeys([*table_schema.keep, *keep_columns])),
        columns=frozendict(columns),
    )


def _check_effects(schemas: Mapping[str, TableSchema], tables: Mapping[str, Table], options: Options) -> None:
    for option in _COLUMN_OPTIONS:
        for name in options.list_columns(option):
            if not any(
                _has_effect(option, tables[table].find_column(name), each) for table, each in schemas.items()
            ):
                raise InputError(
                    f"{option}={name!r} has no effect: that column is a key, or another column has this role."
                )
    if (options.unlabelled or options.as_class) and not any(each.label_column for each in schemas.values()):
        raise InputError("unlabelled and as_class have no effect without a label column (--label).")
    if options.directed is not None and not any(each.foreign_keys for each in schemas.values()):
        raise InputError(f"directed={options.directed} has no effect: no table has edges or foreign keys.")


def _has_effect(option: str, column: str | None, table_schema: TableSchema) -> bool:
    key_columns = [key.name for key in table_schema.edge_keys]
    is_nodes = table_schema.role == "nodes"
    if option in ("exclude", "keep", "types"):
        has_own_key = is_nodes and (column,) == table_schema.primary_key
        return column is not None and column not in key_columns and not has_own_key
    columns_by_option: dict[str, Sequence[str | None]] = {
        "id": table_schema.primary_key if is_nodes else (),
        "source": () if is_nodes else key_columns[:1],
        "target": () if is_nodes else key_columns[1:],
        "end_kinds": key_columns,
        "weight": [table_schema.weight_column],
        "kind_column": [table_schema.kind_column],
        "relation_column": [table_schema.relation_column],
    }
    return column is not None and column in columns_by_option.get(option, [column])
