"""The zoomable map of a graph, drawn with WebGL."""

from typing import Any

import numpy as np
import plotly.graph_objects as go

from ncore.analysis.colouring import Colouring
from ncore.analysis.layout import Layout
from ncore.core.graph import Graph, build_relation_matrices
from ncore.output.figures.slices import SELECTION_COLOUR
from ncore.output.figures.theme import (
    COMPARISON_COLOURS,
    ERROR_COLOUR,
    LEGEND,
    NEUTRAL,
    SEQUENTIAL,
    TERM_COLOURS,
    build_colour_bar,
    build_figure,
    escape_text,
    get_class_colours,
)

_SYMBOLS = ("circle", "square", "triangle-up", "diamond", "star", "cross", "triangle-down", "pentagon")
MAP_LAYOUT: dict[str, Any] = {
    "xaxis": {"visible": False},
    "yaxis": {"visible": False, "scaleanchor": "x"},
    "dragmode": "pan",
    "hovermode": "closest",
    # The toolbar gets its own margin, so that it cannot cover the legend.
    "modebar": {"orientation": "v", "remove": ["autoScale2d"]},
    "margin": {"l": 0, "r": 40, "t": 8, "b": 0},
}


def graph_map(
    graph: Graph, layout: Layout, colouring: Colouring, errors: np.ndarray | None = None
) -> go.Figure:
    """Plot a zoomable map of a graph.

    Parameters
    ----------
    graph : Graph
        The graph to draw.
    layout : Layout
        The result of `graph_layout`.
    colouring : Colouring
        The result of a function in `COLOURINGS`, for `layout.nodes`.
    errors : numpy.ndarray, optional
        The indices of misclassified nodes. They are drawn as crosses in their class's colour.

    Returns
    -------
    plotly.graph_objects.Figure
        A point's `customdata` is its node's index in `graph`.

    Examples
    --------
    >>> import ncore
    >>> from ncore.analysis.colouring import COLOURINGS
    >>> from ncore.analysis.layout import graph_layout
    >>> graph = ncore.load("karate")
    >>> run, layout = ncore.fit(graph, refine=False), graph_layout(graph, persist=False)
    >>> figure = graph_map(graph, layout, COLOURINGS["True class"](run, layout.nodes))
    >>> [len(trace.x) for trace in figure.data[1:]]  # the nodes of each class
    [17, 17]
    """
    names = np.array([escape_text(name, 60) for name in graph.list_node_names(layout.nodes)], object)
    size, symbols = get_point_size(layout), None
    if graph.kind_indices is not None:
        symbols = np.array(_SYMBOLS)[graph.kind_indices[layout.nodes] % len(_SYMBOLS)]

    def build_points(rows: np.ndarray, name: str, hover: str = "", **marker: Any) -> dict[str, Any]:
        marker = marker if symbols is None else {"symbol": symbols[rows].tolist()} | marker
        return {
            "type": "scattergl",
            "mode": "markers",
            "name": escape_text(name, 30),
            "x": layout.positions[rows, 0],
            "y": layout.positions[rows, 1],
            "customdata": layout.nodes[rows].astype(np.int32),
            "text": names[rows].tolist(),
            "hovertemplate": f"%{{text}}<br>{hover or escape_text(name, 60)}<extra></extra>",
            "marker": {"size": size, "opacity": 0.9} | marker,
            "unselected": {"marker": {"opacity": 0.45}},
            "selected": {"marker": {"opacity": 1, "size": size + 5}},
        }

    values, has_value = colouring.values, colouring.values >= 0
    traces = [build_points(~has_value, colouring.missing, color=NEUTRAL, opacity=0.35)]
    if colouring.kind == "fraction":
        colour_bar = build_colour_bar(" ".join(colouring.names), tickformat=".0%", len=0.6)
        scale = {"colorscale": SEQUENTIAL, "cmin": 0, "cmax": 1, "colorbar": colour_bar}
        fractions = values[has_value].astype(np.float32)
        traces.append(
            build_points(has_value, "", "%{marker.color:.0%}", color=fractions, **scale)
            | {"showlegend": False}
        )
    else:
        styles = _get_marker_styles(colouring, size)
        is_error = np.isin(layout.nodes, [] if errors is None else errors) & has_value
        for index, (name, style) in enumerate(zip(colouring.names, styles, strict=True)):
            traces.append(build_points((values == index) & ~is_error, name, **style))
        if is_error.any():
            cross: dict[str, Any] = {
                "symbol": "x",
                "size": size + 5,
                "opacity": 1,
                "line": {"color": "#1A1D24", "width": 1},
            }
            colours = [styles[value]["color"] for value in values[is_error]]
            crosses = build_points(is_error, "mistake", color=colours, **cross) | {"legendgroup": "errors"}
            # The legend would show the first cross's colour, so it gets an empty, grey trace.
            entry = {"x": [None], "y": [None], "customdata": [], "marker": cross | {"color": NEUTRAL}}
            traces += [crosses | {"showlegend": False}, crosses | entry]
    drawn = [trace for trace in traces if len(trace["x"])]
    has_relation_colours = len(graph.relations) > 1 and colouring.kind != "term"  # they share a palette
    edges = _build_relation_traces(graph, layout) if has_relation_colours else [build_edge_trace(layout)]
    legend = LEGEND | {"y": 0, "yanchor": "top"}
    return build_figure(
        [*edges, *drawn, *_build_kind_legend(graph)],
        height=480,
        showlegend=True,
        legend2=legend,
        **MAP_LAYOUT | _build_inlier_axes(layout),
    )


