"""Propose the tables, keys and special columns of a schema."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np
import pyarrow.compute as pc

from ncore.core.errors import InputError
from ncore.io import names
from ncore.io.concatenation import rename_columns
from ncore.io.features.labels import find_label_column, suggest_label
from ncore.io.features.splits import infer_split_columns
from ncore.io.id_lists import explode_ids, infer_separator
from ncore.io.inference import grouping
from ncore.io.inference.columns import read_stated_direction
from ncore.io.inference.endpoints import EndpointChoice, infer_endpoints
from ncore.io.inference.foreign_keys import DEFAULT_KIND, ForeignKeyResolver, NodeKind
from ncore.io.inference.keys import IdSet, Key, KeyColumn
from ncore.io.inference.overrides import check_columns_exist
from ncore.io.inference.primary_keys import (
    choose_primary_key,
    declare_composite_keys,
    infer_edge_key,
    list_key_candidates,
)
from ncore.io.inference.table_roles import infer_roles
from ncore.io.inputs import InputTable, is_overridden
from ncore.io.options import Options
from ncore.io.parsing.numbers import parse_plain_numbers
from ncore.io.report import Report
from ncore.io.rows import MAX_KINDS, combine_parts, get_key_text, read_kinds
from ncore.io.schema import ForeignKey, Schema, TableSchema
from ncore.io.table import Table
from ncore.io.text import TextColumn, match_pattern

_MIN_TIMESTAMP = 1e8  # an unnamed third column with larger numbers holds epoch times, not weights
_MAX_TITLE_LENGTH = 50  # mean characters; a longer column is text. A judgement call
_GENERIC_TITLE_WORDS = {"edge", "edges", "link", "links", "data", "the", "graph", "table"}


def infer_structure(
    inputs: Sequence[InputTable], options: Options, report: Report
) -> tuple[Schema, dict[str, Table]]:
    """Return a schema without column types or directions, and the combined table for each of its names."""
    nodes, edges, unused = _split_by_role(inputs, options, report)
    check_columns_exist([item.table for item in nodes], [item.table for item in edges], options)
    candidates = {item: list_key_candidates(item, options) for item in nodes}
    all_keys = [key for keys in candidates.values() for key in keys]
    edge_groups = grouping.group_edge_tables(edges)
    edge_tables = [combine_parts([item.table for item in group], (), report) for group in edge_groups]
    endpoints = [
        _explode_endpoints(infer_endpoints(table, all_keys, options, report), all_keys)
        for table in edge_tables
    ]
    all_endpoints = [end for pair in endpoints for end in pair]
    primary_keys = {
        item: choose_primary_key(
            item,
            keys,
            [key for key in all_keys if key not in keys],
            {name for other in nodes if other is not item for name in other.table.columns},
            all_endpoints,
            options,
        )
        for item, keys in candidates.items()
    }
    endpoint_names = [end.name for end in all_endpoints]
    resolver = ForeignKeyResolver([], endpoint_names, options, report)
    schemas: dict[str, TableSchema] = {}
    tables: dict[str, Table] = {}

    node_groups = grouping.group_node_tables(primary_keys, endpoint_names, options, report)
    for group in sorted(node_groups, key=lambda group: not _find_label(group, primary_keys, options)):
        name = _make_table_name(group, tables)
        tables[name], schemas[name] = _describe_nodes(group, primary_keys, schemas, options, report)
        resolver.kinds += _list_kinds(name, tables[name], schemas[name], group[0], primary_keys[group[0]])
    for name, table_schema in schemas.items():
        keys = resolver.infer_references(
            name, tables[name], _list_free_columns(tables[name], table_schema, options)
        )
        schemas[name] = replace(table_schema, foreign_keys=tuple(keys))
        if not table_schema.primary_key and not keys and any(map(len, edge_tables)):
            raise InputError(
                f"{tables[name].name} has no column of ids, so nothing shows which row a link "
                "means. Name the "
                "column (--id) or, if links count the rows, add one that numbers them in the same way."
            )
    edge_keys = {}
    # Tables whose columns name their kinds go first, so that the others can refer to those kinds.
    for index in sorted(
        range(len(endpoints)), key=lambda index: not names.is_entity_key_name(all_endpoints[2 * index].name)
    ):
        source, target = endpoints[index]
        keys = resolver.resolve_endpoints(edge_groups[index][0].name, (source, target))
        edge_keys[index] = [
            replace(key, separator=separator)
            for key, separator in zip(keys, endpoints[index].values(), strict=True)
        ]
    for name, table_schema in schemas.items():
        schemas[name] = _complete_nodes(name, tables[name], table_schema, resolver)
    if not any(each.label_column for each in schemas.values()):
        _suggest_label(list(tables.values()), options, report)

    implicit_tables = tuple(kind.name for kind in resolver.kinds if not kind.table)
    for index, (group, table) in enumerate(zip(edge_groups, edge_tables, strict=True)):
        name = _make_table_name(group, [*tables, *implicit_tables])
        tables[name], schemas[name] = table, _describe_edges(group, table, edge_keys[index], schemas, options)
    for item in unused:
        name = _make_table_name([item], [*tables, *implicit_tables])
        tables[name], schemas[name] = item.table, _describe_source([item], "unused")
    return Schema(frozendict(schemas), implicit_tables), tables


def _split_by_role(
    inputs: Sequence[InputTable], options: Options, report: Report
) -> tuple[list[InputTable], list[InputTable], list[InputTable]]:
    """Return the node tables, the edge tables and the unused tables."""
    active = declare_composite_keys([item for item in inputs if not is_overridden(item, inputs)], options)
    roles = dict(zip(active, infer_roles(active, options), strict=True))
    nodes, edges, unused = (
        [item for item in active if roles[item] == role] for role in ("nodes", "edges", "unused")
    )
    if not nodes and not edges:
        raise InputError(f"{inputs[0].table.name} holds no table of nodes or of links.")
    if not any(len(item.table) for item in nodes or edges):
        raise InputError(f"{(nodes or edges)[0].table.name} has a header, but no rows.")
    report.notes += [note for item in (*nodes, *edges) for note in item.table.notes]
    used_names = {item.table.name for item in (*nodes, *edges)}
    for table in {
        item.table.name: item.table for item in inputs if item.table.name not in used_names
    }.values():
        is_bare_id_list = table.directed is not None and len(table.columns) == 1
        message = f"Not used: {table.name}, which is connected to no other table."
        report.add(
            "ignored",
            "unused tables",
            not is_bare_id_list,
            message,
            warning=not table.sheet and table.directed is None,
        )
    return *grouping.resolve_headers([item for item in nodes if len(item.table)], edges), unused


def _explode_endpoints(choice: EndpointChoice, keys: Sequence[Key]) -> dict[KeyColumn, str]:
    """Return the source and the target with one id in each cell, each with the separator that it had."""
    node_ids, result = [key.ids.values for key in keys], {}
    for end, other in ((choice.source, choice.target), (choice.target, choice.source)):
        separator, table = "", end.table
        if len(end.columns) == 1:
            separator = infer_separator(table, end.name, other.text.values, node_ids)
            table = explode_ids(table, end.name, separator, node_ids, Report())[0]
        result[end if table is end.table else replace(end, table=table)] = separator
    return result


def _make_table_name(group: Sequence[InputTable], taken: Sequence[str] | Mapping[str, object]) -> str:
    return names.make_unique_name(
        (len(group) > 1 and grouping.get_common_name(group)) or group[0].name, taken
    )


def _describe_source(group: Sequence[InputTable], role: str) -> TableSchema:
    paths = tuple(dict.fromkeys(item.path for item in group)) if all(item.path for item in group) else ()
    source_tables = tuple(dict.fromkeys(item.source_table for item in group if item.source_table))
    return TableSchema(
        paths[0] if len(paths) == 1 else paths, source_tables, role, group[0].table.header != "none"
    )


def _find_label(
    group: Sequence[InputTable], keys: Mapping[InputTable, Key | None], options: Options
) -> str | None:
    labels = (
        find_label_column(item.table, key.columns[0] if (key := keys[item]) else None, options)
        for item in group
    )
    return next(filter(None, labels), None)


def _suggest_label(tables: Sequence[Table], options: Options, report: Report) -> None:
    if not options.label and (label := next(filter(None, map(suggest_label, tables)), None)):
        message = f"No column was named as the label (--label). The likeliest is {label!r}."
        report.add("assumed", "no label", 1, message)


def _list_free_columns(table: Table, table_schema: TableSchema, options: Options) -> list[str]:
    """Return the columns for which neither the user nor the schema has a use. A composite key's are free."""
    claimed = *options.exclude, *options.keep, *options.types, *options.link_on, options.title, options.split
    taken = {*table_schema.structural_columns, table_schema.label_column}
    taken -= {*table_schema.primary_key} if len(table_schema.primary_key) > 1 else set()
    taken |= {table.find_column(name) for name in claimed if name}
    return [name for name in table.columns if name not in taken]


