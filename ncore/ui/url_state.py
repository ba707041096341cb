"""The selection in the URL's query string, so that links, reloads and the Back button restore it.

Parameters that a page binds to its own widgets with `bind="query-params"` are not modified.

The browser receives a new URL only after a round trip, so a poll or a second click sent meanwhile carries a
stale URL, which looks exactly like a navigation back to it. To tell them apart, the session stores the
selection with a revision number, and a hidden widget echoes the last revision that the browser has received.
"""

import zlib
from collections.abc import Iterable
from typing import Any, Literal

import streamlit as st

from ncore.ui import choices

type Scope = Literal["page", "fragment"]

DEFAULTS = {"graph": "marketplace", "split": "0", "scorer": "evidence"}
_SELECTION_PARAMS = (*DEFAULTS, "weights", "node", "against")
_PARAMS_KEY, _WEIGHTS_BY_GRAPH_KEY = "url params", "weights by graph"
_REVISION_KEY, _IS_STALE_KEY = "url revision", "url is stale"
# A fragment run can update only its own widgets, so each scope has an echo widget.
_ECHO_KEYS: dict[Scope, str] = {"page": "url_echo_page", "fragment": "url_echo_fragment"}


def sync_with_url(scope: Scope) -> None:
    """Read the selection from the URL, or restore it there if the URL is stale.

    A URL without `graph` is merged into the current selection. Call this after applying the user's changes.
    """
    choices.record_values(_read_selection())
    revision = st.session_state.get(_REVISION_KEY, 0)
    echoes = [int(echo) for key in _ECHO_KEYS.values() if (echo := st.session_state.get(key))]
    st.session_state[_IS_STALE_KEY] = max(echoes, default=revision) < revision
    if is_url_stale():
        normalize_url()
    else:
        url_params = _read_selection()
        _store_params((DEFAULTS if "graph" in url_params else read_params()) | url_params)
    st.session_state[_ECHO_KEYS[scope]] = str(revision)
    st.text_input("URL revision", key=_ECHO_KEYS[scope])  # hidden by the shell's style sheet


def is_url_stale() -> bool:
    """Return whether the URL that started this run predates the user's last change."""
    return st.session_state[_IS_STALE_KEY]


def increment_revision() -> None:
    """Mark every URL as stale that the browser sends before it receives the next run's output."""
    st.session_state[_REVISION_KEY] = st.session_state.get(_REVISION_KEY, 0) + 1


def read_params() -> dict[str, str]:
    """Return the selection: `graph`, `split` and `scorer`, and `weights`, `node` and `against` if set."""
    return dict(st.session_state.get(_PARAMS_KEY, DEFAULTS))


def merge_params(**values: str | None) -> dict[str, str]:
    """Return the selection updated with `values`; None removes a parameter. A new graph starts at split 0."""
    params: dict[str, str | None] = dict(read_params())
    if (graph := values.get("graph", params["graph"])) != params["graph"]:
        weights = st.session_state.get(_WEIGHTS_BY_GRAPH_KEY, {}).get(graph)
        params = {**DEFAULTS, "scorer": params["scorer"], "weights": weights}
    return {name: value for name, value in (params | values).items() if value is not None}


def write_params(**values: str | None) -> None:
    """Apply a user's change to the selection. Call this from a callback, or rerun the page afterwards."""
    increment_revision()
    normalize_url(**values)


def normalize_url(**values: str | None) -> None:
    """Write the complete selection, updated with `values`, to the URL as one history entry."""
    params, url_params = merge_params(**values), _read_selection()
    _store_params(params)
    if params != url_params:
        # An empty list removes a parameter. `del` would add a history entry for each one.
        st.query_params.update({name: params.get(name, []) for name in url_params | params})


def read_url(names: Iterable[str]) -> dict[str, list[str]]:
    """Return the values of each of `names` that is in the URL."""
    return {name: values for name in names if (values := st.query_params.get_all(name))}


def bind_param(name: str, data_name: str = "") -> dict[str, Any]:
    """Return the widget arguments that keep its value in the URL parameter `name`, on any page.

    With `data_name`, each data set has its own parameter, so its value is never applied to another.
    """
    key = f"{name}_{zlib.crc32(data_name.encode()):08x}" if data_name else name
    choices.register_widget(key)
    return {"key": key, "bind": "query-params", "persist_state": "session"}


def _read_selection() -> dict[str, str]:
    return {name: values[-1] for name, values in read_url(_SELECTION_PARAMS).items()}


def _store_params(params: dict[str, str]) -> None:
    st.session_state[_PARAMS_KEY] = params
    choices.save_values(params)
    st.session_state.setdefault(_WEIGHTS_BY_GRAPH_KEY, {})[params["graph"]] = params.get("weights")
