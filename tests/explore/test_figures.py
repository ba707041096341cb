import html
from dataclasses import replace

import numpy as np
import pandas as pd
import plotly.graph_objects as go
import pytest

import ncore
from ncore.analysis import colouring, slices
from ncore.analysis.layout import compute_layout
from ncore.analysis.neighbourhood import build_evidence_graph
from ncore.output.figures import explanation, homophily, theme
from ncore.output.figures.graph_map import graph_map
from ncore.output.figures.model import plot_ranked_bars
from ncore.output.figures.neighbourhood import plot_evidence_graph
from ncore.output.figures.slices import plot_class_matrix, plot_group_accuracy
from ncore.ui.views.find import list_selected_nodes
from ncore.ui.widgets import fit_column_widths


@pytest.fixture(scope="module")
def run():
    return ncore.fit(ncore.load("marketplace"), refine=False)


def test_every_figure_passes_plotly_validation(run):
    graph, hub, layout = run.graph, int(run.graph.degrees.argmax()), compute_layout(run.graph)
    node_explanation = run.explain(hub)
    figures = [
        explanation.waterfall(node_explanation),
        explanation.item_bars(node_explanation, node_explanation.terms[1].items, node_explanation.runner_up),
        explanation.plot_what_if(node_explanation, run.explain(0)),
        plot_evidence_graph(run, build_evidence_graph(graph, hub, node_explanation)),
        plot_class_matrix(
            slices.compute_confusion_matrix(run, run.split.test), graph.classes, "True", "Predicted"
        ),
        plot_group_accuracy(slices.group_by_degree(run, run.split.test).compute_accuracy(run), "Degree"),
        *(
            plot(graph)
            for plot in (homophily.class_sizes, homophily.mixing, homophily.plot_homophily_histogram)
        ),
        *(graph_map(graph, layout, colour(run, layout.nodes)) for colour in colouring.COLOURINGS.values()),
    ]
    for figure in figures:
        assert len(go.Figure(figure.to_dict()).data) == len(figure.data) > 0


def test_terms_that_add_nothing_share_a_row_and_the_others_keep_their_positions(run):
    node_explanation = run.explain(5)
    terms = [
        replace(term, values=term.values * (index in (1, 3)))
        for index, term in enumerate(node_explanation.terms)
    ]
    chart = explanation.waterfall(replace(node_explanation, terms=tuple(terms)))
    rows = [text.partition("  ")[0] for text in chart.layout.yaxis.ticktext]
    assert rows == [terms[1].name, terms[3].name, f"{len(terms) - 2} other terms", "Total lead"]
    assert [index for (index,) in chart.data[0].customdata] == [1, 3, len(terms), len(terms)]


def test_the_waterfall_steps_up_to_the_lead_in_the_classes_colours(run):
    node_explanation = run.explain(5)
    for rival in set(range(3)) - {node_explanation.predicted}:
        bars = explanation.waterfall(node_explanation, rival).data[0]
        margin = node_explanation.scores[node_explanation.predicted] - node_explanation.scores[rival]
        assert bars.base[-2] + bars.x[-2] == pytest.approx(margin, abs=1e-4) == bars.x[-1]
        sides = [node_explanation.predicted if contribution >= 0 else rival for contribution in bars.x[:-1]]
        assert list(bars.marker.color[:-1]) == [theme.get_class_colours(3)[side] for side in sides]


def test_the_map_draws_every_node_once_in_any_colouring(run):
    layout = compute_layout(run.graph)
    for colour in colouring.COLOURINGS.values():
        points = graph_map(run.graph, layout, colour(run, layout.nodes)).data[1:]
        assert np.array_equal(np.sort(np.concatenate([trace.customdata for trace in points])), layout.nodes)


def test_a_class_keeps_its_colour_however_many_there_are():
    assert theme.get_class_colours(200)[:5] == theme.get_class_colours(5)
    assert len(set(theme.get_class_colours(60))) == 60


def test_escaped_text_has_no_markup_and_round_trips():
    text = "<b>%{x}</b> $a$ &amp;"
    assert not set("<>%$") & set(theme.escape_text(text))
    assert html.unescape(theme.escape_text(text)) == text
    assert theme.escape_text("a very long feature name = 12", 15) == "a very l…e = 12"


def test_a_column_is_as_wide_as_its_longest_cell_within_a_limit():
    cells = {"short": ["ab"] * 30, "one long": ["ab"] * 29 + ["x" * 40], "huge": ["x" * 5000] * 30}
    short, long, huge = (column["width"] for column in fit_column_widths(pd.DataFrame(cells)).values())
    assert short < 60 < 240 < long < huge <= 500


def test_an_unmeasured_term_keeps_its_row():
    figure = plot_ranked_bars(["Neural correction", "Prior"], [np.nan, 2.0], "{:.1f}")
    assert list(figure.data[0].text) == ["not measured", "2.0"]


def test_a_lasso_lists_only_the_nodes_in_scope(run):
    test_nodes, training_nodes = run.split.test[:5], run.split.train[:3]
    node_list = list_selected_nodes(np.union1d(test_nodes, training_nodes), run, run.split.test)
    assert sorted(node_list.nodes) == sorted(test_nodes)
    assert "leaves out 3 more" in node_list.description


def test_fixed_class_colours_follow_the_names():
    republican, democratic = theme.get_class_colours(("Republican", "Democratic"))
    red, _, blue = bytes.fromhex(republican[1:])
    assert red > 2 * blue
    assert theme.get_class_colours(("Democratic", "Republican")) == [democratic, republican]
    assert theme.get_class_colours(("Republican", "other")) == theme.get_class_colours(2)


def test_the_map_marks_errors_in_their_class_colour(run):
    graph, layout, errors = run.graph, compute_layout(run.graph), run.split.test[:9]
    figure = graph_map(graph, layout, colouring.colour_by_label(run, layout.nodes), errors)
    crosses = next(trace for trace in figure.data if trace.name == "mistake")
    assert sorted(crosses.customdata) == sorted(errors)
    colours = theme.get_class_colours(graph.classes)
    assert list(crosses.marker.color) == [colours[label] for label in graph.labels[crosses.customdata]]


def test_a_remote_node_is_drawn_outside_the_initial_view(run):
    coordinates = np.random.default_rng(0).uniform(0, 1, (run.graph.num_nodes, 2))
    coordinates[0] = 50
    layout = compute_layout(replace(run.graph, coordinates=coordinates))
    figure = graph_map(run.graph, layout, colouring.colour_by_label(run, layout.nodes))
    assert list(figure.layout.yaxis.range) == pytest.approx([0, 1], abs=0.05)
    assert "Zoom out to see 1 more" in layout.describe_outliers()
