"""A generated graph, and the results of a sweep over one generator parameter."""

from collections.abc import Sequence
from itertools import cycle
from typing import Any

import numpy as np
import pandas as pd
import plotly.graph_objects as go
import scipy.sparse as sp

from ncore.core.graph import Graph
from ncore.output.figures.gate import GATE_STYLES, build_margin_line
from ncore.output.figures.theme import (
    COMPACT_MARGIN,
    HIDDEN_AXIS,
    NEUTRAL,
    REFINER_COLOUR,
    SCORER_COLOUR,
    TERM_COLOURS,
    build_axis,
    build_figure,
    build_segments,
    get_class_colours,
)

_MAX_DRAWN_EDGES, _MAX_DRAWN_NODES = 220, 500
_PAIR_NAMES = ("pair 1a", "pair 1b")  # features of `planted_graph`
_OPEN_SHADE = "rgba(209, 53, 192, 0.1)"  # REFINER_COLOUR
# Dashes and shapes differ as well as colours.
MODEL_STYLES = {
    "Scorer": (SCORER_COLOUR, "solid", 5, "circle"),  # wide, so that it shows where the refiner lies on it
    "Refiner": (REFINER_COLOUR, "dot", 2, "diamond-open"),
    "GCN": (NEUTRAL, "dashdot", 2.5, "square"),
    "Label propagation": (NEUTRAL, "dash", 2, "triangle-up"),
}
_SYMBOLS = ("circle", "square", "diamond", "triangle-up", "x", "triangle-down", "star")


def plot_class_clusters(graph: Graph) -> go.Figure:
    """Plot a sample of the edges, with each class on its own disc so that cross-class edges are visible."""
    count, rng = len(graph.classes), np.random.default_rng(0)
    radius = 0.62 * np.sin(np.pi / max(count, 3))
    jitter = radius * np.sqrt(rng.random(graph.num_nodes)) * np.exp(2j * np.pi * rng.random(graph.num_nodes))
    points = np.exp(2j * np.pi * (graph.labels + 0.5) / count) + jitter
    edges = rng.permutation(np.transpose(sp.triu(graph.adjacency).nonzero()))[:_MAX_DRAWN_EDGES]
    nodes = np.unique(edges)
    lines = build_segments(points[edges], color=NEUTRAL, width=0.7) | {"opacity": 0.5}
    colours = np.array(get_class_colours(count))[graph.labels[nodes]].tolist()
    dots = {"mode": "markers", "x": points[nodes].real, "y": points[nodes].imag, "marker": {"color": colours}}
    return build_figure(
        [lines, dots | {"type": "scatter", "hoverinfo": "skip"}],
        height=270,
        showlegend=False,
        margin={"l": 0, "r": 0, "t": 0, "b": 0},
        xaxis=HIDDEN_AXIS,
        yaxis=HIDDEN_AXIS | {"scaleanchor": "x"},
    )


def plot_feature_pair(graph: Graph) -> go.Figure:
    """Plot the first pair of interacting features by class, with one panel for each state of the switch."""
    names, nodes = list(graph.features.names), np.arange(min(graph.num_nodes, _MAX_DRAWN_NODES))
    values = np.array([graph.features.get_row(node) for node in nodes.tolist()])
    x, y = (values[:, names.index(name)] for name in _PAIR_NAMES)
    colours = np.array(get_class_colours(len(graph.classes)))[graph.labels[nodes]]
    panels = {_PAIR_NAMES[0]: np.full(len(nodes), True)}
    if "switch" in names:
        is_switched = values[:, names.index("switch")] > 0
        panels = {f"{_PAIR_NAMES[0]}, switch off": ~is_switched, f"{_PAIR_NAMES[0]}, switch on": is_switched}
    traces, axes = [], {"yaxis": build_axis(_PAIR_NAMES[1], range=[-2.2, 2.2], showgrid=False, dtick=1)}
    for index, (title, mask) in enumerate(panels.items()):
        suffix, domain = str(index + 1) * bool(index), [index / len(panels), (index + 0.94) / len(panels)]
        axes[f"xaxis{suffix}"] = build_axis(title, range=[-2.2, 2.2], domain=domain, tickvals=[-1, 0, 1])
        points = {"x": x[mask], "y": y[mask], "marker": {"color": colours[mask].tolist(), "size": 5}}
        traces.append(
            points | {"type": "scatter", "mode": "markers", "xaxis": f"x{suffix}", "hoverinfo": "skip"}
        )
    return build_figure(traces, height=270, showlegend=False, margin=COMPACT_MARGIN, **axes)


