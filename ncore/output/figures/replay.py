"""An animation of the scorer's commit order on the map. It plays in the browser, without server calls."""

from typing import Any

import numpy as np
import plotly.graph_objects as go

from ncore.analysis.layout import Layout
from ncore.analysis.terms import assign_commit_steps
from ncore.nodes.run import Run
from ncore.output.figures.graph_map import MAP_LAYOUT, build_edge_trace, get_point_size
from ncore.output.figures.theme import (
    ACCENT,
    FAINT,
    NEUTRAL,
    build_figure,
    escape_text,
    get_class_colours,
)

MAX_STEPS = 40
_FRAME_MS = 220
_MAX_LEGEND_CLASSES = 12
_BUTTON_STYLE = {"bgcolor": "#DFE5F1", "bordercolor": "#DFE5F1", "font": {"color": "#1F2633"}}


def plot_replay(run: Run, layout: Layout) -> go.Figure:
    """Animate nodes taking their class's colour as the scorer commits them. The latest are drawn larger."""
    graph, total, size = run.graph, len(run.fitted.order), get_point_size(layout)
    step_count = min(MAX_STEPS, total)
    node_steps = assign_commit_steps(run, layout.nodes, step_count)
    classes = np.where(node_steps > 0, run.fitted.predictions[layout.nodes], graph.labels[layout.nodes])
    colours = get_class_colours(graph.classes)
    scale = [[(index + end) / len(colours), colour] for index, colour in enumerate(colours) for end in (0, 1)]

    def build_points(rows: np.ndarray, **marker: Any) -> dict[str, Any]:
        coloured = {"color": classes[rows].astype(np.int16), "colorscale": scale, "line": {"width": 0}}
        coloured |= {"cmin": -0.5, "cmax": len(colours) - 0.5, "size": size}
        position = {
            "x": layout.positions[rows, 0],
            "y": layout.positions[rows, 1],
            "marker": coloured | marker,
        }
        return position | {"type": "scattergl", "mode": "markers", "hoverinfo": "skip", "showlegend": False}

    def compute_sizes(frame_index: int) -> np.ndarray:
        committed = node_steps[node_steps > 0]
        return (
            np.select([committed < frame_index, committed == frame_index], [size * 1.3, size * 2.4])
            .round()
            .astype(np.uint8)
        )

    legend_traces = [
        {"type": "scatter", "mode": "markers", "x": [None], "y": [None], "name": escape_text(name, 30)}
        | {"marker": {"color": colour}}
        for name, colour in zip(graph.classes[:_MAX_LEGEND_CLASSES], colours, strict=False)
    ]
    traces = [
        build_edge_trace(layout),
        build_points(node_steps == 0, opacity=0.5),
        build_points(node_steps > 0, color=NEUTRAL, opacity=0.35),
        build_points(node_steps > 0, size=compute_sizes(0), opacity=1),
    ]
    frames = [
        {
            "name": str(frame_index),
            "traces": [len(traces) - 1],
            "data": [{"type": "scattergl", "marker": {"size": compute_sizes(frame_index)}}],
        }
        for frame_index in range(step_count + 1)
    ]
    counts = [f"{-(-frame_index * total // step_count):,}" for frame_index in range(step_count + 1)]
    layout_options = MAP_LAYOUT | {"margin": {"l": 0, "r": 0, "t": 8, "b": 70}, "height": 560}
    layout_options["legend"] = {"orientation": "h", "x": 0, "y": 1, "yanchor": "bottom", "itemclick": False}
    animation = build_figure([*traces, *legend_traces], **layout_options, **_build_controls(counts, total))
    animation.frames = frames
    return animation


def _build_controls(counts: list[str], total: int) -> dict[str, Any]:
    def build_animation(milliseconds: int) -> dict[str, Any]:
        frame = {"duration": milliseconds, "redraw": True}
        return {"frame": frame, "transition": {"duration": 0}, "mode": "immediate", "fromcurrent": True}

    buttons = [
        {"label": "Play", "method": "animate", "args": [None, build_animation(_FRAME_MS)]},
        {"label": "Pause", "method": "animate", "args": [[None], build_animation(0)]},
    ]
    slider_steps = [
        {"label": count, "method": "animate", "args": [[str(frame_index)], build_animation(0)]}
        for frame_index, count in enumerate(counts)
    ]
    position = {"y": 0, "yanchor": "top", "xanchor": "left", "x": 0}
    button_menu = {"type": "buttons", "direction": "right", "showactive": False, "pad": {"t": 26}}
    slider = {
        "bgcolor": FAINT,
        "activebgcolor": ACCENT,
        "bordercolor": NEUTRAL,
        "ticklen": 0,
        "minorticklen": 0,
    }
    slider["currentvalue"] = {"prefix": "Labelled so far: ", "suffix": f" of {total:,}", "offset": 6}
    return {
        "updatemenus": [position | button_menu | _BUTTON_STYLE | {"buttons": buttons}],
        "sliders": [position | slider | {"steps": slider_steps, "pad": {"t": 4, "l": 150, "r": 20}}],
    }