def _describe_nodes(
    group: Sequence[InputTable],
    keys: Mapping[InputTable, Key | None],
    earlier: Mapping[str, TableSchema],
    options: Options,
    report: Report,
) -> tuple[Table, TableSchema]:
    first, part_keys = group[0], [key.columns if (key := keys[item]) else () for item in group]
    primary_key = part_keys[0]
    parts = [
        rename_columns(item.table, dict(zip(columns, primary_key, strict=False)))
        for item, columns in zip(group, part_keys, strict=True)
    ]
    table = combine_parts(parts, primary_key if all(part_keys) else (), report)
    label = _find_label(group, keys, options)
    # A label that was found by its name is the label only in tables that call it the same.
    first_label = next((each.label_column for each in earlier.values() if each.label_column), label)
    is_label = label and (
        options.label or names.normalize_name(label) == names.normalize_name(first_label or "")
    )
    table_schema = replace(
        _describe_source(group, "nodes"),
        primary_key=primary_key,
        key_aliases=tuple(dict.fromkeys(key[0] for key in part_keys if len(key) == 1 and key != primary_key)),
        label_column=table.find_column(label) if is_label else None,
    )
    named = names.find_known_names(_list_free_columns(table, table_schema, options), names.NODE_KIND_NAMES)
    inferred = (name for name in named if _has_kind_values(table.get_text(name)))
    kind_column = table.find_first_column(options.kind_column) or next(inferred, None)
    entities = [grouping.get_key_entity(first, keys[first]), grouping.get_title_entity(group)]
    kind = next(filter(None, entities[::-1] if table.primary_key else entities), DEFAULT_KIND)
    kind = first.name if first.is_named else f"any {kind_column}" if kind_column else kind
    kind = names.make_unique_name(kind, [each.kind or "" for each in earlier.values()])
    return table, replace(table_schema, kind=kind, kind_column=kind_column)


