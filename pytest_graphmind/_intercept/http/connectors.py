"""aiohttp, which is given a connection that ends in memory.

vcrpy's stub stands in for the whole session, so it sees no encoded body, and imitates redirects, cookies and decoding.
Here aiohttp does all of that itself.
"""

from __future__ import annotations

import asyncio
import contextlib
import functools
import http.client
import importlib
from collections.abc import Awaitable, Callable, Iterator
from importlib.util import find_spec
from typing import Any

from ..._base.io import ASYNC
from ..._cassettes.plain import Sent
from ..owners import Patch
from .attempt import Attempt, Begin, Head
from .connections import read_request


def targets(begin: Begin) -> Iterator[Patch]:
    if find_spec("aiohttp"):
        aiohttp = importlib.import_module("aiohttp")
        yield aiohttp.BaseConnector, "connect", functools.partial(_connect, begin, aiohttp)


def _connect(begin: Begin, aiohttp: Any, original: Any) -> Any:
    @functools.wraps(original)
    async def connect(connector: Any, request: Any, *args: Any, **kwargs: Any) -> Any:
        __tracebackhide__ = True
        really = functools.partial(original, connector, request, *args, **kwargs)
        if (attempt := begin(str(request.url))) is None:
            return await really()
        if "upgrade" in request.headers and not attempt.ask(
            Sent(request.method, str(request.url), [*request.headers.items()], b"")
        ):
            with attempt.sending():
                return await really()
        loop = asyncio.get_running_loop()
        protocol = aiohttp.client_proto.ResponseHandler(loop)
        protocol.connection_made(_FarEnd(attempt, request, protocol, really))
        protocol.force_close()
        return aiohttp.connector.Connection(connector, request.connection_key, protocol, loop)

    return connect


class _FarEnd(asyncio.Transport):
    def __init__(self, attempt: Attempt, request: Any, protocol: Any, connect: Callable[[], Awaitable[Any]]) -> None:
        super().__init__()
        self._attempt, self._request, self._protocol, self._connect = attempt, request, protocol, connect
        self._written, self._has_grown, self._is_closed = bytearray(), asyncio.Event(), False
        self._task = asyncio.create_task(self._serve())

    def write(self, data: Any) -> None:
        self._written += data
        self._has_grown.set()

    def is_closing(self) -> bool:
        return self._is_closed

    def close(self) -> None:
        self._is_closed = True
        if self._task is not asyncio.current_task(self._task.get_loop()):
            self._task.cancel()

    abort = close

    def pause_reading(self) -> None:
        """The body is in memory anyway."""

    resume_reading = pause_reading

    async def _serve(self) -> None:
        __tracebackhide__ = True
        self._has_answered = False
        try:
            recorded = self._attempt.ask(await self._whole_request())
            if recorded is None:
                await self._forward()
            else:
                self._feed(recorded.head.encode() + (recorded.body and recorded.head.framed(recorded.body)))
                if recorded.ended:
                    await self._stop_short(recorded.ended)
                elif not recorded.head.has_no_body(self._request.method):
                    self._feed(recorded.head.framed(b""))
        except Exception as error:
            if not self._has_answered:
                return self._protocol.set_exception(error)  # type: ignore[no-any-return]
        if not self._is_closed:
            self._protocol.connection_lost(None)

    async def _stop_short(self, ended: str) -> None:
        await asyncio.sleep(0)  # What did arrive is read first.
        if ended != "cut":
            await self._attempt.outwait(ASYNC)

    def _feed(self, data: bytes) -> None:
        self._has_answered = True
        if data and not self._is_closed:
            self._protocol.data_received(data)

    async def _whole_request(self) -> Sent:
        request = self._request
        is_waiting = request.headers.get("expect", "").lower() == "100-continue"
        while True:
            await self._has_grown.wait()
            self._has_grown.clear()
            with contextlib.suppress(http.client.IncompleteRead):
                return Sent(request.method, str(request.url), *read_request(self._written))
            if is_waiting:
                is_waiting = False
                self._protocol.data_received(b"HTTP/1.1 100 Continue\r\n\r\n")

    async def _forward(self) -> None:
        __tracebackhide__ = True
        attempt, method = self._attempt, self._request.method
        with contextlib.ExitStack() as stack:
            with attempt.sending():
                head, body = await self._send(stack.enter_context(contextlib.closing(await self._connect())))
                if attempt.is_kept and not head.is_open_ended(method):
                    return self._feed(head.encode() + attempt.keep_whole(head, await body.read()))
            with attempt.keep(head)(self.is_closing) as keep:
                self._feed(head.encode())
                async for piece in body.iter_any():
                    self._feed(head.framed(keep(piece)))
            self._feed(b"" if head.has_no_body(method) else head.framed(b""))

    async def _send(self, connection: Any) -> tuple[Head, Any]:
        first, _, rest = bytes(self._written).partition(b"\r\n")
        # aiohttp adds a proxy's login only while it connects.
        if (login := self._request.headers.get("proxy-authorization")) and login.encode() not in rest:
            first += f"\r\nProxy-Authorization: {login}".encode()
        is_head = self._request.method == "HEAD"
        connection.protocol.set_response_params(skip_payload=is_head, read_until_eof=True, auto_decompress=False)
        connection.transport.write(first + b"\r\n" + rest)
        while (answer := await connection.protocol.read())[0].code < 200:
            pass
        message, body = answer
        headers = [(name.decode("latin-1"), value.decode("latin-1")) for name, value in message.raw_headers]
        return Head(message.code, message.reason, headers), body
