"""The built wheel, installed outside the checkout in an environment that reuses this one's dependencies."""

import json
import os
import signal
import socket
import subprocess
import sys
import sysconfig
import time
import venv
import zipfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import psutil
import pytest

import ncore
from benchmarks import browser_driver

pytestmark = pytest.mark.slow
ROOT = Path(__file__).parents[1]


@pytest.fixture(autouse=True)
def isolated_import_path(monkeypatch):
    monkeypatch.delenv("PYTHONPATH", raising=False)


@pytest.fixture(scope="module")
def wheel(tmp_path_factory):
    directory = tmp_path_factory.mktemp("wheel")
    subprocess.run(
        [sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", directory], cwd=ROOT, check=True
    )
    return next(directory.glob("*.whl"))


@pytest.fixture(scope="module")
def script_directory(wheel, tmp_path_factory):
    """Install the wheel in a new environment, and return its directory of scripts."""
    environment_directory = tmp_path_factory.mktemp("an environment")
    venv.create(environment_directory, symlinks=True)
    paths = sysconfig.get_paths("venv", {"base": environment_directory, "platbase": environment_directory})
    python = Path(paths["scripts"], "python")
    install = ["install", "--no-deps", "--no-index", "--no-compile", "--disable-pip-version-check", wheel]
    subprocess.run([sys.executable, "-m", "pip", "--python", python, *install], check=True)
    # A .pth entry adds the packages without processing their .pth files, one of which names the checkout.
    Path(paths["purelib"], "dependencies.pth").write_text(sysconfig.get_path("purelib"))
    return python.parent


def test_the_wheel_carries_the_pages_and_no_secrets(wheel):
    names = set(zipfile.ZipFile(wheel).namelist())
    assert {f"ncore/_app/pages/{page.name}" for page in ROOT.glob("pages/*.py")} < names
    assert [name for name in names if ".streamlit" in name] == ["ncore/_app/.streamlit/config.toml"]
    shipped = {f"links/study/shipped/{name}" for name in ("study.json", "trials.csv", "similarities.csv")}
    assert {
        f"ncore/{name}"
        for name in {"output/templates/report.html", "py.typed", "data/manifest.tsv", *shipped}
    } < names


def test_commands_work_outside_the_checkout(script_directory, tmp_path):
    def get_output(program, *arguments):
        return subprocess.check_output([script_directory / program, *arguments], cwd=tmp_path, text=True)

    assert get_output("python", "-c", "import ncore; print(ncore.__file__)").startswith(
        str(script_directory.parent)
    )
    assert json.loads(get_output("ncore", "datasets", "--json"))["datasets"]
    assert json.loads(get_output("ncore", "stats", "marketplace", "--json"))["nodes"] == 1500
    arguments = [
        script_directory / "ncore",
        "evaluate",
        "marketplace",
        "--splits",
        "0",
        "--no-refiner",
        "--json",
    ]
    environment = os.environ | {"NUMBA_CACHE_DIR": str(tmp_path / "kernels")}
    for expected_message_count in (1, 0):
        environment["NCORE_CACHE"] = str(
            tmp_path / f"runs {expected_message_count}"
        )  # a stored run would need no kernel
        result = subprocess.run(
            arguments, cwd=tmp_path, env=environment, text=True, capture_output=True, check=True
        )
        assert json.loads(result.stdout)["final"]["mean"] > 70
        assert result.stderr.count("Compiling") == expected_message_count


def read_page_text(playwright, address):
    with playwright.sync_playwright() as driver:
        page = browser_driver.launch_browser(driver).new_page()
        page.goto(address)
        browser_driver.wait_until_idle(page)
        return page.inner_text("body")


@pytest.mark.browser
def test_the_dashboard_serves_on_loopback_whatever_the_users_settings(script_directory, tmp_path):
    playwright = pytest.importorskip("playwright.sync_api", reason="Playwright is not installed")
    if browser_driver.find_chromium() is None:
        pytest.skip("no Chromium found: install it, or name it in NCORE_CHROMIUM")
    with socket.create_server(("127.0.0.1", 0)) as listener:
        port = listener.getsockname()[1]
    for opener in (tmp_path / "xdg-open", tmp_path / "open"):  # these stand in for the user's browser
        opener.write_text(f'#!/bin/sh\necho "$1" > "{tmp_path}/opened"\n')
        opener.chmod(0o755)
    environment = {
        "STREAMLIT_SERVER_ADDRESS": "127.0.0.2",
        "DISPLAY": ":0",
        "PATH": f"{tmp_path}{os.pathsep}{os.environ['PATH']}",
    }
    server = psutil.Popen(
        [script_directory / "ncore", "dashboard", "--port", str(port)],
        cwd=tmp_path,
        env=os.environ | environment,
    )
    try:
        deadline = time.monotonic() + 120
        while not (tmp_path / "opened").exists():
            assert server.poll() is None and time.monotonic() < deadline
            time.sleep(0.1)
        with ThreadPoolExecutor(1) as executor:  # this thread may already run Playwright
            text = executor.submit(
                read_page_text, playwright, f"http://127.0.0.1:{port}/homophily?graph=karate"
            )
        assert "Edge homophily" in text.result()
        assert (tmp_path / "opened").read_text().strip() == f"http://127.0.0.1:{port}"
        assert {connection.laddr.ip for connection in server.net_connections()} == {"127.0.0.1"}
        server.send_signal(signal.SIGINT)
        assert server.wait(60) == 0
    finally:
        if server.poll() is None:
            server.kill()


def test_a_type_checker_sees_the_public_signatures(script_directory, tmp_path):
    (tmp_path / "client.py").write_text(
        "import ncore\n"
        + "".join(f"reveal_type(ncore.{name})\n" for name in ncore.__all__)
        + "ncore.fit(ncore.load('karate'), refine='no')\n"
        + "ncore.read_graph('nodes.csv', lable='status')\n"
    )
    (tmp_path / "mypy.ini").write_text(
        "[mypy]\nfollow_imports = skip\n[mypy-ncore.*]\nfollow_imports = silent\n"
    )
    command = [sys.executable, "-m", "mypy", "--python-executable", script_directory / "python", "client.py"]
    output = subprocess.run(command, cwd=tmp_path, text=True, capture_output=True).stdout
    signatures = [line for line in output.splitlines() if "Revealed type" in line]
    assert len(signatures) == len(ncore.__all__), output
    assert not [line for line in signatures if 'is "Any"' in line or "**options: Any" in line]
    assert 'Argument "refine" to "fit" has incompatible type' in output
    assert 'Unexpected keyword argument "lable"' in output
