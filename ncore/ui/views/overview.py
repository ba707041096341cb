"""The Overview page: the map, the result on the selected split, and graph statistics."""

import numpy as np
import streamlit as st

from ncore.analysis import colouring
from ncore.core import homophily
from ncore.core.graph import Graph
from ncore.core.metrics import METRICS
from ncore.io.report import format_sizes
from ncore.nodes.run import Run
from ncore.output import wording
from ncore.output.figures.graph_map import graph_map
from ncore.output.figures.homophily import class_sizes
from ncore.output.figures.model import plot_ranked_bars
from ncore.output.figures.theme import NEUTRAL, REFINER_COLOUR, SCORER_COLOUR
from ncore.output.glossary import format_definitions
from ncore.ui import navigation, picker, refiner_status, widgets
from ncore.ui.selection import Selection
from ncore.ui.text import escape, format_count


def render_page(selection: Selection) -> None:
    graph = selection.graph
    navigation.open_requested_explanation(graph)
    st.title(escape(picker.get_graph_title(selection.name, graph)), anchor=False)
    badge = ":orange-badge[Generated data] " if graph.about.generated else ""
    st.markdown(badge + escape(graph.about.description))
    map_slot, result_slot = st.container(key="wrapping_overview").columns([1.7, 1], gap="medium")
    with st.container(border=True):
        _render_graph_summary(graph)
    with result_slot:
        context = "of the saved model" if selection.model else f"on split {selection.split}"
        st.subheader(f"The result {context}", anchor=False)
        if run := selection.poll_run():
            (_render_saved_model_result if selection.model else _render_result)(run)
    with st.container(horizontal=True, gap="medium"):
        navigation.render_link("explain", "Explain a node")
        navigation.render_link("find", "Find mistakes")
        navigation.render_link("import_graph", "Import data")
    if graph.about.credit:
        st.caption(f"Source: {escape(graph.about.credit)}.")
    with map_slot:  # last, so that the rest does not wait for the layout
        _render_map(selection, run)


def _render_map(selection: Selection, run: Run | None) -> None:
    graph, layout = selection.graph, selection.poll_layout()
    if layout is None:
        return
    colours = colouring.Colouring("class", graph.labels[layout.nodes], graph.classes)
    errors, note = None, "True classes."
    if run and selection.model:
        colours, note = colouring.colour_by_prediction(run, layout.nodes), "Predicted classes."
    elif run:
        subset = _select_subset(run)
        nodes = getattr(run.split, subset)
        errors = nodes[run.predictions[nodes] != graph.labels[nodes]]
    widgets.render_chart(
        graph_map(graph, layout, colours, errors),
        "overview_map",
        on_click=lambda points: navigation.request_explanation(points[0]),
        zoom=True,
        alt="Map of the graph, coloured by class",
    )
    st.caption(f"{note} Click a node. {layout.describe_outliers()} {layout.describe_sampling(graph)}")


def _select_subset(run: Run) -> str:
    """Return the subset to report. An adjusted run hides test scores, so that it cannot be tuned on them."""
    return "test" if len(run.split.test) and not run.adjustments else "train"


def _render_graph_summary(graph: Graph) -> None:
    left, right = st.container(key="wrapping_summary").columns(2, gap="large", vertical_alignment="center")
    with left:
        _render_statistics(graph)
    with right:
        widgets.render_chart(class_sizes(graph), alt="Labelled nodes in each class")


def _render_statistics(graph: Graph) -> None:
    sizes = {"node": graph.num_nodes, "edge": graph.num_edges, "feature": len(graph.features)}
    texts = [format_count(count, noun) for noun, count in sizes.items()]
    st.markdown(" · ".join([*texts, format_count(len(graph.classes), "class", "classes")]))
    kind, colon, rest = homophily.describe_graph_homophily(graph, brief=True).partition(":")
    st.markdown(f"**{kind}**: {escape(rest)}" if colon else kind)
    for title, counts in (("Kinds of node", graph.kind_sizes), ("Relations", graph.relation_sizes)):
        if len(counts) > 1:
            st.caption(f"{title}: {escape(format_sizes(counts))}")


def _render_result(run: Run) -> None:
    split, metric = run.split, METRICS[run.settings.metric]
    subset = _select_subset(run)
    nodes = getattr(split, subset)
    correct_count = np.count_nonzero(run.predictions[nodes] == run.graph.labels[nodes])
    st.metric(
        f"{metric} {'on test' if subset == 'test' else 'in cross-validation'}",
        _format_score(run.score(subset)),
        help=f"From {format_count(len(split.train), 'training label')}. A node's own label is hidden while "
        "it is scored. The majority guess is the commonest training class.\n\n"
        + format_definitions("Scorer", "Refiner", "Gate"),
    )
    st.markdown(
        f"Right on **{correct_count:,} of {len(nodes):,}** {'test' if subset == 'test' else 'training'} "
        f"nodes.{wording.describe_refiner_caveat(run) * (subset == 'train')}"
    )
    scores = {
        "Majority guess": run.score_majority_baseline(subset),
        f"{run.settings.scorer.capitalize()} scorer": run.score(subset, "scorer"),
    }
    if run.gate and subset == "test":
        scores["With refiner"] = run.score(subset, "refiner")
    bars = plot_ranked_bars(list(scores), list(scores.values()), "{:.1f}%")
    bars.update_traces(marker_color=[NEUTRAL, SCORER_COLOUR, REFINER_COLOUR][: len(scores)])
    widgets.render_chart(bars.update_xaxes(range=[0, 130]), "overview_scores", alt=f"{metric} of each model")
    if run.gate:
        refiner_status.render_gate_badge(run.gate)
    elif not len(split.val):
        st.markdown("No refiner: this split has no validation nodes.")
    elif not run.adjustments:
        st.caption("This is the scorer alone, until the gate decides.")


def _render_saved_model_result(run: Run) -> None:
    graph, model = run.graph, run.model
    unlabelled = format_count(int(np.sum(graph.targets & (graph.labels < 0))), "unlabelled node")
    st.markdown(
        f"The {run.settings.scorer} scorer was trained on {format_count(model.class_counts.sum(), 'label')}. "
        f"Here it classes **{unlabelled}**, with {format_count(len(run.split.train), 'known label')} "
        "as evidence."
    )
    if run.gate:
        refiner_status.render_gate_badge(run.gate)
    navigation.render_link("predictions", "See the predictions")


def _format_score(score: float) -> str:
    return "undefined" if np.isnan(score) else f"{score:.1f}%"
