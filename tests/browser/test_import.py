"""The Import page, from uploading files to downloading predictions."""

import io
import re
import sqlite3
from contextlib import closing

import openpyxl
import pandas as pd
import pytest

import ncore
from benchmarks.browser_driver import get_list_rows, select_option, wait_until_idle
from ncore.data.storage import save_graph
from ncore.io.example import generate_example_tables
from tests.browser.actions import (
    click_sidebar_link,
    download_file,
    get_main,
    get_main_text,
)

expect = pytest.importorskip("playwright.sync_api", reason="Playwright is not installed").expect
FRAUD = "=![x](http://127.0.0.1:9/x.png) <b>fraud</b>"


def build_messy_workbook():
    accounts, transfers = generate_example_tables()
    accounts["chargeback"] = accounts["status"].map({"fraud": "Y", "honest": "N"})
    accounts["status"] = accounts["status"].replace({"fraud": FRAUD, "": "unknown"})
    accounts["name"] = "=**" + accounts["account_id"] + "**"
    content = io.BytesIO()
    writer_options = {"options": {"strings_to_formulas": False}}
    with pd.ExcelWriter(content, engine="xlsxwriter", engine_kwargs=writer_options) as book:
        for name, frame in (("Transfers", transfers), ("Accounts", accounts)):
            frame.to_excel(book, sheet_name=name, startrow=2, index=False)
            book.sheets[name].write(0, 0, "Second-quarter review")
    return content.getvalue(), set(accounts["account_id"][accounts["status"] == "unknown"])


def test_from_upload_to_download(start_dashboard, new_page, tmp_path):
    directories = {name: tmp_path / name for name in ("NCORE_CACHE", "NCORE_HOME")}
    dashboard, page = start_dashboard(**{name: str(path) for name, path in directories.items()}), new_page()
    content, unlabelled = build_messy_workbook()
    page.goto(f"{dashboard}/import_graph")
    wait_until_idle(page)
    page.locator("input[type=file]").set_input_files({"name": "q2.xlsx", "mimeType": "", "buffer": content})
    page.get_by_text(f"{len(unlabelled)} to predict").wait_for()
    wait_until_idle(page)

    page.get_by_role("button", name="Predict", exact=True).click()
    page.get_by_text("likeliest to be").wait_for()
    assert "graph=upload" in page.url
    page.reload()
    page.get_by_text("likeliest to be").wait_for()
    wait_until_idle(page)
    assert f"likeliest to be {FRAUD}" in get_main_text(page)
    assert "'chargeback' is left out" in get_main_text(page)
    assert "Majority guess" in page.get_by_role("table", name="Metrics").inner_text()
    assert not get_main(page).locator("img").count()

    book = openpyxl.load_workbook(
        io.BytesIO(
            download_file(page, page.get_by_role("button", name="Download these 20 as Excel")).read_bytes()
        )
    )
    assert book.sheetnames == ["Predictions", "About", "Quality", "Contributions"]
    header, *rows = book["Predictions"].values
    table = pd.DataFrame(rows, columns=header)
    assert len(set(table["id"]) & unlabelled) == 20
    assert list(table["name"]) == [f"=**{name}**" for name in table["id"]]
    assert table["predicted"][0] == FRAUD
    assert table["reason 1"].str.len().min() > 5
    assert "f" not in {cell.data_type for sheet in book for row in sheet for cell in row}
    get_list_rows(page).nth(1).click()
    page.get_by_text("is classed as").filter(has_text=table["id"][1]).wait_for()
    page.get_by_text("Top features").wait_for()

    other_page = new_page()
    other_page.goto(f"{dashboard}/import_graph")
    wait_until_idle(other_page)
    assert "q2" not in other_page.locator("body").inner_text()
    written = [path for directory in directories.values() for path in directory.rglob("*") if path.is_file()]
    assert not [path for path in written if "numba" not in str(path)]

    page.get_by_role("button", name="Save the graph").click()
    page.get_by_role("button", name="Save to disk").click()
    page.get_by_text("Saved.").wait_for()
    assert [path.name for path in directories["NCORE_HOME"].iterdir()] == ["q2.ncore"]


def test_example_loads_and_invalid_file_shows_an_error(dashboard, page):
    page.goto(f"{dashboard}/import_graph")
    wait_until_idle(page)
    page.get_by_role("button", name="Try an example").click()
    page.get_by_text("600 nodes").wait_for()
    broken = {"name": "links.csv", "mimeType": "text/csv", "buffer": b"source,target\na,b\nc,\n"}
    page.locator("input[type=file]").set_input_files(broken)
    page.get_by_text("links.csv, row 3").wait_for()
    wait_until_idle(page)
    assert not page.get_by_role("button", name="Predict").count()


