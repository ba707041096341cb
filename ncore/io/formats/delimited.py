"""CSV, TSV, edge lists and adjacency lists, parsed in memory by Arrow."""

import re
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from ncore.core.errors import InputError
from ncore.io.factorize import to_mask
from ncore.io.formats.adjacency_lists import convert_adjacency_list, may_be_adjacency_list
from ncore.io.formats.dialects import (
    DOUBLE_COLON,
    MAX_LINE_BYTES,
    mask_quoted,
    normalize_dialect,
    remove_comments,
    sample_lines,
)
from ncore.io.formats.grids import extract_table
from ncore.io.limits import check_header, check_shape
from ncore.io.report import Report, format_count
from ncore.io.table import Table
from ncore.io.text import TEXT, mask_digits, take_or_null

_END_MARKER = "end-of-table"


@dataclass(frozen=True, eq=False)
class _RowGroup:
    """The rows of a file that have the same number of cells, and their indices in the file."""

    indices: np.ndarray
    columns: list[pa.Array]


def read_delimited(name: str, text: bytes, expected_names: Sequence[str]) -> list[Table]:
    """Return the table in UTF-8 `text`, if it has one, or the nodes and edges of an adjacency list."""
    text, delimiter = normalize_dialect(text)
    sample = sample_lines(text)
    if not sample:
        return []
    check_header(name, sample[0].replace('"', "").split(delimiter), expected_names)
    width = Counter(line.count(delimiter) + 1 for line in mask_quoted(sample)).most_common(1)[0][0]
    line_count = text.count(b"\n") + (not text.endswith(b"\n"))
    check_shape(name, line_count, width)
    text, comment_count = remove_comments(text, delimiter, width, expected_names)
    groups = _parse_rows(name, text, delimiter, width)
    row_count = sum(len(group.indices) for group in groups)
    if row_count < line_count and width > 1:
        _reject_merged_rows(name, groups, delimiter, width)
    if may_be_adjacency_list(name, sample, delimiter, expected_names) and (
        tables := convert_adjacency_list(name, *_flatten_cells(groups), expected_names)
    ):
        return tables
    widths = np.zeros(row_count, np.int32)
    for group in groups:
        widths[group.indices] = len(group.columns)
    check_shape(name, len(widths), int(widths.max(initial=0)))
    grid = groups[0].columns if len(groups) == 1 else _pad_rows(groups, widths)
    if any('="' in line for line in sample):  # exports write ="007" so that a spreadsheet keeps the zeros
        grid = [pc.replace_substring_regex(column, r'^="(\d+)"$', r"\1") for column in grid]
    report = Report()
    report.add(
        "ignored",
        "comments",
        comment_count,
        f"{name}: skipped {format_count(comment_count, 'comment line')}.",
    )
    table = extract_table(name, grid, expected_names, report, delimiter.replace(DOUBLE_COLON, "::"), widths)
    return [] if table is None else [table]


