"""The origins that the dashboard accepts, and its lack of network access. All traffic is on loopback."""

import socket
import subprocess
import sys
import time
from contextlib import contextmanager, suppress
from pathlib import Path

import pytest
from websockets.exceptions import InvalidStatus
from websockets.sync.client import connect

from ncore import cli

ROOT = Path(__file__).parents[2]
# Runs a module under an audit hook that logs and blocks every connection beyond loopback.
AUDITED_RUNNER = """
import runpy, sys
log, module = sys.argv.pop(1), sys.argv.pop(1)
def watch(event, details):
    position = {"socket.getaddrinfo": 0, "socket.connect": 1}.get(event)
    if position is not None and "127.0.0.1" not in repr(details[position]):
        with open(log, "a") as file:
            print(event, details, file=file)
        raise OSError("not loopback")
sys.addaudithook(watch)
runpy.run_module(module, run_name="__main__")
"""


@contextmanager
def serve_dashboard(log, *arguments):
    """Start a server, and yield a function that tests whether it accepts an origin and a host."""
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]

    def is_accepted(origin, host="127.0.0.1"):
        address, connection = (
            f"ws://{host}:{port}/_stcore/stream",
            socket.create_connection(("127.0.0.1", port)),
        )
        with (
            connection,
            suppress(InvalidStatus),
            connect(address, sock=connection, origin=origin, open_timeout=120),
        ):
            return True
        return False

    with subprocess.Popen(
        [sys.executable, "-c", AUDITED_RUNNER, log, *arguments, str(port)], cwd=ROOT
    ) as server:
        try:
            while server.poll() is None:
                with suppress(ConnectionRefusedError), socket.create_connection(("127.0.0.1", port)):
                    break
                time.sleep(0.1)
            yield is_accepted
        finally:
            server.kill()


def test_streamlit_run_rejects_foreign_origin_without_dns_lookup(tmp_path):
    with serve_dashboard(
        tmp_path / "log", "streamlit", "run", "app.py", "--server.headless=true", "--server.port"
    ) as is_accepted:
        assert not is_accepted("https://other.example")
        assert not is_accepted("https://hub.example", "hub.example")
        assert is_accepted("http://localhost")
    assert not (tmp_path / "log").exists()


def test_only_proxy_url_origin_is_accepted(tmp_path):
    arguments = "ncore", "dashboard", "--url", "https://hub.example/user/a/proxy/8501/", "--port"
    with serve_dashboard(tmp_path / "log", *arguments) as is_accepted:
        assert is_accepted("https://hub.example") and is_accepted("https://hub.example", "hub.example")
        assert is_accepted("http://127.0.0.1")
        assert not is_accepted("https://other.example")
        assert not is_accepted("https://other.example", "other.example")
    assert not (tmp_path / "log").exists()


@pytest.mark.parametrize("url", ["hub.example", "https://*", "http://[", "ftp://hub.example"])
def test_proxy_url_must_be_absolute(url, capsys):
    with pytest.raises(SystemExit) as exit_info:
        cli.main(["dashboard", "--url", url])
    assert exit_info.value.code == 2 and "--url" in capsys.readouterr().err
