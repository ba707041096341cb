"""`python -m benchmarks.screenshots` retakes the images in docs/images."""

import os
from pathlib import Path
from tempfile import TemporaryDirectory

from playwright.sync_api import sync_playwright

from benchmarks.browser_driver import launch_browser, serve_app, wait_until_idle

OUTPUT_DIRECTORY = Path(__file__).parents[1] / "docs" / "images"
PAGE_PATHS = {
    "explain": "explain?graph=marketplace&node=acct-0659",
    "overview": "?graph=counties",
    "forecast": "forecast",
}


def main() -> None:
    with (
        TemporaryDirectory() as home_directory,  # so that the user's saved graphs are not listed
        serve_app(environment=os.environ | {"NCORE_HOME": home_directory}) as server,
        sync_playwright() as driver,
    ):
        page = launch_browser(driver).new_page(viewport={"width": 1440, "height": 860})
        for name, path in PAGE_PATHS.items():
            page.goto(f"{server.url}/{path}")
            wait_until_idle(page, refiner=True, quiet_ms=2000)
            page.screenshot(path=OUTPUT_DIRECTORY / f"{name}.png")


if __name__ == "__main__":
    main()
