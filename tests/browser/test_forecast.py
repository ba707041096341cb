"""The Forecast page: the built-in shop, uploaded tables and labels, and a saved model."""

import pandas as pd
import pytest

from benchmarks.browser_driver import get_list_rows, select_option, wait_until_idle
from ncore.data.shop import generate_shop
from tests.browser.actions import download_file, get_button, get_main, get_main_text, get_query_params

expect = pytest.importorskip("playwright.sync_api", reason="Playwright is not installed").expect


@pytest.fixture(scope="module")
def orders():
    return generate_shop(150)["orders"].drop(columns="product_id")


def upload_file(page, name, content, uploader_index=0):
    file = {"name": name, "mimeType": "", "buffer": content}
    page.locator("input[type=file]").nth(uploader_index).set_input_files([file])
    get_button(page, name).wait_for()


def enter_text(page, label, text):
    page.get_by_role("textbox", name=label).fill(text)
    page.keyboard.press("Enter")


def download_list(page):
    get_button(page, "More").click()
    path = download_file(page, page.get_by_role("button", name="as CSV").nth(1))
    page.keyboard.press("Escape")
    return pd.read_csv(path)


def test_the_shop_opens_at_once_and_a_row_opens_on_explain(open_page, page):
    main = open_page("/forecast?as_of=2023-10-01&active=60d")
    for text in ("Generated data", "90 days after 2023-10-01", "in the 60 days before", "Recency only"):
        assert text in get_main_text(page)
    select_option(page, "Flag by", "A probability")
    path = download_file(page, page.get_by_role("button", name="Flagged").filter(has_text="CSV"))
    flagged, customers = pd.read_csv(path, dtype=str), generate_shop()["customers"].astype(str)
    assert len(flagged) and len(flagged.merge(customers, on=customers.columns[:2].tolist())) == len(flagged)
    assert (
        flagged.columns[: customers.shape[1]].tolist() == customers.columns.tolist() and "id" not in flagged
    )
    get_list_rows(page).first.click()
    expect(main.locator(".st-key-timeline")).to_contain_text("As of 2023-10-01")
    get_button(page, "Open on Explain").click()
    page.get_by_text("Explained by the final model").wait_for()
    expect(main.locator(".st-key-timeline")).to_contain_text("Reason 1")
    assert get_query_params(page)["node"][0].endswith("@ 2023-10-01")


def test_an_event_table_alone_is_forecast_and_scored_with_its_saved_model(open_page, page, orders):
    open_page("/forecast?data=Your+tables&horizon=9y")
    upload_file(page, "orders.csv", orders.to_csv(index=False).encode())
    page.get_by_text("is longer than the data").wait_for()
    enter_text(page, "Within", "90d")
    page.get_by_text("likeliest to be").wait_for()
    enter_text(page, "Count only events where", "amount > 50")
    page.get_by_text("with amount").first.wait_for()
    wait_until_idle(page)
    select_option(page, "Rank by", "class no")
    page.reload()
    page.get_by_text("likeliest to be").wait_for()
    wait_until_idle(page)
    assert "orders with amount > 50 in the 90 days" in get_main_text(page)
    fitted = download_list(page)
    assert fitted["probability of no"].is_monotonic_decreasing and {"id", "date"} <= {*fitted}

    get_button(page, "Keep the model").click()
    model = download_file(page, get_button(page, "Download the model")).read_bytes()
    page.keyboard.press("Escape")
    upload_file(page, "m.ncore-model", model)
    page.get_by_text("Nothing is fitted").wait_for()
    wait_until_idle(page)
    assert download_list(page)["id"].tolist() == fitted["id"].tolist()
    get_button(page, "Open on the other pages").click()
    page.get_by_text("The result of the saved model").wait_for()
    wait_until_idle(page)


def test_a_table_of_labels_gives_the_rows_and_classes(open_page, page, orders):
    parts = []
    for date in pd.date_range("2024-01-01", periods=6, freq="90D"):
        ids = orders["customer_id"][orders["ordered_at"] <= date].drop_duplicates()
        is_future = orders["ordered_at"].between(date, date + pd.Timedelta(days=90), "right")
        labels = ids.isin(orders["customer_id"][is_future]).map({True: "stays", False: "leaves"})
        parts.append(pd.DataFrame({"customer_id": ids, "date": date, "label": labels}))
    labels = pd.concat([*parts[:-1], parts[-1].assign(label="")])
    open_page("/forecast?data=Your+tables&horizon=90d&outcome=A+table+of+labels")
    upload_file(page, "orders.csv", orders.to_csv(index=False).encode())
    page.get_by_text("Rows with a blank label").wait_for()
    upload_file(page, "labels.csv", labels.to_csv(index=False).encode(), 1)
    page.get_by_text("likeliest to be").wait_for()
    expect(get_main(page)).to_contain_text(f"Of {len(parts[-1])} rows")
    assert "stays" in get_main_text(page)


def test_a_schema_alone_is_not_read_from_the_servers_disk(open_page, page, orders, tmp_path):
    orders.to_csv(tmp_path / "orders.csv", index=False)
    open_page("/forecast?data=Your+tables")
    upload_file(page, "shop.toml", f"version = 1\n[tables.orders]\npath = '{tmp_path}/orders.csv'".encode())
    wait_until_idle(page)
    assert "Add a table of dated events" in get_main_text(page) and "Tables:" not in get_main_text(page)


def test_choosing_other_data_resets_the_question(open_page, page):
    open_page("/forecast?data=Your+tables&entity=drivers&horizon=never&where=x")
    page.get_by_text("Shop", exact=True).click()
    expect(page.get_by_role("textbox", name="Within")).to_have_value("90d")
    enter_text(page, "Within", "9y")
    page.get_by_text("is longer than the data").wait_for()
    assert not get_query_params(page).keys() & {"data", "entity", "where"}
