"""The target graph's most probable missing links, each with its explanation and enclosing subgraph."""

from functools import partial

import pandas as pd
import streamlit as st

from ncore.core.explanation import Explanation
from ncore.links.enclosing import extract_enclosing_subgraph
from ncore.links.model import CORRECTION, LinkModel
from ncore.links.scorer import BASELINE, TERMS
from ncore.links.split import observe_all_edges
from ncore.links.suggestions import suggest
from ncore.output.figures import links as figures
from ncore.ui import explanation as explanation_view
from ncore.ui import polling, search, widgets
from ncore.ui.row_list import render_row_list
from ncore.ui.text import escape, format_bold, format_count
from ncore.ui.views.links.graph_picker import SelectedGraph

_SUGGESTION_COUNT = 100
_TERM_DESCRIPTIONS = {
    BASELINE: "Where every pair starts, before any evidence.",
    **{term: meaning for term, (_, meaning) in TERMS.items()},
    CORRECTION: "What the subgraph network adds where its gate opened. It does not split further.",
}


def render_suggestions(source: SelectedGraph, target: SelectedGraph, model: LinkModel) -> None:
    graph = target.graph
    node = _select_node(target)
    key = "link suggestions", source.graph.digest, graph.digest, node
    polling.supersede_job("link suggestions", key)
    suggestions = polling.poll_job(
        key, lambda progress: suggest(model, graph, _SUGGESTION_COUNT, node, progress), "Ranking pairs"
    )
    if not suggestions:
        return

    def select_row(row: int) -> None:
        st.session_state["links_row"] = key, row

    st.markdown(
        f"The {format_count(len(suggestions.pairs), 'likeliest missing link')}"
        + " (generated data)" * graph.about.generated,
        help=f"From {format_count(suggestions.scored_count, 'nearby pair')}. The score is in log-odds. "
        "Click a row to see why. The download adds every term and the baselines' scores.",
    )
    selection_key, row = st.session_state.get("links_row", (key, 0))
    row = row if selection_key == key else 0
    names = [[graph.node_name(end) for end in pair] for pair in suggestions.pairs.tolist()]
    display_table = pd.DataFrame(names, columns=["Source", "Target"]).join(
        suggestions.table[["score", "reason", "strongest term"]].rename(columns=str.capitalize)
    )
    render_row_list(
        display_table,
        range(len(names)),
        "suggested_links",
        "Suggested links",
        select_row,
        row,
        formats={"Score": "{:.2f}".format},
        max_height="18rem",
    )
    table = suggestions.table.join(suggestions.terms)
    if graph.titles is not None:
        for end, title in enumerate(("source name", "target name")):
            table.insert(2 + end, title, graph.titles[suggestions.pairs[:, end]])
    widgets.render_csv_download(lambda: table, "suggested links", "Download CSV")

    first, second = suggestions.pairs[row].tolist()
    explanation = model.explain(graph, first, second)
    st.subheader(escape(explanation.subject), anchor=False)
    st.markdown(_format_summary(explanation))
    left, right = st.container(key="wrapping_link").columns(2, gap="medium")
    with left:
        explanation_view.render_waterfall(explanation, explanation.runner_up, "link")
        explanation_view.render_term_items(explanation, explanation.runner_up, "link")
    with right:
        subgraph = extract_enclosing_subgraph(graph.derived(observe_all_edges), first, second)
        widgets.render_chart(
            figures.plot_subgraph(graph, subgraph), "links_subgraph", alt="The nodes around the pair"
        )
        if subgraph.size > len(subgraph.nodes):
            st.caption(f"The nearest {len(subgraph.nodes)} of {subgraph.size:,} nodes.")
        with st.expander("What the terms mean"):
            st.markdown("\n".join(f"- **{term}.** {meaning}" for term, meaning in _TERM_DESCRIPTIONS.items()))


def _select_node(target: SelectedGraph) -> int | None:
    """Render the search for one node's links, and return that node, if any."""
    key = f"links node {target.graph.digest}"
    search.render_node_picker(
        target.graph, partial(st.session_state.__setitem__, key), "links_search", "Filter to one node"
    )
    if (node := st.session_state.get(key)) is not None:
        name = escape(target.graph.node_name(node))
        st.button(f"Only {name}", icon=":material/close:", on_click=st.session_state.pop, args=(key,))
    return node


def _format_summary(explanation: Explanation) -> str:
    leads = {
        term.name: term.values[1] - term.values[0] for term in explanation.terms if term.name != BASELINE
    }
    top_terms = [name.lower() for name in sorted(leads, key=lambda name: -leads[name])[:2] if leads[name] > 0]
    verdict = "" if explanation.predicted else " It looks more like an unlinked pair."
    evidence = f", mainly from {' and '.join(map(format_bold, top_terms))}" if top_terms else ""
    return f"A score of {explanation.scores[1] - explanation.scores[0]:.2f}{evidence}.{verdict}"
