"""The Forecast page: a question about dated tables, the ranked list that answers it, and its backtest."""

from collections.abc import Hashable
from functools import partial
from typing import Any

import streamlit as st

from ncore.forecasting.pipeline import forecast, score_forecast
from ncore.forecasting.result import Forecast
from ncore.runtime.progress import Progress
from ncore.ui import forecasts, picker, polling, url_state
from ncore.ui.url_state import bind_param
from ncore.ui.views.forecast import question, sources
from ncore.ui.views.predictions import page as predictions


def render_page() -> None:
    st.title(
        "Forecast",
        anchor=False,
        help="Who will have an event next? Each answer reads only what was known at its date, and is tested "
        "on later dates than it learned from.",
    )
    scorer = url_state.read_params()["scorer"]
    with st.sidebar:
        picker.render_scorer_select(scorer)
    with st.container(border=True):
        source = sources.select_source(question.reset_question)
        selected = source and question.select_question(source)
    if not source or not selected:
        return
    with st.container():
        result = _poll_forecast(source, *selected, scorer)
    if result is None:
        return
    read_source_rows = partial(sources.read_entity_rows, source, result)
    predictions.render_forecast(result, str(source.key), read_source_rows, **bind_param("rank"))
    help_text = "Selects the forecast's graph, which has a node for each entity at each date."
    if st.button("Open on the other pages", icon=":material/travel_explore:", help=help_text):
        forecasts.open_forecast(result, "overview")


def _poll_forecast(
    source: sources.Source, question_key: Hashable, options: dict[str, Any], scorer: str
) -> Forecast | None:
    """Return the saved model's forecast, else the gated one if it is ready, else the scorer's, else None."""

    def poll_variant(refine: bool, label: str, timeout: float) -> Forecast | None:
        def compute_forecast(progress: Progress) -> Forecast:
            if source.model:
                return score_forecast(source.model, source.tables, **options, progress=progress)
            return forecast(source.tables, **options, scorer=scorer, refine=refine, progress=progress)

        key = "forecast", source.key, question_key, scorer, refine
        polling.supersede_job(f"forecast {refine}", key)
        return polling.poll_job(key, compute_forecast, label, timeout=timeout)

    result = poll_variant(False, "Forecasting", 1)
    if result is None or source.model:
        return result
    return poll_variant(True, "Trying a neural refiner", 0) or result
