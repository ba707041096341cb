"""The evidence graph's selection of nodes, its figure, and What if edits."""

from dataclasses import replace

import numpy as np
import pytest

import ncore
from ncore.analysis.neighbourhood import NEIGHBOURS_PER_PAGE, build_evidence_graph
from ncore.core.explanation import compute_lead
from ncore.core.features import Features
from ncore.core.relations import Relation
from ncore.output import wording
from ncore.output.figures.explanation import plot_what_if
from ncore.output.figures.neighbourhood import AGGREGATE, format_legend, plot_evidence_graph
from ncore.output.figures.theme import get_class_colours
from ncore.output.report import render_report
from ncore.ui.views.what_if import choose_step


@pytest.fixture(scope="module")
def run():
    return ncore.fit(ncore.load("marketplace"), refine=False)


def get_points(figure):
    trace = figure.data[-1]
    return dict(zip(trace.customdata, zip(trace.x, trace.y, strict=True), strict=True))


def get_link_style(figure, node):
    """Return the line style of the coloured link that ends at `node`."""
    point = get_points(figure)[node]
    traces = [trace for trace in figure.data[1:] if trace.mode == "lines"]
    (trace,) = [trace for trace in traces if point in zip(trace.x[1::3], trace.y[1::3], strict=True)]
    return trace.line


def test_a_hub_shows_its_strongest_links_and_one_exact_aggregate(run):
    graph, hub = run.graph, int(run.graph.degrees.argmax())
    evidence, full = build_evidence_graph(graph, hub, run.explain(hub)), run.explain(hub, None)
    expected = {
        item.index: compute_lead(item, full.predicted, full.rival)
        for item in full.evidence
        if item.kind == "node" and item.index != hub
    }
    drawn = np.intersect1d(list(evidence.parents), graph.neighbours(hub))
    assert len(drawn) == NEIGHBOURS_PER_PAGE == graph.degrees[hub] - len(evidence.hidden_neighbours)
    assert np.abs(evidence.leads[drawn]).min() >= np.abs(evidence.leads[evidence.hidden_neighbours]).max()
    hidden = [lead for node, lead in expected.items() if node not in evidence.parents]
    assert evidence.hidden_lead == pytest.approx(sum(hidden), abs=1e-4)
    assert set(get_points(plot_evidence_graph(run, evidence))) == {hub, AGGREGATE, *evidence.parents}
    expanded = build_evidence_graph(graph, hub, run.explain(hub), {hub: 1})
    assert len(expanded.hidden_neighbours) <= len(evidence.hidden_neighbours) - NEIGHBOURS_PER_PAGE


def test_link_width_and_colour_give_the_signed_contribution(run):
    node = run.graph.index("acct-0659")
    evidence = build_evidence_graph(run.graph, node, run.explain(node))
    figure, colours = plot_evidence_graph(run, evidence), get_class_colours(3)
    others = sorted(evidence.parents, key=lambda other: abs(evidence.leads[other]))
    widths = [get_link_style(figure, other).width for other in others]
    assert widths == sorted(widths) and widths[-1] > 3 * widths[0]
    assert {evidence.leads[other] > 0 for other in others} == {False, True}
    for other in others:
        side = evidence.winner if evidence.leads[other] > 0 else evidence.rival
        assert get_link_style(figure, other).color == colours[side]


def test_expanding_a_neighbour_attaches_its_own_neighbours(run):
    graph, node = run.graph, run.graph.index("acct-0659")
    collapsed = build_evidence_graph(graph, node, run.explain(node))
    neighbour = max(collapsed.parents, key=graph.degrees.__getitem__)
    expanded = build_evidence_graph(graph, node, run.explain(node), {neighbour: 1})
    added = expanded.parents.keys() - collapsed.parents.keys()
    assert added and added <= set(graph.neighbours(neighbour)) - {node}
    assert {expanded.parents[other] for other in added} == {neighbour}


def test_a_dropped_link_keeps_the_layout_and_changes_the_waterfall(run):
    graph, node = run.graph, run.graph.index("acct-0659")
    before = run.explain(node)
    original = build_evidence_graph(graph, node, before)
    edit = ncore.Edit(node, (next(iter(original.parents)),))
    _, after = wording.compare_edit(run.apply_edit(edit), node, before)
    figure = plot_evidence_graph(run, build_evidence_graph(graph, node, before, edited=after), edit)
    assert get_points(figure) == get_points(plot_evidence_graph(run, original))
    assert get_link_style(figure, edit.drop_edges[0]).dash != "solid"
    new_bars, _, old_bars = plot_what_if(before, after).data
    for bars, scores in ((old_bars, before.scores), (new_bars, run.what_if(edit).scores)):
        assert bars.x[-1] == pytest.approx(scores[before.predicted] - scores[before.rival], abs=1e-4)


def test_an_edit_that_changes_the_class_gives_a_negative_lead(run):
    node = int(run.split.test[np.argmin(run.confidence[run.split.test])])
    before = run.explain(node)
    for edit in (ncore.Edit(node, (other,)) for other in run.graph.neighbours(node)):
        if (new_class := run.what_if(edit).predicted) != before.predicted:
            break
    sentence, after = wording.compare_edit(run.apply_edit(edit), node, before)
    assert f"changes to {run.graph.classes[new_class]}" in sentence
    assert plot_what_if(before, after).data[0].x[-1] < 0


def test_relations_directions_and_kinds_are_drawn():
    nodes = np.arange(40)
    pays, owns = (np.column_stack([nodes, (nodes + step) % 40]).astype(np.int32) for step in (1, 2))
    attributes = Features.from_matrix(None, 40)
    graph = replace(
        ncore.Graph.from_arrays(np.vstack([pays, owns, owns[:, ::-1]]), None, nodes // 20, directed=True),
        relations=(Relation("pays", pays, True, attributes), Relation("owns", owns, False, attributes)),
        kinds=("account", "<shop>"),
        kind_indices=nodes % 2,
    )
    run = ncore.fit(graph, refine=False)
    evidence = build_evidence_graph(graph, 10, run.explain(10))
    figure = plot_evidence_graph(run, evidence)
    arrows, markers, points = figure.data[-2], figure.data[-1], get_points(figure)
    texts, symbols = (
        dict(zip(markers.customdata, values, strict=True)) for values in (markers.text, markers.marker.symbol)
    )
    assert "via pays" in texts[11] and "via owns" in texts[12]
    assert symbols[10] == symbols[12] != symbols[11]
    tails = list(zip(arrows.x[::2], arrows.y[::2], strict=True))
    assert tails.count(points[10]) == 1 and points[9] in tails
    assert "&lt;shop&gt;" in format_legend(run, evidence)


@pytest.mark.slow
def test_the_report_states_an_edit_and_an_unfinished_refiner(run):
    node = run.graph.index("acct-0659")
    other = int(run.graph.neighbours(node)[0])
    report = render_report(run, nodes=[node], edit=ncore.Edit(node, (other,)), is_provisional=True)
    assert f"no link to “{run.graph.ids[other]}”" in report and "dropped" in report.rpartition("</head>")[2]
    assert "Provisional" in report and "No refiner was trained" not in report


@pytest.mark.parametrize(
    ("values", "expected"),
    [(np.linspace(0, 0.5, 50), 0.01), (np.arange(4), 1), (np.arange(0, 90_000, 7), 1000), (np.zeros(3), 1)],
)
def test_a_step_suits_the_observed_values(values, expected):
    assert choose_step(values) == pytest.approx(expected)
