"""Excel workbooks: one table for each sheet that has data."""

import io
import re
import zipfile
import zlib
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from typing import IO, Any
from xml.etree import ElementTree

import pyarrow as pa
lazy from python_calamine import CalamineError, CalamineWorkbook, SheetVisibleEnum

from ncore.core.errors import InputError
from ncore.io.formats.grids import extract_table
from ncore.io.formats.unsupported import build_archive_error
from ncore.io.limits import MAX_SHEET_CELLS, check_bytes, check_shape
from ncore.io.names import normalize_name
from ncore.io.report import Note, Report, format_count, format_examples
from ncore.io.table import Table, attach_notes
from ncore.io.text import TEXT, format_cell

_FILLED_CELL = re.compile(rb"""\sr=["']([A-Za-z]{1,7})(\d{1,10})["'][^<>/]*>""")
# The column, row, other attributes and stored value of a cell that has a formula.
_FORMULA_CELL = re.compile(
    rb'<c r="([A-Z]{1,3})(\d{1,7})"([^<>]*)><f(?:[^<>]*/>|[^<]*</f>)(?:<v>([^<]*)</v>|<v ?/>)?</c>'
)
_BLOCK_OVERLAP_BYTES = 50_000  # more than the XML of one cell: Excel limits a formula to 8,192 characters
_EXCEL_DIGITS = 15  # the precision of Excel's numbers

type _Cell = tuple[str, int]  # the column's letters and the row number


def read_workbook(
    name: str, data: bytes, expected_names: Sequence[str], sheets: Sequence[str]
) -> list[Table]:
    """Return the tables. A hidden sheet is read only if it is in `sheets` or no visible one has a table."""

    def read_sheets(sheet_names: Iterable[str]) -> Iterator[Table]:
        for sheet in sheet_names:
            location = f"{name}, sheet {sheet}" if len(book.sheet_names) > 1 else name
            cells, report = uncomputed.get(sheet, []), Report()
            message = (
                f"{location}: no result is stored for {format_count(len(cells), 'formula')} "
                f"({format_examples(f'{column}{row}' for column, row in cells)}), so these cells count as "
                "missing. "
                "Open the workbook in a spreadsheet program and save it again."
            )
            report.add("changed", "formulas", len(cells), message, warning=True)
            grid = _read_grid(book.get_sheet_by_name(sheet, load_merged_cells=True), cells)
            if (table := extract_table(location, grid, expected_names, report)) is not None:
                yield replace(table, sheet=sheet)

    try:
        uncomputed = _scan_archive(name, data) if data.startswith(b"PK") else {}
        book = CalamineWorkbook.from_filelike(io.BytesIO(data))
        hidden = [
            sheet.name
            for sheet in book.sheets_metadata
            if sheet.visible != SheetVisibleEnum.Visible
            and normalize_name(sheet.name) not in map(normalize_name, sheets)
        ]
        tables = list(read_sheets(sheet for sheet in book.sheet_names if sheet not in hidden))
        if not any(len(table) and len(table.columns) > 1 for table in tables):
            return [*tables, *read_sheets(hidden)]
    except InputError:
        raise
    except (
        *(CalamineError, zipfile.BadZipFile, zlib.error, ElementTree.ParseError),
        *(RuntimeError, ValueError, EOFError, KeyError),
    ) as error:
        raise InputError(f"{name} is damaged or has a password, and cannot be opened: {error}") from error
    message = f"{name}: skipped {format_count(len(hidden), 'hidden sheet')} ({format_examples(hidden)})."
    return attach_notes(tables, Note("ignored", "hidden sheets", len(hidden), message))


