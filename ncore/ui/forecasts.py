"""A forecast on the other pages: selecting its graph, and the timeline of one of its rows."""

from typing import NoReturn

import numpy as np
import pandas as pd
import streamlit as st

from ncore.core.explanation import compute_lead, find_rivals
from ncore.forecasting.result import Forecast
from ncore.io.report import Report
from ncore.nodes.run import Run
from ncore.output.figures.forecast import plot_timeline
from ncore.prediction.reasons import REASON_COUNT
from ncore.ui import navigation, uploads, widgets

_TOKEN_KEY = "forecast upload"


def open_forecast(forecast: Forecast, page: str, **params: str) -> NoReturn:
    """Store the graph of `forecast` as an upload, select it, and switch to `page`."""
    graph, upload = forecast.run.graph, uploads.get_upload(st.session_state.get(_TOKEN_KEY, ""))
    if not upload or upload.graph is not graph:
        # Rows that a saved model scored have no split by date, so the pages apply that model.
        model = None if graph.fixed_splits else forecast.run.model
        upload = uploads.Upload(graph, Report.from_graph(graph), model=model, forecast=forecast)
        st.session_state[_TOKEN_KEY] = uploads.add_upload(upload)
    navigation.switch_page(page, graph=f"upload:{st.session_state[_TOKEN_KEY]}", **params)


def select_explained_run(forecast: Forecast, run: Run, node: int) -> Run:
    """Return `forecast.run` if `node` is in its list, so that both show one probability, else `run`."""
    is_listed = run.graph.labels[node] < 0
    is_same_scorer = not run.adjustments and run.settings.scorer == forecast.run.settings.scorer
    return forecast.run if is_listed and is_same_scorer else run


def render_timeline(forecast: Forecast, run: Run, node: int, target: int) -> None:
    """Render the events of `node`'s entity, with the windows of `run`'s reasons for the class `target`."""
    predicted = int(run.predictions[node])
    rival = int(find_rivals(run.scores[[node]], np.array([target]))[0])
    evidence = run.explain(node, None, rival if target == predicted else target).evidence
    features = [item for item in evidence if item.kind == "feature" and compute_lead(item, target, rival) > 0]
    reasons = sorted(features, key=lambda item: -compute_lead(item, target, rival))[:REASON_COUNT]
    table = forecast.row_table
    nodes = forecast.find_nodes(table.history.ids[table.rows.entities[node]])
    label = target if forecast.ranked_by is None else forecast.ranked_by
    probabilities = pd.Series(run.probabilities[nodes, label], nodes)
    widgets.render_chart(
        plot_timeline(forecast, node, reasons, probabilities, label), "timeline", alt="Timeline of events"
    )
    st.caption(
        "Each tick is an event. Earlier probabilities are not a backtest.",
        help="Each bar is the period that a reason reads. Nothing to the right of the dashed line was read "
        "for this row. The model has learned from the earlier dates.",
    )
