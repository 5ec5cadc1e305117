"""The ways in which a model request can fail, for `gm.fail("llm:step", ...)`."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

from ..errors import UsageError
from .response import Response

_ERRORS = {
    400: ("invalid_request_error", "Invalid request"),
    401: ("authentication_error", "Invalid API key"),
    402: ("billing_error", "Billing problem"),
    403: ("permission_error", "Permission denied"),
    404: ("not_found_error", "Not found"),
    413: ("request_too_large", "Request too large"),
    429: ("rate_limit_error", "Rate limit exceeded"),
    504: ("timeout_error", "Request timed out"),
    529: ("overloaded_error", "Overloaded"),
}


@dataclass(frozen=True)
class Fault:
    """Its repr is the source that builds it."""

    kind: str
    source: str
    response: Response | None = None
    after: int | None = None

    def __repr__(self) -> str:
        return self.source


def http_error(status: int, *, message: str | None = None, retry_after: float | None = None) -> Fault:
    """The API answers with this status and its usual error body."""
    if type(status) is not int or not 400 <= status <= 599:
        raise UsageError(f"http_error() takes a status from 400 to 599, not {status!r}")
    kind, usual = _ERRORS.get(status, ("api_error", "Internal server error") if status >= 500 else _ERRORS[400])
    body = {"type": "error", "error": {"type": kind, "message": message or usual}, "request_id": "req_fault"}
    headers = {"content-type": "application/json", "request-id": "req_fault"}
    if retry_after is not None:
        headers["retry-after"] = str(retry_after)
    options: dict[str, Any] = {"message": message, "retry_after": retry_after}
    extras = "".join(f", {name}={value!r}" for name, value in options.items() if value is not None)
    return Fault("http_error", f"http_error({status}{extras})", Response(status, headers, json=body))


def connection_error() -> Fault:
    """The connection cannot be made."""
    return Fault("connection_error", "connection_error()")


def timeout() -> Fault:
    """The request times out, without the wait."""
    return Fault("timeout", "timeout()")


def cut_stream(after: int = 1) -> Fault:
    """The connection drops after this many events, and at the latest just before `message_stop`."""
    return _stream_fault("cut_stream", after)


def stream_error(after: int = 1) -> Fault:
    """An `overloaded_error` event arrives after this many events, and at the latest in place of `message_stop`."""
    return _stream_fault("stream_error", after)


def _stream_fault(kind: str, after: int) -> Fault:
    if type(after) is not int or after < 0:
        raise UsageError(f"{kind}() takes a number of events from 0 up, not {after!r}")
    return Fault(kind, f"{kind}(after={after})", after=after)
