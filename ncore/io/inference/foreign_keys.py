"""Which table each endpoint refers to, and which columns of a node table are foreign keys.

Thresholds are judgement calls.
"""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, field, replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ncore.io import names
from ncore.io.factorize import find_indices
from ncore.io.inference.keys import Evidence, IdSet, Key, KeyColumn, can_hold_ids, score_key
from ncore.io.options import AmbiguityError, Options
from ncore.io.report import Report, format_examples
from ncore.io.schema import ForeignKey
from ncore.io.table import Table
from ncore.io.text import TextColumn, match_pattern

DEFAULT_KIND = "node"
_MIN_EXPECTED_LOOPS = 3  # where chance would give this many self-loops, it gives none one time in twenty
_MIN_ID_COUNT = 20  # with fewer ids, two columns of one kind may have none in common
_MIN_CONTAINMENT = 0.9  # of a node table's column in a key that it is not named after
_MIN_COVERAGE = 0.3  # of an unconnected table's ids by the column that is taken to refer to it
_TIE_RATIO = 0.8  # a second table whose coverage is this fraction of the best is as good a reading
_SCANNED_ROWS = 5000
_SENTINEL = r"(-1|-9+|0+|9{4,})([.,]0)?|0[0-]+0|unknown"


@dataclass(eq=False, kw_only=True)
class NodeKind(Key):
    """The ids of one kind of node. `table` is its name in the schema."""

    name: str
    is_subset: bool = False  # whether a kind column divides its table into several kinds
    is_named: bool = False  # whether `name` is the user's own
    database_name: str = ""  # by which a declared foreign key refers to its table


