"""Parse formatted numbers. An ambiguous value such as "1,234" raises InputError unless its context resolves
it.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ncore.core.errors import InputError
from ncore.io.factorize import find_indices, to_mask
from ncore.io.options import Options
from ncore.io.parsing.column_types import Number
from ncore.io.report import Note
from ncore.io.table import Table
from ncore.io.text import NUMERIC_MARKER, TEXT, TextColumn, blanks_to_null, match_pattern

MAX_SMALL_CARDINALITY = 30  # distinct values of a typical category; a judgement call
LETTERS = "a-zß-\u1fff\u3041-\ud7a3"  # in lower case; \pL would take 20 ms to compile, on every call
_MIN_PARSED_FRACTION = 0.8  # of a column's non-blank cells, for it to have a type; a judgement call
_SAMPLE_SIZE = 500
_MISSING_NUMBER = r"unknown|missing|#[a-z/0]+[!?]"  # placeholders, and spreadsheet errors
_PLAIN = r"[-+]?((\d+\.?\d*|\.\d+)(e[-+]?\d+)?|inf|infinity)"
_WITH_DECIMAL_POINT = r"[-+]?([1-9]\d{0,2}(,\d\d)*(,\d{3})+(\.\d*)?)|" + _PLAIN
_WITH_DECIMAL_COMMA = r"[-+]?([1-9]\d{0,2}(\.\d{3})+(,\d*)?|(\d+,?\d*|,\d+)(e[-+]?\d+)?)"
_CURRENCY_CODES = (
    "usd|eur|gbp|chf|jpy|cny|inr|krw|cad|aud|nzd|sek|nok|dkk|pln|czk|huf|brl|mxn|zar|rub|try|kr|zł|kč"
)
_CURRENCY = (
    r"(?:us|r|ca?|au?|nz|hk|mx)?\$|\p{Sc}|^(?:usd|eur|gbp|chf)"
    rf"|^(?:{_CURRENCY_CODES}) |(?:{_CURRENCY_CODES})$"
)
_CURRENCY_SYMBOLS = {"$": "usd", "us$": "usd", "€": "eur", "£": "gbp", "¥": "jpy", "₹": "inr", "r$": "brl"}
_UNIT = rf"\d (?P<unit>[{LETTERS}°][{LETTERS}/°]{{0,9}}?)s?$"
_SHORTHAND = (
    (r"(\d)(kg|g|mg|lbs?|km|cm|mm|ft|ml|ms|kb|mb|gb|kwh|°[cf]?)$", r"\1 \2"),
    (r"(\d) ?(?:k|thousand|tsd\.?)( ?\p{Sc}|$)", r"\1e3\2"),
    (r"(\d) ?(?:mn|million|mio\.?)( ?\p{Sc}|$)|(\p{Sc}[\d.,]*\d) ?m$", r"\1\3e6\2"),
    (r"(\d) ?(?:bn|billion|mrd\.?)( ?\p{Sc}|$)|(\p{Sc}[\d.,]*\d) ?b$", r"\1\3e9\2"),
)


@dataclass(frozen=True, eq=False)
class ParsedColumn:
    """A value for each row, NaN or NaT if missing, and the rows whose text could not be parsed."""

    values: np.ndarray
    invalid_rows: np.ndarray
    detail: str = ""
    notes: tuple[Note, ...] = ()

    @classmethod
    def from_rows(cls, values: np.ndarray, detail: str = "") -> ParsedColumn:
        return cls(values, np.empty(0, int), detail)

    @classmethod
    def from_distinct(cls, text: TextColumn, by_value: np.ndarray, detail: str = "") -> ParsedColumn:
        """Expand `by_value`, which has a number or a vector for each distinct value of `text`, to
        the rows.
        """
        is_invalid = np.isnan(by_value).all(axis=tuple(range(1, by_value.ndim)))
        return cls(
            text.expand_to_rows(by_value, np.nan),
            np.flatnonzero(text.expand_to_rows(is_invalid, False)),
            detail,
        )


def parse_numbers(table: Table, name: str, options: Options) -> ParsedColumn | None:
    """Return the column as numbers in one unit, or None if it holds something else."""
    number_type = infer_number_type(table, name, options, allow_words=True)
    return (
        None
        if number_type is None or len(number_type.units) > 1
        else read_numbers(table, name, number_type, options)
    )


def infer_number_type(
    table: Table, name: str, options: Options, *, forced: bool = False, allow_words: bool = False
) -> Number | None:
    """Return how to read the column as numbers, or None if it holds something else and is not `forced`.

    A few distinct values that include words ("1 vehicle", "3 to 4") are a category, unless `allow_words`.
    """
    table_marks: Any = "".join(sorted(table.decimal_marks))
    default_mark: Any = options.decimal or (table_marks if len(table_marks) == 1 else "")
    if parse_plain_numbers(table, name, options.decimal) is not None:
        return Number(default_mark, table_marks)
    text = _get_numeric_text(table, name)
    if not (forced or is_mostly_parsable(text, lambda values: _Numerals.from_text(values).is_valid)):
        return None
    numerals, counts = _Numerals.from_text(text.values), text.counts
    units, is_parsed = _infer_units(numerals, counts)
    if not forced:
        word_counts = counts[~is_parsed & ~match_pattern(text.values, _MISSING_NUMBER)]
        is_categorical = len(counts) <= MAX_SMALL_CARDINALITY and (
            word_counts.max(initial=0) > 1 or len(word_counts) > len(counts) / 5
        )
        if counts[~is_parsed].sum() > (1 - _MIN_PARSED_FRACTION) * counts.sum() or (
            is_categorical and not allow_words
        ):
            return None
    mark: Any = _infer_decimal_mark(table, name, text, numerals, options, Number()) or default_mark
    return Number(mark, table_marks, units)


def read_numbers(table: Table, name: str, column_type: Number, options: Options) -> ParsedColumn:
    """Return a number for each row, or one column for each currency if there are several."""
    plain_numbers = parse_plain_numbers(table, name, options.decimal or column_type.decimal)
    if plain_numbers is not None and len(column_type.units) == 1:
        return ParsedColumn.from_rows(plain_numbers)
    text = _get_numeric_text(table, name)
    numerals = _Numerals.from_text(text.values)
    mark = _infer_decimal_mark(table, name, text, numerals, options, column_type)
    values, units = numerals.to_floats(mark), numerals.units
    if len(column_type.units) > 1:
        unit_indices = units.expand_to_rows(
            find_indices(units.values, pa.array(column_type.units, TEXT)),
            column_type.units.index("") if "" in column_type.units else -1,
        )
        by_currency = np.where(
            unit_indices[:, None] == np.arange(len(column_type.units)), values[:, None], np.nan
        )
        return ParsedColumn.from_distinct(
            text, by_currency, f"{len(column_type.units)} currencies, kept apart"
        )
    unit = column_type.units[0]
    if unit or len(units.values) > 1:
        values[units.expand_to_rows(find_indices(units.values, pa.array([unit], TEXT)) < 0, False)] = np.nan
    return ParsedColumn.from_distinct(
        text, values, f"in {unit}" if unit else "decimal commas" * (mark == ",")
    )


def parse_plain_numbers(table: Table, name: str, decimal: str | None = None) -> np.ndarray | None:
    """Return the column's numbers if it has a numeric type or only unformatted numerals, else None."""
    column = table.columns[name]
    if any(
        is_type(column.type) for is_type in (pa.types.is_integer, pa.types.is_floating, pa.types.is_decimal)
    ):
        return to_floats(column)
    if column.type != TEXT:
        return None
    may_use_comma = decimal == "," or table.delimiter == ";" or table.sheet or "," in table.decimal_marks
    try:
        to_floats(blanks_to_null(column[:20]))  # fails early; Arrow casts a whole array before it raises
        values = to_floats(blanks_to_null(column))
    except pa.ArrowInvalid:
        return None
    return None if may_use_comma and pc.any(pc.match_substring(column, ".")).as_py() else values


