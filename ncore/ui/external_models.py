"""Uploaded predictions of external models, stored in the session and never on disk."""

from dataclasses import replace

import numpy as np
import pandas as pd
import streamlit as st

from ncore.analysis import slices
from ncore.io.formats import File
from ncore.io.names import make_unique_name
from ncore.nodes.external_model import ExternalModel
from ncore.nodes.run import Run
from ncore.ui import widgets
from ncore.ui.selection import Selection
from ncore.ui.text import escape

_MODELS_KEY, _UPLOAD_COUNT_KEY = "external models", "external model upload count"


def get_models(selection: Selection) -> dict[str, ExternalModel]:
    """Return this session's external models for the selected graph, by name."""
    return st.session_state.setdefault(_MODELS_KEY, {}).setdefault(selection.graph.digest, {})


def render_uploader(selection: Selection, run: Run) -> str | None:
    """Render the uploader, downloads of the split and of a sample, and a button to remove each model.

    If a file has just been uploaded, store its model and return the model's name without rendering the rest.
    """
    models, upload_count = get_models(selection), st.session_state.get(_UPLOAD_COUNT_KEY, 0)
    # A new key clears the uploader, so each file is read once, for the graph and split selected at upload.
    file = st.file_uploader(
        "Your model's predictions",
        key=f"predictions {upload_count} {selection.graph.digest} {selection.split}",
        help="A table has a column `id`, and either `predicted` or a column of probabilities named after "
        "each class. A column `split` lets it hold several splits. A .npy array is nodes by classes.",
    )
    if file:
        with widgets.handle_input_errors():
            model = ExternalModel.from_source(
                File(file.name, file.getvalue()), selection.graph, selection.split
            )
            name = make_unique_name(model.name, models)
            models[name], st.session_state[_UPLOAD_COUNT_KEY] = replace(model, name=name), upload_count + 1
            return name
    st.caption(
        f"For split {selection.split}, unless it names another. Kept until you reload.",
        help="It stays in memory, and adds a row to Accuracy and to the report.",
    )
    with st.container(horizontal=True, vertical_alignment="center"):
        label = f"Download split {selection.split}"
        widgets.render_csv_download(lambda: _build_split_table(run), f"split {selection.split}", label)
        widgets.render_csv_download(
            lambda: _build_sample_table(run), "sample predictions", "Download a sample file"
        )
        for name in models:
            st.button(
                f"Remove {escape(name)}", on_click=models.__delitem__, args=(name,), icon=":material/delete:"
            )
    return None


def _build_sample_table(run: Run) -> pd.DataFrame:
    """Return a valid upload: the run's own probabilities, to be overwritten with another model's."""
    columns = [f"probability of {name}" for name in run.graph.classes]
    table = pd.DataFrame(run.probabilities.round(4), columns=columns)
    table.insert(0, "id", run.graph.ids)
    return table


def _build_split_table(run: Run) -> pd.DataFrame:
    """Return each node's id and its role in the run's split, such as "training" or "test"."""
    return pd.DataFrame({"id": run.graph.ids, "role": np.array(slices.ROLES)[slices.get_roles(run)]})
