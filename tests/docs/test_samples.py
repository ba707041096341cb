"""Run every sample in the documentation: each page from top to bottom, in an empty directory.

A `python` block is executed, and a `sh` block is run line by line. A titled block is written to the file
of that name, except that one titled "Output" must match what the previous block printed.
"""

import re
import shlex
import socket
import subprocess
import sys
import time
from contextlib import ExitStack
from pathlib import Path

import pytest

import ncore
from ncore import cli
from ncore.data import download
from ncore.links import layers

ROOT = Path(__file__).parents[2]
PAGES = [*ROOT.glob("*.md"), *ROOT.glob("docs/**/*.md")]
BLOCK = re.compile(r'^```(\w*)(?: title="(.+?)")?\n(.*?)^```$', re.S | re.M)
SAMPLES = {
    page.relative_to(ROOT).as_posix(): blocks
    for page in PAGES
    if (blocks := BLOCK.findall(page.read_text("utf-8")))
}
SERVER_TIMEOUT_SECONDS = 120


def run_command(line, servers):
    """Run one shell line. Those that would reinstall ncore or rerun this suite get a dry run."""
    match shlex.split(line, comments=True):
        case ["make", *arguments]:
            subprocess.run(["make", "--dry-run", *arguments], cwd=ROOT, check=True)
        case ["python", "-m", "pip", "install", *arguments]:
            offline = ["--dry-run", "--no-deps", "--no-index", "--no-build-isolation"]
            result = subprocess.run(
                [sys.executable, "-m", "pip", "install", *offline, *arguments], cwd=ROOT, capture_output=True
            )
            assert result.returncode == 0 and b"WARNING: ncore" not in result.stderr, result.stderr
        case ["ncore", "dashboard", *arguments]:
            with socket.create_server(("127.0.0.1", 0)) as listener:
                port = listener.getsockname()[1]
            server = start_server(
                ["ncore", "dashboard", *arguments, "--no-browser", f"--port={port}"], servers
            )
            wait_until_listening(server, port)
            server.kill()
        case ["dask", *arguments, "&"]:
            start_server(["dask", *arguments], servers)
        case ["ncore", *arguments]:
            with pytest.raises(SystemExit, match=r"^0$"):
                cli.main(arguments)
        case _:
            pytest.fail(f"No rule runs the sample line {line!r}.")


def start_server(arguments, servers):
    server = servers.enter_context(subprocess.Popen([sys.executable, "-m", *arguments]))
    servers.callback(server.terminate)
    return server


def wait_until_listening(server, port):
    deadline = time.monotonic() + SERVER_TIMEOUT_SECONDS
    while True:
        with socket.socket() as probe:
            if probe.connect_ex(("127.0.0.1", port)) == 0:
                return
        assert server.poll() is None and time.monotonic() < deadline
        time.sleep(0.1)


def find_missing_lines(expected, printed):
    """Return the lines of `expected` that were not printed, ignoring spacing, numbers and " ..."."""

    def normalise(text):
        return re.sub(r" +", " ", re.sub(r"\d+", "0", text))

    return [
        line
        for line in expected.splitlines()
        if not re.search(".*".join(map(re.escape, normalise(line).split(" ..."))), normalise(printed))
    ]


def test_output_check_ignores_only_numbers_and_spacing():
    expected, printed = "AUC is  93.0 ...\nThe gate is open", "AUC is 9.5 on 20 rows\nThe gate is closed"
    assert find_missing_lines(expected, printed) == ["The gate is open"]


@pytest.mark.slow
@pytest.mark.benchmark_data
@pytest.mark.parametrize("page", sorted(SAMPLES))
def test_samples_run(page, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(
        download, "_download_file", lambda *_: pytest.skip("A data set is not in NCORE_DATA.")
    )
    namespace, printed = {"__name__": "__main__"}, ""
    with ExitStack() as servers:
        servers.callback(layers.LAYERS.pop, "cheb", None)  # the link guide registers it
        for language, title, code in SAMPLES[page]:
            if title == "Output":
                assert not find_missing_lines(code, printed), printed
            elif title:
                Path(title).write_text(code, "utf-8")
                if language == "toml":
                    ncore.read_graph(schema=ncore.load_schema(title))
            elif language == "python":
                exec(compile(code, page, "exec"), namespace)
            else:
                assert language == "sh"
                for line in code.replace("\\\n", "").splitlines():
                    run_command(line, servers)
            printed = capsys.readouterr().out
