"""Primary keys: candidates, composite keys, and the choice among them. Thresholds are judgement calls."""

from collections.abc import Collection, Sequence
from dataclasses import replace
from itertools import combinations

import numpy as np

from ncore.io import names
from ncore.io.inference.keys import Evidence, IdSet, Key, KeyColumn, can_hold_ids, score_key
from ncore.io.inputs import InputTable
from ncore.io.options import AmbiguityError, Options
from ncore.io.parsing.dates import infer_date_type
from ncore.io.parsing.lists import count_word_gaps
from ncore.io.rows import count_distinct_rows, get_key_text, list_value_columns
from ncore.io.table import DeclaredForeignKey, Table
from ncore.io.text import match_pattern

_HEAD_ROWS = 2000
_SAMPLED_ROWS = 10_000
_MAX_CANDIDATES = 6
_MIN_UNIQUENESS = 0.8  # of a candidate, in the first rows
_MIN_FIRST_COLUMN_UNIQUENESS = 0.3
_MIN_KEY_UNIQUENESS = (
    0.9  # below this, repeats are not stray duplicates: the column identifies something else
)
_MIN_PROSE_WORD_GAPS = 3  # in an average cell; such a column is a text feature, not a list of names
_CONTAINMENT_TOLERANCE = 0.8  # a better name outranks containment down to this fraction of the best


def make_key(item: InputTable, columns: tuple[str, ...]) -> Key:
    table, text = item.table, get_key_text(item.table, columns)
    titles = [" ".join(names.strip_partition_words(item.name)), *columns[-1:] * (table.header != "none")]
    entity_names = set(map(names.extract_entity_name, titles)) - {""}
    return Key(IdSet(text.values), table.name, entity_names, columns, len(text.values) / max(len(table), 1))


def list_key_candidates(item: InputTable, options: Options) -> list[Key]:
    """Return the keys that could be the table's primary key, with the likeliest names first."""
    table = item.table
    if given := table.find_first_column(options.id):
        return [make_key(item, (given,))]
    if table.primary_key:
        return [make_key(item, table.primary_key)]
    claimed = {table.find_column(name) for name in (options.label, *options.end_kinds) if name}
    columns = [name for name in table.columns if name not in claimed]
    candidates = names.find_known_names(columns, names.ID_NAMES)
    if table.directed is not None:  # a graph file has one id column
        return [make_key(item, (name,)) for name in candidates[:1]]

    def is_candidate(name: str) -> bool:
        if is_own_key_name(item, name):
            return True
        head = table.get_head_text(name, _HEAD_ROWS) if can_hold_ids(table, name) else None
        min_uniqueness = _MIN_FIRST_COLUMN_UNIQUENESS if name == columns[0] else _MIN_UNIQUENESS
        return head is not None and len(head.values) > min_uniqueness * len(head.codes)

    scanned = dict.fromkeys([*filter(names.is_identifier_name, columns[:200]), *columns[:30]])
    candidates += [name for name in scanned if name not in candidates and is_candidate(name)]
    return [make_key(item, (name,)) for name in candidates[:_MAX_CANDIDATES]]


def is_own_key_name(item: InputTable, column: str) -> bool:
    """Return whether `column` is named as the id of the table's own rows, as "order_id" is in "orders"."""
    title = names.extract_entity_name(" ".join(names.strip_partition_words(item.name)))
    is_id = names.is_id_name(column) and not names.is_role_name(column)
    return is_id and names.is_same_entity(names.extract_entity_name(column), title)


def declare_composite_keys(inputs: Sequence[InputTable], options: Options) -> list[InputTable]:
    """Return `inputs` with each composite key declared as a database would declare it.

    A composite key is a set of id columns that is unique in a node table and that another table has too.
    """
    inputs = list(inputs)
    for index in range(len(inputs)):
        item, table = inputs[index], inputs[index].table
        columns = list(filter(names.is_identifier_name, table.column_names[:30]))[:_MAX_CANDIDATES]
        is_node_table = item.role == "nodes" or any(is_own_key_name(item, name) for name in columns)
        if len(columns) < 2 or item.role == "edges" or not is_node_table or table.primary_key or options.id:
            continue
        if any(len(table.get_text(name).values) > _MIN_KEY_UNIQUENESS * len(table) for name in columns):
            continue
        for key in (*combinations(columns, 2), *combinations(columns, 3)):
            others = [
                other_index
                for other_index, other in enumerate(inputs)
                if all(map(other.table.find_column, key))
                and other.table.columns.keys() != table.columns.keys()
            ]
            if others and count_distinct_rows(table, key) == count_distinct_rows(table, table.column_names):
                inputs[index] = replace(
                    item, table=replace(table, primary_key=key, key=table.key or item.name)
                )
                for other_index in others:
                    other = inputs[other_index].table
                    reference = DeclaredForeignKey(
                        tuple(map(other.require_column, key)), table.key or item.name, key
                    )
                    other = replace(other, foreign_keys=(*other.foreign_keys, reference))
                    inputs[other_index] = replace(inputs[other_index], table=other)
                break
    return inputs


