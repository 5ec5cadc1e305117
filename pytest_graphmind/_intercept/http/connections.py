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
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from importlib.util import find_spec
from itertools import chain
from types import SimpleNamespace
from typing import Any

from ..._base.io import SYNC, run_sync
from ..._cassettes.plain import Headers, Sent
from ..direct import direct
from ..owners import Patch
from .attempt import Attempt, Begin, Head, Recorded

_DRAFT = "_graphmind_draft"
_PIECE_BYTES = 65536
# Takes a function that says whether the reader has closed the body.
_Pieces = Callable[[Callable[[], bool]], Iterator[bytes]]


def targets(begin: Begin) -> Iterator[Patch]:
    connection = http.client.HTTPConnection
    yield connection, "putrequest", functools.partial(_putrequest, begin)
    yield connection, "send", _send
    yield connection, "request", _request
    yield connection, "getresponse", _getresponse
    if find_spec("urllib3"):
        urllib3 = importlib.import_module("urllib3")
        yield urllib3.HTTPConnectionPool, "urlopen", functools.partial(_urlopen, begin, urllib3)
    if find_spec("httplib2"):
        importlib.import_module("httplib2")
    for kind in dict.fromkeys(_with_subclasses(connection)):
        if "connect" in vars(kind) and not kind.__module__.startswith(("urllib3", "vcr")):
            yield kind, "connect", functools.partial(_connect, begin)


def _with_subclasses(kind: type) -> list[type]:
    children: list[type] = kind.__subclasses__()
    return [kind, *(below for child in children for below in _with_subclasses(child))]


def _whole(body: Any) -> bytes:
    if hasattr(body, "read"):
        body = iter(functools.partial(lambda file: file.read(_PIECE_BYTES) or None, body), None)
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


def _url_on(connection: Any, target: str) -> str:
    scheme = "https" if connection.default_port == http.client.HTTPS_PORT else "http"
    return _url(scheme, connection._tunnel_host or connection.host, connection._tunnel_port or connection.port, target)


def _parse(file: io.RawIOBase | io.BytesIO, method: str | None = None) -> http.client.HTTPResponse:
    socket: Any = SimpleNamespace(makefile=lambda mode: io.BufferedReader(file))
    response = http.client.HTTPResponse(socket, method=method)
    response.begin()
    return response


def read_request(data: bytearray) -> tuple[Headers, bytes]:
    """Raises IncompleteRead until all of it has been written. After its first line, it reads like a response."""
    parsed = _parse(io.BytesIO(b"HTTP/1.1 200 OK\n" + data.partition(b"\n")[2]))
    return parsed.getheaders(), parsed.read()


class _Socket(io.RawIOBase):
    """Gives a response's bytes as they are asked for, so that a stream stays one."""

    def __init__(self, head: Head, method: str, pieces: _Pieces, close: Callable[[], object]) -> None:
        self._left, self._close = memoryview(head.encode()), close
        body = chain(filter(None, pieces(lambda: self.closed)), [b""])
        self._rest = iter(()) if head.has_no_body(method) else map(head.framed, body)

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        __tracebackhide__ = True
        self._left = self._left or memoryview(next(self._rest, b""))
        size = min(len(buffer), len(self._left))
        buffer[:size], self._left = self._left[:size], self._left[size:]
        return size

    def close(self) -> None:
        super().close()
        self._close()


def _replayed(attempt: Attempt, recorded: Recorded, method: str) -> http.client.HTTPResponse:
    def pieces(is_closed: Callable[[], bool]) -> Iterator[bytes]:
        __tracebackhide__ = True
        yield recorded.body
        if recorded.ended == "abandoned":
            run_sync(attempt.outwait(SYNC, is_closed))
        if recorded.ended:
            raise TimeoutError("timed out") if recorded.ended == "timeout" else http.client.IncompleteRead(b"")

    return _parse(_Socket(recorded.head, method, pieces, lambda: None), method)


def _kept(
    attempt: Attempt, head: Head, method: str, live: Iterator[bytes], close: Callable[[], object]
) -> http.client.HTTPResponse:
    if not head.is_open_ended(method):
        return _replayed(attempt, Recorded(head, attempt.keep_whole(head, b"".join(live)), None), method)
    reading = attempt.keep(head)

    def pieces(is_closed: Callable[[], bool]) -> Iterator[bytes]:
        with reading(is_closed) as keep:
            yield from map(keep, live)

    return _parse(_Socket(head, method, pieces, close), method)


