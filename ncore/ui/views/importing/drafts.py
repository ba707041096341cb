"""The files and options of an import in progress, stored in the session state.

A reload starts a new session, and Streamlit retains the old one for two minutes. The URL holds the draft's
name, so the new session can copy the draft. A draft is freed with the last session that references it.
"""

import secrets
from collections.abc import Callable, Hashable, Sequence
from copy import copy, deepcopy
from dataclasses import dataclass, field, replace
from itertools import chain, count
from typing import Any
from weakref import WeakValueDictionary

import streamlit as st

from ncore.core.errors import InputError
from ncore.io.formats import File
from ncore.nn.text_encoder import TextEmbedder
from ncore.ui.text import escape
from ncore.ui.views.importing.edits import SchemaEdits

_DRAFT_KEY = "draft"
_drafts: WeakValueDictionary[str, Draft] = WeakValueDictionary()


@dataclass
class Draft:
    files: list[File] = field(default_factory=list)
    is_example: bool = False
    revision: int = 0  # incremented when `files` changes
    token: str = ""  # of the last upload built from `files`
    name: str = field(default_factory=lambda: secrets.token_hex(16))
    edits: SchemaEdits = field(default_factory=SchemaEdits)
    text_model: str | None = None  # "" for none, and None for that of the uploaded schema
    embedder: TextEmbedder = field(default_factory=TextEmbedder)
    _widget_values: dict[str, Any] = field(default_factory=dict)  # by widget key
    _results: dict[str, tuple[Hashable, Any]] = field(default_factory=dict)

    def make_key(self, name: str) -> str:
        """Return a widget key unique to this draft, so that a new draft resets every widget."""
        return f"import {self.name} {name}"

    def persist_widget(self, name: str) -> dict[str, Any]:
        """Return the widget arguments that preserve its value across page changes and reloads."""
        key = self.make_key(name)
        if key in st.session_state:
            self._widget_values[key] = st.session_state[key]
        return {"key": key, "persist_state": "session"}

    def copy_to_session(self) -> Draft:
        st.session_state.update(self._widget_values)
        return replace(
            self,
            edits=deepcopy(self.edits),
            _widget_values=dict(self._widget_values),
            _results=dict(self._results),
        )

    def add_files(self, files: Sequence[File]) -> None:
        """Add `files`, except exact copies. A file whose name is taken gets a number: "a (2).csv"."""
        for file in files:
            stem, dot, suffix = file.name.partition(".")
            contents = {other.name: other.data for other in self.files}
            candidates = chain([file.name], (f"{stem} ({number}){dot}{suffix}" for number in count(2)))
            name = next(name for name in candidates if contents.get(name, file.data) == file.data)
            if name not in contents:
                self.files = [*self.files, File(name, file.data)]
        self.revision += 1

    def remove_file(self, name: str) -> None:
        self.files = [file for file in self.files if file.name != name]
        self.revision += 1
        self.edits.readings.clear()  # they may name its columns
        self._results.clear()

    def get_or_compute[T](
        self, name: str, inputs: Hashable, compute: Callable[[], T], label: str
    ) -> T | InputError:
        """Return the result or InputError of `compute`, cached under `name` until `inputs` or the files
        change.
        """
        if self._results.get(name, (None,))[0] != (self.revision, inputs):
            self.release_result(name)
            with st.spinner(label, show_time=True):
                try:
                    self._results[name] = (self.revision, inputs), compute()
                except InputError as error:
                    self._results[name] = (self.revision, inputs), copy(error)  # without its traceback
        return self._results[name][1]

    def release_result(self, name: str) -> None:
        self._results.pop(name, None)


def get_draft(key: str = _DRAFT_KEY) -> Draft:
    """Return the draft stored under `key`, which is also the name of its URL parameter."""
    if key not in st.session_state:
        previous = _drafts.get(st.query_params.get(key, ""))
        st.session_state[key] = previous.copy_to_session() if previous else Draft()
    return st.session_state[key]


def write_to_url(draft: Draft, key: str = _DRAFT_KEY) -> None:
    if draft.files:
        _drafts[draft.name] = draft
        if st.query_params.get(key) != draft.name:
            st.query_params[key] = draft.name


def render_file_buttons(draft: Draft) -> None:
    """Render a button for each file, which removes it."""
    for file in draft.files:
        st.button(
            escape(file.name),
            key=draft.make_key(f"remove {file.name}"),
            help="Remove this file",
            on_click=draft.remove_file,
            args=(file.name,),
            icon=":material/close:",
            icon_position="right",
        )


def reset_draft(files: Sequence[File] = (), is_example: bool = False) -> None:
    st.session_state[_DRAFT_KEY] = Draft(list(files), is_example)
