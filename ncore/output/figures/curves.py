"""Shape function plots: one-input curves and two-input tables, with the node density."""

from typing import Any

import numpy as np
import plotly.graph_objects as go

from ncore.analysis.curves import Curve, NodeMarker, PairTable
from ncore.output.figures.theme import (
    ACCENT,
    COMPACT_MARGIN,
    DIVERGING,
    FAINT,
    NEUTRAL,
    build_colour_bar,
    build_figure,
    build_named_axis,
    escape_text,
)

_HEIGHT, _BIN_EDGE_COUNT = 240, 30
_MIN_LOG_AXIS_RATIO = 30  # max / min above which an axis is logarithmic; a judgement call
_INK = "#5A6475"
_NODE_STYLE = {"size": 15, "color": _INK, "symbol": "diamond", "line": {"color": "white", "width": 1.5}}
_UNIT = "Effect on the score"
_MILLISECONDS_PER_DAY = 86_400_000


def plot_curve(
    curve: Curve,
    contrast: np.ndarray,
    limit: float,
    marker: NodeMarker | None = None,
    origin: NodeMarker | None = None,
) -> go.Figure:
    """Plot the input's effect on `contrast` [classes] within ±`limit`, over a histogram of the nodes.

    `origin` is the position that an edit moved `marker` from.
    """
    effects, positions = curve.contributions @ contrast, curve.positions
    line: dict[str, Any] = {"type": "scatter", "marker": {"color": ACCENT, "size": 10}, "mode": "markers"}
    if positions is None or np.count_nonzero(~np.isnan(positions)) < 3:
        groups, marker_x = np.arange(len(effects)), float(marker.index[0]) if marker else np.nan
        line["x"], bars = groups.tolist(), {"x": groups.tolist(), "y": curve.counts.tolist()}
        axis = build_named_axis(curve.labels, 14)
        origin_x = curve.labels.index(origin.label) if origin and origin.label in curve.labels else np.nan
    else:
        groups = np.flatnonzero(~np.isnan(positions))
        extent = np.r_[
            positions[groups], marker.value if marker else np.nan, origin.value if origin else np.nan
        ]
        low, high, unit = np.nanmin(extent), np.nanmax(extent), _MILLISECONDS_PER_DAY if curve.is_date else 1
        is_logarithmic = high > _MIN_LOG_AXIS_RATIO * low > 0
        counts, edges = np.histogram(
            curve.values, (np.geomspace if is_logarithmic else np.linspace)(low, high, _BIN_EDGE_COUNT)
        )
        line |= {
            "x": (unit * positions[groups]).tolist(),
            "mode": "lines",
            "line": {"color": ACCENT, "width": 3},
        }
        centres, widths = unit * (edges[1:] + edges[:-1]) / 2, unit * np.diff(edges)
        bars = {"x": centres.tolist(), "width": widths.tolist(), "y": counts.tolist()}
        marker_x, origin_x = (unit * point.value if point else np.nan for point in (marker, origin))
        scale = "date" if curve.is_date else "log" if is_logarithmic else "linear"
        axis = {"type": scale, "showgrid": False, "zeroline": False, "fixedrange": True}
        axis |= {"dtick": 1} if is_logarithmic else {}
        if len(groups) < len(effects):
            axis["title"] = {"text": f"{curve.labels[-1]}: {effects[-1]:+.2f}", "font": {"size": 12}}
    hover = [f"{escape_text(curve.labels[group], 60)}: {effects[group]:+.2f}" for group in groups]
    traces = [
        bars | {"type": "bar", "yaxis": "y2", "marker": {"color": FAINT}, "hoverinfo": "skip"},
        line | {"y": effects[groups].tolist(), "hovertext": hover, "hoverinfo": "text"},
    ]
    if marker and origin and not np.isnan(origin_x):
        y = [float(point.contributions @ contrast) for point in (origin, marker)]
        style = _NODE_STYLE | {"symbol": "diamond-open", "size": [13, 0], "line": {"width": 2}, "opacity": 1}
        traces.append(
            {"type": "scatter", "x": [origin_x, marker_x], "y": y, "marker": style, "cliponaxis": False}
            | {"mode": "lines+markers", "line": {"color": NEUTRAL, "dash": "dot"}, "hoverinfo": "skip"}
        )
    if marker and not np.isnan(marker_x):
        traces.append(_build_marker_trace(marker_x, float(marker.contributions @ contrast), marker, contrast))
    return build_figure(
        traces,
        height=_HEIGHT,
        margin=COMPACT_MARGIN,
        showlegend=False,
        xaxis=axis,
        yaxis={
            "title": {"text": _UNIT, "font": {"size": 12}, "standoff": 4},
            "range": [-1.15 * limit, 1.15 * limit],
            "fixedrange": True,
            "overlaying": "y2",
            "tickmode": "auto",
        },
        yaxis2={"range": [0, 3.5 * max(bars["y"])], "visible": False, "fixedrange": True},
    )


def plot_pair_table(
    table: PairTable, contrast: np.ndarray, limit: float, marker: NodeMarker | None = None
) -> go.Figure:
    """Plot a heatmap of the effect on `contrast` within ±`limit`.

    A dot's area shows the cell's node count.
    """
    effects, (rows, columns) = table.contributions @ contrast, np.nonzero(table.counts)
    cells: dict[str, Any] = {
        "type": "heatmap",
        "z": [[None if np.isnan(effect) else effect for effect in row] for row in effects.round(3).tolist()],
        "zmin": -limit,
        "zmax": limit,
        "colorscale": DIVERGING,
        "colorbar": build_colour_bar(_UNIT),
        "hoverinfo": "skip",
    }
    counts, max_size = table.counts[rows, columns], min(22, 200 / max(effects.shape))
    dots: dict[str, Any] = {
        "type": "scatter",
        "mode": "markers",
        "x": columns.tolist(),
        "y": rows.tolist(),
        "marker": {
            "color": NEUTRAL,
            "size": (2 + max_size * np.sqrt(counts / counts.max())).tolist(),
            "opacity": 0.6,
        },
        "hovertext": [
            f"{escape_text(table.labels[0][row], 40)} with {escape_text(table.labels[1][column], 40)}: "
            f"{effects[row, column]:+.2f}"
            for row, column in zip(rows, columns, strict=True)
        ],
        "hoverinfo": "text",
    }
    y_axis, x_axis = (
        _build_table_axis(name, labels) for name, labels in zip(table.names, table.labels, strict=True)
    )
    traces = [
        cells,
        dots,
        *([_build_marker_trace(marker.index[1], marker.index[0], marker, contrast)] if marker else []),
    ]
    return build_figure(
        traces, height=_HEIGHT + 110, margin=COMPACT_MARGIN, showlegend=False, xaxis=x_axis, yaxis=y_axis
    )


def _build_table_axis(name: str, labels: list[str]) -> dict[str, Any]:
    title = {"text": escape_text(name, 42), "font": {"size": 12}, "standoff": 6}
    return build_named_axis(labels, 24, range=[-0.5, len(labels) - 0.5], tickfont={"size": 11}, title=title)


def _build_marker_trace(x: float, y: float, marker: NodeMarker, contrast: np.ndarray) -> dict[str, Any]:
    hover = f"This node: {escape_text(marker.description, 120)}: {marker.contributions @ contrast:+.2f}"
    trace = {"type": "scatter", "mode": "markers", "marker": _NODE_STYLE, "cliponaxis": False}
    return trace | {"x": [x], "y": [y], "hovertext": [hover], "hoverinfo": "text"}