def _has_kind_values(text: TextColumn) -> bool:
    has_few_values = 1 < len(text.values) <= min(MAX_KINDS, len(text.codes) / 2)
    return has_few_values and text.codes.min() >= 0 and IdSet(text.values).integers is None


def _list_kinds(
    name: str, table: Table, table_schema: TableSchema, first: InputTable, key: Key | None
) -> list[NodeKind]:
    if key is None:
        return []
    ids, kind = get_key_text(table, key.columns), table_schema.kind or name
    entity_names = {*key.entity_names, names.extract_entity_name(kind)} - {""}
    id_set = key.ids if table is first.table else IdSet(ids.values)
    table_kind = NodeKind(
        id_set,
        name,
        entity_names,
        key.columns,
        name=kind,
        is_named=first.is_named,
        database_name=first.table.key,
    )
    if table_schema.kind_column is None:
        return [table_kind]
    kinds, kind_indices = read_kinds(table, table_schema.kind_column)
    return [
        replace(
            table_kind,
            ids=IdSet(ids.values.take(np.unique(ids.codes[(kind_indices == index) & (ids.codes >= 0)]))),
            entity_names={names.extract_entity_name(kind)} - {""},
            name=kind,
            is_subset=True,
        )
        for index, kind in enumerate(kinds)
    ]


