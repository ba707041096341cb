"""The Predictions page's validation options, decision threshold and quality estimates."""

from dataclasses import replace
from functools import partial
from typing import Any

import pandas as pd
import streamlit as st

from ncore.core.errors import InputError
from ncore.core.graph import Graph
from ncore.core.metrics import METRICS
from ncore.forecasting.result import Forecast
from ncore.output import export
from ncore.output.figures.predictions import (
    plot_column_drift,
    plot_gains_curve,
    plot_quality_over_time,
    plot_threshold_curve,
)
from ncore.prediction import Prediction
from ncore.prediction.thresholds import (
    UNREACHABLE_THRESHOLD,
    ThresholdObjective,
    choose_threshold,
    compute_precision_recall_curve,
)
from ncore.ui import widgets
from ncore.ui.row_list import render_row_list
from ncore.ui.text import escape, format_bold
from ncore.ui.url_state import bind_param
from ncore.validation.groups import list_group_columns
from ncore.validation.timeline import list_date_columns

_REVIEW_SIZES = (5, 10, 20, 50, 100, 200, 500, 1000)
_MAX_DRIFT_CHARTS = 6
_CRITERION_PARAM, _PROBABILITY_PARAM = "flag_by", "flag_probability"
_CRITERIA = {
    "precision": "The precision I need",
    "recall": "The recall I need",
    "costs": "What mistakes cost",
    "probability": "A probability",
}


def select_validation_options(graph: Graph, data_name: str) -> dict[str, Any]:
    """Return the keyword arguments of `predict` that override its hold-out strategy and metric."""
    strategies = {"Labels picked at random": {"hold_out": "random"}}
    strategies |= {f"The latest by {name}": {"latest_by": name} for name in list_date_columns(graph)}
    strategies |= {"Labels cut off from the others": {"hold_out": "unlinked"}} if graph.num_edges else {}
    strategies |= {f"Whole groups by {name}": {"group_by": name} for name in list_group_columns(graph)}
    with st.container(horizontal=True):
        strategy = st.selectbox(
            "Test on",
            list(strategies),
            None,
            placeholder="Its own test set" if graph.fixed_splits else "Automatic",
            help="By default, the test set is labels that are like the rows to be predicted.",
            width=300,
            **bind_param("test_on", data_name),
        )
        metric = st.selectbox(
            "Metric",
            list(METRICS),
            None,
            format_func=METRICS.__getitem__,
            placeholder="Automatic",
            width=220,
            **bind_param("judge_by", data_name),
        )
    return {**strategies.get(strategy or "", {}), "metric": metric}


def select_threshold(prediction: Prediction, include_labelled: bool, data_name: str) -> Prediction:
    """Render the threshold controls, and return `prediction` with the selected threshold."""
    label, quality = prediction.ranked_by, prediction.quality
    st.subheader("Cut-off", anchor=False, help="Rows at or above it are flagged. It is saved with the model.")
    if label is None:
        st.caption("Rank by a class to flag rows.")
        return prediction
    has_validation_labels = bool((quality.labels == label).any())
    with st.container(horizontal=True):
        criterion = st.selectbox(
            "Flag by",
            list(_CRITERIA) if has_validation_labels else ["probability"],
            None,
            format_func=_CRITERIA.__getitem__,
            placeholder="The model's saved cut-off" if prediction.threshold else "No cut-off",
            width=260,
            **bind_param(_CRITERION_PARAM, data_name),
        )
        target = _select_target(criterion, data_name)
    try:
        if target:
            objective = ThresholdObjective(**target)
            prediction = replace(prediction, threshold=choose_threshold(quality, label, objective))
    except InputError as error:
        widgets.render_input_error(error)
    threshold = prediction.threshold
    if threshold and threshold.probability == UNREACHABLE_THRESHOLD:
        st.markdown(f"No cut-off gave {escape(threshold.aim)} on the held-out labels, so nothing is flagged.")
    elif threshold:
        st.markdown(escape(prediction.describe_threshold(include_labelled=include_labelled)))
    return prediction


def render_threshold_charts(prediction: Prediction, data_name: str) -> None:
    """Render the gains curve, and precision and recall by threshold. A click sets the threshold."""
    label, quality, threshold = prediction.ranked_by, prediction.quality, prediction.threshold
    if label is None or not (quality.labels == label).any():
        return
    curve, name = compute_precision_recall_curve(quality, label), prediction.run.graph.classes[label]
    percent = point = None
    if threshold and threshold.label == label and threshold.probability <= 1:
        is_flagged = threshold.flag_rows(quality.probabilities)
        percent = 100 * threshold.probability
        point = 100 * float(is_flagged.mean()), 100 * float(is_flagged[quality.labels == label].mean())
    left, right = st.container(key="wrapping_curves").columns(2, gap="medium")
    usage = "Measured on held-out labels. Click a point to take its cut-off."
    with left:
        st.markdown("**Gains**", help=f"How much of the class is found by reviewing the top rows. {usage}")
        figure = plot_gains_curve(curve, name, point)
        widgets.render_chart(
            figure, "gains_curve", alt="Gains curve", on_click=partial(_on_curve_click, data_name)
        )
    with right:
        st.markdown(
            "**Precision and recall**",
            help="Precision is the share of flagged rows that have the class. Recall is the share of the "
            f"class that is flagged. {usage}",
        )
        figure = plot_threshold_curve(curve, name, percent)
        widgets.render_chart(
            figure,
            "cut_off_curve",
            alt="Precision and recall by cut-off",
            on_click=partial(_on_curve_click, data_name),
        )


