"""External predictions: all input formats agree, invalid input is reported, and label leakage is detected."""

import json

import numpy as np
import pandas as pd
import pytest
import torch
from sklearn.metrics import average_precision_score

import ncore
from ncore import cli
from ncore.analysis.colouring import colour_by_disagreement
from ncore.analysis.slices import COMPARISON_GROUPINGS, compare_group_accuracy
from ncore.data.storage import save_graph
from ncore.nodes import cached
from ncore.runtime import disk
from ncore.runtime.memory import memory_cache

GRAPH = ncore.load("marketplace")
CLASSES = np.array(GRAPH.classes)


@pytest.fixture(scope="module")
def run():
    return ncore.fit(GRAPH, 1, refine=False)


def generate_probabilities(seed, signal=1.5):
    """Return probabilities whose quality is the same on training and held-out nodes."""
    logits = np.random.default_rng(seed).normal(size=(GRAPH.num_nodes, 3)) + signal * np.eye(3)[GRAPH.labels]
    return np.exp(logits) / np.exp(logits).sum(1, keepdims=True)


def build_wide_table(probabilities, prefix=""):
    return pd.DataFrame(probabilities, columns=[prefix + name for name in CLASSES]).assign(id=GRAPH.ids)


def run_command(capsys, *arguments):
    with pytest.raises(SystemExit) as exit_info:
        cli.main(list(map(str, arguments)))
    output = capsys.readouterr()
    return exit_info.value.code, output.out, output.err


def test_scores_gate_and_groups_match_manual_counts(run):
    probabilities, labels, (val, test) = (
        generate_probabilities(0),
        GRAPH.labels,
        (run.split.val, run.split.test),
    )
    result, reference_correct, challenger_correct = (
        run.compare(probabilities, name="mine"),
        run.predictions == labels,
        probabilities.argmax(1) == labels,
    )
    summary = result.to_dict()
    assert summary["ncore"] == pytest.approx({"val": run.score("val"), "test": run.score("test")})
    assert summary["theirs"] == pytest.approx(
        {"val": 100 * challenger_correct[val].mean(), "test": 100 * challenger_correct[test].mean()}
    )
    assert (result.gate.fixed, result.gate.broken) == (
        (challenger_correct & ~reference_correct)[val].sum(),
        (reference_correct & ~challenger_correct)[val].sum(),
    )
    assert (
        summary["gate"] == "closed"
        and summary["validation"]["low"] < result.gate.gain < summary["validation"]["high"] < 0
    )
    assert "mine scored" in result.verdict and not result.warnings
    disagreement_indices = np.setdiff1d(
        np.flatnonzero(probabilities.argmax(1) != run.predictions), run.split.train
    )
    assert sorted(result.disagreements()["Node"]) == list(GRAPH.ids[disagreement_indices])
    colours = colour_by_disagreement(result, disagreement_indices)
    assert np.array_equal(
        colours.values == colours.names.index("mine is right"), challenger_correct[disagreement_indices]
    )
    for grouping in COMPARISON_GROUPINGS:
        table = compare_group_accuracy(result, grouping)
        assert np.average(table["Theirs"], weights=table["Nodes"]) == pytest.approx(summary["theirs"]["test"])
        assert np.average(table["Ours"], weights=table["Nodes"]) == pytest.approx(summary["ncore"]["test"])


def test_a_run_does_not_beat_itself_and_a_better_model_opens_the_gate(run):
    same = run.compare(run.probabilities, name="ncore")
    assert (same.gate.gain, same.gate.open, len(same.disagreement_indices)) == (0, False, 0)
    assert list(same.scores["Model"]) == ["ncore", "ncore (yours)"]
    assert (
        run.compare(generate_probabilities(0, 4)).gate.open
        and not run.with_margin(50).compare(generate_probabilities(0, 4)).gate.open
    )


