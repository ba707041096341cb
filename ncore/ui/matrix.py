"""A class matrix that scrolls sideways where the page is too narrow for its numbers."""

from typing import Any

import plotly.graph_objects as go
import streamlit as st

from ncore.ui import widgets


def render_matrix(figure: go.Figure, key: str, **options: Any) -> None:
    """Render a figure that has `layout.meta["min_width"]`. `options` go to `widgets.render_chart`."""
    st.html(
        f"<style>.st-key-scroll_{key} {{ overflow-x: auto }} "
        f".st-key-scroll_{key} > * {{ min-width: {figure.layout.meta['min_width']}px }}</style>"
    )
    with st.container(key=f"scroll_{key}"):
        widgets.render_chart(figure, key, **options)
