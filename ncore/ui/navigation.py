"""Page registration, and links that preserve the selection."""

from typing import NoReturn

import streamlit as st
from streamlit.navigation.page import Page

from ncore.ui import url_state
lazy from ncore.core.graph import Graph

# Section → script name → (title, icon).
_SECTIONS = {
    "Start": {
        "overview": ("Overview", "home"),
        "import_graph": ("Import", "upload"),
        "forecast": ("Forecast", "event_upcoming"),
    },
    "Explore": {
        "homophily": ("Homophily", "join_inner"),
        "find": ("Find nodes", "travel_explore"),
        "explain": ("Explain a node", "waterfall_chart"),
    },
    "The method": {
        "model": ("Model", "tune"),
        "gate": ("Gate", "gate"),
        "accuracy": ("Accuracy", "leaderboard"),
        "compare": ("Compare", "compare_arrows"),
        "playground": ("Playground", "science"),
    },
    "Predict": {
        "predictions": ("Predictions", "checklist"),
        "links": ("Links", "link"),
    },
}
_PAGES = {name: entry for pages in _SECTIONS.values() for name, entry in pages.items()}
_HOME, _PAGES_KEY, _PENDING_NODE_KEY = "overview", "registered pages", "node to explain"


def register_pages() -> Page:
    """Register the pages with Streamlit, and return the requested one."""
    pages = {
        name: st.Page(_get_script_path(name), title=f"{title} · ncore") for name, (title, _) in _PAGES.items()
    }
    st.session_state[_PAGES_KEY] = pages  # linking by file name would access the disk
    # The default page is served only at "/", so the overview is listed twice to keep "/overview" working.
    home = st.Page(_get_script_path(_HOME), title="ncore", url_path="home", default=True)
    return st.navigation([home, *pages.values()], position="hidden")


def list_page_paths() -> list[str]:
    """Return the relative URL of every page."""
    return ["./", *_PAGES]


def render_menu() -> None:
    for section, pages in _SECTIONS.items():
        st.caption(section)
        for name in pages:
            render_link(name)


def render_link(name: str, label: str | None = None, **values: str | None) -> None:
    """Render a link to the page script `name`. `values` override URL parameters."""
    title, icon = _PAGES[name]
    page, target = st.session_state[_PAGES_KEY][name], url_state.merge_params(**values)
    st.page_link(page, label=label or title, icon=f":material/{icon}:", query_params=target)


def switch_page(name: str, **values: str) -> NoReturn:
    """Switch to the page script `name`. Streamlit ignores this inside a widget callback."""
    st.switch_page(_get_script_path(name), query_params=url_state.merge_params(**values))


def request_explanation(node: int, **values: str) -> None:
    """Store `node` and URL parameters for `open_requested_explanation`. This is safe in a widget callback."""
    st.session_state[_PENDING_NODE_KEY] = node, values


def open_requested_explanation(graph: Graph) -> None:
    if request := st.session_state.pop(_PENDING_NODE_KEY, None):
        node, values = request
        switch_page("explain", node=graph.ids[node], **values)


def _get_script_path(name: str) -> str:
    return f"pages/{name}.py"
