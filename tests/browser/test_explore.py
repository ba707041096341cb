"""The Find and Explain pages, with mouse clicks on the charts."""

from urllib.parse import parse_qs, quote, urlsplit

import numpy as np
import pandas as pd
import pytest

import ncore
from benchmarks.browser_driver import select_option, wait_until_idle
from ncore.analysis import counterfactuals, slices
from ncore.analysis.neighbourhood import NEIGHBOURS_PER_PAGE
from ncore.data.generate import planted_graph
from tests.browser.actions import (
    download_file,
    get_main,
    search_node,
)

expect = pytest.importorskip("playwright.sync_api", reason="Playwright is not installed").expect


@pytest.fixture(scope="module")
def run():
    return ncore.fit(ncore.load("marketplace"))


def download_table(page, button):
    return pd.read_csv(download_file(page, button), dtype={"Node": str})


def download_listed_nodes(page):
    return download_table(page, page.locator(".st-key-download-table-nodes button:visible"))["Node"].tolist()


def test_a_cell_lists_its_nodes_and_a_row_explains_one(open_page, page, open_tab, click_point, run):
    main, graph, test = open_page("/find"), run.graph, run.split.test
    assert download_listed_nodes(page) == graph.ids[slices.find_confident_errors(run, test)].tolist()
    open_tab("Confusion matrix")
    click_point("find_confusion", 2 * 3 + 0)
    expect(main).to_contain_text(f"True class {graph.classes[2]}, predicted {graph.classes[0]}")
    nodes = download_listed_nodes(page)
    assert set(nodes) == set(graph.ids[test[(graph.labels[test] == 2) & (run.predictions[test] == 0)]])
    main.locator("tbody tr").first.click()
    expect(main).to_contain_text(f"Node {nodes[0]} is classed as {graph.classes[0]}")
    expect(main).to_contain_text(f"Its true label is {graph.classes[2]}")
    assert page.url.endswith(f"node={nodes[0]}")


def test_the_keyboard_lists_a_cell_and_opens_a_row(open_page, page, run):
    main, graph, test = open_page("/find?find_tab=Confusion+matrix"), run.graph, run.split.test
    main.get_by_role("combobox", name="Cell").focus()
    page.keyboard.type(f"{graph.classes[2]}, predicted {graph.classes[0]}")
    page.get_by_role("option").first.wait_for()
    page.keyboard.press("ArrowDown")
    page.keyboard.press("Enter")
    expect(main).to_contain_text(f"True class {graph.classes[2]}, predicted {graph.classes[0]}")
    wait_until_idle(page)
    cell_nodes = test[(graph.labels[test] == 2) & (run.predictions[test] == 0)]
    nodes, rows = graph.ids[slices.sort_by_confidence(run, cell_nodes)], main.locator("tbody tr")
    expect(rows).to_have_count(len(nodes))

    main.locator("thead button").last.focus()
    for key, row in (("Tab", 0), ("ArrowDown", 1), ("ArrowDown", 2), ("ArrowUp", 1)):
        page.keyboard.press(key)
        expect(rows.nth(row)).to_be_focused()
    wait_until_idle(page)
    assert urlsplit(page.url).path == "/find"
    page.keyboard.press("Enter")
    expect(main).to_contain_text(f"Node {nodes[1]} is classed")
    expect(main).to_contain_text(f"2 of {len(nodes)}")


def test_a_bar_lists_its_nodes(open_page, page, open_tab, click_point, run):
    main = open_page("/find")
    open_tab("Accuracy by group")
    page.get_by_role("radio", name="Degree").click()
    wait_until_idle(page)
    click_point("find_accuracy", 2)
    expect(main).to_contain_text("Number of neighbours: 2–3")
    test = run.split.test
    assert set(download_listed_nodes(page)) == set(
        run.graph.ids[test[np.isin(run.graph.degrees[test], (2, 3))]]
    )


