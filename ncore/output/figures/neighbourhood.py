"""The evidence graph: a radial tree whose link widths and colours show each node's signed contribution."""

import html
from collections import defaultdict
from textwrap import wrap
from typing import Any

import numpy as np
import plotly.graph_objects as go

from ncore.analysis.neighbourhood import EvidenceGraph, get_displayed_classes
from ncore.core.edit import Edit
from ncore.core.graph import Graph
from ncore.nodes.run import Run
from ncore.output.figures.theme import (
    FAINT,
    HIDDEN_AXIS,
    NEUTRAL,
    build_figure,
    build_segments,
    escape_text,
    get_class_colours,
)
from ncore.output.wording import format_class, format_contribution

AGGREGATE = -1  # the `customdata` of the point that stands for all nodes that are not drawn
_MAX_LINK_WIDTH = 11  # pixels
_MAX_LABEL_COUNT = 25  # the weaker nodes of a larger graph are named only on hover; a judgement call
# Plotly's symbol and a matching character, for each node kind.
_KIND_SYMBOLS = (("circle", "●"), ("square", "■"), ("diamond", "◆"), ("triangle-up", "▲"), ("pentagon", "⬟"))


def plot_evidence_graph(run: Run, evidence: EvidenceGraph, edit: Edit | None = None) -> go.Figure:
    """Plot `evidence` with the dropped edges and assumed labels of `edit`.

    A point's `customdata` is its node's index, or `AGGREGATE`.
    """
    graph, root = run.graph, evidence.node
    edit = edit or Edit(root)
    parents, leads = dict(evidence.parents), {node: evidence.leads[node] for node in evidence.parents}
    if len(evidence.hidden_neighbours) or evidence.hidden_distant_count:
        parents[AGGREGATE], leads[AGGREGATE] = root, evidence.hidden_lead
    points = _compute_layout(graph, root, parents)
    colours = [*get_class_colours(graph.classes), NEUTRAL]  # class -1 indexes the last entry
    sides = {node: evidence.winner if lead >= 0 else evidence.rival for node, lead in leads.items()}
    nodes = np.array([root, *evidence.parents])
    links = graph.adjacency[nodes][:, nodes].toarray() != 0
    positions = np.array([points[node] for node in nodes])

    segments, max_lead = defaultdict(list), max(map(abs, leads.values()), default=0) or 1
    for node, parent in parents.items():
        is_linked = len(evidence.hidden_neighbours) if node == AGGREGATE else node in graph.neighbours(parent)
        is_dropped = parent == root and node in edit.drop_edges
        width = 1 + round(2 * (_MAX_LINK_WIDTH - 1) * abs(leads[node]) / max_lead) / 2
        colour = colours[sides[node] if leads[node] and not is_dropped else -1]
        dash = "solid" if is_linked and not is_dropped else "3px,4px"
        segments[colour, 1 if is_dropped else width, dash].append((points[parent], points[node]))
    links[0] = False  # the root's links are coloured
    traces = [
        build_segments(positions[np.argwhere(np.triu(links))], color=FAINT, width=0.7),
        *(
            build_segments(np.array(endpoints), color=colour, width=width, dash=dash)
            for (colour, width, dash), endpoints in segments.items()
        ),
        *([_build_arrows(graph, evidence, points)] if graph.directed else []),
    ]

    classes, is_known = get_displayed_classes(run, nodes)
    classes[0], is_known[0] = evidence.winner, False
    labelled = sorted(leads, key=lambda node: -abs(leads[node]))[:_MAX_LABEL_COUNT]
    markers = []
    for node, label, known in zip(nodes.tolist(), classes.tolist(), is_known.tolist(), strict=True):
        status = "assumed" if node in edit.labels else "labelled" if known else "predicted"
        label = edit.labels.get(node, label)
        hover = [graph.node_name(node), f"{status} {graph.classes[label]}" if label >= 0 else "not predicted"]
        text = _format_name(graph, node)
        if node != root:
            relations = graph.list_relations_between(parents[node], node) if len(graph.relations) > 1 else ()
            hover += [*relations, _describe_lead(graph, leads[node], sides[node])]
            if relations:
                names = ", ".join(name.rpartition(" (")[0] or name for name in relations)
                text.append(f'<span style="font-size:9px">via {escape_text(names, 14)}</span>')
            text.append(
                f"<b>{'dropped' if node in edit.drop_edges else _format_lead(leads[node], evidence)}</b>"
            )
        kind = 0 if graph.kind_indices is None else graph.kind_indices[node] % len(_KIND_SYMBOLS)
        fill = "white" if status == "predicted" and label >= 0 else colours[label]
        text = text if node in labelled else []
        markers.append(
            (node, _KIND_SYMBOLS[kind][0], 30 if node == root else 16, fill, colours[label], text, hover)
        )
    if AGGREGATE in parents:
        counts = {
            "more linked": len(evidence.hidden_neighbours),
            "further out": evidence.hidden_distant_count,
        }
        text = [f"{count:,} {noun}" for noun, count in counts.items() if count]
        hover = [" and ".join(text), _describe_lead(graph, leads[AGGREGATE], sides[AGGREGATE])]
        text.append(f"<b>{_format_lead(leads[AGGREGATE], evidence)}</b>")
        markers.append((AGGREGATE, "hexagon", 24, "#DDE1E8", NEUTRAL, text, hover))
    root_label = {"x": 0, "y": 0, "yshift": -17, "yanchor": "top", "showarrow": False, "borderpad": 2}
    root_label |= {"text": "<br>".join(_format_name(graph, root)), "font": {"size": 11, "color": "#1F2633"}}
    return build_figure(
        [*traces, _build_node_trace(markers, points)],
        height=380 if len(parents) <= 15 else 520,
        showlegend=False,
        # Streamlit's values for a clickable chart. It draws the chart again if it has to set them.
        clickmode="event+select",
        hovermode="closest",
        dragmode="pan",
        annotations=[root_label | {"bgcolor": "white", "bordercolor": colours[evidence.winner]}],
        margin={"l": 40, "r": 40, "t": 52, "b": 52},
        xaxis=HIDDEN_AXIS | {"range": [-1.02, 1.02], "automargin": False},
        yaxis=HIDDEN_AXIS | {"range": [-1.02, 1.02], "automargin": False},
    )


