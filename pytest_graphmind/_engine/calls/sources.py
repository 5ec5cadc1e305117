"""Where the frames of a stream come from: memory, or the network."""

from __future__ import annotations

import contextlib
import socket
from collections import deque
from collections.abc import Callable
from typing import Any

import anyio

from ..._base.io import IO, loop_scheduler
from ..._wire.frames import Frame, Framing
from ..._wire.response import Response

Item = tuple[Frame, bytes]
_DELTAS_AT_ONCE = 500


class Source:
    """Frames from memory. `ending` makes the error to raise after the last one."""

    def __init__(self, response: Response, ending: Callable[[], BaseException] | None = None) -> None:
        self._frames = deque(response.frames or ())
        self._encode = response.framing.encode
        self._ending = ending

    async def next(self) -> Item | None:
        __tracebackhide__ = True
        if self._frames:
            frame = self._frames.popleft()
            return frame, self._encode(frame)
        if self._ending:
            raise self._ending()
        return None

    def deltas(self) -> list[tuple[dict[str, Any], bytes]]:
        """The deltas that come next, as far as they take no waiting."""
        frames, encode, found = self._frames, self._encode, []
        for _ in range(min(len(frames), _DELTAS_AT_ONCE)):
            if type(frame := frames[0]) is not dict or frame.get("type") != "content_block_delta":
                break
            found.append((frame, encode(frames.popleft())))
        return found

    async def close(self) -> None:
        pass

    def interrupt(self) -> None:
        """Ends a read that is under way. Any thread may call this."""


class LiveSource(Source):
    """Frames from the network, passed on as they arrive. Those passed on are added to `recorded`."""

    def __init__(self, io: IO, http_response: Any, framing: type[Framing], recorded: Response | None) -> None:
        super().__init__(Response(http_response.status_code, {}))
        self._io, self._http_response, self._recorded = io, http_response, recorded
        self._chunks = http_response.aiter_bytes() if io.is_async else http_response.iter_bytes()
        self._framing = framing()
        self._ready: deque[Item] = deque()
        self._done = self._interrupted = False
        self._cancel_read: Callable[[], object] | None = None
        self._note("abandoned")

    def _note(self, ended: Any) -> None:
        if self._recorded:
            self._recorded.ended = ended

    async def next(self) -> Item | None:
        __tracebackhide__ = True
        while not self._ready and not self._done:
            try:
                chunk = await self._read()
            except Exception:
                if not self._interrupted and self._recorded and self._recorded.ended:
                    self._note("cut")
                raise
            self._done = chunk is None
            self._ready.extend(self._framing.finish() if chunk is None else self._framing.feed(chunk))
        if not self._ready:
            if not self._interrupted:
                self._note(None)
            return None
        frame, data = self._ready.popleft()
        if self._recorded and self._recorded.frames is not None:
            self._recorded.frames.append(frame)
            if isinstance(frame, dict) and frame.get("type") in ("message_stop", "error"):
                self._note(None)
        return frame, data

    async def _read(self) -> bytes | None:
        __tracebackhide__ = True
        if not self._io.is_async:
            return next(self._chunks, None)
        schedule = loop_scheduler()
        with anyio.CancelScope() as scope:
            self._cancel_read = lambda: schedule(scope.cancel)
            if not self._interrupted:
                return await anext(self._chunks, None)
        return None

    async def close(self) -> None:
        self._done = True
        if not self._io.is_async:
            self._http_response.close()
            return
        with anyio.CancelScope(shield=True):
            await self._http_response.aclose()
            with contextlib.suppress(RuntimeError):  # Another task is still reading.
                await self._chunks.aclose()

    def interrupt(self) -> None:
        self._interrupted = True
        response = self._http_response
        with contextlib.suppress(OSError, RuntimeError):
            if self._cancel_read:
                self._cancel_read()
            network = response.extensions.get("network_stream")
            # Only a shutdown wakes a blocked thread. With HTTP/2, other runs may share the socket.
            if network and not response.is_closed and response.http_version == "HTTP/1.1":
                network.get_extra_info("socket").shutdown(socket.SHUT_RDWR)
