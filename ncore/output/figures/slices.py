"""Confusion matrices and accuracy by group, with clickable cells and bars."""

from collections.abc import Sequence
from textwrap import wrap

import numpy as np
import pandas as pd
import plotly.graph_objects as go

from ncore.output.figures.theme import (
    ACCENT,
    COMPACT_MARGIN,
    DENSITY,
    FOR_COLOUR,
    build_axis,
    build_colour_bar,
    build_figure,
    build_named_axis,
    build_row_axis,
    escape_text,
    get_class_colours,
)

SELECTION_COLOUR = FOR_COLOUR  # the nodes in the list, on a page that has no signed effect
_MAX_ANNOTATED_CLASSES = 14  # with more classes than this, numbers no longer fit in the cells
_LABEL_LINE_LENGTH = 14  # characters
_AXIS_PIXELS, _CHARACTER_PIXELS, _MIN_CELL_PIXELS = 120, 7, 14


def plot_class_matrix(
    counts: np.ndarray, classes: Sequence[str], rows: str, columns: str, as_fractions: bool = False
) -> go.Figure:
    """Plot `counts`, shaded by each cell's fraction of its row. `customdata` is a cell's flat index.

    `layout.meta["min_width"]` is the width in pixels below which numbers or labels would overlap.
    """
    size, names = len(classes), [escape_text(name, 60) for name in classes]
    fractions = counts / np.maximum(counts.sum(1, keepdims=True), 1)
    row, column = counts.nonzero()
    cells = list(zip(row, column, counts[row, column], fractions[row, column], strict=True))
    shading = {"type": "heatmap", "z": fractions, "zmin": 0, "zmax": 1, "colorscale": DENSITY}
    colour_bar = build_colour_bar(
        "Share of the row", orientation="h", y=1, tickvals=[0, 0.5, 1], tickformat=".0%"
    )
    colour_bar["title"]["side"] = "top"
    shading |= {"xgap": 2, "ygap": 2, "hoverinfo": "skip", "colorbar": colour_bar}
    texts = [f"{fraction:.0%}" if as_fractions else f"{count:,}" for _, _, count, fraction in cells]
    text_length = max(map(len, texts), default=0) if size <= _MAX_ANNOTATED_CLASSES else 0
    labels = [_format_row_label(name, is_wrapped=size <= _MAX_ANNOTATED_CLASSES) for name in classes]
    # A heatmap emits no selection events, so transparent markers are drawn over it.
    targets = {
        "type": "scatter",
        "mode": "markers+text" if size <= _MAX_ANNOTATED_CLASSES else "markers",
        "x": column.tolist(),
        "y": row.tolist(),
        "customdata": (row * size + column).tolist(),
        "marker": {"symbol": "square", "size": max(320 / size, 3), "color": "rgba(0, 0, 0, 0)"},
        "text": texts,
        "selected": {"textfont": {"color": SELECTION_COLOUR}},  # which also keeps the others from fading
        "textfont": {"size": 14 if size <= 4 else 11, "weight": 600},
        "hovertext": [
            f"{rows}: {names[i]}<br>{columns}: {names[j]}<br>{count:,}, or {fraction:.0%} of the row"
            for i, j, count, fraction in cells
        ],
        "hoverinfo": "text",
    }
    return build_figure(
        [shading, targets],
        height=int(max(np.clip(240 + 40 * size, 380, 760), 240 + _MIN_CELL_PIXELS * size)),
        meta={"min_width": _AXIS_PIXELS + size * max(_CHARACTER_PIXELS * text_length + 3, _MIN_CELL_PIXELS)},
        showlegend=False,
        hoverdistance=60,
        margin=COMPACT_MARGIN,
        xaxis=build_named_axis(classes, 18, title={"text": columns}, range=[-0.5, size - 0.5]),
        yaxis=build_row_axis(classes, title={"text": rows}, ticktext=labels),
    )


def _format_row_label(name: str, is_wrapped: bool) -> str:
    """Return `name` on up to two short lines, which leaves a narrow chart's width to its cells."""
    first, *rest = (is_wrapped and wrap(name, _LABEL_LINE_LENGTH, break_long_words=False)) or [name]
    return "<br>".join(escape_text(line, _LABEL_LINE_LENGTH + 2) for line in (first, " ".join(rest)) if line)


def plot_group_accuracy(groups: pd.DataFrame, axis: str, classes: Sequence[str] = ()) -> go.Figure:
    """Plot the result of `NodeGroups.compute_accuracy`. A bar's `customdata` is its group's index.

    If the groups are classes, `classes` names all of them, and each bar gets its class's colour.
    """
    colours = get_class_colours(classes)
    rows = list(range(len(groups)))
    bars = {"type": "bar", "orientation": "h", "y": rows, "width": 0.7, "customdata": groups.index.tolist()}
    bars |= {"hoverinfo": "text", "unselected": {"marker": {"opacity": 0.45}}}
    bars["hovertext"] = [
        f"{escape_text(row.Group, 60)}: {row.Right:,} of {row.Nodes:,} right" for row in groups.itertuples()
    ]
    correct_bars = bars | {
        "x": groups["Accuracy"].tolist(),
        "marker": {"color": [colours[group] for group in groups.index] if classes else ACCENT},
    }
    # The remainder of each bar is drawn too, so that a group with 0% accuracy is clickable.
    remainder_bars = bars | {
        "x": (100 - groups["Accuracy"]).tolist(),
        "marker": {"color": "rgba(138, 147, 163, 0.16)"},
        "text": [f"{row.Accuracy:.0f}% of {row.Nodes:,}" for row in groups.itertuples()],
        "textposition": "outside",
        "constraintext": "none",
        "cliponaxis": False,
    }
    return build_figure(
        [correct_bars, remainder_bars],
        height=90 + len(rows) * (40 if len(rows) < 12 else 22),
        barmode="stack",
        showlegend=False,
        margin={"l": 8, "r": 100, "t": 8, "b": 8},
        xaxis=build_axis("Accuracy", range=[0, 100], ticksuffix="%"),
        yaxis=build_row_axis(groups["Group"].tolist(), title={"text": axis}),
    )
