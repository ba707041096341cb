"""The Find page: a chart on the left selects the nodes that are listed on the right."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import streamlit as st

from ncore.analysis import colouring, slices
from ncore.nodes.run import Run
from ncore.output import wording
from ncore.output.figures.graph_map import graph_map
from ncore.output.figures.slices import plot_class_matrix, plot_group_accuracy
from ncore.output.glossary import DEFINITIONS
from ncore.ui import navigation, refiner_status, search, url_state, widgets
from ncore.ui.matrix import render_matrix
from ncore.ui.selection import Selection
from ncore.ui.text import describe_context_node, escape, format_bold, format_bold_class, format_count

_CLICKED_KEY, _PRESET_KEY, _SCOPE_KEY = "find clicked", "find_ready", "find_scope"
_COLOUR_BY_LIST = "The list"
_COLOUR_NOTES = {
    "Error": "Training nodes are scored with their own label hidden.",
    "Deciding term": "The deciding term adds most to the predicted class's lead.",
}
_MAX_OPTIONS = 500  # a longer list slows the browser


class NodeList(NamedTuple):
    description: str  # Markdown
    nodes: np.ndarray
    focus: int | None = None  # a node that was clicked on the map


# Maps a run and the nodes in scope to a list. Storing the query lets the list update with the refiner.
type NodeQuery = Callable[[Run, np.ndarray], NodeList]


def render_page(selection: Selection) -> None:
    graph = selection.graph
    navigation.open_requested_explanation(graph)
    st.title("Find nodes", anchor=False)
    run = selection.poll_run()
    if run is None:
        return
    summary_slot = st.empty()
    refiner_status.render_provisional_note(selection, run)
    left, right = st.container(key="wrapping_find").columns([1, 1.2], gap="medium")
    with right:
        search.render_node_picker(graph, navigation.request_explanation)
        row = st.container(horizontal=True)  # columns would inherit the outer columns' minimum width
        list_slot, scope_slot = row.container(), row.container(width=170)
        with scope_slot:
            scope, nodes = _select_scope(run)
        with list_slot:
            node_list = _select_list(selection, run, nodes)
        _render_list(run, node_list)
    summary_slot.markdown(_format_summary(run, scope, nodes))

    def set_query(query: NodeQuery) -> None:
        st.session_state[_CLICKED_KEY], st.session_state[_PRESET_KEY] = (graph.digest, query), None

    with (
        left,
        widgets.enter_open_tab(["Map", "Confusion matrix", "Accuracy by group"], "find_tab") as label,
    ):
        if label == "Map":
            _render_map(selection, run, node_list, set_query)
        elif not (graph.labels[nodes] >= 0).any():
            st.info("These nodes have no labels to compare with. Choose others in “Among”.")
        elif label == "Confusion matrix":
            _render_confusion_matrix(run, nodes, set_query)
        else:
            _render_group_accuracy(run, nodes, set_query)


def _select_scope(run: Run) -> tuple[str, np.ndarray]:
    role = slices.get_roles(run)
    # Hide held-out labels, so that manual weights cannot be tuned on them.
    role_names = (
        ("training", "unlabelled") if run.adjustments else ("test", "validation", "training", "unlabelled")
    )
    scopes = {f"{name} nodes": np.flatnonzero(role == slices.ROLES.index(name)) for name in role_names}
    scopes = {name: nodes for name, nodes in scopes.items() if len(nodes)}
    if not run.adjustments:
        scopes["nodes"] = np.flatnonzero(run.graph.targets)
    scope = st.selectbox(
        "Among",
        list(scopes),
        format_func=lambda name: "All nodes" if name == "nodes" else name.capitalize(),
        **url_state.bind_param(_SCOPE_KEY),
    )
    return scope, scopes[scope]


def _format_summary(run: Run, scope: str, nodes: np.ndarray) -> str:
    counts = slices.compute_confusion_matrix(run, nodes)
    if not counts.any():
        return f"**{len(nodes):,} {scope}** are classified."
    scope = f"labelled {scope}" if counts.sum() < len(nodes) else scope
    summary = f"Wrong on **{counts.sum() - counts.trace():,} of {counts.sum():,}** {scope}"
    if (top_error := slices.find_most_frequent_error(counts)) is None:
        return f"{summary}."
    true, predicted = (format_bold_class(run.graph.classes[class_index]) for class_index in top_error)
    return f"{summary}, most often taking {true} for {predicted}."


def _select_list(selection: Selection, run: Run, nodes: np.ndarray) -> NodeList:
    digest, query = st.session_state.get(_CLICKED_KEY, (None, None))
    if digest != run.graph.digest and st.session_state.get(_PRESET_KEY, "") is None:
        st.session_state[_PRESET_KEY] = next(iter(slices.NODE_FILTERS))
    name = st.selectbox(
        "List",
        list(slices.NODE_FILTERS),
        placeholder="What you clicked",
        **url_state.bind_param(_PRESET_KEY),
    )
    if name is None:
        return query(run, nodes)
    preset = slices.NODE_FILTERS[name]
    if preset.find is slices.find_label_errors:
        return NodeList(preset.description + wording.describe_refiner_caveat(run), preset.find(run, nodes))
    if preset.find not in (slices.find_refiner_corrections, slices.find_refiner_regressions):
        return NodeList(preset.description, preset.find(run, nodes))
    if run.gate is None:
        reason = "The sidebar shows its progress." if selection.can_refine else "It needs validation nodes."
        reason = "A scorer adjusted by hand has none." if run.adjustments else reason
        return NodeList(f"No refiner has been trained yet. {reason}", nodes[:0])
    gate_note = (
        "" if run.gate_open else " The gate is closed, so the predictions shown are still the scorer's."
    )
    return NodeList(preset.description + gate_note, preset.find(run, nodes))


def _render_list(run: Run, node_list: NodeList) -> None:
    graph, nodes = run.graph, node_list.nodes
    if node_list.focus is not None and not graph.targets[node_list.focus]:
        st.info(describe_context_node(graph, node_list.focus))
    elif node_list.focus is not None:
        explanation = run.explain(node_list.focus)
        with st.container(border=True):
            st.markdown(wording.describe_outcome(run, node_list.focus, format_bold))
            st.markdown(wording.describe_reasons(explanation, explanation.runner_up, format_bold))
            navigation.render_link("explain", "Explain it in full", node=graph.ids[node_list.focus])
    if not len(nodes):
        st.info(f"Nothing to list. {node_list.description}")
        return
    st.caption(f"**{format_count(len(nodes), 'node')}.** {node_list.description}")
    search.render_node_table(run, nodes, navigation.request_explanation)


def _render_map(
    selection: Selection, run: Run, node_list: NodeList, set_query: Callable[[NodeQuery], None]
) -> None:
    graph, layout = run.graph, selection.poll_layout()
    if layout is None:
        return
    colourings = [name for name in colouring.COLOURINGS if not (run.adjustments and name == "Error")]
    colour_by = st.selectbox(
        "Colour by",
        [*colourings, _COLOUR_BY_LIST],
        format_func=lambda name: f"Colour by {name.lower()}",
        label_visibility="collapsed",
        width=250,
        **url_state.bind_param("find_colour"),
    )
    if colour_by == _COLOUR_BY_LIST:
        colours = colouring.colour_by_selection(node_list.nodes, layout.nodes)
    else:
        colours = colouring.COLOURINGS[colour_by](run, layout.nodes)

    def on_click(points: list[Any]) -> None:
        selected = np.unique(points)
        if len(selected) > 1:
            set_query(partial(list_selected_nodes, selected))
        else:
            url_state.write_params(node=graph.ids[selected[0]])
            listed_nodes = np.append(selected, graph.neighbours(selected[0]))
            set_query(
                lambda *_: NodeList(
                    "The node you clicked, then its neighbours.", listed_nodes, int(selected[0])
                )
            )

    widgets.render_chart(
        graph_map(graph, layout, colours), "find_map", on_click=on_click, zoom=True, alt="Map of the graph"
    )
    note = _COLOUR_NOTES.get(colour_by, "") + wording.describe_refiner_caveat(run) * (colour_by == "Error")
    st.caption(
        " ".join([note, "Click or lasso nodes.", layout.describe_outliers(), layout.describe_sampling(graph)])
    )


def list_selected_nodes(selected: np.ndarray, run: Run, nodes: np.ndarray) -> NodeList:
    """List the nodes in scope, `nodes`, that a box or lasso has `selected`."""
    matches = np.intersect1d(selected, nodes)
    description = "Selected on the map."
    if excluded_count := len(selected) - len(matches):
        description += f" “Among” leaves out {excluded_count:,} more."
    return NodeList(description, slices.sort_errors_first(run, matches))


def _render_keyboard_choice(label: str, names: dict[int, str], on_click: Callable[[list[int]], None]) -> None:
    """Render a select box that acts as a click on a chart's point, because Plotly's points take no focus."""
    key = f"find {label}"

    def on_change() -> None:
        if (choice := st.session_state[key]) is not None:
            st.session_state[key] = None
            on_click([choice])

    placeholder = f"Click a {label.lower()}, or choose one here"
    st.selectbox(
        label,
        names,
        None,
        names.__getitem__,
        key,
        on_change=on_change,
        placeholder=placeholder,
        label_visibility="collapsed",
    )


def _render_confusion_matrix(run: Run, nodes: np.ndarray, set_query: Callable[[NodeQuery], None]) -> None:
    classes, counts = run.graph.classes, slices.compute_confusion_matrix(run, nodes)

    def on_click(cells: list[int]) -> None:
        true, predicted = (escape(classes[class_index]) for class_index in divmod(cells[0], len(classes)))

        def list_cell_nodes(run: Run, nodes: np.ndarray) -> NodeList:
            labelled, cell = slices.assign_confusion_cells(run, nodes)
            cell_nodes = slices.sort_by_confidence(run, labelled[cell == cells[0]])
            return NodeList(f"True class {true}, predicted {predicted}.", cell_nodes)

        set_query(list_cell_nodes)

    cells = np.argsort(-counts.ravel(), kind="stable")[: min(np.count_nonzero(counts), _MAX_OPTIONS)]
    names = {
        cell: f"{classes[cell // len(classes)]}, predicted {classes[cell % len(classes)]} ({count:,})"
        for cell, count in zip(cells.tolist(), counts.flat[cells], strict=True)
    }
    _render_keyboard_choice("Cell", names, on_click)
    figure = plot_class_matrix(counts, classes, "True class", "Predicted")
    render_matrix(figure, "find_confusion", on_click=on_click, alt="Confusion matrix")
    table = slices.label_class_matrix(counts, classes, "True class", "predicted")
    widgets.render_csv_download(lambda: table, "confusion matrix", "Download CSV")


def _render_group_accuracy(run: Run, nodes: np.ndarray, set_query: Callable[[NodeQuery], None]) -> None:
    grouping = st.segmented_control(
        "Group by",
        list(slices.GROUPINGS),
        default="Class",
        required=True,
        **url_state.bind_param("find_group"),
    )
    group_nodes, axis = slices.GROUPINGS[grouping or "Class"]
    table = group_nodes(run, nodes).compute_accuracy(run)

    def on_click(groups: list[int]) -> None:
        description = f"{axis}: {escape(table['Group'][groups[0]])}. Mistakes come first."
        set_query(
            lambda run, nodes: NodeList(
                description, slices.sort_errors_first(run, group_nodes(run, nodes).get_members(groups[0]))
            )
        )

    if grouping == "Commit order":
        st.caption(DEFINITIONS[grouping])
    _render_keyboard_choice("Bar", dict(zip(table.index.tolist(), table["Group"], strict=True)), on_click)
    widgets.render_chart(
        plot_group_accuracy(table, axis, run.graph.classes if grouping == "Class" else ()),
        "find_accuracy",
        on_click=on_click,
        alt="Accuracy by group",
    )
    widgets.render_csv_download(lambda: table, f"accuracy by {grouping}", "Download CSV")