def format_legend(run: Run, evidence: EvidenceGraph) -> str:
    """Return the legend as HTML, which wraps at any width."""
    graph, nodes = run.graph, np.array([evidence.node, *evidence.parents])
    colours, classes = get_class_colours(graph.classes), get_displayed_classes(run, nodes[1:])[0]
    sides = evidence.winner, evidence.rival
    entries = [("━━", colours[side], f"for {format_class(graph.classes[side])}") for side in sides]
    entries += [("●", colours[label], graph.classes[label]) for label in sorted({*classes} - {*sides, -1})]
    entries += [("●", NEUTRAL, "known label"), ("○", NEUTRAL, "predicted"), ("┅", NEUTRAL, "indirect")]
    entries += [("≈", "inherit", "includes an estimate")] * evidence.is_estimate
    if graph.kind_indices is not None:
        entries += [
            (_KIND_SYMBOLS[kind % len(_KIND_SYMBOLS)][1], NEUTRAL, graph.kinds[kind])
            for kind in np.unique(graph.kind_indices[nodes])
        ]
    spans = (
        f'<span style="display: inline-block; margin: 0 .4em"><span style="color: {colour}">{symbol}</span> '
        f"{html.escape(text)}</span>"
        for symbol, colour, text in entries
    )
    return f'<div style="font-size: .85rem; text-align: center">{" ".join(spans)}</div>'


