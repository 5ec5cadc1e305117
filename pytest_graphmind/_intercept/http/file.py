"""`<name>.http.yaml`: a vcrpy cassette, with two keys of our own that vcrpy passes over."""

from __future__ import annotations

import warnings
from collections.abc import Iterable
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import yaml
from vcr.request import Request
from vcr.serialize import serialize

from ..._cassettes import files, store, vcr_layouts
from ..._cassettes.safe_yaml import parse_yaml
from ...errors import CassetteError, GraphMindWarning
from .cleaning import Cleaner
from .messages import Headers, Interaction, Received, Sent

SUFFIX = ".http.yaml"
_MARK, _VERSION = "graphmind", 1


def beside(cassette: Path | None) -> Path | None:
    return cassette and store.companion(cassette, SUFFIX)


def load(path: Path, cleaner: Cleaner) -> list[Interaction]:
    """Reads one of our files, or any vcrpy cassette."""
    with files.reading(path):
        text = files.read_text(path)
        document = files.parse_json(text) if text.lstrip().startswith("{") else parse_yaml(text)
        return _interactions(_checked(document), cleaner)


def _checked(document: object) -> dict[str, Any]:
    if not isinstance(document, dict) or not (_MARK in document or vcr_layouts.is_vcr(document)):
        raise files.Unreadable("it is not a vcrpy cassette")
    if document.get(_MARK, _VERSION) != _VERSION:
        raise files.Unreadable(f"its format is version {document[_MARK]!r:.20}, not 1; upgrade pytest-graphmind")
    # YAML that was cut short is usually still valid YAML.
    if _MARK in document and not document.get("version"):
        raise files.Unreadable("its last line, `version: 1`, is missing, so the file looks truncated")
    return document


def _interactions(document: dict[str, Any], cleaner: Cleaner) -> list[Interaction]:
    found: list[Interaction] = []
    room = files.MAX_BYTES
    try:
        for request, response in vcr_layouts.read_pairs(document):
            headers, body = vcr_layouts.read_headers(request), vcr_layouts.read_content(request)
            sent = cleaner.request(Sent(request["method"], request["uri"], headers, body))
            received = cleaner.response(from_vcr(response))
            if (room := room - len(sent.body) - len(received.body)) < 0:
                raise files.Unreadable(files.TOO_LARGE)
            found.append(Interaction(sent, received, response.get("in_teardown") is True))
    except KeyError as error:
        raise files.Unreadable(f"interaction {len(found) + 1} has no {error}") from None
    except files.Unreadable as error:
        raise files.Unreadable(f"interaction {len(found) + 1}: {error}") from None
    except (TypeError, ValueError, AttributeError) as error:
        raise files.Unreadable(f"interaction {len(found) + 1} is not laid out as vcrpy writes it ({error})") from None
    return found


def from_vcr(response: dict[str, Any]) -> Received:
    status = response.get("status")
    reason = str(status.get("message") or "") if isinstance(status, dict) else ""
    return Received(
        vcr_layouts.read_status(response),
        "".join(char for char in reason if " " <= char <= "~"),
        vcr_layouts.read_headers(response),
        vcr_layouts.read_content(response),
    )


def to_vcr(received: Received) -> dict[str, Any]:
    return {
        "status": {"code": received.status, "message": received.reason},
        "headers": _listed(received.headers),
        "body": {"string": received.body},
    }


def _listed(headers: Headers) -> dict[str, list[str]]:
    return {name: [value for key, value in headers if key == name] for name, _ in headers}


def render(path: Path, interactions: Iterable[Interaction], cleaner: Cleaner) -> str:
    """Cleans everything again, since a secret that came late may stand in an early request."""
    requests, responses = [], []
    for item in interactions:
        sent = cleaner.request(item.sent)
        requests.append(Request(sent.method, sent.url, sent.body or None, dict(sent.headers)))
        responses.append(to_vcr(cleaner.response(item.received)) | ({"in_teardown": True} if item.in_teardown else {}))
    text: str = serialize({"requests": requests, "responses": responses}, SimpleNamespace(serialize=_dump))
    if (size := len(text.encode())) > files.MAX_BYTES:
        raise CassetteError(f"cannot write {files.shown(path)}: {files.TOO_LARGE}", path=path)
    if size > store.LARGE_BYTES:
        message = f"{files.shown(path)} is unusually large: {size / 1e6:.1f} MB. Could the tools fetch less?"
        warnings.warn(message, GraphMindWarning, stacklevel=2)
    return text


class _Dumper(getattr(yaml, "CSafeDumper", yaml.SafeDumper)):  # type: ignore[misc]
    def ignore_aliases(self, data: Any) -> bool:
        return True


def _dump(document: dict[str, Any]) -> str:
    """Lines are not folded, so that a change stays on its own line in a diff."""
    ordered = {_MARK: _VERSION, "interactions": document["interactions"], "version": document["version"]}
    return yaml.dump(ordered, Dumper=_Dumper, sort_keys=False, allow_unicode=True, width=2**30)
