"""The Python blocks of each page run as one test module, and the docs name what the package has."""

import re
import shutil
from pathlib import Path

import pytest

import pytest_graphmind
from pytest_graphmind._options import Arguments

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]
# It is followed step by step, in a test of its own.
TUTORIAL = ROOT / "docs/tutorial.md"


def name_of(page):
    return page.relative_to(ROOT).as_posix()


def blocks(page, language):
    return re.findall(rf"(?ms)^```{language}\n(.*?)^```", page.read_text(encoding="utf-8"))


@pytest.fixture
def checkout(pytester, server, monkeypatch):
    """A copy of the example. Whatever tried to go live would reach `server`."""
    monkeypatch.setenv("ANTHROPIC_BASE_URL", server.url)
    monkeypatch.setenv("COLUMNS", "120")
    for folder in ("cassettes", "tests"):
        shutil.copytree(ROOT / folder, pytester.path / folder, ignore=shutil.ignore_patterns("node_modules", "*.pyc"))
    pytester.makeini("[pytest]\npythonpath = .\n")
    yield pytester
    assert server.connections == 0


@pytest.mark.parametrize("page", [page for page in PAGES if blocks(page, "python") and page != TUTORIAL], ids=name_of)
def test_the_code_of_a_page_runs(page, checkout):
    source = "\n\n".join(blocks(page, "python"))
    if not re.search(r"(?m)^(async )?def test_", source):
        source += "\n\ndef test_the_statements_above_ran(): pass\n"
    (checkout.path / "test_page.py").write_text(source, encoding="utf-8")
    result = checkout.runpytest_subprocess("test_page.py", timeout=240)
    assert result.ret == pytest.ExitCode.OK


def test_the_failure_in_the_readme_is_what_a_prompt_edit_prints(checkout):
    agent = checkout.path / "tests/example/support.py"
    agent.write_text(agent.read_text().replace("friendly", "terse"))
    result = checkout.runpytest_subprocess("tests/example/test_support.py::test_refund", timeout=240)
    [shown] = [block for block in blocks(ROOT / "README.md", "text") if "ReplayError" in block]
    assert shown in result.stdout.str()


def test_the_findings_in_the_readme_are_what_its_command_prints(checkout):
    [block] = blocks(ROOT / "README.md", "console")
    command, _, shown = block.removeprefix("$ pytest ").partition("\n")
    result = checkout.runpytest_subprocess(*command.split(), timeout=240)
    printed = " ".join(result.stdout.str().split())
    assert [part for part in shown.split("...") if " ".join(part.split()) not in printed] == []
    assert "found 2 faults" in printed


@pytest.mark.parametrize("page", PAGES, ids=name_of)
def test_links_lead_somewhere(page):
    prose = re.sub(r"(?ms)^```.*?^```|`[^`\n]*`", "", page.read_text(encoding="utf-8"))
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", prose):
        target = page.parent / path if path else page
        assert target.exists()
        if anchor:
            headings = re.findall(r"(?m)^#+ (.*)", target.read_text(encoding="utf-8"))
            assert anchor in [re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings]


def test_the_reference_lists_the_whole_public_surface():
    reference = (ROOT / "docs/reference.md").read_text(encoding="utf-8")
    methods = [name for name in dir(pytest_graphmind.GraphMind) if not name.startswith("_")]
    names = [*pytest_graphmind.__all__, *methods, *Arguments.__annotations__]
    assert [name for name in names if not re.search(rf"`(gm\.)?{name}\b", reference)] == []
