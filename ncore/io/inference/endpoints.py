"""Which two columns of an edge table are its endpoints. Thresholds are judgement calls."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import combinations

import numpy as np

from ncore.core.errors import InputError
from ncore.io import names
from ncore.io.inference.keys import Evidence, Key, KeyColumn, can_hold_ids
from ncore.io.options import AmbiguityError, Options
from ncore.io.report import Report, format_examples
from ncore.io.table import Table

_MAX_CANDIDATES = 12
_MAX_CATEGORY_SIZE = 30  # distinct values up to which a column may be a category rather than ids
_MIN_DENSE_SIMILARITY, _MIN_SPARSE_SIMILARITY = 0.3, 0.02  # of two columns that draw on the same ids
_MIN_DOMAIN_SIMILARITY = 0.8  # of two columns that have nearly the same ids
_MAX_OFFERED_COLUMNS = 4  # as endpoints in an AmbiguityError, which gives six pairs
_MAX_BLANK_FRACTION = 0.25  # of the rows; with more, the column is probably not an endpoint

type _Rule = tuple[str, Callable[[KeyColumn, KeyColumn], int]]


@dataclass(frozen=True)
class EndpointChoice:
    source: KeyColumn
    target: KeyColumn
    reason: str  # the rule that supports the choice; empty if none does
    alternatives: tuple[str, ...] = ()  # columns that scored as well


def can_be_endpoint(column: KeyColumn) -> bool:
    """Return whether the column matches a key, is named like one, or has many repeating values."""
    has_many_repeats = len(column.ids) > _MAX_CATEGORY_SIZE and not column.is_unique
    is_named = names.is_entity_key_name(column.name) or names.is_role_name(column.name)
    return bool(column.matches) or has_many_repeats or is_named


def infer_endpoints(table: Table, keys: Sequence[Key], options: Options, report: Report) -> EndpointChoice:
    """Return the endpoints of a table that must hold edges, or raise if nothing supports a choice."""
    choice = find_endpoints(table, keys, options)
    if choice is None:
        raise InputError(f"{table.name} has one column, but an edge needs a source and a target.")
    columns = [choice.source.name, choice.target.name, *choice.alternatives]
    if not choice.reason:
        raise AmbiguityError(
            f"{table.name}: nothing shows which two of its columns "
            f"({format_examples(columns if choice.alternatives else table.columns, 8)}) are the ends of a "
            "link. Name the source and the target (--source, --target).",
            {
                f"From {source} to {target}": {"source": [source], "target": [target]}
                for source, target in combinations(columns[:_MAX_OFFERED_COLUMNS], 2)
            },
        )
    blank_rows = max((np.flatnonzero(end.text.codes < 0) for end in (choice.source, choice.target)), key=len)
    is_confirmed = (options.source or options.target) and len(blank_rows) < len(table)
    if (
        len(blank_rows) > _MAX_BLANK_FRACTION * len(table)
        and not is_confirmed
        and choice.reason != "declared"
    ):
        side = int(choice.target.text.codes[blank_rows[0]] < 0)
        raise InputError(
            f"{table.format_location(blank_rows)}: the {('source', 'target')[side]} ({columns[side]!r}) is "
            "blank in over a quarter of the rows. Name the columns (--source, --target) to choose others, or "
            "to confirm these."
        )
    is_ambiguous = bool(choice.alternatives) and choice.reason != "pair" and table.header != "none"
    message = f"{table.name}: took {columns[0]!r} and {columns[1]!r} as the source and the target."
    if is_ambiguous:
        message += (
            f" {format_examples(columns[2:])} would do as well; to choose, name them (--source, --target)."
        )
    is_assumed = choice.reason not in ("given", "declared", "names") and len(table.columns) > 2
    report.add("assumed", "edge ends", is_assumed, message, warning=is_ambiguous)
    return choice


def find_endpoints(table: Table, keys: Sequence[Key], options: Options) -> EndpointChoice | None:
    """Return the likeliest pair of columns, or None if the table has no pair."""
    source, target = table.find_first_column(options.source), table.find_first_column(options.target)
    if source and source == target:
        raise InputError(f"{table.name}: {source!r} cannot be both the source and the target.")
    given = set(filter(None, (source, target)))

    def make_choice(
        pair: Sequence[KeyColumn], reason: str, alternatives: Sequence[str] = ()
    ) -> EndpointChoice:
        first, second = pair[::-1] if pair[1].name == source or pair[0].name == target else pair
        return EndpointChoice(first, second, reason, tuple(alternatives))

    if source and target:
        return make_choice([KeyColumn(table, (name,), keys) for name in (source, target)], "given")
    named_pair = names.find_endpoint_names(table.column_names)
    if named_pair and given <= set(named_pair):
        columns = [KeyColumn(table, (name,), keys) for name in named_pair]
        if not keys or table.directed is not None or any(column.matches for column in columns):
            return make_choice(columns, "names")
    declared = sorted(
        (key.columns for key in table.foreign_keys), key=lambda key: table.column_names.index(key[0])
    )
    if len(declared) > 1 and not given:
        columns = [KeyColumn(table, key, keys) for key in declared]
        return make_choice(
            columns[:2], "declared" * (len(columns) == 2), [column.name for column in columns[2:]]
        )

    columns = _list_candidates(table, keys, given)
    pairs = [pair for pair in combinations(columns, 2) if given <= {pair[0].name, pair[1].name}]
    if not pairs:
        return None
    reason = ""
    for rule_name, rule in _list_rules(
        columns, named_pair
    ):  # each rule keeps the pairs that it scores highest
        scores = [rule(*pair) for pair in pairs]
        pairs = [pair for pair, score in zip(pairs, scores, strict=True) if score == max(scores)]
        reason = reason or (rule_name if max(scores) else "")
        if (reason and len(pairs) == 1) or (rule_name == "keys" and _are_foreign_keys(pairs)):
            break
    alternatives = dict.fromkeys(
        column.name for pair in pairs[1:] for column in pair if column not in pairs[0]
    )
    if len(columns) == 2 or (table.header == "none" and given):
        reason = reason or "position"
    elif _are_foreign_keys(pairs) or (reason == "ids" and not all(map(can_be_endpoint, pairs[0]))):
        reason = ""
    elif table.header == "none":
        reason = _check_position(columns, pairs, reason)
    return make_choice(pairs[0], reason, list(alternatives))


def _list_candidates(table: Table, keys: Sequence[Key], given: set[str]) -> list[KeyColumn]:
    possible = [name for name in table.column_names[:60] if name in given or can_hold_ids(table, name)]
    if len(possible) < 2 or len(table.columns) == 2:
        possible = table.column_names[:2]
    composite_keys = {name: key.columns for key in table.foreign_keys for name in key.columns}
    candidates = dict.fromkeys(composite_keys.get(name, (name,)) for name in possible[:_MAX_CANDIDATES])
    return [KeyColumn(table, columns, keys) for columns in candidates]


def _are_foreign_keys(pairs: Sequence[tuple[KeyColumn, KeyColumn]]) -> bool:
    """Return whether the pairs have three or more columns, each named after the key of a different table."""
    columns = {column for pair in pairs for column in pair}
    if len(columns) < 3 or any(column.evidence < Evidence.ENTITY_NAME for column in columns):
        return False
    return len({max(column.matches, key=column.matches.__getitem__).table for column in columns}) == len(
        columns
    )


def _check_position(
    columns: Sequence[KeyColumn], pairs: Sequence[tuple[KeyColumn, KeyColumn]], reason: str
) -> str:
    """Return what supports `pairs[0]` in a table without a header, where the first two columns are usual.

    Only text columns and row numbers may come before the endpoints, unless keys single out another pair.
    """
    first, second = pairs[0]
    if reason and len(pairs) > 1 and [first, second] != columns[:2]:
        return ""
    if reason in ("keys", "ids"):
        return reason
    # A tree lists each child once, as a row number would be, and its weights may look like parents.
    is_one_domain = (
        first.ids.integers is None or first.ids.compute_similarity(second.ids) > _MIN_DOMAIN_SIMILARITY
    )
    for column in (column for column in columns[:2] if column not in pairs[0]):
        if (integers := column.ids.integers) is not None:
            is_row_number = integers[0] in (0, 1) and (np.diff(integers) > 0).all()
            if not (column.is_unique and (is_one_domain or is_row_number)):
                return ""
    is_numbered = first.is_unique and first.ids.is_dense and not second.is_unique
    has_alternative = any(
        len(column.ids) > _MAX_CATEGORY_SIZE for column in columns if column not in pairs[0]
    )
    return reason or ("" if is_numbered and has_alternative else "position")


def _list_rules(columns: Sequence[KeyColumn], named_pair: tuple[str, str] | None) -> list[_Rule]:
    """Return the rules, strongest first. One without a name breaks ties, but does not support a choice."""
    paired_names = names.find_paired_names([column.name for column in columns])

    def is_category(column: KeyColumn) -> bool:
        """True of the predicate of a triple: few values, beside two columns of one type with many."""
        larger = [other.ids.integers is None for other in columns if len(other.ids) >= 2 * len(column.ids)]
        return len(column.ids) <= _MAX_CATEGORY_SIZE and max(sum(larger), len(larger) - sum(larger)) > 1

    def share_domain(a: KeyColumn, b: KeyColumn) -> bool:
        if any(column.is_unique or is_category(column) for column in (a, b)):
            return False
        return a.ids.compute_similarity(b.ids) > (
            _MIN_DENSE_SIMILARITY if a.ids.is_dense else _MIN_SPARSE_SIMILARITY
        )

    def is_named(column: KeyColumn) -> bool:
        return column.has_key_name and (
            names.is_entity_key_name(column.name) or names.is_role_name(column.name)
        )

    return [
        ("keys", lambda a, b: min(a.evidence, b.evidence) >= Evidence.SPARSE_OVERLAP),
        ("ids", lambda a, b: a.matches_sparse_key + b.matches_sparse_key),
        ("names", lambda a, b: {a.name, b.name} == set(named_pair or ())),
        ("pair", lambda a, b: (a.name, b.name) in paired_names and share_domain(a, b)),
        ("", lambda a, b: max(a.evidence, b.evidence) >= Evidence.ENTITY_NAME),
        ("key names", lambda a, b: a.has_key_name and b.has_key_name and not (a.is_unique or b.is_unique)),
        ("", lambda a, b: sum(is_named(column) and not column.is_unique for column in (a, b)) == 2),
        ("values", share_domain),
        ("", lambda a, b: a.has_key_name + b.has_key_name),
        ("", lambda a, b: -is_category(a) - is_category(b)),
        ("ids", lambda a, b: bool(a.matches and b.matches) and not (a.is_unique or b.is_unique)),
        ("", lambda a, b: bool(a.matches) + bool(b.matches)),
        ("", lambda a, b: a.ids.compute_similarity(b.ids) > _MIN_DOMAIN_SIMILARITY),
        ("unique key names", lambda a, b: a.has_key_name and b.has_key_name),
    ]