def test_all_input_formats_give_the_same_predictions(run, tmp_path):
    probabilities, others = generate_probabilities(1), generate_probabilities(2)
    predictions, holdout_indices = probabilities.argmax(1), np.r_[run.split.val, run.split.test]
    long = pd.concat(
        [build_wide_table(others).assign(split=0), build_wide_table(probabilities).assign(split=1)]
    )
    np.save(tmp_path / "many.npy", np.stack([others, probabilities]))
    long.sample(frac=1, random_state=0).to_csv(tmp_path / "long.csv", index=False)
    build_wide_table(probabilities, "probability of ").to_csv(
        tmp_path / "german.csv", sep=";", decimal=",", index=False
    )
    build_wide_table(probabilities, "p_").to_parquet(tmp_path / "table.parquet")
    build_wide_table(probabilities).iloc[:, ::-1].to_excel(tmp_path / "book.xlsx", index=False)
    pd.DataFrame(probabilities, index=GRAPH.ids).to_csv(tmp_path / "numbered.csv")
    for source in [
        *tmp_path.iterdir(),
        torch.tensor(np.log(probabilities) + 3, requires_grad=True),
        probabilities.tolist(),
        build_wide_table(probabilities).iloc[holdout_indices].set_index("id").assign(split="test"),
        pd.DataFrame(probabilities, index=GRAPH.ids),
    ]:
        result = run.compare(source).challenger.probabilities[holdout_indices]
        np.testing.assert_allclose(result, probabilities[holdout_indices], atol=1e-6, err_msg=str(source))
    pd.DataFrame({"node": GRAPH.ids, "split_0": CLASSES[0], "split_1": CLASSES[predictions]}).to_csv(
        tmp_path / "w.csv"
    )
    for source in [
        tmp_path / "w.csv",
        predictions,
        np.stack([others.argmax(1), predictions]),
        pd.Series(CLASSES[predictions], GRAPH.ids).str.upper(),
        pd.DataFrame({"id": GRAPH.ids, "label": CLASSES[GRAPH.labels], "predicted": predictions}),
    ]:
        np.testing.assert_array_equal(run.compare(source).challenger.predictions, predictions)


def test_binary_input_needs_one_column_and_ranking_metrics_warn_of_hard_labels():
    graph = ncore.load("karate")
    run, probability = ncore.fit(graph, 0, refine=False, metric="ap"), np.random.default_rng(0).random(34)
    ranked, val = probability if run.positive_class else 1 - probability, run.split.val
    expected = 100 * average_precision_score(graph.labels[val] == run.positive_class, ranked[val])
    for source in (probability, pd.DataFrame({"id": graph.ids, f"P({graph.classes[0]})": 1 - probability})):
        result = run.compare(source)
        assert result.gate.refiner == pytest.approx(expected) and not result.warnings
    low, high = result.interval()
    assert low < result.gate.gain < high
    assert "classes only" in run.compare(probability.round()).warnings[0]


def test_invalid_input_is_reported(run, tmp_path):
    table, absent = build_wide_table(generate_probabilities(0)), run.split.test[0]
    np.save(tmp_path / "objects.npy", np.array([{}]))
    for source, message in [
        (table.replace({"id": {"acct-0007": "acct-9999"}}), "not in the graph: 'acct-9999'"),
        (table.drop(absent), f"no prediction for '{GRAPH.ids[absent]}'"),
        (table.assign(fraudster=table["fraudster"].drop(absent)), f"no prediction for '{GRAPH.ids[absent]}'"),
        (table[["id"]].assign(predicted="crook"), "classes that the graph lacks: 'crook'"),
        (table.rename(columns={"fraudster": "crook"}), "none for 'fraudster'.*'crook'"),
        (table.assign(fraudster="high"), "'fraudster' does not hold numbers"),
        (pd.concat([table, table[:1]]), "several rows for 'acct-0001'"),
        (table.assign(split=3), "split 3 only, and none for split 1"),
        (table.assign(split=12), "Unknown split 12"),
        (table[:0], "no rows"),
        (generate_probabilities(0)[:, :2], r"shape \[1500, 2\].*\[1500, 3\]"),
        (None, "shape"),
        (np.full(1500, 3), "classes that the graph lacks: '3'"),
        (tmp_path / "objects.npy", "not an array of numbers"),
        (tmp_path / "absent.csv", "Cannot read"),
    ]:
        with pytest.raises(ncore.InputError, match=message):
            run.compare(source)
    with pytest.raises(ncore.InputError, match="adjusted by hand"):
        run.scale_terms({"Prior": 2}).compare(table)