@dataclass
class ForeignKeyResolver:
    """Resolves columns to `kinds`, and adds a kind without a table for ids that no table has."""

    kinds: list[NodeKind]
    endpoint_names: Sequence[str]  # of every edge table
    options: Options
    report: Report
    connected_tables: set[str] = field(default_factory=set)
    assumed_kinds: dict[str, NodeKind] = field(default_factory=dict)  # by column name, for the other tables

    def resolve_endpoints(self, title: str, pair: tuple[KeyColumn, KeyColumn]) -> list[ForeignKey]:
        """Return the foreign keys of an edge table's source and target."""
        self._match_unnamed_tables(pair)
        is_declared = any(self._get_declared_kind_name(end) for end in pair)
        if pair[0].table.header == "none" and not is_declared and (keys := self._resolve_bipartite(pair)):
            return keys
        resolved: dict[KeyColumn, ForeignKey] = {}
        # The endpoint with the more specific name goes first, since the other may be of the same kind.
        for end in sorted(pair, key=lambda end: not names.is_entity_key_name(end.name)):
            resolved[end] = self._resolve_declared(end) or self._resolve_endpoint(title, pair, end, resolved)
        return [self._add_sentinels(resolved[end], end, is_endpoint=True) for end in pair]

    def infer_references(self, name: str, table: Table, columns: Collection[str]) -> list[ForeignKey]:
        """Return the declared foreign keys of table `name`, and those inferred among `columns`."""
        declared = [key.columns for key in table.foreign_keys if set(key.columns) & set(columns)]
        declared += [
            (column,) for column in columns if column in map(table.find_column, self.options.end_kinds)
        ]
        keys = list(
            filter(None, (self._resolve_declared(KeyColumn(table, each)) for each in dict.fromkeys(declared)))
        )
        for column in list(columns)[:60] if table.directed is None else ():
            is_free = all(column not in key.columns for key in keys)
            if (
                is_free
                and can_hold_ids(table, column)
                and (kind := self._find_referenced_kind(name, table, column))
            ):
                keys.append(self._make_key((column,), [kind]))
        self.connected_tables |= {name} if any(key.table != name for key in keys) else set()
        return [
            replace(self._add_sentinels(key, KeyColumn(table, key.columns)), directed=key.table == name)
            for key in keys
        ]

    def connect_isolated_tables(self, name: str, table: Table, columns: Collection[str]) -> list[ForeignKey]:
        """Return keys from id columns that name no table, such as "user_id", to unconnected tables."""
        keys = []
        for column in filter(names.is_id_name, columns):
            if not names.is_entity_key_name(column) or self._find_named_kinds(column):
                continue
            ids = _read_ids(table.get_text(column))
            covered = [
                kind
                for kind in self.kinds
                if kind.table and kind.ids.compute_containment(ids) >= _MIN_COVERAGE
            ]
            assumed = self.assumed_kinds.get(column)
            kinds = [kind for kind in covered if kind is assumed or kind.table not in self.connected_tables]
            if kind := _choose_by_coverage(
                table, column, ids, [kind for kind in kinds if kind.table != name]
            ):
                self.assumed_kinds[column] = kind
                keys.append(
                    self._add_sentinels(self._make_key((column,), [kind]), KeyColumn(table, (column,)))
                )
                message = (
                    f"{table.name}: assumed that {column!r} refers to {kind.table!r}, which has its values. "
                    "If that is wrong, give the column's kind of node (--end-kind)."
                )
                self.report.add("assumed", "foreign keys", 1, message, warning=True)
            elif possible := [kind.name for kind in covered if ids.compute_containment(kind.ids) == 1]:
                message = (
                    f"{table.name}: {column!r} gives no links, though all its values are ids of "
                    f"{format_examples(possible)}. If it refers to those, give its kind of node (--end-kind)."
                )
                self.report.add("ignored", "possible keys", len(ids) < len(table), message, warning=True)
        return keys

    def _find_referenced_kind(self, name: str, table: Table, column: str) -> NodeKind | None:
        head = table.get_head_text(column, _SCANNED_ROWS)
        ids, is_reference = _read_ids(head), names.is_reference_name(column)
        if len(ids) <= 2 and not (is_reference or names.is_entity_key_name(column)):
            return None
        scores = {}
        for kind in (kind for kind in self.kinds if kind.table):
            is_self = kind.table == name
            score = score_key(column, ids, kind)
            if score.evidence >= Evidence.ENTITY_NAME and (
                not is_self or is_reference or not kind.ids.is_dense
            ):
                is_accepted = score.containment > 0.5 or not kind.ids.is_dense
            else:
                is_distinctive = score.evidence == Evidence.SPARSE_OVERLAP
                is_accepted = (
                    is_distinctive
                    and score.containment >= _MIN_CONTAINMENT
                    and not names.is_money_name(column)
                )
            if is_accepted and not (
                is_self and _is_copy(head, table.get_head_text(kind.columns[0], _SCANNED_ROWS))
            ):
                scores[kind] = score
        if scores:
            best_kinds = [kind for kind, score in scores.items() if score == max(scores.values())]
            return _choose_by_coverage(table, column, ids, best_kinds, min_containment=0)
        kinds = [kind for kind in self.kinds if kind.table] if is_reference else []
        own_kinds = [kind for kind in kinds if kind.table == name and names.is_hierarchy_name(column)]
        return _choose_by_coverage(table, column, ids, own_kinds) or _choose_by_coverage(
            table, column, ids, kinds
        )

    def _make_key(self, columns: tuple[str, ...], kinds: Sequence[NodeKind]) -> ForeignKey:
        tables = list(dict.fromkeys(kind.table or kind.name for kind in kinds))
        self.connected_tables.update(tables)
        kind_names = tuple(kind.name for kind in kinds) if any(kind.is_subset for kind in kinds) else ()
        return ForeignKey(columns, tables[0], other_tables=tuple(tables[1:]), kinds=kind_names)

    def _make_implicit_key(self, column: KeyColumn, name: str, kind: NodeKind | None = None) -> ForeignKey:
        """Return a key to `kind`, or to the kind called `name`, which is created if there is none."""
        kind = kind or next((kind for kind in self.kinds if kind.name == name), None)
        if kind is None:
            self.kinds.append(kind := NodeKind(column.all_ids, "", {name}, name=name))
        elif not kind.table:
            kind.ids = IdSet(pc.unique(pa.concat_arrays([kind.ids.values, column.all_ids.values])))
        return self._make_key(column.columns, [kind])

    def _add_sentinels(self, key: ForeignKey, column: KeyColumn, *, is_endpoint: bool = False) -> ForeignKey:
        """Return `key` with the values, such as -1, that the referenced table lacks and that mean no row."""
        kinds = [kind for kind in self.kinds if kind.table in (key.table, *key.other_tables)]
        text = column.text
        is_sentinel = (
            match_pattern(text.values, _SENTINEL)
            if kinds and not key.referenced_columns
            else np.array([], bool)
        )
        sentinels = []
        for index in np.flatnonzero(is_sentinel):
            value = text.values[index : index + 1]
            if any(IdSet(value).compute_containment(kind.ids) for kind in kinds):
                continue
            # An endpoint 0 is more likely one more node, or a sign of ids that are off by one.
            integers, key_integers = column.all_ids.integers, kinds[0].ids.integers
            is_shifted = (
                integers is not None and key_integers is not None and integers.max() < key_integers.max()
            )
            if not (is_endpoint and value[0].as_py() == "0" and (is_shifted or text.counts[index] < 2)):
                sentinels.append(value[0].as_py())
        message = (
            f"{column.table.name}: {format_examples(sentinels)} in {column.name!r} is not an id in "
            f"{key.table!r}, and was taken to mean no link."
        )
        self.report.add("assumed", "sentinel keys", len(sentinels), message, warning=True)
        return replace(key, null_values=tuple(sentinels))

    def _find_named_kinds(self, column_name: str) -> list[NodeKind]:
        exact = [kind for kind in self.kinds if names.extract_entity_name(column_name) in kind.entity_names]
        return exact or [kind for kind in self.kinds if kind.is_named_by(column_name)]

    def _get_declared_kind_name(self, column: KeyColumn) -> str | None:
        kinds = {column.table.find_column(name): kind for name, kind in self.options.end_kinds.items()}
        return kinds.get(column.name)

    def _resolve_declared(self, column: KeyColumn) -> ForeignKey | None:
        """Return the key that the option `end_kinds` or the database declares, if any."""
        if name := self._get_declared_kind_name(column):
            same_name = [
                kind for kind in self.kinds if names.normalize_name(kind.name) == names.normalize_name(name)
            ]
            return self._make_implicit_key(
                column, name, next(iter(same_name or self._find_named_kinds(name)), None)
            )
        for key in (key for key in column.table.foreign_keys if key.columns == column.columns):
            for kind in (kind for kind in self.kinds if kind.database_name == key.table):
                if set(key.referenced_columns) != set(kind.columns):
                    return replace(
                        self._make_key(key.columns, [kind]),
                        kinds=(),
                        referenced_columns=key.referenced_columns,
                    )
                columns = tuple(key.columns[key.referenced_columns.index(name)] for name in kind.columns)
                return replace(self._make_key(columns, [kind]), kinds=())
        return None

    def _match_unnamed_tables(self, pair: Sequence[KeyColumn]) -> None:
        """Name a table that no endpoint names after the unmatched endpoint whose ids are most similar."""
        listed_kinds = [kind for kind in self.kinds if kind.table]
        for kind in (kind for kind in listed_kinds if not any(map(kind.is_named_by, self.endpoint_names))):
            unmatched = [
                end
                for end in pair
                if names.is_entity_key_name(end.name) and not self._find_named_kinds(end.name)
            ]
            end = max(unmatched, key=lambda end: end.all_ids.compute_similarity(kind.ids), default=None)
            if end and score_key(end.name, end.all_ids, kind).evidence:
                similarities = {other: end.all_ids.compute_similarity(other.ids) for other in listed_kinds}
                if all(
                    similarities[other] < similarities[kind] for other in listed_kinds if other is not kind
                ):
                    kind.entity_names.add(entity_name := names.extract_entity_name(end.name))
                    kind.name = kind.name if kind.is_named or kind.is_subset else entity_name

    def _resolve_bipartite(self, pair: tuple[KeyColumn, KeyColumn]) -> list[ForeignKey] | None:
        """Return keys to two kinds, such as users and items, if the values of unnamed columns show two."""
        table, (first, second) = pair[0].table, (end.all_ids for end in pair)
        prefixes = [_find_prefix(ids) for ids in (first, second)]
        smaller, larger = sorted(map(len, (first, second)))
        if smaller + larger < _MIN_ID_COUNT and prefixes[0] == prefixes[1]:
            return None
        repeats = larger < len(table) / 1.2
        overlap = first.compute_containment(second) or second.compute_containment(first)
        if overlap:  # each column numbers its own nodes from the start, so some rows have one number twice
            are_counters = _is_counter(first) and _is_counter(second) and larger > 1.25 * smaller
            if not (repeats and are_counters and _count_loops(*pair)[0]):
                return None
        elif not repeats and (prefixes[0] == prefixes[1] or None in prefixes):
            return None
        kinds: dict[KeyColumn, NodeKind] = {}
        options = [
            (end, kind) for end in pair for kind in self.kinds if score_key("", end.all_ids, kind).evidence
        ]
        for end, kind in sorted(
            options, key=lambda option: -option[0].all_ids.compute_similarity(option[1].ids)
        ):
            if not (overlap and kind in kinds.values()):
                kinds.setdefault(end, kind)
        if len(kinds) == 2 and not overlap:
            return None  # the node tables resolve both
        taken = {kind.name for kind in self.kinds}
        if not all(prefixes) or prefixes[0] == prefixes[1] or taken & set(prefixes):
            prefixes = [names.make_unique_name(end.name, taken) for end in pair]
        numbers = [table.column_names.index(end.name) + 1 for end in pair]
        one_kind = next((kind.name for kind in kinds.values()), DEFAULT_KIND)
        message = (
            f"{table.name}: took columns {numbers[0]} and {numbers[1]} for two kinds of node, since "
            f"{'each numbers its own nodes from the start' if overlap else 'they have no id in common'}. "
            "If they are one kind, say so "
            f"(--end-kind {numbers[0]}={one_kind} --end-kind {numbers[1]}={one_kind})."
        )
        self.report.add("assumed", "kinds", 1, message, warning=bool(overlap))
        return [
            self._make_implicit_key(end, name or "", kinds.get(end))
            for end, name in zip(pair, prefixes, strict=True)
        ]

    def _resolve_endpoint(
        self,
        title: str,
        pair: tuple[KeyColumn, KeyColumn],
        end: KeyColumn,
        resolved: dict[KeyColumn, ForeignKey],
    ) -> ForeignKey:
        listed_kinds = [kind for kind in self.kinds if kind.table]
        if kind_column := _find_kind_column(end, listed_kinds):
            return replace(self._make_key(end.columns, listed_kinds), kinds=(), kind_column=kind_column)
        other_end, entity_name = pair[end is pair[0]], names.extract_entity_name(end.name)
        scores = {kind: score_key(end.name, end.all_ids, kind) for kind in self.kinds}
        containing = [kind for kind, score in scores.items() if score.containment]
        named = [kind for kind in containing if scores[kind].evidence == Evidence.EXACT_NAME and entity_name]
        named = named if len(named) == 1 else self._find_named_kinds(end.name)
        if named and (not containing or named[0] in containing or not named[0].table):
            return self._make_implicit_key(end, entity_name, named[0])
        if self._is_new_kind(end, other_end, containing):
            return self._make_implicit_key(end, entity_name)
        other = resolved.get(other_end)
        other_names = (other.kinds or (other.table, *other.other_tables)) if other else ()
        other_kinds = [
            kind
            for kind in self.kinds
            if (kind.name if other and other.kinds else kind.table or kind.name) in other_names
        ]
        kinds = containing or other_kinds
        if (shared_id := _find_shared_id(kinds, end.all_ids.values)) is not None:
            complete = [kind for kind in kinds if scores[kind].containment == 1]
            in_title = [
                kind for word in names.split_words(title) for kind in complete if kind.is_named_by(word)
            ]
            readings = (
                complete,
                [in_title[0 if end is pair[0] else -1]] if len(in_title) > 1 else [],
                [
                    kind
                    for kind in complete
                    if other_kinds == [kind] and names.extract_entity_name(other_end.name)
                ],
                [kind for kind in complete if end.all_ids.compute_similarity(kind.ids) > 0.7],
            )
            if not (reading := next((reading for reading in readings if len(reading) == 1), None)):
                raise _make_ambiguity_error(end.table, end.name, f"the id {shared_id!r}", kinds)
            kinds = reading
        kinds = kinds or listed_kinds or self._find_named_kinds(DEFAULT_KIND)
        if len(kinds) <= 1 and not any(kind.table for kind in kinds):
            return self._make_implicit_key(end, entity_name or DEFAULT_KIND, next(iter(kinds), None))
        # New files may link other kinds of the same table, so refer to all of it if its ids are distinct.
        key = self._make_key(end.columns, kinds)
        siblings = [kind for kind in listed_kinds if kind.table in (key.table, *key.other_tables)]
        return replace(key, kinds=()) if _find_shared_id(siblings, None) is None else key

    def _is_new_kind(self, end: KeyColumn, other_end: KeyColumn, containing: Sequence[NodeKind]) -> bool:
        """Return whether an endpoint that names no known kind is a kind without a table."""
        ids, other_ids, entity_name = end.all_ids, other_end.all_ids, names.extract_entity_name(end.name)
        if not entity_name or entity_name == names.extract_entity_name(other_end.name):
            return False
        if not containing:
            are_disjoint = len(ids) + len(other_ids) >= _MIN_ID_COUNT and not ids.compute_containment(
                other_ids
            )
            return names.is_entity_key_name(end.name) or are_disjoint
        if not names.is_entity_key_name(end.name) or not all(kind.ids.is_dense for kind in containing):
            return False
        # Small integers match by chance, so look for signs that both columns number the same things.
        best = max(containing, key=lambda kind: ids.compute_similarity(kind.ids))
        if ids.compute_containment(best.ids) < 1 or ids.integers is None or best.ids.integers is None:
            return True
        if (
            best.table
            and other_ids.compute_containment(best.ids) == 1
            and not ids.compute_containment(other_ids)
        ):
            return False  # one table numbers both, and no id is at both ends
        loop_count, expected_loop_count = _count_loops(end, other_end)
        is_uncertain = not loop_count and entity_name not in names.COMMON_ENTITIES
        spans_key = ids.integers.max() >= 0.9 * best.ids.integers.max()
        is_same_kind = is_uncertain and (expected_loop_count >= _MIN_EXPECTED_LOOPS or spans_key)
        example = ids.values[0].as_py()
        message = (
            f"{end.table.name}: assumed that {entity_name} {example} in {end.name!r} "
            f"{'is' if is_same_kind else 'is not'} {best.name} {example}. "
            "If that is wrong, give the column's kind of node (--end-kind)."
        )
        self.report.add("assumed", "kinds", 1, message, warning=is_uncertain)
        return not is_same_kind


