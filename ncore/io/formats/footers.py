"""Detect the totals and remarks beneath a table. A word alone is weak evidence: Total is also a company."""

import re
from collections.abc import Iterator, Sequence
from itertools import product

import numpy as np
import pyarrow as pa

from ncore.io.options import Options
from ncore.io.parsing.numbers import parse_numbers
from ncore.io.report import Report, format_count, format_examples
from ncore.io.table import Table
from ncore.io.text import get_rows, mask_digits, match_pattern

# How many last rows may be a footer, and the rows and columns that one is compared with. Judgement calls.
_MAX_FOOTER_ROWS, _COMPARED_ROWS, _COMPARED_COLUMNS = 20, 60, 50
_TOTAL_WORD = (
    r"((grand |sub|sous-)?tota(ls?|le|al|ux)( g[eé]n[eé]ral| geral)?|sum|summ?[ae]|somm[ae]"
    r"|gesamt(summe|ergebnis)?|razem|celkem|итого|всего|toplam|yhteensä|合[计計]|总计|總計|総計|합계)"
)
_TOTAL = re.compile(rf"(?i){_TOTAL_WORD}\b")
_END_OF_REPORT = re.compile(
    r"(?i)```|\(?\d+ (rows|records)\b.*|end of (the )?(report|file|data|list|table|export)\W*"
)


def drop_footer(
    name: str, columns: Sequence[pa.Array], body: np.ndarray, filled_counts: np.ndarray, report: Report
) -> np.ndarray:
    """Return the row indices `body` without trailing totals, and without single-cell remarks that follow a
    blank row.
    """
    last_rows = body[-_MAX_FOOTER_ROWS - 1 :]
    first_cells = [next(filter(None, row)) for row in get_rows(columns, last_rows)]
    end = len(last_rows)
    for index in reversed(range(1, len(last_rows) if len(columns) > 1 else 0)):
        is_single_cell = (filled_counts[last_rows[index:end]] == 1).all()
        is_remark = (
            is_single_cell and last_rows[index] > last_rows[index - 1] + 1 and " " in first_cells[index]
        )
        is_end_marker = filled_counts[last_rows[index]] < len(columns) and _END_OF_REPORT.fullmatch(
            first_cells[index]
        )
        if is_remark or (
            index == end - 1
            and (
                is_end_marker
                or _is_total_row(name, columns, body[: len(body) - len(last_rows) + end], report)
            )
        ):
            end = index
    count = len(last_rows) - end
    examples = format_examples(first_cells[end:])
    message = f"{name}: skipped {format_count(count, 'row')} beneath the table ({examples})."
    report.add("ignored", "footer rows", count, message)
    body = body[: len(body) - count]
    return _drop_subtotals(name, columns, body, report) if count else body


def _drop_subtotals(name: str, columns: Sequence[pa.Array], body: np.ndarray, report: Report) -> np.ndarray:
    """Drop rows such as "North Total" if, in some column, their sum equals that of the other rows."""
    is_subtotal = np.any(
        [match_pattern(column.take(body), rf"(.* )?{_TOTAL_WORD}:?( .*)?") for column in columns[:3]], axis=0
    )
    for values in _parse_numeric_columns(columns[:_COMPARED_COLUMNS], body) if is_subtotal.sum() > 1 else ():
        if np.nansum(values[is_subtotal]) and _is_sum(
            np.nansum(values[is_subtotal]), values[~is_subtotal], 3
        ):
            message = f"{name}: skipped {format_count(int(is_subtotal.sum()), 'row')} of subtotals."
            report.add("ignored", "footer rows", int(is_subtotal.sum()), message)
            return body[~is_subtotal]
    return body


def _is_total_row(name: str, columns: Sequence[pa.Array], body: np.ndarray, report: Report) -> bool:
    """Return whether the last row of `body` holds totals, with a caption in any language or with none."""
    *above, last = get_rows(columns[:_COMPARED_COLUMNS], body[-_COMPARED_ROWS:])
    first_cell, *other_cells = [cell for cell in last if cell] or [""]
    id_patterns = {mask_digits(row[0]) for row in above}
    if mask_digits(last[0]) in id_patterns and last[0]:
        return False
    word = _TOTAL.match(first_cell)
    if not word:
        if len(above) < 4 or mask_digits(last[0]) in id_patterns or re.search(r"\d", last[0]):
            return False
        sums = _check_sums(columns, last, body, 3)
        has_blanks = any(not cell and all(row[index] for row in above) for index, cell in enumerate(last))
        return any(sums) and (has_blanks or len(sums) == sum(map(bool, last[1:])) == sum(sums))
    suffix = first_cell[word.end() :].strip()
    has_only_numbers = not any(re.fullmatch(r"\D*[^\W\d]\D*|[^\W\d]+[-_]?\d+", cell) for cell in other_cells)
    if not suffix and (has_only_numbers or all("0" in pattern for pattern in id_patterns)):
        return True
    follows_gap = len(body) > 2 and body[-1] - body[-2] > body[-2] - body[-3]
    is_caption = (not last[0] and "" not in id_patterns) or ":" in suffix or suffix.startswith("(")
    if has_only_numbers and (follows_gap or is_caption or str(len(body) - 1) in other_cells):
        return True
    if any(_check_sums(columns, last, body, 2)):
        return True
    message = (
        f"{name}, row {body[-1] + 1}: {first_cell!r} is read like any other row, as it has no sum of those "
        "above. If it is a row of totals, delete it."
    )
    report.add("assumed", "no totals", has_only_numbers and not all(last), message, warning=True)
    return False


def _check_sums(columns: Sequence[pa.Array], last: list[str], body: np.ndarray, min_terms: int) -> list[bool]:
    """Return, for each number in the row `last`, whether it is the sum of at least `min_terms` cells above
    it.
    """
    return [
        any(_is_sum(values[-1], values[:-1], min_terms) for values in _parse_numeric_columns([column], body))
        for column, cell in zip(columns, last, strict=False)
        if re.search(r"\d", cell)
    ]


def _parse_numeric_columns(columns: Sequence[pa.Array], rows: np.ndarray) -> Iterator[np.ndarray]:
    """Yield the values of each numeric column, once for each decimal mark."""
    for table, mark in product((Table("", {"": column.take(rows)}, rows) for column in columns), ".,"):
        if parsed := parse_numbers(table, "", Options(decimal=mark)):
            yield parsed.values


def _is_sum(total: float, terms: np.ndarray, min_terms: int) -> bool:
    terms = np.nan_to_num(terms)
    return bool(np.count_nonzero(terms) >= min_terms and np.isclose(terms.sum(), total, 1e-6, 0.011))
