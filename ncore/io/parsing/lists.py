"""Cells with several items: a vector of numbers, a set of tags, or words."""

import re
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import scipy.sparse as sp

from ncore.io.factorize import find_indices, to_mask
from ncore.io.parsing.numbers import ParsedColumn, is_mostly_parsable, to_floats
from ncore.io.table import Table
from ncore.io.text import TEXT, TextColumn, is_list, match_pattern

_SAMPLE_SIZE = 1000
# The fraction of values that must contain a tag separator, and of tags that must occur both first and later
# in a cell; and the fraction of vectors that must have the same length. Judgement calls.
_MIN_TAG_FRACTION, _MIN_SAME_LENGTH_FRACTION = 0.2, 0.9
_NUMBER = r"(?:[-+]?(?:\d+\.?\d*|\.\d+)(?:e[-+]?\d+)?|nan|none|null)"
_BRACKETS = r"(?s)^(?:array\(|tensor\()?[\[({]+\s*(.*?)[\s,]*[\])}]+$"
_VECTOR_SEPARATOR = r"\s*[,;|]\s*|\s+"
_TAG_SEPARATORS = ("|", ";", ",", "、", "/")
# Scripts that put no spaces between words: Thai, kana and Chinese characters.
_UNSPACED = "[\u0e00-\u0e7f\u3041-\u30ff\u3400-\u9fff]"
_UNSPACED_RUN = re.compile(f"{_UNSPACED}+")


@dataclass(frozen=True, eq=False)
class Tokens:
    """The tags or words of a column. Token `i` occurs in the distinct value `value_indices[i]` of `cells`."""

    cells: TextColumn
    tokens: TextColumn
    value_indices: np.ndarray

    @classmethod
    def from_lists(cls, cells: TextColumn, lists: pa.Array) -> Tokens:
        tokens = TextColumn.from_array(lists.flatten())
        is_present = tokens.codes >= 0
        value_indices = pc.list_parent_indices(lists).to_numpy()[is_present].astype(np.int32)
        return cls(cells, TextColumn(tokens.values, tokens.codes[is_present]), value_indices)

    def count_rows_per_token(self) -> np.ndarray:
        """Return the document frequency of each distinct token."""
        return (self._count_by_value(self.tokens.codes, len(self.tokens.values)) > 0).T @ np.append(
            self.cells.counts, 0
        )

    def build_count_matrix(self, vocabulary: tuple[str, ...]) -> sp.csc_array:
        """Return token counts of shape [rows, len(vocabulary)]."""
        token_indices = find_indices(self.tokens.values, pa.array(vocabulary, TEXT))[self.tokens.codes]
        return self._count_by_value(token_indices, len(vocabulary))[self.cells.codes].tocsc()

    def explode_rows(self) -> tuple[np.ndarray, TextColumn]:
        """Return a row index and a token for each distinct token of each row."""
        counts = self._count_by_value(self.tokens.codes, len(self.tokens.values))[self.cells.codes].tocoo()
        return counts.row.astype(np.int32), TextColumn(self.tokens.values, counts.col)

    def _count_by_value(self, token_indices: np.ndarray, width: int) -> sp.csr_array:
        keep_mask = token_indices >= 0
        indptr = np.cumsum(
            np.bincount(self.value_indices[keep_mask] + 1, minlength=len(self.cells.values) + 2)
        )
        parts = np.ones(indptr[-1], np.float32), token_indices[keep_mask], indptr.astype(np.int32)
        matrix = sp.csr_array(parts, shape=(len(indptr) - 1, width))  # the last row is for blank cells
        matrix.sum_duplicates()
        return matrix


def tokenize_words(text: TextColumn) -> Tokens:
    """Split into lower-case words. A script without spaces is split into character bigrams."""
    lower = pc.utf8_lower(text.values)
    if not pc.all(pc.string_is_ascii(lower)).as_py():
        lower = pc.utf8_lower(pc.utf8_normalize(lower, "NFKC"))
        if pc.any(pc.match_substring_regex(lower, _UNSPACED)).as_py():
            lower = pa.array(
                [_UNSPACED_RUN.sub(_split_into_bigrams, value) for value in lower.to_pylist()], TEXT
            )
    # Splitting on spaces is much faster than on a pattern, and leaves few distinct pieces to split further.
    pieces = Tokens.from_lists(text, pc.utf8_split_whitespace(lower))
    words_by_piece = Tokens.from_lists(
        pieces.tokens, pc.split_pattern_regex(pieces.tokens.values, r"[^\pL\pN\pM]+")
    )
    words = words_by_piece._count_by_value(words_by_piece.tokens.codes, len(words_by_piece.tokens.values))[
        pieces.tokens.codes
    ]
    repeats = words.data.astype(int)
    value_indices = np.repeat(pieces.value_indices, np.diff(words.indptr))
    return Tokens(
        text,
        TextColumn(words_by_piece.tokens.values, words.indices.repeat(repeats)),
        value_indices.repeat(repeats),
    )


def _split_into_bigrams(run: re.Match[str]) -> str:
    characters = run.group()
    return f" {' '.join(characters[index : index + 2] for index in range(max(len(characters) - 1, 1)))} "


