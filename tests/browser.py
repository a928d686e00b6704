"""Pages in Chromium. A module imports `page` for a browser of its own, or `chromium` and `tab`."""

import shutil
from contextlib import contextmanager

import pytest
from playwright.sync_api import expect, sync_playwright

expect.set_options(timeout=60_000)


@contextmanager
def launched():
    names = ("chromium", "chromium-browser", "google-chrome")
    path = next(filter(None, map(shutil.which, names)), None)
    if not path:
        pytest.skip("needs Chromium on PATH")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=path)


@pytest.fixture
def page():
    with launched() as browser:
        yield browser.new_page(viewport={"width": 2000, "height": 900})


# No longer than a module: while Playwright runs, its thread can start no other event loop.
@pytest.fixture(scope="module")
def chromium():
    with launched() as browser:
        yield browser


@pytest.fixture
def tab(chromium):
    """A phone's page, on which no script may fail and nothing may come from outside."""
    clipboard = ["clipboard-read", "clipboard-write"]
    context = chromium.new_context(viewport={"width": 360, "height": 740}, permissions=clipboard)
    context.set_default_timeout(60_000)
    tab, faults = context.new_page(), []
    tab.on("pageerror", faults.append)
    ours = ("http://127.0.0.1:", "data:", "blob:", "file:")
    tab.on("request", lambda request: request.url.startswith(ours) or faults.append(request.url))
    yield tab
    context.close()
    assert not faults


def fits(tab):
    return tab.evaluate("document.documentElement.scrollWidth <= innerWidth")


def clipboard(tab):
    return tab.evaluate("navigator.clipboard.readText()")
