"""The Model page's curves, tables and weights, and the Playground's lessons and sweeps."""

import re

import numpy as np
import pandas as pd
import pytest

import ncore
from benchmarks.browser_driver import wait_until_idle
from tests.browser.actions import (
    download_file,
    get_button,
)

expect = pytest.importorskip("playwright.sync_api", reason="Playwright is not installed").expect


def test_curves_and_tables_are_drawn_and_a_node_is_placed_on_them(open_page, page, open_tab):
    run = ncore.fit(ncore.load("marketplace"))
    main = open_page("/model?graph=marketplace")
    open_tab("Curves")
    expect(main.locator(".js-plotly-plot:visible")).to_have_count(6)
    curves = pd.read_csv(download_file(page, get_button(page, "Download CSV")))
    assert set(curves.groupby("Input")["Sampled nodes"].sum()) == {min(len(run.fitted.order), 2000)}
    open_tab("Tables")
    expect(main).to_contain_text("beyond their own curves")
    expect(main.locator(".heatmaplayer image").first).to_be_visible()

    node, pair = next(
        (node, item)
        for node in run.split.test.tolist()
        for item in run.explain(node).evidence
        if " with " in item.name and item.kind == "combination"
    )
    main = open_page(f"/explain?graph=marketplace&node={run.graph.ids[node]}")
    open_tab("Curves")
    expect(main).to_contain_text("The diamond is this node")
    assert pair.name in main.inner_text().replace("\u2060", "")


def test_a_chart_downloads_as_png_and_svg(open_page, page):
    chart = open_page("/model").locator(".js-plotly-plot").first
    chart.hover()
    png, svg = (download_file(page, get_button(chart, f"Download as {name}")) for name in ("PNG", "SVG"))
    assert png.read_bytes().startswith(b"\x89PNG")
    assert "Own features" in svg.read_text("utf-8")


def test_changed_predictions_count_the_dropped_refiner_and_weights_survive_a_reload(
    open_page, page, open_tab
):
    run = ncore.fit(ncore.load("lamps"), 0, "paper")
    assert run.gate_open
    nodes, adjusted = run.fitted.order, run.scale_terms({"Prior": 1.1})
    changed = np.sum((adjusted.predictions != run.predictions)[nodes])
    assert changed != np.sum((adjusted.predictions != run.fitted.predictions)[nodes])
    main = open_page("/model?graph=lamps&scorer=paper")
    open_tab("Adjust the weights")
    page.get_by_role("slider", name="Prior").press("ArrowRight")
    expect(main).to_contain_text(f"{changed:,} of {len(nodes):,}")
    page.reload()
    wait_until_idle(page)
    open_tab("Adjust the weights")
    expect(main).to_contain_text(f"{changed:,} of {len(nodes):,}")
    expect(main).to_contain_text("× 1.1")


def test_a_lesson_is_answered_and_survives_a_reload(open_page, page):
    main = open_page("/playground")
    expect(main).to_contain_text("which only copies the neighbours, gets")
    page.get_by_text("Opposites attract").click()
    expect(main).to_contain_text("a neighbour's class is one that the node cannot have")
    page.reload()
    wait_until_idle(page)
    expect(main).to_contain_text("a neighbour's class is one that the node cannot have")


def test_a_cancelled_sweep_keeps_its_points_and_starts_again(open_page, page):
    main = open_page("/playground?nodes=1000&switched=0&sweep=Feature+interaction")
    get_button(page, "Sweep feature interaction").click()
    expect(main).to_contain_text(re.compile("[1-4] of 6 done"))
    get_button(page, "Cancel").click()
    expect(main).to_contain_text("of 6 values so far")
    get_button(page, "Start again").click()
    expect(main).to_contain_text("The scorer stays near")
    expect(main).not_to_contain_text("values so far")
