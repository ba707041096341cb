"""The waterfall beside the evidence graph, in HTML. Each row opens to its term's definition and top items.

A second Plotly chart would add 30% to the browser's time for showing another node.
"""

from html import escape

import streamlit as st

from ncore.core.explanation import Explanation, Term, compute_lead
from ncore.output.figures.explanation import MIN_VISIBLE_CHANGE, compute_waterfall_rows
from ncore.output.figures.theme import NEUTRAL, get_class_colours
from ncore.output.wording import format_class, format_contribution, format_signed

_ITEMS_PER_TERM = 3


def render_waterfall(explanation: Explanation, before: Explanation | None = None) -> None:
    """Render the terms of `explanation`, with an outline of each one that differs in `before`."""
    winner, rival, colours = (
        explanation.predicted,
        explanation.rival,
        get_class_colours(explanation.classes),
    )
    rows = compute_waterfall_rows(explanation, rival, before)
    ends = [0, *(row.base + value for row in rows for value in (row.value, row.old_value))]
    low, span = min(ends), max(ends) - min(ends) or 1

    def format_bar(base: float, value: float, style: str) -> str:
        left = (min(base, base + value) - low) / span
        return f'<span style="left: {left:.1%}; width: {abs(value) / span:.1%}; {style}"></span>'

    lines = []
    for row in rows:
        colour = colours[winner if row.value >= 0 else rival] if row.term else NEUTRAL
        bars = format_bar(0, 0, f"background: {NEUTRAL}; top: 0; bottom: 0")
        bars += format_bar(row.base, row.value, f"background: {colour}")
        number = f"<strong>{format_signed(row.value)}</strong>"
        if abs(row.value - row.old_value) >= MIN_VISIBLE_CHANGE:
            bars += format_bar(row.base, row.old_value, "border: 1px dashed; top: 12%; bottom: 12%")
            number += f"<small>was {format_signed(row.old_value)}</small>"
        cells = (
            f"<span>{escape(row.name)}</span><span class=number>{number}</span><span class=bars>{bars}</span>"
        )
        if row.term:
            details = _format_details(row.term, winner, rival)
            summary = f'<summary class=row title="{escape(row.term.meaning)}">{cells}</summary>'
            lines.append(f"<details>{summary}{details}</details>")
        else:
            lines.append(f"<div class=row>{cells}</div>")
    rival_name, winner_name = (escape(format_class(explanation.classes[side])) for side in (rival, winner))
    st.html(f"<div class=waterfall>{''.join(lines)}<p>← {rival_name} · score · {winner_name} →</p></div>")


def _format_details(term: Term, winner: int, rival: int) -> str:
    items = [item for item in term.items if item.kind not in ("offset", "others")][:_ITEMS_PER_TERM]
    lines = (
        f"<br><strong>{format_contribution(compute_lead(item, winner, rival), item.is_estimate)}</strong> "
        + escape(item.name)
        for item in items
    )
    return f"<div>{escape(term.meaning)}{''.join(lines)}</div>"