def _read_ids(text: TextColumn) -> IdSet:
    """Return the values of a possible foreign key, without those that may mean no row."""
    values = text.mask_tokens().values
    return IdSet(values.filter(~match_pattern(values, _SENTINEL)))


def _is_copy(first: TextColumn, second: TextColumn) -> bool:
    return bool(
        (first.expand_to_rows(find_indices(first.values, second.values), -2) == second.codes).mean() > 0.5
    )


def _choose_by_coverage(
    table: Table,
    column: str,
    ids: IdSet,
    kinds: Sequence[NodeKind],
    min_containment: float = _MIN_CONTAINMENT,
) -> NodeKind | None:
    """Return the kind that contains `ids` and has the fewest others, or raise if two are as good."""
    coverage = {
        kind: kind.ids.compute_containment(ids) if len(kinds) > 1 else 1.0
        for kind in kinds
        if ids.compute_containment(kind.ids) >= min_containment
    }
    best = [kind for kind, value in coverage.items() if value >= _TIE_RATIO * max(coverage.values())]
    if len(best) > 1:
        raise _make_ambiguity_error(table, column, "an id", best)
    return next(iter(best), None)


def _make_ambiguity_error(
    table: Table, column: str, subject: str, kinds: Sequence[NodeKind]
) -> AmbiguityError:
    return AmbiguityError(
        f"{table.name}: {subject} in {column!r} could be a node of several kinds "
        f"({format_examples(kind.name for kind in kinds)}). Name the column after its kind, as in "
        f"'{kinds[0].name}_id', or give its kind (--end-kind).",
        {f"{column} refers to {kind.name}": {"end_kinds": {column: kind.name}} for kind in kinds},
    )


