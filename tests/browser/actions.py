"""Page actions and queries shared by the browser tests."""

from urllib.parse import parse_qs, urlsplit


def get_query_params(page):
    return parse_qs(urlsplit(page.url).query)


def get_main(page):
    return page.get_by_test_id("stMain")


def get_main_text(page):
    """Return the main area's text, without the word joiners that escaping inserts."""
    return get_main(page).inner_text().replace("\u2060", "")


def get_button(page, name):
    return page.get_by_role("button", name=name).first


def click_sidebar_link(page, title):
    page.get_by_test_id("stSidebar").get_by_role("link", name=title).click()


def open_expander(page, title):
    """Open an expander and wait for its animation to end, because a click on moving content can miss."""
    page.get_by_text(title, exact=True).click()
    page.locator("details[open]:not([style*=overflow])", has_text=title).wait_for()


def search_node(page, query):
    page.get_by_label("Find a node").fill(query)
    page.keyboard.press("Enter")


def download_file(page, button):
    """Click `button`, and return the path of the downloaded file."""
    with page.expect_download() as download:
        button.click()
    return download.value.path()


def download_report(page):
    return download_file(page, get_button(page, "Download a report")).read_text("utf-8")
