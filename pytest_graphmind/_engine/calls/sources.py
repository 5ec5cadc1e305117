"""Where the events of a stream come from: memory, or the network."""

from __future__ import annotations

from collections import deque
from collections.abc import Callable, Iterable
from itertools import chain, islice, repeat

from ..._base.io import IO, Signal
from ..._wire.dialect import Dialect
from ..._wire.frames import Frame, Row
from ..._wire.meaning import EventKind
from ..._wire.response import Response
from .upstream import LiveResponse, Upstream


class RowReader:
    """Stands for each event of a row, so that those which have gone out can be read as one."""

    def __init__(self, row: Row) -> None:
        self._event, self._texts = row.event, iter(row.texts)

    def joined(self, count: int) -> Frame:
        return self._event("".join(islice(self._texts, count)))


# An event, its bytes, and its kind.
Item = tuple[Frame | RowReader, bytes, EventKind]
_AT_ONCE = 500
# How long a reader has to leave a stream at the point where it left while recording.
_LEAVING_SECONDS = 5.0


class FrameSource:
    """The events of one stream."""

    is_live = False

    async def next(self) -> list[Item]:
        """Some more events, or none at the end."""
        raise NotImplementedError

    async def close(self) -> None:
        self.interrupt()

    def interrupt(self) -> None:
        """Ends a read that is under way. Any thread may call this."""


class StoredSource(FrameSource):
    """Events from memory, which end as they did on the network. `past_the_end` is for a reader that stays."""

    def __init__(
        self, response: Response, dialect: Dialect, io: IO, upstream: Upstream, past_the_end: Callable[[], Exception]
    ) -> None:
        framing = response.framing

        def items(event: Frame | Row) -> Iterable[Item]:
            if isinstance(event, Row):
                return zip(repeat(RowReader(event)), framing.encode_row(event), repeat("delta"))
            return ((event, framing.encode(event), dialect.event_kind(event)),)

        self._items, self._ended = chain.from_iterable(map(items, response.events or ())), response.ended
        self._io, self._upstream, self._past_the_end = io, upstream, past_the_end
        self._left = Signal()

    async def next(self) -> list[Item]:
        __tracebackhide__ = True
        # Live, other tasks run between any two events. Otherwise their races and cancellations would not show.
        await self._io.let_others_run()
        if (items := [*islice(self._items, 1 if self._io.is_async else _AT_ONCE)]) or self._ended is None:
            return items
        if self._ended != "abandoned":
            raise self._upstream.failure(self._ended)
        if not await self._upstream.wait_for_the_reader_to_leave(self._io, self._left, _LEAVING_SECONDS):
            raise self._past_the_end()
        return []

    def interrupt(self) -> None:
        self._left.set()


class LiveSource(FrameSource):
    """Events from the network, one at a time. Those that it passes on are added to `recorded`."""

    is_live = True

    def __init__(
        self,
        live: LiveResponse,
        dialect: Dialect,
        recorded: Response,
        keeps: bool,
        on_break: Callable[[Exception | None], None],
        on_end: Callable[[], None],
    ) -> None:
        self._live, self._recorded, self._keeps, self._on_break = live, recorded, keeps, on_break
        self._kind = dialect.event_kind
        self._on_end = [on_end]
        self._framing = recorded.framing()
        self._ready: deque[tuple[Frame, bytes]] = deque()
        self._done = self._interrupted = False
        self._passed: list[Frame] = []
        recorded.events, recorded.ended = self._passed, "abandoned"

    async def next(self) -> list[Item]:
        __tracebackhide__ = True
        recorded = self._recorded
        while not self._ready and not self._done:
            try:
                chunk = await self._live.read()
            except Exception as error:
                if recorded.ended and not self._interrupted:
                    recorded.ended = "cut"
                    self._on_break(error)
                self._end()
                raise
            self._done = chunk is None
            self._ready.extend(self._framing.finish() if chunk is None else self._framing.feed(chunk))
        if not self._ready:
            recorded.ended = recorded.ended if self._interrupted else None
            self._end()
            return []
        frame, data = self._ready.popleft()
        if self._keeps:
            self._passed.append(frame)
        if (kind := self._kind(frame)) in ("end", "error"):
            recorded.ended = None
        if kind == "error":
            self._on_break(None)
        if kind in ("end", "error"):
            self._end()
        return [(frame, data, kind)]

    def _end(self) -> None:
        """Tells of it once, and before the reader can act on it."""
        while self._on_end:
            self._on_end.pop()()

    async def close(self) -> None:
        self._done = self._interrupted = True
        self._end()
        await self._live.close()

    def interrupt(self) -> None:
        self._interrupted = True
        self._live.interrupt()
