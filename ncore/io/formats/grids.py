"""Locate a table in a grid of text: its header beneath any title rows, and its last row above any footer."""

import re
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ncore.core.errors import InputError
from ncore.io.factorize import to_mask
from ncore.io.formats.footers import drop_footer
from ncore.io.names import count_header_names
from ncore.io.report import Report, format_count, format_examples
from ncore.io.table import Table, deduplicate_names
from ncore.io.text import get_rows, mask_digits, trim_whitespace

_HEADER_SEARCH_ROWS = 60  # a judgement call
_QUANTITY = re.compile(r"[-+$€£]?[\d.,]*\d([eE][-+]?\d+)?%?|\d{1,4}[-/.]\d\d?[-/.]\d{1,4}.*")
_RULE = re.compile(r"[-:+= ]*[-=]{3}[-:+= ]*")  # a horizontal rule under the header


def extract_table(
    name: str,
    grid: Sequence[pa.Array],
    expected_names: Sequence[str],
    report: Report,
    delimiter: str = "",
    widths: np.ndarray | None = None,
) -> Table | None:
    """Return the table in `grid`, a list of text columns, or None if it is empty.

    `expected_names` help to locate the header. `widths` is the number of cells in each row of a text file.
    """
    text_columns, filled_counts = [], np.zeros(len(grid[0]) if grid else 0, np.int32)
    for column in map(trim_whitespace, grid):
        is_filled = to_mask(pc.not_equal(column, ""))
        if is_filled.any():
            text_columns.append(column)
            filled_counts += is_filled
    rows = np.flatnonzero(filled_counts)
    if not len(rows):
        return None
    head = get_rows(text_columns, rows[:_HEADER_SEARCH_ROWS])
    if len(head) > 2 and _RULE.fullmatch("".join(head[1])):
        rows = np.delete(rows, 1)
        del head[1]
    start = _find_first_row(head, rows, expected_names)
    header = _classify_header(head[start], head[start + 1 :], expected_names, delimiter)
    titles = [next(filter(None, row)) for row in head[:start]]
    message = f"{name}: skipped {format_count(start, 'row')} above the table ({format_examples(titles)})."
    report.add("ignored", "title rows", start, message)

    names = [""] * len(text_columns) if header == "none" else head[start]
    has_units = header != "none" and _is_units_row(head[start + 1 :])
    report.add("ignored", "units row", has_units, f"{name}: skipped the row of units beneath the header.")
    body = drop_footer(
        name, text_columns, rows[start + (header != "none") + has_units :], filled_counts, report
    )
    if header != "none":
        body = _drop_repeated_headers(name, text_columns, names, body, report)
        if widths is not None and _has_row_names(
            text_columns, names, body, widths[body] - widths[rows[start]]
        ):
            names, widths = ["", *names[:-1]], None
    message = f"{name} has no header row, so its columns are numbered."
    report.add("assumed", "no header", header == "none", message)
    empty_row_count = int((filled_counts[body[0] : body[-1]] == 0).sum()) if len(body) else 0
    report.add(
        "ignored",
        "empty rows",
        empty_row_count,
        f"{name}: skipped {format_count(empty_row_count, 'row')} without data.",
    )

    is_contiguous = len(body) and body[-1] - body[0] + 1 == len(body)
    body_columns = [
        column[body[0] : body[-1] + 1] if is_contiguous else column.take(body) for column in text_columns
    ]
    used_indices = [
        index
        for index, column in enumerate(body_columns)
        if names[index] or to_mask(pc.not_equal(column, "")).any()
    ]
    columns = dict(
        zip(
            deduplicate_names([names[index] for index in used_indices]),
            (body_columns[index] for index in used_indices),
            strict=True,
        )
    )
    table = Table(name, columns, body + 1, delimiter=delimiter, header=header)
    if widths is not None and header != "none":
        _check_widths(table, widths[body] - widths[rows[start]], bool(names[used_indices[-1]]), report)
    return replace(table, notes=tuple(report.notes))


