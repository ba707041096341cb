"""The lists on Predictions, Compare and Links: keyboard use, narrow screens, and the way to Explain."""

import pandas as pd
import pytest

import ncore
from benchmarks import situations
from benchmarks.browser_driver import get_list_rows, select_option, wait_until_idle
from ncore.io.formats import File
from tests.browser.actions import download_file, get_button, get_main, get_query_params

expect = pytest.importorskip("playwright.sync_api", reason="Playwright is not installed").expect

# Returns the text of each cell that is clipped or outside its list, and of each overlapping pair of labels.
_LAYOUT_ERRORS_SCRIPT = """main => {
    const lists = [...main.querySelectorAll('*')]
        .flatMap(host => host.shadowRoot?.querySelector('.list') ?? []);
    const clipped = lists.flatMap(list => [...list.querySelectorAll('td')].filter(cell =>
        cell.scrollWidth > cell.clientWidth + 1
        || cell.getBoundingClientRect().right > list.getBoundingClientRect().right + 1));
    const labels = [...main.querySelectorAll('.bartext, .heatmap-label text, .xtick text, .ytick text')]
        .filter(label => !/rotate\\((?!0[,)])/.test(label.getAttribute('transform')))
        .map(label => [label.textContent, label.getBoundingClientRect()]);
    const overlaps = labels.flatMap(([text, a], index) => labels.slice(0, index).filter(([, b]) =>
        Math.min(a.right, b.right) - Math.max(a.left, b.left) > 1
        && Math.min(a.bottom, b.bottom) - Math.max(a.top, b.top) > 4).map(([other]) => `${text} | ${other}`));
    return {listCount: lists.length, errors: [...clipped.map(cell => cell.textContent), ...overlaps]};
}"""


@pytest.fixture(scope="module")
def accounts(save_test_graph):
    """The accounts of the saved graph "bank", as they were typed."""
    accounts, transfers = situations.make_clean(0, 500).to_tables()
    accounts.insert(1, "name", [f"<b>Holder</b> {row} of Springfield" for row in range(len(accounts))])
    accounts["a"] = accounts["a"].map("{:.4f}0".format)
    tables = {"accounts.csv": accounts, "transfers.csv": transfers}
    files = [File(name, table.to_csv(index=False).encode()) for name, table in tables.items()]
    save_test_graph("bank", ncore.read_graph(files, label="status").graph)
    return accounts


@pytest.mark.parametrize(
    "path",
    ["predictions?graph=saved:bank", "compare?graph=karate&challenger=Majority", "links?view=suggest"],
)
def test_no_text_is_cut_off_or_overprinted(accounts, open_page, page, path):
    main = open_page(f"/{path}")
    for width in (1440, 960, 390):
        page.set_viewport_size({"width": width, "height": 900})
        wait_until_idle(page, quiet_ms=800)
        result = main.evaluate(_LAYOUT_ERRORS_SCRIPT)
        assert result["listCount"] and result["errors"] == [], width
        assert main.evaluate("main => main.scrollWidth <= main.clientWidth"), width


def test_the_ranked_list_works_by_keyboard_and_explain_follows_it(accounts, open_page, page):
    main, rows = open_page("/predictions?graph=saved:bank"), get_list_rows(page)
    names = rows.locator("td:first-child").all_inner_texts()
    assert names[0].startswith("<b>Holder</b>")
    get_button(page, "Reasons").focus()
    for key in ("Tab", "ArrowDown", "ArrowDown", "ArrowUp"):
        page.keyboard.press(key)
    expect(rows.nth(1)).to_be_focused()
    expect(main).not_to_contain_text("rank 2 of")
    page.keyboard.press("Enter")
    expect(main).to_contain_text("rank 2 of")
    wait_until_idle(page)
    expect(rows.nth(1)).to_be_focused()
    expect(rows.nth(1)).to_have_attribute("aria-selected", "true")
    get_button(page, "Open on Explain").press("Enter")
    page.wait_for_url("**/explain?*node=*")
    wait_until_idle(page)
    get_button(page, "Next").click()
    expect(get_main(page)).to_contain_text(f"{names[2]} is classed as")


def test_a_heading_sorts_and_the_row_keeps_its_node(accounts, open_page, page):
    main = open_page("/predictions?graph=saved:bank")
    get_button(page, "Probability").click()
    get_list_rows(page).first.click()
    expect(main).to_contain_text("rank 20 of")


def test_a_node_of_the_evidence_graph_opens_on_explain(open_page, page, click_point):
    main, graph = open_page("/predictions?graph=karate"), ncore.load("karate")
    page.get_by_label("Look up any row").fill("16")
    page.keyboard.press("Enter")
    main.get_by_role("radio", name="Open").click()
    wait_until_idle(page)
    neighbour = graph.neighbours(graph.index("16"))[0]
    click_point("prediction_graph", neighbour)
    page.wait_for_url("**/explain?*node=*")
    assert get_query_params(page)["node"] == [graph.ids[neighbour]]


def test_flagged_rows_of_a_saved_graph_have_the_users_columns(accounts, open_page, page):
    main = open_page("/predictions?graph=saved:bank")
    select_option(page, "Flag by", "The recall I need")
    expect(main.locator(".st-key-gains_curve")).to_contain_text("Cut-off")
    button = page.get_by_role("button", name="Flagged").filter(has_text="CSV")
    table = pd.read_csv(download_file(page, button), dtype=str)
    expect(main).to_contain_text(f"{len(table)} of {(accounts['status'] == '').sum()} rows are flagged")
    assert table.columns[: accounts.shape[1]].tolist() == accounts.columns.tolist()
    assert table["a"].tolist() == accounts.set_index("name")["a"][table["name"]].tolist()