def test_one_table_shows_its_classes_and_is_offered_a_column_to_link_on(dashboard, page):
    rows = [f"a{row},d{row % 60},{row % 7},{'ok' if row % 5 else 'bad'}" for row in range(100)]
    content = "\n".join(["id,device,age,label", *rows]).encode()
    page.goto(f"{dashboard}/import_graph")
    wait_until_idle(page)
    page.locator("input[type=file]").set_input_files({"name": "a.csv", "mimeType": "", "buffer": content})
    page.get_by_text("Classes: ok (80), bad (20).").wait_for()
    page.get_by_text("“Link rows that share”, such as device.").wait_for()
    select_option(page, "Link rows that share", "device")
    page.get_by_text("100 nodes, 40 edges").wait_for()
    wait_until_idle(page)
    assert "No rows are linked" not in get_main_text(page)


def upload_files(page, **files):
    """Upload `files`. A keyword such as `a_csv` gives the file name "a.csv"."""
    payloads = [
        {"name": ".".join(name.rsplit("_", 1)), "mimeType": "", "buffer": content}
        for name, content in files.items()
    ]
    page.locator("input[type=file]").set_input_files(payloads)
    page.get_by_test_id("stBaseButton-secondary").filter(has_text=payloads[0]["name"]).first.wait_for()
    wait_until_idle(page)


def build_csv(**columns):
    return pd.DataFrame(columns).to_csv(index=False).encode()


def build_shops_csv(count=60):
    statuses = [["", "ok", "bad", "ok"][row % 4] for row in range(count)]
    return build_csv(shop_id=range(count), sector=[5411 + row % 3 for row in range(count)], status=statuses)


def open_import_page(page):
    click_sidebar_link(page, "Import")
    page.get_by_role("heading", name="Import your graph").wait_for()
    wait_until_idle(page)


def click_button(page, name):
    page.get_by_role("button", name=name, exact=True).click()
    wait_until_idle(page)


def get_diagram(page):
    return page.get_by_test_id("stGraphVizChart")


def edit_table(page, name):
    page.get_by_role("radio", name=name, exact=True).click()
    wait_until_idle(page)


def remove_file(page, name):
    page.get_by_test_id("stBaseButton-secondary").filter(has_text=name).first.click()
    wait_until_idle(page)


def test_a_database_is_drawn_corrected_and_read_again_with_its_schema(open_page, page):
    markup = '<img src=x> "a" \\N &amp;'
    with closing(sqlite3.connect(":memory:")) as connection:
        customers = {"id": range(1, 41), "status": ["ok", "bad", None, "ok"] * 10}
        orders = {"id": range(1, 61), "customer_id": [1 + row % 40 for row in range(59)] + [99]}
        orders["total"] = [9.5, 20.25, 4.75] * 20
        regions = {"id": range(1, 4), "area": [2.5, 3.25, 9.75]}
        for name, columns in (
            ("customers", customers | {"zone": [1, 2] * 20}),
            ("orders", orders),
            (markup, regions),
        ):
            pd.DataFrame(columns).to_sql(name, connection, index=False)
        database = connection.serialize()
    main, diagram = open_page("/import_graph"), get_diagram(page)
    upload_files(page, shop_sqlite=database)
    for text in (markup, "60 rows: nodes", "98.3% match", "connected to nothing"):
        expect(diagram).to_contain_text(text)
    assert not main.locator("img").count()

    page.get_by_role("radio").filter(has_text="img").click()
    wait_until_idle(page)
    page.get_by_role("radio", name="Nodes", exact=True).click()
    expect(main).to_contain_text("Primary key")
    edit_table(page, "customers")
    select_option(page, "New foreign key", "zone")
    select_option(page, "New foreign key refers to", markup)
    click_button(page, "Add the key")
    expect(diagram).to_contain_text("100% match")
    expect(diagram).not_to_contain_text("connected to nothing")
    expect(main).to_contain_text("104 nodes, 100 edges")

    schema = download_file(page, page.get_by_role("button", name="Download the schema")).read_bytes()
    page.get_by_role("button", name="Undo my edits").click()
    expect(diagram).to_contain_text("connected to nothing")
    wait_until_idle(page)
    upload_files(page, schema_toml=schema)
    expect(main).to_contain_text("104 nodes, 100 edges")


def test_the_user_chooses_between_two_readings(open_page, page):
    main = open_page("/import_graph")
    codes = [f"k{row}" for row in range(30)]
    people = build_csv(label=["a", "b"] * 15, first=codes, second=codes[::-1])
    upload_files(page, people_csv=people, links_csv=build_csv(source=codes[1:], target=codes[:-1]))
    expect(main).to_contain_text("both 'first' and 'second' contain every id")
    click_button(page, "The primary key is second")
    expect(get_diagram(page)).to_contain_text("key: second")
    expect(main).to_contain_text("30 nodes")


def test_an_uploaded_schema_never_opens_its_paths(open_page, page, tmp_path):
    (path := tmp_path / "shops.csv").write_bytes(build_shops_csv(77))
    schema = f"version = 1\n[tables.shops]\npath = '{path}'\nprimary_key = ['shop_id']".encode()
    main = open_page("/import_graph")
    upload_files(page, schema_toml=schema)
    expect(main).to_contain_text("Add the files that this schema describes.")
    upload_files(page, shops_csv=build_shops_csv(40))
    expect(main).to_contain_text("40 nodes")


