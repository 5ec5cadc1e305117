"""One HTML file that holds its data, style and script, and may load nothing else."""

from __future__ import annotations

import base64
import hashlib
import json
from collections import Counter
from importlib import resources
from pathlib import Path
from string import Template

from ..._base.json_values import Json, JsonObject
from ..._cassettes import files
from . import recordings

# What went wrong comes first.
_OUTCOMES = (
    *(
        "failed",
        "error",
        "finding",
        "accepted",
        "re-recording",
        "changed",
        "added",
        "removed",
        "reworded",
    ),
    *("xpassed", "passed", "xfailed", "skipped", "recording"),
)
_STYLES = ("base", "list", "entry", "transcript", "map", "compare")
_SCRIPTS = ("dom", "address", "transcript", "map", "timeline", "compare", "entry", "list", "main")
_SHARED_FROM = 120


def render(entries: list[JsonObject], note: str = "") -> str:
    """Each entry has a `name` and an `outcome`. A `rank` orders those of one outcome.

    `assets/entry.js` says what else it may have.
    """
    ordered = sorted(entries, key=lambda entry: (_OUTCOMES.index(str(entry["outcome"])), entry.get("rank", "")))
    # Scrubbing can make two names equal, and a link needs them apart.
    seen: Counter[Json] = Counter()
    for at, entry in enumerate(ordered):
        seen[entry["name"]] += 1
        ordered[at] = (
            entry if seen[entry["name"]] == 1 else {**entry, "name": f"{entry['name']} ({seen[entry['name']]})"}
        )
    texts: dict[str, int] = {}
    tests = [{**_shared(entry, texts), "name": entry["name"]} for entry in ordered]  # type: ignore[dict-item]
    data = json.dumps({"tests": tests, "texts": [*texts], "note": note}, separators=(",", ":"))
    style = "\n".join(_asset(f"{name}.css") for name in _STYLES)
    script = "\n".join(['"use strict";', *(_asset(f"{name}.js") for name in _SCRIPTS)])
    return Template(_asset("page.html")).substitute(
        # With no `<` in it, no text can end the script element. The script itself only ever sets text content.
        data=data.replace("<", "\\u003c"),
        style=style,
        script=script,
        style_hash=_hash(style),
        script_hash=_hash(script),
    )


def _shared(value: Json, texts: dict[str, int]) -> Json:
    """Tests repeat their prompts and tools, so a long text is written once."""
    if isinstance(value, dict):
        return {name: _shared(each, texts) for name, each in value.items()}
    if isinstance(value, list):
        return [_shared(each, texts) for each in value]
    is_long = isinstance(value, str) and len(value) >= _SHARED_FROM
    return {"shared": texts.setdefault(str(value), len(texts))} if is_long else value


def report_of_files(paths: list[Path]) -> str:
    """The page for events files and cassettes."""
    return render(
        [{"name": files.shown(path), "outcome": "recording", "run": recordings.of_file(path)} for path in paths]
    )


def is_replaceable(path: Path) -> bool:
    """Whether the file is empty or a page of ours, so that replacing it loses nothing."""
    if not path.is_file():
        return False
    with path.open("rb") as file:
        start = file.read(1000)
    return not start or b"<title>pytest-graphmind report</title>" in start


def _asset(name: str) -> str:
    return (resources.files(__package__) / "assets" / name).read_text("utf-8")


def _hash(text: str) -> str:
    return base64.b64encode(hashlib.sha256(text.encode()).digest()).decode()
