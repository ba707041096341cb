"""The reasons in a ranked list are the items of each node's explanation."""

import re

import numpy as np
import pytest

import ncore
from ncore.core.explanation import compute_lead
from ncore.data.generate import planted_graph
from ncore.nodes.scorers import SCORERS
from ncore.prediction import reasons


@pytest.fixture(scope="module", params=SCORERS)
def run(request):
    return ncore.fit(ncore.load("marketplace"), 0, request.param, refine=False)


def list_reasons(run, nodes):
    columns = reasons.build_reason_columns(run, nodes, run.predictions[nodes])
    return [list(filter(None, row)) for row in zip(*(column.to_pylist() for column in columns), strict=True)]


def test_reasons_are_the_strongest_evidence_with_all_nodes_as_one(run):
    nodes = run.split.test[:60]
    for node, node_reasons in zip(nodes, list_reasons(run, nodes), strict=True):
        explanation = run.explain(node, None)
        margins = {
            item: compute_lead(item, explanation.predicted, explanation.rival)
            for item in explanation.evidence
        }
        expected = {
            item.name: margin
            for item, margin in margins.items()
            if item.kind in ("feature", "statistic", "combination")
        }
        expected["nodes"] = sum(margin for item, margin in margins.items() if item.kind == "node")
        ranked = sorted(expected, key=expected.get, reverse=True)[:3]
        ranked = [name for name in ranked if expected[name] >= max(0.1 * expected[ranked[0]], 1e-6)]
        assert ["nodes" if "acct-" in reason else reason for reason in node_reasons] == ranked


@pytest.mark.parametrize("traced", [True, False])
def test_named_nodes_have_positive_margins_and_correct_labels(run, monkeypatch, traced):
    monkeypatch.setattr(reasons, "_MAX_TRACED_ENTRIES", 10**9 * traced)
    graph, nodes, margins = run.graph, run.split.test[:60], []
    for node, node_reasons in zip(nodes, list_reasons(run, nodes), strict=True):
        explanation = run.explain(node, None)
        by_node = {item.index: item for item in explanation.evidence if item.kind == "node"}
        for name, is_predicted, label in re.findall(
            r"(acct-\d+) \((predicted )?([a-z ]+)\)", " ".join(node_reasons)
        ):
            other = graph.index(name)
            margins.append(compute_lead(by_node[other], explanation.predicted, explanation.rival))
            assert bool(is_predicted) == (other not in run.split.train)
            assert label == graph.classes[(run.predictions if is_predicted else graph.labels)[other]]
    assert len(margins) > 60 and min(margins) > 0


def test_a_node_s_reasons_do_not_depend_on_the_rest_of_the_list(run):
    nodes = run.split.test
    assert list_reasons(run, nodes[:7]) == list_reasons(run, nodes)[:7]
    assert list_reasons(run, nodes[:0]) == []


def test_neural_correction_is_attributed_only_in_leading_rows(monkeypatch):
    graph = planted_graph(800, 2, homophily=0.5, feature_signal=0, interaction=1, in_words=True)
    run = ncore.fit(graph, 0, "paper")
    monkeypatch.setattr(reasons, "DETAILED_ROW_COUNT", 40)
    is_unattributed = [
        "a pattern across" in " ".join(node_reasons)
        for node_reasons in list_reasons(run, run.split.test[:80])
    ]
    assert run.gate_open and not any(is_unattributed[:40]) and np.mean(is_unattributed[40:]) > 0.5
