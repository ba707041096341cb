"""No overlap, truncation or low contrast, on small screens and in the dark theme."""

import re

import numpy as np
import pytest

from benchmarks.browser_driver import wait_until_idle

expect = pytest.importorskip("playwright.sync_api", reason="Playwright is not installed").expect


def compute_contrast_ratio(element):
    """Return the WCAG contrast ratio between the text and the background of `element`."""

    def compute_luminance(style):
        colour = element.evaluate(f"element => getComputedStyle(element).{style}")
        channels = np.array(re.findall(r"[\d.]+", colour)[:3], float) / 255
        linear = np.where(channels <= 0.04045, channels / 12.92, ((channels + 0.055) / 1.055) ** 2.4)
        return linear @ [0.2126, 0.7152, 0.0722] + 0.05

    darker, lighter = sorted(map(compute_luminance, ("color", "backgroundColor")))
    return lighter / darker


@pytest.mark.parametrize("width", [1024, 1280])
def test_map_toolbar_does_not_overlap_the_legend(dashboard, new_page, width):
    page = new_page(viewport={"width": width, "height": 900})
    page.goto(f"{dashboard}/find?graph=digits")
    wait_until_idle(page)
    legend = page.locator(".legend").bounding_box()
    buttons = [button.bounding_box() for button in page.locator(".modebar-btn").all()]
    assert min(button["x"] for button in buttons) >= legend["x"] + legend["width"]


@pytest.mark.parametrize("scheme", ["light", "dark"])
def test_text_on_the_primary_colour_can_be_read(dashboard, new_page, scheme):
    page = new_page(color_scheme=scheme)
    page.goto(f"{dashboard}/accuracy?accuracy+tabs=A+table+of+several+graphs&graphs=Digits")
    assert compute_contrast_ratio(page.get_by_role("button", name="Build the table")) >= 4.5
    assert compute_contrast_ratio(page.locator("[data-tag]").first) >= 4.5


def test_no_button_or_evidence_is_truncated_on_a_small_screen(dashboard, new_page):
    page = new_page(viewport={"width": 1024, "height": 768})
    truncated_text_script = (
        "all => all.filter(text => text.scrollWidth > text.clientWidth + 1).map(text => text.textContent)"
    )
    for path in ("playground", "explain?graph=lamps", "explain", "predictions?graph=karate"):
        page.goto(f"{dashboard}/{path}")
        wait_until_idle(page)
        assert (
            page.locator("[data-testid=stMain] :is(button p, button div, td)").evaluate_all(
                truncated_text_script
            )
            == []
        )
