"""urllib3 (so requests and botocore) and http.client (so urllib).

vcrpy's stubs for these lift every patch in the process whenever they build a connection. In that moment
another thread's request would reach the network, so these patches are our own.
"""

from __future__ import annotations

import contextlib
import functools
import http.client
import importlib
import inspect
import io
from collections.abc import Iterator
from dataclasses import dataclass, field
from importlib.util import find_spec
from types import SimpleNamespace
from typing import Any

from ..owners import Patch
from .messages import Attempt, Begin, Received, Sent

_DRAFT = "_graphmind_draft"


def targets(begin: Begin) -> Iterator[Patch]:
    connection = http.client.HTTPConnection
    yield connection, "putrequest", functools.partial(_putrequest, begin)
    yield connection, "send", _send
    yield connection, "request", _request
    yield connection, "getresponse", _getresponse
    if find_spec("urllib3"):
        urllib3 = importlib.import_module("urllib3")
        yield urllib3.HTTPConnectionPool, "urlopen", functools.partial(_urlopen, begin, urllib3)


def _whole(body: Any) -> bytes:
    body = body.read() if hasattr(body, "read") else body
    if isinstance(body, str):
        return body.encode()
    try:
        return bytes(memoryview(body or b""))
    except TypeError:
        return b"".join(map(_whole, body))


def _url(scheme: str, host: str, port: int | None, target: str) -> str:
    """A request to a proxy has the whole URL as its target."""
    host = f"[{host}]" if ":" in host and "[" not in host else host
    return (
        target if "://" in target.partition("?")[0][:10] else f"{scheme}://{host}{f':{port}' if port else ''}{target}"
    )


def _parse(data: bytes, method: str | None = None) -> http.client.HTTPResponse:
    socket: Any = SimpleNamespace(makefile=lambda mode: io.BufferedReader(io.BytesIO(data)))
    response = http.client.HTTPResponse(socket, method=method)
    response.begin()
    return response


def _response(received: Received, method: str) -> http.client.HTTPResponse:
    """A real response, read from memory."""
    lines = [f"HTTP/1.1 {received.status} {received.reason}"]
    lines += [f"{name}: {value}" for name, value in received.headers if name.lower() != "transfer-encoding"]
    return _parse("\r\n".join([*lines, "", ""]).encode("latin-1", "replace") + received.body, method)


def _urlopen(begin: Begin, urllib3: Any, original: Any) -> Any:
    signature = inspect.signature(original)

    @functools.wraps(original)
    def urlopen(pool: Any, *args: Any, **kwargs: Any) -> Any:
        __tracebackhide__ = True
        attempt = begin()
        if attempt is None:
            return original(pool, *args, **kwargs)
        given = dict(zip(list(signature.parameters)[1:], args, strict=False)) | kwargs
        method, body = given["method"], _whole(given.get("body"))
        headers = [
            (_whole(name).decode(), _text(value)) for name, value in (given.get("headers") or pool.headers).items()
        ]
        received = attempt.ask(Sent(method, _url(pool.scheme, pool.host, pool.port, given["url"]), headers, body))
        if received is None:
            given |= {} if given.get("body") is None else {"body": body, "body_pos": None}
            with attempt.sending():
                if not attempt.is_kept:
                    return original(pool, **given)
                live = original(pool, **given | {"preload_content": False, "decode_content": False})
                content = live.read(decode_content=False)
                live.release_conn()
            received = Received(live.status, live.reason or "", list(live.headers.iteritems()), content)
            attempt.keep(received)
        response = _response(received, method)
        return urllib3.HTTPResponse(
            response,
            headers=response.getheaders(),
            status=response.status,
            version=response.version,
            reason=response.reason,
            original_response=response,
            request_method=method,
            request_url=given["url"],
            **{name: given[name] for name in ("preload_content", "decode_content") if name in given},
        )

    return urlopen


def _text(value: object) -> str:
    return value.decode("latin-1") if isinstance(value, bytes) else str(value)


@dataclass
class _Draft:
    """A request that http.client is writing. Nothing leaves until it is whole and the harness has seen it."""

    attempt: Attempt
    method: str
    target: str
    data: bytearray = field(default_factory=bytearray)
    is_whole: bool = False
    recorded: Received | None = None

    def finish(self, connection: Any) -> None:
        __tracebackhide__ = True
        # After the first line, a request reads like a response.
        parsed = _parse(b"HTTP/1.1 200 OK\n" + self.data.partition(b"\n")[2])
        scheme = "https" if connection.default_port == http.client.HTTPS_PORT else "http"
        host, port = connection._tunnel_host or connection.host, connection._tunnel_port or connection.port
        sent = Sent(self.method, _url(scheme, host, port, self.target), parsed.getheaders(), parsed.read())
        self.is_whole = True
        try:
            self.recorded = self.attempt.ask(sent)
        except BaseException:
            connection.close()
            raise
        if self.recorded is None:
            with self.attempt.sending():
                connection.send(bytes(self.data))


def _putrequest(begin: Begin, original: Any) -> Any:
    @functools.wraps(original)
    def putrequest(connection: Any, method: str, url: str, *args: Any, **kwargs: Any) -> None:
        __tracebackhide__ = True
        attempt = begin()
        original(connection, method, url, *args, **kwargs)
        setattr(connection, _DRAFT, attempt and _Draft(attempt, method, url or "/"))

    return putrequest


def _send(original: Any) -> Any:
    @functools.wraps(original)
    def send(connection: Any, data: Any) -> None:
        draft = getattr(connection, _DRAFT, None)
        if draft and not draft.is_whole:
            draft.data += _whole(data)
        else:
            original(connection, data)

    return send


def _request(original: Any) -> Any:
    """urllib expects a connection to fail here, and not only when it asks for the response."""

    @functools.wraps(original)
    def request(connection: Any, *args: Any, **kwargs: Any) -> None:
        __tracebackhide__ = True
        original(connection, *args, **kwargs)
        if (draft := getattr(connection, _DRAFT, None)) and not draft.is_whole:
            with contextlib.suppress(http.client.IncompleteRead):  # The caller has yet to send() the body.
                draft.finish(connection)

    return request


def _getresponse(original: Any) -> Any:
    @functools.wraps(original)
    def getresponse(connection: Any) -> Any:
        __tracebackhide__ = True
        draft = vars(connection).pop(_DRAFT, None)
        if draft is None:
            return original(connection)
        if not draft.is_whole:
            draft.finish(connection)
        if draft.recorded:
            connection.close()
            return _response(draft.recorded, draft.method)
        with draft.attempt.sending():
            live = original(connection)
            if not draft.attempt.is_kept:
                return live
            received = Received(live.status, live.reason, live.getheaders(), live.read())
        draft.attempt.keep(received)
        return _response(received, draft.method)

    return getresponse
