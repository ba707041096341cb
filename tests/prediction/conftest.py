import json

import pytest

from ncore import cli


@pytest.fixture
def command(tmp_path, monkeypatch, capsys):
    """Run a command in an empty directory. Return its exit code, stdout (parsed with --json) and stderr."""
    monkeypatch.chdir(tmp_path)

    def run_command(*arguments):
        with pytest.raises(SystemExit) as exit_info:
            cli.main(list(map(str, arguments)))
        out, err = capsys.readouterr()
        return exit_info.value.code, json.loads(out) if "--json" in arguments and out else out, err

    return run_command


@pytest.fixture
def files(tmp_path):
    """Write a job's tables, and return the arguments that name them."""

    def write_tables(job, name="old"):
        paths = [tmp_path / f"{name}-{part}.csv" for part in ("accounts", "transfers")]
        for table, path in zip(job.to_tables(), paths, strict=True):
            table.to_csv(path, index=False)
        return "--nodes", paths[0], "--edges", paths[1]

    return write_tables
