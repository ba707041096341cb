"""The user's own training, validation and test sets, from one column or from masks."""

from collections.abc import Sequence

import numpy as np
import pyarrow.compute as pc

from ncore.core.errors import InputError
from ncore.core.splits import SPLIT_PARTS, Split, convert_masks_to_splits
from ncore.io import names
from ncore.io.features.labels import UNLABELLED_TOKENS
from ncore.io.report import Report, format_count, format_examples
from ncore.io.table import Table
from ncore.io.text import TextColumn, parse_booleans

_PART_INDICES = {
    "train": 0,
    "training": 0,
    "val": 1,
    "valid": 1,
    "validation": 1,
    "dev": 1,
    "test": 2,
    "testing": 2,
}
_MASK_NAMES = [f"{part}mask" for part in SPLIT_PARTS]


def infer_split_columns(table: Table, columns: Sequence[str]) -> tuple[str, ...]:
    """Return the one of `columns` that gives each row's set, or else the mask columns, or else ()."""

    def has_train_and_test(name: str) -> bool:  # "bus, train" is no split
        column = table.columns[name]
        values = TextColumn.from_array(column[:: len(column) // 1000 + 1]).values[:10]
        return {0, 2} <= set(map(_PART_INDICES.get, pc.utf8_lower(values).to_pylist()))

    unnamed = filter(has_train_and_test, dict.fromkeys([*columns[:50], *columns[-50:]]))
    for name in (*names.find_known_names(columns, names.SPLIT_NAMES), *unnamed):
        values = _list_values(table.get_text(name).mask_tokens())
        if not _list_invalid_values(values) and 0 in map(_PART_INDICES.get, values):
            return (name,)
    masks = names.find_known_names(columns, _MASK_NAMES)
    return tuple(masks) if names.find_known_names(masks, _MASK_NAMES[:1]) else ()


def read_splits(table: Table, columns: Sequence[str], report: Report) -> tuple[Split, ...]:
    """Return the splits that `columns` give."""
    if names.normalize_name(columns[0]) in _MASK_NAMES:
        masks = dict.fromkeys(_MASK_NAMES, np.zeros(len(table), bool))
        for name, text in zip(columns, map(table.get_text, columns), strict=True):
            masks[names.normalize_name(name)] = text.expand_to_rows(parse_booleans(text.values) == 1, False)
        return convert_masks_to_splits(*map(masks.get, _MASK_NAMES))
    name, text = columns[0], table.get_text(columns[0]).mask_tokens()
    values = _list_values(text)
    if invalid := _list_invalid_values(values):
        raise InputError(
            f"{table.name}: {name!r} should say train, val or test, not {format_examples(invalid)}."
        )
    parts = text.expand_to_rows(np.array([_PART_INDICES.get(value, -1) for value in values], int), -1)
    if not (parts == 0).any():
        raise InputError(f"{table.name}: no row says train in {name!r}.")
    count = int((parts < 0).sum())
    report.add("ignored", "outside the split", count, f"{name!r} leaves out {format_count(count, 'row')}.")
    return (Split(parts == 0, parts == 1, parts == 2),)


def _list_values(text: TextColumn) -> list[str]:
    return pc.utf8_lower(text.values[:50]).to_pylist()


def _list_invalid_values(values: Sequence[str]) -> list[str]:
    return [value for value in values if value not in _PART_INDICES and value not in UNLABELLED_TOKENS]
