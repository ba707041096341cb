"""Find the label column, and convert its values to classes."""

import re
from collections import Counter
from collections.abc import Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ncore.core.errors import InputError
from ncore.core.limits import MAX_CLASSES
from ncore.io import names
from ncore.io.factorize import find_indices, to_mask
from ncore.io.options import Options
from ncore.io.parsing.numbers import to_floats
from ncore.io.report import Report, format_count, format_examples
from ncore.io.table import Table
from ncore.io.text import (
    TEXT,
    TextColumn,
    find_normalized_indices,
    match_pattern,
    normalize_spelling,
    parse_binary_values,
    parse_booleans,
)

_UNKNOWN_WORDS = ("unknown", "unlabelled", "unlabeled", "?", "tbd", "unreviewed", "not reviewed")
UNLABELLED_TOKENS = (
    *_UNKNOWN_WORDS,
    "-1",
    "-",
    "--",
    "–",
    "—",
    "na",
    "n/a",
    "#n/a",
    "nan",
    "null",
    "\\n",
    "<na>",
)
_UNDECIDED_WORDS = ("pending", "none", "open", "in review", "under review", "unsure", "-1")
_REGIONS = "eu|apac|emea|latam|mena|anz|europe|asia|africa|oceania"  # beside which NA is North America
_NUMBER = r"[-+]?\d+(\.\d+)?"
_OVERRIDE_HINT = "If each value is a class, say so (--type COLUMN=category)"
_MAX_SMALL_CLASS_COUNT = 12  # more distinct numbers than this may be a quantity; a judgement call
_MAX_STRAY_ROWS = 2  # a class with no more rows than this may be a typing error; a judgement call


def is_label_candidate(table: Table, name: str) -> bool:
    text = table.get_head_text(name, 50_000)
    return len(text.values) > 1 and not _describe_high_cardinality(text)


def infer_label(table: Table, excluded: Sequence[str | None] = ()) -> str | None:
    """Return a column with a common label name. Gephi's Label, a display name, does not qualify."""
    named = [
        name for name in names.find_known_names(table.column_names, names.LABEL_NAMES) if name not in excluded
    ]
    if "x" in map(names.normalize_name, table.column_names):
        named = [name for name in named if names.normalize_name(name) != "y"]
    return next((name for name in named if is_label_candidate(table, name)), None)


def suggest_label(table: Table) -> str | None:
    """Return the likeliest label, for a user to confirm: few values, a label-like name, and blanks."""

    def rank_column(name: str) -> tuple[bool, bool, bool]:
        text = table.get_head_text(name, 50_000).mask_tokens(pa.array(UNLABELLED_TOKENS, TEXT))
        is_small = len(text.merge_spellings().values) <= _MAX_SMALL_CLASS_COUNT
        return (
            is_small,
            bool(names.LABEL_WORDS & set(names.split_words(name))),
            bool((text.codes < 0).mean() > 0.1),
        )

    candidates = [name for name in reversed(table.column_names[-200:]) if is_label_candidate(table, name)]
    named = infer_label(table)
    return named or max(candidates, key=rank_column, default=None)


def find_unlabelled_values(text: TextColumn, options: Options, name: str = "") -> np.ndarray:
    """Return a mask of the values of `text` that mean unknown, or may."""
    return _classify_values(text, options, name) != "class"


def _mask_values(text: TextColumn, words: Sequence[str]) -> np.ndarray:
    return (
        find_indices(
            normalize_spelling(text.values),
            normalize_spelling(pa.array([value.strip() for value in words], TEXT)),
        )
        >= 0
    )


def _classify_values(text: TextColumn, options: Options, name: str) -> np.ndarray:
    """Return "class", "unknown" or "unclear" for each value. Only the user can resolve "unclear"."""
    is_tentative = match_pattern(text.values, r".*\?\)?") & _mask_tentative_values(text)
    is_unknown = _mask_values(text, UNLABELLED_TOKENS) | is_tentative
    is_declared_unknown, is_declared_class = (
        _mask_values(text, options.unlabelled),
        _mask_values(text, options.as_class),
    )
    meanings = np.where((is_unknown & ~is_declared_class) | is_declared_unknown, "unknown", "class")
    other_values = text.values.filter(meanings == "class")
    for indices in np.flatnonzero(
        _mask_values(text, ("-1", "na")) & ~is_declared_unknown & ~is_declared_class
    ):
        value, rows = text.values[indices].as_py(), text.counts[indices]
        has_blanks = bool((text.codes < 0).any() or text.counts[_mask_values(text, _UNKNOWN_WORDS)].any())
        if value == "NA" and len(other_values):
            meanings[indices] = _classify_na(other_values, has_blanks)
        elif value.startswith("-") and len(other_values):
            meanings[indices] = _classify_minus_one(other_values, has_blanks, rows / len(text.codes), name)
    return meanings


def _mask_tentative_values(text: TextColumn) -> np.ndarray:
    """Return a mask of the values that equal a value of `text` once question marks are stripped."""
    return (
        find_indices(normalize_spelling(pc.utf8_rtrim(text.values, "?() ")), normalize_spelling(text.values))
        >= 0
    )


