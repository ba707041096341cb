"""Conditions on an event's columns, such as "amount > 100 and channel in web, app"."""

import operator
import re

import numpy as np
import pandas as pd

from ncore.core.errors import InputError, make_unknown_error
from ncore.forecasting.events import EventColumn, EventStream

_OPERATORS = {
    "<=": operator.le,
    ">=": operator.ge,
    "<": operator.lt,
    ">": operator.gt,
}
_CONDITION = re.compile(r"(.+?)\s*(<=|>=|!=|==|=|<|>|\snot in\s|\sin\s)\s*(.+)", re.IGNORECASE)
_OUTSIDE_QUOTES = r"""(?=(?:[^"]*"[^"]*")*[^"]*$)"""


def match_events(stream: EventStream, where: str) -> np.ndarray:
    """Return a mask of the events that meet every condition in `where`. A missing value meets none."""
    mask = np.ones(len(stream.times), bool)
    for condition in re.split(rf"\s+and\s+{_OUTSIDE_QUOTES}", where.strip(), flags=re.IGNORECASE):
        parts = _CONDITION.fullmatch(condition)
        if parts is None or re.search(rf"\sor\s.*[<>=]{_OUTSIDE_QUOTES}", condition, re.IGNORECASE):
            raise InputError(
                f"Cannot read the condition {condition!r}. Write one such as amount > 100 or "
                'channel in web, app, and join conditions with "and". Put a value that contains "and" or a '
                "comma in double quotes."
            )
        name, comparison = _unquote(parts[1]), parts[2].strip().lower()
        is_list = comparison.endswith("in")
        texts = re.split(f",{_OUTSIDE_QUOTES}", parts[3].strip("()[]")) if is_list else [parts[3]]
        mask &= _compare(_find_column(stream, name), name, comparison, [_unquote(text) for text in texts])
    return mask


def _unquote(text: str) -> str:
    return re.sub(r"""^(["'`])(.*)\1$""", r"\2", text.strip())


def _find_column(stream: EventStream, name: str) -> EventColumn:
    """Look up "column" or "table.column" in any letter case. The event table's own columns come first."""
    for label, column in stream.columns.items():
        spellings = (label, str(column.values.name), f"{column.table}.{column.values.name}")
        if name.casefold() in (spelling.casefold() for spelling in spellings):
            return column
    raise make_unknown_error(f"column of {stream.table}", name, list(stream.columns))


def _compare(column: EventColumn, name: str, comparison: str, texts: list[str]) -> np.ndarray:
    if column.is_numeric:
        values, operands = column.to_numbers(), pd.to_numeric(texts, errors="coerce")
        if np.isnan(operands).any():
            raise InputError(f"The column {name!r} holds numbers, but is compared with {', '.join(texts)!r}.")
        if comparison in _OPERATORS:
            return _OPERATORS[comparison](values, operands[0])
        matches, present = np.isin(values, operands), ~np.isnan(values)
    elif comparison in _OPERATORS:
        raise InputError(f"{comparison} compares numbers, but the column {name!r} does not hold numbers.")
    else:
        codes, categories = column.to_codes()
        selected = categories.str.casefold().isin([text.casefold() for text in texts])
        if not selected.any():
            raise make_unknown_error(f"value of {name}", texts[0], list(categories))
        matches, present = np.append(selected, False)[codes], codes >= 0
    return present & ~matches if comparison in ("!=", "not in") else matches
