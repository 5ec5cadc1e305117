"""A recording as a cassette that stock vcrpy plays."""

from __future__ import annotations

import json
import re
from collections.abc import Iterator
from dataclasses import replace
from http.client import responses
from pathlib import Path
from urllib.parse import quote, urlsplit

import yaml

from .._base.diff import count
from .._base.json_values import dump_json
from .._cassettes import files, plain
from .._cassettes.plain import Sent
from .._cassettes.recording import Exchange, Recording
from .._wire.dialects import dialect_of
from .._wire.reader import base_path
from .._wire.request import CONTENT, Request
from ..errors import CassetteError, UsageError


def render(recording: Recording, output: Path, base_url: str | None) -> str:
    if base_url is not None and not re.match(r"https?://[^/]", base_url):
        raise UsageError(f"--base-url takes an address such as https://api.anthropic.com, not {base_url!r}")
    cannot = f"cannot write {files.shown(output)}"
    if _size(recording) > files.MAX_BYTES:
        raise CassetteError(f"{cannot}: {files.TOO_LARGE}, because vcrpy stores the whole history for each call")
    document = {"interactions": [_interaction(item, base_url) for item in recording.exchanges], "version": 1}
    try:
        if output.suffix == ".json":
            return json.dumps(document, indent=4) + "\n"
        return yaml.dump(document, Dumper=getattr(yaml, "CSafeDumper", yaml.SafeDumper))
    except UnicodeEncodeError:
        raise CassetteError(f"{cannot}: a method or URL of the recording is not valid text") from None
    except TypeError:
        raise CassetteError(f"{cannot}: a reply is binary, which only vcrpy's YAML format can hold") from None


def losses(recording: Recording) -> Iterator[str]:
    """What vcrpy's format has no place for."""
    if recording.served_tools:
        names = ", ".join(map(repr, sorted(recording.served_tools)))
        yield f"vcrpy serves no tool results, so these tools will really run: {names}"
    if recording.unanswered:
        yield f"left out {count(len(recording.unanswered), 'request')} with no recorded reply"
    for number, exchange in enumerate(recording.exchanges, 1):
        if exchange.response.ended:
            yield f"the stream of call {number} stops short, and vcrpy will end it there without an error"
        if _is_upload(exchange.request):
            yield f"call {number} is an upload, whose content was never stored, so vcrpy cannot match its body"


def _size(recording: Recording) -> int:
    parts = [(*item.request.fields.values(), *(item.request.messages or ())) for item in recording.exchanges]
    sizes = {part: len(dump_json(part.value)) for part in set().union(*parts)}
    return sum(sum(map(sizes.__getitem__, sent)) for sent in parts)


def _is_upload(request: Request) -> bool:
    return CONTENT in request.fields


def _interaction(exchange: Exchange, base_url: str | None) -> dict[str, object]:
    request, response = exchange.request, exchange.response
    sent = plain.as_sent(request) if request.is_plain else _as_sent(request, base_url)
    # vcrpy hands some clients a body as it is stored, so that is the decompressed one.
    headers = {name: text for name, text in response.headers.items() if name.lower() != "content-encoding"}
    received, content = plain.on_the_wire(replace(response, headers=headers, compressed=None))
    return {
        "request": {
            "body": _text(sent.body),
            "headers": plain.by_name(sent.headers),
            "method": sent.method,
            "uri": sent.url,
        },
        "response": {
            "body": {"string": _text(content)},
            "headers": plain.by_name(received),
            "status": {"code": response.status, "message": response.reason or responses.get(response.status, "")},
        },
    }


def _as_sent(request: Request, base_url: str | None) -> Sent:
    body = b"" if _is_upload(request) or not request.body else dump_json(request.body)
    origin, path, query = re.split(r"^(\w+://[^/]*)?([^?]*)", request.url, maxsplit=1)[1:]
    if base_url and urlsplit(base_url).path.strip("/") and (start := base_path(request.endpoint)):
        path = request.endpoint.partition("?")[0].removeprefix(start)
    origin = base_url.rstrip("/") if base_url else origin or f"https://{request.host}"
    path, headers = dialect_of(request).as_sent(quote(path, safe="/:@", errors="replace"), request)
    # With a JSON content type, vcrpy's body matcher compares values, not bytes.
    headers |= {"content-type": "application/json"} if body else {}
    return Sent(request.method, origin + path + query, [*headers.items()], body)


def _text(content: bytes) -> str | bytes:
    try:
        return content.decode()
    except UnicodeDecodeError:
        return content
