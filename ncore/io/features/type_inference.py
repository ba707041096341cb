"""Infer a column's type from its name and values. Thresholds are judgement calls."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ncore.io import names
from ncore.io.options import Options
from ncore.io.parsing.dates import infer_date_type, is_duration_column
from ncore.io.parsing.lists import count_word_gaps, infer_tag_separator, infer_vector_length, tokenize_words
from ncore.io.parsing.numbers import MAX_SMALL_CARDINALITY, infer_number_type, parse_plain_numbers
from ncore.io.table import Table
from ncore.io.text import NULL_TOKENS, TextColumn, is_list, match_pattern, parse_binary_values

_SAMPLE_SIZE = 2000
_MIN_CODE_DIGITS = 5  # of a number under a name such as "account", for it to be a code


def infer_type_name(table: Table, name: str, options: Options, *, keep: bool = False) -> str:
    """Return one of `schema.ALL_TYPES`. With `keep`, a column that looks like an identifier is a feature."""
    column = table.columns[name]
    if pa.types.is_nested(column.type):
        if not is_list(column) or pa.types.is_nested(column.type.value_type):
            return "nested"
        return "vector" if infer_vector_length(table, name) else "tags"
    is_code = _is_code(table, name)
    if not is_code and (type_name := _infer_measurement_type(table, name, options)):
        return type_name
    text = table.get_text(name).mask_tokens(NULL_TOKENS)
    value_count, filled_count = np.count_nonzero(text.counts), int((text.codes >= 0).sum())
    if not filled_count:
        return "empty"
    has_many_values = value_count > MAX_SMALL_CARDINALITY
    is_mostly_unique = value_count > filled_count / 2 and (has_many_values or value_count == filled_count > 3)
    if not is_code and (keep or not names.is_personal_name(name)):
        if infer_tag_separator(text):
            return "tags"
        if (is_mostly_unique or has_many_values) and count_word_gaps(text) >= (
            0.7 if is_mostly_unique else 2
        ):
            return "text" if keep or _has_repeated_word(text) else "identifier"
    if is_mostly_unique and not keep:
        return "identifier"
    if is_mostly_unique and (type_name := _infer_measurement_type(table, name, options)):
        return type_name
    if is_mostly_unique and value_count == filled_count and _has_repeated_word(text):
        return "text"
    is_boolean = parse_binary_values(text.merge_spellings().mask_tokens().values) is not None
    return "yes/no" if is_boolean else "category"


def _has_repeated_word(text: TextColumn) -> bool:
    tokens = tokenize_words(TextColumn.from_array(text.sample(_SAMPLE_SIZE)))
    return bool(tokens.count_rows_per_token().max(initial=0) > 1)


def _infer_measurement_type(table: Table, name: str, options: Options) -> str | None:
    numbers = parse_plain_numbers(table, name, options.decimal)
    if numbers is not None and np.isnan(numbers).all():
        return "empty"
    if numbers is not None and ((numbers == 0) | (numbers == 1)).all():
        return "yes/no"
    if infer_date_type(table, name, options):
        return "date"
    if numbers is not None or infer_number_type(table, name, options):
        return "number"
    if is_duration_column(table, name):
        return "duration"
    return "vector" if infer_vector_length(table, name) else None


def _is_code(table: Table, name: str) -> bool:
    """Return whether a column of digits identifies things, judged by its name and format alone."""
    is_identifier = names.is_identifier_name(name) or (name == "column 1" and table.header != "none")
    may_be_identifier = names.is_possible_identifier_name(name)
    if (
        not (is_identifier or may_be_identifier)
        and len(table)
        and 0 < len(str(table.columns[name][0].as_py())) <= 2
    ):
        return False  # too short to be zero-padded; this keeps wide tables fast
    head = table.get_head_text(name, 1000)
    values = head.values
    if not len(values) or not match_pattern(values, r"\+?\d[\d -]*(\.0)?").all():
        return False
    if match_pattern(values, r"\d{4}-\d\d(-\d\d)?").any():
        return False
    lengths = pc.min_max(pc.utf8_length(values)).as_py()
    is_unique = len(values) == (head.codes >= 0).sum() > MAX_SMALL_CARDINALITY
    if may_be_identifier and (is_unique or lengths["min"] >= _MIN_CODE_DIGITS):
        return True
    is_zero_padded = lengths["min"] == lengths["max"] > 2 and match_pattern(values, r"0\d+").any()
    return (is_identifier and not may_be_identifier) or bool(is_zero_padded)
