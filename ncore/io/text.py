"""Conversion of cells to text, and dictionary-encoded text columns."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ncore.io.factorize import factorize, find_indices, get_string_buffers, to_index_array, to_mask

TEXT = pa.large_string()
# An invisible suffix on the text of a cell that was stored as a number, so that "1.377" is never read as
# 1,377. Only the number parser uses it; TextColumn trims it.
NUMERIC_MARKER = "\u2063"
WHITESPACE = " \t\r\n\0\x1a\xa0\u200b\u200e\u200f\u202f\u3000\ufeff"
# NULL_TOKENS omits "NA" and "none", which can be values of a category.
_NULL_WORDS = ["n/a", "#n/a", "nan", "null", "\\n", "<na>", "-", "?"]
NULL_TOKENS = pa.array(_NULL_WORDS, TEXT)
MISSING_TOKENS = pa.array([*_NULL_WORDS, "", "na", "none", "nat", ".", "--", "—", "–"], TEXT)
_YES = pa.array(["yes", "y", "true", "t", "1", "ja", "oui", "wahr", "vrai", "si\u0301", "si", "sim"], TEXT)
_NO = pa.array(["no", "n", "false", "f", "0", "nein", "non", "falsch", "faux", "nee", "na\u0303o"], TEXT)
_MIN_ROWS_TO_SCAN = 10_000  # rows from which scanning for whitespace is assumed to be cheaper than trimming
_EMPTY, _NULL = pa.scalar("", TEXT), pa.scalar(None, TEXT)  # reused for each column of a wide table


@dataclass(frozen=True, eq=False)
class TextColumn:
    """A column as its distinct trimmed `values`, and each row's index among them in `codes`: -1 for a blank.

    An operation on `values` runs once for each distinct value, however often it repeats.
    """

    values: pa.Array
    codes: np.ndarray

    @classmethod
    def from_array(cls, column: pa.Array) -> TextColumn:
        if pa.types.is_primitive(column.type):  # so that each distinct number or date is formatted once
            column = column.dictionary_encode()
        if not pa.types.is_dictionary(column.type):
            untrimmed = cls(*factorize(cast_to_text(column)))
        else:
            dictionary, codes = column.dictionary, column.indices
            if len(dictionary) > len(column):  # a slice keeps the whole column's dictionary
                sample = pc.unique(codes).drop_null()
                dictionary, codes = dictionary.take(sample), pc.index_in(codes, sample)
            distinct, merged = factorize(cast_to_text(dictionary))
            untrimmed = cls(distinct, np.append(merged, -1).astype(np.int32)[to_index_array(codes)])
        return untrimmed.replace_values(trim_whitespace(untrimmed.values, WHITESPACE + NUMERIC_MARKER))

    def replace_values(self, replacements: pa.Array) -> TextColumn:
        """Return the column with each value replaced. Equal replacements are merged, and empty ones become
        blank.
        """
        if pc.any(pc.equal(replacements, _EMPTY)).as_py():
            replacements = blanks_to_null(replacements)
        if replacements is not self.values and pc.any(pc.not_equal(replacements, self.values)).as_py():
            values, codes = factorize(replacements)
            return TextColumn(values, self.expand_to_rows(codes, -1))
        if not replacements.null_count:
            return self
        is_valid = to_mask(replacements.is_valid())  # only nulls changed, so the rest stay distinct
        return TextColumn(
            replacements.drop_null(),
            self.expand_to_rows(np.where(is_valid, np.cumsum(is_valid, dtype=np.int32) - 1, -1), -1),
        )

    def expand_to_rows(self, by_value: np.ndarray, fill_value: float) -> np.ndarray:
        """Return `by_value`, which is indexed by distinct value, for each row, with `fill_value`
        for a blank.
        """
        return np.concatenate([by_value, np.full((1, *by_value.shape[1:]), fill_value, by_value.dtype)])[
            self.codes
        ]

    def sample(self, size: int) -> pa.Array:
        """Return at most `size` non-blank cells, evenly spaced."""
        codes = self.codes[self.codes >= 0]
        return self.values.take(codes[:: len(codes) // size + 1])

    def find_first_row(self, value_mask: np.ndarray) -> tuple[int, str]:
        """Return the index and value of the first row whose value is in `value_mask`."""
        row = int(self.expand_to_rows(value_mask, False).argmax())
        return row, self.values[self.codes[row]].as_py()

    @cached_property
    def counts(self) -> np.ndarray:
        return np.bincount(self.codes + 1, minlength=len(self.values) + 1)[1:]

    def mask_tokens(self, tokens: pa.Array = MISSING_TOKENS) -> TextColumn:
        """Return the column with the lower-case `tokens` blank, in any letter case."""
        is_token = pc.is_in(pc.ascii_lower(self.values), tokens)
        return (
            self.replace_values(pc.if_else(is_token, None, self.values)) if pc.any(is_token).as_py() else self
        )

    def merge_spellings(self) -> TextColumn:
        """Merge spellings such as "Fraud" and "fraud " into the most frequent one."""
        return self.merge_groups(factorize(normalize_spelling(self.values))[1])

    def merge_groups(self, groups: np.ndarray) -> TextColumn:
        """Merge each group of values into its most frequent one. `groups` has each value's group, numbered
        from 0.
        """
        if groups.max(initial=-1) + 1 == len(groups):
            return self
        order = argsort_by_frequency(self.values, self.counts)
        most_frequent = order[np.unique(groups[order], return_index=True)[1]]
        return TextColumn(self.values.take(most_frequent), self.expand_to_rows(groups, -1))


def argsort_by_frequency(values: pa.Array, counts: np.ndarray) -> np.ndarray:
    """Return indices by descending count. Ties are broken by value, so that row order has no effect."""
    keys = pa.table({"count": counts, "value": values})
    return pc.sort_indices(keys, [("count", "descending"), ("value", "ascending")]).to_numpy()


def take_or_null(values: pa.Array, indices: np.ndarray) -> pa.Array:
    """Return the `values` at `indices`, with null where an index is -1."""
    return values.take(pa.array(indices, mask=indices < 0))


def cast_to_text(column: pa.Array) -> pa.Array:
    """Convert any column to text. An integral float has no ".0", since pandas stores ids with blanks as
    floats.
    """
    if pa.types.is_floating(column.type):
        column = column.cast(pa.float64())
        is_integer = pc.and_(pc.equal(pc.floor(column), column), pc.less(pc.abs(column), 2.0**53))
        digits = pc.if_else(is_integer, column, 0.0).cast(pa.int64()).cast(TEXT)
        return pc.if_else(pc.is_nan(column), None, pc.if_else(is_integer, digits, column.cast(TEXT)))
    if pa.types.is_duration(column.type):  # Arrow's cast omits the unit
        seconds = column.to_numpy(zero_copy_only=False) / np.timedelta64(1, "s")
        return pa.array([None if np.isnan(duration) else f"{duration:f}s" for duration in seconds], TEXT)
    if pa.types.is_decimal(column.type):  # DECIMAL(38, 10) pads 7 to 7.0000000000, and writes 0 as 0E-10
        return pc.replace_substring_regex(column.cast(TEXT), r"(\.\d*[1-9])0+$|\.0+$|^(0)E-\d+$", r"\1\2")
    if pa.types.is_interval(column.type):
        intervals = column.to_pylist()
        return pa.array(
            [duration and f"{duration[0]}mo {duration[1]}d {duration[2] / 1e9:f}s" for duration in intervals],
            TEXT,
        )
    try:
        return column.cast(TEXT)
    except pa.ArrowInvalid, pa.ArrowNotImplementedError:  # lists, records and raw bytes
        return pa.array([None if value is None else str(value) for value in column.to_pylist()], TEXT)


def cast_to_cells(column: pa.Array) -> pa.Array:
    """Convert any column to text, with NUMERIC_MARKER after each fractional number."""
    text = cast_to_text(column)
    if not (pa.types.is_floating(column.type) or pa.types.is_decimal(column.type)):
        return text
    return pc.replace_substring_regex(text, r"^(-?\d+\.\d+)$", rf"\1{NUMERIC_MARKER}")


def format_cell(cell: object) -> str:
    """Convert one value to text, with NUMERIC_MARKER after a fractional number."""
    if not isinstance(cell, float):
        return str(cell)
    text = str(cell).removesuffix(".0")
    return text + NUMERIC_MARKER * ("." in text and "e" not in text)


def get_rows(columns: Sequence[pa.Array], indices: np.ndarray) -> list[list[str]]:
    """Return the rows of text `columns` at `indices`, with "" for a blank."""
    cells = [column.take(indices).fill_null("").to_pylist() for column in columns]
    return [[cell.removesuffix(NUMERIC_MARKER) for cell in row] for row in zip(*cells, strict=True)]


def mask_digits(cell: str) -> str:
    """Replace each run of digits with one 0. Ids of one scheme give the same result."""
    return re.sub(r"\d+", "0", cell)


def is_list(column: pa.Array) -> bool:
    predicates = pa.types.is_list, pa.types.is_large_list, pa.types.is_fixed_size_list
    return any(is_type(column.type) for is_type in predicates)


def blanks_to_null(values: pa.Array) -> pa.Array:
    return pc.if_else(pc.equal(values, _EMPTY), _NULL, values)


def parse_booleans(values: pa.Array) -> np.ndarray:
    """Return 1 for each value that means yes, 0 for no, and -1 for any other."""
    keys = normalize_spelling(values)
    return np.where(find_indices(keys, _YES) >= 0, 1, np.where(find_indices(keys, _NO) >= 0, 0, -1))


def parse_binary_values(values: pa.Array) -> np.ndarray | None:
    """Return a mask of the values that mean yes, or None unless all mean yes or no and both occur."""
    if len(values) > len(_YES) + len(_NO):
        return None
    booleans = parse_booleans(values)
    return booleans == 1 if set(booleans) == {0, 1} else None


def trim_whitespace(values: pa.Array, characters: str = WHITESPACE) -> pa.Array:
    """Trim `characters` from each value. A long column of printable ASCII without spaces is not copied."""
    if len(values) > _MIN_ROWS_TO_SCAN and get_string_buffers(values)[0].view(np.int8).min(initial=127) > ord(
        " "
    ):
        return values
    return pc.utf8_trim(values, characters)


def normalize_spelling(values: pa.Array) -> pa.Array:
    """Return keys that ignore case, spacing, Unicode form, curly apostrophes, and a final "." or ".0"."""
    lower = pc.utf8_lower(pc.utf8_normalize(values, "NFKD"))
    single_spaced = pc.replace_substring_regex(pc.replace_substring(lower, "’", "'"), r"\s+", " ")
    return pc.replace_substring_regex(single_spaced, r"^\+?(-?\d+)[.,]0{1,2}$|([a-z])\.$", r"\1\2")


def match_pattern(values: pa.Array, pattern: str) -> np.ndarray:
    """Return a mask of the values that fully match `pattern`, ignoring case."""
    return to_mask(pc.match_substring_regex(values, f"(?i)^(?:{pattern})$"))


def find_normalized_indices(values: pa.Array, candidates: Sequence[str]) -> np.ndarray:
    """Return each value's index in `candidates`, or -1. An exact match outranks one by
    `normalize_spelling`.
    """
    candidate_array = pa.array(candidates, TEXT)
    indices = find_indices(values, candidate_array)
    is_unmatched = indices < 0
    indices[is_unmatched] = find_indices(
        normalize_spelling(values.filter(is_unmatched)), normalize_spelling(candidate_array)
    )
    return indices
