"""Size limits on files, checked before their content is loaded. The values are judgement calls."""

from collections.abc import Sequence

from ncore.core.errors import InputError
from ncore.core.limits import MAX_EDGES, MAX_FEATURES
from ncore.io.names import count_header_names

MAX_BYTES = 2_000_000_000  # after decompression
MAX_ROWS = MAX_EDGES
MAX_COLUMNS = MAX_FEATURES + 10  # allows for id, label and split columns
MAX_CELLS = 250_000_000
MAX_SHEET_CELLS = 30_000_000  # a workbook's cells cost ten times the memory
MAX_EXPANSION = 300  # the compression ratio above which a file is taken for a decompression bomb
_MAX_UNCHECKED_BYTES = 50_000_000  # below this size, any compression ratio is accepted
_MAX_PREAMBLE_ROWS = 100  # allows for titles, comments and a header


def check_bytes(name: str, uncompressed_size: int, compressed_size: int) -> None:
    if uncompressed_size > MAX_BYTES:
        raise InputError(f"{name} holds more than {MAX_BYTES / 1e9:g} GB of data, which is the limit.")
    if uncompressed_size > max(_MAX_UNCHECKED_BYTES, MAX_EXPANSION * compressed_size):
        raise InputError(
            f"{name} expands to more than {MAX_EXPANSION} times its size, which is the limit. "
            "If it really is your data, give it uncompressed."
        )


def check_header(name: str, column_names: Sequence[str], expected_names: Sequence[str] = ()) -> None:
    """Raise InputError for too many features, before any column is read. The first column may
    hold the ids.
    """
    check_shape(name, 1, len(column_names))
    if (
        len(column_names) > MAX_FEATURES
        and len(column_names) - 1 - count_header_names(column_names[1:], expected_names) > MAX_FEATURES
    ):
        raise _build_width_error(name, len(column_names))


def _build_width_error(name: str, column_count: int) -> InputError:
    return InputError(f"{name} has {column_count:,} columns; the limit is {MAX_FEATURES:,} features.")


def check_shape(name: str, row_count: int, column_count: int = 1, max_cells: int = MAX_CELLS) -> None:
    if row_count > MAX_ROWS + _MAX_PREAMBLE_ROWS:
        raise InputError(f"{name} has more than {MAX_ROWS:,} rows, which is the limit on edges.")
    if column_count > MAX_COLUMNS:
        raise _build_width_error(name, column_count)
    if row_count * column_count > max_cells:
        raise InputError(
            f"{name} spans {row_count:,} rows × {column_count:,} columns; the limit is {max_cells:,} cells."
        )
