"""The Predictions page: the ranked list, its reasons, a decision threshold and validation results."""

from dataclasses import replace
from typing import Any

import streamlit as st

from ncore.core.errors import InputError
from ncore.core.graph import Graph
from ncore.core.metrics import METRICS
from ncore.forecasting.result import Forecast
from ncore.output import wording
from ncore.prediction import Prediction, predict, score
from ncore.runtime.cache import get_or_compute
from ncore.runtime.progress import Progress
from ncore.ui import navigation, picker, polling, saved_graphs, widgets
from ncore.ui.headline import render_headline
from ncore.ui.selection import Selection
from ncore.ui.text import escape, format_bold_class, format_count
from ncore.ui.url_state import bind_param
from ncore.ui.views.predictions import downloads, validation
from ncore.ui.views.predictions.downloads import SourceReader
from ncore.ui.views.predictions.ranked_list import render_ranked_list

_DEFAULT_ROW_COUNT = 20


def render_page(selection: Selection) -> None:
    graph = selection.graph
    st.title("Predictions", anchor=False)
    if not graph.classes and not selection.model:
        raise InputError("This graph has no labels to learn from. Import it again with a label column.")
    if forecast := picker.get_forecast(selection.name):
        render_forecast(forecast, selection.name)
        return
    list_slot = st.container()
    st.subheader("Validation", anchor=False)
    validation_options = (
        {} if selection.model else validation.select_validation_options(graph, selection.name)
    )
    with list_slot:
        with st.container():
            prediction = _poll_prediction(selection, validation_options)
        if prediction is None:
            return
        # The cells come from the selected graph, since graphs that differ only in them share a prediction.
        source_rows = graph.provenance.source_rows
        read_source_rows = None if source_rows is None else lambda: source_rows
        prediction = _render_results(prediction, graph, selection.name, read_source_rows, selection.is_upload)
    validation.render_quality(prediction, _includes_labelled(prediction))


def render_forecast(
    forecast: Forecast, name: str, read_source_rows: SourceReader | None = None, **ranking_options: Any
) -> None:
    """Render the list and the backtest of `forecast`. The other parameters are `_render_results`'s."""
    if forecast.plan.task.event:  # the first note defines the classes and the list
        st.caption(escape(forecast.notes[0]))
    prediction = _render_results(
        forecast, forecast.run.graph, name, read_source_rows, False, **ranking_options
    )
    st.subheader("Backtest", anchor=False)
    notes = prediction.notes[bool(forecast.plan.task.event) :]
    for note in notes:  # these say which columns and labels were left out
        st.caption(escape(note))
    validation.render_quality(replace(prediction, notes=()), _includes_labelled(prediction))


def _includes_labelled(prediction: Prediction) -> bool:
    return not len(prediction.list_nodes()) or st.session_state.get(downloads.INCLUDE_LABELLED_KEY, False)


def _render_results(
    prediction: Prediction,
    graph: Graph,
    name: str,
    read_source_rows: SourceReader | None,
    can_save_graph: bool,
    **ranking_options: Any,
) -> Prediction:
    """Render the list with its controls, and return `prediction` with the selected class and threshold.

    `graph` is the selected graph, and `name` identifies it in widget keys. `ranking_options` are passed to
    the "Rank by" select box.
    """
    summary_slot, controls_slot, list_slot = (st.container() for _ in range(3))
    include_labelled = _includes_labelled(prediction)
    toolbar = controls_slot.container(horizontal=True, vertical_alignment="bottom")
    with toolbar:
        ranking_options = ranking_options or bind_param("rank", f"{name} {prediction.ranked_by}")
        # Unlike `with_ranking_class`, this leaves it to the download to store the choice in the model.
        prediction = replace(prediction, ranked_by=_select_ranking(prediction, ranking_options))
        row_count = st.number_input(
            "How many", 1, widgets.MAX_DISPLAY_ROWS, _DEFAULT_ROW_COUNT, 10, width=130, **bind_param("top")
        )
    prediction = validation.select_threshold(prediction, include_labelled, name)
    downloads.render_flagged_downloads(prediction, include_labelled, read_source_rows)
    validation.render_threshold_charts(prediction, name)
    validation.render_drift(prediction)
    row_count = min(row_count, len(prediction.list_nodes(include_labelled)))
    with toolbar:
        downloads.render_list_downloads(prediction, row_count, include_labelled)
        if can_save_graph:
            saved_graphs.render_save_button(graph)
    with summary_slot:
        _render_summary(prediction, row_count, include_labelled)
    with list_slot:
        render_ranked_list(prediction, graph, name, row_count, include_labelled)
    return prediction


