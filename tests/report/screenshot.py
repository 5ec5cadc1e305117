"""Takes docs/report.png: `python -m tests.report.screenshot`."""

import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

ROOT = Path(__file__).parents[2]


def build(folder, *more_tests):
    """Runs the showcase in a copy of the project, and returns its report."""
    shutil.copytree(ROOT / "cassettes", folder / "cassettes")
    shutil.copytree(ROOT / "tests/example", folder / "tests/example")
    shutil.copy(ROOT / "tests/report/showcase.py", folder / "tests/test_refunds.py")
    shutil.copy(ROOT / "tests/report/odd_cases.py", folder / "tests/odd_cases.py")
    (folder / "tests/__init__.py").touch()
    (folder / "pytest.ini").write_text("[pytest]\n")
    command = [sys.executable, "-m", "pytest", "tests/test_refunds.py"]
    for options in (["-k", "amount", "--snapshot-update"], [*more_tests, "--graphmind-report=report.html"]):
        result = subprocess.run([*command, *options], cwd=folder, capture_output=True, text=True, timeout=300)
    assert "report written" in result.stdout, result.stdout + result.stderr
    return folder / "report.html"


if __name__ == "__main__":
    from playwright.sync_api import sync_playwright

    from .conftest import QUIET

    with tempfile.TemporaryDirectory() as scratch, sync_playwright() as driver:
        browser = driver.chromium.launch(executable_path=shutil.which("chromium"), args=QUIET)
        page = browser.new_page(viewport={"width": 1360, "height": 890}, device_scale_factor=1.5)
        page.goto(build(Path(scratch), "tests/example").as_uri())
        page.get_by_role("link", name="test_retry_after_approval").click()
        page.mouse.move(0, 0)
        page.screenshot(path=ROOT / "docs/report.png")