def count_word_gaps(text: TextColumn) -> float:
    """Return the mean number of gaps between words in a value. Four unspaced characters count as one gap."""
    sample = text.values[:: len(text.values) // _SAMPLE_SIZE + 1]
    gaps = pc.count_substring_regex(sample, rf"\pL\S*\s+\S|{_UNSPACED}{{4}}")
    return float(pc.mean(gaps).as_py() or 0)


def tokenize_tags(text: TextColumn, separator: str) -> Tokens:
    """Split "a; b", or a Python or JSON list, into lower-case tags."""
    contents = pc.replace_substring_regex(
        pc.utf8_lower(pc.utf8_normalize(text.values, "NFKC")), _BRACKETS, r"\1"
    )
    contents = pc.replace_substring_regex(contents, r"""['"]\s*,?\s+['"]|['"],['"]""", separator)
    pieces = Tokens.from_lists(text, pc.split_pattern(contents, separator))
    tags = pieces.tokens.replace_values(pc.utf8_trim(pieces.tokens.values, "'\" ")).mask_tokens()
    keep_mask = tags.codes >= 0
    return Tokens(text, TextColumn(tags.values, tags.codes[keep_mask]), pieces.value_indices[keep_mask])


def infer_tag_separator(text: TextColumn, *, forced: bool = False) -> Any:
    """Return the separator of the column's tags, or None if it has no tags and is not `forced`.

    Tags are short and occur both first and later in a cell, unlike the parts of "Paris, Texas".
    """
    sample = TextColumn.from_array(text.sample(_SAMPLE_SIZE))
    if len(sample.values) and match_pattern(sample.values, r"\[.*\]|[({]'.*'[,)}]+|\(\)").all():
        return ","
    if match_pattern(sample.values, r"[\d/]+|[(\[].*").all() and not forced:  # fractions, or intervals
        return None
    counts = {
        separator: to_mask(pc.match_substring(sample.values, separator)).sum()
        for separator in _TAG_SEPARATORS
    }
    for separator in (
        separator
        for separator in _TAG_SEPARATORS
        if counts[separator] > max(_MIN_TAG_FRACTION * len(sample.values), 1)
    ):
        tokens = tokenize_tags(sample, separator)
        tags, is_first = tokens.tokens, np.diff(tokens.value_indices, prepend=-1) > 0
        varies_position = np.isin(tags.codes, np.intersect1d(tags.codes[is_first], tags.codes[~is_first]))
        if len(varies_position) and varies_position.mean() > _MIN_TAG_FRACTION and count_word_gaps(tags) < 2:
            return separator
    if forced:
        return max(counts, key=counts.__getitem__) if any(counts.values()) else " "
    return None


def infer_vector_length(table: Table, name: str, *, forced: bool = False) -> int:
    """Return the length of the vectors in the column's cells, or 0 if it holds something else."""
    column = table.columns[name]
    if _is_number_list(column):
        lengths = column.value_lengths().drop_null().to_numpy()
    else:
        text = table.get_text(name).mask_tokens()
        if not (forced or is_mostly_parsable(text, _match_vectors)):
            return 0
        sample = text.sample(_SAMPLE_SIZE)
        lengths = _split_vectors(sample).value_lengths().drop_null().to_numpy()
        # "3;17" is more likely two tags than a vector.
        if not (forced or match_pattern(sample, r"(?s).*[.\[(].*").any() or lengths.min(initial=99) > 3):
            return 0
    counts = np.bincount(lengths[lengths > 0], minlength=1)
    return int(counts.argmax()) if forced or counts.max() > _MIN_SAME_LENGTH_FRACTION * counts.sum() else 0


def read_vectors(table: Table, name: str, length: int) -> ParsedColumn:
    """Return `length` numbers for each row. A vector of another length is invalid."""
    column = table.columns[name]
    if _is_number_list(column):
        is_filled = to_mask(pc.greater(column.value_lengths(), 0))
        return ParsedColumn.from_distinct(
            TextColumn(column, np.where(is_filled, np.arange(len(column)), -1)),
            _stack_vectors(column, length),
        )
    text = table.get_text(name).mask_tokens()
    return ParsedColumn.from_distinct(text, _stack_vectors(_split_vectors(text.values), length))


def _is_number_list(column: pa.Array) -> bool:
    return is_list(column) and (
        pa.types.is_floating(column.type.value_type) or pa.types.is_integer(column.type.value_type)
    )


def _match_vectors(values: pa.Array) -> np.ndarray:
    contents, intervals = (
        pc.replace_substring_regex(values, _BRACKETS, r"\1"),
        match_pattern(values, r"\(.*\]|\[.*\)"),
    )
    return match_pattern(contents, rf"{_NUMBER}((?:{_VECTOR_SEPARATOR}){_NUMBER})+") & ~intervals


def _split_vectors(values: pa.Array) -> pa.Array:
    """Return each value as a list of numerals, or null if it is not a vector."""
    contents = pc.replace_substring_regex(pc.utf8_lower(values), _BRACKETS, r"\1")
    contents = pc.if_else(
        _match_vectors(values), pc.replace_substring_regex(contents, "none|null", "nan"), None
    )
    return pc.split_pattern_regex(contents, _VECTOR_SEPARATOR)


def _stack_vectors(lists: pa.Array, length: int) -> np.ndarray:
    has_length = to_mask(pc.equal(lists.value_lengths(), length))
    values = np.full((len(lists), length), np.nan, np.float32)
    with np.errstate(over="ignore"):
        values[has_length] = to_floats(lists.filter(has_length).flatten()).reshape(-1, length)
    return values
