"""Explanation plots: the predicted class against a rival.

A bar has the colour of the class that it favours.
"""

from collections.abc import Sequence
from itertools import zip_longest
from textwrap import wrap
from typing import Any, NamedTuple

import numpy as np
import plotly.graph_objects as go

from ncore.core.explanation import Explanation, Item, Term, compute_lead
from ncore.output.figures.theme import (
    NEUTRAL,
    build_bars,
    build_figure,
    build_row_axis,
    escape_text,
    get_class_colours,
)
from ncore.output.wording import format_class, format_contribution, format_signed

MIN_VISIBLE_CHANGE = 0.005  # contributions are shown with two decimals
_LINE_PIXELS, _CHARACTER_PIXELS, _LINE_LENGTH, _MAX_LINES = 16, 5.6, 28, 6
# Otherwise Plotly measures every label to decide whether to rotate or hide it.
_FIXED_TICKS = {"fixedrange": True, "tickangle": 0, "ticklabeloverflow": "allow"}


class WaterfallRow(NamedTuple):
    name: str
    term: Term | None  # None for a row that is not a single term
    base: float
    value: float
    old_value: float  # before an edit


def waterfall(explanation: Explanation, rival: int | None = None) -> go.Figure:
    """Plot how the terms sum to the predicted class's margin over a rival class.

    Parameters
    ----------
    explanation : Explanation
        The result of `Run.explain` or `LinkModel.explain`.
    rival : int, optional
        The index of the class to compare with. The default is the runner-up.

    Returns
    -------
    plotly.graph_objects.Figure
        A bar's `customdata` is its term's index. Terms that contribute exactly 0 share one row.

    Examples
    --------
    >>> import ncore
    >>> explanation = ncore.fit(ncore.load("karate"), refine=False).explain(1)
    >>> waterfall(explanation).data[0].x[-1] > 0  # the total margin
    True
    """
    return _plot_waterfall(explanation, explanation.runner_up if rival is None else rival)


def plot_what_if(before: Explanation, after: Explanation) -> go.Figure:
    """Plot the waterfall of `after`, with an outline of each bar of `before`. Both use `after`'s classes."""
    return _plot_waterfall(after, after.rival, before)


def compute_waterfall_rows(
    explanation: Explanation, rival: int, before: Explanation | None = None
) -> list[WaterfallRow]:
    """Return a row per term, then the total. Terms that contribute exactly 0 share one row."""
    winner, rows, level = explanation.predicted, [], 0.0
    old_values = {term.name: compute_lead(term, winner, rival) for term in (before or explanation).terms}
    for term in explanation.terms:
        rows.append(
            WaterfallRow(
                term.name, term, level, compute_lead(term, winner, rival), old_values.get(term.name, 0)
            )
        )
        level += rows[-1].value
    nonzero_rows = [row for row in rows if row.value or row.old_value]
    if (zero_count := len(rows) - len(nonzero_rows)) > 1:
        rows = [*nonzero_rows, WaterfallRow(f"{zero_count} other terms", None, level, 0, 0)]
    return [*rows, WaterfallRow("Total lead", None, 0, level, sum(old_values.values()))]


def _plot_waterfall(explanation: Explanation, rival: int, before: Explanation | None = None) -> go.Figure:
    names, terms, bases, values, old_values = map(
        list, zip(*compute_waterfall_rows(explanation, rival, before), strict=True)
    )
    indices = [explanation.terms.index(term) if term else len(explanation.terms) for term in terms]
    bars = _build_margin_bars(explanation, rival, names, values)
    bars |= {"customdata": [[index] for index in indices], "base": bases}
    bars["marker"]["color"][-1] = NEUTRAL
    for row, term in enumerate(terms):
        bars["hovertext"][row] += "".join(
            f"<br>{escape_text(line)}" for line in wrap(term.meaning if term else "", 40)
        )
    levels = np.add(bases, values)[:-1].tolist()
    connectors = {
        "type": "scatter",
        "mode": "lines",
        "x": [x for level in levels for x in (level, level, None)],
        "y": [y for row in range(len(levels)) for y in (row + 0.3, row + 0.7, None)],
        "line": {"color": NEUTRAL, "width": 1},
        "hoverinfo": "skip",
    }
    traces, layout = [bars, connectors], _build_layout(explanation, rival, names, values)
    if before:
        outline = {"color": "rgba(0, 0, 0, 0)", "line": {"color": NEUTRAL, "width": 1}}
        traces.append(build_bars(old_values, base=bases, width=0.8, marker=outline, hoverinfo="skip"))
        for index in np.flatnonzero(np.abs(np.subtract(values, old_values)) >= MIN_VISIBLE_CHANGE):
            layout["yaxis"]["ticktext"][index] += f"<br>was {format_signed(old_values[index])} "
    return build_figure(traces, barmode="overlay", **layout)


