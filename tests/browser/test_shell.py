"""The URL, the sidebar and background jobs."""

import pytest

import ncore
from benchmarks.browser_driver import select_option, wait_until_idle
from tests.browser.actions import (
    click_sidebar_link,
    get_main,
    get_query_params,
)

expect = pytest.importorskip("playwright.sync_api", reason="Playwright is not installed").expect


def get_selection(page):
    return {name: values[0] for name, values in get_query_params(page).items()}


def test_it_opens_on_the_marketplace(dashboard, page):
    page.goto(dashboard)
    wait_until_idle(page)
    expect(get_main(page).get_by_role("heading", name="Marketplace")).to_be_visible()
    expect(get_main(page)).to_contain_text("Generated data")
    assert get_selection(page) == {"graph": "marketplace", "split": "0", "scorer": "evidence"}


def test_a_deep_link_works_as_a_fresh_servers_first_request(start_dashboard, page):
    url, run = start_dashboard(), ncore.fit(ncore.load("karate"), 3, "paper", refine=False)
    page.goto(f"{url}/explain?graph=karate&split=3&scorer=paper&node=8")
    expect(get_main(page)).to_contain_text(f"Node 8 is classed as {run.graph.classes[run.predictions[8]]}")
    expect(page.get_by_role("combobox", name="Split")).to_have_value("3")
    for path in ("/overview", "/"):
        page.goto(f"{url}{path}?graph=karate")
        wait_until_idle(page)
        expect(get_main(page).get_by_role("heading", name="Karate club")).to_be_visible()
        expect(page.get_by_text("Page not found")).to_have_count(0)


def test_the_selection_follows_pages_refreshes_and_the_back_button(dashboard, page):
    page.goto(f"{dashboard}/explain?node=acct-0007&split=4")
    wait_until_idle(page)
    select_option(page, "Graph", "Karate club")
    assert get_selection(page) == {"graph": "karate", "split": "0", "scorer": "evidence"}
    select_option(page, "Split", "2")
    page.get_by_role("radio", name="Paper").click()
    wait_until_idle(page)
    click_sidebar_link(page, "Overview")
    expect(get_main(page)).to_contain_text("Paper scorer")
    page.reload()
    wait_until_idle(page)
    expect(get_main(page)).to_contain_text("The result on split 2")
    select_option(page, "Split", "5")
    expect(get_main(page)).to_contain_text("The result on split 5")
    page.go_back()
    expect(get_main(page)).to_contain_text("The result on split 2")
    assert get_selection(page) == {"graph": "karate", "split": "2", "scorer": "paper"}


def test_training_does_not_block_the_page_and_can_be_cancelled(start_dashboard, page, tmp_path):
    # A new server must first import torch, which leaves time to cancel the refiner's job.
    page.goto(f"{start_dashboard(NCORE_CACHE=str(tmp_path))}/?graph=digits&scorer=paper")
    sidebar = page.get_by_test_id("stSidebar")
    sidebar.get_by_role("button", name="Cancel").click()
    expect(sidebar).to_contain_text("Training the refiner: cancelled")
    expect(get_main(page)).to_contain_text("This is the scorer alone")
    expect(get_main(page)).to_contain_text("Accuracy on test")

    page.reload()
    sidebar.get_by_role("button", name="Start again").click()
    expect(sidebar.get_by_role("button", name="Cancel")).to_be_visible()
    click_sidebar_link(page, "Homophily")
    page.reload()
    click_sidebar_link(page, "Overview")
    wait_until_idle(page, refiner=True)
    gate = ncore.fit(ncore.load("digits"), 0, "paper").gate
    expect(get_main(page)).to_contain_text("Gate open" if gate.open else "Gate closed")
    expect(sidebar).to_contain_text("Gate open" if gate.open else "Gate closed")
    expect(sidebar).not_to_contain_text(gate.verdict())
    sidebar.locator(".st-key-refiner_status").get_by_role("button").hover()
    expect(page.get_by_test_id("stTooltipContent")).to_contain_text(gate.verdict())


def test_an_open_gate_shows_in_the_explanation_and_the_lists(dashboard, page):
    run = ncore.fit(ncore.load("marketplace"), 0, "paper")
    assert run.gate_open
    page.goto(f"{dashboard}/explain?scorer=paper")
    wait_until_idle(page, refiner=True)
    expect(page.get_by_test_id("stSidebar")).to_contain_text("Gate open")
    expect(get_main(page)).to_contain_text("Neural correction")
    click_sidebar_link(page, "Find nodes")
    select_option(page, "List", "Fixed by the refiner")
    correct = (run.get_predictions(model) == run.graph.labels for model in ("refiner", "scorer"))
    expect(get_main(page)).to_contain_text(f"{(next(correct) & ~next(correct))[run.split.test].sum()} nodes.")


def test_five_browsers_at_once_get_their_own_results(dashboard, new_page):
    selections = [
        ("marketplace", 1, "evidence"),
        ("marketplace", 2, "evidence"),
        ("marketplace", 1, "paper"),
        ("digits", 1, "evidence"),
        ("karate", 6, "paper"),
    ]
    pages = [new_page() for _ in selections]
    for page, (graph, split, scorer) in zip(pages, selections, strict=True):
        page.goto(f"{dashboard}/?graph={graph}&split={split}&scorer={scorer}", wait_until="commit")
    for page, (graph, split, scorer) in zip(pages, selections, strict=True):
        run = ncore.fit(ncore.load(graph), split, scorer)
        correct = (run.predictions == run.graph.labels)[run.split.test].sum()
        get_main(page).get_by_text("Gate open" if run.gate_open else "Gate closed").wait_for()
        expect(get_main(page)).to_contain_text(f"{run.score('test', 'refiner'):.1f}%")
        expect(get_main(page)).to_contain_text(f"Right on {correct} of {len(run.split.test)} test nodes")
