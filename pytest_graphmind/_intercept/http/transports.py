"""httpx, httpx2 and aiohttp, through vcrpy's stubs.

Only transports that reach the network are patched, so mock, ASGI and WSGI ones keep working.
"""

from __future__ import annotations

import contextlib
import functools
import importlib
from collections.abc import Iterator, Mapping
from dataclasses import replace
from importlib.util import find_spec
from typing import Any
from urllib.parse import urlencode

from vcr.stubs import httpx_stubs

from ..direct import direct
from ..owners import Patch
from .file import from_vcr, to_vcr
from .messages import FORM, Attempt, Begin, Received, Sent, as_bytes


def targets(begin: Begin) -> Iterator[Patch]:
    for httpx in map(importlib.import_module, filter(find_spec, ("httpx", "httpx2"))):
        yield httpx.HTTPTransport, "handle_request", functools.partial(_handle_request, begin, httpx)
        yield httpx.AsyncHTTPTransport, "handle_async_request", functools.partial(_handle_async_request, begin, httpx)
    if find_spec("aiohttp"):
        yield importlib.import_module("aiohttp").ClientSession, "_request", functools.partial(_aiohttp_request, begin)


class _NotKept(Exception):
    """Leaves the stub before it sends, so that a response that nobody stores stays a stream."""


class _Cassette:
    """What vcrpy's stubs take for a cassette. It lasts for one request.

    That is no public interface, so `pyproject.toml` admits only the major versions that CI runs.
    """

    write_protected = False

    def __init__(self, attempt: Attempt) -> None:
        self._attempt = attempt
        self.recorded: Received | None = None
        self.live: Received | None = None
        self._is_sending = False

    def __call__(self) -> _Cassette:
        """vcrpy 10 takes a function that gives the cassette."""
        return self

    def _try_play_response(self, request: Any) -> dict[str, Any] | None:
        """vcrpy 10 asks and plays in one step."""
        __tracebackhide__ = True
        return self.play_response(request) if self.can_play_response_for(request) else None

    def can_play_response_for(self, request: Any) -> bool:
        __tracebackhide__ = True
        self.recorded = self._attempt.ask(self.read(request))
        return self.recorded is not None

    def read(self, request: Any) -> Sent:
        return Sent(request.method, request.uri, list(request.headers.items()), request.body)

    def play_response(self, request: Any) -> dict[str, Any]:
        assert self.recorded
        return to_vcr(self.recorded)

    def filter_request(self, request: Any) -> bool:
        return self._attempt.is_kept

    def append(self, request: Any, response: dict[str, Any]) -> None:
        """aiohttp follows redirects by itself. The last response then answers the first request."""
        self.live = from_vcr(response)

    @contextlib.contextmanager
    def sending(self) -> Iterator[None]:
        self._is_sending = True
        with direct():
            yield

    @contextlib.contextmanager
    def playing(self) -> Iterator[None]:
        __tracebackhide__ = True
        try:
            yield
        except Exception as error:
            if self._is_sending and not self.live:
                self._attempt.lost(error)
            raise
        finally:
            if self.live:
                self._attempt.keep(self.live)


def _handle_request(begin: Begin, httpx: Any, original: Any) -> Any:
    @functools.wraps(original)
    def handle_request(transport: Any, request: Any) -> Any:
        __tracebackhide__ = True
        if attempt := begin():
            cassette = _Cassette(attempt)

            def send(*arguments: Any) -> Any:
                if not attempt.is_kept:
                    raise _NotKept
                with cassette.sending():
                    return original(*arguments)

            with contextlib.suppress(_NotKept), cassette.playing():
                return httpx_stubs.vcr_handle_request(cassette, send, httpx)(transport, request)
            with direct():
                return original(transport, request)
        return original(transport, request)

    return handle_request


def _handle_async_request(begin: Begin, httpx: Any, original: Any) -> Any:
    @functools.wraps(original)
    async def handle_async_request(transport: Any, request: Any) -> Any:
        __tracebackhide__ = True
        if attempt := begin():
            cassette = _Cassette(attempt)

            async def send(*arguments: Any) -> Any:
                if not attempt.is_kept:
                    raise _NotKept
                with cassette.sending():
                    return await original(*arguments)

            with contextlib.suppress(_NotKept), cassette.playing():
                return await httpx_stubs.vcr_handle_async_request(cassette, send, httpx)(transport, request)
            with direct():
                return await original(transport, request)
        return await original(transport, request)

    return handle_async_request


class _AiohttpCassette(_Cassette):
    """The stub shows the arguments of the call, which aiohttp has yet to turn into a URL and a body."""

    def __init__(self, attempt: Attempt, session: Any, options: dict[str, Any]) -> None:
        super().__init__(attempt)
        self._session, self._options = session, options

    def read(self, request: Any) -> Sent:
        __tracebackhide__ = True
        sent = replace(super().read(request), url=str(self._session._build_url(request.uri)))
        data: Any = request.body
        if self._options.get("json") is not None:
            return replace(sent, body=as_bytes(self._session._json_serialize(self._options["json"])))
        if data is None or isinstance(data, bytes | bytearray):
            return replace(sent, body=bytes(data or b""))
        if hasattr(data, "getvalue"):
            return replace(sent, body=data.getvalue())
        with contextlib.suppress(TypeError, ValueError):
            fields = list(data.items() if isinstance(data, Mapping) else data)
            if all(isinstance(value, str | bytes | int | float) for _, value in fields):
                return replace(sent, headers=[("content-type", FORM), *sent.headers], body=urlencode(fields).encode())
        cause = f"aiohttp has yet to encode its {type(data).__name__}; pass bytes or a dict, or serve the tool"
        self._attempt.cannot_read(sent, cause)
        return replace(sent, body=b"")

    def find_requests_with_most_matches(self, request: Any) -> list[tuple[Any]]:
        """The stub follows a redirect that was stored hop by hop. The next hop must match like any request."""
        self._options = {**self._options, "json": None}
        return [(request,)]

    def append(self, request: Any, response: dict[str, Any]) -> None:
        if self._options.get("auto_decompress", self._session.auto_decompress):
            headers = {name: value for name, value in response["headers"].items() if name.lower() != "content-encoding"}
            response = {**response, "headers": headers}
        super().append(request, {**response, "body": response["body"] or None})


def _aiohttp_request(begin: Begin, original: Any) -> Any:
    from vcr.stubs import aiohttp_stubs

    @functools.wraps(original)
    async def request(session: Any, method: str, str_or_url: Any, **options: Any) -> Any:
        __tracebackhide__ = True
        attempt = begin()
        if attempt is None:
            return await original(session, method, str_or_url, **options)
        cassette = _AiohttpCassette(attempt, session, options)

        async def send(*arguments: Any, **keywords: Any) -> Any:
            with cassette.sending():
                return await original(*arguments, **keywords)

        with cassette.playing():
            return await aiohttp_stubs.vcr_request(cassette, send)(session, method, str_or_url, **options)

    return request
