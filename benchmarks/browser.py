"""Dashboard latency in Chromium, compared with a minimal Streamlit page that draws one chart.

python -m benchmarks.browser                   time ratios: another node, expanding one, and the first page
python -m benchmarks.browser --pages pubmed    every page on one graph, cold and warm
python -m benchmarks.browser --switches 50     the server's memory while graphs and splits are switched
"""

import argparse
import json
import os
import shutil
import sys
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from itertools import islice
from pathlib import Path
from statistics import median
from typing import Any

import numpy as np
import psutil
from playwright.sync_api import Browser, Page, sync_playwright

from benchmarks import browser_driver
from ncore.analysis.neighbourhood import MAX_DISTANT_NODES
from ncore.core.graph import Graph
from ncore.data import catalogue, storage
from ncore.data.generate import planted_graph
from ncore.runtime import paths

# The baseline page. It runs with the dashboard's Streamlit settings, so that both are configured equally.
_BARE_PAGE = """
import random
import plotly.graph_objects as go
import streamlit as st

values = random.Random(st.text_input("Find a node"))
st.plotly_chart(go.Figure(go.Bar(x=[values.random() for _ in range(8)], orientation="h")))
"""
_CONTENT = (  # the dashboard's waterfall, or the bare page's chart
    "(document.querySelector('.waterfall')?.textContent"
    " ?? JSON.stringify(document.querySelector('.js-plotly-plot')?.data?.[0].x))"
)
_POINT_COUNT = "document.querySelector('.st-key-explain_graph .js-plotly-plot')?.data?.at(-1).x.length"
_TIMED_PAGES = "overview", "homophily", "find"  # each is loaded once, after the scorer is fitted
_WARM_UP_COUNT = 2


def main(argv: Sequence[str] | None = None) -> dict[str, Any]:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--graph", default="marketplace", help="the graph whose nodes are shown")
    parser.add_argument("--nodes", type=int, default=20, help="how many nodes to show")
    parser.add_argument("--large", type=int, default=200_000, help="nodes of the generated graph; 0 skips it")
    parser.add_argument("--starts", type=int, default=5, help="how many times to start each server")
    parser.add_argument("--pages", metavar="GRAPH", help="a catalogue name, or saved:NAME")
    parser.add_argument(
        "--only", metavar="PAGE", default="*", help="with --pages: one page, such as accuracy"
    )
    parser.add_argument("--switches", type=int, metavar="N")
    parser.add_argument("--among", default="marketplace,digits,karate", help="the graphs to switch between")
    arguments = parser.parse_args(argv)
    if browser_driver.find_chromium() is None:
        parser.error("No Chromium was found. Install it, or name it in NCORE_CHROMIUM.")

    results: dict[str, Any] = {}
    with sync_playwright() as driver, tempfile.TemporaryDirectory() as directory:
        browser = browser_driver.launch_browser(driver)
        if arguments.pages:
            results["page_seconds"] = time_pages(browser, arguments.pages, arguments.only)
        if arguments.switches:
            results["megabytes"] = measure_memory(browser, arguments.among.split(","), arguments.switches)
        if not results:
            bare = Path(directory, "bare.py")
            bare.write_text(_BARE_PAGE)
            shutil.copytree(browser_driver.APP.parent / ".streamlit", Path(directory, ".streamlit"))
            name, count = arguments.graph, arguments.nodes
            with _isolate_cache() as environment:
                results |= measure_node_latency(browser, bare, name, catalogue.load(name), count, environment)
            if arguments.large:
                results["large_graph"] = measure_large_graph(browser, bare, arguments.large, count)
            results["first_page"] = measure_startup(browser, bare, arguments.starts)
    print(json.dumps(results, indent=2))
    return results


def measure_node_latency(
    browser: Browser, bare: Path, name: str, graph: Graph, count: int, environment: dict[str, str]
) -> dict[str, dict[str, float]]:
    """Time showing another node, expanding a neighbour of it, and the bare page's redraw, in rotation.

    Each time runs from the key press or click until the page is redrawn.
    """
    node_ids = select_expandable_nodes(graph, count + _WARM_UP_COUNT)
    with (
        browser_driver.serve_app(environment=environment) as app_server,
        browser_driver.serve_app(bare) as bare_server,
        _open_tab(browser) as app_page,
        _open_tab(browser) as bare_page,
    ):
        for page, url in ((app_page, f"{app_server.url}/explain?graph={name}"), (bare_page, bare_server.url)):
            page.goto(url)
            browser_driver.wait_until_idle(page, refiner=True)
        times = [
            (_time_search(app_page, node), _time_expansion(app_page), _time_search(bare_page, node))
            for node in node_ids
        ][_WARM_UP_COUNT:]
        loads = {
            page: _time_page_load(app_page, f"{app_server.url}/{page}?graph={name}") for page in _TIMED_PAGES
        }
    return {
        "another_node": _summarise_ratio([[search, bare] for search, _, bare in times]),
        "expand_node": _summarise_ratio([[expansion, bare] for _, expansion, bare in times]),
        "page_seconds": loads,
    }


def select_expandable_nodes(graph: Graph, count: int) -> list[str]:
    """Return the ids of random nodes whose every neighbour has links beyond those that are first drawn."""

    def is_expandable(node: int) -> bool:
        neighbours = graph.neighbours(node)
        return len(neighbours) > 1 and all(
            len(np.setdiff1d(graph.neighbours(other), [node, *neighbours])) > MAX_DISTANT_NODES
            for other in neighbours
        )

    nodes = np.random.default_rng(0).permutation(np.flatnonzero(graph.targets))
    return [graph.ids[node] for node in islice(filter(is_expandable, nodes), count)]


