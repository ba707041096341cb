"""Link prediction: a pair's subgraph, the baselines, and the transfer matrix."""

from collections.abc import Mapping

import numpy as np
import pandas as pd
import plotly.graph_objects as go

from ncore.core.graph import Graph
from ncore.links.enclosing import EnclosingSubgraph
from ncore.links.metrics import CLASSES, METRICS
from ncore.output.figures.theme import (
    ACCENT,
    COMPACT_MARGIN,
    FAINT,
    HIDDEN_AXIS,
    NEUTRAL,
    OUTSIDE_LABELS,
    SEQUENTIAL,
    build_axis,
    build_bars,
    build_colour_bar,
    build_figure,
    build_named_axis,
    build_segments,
    escape_text,
    get_class_colours,
)


def plot_subgraph(graph: Graph, subgraph: EnclosingSubgraph) -> go.Figure:
    """Plot the endpoints left and right, with common neighbours between and other nodes around them."""
    first, second = subgraph.distances
    is_common = (first == 1) & (second == 1)
    is_endpoint = np.arange(len(first)) < 2
    points = np.zeros(len(first), complex)
    points[:2] = -1, 1
    points[is_common] = 1j * _compute_alternating_heights(int(is_common.sum()))
    for side, nearer, distance in ((-1, first <= second, first), (1, first > second, second)):
        for radius, ring in ((0.6, distance == 1), (1.0, distance > 1)):
            members = nearer & ring & ~is_common & ~is_endpoint
            angles = np.linspace(-2.2, 2.2, members.sum() + 2)[1:-1]
            points[members] = side * (1 + radius * np.exp(1j * angles))

    link_colour = get_class_colours(len(CLASSES))[1]
    joins_endpoint = is_common[subgraph.edges].any(1) & is_endpoint[subgraph.edges].any(1)
    traces = [
        build_segments(points[subgraph.edges[~joins_endpoint]], color=FAINT, width=1),
        build_segments(points[subgraph.edges[joins_endpoint]], color=ACCENT, width=1.5),
        build_segments(points[None, :2], color=link_colour, width=3, dash="dash"),
    ]
    for title, members, colour, size in (
        ("Suggested pair", is_endpoint, link_colour, 22),
        ("Common neighbours", is_common, ACCENT, 13),
        ("Other nodes", ~is_endpoint & ~is_common, NEUTRAL, 9),
    ):
        names = [graph.node_name(node) for node in subgraph.nodes[members]]
        traces.append(
            {
                "type": "scatter",
                "mode": "markers" if colour == NEUTRAL else "markers+text",
                "name": title,
                "x": points[members].real.tolist(),
                "y": points[members].imag.tolist(),
                "text": [escape_text(name, 16) for name in names],
                "textposition": "bottom center" if colour == link_colour else "middle right",
                "marker": {"color": colour, "size": size},
                "hovertext": [escape_text(name, 80) for name in names],
                "hoverinfo": "text",
            }
        )
    return build_figure(
        traces,
        height=400,
        xaxis=HIDDEN_AXIS | {"range": [-2.1, 2.1]},
        yaxis=HIDDEN_AXIS | {"range": [-1.1, 1.1]},
    )


def plot_baseline_auc(auc_by_model: Mapping[str, float]) -> go.Figure:
    """Plot each AUC as a bar that starts at 0.5. The first entry is the model's, and is highlighted."""
    values = list(auc_by_model.values())
    bars = build_bars(
        [value - 0.5 for value in values],
        base=0.5,
        text=[f"{value:.3f}" for value in values],
        marker={"color": [ACCENT] + [NEUTRAL] * (len(values) - 1)},
        hoverinfo="skip",
        **OUTSIDE_LABELS,
    )
    x_range = [min(0.5, min(values) - 0.06 * (min(values) < 0.5)), 1.07]
    return build_figure(
        [bars],
        height=210,
        margin=COMPACT_MARGIN,
        xaxis=build_axis("AUC (0.5 is chance)", range=x_range),
        yaxis=build_named_axis(list(auc_by_model), autorange="reversed"),
    )


def plot_transfer_matrix(table: pd.DataFrame, metric: str, titles: Mapping[str, str]) -> go.Figure:
    """Plot `metric` with a row per source and a column per target, in the order of `titles`."""
    values = table.pivot(index="source", columns="target", values=metric).loc[list(titles), list(titles)]
    names = list(titles.values())
    cells = {
        "type": "heatmap",
        "z": values.to_numpy().tolist(),
        "texttemplate": "%{z:.2f}",
        "hovertext": [
            [f"{escape_text(source)} → {escape_text(target)}" for target in names] for source in names
        ],
        "hovertemplate": f"%{{hovertext}}: {METRICS[metric]} %{{z:.4f}}<extra></extra>",
        "colorscale": SEQUENTIAL,
        "colorbar": build_colour_bar(METRICS[metric]),
        "xgap": 2,
        "ygap": 2,
    }
    return build_figure(
        [cells],
        height=150 + 38 * len(names),
        xaxis=build_named_axis(names, title={"text": "Scored on"}, side="top"),
        yaxis=build_named_axis(names, title={"text": "Trained on"}, autorange="reversed"),
    )


def _compute_alternating_heights(count: int) -> np.ndarray:
    """Return `count` y coordinates, alternately above and below the line between the endpoints."""
    levels = np.arange(count) // 2 + 1
    return levels / levels.max(initial=2) * (-1.0) ** np.arange(count)
