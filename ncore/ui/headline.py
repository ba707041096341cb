"""A page's one headline metric."""

import streamlit as st


def render_headline(label: str, value: str, note: str = "", tooltip: str | None = None) -> None:
    """Render `value` with `note` beneath it, and the method in `tooltip`. All four are Markdown."""
    with st.container(gap=None):
        st.metric(label, value, help=tooltip, width="content")
        if note:
            st.caption(note)
