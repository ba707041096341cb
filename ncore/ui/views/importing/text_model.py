"""The Import page's offer to embed text columns. A text model is downloaded only after a click."""

from collections.abc import Callable, Hashable

import streamlit as st

from ncore.core.errors import InputError
from ncore.io.features.embeddings import list_text_columns
from ncore.io.report import ImportResult
from ncore.io.schema import Schema
from ncore.nn.text_encoder import SUGGESTED_MODELS, MissingTextModelError, check_text_extra, find_cached_model
from ncore.ui.text import escape, format_bold
from ncore.ui.views.importing.drafts import Draft

_SIZES = {model.name: f"{model.megabytes} MB" for model in SUGGESTED_MODELS}


def build_with_progress(
    draft: Draft, inputs: Hashable, build: Callable[[], ImportResult], label: str
) -> ImportResult | InputError:
    """Return the cached result of `build`, with a progress bar while `draft.embedder` works."""
    placeholder = st.empty()

    def report_progress(fraction: float, step: str) -> None:
        placeholder.progress(fraction, escape(step))

    draft.embedder.progress = report_progress
    imported = draft.get_or_compute("graph", (inputs, draft.embedder.approved_download), build, label)
    placeholder.empty()
    return imported


def render_download_prompt(draft: Draft, error: MissingTextModelError) -> None:
    """Offer to download the text model that an uploaded model or schema names."""
    st.warning(
        f"The text model {format_bold(error.name)} is needed for these files, and is not on this machine.",
        icon=":material/download:",
    )
    st.button(
        "Download it from Hugging Face" + (f" ({_SIZES[error.name]})" if error.name in _SIZES else ""),
        on_click=setattr,
        args=(draft.embedder, "approved_download", error.name),
        type="primary",
    )


def render_offer(draft: Draft, schema: Schema | None, selected: str | None) -> None:
    """Render a button that drops the `selected` model, or each suggested model if `schema` has text."""

    def select_model(name: str) -> None:
        draft.text_model = draft.embedder.approved_download = name

    if selected:
        with st.container(horizontal=True, vertical_alignment="center"):
            st.markdown(f":violet-badge[Text model] {escape(selected)}", width="content")
            st.button("Count words only", on_click=select_model, args=("",), type="tertiary")
    elif schema and (columns := list(dict.fromkeys(list_text_columns(schema)))):
        with st.container(border=True):
            st.markdown(
                f"Only the words in {', '.join(map(format_bold, columns))} are counted. A pretrained text "
                "model also compares their meaning, which helps most when labels are few. It runs on this "
                "machine, so the text is sent nowhere."
            )
            try:
                check_text_extra()
            except InputError as error:
                st.caption(escape(str(error)))
                return
            with st.container(horizontal=True):
                for model in SUGGESTED_MODELS:
                    state = "already downloaded" if find_cached_model(model.name) else "download"
                    st.button(
                        f"Use a text model: {model.languages} ({_SIZES[model.name]}, {state})",
                        help=escape(model.name),
                        on_click=select_model,
                        args=(model.name,),
                    )
