"""Choices that survive leaving a page and reloading it."""

import pytest

import ncore
from benchmarks.browser_driver import get_list_rows, select_option, wait_until_idle
from tests.browser.actions import click_sidebar_link, download_file, get_button, get_query_params

expect = pytest.importorskip("playwright.sync_api", reason="Playwright is not installed").expect


def visit_page(page, title):
    click_sidebar_link(page, title)
    expect(page.get_by_role("heading", name=title, level=1)).to_be_visible()
    wait_until_idle(page)


def iter_revisits(page, title):
    """Yield on the page `title` after visiting another page, reloading this one, and reloading the other."""
    visit_page(page, "Homophily")
    visit_page(page, title)
    yield
    page.reload()
    wait_until_idle(page)
    yield
    visit_page(page, "Homophily")
    page.reload()
    wait_until_idle(page)
    visit_page(page, title)
    yield


def get_selectbox(page, label):
    return page.get_by_role("combobox", name=label, exact=True)


def test_threshold_persists_in_the_downloaded_model_and_only_for_its_graph(open_page, page):
    open_page("/predictions?graph=karate")
    select_option(page, "Rank by", "Probability of")
    select_option(page, "Flag by", "A probability")
    page.get_by_label("At least (%)").fill("35")
    page.keyboard.press("Enter")
    page.get_by_text("is at least 35%").wait_for()
    for _ in iter_revisits(page, "Predictions"):
        expect(page.get_by_text("is at least 35%")).to_be_visible()
    get_button(page, "Keep the model").click()
    model = ncore.load_model(download_file(page, get_button(page, "Download the model")).read_bytes())
    assert ncore.score(model, ncore.load("karate")).threshold.probability == 0.35
    page.keyboard.press("Escape")
    select_option(page, "Graph", "Marketplace")
    select_option(page, "Rank by", "Probability of")
    expect(get_selectbox(page, "Flag by")).to_have_value("")


def test_theme_tab_and_inner_selector_persist_for_one_browser(open_page, page, open_tab, new_page):
    open_page("/model")
    open_tab("Curves")
    select_option(page, "For the class", "honest trader")
    page.get_by_test_id("stMainMenuButton").click()
    page.get_by_text("Dark").click()
    page.keyboard.press("Escape")
    for _ in iter_revisits(page, "Model"):
        expect(page.get_by_role("tab", selected=True)).to_have_text("Curves")
        expect(get_selectbox(page, "For the class")).to_have_value("honest trader")
        expect(page.get_by_test_id("stApp")).to_have_css("color-scheme", "dark")
    other_browser = new_page()
    other_browser.goto(page.url.split("?")[0] + "?graph=marketplace&split=0&scorer=evidence")
    expect(other_browser.get_by_role("tab", selected=True)).to_have_text("Terms")


def test_tab_and_filters_persist_on_find(open_page, page, open_tab):
    open_page("/find?graph=karate")
    open_tab("Confusion matrix")
    select_option(page, "Among", "All nodes")
    select_option(page, "List", "Close calls")
    for _ in iter_revisits(page, "Find nodes"):
        expect(page.get_by_role("tab", selected=True)).to_have_text("Confusion matrix")
        expect(get_selectbox(page, "Among")).to_have_value("All nodes")
        expect(get_selectbox(page, "List")).to_have_value("Close calls")


def test_compared_models_persist_and_a_row_opens_the_reference_scorer(open_page, page):
    main = open_page("/compare?graph=karate")
    select_option(page, "Model to beat", "paper scorer")
    select_option(page, "Challenger", "Majority")
    for _ in iter_revisits(page, "Compare"):
        expect(get_selectbox(page, "Model to beat")).to_have_value("paper scorer")
        expect(main).to_contain_text("Majority")
    get_list_rows(page).first.click()
    page.wait_for_url("**/explain?*node=*")
    assert get_query_params(page)["scorer"] == ["paper"]
