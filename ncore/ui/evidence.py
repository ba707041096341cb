"""The interactive evidence graph beside the waterfall, for Explain and for a row on Predictions."""

from collections.abc import Callable

import numpy as np
import pandas as pd
import streamlit as st

from ncore.analysis import neighbourhood
from ncore.core.explanation import Explanation
from ncore.nodes.run import Run
from ncore.output import wording
from ncore.output.figures.neighbourhood import AGGREGATE, format_legend, plot_evidence_graph
from ncore.ui import edits, widgets
from ncore.ui import explanation as explanation_view
from ncore.ui.text import escape, format_bold
from ncore.ui.waterfall import render_waterfall

_EXPAND, _OPEN, _DROP = "Expand", "Open", "Drop link"


def render_evidence(
    run: Run,
    node: int,
    explanation: Explanation,
    key: str,
    on_open: Callable[[int], None] | None = None,
) -> Explanation:
    """Render both charts with the node's current edit, and return the explanation that they show.

    `on_open` receives a clicked node.
    """
    edit, edited = edits.get_edit(run.graph, node), None
    left, right = st.container(key=f"wrapping_{key}").columns([1.2, 1], gap="medium")
    banner = right.empty()  # above the waterfall, so that the graph does not move between clicks
    if edit:
        outcome, edited = wording.compare_edit(
            edits.get_edited_run(run, edit), node, explanation, format_bold
        )
        banner.info(f"**What if:** {wording.describe_edit(run.graph, edit, escape)}. {outcome}")
    with left:
        _render_graph(run, node, explanation, edited, key, on_open)
    with right:
        render_waterfall(edited or explanation, explanation)
        if edit:
            st.button("Reset", icon=":material/undo:", on_click=edits.reset_edits)
    return edited or explanation


def render_node_explanation(run: Run, node: int, key: str, on_open: Callable[[int], None]) -> None:
    """Render the complete explanation of `node`. `key` must be unique on the page."""
    explanation = run.explain(node)
    reasons = wording.summarize_reasons(explanation, format_bold)
    st.markdown(f"{wording.describe_outcome(run, node, format_bold)} {reasons}")
    explanation_view.render_top_evidence(render_evidence(run, node, explanation, key, on_open))


def build_neighbour_table(run: Run, node: int, explanation: Explanation) -> pd.DataFrame:
    graph, leads = run.graph, neighbourhood.compute_node_leads(run.graph, node, explanation)
    neighbours = neighbourhood.sort_by_strength(graph.neighbours(node), leads)
    classes, is_training = neighbourhood.get_displayed_classes(run, neighbours)
    return pd.DataFrame(
        {
            "Neighbour": graph.ids[neighbours],
            **({} if graph.titles is None else {"Name": graph.titles[neighbours]}),
            "Class": np.array([*graph.classes, ""], object)[classes],
            "Class is": np.select(
                [is_training, classes >= 0], ["a training label", "a prediction"], "not predicted"
            ),
            "Contribution": leads[neighbours],
        }
    )


def _render_graph(
    run: Run,
    node: int,
    explanation: Explanation,
    edited: Explanation | None,
    key: str,
    on_open: Callable[[int], None] | None,
) -> None:
    graph, state = run.graph, st.session_state
    if not graph.degrees[node]:
        st.info("This node has no links.")
        return
    if state.get(f"{key} root") != (graph.digest, node):
        state[f"{key} root"], state[f"{key} expansions"] = (graph.digest, node), {}
    expansions = state[f"{key} expansions"]
    toolbar = st.container(horizontal=True, vertical_alignment="center")
    action = toolbar.segmented_control(
        "Click to",
        [_EXPAND, _OPEN, _DROP] if on_open else [_EXPAND, _DROP],
        default=_EXPAND,
        required=True,
        key=f"{key}_action",
        persist_state="session",
    )

    def on_click(points: list[int]) -> None:
        other = points[0]
        if other == node:
            expansions.clear()
        elif other == AGGREGATE:
            expansions[node] = (expansions.get(node, 0) + 1) % neighbourhood.MAX_PAGES
        elif action == _OPEN and on_open:
            on_open(other)
        elif action == _EXPAND:
            expansions[other] = int(not expansions.pop(other, 0))
        elif other in graph.neighbours(node):
            edits.toggle_edge(graph, node, other)
        else:
            state[f"{key} message"] = f"{format_bold(graph.node_name(other))} is not linked to this node."

    def on_select() -> None:
        other, state[f"{key}_node"] = state[f"{key}_node"], None
        if other is not None:
            on_click([other])

    def render_chart() -> None:
        evidence = neighbourhood.build_evidence_graph(graph, node, explanation, expansions, edited)
        figure = plot_evidence_graph(run, evidence, edits.get_edit(graph, node))
        widgets.render_chart(figure, f"{key}_graph", on_click=on_click, alt="Evidence graph")
        st.html(format_legend(run, evidence))
        # The keyboard equivalent of a click, because Plotly's points take no focus.
        toolbar.selectbox(
            "Node in the evidence graph",
            [*evidence.parents, *[AGGREGATE] * bool(len(evidence.hidden_neighbours))],
            index=None,
            format_func=lambda other: "More neighbours" if other == AGGREGATE else graph.node_name(other),
            placeholder="or choose a node",
            key=f"{key}_node",
            on_change=on_select,
            label_visibility="collapsed",
            width=180,
        )

    # Expanding changes only this chart, so it reruns alone.
    (st.fragment(render_chart) if action == _EXPAND else render_chart)()
    if message := state.pop(f"{key} message", None):
        st.toast(message)
