"""The design-space study: distributions, ranks and similarity."""

from collections.abc import Mapping
from typing import Any

import pandas as pd
import plotly.graph_objects as go

from ncore.links.metrics import METRICS
from ncore.links.similarity import MEASURES
from ncore.output.figures.theme import (
    ACCENT,
    COMPACT_MARGIN,
    NEUTRAL,
    build_axis,
    build_figure,
    escape_text,
)


def plot_distributions(groups: Mapping[str, pd.Series], title: str) -> go.Figure:
    """Plot a box for each of `groups`, with a dashed mean and a dot per trial."""
    boxes = [
        {
            "type": "box",
            "name": name,
            "x": values.dropna().tolist(),
            "boxpoints": "all",
            "boxmean": True,
            "pointpos": 0,
            "jitter": 0.7,
            "marker": {"color": NEUTRAL, "size": 4, "opacity": 0.6},
            "line": {"color": ACCENT},
            "fillcolor": "rgba(0, 0, 0, 0)",
            "hoveron": "points",
            "hoverinfo": "x",
        }
        for name, values in groups.items()
    ]
    return build_figure(
        boxes,
        height=90 + max(45 * len(boxes), 170),
        showlegend=False,
        xaxis=build_axis(title),
        yaxis={"type": "category", "autorange": "reversed", "fixedrange": True},
    )


def plot_ranks(ranks: pd.DataFrame, metric: str) -> go.Figure:
    """Plot one dimension's rows of `compute_mean_ranks` with standard errors, and highlight the best."""
    dots = {
        "type": "scatter",
        "mode": "markers",
        "x": ranks["rank"].tolist(),
        "y": ranks["choice"].tolist(),
        "error_x": {"array": ranks["error"].tolist(), "color": NEUTRAL, "thickness": 1.5, "width": 0},
        "marker": {
            "size": 12,
            "color": [ACCENT if best else NEUTRAL for best in ranks["rank"] == ranks["rank"].min()],
        },
        "customdata": ranks["score"].tolist(),
        "hovertemplate": f"Rank %{{x:.2f}}, {METRICS[metric]} %{{customdata:.3f}}<extra>%{{y}}</extra>",
    }
    x_axis = {"title": {"text": "Mean rank (1 is best)"}, "range": [0.8, len(ranks) + 0.2], "dtick": 1}
    return build_figure(
        [dots],
        height=220,
        margin=COMPACT_MARGIN,
        xaxis=x_axis | {"fixedrange": True},
        yaxis={"type": "category", "range": [len(ranks) - 0.5, -0.5], "dtick": 1, "fixedrange": True},
    )


def plot_similarity(points: pd.DataFrame, measure: str, metric: str) -> go.Figure:
    """Plot the result of `join_gap_and_similarity` as a scatter plot."""
    dots: dict[str, Any] = {
        "type": "scatter",
        "mode": "markers",
        "x": points[measure].tolist(),
        "y": points["gap"].tolist(),
        "marker": {"color": ACCENT, "opacity": 0.6},
        "hovertext": [
            f"{escape_text(a)} → {escape_text(b)}"
            for a, b in zip(points["source"], points["target"], strict=True)
        ],
        "hoverinfo": "text+x+y",
    }
    return build_figure(
        [dots],
        height=320,
        xaxis=build_axis(f"Similarity: {MEASURES[measure]}"),
        yaxis=build_axis(f"{METRICS[metric]}, source − target"),
    )
