"""Fixtures for every test: a private cache, a Dask cluster, and the outside files that some tests need."""

import os
import subprocess
import sys
import time
from contextlib import ExitStack
from pathlib import Path
from types import SimpleNamespace

import pytest

from ncore.data import catalogue

LOOPBACK_ARGUMENTS = ["--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"]


FIXTURE_MARKERS = {"browser": "browser", "load_benchmark": "benchmark_data", "cluster": "slow"}


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """Mark each test by the fixtures that it uses."""
    for item in items:
        for fixture in FIXTURE_MARKERS.keys() & set(item.fixturenames):
            item.add_marker(FIXTURE_MARKERS[fixture])


@pytest.fixture(scope="session", autouse=True)
def private_directories(tmp_path_factory):
    """Keep tests out of the user's own cache and saved graphs."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("NCORE_CACHE", str(tmp_path_factory.mktemp("cache")))
        patch.setenv("NCORE_HOME", str(tmp_path_factory.mktemp("home")))
        yield


@pytest.fixture(scope="session")
def load_benchmark():
    """A function from a name to its graph, which skips the test where it would have to download."""

    def load_graph(name):
        if not catalogue.is_available(name):
            pytest.skip(f"The files of {name} are absent; point NCORE_DATA at them.")
        return catalogue.load(name)

    return load_graph


@pytest.fixture(scope="session")
def samples_dir():
    return _get_directory("NCORE_SAMPLES", "sample graph files")


@pytest.fixture(scope="session")
def expected_dir():
    return _get_directory("NCORE_EXPECTED", "reference results")


@pytest.fixture
def cluster(tmp_path):
    """A real Dask scheduler and two worker processes, with every listener on loopback."""
    distributed = pytest.importorskip("distributed", reason="Dask is not installed")
    with ExitStack() as stack:

        def start_process(*arguments):
            command = [
                sys.executable,
                "-m",
                "dask",
                *arguments,
                *LOOPBACK_ARGUMENTS,
                "--scheduler-file",
                "scheduler.json",
            ]
            process = stack.enter_context(subprocess.Popen(command, cwd=tmp_path, stderr=subprocess.DEVNULL))
            stack.callback(process.kill)
            return process

        scheduler = start_process("scheduler", "--port", "0")
        workers = [start_process("worker", "--no-nanny", "--nthreads", "1", "--name", name) for name in "01"]
        scheduler_file = str(tmp_path / "scheduler.json")
        while not (tmp_path / "scheduler.json").exists():
            assert scheduler.poll() is None
            time.sleep(0.1)
        client = stack.enter_context(distributed.Client(scheduler_file=scheduler_file, set_as_default=False))
        client.wait_for_workers(2, timeout=120)
        yield SimpleNamespace(
            address=client.scheduler.address, client=client, scheduler=scheduler, workers=workers
        )


def _get_directory(variable, content):
    directory = os.environ.get(variable)
    if not directory or not Path(directory).is_dir():
        pytest.skip(f"{variable} does not name a directory of {content}.")
    return Path(directory)
