"""Fit a column's encoding for its declared type, and join the encoded columns into features."""

from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np
import pyarrow as pa
import scipy.sparse as sp

from ncore.core.errors import InputError
from ncore.core.features import FeatureKind, Features
from ncore.core.limits import check_size
from ncore.io.features.blocks import ColumnEncoder, FeatureBlock
from ncore.io.options import Options
from ncore.io.parsing import column_types
from ncore.io.parsing.column_types import ColumnType, Excluded
from ncore.io.parsing.dates import infer_date_type
from ncore.io.parsing.lists import Tokens, infer_tag_separator, infer_vector_length
from ncore.io.parsing.money import infer_money_type
from ncore.io.parsing.numbers import MAX_SMALL_CARDINALITY, infer_number_type, parse_plain_numbers
from ncore.io.report import Report, format_count
from ncore.io.table import Table
from ncore.io.text import argsort_by_frequency

# Features from one column. Both limits are judgement calls.
MAX_CATEGORIES = 1000  # values of a category, or tags
MAX_WORDS = 5000


def encode_column(table: Table, name: str, type_name: str, options: Options, report: Report) -> FeatureBlock:
    """Fit an encoding of type `type_name` to a column, and return its features. A constant gives none."""
    encoder = ColumnEncoder(table, name, options, report)
    column_type = _FIT_FUNCTIONS[type_name](encoder)
    if column_type is None:
        raise InputError(f"{table.name}: no cell of {name!r} can be read as {type_name!r}.")
    block = encoder.transform(column_type)
    if block.matrix is not None and (reason := _find_constant_reason(block.matrix)):
        report.add(
            "ignored", "constant columns", reason == "constant", f"{name!r} is constant, so it is left out."
        )
        return encoder.transform(Excluded(reason))
    return block


def apply_encoding(
    table: Table, name: str, encoding: object, options: Options, report: Report
) -> FeatureBlock:
    """Return a column's features under `encoding`, the `FeatureBlock.schema` of a training column."""
    return ColumnEncoder(table, name, options, report).transform(
        column_types.validate_json_value(encoding, ColumnType)
    )


def join_blocks(blocks: Sequence[FeatureBlock], row_count: int) -> Features:
    """Return the blocks side by side, padded with missing values to `row_count` rows."""
    used = [block for block in blocks if block.matrix is not None]
    if not used:
        return Features.from_matrix(None, row_count)
    feature_names = [name for block in used for name in block.names]
    check_size(features=len(feature_names))
    kinds = np.repeat([block.kind for block in used], [len(block.names) for block in used])
    matrix = sp.hstack([block.matrix for block in used], format="csc").tocsr()
    if padding_count := row_count - matrix.shape[0]:
        missing_row = sp.csr_array(np.where(kinds <= FeatureKind.DATE, np.nan, 0).astype(np.float32)[None])
        matrix = sp.vstack([matrix, missing_row[np.zeros(padding_count, int)]], format="csr")
    columns = [block.column for block in used for _ in block.names]
    exact_dates = {
        block.names[0]: np.pad(block.exact_dates, (0, padding_count), constant_values=np.nan)
        for block in used
        if block.exact_dates is not None
    }
    features = Features.from_matrix(matrix, row_count, feature_names, kinds, columns)
    return replace(features, exact_dates=exact_dates)


def join_kind_blocks(parts: Sequence[tuple[str, int, Sequence[FeatureBlock]]], node_count: int) -> Features:
    """Return the features of several kinds, each (name, first node, blocks) and missing in other rows."""
    if len(parts) <= 1:
        return join_blocks(parts[0][2] if parts else [], node_count)
    matrices, kinds, exact_dates = [], [], {}
    feature_names: list[str] = []
    columns: list[str] = []
    for kind, start, blocks in parts:
        features = join_blocks(blocks, node_count).select_rows(np.roll(np.arange(node_count), start))
        check_size(features=len(feature_names) + len(features))
        matrices.append(features.matrix)
        earlier_columns = set(columns)
        for name, column in zip(features.names, features.columns, strict=True):
            prefix = f"{kind}: " * (column in earlier_columns)
            feature_names.append(prefix + name)
            columns.append(prefix + (column or name))
            if name in features.exact_dates:
                exact_dates[prefix + name] = features.exact_dates[name]
        kinds.append(features.kinds)
    matrix = sp.hstack(matrices, format="csr")
    features = Features.from_matrix(matrix, node_count, feature_names, np.concatenate(kinds), columns)
    return replace(features, exact_dates=exact_dates)