def _find_first_row(head: list[list[str]], rows: np.ndarray, expected_names: Sequence[str]) -> int:
    """Return the index in `head` of the header, or of the first data row if there is no header."""
    widths = [sum(map(bool, row)) for row in head]
    median_width = sorted(widths)[len(widths) // 2]
    candidates = [
        index
        for index, width in enumerate(widths)
        if width > 0.6 * median_width and width >= min(2, max(widths))
    ]
    name_counts = {index: count_header_names(head[index], expected_names) for index in candidates[:20]}
    best = max(name_counts, key=lambda index: (min(name_counts[index], 2), -index))
    above = [index for index in candidates if index < best and widths[index] >= widths[best]]
    follows_gap = not above or rows[best] - rows[above[-1]] > best - above[-1]
    if name_counts[best] >= 2 or (name_counts[best] and follows_gap):
        return best

    def may_omit_name(index: int) -> bool:
        """A header may omit the first column's name, or any one name if the next row has numbers."""
        numbers = [any(map(_QUANTITY.fullmatch, row)) for row in head[index : index + 2]]
        return not head[index][0] or (numbers == [False, True] and rows[index + 1] == rows[index] + 1)

    def is_short_data_row(index: int) -> bool:
        """A data row may omit its last cells, as an edge without a weight does."""
        below = [set(map(mask_digits, column)) for column in zip(*head[index + 1 :], strict=True)]
        return all(
            mask_digits(cell) in patterns for cell, patterns in zip(head[index], below, strict=False) if cell
        )

    return next(
        (
            index
            for index in candidates
            if widths[index] >= median_width - may_omit_name(index) or is_short_data_row(index)
        ),
        candidates[0],
    )


def _classify_header(
    first: list[str], below: list[list[str]], expected_names: Sequence[str], delimiter: str
) -> str:
    """Return "known" if the row `first` is a header, "none" if it is data, and "guessed" if it could be
    either.
    """
    if count_header_names(first, expected_names):
        return "known"
    columns = [[row[index] for row in below if row[index]] for index in range(len(first))]
    is_numeric = [bool(_QUANTITY.fullmatch(cell)) for cell in first]
    for cell, is_number, column in zip(first, is_numeric, columns, strict=True):
        numbers = sum(bool(_QUANTITY.fullmatch(value)) for value in column)
        if cell and not is_number and numbers > 0.9 * len(column) and cell.lower() not in ("na", "null"):
            return "known"
    if not first[0] and all(first[1:]):  # as pandas writes its index
        return "known"
    values = {value for column in columns for value in column}
    patterns = set(map(mask_digits, values))
    resembles_data = any(mask_digits(cell) in patterns for cell in first)
    return "none" if any(is_numeric) or resembles_data or delimiter == " " else "guessed"


def _is_units_row(body: list[list[str]]) -> bool:
    """Return whether the first row of `body` has no id, and only words that are above numeric columns."""
    if len(body) < 3 or body[0][0] or not all(row[0] for row in body[1:]):
        return False
    columns = [column for column in zip(*body, strict=True) if column[0]]
    is_numeric = [[bool(_QUANTITY.fullmatch(cell)) for cell in column if cell] for column in columns]
    return all(not first and sum(rest) > 0.8 * len(rest) for first, *rest in is_numeric)


def _has_row_names(
    text_columns: Sequence[pa.Array], names: list[str], body: np.ndarray, extra_cells: np.ndarray
) -> bool:
    """Return whether every row starts with a unique name that the header omits, as R writes tables."""
    if (
        not len(body)
        or names[-1]
        or (extra_cells != 1).any()
        or len(pc.unique(text_columns[0].take(body))) < len(body)
    ):
        return False
    is_numbered = text_columns[0][body[0]].as_py() == "1" and len(
        pc.unique(text_columns[1].take(body))
    ) == len(body)
    return is_numbered or not count_header_names(names[:1], ())


def _drop_repeated_headers(
    name: str, text_columns: Sequence[pa.Array], names: list[str], body: np.ndarray, report: Report
) -> np.ndarray:
    """Drop the header rows that concatenating several files leaves in `body`."""
    repeats = body
    for column, column_name in zip(text_columns, names, strict=True):
        if column_name and len(repeats):
            repeats = repeats[to_mask(pc.equal(column, column_name))[repeats]]
    message = f"{name}: skipped {format_count(len(repeats), 'repeat')} of the header."
    report.add("ignored", "repeated headers", len(repeats), message)
    return np.setdiff1d(body, repeats, assume_unique=True) if len(repeats) else body


def _check_widths(table: Table, extra_cells: np.ndarray, last_is_named: bool, report: Report) -> None:
    """Raise InputError for rows longer than the header, whose cells an unquoted delimiter has shifted."""
    long_rows, short_rows = np.flatnonzero(extra_cells > 0), np.flatnonzero(extra_cells < 0)
    if len(long_rows) > len(table) / 2:  # every row ends in a delimiter
        long_rows = long_rows[:0]
    if (
        not last_is_named
        and not (has_unnamed_cell := table.get_text(table.column_names[-1]).codes >= 0).all()
    ):
        long_rows = np.union1d(long_rows, np.flatnonzero(has_unnamed_cell))
    if len(long_rows):
        raise InputError(
            f"{table.format_location(long_rows)}: more cells than the header has names. "
            f"Put quotes around any value that contains {table.delimiter!r}, or name the last column."
        )
    message = (
        f"{table.format_location(short_rows)}: fewer cells than the header has names, "
        "so the last columns are blank there."
    )
    report.add("assumed", "short rows", len(short_rows), message, warning=len(short_rows) < len(table) / 20)
