"""From the bytes of a request to its parts.

An agent sends its whole history again on every turn. Only what is new in it is parsed and kept.
"""

from __future__ import annotations

import hashlib
import json
import re
from collections.abc import Mapping
from functools import lru_cache
from urllib.parse import parse_qsl, unquote, urlencode, urlsplit

import msgspec

from .._base.json_values import load_json
from .._base.secret_names import Secrecy, secrecy
from .dialects import DIALECTS, endpoint_of, route_of
from .request import CONTENT, Part, Request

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


def without_secret_parameters(endpoint: str) -> str:
    path, _, query = endpoint.partition("?")
    kept = "&".join(item for item in query.split("&") if secrecy(item.partition("=")[0]) < Secrecy.AT_GATEWAY)
    return f"{path}?{kept}" if kept else path


@lru_cache(256)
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


class RequestReader:
    """Not thread-safe: its owner holds a lock."""

    def __init__(self) -> None:
        self._parts: dict[bytes, Part] = {}
        self._size = 0
        self._last: tuple[list[msgspec.Raw], list[Part]] = [], []

    def read(self, method: str, url: str, content: bytes, headers: Mapping[str, str]) -> Request:
        method, (host, endpoint) = method.upper(), split_url(url)
        route = route_of(method, endpoint)
        try:
            texts, history = _split(content or b"{}", route.history_field)
            fields = {name: self._part(text) for name, text in texts.items()}
            messages = None if history is None else self._messages(history)
        except ValueError:
            # An upload matches by digest. Its multipart boundary is random.
            boundary = headers.get("content-type", "").partition("boundary=")[2].encode()
            digest = hashlib.sha256(content.replace(boundary, b"") if boundary else content).hexdigest()
            fields, messages = {CONTENT: Part(f"sha256:{digest}")}, None
        version, betas = DIALECTS[route.dialect].versions(headers)
        return Request(method, host, endpoint, route, fields, messages, _public_url(url), version, betas)

    def _messages(self, texts: list[msgspec.Raw]) -> list[Part]:
        earlier, parts = self._last
        known = len(earlier) if texts[: len(earlier)] == earlier else 0
        self._last = texts, parts[:known] + [self._part(text) for text in texts[known:]]
        return self._last[1]

    def _part(self, raw: msgspec.Raw) -> Part:
        if (part := self._parts.get(text := bytes(raw))) is None:
            self._size += len(text) + 500
            if self._size > _MAX_REMEMBERED_BYTES:
                self._parts, self._size = {}, 0
            part = self._parts[text] = Part(load_json(text.decode()), text)
        return part


def _split(content: bytes, history_field: str) -> tuple[dict[str, msgspec.Raw], list[msgspec.Raw] | None]:
    """The text of each field, and of each message."""
    try:
        texts = _split_object(content)
        has_history = bytes(memoryview(texts.get(history_field, b""))[:1]) == b"["
        return texts, _split_array(texts.pop(history_field)) if has_history else None
    except msgspec.DecodeError:
        # Python also writes what strict JSON forbids: NaN, and half of a surrogate pair.
        if not isinstance(body := json.loads(content), dict):
            raise
    history = body.pop(history_field) if isinstance(body.get(history_field), list) else None
    texts = {name: msgspec.Raw(json.dumps(value)) for name, value in body.items()}
    return texts, history and [msgspec.Raw(json.dumps(value)) for value in history]
