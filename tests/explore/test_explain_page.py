"""The Explain page with the refiner and with adjusted weights, run with AppTest."""

import re
from html import unescape

import numpy as np
import pandas as pd
import pytest

import ncore
from ncore.analysis.search import search_nodes, select_corrected_node
from ncore.core.explanation import compute_lead
from ncore.core.gate import Gate
from ncore.output.wording import format_signed
from tests.explore.test_states import join_text, open_app, run_until_idle, save_test_graph

pytestmark = pytest.mark.slow


def open_run_page(monkeypatch, run, **params):
    monkeypatch.setattr("ncore.ui.selection.Selection.get_refined_run", lambda self: run)
    return open_app("explain", graph="marketplace", **params)


@pytest.fixture(scope="module")
def run():
    return ncore.fit(ncore.load("marketplace"))


def set_gate(run, gain):
    return run.replace_model_fields(gate=Gate("accuracy", 0.5, 80, 80 + gain, 1, 1, 100))


def test_a_node_that_the_refiner_fixed_shows_both_answers_with_the_gate_closed(monkeypatch):
    run = set_gate(ncore.fit(ncore.load("marketplace"), 0, "paper"), 0)  # its refiner corrects many nodes
    node, classes = select_corrected_node(run), run.graph.classes
    app = open_run_page(monkeypatch, run, example="fixed by the refiner", scorer="paper")
    text = join_text(app.markdown)
    assert f"**{run.graph.ids[node]}** is classed as **{classes[run.predictions[node]]}**" in text
    assert f"With the refiner it would be **{classes[run.graph.labels[node]]}**" in text


def test_summary_and_curves_give_one_estimated_total_with_the_gate_open(monkeypatch, run):
    run = set_gate(run, 5)
    explanation = run.explain("acct-0659")
    item = next(item for item in explanation.evidence if item.kind == "feature")
    total = "≈" + format_signed(compute_lead(item, explanation.predicted, explanation.rival))
    app = open_run_page(monkeypatch, run, node="acct-0659")
    assert f"{item.name}</td><td align=right>{total}" in unescape(
        " ".join(part.proto.body for part in app.get("html"))
    )
    app.session_state["explain_tab"] = "Curves"
    pattern = (
        f"{re.escape(f'{item.name}: **{total}**')}, of which \\S+ is this curve and ≈.*?Neural correction"
    )
    assert re.search(pattern, join_text(run_until_idle(app).markdown))


def test_undo_keeps_the_example_node():
    app = open_app("explain", weights="0-evidence-Prior-9")
    (subject,) = re.findall(r"acct-\d+\*\* is classed", join_text(run_until_idle(app).markdown))
    next(button for button in app.button if button.label == "Undo").click()
    assert subject in join_text(run_until_idle(app).markdown)


def test_a_vector_column_is_one_value_and_cites_training_rows():
    rng, labels = np.random.default_rng(0), np.arange(200) % 2
    vectors = rng.normal(size=(200, 16)) + labels[:, None]
    table = pd.DataFrame({"id": range(200), "age": rng.random(200), "embedding": vectors.tolist()})
    graph = ncore.from_pandas(table.assign(label=np.array(["low", "high"])[labels]), label="label")
    graph = graph.with_provenance(texts={"embedding": pd.Index([f"*my* card q{row}" for row in range(200)])})
    assert search_nodes(graph, "q57 card").tolist() == [57]
    app = open_app("explain", graph=save_test_graph("vectors", graph), node="57")
    assert "mainly from similar training rows" in join_text(app.markdown)
    assert "> \\*my\\* card q57" in app.main.markdown[0].value
    assert "Similar training rows" in " ".join(part.proto.body for part in app.get("html"))
    app.session_state["explain_tab"] = "Values"
    assert run_until_idle(app).dataframe[0].value["Input"].tolist() == ["embedding", "age"]
    app.session_state["explain_tab"] = "Tipping point"
    run_until_idle(app).session_state["explain_tab"] = "What if"
    assert len(run_until_idle(app).multiselect[0].options) == 1
