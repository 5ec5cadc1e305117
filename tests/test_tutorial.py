"""The tutorial, followed from the top as a reader would, against a synthetic model."""

import re
import shlex
from pathlib import Path

from .server import text, use

PAGE = Path(__file__).parents[1] / "docs" / "tutorial.md"


def model(body):
    is_terse = "terse" in body["system"]
    return [
        [*[text("Let me look that up.")] * (not is_terse), use("find_order", order_id="4471")],
        [use("issue_refund", order_id="4471", cents=1999)],
        "Refunded." if is_terse else "I have refunded $19.99 for the teapot.",
    ][len(body["messages"]) // 2]


def write(project, block):
    heading, _, source = block.partition("\n")
    name, is_continued = re.fullmatch(r"# (\S+\.py)(, continued)?", heading).groups()
    with open(project.path / name, "a" if is_continued else "w") as file:
        file.write("\n\n" + source)


def edit(project, block):
    old, new = ("".join(line[1:] for line in block.splitlines(True) if line[0] != sign) for sign in "+-")
    agent = project.path / "agent.py"
    assert old in agent.read_text()
    agent.write_text(agent.read_text().replace(old, new))


def run(project, block, monkeypatch):
    for command, shown in re.findall(r"(?m)^\$ (.*)\n((?:[^$\n].*\n|\n)*)", block):
        program, *arguments = shlex.split(command)
        with monkeypatch.context() as patch:
            if "--graphmind-record" not in arguments:
                patch.delenv("ANTHROPIC_API_KEY")
            result = (
                project.runpytest_inprocess(*arguments) if program == "pytest" else project.run(program, *arguments)
            )
        result.stdout.re_match_lines([re.escape(line).replace(r"\.\.\.", ".*") for line in shown.splitlines()])


def test_each_step_prints_what_the_page_shows(project, server, monkeypatch):
    server.respond = model
    monkeypatch.setenv("PYTEST_DISABLE_PLUGIN_AUTOLOAD", "1")
    monkeypatch.setenv("PYTEST_PLUGINS", "pytest_graphmind.plugin,syrupy")
    monkeypatch.setattr("sys.dont_write_bytecode", True)  # An edit may keep a file's size and its second.
    for language, block in re.findall(r"(?ms)^```(\w+)\n(.*?)^```", PAGE.read_text(encoding="utf-8")):
        if language == "console":
            run(project, block, monkeypatch)
        elif language != "sh":
            {"python": write, "diff": edit}[language](project, block)
    assert len(server.requests) == 6
