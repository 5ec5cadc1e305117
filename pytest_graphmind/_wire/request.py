"""A request, cut into parts that successive turns share.

An agent sends its whole history again on every turn. Recognising the repeated text keeps parsing,
matching and memory proportional to what is new.
"""

from __future__ import annotations

import hashlib
import json
import re
from dataclasses import dataclass
from functools import lru_cache
from typing import Any
from urllib.parse import parse_qsl, unquote, urlencode, urlsplit

SECRET_PARAMETER = re.compile(r"(?i)(.*[-_])?(api_?key|key|token|secret|password|sig|signature|credential|code)")
_PLATFORM_PATH = re.compile(r"/publishers/anthropic/.*|/model/.*|/v1/(?!.*/v1/).*")
_STEP = re.compile(
    r"/v1/messages"
    r"|/model/(?P<bedrock>.+)/invoke(?P<frames>-with-response-stream)?"
    r"|/publishers/anthropic/models/(?!count-tokens)(?P<vertex>.+):(?:rawPredict|streamRawPredict)"
)
_SPACE = re.compile(r"[ \t\r\n]*")
_MAX_REMEMBERED_CHARACTERS = 16_000_000
_decode = json.JSONDecoder().raw_decode


class Part:
    """One message or one top-level field. Its value is shared, so nobody may change it."""

    __slots__ = ("next", "text", "value")

    def __init__(self, value: Any, text: str = "") -> None:
        self.value = value
        self.text = text
        self.next: Part | None = None  # The message that last followed this one.


@dataclass(eq=False, slots=True)
class Request:
    method: str
    host: str
    endpoint: str
    fields: dict[str, Part]
    messages: list[Part] | None
    # The endpoint with its scheme, port and `beta`, which vcrpy matches on. Only an export needs it.
    url: str = ""

    def get(self, name: str) -> Any:
        part = self.fields.get(name)
        return part.value if part else None

    @property
    def body(self) -> dict[str, Any]:
        body = {name: part.value for name, part in self.fields.items()}
        if self.messages is not None:
            body["messages"] = [part.value for part in self.messages]
        return body

    @property
    def portable_body(self) -> dict[str, Any]:
        """The body with the model in it, which Bedrock and Vertex move to the URL."""
        return self.body if "model" in self.fields or not self.model else {"model": self.model, **self.body}

    @property
    def is_step(self) -> bool:
        return self.method == "POST" and _step(self.endpoint) is not None

    @property
    def model(self) -> str | None:
        step = _step(self.endpoint)
        model = (step and (step["bedrock"] or step["vertex"])) or self.get("model")
        return model if isinstance(model, str) else None

    @property
    def streamed(self) -> bool:
        step = _step(self.endpoint)
        return bool(step and step["frames"]) or self.get("stream") is True

    @property
    def previous_message_id(self) -> str | None:
        """The reply that a server-held thread continues from."""
        thread = self.get("thread")
        previous = thread.get("previous_message_id") if isinstance(thread, dict) else None
        return previous if isinstance(previous, str) else None


@lru_cache(256)
def _step(endpoint: str) -> re.Match[str] | None:
    return _STEP.fullmatch(endpoint.partition("?")[0])


@lru_cache(256)
def split_url(url: str) -> tuple[str, str]:
    """The host, and the endpoint without what varies by gateway, account or SDK version."""
    parts = urlsplit(url)
    path = unquote(parts.path)
    known = _PLATFORM_PATH.search(path, max(0, path.find("/publishers/anthropic/")))
    query = sorted(
        (name, value)
        for name, value in parse_qsl(parts.query, keep_blank_values=True)
        if name != "beta" and not SECRET_PARAMETER.fullmatch(name)
    )
    return parts.hostname or "", (known[0] if known else path) + (f"?{urlencode(query)}" if query else "")


@lru_cache(256)
def _public_url(url: str) -> str:
    parts, endpoint = urlsplit(url), split_url(url)[1]
    beta = ("&" if "?" in endpoint else "?") + "beta=true" if "beta=true" in parts.query.split("&") else ""
    return f"{parts.scheme}://{parts.netloc.rpartition('@')[2]}{endpoint}{beta}"


class RequestReader:
    """Parses request bodies, and reuses the parts that it has met before."""

    def __init__(self) -> None:
        self._parts: dict[str, Part] = {}
        self._last_field: dict[str, Part] = {}
        self._first = Part(None)
        self._size = 0
        self._last_array: tuple[str, list[Part]] = "[", []

    def read(self, method: str, url: str, content: bytes, content_type: str = "") -> Request:
        try:
            fields, messages = self._object(content.decode()) if content else ({}, None)
        except (ValueError, IndexError):
            # An upload matches by digest. Its multipart boundary is random.
            boundary = content_type.partition("boundary=")[2].encode()
            digest = hashlib.sha256(content.replace(boundary, b"") if boundary else content).hexdigest()
            fields, messages = {"(content)": Part(f"sha256:{digest}")}, None
        return Request(method.upper(), *split_url(url), fields, messages, _public_url(url))

    def _object(self, text: str) -> tuple[dict[str, Part], list[Part] | None]:
        fields: dict[str, Part] = {}
        messages = None
        at = _after(text, _skip(text, 0), "{")
        while text[at] != "}":
            if fields or messages is not None:
                at = _after(text, at, ",")
            name, at = _decode(text, at)
            at = _after(text, _skip(text, at), ":")
            if name == "messages" and text[at] == "[":
                messages, at = self._array(text, at)
            else:
                part, at = self._part(text, at, self._last_field.get(str(name)))
                fields[str(name)] = self._last_field[str(name)] = part
        return fields, messages

    def _array(self, text: str, at: int) -> tuple[list[Part], int]:
        start, (known_text, known) = at, self._last_array
        if known and text.startswith(known_text, at) and text[at + len(known_text)] in ",]":
            parts, previous, at = [*known], known[-1], at + len(known_text)
        else:
            parts, previous, at = [], self._first, _after(text, at, "[")
        while text[at] != "]":
            if parts:
                at = _after(text, at, ",")
            part, at = self._part(text, at, previous.next)
            previous.next = previous = part
            parts.append(part)
        self._last_array = text[start:at], parts
        return parts, _after(text, at, "]")

    def _part(self, text: str, at: int, guess: Part | None) -> tuple[Part, int]:
        if guess and text.startswith(guess.text, at) and text[end := at + len(guess.text)] in ",]}":
            return guess, end
        value, end = _decode(text, at)
        source = text[at:end]
        part = self._parts.get(source)
        if part is None:
            self._size += len(source) + 500
            if self._size > _MAX_REMEMBERED_CHARACTERS:
                self._parts, self._last_field, self._first, self._size = {}, {}, Part(None), 0
            part = self._parts[source] = Part(value, source)
        return part, _skip(text, end)


def _skip(text: str, at: int) -> int:
    return _SPACE.match(text, at).end() if text[at : at + 1] <= " " else at  # type: ignore[union-attr]


def _after(text: str, at: int, mark: str) -> int:
    if text[at] != mark:
        raise ValueError(f"expected {mark}")
    return _skip(text, at + 1)
