import json
import re
import shutil

import pytest

QUIET = ["--disable-gpu", "--disable-quic", "--no-first-run", "--disable-background-networking"]
QUIET += ["--disable-component-update", "--disable-sync"]


def data_of(html):
    return json.loads(re.search(r'<script id="data" type="application/json">(.*?)</script>', html)[1])


# Not wider than a module: while Playwright runs, this thread has an event loop, which other tests would meet.
@pytest.fixture(scope="module")
def browser():
    playwright = pytest.importorskip("playwright.sync_api")
    chromium = shutil.which("chromium") or shutil.which("chromium-browser") or pytest.skip("no chromium on PATH")
    with playwright.sync_playwright() as driver:
        running = driver.chromium.launch(executable_path=chromium, args=QUIET)
        yield running
        running.close()


@pytest.fixture
def visit(browser):
    """Opens a file, offline. The page may neither load anything else nor raise an error."""
    context = browser.new_context(offline=True, viewport={"width": 1400, "height": 900})
    page, problems = context.new_page(), []

    def open_file(path):
        page.on("request", lambda request: request.url.startswith(path.as_uri()) or problems.append(request.url))
        page.on("pageerror", lambda error: problems.append(str(error)))
        page.on("console", lambda message: problems.append(message.text))
        page.goto(path.as_uri())
        return page

    yield open_file
    context.close()
    assert problems == []
