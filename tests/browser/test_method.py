"""The Model, Gate, Accuracy and Playground pages, and the HTML report."""

import re
from dataclasses import replace

import pandas as pd
import pytest

import ncore
from benchmarks.browser_driver import wait_until_idle
from ncore.core.graph import GraphMetadata
from ncore.data.generate import planted_graph
from ncore.evaluation import evaluate
from tests.browser.actions import (
    download_file,
    download_report,
    get_button,
    get_main,
    get_main_text,
)

PAIRS = "graph=saved:pairs"


@pytest.fixture(scope="module")
def pairs(save_test_graph):
    """A saved graph with two splits whose labels depend on feature interactions, so that the gate opens."""
    graph = planted_graph(nodes=800, homophily=0.25, interaction=1, in_words=True)
    graph = replace(graph, fixed_splits=graph.fixed_splits[:2], about=GraphMetadata("pairs"))
    save_test_graph("pairs", graph)
    return graph


def wait_for_text(page, text):
    get_main(page).get_by_text(text).first.wait_for()


def test_every_part_of_the_model_page_and_the_replay(dashboard, page, pairs):
    page.goto(f"{dashboard}/model?{PAIRS}")
    wait_for_text(page, "Accuracy (points)")
    for tab, text in [
        ("Links", "The links did not clearly help"),
        ("Compatibility", re.compile("strongest rule|found nothing")),
        ("Top features", "most raise each class"),
        ("Calibration", f"On {len(pairs.splits[0].test)} test nodes"),
        ("Replay", "Labelled so far: 0 of"),
    ]:
        page.get_by_role("tab", name=tab).click()
        wait_for_text(page, text)
    wait_until_idle(page, refiner=True)
    page.context.set_offline(True)
    page.locator(".updatemenu-button", has_text="Play").click()
    wait_for_text(page, re.compile("Labelled so far: [1-9]"))


def test_a_slider_rescores_marks_the_run_and_hides_test(dashboard, page, pairs):
    run = ncore.fit(pairs, refine=False).scale_terms({"Own features": 0})
    page.goto(f"{dashboard}/model?{PAIRS}")
    wait_until_idle(page, refiner=True)
    page.get_by_role("tab", name="Adjust the weights").click()
    slider = page.get_by_role("slider", name="Own features")
    slider.press("Home")
    wait_for_text(page, "Adjusted by hand")
    wait_until_idle(page)
    assert f"in cross-validation: {run.score('train'):.1f}%" in get_main_text(page)
    report = download_report(page)
    assert "Adjusted by hand" in report
    assert "Own features=0.0" in report
    page.get_by_role("tab", name="Calibration").click()
    wait_for_text(page, "cross-validated training nodes")
    assert "test nodes" not in get_main_text(page)
    get_button(page, "Undo").click()
    wait_for_text(page, "test nodes")


def test_the_margin_flips_decisions_and_hides_test_scores(dashboard, page, pairs):
    page.goto(f"{dashboard}/gate?{PAIRS}")
    wait_for_text(page, "2 of 2 splits")
    wait_until_idle(page, refiner=True)
    policies = pd.read_csv(download_file(page, get_button(page, "Download CSV")))
    assert policies["Test"].iloc[2] == pytest.approx(evaluate(pairs).summary().mean)

    point = page.locator(".scatterlayer .point").nth(1).bounding_box()
    page.mouse.move(point["x"] + point["width"] / 2, point["y"] + point["height"] / 2)
    page.locator(".hovertext").wait_for()
    page.mouse.down()
    page.mouse.up()
    wait_for_text(page, "Split 1: gate open")
    wait_until_idle(page, refiner=True)

    page.get_by_role("slider", name="Margin").press("End")
    wait_for_text(page, "0 of 2 splits")
    wait_until_idle(page)
    assert "The gate would open on" in get_main_text(page)
    assert "Default margin: 0.5" in get_main_text(page)
    assert "points on test" not in get_main_text(page)
    assert "Test" not in pd.read_csv(download_file(page, get_button(page, "Download CSV")))
    get_button(page, "Reset").click()
    wait_for_text(page, re.compile(r"\+[\d.]+ points on test"))


