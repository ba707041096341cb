"""`ncore example` writes tables that the reader takes, and replaces no file."""

import pytest


@pytest.mark.parametrize("out", ["new/tables", "new/accounts.SQLite"])
def test_example_tables_are_read_as_one_graph(command, as_json, tmp_path, out):
    assert "Generated" in command("example", "accounts", "--out", tmp_path / out).out
    assert as_json("stats", tmp_path / out, "--label", "status")["nodes"] == 600


def test_an_existing_file_is_kept_and_nothing_is_written(command, tmp_path):
    (tmp_path / "transfers.csv").write_text("mine")
    result = command("example", "accounts", "--out", tmp_path)
    assert result.code == 2 and "transfers.csv exists" in result.err
    assert {path.name: path.read_text() for path in tmp_path.iterdir()} == {"transfers.csv": "mine"}
