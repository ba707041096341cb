"""The URL, the sidebar's links and the report all match what the page shows."""

import pytest

import ncore
from benchmarks.browser_driver import select_option, wait_until_idle
from tests.browser.actions import (
    click_sidebar_link,
    download_report,
    get_main,
    get_query_params,
    search_node,
)

expect = pytest.importorskip("playwright.sync_api", reason="Playwright is not installed").expect


def test_links_report_and_history_follow_the_node_and_its_rival(open_page, page):
    run = ncore.fit(ncore.load("marketplace"))
    explanation, classes = run.explain("acct-0007"), run.graph.classes
    third_class = classes[3 - explanation.predicted - explanation.runner_up]
    main = open_page("/explain")
    initial_text = main.get_by_text("is classed as").inner_text()
    assert f"Node “{initial_text.split()[1]}” is classed" in download_report(page)
    for node in ("acct-0042", "acct-0007"):
        search_node(page, node)
        expect(main).to_contain_text(f"Node {node} is classed")
        wait_until_idle(page)

    page.get_by_role("combobox", name="Compare with").click()
    expect(page.get_by_role("option")).to_have_count(2)
    assert not page.get_by_role("option").filter(has_text=classes[explanation.predicted]).count()
    page.keyboard.press("Escape")
    select_option(page, "Compare with", f"Against {third_class}")
    assert get_query_params(page)["against"] == [third_class]
    report_html = download_report(page)
    assert "Node “acct-0007” is classed" in report_html
    assert "Node “acct-0042” is classed" not in report_html
    assert f"than “{third_class}”" in report_html

    click_sidebar_link(page, "Homophily")
    expect(main.get_by_role("heading", name="Homophily")).to_be_visible()
    assert (get_query_params(page)["node"], get_query_params(page)["against"]) == (
        ["acct-0007"],
        [third_class],
    )
    for expected_text in (
        f"than {third_class}",
        f"than {classes[explanation.runner_up]}",
        "Node acct-0042 is classed",
        initial_text,
    ):
        page.go_back()
        expect(main).to_contain_text(expected_text)
        wait_until_idle(page)


def test_a_node_clicked_on_the_map_is_the_one_explained(open_page, page, click_point):
    main = open_page("/find?graph=karate&node=3")
    click_point("find_map", 16)
    click_sidebar_link(page, "Explain a node")
    expect(main.get_by_role("heading", name="Explain a node")).to_be_visible()
    expect(main).to_contain_text("Node 16 is classed as")


def test_manual_weights_persist_across_splits_graphs_and_a_reload(open_page, page, open_tab):
    main = open_page("/model?graph=karate&scorer=paper")
    open_tab("Adjust the weights")
    main.get_by_role("slider", name="Prior").press("ArrowRight")
    banner = main.get_by_test_id("stAlert").filter(has_text="Adjusted by hand")
    expect(banner).to_contain_text("Prior × 1.1")
    header = page.get_by_test_id("stHeader").bounding_box()
    assert banner.bounding_box()["y"] >= header["y"] + header["height"]
    select_option(page, "Split", "1")
    expect(banner).to_have_count(0)
    main.get_by_role("slider", name="Prior").press("Home")
    expect(banner).to_contain_text("Prior × 0.")
    select_option(page, "Graph", "Marketplace")
    expect(banner).to_have_count(0)
    select_option(page, "Graph", "Karate club")
    page.reload()
    expect(banner).to_contain_text("Prior × 1.1")
    select_option(page, "Split", "1")
    expect(banner).to_contain_text("Prior × 0.")


def test_second_click_on_a_point_triggers_its_callback(open_page, page, open_tab, click_point):
    main, classes = open_page("/find"), ncore.load("marketplace").classes
    open_tab("Confusion matrix")
    for _ in range(3):
        click_point("find_confusion", 0)
        expect(main).to_contain_text(f"True class {classes[0]}, predicted {classes[0]}")
        select_option(page, "List", "Close calls")
        expect(main).to_contain_text("The two likeliest classes")
    open_tab("Accuracy by group")
    for _ in range(2):
        click_point("find_accuracy", 1)
        expect(main).to_contain_text(f"True class: {classes[1]}")
        select_option(page, "List", "Close calls")
    click_sidebar_link(page, "Explain a node")
    open_tab("Terms")
    for _ in range(2):
        select_option(page, "Term", "Position")
        click_point("explain_waterfall", 1)
        expect(page.get_by_role("combobox", name="Term")).to_have_value("Own features")


def test_a_table_of_graphs_keeps_its_choices_and_rows(dashboard, page):
    table = (
        "accuracy+tabs=A+table+of+several+graphs&graphs=Karate+club&graphs=Marketplace&rows=Published+figures"
    )
    page.goto(f"{dashboard}/accuracy?{table}")
    main = get_main(page)
    main.get_by_role("button", name="Build the table").click()
    wait_until_idle(page)
    select_option(page, "Graph", "Karate club")
    assert get_query_params(page)["graphs"] == ["Karate club", "Marketplace"]

    def click_button(name):
        main.get_by_role("button", name=name).click()

    rows = main.get_by_test_id("stDataFrame")
    click_button("Refiner and gate")
    click_button("Add the missing scores")
    main.get_by_role("button", name="Cancel").click()
    click_button("Start again")
    expect(main.get_by_role("button", name="Cancel")).to_be_visible()
    expect(rows).to_contain_text("paper scorer")

    click_button("Refiner and gate")  # stops the job, because all remaining rows are complete
    wait_until_idle(page)
    expect(rows).to_contain_text("paper scorer")
    expect(main).not_to_contain_text("Unfinished")
    click_button("Refiner and gate")
    expect(main.get_by_role("button", name="Add the missing scores")).to_be_visible()
