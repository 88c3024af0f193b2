import shutil

import pytest
from playwright.sync_api import expect, sync_playwright

from cell.benchmarks.pages import CHROMIUM_FLAGS
from tests.cell.web.cells import PATIENCE_S
from tests.support.peers import require_peer


@pytest.fixture(scope="module")
def browser():
    """While it is open, its event loop keeps the module's async tests from running."""
    require_peer(chromium := shutil.which("chromium"), "chromium")
    expect.set_options(timeout=1000 * PATIENCE_S)
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=chromium, args=CHROMIUM_FLAGS)
        yield browser
        browser.close()


@pytest.fixture
def new_page(browser):
    """Each call gives a touch screen with cookies of its own. A script's error fails the test."""
    contexts, errors = [], []

    def open_page(**options):
        options = {"viewport": {"width": 1024, "height": 600}, "has_touch": True} | options
        contexts.append(browser.new_context(**options))
        contexts[-1].set_default_timeout(1000 * PATIENCE_S)
        page = contexts[-1].new_page()
        page.on("pageerror", lambda error: errors.append(error.message))
        page.on("console", lambda line: "Policy" in line.text and errors.append(line.text))
        return page

    yield open_page
    for context in contexts:
        context.close()
    assert errors == []


@pytest.fixture
def page(new_page):
    return new_page()