def _classify_na(other_values: pa.Array, has_blanks: bool) -> str:
    if parse_binary_values(other_values) is not None or match_pattern(other_values, _NUMBER).all():
        return "unknown"
    codes = to_mask(pc.match_substring_regex(other_values, r"^[A-Z]{2,5}$")).all()
    if (codes and has_blanks) or match_pattern(other_values, _REGIONS).any():
        return "class"
    return "unclear" if codes or has_blanks else "unknown"


def _classify_minus_one(other_values: pa.Array, has_blanks: bool, fraction: float, name: str) -> str:
    if not match_pattern(other_values, _NUMBER).all():
        return "unknown"
    numbers = set(to_floats(other_values))
    if has_blanks or numbers == {1} or min(numbers) < 0:
        return "class"
    if numbers != {0, 1} or {"is", "has", "fraud"} & set(names.split_words(name)):
        return "unknown"  # beside classes numbered from 0, or beside the answers to a yes/no question
    return "unclear" if fraction > 0.5 else "class"


def read_labels(
    table: Table,
    name: str,
    options: Options,
    report: Report,
    known_classes: Sequence[str] | None = None,
    *,
    check: bool = True,
) -> tuple[np.ndarray, list[str]]:
    """Return each row's class index, and the classes: `known_classes`, or those found, in natural order.

    Without `check`, a column that looks like a quantity or has several labels in a cell is accepted.
    """
    raw_text = table.get_text(name)
    text = raw_text.merge_spellings()
    if known_classes is not None:
        return _map_to_classes(table, name, text, options, report, known_classes), list(known_classes)
    meanings = (
        _classify_values(text, options, name) if len(text.values) <= 10 * MAX_CLASSES else np.array("class")
    )
    is_unknown = (meanings != "class") | (text.counts == 0)
    classes = text.replace_values(pc.if_else(is_unknown, None, text.values))
    spelling_count = len(classes.values)
    if (is_positive := parse_binary_values(classes.values)) is not None:
        classes = classes.merge_groups(is_positive.astype(np.int32))
    _check_classes(table, name, classes, check, report)
    if (meanings == "unclear").any():
        row, value = text.find_first_row(meanings == "unclear")
        raise InputError(
            f"{table.format_location([row])}: {value!r} in {name!r} could be a class, or mean that "
            "the class is "
            f"unknown. Say which (--as-class={value} or --unlabelled={value})."
        )

    if merged_count := len(raw_text.values) - len(text.values) + spelling_count - len(classes.values):
        remaining = pa.concat_arrays([classes.values, text.values.filter(is_unknown)])
        examples = format_examples(
            raw_text.values.filter(find_indices(raw_text.values, remaining) < 0).to_pylist()
        )
        message = (
            f"{name!r}: merged {format_count(merged_count, 'variant spelling')} of a class ({examples})."
        )
        report.add("merged", "class spellings", merged_count, message)
    _report_unlabelled(name, text, is_unknown, report)
    accepted_values = ["-1"] if len(classes.values) == 2 else []
    is_undecided = _mask_values(classes, _UNDECIDED_WORDS) & ~_mask_values(
        classes, [*options.as_class, *accepted_values]
    )
    for value in classes.values.filter(is_undecided).to_pylist():
        message = f"{name!r}: {value!r} is taken as a class. If it means unknown, say so (--unlabelled)."
        report.add("assumed", "undecided class", 1, message, warning=True)
    sorted_values = sorted(classes.values.to_pylist(), key=_make_natural_sort_key)
    return classes.expand_to_rows(
        find_indices(classes.values, pa.array(sorted_values, TEXT)), -1
    ), sorted_values


def _map_to_classes(
    table: Table, name: str, text: TextColumn, options: Options, report: Report, classes: Sequence[str]
) -> np.ndarray:
    """Return each row's index in a model's `classes`. A row of another class is unlabelled."""
    indices = find_normalized_indices(text.values, classes)
    if len(classes) == 2 and (is_positive := parse_binary_values(pa.array(classes, TEXT))) is not None:
        flags = parse_booleans(text.values)
        indices = np.where(flags < 0, indices, flags == is_positive[1])
    is_unknown = (indices < 0) & (
        _mask_values(text, [*UNLABELLED_TOKENS, *options.unlabelled]) | match_pattern(text.values, r".*\?")
    )
    _report_unlabelled(name, text, is_unknown, report)
    is_unseen = (indices < 0) & ~is_unknown
    if len(rows := np.flatnonzero(text.expand_to_rows(is_unseen, False))):
        message = (
            f"{table.format_location(rows)}: "
            f"{format_examples(text.values.filter(is_unseen)[:4].to_pylist())} in {name!r} is "
            f"not among the model's classes ({format_examples(classes, 6)}), and counts as unlabelled."
        )
        report.add("changed", "unseen classes", len(rows), message, warning=True)
    return text.expand_to_rows(indices, -1)