def _find_constant_reason(matrix: sp.csc_array) -> str:
    """Return "empty" or "constant" if all rows of `matrix` are equal, else ""."""
    row_count, feature_count = matrix.shape
    if (
        not row_count
        or not feature_count
        or (matrix.nnz == row_count * feature_count and np.isnan(matrix.data).all())
    ):
        return "empty"
    counts = np.diff(matrix.indptr)
    if not ((counts == 0) | (counts == row_count)).all():
        return ""
    values = matrix.data.reshape(-1, row_count)
    return "constant" if (values == values[:, :1]).all() else ""


def _fit_number(column: ColumnEncoder) -> ColumnType | None:
    number_type = infer_number_type(column.table, column.name, column.options, forced=True)
    return number_type and infer_money_type(column.table, column.name, number_type, column.options)


def _fit_boolean(column: ColumnEncoder) -> ColumnType:
    numbers = parse_plain_numbers(column.table, column.name)
    is_blank = column.text.mask_tokens().codes < 0 if numbers is None else np.isnan(numbers)
    return column_types.Boolean(bool(is_blank.any()))


def _fit_identifier(column: ColumnEncoder) -> ColumnType:
    repeats = bool(column.text.counts.max(initial=0) > 1)
    return Excluded("an identifier" + " that could link rows" * repeats, repeats)


def _fit_vector(column: ColumnEncoder) -> ColumnType | None:
    length = infer_vector_length(column.table, column.name, forced=True)
    return column_types.Vector(length) if length else None


def _fit_category(column: ColumnEncoder) -> ColumnType:
    text = column.text.merge_spellings()
    merged_count = len(column.text.values) - len(text.values)
    message = f"{column.name!r}: merged {format_count(merged_count, 'variant spelling')}."
    column.report.add("merged", "spellings", merged_count, message)
    value_count = int(np.count_nonzero(text.counts))
    min_count = 1 if value_count <= MAX_SMALL_CARDINALITY or text.counts.max() == 1 else 2
    values = _select_frequent(text.values, text.counts, min_count, MAX_CATEGORIES)
    return column_types.Category(values, len(values) < value_count, bool((text.codes < 0).any()))


def _fit_tags(column: ColumnEncoder) -> ColumnType:
    separator = infer_tag_separator(column.text, forced=True)
    tokens = column.tokenize(separator)
    tags = _build_vocabulary(
        tokens, 1 if len(tokens.tokens.values) <= MAX_SMALL_CARDINALITY else 2, MAX_CATEGORIES
    )
    return column_types.Tags(separator, tags) if tags else _fit_identifier(column)


def _fit_text(column: ColumnEncoder) -> ColumnType:
    tokens = column.tokenize(None)
    words = _build_vocabulary(tokens, 2, MAX_WORDS) or _build_vocabulary(tokens, 1, MAX_WORDS)
    return column_types.Words(words) if words else _fit_identifier(column)


def _build_vocabulary(tokens: Tokens, min_count: int, max_size: int) -> tuple[str, ...]:
    return _select_frequent(tokens.tokens.values, tokens.count_rows_per_token(), min_count, max_size)


def _select_frequent(values: pa.Array, counts: np.ndarray, min_count: int, max_size: int) -> tuple[str, ...]:
    values, counts = values.filter(counts >= min_count), counts[counts >= min_count]
    return tuple(values.take(argsort_by_frequency(values, counts)[:max_size]).to_pylist())


_FIT_FUNCTIONS: dict[str, Callable[[ColumnEncoder], ColumnType | None]] = {
    "number": _fit_number,
    "date": lambda column: infer_date_type(column.table, column.name, column.options, forced=True),
    "duration": lambda _: column_types.Duration(),
    "category": _fit_category,
    "currency": _fit_category,
    "yes/no": _fit_boolean,
    "tags": _fit_tags,
    "text": _fit_text,
    "vector": _fit_vector,
    "identifier": _fit_identifier,
    "excluded": lambda _: Excluded("excluded"),
    "empty": lambda _: Excluded("empty"),
    "nested": lambda _: Excluded("nested values"),
}
