"""The Predictions page's list, and the score and explanation of one of its rows or of any other node."""

from functools import partial
from typing import NoReturn

import numpy as np
import pandas as pd
import streamlit as st

from ncore.core.graph import Graph
from ncore.forecasting.result import Forecast
from ncore.output import wording
from ncore.prediction import Prediction
from ncore.runtime.cache import get_or_compute
from ncore.ui import evidence, forecasts, navigation, search, widgets
from ncore.ui.row_list import render_row_list
from ncore.ui.text import describe_context_node, format_bold_class

_SELECTED_KEY, _OPENED_KEY = "predicted node", "predicted node to open"


def render_ranked_list(
    prediction: Prediction, graph: Graph, name: str, row_count: int, include_labelled: bool
) -> None:
    """Render the first `row_count` rows, with a search box and the selected node.

    `graph` is the one that Explain shows, and `name` identifies the data. Selecting a node reruns only this.
    """
    # On a large graph, sorting and the reasons take most of a rerun, so both are cached.
    run, label = prediction.run, prediction.ranked_by
    key = run.scores, run.settings.scorer, label, include_labelled
    rank_nodes = partial(prediction.rank_nodes, include_labelled=include_labelled)
    ranked_nodes = get_or_compute(("ranking", key), rank_nodes, graph=graph, persist=False)
    nodes = ranked_nodes[:row_count]
    table_key = "list", key, prediction.select_reason_classes(nodes, label)
    build_table = partial(prediction.table, include_labelled=include_labelled, top=row_count)
    table = get_or_compute(table_key, build_table, graph=graph, persist=False)
    display_table = _build_display_table(prediction, nodes, table)
    state, identity = st.session_state, (name, graph.digest)

    def select_node(node: int) -> None:
        state[_SELECTED_KEY] = identity, node

    @st.fragment
    def render_fragment() -> None:
        if (opened := state.pop(_OPENED_KEY, None)) is not None:
            search.store_node_list(graph, ranked_nodes)
            _open_on_explain(prediction, graph.ids[opened])
        owner, node = state.get(_SELECTED_KEY, (None, None))
        node = node if owner == identity else None
        formats = dict.fromkeys(("Probability", "Confidence"), wording.format_percent)
        render_row_list(
            display_table, nodes.tolist(), "ranked_list", "Ranked list", select_node, node, formats=formats
        )
        search.render_node_picker(graph, select_node, "predicted_search", "Look up any row")
        if node is not None:
            with st.container(border=True), widgets.handle_input_errors():
                _render_node(prediction, node, ranked_nodes)

    render_fragment()


def _build_display_table(prediction: Prediction, nodes: np.ndarray, table: pd.DataFrame) -> pd.DataFrame:
    """Return the columns to display. `table` may be from another threshold, so its flags are not read."""
    run, threshold = prediction.run, prediction.threshold
    has_one_class = "reasons for" in table and table["reasons for"].nunique() == 1
    names = [run.graph.node_name(node) for node in nodes.tolist()]
    if "date" in table and table["date"].nunique() == 1:
        names = [name.replace(f" @ {table['date'][0]}", "") for name in names]
    probabilities = table.filter(regex="^probability of ")
    columns = {"Row": pd.Series(names, dtype=str)}
    # The confidence is redundant next to a class probability.
    columns |= {"Probability": probabilities.iloc[:, 0]} if probabilities.size else {}
    if threshold:
        columns["Flagged"] = pd.Series(np.where(threshold.flag_rows(run.probabilities[nodes]), "yes", ""))
    optional = ["predicted", "label"] + ["confidence"] * probabilities.empty
    optional += ["reasons for"] * (not has_one_class)
    columns |= {title.capitalize(): table[title] for title in optional if title in table}
    title = f"Reasons for {wording.format_class(table['reasons for'][0])}" if has_one_class else "Reasons"
    reasons = ["; ".join(filter(None, row)) for row in table.filter(regex=r"^reason \d").to_numpy()]
    return pd.DataFrame(columns | {title: pd.Series(reasons, dtype=str)})


def _render_node(prediction: Prediction, node: int, ranked_nodes: np.ndarray) -> None:
    run, graph = prediction.run, prediction.run.graph
    if not graph.targets[node]:
        st.info(describe_context_node(graph, node))
        return
    with st.container(horizontal=True, vertical_alignment="center"):
        st.markdown(_format_score(prediction, node, ranked_nodes))
        st.button(
            "Open on Explain",
            icon=":material/waterfall_chart:",
            on_click=_request_explanation,
            args=(node,),
            help="Explain holds out a validation and a test set, so its scores can differ from this list's."
            if not isinstance(prediction, Forecast)
            else None,
        )
    if isinstance(prediction, Forecast):
        target = prediction.select_reason_classes(np.array([node]), prediction.ranked_by)[0]
        forecasts.render_timeline(prediction, run, node, int(target))
    evidence.render_node_explanation(run, node, "prediction", _request_explanation)


def _format_score(prediction: Prediction, node: int, ranked_nodes: np.ndarray) -> str:
    """Return the probability and rank of `node`, and whether it is flagged."""
    run, label, threshold = prediction.run, prediction.ranked_by, prediction.threshold
    label = int(run.predictions[node]) if label is None else label
    probability, class_name = run.probabilities[node, label], format_bold_class(run.graph.classes[label])
    rows = np.flatnonzero(ranked_nodes == node)
    parts = [
        f"**{wording.format_percent(probability)}** for {class_name}",
        f"rank {rows[0] + 1:,} of {len(ranked_nodes):,}" if len(rows) else "labelled, so not ranked",
    ]
    if threshold and len(rows):
        parts.append("flagged" if threshold.flag_rows(run.probabilities[[node]])[0] else "not flagged")
    return " · ".join(parts)


def _request_explanation(node: int) -> None:
    st.session_state[_OPENED_KEY] = node


def _open_on_explain(prediction: Prediction, node_id: str) -> NoReturn:
    if isinstance(prediction, Forecast):
        forecasts.open_forecast(prediction.store_in_model(), "explain", node=node_id)
    navigation.switch_page("explain", node=node_id)
