"""Selectors for the graph, split, scorer and rival class."""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import streamlit as st

from ncore.core.errors import InputError
from ncore.core.graph import Graph
from ncore.core.splits import SEEDED_SPLIT_COUNT
from ncore.data import catalogue
from ncore.nodes.run import Model
from ncore.nodes.scorers import SCORERS
from ncore.output.wording import format_class
from ncore.ui import controlled, polling, uploads, url_state
lazy from ncore.forecasting.result import Forecast

_SCORER_HELP = (
    "**Evidence** learns each term of the score from the training labels. "
    "**Paper** is the method as Vahidi (2025) published it."
)
_SPLIT_HELP = "A split divides the labelled nodes into training, validation and test sets."
USER_GRAPH_PREFIXES = ("upload:", "saved:")
_OPENED_UPLOADS_KEY, _TITLES_KEY = "uploads seen", "catalogue titles"


def render_graph_select(name: str) -> None:
    # A title checks the disk for the graph's files. Only the selected graph can have been downloaded since.
    catalogue_titles = st.session_state.setdefault(_TITLES_KEY, {})
    for key, entry in catalogue.CATALOGUE.items():
        if entry.labelled and (key == name.lower() or key not in catalogue_titles):
            catalogue_titles[key] = format_entry_title(entry)
    titles = catalogue_titles | list_user_graphs(name)
    selected = name if name in titles else name.lower()
    _render_param_choice(st.selectbox, "graph", selected, titles)


def render_split_select(split: str, graph: Graph | None, disabled: bool = False) -> None:
    titles = {name: name for name in list_split_names(graph)}
    _render_param_choice(
        st.selectbox, "split", split, titles, help=_SPLIT_HELP, disabled=disabled, placeholder=""
    )


def list_split_names(graph: Graph | None) -> list[str]:
    return [str(number) for number in range((len(graph.fixed_splits) if graph else 0) or SEEDED_SPLIT_COUNT)]


def render_scorer_select(scorer: str, disabled: bool = False) -> None:
    options = {"required": True, "help": _SCORER_HELP, "width": "stretch"}
    titles = {name: name.capitalize() for name in SCORERS}
    _render_param_choice(st.segmented_control, "scorer", scorer, titles, disabled=disabled, **options)


def render_rival_select(classes: Sequence[str], winner: int, runner_up: int, rival: int) -> None:
    """Render a select box for the class to compare with `winner`."""
    names = {
        name: f"Against {format_class(name)}{' (runner-up)' * (index == runner_up)}"
        for index, name in enumerate(classes)
        if index != winner
    }

    def on_change(selected: str) -> None:
        url_state.write_params(against=None if selected == classes[runner_up] else selected)

    # The runner-up differs between nodes. Showing it as the placeholder avoids recreating the widget.
    selected = None if rival == runner_up else classes[rival]
    options = {"placeholder": names[classes[runner_up]], "label_visibility": "collapsed", "width": 300}
    controlled.render_choice(
        st.selectbox, "choose_rival", "Compare with", names, selected, on_change, **options
    )


def load_graph(name: str) -> Graph | None:
    """Return the graph that the URL parameter `name` refers to, or None while it loads."""
    if name.startswith(USER_GRAPH_PREFIXES):
        return uploads.resolve_graph(name)
    entry = catalogue.get_entry(name)
    if not entry.labelled:
        raise InputError(f"{entry.title} has no node labels. Use it on the Links page.")
    return polling.poll_job(
        ("graph", entry.name),
        lambda progress: catalogue.load(entry.name, progress),
        f"Loading {entry.title}",
        timeout=3,
    )


def get_saved_model(name: str) -> Model | None:
    """Return the model attached to the upload `name`, if any."""
    upload = _get_upload(name)
    return upload.model if upload else None


def get_forecast(name: str) -> Forecast | None:
    """Return the forecast whose graph is the upload `name`, if any."""
    upload = _get_upload(name)
    return upload.forecast if upload else None


def drop_saved_model(name: str) -> None:
    """Select a copy of the upload `name` without its model, so that a new model is fitted."""
    if upload := _get_upload(name):
        url_state.write_params(graph=f"upload:{uploads.add_upload(replace(upload, model=None))}")


def _get_upload(name: str) -> uploads.Upload | None:
    return uploads.get_upload(name.removeprefix("upload:")) if name.startswith("upload:") else None


def get_graph_title(name: str, graph: Graph) -> str:
    return graph.about.name if name.startswith(USER_GRAPH_PREFIXES) else catalogue.get_entry(name).title


def format_entry_title(entry: catalogue.CatalogueEntry) -> str:
    return entry.title if catalogue.is_available(entry.name) else f"{entry.title} (download)"


def list_user_graphs(*names: str) -> dict[str, str]:
    """Return titles by name: saved graphs, and unexpired uploads in `names` or opened in this session."""
    opened = st.session_state.setdefault(_OPENED_UPLOADS_KEY, [])
    opened += [name for name in dict.fromkeys(names) if name.startswith("upload:") and name not in opened]
    uploads_by_name = {value: _get_upload(value) for value in opened}
    titles, name_counts = {}, Counter[str]()
    for value, upload in uploads_by_name.items():
        if upload:
            # A select box identifies options by label, so labels must be unique.
            name = upload.graph.about.name + (", with a saved model" if upload.model else "")
            name_counts[name] += 1
            titles[value] = (
                f"{name} ({'uploaded' if name_counts[name] == 1 else f'upload {name_counts[name]}'})"
            )
    return {f"saved:{saved}": f"{saved} (saved)" for saved in uploads.list_saved_graphs()} | titles


def _render_param_choice(
    widget: Callable[..., Any], param: str, value: str, titles: dict[str, str], **options: Any
) -> None:
    """Render a controlled widget for the URL parameter `param`."""

    def on_change(selected: str) -> None:
        url_state.write_params(**{param: selected})

    controlled.render_choice(
        widget, f"choose_{param}", param.capitalize(), titles, value, on_change, **options
    )
