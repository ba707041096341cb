"""The Homophily page: measures of how often linked nodes have the same class."""

from collections.abc import Sequence

import pandas as pd
import streamlit as st

from ncore.analysis.slices import compute_homophily_histogram, label_class_matrix
from ncore.core import homophily
from ncore.core.graph import Graph
from ncore.output.figures.homophily import (
    format_measure,
    mixing,
    plot_homophily_histogram,
    plot_homophily_scales,
)
from ncore.ui import widgets
from ncore.ui.matrix import render_matrix
from ncore.ui.selection import Selection
from ncore.ui.text import escape

_HELP = (
    "Homophily is the tendency of linked nodes to share a class; its opposite is heterophily. "
    "This page uses all the labels. The models see only training labels."
)
_RELATIONS_HELP = (
    "Where a relation leads to nodes without labels, two labelled nodes are a pair if they share one. "
    "Adjusted homophily is 0 for random wiring and 1 for perfect agreement."
)


def render_page(selection: Selection) -> None:
    graph = selection.graph
    values = graph.derived(homophily.compute_homophily)
    st.title("Homophily", anchor=False, help=_HELP)
    widgets.render_warnings(graph.provenance.warnings)
    with st.container(horizontal=True, vertical_alignment="center", gap="medium"):
        if values["adjusted"] is not None:
            headline = homophily.MEASURES["adjusted"]
            value = format_measure(values["adjusted"])
            st.metric(headline.title, value, help=headline.sentence, width="content")
        st.markdown(escape(homophily.describe_graph_homophily(graph)))
    if values["edge"] is not None:
        _render_charts(graph, values)
    if mixings := graph.derived(homophily.compute_relation_mixing):
        _render_relations(graph, mixings)


def _render_charts(graph: Graph, values: dict[str, float | None]) -> None:
    rows = [(measure.title, values[key], measure.sentence) for key, measure in homophily.MEASURES.items()]
    left, right = st.container(key="wrapping_homophily").columns(2, gap="large")
    with left:
        definitions = "\n\n".join(f"**{title}.** {sentence}" for title, _, sentence in rows)
        st.subheader("Six measures", anchor=False, help=definitions)
        widgets.render_chart(plot_homophily_scales(values), "homophily_scales", alt="Six homophily measures")
        widgets.render_csv_download(
            lambda: pd.DataFrame(rows, columns=["Measure", "Value", "Meaning"]), "homophily", "Download CSV"
        )
    with right:
        st.subheader("Who links to whom", anchor=False, help="A strong diagonal is homophily.")
        render_matrix(mixing(graph), "mixing", alt="Class mixing matrix")
        widgets.render_csv_download(lambda: _build_mixing_table(graph), "mixing matrix", "Download CSV")
    st.subheader("Node by node", anchor=False, help="Nodes on the left are surrounded by other classes.")
    widgets.render_chart(plot_homophily_histogram(graph), alt="Histogram of local homophily")
    widgets.render_csv_download(lambda: _build_histogram_table(graph), "homophily by node", "Download CSV")


def _render_relations(graph: Graph, mixings: Sequence[homophily.ClassMixing]) -> None:
    st.subheader("Relation by relation", anchor=False, help=_RELATIONS_HELP)
    left, right = st.container(key="wrapping_relations").columns([3, 2], gap="large")
    with left:
        rows = [
            (relation.title, relation.pair_count, relation.measures["edge"], relation.measures["adjusted"])
            for relation in mixings
        ]
        table = pd.DataFrame(rows, columns=["Relation", "Labelled pairs", "Same class", "Adjusted homophily"])
        formats = {"Labelled pairs": "localized", "Same class": "percent", "Adjusted homophily": "%.3f"}
        columns = {
            name: st.column_config.NumberColumn(format=number_format)
            for name, number_format in formats.items()
        }
        widgets.render_table(table, "homophily by relation", column_config=columns, placeholder="undefined")
    if counts := {relation.title: relation.counts for relation in mixings if relation.pair_count}:
        with right:
            title = st.selectbox("Who pairs with whom in", list(counts))
            render_matrix(mixing(graph, counts[title]), "relation_mixing", alt="Class mixing of the relation")


def _build_mixing_table(graph: Graph) -> pd.DataFrame:
    return label_class_matrix(
        graph.derived(homophily.compute_mixing_matrix), graph.classes, "Node's class", "to"
    )


def _build_histogram_table(graph: Graph) -> pd.DataFrame:
    counts = compute_homophily_histogram(graph)
    width = 100 // counts.shape[1]
    frame = pd.DataFrame(counts, columns=[f"{low}–{low + width}%" for low in range(0, 100, width)])
    frame.insert(0, "Class", graph.classes)
    return frame