def to_floats(column: pa.Array) -> np.ndarray:
    return column.cast(pa.float64(), safe=False).to_numpy(zero_copy_only=False, writable=True)


def is_mostly_parsable(text: TextColumn, is_parsable: Callable[[pa.Array], np.ndarray]) -> bool:
    """Return whether `is_parsable` accepts at least _MIN_PARSED_FRACTION of a sample of the
    non-blank rows.
    """
    sample = text.sample(_SAMPLE_SIZE)
    has_digits = to_mask(pc.match_substring_regex(sample, r"[\d０-９]|^[-+]?[iI]nf|\p{Sc}"))
    return (
        len(sample) > 0
        and has_digits.mean() >= _MIN_PARSED_FRACTION
        and float(is_parsable(sample).mean()) >= _MIN_PARSED_FRACTION
    )


def _get_numeric_text(table: Table, name: str) -> TextColumn:
    """Return the non-blank cells. One stored as a number gets an exponent, which makes its decimal mark
    unambiguous.
    """
    column = table.columns[name]
    if column.type == TEXT and pc.any(pc.ends_with(column, NUMERIC_MARKER)).as_py():
        return TextColumn.from_array(pc.replace_substring(column, NUMERIC_MARKER, "e0")).mask_tokens()
    return table.get_text(name).mask_tokens()


