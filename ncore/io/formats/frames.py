"""Tables whose columns have types: Parquet files and pandas frames."""

from itertools import islice
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
lazy import pyarrow.parquet as pq

from ncore.core.errors import InputError
from ncore.io.limits import check_bytes, check_header, check_shape
from ncore.io.names import ID_NAMES, find_known_names
from ncore.io.table import Table, deduplicate_names
from ncore.io.text import TEXT, format_cell

_BATCH_ROWS = 1 << 18  # rows decoded between two checks of the size limit
# A text column is kept dictionary-encoded if it has a longer value, or is stored in fewer bytes a row.
_MAX_PLAIN_VALUE_BYTES, _MIN_PLAIN_BYTES_PER_ROW = 200, 4  # judgement calls


def read_parquet(name: str, data: bytes) -> Table:
    try:
        metadata = pq.read_metadata(pa.BufferReader(data))
        check_header(name, metadata.schema.names)
        groups = [metadata.row_group(index) for index in range(metadata.num_row_groups)]
        check_bytes(name, sum(group.total_byte_size for group in groups), len(data))
        chunks = [[group.column(index) for group in groups] for index in range(metadata.num_columns)]
        value_count = sum(chunk.num_values for column in chunks for chunk in column)  # includes list items
        check_shape(name, metadata.num_rows, value_count // max(metadata.num_rows, 1))
        dictionary_columns = _select_dictionary_columns(data, metadata, chunks)
        file = pq.ParquetFile(pa.BufferReader(data), read_dictionary=dictionary_columns)
        batches, size = [], 0
        for batch in file.iter_batches(_BATCH_ROWS):
            size += sum(column.nbytes for column in batch if not pa.types.is_dictionary(column.type))
            check_bytes(name, size, len(data))
            batches.append(batch)
        content = _restore_pandas_columns(pa.Table.from_batches(batches, file.schema_arrow))
    except (pa.ArrowException, OSError, ValueError, LookupError, TypeError) as error:
        if isinstance(error, InputError):
            raise
        raise InputError(f"{name} is not a readable Parquet file: {error}") from error
    names = deduplicate_names([name.replace("__index_level_0__", "index") for name in content.column_names])
    columns = {name: column.combine_chunks() for name, column in zip(names, content.columns, strict=True)}
    return Table(name, columns, np.arange(content.num_rows) + 1)


def _restore_pandas_columns(content: pa.Table) -> pa.Table:
    """Restore the periods, intervals and RangeIndex that only pandas' metadata describes."""
    metadata = content.schema.pandas_metadata or {}
    dtypes = {column["field_name"]: str(column["numpy_type"]) for column in metadata.get("columns", ())}
    for index, name in enumerate(content.column_names):
        if dtypes.get(name, "").startswith(("period", "interval")):
            dtype: Any = pd.api.types.pandas_dtype(dtypes[name])
            values = pd.Series(dtype.__from_arrow__(content[index]))
            content = content.set_column(index, name, to_arrow_array(values))
    for level in metadata.get("index_columns", ()):
        if isinstance(level, dict):
            ids = range(level["start"], level["stop"], level["step"])
            is_default = level["name"] is None and ids == range(len(ids))
            if not is_default and len(ids) == content.num_rows and level["name"] not in content.column_names:
                content = content.add_column(0, str(level["name"] or "index"), pa.array(ids, pa.int64()))
    return content


def _select_dictionary_columns(data: bytes, metadata: Any, chunks: list[list[Any]]) -> list[str]:
    """Return the text columns to keep dictionary-encoded, so that a long value in many rows is stored once.

    Columns with many distinct values, all short, are faster to read in full. `chunks` holds the metadata of
    each column in each row group.
    """
    selected: list[str] = []
    undecided: list[str] = []
    for column, column_chunks in zip(metadata.schema, chunks, strict=False):
        encodings = " ".join(encoding for chunk in column_chunks for encoding in chunk.encodings)
        is_text = column.physical_type == "BYTE_ARRAY" and column.path == column.name
        if is_text and "DICTIONARY" in encodings and "DELTA" not in encodings:
            size = sum(chunk.total_uncompressed_size for chunk in column_chunks)
            (selected if size < _MIN_PLAIN_BYTES_PER_ROW * metadata.num_rows else undecided).append(
                column.path
            )
    file = pq.ParquetFile(pa.BufferReader(data), read_dictionary=undecided)
    for group in range(metadata.num_row_groups if undecided else 0):
        for row in islice(file.iter_batches(1, [group], undecided), 1):  # carries the row group's dictionary
            selected += [name for name in row.column_names if _has_long_value(row[name])]
    return selected


def _has_long_value(column: pa.Array) -> bool:
    is_dictionary = pa.types.is_dictionary(column.type)
    return (
        is_dictionary and (pc.max(pc.binary_length(column.dictionary)).as_py() or 0) > _MAX_PLAIN_VALUE_BYTES
    )


def convert_frame(name: str, frame: pd.DataFrame, role: str, first_row: int = 0) -> Table:
    """Convert `frame`. Named index levels become columns, as does the index of a node frame without ids."""
    levels = [level for level in frame.index.names if level is not None and str(level) not in map(str, frame)]
    names = [*map(str, levels), *map(str, frame.columns)]
    check_header(name, names)
    check_shape(name, *frame.shape)
    values = [*map(frame.index.get_level_values, levels), *(series for _, series in frame.items())]
    if role == "nodes" and not levels and not find_known_names(names, ID_NAMES):
        names.append("index" if pd.api.types.is_integer_dtype(frame.index) else "id")
        values.append(frame.index.to_flat_index())
    columns = dict(zip(deduplicate_names(names), map(to_arrow_array, values), strict=True))
    return Table(name, columns, np.arange(len(frame)) + first_row, role=role)


def to_arrow_array(values: pd.Series | pd.Index | list[Any]) -> pa.Array:
    """Convert `values`. A period becomes its start time, and intervals and mixed types become text."""
    dtype = getattr(values, "dtype", None)
    value_dtype = dtype.categories.dtype if isinstance(dtype, pd.CategoricalDtype) else dtype
    if isinstance(value_dtype, pd.PeriodDtype):
        values = pd.PeriodIndex(values).to_timestamp()
    elif isinstance(value_dtype, pd.IntervalDtype):
        values = [None if pd.isna(value) else str(value) for value in values]
    try:
        column = pa.array(values, from_pandas=True)
    except pa.ArrowException, OverflowError, TypeError:
        series = pd.Series(values, dtype=object)
        column = pa.array(series.map(format_cell).mask(series.isna()), TEXT, from_pandas=True)
    column = column.combine_chunks() if isinstance(column, pa.ChunkedArray) else column
    return column.cast(TEXT) if column.type in (pa.string(), pa.null()) else column
