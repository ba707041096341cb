"""Figures that compare two models."""

import plotly.graph_objects as go

from ncore.analysis.colouring import colour_by_disagreement
from ncore.analysis.layout import Layout, graph_layout
from ncore.analysis.slices import GROUPINGS, compare_group_accuracy
from ncore.nodes.comparison import Comparison
from ncore.output.figures.graph_map import graph_map
from ncore.output.figures.theme import (
    COMPARISON_COLOURS,
    OUTSIDE_LABELS,
    build_axis,
    build_bars,
    build_figure,
    build_row_axis,
    escape_text,
)


def group_bars(comparison: Comparison, by: str = "Class") -> go.Figure:
    """Plot both models' accuracy for each group of test nodes, or of validation nodes if there are none.

    Parameters
    ----------
    comparison : Comparison
        The result of `Run.compare`.
    by : {"Class", "Degree", "Local homophily"}
        How to group the nodes.

    Returns
    -------
    plotly.graph_objects.Figure

    Raises
    ------
    InputError
        If `by` is unknown.

    Examples
    --------
    >>> import ncore
    >>> run = ncore.fit(ncore.load("karate"), refine=False)
    >>> group_bars(run.compare(run.probabilities, name="mine"), "Degree").data[1].name
    'mine'
    """
    table = compare_group_accuracy(comparison, by)
    bars = [
        build_bars(
            table[column].tolist(),
            name=escape_text(model.name, 30),
            marker={"color": colour},
            text=[f"{accuracy:.0f}%" for accuracy in table[column]],
            hoverinfo="skip",
            **OUTSIDE_LABELS,
        )
        for model, column, colour in zip(
            (comparison.reference, comparison.challenger),
            ("Ours", "Theirs"),
            COMPARISON_COLOURS,
            strict=False,
        )
    ]
    groups = [f"{row.Group} ({row.Nodes:,})" for row in table.itertuples()]
    return build_figure(
        bars,
        height=120 + 44 * len(table),
        margin={"l": 8, "r": 44, "t": 32, "b": 8},
        xaxis=build_axis("Accuracy", range=[0, 100], ticksuffix="%"),
        yaxis=build_row_axis(groups, 34, title={"text": GROUPINGS[by][1]}),
    )


def disagreement_map(comparison: Comparison, layout: Layout | None = None) -> go.Figure:
    """Plot the graph, colouring the nodes on which two models differ by which model is correct.

    Parameters
    ----------
    comparison : Comparison
        The result of `Run.compare`.
    layout : Layout, optional
        The result of `graph_layout`. It is computed if omitted.

    Returns
    -------
    plotly.graph_objects.Figure

    Examples
    --------
    >>> import ncore
    >>> run = ncore.fit(ncore.load("karate"), refine=False)
    >>> disagreement_map(run.compare(run.probabilities)).data[-1].name
    'agreed, or in training'
    """
    graph = comparison.run.graph
    layout = layout or graph_layout(graph, persist=False)
    return graph_map(graph, layout, colour_by_disagreement(comparison, layout.nodes))
