"""The matrices, the evidence graph and the waterfall on a phone, a small window and a desktop."""

from dataclasses import replace

import pytest

from benchmarks.browser_driver import wait_until_idle
from ncore.data.generate import planted_graph

WIDTHS = 390, 960, 1440
CLASSES = (
    *("theory", "reinforcement learning", "genetic algorithms", "neural networks"),
    *("probabilistic methods", "case based", "rule learning"),
)
# Returns the number of labels, and a description of each that is tiny, clipped or overlaps another.
_LABEL_FAULTS_SCRIPT = """(root, selector) => {
    const frame = root.getBoundingClientRect(), faults = [], tolerance = 2;
    const labels = [...root.querySelectorAll(selector)].filter(label => label.textContent).map(label => {
        const range = document.createRange();
        range.selectNodeContents(label);
        const size = parseFloat(getComputedStyle(label).fontSize);
        return { text: label.textContent, box: range.getBoundingClientRect(), size };
    });
    for (const [index, { text, box, size }] of labels.entries()) {
        if (size < 11) faults.push(`tiny: ${text}`);
        const overflow = Math.max(frame.left - box.left, box.right - frame.right);
        if (overflow > tolerance) faults.push(`clipped: ${text}`);
        for (const { text: otherText, box: other } of labels.slice(0, index)) {
            const width = Math.min(box.right, other.right) - Math.max(box.left, other.left);
            const height = Math.min(box.bottom, other.bottom) - Math.max(box.top, other.top);
            if (width > 0 && height > tolerance) faults.push(`overlap: ${text}, ${otherText}`);
        }
    }
    return [labels.length, faults];
}"""


def assert_readable_at_every_width(page, selectors, min_label_count):
    """`selectors` maps each figure's selector to that of its labels."""
    for width in WIDTHS:
        page.set_viewport_size({"width": width, "height": 900})
        wait_until_idle(page, quiet_ms=800)
        for figure, labels in selectors.items():
            count, faults = page.locator(figure).evaluate(_LABEL_FAULTS_SCRIPT, labels)
            assert count >= min_label_count and not faults, (width, figure)
        assert page.get_by_test_id("stMain").evaluate("main => main.scrollWidth <= main.clientWidth"), width


@pytest.mark.parametrize(
    ("path", "key"), [("/homophily?", "mixing"), ("/find?find_tab=Confusion+matrix&", "find_confusion")]
)
def test_matrix_labels_are_readable(save_test_graph, open_page, page, path, key):
    graph = planted_graph(1400, len(CLASSES), homophily=0.3, feature_signal=0.1)
    split = graph.split(0)
    save_test_graph(
        "topics", replace(graph, classes=CLASSES, fixed_splits=(replace(split, val=split.val[:0]),))
    )
    open_page(f"{path}graph=saved:topics")
    assert_readable_at_every_width(
        page, {f".st-key-{key} .js-plotly-plot": ".textpoint text, .ytick text"}, 40
    )
    assert page.locator(f".st-key-{key} .xtick text").count() == len(CLASSES)


def test_evidence_graph_and_waterfall_are_readable(open_page, page):
    open_page("/explain?node=acct-0659")
    selectors = {
        ".st-key-explain_graph .js-plotly-plot": ".textpoint text, .annotation text",
        ".waterfall": ".row > :not(.bars)",
    }
    assert_readable_at_every_width(page, selectors, 9)
