"""Class sizes, the class mixing matrix, local homophily, and the homophily measures on scales."""

from collections.abc import Mapping
from functools import cache
from importlib.resources import files
from textwrap import wrap

import numpy as np
import pandas as pd
import plotly.graph_objects as go

from ncore.analysis.slices import compute_homophily_histogram
from ncore.core.graph import Graph
from ncore.core.homophily import MEASURES, compute_mixing_matrix
from ncore.output.figures.slices import plot_class_matrix
from ncore.output.figures.theme import (
    ACCENT,
    FAINT,
    HIDDEN_AXIS,
    NEUTRAL,
    OUTSIDE_LABELS,
    build_axis,
    build_bars,
    build_figure,
    build_row_axis,
    build_segments,
    escape_text,
    get_class_colours,
)

_MAX_CLASSES = 12
_LABELLED_BENCHMARKS = "Texas", "Cora"  # the others are named on hover


def class_sizes(graph: Graph) -> go.Figure:
    """Plot the number of labelled nodes in each class, for up to the 12 largest classes.

    Parameters
    ----------
    graph : Graph
        A graph with labels.

    Returns
    -------
    plotly.graph_objects.Figure

    Examples
    --------
    >>> import ncore
    >>> list(class_sizes(ncore.load("karate")).data[0].x)
    [17, 17]
    """
    sizes = np.bincount(graph.labels[graph.labels >= 0], minlength=len(graph.classes))
    drawn = np.argsort(-sizes, kind="stable")[:_MAX_CLASSES]
    colours, is_truncated = get_class_colours(graph.classes), len(drawn) < len(sizes)
    bars = build_bars(
        sizes[drawn].tolist(),
        width=0.65,
        marker={"color": [colours[label] for label in drawn]},
        texttemplate="%{x:,}",
        hoverinfo="skip",
        **OUTSIDE_LABELS,
    )
    title = (
        f"Labelled nodes in the {len(drawn)} largest of {len(sizes)} classes"
        if is_truncated
        else "Labelled nodes"
    )
    return build_figure(
        [bars],
        height=70 + len(drawn) * (36 if len(drawn) < 6 else 24),
        margin={"l": 8, "r": 60, "t": 0, "b": 8},
        xaxis=build_axis(title),
        yaxis=build_row_axis([graph.classes[label] for label in drawn]),
    )


def mixing(graph: Graph, counts: np.ndarray | None = None) -> go.Figure:
    """Plot the class mixing matrix: for each class, the class distribution of its nodes' neighbours.

    Parameters
    ----------
    graph : Graph
        A graph with labels.
    counts : ndarray, optional
        Edge counts [node's class, neighbour's class]. The default counts all edges between labelled nodes.

    Returns
    -------
    plotly.graph_objects.Figure

    Examples
    --------
    >>> import ncore
    >>> mixing(ncore.load("karate")).data[0].z.shape
    (2, 2)
    """
    counts = graph.derived(compute_mixing_matrix) if counts is None else counts
    return plot_class_matrix(counts, graph.classes, "Node's class", "Neighbour's class", as_fractions=True)


def plot_homophily_histogram(graph: Graph) -> go.Figure:
    """Plot a histogram of the fraction of same-class neighbours, stacked by class."""
    counts = compute_homophily_histogram(graph)
    width = 100 / counts.shape[1]
    bars = [
        {
            "type": "bar",
            "name": escape_text(name, 24),
            "x": (width * (np.arange(len(row)) + 0.5)).tolist(),
            "y": row.tolist(),
            "marker": {"color": colour},
            "hovertemplate": f"{escape_text(name, 60)}: %{{y:,}} nodes<extra></extra>",
        }
        for name, row, colour in zip(graph.classes, counts, get_class_colours(graph.classes), strict=True)
    ]
    return build_figure(
        bars,
        height=380,
        barmode="stack",
        bargap=0.08,
        showlegend=len(bars) <= _MAX_CLASSES,
        legend={"orientation": "h", "x": 0, "y": 1, "yanchor": "bottom", "traceorder": "normal"},
        xaxis={"title": {"text": "Neighbours in the node's own class"}, "ticksuffix": "%", "range": [0, 100]},
        yaxis={"title": {"text": "Nodes"}},
        dragmode=False,
    )


@cache
def load_benchmark_homophily() -> pd.DataFrame:
    """Return each benchmark graph's MEASURES on all its labels, to three decimals, indexed by title."""
    with files("ncore.data").joinpath("homophily.tsv").open(encoding="utf-8") as table:
        return pd.read_csv(table, sep="\t", index_col="graph")


def format_measure(value: float | None) -> str:
    return "undefined" if value is None else f"{round(value, 2) + 0:.2f}".replace("-", "−")


def plot_homophily_scales(values: Mapping[str, float | None]) -> go.Figure:
    """Plot each of `values`, from `compute_homophily`, on its own scale beside the benchmark graphs'."""
    benchmarks, rows = load_benchmark_homophily()[list(MEASURES)], np.arange(len(MEASURES))
    titles = [f"{measure.title} <b>{format_measure(values[key])}</b>" for key, measure in MEASURES.items()]
    scales = np.array([[measure.minimum, 1] for measure in MEASURES.values()]) + 1j * rows[:, None]
    names = benchmarks.index.repeat(len(rows)).tolist()
    benchmark_points = {
        "type": "scatter",
        "mode": "markers+text",
        "name": f"{len(benchmarks)} benchmark graphs",
        "x": benchmarks.to_numpy().ravel().tolist(),
        "y": rows.tolist() * len(benchmarks),
        "text": [name if name in _LABELLED_BENCHMARKS else "" for name in names],
        "textposition": "bottom center",
        "textfont": {"size": 11},
        "hovertext": names,
        "hovertemplate": "%{hovertext}: %{x:.2f}<extra></extra>",
        "marker": {"color": NEUTRAL, "size": 8},
    }
    own_points = {
        "type": "scatter",
        "mode": "markers",
        "name": "This graph",
        "x": [values[key] for key in MEASURES],
        "y": rows.tolist(),
        "hovertext": ["<br>".join(wrap(measure.sentence, 40)) for measure in MEASURES.values()],
        "hovertemplate": "This graph: %{x:.3f}<br>%{hovertext}<extra></extra>",
        "marker": {"color": ACCENT, "size": 16, "symbol": "diamond", "line": {"color": "white", "width": 1}},
    }
    label = {"xref": "paper", "x": 0, "xanchor": "left", "yanchor": "bottom", "yshift": 4, "showarrow": False}
    return build_figure(
        [build_segments(scales, color=FAINT, width=6), benchmark_points, own_points],
        height=440,
        annotations=[label | {"y": row, "text": title} for row, title in enumerate(titles)],
        xaxis=build_axis("Value", range=[-1.05, 1.05], zeroline=False),
        yaxis=HIDDEN_AXIS | {"range": [len(rows) - 0.4, -0.6]},
        dragmode=False,
    )