def measure_large_graph(browser: Browser, bare: Path, size: int, count: int) -> dict[str, dict[str, float]]:
    """Run `measure_node_latency` on a generated graph. It has no validation nodes, so no refiner trains."""
    graph = planted_graph(size, classes=3, mean_degree=10, homophily=0.6)
    split = graph.split(0)
    graph = replace(graph, fixed_splits=(replace(split, val=split.val[:0]),))
    with _isolate_cache() as environment, tempfile.TemporaryDirectory() as home:
        storage.save_graph(graph, Path(home, f"large{storage.SUFFIX}"))
        environment["NCORE_HOME"] = home
        return measure_node_latency(browser, bare, "saved:large", graph, count, environment)


def measure_startup(browser: Browser, bare: Path, starts: int) -> dict[str, float]:
    """Time from process start until the first page is drawn. The dashboard starts with an empty cache."""

    def time_first_page(script: Path) -> float:
        with _isolate_cache() as environment, _open_tab(browser) as page:
            start_time = time.perf_counter()
            with browser_driver.serve_app(script, environment) as server:
                page.goto(server.url)
                page.wait_for_selector(".js-plotly-plot", state="attached")
                browser_driver.wait_until_idle(page, quiet_ms=0)
                return time.perf_counter() - start_time

    return _summarise_ratio(
        [[time_first_page(script) for script in (browser_driver.APP, bare)] for _ in range(starts)]
    )


def time_pages(browser: Browser, name: str, only: str) -> dict[str, dict[str, float]]:
    """Time each page cold (a new server with an empty cache) and warm (a reload after all jobs finish)."""
    seconds = {}
    for script in sorted(browser_driver.APP.with_name("pages").glob(f"{only}.py")):
        with (
            _isolate_cache() as environment,
            browser_driver.serve_app(environment=environment) as server,
            _open_tab(browser) as page,
        ):
            url = f"{server.url}/{script.stem}?graph={name}"
            cold = _time_page_load(page, url)
            browser_driver.wait_until_idle(page, refiner=True)
            seconds[script.stem] = {"cold": cold, "warm": _time_page_load(page, url)}
        print(script.stem, seconds[script.stem], file=sys.stderr)
    return seconds


def measure_memory(browser: Browser, names: list[str], switches: int) -> list[int]:
    """Return the server's resident memory in MB after each switch in the sidebar and its
    refiner's training.
    """
    megabytes = []
    with (
        _isolate_cache() as environment,
        browser_driver.serve_app(environment=environment) as server,
        _open_tab(browser) as page,
    ):
        _time_page_load(page, f"{server.url}/explain")
        for switch in range(switches):
            split, graph_index = divmod(switch, len(names))
            browser_driver.select_option(page, "Graph", catalogue.get_entry(names[graph_index]).title)
            browser_driver.select_option(page, "Split", str(split % 10))
            browser_driver.wait_until_idle(page, refiner=True)
            megabytes.append(psutil.Process(server.pid).memory_info().rss >> 20)
            print(names[graph_index], split % 10, megabytes[-1], "MB", file=sys.stderr)
    return megabytes


def _time_search(page: Page, text: str) -> float:
    search_box = page.get_by_label("Find a node")
    search_box.fill(text)
    return _time_redraw(page, _CONTENT, "keydown", lambda: search_box.press("Enter"))


def _time_expansion(page: Page) -> float:
    """Time a click on the evidence graph's first neighbour."""
    point = page.locator(".st-key-explain_graph .trace:last-child .point").nth(1)
    point.hover(force=True)
    page.wait_for_selector(".hovertext", state="attached")
    page.mouse.down()
    seconds = _time_redraw(page, _POINT_COUNT, "mouseup", page.mouse.up)
    page.mouse.move(0, 0)
    return seconds


def _time_redraw(page: Page, content: str, event: str, send_input: Callable[[], object]) -> float:
    """Return the seconds from `event` until the page is idle and the expression `content` has changed."""
    page.evaluate(
        f"""() => {{
            window.before = {content};
            window.finishedAt = null;
            const recordStart = event => window.startedAt = event.timeStamp;
            addEventListener('{event}', recordStart, {{once: true, capture: true}});
        }}"""
    )
    send_input()
    changed = f"![undefined, window.before].includes({content})"
    page.wait_for_function(f"{changed} && ({browser_driver.IS_IDLE_SCRIPT})([false, 250])")
    return page.evaluate("window.finishedAt - window.startedAt") / 1000


def _time_page_load(page: Page, url: str) -> float:
    page.goto(url)
    browser_driver.wait_until_idle(page)
    return round(page.evaluate("window.finishedAt") / 1000, 2)


def _summarise_ratio(pairs: list[list[float]]) -> dict[str, float]:
    app_seconds, bare_seconds = map(median, zip(*pairs, strict=True))
    return {
        "seconds": round(app_seconds, 3),
        "bare_seconds": round(bare_seconds, 3),
        "ratio": round(app_seconds / bare_seconds, 2),
    }


@contextmanager
def _open_tab(browser: Browser) -> Iterator[Page]:
    with browser.new_context(viewport={"width": 1366, "height": 900}) as context:
        context.set_default_timeout(browser_driver.TIMEOUT_MS)
        yield context.new_page()


@contextmanager
def _isolate_cache() -> Iterator[dict[str, str]]:
    """Yield environment variables for a cache that has the parsed benchmarks but no results."""
    with tempfile.TemporaryDirectory() as directory:
        if (parsed := paths.get_cache_directory() / "graphs").is_dir():
            Path(directory, "graphs").symlink_to(parsed)
        yield {**os.environ, "NCORE_DATA": str(paths.get_data_directory()), "NCORE_CACHE": directory}


if __name__ == "__main__":
    main()
