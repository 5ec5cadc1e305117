import json
import re
import shutil

import pytest

QUIET = ["--disable-gpu", "--disable-quic", "--no-first-run", "--disable-background-networking"]
QUIET += ["--disable-component-update", "--disable-sync"]


def data_of(html):
    written = re.search(r'<script id="data" type="application/json">(.*?)</script>', html)[1]
    texts = json.loads(written)["texts"]
    return json.loads(written, object_hook=lambda fields: texts[fields["shared"]] if "shared" in fields else fields)


def items_in(holder, kind=None):
    """Those of a run or of an item, at any depth, in the page's order."""
    for item in [*holder.get("sent", []), *holder.get("items", []), *holder.get("others", [])]:
        if kind in (None, item["kind"]):
            yield item
        yield from items_in(item, kind)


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
    context = browser.new_context(offline=True)
    page, problems = context.new_page(), []

    page.set_default_timeout(20_000)
    page.on(
        "request", lambda request: re.fullmatch(r"file:.*\.html(#.*)?", request.url) or problems.append(request.url)
    )
    page.on("pageerror", lambda error: problems.append(str(error)))
    page.on("console", lambda message: problems.append(message.text))

    def open_file(path, address="", width=1400):
        page.set_viewport_size({"width": width, "height": 900})
        page.goto(path.as_uri() + (address and f"#{address}"))
        return page

    yield open_file
    context.close()
    assert problems == []
