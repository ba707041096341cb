"""The extensions in CONTRIBUTING.md must work when they are registered as it says."""

import re
from pathlib import Path

import numpy as np

import ncore
from ncore.data.generate import planted_graph
from ncore.io import formats
from ncore.nodes.scorers.evidence import fitted, terms

PAGE = (Path(__file__).parents[2] / "CONTRIBUTING.md").read_text("utf-8")


def load_definition(name):
    namespace = {}
    exec(next(code for code in re.findall(r"```python\n(.*?)```", PAGE, re.S) if name in code), namespace)
    return namespace[name]


def test_the_example_format_is_detected_and_read(monkeypatch, tmp_path):
    monkeypatch.setitem(formats._TEXT_READERS, r"^\w+ -> ", load_definition("read_arrows"))
    (tmp_path / "links.txt").write_text("a -> b c\nb c -> d\n")
    graph, _ = ncore.read_graph(tmp_path / "links.txt")
    assert graph.directed and sorted(graph.ids) == ["a", "b c", "d"]


def test_the_example_term_is_fitted_explained_saved_and_edited(monkeypatch):
    extended = (*terms.TERMS, load_definition("TwoSteps")())
    for module in (terms, fitted):
        monkeypatch.setattr(module, "TERMS", extended)
    rng = np.random.default_rng(0)
    labels, edges = rng.integers(2, size=400), rng.integers(400, size=(1600, 2))
    words = rng.random((400, 60)) < np.where(np.arange(60) % 2 == labels[:, None], 0.1, 0.05)
    graph = ncore.Graph.from_arrays(edges[labels[edges[:, 0]] == labels[edges[:, 1]]], words, labels)

    run = ncore.fit(graph, weights={"two_steps": 1.0}, refine=False)
    node = int(run.split.test[graph.degrees[run.split.test].argmax()])
    before, after = (
        next(term for term in explanation.terms if term.name == "Two steps")
        for explanation in (run.explain(node), run.what_if(ncore.Edit(node, graph.neighbours(node)[:1])))
    )
    assert run.score() > 70 and not np.allclose(before.values, after.values)
    np.testing.assert_allclose(sum(item.values for item in before.items), before.values, atol=1e-4)
    reloaded = ncore.load_model(run.model.to_bytes()).apply(graph, 0)
    np.testing.assert_allclose(reloaded.scores, run.scores, atol=1e-4)

    assert ncore.fit(planted_graph(nodes=200), refine=False).explain(0).terms  # a graph with no words
