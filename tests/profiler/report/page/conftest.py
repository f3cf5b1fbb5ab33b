import importlib.util
import os
import shutil

import pytest

from support import processes
from support.program_files import copy_program, programs_beside

CHROMIUM = shutil.which("chromium") or shutil.which("chromium-browser") or shutil.which("google-chrome")


@pytest.fixture(scope="session", autouse=True)
def tools():
    if not (CHROMIUM and all(map(importlib.util.find_spec, ("playwright", "nbclient", "ipykernel")))):
        (pytest.fail if os.environ.get("REQUIRE_CHROMIUM") else pytest.skip)(
            "needs Chromium and the pages extra"
        )


@pytest.fixture(scope="session")
def folder(tmp_path_factory):
    """It has the records and pages of two runs with costs. B has one wasteful line."""
    folder = tmp_path_factory.mktemp("pages")
    copy_program(programs_beside(__file__) / "markup_in_a_name.py", folder)
    for name, copies in (("a", 1), ("b", 400)):
        files = "--json", f"{name}.json", "--html", f"{name}.html"
        processes.command("run", "--auto", "--costs", *files, "job.py", copies, cwd=folder)
    return folder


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
