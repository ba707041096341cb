"""Amounts whose currency is in another column. Each currency is a separate feature, and none is converted."""

from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from msgspec import structs

from ncore.io import names
from ncore.io.limits import check_shape
from ncore.io.options import Options
from ncore.io.parsing.column_types import Money, Number
from ncore.io.parsing.numbers import ParsedColumn, is_currency, normalize_currencies, read_numbers
from ncore.io.table import Table
from ncore.io.text import TEXT, TextColumn, find_normalized_indices, match_pattern, parse_booleans

_MAX_CURRENCIES = 199  # with "no currency", the 200 units that a stored Number type may have
_MAX_SEARCHED_COLUMNS = 300  # the search is quadratic in the number of columns; a judgement call
_SAMPLE_SIZE = 1000


def infer_money_type(table: Table, name: str, number_type: Number, options: Options) -> Number:
    """Return a Money type if another column gives the currency of `name`, else `number_type`."""
    column = find_currency_column(table, name, options) if number_type.units == ("",) else None
    if column is None:
        return number_type
    currencies = _read_currencies(table, column)
    codes = currencies.codes[table.get_text(name).mask_tokens().codes >= 0]
    units = currencies.values.take(np.unique(codes[codes >= 0])).to_pylist()
    units += [""] * bool(len(units) != 1 and (codes < 0).any())  # with one currency, a blank is that one
    return (
        Money(number_type.decimal, number_type.table_marks, tuple(sorted(units)), column)
        if any(units)
        else number_type
    )


def read_money(
    table: Table, name: str, column_type: Money, options: Options
) -> tuple[ParsedColumn, np.ndarray]:
    """Return one column of amounts for each of `column_type.units`, and the rows in any other currency."""
    parsed = read_numbers(table, name, structs.replace(column_type, units=("",)), options)
    units, column = column_type.units, table.find_column(column_type.currency_column)
    if column is None:
        return parsed, np.empty(0, int)
    check_shape(table.name, len(table), len(units))
    currencies = _read_currencies(table, column)
    blank_index = units.index("") if "" in units else 0 if len(units) == 1 else -1
    unit_indices = currencies.expand_to_rows(find_normalized_indices(currencies.values, units), blank_index)
    by_currency = np.full((len(table), len(units)), np.nan)
    rows = np.flatnonzero(unit_indices >= 0)
    by_currency[rows, unit_indices[rows]] = parsed.values[rows]
    detail = f"in {units[0]}" if len(units) == 1 else f"{len(units)} currencies by {column}, kept apart"
    return replace(parsed, values=by_currency, detail=detail), np.flatnonzero(
        (unit_indices < 0) & ~np.isnan(parsed.values)
    )


def find_currency_column(table: Table, name: str, options: Options) -> str | None:
    """Return the column that gives the currency of `name`, or None. A column named in `options` is never
    chosen.
    """
    words = set(names.split_words(name))
    if len(table.columns) > _MAX_SEARCHED_COLUMNS or words & names.NON_MONEY_WORDS:
        return None
    index, is_money = table.column_names.index(name), names.is_money_name(name)
    nearby = table.column_names if is_money else table.column_names[max(index - 1, 0) : index + 2]
    reserved = {
        name,
        *map(table.find_column, filter(None, (options.label, *options.exclude, *options.types))),
    }
    candidates = [other for other in nearby if other not in reserved and _is_currency_column(table, other)]
    if (
        not candidates or is_currency(pa.array(words - {"try"}, TEXT)).any()
    ):  # "amount_usd" is converted already
        return None
    amounts = [
        other for other in table.column_names if names.is_money_name(other) and other not in candidates
    ]
    if not is_money:
        has_cents = match_pattern(table.get_head_text(name, _SAMPLE_SIZE).values, r".*\d[.,]\d\d").any()
        return candidates[-1] if has_cents and not amounts else None
    # Prefer a shared word, as in "fee" and "fee_ccy", then the nearest column, then the first amount's side.
    tie_break = (
        0.1 if table.column_names.index(amounts[0]) < table.column_names.index(candidates[0]) else -0.1
    )
    return min(
        candidates,
        key=lambda other: (
            not words & set(names.split_words(other)),
            abs(table.column_names.index(other) - index - tie_break),
        ),
    )


def _is_currency_column(table: Table, name: str) -> bool:
    """Return whether the column's name, or else every one of its values, indicates currencies."""
    if pa.types.is_nested(table.columns[name].type):
        return False
    if not names.is_currency_name(name):
        values = table.get_head_text(name, _SAMPLE_SIZE).mask_tokens().values
        if not (1 < len(values) <= _MAX_CURRENCIES and is_currency(values).all()):
            return False
    values = table.get_text(name).mask_tokens().values
    has_few_values = 0 < len(values) <= _MAX_CURRENCIES
    return has_few_values and not (
        match_pattern(values, r".*\d[.,]\d+").any() or (parse_booleans(values) >= 0).all()
    )


def _read_currencies(table: Table, column: str) -> TextColumn:
    """Return each row's currency, with "eur", "EUR" and "€" as one value."""
    currencies = table.get_text(column).mask_tokens().merge_spellings()
    is_known = is_currency(currencies.values)
    return currencies.replace_values(
        pc.if_else(is_known, normalize_currencies(pc.utf8_lower(currencies.values)), currencies.values)
    )
