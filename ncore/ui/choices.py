"""The values of URL-bound widgets on every page, kept across a reload.

The URL holds only the open page's values, and a reload starts a new session. So the server keeps each
session's values in memory, and a new session from the same browser with the same selection inherits them.
"""

from collections.abc import Hashable, Mapping
from threading import Lock
from typing import Any

import streamlit as st
from cachetools import LRUCache

from ncore.ui.server import BROWSER_COOKIE

_VALUES_KEY, _WIDGET_KEYS_KEY = "choice values", "choice keys"
_values_by_location = LRUCache[Hashable, dict[str, Any]](maxsize=4096)
_lock = Lock()


def register_widget(key: str) -> None:
    """Track the widget `key`, and restore its value unless the session or the URL has one."""
    st.session_state.setdefault(_WIDGET_KEYS_KEY, set()).add(key)
    values = st.session_state.get(_VALUES_KEY, {})
    if key in values and key not in st.session_state and key not in st.query_params:
        st.session_state[key] = values[key]


def record_values(url_params: Mapping[str, str]) -> None:
    """Record the tracked widgets' values. A new session starts from those saved under `url_params`."""
    if _VALUES_KEY not in st.session_state:
        with _lock:
            st.session_state[_VALUES_KEY] = dict(_values_by_location.get(_get_location(url_params), {}))
    keys = st.session_state.get(_WIDGET_KEYS_KEY, ())
    st.session_state[_VALUES_KEY].update(
        {key: st.session_state[key] for key in keys if key in st.session_state}
    )


def save_values(params: Mapping[str, str]) -> None:
    """Make this session's values the ones that a reload with the selection `params` inherits."""
    if BROWSER_COOKIE in st.context.cookies and _VALUES_KEY in st.session_state:
        with _lock:
            _values_by_location[_get_location(params)] = st.session_state[_VALUES_KEY]


def _get_location(params: Mapping[str, str]) -> Hashable:
    return st.context.cookies.get(BROWSER_COOKIE), frozenset(params.items())
