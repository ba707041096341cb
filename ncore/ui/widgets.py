"""Charts, tables and messages shared by all pages."""

import re
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import pandas as pd
import plotly.graph_objects as go
import streamlit as st

from ncore.core.errors import InputError
from ncore.output import spreadsheets
from ncore.output.figures.theme import CONFIG
from ncore.output.findings import adapt_message
from ncore.ui import choices
from ncore.ui.text import escape, format_count

MAX_DISPLAY_ROWS = 1000
WRAPPED_ROW_HEIGHT = 66  # Streamlit wraps the text of rows from 65 pixels
_HIGHLIGHT_STYLE = "background-color: rgba(102, 131, 196, 0.25)"
_MAX_EXPANDED_WARNINGS = 2
_UNUSED_BUTTONS = ["autoScale2d"]
_ZOOM_BUTTONS = ["zoom2d", "pan2d", "zoomIn2d", "zoomOut2d", "resetScale2d", "select2d", "lasso2d"]
_CHARACTER_WIDTH, _CELL_PADDING, _MAX_COLUMN_WIDTH = 5.8, 22, 500  # pixels


def render_chart(
    figure: go.Figure,
    key: str | None = None,
    *,
    on_click: Callable[[list[Any]], None] | None = None,
    zoom: bool = False,
    **options: Any,
) -> None:
    """Render `figure`, with PNG and SVG downloads that are named after the `alt` option or `key`.

    `on_click` requires `key`, and receives the `customdata` of each clicked point.
    """
    if on_click:

        def on_select() -> None:
            points = st.session_state[str(key)].selection.points
            values = [_get_first_value(point["customdata"]) for point in points if "customdata" in point]
            # Selection toggles: a second click on the same point arrives as an empty selection.
            previous_values = st.session_state.get(f"{key} selected", [])
            st.session_state[f"{key} selected"] = values
            if values or (len(previous_values) == 1 and not points):
                on_click(values or previous_values)

        modes = ("points", "box", "lasso") if zoom else "points"
        options |= {"on_select": on_select, "selection_mode": modes}
    config = CONFIG | {
        "scrollZoom": zoom,
        "displayModeBar": "hover",  # page_script.js adds the PNG and SVG buttons to it
        "modeBarButtonsToRemove": _UNUSED_BUTTONS if zoom else _UNUSED_BUTTONS + _ZOOM_BUTTONS,
        "toImageButtonOptions": {"filename": make_file_stem(options.get("alt") or key or "chart")},
    }
    st.plotly_chart(figure, key=key, config=config, **options)


def render_table(
    frame: pd.DataFrame,
    name: str,
    *,
    key: str | None = None,
    on_click: Callable[[int], None] | None = None,
    highlighted_row: int | None = None,
    **options: Any,
) -> None:
    """Render the first MAX_DISPLAY_ROWS rows and a CSV download of all. `on_click` gets a row index."""
    key = key or f"table {name}"
    if on_click:

        def on_select() -> None:
            if cells := st.session_state[key].selection.cells:
                st.session_state[key] = {"selection": {"cells": []}}  # so that the cell can be clicked again
                on_click(cells[0][0])

        options |= {"on_select": on_select, "selection_mode": "single-cell"}
    options.setdefault("hide_index", True)
    display_frame = frame.head(MAX_DISPLAY_ROWS)
    if highlighted_row is not None:
        display_frame = display_frame.style.map(
            lambda _: _HIGHLIGHT_STYLE, subset=(display_frame.index[[highlighted_row]], slice(None))
        )
    st.dataframe(display_frame, key=key, **options)
    truncation_note = (
        f" (all {len(frame):,} rows; the first {MAX_DISPLAY_ROWS:,} are shown)"
        if len(frame) > MAX_DISPLAY_ROWS
        else ""
    )
    render_csv_download(lambda: frame, name, f"Download CSV{truncation_note}", key=f"download {key}")


@contextmanager
def enter_open_tab(labels: Sequence[str], key: str) -> Iterator[str]:
    """Render tabs, enter the open one and yield its label. Selecting another tab reruns the script.

    The open tab is kept in the URL and across pages.
    """
    choices.register_widget(key)
    tabs = st.tabs(labels, key=key, on_change="rerun", bind="query-params")
    index = next((index for index, tab in enumerate(tabs) if tab.open), 0)
    with tabs[index]:
        yield labels[index]


def format_number_columns(names: Iterable[Hashable], number_format: str) -> dict[Hashable, Any]:
    """Return a `column_config` that applies the printf-style `number_format` to the columns `names`."""
    return {name: st.column_config.NumberColumn(format=number_format) for name in names}


def fit_column_widths(frame: pd.DataFrame) -> dict[str, Any]:
    """Return a `column_config` that fits each column's longest cell, which Streamlit's default truncates."""
    max_lengths = {name: max(map(len, map(str, [name, *frame[name]]))) for name in frame}
    return {
        str(name): st.column_config.Column(
            width=min(round(_CHARACTER_WIDTH * length + _CELL_PADDING), _MAX_COLUMN_WIDTH)
        )
        for name, length in max_lengths.items()
    }


def render_csv_download(
    build_frame: Callable[[], pd.DataFrame], name: str, label: str, key: str | None = None
) -> None:
    """Render a download button that calls `build_frame` on click."""
    st.download_button(
        label,
        lambda: spreadsheets.to_csv(build_frame()),
        f"{make_file_stem(name)}.csv",
        "text/csv",
        key=key or f"download {name}",
        on_click="ignore",
        type="tertiary",
        icon=":material/download:",
    )


def make_file_stem(name: str) -> str:
    return re.sub(r"\W+", "-", name).strip("-").lower() or "graph"


def render_warnings(messages: Sequence[str]) -> None:
    """Render the first _MAX_EXPANDED_WARNINGS of `messages`, and the rest in an expander."""
    messages = [adapt_message(message, "dashboard") for message in messages]
    # One slot with or without warnings, so that later elements keep their positions.
    with st.container(gap="xsmall") if messages else st.empty():
        for message in messages[:_MAX_EXPANDED_WARNINGS]:
            st.warning(escape(message), icon=":material/warning:")
        if remaining := messages[_MAX_EXPANDED_WARNINGS:]:
            with st.expander(format_count(len(remaining), "more warning"), icon=":material/warning:"):
                st.markdown("\n".join(f"- {escape(message)}" for message in remaining))


def render_input_error(error: BaseException) -> None:
    """Render the message of `error` without a traceback."""
    cause, _, advice = adapt_message(str(error), "dashboard").partition("\n")
    st.warning(escape(cause), icon=":material/error:")
    if advice:
        st.code(advice, language=None, wrap_lines=True)


@contextmanager
def handle_input_errors() -> Iterator[None]:
    """Catch and render InputError. A fragment needs its own handler, because it reruns without the shell."""
    try:
        yield
    except InputError as error:
        render_input_error(error)


def _get_first_value(data: Any) -> Any:
    """Return the first value of a `customdata` row: a scalar, a list, or a dict for a typed array."""
    if isinstance(data, dict):
        return data["0"]
    return data[0] if isinstance(data, list) else data
