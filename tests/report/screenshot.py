"""Makes reports from real pytest runs, and takes docs/report.png: `python -m tests.report.screenshot`."""

import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from ..record_example import support_model
from ..server import MessagesServer, text, use

ROOT = Path(__file__).parents[2]


def _copy_project(folder, **files):
    shutil.copytree(ROOT / "cassettes", folder / "cassettes")
    shutil.copytree(ROOT / "tests/example", folder / "tests/example")
    for name, source in files.items():
        shutil.copy(ROOT / f"tests/report/{source}.py", folder / f"tests/{name}.py")
    (folder / "tests/__init__.py").touch()
    (folder / "pytest.ini").write_text("[pytest]\n")


def _run(folder, *options, **environment):
    command = [sys.executable, "-m", "pytest", "tests/test_refunds.py", *options, "--graphmind-report=report.html"]
    inherited = {name: value for name, value in os.environ.items() if not name.startswith(("ANTHROPIC_", "PYTEST_"))}
    result = subprocess.run(
        command, cwd=folder, env=inherited | environment, capture_output=True, text=True, timeout=300
    )
    assert "report written" in result.stdout, result.stdout + result.stderr
    return folder / "report.html"


def build(folder, *more_tests):
    """Runs the showcase in a copy of the project, and returns its report."""
    _copy_project(folder, test_refunds="showcase", odd_cases="odd_cases")
    _run(folder, "-k", "amount", "--snapshot-update")
    return _run(folder, *more_tests)


def _moody_model(body):
    turn, mood = len(body["messages"]), body["system"].split()[3]
    if turn == 1 and mood in ("generous", "hasty"):
        return [text("I am sorry about that. Let me check the order."), use("find_order", order_id="4471")]
    if mood == "generous":
        return (
            [use("issue_refund", order_id="4471", cents=2999)] if turn == 3 else "Your refund of $29.99 is on its way."
        )
    return "Refunded: $19.99 for the teapot." if (turn, mood) == (5, "brisk") else support_model(body)


def build_changes(folder, *options):
    """Records copies of the example's cassette again, from a synthetic model, and returns the report."""
    _copy_project(folder, test_refunds="changes")
    own = folder / "cassettes/tests/test_refunds"
    own.mkdir(parents=True)
    for mood in ("brisk", "generous", "hasty", "friendly"):
        shutil.copy(ROOT / "cassettes/refund.json", own / f"test_refund[{mood}].json")
    with MessagesServer(_moody_model) as server:
        return _run(folder, "--graphmind-record", *options, ANTHROPIC_BASE_URL=server.url, ANTHROPIC_API_KEY="dummy")


if __name__ == "__main__":
    from playwright.sync_api import sync_playwright

    from .conftest import QUIET

    with tempfile.TemporaryDirectory() as scratch, sync_playwright() as driver:
        browser = driver.chromium.launch(executable_path=shutil.which("chromium"), args=QUIET)
        page = browser.new_page(viewport={"width": 1360, "height": 900}, device_scale_factor=1.5)
        page.goto(build(Path(scratch), "tests/example").as_uri() + "#test_retry_after_approval")
        page.screenshot(path=ROOT / "docs/report.png")
