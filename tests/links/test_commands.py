import json
import shutil
from dataclasses import replace
from pathlib import Path

import networkx as nx
import pandas as pd
import pytest

import ncore
from ncore.cli import main
from ncore.links.metrics import METRICS
from ncore.links.study.results import read_study
from ncore.links.study.runner import run_study

RELEASED = Path(__file__).parents[1] / "data/released/study-v1.sqlite"  # of two generated graphs
RELEASED_PLAN_OPTIONS = [
    "--graph=digits",
    "--graph=marketplace",
    "--bases=1",
    "--comparison=2",
    "--test-edges=100",
]


@pytest.fixture
def run_links_command(capsys):
    def run_command(*arguments):
        with pytest.raises(SystemExit) as exit_info:
            main(["links", *map(str, arguments)])
        output = capsys.readouterr()
        return exit_info.value.code, output.out, output.err

    return run_command


@pytest.fixture
def write_edge_list(tmp_path):
    def write_file(network):
        path = tmp_path / "edges.csv"
        path.write_text("source,target\n" + "".join(f"={a:03},={b:03}\n" for a, b in network.edges))
        return path

    return write_file


@pytest.mark.slow
def test_transfer_from_a_name_to_a_file(run_links_command, write_edge_list):
    path = write_edge_list(nx.powerlaw_cluster_graph(300, 4, 0.8, seed=0))
    code, out, _ = run_links_command("transfer", "karate", path, "--json")
    result = json.loads(out)
    assert code == 0
    assert list(result["source"]) == list(result["target"]) == list(METRICS)
    assert 0.7 < result["target"]["auc"] <= 1
    code, out, _ = run_links_command("transfer", "karate", path, "--no-refiner")
    assert "Adamic-Adar" in out
    assert "No network was trained" in out


def test_predict_keeps_ids_as_typed_and_writes_terms_that_sum(run_links_command, write_edge_list, tmp_path):
    path, out = write_edge_list(nx.powerlaw_cluster_graph(200, 3, 0.8, seed=0)), tmp_path / "links.csv"
    code, output, _ = run_links_command("predict", path, "--node", "=007", "--top", 5, "--out", out, "--json")
    assert code == 0
    assert [link["source"] for link in json.loads(output)["links"]] == ["=007"] * 5
    table = pd.read_csv(out)
    assert (table["source"] == "'=007").all()
    assert table.loc[:, "Baseline":].sum(axis=1).tolist() == pytest.approx(table["score"].tolist())


def test_a_graph_too_small_to_train_on_can_use_a_model_of_another(run_links_command, write_edge_list):
    path = write_edge_list(nx.path_graph(6))
    code, out, err = run_links_command("predict", path)
    assert (code, out) == (2, "")
    assert "too small for link prediction" in err
    code, out, _ = run_links_command("predict", path, "--train-on", "karate", "--no-refiner")
    assert code == 0
    assert "Both are linked to =002" in out


@pytest.fixture
def released_path(tmp_path):
    return Path(shutil.copy(RELEASED, tmp_path))


def test_a_released_study_is_read_analysed_and_exported_untouched(run_links_command, released_path, tmp_path):
    code, out, _ = run_links_command(
        "study", "--database", released_path, "--no-run", "--export", tmp_path, "--json"
    )
    output = json.loads(out)
    assert (code, output["trials"], output["plan"]["steps"], len(output["findings"])) == (0, 40, 50, 13)
    assert pd.read_csv(tmp_path / "trials.csv")["target_auc"].notna().sum() == 40
    assert released_path.read_bytes() == RELEASED.read_bytes()


@pytest.mark.slow
def test_a_released_study_is_extended_only_by_comparable_trials(run_links_command, released_path):
    before = read_study(released_path).trials
    code, _, err = run_links_command(
        "study", "--database", released_path, *RELEASED_PLAN_OPTIONS, "--steps", 60
    )
    assert code == 2
    assert "steps = 50, not 60" in err
    assert "--no-run" in err
    assert (
        run_links_command(
            "study", "--database", released_path, *RELEASED_PLAN_OPTIONS, "--steps", 50, "--comparison", 3
        )[0]
        == 0
    )
    after = read_study(released_path).trials
    assert len(after) == 43
    assert set(before["seconds"]) < set(after["seconds"])


@pytest.mark.slow
def test_a_released_study_is_reproduced_by_new_trials(released_path, tmp_path):
    """If this fails, increment the store's version and run the shipped study again."""
    old = read_study(released_path)
    graphs = {name: ncore.load(name) for name in old.plan.graphs}
    new = run_study(replace(old.plan, comparison=0), graphs, tmp_path / "new.sqlite").trials
    change = (new["target_auc"] - old.trials["target_auc"][: len(new)]).abs()
    assert change.median() < 1e-4
    assert change.max() < 0.02  # rounding grows during training


@pytest.mark.parametrize(
    ("arguments", "expected_message"),
    [
        (["transfer", "karate", "corra"], "Did you mean 'cora'"),
        (["predict", "karate", "--node", "nobody"], "Unknown node"),
        (["predict", "karate", "--out", "links.doc"], ".csv or .xlsx"),
        (["study", "--profile", "huge"], "Unknown profile"),
        (["study", "--bases", "0"], "1 or more"),
        (["study", "--graph", "karate"], "two or more"),
    ],
)
def test_bad_input_exits_2_with_the_cause(run_links_command, arguments, expected_message):
    code, out, err = run_links_command(*arguments)
    assert (code, out) == (2, "")
    assert expected_message in err