@dataclass(frozen=True, eq=False)
class _Numerals:
    """Numerals split from their units, with masks of those valid under a decimal point and a
    decimal comma.
    """

    digits: pa.Array
    units: TextColumn
    fits_point: np.ndarray
    fits_comma: np.ndarray

    @classmethod
    def from_text(cls, values: pa.Array) -> _Numerals:
        digits = pc.utf8_lower(pc.utf8_normalize(values, "NFKC"))
        units = TextColumn(pa.array([], TEXT), np.full(len(values), -1))
        if not match_pattern(digits, r"[-\d.,]+(e0)?").all():
            for pattern, replacement in _SHORTHAND:
                digits = pc.replace_substring_regex(digits, pattern, replacement)
            matches = [
                pc.extract_regex(digits, pattern).flatten()[0] for pattern in (f"(?P<a>{_CURRENCY})", _UNIT)
            ]
            units = TextColumn.from_array(pc.coalesce(*matches))
            units = units.replace_values(normalize_currencies(units.values))
            for pattern, replacement in (
                (rf"{_CURRENCY}|[%'’]", ""),
                (rf"(\d) [{LETTERS}°][{LETTERS}/°]{{0,10}}$", r"\1"),
                (r"[−–]", "-"),
                (r"^ +| +$|^([-+(]) +", r"\1"),
                (r" (\d{3})", r"\1"),
                (r"[.,]-$", ""),
                (r"^-$", "0"),  # Excel's accounting format writes zero as "$ -"
            ):
                digits = pc.replace_substring_regex(digits, pattern, replacement)
        digits = pc.replace_substring_regex(digits, r"^\((.+)\)$|^([\d.,]+)-$", r"-\1\2")
        return cls(
            digits,
            units,
            match_pattern(digits, _WITH_DECIMAL_POINT),
            match_pattern(digits, _WITH_DECIMAL_COMMA),
        )

    @property
    def is_valid(self) -> np.ndarray:
        return self.fits_point | self.fits_comma

    def to_floats(self, mark: str) -> np.ndarray:
        point = self.fits_point & ~self.fits_comma if mark == "," else self.fits_point
        swapped = pc.replace_substring(pc.replace_substring(self.digits, ".", ""), ",", ".")
        ungrouped = pc.replace_substring(self.digits, ",", "")
        return to_floats(pc.if_else(point, ungrouped, pc.if_else(self.fits_comma, swapped, None)))


def is_currency(values: pa.Array) -> np.ndarray:
    return match_pattern(values, _CURRENCY)


def normalize_currencies(units: pa.Array) -> pa.Array:
    """Replace each known currency among the lower-case `units` with its upper-case code."""
    codes = (_CURRENCY_SYMBOLS.get(unit, unit) for unit in units.to_pylist())
    return pa.array([code.upper() if code in _CURRENCY_CODES.split("|") else code for code in codes], TEXT)


def _infer_units(numerals: _Numerals, counts: np.ndarray) -> tuple[tuple[str, ...], np.ndarray]:
    """Return every currency, or else the most frequent unit, and a mask of the values in those units."""
    is_valid, units = numerals.is_valid, numerals.units
    row_counts = np.bincount(units.codes[is_valid] + 1, counts[is_valid], len(units.values) + 1)
    names = ["", *units.values.to_pylist()]
    used_codes = [code for code in np.flatnonzero(row_counts) if code]
    is_money = is_currency(units.values)
    if len(used_codes) > 1 and all(is_money[code - 1] for code in used_codes):
        return tuple(sorted(names[code] for code in np.flatnonzero(row_counts))), is_valid
    most_frequent = max(used_codes, key=lambda code: (row_counts[code], names[code]), default=0)
    return (names[most_frequent],), is_valid & np.isin(units.codes + 1, [0, int(most_frequent)])


def _infer_decimal_mark(
    table: Table, name: str, text: TextColumn, numerals: _Numerals, options: Options, stored_type: Number
) -> str:
    """Return the decimal mark, or "" if no value shows it or needs it. Raise InputError if it is ambiguous.

    The evidence, in order: `options`, the column's other values, `stored_type`, and the table's other
    columns.
    """
    is_typed = match_pattern(numerals.digits, ".*e0")
    point, comma = numerals.fits_point & ~is_typed, numerals.fits_comma & ~is_typed
    only_point, only_comma = (point & ~comma).any(), (comma & ~point).any()
    if options.decimal or only_point != only_comma:
        return options.decimal or ("." if only_point else ",")
    is_ambiguous = point & comma & ~match_pattern(numerals.digits, r"[-+]?\d+(e[-+]?\d+)?")
    if not is_ambiguous.any():
        return ""
    table_marks = "".join(sorted(table.decimal_marks))
    if stored_type.decimal:
        if stored_type.decimal in table_marks or table_marks in ("", stored_type.table_marks):
            return stored_type.decimal
    elif not only_comma:
        is_user_formatted = table.delimiter or table.sheet
        if table_marks == "." or (table_marks == "," and is_user_formatted):
            return table_marks
        has_comma = (is_ambiguous & match_pattern(text.values, ".*,.*")).any()
        if not table_marks and (
            table.delimiter == "," or not (table.delimiter == ";" or table.sheet or has_comma)
        ):
            return "."
    row, value = text.find_first_row(is_ambiguous)
    raise InputError(
        f"{table.format_location([row])}: {value!r} in {name!r} could have a decimal mark or a thousands "
        "mark. Set the decimal mark (--decimal . or --decimal ,)."
    )
