"""The Links page: transfer, suggestions, the matrix and the study."""

import networkx as nx
import numpy as np
import pandas as pd
import pytest

import ncore
from benchmarks.browser_driver import get_list_rows, select_option, wait_until_idle
from ncore.data import storage
from ncore.links.model import fit_model
from ncore.links.split import split_edges
from ncore.links.study.findings import summarise_significant_dimensions
from ncore.links.study.results import load_shipped_study
from ncore.links.transfer import score
from ncore.ui import uploads
from ncore.ui.views.links.design_study import format_choices
from tests.browser.actions import (
    download_file,
    get_main,
)

expect = pytest.importorskip("playwright.sync_api", reason="Playwright is not installed").expect


@pytest.fixture
def open_page(dashboard, page):
    def open_query(query=""):
        page.goto(f"{dashboard}/links{query}")
        wait_until_idle(page)
        return get_main(page)

    return open_query


def test_transfer_shows_what_python_computes_and_the_address_keeps_the_graphs(open_page, page):
    main = open_page()
    expect(main).to_contain_text("Choose another target")
    select_option(page, "Source: train on", "Karate")
    expect(main.get_by_role("table").locator("td.number")).to_have_count(10)
    select_option(page, "Target: find links in", "Marketplace")
    model = fit_model(split_edges(ncore.load("karate")))
    auc = score(model, split_edges(ncore.load("marketplace"))).metrics["auc"]
    expect(main.get_by_test_id("stMetric")).to_contain_text(f"{auc:.3f}")
    expect(main).to_contain_text("Personalised PageRank")
    assert "source=karate" in page.url


def test_clicking_a_suggested_link_explains_it(open_page, page):
    main = open_page("?view=suggest")
    links = pd.read_csv(download_file(page, main.get_by_role("button", name="Download CSV")), dtype=str)
    expect(main.locator("h3")).to_contain_text(links["target"][0])
    get_list_rows(page).nth(2).press("Enter")
    wait_until_idle(page)
    expect(main.locator("h3")).to_contain_text(links["source"][2])
    expect(main.locator("h3")).to_contain_text(links["target"][2])
    expect(main).to_contain_text(f"score of {float(links['score'][2]):.2f}")
    expect(main.locator(".st-key-links_subgraph")).to_contain_text("Suggested pair")
    for row in (2, 0, 2):  # a repeated click must keep the row selected
        get_list_rows(page).nth(row).click()
        wait_until_idle(page)
        expect(main).to_contain_text(f"score of {float(links['score'][row]):.2f}")
        expect(main.locator("h3")).to_contain_text(links["target"][row])
    box = main.get_by_role("textbox", name="Filter to one node")
    box.fill("nobody")
    page.keyboard.press("Enter")
    expect(main).to_contain_text("No node matches")


def test_the_matrix_fills_on_request(open_page, page):
    main = open_page("?view=matrix&matrix=karate&matrix=digits&matrix=marketplace")
    expect(main).to_contain_text("Over the 6 ordered pairs")
    main.get_by_role("combobox").press("Backspace")
    page.keyboard.press("Escape")
    main.get_by_role("button", name="Train on each").click()
    expect(main).to_contain_text("Over the 2 ordered pairs")
    expect(main.locator(".st-key-links_matrix_chart .heatmap-label")).to_have_count(4)


def test_the_graphs_stay_across_views_pages_and_a_reload(open_page, page):
    main = open_page("?graph=karate")

    def click_text(container, name):
        container.get_by_text(name, exact=True).click()
        wait_until_idle(page)

    def get_selected_graphs():
        boxes = main.get_by_test_id("stSelectbox")
        return [boxes.nth(number).get_by_role("combobox").input_value() for number in (0, 1)]

    first = get_selected_graphs()
    click_text(main, "Suggested links")
    assert get_selected_graphs() == first
    select_option(page, "Target: find links in", "Digits")
    selected = get_selected_graphs()
    assert selected == [first[0], "Digits"] != first
    for view in ("Transfer matrix", "Design study", "Transfer"):
        click_text(main, view)
    assert get_selected_graphs() == selected
    for name in ("Import", "Links"):
        click_text(page.get_by_test_id("stSidebar"), name)
    assert get_selected_graphs() == selected
    page.reload()
    wait_until_idle(page)
    assert get_selected_graphs() == selected


def test_the_matrix_keeps_its_graphs_through_every_control(open_page, page):
    main = open_page("?view=matrix&matrix=karate&matrix=digits")
    for control in ("F1", "Design study", "Transfer", "Transfer matrix"):
        main.get_by_role("radio", name=control, exact=True).click()
        wait_until_idle(page)
    page.reload()
    wait_until_idle(page)
    assert "matrix=karate&matrix=digits" in page.url
    expect(main).to_contain_text("Over the 2 ordered pairs of different graphs")
    expect(main).to_contain_text("Mean target F1")


def test_a_cancelled_matrix_starts_again_and_a_new_list_replaces_it(page, start_dashboard, tmp_path):
    url = start_dashboard(NCORE_CACHE=str(tmp_path))  # nothing is cached, and torch is not yet imported
    page.goto(f"{url}/links?view=matrix&matrix=karate&matrix=digits&matrix=marketplace")
    main = get_main(page)
    cancel = main.get_by_role("button", name="Cancel")
    cancel.click()
    expect(main).to_contain_text("cancelled")
    main.get_by_role("button", name="Train on each").click()
    expect(main).not_to_contain_text("cancelled")
    main.get_by_role("combobox").press("Backspace")
    page.keyboard.press("Escape")
    main.get_by_role("button", name="Train on each").click()
    expect(main).to_contain_text("Over the 2 ordered pairs")
    expect(cancel).to_have_count(0)


def test_a_small_graph_gets_a_message_and_names_stay_text(open_page, server_environment, monkeypatch):
    monkeypatch.setenv("NCORE_HOME", server_environment["NCORE_HOME"])
    ids = [f"<b>**{node}**</b>" for node in range(6)]
    storage.save_graph(
        ncore.Graph.from_arrays(np.array(nx.path_graph(6).edges), ids=ids), uploads.get_saved_path("path")
    )
    expect(open_page("?target=saved:path")).to_contain_text("too small for link prediction")
    main = open_page("?view=suggest&target=saved:path")
    expect(main.locator("h3")).to_contain_text("<b>**")
    expect(main.locator(".st-key-links_subgraph")).to_contain_text("<b>**")
    uploads.get_saved_path("path").unlink()


def test_the_shipped_study_shows_every_analysis_in_both_forms(open_page, page):
    main = open_page("?view=study")
    expect(main).to_contain_text(f"{len(load_shipped_study().trials):,} trials")
    expect(main).to_contain_text("findings held")
    expect(main).to_contain_text(format_choices(summarise_significant_dimensions(load_shipped_study())))
    expect(main).not_to_contain_text("drnl")
    main.get_by_test_id("stPopoverButton").first.click()
    for text in ("A base is", "DE+ measures", "DRNL folds", "RNI gives"):
        expect(page.get_by_test_id("stPopoverBody")).to_contain_text(text)
    page.keyboard.press("Escape")
    charts = {
        "Source against": 1,
        "Rank of each": 7,
        "The drop": 1,
        "Reduced space": 1,
        "Graph similarity": 2,
    }
    for analysis, count in charts.items():
        select_option(page, "Analysis", analysis)
        for form in ("Sounder form", "As the thesis ran it"):
            main.get_by_text(form, exact=True).click()
            wait_until_idle(page)
            expect(main.get_by_test_id("stPlotlyChart")).to_have_count(count)