def _find_kind_column(end: KeyColumn, kinds: Sequence[NodeKind]) -> str | None:
    """Return a column such as "source_type" whose values all name one of `kinds`."""
    stem = "".join(word for word in names.split_words(end.name) if word != "id")
    entity_names = {name for kind in kinds for name in kind.entity_names}
    for name in names.find_known_names(end.table.column_names, [f"{stem}type", f"{stem}kind"]):
        text = end.table.get_text(name)
        values = set(map(names.extract_entity_name, text.values[:100].to_pylist()))
        if values and values <= entity_names and text.codes.min() >= 0:
            return name
    return None


def _find_prefix(ids: IdSet) -> str | None:
    """Return "user" for "user_7" and "user_12", or None unless the ids differ only in a final number."""
    stems = pc.unique(pc.utf8_rtrim(ids.sample, "0123456789"))
    return " ".join(names.split_words(stems[0].as_py())) if len(stems) == 1 < len(ids) else None


def _is_counter(ids: IdSet) -> bool:
    """Return whether `ids` are most of the integers from 0 or 1 to their maximum."""
    return ids.integers is not None and 0 <= ids.integers.min() <= 2 and len(ids) > 0.8 * ids.integers.max()


def _count_loops(first: KeyColumn, second: KeyColumn) -> tuple[int, float]:
    """Return the number of rows with one value at both ends, and the number expected by chance.

    Two kinds that are numbered alike give such rows. Edges within one kind seldom do.
    """
    indices = find_indices(first.text.values, second.text.values)
    expected = first.text.counts[indices >= 0] @ second.text.counts[indices[indices >= 0]] / len(first.table)
    return int((first.text.expand_to_rows(indices, -2) == second.text.codes).sum()), float(expected)


def _find_shared_id(kinds: Sequence[NodeKind], among: pa.Array | None) -> str | None:
    """Return an id that two of `kinds` have, and that is in `among` if that is given."""
    if len(kinds) < 2:
        return None
    values = pa.concat_arrays([kind.ids.values for kind in kinds])
    counts = pc.value_counts(values if among is None else values.filter(pc.is_in(values, among)))
    shared = counts.field("values").filter(pc.greater(counts.field("counts"), 1))
    return shared[0].as_py() if len(shared) else None