def test_leakage_is_reported_only_for_models_trained_on_holdout_labels(run):
    def get_leakage_warnings(nodes):
        probabilities = generate_probabilities(3)
        probabilities[nodes] = np.eye(3)[GRAPH.labels[nodes]]
        return " ".join(run.compare(probabilities).warnings)

    assert "this split's validation labels" in get_leakage_warnings(run.split.val)
    assert "this split's test labels" in get_leakage_warnings(run.split.test)
    assert "the training labels of split 4" in get_leakage_warnings(GRAPH.splits[4].train)
    assert "validation and test labels" in get_leakage_warnings(slice(None))
    assert not get_leakage_warnings(run.split.train)
    # A third fewer mistakes than ncore is suspect only with no gap between training and held-out nodes.
    predictions, wrong = run.predictions.copy(), np.flatnonzero(run.predictions != GRAPH.labels)
    predictions[wrong[::3]] = GRAPH.labels[wrong[::3]]
    assert "validation and test labels" in run.compare(predictions).warnings[0]
    predictions[run.split.train] = GRAPH.labels[run.split.train]
    assert not run.compare(predictions).warnings
    # A far better model is not suspect either, if it shows that gap.
    predictions[np.delete(wrong, np.s_[::3])[::2]] = GRAPH.labels[np.delete(wrong, np.s_[::3])[::2]]
    assert run.compare(predictions).gate.open and not run.compare(predictions).warnings
    assert not any(run.compare(generate_probabilities(seed, 1 + seed / 30)).warnings for seed in range(30))


def test_the_commands_compare_and_add_a_row(run, tmp_path, capsys):
    file = tmp_path / "my <GAT>.csv"
    build_wide_table(generate_probabilities(0)).to_csv(file, index=False)
    arguments, expected = ["marketplace", "--predictions", file, "--no-refiner"], run.compare(file).to_dict()
    assert json.loads(run_command(capsys, "compare", *arguments, "--split", 1, "--json")[1]) == expected
    output = run_command(capsys, "compare", *arguments, "--split", 1, "--name", "net")[1]
    assert "net scored" in output and "95% interval" in output and "by local homophily" in output

    row = json.loads(run_command(capsys, "evaluate", *arguments, "--splits", 1, "--json")[1])["baselines"]
    assert row["my <GAT> (yours)"]["scores"] == [expected["theirs"]["test"]]
    code, _, error = run_command(capsys, "evaluate", *arguments)
    assert code == 2 and "names no split" in error
    build_wide_table(generate_probabilities(0)).assign(split=1).to_csv(file, index=False)
    assert (
        "my <GAT> (yours, split 1 only)" in run_command(capsys, "evaluate", *arguments, "--splits", "0-1")[1]
    )

    assert run_command(capsys, "report", *arguments, "--split", 1, "--out", tmp_path / "report.html")[0] == 0
    page = (tmp_path / "report.html").read_text("utf-8")
    assert "<td>my &lt;GAT&gt; (yours)</td>" in page and f">{expected['theirs']['test']:.2f}<" in page
    assert "Compared with my &lt;GAT&gt;" in page and "<GAT>" not in page and str(tmp_path) not in page


def test_runs_are_cached_on_disk_for_saved_graphs_only(tmp_path, capsys, monkeypatch):
    monkeypatch.setenv("NCORE_CACHE", str(tmp_path / "cache"))
    table = pd.DataFrame({"id": range(60), "size": np.arange(60) % 7, "label": ["a", "b"] * 30})
    table.to_csv(tmp_path / "own.csv", index=False)
    save_graph(ncore.from_pandas(table.assign(size=table["size"] + 1)), tmp_path / "own.ncore")
    arguments = ["--node", 3, "--no-refiner", "--json"]
    assert run_command(capsys, "explain", tmp_path / "own.csv", *arguments)[0] == 0
    assert not disk.get_results_directory().exists()
    first = run_command(capsys, "explain", tmp_path / "own.ncore", *arguments)
    memory_cache.clear()
    monkeypatch.setattr(cached, "fit", None)
    assert first[0] == 0 and run_command(capsys, "explain", tmp_path / "own.ncore", *arguments) == first
    assert (
        run_command(capsys, "report", tmp_path / "own.ncore", "--no-refiner", "--out", tmp_path / "r.html")[0]
        == 0
    )
