"""Where the events of a stream come from: memory, or the network."""

from __future__ import annotations

from collections import deque
from collections.abc import Callable
from itertools import islice

from ..._wire.dialect import Dialect
from ..._wire.frames import Frame
from ..._wire.meaning import EventKind
from ..._wire.response import Response
from .upstream import LiveResponse

# An event, its bytes, and its kind.
Item = tuple[Frame, bytes, EventKind]
_AT_ONCE = 500


class FrameSource:
    """Events from memory. `ending` makes the error to raise after the last one."""

    def __init__(self, response: Response, dialect: Dialect, ending: Callable[[], BaseException] | None = None) -> None:
        self._frames = iter(response.frames or ())
        self._encode, self._kind = response.framing.encode, dialect.event_kind
        self._ending = ending

    async def next(self) -> list[Item]:
        """Some more events, or none at the end."""
        __tracebackhide__ = True
        items = [(frame, self._encode(frame), self._kind(frame)) for frame in islice(self._frames, _AT_ONCE)]
        if self._ending and not items:
            raise self._ending()
        return items

    async def close(self) -> None:
        pass

    def interrupt(self) -> None:
        """Ends a read that is under way. Any thread may call this."""


class LiveSource(FrameSource):
    """Events from the network, one at a time. Those that it passes on are added to `recorded`."""

    def __init__(self, live: LiveResponse, dialect: Dialect, recorded: Response, keeps: bool) -> None:
        super().__init__(recorded, dialect)
        self._live, self._recorded, self._keeps = live, recorded, keeps
        self._framing = recorded.framing()
        self._ready: deque[tuple[Frame, bytes]] = deque()
        self._done = self._interrupted = False
        self._passed: list[Frame] = []
        recorded.frames, recorded.ended = self._passed, "abandoned"

    async def next(self) -> list[Item]:
        __tracebackhide__ = True
        recorded = self._recorded
        while not self._ready and not self._done:
            try:
                chunk = await self._live.read()
            except Exception:
                if recorded.ended and not self._interrupted:
                    recorded.ended = "cut"
                raise
            self._done = chunk is None
            self._ready.extend(self._framing.finish() if chunk is None else self._framing.feed(chunk))
        if not self._ready:
            recorded.ended = recorded.ended if self._interrupted else None
            return []
        frame, data = self._ready.popleft()
        if self._keeps:
            self._passed.append(frame)
        if (kind := self._kind(frame)) in ("end", "error"):
            recorded.ended = None
        return [(frame, data, kind)]

    async def close(self) -> None:
        self._done = True
        await self._live.close()

    def interrupt(self) -> None:
        self._interrupted = True
        self._live.interrupt()
