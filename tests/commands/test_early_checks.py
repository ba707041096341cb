"""Commands refuse bad options and outputs before any fit, and the dashboard starts and exits cleanly."""

import errno
import socket
import subprocess
import sys
from pathlib import Path

import pytest

from ncore.cli import dashboard
from ncore.cli.outputs import check_outputs
from ncore.core.errors import InputError
from ncore.nodes.scorers.evidence.scorer import EvidenceScorer
from ncore.output import spreadsheets

ROWS = "id,size,class\n" + "".join(f"n{row},{row % 7},{'ab'[row % 2] * (row < 40)}\n" for row in range(60))
WRITING_COMMANDS = [
    "predict nodes.csv --label class --out output.xlsx",
    "predict nodes.csv --label class --contributions output.csv",
    "predict nodes.csv --label class --save output.ncore",
    "predict nodes.csv --label class --save-model output.ncore-model",
    "doubts nodes.csv --label class --out output.csv",
    "report nodes.csv --label class --out output.html",
    "links predict nodes.csv --label class --out output.csv",
    "links study --graph nodes.csv --graph karate --database output.sqlite",
]


@pytest.fixture(autouse=True)
def forbid_fitting(monkeypatch, tmp_path):
    monkeypatch.setattr(EvidenceScorer, "fit", lambda *arguments: pytest.fail("a fit started"))
    monkeypatch.setenv("NCORE_CACHE", str(tmp_path / "cache"))
    monkeypatch.chdir(tmp_path)
    Path("nodes.csv").write_text(ROWS)


@pytest.mark.parametrize("arguments", WRITING_COMMANDS)
def test_another_name_of_an_input_is_refused(command, arguments):
    """A hard link is what a case-insensitive file system makes of Nodes.csv: one file with two names."""
    Path(arguments.split()[-1]).hardlink_to("nodes.csv")
    result = command(*arguments.split())
    assert result.code == 2 and "would overwrite an input, nodes.csv" in result.err


@pytest.mark.parametrize("arguments", WRITING_COMMANDS)
def test_a_locked_output_is_refused(command, arguments, monkeypatch):
    output, open_path = Path(arguments.split()[-1]), Path.open

    def open_unless_locked(path, *options, **keywords):
        if path.name == output.name:
            raise PermissionError(errno.EACCES, "Permission denied")
        return open_path(path, *options, **keywords)

    output.touch()
    monkeypatch.setattr(Path, "open", open_unless_locked)
    result = command(*arguments.split())
    assert result.code == 2 and f"Cannot write {output}: Permission denied. If another program" in result.err


def test_inputs_include_the_files_of_directories_and_schemas():
    inputs = [Path("nodes.csv"), Path("links/part-0.csv")]
    others = [Path("results/ranked.csv"), Path("report.html")]
    for path in inputs + others:
        path.parent.mkdir(exist_ok=True)
        path.touch()
    Path("shop.toml").write_text('version = 1\n[tables.a]\npath = "nodes.csv"\n[tables.b]\npath = "links"\n')
    for source in (["."], ["shop.toml"], ["--nodes", "a=nodes.csv", "--edges", "links"]):
        check_outputs(others, [*source, "--exclude", "~unknown", "x" * 300])
        for path in inputs:
            with pytest.raises(InputError, match="overwrite an input"):
                check_outputs([path], source)


def test_output_checks_leave_no_files(tmp_path):
    check_outputs([Path("new/a.csv"), Path("new/b.csv"), Path("a.csv")])
    assert list(tmp_path.iterdir()) == [tmp_path / "nodes.csv"]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("predict --recall 80", "--rank-by"),
        ("predict --cut-off 0.5 --rank-by confidence", "--rank-by"),
        ("predict --out a.csv --contributions new/../a.csv", "another output"),
        (f"predict --out {'x' * 300}.csv", "Cannot write"),
        ("predict --all --out a.xlsx", "holds 30 rows, not 60"),
        ("predict --contributions a.xlsx", "holds 30 rows, not 40"),
        ("predict --device tpu", "Unknown device"),
        ("predict --margin nan", "margin"),
        ("explain --node n1 --device cuda:99", "not available"),
        ("evaluate --splits 0,10", "splits 0 to 9"),
        ("evaluate --metric best", "Unknown metric"),
        ("doubts --scorer best", "Unknown scorer"),
        ("report --out a.html --adjust Prio=2", "Did you mean 'Prior'"),
        ("report --out a.html --adjust Prior=2000", "from 0 to 1000"),
        ("links predict --top 200000", "--top must be"),
    ],
)
def test_invalid_options_are_refused(command, arguments, message, monkeypatch):
    monkeypatch.setattr(spreadsheets, "MAX_EXCEL_ROWS", 30)
    result = command(*arguments.split(), "nodes.csv", "--label", "class")
    assert result.code == 2 and message in result.err


def test_reserved_default_ports_are_skipped(monkeypatch, capsys):
    def create_server(address):
        if address[1] < 8503:
            raise PermissionError(errno.EACCES, "Permission denied")
        return socket.socket()

    monkeypatch.setattr(socket, "create_server", create_server)
    assert dashboard._find_free_port(None) == 8503
    assert "so port 8503 is used" in capsys.readouterr().err
    with pytest.raises(InputError, match=r"Port 8501 cannot be used \(Permission denied\)"):
        dashboard._find_free_port(8501)


EXIT_DURING_JOBS = """
import atexit, threading, time
from ncore.runtime import background, executor, threads

started = threading.Barrier(4)

def map_forever(progress):
    started.wait()
    while True:
        progress(0, "")
        threads.parallel_map(time.sleep, [0.001] * 2)

def run_tasks_forever(progress):
    started.wait()
    list(executor.run_tasks(lambda _, delay: time.sleep(delay), [0.001] * 10**6, progress=progress))

background.start_job("map", map_forever)
background.start_job("tasks", run_tasks_forever)
threading.Thread(target=map_forever, args=(lambda *_: None,), daemon=True).start()  # like the warm-up
atexit.register(time.sleep, 0.3)
started.wait()
time.sleep(0.2)
"""


def test_exit_during_jobs_prints_nothing(monkeypatch):
    monkeypatch.setenv("NCORE_THREADS", "2")
    result = subprocess.run(
        [sys.executable, "-c", EXIT_DURING_JOBS],
        cwd=Path(__file__).parents[2],
        capture_output=True,
        text=True,
    )
    assert (result.returncode, result.stderr) == (0, "")
