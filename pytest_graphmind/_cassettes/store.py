"""Loading a cassette of any format, and saving one of ours."""

from __future__ import annotations

import re
import warnings
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

from .._wire.request import Part
from ..errors import CassetteError, GraphMindWarning
from . import files, format, values, vcr_layouts
from .known_secrets import tagged_masks
from .masking import Masker, scrubbed_response
from .recording import Recording
from .scrub import Scrubber

LARGE_BYTES = 2_000_000
EVENTS = ".events.ndjson"
TOOLS_OF_VERSION_1 = ".http.yaml"

_JSON_START = re.compile(r'\s*\{\s*["}]')
_EVENTS_START = re.compile(r'\s*\{\s*"gm"')


def companion(cassette: Path, suffix: str) -> Path:
    """The file beside a cassette, such as its `.events.ndjson`."""
    return cassette.with_name(cassette.name.removesuffix(".gz").removesuffix(".json") + suffix)


def load(path: Path) -> Recording:
    return load_if_there(path) or _read(path)[0]


def _read(path: Path) -> tuple[Recording, object]:
    """With its version, if it is ours."""
    with files.reading(path):
        text = files.read_text(path)
        if _EVENTS_START.match(text):
            raise files.Unreadable("it is an events file, not a cassette")
        if path.name.removesuffix(".gz").endswith(".json") or _JSON_START.match(text):
            document = files.parse_json(text)
        else:
            from .safe_yaml import parse_yaml

            files.refuse_conflict(text)
            document = parse_yaml(text)
        if isinstance(document, dict) and document.get("format") == format.NAME:
            recording = format.decode(document)
            recording.secrets = tagged_masks(text)
            return recording, document["version"]
        if isinstance(document, dict) and vcr_layouts.is_vcr(document):
            return vcr_layouts.decode(document), None
        raise files.OtherKind("it is neither a pytest-graphmind cassette nor a vcrpy one")


def load_if_there(path: Path | None) -> Recording | None:
    """A cassette of version 1 is read together with the tools' requests beside it."""
    if path is None:
        return None
    recording, version = _read(path) if path.exists() else (None, 1)
    if version == 1 and (beside := companion(path, TOOLS_OF_VERSION_1)).exists():
        recording = recording or Recording()
        recording.exchanges += _read(beside)[0].exchanges
    return recording


def learn_from_tools(recording: Recording, scrubber: Scrubber) -> None:
    for result in recording.tool_results:
        scrubber.learn_from(result.arguments, is_public=True)
        scrubber.learn_from_outcome(result.outcome)


def scrubbed(recording: Recording, scrubber: Scrubber) -> Recording:
    scrubber.learn(recording.secrets)
    scrubber.learn_from_environment()  # The test may have loaded a `.env` file by now.
    # A secret in the last request may stand in the first one's prompt.
    masker = Masker(scrubber)
    for item in recording.exchanges:
        if item.request.is_plain:
            masker.request(item.request)
            masker.learn_from(item.response)
    learn_from_tools(recording, scrubber)
    scrubber.learn_from_talk(
        [item.request for item in recording.exchanges if not item.request.is_plain] + recording.unanswered,
        (item.reply for item in recording.exchanges),
    )
    done: dict[tuple[str, Part], Part] = {}
    return Recording(
        [
            replace(
                item,
                request=masker.request(item.request) if item.request.is_plain else scrubber.request(item.request, done),
                response=scrubbed_response(item, scrubber),
            )
            for item in recording.exchanges
        ],
        [scrubber.request(request, done) for request in recording.unanswered],
        recording.served_tools,
        [
            replace(item, arguments=scrubber.arguments(item.arguments), outcome=values.scrub(item.outcome, scrubber))
            for item in recording.tool_results
        ],
        recording.departures,
        recording.wrapped_late,
    )


def render(path: Path, recording: Recording, scrubber: Scrubber) -> str:
    """The text of the cassette, free of secrets. What could not be loaded again is refused."""
    try:
        text = format.encode(scrubbed(recording, scrubber.for_storing()))
        size = len(text.encode(errors="backslashreplace"))
        if size > files.MAX_BYTES:
            raise files.Unreadable(files.TOO_LARGE)
    except (files.Unreadable, RecursionError) as error:
        cause = files.TOO_DEEP if isinstance(error, RecursionError) else error
        raise CassetteError(f"cannot write {files.shown(path)}: {cause}", path=path) from None
    if size > LARGE_BYTES:
        message = f"{files.shown(path)} is unusually large: {size / 1e6:.1f} MB. Could the test send less?"
        warnings.warn(message, GraphMindWarning, stacklevel=2)
    return text


def save(path: Path, recording: Recording, scrubber: Scrubber, beside: Mapping[Path, str | None] = {}) -> None:
    files.replace_files({**beside, path: render(path, recording, scrubber)})
