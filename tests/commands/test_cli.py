import socket

import numpy as np
import pytest

import ncore
from ncore.cli import common
from ncore.core import gate
from ncore.nodes import cached
from ncore.runtime.memory import memory_cache


def test_version_and_the_default_margin(command):
    assert command("--version").out == f"ncore {ncore.__version__}\n"
    assert common.DEFAULT_MARGIN == gate.DEFAULT_MARGIN


def test_datasets(command, as_json):
    datasets = {entry["name"]: entry for entry in as_json("datasets")["datasets"]}
    assert datasets["karate"]["available"] and datasets["cora"]["nodes"] == 2708
    assert "marketplace (generated)" in command("datasets").out


def test_stats(command, as_json):
    output = as_json("stats", "Karate")
    assert (output["nodes"], output["edges"], output["classes"]) == (34, 78, 2)
    assert output["homophily"]["edge"] == pytest.approx(67 / 78)
    assert as_json("stats", "karate", "--split", 0)["homophily"] != output["homophily"]
    assert "0.8590" in command("stats", "karate").out


def test_evaluate_without_the_refiner(as_json):
    output = as_json("evaluate", "karate", "--splits", "3,0-1", "--no-refiner")
    tests = [ncore.fit(ncore.load("karate"), split, refine=False).score() for split in (3, 0, 1)]
    assert [(entry["split"], entry["gate"], entry["refiner"]) for entry in output["splits"]] == [
        (split, "closed", None) for split in (3, 0, 1)
    ]
    assert [entry["scorer"]["test"] for entry in output["splits"]] == tests
    assert output["scorer"] == output["final"] == {"mean": np.mean(tests), "std": np.std(tests)}


def test_evaluate_with_the_gate_a_metric_and_baselines(as_json):
    arguments = "--splits", 0, "--margin", 100, "--metric", "macro-f1", "--baselines"
    output = as_json("evaluate", "karate", *arguments)
    (split,) = output["splits"]
    assert output["settings"] == {"scorer": "evidence", "metric": "macro_f1", "margin": 100}
    assert split["gate"] == "closed" and set(split["refiner"]) == {"val", "test"}
    assert output["baselines"]["Majority"]["mean"] == pytest.approx(100 / 3)
    assert output["baselines"]["GCN"]["our_lead"]["p_value"] is None


def test_evaluate_several_graphs_and_scorers(command, as_json):
    arguments = "evaluate", "karate", "marketplace", "--splits", 0, "--no-refiner"
    output = as_json(*arguments)["evaluations"]
    assert [entry["graph"] for entry in output] == ["karate", "marketplace"]
    assert f"& {output[1]['final']['mean']:.2f} \\\\" in command(*arguments, "--format", "latex").out
    two_scorers = "evaluate", "karate", "--splits", 0, "--no-refiner", "--scorer", "evidence,paper"
    assert "| paper scorer " in command(*two_scorers, "--format", "markdown").out


@pytest.mark.parametrize("scorer", ["evidence", "paper"])
def test_explanation_terms_sum_to_scores(as_json, scorer):
    output = as_json("explain", "karate", "--split", 1, "--node", 33, "--scorer", scorer)
    assert output["predicted"] == output["classes"][np.argmax(output["scores"])]
    np.testing.assert_allclose(
        np.sum([term["values"] for term in output["terms"]], 0), output["scores"], atol=1e-4
    )
    for term in filter(lambda term: term["items"], output["terms"]):
        np.testing.assert_allclose(
            np.sum([item["values"] for item in term["items"]], 0), term["values"], atol=1e-4
        )


def test_users_text_is_printed_as_typed(command, tmp_path):
    names = ["[/bold]", ":smile:"]
    rows = [f"[red]{node},{names[node % 2]}" for node in range(20)]
    (tmp_path / "nodes.csv").write_text("\n".join(["id,kind", *rows]))
    links = [f"[red]{node},[red]{node + 2}" for node in range(18)]
    (tmp_path / "edges.csv").write_text("\n".join(["source,target", *links]))
    files = "--nodes", tmp_path / "nodes.csv", "--edges", tmp_path / "edges.csv", "--label", "kind"
    for result in (command("stats", *files), command("explain", *files, "--node", "[red]4", "--no-refiner")):
        assert result.code == 0 and all(name in result.out for name in names), result.err
    assert "[red]2" in result.out


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("stats karat", "Did you mean 'karate'"),
        ("stats", "Name a graph"),
        ("stats absent.graphml", "absent.graphml"),
        ("explain karate --node [/x]", "Unknown node '[/x]'"),
        ("explain karate --node 0 --split 10", "splits 0 to 9"),
        ("explain karate --node 0 --device tpu", "device"),
        ("evaluate karate --splits 0;1", "such as 0,1"),
        ("evaluate karate --splits 0-999999999", "splits 0 to 9"),
        ("evaluate karate --scorer best", "Unknown scorer"),
        ("evaluate karate --margin nan", "margin"),
        ("evaluate karate --workers 0", "workers"),
        ("evaluate karate --json --format latex", "not both"),
    ],
)
def test_bad_input_exits_2_with_its_cause(command, arguments, message):
    result = command(*arguments.split())
    assert (result.code, result.out) == (2, "") and message in result.err


def test_port_in_use_is_reported(command):
    with socket.create_server(("127.0.0.1", 0)) as server:
        port = server.getsockname()[1]
        result = command("dashboard", "--port", port)
    assert result.code == 2 and f"Port {port} is taken" in result.err


@pytest.mark.parametrize(
    ("arguments", "suffix"), [(["predict"], ".csv"), (["report"], ".html"), (["links", "predict"], ".csv")]
)
def test_an_output_that_cannot_or_must_not_be_written_is_refused(arguments, suffix, command, tmp_path):
    input_path, directory = tmp_path / f"edges{suffix}", tmp_path / f"directory{suffix}"
    input_path.write_text("source,target\na,b\n")  # too small to fit, so the refusal has to come first
    directory.mkdir()
    for out, message in (
        (input_path, "overwrite an input"),
        (directory, "is a directory"),
        (input_path / input_path.name, "Cannot write"),
    ):
        result = command(*arguments, input_path, "--out", out)
        assert result.code == 2 and message in result.err
    assert input_path.read_text() == "source,target\na,b\n"


def test_a_second_explanation_reuses_the_stored_run_at_any_margin(as_json, monkeypatch):
    node = ncore.load("marketplace").ids[7]
    first = as_json("explain", "marketplace", "--node", node, "--split", "3", "--margin", "50")
    memory_cache.remove_graph(ncore.load("marketplace"))
    monkeypatch.setattr(cached, "fit", pytest.fail)
    monkeypatch.setattr(ncore.Run, "fit_refiner", pytest.fail)
    assert as_json("explain", "marketplace", "--node", node, "--split", "3", "--margin", "60") == first


@pytest.mark.parametrize("arguments", ["explain --node 1", "evaluate --splits 0", "report --out r.html"])
def test_runs_on_user_files_are_not_cached_on_disk(command, arguments, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("NCORE_CACHE", str(tmp_path / "cache"))
    rows = "".join(f"{k},{k % 2 + k / 50 + len(arguments)},{'ab'[k % 2]}\n" for k in range(40))
    (tmp_path / "karate.csv").write_text(f"id,size,class\n{rows}")
    assert command(*arguments.split(), "karate.csv", "--label", "class", "--no-refiner").code == 0
    assert not [path for path in tmp_path.glob("cache/**/*") if path.is_file()]
