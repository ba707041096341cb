"""Which tables hold nodes and which hold edges. Thresholds are judgement calls."""

from collections.abc import Sequence
from functools import cache

from ncore.core.errors import make_unknown_error
from ncore.io import names
from ncore.io.features.labels import find_label_column, infer_label
from ncore.io.inference.endpoints import can_be_endpoint, find_endpoints
from ncore.io.inference.keys import Evidence, Key, KeyColumn, can_hold_ids
from ncore.io.inference.primary_keys import is_free_text, is_own_key_name, list_key_candidates
from ncore.io.inputs import InputTable
from ncore.io.options import Options
from ncore.io.table import Table
from ncore.io.text import match_pattern

_MIN_INFORMATIVE_ROWS = 40  # with fewer, the values cannot contradict the column names
_MAX_ENDPOINT_INDEX = 5  # an edge table has its endpoints among its first columns
_PROBABLY_NODES = "probably nodes"


def infer_roles(inputs: Sequence[InputTable], options: Options) -> list[str]:
    """Return "nodes", "edges" or "unused" for each table."""
    roles = {item: item.role for item in inputs}
    for role, sheets in (("nodes", options.node_sheet), ("edges", options.edge_sheet)):
        roles |= {_find_sheet(sheet, inputs): role for sheet in sheets}
    undeclared = [item for item in inputs if not roles[item]]
    get_keys = cache(lambda item: list_key_candidates(item, options))
    roles |= {item: _infer_role_from_names(item, inputs, options) for item in undeclared}
    for item in (item for item in undeclared if roles[item] in ("", _PROBABLY_NODES)):
        keys = [
            key
            for other in inputs
            if other is not item and roles[other] != "edges"
            for key in get_keys(other)
        ]
        roles[item] = _infer_role_from_values(item, keys, len(inputs) == 1, bool(roles[item]), options)
    for item in undeclared:
        table, sheets = item.table, options.node_sheet if roles[item] == "nodes" else options.edge_sheet
        is_comment = (
            len(table.columns) == 1 and not names.is_key_name(table.column_names[0]) and len(inputs) > 1
        )
        if (sheets and (table.sheet or table.key)) or item.source_role not in ("", roles[item]) or is_comment:
            roles[item] = "unused"

    node_tables = [item for item in inputs if roles[item] == "nodes"]
    node_tables.sort(
        key=lambda item: (
            not find_label_column(item.table, None, options),
            item in undeclared,
            -len(item.table),
        )
    )
    for item in (item for item in node_tables[1:] if item in undeclared):
        others = {other: role for other, role in roles.items() if other is not item and role != "unused"}
        keys = [key for other, role in others.items() if role == "nodes" for key in get_keys(other)]
        is_part = have_same_columns(item.table, node_tables[0].table, options.label)
        is_declared = any(key.table == item.table.key for other in others for key in other.table.foreign_keys)
        if not (
            is_part
            or is_declared
            or _has_reference(item.table, keys)
            or _is_referenced(get_keys(item), others)
        ):
            roles[item] = "unused"
    for role in {item.source_role for item in inputs} - {"", *roles.values()}:
        roles[next(item for item in inputs if item.source_role == role)] = role
    return list(roles.values())


def have_same_columns(first: Table, second: Table, ignored: str | None = None) -> bool:
    difference = set(map(names.normalize_name, first.columns)) ^ set(
        map(names.normalize_name, second.columns)
    )
    return difference <= {names.normalize_name(ignored or "")}


def _find_sheet(name: str, inputs: Sequence[InputTable]) -> InputTable:
    sheets = {
        item.table.sheet or item.table.key: item for item in inputs if item.table.sheet or item.table.key
    }
    if matching := names.find_known_names(list(sheets), [names.normalize_name(name)]):
        return sheets[matching[0]]
    raise make_unknown_error("sheet", name, sheets)


