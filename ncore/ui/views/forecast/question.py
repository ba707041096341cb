"""The controls that state a forecast's question. Each is bound to a URL parameter of its option's name."""

from collections.abc import Hashable, Mapping
from datetime import date
from typing import Any

import streamlit as st

from ncore.forecasting.events import MAX_JOIN_DEPTH
from ncore.forecasting.pipeline import read_stored_forecast
from ncore.io.names import extract_entity_name
from ncore.io.schema import Schema
from ncore.ui.text import escape
from ncore.ui.url_state import bind_param
from ncore.ui.views.forecast import sources
from ncore.ui.views.forecast.sources import Source

_OUTCOMES = ("An event", "A table of labels")
_TEXT_DEFAULTS = {"horizon": "30d", "where": "", "active": ""}
_MAX_LISTED_COLUMNS = 30
_NEEDS_RERUN_KEY = "question removed from url"


def reset_question() -> None:
    """Set the controls to the selected data's suggested question. Call this from a widget callback."""
    entry = sources.get_selected_entry()
    values = {**_TEXT_DEFAULTS, "as_of": None, "via": None, "outcome": _OUTCOMES[0]}
    values.update(entry.question if entry else {})
    for name, value in values.items():
        # On its first render, a control takes its value from the URL with which the script run started.
        if name not in st.session_state and st.query_params.pop(name, None) is not None:
            st.session_state[_NEEDS_RERUN_KEY] = True
        st.session_state[name] = value


def select_question(source: Source) -> tuple[Hashable, dict[str, Any]] | None:
    """Return a job key and the keyword arguments of `forecast`, or None while an input is missing."""
    if st.session_state.pop(_NEEDS_RERUN_KEY, False):
        st.rerun()
    if source.model:
        return _select_scoring_options(source)
    overview = sources.poll_overview(source)
    if overview is None:
        return None
    names = ", ".join(map(escape, overview.schema.tables))
    st.caption(f"Tables: {names}", help=f"{overview.description}.", width="content")
    defaults = _TEXT_DEFAULTS | dict(source.entry.question if source.entry else {})
    first_row, second_row = (st.container(horizontal=True) for _ in range(2))
    with first_row:
        entity = _select_table("Predict for", "entity", _list_entities(overview.schema), defaults)
        uses_labels = st.selectbox("Outcome", _OUTCOMES, width=190, **bind_param("outcome")) == _OUTCOMES[1]
        event_slot = st.container(horizontal=True, width="content")
        horizon = st.text_input(
            "Within",
            defaults["horizon"],
            help="The horizon, such as 12h, 90d, 2w, 3mo or 1y.",
            width=100,
            **bind_param("horizon"),
        )
        question = {"entity": entity, "horizon": horizon, "as_of": _select_as_of()}
    if uses_labels:
        return _add_labels(question)
    if entity and entity not in (*overview.schema.tables, *overview.schema.implicit_tables):
        question["entity"], overview = extract_entity_name(entity), sources.poll_overview(source, entity)
        if overview is None:
            return None
    schema = overview.schema
    with event_slot:
        events = _list_event_tables(schema, str(question["entity"]))
        question["event"] = event = _select_table("Event", "event", events, defaults)
    with second_row:
        question |= _select_event_options(schema, str(question["entity"]), event, defaults)
    return tuple(question.items()), question


def _select_scoring_options(source: Source) -> tuple[Hashable, dict[str, Any]] | None:
    assert source.model
    st.markdown(":violet-badge[Saved model] Nothing is fitted.")
    question = {"as_of": _select_as_of()}
    if read_stored_forecast(source.model.forecast).plan.task.event is None:
        return _add_labels(question)
    return tuple(question.items()), question


def _add_labels(question: dict[str, Any]) -> tuple[Hashable, dict[str, Any]] | None:
    key, files = sources.select_files(
        "labels", "A table with an entity key, a date and a label. Rows with a blank label are predicted."
    )
    return ((key, *question.items()), question | {"labels": files}) if files else None


def _select_event_options(
    schema: Schema, entity: str, event: str | None, defaults: Mapping[str, str]
) -> dict[str, str | None]:
    table = schema.tables.get(event or "")
    foreign_keys = [key.name for key in table.foreign_keys if key.table == entity] if table else []
    columns = [name for name in table.columns if name not in table.structural_columns] if table else []
    options = {
        "where": st.text_input(
            "Count only events where",
            defaults["where"],
            placeholder="Any event counts",
            help="Conditions such as `amount > 100 and channel in web, app`, on "
            f"{escape(', '.join(columns[:_MAX_LISTED_COLUMNS]))} or a column of a referenced table.",
            width=396,
            **bind_param("where"),
        ),
        "active": st.text_input(
            "Active in the last",
            placeholder="4 horizons",
            help="An entity is listed if it had an event this recently. Enter a duration, or `all`.",
            width=220,
            **bind_param("active"),
        ),
    }
    if len(foreign_keys) > 1:
        options["via"] = st.selectbox(
            "Through", foreign_keys, None, placeholder="Any foreign key", width=190, **bind_param("via")
        )
    return {name: (value or "").strip() or None for name, value in options.items()}


def _select_table(label: str, name: str, tables: list[str], defaults: Mapping[str, str]) -> str | None:
    index = tables.index(defaults[name]) if defaults.get(name) in tables else 0
    return st.selectbox(label, tables, index, width=190, **bind_param(name))


def _select_as_of() -> date | None:
    return st.date_input(
        "As of",
        None,
        date(1700, 1, 1),
        date(2200, 1, 1),
        format="YYYY-MM-DD",
        help="No later event is read. By default, the time of the last event.",
        width=160,
        **bind_param("as_of"),
    )


def _list_entities(schema: Schema) -> list[str]:
    """Return the tables that dated events refer to. If there are none, return the candidate key columns."""
    tables = [name for name in (*schema.tables, *schema.implicit_tables) if _list_event_tables(schema, name)]
    types = {
        column: type_name
        for table in schema.tables.values()
        for column, type_name in table.columns.items()
        if type_name in ("identifier", "category", "number") and (column,) != table.primary_key
    }
    return tables or sorted(
        types, key=lambda name: (not name.lower().endswith("id"), types[name] == "number")
    )


def _list_event_tables(schema: Schema, entity: str) -> list[str]:
    """Return the tables that refer to `entity` and have a time, both directly or through foreign keys."""

    def collect_referenced_tables(name: str, depth: int) -> set[str]:
        keys = schema.tables[name].foreign_keys if depth and name in schema.tables and name != entity else ()
        return {name}.union(*(collect_referenced_tables(key.table, depth - 1) for key in keys))

    dated = {name for name, table in schema.tables.items() if table.time_column and name != entity}
    reached = {name: collect_referenced_tables(name, MAX_JOIN_DEPTH) for name in schema.tables}
    events = [name for name, tables in reached.items() if entity in tables and dated & tables]
    return sorted(events, key=lambda name: name not in dated)
