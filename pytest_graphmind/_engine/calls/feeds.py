"""A feed is a stream about a subject that the run writes to meanwhile, so those writes cause some of its events.

A comment among the recorded events says how many writes had gone out by then, and a replay waits there for as many.
"""

from __future__ import annotations

import math
import re
from collections import deque
from collections.abc import Awaitable, Callable
from typing import cast

import anyio

from ..._base.io import IO, Signal
from ..._wire.frames import Frame
from ..._wire.response import Response
from ..session import Session
from .sources import FrameSource, Item
from .upstream import Upstream

_MARK = ": after write {}\n\n"
_MARKED = re.compile(_MARK.format(r"(\d{1,9})"))
# A wait ends after this many seconds in which nothing has happened, and at the latest after so many rounds of them.
_PATIENCE = 5.0
_ROUNDS = 70


class LiveFeed(FrameSource):
    is_live = True

    def __init__(self, source: FrameSource, recorded: Response, session: Session, subject: str) -> None:
        self._source, self._frames = source, cast(list[Frame], recorded.events)
        self._counts, self._subject = session.journal.writes.counts, subject
        self._marked = self._counts[subject]

    async def next(self) -> list[Item]:
        __tracebackhide__ = True
        place = len(self._frames)
        try:
            return await self._source.next()
        finally:
            if (count := self._counts[self._subject]) > self._marked:
                self._frames.insert(place, _MARK.format(count))
                self._marked = count

    async def close(self) -> None:
        await self._source.close()

    def interrupt(self) -> None:
        self._source.interrupt()


class StoredFeed(FrameSource):
    """With `is_abandoned`, `source` simply ends, and the reader is expected to leave there."""

    def __init__(
        self,
        source: FrameSource,
        is_abandoned: bool,
        session: Session,
        upstream: Upstream,
        io: IO,
        subject: str,
        call: int,
    ) -> None:
        self._source, self._is_abandoned, self._subject, self._call = source, is_abandoned, subject, call
        self._session, self._upstream, self._io = session, upstream, io
        self._ready: deque[Item] = deque()
        self._left = Signal()

    async def next(self) -> list[Item]:
        __tracebackhide__ = True
        while not self._left.is_set:
            if not self._ready:
                self._ready.extend(await self._source.next())
            if not self._ready:
                if self._is_abandoned:
                    await self._let_the_reader_leave()
                break
            frame = self._ready[0][0]
            if not (mark := isinstance(frame, str) and _MARKED.fullmatch(frame)):
                return [self._ready.popleft()]
            await self._await_write(int(mark[1]))
            self._ready.popleft()
        return []

    def interrupt(self) -> None:
        self._left.set()
        self._source.interrupt()

    async def _await_write(self, number: int) -> None:
        __tracebackhide__ = True
        session = self._session
        written = session.journal.writes.signal_at(self._subject, number)
        self._left.subscribe(written.set)
        if not await self._patiently(lambda: self._io.wait(written, _PATIENCE)):
            misses = session.playback.misses
            raise session.failures.latch_miss(lambda: misses.unwritten(self._call, self._subject, number))

    async def _let_the_reader_leave(self) -> None:
        __tracebackhide__ = True
        session, io = self._session, self._io
        if not await self._patiently(
            lambda: self._upstream.wait_for_the_reader_to_leave(io, self._left, _PATIENCE),
            # A feed has no last event, so its reader may well leave by a timer of its own.
            lambda: io.is_async and anyio.current_effective_deadline() < math.inf,
        ):
            raise session.failures.latch_miss(lambda: session.playback.misses.past_abandoned_stream(self._call))

    async def _patiently(self, wait: Callable[[], Awaitable[bool]], has_reason: Callable[[], bool] = bool) -> bool:
        """Waits again for as long as tools are at work, since what is awaited may follow from them."""
        __tracebackhide__ = True
        journal = self._session.journal
        for _ in range(_ROUNDS):
            started, was_busy = journal.call_count, self._is_a_tool_running()
            if await wait():
                return True
            self._session.failures.check_open()
            if not (was_busy or journal.call_count > started or has_reason()):
                break
        return False

    def _is_a_tool_running(self) -> bool:
        """Other than one that is reading this feed."""
        running = {call for call in list(self._session.journal.calls) if call.kind == "tool" and not call.status}
        reader = self._session.runs.scope()[1]
        while reader:
            running.discard(reader)
            reader = reader.within
        return bool(running)
