"""The palettes under simulated colour vision deficiencies."""

import numpy as np
import pytest
from scipy.spatial.distance import cdist, pdist

from ncore.output.figures import theme

# On linear RGB, at full severity: Machado, Oliveira and Fernandes (2009).
VISIONS = {
    "typical": np.eye(3),
    "protanopia": [[0.152, 1.053, -0.205], [0.115, 0.786, 0.099], [-0.004, -0.048, 1.052]],
    "deuteranopia": [[0.367, 0.861, -0.228], [0.280, 0.673, 0.047], [-0.012, 0.043, 0.969]],
    "tritanopia": [[1.256, -0.077, -0.179], [-0.078, 0.931, 0.148], [0.005, 0.691, 0.304]],
}
TO_XYZ = np.array([[0.4124, 0.3576, 0.1805], [0.2126, 0.7152, 0.0722], [0.0193, 0.1192, 0.9505]])
PALETTES = {"classes": theme.get_class_colours(12), "terms": theme.TERM_COLOURS}
ROLES = (
    *(theme.SCORER_COLOUR, theme.REFINER_COLOUR, theme.FOR_COLOUR, theme.AGAINST_COLOUR),
    *(theme.NEUTRAL, theme.ERROR_COLOUR),
)
MIN_DISTANCE = 10  # CIELAB units; about 2 is just noticeable


def simulate_vision(colours, vision):
    """Return `colours` in CIELAB, as perceived with `vision`."""
    srgb = np.array([list(bytes.fromhex(colour[1:])) for colour in colours]) / 255
    linear = np.where(srgb <= 0.04045, srgb / 12.92, ((srgb + 0.055) / 1.055) ** 2.4)
    xyz = np.clip(linear @ np.transpose(VISIONS[vision]), 0, 1) @ TO_XYZ.T / TO_XYZ.sum(1)
    x, y, z = np.where(xyz > 0.008856, np.cbrt(xyz), 7.787 * xyz + 16 / 116).T
    return np.column_stack([116 * y - 16, 500 * (x - y), 200 * (y - z)])


def test_the_simulation_confuses_red_with_green():
    red_and_green = ["#D62728", "#2CA02C"]
    assert (
        pdist(simulate_vision(red_and_green, "deuteranopia"))
        < MIN_DISTANCE
        < pdist(simulate_vision(red_and_green, "typical"))
    )


@pytest.mark.parametrize("vision", VISIONS)
@pytest.mark.parametrize("palette", PALETTES)
def test_colours_differ_from_each_other_and_from_both_backgrounds(palette, vision):
    assert pdist(simulate_vision([*PALETTES[palette], "#FFFFFF", "#12161D"], vision)).min() > MIN_DISTANCE


def test_each_role_differs_from_the_other_roles_and_from_every_class():
    roles = simulate_vision(ROLES, "typical")
    assert pdist(roles).min() > 2 * MIN_DISTANCE
    assert cdist(roles, simulate_vision(PALETTES["classes"], "typical")).min() > 2 * MIN_DISTANCE


@pytest.mark.parametrize("palette", PALETTES)
def test_a_thin_line_shows_on_the_dark_background(palette):
    background, *lines = ((simulate_vision(["#12161D", *PALETTES[palette]], "typical")[:, 0] + 16) / 116) ** 3
    assert (min(lines) + 0.05) / (background + 0.05) > 3  # WCAG's contrast for graphics