def _urlopen(begin: Begin, urllib3: Any, original: Any) -> Any:
    signature = inspect.signature(original)

    @functools.wraps(original)
    def urlopen(pool: Any, *args: Any, **kwargs: Any) -> Any:
        __tracebackhide__ = True
        given = dict(zip(list(signature.parameters)[1:], args, strict=False)) | kwargs
        url = _url(pool.scheme, pool.host, pool.port, given["url"])
        if (attempt := begin(url)) is None:
            return original(pool, *args, **kwargs)
        method, body = given["method"], _whole(given.get("body"))
        headers = [
            (_whole(name).decode(), _text(value)) for name, value in (given.get("headers") or pool.headers).items()
        ]
        if recorded := attempt.ask(Sent(method, url, headers, body)):
            response = _replayed(attempt, recorded, method)
        else:
            given |= {} if given.get("body") is None else {"body": body, "body_pos": None}
            with attempt.sending():
                if not attempt.is_kept:
                    return original(pool, **given)
                response = _kept_from_pool(attempt, functools.partial(original, pool), given)
        answer = urllib3.HTTPResponse(
            response,
            headers=response.getheaders(),
            status=response.status,
            version=response.version,
            reason=response.reason,
            original_response=response,
            request_method=method,
            request_url=given["url"],
            retries=given.get("retries") if isinstance(given.get("retries"), urllib3.Retry) else None,
            **{name: given[name] for name in ("preload_content", "decode_content") if name in given},
        )
        return _followed(urllib3, pool, given, answer) if given.get("redirect", True) else answer

    return urlopen


def _followed(urllib3: Any, pool: Any, given: dict[str, Any], answer: Any) -> Any:
    """A pool that is used directly follows redirects by itself, which would hide the hops and the final URL."""
    __tracebackhide__ = True
    if not (location := answer.get_redirect_location()):
        return answer
    retries = urllib3.Retry.from_int(given.get("retries"), default=pool.retries)
    try:
        retries = retries.increment(given["method"], given["url"], response=answer, _pool=pool)
    except urllib3.exceptions.MaxRetryError:
        if retries.raise_on_redirect:
            raise
        return answer
    answer.drain_conn()
    as_get = {"method": "GET", "body": None} if answer.status == 303 else {}
    return pool.urlopen(**given | as_get | {"url": location, "retries": retries})


def _kept_from_pool(attempt: Attempt, urlopen: Any, given: dict[str, Any]) -> http.client.HTTPResponse:
    is_preloaded = given.get("preload_content", True)
    live = urlopen(**given | {"decode_content": False, "release_conn": is_preloaded, "redirect": False})
    head = Head(live.status, live.reason or "", list(live.headers.iteritems()))
    if is_preloaded:
        pieces = iter([live.data or b""])
    elif head.is_chunked or not hasattr(live, "read1"):
        pieces = live.stream(_PIECE_BYTES, decode_content=False)
    else:
        pieces = iter(functools.partial(live.read1, _PIECE_BYTES, decode_content=False), b"")
    return _kept(attempt, head, given["method"], pieces, lambda: (live.close(), live.release_conn()))


def _text(value: object) -> str:
    return value.decode("latin-1") if isinstance(value, bytes) else str(value)


@dataclass
class _Draft:
    """A request that http.client is writing. Nothing leaves until it is whole and the harness has seen it."""

    attempt: Attempt
    method: str
    url: str
    data: bytearray = field(default_factory=bytearray)
    is_whole: bool = False
    recorded: Recorded | None = None

    def finish(self, connection: Any) -> None:
        __tracebackhide__ = True
        sent = Sent(self.method, self.url, *read_request(self.data))
        self.is_whole = True
        try:
            self.recorded = self.attempt.ask(sent)
        except BaseException:
            connection.close()
            raise
        if self.recorded is None:
            with self.attempt.sending():
                connection.send(bytes(self.data))


class _Unopened:
    """The socket of a connection that is opened only if a request has to go out."""

    def close(self, *_: object) -> None: ...

    settimeout = setsockopt = close


def _connect(begin: Begin, original: Any) -> Any:
    @functools.wraps(original)
    def connect(connection: Any) -> None:
        __tracebackhide__ = True
        attempt = begin(_url_on(connection, "/"))
        if attempt is None or attempt.only_passes:
            return original(connection)  # type: ignore[no-any-return]
        connection.sock = _Unopened()

    return connect


def _putrequest(begin: Begin, original: Any) -> Any:
    @functools.wraps(original)
    def putrequest(connection: Any, method: str, url: str, *args: Any, **kwargs: Any) -> None:
        __tracebackhide__ = True
        attempt = begin(address := _url_on(connection, url or "/"))
        original(connection, method, url, *args, **kwargs)
        setattr(connection, _DRAFT, attempt and _Draft(attempt, method, address))

    return putrequest


def _send(original: Any) -> Any:
    @functools.wraps(original)
    def send(connection: Any, data: Any) -> None:
        draft = getattr(connection, _DRAFT, None)
        if draft and not draft.is_whole:
            draft.data += _whole(data)
            return
        if isinstance(connection.sock, _Unopened):
            connection.sock = None
            with direct():
                connection.connect()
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
            return _replayed(draft.attempt, draft.recorded, draft.method)
        with draft.attempt.sending():
            live = original(connection)
            if not draft.attempt.is_kept:
                return live
            head = Head(live.status, live.reason, live.getheaders())
            is_open_ended = head.is_open_ended(draft.method)
            pieces = iter(functools.partial(live.read1, _PIECE_BYTES), b"") if is_open_ended else iter([live.read()])
            return _kept(draft.attempt, head, draft.method, pieces, live.close)

    return getresponse
