"""Global model plots: ranked terms and features, compatibility matrices and calibration."""

import textwrap
from collections.abc import Mapping, Sequence

import numpy as np
import plotly.graph_objects as go

from ncore.analysis.calibration import Calibration
from ncore.output.figures.theme import (
    ACCENT,
    COMPACT_MARGIN,
    DIVERGING,
    NEUTRAL,
    OUTSIDE_LABELS,
    build_bars,
    build_colour_bar,
    build_figure,
    build_named_axis,
    build_row_axis,
    escape_text,
)

_MAX_ANNOTATED_CLASSES = 10
_AXIS_PIXELS, _NUMBER_PIXELS, _CELL_PIXELS = 210, 38, 14  # minimum widths


def plot_ranked_bars(
    names: Sequence[str],
    values: Sequence[float],
    value_format: str = "{:.2f}",
    colour: str = ACCENT,
    *,
    unit: str = "",
    definitions: Mapping[str, str] = frozendict(),
) -> go.Figure:
    """Plot a horizontal bar per name, from the top down, labelled using `value_format`. NaN has no bar.

    `unit` is the title of the value axis, and `definitions` adds a sentence to a name's hover label.
    """
    lengths = np.nan_to_num(np.asarray(values, float))
    low, high = lengths.min(initial=0), lengths.max(initial=0)
    padding = 0.3 * (high - low) or 1.0
    value_labels = [
        "not measured" if np.isnan(value) else _format_value(value_format, value) for value in values
    ]
    bars = build_bars(
        lengths.tolist(),
        width=0.6,
        marker={"color": [colour if value >= 0 else NEUTRAL for value in lengths]},
        text=value_labels,
        hovertext=[
            "<br>".join(
                [f"{escape_text(name, 120)}: {text}"]
                + [escape_text(line) for line in textwrap.wrap(definitions.get(name, ""), 45)]
            )
            for name, text in zip(names, value_labels, strict=True)
        ],
        hoverinfo="text",
        **OUTSIDE_LABELS,
    )
    return build_figure(
        [bars],
        height=16 + 32 * len(names) + 24 * bool(unit),
        margin={"l": 8, "r": 8, "t": 4, "b": 8},
        xaxis={
            "range": [low - padding * (low < 0), high + padding],
            "title": {"text": unit, "standoff": 4},
            "showticklabels": False,
            "showgrid": False,
            "zeroline": True,
            "zerolinecolor": NEUTRAL,
            "fixedrange": True,
        },
        yaxis=build_row_axis(names, 32),
    )


def plot_compatibility(matrix: np.ndarray, classes: Sequence[str], limit: float) -> go.Figure:
    """Plot the effect of a neighbour's class (row) on each class's score (column), within ±`limit`.

    `layout.meta["min_width"]` is the width in pixels below which numbers or labels would overlap.
    """
    names, axis_range = [escape_text(name, 60) for name in classes], [-0.5, len(classes) - 0.5]
    cells = {
        "type": "heatmap",
        "z": (matrix.round(3) + 0).tolist(),
        "zmin": -limit,
        "zmax": limit,
        "colorscale": DIVERGING,
        "colorbar": build_colour_bar("Effect on the score"),
        "xgap": 2,
        "ygap": 2,
        "hovertext": [[f"A neighbour in {row}, for {column}" for column in names] for row in names],
        "hovertemplate": "%{hovertext}: %{z:+.2f}<extra></extra>",
    }
    # A separate text trace, because a heatmap's text colour ignores the cell's transparency.
    rows, columns = np.indices(matrix.shape).reshape(2, -1).tolist()
    numbers = {"type": "scatter", "mode": "text", "x": columns, "y": rows, "hoverinfo": "skip"}
    is_annotated = len(classes) <= _MAX_ANNOTATED_CLASSES
    numbers["text"] = [_format_value("{:+.2f}", margin) for margin in matrix.ravel()] if is_annotated else ""
    return build_figure(
        [cells, numbers] if is_annotated else [cells],
        showlegend=False,
        height=int(max(np.clip(120 + 44 * len(classes), 300, 720), 160 + _CELL_PIXELS * len(classes))),
        meta={"min_width": _AXIS_PIXELS + len(classes) * (_NUMBER_PIXELS if is_annotated else _CELL_PIXELS)},
        margin=COMPACT_MARGIN,
        xaxis=build_named_axis(classes, 18, title={"text": "Class scored"}, range=axis_range),
        yaxis=build_named_axis(classes, 18, title={"text": "Neighbour's class"}, range=axis_range[::-1]),
    )


def plot_reliability(calibration: Calibration) -> go.Figure:
    """Plot a reliability diagram: accuracy against confidence for each bin."""
    confidence, accuracy, node_counts = (
        calibration.bins[name].to_numpy() for name in ("Confidence", "Right", "Nodes")
    )
    low = max(0.0, min(confidence.min(), accuracy.min()) - 8)
    diagonal = {
        "type": "scatter",
        "mode": "lines",
        "name": "Perfect calibration",
        "x": [low, 100],
        "y": [low, 100],
        "line": {"color": NEUTRAL, "dash": "dot", "width": 1.5},
        "hoverinfo": "skip",
    }
    groups = {
        "type": "scatter",
        "mode": "lines+markers",
        "name": "This model",
        "x": confidence.tolist(),
        "y": accuracy.tolist(),
        "customdata": node_counts.tolist(),
        "marker": {"color": ACCENT, "size": 10},
        "line": {"color": ACCENT},
        "hovertemplate": "%{customdata:,} nodes: confidence %{x:.1f}%, accuracy %{y:.1f}%<extra></extra>",
    }
    axis = {"range": [low, 102], "ticksuffix": "%", "fixedrange": True, "zeroline": False}
    return build_figure(
        [diagonal, groups],
        height=400,
        xaxis=axis | {"title": {"text": "Confidence"}},
        yaxis=axis | {"title": {"text": "Accuracy"}},
    )


def _format_value(value_format: str, value: float) -> str:
    return value_format.format(value).replace("-", "−")
