"""Each of the sidebar's selectors, changed on every tab of every page, also while the refiner trains."""

import re
from dataclasses import replace

import pytest

from benchmarks.browser_driver import APP, wait_until_idle
from ncore.core.graph import GraphMetadata
from ncore.data.generate import planted_graph
from tests.browser.actions import (
    get_main,
    get_query_params,
)

expect = pytest.importorskip("playwright.sync_api", reason="Playwright is not installed").expect

PAGES = sorted(script.stem for script in APP.with_name("pages").glob("*.py"))
# Each selector alternates between two values, so most runs come from the cache.
VALUES = {"graph": ("saved:left", "saved:right"), "split": ("0", "1"), "scorer": ("evidence", "paper")}


@pytest.fixture(scope="module", autouse=True)
def small_graphs(save_test_graph):
    for name, classes in (("left", 2), ("right", 3)):
        graph = planted_graph(nodes=60 * classes, classes=classes, mean_degree=4)
        graph = replace(graph, fixed_splits=graph.fixed_splits[:2], about=GraphMetadata(name))
        save_test_graph(name, graph)


def toggle_selector(page, param):
    """Switch the selector for `param` to its other value, if the page has that selector."""
    control = page.get_by_test_id("stSidebar").locator(f"[class*=st-key-choose_{param}]")
    if not control.count():
        return
    before = get_query_params(page)
    expected = next(value for value in VALUES[param] if [value] != before[param])
    if param == "scorer":
        control.get_by_role("radio", name=expected).click()
    else:
        label = expected.removeprefix("saved:")
        control.get_by_role("combobox").click()
        control.get_by_role("combobox").fill(label)
        page.get_by_role("option", name=re.compile(f"^{label}")).click()
    page.wait_for_url(lambda _: get_query_params(page)[param] == [expected], wait_until="commit")
    wait_until_idle(page, quiet_ms=60)
    expect(control).to_be_visible()
    expect(page.get_by_test_id("stSidebar").get_by_role("link", name="Overview")).to_be_visible()
    expect(page.get_by_test_id("stAlertContentError")).to_have_count(0)
    names, after = before.keys() - {*VALUES, "node"}, get_query_params(page)
    tab_titles = get_main(page).get_by_role("tab").all_inner_texts()
    # The paper's scorer lacks some tabs, and the URL then names none.
    names -= {name for name in names if name.endswith(" tabs") and before[name][0] not in tab_titles}
    assert {name: after.get(name) for name in names} == {name: before[name] for name in names}


@pytest.mark.parametrize("name", PAGES)
def test_every_selector_on_every_tab(dashboard, page, name):
    page.goto(f"{dashboard}/{name}?graph=saved:left&split=0&scorer=evidence")
    wait_until_idle(page)
    tabs = get_main(page).get_by_role("tab")
    for title in tabs.all_inner_texts() or [None]:
        tab = tabs.filter(has_text=title).first
        if title and tab.count():  # the refiner's tab is absent when the gate is closed
            tab.click()
            wait_until_idle(page, quiet_ms=150)
        for param in VALUES:
            toggle_selector(page, param)