def _compute_layout(graph: Graph, root: int, parents: dict[int, int]) -> dict[int, complex]:
    """Return each node's position in the unit disc. Every leaf gets an equal angle."""
    children, depths = defaultdict(list), {root: 0}
    for node, parent in parents.items():
        children[parent].append(node)
        depths[node] = depths[parent] + 1
    if len(graph.relations) > 1:  # groups the links by relation
        children[root].sort(
            key=lambda node: (node < 0, node >= 0 and graph.list_relations_between(root, node))
        )
    slots: dict[int, float] = {}
    leaves: list[int] = []

    def assign_slots(node: int) -> None:
        start = len(leaves)
        leaves.extend([] if children[node] else [node])
        for child in children[node]:
            assign_slots(child)
        slots[node] = (start + len(leaves)) / 2

    assign_slots(root)
    slot_count, max_depth = max(len(leaves), 3), max(depths.values())

    def compute_position(node: int) -> complex:
        # A leaf of the root lies on the outer circle, where its label has room.
        is_outer = parents.get(node) == root and not children[node]
        radius = 1 if is_outer else (depths[node] / max(max_depth, 1)) ** 0.8
        return radius * np.exp(1j * np.pi * (0.5 - 2 * slots[node] / slot_count))

    return {node: compute_position(node) for node in depths}


def _build_arrows(graph: Graph, evidence: EvidenceGraph, points: dict[int, complex]) -> dict[str, Any]:
    """Return an arrowhead on each one-way link. Each is oriented by the invisible point before it."""
    assert graph.arcs is not None
    path = []
    for node, parent in evidence.parents.items():
        is_outgoing = bool(graph.arcs[parent, node])
        if is_outgoing != bool(graph.arcs[node, parent]):
            path += [points[parent if is_outgoing else node], 0.4 * points[parent] + 0.6 * points[node]]
    marker = {"symbol": "arrow", "angleref": "previous", "size": [0, 18] * (len(path) // 2), "opacity": 1}
    return {
        "type": "scatter",
        "mode": "markers",
        "x": np.real(path).tolist(),
        "y": np.imag(path).tolist(),
        "marker": marker | {"color": "#5A6475", "line": {"color": "white", "width": 1}},
        "hoverinfo": "skip",
    }


def _build_node_trace(markers: list[tuple[Any, ...]], points: dict[int, complex]) -> dict[str, Any]:
    nodes, symbols, sizes, fills, outlines, texts, hovers = map(list, zip(*markers, strict=True))
    positions = np.array([points[node] for node in nodes])
    is_above = (positions.imag > 0.01) == (
        np.abs(positions) > 0.99
    )  # an inner label avoids its node's children
    return {
        "type": "scatter",
        "mode": "markers+text",
        "x": positions.real.tolist(),
        "y": positions.imag.tolist(),
        "customdata": nodes,
        "text": ["<br>".join(lines) for lines in texts],
        "textposition": np.where(is_above, "top center", "bottom center").tolist(),
        "textfont": {"size": 11},
        "cliponaxis": False,
        "marker": {"symbol": symbols, "size": sizes, "color": fills, "opacity": 1}
        | {"line": {"color": outlines, "width": 3}},
        "unselected": {"marker": {"opacity": 1}},
        "hovertext": ["<br>".join(escape_text(line, 80) for line in lines) for lines in hovers],
        "hoverinfo": "text",
    }


def _format_name(graph: Graph, node: int) -> list[str]:
    """Return the node's title on up to two lines, or else its shortened id."""
    title = "" if graph.titles is None else graph.titles[node]
    lines = wrap(title, 13, max_lines=1 if len(graph.relations) > 1 else 2, placeholder="…")
    return [escape_text(line, 13) for line in lines or [graph.ids[node]]]


def _format_lead(lead: float, evidence: EvidenceGraph) -> str:
    return format_contribution(lead, evidence.is_estimate) if abs(lead) >= 0.001 else "0.00"


def _describe_lead(graph: Graph, lead: float, side: int) -> str:
    return f"{abs(lead):.3f} for {format_class(graph.classes[side])}"