def _has_reference(table: Table, keys: Sequence[Key]) -> bool:
    columns = (
        KeyColumn(table, (name,), keys)
        for name in table.column_names[:30]
        if names.is_key_name(name) or any((name,) == key.columns for key in keys)
    )
    return bool(table.foreign_keys) or any(
        column.evidence >= Evidence.SPARSE_OVERLAP
        or (column.matches and names.is_entity_key_name(column.name))
        for column in columns
    )


def _is_referenced(keys: Sequence[Key], roles: dict[InputTable, str]) -> bool:
    """Return whether a column of one of the tables in `roles` may hold the values of one of `keys`."""
    for item, role in roles.items():
        table = item.table
        has_endpoint_names = names.find_endpoint_names(table.column_names)
        for column in (KeyColumn(table, (name,), keys) for name in table.column_names[:30]):
            is_named = column.has_key_name or names.is_reference_name(column.name)
            is_plausible = is_named or role == "edges" or column.is_unique
            if column.evidence >= Evidence.EXACT_NAME or (
                column.matches
                and is_plausible
                and (is_named or column.matches_sparse_key or has_endpoint_names)
            ):
                return True
    return False


def _infer_role_from_names(item: InputTable, inputs: Sequence[InputTable], options: Options) -> str:
    def has_endpoints(table: Table) -> bool:
        pair = names.find_endpoint_names(table.column_names)
        has_named_pair = bool(pair and _can_be_endpoints(table, pair))
        return has_named_pair or len(table.foreign_keys) == 2 or bool(table.find_first_column(options.source))

    def has_node_option(table: Table) -> bool:
        column = table.find_first_column(filter(None, (options.label, *options.id, *options.link_on)))
        if not column or table.header != "none":
            return bool(column)
        # Any table has a column 3, but only a node table starts with a unique id.
        id_count = len(table.get_text(table.column_names[0]).values)
        return (len(inputs) == 1 or id_count > 0.9 * len(table)) and len(table.columns) > 2

    table = item.table
    if any(key.table == table.key for other in inputs for key in other.table.foreign_keys):
        return "nodes"
    if has_endpoints(table):
        has_other = any(has_node_option(other.table) and not has_endpoints(other.table) for other in inputs)
        return "nodes" if has_node_option(table) and not has_other else "edges"
    if (
        has_node_option(table)
        or _is_named_by_column(item, inputs)
        or (table.primary_key and table.foreign_keys)
    ):
        return "nodes"
    has_node_title = set(names.split_words(item.name)) & names.NODE_TABLE_WORDS
    has_id = names.find_known_names(table.column_names, names.ID_NAMES)
    return _PROBABLY_NODES if has_id or has_node_title or infer_label(table) else ""


def _can_be_endpoints(table: Table, columns: tuple[str, str]) -> bool:
    """Return False for dates, and for categories such as a lead's "source" and its 0/1 "target"."""
    if len(table.columns) == 2 or len(table) < _MIN_INFORMATIVE_ROWS:
        return True
    first, second = (KeyColumn(table, (name,)).ids for name in columns)
    if 0 < len(first) * len(second) <= _MIN_INFORMATIVE_ROWS and not first.compute_containment(second):
        return False
    is_standard_name = names.normalize_name(columns[0]) == "source"
    is_blank = not len(first) or not len(second)  # reported later, with the column's name
    return is_standard_name or is_blank or any(can_hold_ids(table, name) for name in columns)


def _is_named_by_column(item: InputTable, inputs: Sequence[InputTable]) -> bool:
    """Return whether the table has a unique key that another table names: "author_id" for "authors"."""
    table, entity_name = item.table, names.extract_entity_name(item.name)
    columns = [name for other in inputs if other is not item for name in other.table.column_names[:60]]
    references = map(names.extract_entity_name, filter(names.is_entity_key_name, columns))
    return any(names.is_same_entity(entity_name, reference) for reference in references) and any(
        len(table.get_text(name).values) == len(table)
        for name in filter(names.is_key_name, table.column_names[:30])
        if not (own := names.extract_entity_name(name)) or names.is_same_entity(own, entity_name)
    )


