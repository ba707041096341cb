"""Shared colours, axes and traces. Every colour is legible on light and dark backgrounds."""

import html
from collections.abc import Sequence
from typing import Any

import numpy as np
import plotly.graph_objects as go

from ncore.data.catalogue import CATALOGUE

# Seven after Okabe and Ito, then the five furthest from them under each simulated colour blindness.
_PALETTE = (
    *("#1F7FC1", "#E69F00", "#009E73", "#CC79A7", "#56B4E9", "#D55E00"),
    *("#D9CB3F", "#AA5533", "#88CC66", "#8899FF", "#FFAABB", "#BBCC99"),
)
_SHADES = (0.0, -0.35, 0.45, -0.18, 0.22)  # towards black or white, once the palette is used up

# Each role has its own hue, which no class has, so that a colour keeps one meaning on a page.
ACCENT = "#7A5FD6"  # the model's own figure, in a chart that is not about a class
SCORER_COLOUR, REFINER_COLOUR = ACCENT, "#D135C0"
FOR_COLOUR, AGAINST_COLOUR = "#12909E", "#8C7A1C"  # a signed effect that is not between two named classes
NEUTRAL = "#8A93A3"  # baselines, context and correct predictions
FAINT = "rgba(138, 147, 163, 0.28)"
ERROR_COLOUR = "#E0314B"  # wrong predictions and faults
# After Tol's muted palette, lightened for the dark theme. It is not the classes', to keep the two apart.
TERM_COLOURS = (
    *("#999933", "#CC6677", "#88CCEE", "#228833", "#DDCC77"),
    *("#8877EE", "#44AA99", "#AA4499", "#9933FF", "#DD9977"),
)
# The first model is correct, the second is, neither is, or the node has no label.
COMPARISON_COLOURS = (SCORER_COLOUR, REFINER_COLOUR, ERROR_COLOUR, NEUTRAL)
SEQUENTIAL = [[0.0, "#F2C14E"], [0.5, "#3FA39B"], [1.0, "#4557B5"]]
# These two are translucent, so that they suit both themes and text stays legible on them.
DENSITY = [[0.0, "rgba(122, 95, 214, 0.04)"], [1.0, "rgba(122, 95, 214, 0.55)"]]
DIVERGING = [  # from AGAINST_COLOUR to FOR_COLOUR
    [0.0, "rgba(140, 122, 28, 0.7)"],
    [0.5, "rgba(138, 147, 163, 0.06)"],
    [1.0, "rgba(18, 144, 158, 0.7)"],
]

# Streamlit's template has placeholder colours that only its own pages replace.
_TEMPLATE = {
    "layout": {
        "colorway": [ACCENT, NEUTRAL, *_PALETTE[1:]],
        "margin": {"l": 8, "r": 8, "t": 32, "b": 8},
        "paper_bgcolor": "rgba(0, 0, 0, 0)",
        "plot_bgcolor": "rgba(0, 0, 0, 0)",
        "xaxis": {"automargin": True, "gridcolor": FAINT, "zerolinecolor": NEUTRAL},
        "yaxis": {"automargin": True, "gridcolor": FAINT, "zerolinecolor": NEUTRAL},
    }
}
LEGEND = {"orientation": "h", "x": 0, "y": 1, "yanchor": "bottom", "itemsizing": "constant"}
COMPACT_MARGIN = {"l": 8, "r": 8, "t": 8, "b": 8}  # for a figure without a legend
HIDDEN_AXIS = {"visible": False, "fixedrange": True}
OUTSIDE_LABELS = {"textposition": "outside", "cliponaxis": False}
CONFIG = {"displaylogo": False, "showSendToCloud": False}


def get_class_colours(classes: Sequence[str] | int) -> list[str]:
    """Return a colour for each of `classes`, which are names or a count.

    Names that a catalogue entry has `class_colours` for get those. Otherwise the index decides the colour.
    """
    if not isinstance(classes, int):
        for entry in CATALOGUE.values():
            if entry.class_colours.keys() >= set(classes):
                return [entry.class_colours[name] for name in classes]
    count = classes if isinstance(classes, int) else len(classes)
    return [
        _shade_colour(_PALETTE[index % len(_PALETTE)], _SHADES[index // len(_PALETTE) % len(_SHADES)])
        for index in range(count)
    ]


def escape_text(text: object, limit: int | None = None) -> str:
    """Escape `text` so that Plotly shows it literally, and shorten it to `limit` characters."""
    plain = str(text)
    if limit is not None and len(plain) > limit:
        tail = limit * 2 // 5  # the end often holds a feature's value, or what tells two ids apart
        plain = f"{plain[: limit - tail - 1]}…{plain[len(plain) - tail :]}"
    # "%{" would be filled in by a hover template, and "$" may start TeX.
    return html.escape(plain, quote=False).replace("%{", "&#37;{").replace("$", "&#36;")


def build_figure(traces: Sequence[dict[str, Any]], **layout: Any) -> go.Figure:
    """Build a themed figure from nested dicts, skipping Plotly's validation, which dominates the time."""
    full_layout = {"template": _TEMPLATE, "legend": LEGEND, "margin": _TEMPLATE["layout"]["margin"]} | layout
    return go.Figure({"data": list(traces), "layout": full_layout}, _validate=False)


def build_named_axis(names: Sequence[str], limit: int = 28, **options: Any) -> dict[str, Any]:
    """Return an axis with `names` at 0, 1, 2 and so on. Unlike categories, names may repeat or be numeric."""
    ticks = {"tickvals": list(range(len(names))), "ticktext": [escape_text(name, limit) for name in names]}
    # Plotly hides a label that crosses the figure's edge, as the last one does if it slants to the right.
    ticks_overflow = {"ticklabeloverflow": "allow", "autotickangles": [0, -45, -90]}
    return ticks | ticks_overflow | {"showgrid": False, "zeroline": False, "fixedrange": True} | options


def build_row_axis(names: Sequence[str], limit: int = 28, **options: Any) -> dict[str, Any]:
    """Return a named y axis that lists `names` from the top down."""
    return build_named_axis(names, limit, range=[len(names) - 0.5, -0.5], **options)


def build_axis(title: str, **options: Any) -> dict[str, Any]:
    """Return a titled axis that cannot be zoomed."""
    return {"title": {"text": title}, "fixedrange": True} | options


def build_colour_bar(title: str, **options: Any) -> dict[str, Any]:
    """Return a thin colour scale whose `title` names the unit."""
    return {
        "title": {"text": title, "side": "right"},
        "thickness": 10,
        "outlinewidth": 0,
        "xpad": 4,
    } | options


def build_bars(lengths: Sequence[float], **options: Any) -> dict[str, Any]:
    """Return a trace of horizontal bars at y = 0, 1, 2 and so on."""
    return {"type": "bar", "orientation": "h", "x": lengths, "y": list(range(len(lengths)))} | options


def build_segments(endpoints: np.ndarray, **line: Any) -> dict[str, Any]:
    """Return one trace of line segments. `endpoints` [segments, 2] holds points as complex numbers."""
    path = np.column_stack([endpoints, np.full(len(endpoints), complex(np.nan, np.nan))]).ravel()
    style = {"mode": "lines", "line": line, "hoverinfo": "skip", "showlegend": False}
    return {"type": "scatter", "x": path.real.copy(), "y": path.imag.copy()} | style


def _shade_colour(colour: str, shade: float) -> str:
    target = 255 if shade > 0 else 0
    channels = (round(value + abs(shade) * (target - value)) for value in bytes.fromhex(colour[1:]))
    return "#" + bytes(channels).hex().upper()
