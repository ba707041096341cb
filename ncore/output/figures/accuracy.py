"""Model comparison: each split's test score, the mean, and published scores."""

from collections.abc import Collection, Sequence
from typing import Any

import numpy as np
import pandas as pd
import plotly.graph_objects as go

from ncore.core.metrics import METRICS
from ncore.evaluation.published import PublishedScore
from ncore.output.figures.theme import (
    ACCENT,
    NEUTRAL,
    build_axis,
    build_figure,
    build_named_axis,
    escape_text,
)


def plot_split_scores(
    scores: pd.DataFrame, published: Sequence[PublishedScore], metric: str, highlighted: Collection[str]
) -> go.Figure:
    """Plot a row for each model in `scores` [models, splits], then a row for each `published` score."""
    names = [*scores.index, *(entry.row for entry in published)]
    colours = [ACCENT if name in highlighted else NEUTRAL for name in scores.index]
    rows, split_count = list(range(len(scores))), scores.shape[1]
    means = scores.mean(axis=1).tolist()
    split_trace = {
        "name": "One split",
        "x": scores.to_numpy().ravel().tolist(),
        "y": np.repeat(rows, split_count).tolist(),
        "marker": {"color": np.repeat(colours, split_count).tolist(), "size": 7, "opacity": 0.55},
        "hovertext": [
            f"{escape_text(name)}, split {split}" for name in scores.index for split in scores.columns
        ],
    }
    mean_trace = {
        "name": "Mean, measured here" if split_count > 1 else "Measured here",
        "x": means,
        "y": rows,
        "marker": {"color": colours, "size": 14},
        "hovertext": [escape_text(name) for name in scores.index],
    }
    published_trace = {
        "name": "Published by others",
        "x": [entry.score for entry in published],
        "y": list(range(len(scores), len(names))),
        "marker": {"color": NEUTRAL, "size": 11, "symbol": "diamond-open", "line": {"width": 2}},
        "hovertext": [escape_text(entry.source) for entry in published],
    }
    traces: list[dict[str, Any]] = [
        *([split_trace] if split_count > 1 else []),
        mean_trace,
        *([published_trace] if published else []),
    ]
    common = {"type": "scatter", "mode": "markers", "hovertemplate": "%{hovertext}: %{x:.2f}<extra></extra>"}
    value_labels = [f"{score:.1f}" for score in (*means, *(entry.score for entry in published))]
    axis_range = [len(names) - 0.5, -0.5]
    return build_figure(
        [*(common | trace for trace in traces), {"type": "scatter", "yaxis": "y2", "showlegend": False}],
        height=90 + 31 * len(names),
        xaxis=build_axis(f"{METRICS[metric]} on test nodes (%)", zeroline=False),
        yaxis=build_named_axis(names, 30, range=axis_range, showgrid=True),
        yaxis2=build_named_axis(
            value_labels, range=axis_range, overlaying="y", side="right", automargin=True
        ),
    )
