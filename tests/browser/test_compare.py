"""The Compare page with uploaded predictions."""

import io

import numpy as np
import pandas as pd

import ncore
from benchmarks import browser_driver
from benchmarks.browser_driver import wait_until_idle
from tests.browser.actions import (
    download_file,
    open_expander,
)


def test_the_sample_file_is_a_valid_upload_and_two_with_one_name_are_kept(open_page, page):
    open_page("/compare?graph=karate")
    open_expander(page, "Bring your own model")
    sample = download_file(page, page.get_by_role("button", name="Download a sample file")).read_bytes()
    table = pd.read_csv(io.BytesIO(sample))
    swapped = table.set_axis(table.columns[[0, 2, 1]], axis="columns").to_csv(index=False).encode()
    for name, content in (("net", sample), ("net 2", swapped)):
        page.locator("input[type=file]").set_input_files(
            {"name": "net.csv", "mimeType": "", "buffer": content}
        )
        page.get_by_role("button", name=f"Remove {name}", exact=True).wait_for()
        wait_until_idle(page)
    assert page.get_by_role("button", name="Remove net").count() == 2


def test_default_comparison_and_upload_is_private_to_its_session(open_page, page, new_page, dashboard):
    main = open_page("/compare?graph=karate")
    assert "Label propagation does not pass" in main.inner_text() and "95% interval" in main.inner_text()
    browser_driver.select_option(page, "Challenger", "paper scorer")
    scores = main.get_by_role("table", name="Scores of both models")
    assert "paper scorer" in scores.inner_text()

    def upload_table(table):
        content = table.to_csv(index=False).encode()
        page.locator("input[type=file]").set_input_files(
            {"name": "*my* net.csv", "mimeType": "", "buffer": content}
        )

    graph = ncore.load("karate")
    table = pd.DataFrame({"id": graph.ids, "predicted": np.array(graph.classes)[1 - graph.labels]})
    open_expander(page, "Bring your own model")
    roles = pd.read_csv(download_file(page, page.get_by_role("button", name="Download split 0")), dtype=str)
    assert set(roles["id"][roles["role"] == "training"]) == set(
        graph.ids[ncore.fit(graph, refine=False).split.train]
    )
    upload_table(table.replace({"id": {"7": "seven"}}))
    page.get_by_text("not in the graph: 'seven'").wait_for()
    upload_table(table)
    scores.locator("tr", has_text="*my* net").get_by_text("0.00", exact=True).first.wait_for()
    wait_until_idle(page)
    assert "Compared with *my* net" in download_file(
        page, page.get_by_role("button", name="Download a report")
    ).read_text("utf-8")
    assert "ncore is right" in main.inner_text()

    rows = browser_driver.get_list_rows(page)
    row_count = rows.count()  # the uploaded model is always wrong
    for choice, expected_count in (("My model is right", 0), ("Model to beat is right", row_count)):
        main.get_by_role("radio", name=choice).click()
        wait_until_idle(page)
        assert rows.count() == expected_count

    other_page = new_page()
    other_page.goto(page.url)
    wait_until_idle(other_page)
    assert "*my* net" not in other_page.inner_text("body")

    browser_driver.get_list_rows(page).first.press("Enter")
    page.wait_for_url("**/explain?*node=*")
    page.get_by_role("link", name="Accuracy").click()
    page.locator(".js-plotly-plot").get_by_text("*my* net (yours").wait_for()
