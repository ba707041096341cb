"""Every page passes axe, and is readable at phone, tablet and desktop widths."""

from dataclasses import replace

import pytest

from benchmarks.browser_driver import wait_until_idle
from ncore.data.generate import planted_graph
from ncore.output.figures.theme import build_figure

Axe = pytest.importorskip("axe_playwright_python.sync_playwright", reason="axe is not installed").Axe

WIDTHS = (1440, 960, 390)
# Each URL is loaded once, and then the listed tabs are opened.
PAGES = {
    "overview": (),
    "import_graph": (),
    "forecast?as_of=2023-10-01&active=60d": (),
    "homophily": (),
    "find": (),
    "explain": (),
    "model": ("Curves", "Tables", "Compatibility"),
    "gate?graph=saved:small": (),
    "accuracy?graph=saved:small": (),
    "compare?graph=saved:small": (),
    "playground?nodes=500&interaction=1": (),
    "predictions": (),
    "links": (),
}
# WCAG 2.2 AA, with no exclusion. axe's "best-practice" rules ask for landmarks that Streamlit's markup lacks.
_WCAG_TAGS = ["wcag2a", "wcag2aa", "wcag21a", "wcag21aa", "wcag22aa"]
_LAYOUT_FAULTS_SCRIPT = """() => {
    const main = document.querySelector('[data-testid=stMain]'), faults = [], tolerance = 1.5;
    const scrollingLegend = '.legend:has(.scrollbar[height]:not([height="0"]))';
    if (main.scrollWidth > main.clientWidth + tolerance) faults.push('the page scrolls sideways');
    // A label's corners on the screen. Its font's box is taller than its glyphs, so that is trimmed.
    const getCorners = label => {
        const {x, y, width, height} = label.getBBox(), matrix = label.getScreenCTM();
        const inset = 0.2 * parseFloat(getComputedStyle(label).fontSize);
        const [top, bottom] = [y + inset, y + height - inset];
        return [[x, top], [x + width, top], [x + width, bottom], [x, bottom]]
            .map(point => new DOMPoint(...point).matrixTransform(matrix));
    };
    // The separating axis test, because labels may be rotated.
    const hasSeparatingEdge = (first, second) => first.some((start, index) => {
        const end = first[(index + 1) % 4], [x, y] = [end.y - start.y, start.x - end.x];
        return second.every(point => x * (point.x - start.x) + y * (point.y - start.y) > -Math.hypot(x, y));
    });
    for (const chart of main.querySelectorAll('.js-plotly-plot')) {
        const frame = chart.getBoundingClientRect();
        const labels = [...chart.querySelectorAll('.main-svg text')]
            .filter(label => label.textContent.trim() && label.checkVisibility({opacityProperty: true}))
            .filter(label => label.getBBox().width && !label.closest(`.hoverlayer, ${scrollingLegend}`))
            .map(label => ({text: label.textContent, corners: getCorners(label)}));
        for (const [index, {text, corners}] of labels.entries()) {
            const overflows = corners.flatMap(
                ({x, y}) => [frame.left - x, x - frame.right, frame.top - y, y - frame.bottom]);
            if (Math.max(...overflows) > tolerance) faults.push(`"${text}" is clipped`);
            for (const other of labels.slice(0, index)) {
                if (!hasSeparatingEdge(corners, other.corners) && !hasSeparatingEdge(other.corners, corners))
                    faults.push(`"${text}" overprints "${other.text}"`);
            }
        }
    }
    return faults;
}"""
# True once every chart has the width of its container, and no layout has changed for a few polls.
_IS_RESIZED_SCRIPT = """() => {
    const charts = [...document.querySelectorAll('[data-testid=stPlotlyChart]')].filter(c => c.offsetParent);
    const isResized = charts.every(
        chart => Math.abs(chart.querySelector('.main-svg')?.clientWidth - chart.clientWidth) <= 1);
    const state = [innerWidth, document.querySelector('[data-testid=stMain]').clientWidth].join();
    window.stablePolls = isResized && state === window.layoutState ? window.stablePolls + 1 : 0;
    window.layoutState = state;
    return window.stablePolls >= 4;
}"""


def find_layout_faults(page, widths=WIDTHS):
    faults = []
    for width in widths:
        page.set_viewport_size({"width": width, "height": 900})
        page.wait_for_function(_IS_RESIZED_SCRIPT, polling=60)
        faults += [f"at {width} px, {fault}" for fault in page.evaluate(_LAYOUT_FAULTS_SCRIPT)]
    return faults


def find_axe_violations(page, rules=_WCAG_TAGS):
    response = Axe().run(page, options={"resultTypes": ["violations"], "runOnly": rules}).response
    return [
        f"{rule['id']}: {node['html'][:200]} {node['failureSummary']}"
        for rule in response["violations"]
        for node in rule["nodes"]
    ]


@pytest.fixture(scope="module")
def small_graph(save_test_graph):
    """A saved graph with two splits, for the pages that train every model on every split."""
    graph = planted_graph(nodes=120, classes=3)
    save_test_graph("small", replace(graph, fixed_splits=graph.fixed_splits[:2]))


@pytest.mark.parametrize("path", PAGES)
def test_page_is_accessible_and_readable_at_every_width(open_page, page, small_graph, path):
    page.set_viewport_size({"width": WIDTHS[0], "height": 900})
    open_page(f"/{path}")
    faults = find_axe_violations(page) + find_layout_faults(page)
    for tab in PAGES[path]:
        page.get_by_role("tab", name=tab).dispatch_event("click")
        wait_until_idle(page)
        faults += [f"{tab}: {fault}" for fault in find_layout_faults(page, WIDTHS[::-1])]
    page.emulate_media(color_scheme="dark")
    page.wait_for_function("getComputedStyle(document.querySelector('.stApp')).colorScheme === 'dark'")
    page.wait_for_function("!document.getAnimations().some(item => item instanceof CSSTransition)")
    faults += [f"dark theme: {fault}" for fault in find_axe_violations(page, ["color-contrast"])]
    assert faults == []


def test_the_checks_detect_faults(page):
    labels = [
        {"text": text, "x": x, "y": y, "showarrow": False, "xref": "paper", "yref": "paper", "xshift": shift}
        for text, x, y, shift in (("first", 0.5, 0.5, 0), ("second", 0.5, 0.5, 9), ("outside", 1, 0.8, 30))
    ]
    chart = build_figure([], annotations=labels).to_html(full_html=False, default_width="600px")
    page.set_viewport_size({"width": 390, "height": 900})
    page.set_content(f"<div data-testid=stMain>{chart}<img src='data:,'></div>")
    page.get_by_text("outside").wait_for()
    assert page.evaluate(_LAYOUT_FAULTS_SCRIPT) == [
        "the page scrolls sideways",
        '"second" overprints "first"',
        '"outside" is clipped',
    ]
    assert any(violation.startswith("image-alt") for violation in find_axe_violations(page))