def test_map_supports_every_colouring_click_and_box_selection(open_page, page, click_point):
    main, graph = open_page("/find?graph=karate"), ncore.load("karate")
    for colouring in (
        "true class",
        "error",
        "confidence",
        "local homophily",
        "deciding term",
        "the list",
        "prediction",
    ):
        before = page.locator(".js-plotly-plot").evaluate("chart => JSON.stringify(chart.data)")
        select_option(page, "Colour by", f"Colour by {colouring}")
        assert page.locator(".js-plotly-plot").evaluate("chart => JSON.stringify(chart.data)") != before
    click_point("find_map", 16)
    expect(main).to_contain_text("Node 16 is classed as")
    assert download_listed_nodes(page) == graph.ids[[16, *graph.neighbours(16)]].tolist()
    expect(main.get_by_role("link", name="Explain it in full")).to_be_visible()

    area = page.locator(".nsewdrag").bounding_box()
    page.get_by_role("button", name="Box Select").click()
    page.mouse.move(area["x"] + 2, area["y"] + area["height"] - 2)
    page.mouse.down()
    page.mouse.move(area["x"] + area["width"] - 2, area["y"] + 2, steps=8)
    page.mouse.up()
    wait_until_idle(page)
    expect(main).to_contain_text(f"{len(graph.split(0).test)} nodes. Selected on the map")
    select_option(page, "Among", "All nodes")
    expect(main).to_contain_text("34 nodes. Selected on the map")


def test_search_picks_an_id_and_offers_partial_matches(open_page, page):
    main = open_page("/explain")
    search_node(page, "acct-0042")
    expect(main).to_contain_text("Node acct-0042 is classed")
    search_node(page, "no such thing")
    expect(main).to_contain_text("No node matches")
    search_node(page, "ACCT-011")
    main.get_by_role("button", name="acct-0113").click()
    expect(main).to_contain_text("Node acct-0113 is classed")
    page.reload()
    wait_until_idle(page)
    expect(main).to_contain_text("Node acct-0113 is classed")


def test_explain_tabs_match_the_explanation(open_page, page, open_tab, click_point, run):
    graph, hub = run.graph, int(run.graph.degrees.argmax())
    main, explanation = open_page(f"/explain?node={graph.ids[hub]}"), run.explain(hub, None)
    open_tab("Values")
    items = download_table(page, main.get_by_role("button", name="Download every item"))
    assert items.iloc[:, 2:].sum().to_numpy() == pytest.approx(explanation.scores, abs=1e-4)

    rival = graph.classes[3 - explanation.predicted - explanation.runner_up]
    select_option(page, "Compare with", f"Against {rival}")
    expect(main).to_contain_text(f"than {rival}, mainly")

    open_tab("Tipping point")
    count = len(
        counterfactuals.find_counterfactual(
            run.explain(hub, counterfactuals.DETAILED_ITEM_COUNT)
        ).removed_items
    )
    expect(main).to_contain_text(f"Take away {count} piece")

    open_tab("Terms")
    click_point("explain_waterfall", [term.name for term in explanation.terms].index("Compatibility"))
    expect(main.get_by_role("tabpanel")).to_contain_text("Which classes tend to link to which")

    expect(main).to_contain_text(f"{graph.degrees[hub] - NEIGHBOURS_PER_PAGE} more linked")
    open_tab("Values")
    strongest = download_table(page, main.get_by_role("button", name="neighbours"))["Neighbour"][0]
    main.get_by_role("radio", name="Open").click()
    wait_until_idle(page)
    click_point("explain_graph", graph.index(strongest))
    expect(main).to_contain_text(f"Node {strongest} is classed")
    assert parse_qs(urlsplit(page.url).query)["node"] == [strongest]


def test_what_if_shows_the_rescored_node(open_page, page, open_tab, run):
    graph = run.graph
    node = int(np.flatnonzero(graph.degrees == 3)[0])
    dropped, relabelled, _ = graph.neighbours(node).tolist()
    column = graph.features.names.index("disputes opened")
    main = open_page(f"/explain?node={graph.ids[node]}")
    open_tab("What if")
    select_option(page, "Drop the edge to", graph.ids[dropped])
    select_option(page, "Change the label of", graph.ids[relabelled])
    select_option(page, f"{graph.ids[relabelled]} is known to be", graph.classes[1])
    select_option(page, "Change the feature", "disputes opened")
    main.get_by_role("spinbutton").fill("9")
    page.keyboard.press("Enter")
    wait_until_idle(page)
    scores = download_table(page, main.get_by_role("button", name="Download both scores"))
    after = run.what_if(ncore.Edit(node, (dropped,), {relabelled: 1}, {column: 9}))
    assert scores["Score before"].to_numpy() == pytest.approx(run.fitted.scores[node])
    assert scores["Score after"].to_numpy() == pytest.approx(after.scores)


