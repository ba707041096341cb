"""Rendering of the import report."""

import re
from dataclasses import astuple

import numpy as np
import pandas as pd
import streamlit as st

from ncore.core.errors import InputError
from ncore.core.graph import Graph
from ncore.io.report import Report
from ncore.ui import widgets
from ncore.ui.text import escape, format_bold, format_count

_CLI_FLAGS = re.compile(r" \(--[a-z][^()]*\)")
_MAX_LISTED_CLASSES = 8  # a judgement call: about one line of text
_MAX_LISTED_NOTES, _MAX_SUGGESTED_COLUMNS = 15, 3  # judgement calls


def remove_flags_from_error(error: InputError) -> InputError:
    return InputError(_remove_cli_flags(str(error)))


def render_summary(report: Report) -> None:
    st.markdown(format_bold(report.summary))
    for text in report.warnings:
        st.warning(escape(_remove_cli_flags(text)), icon=":material/warning:")


def render_classes(graph: Graph) -> None:
    """Show the most frequent classes with their sizes, which exposes a wrong label column."""
    sizes = np.bincount(graph.labels[graph.labels >= 0], minlength=len(graph.classes))
    top_classes = np.argsort(-sizes, kind="stable")[:_MAX_LISTED_CLASSES]
    class_list = ", ".join(f"{format_bold(graph.classes[label])} ({sizes[label]:,})" for label in top_classes)
    omitted_count = len(sizes) - len(top_classes)
    st.markdown(f"Classes: {class_list}{f' and {omitted_count:,} more' if omitted_count else ''}.")


def render_linking_hint(graph: Graph, report: Report) -> None:
    if graph.num_edges or not report.columns:
        return
    linkable_columns = [
        format_bold(column.name) for column in report.columns if "could link" in column.detail
    ]
    example = (
        f", such as {' or '.join(linkable_columns[:_MAX_SUGGESTED_COLUMNS])}" if linkable_columns else ""
    )
    st.info(
        "No rows are linked, so each is judged on its own columns alone. "
        f"Add a table of links, or choose a column under “Link rows that share”{example}.",
        icon=":material/link:",
    )


def render_details(report: Report) -> None:
    if not report.columns:  # a saved graph
        return
    table = pd.DataFrame(map(astuple, report.columns), columns=["Table", "Column", "Used as", "Detail"])
    table = table if table["Table"].nunique() > 2 else table.drop(columns="Table")
    widths, row = widgets.fit_column_widths(table), st.container(horizontal=True, gap="medium")
    with row.container(width=max(sum(column["width"] for column in widths.values()) + 20, 360)):
        st.subheader("Columns", anchor=False)
        widgets.render_table(table, "columns", column_config=widths, row_height=28)
    with row.container(width=400):
        st.subheader("Data cleaning", anchor=False)
        if not report.notes:
            st.markdown("None needed.")
            return
        info_notes = [note for note in report.notes if not note.warning]
        lines = [f"- {escape(_remove_cli_flags(note.text))}" for note in info_notes[:_MAX_LISTED_NOTES]]
        if omitted_count := len(info_notes) - len(lines):
            lines.append(f"- and {format_count(omitted_count, 'more note')}, in the download.")
        st.markdown("\n".join(lines) or "See the warnings above.")
        rows = [(note.action, note.topic, note.count, note.text) for note in report.notes]
        columns = ["Action", "What", "Count", "Detail"]
        widgets.render_csv_download(
            lambda: pd.DataFrame(rows, columns=columns), "import report", "Download the report"
        )


def _remove_cli_flags(text: str) -> str:
    """Remove the command-line flags from a reader message. The page has a control for each."""
    return _CLI_FLAGS.sub("", text.replace("kind of node (--end-kind)", "foreign key under “Edit a table”"))