def _infer_role_from_values(
    item: InputTable, keys: Sequence[Key], is_only_table: bool, is_probably_nodes: bool, options: Options
) -> str:
    """Return "edges" if two columns refer to `keys`, or draw on the same values."""
    table = item.table
    choice = find_endpoints(table, keys, options) if len(table) and (keys or not is_probably_nodes) else None
    if choice is None or _is_id_and_quantity(choice.source, choice.target):
        return "nodes"
    pair, is_bare = (choice.source, choice.target), len(table.columns) == 2
    own_ids = [
        end for end in pair if is_own_key_name(item, end.name) or names.normalize_name(end.name) == "id"
    ]
    if any(end.is_unique or len(end.ids) == len(table) for end in own_ids):
        return "nodes"
    repeats = not any(end.is_unique for end in pair)
    # An age or a count is among the ids 1, 2, 3 by chance, but seldom covers most of them.
    covers_key = [any(end.ids.compute_similarity(key.ids) > 0.5 for key in end.matches) for end in pair]
    both_refer = all(
        covers
        or end.matches_sparse_key
        or end.evidence == Evidence.EXACT_NAME
        or (end.matches and end.has_key_name)
        for end, covers in zip(pair, covers_key, strict=True)
    )
    both_named = any(end.matches for end in pair) and all(end.has_key_name for end in pair)
    if (both_refer or both_named) and (repeats or is_bare) and choice.reason and not infer_label(table):
        return "edges"
    if is_probably_nodes:
        return "nodes"
    if set(names.split_words(item.name)) & names.EDGE_TABLE_WORDS and (is_only_table or choice.reason):
        return "edges"
    if sum(is_free_text(table, end.columns[0]) for end in pair) == 1:  # a text and its class
        return "nodes"
    if (covers_key[0] and pair[0].is_unique) or not (
        is_bare or any(can_hold_ids(table, end.columns[0]) for end in pair)
    ):
        return "nodes"
    is_edge_list = table.header == "none" and (len(table.columns) <= 3 or table.delimiter == " " or repeats)
    has_own_id = KeyColumn(table, (table.column_names[0],)).is_unique
    are_early = all(table.column_names.index(end.columns[0]) <= _MAX_ENDPOINT_INDEX for end in pair)
    is_supported = {
        "pair": are_early,
        "key names": not has_own_id,
        "values": are_early and not has_own_id and not choice.alternatives and _share_ids(*pair),
    }
    return (
        "edges" if is_edge_list or is_supported.get(choice.reason) or (is_bare and is_only_table) else "nodes"
    )


def _is_id_and_quantity(first: KeyColumn, second: KeyColumn) -> bool:
    """Return whether one column is named as an id, and the other is a quantity with an unrelated name."""
    unnamed = [end for end in (first, second) if not (end.has_key_name or names.is_role_name(end.name))]
    return (
        len(unnamed) == 1
        and any(names.is_id_name(end.name) for end in (first, second))
        and len(first.table.columns) > 2
        and (unnamed[0].ids.is_dense or bool(match_pattern(unnamed[0].ids.sample, r"-?\d*\.\d\d+").any()))
        and unnamed[0].evidence < Evidence.EXACT_NAME
        and (names.is_money_name(unnamed[0].name) or first.ids.compute_similarity(second.ids) < 0.8)
    )


def _share_ids(first: KeyColumn, second: KeyColumn) -> bool:
    """Return whether two columns overlap more than two counts, or two columns of months, would."""
    if len(first.table.columns) <= 3 and not first.ids.is_dense:
        return True
    is_named = any(names.is_role_name(end.name) or end.has_key_name for end in (first, second))
    is_large_overlap = not first.ids.is_dense or first.ids.compute_similarity(second.ids) > 0.8
    return is_named or (can_be_endpoint(first) and can_be_endpoint(second) and is_large_overlap)
