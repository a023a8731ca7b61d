import os
from contextlib import closing

import pytest


@pytest.fixture(scope="module")
def chromium():
    """For one module at a time, since Playwright keeps an event loop running in this thread."""
    if not (program := os.environ.get("SEGUE_CHROMIUM")):
        pytest.skip("SEGUE_CHROMIUM names no browser. `just console` runs these.")
    from playwright.sync_api import expect, sync_playwright

    expect.set_options(timeout=30_000)
    with sync_playwright() as driver, closing(driver.chromium.launch(executable_path=program)) as browser:
        yield browser


@pytest.fixture
def console(chromium, own_segue):
    from tests.console.browser import Console

    with closing(Console(own_segue, chromium)) as made:
        yield made
