"""What we need from a request's headers. They hardly change from turn to turn, so they are read once."""

from __future__ import annotations

from functools import lru_cache
from typing import Any, NamedTuple

from ..._cassettes import secrets


class SentHeaders(NamedTuple):
    content_type: str
    api_version: str | None
    betas: tuple[str, ...]
    secrets: tuple[str, ...]


def read_headers(http_request: Any) -> SentHeaders:
    return _read(tuple([item for item in http_request.headers.raw if item[0] != b"Content-Length"]))


@lru_cache(8)
def _read(raw: tuple[tuple[bytes, bytes], ...]) -> SentHeaders:
    pairs = [(name.decode(errors="replace").lower(), value.decode(errors="replace")) for name, value in raw]
    headers = dict(pairs)
    betas = [beta.strip() for name, value in pairs if name == "anthropic-beta" for beta in value.split(",") if beta]
    found = tuple(secrets.in_headers(pairs))
    return SentHeaders(headers.get("content-type", ""), headers.get("anthropic-version"), tuple(betas), found)