def test_a_table_of_graphs_is_built_on_request_and_exported(start_dashboard, page, tmp_path):
    dashboard = start_dashboard(NCORE_CACHE=str(tmp_path))  # where no other test has built its rows
    page.goto(f"{dashboard}/accuracy?graph=karate&accuracy+tabs=A+table+of+several+graphs")
    wait_for_text(page, "Pubmed")
    page.goto(f"{page.url}&graphs=Karate+club&rows=Published+figures")
    get_button(page, "Build the table").click()
    wait_for_text(page, "Download LaTeX")
    page.reload()
    wait_for_text(page, "Download LaTeX")
    wait_until_idle(page)
    mean, deviation = evaluate(ncore.load("karate"), refine=False).summary()
    latex = download_file(page, get_button(page, "Download LaTeX")).read_text("utf-8")
    assert rf"evidence scorer & {mean:.2f} $\pm$ {deviation:.2f}" in latex
    assert "| paper scorer" in download_file(page, get_button(page, "Download Markdown")).read_text("utf-8")


def test_the_accuracy_rows_fill_in(dashboard, page, pairs):
    page.goto(f"{dashboard}/accuracy?{PAIRS}")
    wait_for_text(page, "the best baseline,")
    wait_until_idle(page)
    table = pd.read_csv(download_file(page, get_button(page, "Download CSV"))).set_index("Model")
    assert {"evidence scorer", "paper, gated", "Majority", "GCN"} <= set(table.index)
    assert table.loc["evidence, gated", "Split 0"] == pytest.approx(ncore.fit(pairs).score())


def test_large_graph_needs_confirmation_and_missing_test_nodes_are_reported(dashboard, page, save_test_graph):
    graph = planted_graph(nodes=20_100, classes=2, mean_degree=2, label_share=0.02)
    splits = tuple(ncore.Split(split.train, [], []) for split in graph.fixed_splits[:2])
    save_test_graph("large", replace(graph, fixed_splits=splits))
    page.goto(f"{dashboard}/accuracy?graph=saved:large")
    wait_for_text(page, "no test nodes")
    wait_until_idle(page)
    assert get_button(page, "Run all 2 splits").is_visible()
    page.get_by_role("link", name="Gate").click()
    wait_for_text(page, "no validation nodes")


def test_the_playground_reaches_both_verdicts_and_sweeps(dashboard, page):
    page.goto(f"{dashboard}/playground")
    wait_for_text(page, "Gate closed")
    page.get_by_text("Hidden pairs").click()
    wait_for_text(page, "Gate open")
    wait_for_text(page, "pair 1a, switch on")
    get_button(page, "Sweep feature interaction").click()
    wait_for_text(page, "The gate opens at")
    wait_until_idle(page)
    table = pd.read_csv(download_file(page, get_button(page, "Download CSV")))
    assert table["Gate"].iloc[-1] == "open"
    assert table["Refiner"].iloc[-1] > table["Scorer"].iloc[-1] + 10


def test_report_renders_offline(dashboard, page, new_page, pairs, tmp_path):
    page.goto(f"{dashboard}/model?{PAIRS}&node=17")
    wait_until_idle(page, refiner=True)
    path = download_file(page, get_button(page, "Download a report")).rename(tmp_path / "report.html")
    report_page, browser_messages = new_page(offline=True), []
    report_page.on("console", lambda message: browser_messages.append(message.text))
    report_page.on("pageerror", browser_messages.append)
    report_page.goto(path.as_uri())
    report_page.locator(".plotly-graph-div").last.locator(".main-svg").first.wait_for()
    assert report_page.locator(".plotly-graph-div:has(.main-svg)").count() >= 4
    assert "Node “17” is classed as" in report_page.inner_text("body")
    assert "The gate is open" in report_page.inner_text("body")
    assert not report_page.locator(".modebar-btn").count()
    assert not browser_messages
