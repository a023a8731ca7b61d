import os
from contextlib import closing

import pytest
from playwright.sync_api import expect, sync_playwright

from orchestrator.transport.link import Link
from tests.console.browser import Console
from tests.harness import Segue


@pytest.fixture(scope="module")
def chromium():
    """For one module at a time, since Playwright keeps an event loop running in this thread."""
    if not (program := os.environ.get("SEGUE_CHROMIUM")):
        pytest.skip("SEGUE_CHROMIUM names no browser. `just console` runs these.")
    expect.set_options(timeout=30_000)
    with sync_playwright() as driver, closing(driver.chromium.launch(executable_path=program)) as browser:
        yield browser


@pytest.fixture
def console(chromium, own_segue):
    with closing(Console(own_segue, chromium)) as made:
        yield made


@pytest.fixture(scope="module")
def demo(chromium, tmp_path_factory):
    segue = Segue(base := tmp_path_factory.mktemp("demo"), base)
    segue.env |= {"TMPDIR": str(base), "ANTHROPIC_API_KEY": "dummy-key"}
    try:
        segue("demo")
        with closing(Console(segue, chromium)) as console:
            console.start()
            yield console
    finally:
        Link(segue.home).down()
