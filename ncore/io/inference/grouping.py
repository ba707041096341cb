"""Which input tables are parts of one table, and whether their first rows are headers."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from itertools import filterfalse

from ncore.io import names
from ncore.io.features.labels import find_label_column
from ncore.io.inference.keys import Key, KeyColumn
from ncore.io.inference.table_roles import have_same_columns
from ncore.io.inputs import InputTable
from ncore.io.options import Options
from ncore.io.parsing.dates import is_month_name
from ncore.io.report import Report
from ncore.io.rows import are_identical
from ncore.io.text import cast_to_text

_MIN_JOIN_SIMILARITY = 0.9  # of two sets of small integer ids; a judgement call


def resolve_headers(
    nodes: Sequence[InputTable], edges: Sequence[InputTable]
) -> tuple[list[InputTable], list[InputTable]]:
    """Return the tables with a guessed header made a data row, where another table has its cells as ids."""

    def occurs_in(value: str, inputs: Sequence[InputTable], column_count: int) -> bool:
        columns = (column for item in inputs for column in list(item.table.columns.values())[:column_count])
        return any(cast_to_text(column).index(value).as_py() >= 0 for column in columns)

    def demote_if(item: InputTable, is_id: Callable[[str], bool], column_count: int) -> InputTable:
        is_data = item.table.header == "guessed" and any(map(is_id, item.table.column_names[:column_count]))
        return replace(item, table=item.table.demote_header()) if is_data else item

    def is_endpoint(value: str) -> bool:
        in_header = any(
            item.table.header == "guessed" and value in item.table.column_names[:2] for item in edges
        )
        return occurs_in(value, edges, 2) or (in_header and not names.is_entity_key_name(value))

    nodes = [demote_if(item, is_endpoint, 1) for item in nodes]
    return nodes, [demote_if(item, lambda value: occurs_in(value, nodes, 3), 2) for item in edges]


def group_edge_tables(edges: Sequence[InputTable]) -> list[list[InputTable]]:
    """Group tables with the same columns, unless they are named after different things."""

    def is_same_table(item: InputTable, first: InputTable) -> bool:
        if (
            not have_same_columns(item.table, first.table)
            or item.table.foreign_keys != first.table.foreign_keys
        ):
            return False
        if item.is_named or first.is_named:
            return item.name == first.name
        own, other = (
            set(filterfalse(is_month_name, names.strip_partition_words(each.name))) for each in (item, first)
        )
        return not (own and other) or bool(own & other) or are_identical(item.table, first.table)

    return _group_items(edges, is_same_table)


def group_node_tables(
    keys: Mapping[InputTable, Key | None], endpoint_names: Sequence[str], options: Options, report: Report
) -> list[list[InputTable]]:
    """Group tables that hold more rows, or more columns, of the same nodes. `keys` has their primary keys."""
    other_id_columns = {
        item: [
            name
            for name in item.table.column_names[:60]
            if names.is_id_name(name) and (not key or name not in key.columns)
        ]
        for item, key in keys.items()
    }
    column_names = [*endpoint_names, *(name for columns in other_id_columns.values() for name in columns)]
    referenced_entities = set(map(names.extract_entity_name, column_names)) - {""}

    def is_same_table(first: InputTable, second: InputTable) -> bool:
        pair = first, second
        if first.is_named or second.is_named:
            return first.name == second.name
        if all(item.table.primary_key for item in pair):  # a database's tables are distinct
            return first.table.key == second.table.key or have_same_columns(first.table, second.table) > bool(
                first.source_table
            )
        key_entities = [get_key_entity(item, keys[item]) for item in pair]
        if all(key_entities):
            return key_entities[0] == key_entities[1]
        entities = [
            key_entity or get_title_entity([item])
            for key_entity, item in zip(key_entities, pair, strict=True)
        ]
        is_referenced = [
            any(names.is_same_entity(entity, name) for name in referenced_entities) for entity in entities
        ]
        if all(is_referenced):
            return names.is_same_entity(*entities)
        labels = [find_label_column(item.table, None, options) for item in pair]
        if have_same_columns(first.table, second.table, labels[0] or labels[1]):
            return True
        first_key, second_key = keys[first], keys[second]
        if not first_key or not second_key:
            return False
        if not first_key.ids.is_dense:
            return (
                max(
                    first_key.ids.compute_containment(second_key.ids),
                    second_key.ids.compute_containment(first_key.ids),
                )
                > 0.5
            )
        # Two kinds may each be numbered from 1, so an overlap alone does not show that they are one.
        has_reference = any(
            KeyColumn(item.table, (name,), [key]).matches
            for item, key in ((first, second_key), (second, first_key))
            for name in other_id_columns[item]
        )
        if len(set(map(names.extract_entity_name, endpoint_names)) - {""}) > 1:
            return False
        if any(label and len(item.table.columns) == 2 for item, label in zip(pair, labels, strict=True)):
            return not (
                has_reference and any(is_referenced) and all(entities)
            )  # a table of labels is no kind
        similarity = first_key.ids.compute_similarity(second_key.ids)
        if (
            not all(entities)
            or set(entities[0].split()) >= set(entities[1].split())
            or set(entities[0].split()) <= set(entities[1].split())
        ):
            return similarity > _MIN_JOIN_SIMILARITY and not (has_reference and any(is_referenced))
        message = (
            f"{first.table.name} and {second.table.name} have the same ids, and were taken for the "
            "same nodes. "
            "If they are different things, name them (--nodes KIND=FILE)."
        )
        is_joined = similarity == 1 and not has_reference
        report.add("assumed", "joined by number", is_joined, message, warning=True)
        return is_joined

    return _group_items(list(keys), is_same_table)


def get_key_entity(item: InputTable, key: Key | None) -> str:
    """Return the entity that the primary key is named after, or ""."""
    return names.extract_entity_name(key.columns[-1]) if key and item.table.header != "none" else ""


def get_title_entity(group: Sequence[InputTable]) -> str:
    """Return the entity that the tables are named after, or ""."""
    return names.extract_entity_name(get_common_name(group))


def get_common_name(group: Sequence[InputTable]) -> str:
    """Return the words that the names of a table's parts have in common."""
    if group[0].is_named:
        return group[0].name
    titles = [names.strip_partition_words(item.name) for item in group]
    return " ".join(word for word in titles[0] if all(word in title for title in titles))


def _group_items[T](items: Sequence[T], is_same: Callable[[T, T], bool]) -> list[list[T]]:
    groups: list[list[T]] = []
    for item in items:
        if group := next((group for group in groups if is_same(item, group[0])), None):
            group.append(item)
        else:
            groups.append([item])
    return groups