def render_drift(prediction: Prediction) -> None:
    """Render the distribution of each drifted column, in training and in the scored files."""
    if not prediction.drift:
        return
    st.subheader(
        "Drift",
        anchor=False,
        help="Columns whose values differ from training, by total variation distance. A numeric column is "
        "binned at its training quantiles, and its outer bins include every value beyond them.",
    )
    columns = list(prediction.drift)
    if len(columns) > _MAX_DRIFT_CHARTS:
        columns = st.multiselect("Drifted columns", columns, columns[:_MAX_DRIFT_CHARTS])
    for start in range(0, len(columns), 2):
        slots = st.container(key=f"wrapping_drift_{start}").columns(2, gap="medium")
        for index, (slot, column) in enumerate(zip(slots, columns[start : start + 2], strict=False), start):
            with slot:
                drift = prediction.drift[column]
                st.markdown(f"{format_bold(column)}: {drift.distance:.0%} moved")
                widgets.render_chart(
                    plot_column_drift(column, drift), f"drift_{index}", alt=f"Drift in {column}"
                )


def render_quality(prediction: Prediction, include_labelled: bool) -> None:
    """Render the metrics and the quality over time, with the method in an expander."""
    quality, new_labels = prediction.quality, prediction.new_labels
    if new_labels and new_labels.estimate and new_labels is not quality:
        st.markdown(f"On {new_labels.size:,} new labels: {new_labels.estimate}.")
    if quality.estimate:
        st.caption(f"{quality.size:,} held-out labels, {escape(quality.description)}.")
        table = quality.tabulate_metrics()
        table.insert(2, "90% interval", table.pop("Low").astype(str) + " to " + table.pop("High").astype(str))
        render_row_list(table, None, "quality", "Metrics on held-out labels")
        widgets.render_csv_download(quality.tabulate_metrics, "quality", "Download CSV")
    if quality.periods:
        recency_scores = prediction.recency_scores if isinstance(prediction, Forecast) else ()
        st.markdown(
            "**Quality over time**",
            help="Each period is predicted from earlier labels alone. The bars are 90% intervals."
            + " “Recency only” reads nothing but the time since the last event." * bool(recency_scores),
        )
        widgets.render_chart(
            plot_quality_over_time(quality, recency_scores), "over_time", alt="Quality over time"
        )
        widgets.render_csv_download(prediction.backtest, "quality over time", "Download CSV")
    details = st.expander("Details", key="validation_details", on_change="rerun")
    if details.open:
        with details:
            st.markdown("\n\n".join(map(escape, export.summarise_quality(prediction))))
            _render_expected_hits(prediction, include_labelled)


def _render_expected_hits(prediction: Prediction, include_labelled: bool) -> None:
    sizes = [size for size in _REVIEW_SIZES if size <= len(prediction.list_nodes(include_labelled))]
    rows = [
        (size, *estimate)
        for size in sizes
        if (estimate := prediction.expected(None, size, include_labelled=include_labelled))
    ]
    if rows:
        columns = ["Rows reviewed", "Expected hits", "Low (5%)", "High (95%)"]
        widgets.render_table(pd.DataFrame(rows, columns=columns), "expected")


def _select_target(criterion: str | None, data_name: str) -> dict[str, Any]:
    def read_number(label: str, param: str, *limits_default_and_step: Any) -> float:
        return st.number_input(label, *limits_default_and_step, width=170, **bind_param(param, data_name))

    if criterion == "costs":
        miss_cost = read_number("Cost of a miss", "miss_cost", 0.01, None, 10.0, 1.0)
        return {
            criterion: (miss_cost, read_number("Cost of a false alarm", "alarm_cost", 0.01, None, 1.0, 1.0))
        }
    if criterion == "probability":
        return {criterion: read_number("At least (%)", _PROBABILITY_PARAM, 0.01, 100.0, 50.0, 5.0) / 100}
    if criterion:
        return {criterion: read_number(f"{criterion.capitalize()} (%)", criterion, 1, 100, 80, 5) / 100}
    return {}


def _on_curve_click(data_name: str, points: list[float]) -> None:
    st.session_state[bind_param(_CRITERION_PARAM, data_name)["key"]] = "probability"
    st.session_state[bind_param(_PROBABILITY_PARAM, data_name)["key"]] = max(float(points[0]), 0.01)
