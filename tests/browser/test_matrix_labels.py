"""Axis labels of the matrix figures, as Chromium lays them out."""

import numpy as np
import pytest

from ncore.output.figures.model import plot_compatibility
from ncore.output.figures.slices import plot_class_matrix

_CLASSES = [f"{name} learning" for name in ("case based", "genetic", "neural", "bayesian", "rule", "online")]
_VISIBLE_LABELS_SCRIPT = """chart => {
    const frame = chart.getBoundingClientRect();
    return [...chart.querySelectorAll('.xtick text')].filter(label => {
        const box = label.getBoundingClientRect();
        const isInside = box.left >= frame.left && box.right <= frame.right;
        return isInside && label.checkVisibility({opacityProperty: true});
    }).map(label => label.textContent);
}"""


@pytest.mark.parametrize("width", [340, 480, 700])
def test_every_column_has_a_visible_label(page, width):
    matrix = np.eye(len(_CLASSES), dtype=int)
    figures = (
        plot_class_matrix(matrix, _CLASSES, "True", "Predicted"),
        plot_compatibility(matrix, _CLASSES, 1),
    )
    page.set_content(
        "".join(
            figure.to_html(full_html=False, include_plotlyjs=not index, default_width=f"{width}px")
            for index, figure in enumerate(figures)
        )
    )
    page.locator(".xtick").last.wait_for(state="attached")
    for index, figure in enumerate(figures):
        labels = page.locator(".js-plotly-plot").nth(index).evaluate(_VISIBLE_LABELS_SCRIPT)
        assert labels == list(figure.layout.xaxis.ticktext)
