"""Start the dashboard and drive it in Chromium, all on loopback. The browser tests use this too."""

import os
import shutil
import socket
import subprocess
import sys
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

lazy from playwright.sync_api import Browser, Locator, Page, Playwright, Position

APP = Path(__file__).parents[1] / "app.py"
TIMEOUT_MS = 180_000
_CHROMIUM_FLAGS = [
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--disable-quic",
    "--no-first-run",
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
    "--enable-unsafe-swiftshader",  # WebGL without a GPU
]
# True once the script has ended and its output has been fully drawn for `quiet` milliseconds.
IS_IDLE_SCRIPT = """([refiner, quiet]) => {
    const has = selector => document.querySelector(selector) !== null;
    const main = '[data-testid=stMain] ';
    const charts = [...document.querySelectorAll(main + '[data-testid=stPlotlyChart]')];
    const finished = has('[data-test-script-state=notRunning]')
        && has(main + '[data-testid=stElementContainer]')
        && !has(main + '[data-stale=true]')
        && !has('[data-testid=stSkeleton], [data-testid=stAppSkeleton], [data-testid=stSpinner]')
        && !has((refiner ? '' : main) + '[data-testid=stProgress]')
        && charts.every(chart => !chart.offsetParent || chart.querySelector('.main-svg'));
    window.finishedAt = finished ? window.finishedAt ?? performance.now() : null;
    return finished && performance.now() - window.finishedAt >= quiet;
}"""


@dataclass(frozen=True)
class Server:
    url: str
    pid: int


def find_chromium() -> str | None:
    names = (os.environ.get("NCORE_CHROMIUM", "chromium"), "chromium-browser", "google-chrome")
    return next(filter(None, map(shutil.which, names)), None)


def launch_browser(driver: Playwright) -> Browser:
    return driver.chromium.launch(executable_path=find_chromium(), args=_CHROMIUM_FLAGS)


@contextmanager
def serve_app(script: Path = APP, environment: Mapping[str, str] | None = None) -> Iterator[Server]:
    """Run a Streamlit script on a free loopback port, and yield as soon as it accepts connections."""
    with socket.create_server(("127.0.0.1", 0)) as listener:
        port = listener.getsockname()[1]
    options = [f"--server.port={port}", "--server.address=127.0.0.1", "--server.headless=true"]
    command = [sys.executable, "-m", "streamlit", "run", str(script), *options]
    process = subprocess.Popen(
        [*command, "--browser.gatherUsageStats=false"], env=environment, stdout=subprocess.DEVNULL
    )
    try:
        deadline = time.monotonic() + TIMEOUT_MS / 1000
        while not _is_listening(port):
            if process.poll() is not None or time.monotonic() > deadline:
                raise RuntimeError(f"The server for {script.name} did not start.")
            time.sleep(0.02)
        yield Server(f"http://127.0.0.1:{port}", process.pid)
    finally:
        process.kill()
        process.wait()


def wait_until_idle(page: Page, refiner: bool = False, quiet_ms: int = 400) -> None:
    """Wait until the page is drawn, and with `refiner` until the gate has decided. Raise on a traceback."""
    page.evaluate("window.finishedAt = null")
    page.wait_for_function(IS_IDLE_SCRIPT, arg=[refiner, quiet_ms], polling=20, timeout=TIMEOUT_MS)
    if tracebacks := page.get_by_test_id("stException").all_inner_texts():
        raise RuntimeError(f"The page shows a traceback: {tracebacks[0]}")


def select_option(page: Page, label: str, option: str) -> None:
    """Select `option` in the select box with this `label`, and wait until the page is idle."""
    box = page.get_by_role("combobox", name=label, exact=True)
    box.click()
    box.fill(option)
    page.get_by_role("option").filter(has_text=option).first.click()
    page.evaluate("document.activeElement.blur()")
    wait_until_idle(page)


def click_row(table: Locator, row: int, row_height: int = 35) -> None:
    """Click a row of a table, which is drawn on a canvas.

    Streamlit ignores a click until it has redrawn the table after the pointer's arrival. A busy browser
    would take the click first, so this waits until the browser is idle.
    """
    position: Position = {"x": 40, "y": 35 + (row + 0.4) * row_height}
    table.hover(position=position)
    table.page.evaluate("new Promise(done => requestAnimationFrame(() => requestIdleCallback(done)))")
    table.click(position=position, delay=100)


def get_list_rows(page: Page) -> Locator:
    """Return the rows of the selectable lists from `render_row_list`."""
    return page.locator("table[role=grid] tbody tr")


def _is_listening(port: int) -> bool:
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0