def _read_grid(sheet: Any, blank_cells: Sequence[_Cell]) -> list[pa.Array]:
    """Return a sheet's columns as text. A merged cell gives its value to each row that it spans."""
    rows = sheet.to_python(skip_empty_area=False)
    for letters, row_number in blank_cells:
        if row_number <= len(rows) and (number := _parse_column_number(letters)) <= len(rows[0]):
            rows[row_number - 1][number - 1] = ""
    for (top, left), (bottom, _) in sheet.merged_cell_ranges or ():
        for row in rows[top + 1 : bottom + 1]:
            if left < len(row) and any(cell != "" for cell in row):  # an empty row is part of a tall header
                row[left] = rows[top][left]
    return [pa.array(map(_format_excel_cell, column), TEXT) for column in zip(*rows, strict=True)]


def _format_excel_cell(cell: object) -> str:
    """Return `cell` as text. A number with more digits than Excel stores stays in scientific notation."""
    is_rounded = isinstance(cell, float) and abs(cell) >= 10**_EXCEL_DIGITS
    return f"{cell:.{_EXCEL_DIGITS - 1}e}" if is_rounded else format_cell(cell)


def _parse_column_number(letters: str) -> int:
    return sum((ord(letter) - 64) * 26**power for power, letter in enumerate(reversed(letters.upper())))


def _scan_archive(name: str, data: bytes) -> dict[str, list[_Cell]]:
    """Check the size limits of an .xlsx file, and return each sheet's formulas that have no stored result.

    The limit applies to the rectangle that a sheet's cells span, since calamine allocates all of it.
    """
    with zipfile.ZipFile(io.BytesIO(data)) as archive:
        if "xl/workbook.xml" not in archive.namelist():
            raise build_archive_error(name, archive.namelist())
        check_bytes(name, sum(member.file_size for member in archive.infolist()), len(data))
        workbook = archive.read("xl/workbook.xml")
        cell_count, uncomputed = 0, {}
        for member in archive.infolist():
            with archive.open(member) as stream:  # reading to the end also verifies the declared size
                row_count, column_count, formulas = _scan_sheet(stream)
            check_shape(name, row_count, column_count, MAX_SHEET_CELLS - cell_count)
            cell_count += row_count * column_count
            uncomputed[member.filename] = _select_uncomputed(formulas, b'fullCalcOnLoad="1"' in workbook)
        relationships = ElementTree.fromstring(archive.read("xl/_rels/workbook.xml.rels"))
    paths = {entry.get("Id"): "xl/" + entry.get("Target", "").removeprefix("/xl/") for entry in relationships}
    return {
        sheet.get("name", ""): uncomputed.get(paths[value], [])
        for sheet in ElementTree.fromstring(workbook).iterfind(".//{*}sheet")
        for key, value in sheet.items()
        if key.endswith("}id")
    }


def _scan_sheet(stream: IO[bytes]) -> tuple[int, int, dict[_Cell, bytes | None]]:
    """Return the last row and column numbers, and each formula's stored value or None."""
    row_count, column_count, block = 0, 0, b""
    formulas: dict[_Cell, bytes | None] = {}
    while content := stream.read(1 << 22):
        block = block[-_BLOCK_OVERLAP_BYTES:] + content
        if cells := _FILLED_CELL.findall(block):
            columns, rows = map(set, zip(*cells, strict=True))
            row_count = max(row_count, *map(int, rows))
            column_count = max(column_count, *(_parse_column_number(column.decode()) for column in columns))
        for column, row, attributes, value in _FORMULA_CELL.findall(block) if b"><f" in block else ():
            formulas[column.decode(), int(row)] = value if value or b't="str"' in attributes else None
    return row_count, column_count, formulas


def _select_uncomputed(formulas: dict[_Cell, bytes | None], recalculates_on_load: bool) -> list[_Cell]:
    """Return the formula cells without a result.

    openpyxl stores no value. XlsxWriter stores 0 and asks for a recalculation on load, so in such a workbook
    a column whose formulas all store 0 has no results either.
    """
    computed_columns = {column for (column, _), value in formulas.items() if value not in (None, b"0")}
    return [
        (column, row)
        for (column, row), value in formulas.items()
        if value is None or (recalculates_on_load and column not in computed_columns)
    ]
