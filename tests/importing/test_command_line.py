"""The reader's options on the command line."""

import json
from pathlib import Path

import pytest

from ncore import cli


@pytest.fixture
def run_command(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    rows = "".join(f"{row},{5411 + row % 2},{['', 'ok', 'bad'][row % 3]}\n" for row in range(1, 31))
    Path("shops.csv").write_text("shop_id,sector,label\n" + rows)
    Path("owners.csv").write_text("owner_id,age\n1,30\n2,40\n")
    Path("owns.csv").write_text("owner_id,shop_id\n1,1\n1,4\n2,2\n")
    Path("e.csv").write_text("shop_id,other_shop_id,amount\n1,2,5\n2,3,6\n")

    def run_cli(*arguments):
        with pytest.raises(SystemExit) as exit_info:
            cli.main(arguments)
        return exit_info.value.code, *capsys.readouterr()

    return run_cli


def test_stats_counts_kinds_and_relations(run_command):
    tables = (
        "--nodes",
        "owners.csv",
        "--nodes",
        "shops.csv",
        "--edges",
        "owns.csv",
        "--edges",
        "supplies=e.csv",
    )
    code, out, err = run_command("stats", *tables, "--type", "sector=category", "--json")
    result = json.loads(out)
    assert (code, result["kinds"], result["relations"]) == (
        0,
        {"shop": 30, "owner": 2},
        {"owns": 3, "supplies": 2},
    )
    assert [(row["through"], row["edge"]) for row in result["homophily_by_relation"]] == [
        ("owner", 1),
        (None, 0),
    ]
    assert "category: sector" in err
    assert "owns, through a shared owner" in run_command("stats", *tables)[1]
    assert "Expected COLUMN=KIND" in run_command("stats", *tables, "--type", "sector")[2]
    assert "overwrite an input" in run_command("predict", *tables, "--out", "e.csv")[2]


@pytest.mark.parametrize(
    "arguments", [["stats"], ["predict", "--no-refiner"], ["stats", "--label", "nothing"]]
)
def test_control_codes_in_a_file_never_reach_the_terminal(arguments, run_command):
    classes = "", "ok", "b\x9b0mad"
    rows = "".join(f"n\x1b[2J{row},{row % 7},{classes[row % 3]}\n" for row in range(30))
    Path("odd.csv").write_text("id,si\x07ze,label\n" + rows, "utf-8")
    _, out, err = run_command(*arguments, "odd.csv")
    assert not set(out + err) & set("\x1b\x07\x9b") and "si\\x07ze" in out + err


def test_files_need_not_say_which_hold_nodes(run_command):
    result = json.loads(run_command("stats", "owns.csv", "shops.csv", "owners.csv", "--json")[1])
    assert (result["kinds"], result["edges"]) == ({"shop": 30, "owner": 2}, 3)
    assert "give karate alone" in run_command("stats", "karate", "shops.csv")[2]


def test_a_missing_label_is_suggested(run_command):
    Path("shops.csv").write_text(Path("shops.csv").read_text().replace("label", "audit"))
    assert "(--label). The likeliest is 'audit'" in run_command("predict", "shops.csv")[2]


def test_score_lists_only_the_options_that_it_takes(run_command):
    help_text = run_command("score", "--help")[1]
    assert "decimal" in help_text and "link-on" not in help_text


def test_a_model_given_as_the_graph_is_named(run_command):
    out = run_command(
        "predict", "shops.csv", "--no-refiner", "--save-model", "m", "--top", "1", "--out", "o.csv"
    )[1]
    assert "Wrote 1 row to o.csv" in out
    assert "m is a saved model. To use it on new files, run: ncore score m" in run_command("predict", "m")[2]
    assert run_command("explain", "shops.csv", "--node", "3", "--against", "OK", "--no-refiner")[0] == 0
