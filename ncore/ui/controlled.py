"""Controlled widgets: they display and change a value that is stored elsewhere, such as in the URL.

A callback plus a session state assignment loses changes while a fragment polls, because each poll carries
every widget's value. A poll sent just after a click consumes the callback in a run that the click's own run
then stops. A poll sent just before an assignment arrives looks like a change to the old value. So changes are
detected by comparing values, and an external change gives the widget a new key.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from itertools import count
from typing import Any

import streamlit as st

_WIDGETS_KEY = "mirrors"
_key_counter = count()


@dataclass
class _WidgetState:
    key: str
    value: Any
    titles: Mapping[Any, str]
    on_change: Callable[[Any], None]


def register_widget(
    name: str, value: Any, on_change: Callable[[Any], None], titles: Mapping[Any, str] | None = None
) -> str:
    """Return the key for a widget whose default is `value`.

    The key changes with `value` and with its entry in `titles`, by which the browser identifies an option.
    """
    states, titles = st.session_state.setdefault(_WIDGETS_KEY, {}), titles or {}
    previous = states.get(name)
    is_unchanged = (
        previous
        and previous.value == value
        and (not titles or previous.titles.get(value) == titles.get(value))
    )
    states[name] = _WidgetState(
        previous.key if is_unchanged else f"{name}_{next(_key_counter)}", value, titles, on_change
    )
    return states[name].key


def render_choice(
    widget: Callable[..., Any],
    name: str,
    label: str,
    titles: Mapping[str, str],
    value: str | None,
    on_change: Callable[[str], None],
    **options: Any,
) -> None:
    """Render a select box, pills or a segmented control; empty if `value` is not in `titles`."""
    value = value if value in titles else None
    if widget is st.selectbox:
        options["index"] = None if value is None else list(titles).index(value)
    else:
        options["default"] = value
    widget_key = register_widget(
        name, value, lambda selected: on_change(selected) if selected in titles else None, titles
    )
    widget(
        label, list(titles), format_func=lambda option: titles.get(option, option), key=widget_key, **options
    )


def dispatch_changes() -> None:
    """Call `on_change` for each widget that the user changed. Call this before rendering anything."""
    states = st.session_state.get(_WIDGETS_KEY, {})
    for name, state in list(states.items()):
        if state.key not in st.session_state:
            del states[name]
        elif (value := st.session_state[state.key]) != state.value:
            state.on_change(value)
            state.value = value
