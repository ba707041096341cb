"""The gains curve, precision and recall by threshold, drift, and quality over time.

ACCENT is the model on the present rows, and NEUTRAL a reference to compare it with.
"""

from collections.abc import Sequence

import pandas as pd
import plotly.graph_objects as go

from ncore.core.metrics import METRICS
from ncore.nodes.model.drift import ColumnDrift
from ncore.output.figures.theme import (
    ACCENT,
    LEGEND,
    NEUTRAL,
    build_axis,
    build_bars,
    build_figure,
    build_named_axis,
    build_row_axis,
    escape_text,
)
from ncore.prediction import Quality

_MAX_DRIFT_BINS = 12
_LINE_LEGEND = LEGEND | {"itemsizing": "trace"}  # a constant size hides the dash patterns


def plot_gains_curve(curve: pd.DataFrame, name: str, cut_off: tuple[float, float] | None) -> go.Figure:
    """Plot recall against the fraction of rows reviewed, in percent, with a marker at the point `cut_off`.

    `curve` is from `compute_precision_recall_curve`. A point's `customdata` is its threshold, in percent.
    """
    thresholds = curve["Cut-off"].tolist()
    hover: dict[str, object] = {"hovertemplate": "The top %{x:.1f}% of rows hold %{y:.0f}%<extra></extra>"}
    model: dict[str, object] = {
        "name": "Model",
        "mode": "lines+markers",
        "x": [0, *curve["Flagged"].round(3), 100],
        "y": [0, *curve["Recall"].round(3), 100],
        "line": {"color": ACCENT},
        "marker": {"size": 4, "opacity": 0},
        "unselected": {"marker": {"opacity": 0}},
        "customdata": [[value] for value in (thresholds[0], *thresholds, 0)],
    }
    line = {"color": NEUTRAL, "dash": "dash"}
    traces: list[dict[str, object]] = [
        model | hover,
        {"name": "Random", "mode": "lines", "x": [0, 100], "y": [0, 100], "line": line, "hoverinfo": "skip"},
    ]
    if cut_off:
        style = {
            "mode": "markers",
            "marker": {"color": ACCENT, "size": 14, "symbol": "diamond"},
            "unselected": {"marker": {"opacity": 1}},
            "cliponaxis": False,
        }
        traces.append({"name": "Cut-off", "x": [cut_off[0]], "y": [cut_off[1]]} | style | hover)
    return build_figure(
        [{"type": "scatter"} | trace for trace in traces],
        height=280,
        legend=_LINE_LEGEND,
        xaxis=build_axis("Rows reviewed", range=[0, 104], ticksuffix="%"),
        yaxis=build_axis(f"Recall of {escape_text(name, 20)}", range=[0, 102], ticksuffix="%"),
    )


def plot_column_drift(column: str, drift: ColumnDrift) -> go.Figure:
    """Plot the percentage of rows in each bin, in training and in the new rows.

    Of a column with many categories, words or dimensions, only those that changed most are plotted.
    """
    bins = 100 * drift.bins
    if not drift.is_numeric or len(bins) > _MAX_DRIFT_BINS:
        bins = bins.loc[(bins["after"] - bins["before"]).abs().nlargest(_MAX_DRIFT_BINS).index]
    bars = [
        build_bars(
            bins[period].tolist(),
            name=name,
            marker={"color": colour},
            hovertemplate="%{x:.1f}% of rows",
        )
        for period, name, colour in (("before", "Training", NEUTRAL), ("after", "New files", ACCENT))
    ]
    return build_figure(
        bars,
        height=120 + 22 * len(bins),
        xaxis=build_axis("Share of rows", ticksuffix="%"),
        yaxis=build_row_axis(bins.index.tolist(), 20, title={"text": escape_text(column, 24)}),
    )


def plot_threshold_curve(curve: pd.DataFrame, name: str, threshold: float | None) -> go.Figure:
    """Plot precision and recall against the threshold.

    A point's `customdata` is its threshold, in percent.
    """
    lines = {"Precision": {"color": ACCENT}, "Recall": {"color": ACCENT, "dash": "dot"}}
    traces: list[dict[str, object]] = [
        {
            "type": "scatter",
            "mode": "lines+markers",
            "name": measure,
            "x": curve["Cut-off"].round(3).tolist(),
            "y": curve[measure].round(3).tolist(),
            "line": line,
            "marker": {"size": 4, "opacity": 0},  # invisible, as they would fill a dotted line
            "unselected": {"marker": {"opacity": 0}},
            "customdata": [[value] for value in curve["Cut-off"].tolist()],
            "hovertemplate": "%{y:.0f}%",
        }
        for measure, line in lines.items()
    ]
    if threshold is not None:
        line = {"color": NEUTRAL, "width": 2}
        traces.append(
            {
                "type": "scatter",
                "mode": "lines",
                "name": "Cut-off",
                "x": [threshold] * 2,
                "y": [0, 100],
                "line": line,
                "hoverinfo": "skip",
            }
        )
    x_axis = {
        "title": {"text": f"Cut-off: probability of {escape_text(name, 30)}"},
        "ticksuffix": "%",
        "hoverformat": ".1f",
    }
    y_axis = build_axis("Held-out score", range=[0, 102], ticksuffix="%")
    return build_figure(
        traces,
        height=280,
        legend=_LINE_LEGEND,
        hovermode="x unified",
        xaxis=x_axis | {"fixedrange": True},
        yaxis=y_axis,
    )


def plot_quality_over_time(quality: Quality, recency_scores: Sequence[float] = ()) -> go.Figure:
    """Plot the metric and its interval in each period, with the majority-class and recency baselines."""
    periods = quality.periods
    values, lows, highs = zip(*(period.estimate for period in periods), strict=True)
    error_bars = {
        "array": [high - value for value, high in zip(values, highs, strict=True)],
        "arrayminus": [value - low for value, low in zip(values, lows, strict=True)],
    }
    shared = {"type": "scatter", "x": list(range(len(periods))), "hovertemplate": "%{y:.1f}%"}
    traces = [
        shared
        | {
            "name": "Model",
            "mode": "lines+markers",
            "y": values,
            "error_y": error_bars,
            "line": {"color": ACCENT},
        },
        shared
        | {
            "name": "Majority guess",
            "mode": "lines",
            "y": [period.baseline for period in periods],
            "line": {"color": NEUTRAL, "dash": "dash"},
        },
    ]
    if recency_scores:
        line = {"color": NEUTRAL, "dash": "dot"}
        traces.append(
            shared | {"name": "Recency only", "mode": "lines+markers", "y": recency_scores, "line": line}
        )
    x_axis = build_named_axis([period.start for period in periods], title={"text": "Labels from"})
    y_axis = build_axis(METRICS[quality.metric], ticksuffix="%")
    return build_figure(traces, height=280, legend=_LINE_LEGEND, xaxis=x_axis, yaxis=y_axis)
