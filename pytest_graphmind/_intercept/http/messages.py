"""A request and a response, whichever library or file they came from."""

from __future__ import annotations

import json
import re
from collections.abc import Callable
from contextlib import AbstractContextManager
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Protocol
from urllib.parse import SplitResult, parse_qsl, unquote, urlsplit

Headers = list[tuple[str, str]]

FORM = "application/x-www-form-urlencoded"
_DEFAULT_PORT = re.compile(r"^(http://[^/]*):80(?=/)|^(https://[^/]*):443(?=/)")


def header(headers: Headers, name: str) -> str:
    return next((value for key, value in headers if key.lower() == name), "")


def as_text(body: bytes) -> str:
    return body.decode(errors="surrogateescape")


def as_bytes(text: str) -> bytes:
    return text.encode(errors="surrogateescape")


def as_json(body: bytes) -> Any:
    """The object or array in a body, or None. Servers mislabel JSON too often to go by the content type."""
    try:
        value = json.loads(body)
    except (ValueError, RecursionError):
        return None
    return value if isinstance(value, dict | list) else None


def parameters(query: str) -> Headers:
    return parse_qsl(query, keep_blank_values=True, errors="surrogateescape")


def _by_name(query: str) -> dict[str, Any]:
    values: dict[str, list[str]] = {}
    for name, value in parameters(query):
        values.setdefault(name, []).append(value)
    return {name: found if found[1:] else found[0] for name, found in values.items()}


@dataclass(frozen=True)
class Sent:
    method: str
    url: str
    headers: Headers
    body: bytes

    @cached_property
    def parts(self) -> SplitResult:
        return urlsplit(self.url)

    @cached_property
    def address(self) -> str:
        """The URL without its login and query, as every library would spell it."""
        parts = self.parts
        address = f"{parts.scheme}://{parts.netloc.rpartition('@')[2].lower()}{parts.path or '/'}"
        # An escaped slash is not a slash.
        return "%2F".join(map(unquote, re.split("(?i)%2F", _DEFAULT_PORT.sub(r"\1\2", address))))

    @cached_property
    def query(self) -> dict[str, Any]:
        return _by_name(self.parts.query)

    @property
    def is_form(self) -> bool:
        # urllib puts this label on any body.
        return header(self.headers, "content-type").startswith(FORM) and bool(re.fullmatch(rb"[^\s=]+=\S*", self.body))

    @cached_property
    def content(self) -> Any:
        """The body as it is compared: parsed if it is JSON or a form, and otherwise as text."""
        if (value := as_json(self.body)) is not None:
            return value
        return _by_name(as_text(self.body)) if self.is_form else as_text(self.body)

    def __str__(self) -> str:
        return f"{self.method} {self.address}"


@dataclass(frozen=True)
class Received:
    status: int
    reason: str
    headers: Headers
    body: bytes


@dataclass(eq=False)
class Interaction:
    sent: Sent
    received: Received
    in_teardown: bool = False


class Attempt(Protocol):
    """What a patched library asks of the harness about one request."""

    # Whether a live response is to be read whole and passed to `keep`.
    is_kept: bool

    def ask(self, sent: Sent) -> Received | None:
        """The recorded response. None means the network; where that is closed, this raises."""

    def sending(self) -> AbstractContextManager[None]:
        """Lets the request pass the other patches, and reports an error to `lost`."""

    def lost(self, error: Exception) -> None: ...

    def keep(self, received: Received) -> None: ...

    def cannot_read(self, sent: Sent, cause: object) -> None:
        """Raises, unless the request is neither to be matched nor stored."""


# Returns None for a request that is no harness's business.
Begin = Callable[[], Attempt | None]
