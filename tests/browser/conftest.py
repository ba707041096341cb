"""Fixtures for a dashboard server on loopback and Chromium. The tests skip if no browser is installed."""

import os
from contextlib import ExitStack
from pathlib import Path

import pytest

from benchmarks.browser_driver import TIMEOUT_MS, find_chromium, launch_browser, serve_app, wait_until_idle
from ncore.data.storage import SUFFIX, save_graph
from tests.browser.actions import (
    get_main,
)

# Returns the screen coordinates of the point with the given `customdata`; for a bar, of its centre.
_POINT_COORDINATES_SCRIPT = """(chart, expected) => {
    const {xaxis, yaxis} = chart._fullLayout, box = chart.getBoundingClientRect();
    for (const trace of chart._fullData) {
        const index = Array.from(trace.customdata ?? []).flat().indexOf(expected);
        if (index < 0) continue;
        const x = trace.type === 'bar' ? (trace.base?.[index] ?? 0) + trace.x[index] / 2 : trace.x[index];
        return [box.x + xaxis._offset + xaxis.l2p(x), box.y + yaxis._offset + yaxis.l2p(trace.y[index])];
    }
}"""


@pytest.fixture(scope="session")
def server_environment(tmp_path_factory):
    """Environment variables that isolate the server from the user's cache and saved graphs."""
    directory = tmp_path_factory.mktemp("dashboard")
    directories = {"NCORE_CACHE": str(directory / "cache"), "NCORE_HOME": str(directory / "home")}
    return {"NCORE_DATA": str(directory / "data"), **os.environ, **directories}


@pytest.fixture(scope="session")
def save_test_graph(server_environment):
    """Return a function that saves a graph, which the shared server then opens as "saved:NAME"."""
    return lambda name, graph: save_graph(graph, Path(server_environment["NCORE_HOME"], name + SUFFIX))


@pytest.fixture(scope="session")
def browser():
    playwright = pytest.importorskip("playwright.sync_api", reason="Playwright is not installed")
    if find_chromium() is None:
        pytest.skip("no Chromium found: install it, or name it in NCORE_CHROMIUM")
    playwright.expect.set_options(timeout=TIMEOUT_MS / 3)
    with playwright.sync_playwright() as driver:
        yield launch_browser(driver)


@pytest.fixture(scope="session")
def dashboard(browser, server_environment):
    """The URL of the shared server, without a trailing slash."""
    with serve_app(environment=server_environment) as server:
        yield server.url


@pytest.fixture
def start_dashboard(browser, server_environment):
    """Return a function that starts a new server, with optional environment overrides, and
    returns its URL.
    """
    with ExitStack() as servers:
        yield (
            lambda **overrides: (
                servers.enter_context(serve_app(environment=server_environment | overrides)).url
            )
        )


@pytest.fixture
def new_page(browser):
    """Return a function that opens a page in a new browser context. A non-loopback request fails the test."""
    contexts, external_urls = [], []

    def record_request(request):
        if not request.url.startswith(("http://127.0.0.1:", "ws://127.0.0.1:", "blob:", "data:", "file:")):
            external_urls.append(request.url)

    def create_page(**options):
        context = browser.new_context(**{"viewport": {"width": 1366, "height": 900}} | options)
        context.set_default_timeout(TIMEOUT_MS)
        context.on("request", record_request)
        contexts.append(context)
        page = context.new_page()
        page.on("websocket", record_request)
        return page

    yield create_page
    for context in contexts:
        context.close()
    assert not external_urls, f"requests left loopback: {external_urls}"


@pytest.fixture
def page(new_page):
    return new_page()


@pytest.fixture
def open_page(dashboard, page):
    """Return a function that opens a path and waits for the refiner, so that no rerun interrupts the test."""

    def open_path(path):
        page.goto(dashboard + path)
        wait_until_idle(page, refiner=True)
        return get_main(page)

    return open_path


@pytest.fixture
def click_point(page):
    def click_chart(key, customdata):
        chart = page.locator(f".st-key-{key} .js-plotly-plot")
        chart.scroll_into_view_if_needed()
        x, y = chart.evaluate(_POINT_COORDINATES_SCRIPT, int(customdata))
        page.mouse.move(x, y)
        # Plotly attributes a click to the last hovered point.
        is_hovered_script = (
            "([chart, expected]) => [chart._hoverdata?.[0]?.customdata].flat()[0] === expected"
        )
        page.wait_for_function(is_hovered_script, arg=[chart.element_handle(), int(customdata)])
        page.mouse.click(x, y)
        wait_until_idle(page)

    return click_chart


@pytest.fixture
def open_tab(page):
    def click_tab(name):
        page.get_by_role("tab", name=name).click()
        wait_until_idle(page)

    return click_tab
