"""The timeline of a forecast's row: its entity's events, the cited windows, and its probability by date."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
import plotly.graph_objects as go

from ncore.core.explanation import Item
from ncore.core.times import to_timestamps
from ncore.forecasting.result import Forecast
from ncore.output.figures.theme import (
    ACCENT,
    FAINT,
    LEGEND,
    NEUTRAL,
    build_axis,
    build_figure,
    build_row_axis,
    escape_text,
    get_class_colours,
)

_MAX_EVENT_MARKS = 1000  # in one row, which is about one for each pixel
_ROW_HEIGHT, _PROBABILITY_HEIGHT, _MARGIN_HEIGHT = 44, 150, 100  # pixels


def plot_timeline(
    forecast: Forecast, node: int, reasons: Sequence[Item], probabilities: pd.Series, label: int
) -> go.Figure:
    """Plot the events of `node`'s entity, with the window that each of the feature items `reasons` reads.

    `probabilities` holds the probability of the class `label` for each of the entity's nodes, by node.
    """
    rows, events = forecast.row_table.rows, forecast.list_events(node)
    date = to_timestamps(rows.dates[[node]])[0]
    streams = [stream.name for stream in forecast.row_table.history.streams]
    traces = [_build_event_marks(events[events["table"] == name], row) for row, name in enumerate(streams)]
    for row, reason in enumerate(reasons, len(streams)):
        traces.append(_build_window_bar(forecast, node, reason, events[events["time"] <= date], date, row))
    traces += _build_probability_traces(forecast, probabilities)

    row_names = [*streams, *(f"Reason {rank + 1}" for rank in range(len(reasons)))]
    rows_height = _ROW_HEIGHT * len(row_names)
    boundary = _PROBABILITY_HEIGHT / (_PROBABILITY_HEIGHT + rows_height)
    start, end = date.isoformat(), (date + forecast.horizon).isoformat()
    # A bar that starts long before the first event, such as an age, is clipped.
    row_dates = to_timestamps(rows.dates[probabilities.index])
    first_time = min([*events["time"].nsmallest(1), *row_dates])
    last_time = max(forecast.as_of, *row_dates)
    time_range = _format_times([first_time - forecast.horizon, last_time + forecast.horizon])
    full_height = {"yref": "paper", "y0": 0, "y1": 1, "x0": start, "layer": "below"}
    above_plot = {"yref": "paper", "y": 1, "yanchor": "bottom", "x": start, "showarrow": False}
    reason_style = {"xref": "paper", "x": 0, "xanchor": "left", "showarrow": False}
    probability_title = f"Probability of {escape_text(rows.classes[label], 12)}"
    return build_figure(
        traces,
        height=rows_height + _PROBABILITY_HEIGHT + _MARGIN_HEIGHT,
        xaxis={"type": "date", "range": time_range, "anchor": "y2", "fixedrange": True},
        yaxis=build_row_axis(row_names, domain=[boundary + 0.03, 1]),
        yaxis2=build_axis(
            probability_title, domain=[0, boundary], range=[-8, 108], ticksuffix="%", automargin=True
        ),
        legend=LEGEND | {"y": 0, "yanchor": "bottom", "yref": "container"},
        shapes=[
            full_height | {"type": "rect", "x1": end, "fillcolor": FAINT, "line": {"width": 0}},
            full_height | {"type": "line", "x1": start, "line": {"color": NEUTRAL, "dash": "dash"}},
        ],
        annotations=[
            above_plot | {"text": f"As of {date:%Y-%m-%d}", "xanchor": "right"},
            above_plot | {"text": "Horizon", "xanchor": "left", "xshift": 4},
            *(
                reason_style | {"text": escape_text(reason.name, 100), "y": row - 0.15}
                for row, reason in enumerate(reasons, len(streams))
            ),
        ],
    )


def _build_event_marks(events: pd.DataFrame, row: int) -> dict[str, Any]:
    times = events["time"]
    if len(times) > _MAX_EVENT_MARKS:
        times = times[~pd.cut(times, _MAX_EVENT_MARKS, labels=False).duplicated()]
    return {
        "type": "scatter",
        "mode": "markers",
        "x": _format_times(times),
        "y": [row] * len(times),
        "marker": {"symbol": "line-ns", "size": 16, "line": {"color": ACCENT, "width": 1.5}},
        "hovertemplate": "%{x|%Y-%m-%d %H:%M}<extra></extra>",
        "showlegend": False,
    }


def _build_window_bar(
    forecast: Forecast, node: int, reason: Item, visible_events: pd.DataFrame, date: pd.Timestamp, row: int
) -> dict[str, Any]:
    """Return a bar over the period that the feature of `reason` reads. A feature without one gets a point."""
    assert reason.index is not None
    feature, start = forecast.row_table.labels[reason.index], date
    if feature.window is not None:
        start = date - pd.Timedelta(microseconds=feature.window)
    elif feature.stream:
        times = visible_events["time"][visible_events["table"] == feature.stream]
        if len(times):
            start = times.max() if feature.since_last else times.min()
        elif len(visible_events):
            start = visible_events["time"].min()
    elif feature.name.removeprefix("days since ") in forecast.plan.date_columns:
        start = date - pd.Timedelta(days=np.nan_to_num(float(forecast.row_table.values[node, reason.index])))
    return {
        "type": "scatter",
        "mode": "lines+markers",
        "x": _format_times([start, date]),
        "y": [row + 0.25] * 2,
        "line": {"color": ACCENT, "width": 7},
        "marker": {"symbol": "square", "size": 7},
        "hovertemplate": "%{x|%Y-%m-%d}<extra></extra>",
        "showlegend": False,
    }


def _build_probability_traces(forecast: Forecast, probabilities: pd.Series) -> list[dict[str, Any]]:
    """Return a line through the probabilities, and markers coloured by the outcome that followed."""
    rows, nodes = forecast.row_table.rows, probabilities.index.to_numpy()
    dates, percentages = np.array(_format_times(to_timestamps(rows.dates[nodes]))), 100 * probabilities
    shared = {"type": "scatter", "yaxis": "y2"}
    line = {"mode": "lines", "line": {"color": NEUTRAL, "width": 1}, "hoverinfo": "skip", "showlegend": False}
    traces = [shared | line | {"x": dates.tolist(), "y": percentages.tolist()}]
    names = [*(f"Outcome: {escape_text(name, 20)}" for name in rows.classes), "Not known yet"]
    colours = [*get_class_colours(rows.classes), NEUTRAL]
    for label in np.unique(rows.labels[nodes]):
        mask = rows.labels[nodes] == label
        points = {"mode": "markers", "x": dates[mask].tolist(), "y": percentages[mask].tolist()}
        style = {"name": names[label], "marker": {"color": colours[label], "size": 9}}
        traces.append(shared | points | style | {"hovertemplate": "%{x|%Y-%m-%d}: %{y:.0f}%"})
    return traces


def _format_times(times: Any) -> list[str]:
    return [time.isoformat() for time in times]