def test_what_if_missing_value_persists_across_tabs_and_resets(open_page, page, open_tab, run):
    column = run.graph.features.names.index("disputes opened")
    main = open_page("/explain?node=acct-0042")
    open_tab("What if")
    select_option(page, "Change the feature", "disputes opened")
    main.get_by_text("Missing", exact=True).click()
    wait_until_idle(page)
    open_tab("Summary")
    open_tab("What if")
    download = main.get_by_role("button", name="Download both scores")
    after = run.what_if(ncore.Edit(run.graph.index("acct-0042"), features={column: np.nan}))
    assert download_table(page, download)["Score after"].to_numpy() == pytest.approx(after.scores)
    main.get_by_role("button", name="Reset").click()
    expect(download).to_have_count(0)


def test_names_that_look_like_markup_stay_text(save_test_graph, open_page, page, open_tab, click_point):
    planted = planted_graph(nodes=90, classes=3, feature_signal=0.9)
    classes = ["<b>x</b> **y**", "![a](/pixel.png)", ":red[:smile:] $z$"]
    ids = [f"=<i>{node}</i>_a_ www.a.test a->b" for node in range(90)]
    features = np.random.default_rng(0).normal(size=(90, 2)) + 3 * planted.labels[:, None]
    names = ["<a href='/x'>f</a> `c`", "%{x} [l](/x) a@b.test"]
    edges = np.column_stack(planted.adjacency.nonzero())
    graph = ncore.Graph.from_arrays(
        edges, features, planted.labels, ids=ids, classes=classes, feature_names=names
    )
    save_test_graph("markup", graph)
    requested_urls = []
    page.on("request", lambda request: requested_urls.append(request.url))

    def assert_literal_text(*texts):
        page_text = get_main(page).text_content().replace("\u2060", "")
        assert all(text in page_text for text in texts), page_text
        markdown, chart = "[data-testid=stMain] :is(.stMarkdown, .stHtml)", ".js-plotly-plot text"
        markup = f"{markdown} :is(img, a, em, i, b, code, .katex), {chart} :is(a, tspan:text-is('x'))"
        expect(page.locator(markup)).to_have_count(0)

    for path in ("/", "/homophily", "/find"):
        open_page(f"{path}?graph=saved:markup")
        assert_literal_text(*classes)
    open_tab("Confusion matrix")
    click_point("find_confusion", 4)
    expect(get_main(page)).to_contain_text(", predicted")
    assert_literal_text(f"True class {classes[1]}, predicted {classes[1]}")
    assert all(not node.startswith("=") for node in download_listed_nodes(page))
    open_page(f"/explain?graph=saved:markup&node={quote(ids[4])}")
    assert_literal_text(*names)
    open_tab("Terms")
    select_option(page, "Term", "Own features")
    assert_literal_text(f"Node {ids[4]} is classed as", *names)
    for name in ("Values", "Tipping point", "What if"):
        open_tab(name)
        assert_literal_text(ids[4])
    select_option(page, "Change the feature", names[1])
    assert_literal_text(names[1])
    assert not [url for url in requested_urls if "pixel" in url]


def test_overview_marks_test_errors_and_a_click_explains_one(open_page, page, click_point):
    main, run = open_page("/overview?graph=marketplace"), ncore.fit(ncore.load("marketplace"))
    expected = run.split.test[run.predictions[run.split.test] != run.graph.labels[run.split.test]]
    marked = main.locator(".st-key-overview_map .js-plotly-plot").evaluate(
        "chart => Array.from(chart._fullData.find(trace => trace.name === 'mistake').customdata)"
    )
    assert sorted(marked) == sorted(expected)
    bars = main.locator(".st-key-overview_scores .bartext").all_text_contents()
    assert bars[1:] == [f"{run.score('test', stage):.1f}%" for stage in ("scorer", "refiner")]
    open_page("/overview?graph=karate")
    click_point("overview_map", 16)
    page.wait_for_url("**/explain?*node=16")