def _build_inlier_axes(layout: Layout) -> dict[str, Any]:
    """Return axes whose ranges exclude the layout's outliers, or {} if it has none."""
    if not (is_outlier := layout.find_outliers()).any():
        return {}
    inliers = layout.positions[~is_outlier]
    padding = 0.03 * np.ptp(inliers, axis=0)
    ranges = np.column_stack([inliers.min(0) - padding, inliers.max(0) + padding]).tolist()
    return {
        axis: MAP_LAYOUT[axis] | {"range": limits}
        for axis, limits in zip(("xaxis", "yaxis"), ranges, strict=True)
    }


def _build_relation_traces(graph: Graph, layout: Layout) -> list[dict[str, Any]]:
    """Return an edge trace per relation, each with an entry in the legend below the map."""
    traces = []
    starts, stops = layout.nodes[layout.edges].T
    for index, (relation, arcs) in enumerate(
        zip(graph.relations, graph.derived(build_relation_matrices), strict=True)
    ):
        edge_mask = arcs[starts, stops] + arcs[stops, starts] > 0 if len(starts) else np.empty(0, bool)
        if edge_mask.any():
            trace = build_edge_trace(layout, edge_mask, TERM_COLOURS[index % len(TERM_COLOURS)])
            traces.append(
                trace | {"name": escape_text(relation.name, 30), "showlegend": True, "legend": "legend2"}
            )
    return traces


def _build_kind_legend(graph: Graph) -> list[dict[str, Any]]:
    """Return empty traces that add each node kind's symbol to the legend."""
    legend = {"type": "scatter", "mode": "markers", "x": [None], "y": [None], "legend": "legend2"}
    return [
        legend
        | {
            "name": escape_text(kind, 30),
            "marker": {"color": NEUTRAL, "symbol": _SYMBOLS[index % len(_SYMBOLS)]},
        }
        for index, kind in enumerate(graph.kinds)
    ]


def build_edge_trace(
    layout: Layout, edge_mask: np.ndarray | None = None, colour: str = NEUTRAL
) -> dict[str, Any]:
    """Return the layout's edges, or those in `edge_mask`, as one trace. Opacity falls with the edge count."""
    edges = layout.edges if edge_mask is None else layout.edges[edge_mask]
    path = np.full((len(edges), 3, 2), np.nan, np.float32)
    path[:, :2] = layout.positions[edges]
    opacity = np.clip(7 / np.sqrt(len(layout.edges) + 1), 0.06, 0.5) * (1 if edge_mask is None else 2)
    red, green, blue = bytes.fromhex(colour[1:])
    return {
        "type": "scattergl",
        "mode": "lines",
        "x": path[..., 0].ravel(),
        "y": path[..., 1].ravel(),
        "line": {"color": f"rgba({red}, {green}, {blue}, {opacity:.2f})", "width": 0.7},
        "hoverinfo": "skip",
        "showlegend": False,
    }


def get_point_size(layout: Layout) -> float:
    return float(np.clip(36 / len(layout.nodes) ** 0.26, 2.8, 14))


def _get_marker_styles(colouring: Colouring, size: float) -> list[dict[str, Any]]:
    if colouring.kind == "error":
        return [{"color": NEUTRAL}, {"color": ERROR_COLOUR, "symbol": "x", "size": size + 2}]
    if colouring.kind == "comparison":
        return [{"color": colour, "size": size + 3} for colour in COMPARISON_COLOURS]
    if colouring.kind == "selection":
        return [{"color": SELECTION_COLOUR, "size": size + 4}]
    count = len(colouring.names)
    colours = get_class_colours(colouring.names) if colouring.kind == "class" else TERM_COLOURS
    return [{"color": colours[index % len(colours)]} for index in range(count)]
