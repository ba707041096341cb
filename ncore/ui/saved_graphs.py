"""Controls to save a graph to disk, and to open, rename and delete saved graphs."""

import streamlit as st

from ncore.core.graph import Graph
from ncore.runtime.paths import get_home_directory
from ncore.ui import navigation, uploads, url_state, widgets
from ncore.ui.text import escape, format_bold


def render_save_button(graph: Graph) -> None:
    with st.popover("Save the graph", icon=":material/save:"):
        st.caption(
            f"This writes the graph, with all but the excluded columns, to {escape(get_home_directory())}. "
            "Everyone who uses this dashboard sees it."
        )
        name = st.text_input("Name", graph.about.name)
        if st.button("Save to disk"):
            with widgets.handle_input_errors():
                st.success(
                    f"Saved. It is in the list of graphs as {format_bold(uploads.save_to_disk(graph, name))}."
                )


def render_saved_graphs() -> None:
    names = uploads.list_saved_graphs()
    if not names:
        return
    st.subheader("Saved graphs", anchor=False)
    for name in names:
        with st.container(horizontal=True, vertical_alignment="center", key=f"saved {name}"):
            with st.container(width=320):
                navigation.render_link("overview", escape(name), graph=f"saved:{name}")
            _render_rename_popover(name)
            _render_delete_popover(name)


def _render_rename_popover(name: str) -> None:
    with (
        st.popover("Rename", type="tertiary", icon=":material/edit:", key=f"rename {name}"),
        widgets.handle_input_errors(),
    ):
        new_name = st.text_input("New name", name, key=f"new name of {name}")
        if st.button("Rename it", key=f"confirm renaming {name}"):
            _replace_selected_graph(name, f"saved:{uploads.rename_saved_graph(name, new_name)}")


def _render_delete_popover(name: str) -> None:
    with (
        st.popover("Delete", type="tertiary", icon=":material/delete:", key=f"delete {name}"),
        widgets.handle_input_errors(),
    ):
        st.markdown(f"This removes {format_bold(name)} from the disk, for everyone who uses this dashboard.")
        if st.button("Delete it", type="primary", key=f"confirm deleting {name}"):
            uploads.delete_saved_graph(name)
            _replace_selected_graph(name, url_state.DEFAULTS["graph"])


def _replace_selected_graph(name: str, replacement: str) -> None:
    """Select `replacement` if the saved graph `name` was selected, and rerun the page."""
    if url_state.read_params()["graph"] == f"saved:{name}":
        url_state.write_params(graph=replacement)
    st.rerun()