def item_bars(explanation: Explanation, items: Sequence[Item], rival: int) -> go.Figure:
    """Plot each item's contribution to the predicted class's margin over a rival class.

    Parameters
    ----------
    explanation : Explanation
        The explanation that `items` come from.
    items : sequence of Item
        One or more items, such as a slice of `explanation.evidence`.
    rival : int
        The index of the class to compare with.

    Returns
    -------
    plotly.graph_objects.Figure
        A bar's `customdata` is its index in `items`.

    Examples
    --------
    >>> import ncore
    >>> explanation = ncore.fit(ncore.load("karate"), refine=False).explain(1)
    >>> len(item_bars(explanation, explanation.evidence[:3], explanation.rival).data[0].x)
    3
    """
    margins = [item.values[explanation.predicted] - item.values[rival] for item in items]
    names, estimates = [item.name for item in items], [item.is_estimate for item in items]
    return build_figure(
        [_build_margin_bars(explanation, rival, names, margins)],
        **_build_layout(explanation, rival, names, margins, estimates),
    )


def _build_margin_bars(
    explanation: Explanation, rival: int, names: Sequence[str], margins: Sequence[Any]
) -> dict[str, Any]:
    colours = get_class_colours(explanation.classes)
    favoured = [explanation.predicted if margin >= 0 else rival for margin in margins]
    return build_bars(
        [float(margin) for margin in margins],
        width=0.6,
        marker={"color": [colours[side] for side in favoured]},
        customdata=[[row] for row in range(len(names))],
        hovertext=[
            f"{escape_text(name, 120)}: {abs(margin):.3f} for "
            f"{escape_text(format_class(explanation.classes[side]), 60)}"
            for name, margin, side in zip(names, margins, favoured, strict=True)
        ],
        hoverinfo="text",
        unselected={"marker": {"opacity": 1}},
    )


def _build_layout(
    explanation: Explanation,
    rival: int,
    names: Sequence[str],
    values: Sequence[float],
    estimates: Sequence[bool] = (),
) -> dict[str, Any]:
    """Return a layout with `values` in the tick labels, where they cannot overlap the bars at any width."""
    rival_name, winner_name = (
        escape_text(format_class(explanation.classes[side]), 22) for side in (rival, explanation.predicted)
    )
    labels = [wrap(name, _LINE_LENGTH, max_lines=_MAX_LINES, placeholder="…") or [""] for name in names]
    numbers = [format_contribution(value, bool(flag)) for value, flag in zip_longest(values, estimates)]
    # Plotly draws the chart twice if it has to widen the margin itself.
    label_length = max(len(line) for lines in labels for line in lines) + max(map(len, numbers)) + 3
    rows = build_row_axis(names)
    rows["ticktext"] = [
        f"{'<br>'.join(map(escape_text, lines))}   <b>{number}</b> "
        for lines, number in zip(labels, numbers, strict=True)
    ]
    direction_note = {
        "text": f"← {rival_name} · score · {winner_name} →",
        "showarrow": False,
        "yshift": -24,
    }
    direction_note |= {"xref": "paper", "x": 1, "xanchor": "right", "yref": "paper", "y": 0, "yanchor": "top"}
    return {
        "height": 60 + (4 + _LINE_PIXELS * max(2, *map(len, labels))) * len(names),
        "showlegend": False,
        "margin": {"l": round(_CHARACTER_PIXELS * label_length), "r": 8, "t": 8, "b": 52},
        "annotations": [direction_note],
        "xaxis": {"zeroline": True, "zerolinecolor": NEUTRAL, "automargin": False, "nticks": 4}
        | _FIXED_TICKS,
        "yaxis": rows | _FIXED_TICKS,
    }
