"""From the bytes of a request to its parts.

An agent sends its whole history again on every turn. Only what is new in it is read and kept.
"""

from __future__ import annotations

import hashlib
import json
import re
from collections.abc import Mapping
from functools import lru_cache
from urllib.parse import parse_qsl, unquote, urlencode, urlsplit

import msgspec

from .._base.secret_names import Secrecy, secrecy
from .dialects import DIALECTS, endpoint_of, route_of
from .request import CONTENT, Part, Request, Route

_MAX_REMEMBERED_BYTES = 16_000_000
_USUAL_PREFIX = r"(?:/(?:api|openai|inference|models|v\d(?:beta)?))*"
_split_object = msgspec.json.Decoder(dict[str, msgspec.Raw]).decode
_split_array = msgspec.json.Decoder(list[msgspec.Raw]).decode


@lru_cache(256)
def split_url(url: str) -> tuple[str, str]:
    """The host, and the endpoint without what varies by gateway, account or SDK version."""
    parts = urlsplit(url)
    endpoint = endpoint_of(unquote(parts.path))
    query = sorted(
        item for item in parse_qsl(parts.query, keep_blank_values=True) if item[0] not in _versions(endpoint)
    )
    return parts.hostname or "", endpoint + without_secret_parameters(f"?{urlencode(query)}")


def _versions(endpoint: str) -> list[str]:
    """The parameters that say which version of the API is meant, which need not match."""
    return ["beta", DIALECTS[route_of("", endpoint).dialect].VOCABULARY.version_parameter]


@lru_cache(256)
def without_secret_parameters(endpoint: str) -> str:
    path, _, query = endpoint.partition("?")
    kept = "&".join(item for item in query.split("&") if secrecy(item.partition("=")[0]) < Secrecy.AT_GATEWAY)
    return f"{path}?{kept}" if kept else path


def _public_url(url: str) -> str:
    parts, endpoint = urlsplit(url), split_url(url)[1]
    versions = urlencode([item for item in parse_qsl(parts.query) if item[0] in _versions(endpoint)])
    query = versions and ("&" if "?" in endpoint else "?") + versions
    # What else a host puts before an endpoint may name the account.
    rest = endpoint.removeprefix(base_path(endpoint))
    if rest != endpoint and (
        prefix := re.fullmatch(f"({_USUAL_PREFIX}){re.escape(rest.partition('?')[0])}", parts.path)
    ):
        endpoint = prefix[1] + rest
    return f"{parts.scheme}://{parts.netloc.rpartition('@')[2]}{endpoint}{query}"


def base_path(endpoint: str) -> str:
    """The start of an endpoint that the vendor's SDKs take from their base URL."""
    return urlsplit(DIALECTS[route_of("", endpoint).dialect].VOCABULARY.access.url).path


class _Body(msgspec.Struct):
    fields: dict[str, Part]
    messages: list[Part] | None
    # Its bytes before and after the place where more messages would go, if that is known.
    head: memoryview | None = None
    tail: bytes = b""


class RequestReader:
    """Not thread-safe: its owner holds a lock."""

    def __init__(self) -> None:
        self._parts: dict[bytes, Part] = {}
        self._size = 0
        # By the name of its history's field.
        self._last: dict[str, _Body] = {}

    def read(self, method: str, url: str, content: bytes, headers: Mapping[str, str]) -> Request:
        method, host, endpoint, route, url = _address(method, url)
        name = route.history_field
        try:
            body = self._last[name] = self._grown(content, self._last.get(name)) or self._whole(content, name)
        except ValueError:
            # An upload matches by digest. Its multipart boundary is random.
            boundary = headers.get("content-type", "").partition("boundary=")[2].encode()
            digest = hashlib.sha256(content.replace(boundary, b"") if boundary else content).hexdigest()
            body = _Body({CONTENT: Part(f"sha256:{digest}")}, None)
        version, betas = DIALECTS[route.dialect].versions(headers)
        return Request(method, host, endpoint, route, body.fields, body.messages, url, version, betas)

    def _grown(self, content: bytes, last: _Body | None) -> _Body | None:
        """If it is the last body with more messages."""
        if not (last and last.head and content.startswith(last.head) and content.endswith(last.tail)):
            return None
        head = memoryview(content)[: -len(last.tail)]
        try:
            # The 0 stands for the messages so far.
            added = _split_array(b"[0 " + head[len(last.head) :] + b"]")[1:]
        except msgspec.DecodeError:
            return None
        messages = [*(last.messages or ()), *map(self._part, added)]
        return _Body(last.fields, messages, head, last.tail) if added else None

    def _whole(self, content: bytes, history_field: str) -> _Body:
        texts, history, end = _split(content or b"{}", history_field)
        fields = {name: self._part(text) for name, text in texts.items()}
        messages = None if history is None else [*map(self._part, history)]
        return _Body(fields, messages, memoryview(content)[:end] if messages else None, content[end:] if end else b"")

    def _part(self, raw: msgspec.Raw) -> Part:
        if (part := self._parts.get(text := bytes(raw))) is None:
            if not text.isascii():
                text.decode()  # What is not UTF-8 is not JSON.
            self._size += len(text) + 500
            if self._size > _MAX_REMEMBERED_BYTES:
                self._parts, self._size = {}, 0
            part = self._parts[text] = Part.of_text(text)
        return part


@lru_cache(256)
def _address(method: str, url: str) -> tuple[str, str, str, Route, str]:
    host, endpoint = split_url(url)
    return method.upper(), host, endpoint, route_of(method.upper(), endpoint), _public_url(url)


def _split(content: bytes, history_field: str) -> tuple[dict[str, msgspec.Raw], list[msgspec.Raw] | None, int]:
    """The text of each field and of each message, and the place of the history's closing bracket, or 0."""
    try:
        texts = _split_object(content)
        start = bytes(memoryview(texts.get(history_field, b""))[:200])
        if not start.startswith(b"["):
            return texts, None, 0
        array, at = texts.pop(history_field), content.find(start)
        # Another field may begin in the same way.
        return texts, _split_array(array), at + len(array) - 1 if content.find(start, at + 1) < 0 else 0
    except msgspec.DecodeError:
        # Python also writes what strict JSON forbids: NaN, and half of a surrogate pair.
        if not isinstance(body := json.loads(content), dict):
            raise
    history = body.pop(history_field) if isinstance(body.get(history_field), list) else None
    texts = {name: msgspec.Raw(json.dumps(value)) for name, value in body.items()}
    return texts, history and [msgspec.Raw(json.dumps(value)) for value in history], 0
