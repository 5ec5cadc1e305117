"""How long the report of 2,000 tests makes its reader wait, in Chromium: `python -m benchmarks.report`."""

import shutil
import statistics
import tempfile
import time
from pathlib import Path

from playwright.sync_api import sync_playwright

from pytest_graphmind._views.report import page, recordings
from tests.report.conftest import QUIET

ROUNDS = 7
# Until the frame after the action has been painted.
PAINTED = """async (action) => {
  const start = action ? performance.now() : 0;
  const filter = document.getElementById("filter");
  if (action === "j") document.dispatchEvent(new KeyboardEvent("keydown", { key: "j" }));
  else if (action) Object.assign(filter, { value: action.trim() }).dispatchEvent(new Event("input"));
  await new Promise((done) => requestAnimationFrame(() => setTimeout(done)));
  return performance.now() - start;
}"""
ACTIONS = {"open": "", "filter": "order 7", "clear the filter": " ", "next test": "j"}


def write(path, tests):
    """Each test is the example's conversation: three steps and three tool calls."""
    run = recordings.of_file(Path(__file__).parents[1] / "cassettes/refund.json")
    names = (f"tests/test_shop_{at // 50}.py::test_a_refund_is_paid[order {at}]" for at in range(tests))
    start = time.process_time()
    path.write_text(page.render([{"name": name, "outcome": "passed", "run": run} for name in names]), "utf-8")
    return time.process_time() - start


def waits(browser, path):
    """Milliseconds for each action: by the clock, and of the page's own work, which other load does not stretch."""
    tab = browser.new_page(viewport={"width": 1400, "height": 900})
    tools, taken, busy = tab.context.new_cdp_session(tab), [], 0
    tools.send("Performance.enable", {"timeDomain": "threadTicks"})
    tab.goto(path.as_uri())
    for action in ACTIONS.values():
        clock, before = tab.evaluate(PAINTED, action), busy
        busy = next(
            each["value"] for each in tools.send("Performance.getMetrics")["metrics"] if each["name"] == "TaskDuration"
        )
        taken.append((clock, (busy - before) * 1e3))
    tab.close()
    return taken


def main():
    with tempfile.TemporaryDirectory() as folder, sync_playwright() as driver:
        browser = driver.chromium.launch(executable_path=shutil.which("chromium"), args=QUIET)
        paths = {tests: Path(folder, f"{tests}.html") for tests in (20, 2000)}
        seconds = [write(path, tests) for tests, path in paths.items()][-1]
        print(f"2,000 tests: {paths[2000].stat().st_size / 1e6:.1f} MB, written in {seconds:.1f} s")
        rounds = [[waits(browser, path) for path in paths.values()] for _ in range(ROUNDS)]
        for at, name in enumerate(ACTIONS):
            for which, unit in enumerate(("by the clock", "of work")):
                few, many = (statistics.median(each[size][at][which] for each in rounds) for size in (0, 1))
                print(f"{name}: {many:.0f} ms {unit}, {many / few:.1f}x that of 20 tests")


if __name__ == "__main__":
    main()
