"""The Links page's URL parameters, graph selectors and cached link models."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import streamlit as st

from ncore.core.graph import Graph
from ncore.data import catalogue
from ncore.links import GRAPHS
from ncore.links.model import LinkModel, fit_model
from ncore.links.split import split_edges
from ncore.runtime.cache import get_or_compute
from ncore.runtime.progress import Progress, ignore_progress
from ncore.ui import controlled, picker, polling, uploads, url_state

_PAGE_PARAMS, _PARAMS_KEY = ("view", "source", "target", "matrix"), "links url params"


@dataclass(frozen=True)
class SelectedGraph:
    name: str  # as in the URL
    title: str
    graph: Graph

    @property
    def is_upload(self) -> bool:
        return self.name.startswith("upload:")

    def fit_link_model(self, progress: Progress) -> LinkModel:
        def run_fit() -> LinkModel:
            return fit_model(self.graph.derived(split_edges), progress=progress)

        return get_or_compute("link model", run_fit, graph=self.graph, persist=not self.is_upload)


def list_graph_titles() -> dict[str, str]:
    """Return titles by name: the user's graphs, the built-in ones, the study's, then all others."""
    requested = [*read_param("source"), *read_param("target")]
    entries = sorted(
        catalogue.CATALOGUE.values(), key=lambda entry: (not entry.builtin, entry.name not in GRAPHS)
    )
    user_graphs = picker.list_user_graphs(url_state.read_params()["graph"], *requested)
    return user_graphs | {entry.name: picker.format_entry_title(entry) for entry in entries}


def sync_params() -> None:
    """Read this page's parameters from the URL, or restore them if it is stale or has none of them."""
    url_params = url_state.read_url(_PAGE_PARAMS)
    if url_params and not url_state.is_url_stale():
        st.session_state[_PARAMS_KEY] = url_params
    elif (params := st.session_state.setdefault(_PARAMS_KEY, {})) != url_params:
        st.query_params.update({name: params.get(name, []) for name in url_params | params})


def read_param(param: str) -> list[str]:
    return st.session_state[_PARAMS_KEY].get(param, [])


def write_param(param: str, *values: str) -> None:
    """Set `param` from a callback. `sync_params` then writes it to the URL."""
    url_state.increment_revision()
    st.session_state[_PARAMS_KEY][param] = list(values)


def select_param(
    widget: Callable[..., Any], param: str, label: str, default: str, titles: dict[str, str], **options: Any
) -> str:
    """Render a controlled widget for `param`, and return the selected key of `titles`."""
    name = (read_param(param) or [default])[-1]
    controlled.render_choice(
        widget, f"links_{param}", label, titles, name, partial(write_param, param), **options
    )
    return name


def open_graph(name: str, progress: Progress) -> SelectedGraph:
    graph = (
        uploads.resolve_graph(name)
        if name.startswith(picker.USER_GRAPH_PREFIXES)
        else catalogue.load(name, progress)
    )
    return SelectedGraph(name, picker.get_graph_title(name, graph), graph)


def poll_graph(name: str, param: str) -> SelectedGraph | None:
    """Return the graph `name`, or None while it loads."""
    if name.startswith(picker.USER_GRAPH_PREFIXES):
        return open_graph(name, ignore_progress)
    label = f"Loading {catalogue.get_entry(name).title}"
    return polling.poll_job(
        ("links", param, name), lambda progress: open_graph(name, progress), label, timeout=3
    )