def test_several_tables_and_every_choice_are_there_after_a_reload_and_going_back(open_page, page):
    main = open_page("/import_graph")
    owns = build_csv(owner_id=[row // 5 for row in range(60)], shop_id=range(60))
    months = {
        f"sales_{month}_csv": build_csv(source=range(50), target=range(step, 50 + step))
        for step, month in ((1, "may"), (4, "june"))
    }
    upload_files(page, shops_csv=build_shops_csv(), owns_csv=owns, **months)
    expect(main).to_contain_text("Kinds: shop (60), owner (12). Relations: owns (60), sales (100).")
    edit_table(page, "sales")
    page.get_by_text("Directed", exact=True).click()
    expect(get_diagram(page)).to_contain_text("directed: source → target")
    edit_table(page, "shops")
    select_option(page, "Set the type of", "sector")
    select_option(page, "Type", "category")
    expect(main).to_contain_text("72 nodes, 160 edges, 3 features")
    for _ in range(2):
        page.reload()
        wait_until_idle(page)
        assert "72 nodes, 160 edges, 3 features" in get_main_text(page)
    expect(get_diagram(page)).to_contain_text("directed: source → target")
    expect(page.get_by_role("combobox", name="Type", exact=True)).to_have_value("category")
    click_button(page, "Explore")
    expect(main).to_contain_text("Kinds of node: shop (60), owner (12).")
    first = page.url
    page.go_back()
    expect(main).to_contain_text("72 nodes, 160 edges, 3 features")
    wait_until_idle(page)
    click_button(page, "Explore")
    expect(page).to_have_url(first)
    page.get_by_role("link", name="Homophily").click()
    expect(main).to_contain_text("Relation by relation")
    open_import_page(page)
    click_button(page, "Start over")
    expect(main).to_contain_text("Try an example")


def test_two_uploads_with_one_name_each_open_their_own_graph(open_page, page):
    main = open_page("/import_graph")
    statistics = main.locator(".st-key-wrapping_summary").get_by_text("nodes ·")
    for count in (40, 52):
        upload_files(page, shops_csv=build_shops_csv(count))
        expect(main).to_contain_text(f"{count} nodes")
        click_button(page, "Explore")
        expect(statistics).to_have_text(re.compile(f"^{count} nodes ·"))
        if count == 40:
            open_import_page(page)
            remove_file(page, "shops.csv")
    select_option(page, "Graph", "shops (uploaded)")
    expect(statistics).to_have_text(re.compile("^40 nodes ·"))


def test_a_saved_graph_is_opened_saved_once_renamed_and_deleted(start_dashboard, page, tmp_path):
    save_graph(ncore.from_pandas(*generate_example_tables(), label="status"), tmp_path / "saved.ncore")
    home, main = tmp_path / "home", get_main(page)
    page.goto(f"{start_dashboard(NCORE_HOME=str(home))}/import_graph")
    wait_until_idle(page)
    upload_files(page, saved_ncore=(tmp_path / "saved.ncore").read_bytes())
    expect(main).to_contain_text("600 nodes")
    page.get_by_role("button", name="Save the graph").click()
    page.get_by_role("textbox", name="Name", exact=True).fill("June")
    for _ in range(2):
        click_button(page, "Save to disk")
    page.keyboard.press("Escape")
    expect(main.get_by_role("link", name="June")).to_have_count(1)
    page.get_by_role("button", name="Rename").click()
    page.get_by_role("textbox", name="New name").fill("July")
    click_button(page, "Rename it")
    main.get_by_role("link", name="July").click()
    page.get_by_role("heading", name="July").wait_for()
    assert [path.name for path in home.iterdir()] == ["July.ncore"]
    open_import_page(page)
    page.get_by_role("button", name="Delete").click()
    click_button(page, "Delete it")
    expect(main).not_to_contain_text("Saved graphs")
    assert not list(home.iterdir())


def test_a_saved_model_reads_new_files(open_page, page):
    accounts, transfers = generate_example_tables()
    model = ncore.fit(ncore.from_pandas(accounts, transfers, label="status"), refine=False).model
    new = accounts.drop(columns="status")
    main = open_page("/import_graph")
    upload_files(page, **{"june_ncore-model": model.to_bytes()})
    expect(main).to_contain_text("Add the files that this model should score")
    files = {"t_csv": transfers.to_csv(index=False).encode()}
    upload_files(page, a_csv=new.drop(columns="card type").to_csv(index=False).encode(), **files)
    expect(main).to_contain_text("lacks 1 column that the model reads: 'card type'")
    upload_files(page, a_csv=new.to_csv(index=False).encode())
    expect(main).to_contain_text("a (2).csv")
    remove_file(page, "a.csv")
    expect(main).to_contain_text("600 to predict")
    click_button(page, "Explore")
    expect(main).to_contain_text("Here it classes 600 unlabelled nodes")
