"""httpx and httpx2, through vcrpy's stubs.

Only transports that reach the network are patched, so mock, ASGI and WSGI ones keep working.
"""

from __future__ import annotations

import contextlib
import functools
import importlib
from collections.abc import AsyncIterator, Iterator
from importlib.util import find_spec
from typing import Any

from vcr.stubs import httpx_stubs

from ..._base.io import ASYNC, SYNC, run_sync
from ..._cassettes.plain import Sent
from ..owners import Patch
from .attempt import Attempt, Begin, Head, Recorded


def targets(begin: Begin) -> Iterator[Patch]:
    for httpx in map(importlib.import_module, filter(find_spec, ("httpx", "httpx2"))):
        yield httpx.HTTPTransport, "handle_request", functools.partial(_handle_request, begin, httpx)
        yield httpx.AsyncHTTPTransport, "handle_async_request", functools.partial(_handle_async_request, begin, httpx)


class _NotRecorded(Exception):
    """Leaves the stub before it sends, because it would wait for the end of a stream."""


class _Cassette:
    """What vcrpy's stubs take for a cassette. It lasts for one request.

    That is no public interface, so `pyproject.toml` admits only the major versions that CI runs.
    """

    recorded: Recorded

    def __init__(self, attempt: Attempt) -> None:
        self._attempt = attempt

    def __call__(self) -> _Cassette:
        """vcrpy 10 takes a function that gives the cassette."""
        return self

    def can_play_response_for(self, request: Any) -> bool:
        return True

    def play_response(self, request: Any) -> dict[str, object]:
        __tracebackhide__ = True
        recorded = self._attempt.ask(Sent(request.method, request.uri, list(request.headers.items()), request.body))
        if recorded is None:
            raise _NotRecorded
        self.recorded = recorded
        reason = recorded.head.reason.encode("ascii", "ignore").decode()
        return {"status": {"code": recorded.head.status, "message": reason}, "headers": {}, "body": {"string": b""}}

    _try_play_response = play_response  # Its name in vcrpy 10.


def _head(response: Any) -> Head:
    headers = [(name.decode("latin-1"), value.decode("latin-1")) for name, value in response.headers.raw]
    return Head(response.status_code, response.reason_phrase, headers)


@functools.cache
def _stream_type(httpx: Any) -> type:
    """httpx insists on its own base classes."""

    class Stream(httpx.SyncByteStream, httpx.AsyncByteStream):  # type: ignore[misc]
        def __init__(self, pieces: Any, live: Any = None) -> None:
            self._pieces, self._live, self.is_closed = pieces(self), live, False

        def __iter__(self) -> Any:
            return self._pieces

        __aiter__ = __iter__

        def close(self) -> None:
            self.is_closed = True
            if self._live:
                self._live.close()

        async def aclose(self) -> None:
            self.is_closed = True
            if self._live:
                await self._live.aclose()

    return Stream


def _replayed(response: Any, recorded: Recorded, httpx: Any, pieces: Any) -> Any:
    """The stub can hold neither the bytes of a header nor a body that stops short."""
    raw = [
        (name.encode("latin-1", "replace"), text.encode("latin-1", "replace")) for name, text in recorded.head.headers
    ]
    response.headers, response.stream = httpx.Headers(raw), _stream_type(httpx)(pieces)
    return response


def _break_off(recorded: Recorded, httpx: Any) -> None:
    if recorded.ended:
        kind = httpx.ReadTimeout if recorded.ended == "timeout" else httpx.RemoteProtocolError
        raise kind("the body stopped short, as it did while recording")


def _handle_request(begin: Begin, httpx: Any, original: Any) -> Any:
    @functools.wraps(original)
    def handle_request(transport: Any, request: Any) -> Any:
        __tracebackhide__ = True
        if (attempt := begin(str(request.url))) is None:
            return original(transport, request)
        cassette = _Cassette(attempt)

        def recorded(stream: Any) -> Iterator[bytes]:
            yield cassette.recorded.body
            if cassette.recorded.ended == "abandoned":
                run_sync(attempt.outwait(SYNC, lambda: stream.is_closed))
            _break_off(cassette.recorded, httpx)

        def arriving(stream: Any) -> Iterator[bytes]:
            with reading(lambda: stream.is_closed) as keep:
                yield from map(keep, live)

        with contextlib.suppress(_NotRecorded):
            response = httpx_stubs.vcr_handle_request(cassette, original, httpx)(transport, request)
            return _replayed(response, cassette.recorded, httpx, recorded)
        with attempt.sending():
            response = original(transport, request)
            if attempt.is_kept:
                head, live = _head(response), response.stream
                if not head.is_open_ended(request.method):
                    with contextlib.closing(live):
                        response.stream = httpx.ByteStream(attempt.keep_whole(head, b"".join(live)))
                else:
                    reading, response.stream = attempt.keep(head), _stream_type(httpx)(arriving, live)
        return response

    return handle_request


def _handle_async_request(begin: Begin, httpx: Any, original: Any) -> Any:
    @functools.wraps(original)
    async def handle_async_request(transport: Any, request: Any) -> Any:
        __tracebackhide__ = True
        if (attempt := begin(str(request.url))) is None:
            return await original(transport, request)
        cassette = _Cassette(attempt)

        async def recorded(stream: Any) -> AsyncIterator[bytes]:
            yield cassette.recorded.body
            if cassette.recorded.ended == "abandoned":
                await attempt.outwait(ASYNC, lambda: stream.is_closed)
            _break_off(cassette.recorded, httpx)

        async def arriving(stream: Any) -> AsyncIterator[bytes]:
            with reading(lambda: stream.is_closed) as keep:
                async for piece in live:
                    yield keep(piece)

        with contextlib.suppress(_NotRecorded):
            response = await httpx_stubs.vcr_handle_async_request(cassette, original, httpx)(transport, request)
            return _replayed(response, cassette.recorded, httpx, recorded)
        with attempt.sending():
            response = await original(transport, request)
            if attempt.is_kept:
                head, live = _head(response), response.stream
                if not head.is_open_ended(request.method):
                    async with contextlib.aclosing(live):
                        body = b"".join([piece async for piece in live])
                    response.stream = httpx.ByteStream(attempt.keep_whole(head, body))
                else:
                    reading, response.stream = attempt.keep(head), _stream_type(httpx)(arriving, live)
        return response

    return handle_async_request