def _parse_rows(name: str, text: bytes, delimiter: str, width: int) -> list[_RowGroup]:
    """Parse every row. Rows are grouped by their number of cells, since Arrow reads one width at a time."""
    irregular_rows: list[pyarrow.csv.InvalidRow] = []

    def collect_row(row: pyarrow.csv.InvalidRow) -> str:
        irregular_rows.append(row)
        return "skip"

    def parse_columns(content: bytes, width: int) -> list[pa.Array]:
        check_shape(name, 1, width)
        names = list(map(str, range(width)))
        table = pyarrow.csv.read_csv(
            pa.BufferReader(content),
            pyarrow.csv.ReadOptions(use_threads=False, block_size=MAX_LINE_BYTES, column_names=names),
            pyarrow.csv.ParseOptions(
                delimiter=delimiter,
                newlines_in_values=True,
                ignore_empty_lines=False,
                invalid_row_handler=collect_row,
            ),
            pyarrow.csv.ConvertOptions(check_utf8=False, column_types=dict.fromkeys(names, TEXT)),
        )
        return [column.combine_chunks() for column in table.columns]

    # An unclosed quote consumes the rest of the file without an error. A missing marker row reveals it.
    marker_row = "\n" * (not text.endswith(b"\n")) + _END_MARKER + delimiter * width + "\n"
    try:
        columns = parse_columns(text + marker_row.encode(), width)
    except pa.ArrowInvalid as error:
        raise InputError(
            f'{name}: a quote (") is not closed, or a line is longer than {MAX_LINE_BYTES:,} bytes, '
            "which is the limit."
        ) from error
    row_count = len(columns[0]) + len(irregular_rows)
    last_row = irregular_rows.pop() if irregular_rows else None
    if last_row is None or last_row.number < row_count or not last_row.text.startswith(_END_MARKER):
        raise InputError(
            f'{name}, row {row_count}: a quote (") is not closed. Inside a quoted cell, write it twice ("").'
        )
    by_width = defaultdict(list)
    for row in irregular_rows:
        by_width[row.actual_columns].append(row)
    groups = [
        _RowGroup(np.delete(np.arange(row_count - 1), [row.number - 1 for row in irregular_rows]), columns)
    ]
    for row_width, rows in by_width.items():
        content = "".join(f"{row.text}\n" for row in rows).encode()
        groups.append(
            _RowGroup(np.array([row.number - 1 for row in rows]), parse_columns(content, row_width))
        )
    return groups


def _pad_rows(groups: list[_RowGroup], widths: np.ndarray) -> list[pa.Array]:
    """Return columns that span the whole file, with null where a row is too short."""
    grid = []
    for index in range(widths.max()):
        wide_groups = [group for group in groups if len(group.columns) > index]
        rows = np.concatenate([group.indices for group in wide_groups])
        cell_indices = np.full(len(widths), -1)
        cell_indices[rows] = np.arange(len(rows))
        grid.append(
            take_or_null(pa.concat_arrays([group.columns[index] for group in wide_groups]), cell_indices)
        )
    return grid


def _flatten_cells(groups: list[_RowGroup]) -> tuple[pa.Array, np.ndarray]:
    """Return every cell in row-major order, and its row index."""
    cells = pa.concat_arrays([column for group in groups for column in group.columns])
    rows = np.concatenate([group.indices for group in groups for _ in group.columns])
    order = np.argsort(rows, kind="stable")
    return cells.take(order), rows[order]


def _reject_merged_rows(name: str, groups: list[_RowGroup], delimiter: str, width: int) -> None:
    """Raise InputError for a cell whose lines look like rows: two stray quotes have merged those rows."""
    first_cells = groups[0].columns[0][:200].to_pylist()
    id_patterns = {mask_digits(cell) for cell in first_cells if re.search(r"\d", cell)}
    for rows, column in ((group.indices, column) for group in groups for column in group.columns):
        multiline = np.flatnonzero(to_mask(pc.match_substring(column, "\n")))
        delimiter_counts = pc.count_substring(column.take(multiline), delimiter).to_numpy()
        for index in multiline[
            np.argsort(-delimiter_counts)[: min(100, (delimiter_counts >= width - 1).sum())]
        ]:
            lines = [line.split(delimiter) for line in column[index].as_py().split("\n")[1:]]
            has_ids = all(len(cells) > 1 and mask_digits(cells[0]) in id_patterns for cells in lines)
            is_regular = sum(len(cells) == width for cells in lines) >= max(0.8 * len(lines), 10)
            if is_regular or (has_ids and sum(len(cells) < width for cells in lines) <= 1):
                raise InputError(
                    f'{name}, rows {rows[index] + 1} to {rows[index] + 1 + len(lines)}: a stray quote (") '
                    "in each "
                    "of these two rows makes one cell of all between them. Remove the quotes, or write them "
                    'twice ("") inside a quoted cell.'
                )
