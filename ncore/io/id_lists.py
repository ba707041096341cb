"""Foreign-key cells that list several ids, such as the recipients of an e-mail."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ncore.core.limits import check_size
from ncore.io.factorize import find_indices, get_string_buffers, to_mask
from ncore.io.report import Report, format_count
from ncore.io.table import Table
from ncore.io.text import TEXT, TextColumn, match_pattern, take_or_null

_SAMPLE_SIZE = 2000
_MIN_ID_FRACTION = 0.6  # of the separated items that must be ids; a judgement call
_LIST_MARK = r"[;|,]|^\["
_ADDRESS = r"[^@]+@[^@]+"
_NAME_AND_ADDRESS = r'(^|[;,])(?:"[^"]*"|[^;<>@"])*<([^<>\s]+@[^<>\s]+)>'  # Ann Lee <ann@x.org>
_BRACKETED = r"\[.*\]"
_FORMATTED_NUMBER = r"\d{1,3}(,\d{3})+|\d+,0"  # one id, as a spreadsheet may format it


def infer_separator(table: Table, column: str, other_ids: pa.Array, node_ids: Sequence[pa.Array]) -> str:
    """Return the character between the ids in the cells of `column`, or "".

    The items must be ids themselves: "Smith, Ann" is one node unless "Smith" is a node too. `other_ids` are
    those of the other endpoint.
    """
    text = _strip_display_names(table, column, node_ids).get_text(column)
    cells = text.values.filter(_match_unknown_ids(text, _LIST_MARK, node_ids))[:_SAMPLE_SIZE]
    if not len(cells) or (find_indices(cells, other_ids) >= 0).mean() > 0.5:  # ids such as "3|4"
        return ""
    for separator in ";|,":
        is_bracketed = match_pattern(cells, _BRACKETED) & (separator == ",")
        lists = cells.filter(to_mask(pc.match_substring(cells, separator)) | is_bracketed)
        if not len(lists) or (separator == "," and match_pattern(lists, _FORMATTED_NUMBER).all()):
            continue
        items, cell_indices = _split_cells(lists, separator)
        is_id = match_pattern(items, _ADDRESS)
        for ids in (text.values, other_ids, *node_ids):
            is_id |= find_indices(items, ids) >= 0
        if separator != "," or match_pattern(lists, _BRACKETED).all():
            is_first = (
                np.diff(cell_indices, prepend=-1) > 0
            )  # an id can be first in one list, later in another
            occurs_first = find_indices(items, items.filter(is_first)) >= 0
            is_id |= occurs_first & (find_indices(items, items.filter(~is_first)) >= 0)
        if is_id.sum() > _MIN_ID_FRACTION * len(items):
            return separator
    return ""


def explode_ids(
    table: Table, column: str, separator: str, node_ids: Sequence[pa.Array], report: Report
) -> tuple[Table, np.ndarray | None]:
    """Return a row for each id in `column`, and each one's original row if there is a `separator`.

    A cell that is among `node_ids` is never split.
    """
    table = _strip_display_names(table, column, node_ids)
    if not separator:
        return table, None
    text = table.get_text(column)
    is_list = _match_unknown_ids(text, _LIST_MARK, node_ids)
    items, cell_indices = _split_cells(text.values.filter(is_list), separator)
    ids = pa.concat_arrays([items.cast(TEXT), text.values.filter(~is_list)])
    value_indices = np.concatenate([np.flatnonzero(is_list)[cell_indices], np.flatnonzero(~is_list)])
    counts = np.bincount(value_indices, minlength=len(is_list))
    row_sizes = np.maximum(text.expand_to_rows(counts, 0), 1)  # an empty cell stays as a blank endpoint
    check_size(edges=int(row_sizes.sum()))
    rows = np.repeat(np.arange(len(table)), row_sizes)
    offsets = np.arange(len(rows)) - (np.cumsum(row_sizes) - row_sizes)[rows]
    starts = text.expand_to_rows(np.where(counts > 0, np.cumsum(counts) - counts, -1), -1)[rows]
    cells = take_or_null(ids.take(np.argsort(value_indices, kind="stable")), starts + offsets)
    count = int((row_sizes > 1).sum())
    message = (
        f"{table.name}: {column!r} lists several nodes in {format_count(count, 'row')}; each gets a link."
    )
    report.add("added", "several ends", count, message)
    exploded = table.take(rows)
    return replace(exploded, columns=exploded.columns | {column: cells}), rows


def _strip_display_names(table: Table, column: str, node_ids: Sequence[pa.Array]) -> Table:
    """Replace "Ann Lee <ann@x.org>" with the address."""
    text = table.get_text(column)
    if not (has_name := _match_unknown_ids(text, ">", node_ids)).any():
        return table
    addresses = pc.replace_substring_regex(text.values, _NAME_AND_ADDRESS, r"\1\2")
    cells = take_or_null(pc.if_else(has_name, addresses, text.values), text.codes)
    return replace(table, columns=table.columns | {column: cells})


def _match_unknown_ids(text: TextColumn, pattern: str, node_ids: Sequence[pa.Array]) -> np.ndarray:
    """Return a mask of the values that contain `pattern` and are not among `node_ids`."""
    content = get_string_buffers(text.values)[0].tobytes()
    if not any(mark in content for mark in b">;|,["):  # much faster than a search of each value
        return np.zeros(len(text.values), bool)
    mask = to_mask(pc.match_substring_regex(text.values, pattern))
    for ids in node_ids if mask.any() else ():
        mask[mask] = find_indices(text.values.filter(mask), ids) < 0
    return mask


def _split_cells(cells: pa.Array, separator: str) -> tuple[pa.Array, np.ndarray]:
    """Return the items of `cells`, which may be Python or JSON lists, and the index of each item's cell."""
    unbracketed = pc.if_else(match_pattern(cells, _BRACKETED), pc.utf8_slice_codeunits(cells, 1, -1), cells)
    lists = pc.split_pattern(unbracketed, separator)
    items = pc.utf8_trim(lists.flatten(), " \t\r\n'\"")
    is_filled = to_mask(pc.not_equal(items, ""))
    return items.filter(is_filled), pc.list_parent_indices(lists).to_numpy()[is_filled]
