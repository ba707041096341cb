import io
import json
from dataclasses import replace

import numpy as np
import openpyxl
import pandas as pd
import pytest

import ncore
from ncore import cli
from ncore.core.errors import InputError
from ncore.data.generate import planted_graph
from ncore.io.example import generate_example_tables
from ncore.nodes.refiner import training
from ncore.nodes.refiner.model import Refiner
from ncore.output import spreadsheets
from ncore.validation.plan import choose_splitter, plan_validation


@pytest.fixture(scope="module")
def graph():
    return ncore.from_pandas(*generate_example_tables(), label="status", link_on="device_id")


@pytest.fixture(scope="module")
def prediction(graph):
    return ncore.predict(graph, refine=False)


@pytest.fixture
def run_command(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    for frame, name in zip(generate_example_tables(), ("a.csv", "t.csv"), strict=True):
        frame.to_csv(name, index=False)

    def run_predict(*arguments):
        with pytest.raises(SystemExit) as exit_info:
            cli.main(["predict", "--no-refiner", *arguments])
        return exit_info.value.code, *capsys.readouterr()

    return run_predict


def test_every_unlabelled_node_is_ranked_by_the_rare_class(graph, prediction):
    table = prediction.table()
    assert sorted(table["id"]) == sorted(graph.ids[graph.labels < 0])
    assert list(table)[:4] == ["id", "predicted", "confidence", "reason 1"]
    assert table["probability of fraud"].is_monotonic_decreasing
    assert prediction.table("confidence")["confidence"].is_monotonic_decreasing
    assert len(prediction.run.split.train) == (graph.labels >= 0).sum()
    assert (
        prediction.quality.scores["average_precision"] > 3 * prediction.quality.majority["average_precision"]
    )


def test_quality_is_that_of_fits_that_never_saw_their_hold_outs(graph, prediction):
    trials, is_correct, probabilities, truth = choose_splitter(graph).split(graph), [], [], []
    for trial in trials:
        labels = graph.labels.copy()
        labels[trial.test] = -1
        trial_run = ncore.fit(replace(graph, labels=labels), ncore.Split(trial.train, [], []))
        is_correct += list(trial_run.predictions[trial.test] == graph.labels[trial.test])
        probabilities += list(trial_run.probabilities[trial.test, 0])
        truth += list(graph.labels[trial.test])
    assert sorted(np.concatenate([trial.test for trial in trials])) == list(np.flatnonzero(graph.labels >= 0))
    assert prediction.quality.scores["accuracy"] == pytest.approx(100 * np.mean(is_correct))
    first = np.array(truth)[np.argsort(probabilities)[-30:]]
    assert prediction.quality.compute_precision_at(0, 30).found == (first == 0).sum()


def test_the_latest_nodes_can_be_held_out(graph):
    plan = plan_validation(graph, choose_splitter(graph, "Last Login"))
    dates = graph.features.matrix[:, [graph.features.names.index("last login")]].toarray().ravel()
    for trial in plan.trials:
        assert dates[trial.train].max() < dates[trial.test].min()
        assert len(trial.test) / (graph.labels >= 0).sum() == pytest.approx(0.2, abs=0.03)
    assert "last login" not in plan.graph.features.names
    assert (
        "last login, from 2024-0"
        in ncore.predict(graph, latest_by="Last Login", refine=False).quality.description
    )
    with pytest.raises(InputError, match="Choose from: last login"):
        choose_splitter(graph, "opened")


@pytest.mark.parametrize("helps", [True, False])
def test_the_refit_keeps_the_gate_decision(helps, graph, monkeypatch):
    """A refiner that knows the answers opens the gate, and one that changes nothing does not."""
    trained_on = []

    def skip_networks(refiner, task, *rest):
        trained_on.append(len(task.nodes))
        return refiner

    answers = 50.0 * (graph.labels[:, None] == [0, 1]) * helps
    monkeypatch.setattr(training, "_add_networks", skip_networks)
    monkeypatch.setattr(Refiner, "compute_correction", lambda self, inputs, nodes: answers[nodes])
    prediction = ncore.predict(graph, metric="roc_auc", margin=0)
    trials = choose_splitter(graph).split(graph)
    assert prediction.run.gate_open == helps
    assert prediction.run.gate.size == len(trials[0].test)
    assert (
        trained_on
        == [*(len(trial.train) for trial in trials), (graph.labels >= 0).sum()][: 6 if helps else 1]
    )
    terms = prediction.tabulate_contributions(prediction.rank_nodes(top=30))
    assert ("Neural correction" in terms) == helps
    assert np.allclose(terms.iloc[:, 2:-1].sum(axis=1), terms["score"], atol=1e-4)


def test_a_real_refiner_that_opens_the_gate_is_in_the_refit():
    full_graph = planted_graph(homophily=0.25, interaction=1, in_words=True)
    is_hidden = np.arange(full_graph.num_nodes) % 4 == 0
    edges = np.column_stack(full_graph.adjacency.nonzero())
    graph = ncore.Graph.from_arrays(edges, full_graph.features, np.where(is_hidden, -1, full_graph.labels))
    refined, unrefined = ncore.predict(graph), ncore.predict(graph, refine=False)
    assert refined.run.gate_open
    assert len(refined.run.split.train) == (~is_hidden).sum()
    is_correct = [
        (each.run.predictions == full_graph.labels)[is_hidden].mean() for each in (refined, unrefined)
    ]
    assert is_correct[0] > is_correct[1]
    terms = refined.tabulate_contributions(refined.rank_nodes(top=30))
    assert terms["Neural correction"].abs().max() > 0
    assert np.allclose(terms.iloc[:, 2:-1].sum(axis=1), terms["score"], atol=1e-4)


def test_400_to_1_gets_a_metric_that_the_majority_guess_cannot_win():
    rng, rare = np.random.default_rng(0), np.arange(4010) < 10
    graph = ncore.from_pandas(pd.DataFrame({"y": rare, "size": rng.normal(4 * rare)}))
    quality = ncore.predict(graph, refine=False).quality
    assert quality.metric == "average_precision"
    assert quality.majority["average_precision"] < 1 < 99 < quality.majority["accuracy"]
    assert "commonest class scores 0.2%" in quality.summary()


def test_without_edges_nodes_are_classified_from_features(read_texts):
    rows = "".join(f"n{k},{k % 2 * 10 + k / 100},{'ab'[k % 2]}\n" for k in range(40))
    table = ncore.predict(read_texts(f"id,size,class\n{rows}last,10.2,\n").graph, refine=False).table()
    assert table.iloc[0][["id", "predicted", "reason 1"]].tolist() == [
        "last",
        "b",
        "size = 10.2 (typical: 10.01)",
    ]


def test_very_few_labels_give_predictions_and_a_warning(read_texts):
    prediction = ncore.predict(read_texts("id,class\na,x\nb,y\nc,\n", "a,c\n").graph)
    assert list(prediction.table()["id"]) == ["c"]
    assert "too few" in prediction.quality.summary()
    with pytest.raises(InputError, match="nothing to tell apart"):
        ncore.predict(read_texts("id,class\na,x\nb,x\nc,\n", label="class").graph, refine=False)


def test_the_command(run_command):
    files = "--nodes", "a.csv", "--edges", "t.csv", "--label", "status"
    code, out, err = run_command(
        *files, "--out", "p.csv", "--json", "--contributions", "c.parquet", "--save", "g.ncore"
    )
    printed, written = json.loads(out), pd.read_csv("p.csv")
    assert (code, printed["rows"], printed["ranked_by"]) == (0, len(written), "fraud")
    assert "Dropped 1 self-loop" in err
    assert list(pd.read_parquet("c.parquet")["id"][::2]) == list(written["id"])
    assert run_command("g.ncore", "--out", "all.xlsx", "--all")[0] == 0
    assert len(pd.read_excel("all.xlsx", engine="openpyxl")) == 600
    for arguments, cause in (
        ((*files, "--out", "a.csv"), "overwrite an input"),
        ((*files, "--out", "p.pdf"), ".xlsx"),
        ((*files, "--rank-by", "frod"), "Did you mean 'fraud'"),
        (files[:4], "--label"),
        (("missing.csv",), "Cannot read missing.csv"),
    ):
        code, _, err = run_command(*arguments)
        assert code == 2
        assert cause in err


def test_text_stays_text_in_spreadsheets():
    cells_as_typed = [
        "=1+1",
        "@SUM(A1)",
        "+cmd",
        "-2+3",
        "<b>x</b>",
        "http://example.org",
        "{=A1}",
        "007",
        "-1",
    ]
    frame = pd.DataFrame({"=name": cells_as_typed, "score": -0.5})
    cells = list(openpyxl.load_workbook(io.BytesIO(spreadsheets.to_excel({"a/b": frame}))).active["A"])
    assert [(cell.value, cell.data_type, cell.hyperlink) for cell in cells] == [
        (text, "s", None) for text in ["=name", *cells_as_typed]
    ]
    parsed = pd.read_csv(io.BytesIO(spreadsheets.to_csv(frame)), dtype=str)
    assert list(parsed["'=name"]) == [f"'{text}" for text in cells_as_typed[:4]] + cells_as_typed[4:]
    assert set(parsed["score"]) == {"-0.5"}