def _complete_nodes(
    name: str, table: Table, table_schema: TableSchema, resolver: ForeignKeyResolver
) -> TableSchema:
    """Add what depends on other tables' keys: the remaining references, the kind and special columns."""
    keys = resolver.connect_isolated_tables(
        name, table, _list_free_columns(table, table_schema, resolver.options)
    )
    table_schema = replace(table_schema, foreign_keys=(*table_schema.foreign_keys, *keys))
    columns = _list_free_columns(table, table_schema, resolver.options)
    titles = [*names.find_known_names(columns, names.TITLE_NAMES), *filter(names.is_display_name, columns)]
    own_kinds = (kind.name for kind in resolver.kinds if kind.table == name and not kind.is_subset)
    return replace(
        table_schema,
        kind=next(own_kinds, table_schema.kind),
        title_column=next((column for column in titles if _is_title(table, column)), None),
        split_columns=infer_split_columns(table, columns),
    )


def _is_title(table: Table, name: str) -> bool:
    text = table.get_head_text(name, 10_000)
    is_mostly_unique = len(text.values) > len(text.codes) / 2
    return is_mostly_unique and pc.mean(pc.utf8_length(text.values)).as_py() <= _MAX_TITLE_LENGTH


def _describe_edges(
    group: Sequence[InputTable],
    table: Table,
    keys: Sequence[ForeignKey],
    earlier: Mapping[str, TableSchema],
    options: Options,
) -> TableSchema:
    table_schema = replace(_describe_source(group, "edges"), foreign_keys=tuple(keys))
    columns = _list_free_columns(table, table_schema, options)
    columns = [column for column in columns if read_stated_direction(table, column) is None]
    primary_key = infer_edge_key(group[0], table, table_schema.structural_columns)
    weights = names.find_known_names(table.column_names, names.WEIGHT_NAMES)
    relations = names.find_known_names(columns, names.RELATION_NAMES)
    if table.header == "none" and len(table.columns) == 3 and columns:
        text, position = table.get_text(columns[0]), table.column_names.index(columns[0])
        if match_pattern(text.values[:1000], r"[-+]?[\d.,]+(e[-+]?\d+)?|nan|inf").all():
            numbers = parse_plain_numbers(table, columns[0], options.decimal)
            is_row_number = position == 0 and len(text.values) == len(table)
            is_time = numbers is not None and (numbers > _MIN_TIMESTAMP).any()
            weights = [] if is_row_number or is_time else columns
        elif position == 1 or len(text.values) <= min(MAX_KINDS, len(table) / 2):
            relations = columns
    relation = grouping.get_common_name(group)
    if not group[0].is_named and set(relation.split()) <= _GENERIC_TITLE_WORDS:
        kinds = [
            key.kinds
            or [earlier[each].kind if each in earlier else each for each in (key.table, *key.other_tables)]
            for key in keys
        ]
        single_kinds = dict.fromkeys(str(each[0]) for each in kinds if len(each) == 1)
        relation = "–".join(single_kinds) if len(single_kinds) == 2 else "links"
    return replace(
        table_schema,
        primary_key=primary_key,
        kind=names.make_unique_name(
            relation, [each.kind or "" for each in earlier.values() if each.role == "edges"]
        ),
        weight_column=next(
            (column for column in weights if column not in table_schema.structural_columns), None
        ),
        relation_column=next((column for column in relations if len(table.get_text(column).values)), None),
    )
