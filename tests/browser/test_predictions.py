"""The Predictions page: the decision threshold, quality over time, and scoring with a downloaded model."""

import io

import pandas as pd

import ncore
from benchmarks import situations
from benchmarks.browser_driver import select_option, wait_until_idle


def upload_and_predict(page, dashboard, job, *extra_files):
    page.goto(f"{dashboard}/import_graph")
    wait_until_idle(page)
    tables = zip(("accounts.csv", "transfers.csv"), job.to_tables(), strict=True)
    files = [(name, table.to_csv(index=False).encode()) for name, table in tables]
    page.locator("input[type=file]").set_input_files(
        [{"name": name, "mimeType": "", "buffer": content} for name, content in (*files, *extra_files)]
    )
    page.get_by_text("to predict").first.wait_for()
    wait_until_idle(page)
    if not extra_files and not page.get_by_text("Classes: ").count():
        select_option(page, "Label column", "status")
    page.get_by_role("button", name="Predict", exact=True).click()
    page.get_by_text("likeliest to be").wait_for()
    wait_until_idle(page)


def download_from_menu(page, menu, name):
    page.get_by_role("button", name=menu).click()
    with page.expect_download() as download:
        page.get_by_role("button", name=name).click()
    if menu == "Keep the model":
        page.get_by_text("holds the node ids").wait_for()
    page.keyboard.press("Escape")
    return download.value.path().read_bytes()


def test_a_cut_off_is_saved_with_the_model_and_flags_the_same_rows_again(dashboard, page):
    job = situations.make_later_rows(0)
    job = job.with_columns(lost=job.sample_detected(0.9) * 40)
    upload_and_predict(page, dashboard, job)
    page.get_by_text("Details", exact=True).click()
    page.get_by_text("The hold-out is").wait_for()
    for expected_text in (
        "Expected hits",
        "'lost' is left out",
        "come later by 'opened'",
        "Quality over time",
        "The links",
    ):
        assert page.get_by_text(expected_text).count(), expected_text
    assert "its own test and gate" in page.locator(".st-key-refiner_status").inner_text()
    select_option(page, "Flag by", "The recall I need")
    page.get_by_text("chosen for a recall of 80%").wait_for()
    predictions = pd.read_csv(
        io.BytesIO(download_from_menu(page, "More", f"All {(~job.reviewed).sum():,} as CSV"))
    )
    model = download_from_menu(page, "Keep the model", "Download the model")
    assert 0 < predictions["flagged"].sum() < len(predictions) / 2
    assert "'lost' is left out" in ncore.load_model(model).warnings[0]

    upload_and_predict(page, dashboard, job, ("m.ncore-model", model))
    page.get_by_text(f"{predictions['flagged'].sum()} of {len(predictions):,} rows are flagged").wait_for()
    assert page.get_by_text("in training").count() and not page.get_by_text("Test on").count()
