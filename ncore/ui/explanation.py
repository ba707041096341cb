"""Rendering of a node or link explanation: a summary, the waterfall chart, and each term's items."""

import html
from collections.abc import Callable

import pandas as pd
import streamlit as st

from ncore.core.attributions import REMAINDER, TYPICAL, ItemKind
from ncore.core.explanation import Explanation, Item, Term, compute_lead
from ncore.output import wording
from ncore.output.figures.explanation import item_bars, waterfall
from ncore.output.figures.theme import get_class_colours
from ncore.ui import widgets
from ncore.ui.text import escape

_EVIDENCE_LISTS: dict[str, tuple[set[ItemKind], int]] = {
    "Top features": ({"feature", "statistic", "combination"}, 5),
    "Similar training rows": ({"example"}, 3),
    "Top nodes": ({"node"}, 5),
    "Among neighbours": ({"neighbours' feature"}, 3),
}


def render_waterfall(explanation: Explanation, rival: int, key: str) -> None:
    """Render the waterfall chart. A click on a bar selects its term for `render_term_items`."""

    def open_term(rows: list[int]) -> None:
        if rows[0] < len(explanation.terms):
            st.session_state[f"{key}_term"] = explanation.terms[rows[0]].name

    widgets.render_chart(
        waterfall(explanation, rival), f"{key}_waterfall", on_click=open_term, alt="Waterfall of the terms"
    )


def render_terms(explanation: Explanation, key: str, on_node: Callable[[int], None]) -> None:
    """Render the waterfall chart beside the items of the term that is selected in it."""
    left, right = st.container(key="wrapping_terms").columns([1, 1.2], gap="medium")
    with left:
        render_waterfall(explanation, explanation.rival, key)
        st.caption(" ".join(["Click a bar.", *map(escape, explanation.notes)]))
    with right:
        render_term_items(explanation, explanation.rival, key, on_node)


def render_term_items(
    explanation: Explanation, rival: int, key: str, on_node: Callable[[int], None] | None = None
) -> None:
    """Render the items of the selected term. A click on a node item calls `on_node` with the node's index."""
    term = _select_term(explanation, rival, key)
    term_items = term.items
    if term.by_feature:
        breakdown = st.segmented_control(
            "Split",
            ["By node", "By feature"],
            default="By node",
            required=True,
            key=f"{key}_way",
            label_visibility="collapsed",
        )
        term_items = term.by_feature if breakdown == "By feature" else term_items
    if not term_items:
        st.caption("This term has no items here.")
        return
    winner = explanation.predicted
    ranked = sorted(term_items, key=lambda item: (item.kind == "others", -compute_lead(item, winner, rival)))

    def open_node(rows: list[int]) -> None:
        item = ranked[rows[0]]
        if on_node and item.kind == "node" and item.index is not None:
            on_node(item.index)
        elif on_node and item.nodes:
            on_node(item.nodes[0])

    widgets.render_chart(
        item_bars(explanation, ranked, rival), f"{key}_items", on_click=open_node, alt="Items of the term"
    )
    offsets = {item.name for item in term_items if item.kind == "offset"}
    offset = " “Typical node” is what an average node would score." * (TYPICAL in offsets)
    remainder = " “Remainder” is the part that could not be traced." * (REMAINDER in offsets)
    estimates = f" {wording.ESTIMATE_NOTE}" * any(item.is_estimate for item in term_items)
    st.caption(term.meaning + offset + remainder + estimates)


def render_top_evidence(explanation: Explanation) -> None:
    """Render the top features and nodes, as HTML because a second chart would double the rendering time."""
    winner, rival, colours = (
        explanation.predicted,
        explanation.rival,
        get_class_colours(explanation.classes),
    )
    lists = {
        title: wording.select_top_evidence(explanation, kinds, max_count)
        for title, (kinds, max_count) in _EVIDENCE_LISTS.items()
    }
    magnitudes = [
        abs(compute_lead(item, winner, rival)) for top_items in lists.values() for item in top_items
    ]
    if not any(magnitudes):
        st.caption("No feature or other node speaks for either class.")
        return

    def format_row(item: Item) -> str:
        contribution, name = compute_lead(item, winner, rival), html.escape(item.name)
        text = name.removesuffix(" among neighbours") if item.kind == "neighbours' feature" else name
        term_names = html.escape(", ".join(item.terms))
        colour = colours[winner if contribution >= 0 else rival]
        bar_style = f"width: {abs(contribution) / max(magnitudes):.0%}; background: {colour}"
        return (
            f'<tr><td title="{name}, through {term_names}">{text}</td>'
            f"<td align=right>{wording.format_contribution(contribution, item.is_estimate)}</td>"
            f'<td><div style="{bar_style}"></div></td></tr>'
        )

    table_start = "<table class=evidence><col><col width=76><col width=16%>"
    tables = "".join(
        f"<div><strong>{title}</strong>{table_start}{''.join(map(format_row, top_items))}</table></div>"
        for title, top_items in lists.items()
        if top_items
    )
    has_estimates = any(item.is_estimate for top_items in lists.values() for item in top_items)
    st.html(
        f"<div class=evidence-lists>{tables}</div>"
        + f"<small>{wording.ESTIMATE_NOTE}</small>" * has_estimates
    )


def build_item_table(explanation: Explanation) -> pd.DataFrame:
    """Return one row per item and one score column per class. Each column sums to that class's score."""
    term_items = [(term, item) for term in explanation.terms for item in term.items or (term,)]
    columns = ["Term", "Item", *(f"Score for {name}" for name in explanation.classes)]
    return pd.DataFrame([[term.name, item.name, *item.values] for term, item in term_items], columns=columns)


def _select_term(explanation: Explanation, rival: int, key: str) -> Term:
    terms_by_name = {term.name: term for term in explanation.terms}
    splittable = [term for term in explanation.terms if len(term.items) > 1] or explanation.terms
    default_term = max(splittable, key=lambda term: compute_lead(term, explanation.predicted, rival))
    name = st.selectbox(
        "Term",
        list(terms_by_name),
        index=None,
        placeholder=f"{default_term.name} (or choose another term)",
        key=f"{key}_term",
        label_visibility="collapsed",
    )
    return terms_by_name.get(name or "", default_term)
