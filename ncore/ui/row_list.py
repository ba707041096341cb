"""A list of rows as an HTML table, whose text wraps at any width and which works by keyboard.

`st.dataframe` draws on a canvas, which truncates long text, and it selects every cell that takes the focus.
"""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import pandas as pd
import streamlit as st

from ncore.ui.widgets import MAX_DISPLAY_ROWS

_STYLE = """
.list { container-type: inline-size; max-height: var(--max-height); overflow: auto; font-size: 0.93rem;
    border: 1px solid var(--st-border-color); border-radius: var(--st-base-radius) }
table { width: 100%; border-collapse: collapse; line-height: 1.35 }
th, td { padding: 0.45em 0.7em; text-align: left; vertical-align: top }
th { position: sticky; top: 0; background: var(--st-secondary-background-color) }
th button { all: unset; cursor: pointer; font-weight: 600 }
[aria-sort=ascending] button::after { content: " ↑" }
[aria-sort=descending] button::after { content: " ↓" }
td { overflow-wrap: break-word; max-width: 16em }
.number { text-align: right; font-variant-numeric: tabular-nums }
td.long { overflow-wrap: anywhere; max-width: none; min-width: 12em }
tbody tr { border-top: 1px solid var(--st-border-color); scroll-margin-top: 3em }
[aria-selected=false]:hover { background: var(--st-secondary-background-color); cursor: pointer }
tbody tr[aria-selected=true] { background: rgba(102, 131, 196, 0.25); box-shadow: inset 4px 0 currentColor }
:focus-visible, th button:focus-visible { outline: 2px solid var(--st-primary-color); outline-offset: -2px }
@container (width < 34rem) {
    thead { display: none }
    table, tbody { display: block }
    tbody tr { display: flex; flex-wrap: wrap; gap: 0 1em; padding: 0.5em 0.7em }
    td { padding: 0; max-width: none; overflow-wrap: anywhere }
    td:first-child { font-weight: 600 }
    td.long { flex-basis: 100% }
    td:empty { display: none }
    td + td::before { content: attr(data-title) ": "; opacity: 0.75 }
}
"""
# Cells are set through `textContent`, so users' text is never parsed as HTML.
_SCRIPT = """
export default function renderList({ data, parentElement, setTriggerValue }) {
    const list = parentElement.querySelector(".list"), signature = JSON.stringify(data.columns);
    if (list.signature !== signature) {  // otherwise the focus, order and scroll position are kept
        list.signature = signature;
        list.replaceChildren(buildTable(data));
    }
    const rows = [...list.querySelector("tbody").rows];
    list.style.setProperty("--max-height", data.maxHeight);
    if (!data.values) return void (list.tabIndex = 0);
    const setTabStop = target => rows.forEach(row => (row.tabIndex = row === target ? 0 : -1));
    for (const row of rows) {
        row.ariaSelected = String(data.values[row.index] === data.selected);
        row.onfocus = () => setTabStop(row);
        row.onclick = () => setTriggerValue("select", data.values[row.index]);
        row.onkeydown = event => {
            const targets = {
                ArrowDown: row.nextSibling, ArrowUp: row.previousSibling,
                Home: row.parentNode.firstChild, End: row.parentNode.lastChild,
            };
            if (event.key === "Enter" || event.key === " ") row.click();
            else if (event.key in targets) targets[event.key]?.focus();
            else return;
            event.preventDefault();
        };
    }
    setTabStop(list.querySelector("tr:focus") ?? list.querySelector("[aria-selected=true]") ?? rows[0]);
}

function buildTable({ columns, label, values }) {
    const append = (parent, tag, properties) =>
        parent.appendChild(Object.assign(document.createElement(tag), properties));
    const table = Object.assign(document.createElement("table"), { ariaLabel: label });
    table.role = values ? "grid" : "table";
    const header = table.createTHead().insertRow(), body = table.createTBody();
    const rows = columns[0].cells.map((_, index) => append(body, "tr", { index }));
    for (const { title, cells, ranks, className } of columns) {
        const heading = append(header, "th", { className, scope: "col" });
        append(heading, "button", { textContent: title }).onclick = () => {
            const sign = heading.ariaSort === "ascending" ? -1 : 1;
            for (const other of header.cells) other.ariaSort = null;
            heading.ariaSort = sign > 0 ? "ascending" : "descending";
            body.append(...rows.toSorted((a, b) => sign * (ranks[a.index] - ranks[b.index])));
        };
        for (const row of rows) {
            append(row, "td", { className, textContent: cells[row.index] }).dataset.title = title;
        }
    }
    return table;
}
"""
_MIN_LONG_LENGTH = 40  # characters in a cell, from which its column wraps freely
_mount_list = st.components.v2.component("row_list", html="<div class=list></div>", css=_STYLE, js=_SCRIPT)


def render_row_list(
    frame: pd.DataFrame,
    values: Sequence[int] | None,
    key: str,
    label: str,
    on_select: Callable[[int], None] | None = None,
    selected: int | None = None,
    *,
    formats: Mapping[str, Callable[[Any], str]] = frozendict(),
    max_height: str = "28rem",
) -> None:
    """Render the first MAX_DISPLAY_ROWS rows of `frame`. Arrow keys move the focus, and a heading sorts.

    A click or Enter calls `on_select` with the row's entry in `values`, which is None for a static list. The
    row whose value is `selected` is highlighted. `label` is the table's accessible name, and `formats` has a
    function from a value to its text, by column.
    """

    def on_change() -> None:
        if on_select and (value := st.session_state[key].get("select")) is not None:
            on_select(value)

    data = {
        "columns": [
            _build_column(str(title), column, formats.get(str(title), str))
            for title, column in frame.head(MAX_DISPLAY_ROWS).items()
        ],
        "values": None if values is None else list(map(int, values[:MAX_DISPLAY_ROWS])),
        "selected": None if selected is None else int(selected),
        "label": label,
        "maxHeight": max_height,
    }
    _mount_list(key=key, data=data, on_select_change=on_change)


def _build_column(title: str, column: pd.Series, format_cell: Callable[[Any], str]) -> dict[str, Any]:
    cells = ["" if pd.isna(value) else format_cell(value) for value in column.tolist()]
    is_long = max(map(len, cells), default=0) >= _MIN_LONG_LENGTH
    return {
        "title": title,
        "cells": cells,
        "ranks": column.rank(method="dense", na_option="bottom").astype(int).tolist(),
        "className": "number" if column.dtype.kind in "iuf" else "long" if is_long else "",
    }
