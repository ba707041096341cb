"""The evidence graph and the waterfall on Explain, with clicks and keys."""

import pytest

import ncore
from benchmarks.browser_driver import select_option, wait_until_idle
from ncore.output.wording import format_signed
from tests.browser.actions import download_report

expect = pytest.importorskip("playwright.sync_api", reason="Playwright is not installed").expect

NODE, NEIGHBOUR = "acct-0659", "acct-1054"


def count_points(page):
    return page.locator(".st-key-explain_graph .js-plotly-plot").evaluate(
        "chart => chart.data.at(-1).x.length"
    )


def test_a_click_expands_a_neighbour_or_drops_its_link(open_page, page, click_point, open_tab):
    run, main = ncore.fit(ncore.load("marketplace"), refine=False), open_page(f"/explain?node={NODE}")
    node, neighbour, point_count = run.graph.index(NODE), run.graph.index(NEIGHBOUR), count_points(page)
    click_point("explain_graph", neighbour)
    assert count_points(page) > point_count
    click_point("explain_graph", neighbour)
    assert count_points(page) == point_count

    main.get_by_role("radio", name="Drop link").click()
    wait_until_idle(page)
    click_point("explain_graph", neighbour)
    before, total = run.explain(node), main.locator(".waterfall .row", has_text="Total lead")
    old_lead, new_lead = (
        format_signed(scores[before.predicted] - scores[before.rival])
        for scores in (before.scores, run.what_if(ncore.Edit(node, (neighbour,))).scores)
    )
    expect(total).to_contain_text(f"{new_lead}was {old_lead}")
    assert f"no link to “{NEIGHBOUR}”" in download_report(page)
    open_tab("What if")
    expect(main.get_by_role("tabpanel")).to_contain_text(NEIGHBOUR)
    click_point("explain_graph", neighbour)
    expect(total).not_to_contain_text("was")

    main.locator("summary", has_text="Compatibility").press("Enter")
    expect(main.get_by_text("Which classes tend to link to which")).to_be_visible()


def test_keyboard_expands_and_collapses_a_neighbour(open_page, page):
    select_box = open_page(f"/explain?node={NODE}").get_by_role("combobox", name="Node in the evidence graph")
    point_counts = [count_points(page)]
    for _ in range(2):
        select_box.press_sequentially(NEIGHBOUR)
        expect(page.get_by_role("option").first).to_contain_text(NEIGHBOUR)
        select_box.press("ArrowDown")
        select_box.press("Enter")
        expect(select_box).to_have_value("")
        wait_until_idle(page)
        point_counts.append(count_points(page))
    assert point_counts[0] == point_counts[2] < point_counts[1]


@pytest.mark.parametrize("width", [390, 960, 1440])
def test_what_if_moves_the_point_and_stays_readable(open_page, page, open_tab, width):
    page.set_viewport_size({"width": width, "height": 900})
    main = open_page(f"/explain?node={NODE}")
    if width < 768 and (button := page.get_by_test_id("stSidebarCollapseButton")).is_visible():
        button.locator("button").dispatch_event("click")
    open_tab("What if")
    select_option(page, "Change the feature", "disputes opened")
    expect(main.get_by_role("spinbutton")).to_have_attribute("min", "0")
    main.get_by_role("spinbutton").fill("500")
    page.keyboard.press("Enter")
    expect(main).to_contain_text("outside the observed range")
    expect(main).to_contain_text("disputes opened, on its curve")
    assert main.locator(".waterfall .bars").first.bounding_box()["width"] > 100
    assert main.evaluate("main => main.scrollWidth <= main.clientWidth")


def test_next_and_previous_follow_the_list(open_page, page):
    main = open_page("/find")
    main.locator("tbody tr").first.click()
    expect(main.get_by_role("button", name="Previous")).to_be_disabled()
    first_outcome = main.get_by_text("is classed as").inner_text().splitlines()[0]
    main.get_by_role("button", name="Next").click()
    expect(main.get_by_text("2 of", exact=False).first).to_be_visible()
    expect(main).not_to_contain_text(first_outcome)
    wait_until_idle(page)
    main.get_by_role("button", name="Previous").click()
    expect(main).to_contain_text(first_outcome)