def _report_unlabelled(name: str, text: TextColumn, is_unknown: np.ndarray, report: Report) -> None:
    count, examples = (
        int(text.counts[is_unknown].sum()),
        format_examples(text.values.filter(is_unknown).to_pylist(), 6),
    )
    message = f"{name!r}: {examples} read as unlabelled, in {format_count(count, 'row')}."
    report.add("changed", "unlabelled", count, message)


def _check_classes(table: Table, name: str, classes: TextColumn, check: bool, report: Report) -> None:
    """Raise unless the column holds one class for each row."""
    problem = _describe_high_cardinality(classes)
    if check:
        problem = _describe_multi_label(classes) or problem or _describe_quantity(classes, name, report)
    if problem:
        other_values = [
            other for other in table.column_names[:200] if other != name and is_label_candidate(table, other)
        ]
        other_values = [
            other for other in other_values if not _describe_quantity(table.get_text(other), other, Report())
        ]
        hint = (
            f" Columns that could be the label: {format_examples(other_values, 8)}." if other_values else ""
        )
        raise InputError(f"{table.name}: {name!r} cannot be the label: {problem}.{hint}")
    if not len(classes.values):
        raise InputError(f"{table.name}: no row has a label in {name!r}, so there is nothing to learn from.")
    is_small = (classes.counts <= _MAX_STRAY_ROWS) & (classes.counts.sum() >= 100 * _MAX_STRAY_ROWS)
    message = (
        f"{name!r}: the class {format_examples(classes.values.filter(is_small).to_pylist())} has "
        "too few rows to learn. "
        "If that is a typing error, correct it, or leave those rows unlabelled (--unlabelled)."
    )
    report.add("assumed", "stray classes", int(is_small.sum()), message, warning=True)


def _describe_multi_label(classes: TextColumn) -> str:
    """Describe cells such as "a;b" whose items also occur alone or in another order, or return ""."""
    if not 1 < len(classes.values) <= 10 * MAX_CLASSES:
        return ""
    parts = {
        value: frozenset(
            filter(None, (part.strip("[]'\" ") for part in re.split("[;|,、/+]", value.casefold())))
        )
        for value in classes.values.to_pylist()
        if not re.fullmatch(r"[\d.,/+-]+", value)
    }
    set_counts = Counter(parts.values())
    single_labels = {label for labels in set_counts if len(labels) == 1 for label in labels}
    multi_label_values = [
        value
        for value, labels in parts.items()
        if len(labels) > 1 and (labels <= single_labels or set_counts[labels] > 1)
    ]
    if not multi_label_values:
        return ""
    rows = int(classes.counts[_mask_values(classes, multi_label_values)].sum())
    return (
        f"it holds several labels in {format_count(rows, 'cell')} "
        f"({format_examples(multi_label_values)}), and ncore predicts one "
        f"class for each node. Make a yes/no column for the label that you want. {_OVERRIDE_HINT}"
    )


def _describe_quantity(classes: TextColumn, name: str, report: Report) -> str:
    """Describe a column of many numbers, or return "" if its name or numbering suggests classes."""
    count = len(classes.values)
    if count <= _MAX_SMALL_CLASS_COUNT or not match_pattern(classes.values, r"[-+]?[\d.,]+").all():
        return ""
    are_integers = match_pattern(classes.values, r"-?\d+").all()
    if are_integers and names.CLASS_WORDS & set(names.split_words(name)):
        return ""
    sorted_values = sorted(classes.values.to_pylist(), key=_make_natural_sort_key)
    description = f"it holds {count} different numbers, from {sorted_values[0]} to {sorted_values[-1]}"
    if are_integers and int(sorted_values[0]) >= -1 and int(sorted_values[-1]) <= count:
        message = (
            f"{name!r} is read as classes, though {description}. "
            "If it is a quantity, group it into ranges first."
        )
        report.add("assumed", "numbered classes", 1, message, warning=True)
        return ""
    return (
        f"{description}, so it looks like a quantity, and ncore predicts classes. "
        f"Group it into ranges. {_OVERRIDE_HINT}"
    )


def _describe_high_cardinality(text: TextColumn) -> str:
    value_count, filled_count = len(text.values), int((text.codes >= 0).sum())
    examples = format_examples(text.values[:4].to_pylist())
    if value_count > 0.9 * filled_count and (filled_count > 20 or filled_count == len(text.codes) > 3):
        return (
            f"nearly every row has its own value ({examples}), "
            "so it holds unique names or numbers, not classes"
        )
    if value_count > MAX_CLASSES:
        return f"it has {value_count:,} different values ({examples}), and the limit is {MAX_CLASSES} classes"
    return ""


def _make_natural_sort_key(name: str) -> tuple[float, list[str]]:
    if re.fullmatch(_NUMBER, name):
        return float(name), [name]
    return np.inf, [
        part.zfill(20) if part.isdigit() else part for part in re.split(r"(\d+)", name.casefold())
    ]


def find_label_column(table: Table, key: str | None, options: Options) -> str | None:
    """Return the label that the user named, or else an inferred one other than the id column `key`."""
    if options.label:
        return table.find_column(options.label)
    return infer_label(table, [key, *map(table.find_column, options.exclude)])
