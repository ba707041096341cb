"""Rich displays in a real notebook kernel, and conversion of a graph to PyG."""

from dataclasses import replace
from pathlib import Path

import nbformat
import numpy as np
import pytest
from nbclient import NotebookClient

import ncore
from ncore.core.graph import GraphMetadata

PLOTLY = "application/vnd.plotly.v1+json"
SETUP_CELL = """
import dataclasses, numpy as np, ncore
graph = ncore.load("marketplace")
run = ncore.fit(graph, 0, refine=False)
partly = dataclasses.replace(graph, labels=np.where(np.arange(1500) < 100, -1, graph.labels))
"""
# Cell source → (text expected in its display, expected figure count).
CELLS = {
    "graph": ("Generated data.", 1),
    "run": ("Majority guess", 1),
    "run.explain(1)": ("It looks more like", 1),
    "run.compare(np.roll(run.probabilities, 1, 0), name='<b>mine')": ("&lt;b&gt;mine scored", 1),
    "ncore.evaluate(graph, splits=[0, 1], refine=False)": ("over 2 splits", 0),
    "ncore.predict(partly, refine=False)": ("reason 1", 0),
}


@pytest.mark.slow
def test_every_result_has_a_short_repr_and_a_rich_display_in_a_notebook(tmp_path, monkeypatch):
    monkeypatch.setenv("IPYTHONDIR", str(tmp_path))
    monkeypatch.setenv("JUPYTER_DATA_DIR", str(tmp_path))  # so that the kernel is this environment's own
    cells = [SETUP_CELL, *(f"print(repr(result := {code}))\nresult" for code in CELLS)]
    notebook = nbformat.v4.new_notebook(cells=list(map(nbformat.v4.new_code_cell, cells)))
    NotebookClient(
        notebook, timeout=600, resources={"metadata": {"path": Path(__file__).parents[2]}}
    ).execute()
    for cell, (expected_text, figure_count) in zip(notebook.cells[1:], CELLS.values(), strict=True):
        printed = "".join(output.text for output in cell.outputs if output.get("name") == "stdout")
        displays = [output.data for output in cell.outputs if "data" in output]
        assert printed.startswith("<") and len(printed) < 120
        assert expected_text in displays[0]["text/html"] and "<b>mine" not in displays[0]["text/html"]
        assert sum(bool(display.get(PLOTLY, {}).get("data")) for display in displays) == figure_count


def test_a_graph_without_labels_shows_its_name_as_text():
    graph = replace(ncore.Graph.from_arrays([[0, 1]]), about=GraphMetadata("<script>"))
    assert "Graph &lt;script&gt;: 2 nodes" in graph._repr_html_()


@pytest.mark.parametrize("scorer", ["evidence", "paper"])
def test_an_explanations_frame_adds_up_to_its_terms_and_scores(scorer):
    explanation = ncore.fit(ncore.load("marketplace"), 0, scorer, refine=False).explain(1)
    totals = explanation.to_frame().pivot_table("value", "term", "class", "sum")[list(explanation.classes)]
    np.testing.assert_allclose(totals.sum(), explanation.scores, atol=1e-4)
    for term in explanation.terms:
        np.testing.assert_allclose(totals.loc[term.name], term.values, atol=1e-6)


@pytest.mark.parametrize("directed", [False, True])
def test_a_graph_goes_to_pyg_and_back(directed):
    split = ncore.Split([0, 1], [2], [3])
    graph = ncore.Graph.from_arrays(
        [[0, 1], [2, 1]],
        [[2.0, 0], [np.nan, 1], [7, 0], [0, 1]],
        [0, 1, 1, -1],
        directed=directed,
        weights=[1, 3],
        splits=[split, split],
    )
    data = graph.to_pyg()
    assert data.validate() and data.x[:, 0].tolist() == [2, 3, 7, 0] and data.train_mask.shape == (4, 2)
    assert graph.to_pyg(1).val_mask.tolist() == [False, False, True, False] and not data.test_mask.any()
    restored = ncore.from_pyg(data)
    assert restored.directed == directed and not (restored.adjacency != graph.adjacency).nnz
    assert restored.labels.tolist() == [0, 1, 1, -1]
    assert "train_mask" not in graph.unlabelled.to_pyg() and graph.unlabelled.to_pyg().y.max() == -1
