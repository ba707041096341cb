"""The Gate page's example links and chart, and pages that wait for the gate's decision."""

import pytest

import ncore
from benchmarks.browser_driver import select_option, wait_until_idle
from ncore.analysis.search import select_corrected_node
from tests.browser.actions import (
    get_main,
)

expect = pytest.importorskip("playwright.sync_api", reason="Playwright is not installed").expect


def test_one_click_leads_to_a_node_that_the_refiner_fixed(dashboard, page):
    run = ncore.fit(ncore.load("lamps"))
    graph, node = run.graph, select_corrected_node(run)
    true_class, wrong_class = graph.classes[graph.labels[node]], graph.classes[1 - graph.labels[node]]
    page.goto(f"{dashboard}/gate?graph=lamps&node={graph.ids[3]}")
    main = get_main(page)
    main.get_by_role("link", name="See a node that the refiner fixed").click()
    expect(main).to_contain_text(f"Node {graph.ids[node]} is classed as {true_class}")
    expect(main).to_contain_text(f"The scorer alone says {wrong_class}, with")
    wait_until_idle(page)
    refined_chart, scorer_chart = main.locator(".waterfall").all_inner_texts()
    assert "Neural correction" in refined_chart and "Neural correction" not in scorer_chart
    assert "example" not in page.url


def test_one_click_leads_to_a_gate_that_opens_and_the_chosen_split_is_marked(dashboard, page, click_point):
    page.goto(f"{dashboard}/gate?graph=karate")
    main = get_main(page)
    main.get_by_role("link", name="See a gate that opens").click()
    expect(main).to_contain_text("Why it opens here")
    expect(main).to_contain_text("10 of 10 splits")
    for _ in range(2):
        wait_until_idle(page, refiner=True)
        click_point("gate-gains", 4)
        expect(main).to_contain_text("Split 4: gate open")
        expect(main.locator(".xtick", has_text="chosen")).to_have_text("4chosen")
        select_option(page, "Split", "1")

    main.get_by_role("slider", name="Margin").press("End")
    expect(main).to_contain_text("it would stay closed")
    expect(page.get_by_test_id("stSidebar")).to_contain_text("Gate open")
    assert "gate closed" not in main.inner_text().lower()


def test_an_explanation_is_provisional_until_the_gate_has_decided(start_dashboard, page, tmp_path):
    page.goto(f"{start_dashboard(NCORE_CACHE=str(tmp_path))}/explain?graph=lamps")
    main = get_main(page)
    expect(main).to_contain_text("Provisional: this is the scorer alone")
    wait_until_idle(page, refiner=True)
    expect(main).to_contain_text("Neural correction")
    expect(main).not_to_contain_text("Provisional")
