"""The Forecast page's choice of tables: a database that is known by name, or uploaded files."""

from collections.abc import Callable, Hashable
from dataclasses import dataclass
from typing import Any

import pandas as pd
import streamlit as st

from ncore.core.errors import InputError
from ncore.data.databases import DATABASES, DatabaseEntry
from ncore.forecasting.pipeline import read_stored_forecast
from ncore.forecasting.result import Forecast
from ncore.forecasting.sources import read_tables
from ncore.io.formats import File
from ncore.io.options import Options
from ncore.io.reader import is_schema_file, load_database
from ncore.io.rows import get_key_text, normalize_ids
from ncore.io.schema import Schema, parse_schema
from ncore.io.source_rows import convert_to_text
from ncore.io.text import take_or_null
from ncore.nodes.model import MODEL_SUFFIX
from ncore.nodes.run import Model, load_model
from ncore.runtime.progress import Progress, ignore_progress
from ncore.ui import polling
from ncore.ui.text import escape, format_count
from ncore.ui.url_state import bind_param
from ncore.ui.views.importing import drafts

DATA_KEY = "data"
_UPLOADED = "Your tables"
_ENTRIES = {entry.title: entry for entry in DATABASES.values()}


@dataclass(frozen=True)
class Source:
    """Tables to forecast from. `key` identifies them and `model` in job keys."""

    key: Hashable
    tables: Any  # as `forecast` takes them
    entry: DatabaseEntry | None = None
    model: Model | None = None  # a saved model to apply instead of fitting one


@dataclass(frozen=True)
class TableOverview:
    """What the controls need of the tables, without their rows."""

    schema: Schema
    description: str


def get_selected_entry() -> DatabaseEntry | None:
    return _ENTRIES.get(st.session_state[DATA_KEY])


def select_source(on_change: Callable[[], None]) -> Source | None:
    """Render the choice of data, and return it, or None until there are tables."""
    titles = [*_ENTRIES, _UPLOADED]
    with st.container(horizontal=True, vertical_alignment="center"):
        st.segmented_control(
            "Data",
            titles,
            default=titles[0],
            required=True,
            on_change=on_change,
            label_visibility="collapsed",
            **bind_param(DATA_KEY),
        )
        if entry := get_selected_entry():
            label = ":orange-badge[Generated data]" if entry.generated else f"Source: {entry.credit}."
            st.caption(label, help=f"{entry.description} Source: {entry.credit}.", width="content")
            return Source(entry.name, entry.name, entry)
        st.caption("Kept in memory, never saved. Anyone with this tab's address can see them.")
    key, files = select_files("tables", "CSV, Excel, Parquet or SQLite; optionally a schema or saved model")
    model_files = [file for file in files if file.name.lower().endswith(MODEL_SUFFIX)]
    tables = [file for file in files if file not in model_files]
    # A schema alone would be read from the paths in it, which are on the server.
    if all(map(is_schema_file, tables)):
        st.info("Add a table of dated events, such as orders, and any tables that it refers to.")
        return None
    if not model_files:
        return Source(key, tables)
    if len(model_files) > 1:
        raise InputError(f"{model_files[0].name} and {model_files[1].name} are both models. Remove one.")
    model = polling.poll_job(
        ("forecast model", key),
        lambda _: _load_forecast_model(model_files[0]),
        "Opening the model",
        timeout=3,
    )
    return Source(key, tables, model=model) if model else None


def select_files(name: str, label: str) -> tuple[Hashable, list[File]]:
    """Render an uploader for the draft in the URL parameter `name`. Return a job key and the files."""
    draft = drafts.get_draft(name)
    drafts.write_to_url(draft, name)
    uploader_key = draft.make_key(f"files {draft.revision}")

    def add_files() -> None:
        draft.add_files([File(file.name, file.getvalue()) for file in st.session_state[uploader_key]])

    st.file_uploader(label, accept_multiple_files=True, key=uploader_key, on_change=add_files)
    with st.container(horizontal=True, gap="xsmall"):
        drafts.render_file_buttons(draft)
    return (draft.name, hash(tuple(draft.files))), list(draft.files)


def poll_overview(source: Source, entity: str | None = None) -> TableOverview | None:
    """Return the schema and sizes of the tables, in which `entity` may be a key column without a table."""

    def read_overview(progress: Progress) -> TableOverview:
        schema, frames, *_ = read_tables(source.tables, entity, progress)
        parts = [
            _describe_table(name, frame, schema.tables[name].time_column) for name, frame in frames.items()
        ]
        return TableOverview(schema, "; ".join(parts))

    return polling.poll_job(("tables", source.key, entity), read_overview, "Reading the tables", timeout=3)


def read_entity_rows(source: Source, forecast: Forecast) -> pd.DataFrame | None:
    """Return the unparsed cells of each node's entity, or None if the entities have no table."""
    schema, entity = (
        parse_schema(read_stored_forecast(forecast.run.model.forecast).schema),
        forecast.plan.task.entity,
    )
    if entity not in schema.tables:
        return None
    tables: Any = (
        source.entry.load_tables(ignore_progress)
        if source.entry
        else [file for file in source.tables if not is_schema_file(file)]
    )
    table = load_database(tables, None, None, schema, Options()).tables[entity]
    key = get_key_text(table, schema.tables[entity].primary_key)
    rows = convert_to_text(table).set_axis(take_or_null(normalize_ids(key.values), key.codes).to_pandas())
    node_ids = forecast.row_table.history.ids[forecast.row_table.rows.entities]
    return rows[~rows.index.duplicated()].reindex(node_ids).reset_index(drop=True)


def _describe_table(name: str, frame: pd.DataFrame, time_column: str | None) -> str:
    text = f"**{escape(name)}**, {format_count(len(frame), 'row')}"
    if time_column and len(times := frame[time_column].dropna()):
        text += f" dated by {escape(time_column)} from {times.min():%Y-%m-%d} to {times.max():%Y-%m-%d}"
    return text


def _load_forecast_model(file: File) -> Model:
    model = load_model(file.data, file.name)
    if model.forecast is None:
        raise InputError(f"{file.name} is not a forecast's model. Give it on Import, with the new files.")
    return model