def plot_sweep_scores(
    table: pd.DataFrame, chance_accuracy: float, random_homophily: float | None
) -> go.Figure:
    """Plot each model's test accuracy against `table`'s first column, shaded where the gate is open."""
    grid = table.iloc[:, 0].to_numpy()
    lines = [
        _build_line(grid, table[name], name, "%{y:.1f}%")
        | {"line": {"color": colour, "dash": dash, "width": width}, "marker": {"symbol": shape, "size": 10}}
        for name, (colour, dash, width, shape) in MODEL_STYLES.items()
    ]
    borders = np.concatenate([grid[:1], (grid[1:] + grid[:-1]) / 2, grid[-1:]]).tolist()
    open_indices = np.flatnonzero(table["Gate"] == "open").tolist()
    shade = {
        "type": "rect",
        "yref": "paper",
        "y0": 0,
        "y1": 1,
        "fillcolor": _OPEN_SHADE,
        "line": {"width": 0},
    }
    shade |= {"layer": "below", "name": "Gate open"}
    shapes = [
        shade | {"x0": borders[index], "x1": borders[index + 1], "showlegend": index == open_indices[0]}
        for index in open_indices
    ]
    guide = {"type": "line", "line": {"color": NEUTRAL, "width": 1}, "layer": "below"}
    font = {"font": {"color": NEUTRAL, "size": 12}}
    chance_label = {"text": "chance", "textposition": "end", "yanchor": "top"} | font
    shapes.append(
        guide
        | {
            "xref": "paper",
            "x0": 0,
            "x1": 1,
            "y0": chance_accuracy,
            "y1": chance_accuracy,
            "label": chance_label,
        }
    )
    if random_homophily is not None:
        label = {
            "text": " random edges",
            "textposition": "start",
            "textangle": 0,
            "xanchor": "left",
        } | font
        vertical_line = {"yref": "paper", "y0": 0, "y1": 1, "x0": random_homophily, "x1": random_homophily}
        shapes.append(guide | vertical_line | {"label": label | {"yanchor": "bottom"}})
    return build_figure(
        lines, shapes=shapes, **_build_layout(table, "Test accuracy (%)", 400, range=[0, 103])
    )


def plot_sweep_terms(table: pd.DataFrame, prefix: str, title: str) -> go.Figure:
    """Plot a line for each column of `table` that starts with `prefix`."""
    columns = [name for name in table.columns if name.startswith(prefix)]
    lines = [
        _build_line(table.iloc[:, 0], table[name], name.removeprefix(prefix), "%{y:.2f}")
        | {"line": {"color": colour}, "marker": {"symbol": shape, "size": 8}}
        for name, colour, shape in zip(columns, cycle(TERM_COLOURS), cycle(_SYMBOLS))
        if table[name].any()
    ]
    return build_figure(lines, **_build_layout(table, title, 400))


def plot_sweep_gate(table: pd.DataFrame, margin: float) -> go.Figure:
    """Plot the refiner's validation gain against `table`'s first column, with a line at `margin`."""
    grid = table.iloc[:, 0]
    traces = [build_margin_line(margin, "Margin", [float(grid.min()), float(grid.max())])]
    for state, (name, marker) in GATE_STYLES.items():
        rows = table[table["Gate"] == state]
        points = _build_line(rows.iloc[:, 0], rows["Gain on validation"], name, "%{y:+.1f} points")
        traces.append(points | {"mode": "markers", "marker": marker})
    return build_figure(traces, **_build_layout(table, "Validation gain (points)", 360))


def _build_line(grid: Sequence[float], values: Sequence[float], name: str, hover: str) -> dict[str, Any]:
    points = {"x": [float(value) for value in grid], "y": [float(value) for value in values]}
    return points | {"type": "scatter", "mode": "lines+markers", "name": name, "hovertemplate": hover}


def _build_layout(table: pd.DataFrame, title: str, height: int, **y_options: Any) -> dict[str, Any]:
    return {
        "height": height,
        "hovermode": "x unified",
        "xaxis": build_axis(table.columns[0], zeroline=False, showgrid=False),
        "yaxis": build_axis(title) | y_options,
    }
