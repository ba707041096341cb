"""A user-supplied refiner function, and the examples in docs/guides/compare.md."""

import re
from pathlib import Path

import numpy as np
import pytest

import ncore
from ncore.core.edit import Edit
from ncore.output.report import render_report

GRAPH = ncore.load("marketplace")
EXAMPLES = re.findall(
    r"```python\n(.*?)```", (Path(__file__).parents[2] / "docs/guides/compare.md").read_text("utf-8"), re.S
)


def refine_with_true_labels(graph, train, labels, prior):
    return prior + 3 * np.eye(3)[GRAPH.labels]


@pytest.fixture(scope="module")
def scorer_run():
    return ncore.fit(GRAPH, 0, refine=False)


def test_function_receives_copies_and_training_labels_only(scorer_run):
    def overwrite_arguments(graph, train, labels, prior):
        assert (graph.labels == -1).all() and not graph.fixed_splits
        assert np.array_equal(train, scorer_run.split.train) and np.array_equal(labels, GRAPH.labels[train])
        np.testing.assert_array_equal(prior, scorer_run.fitted.scores / scorer_run.fitted.temperature)
        train[:], labels[:], prior[:] = 0, 0, 0
        return prior

    run = ncore.fit(GRAPH, 0, refiner=overwrite_arguments)
    assert run.gate.gain < 0 and not run.gate_open
    assert run.explain(7).to_dict() == scorer_run.explain(7).to_dict() and run.score(
        "train"
    ) == scorer_run.score("train")
    np.testing.assert_array_equal(run.model.apply(GRAPH, 0).predictions, scorer_run.predictions)


def test_open_gate_gives_one_item_and_a_model_that_cannot_be_saved(scorer_run, tmp_path):
    run = ncore.fit(GRAPH, 0, refiner=refine_with_true_labels)
    assert run.gate_open and run.score("test") > scorer_run.score("test")
    explanation = run.explain(7)
    (item,) = explanation.terms[-1].items
    np.testing.assert_allclose(item.values, 3 * np.eye(3)[GRAPH.labels[7]], atol=1e-5)
    np.testing.assert_allclose(sum(term.values for term in explanation.terms), run.scores[7], atol=1e-4)
    assert "one bar" in explanation.notes[-1] and "your own function" in render_report(run, nodes=[7])
    assert run.what_if(Edit(7)).predicted == explanation.predicted
    with pytest.raises(ncore.InputError, match="edited graph"):
        run.what_if(Edit(7, labels={int(GRAPH.neighbours(7)[0]): 0}))
    for operation in (
        lambda: run.model.save(tmp_path / "m"),
        run.model.to_bytes,
        lambda: run.model.apply(GRAPH),
    ):
        with pytest.raises(ncore.InputError, match="your own function"):
            operation()
    assert not any(tmp_path.iterdir())
    assert ncore.load_model(run.scorer_alone().model.to_bytes()).gate is None


def test_probabilities_are_accepted_and_invalid_output_is_reported(scorer_run):
    np.testing.assert_allclose(
        scorer_run.apply_external_refiner(lambda *_: scorer_run.probabilities).get_probabilities("refiner"),
        scorer_run.probabilities,
        atol=1e-6,
    )
    for logits, message in [
        (None, "shape"),
        (np.zeros((5, 3)), r"\[1500, 3\].*\[5, 3\]"),
        (np.full((1500, 3), np.nan), "finite"),
    ]:
        with pytest.raises(ncore.InputError, match=message):
            scorer_run.apply_external_refiner(lambda *_, logits=logits: logits)
    for options in ({"refiner": False}, {"refiner": refine_with_true_labels, "refine": False}):
        with pytest.raises(ncore.InputError, match="takes a function"):
            ncore.fit(GRAPH, 0, **options)


def test_evaluate_gates_the_function_on_each_split_and_never_caches_it():
    improved = ncore.evaluate(GRAPH, splits=[0, 1], refiner=refine_with_true_labels, persist=True)
    unchanged = ncore.evaluate(GRAPH, splits=[0, 1], refiner=lambda *arguments: arguments[3], persist=True)
    assert [result.gate_open for result in (*improved.splits, *unchanged.splits)] == [
        True,
        True,
        False,
        False,
    ]
    assert (
        improved.scores("final")
        == improved.scores("refiner")
        != unchanged.scores("refiner")
        == unchanged.scores("scorer")
    )


@pytest.mark.slow
def test_the_guides_examples_run(monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    compared, refined, drawn = namespaces = [{} for _ in EXAMPLES]
    for code, namespace in zip(EXAMPLES, namespaces, strict=True):
        exec(code, namespace)
    assert compared["comparison"].gate.refiner > 50 and not compared["comparison"].warnings
    run = refined["run"]
    assert run.gate.refiner > run.score_majority_baseline("val") + 10 and run.gate.fixed + run.gate.broken
    assert all(figure.data and figure.to_json() for figure in drawn["figures"])