def _poll_prediction(selection: Selection, validation_options: dict[str, Any]) -> Prediction | None:
    """Return the saved model's prediction, else the gated one if it is ready, else the scorer's,
    else None.
    """
    graph, scorer, model = selection.graph, selection.scorer, selection.model
    if model:
        return polling.poll_job(
            ("scored", *selection.key), lambda progress: score(model, graph, progress), "Scoring", timeout=3
        )

    def poll_variant(refine: bool, label: str, timeout: float) -> Prediction | None:
        key = "prediction", graph.digest, scorer, tuple(validation_options.items()), refine

        def predict_cached(progress: Progress) -> Prediction:
            def run_predict() -> Prediction:
                return predict(graph, scorer, **validation_options, refine=refine, progress=progress)

            return get_or_compute(key, run_predict, graph=graph, persist=not selection.is_upload)

        polling.supersede_job(f"prediction {refine}", key)
        return polling.poll_job(key, predict_cached, label, timeout=timeout)

    scorer_prediction = poll_variant(False, "Predicting", 3)
    return scorer_prediction and (poll_variant(True, "Trying a neural refiner", 0) or scorer_prediction)


def _select_ranking(prediction: Prediction, options: dict[str, Any]) -> int | None:
    classes, default = prediction.run.graph.classes, prediction.ranked_by
    class_index = st.selectbox(
        "Rank by",
        range(-1, len(classes)),
        0 if default is None else default + 1,
        format_func=lambda label: (
            "Confidence" if label < 0 else f"Probability of {wording.format_class(classes[label])}"
        ),
        width=230,
        **options,
    )
    return None if class_index < 0 else class_index


def _render_summary(prediction: Prediction, row_count: int, include_labelled: bool) -> None:
    graph, label, quality = prediction.run.graph, prediction.ranked_by, prediction.quality
    noun = "row" if isinstance(prediction, Forecast) else "node" if include_labelled else "unlabelled node"
    candidate_text = format_count(len(prediction.list_nodes(include_labelled)), noun)
    if label is None:
        st.markdown(f"The **{row_count:,}** surest predictions among {candidate_text}.")
    else:
        class_name = format_bold_class(graph.classes[label])
        st.markdown(f"Of {candidate_text}, these **{row_count:,}** are the likeliest to be {class_name}.")
    if expected := prediction.expected(None, row_count, include_labelled=include_labelled):
        render_headline(
            "Expected hits",
            f"{expected.found:,} of {row_count:,}",
            f"90% interval {expected.low:,} to {expected.high:,}",
            escape(prediction.describe_precision(None, row_count, include_labelled=include_labelled)),
        )
    elif estimate := quality.estimate:
        render_headline(
            METRICS[quality.metric],
            f"{estimate.value:.1f}%",
            f"90% interval {estimate.low:.1f} to {estimate.high:.1f}",
            escape(quality.summary()),
        )
    if not len(prediction.list_nodes()):
        note = "Every node is labelled, so each is scored with its label hidden."
        st.caption(note + wording.describe_refiner_caveat(prediction.run))
        navigation.render_link("import_graph", "Import unlabelled nodes")
    widgets.render_warnings(prediction.warnings)
