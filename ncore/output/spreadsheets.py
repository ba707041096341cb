"""CSV and Excel writers that prevent formula injection."""

import codecs
import io
import re
from collections.abc import Iterator, Mapping

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
lazy import xlsxwriter

from ncore.core.errors import InputError

MAX_EXCEL_ROWS = 1_048_575  # Excel's limit, excluding the header
MAX_CELL_LENGTH = 32_767  # Excel's limit, in UTF-16 code units
# A plain number such as the class "-1" is harmless, and is left as typed.
_FORMULA = r"[\s\pZ\x0b\x1c-\x1f\x85]*[=+\-@]|[\t\r]"
_NUMBER = r"[+-]?(\d+\.?\d*|\.\d+)([eE][+-]?\d+)?"


def to_csv(frame: pd.DataFrame) -> bytes:
    """Return `frame` as UTF-8 CSV without the index.

    Text that would be a formula gets a leading apostrophe.
    """
    escaped = frame.copy(deep=False)
    for column_index, dtype in enumerate(frame.dtypes):
        if not pd.api.types.is_numeric_dtype(dtype):
            escaped.isetitem(column_index, _escape_formulas(frame.iloc[:, column_index]))
    escaped.columns = pd.Index(_escape_formulas(pd.Series(list(map(str, frame.columns)))))
    with io.BytesIO() as buffer:  # a text buffer would hold two more copies
        escaped.to_csv(buffer, index=False)
        content = buffer.getvalue()
    # Excel needs a byte-order mark to read non-ASCII text. It is omitted otherwise, as it breaks scripts.
    return content if content.isascii() else codecs.BOM_UTF8 + content


def to_excel(sheets: Mapping[str, pd.DataFrame]) -> bytes:
    """Return an Excel workbook with one sheet per frame. Text is stored as strings, never as formulas.

    Text that exceeds MAX_CELL_LENGTH continues in extra columns, which are titled "NAME (part 2)" and so on.
    """
    for frame in sheets.values():
        check_excel_rows(len(frame))
    content = io.BytesIO()
    with xlsxwriter.Workbook(content, {"in_memory": True, "nan_inf_to_errors": True}) as workbook:
        bold = workbook.add_format({"bold": True})
        for name, frame in sheets.items():
            sheet = workbook.add_worksheet(re.sub(r"[\[\]:*?/\\']", " ", name)[:31])
            sheet.freeze_panes(1, 0)
            columns = [part for title, column in frame.items() for part in _split_column(title, column)]
            sheet.autofilter(0, 0, len(frame), max(len(columns) - 1, 0))
            for column_index, (title, column) in enumerate(columns):
                sheet.write_string(0, column_index, str(title), bold)
                for row, (value, is_present) in enumerate(
                    zip(column.tolist(), column.notna(), strict=True), 1
                ):
                    if is_present and isinstance(value, int | float):
                        sheet.write(row, column_index, value)
                    elif is_present:
                        sheet.write_string(row, column_index, str(value))
                max_length = max(len(str(value)) for value in [title, *column.head(200)])
                sheet.set_column(column_index, column_index, min(max_length + 3, 60))
    return content.getvalue()


def check_excel_rows(row_count: int) -> None:
    if row_count > MAX_EXCEL_ROWS:
        raise InputError(f"An Excel sheet holds {MAX_EXCEL_ROWS:,} rows, not {row_count:,}. Use CSV.")


def find_long_cells(column: pd.Series) -> np.ndarray:
    """Return a mask of the cells whose text exceeds MAX_CELL_LENGTH."""
    text = column.astype("string").fillna("")
    is_long = np.array(text.str.len() > MAX_CELL_LENGTH // 2, bool)  # a character has one or two code units
    is_long[is_long] = [len(cell.encode("utf-16-le")) > 2 * MAX_CELL_LENGTH for cell in text[is_long]]
    return is_long


def find_formula_cells(column: pd.Series) -> np.ndarray:
    """Return a mask of the cells that a spreadsheet would evaluate as formulas."""
    text = pa.array(column.astype("string"))
    is_formula = np.array(pc.match_substring_regex(text, f"^(?:{_FORMULA})").fill_null(False))
    is_formula[is_formula] = ~np.array(pc.match_substring_regex(text.filter(is_formula), f"^{_NUMBER}$"))
    return is_formula


def _split_column(title: object, column: pd.Series) -> Iterator[tuple[object, pd.Series]]:
    """Yield (title, column) pairs whose cells fit in Excel, and concatenate to those of `column`."""
    if pd.api.types.is_numeric_dtype(column) or not (is_long := find_long_cells(column)).any():
        yield title, column
        return
    text, part_length = column.astype("string"), MAX_CELL_LENGTH // 2
    yield title, text.mask(is_long, text.str[:part_length])
    for number, start in enumerate(range(part_length, text.str.len().max(), part_length), 2):
        part = text.str[start : start + part_length]
        yield f"{title} (part {number})", part.where(is_long & (part != ""))


def _escape_formulas(column: pd.Series) -> pd.Series:
    text, is_formula = column.astype("string"), find_formula_cells(column)
    return text.mask(is_formula, "'" + text) if is_formula.any() else text
