"""One HTML file that holds its data, style and script, and may load nothing else."""

from __future__ import annotations

import base64
import hashlib
import json
from importlib import resources
from pathlib import Path
from string import Template

from ..._base.json_values import JsonObject
from ..._cassettes import files
from . import recordings, runs

_OUTCOMES = ("failed", "error", "xpassed", "passed", "xfailed", "skipped", "recording")
_UNTIMED = "This cassette has no events file beside it, so it shows only what passed between the agent and the model."


def render(tests: list[JsonObject], note: str = "") -> str:
    """Each test has a `name` and an `outcome`, and may have `run`, `failures`, `comparisons`, `seconds` and `note`."""
    ordered = sorted(tests, key=lambda test: _OUTCOMES.index(str(test["outcome"])))
    # With no `<` in it, no text can end the script element. The script itself only ever sets text content.
    data = json.dumps({"tests": ordered, "note": note}, separators=(",", ":"))
    style, script = _asset("page.css"), "\n".join(map(_asset, ("run.js", "page.js")))
    return Template(_asset("page.html")).substitute(
        data=data.replace("<", "\\u003c"),
        style=style,
        script=script,
        style_hash=_hash(style),
        script_hash=_hash(script),
    )


def report_of_files(paths: list[Path]) -> str:
    """The page for events files and cassettes."""
    tests: list[JsonObject] = []
    for path in paths:
        envelopes, timed = recordings.events_of(path)
        run = {**runs.describe(envelopes), "timed": timed}
        is_cut = envelopes and envelopes[0]["seq"] > 1
        note = _UNTIMED if not timed else "This file lacks the start of its run." if is_cut else ""
        tests.append({"name": files.shown(path), "outcome": "recording", "run": run, "note": note})
    return render(tests)


def is_replaceable(path: Path) -> bool:
    """Whether the file is empty or a page of ours, so that replacing it loses nothing."""
    if not path.is_file():
        return False
    with path.open("rb") as file:
        start = file.read(1000)
    return not start or b"<title>pytest-graphmind report</title>" in start


def _asset(name: str) -> str:
    return resources.files(__package__).joinpath(name).read_text("utf-8")


def _hash(text: str) -> str:
    return base64.b64encode(hashlib.sha256(text.encode()).digest()).decode()