def choose_primary_key(
    item: InputTable,
    candidates: Sequence[Key],
    other_keys: Sequence[Key],
    other_column_names: Collection[str],
    endpoints: Sequence[KeyColumn],
    options: Options,
) -> Key | None:
    """Return the candidate that `endpoints` refer to, or else the best named one.

    `other_keys` are the candidates of the other node tables, and `other_column_names` their columns.
    """
    table = item.table
    if table.primary_key or table.find_first_column(options.id) or table.directed is not None:
        return next(iter(candidates), None)

    def rank_name(key: Key) -> tuple[bool, ...]:
        name = key.columns[0]
        is_generic = names.normalize_name(name) in names.ID_NAMES
        is_first = name == table.column_names[0]
        return is_generic, is_own_key_name(item, name), names.is_identifier_name(name), is_first

    has_own_key = any(any(rank_name(key)[:2]) for key in candidates)
    candidates = [
        key
        for key in candidates
        if any(rank_name(key)[:2])
        or not ((has_own_key or key.uniqueness < _MIN_KEY_UNIQUENESS) and _is_foreign_key(key, other_keys))
    ]
    if len(candidates) == 1 and rank_name(candidates[0])[0] and candidates[0].uniqueness == 1:
        return candidates[0]
    # Endpoints that are named after other tables say nothing about this one.
    endpoints = [
        end for end in endpoints if any(key.is_named_by(end.name) for key in candidates)
    ] or endpoints
    scores = {key: [score_key(end.name, end.all_ids, key) for end in endpoints] for key in candidates}
    containments = {key: sum(score.containment for score in scores[key]) for key in candidates}
    if not (best_containment := max(containments.values(), default=0)):
        is_shared = table.column_names[0] in other_column_names and any(
            key.uniqueness == 1 for key in candidates[:1]
        )
        return _choose_unreferenced_key(item, candidates, bool(endpoints) or is_shared, options)
    ranks = {
        key: (
            max(Evidence.SPARSE_OVERLAP, *(score.evidence for score in scores[key])),
            all(score.is_complete for score in scores[key]),
            containments[key] >= _CONTAINMENT_TOLERANCE * best_containment,
            rank_name(key),
            key.uniqueness,
        )
        for key in candidates
    }
    best, *rivals = (key for key in candidates if ranks[key] == max(ranks.values()))
    for rival in (key for key in rivals if ranks[best][1] and not key.ids.values.equals(best.ids.values)):
        raise AmbiguityError(
            f"{table.name}: both {best.columns[0]!r} and {rival.columns[0]!r} contain every id in the links. "
            "Name the id column (--id).",
            {f"The primary key is {key.columns[0]}": {"id": key.columns} for key in (best, *rivals)},
        )
    return best


def _is_foreign_key(key: Key, other_keys: Sequence[Key]) -> bool:
    scores = (score_key(key.columns[0], key.ids, other) for other in other_keys if other.uniqueness == 1)
    return any(score.evidence >= Evidence.ENTITY_NAME for score in scores)


def _choose_unreferenced_key(
    item: InputTable, candidates: Sequence[Key], prefers_first_column: bool, options: Options
) -> Key | None:
    table = item.table
    for key in sorted(candidates, key=lambda key: key.uniqueness < _MIN_KEY_UNIQUENESS):
        name = key.columns[0]
        is_text = not match_pattern(key.ids.sample, r"[-+\d.,/: ]+").all()
        if names.is_identifier_name(name) or (
            name == table.column_names[0]
            and (prefers_first_column or (is_text and not is_free_text(table, name)))
        ):
            return None if _is_event_table(item, key, options) else key
    return None


def is_free_text(table: Table, name: str) -> bool:
    """Return whether the column `name` holds sentences that seldom repeat."""
    head = table.get_head_text(name, _HEAD_ROWS)
    is_unique = len(head.values) > _MIN_KEY_UNIQUENESS * np.count_nonzero(head.codes >= 0)
    return bool(is_unique) and count_word_gaps(head) >= _MIN_PROSE_WORD_GAPS


def _is_event_table(item: InputTable, key: Key, options: Options) -> bool:
    """Return whether the table has dated rows, and several different ones for each value of `key`."""
    table = item.table
    return (
        key.uniqueness < _MIN_KEY_UNIQUENESS
        and not is_own_key_name(item, key.columns[0])
        and any(infer_date_type(table, name, options) for name in table.column_names[:30])
        and not _identifies_rows(table, key.columns[0], list_value_columns(table))
    )


def _identifies_rows(table: Table, name: str, columns: Sequence[str]) -> bool:
    """Return whether nearly every value of `name` has one combination of `columns`, judged on samples."""

    def compute_uniqueness(rows: np.ndarray) -> float:
        sample = Table("", {column: table.columns[column].take(rows) for column in {name, *columns}}, rows)
        return len(sample.get_text(name).values) / max(count_distinct_rows(sample, columns), 1)

    if compute_uniqueness(np.arange(min(len(table), _HEAD_ROWS))) < 0.5:  # without reading the whole column
        return False
    text = table.get_text(name)
    step = len(table) // _SAMPLED_ROWS + 1
    return (
        len(text.values) == len(table)
        or compute_uniqueness(np.flatnonzero(text.codes % step == 0)[: 2 * _SAMPLED_ROWS])
        > _MIN_KEY_UNIQUENESS
    )


def infer_edge_key(item: InputTable, table: Table, endpoint_columns: Sequence[str]) -> tuple[str, ...]:
    """Return the column that identifies the edges in `table`, of which `item` is the first part, or ()."""
    for name in table.column_names[:30] if table.directed is None and not table.primary_key else ():
        if name in endpoint_columns or not names.is_id_name(name) or names.is_role_name(name):
            continue
        # Copies of a row may differ under the table's own id. Under another name they must be identical.
        is_own = is_own_key_name(item, name) or not names.extract_entity_name(name)
        is_own |= name == table.column_names[0] and KeyColumn(item.table, (name,)).is_unique
        columns = [name, *endpoint_columns] if is_own else list_value_columns(table)
        if _identifies_rows(table, name, columns):
            return (name,)
    return table.primary_key
