"""Node selection by search or from a table. Only the first rows are sent to the browser."""

from collections.abc import Callable

import numpy as np
import streamlit as st
from streamlit.delta_generator import DeltaGenerator

from ncore.analysis.search import search_nodes
from ncore.analysis.slices import tabulate_nodes
from ncore.core.graph import Graph
from ncore.nodes.run import Run
from ncore.ui import widgets
from ncore.ui.row_list import render_row_list
from ncore.ui.text import escape

_LIST_KEY = "node list"
_MAX_MATCH_BUTTONS = 8


def render_node_picker(
    graph: Graph,
    on_select: Callable[[int], None],
    key: str = "node_search",
    label: str = "Find a node",
    box_slot: DeltaGenerator | None = None,
) -> None:
    """Render a search box, in `box_slot` if given, and a button for each of several matches.

    A unique match or a click clears the box and calls `on_select`, as a widget callback, with the node.
    """

    def select_node(node: int) -> None:
        st.session_state[key] = ""
        on_select(node)

    def on_search() -> None:
        if len(nodes := search_nodes(graph, st.session_state[key])) == 1:
            select_node(int(nodes[0]))

    query = (box_slot or st).text_input(
        label,
        key=key,
        on_change=on_search,
        placeholder="Search by id" if graph.titles is None else "Search by name or id",
        icon=":material/search:",
        label_visibility="collapsed",
        autocomplete="off",
    )
    if not query.strip():
        st.empty()  # so that later elements keep their positions
        return
    nodes = search_nodes(graph, query)
    with st.container(horizontal=True, vertical_alignment="center", gap="xsmall"):
        if not len(nodes):
            st.caption(f"No node matches “{escape(query)}”. Try one like {escape(graph.node_name(0))}.")
        for node in nodes[:_MAX_MATCH_BUTTONS].tolist():
            name = escape(graph.node_name(node)[:60])
            st.button(name, f"{key} match {node}", on_click=select_node, args=(node,))
        if len(nodes) > _MAX_MATCH_BUTTONS:
            st.caption(f"and {len(nodes) - _MAX_MATCH_BUTTONS:,} more")


def render_node_table(run: Run, nodes: np.ndarray, on_select: Callable[[int], None]) -> None:
    """Render `nodes` with their predictions. A click or Enter on a row calls `on_select` with its node."""

    def open_node(node: int) -> None:
        store_node_list(run.graph, nodes)
        on_select(node)

    table = tabulate_nodes(run, nodes[: widgets.MAX_DISPLAY_ROWS])
    render_row_list(
        table, nodes.tolist(), "node_table", "Nodes", open_node, formats={"Confidence": "{:.1%}".format}
    )
    note = f" (the first {len(table):,} rows are shown)" * (len(table) < len(nodes))
    widgets.render_csv_download(
        lambda: tabulate_nodes(run, nodes), "nodes", f"Download CSV{note}", "download table nodes"
    )


def store_node_list(graph: Graph, nodes: np.ndarray) -> None:
    """Make `nodes` the list that `render_list_buttons` steps through."""
    st.session_state[_LIST_KEY] = graph.digest, nodes


def render_list_buttons(graph: Graph, node: int, on_select: Callable[[int], None]) -> None:
    """Render Previous and Next, if `node` is in the list that the user last opened a node from."""
    digest, nodes = st.session_state.get(_LIST_KEY, (None, None))
    if digest != graph.digest or node not in nodes:
        return
    row = int(np.argmax(nodes == node))
    for label, icon, target in (("Previous", "chevron_left", row - 1), ("Next", "chevron_right", row + 1)):
        st.button(
            label,
            icon=f":material/{icon}:",
            disabled=not 0 <= target < len(nodes),
            on_click=on_select,
            args=(int(nodes[target % len(nodes)]),),
        )
    st.caption(f"{row + 1:,} of {len(nodes):,}", width="content")
