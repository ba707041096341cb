"""Each node's What if edit. The evidence graph, the What if controls and the report share it."""

from dataclasses import replace

import streamlit as st

from ncore.core.edit import Edit
from ncore.core.graph import Graph
from ncore.nodes.run import Run

_RESET_COUNT_KEY, _EDITED_RUN_KEY = "what_if_resets", "edited run"


def make_key(graph: Graph, node: int) -> str:
    """Return the session state key of the edit of `node`, which is also the prefix of its widgets' keys."""
    return f"what_if_{graph.digest[:12]}_{node}_{st.session_state.get(_RESET_COUNT_KEY, 0)}"


def get_edit(graph: Graph, node: int) -> Edit | None:
    """Return the edit of `node`, or None if it changes nothing."""
    edit = st.session_state.get(make_key(graph, node))
    return None if edit == Edit(node) else edit


def store_edit(graph: Graph, edit: Edit) -> None:
    st.session_state[make_key(graph, edit.node)] = edit


def toggle_edge(graph: Graph, node: int, other: int) -> None:
    """Drop or restore the edge between `node` and `other`. Call this from a widget callback."""
    edit = get_edit(graph, node) or Edit(node)
    dropped = sorted({*edit.drop_edges} ^ {other})
    store_edit(graph, replace(edit, drop_edges=tuple(dropped)))
    st.session_state[f"{make_key(graph, node)}_drop"] = dropped


def reset_edits() -> None:
    st.session_state[_RESET_COUNT_KEY] = st.session_state.get(_RESET_COUNT_KEY, 0) + 1


def get_edited_run(run: Run, edit: Edit) -> Run:
    """Return `run.apply_edit(edit)`, reusing the last result because it takes a pass over the graph."""
    key = run.fitted, run.gate_open, repr(edit)  # repr, because NaN differs from itself
    if st.session_state.get(_EDITED_RUN_KEY, (None,))[0] != key:
        st.session_state[_EDITED_RUN_KEY] = key, run.apply_edit(edit)
    return st.session_state[_EDITED_RUN_KEY][1]
