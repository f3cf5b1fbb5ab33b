import importlib.util
import os
import shutil

import pytest

CHROMIUM = shutil.which("chromium") or shutil.which("chromium-browser") or shutil.which("google-chrome")


@pytest.fixture(scope="session", autouse=True)
def tools():
    if not (CHROMIUM and all(map(importlib.util.find_spec, ("playwright", "nbclient", "ipykernel")))):
        (pytest.fail if os.environ.get("REQUIRE_CHROMIUM") else pytest.skip)(
            "needs Chromium and the pages extra"
        )


@pytest.fixture(scope="module")
def browser():
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=CHROMIUM)


@pytest.fixture
def opened(browser):
    """Opens a file with no network. A test fails if its page loads anything, raises or complains."""
    pages, problems = [], []

    def open_file(path, width=1200, **options):
        pages.append(
            page := browser.new_page(viewport={"width": width, "height": 800}, offline=True, **options)
        )
        page.set_default_timeout(30_000)
        page.on("request", lambda request: request.url == path.as_uri() or problems.append(request.url))
        for event in ("pageerror", "console", "dialog"):
            page.on(event, lambda problem: problems.append(str(problem)))
        page.goto(path.as_uri())
        return page

    yield open_file
    for page in pages:
        page.close()
    assert problems == []
