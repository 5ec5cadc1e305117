"""A streamed reply on its way to the caller, one event at a time, past its after and error gates."""

from __future__ import annotations

import threading
from collections import deque
from collections.abc import Iterable, Iterator
from itertools import chain, groupby
from typing import Protocol, cast

from ..._base.clock import monotonic
from ..._base.io import IO, call_later
from ..._base.json_values import JsonObject
from ..._wire.dialects import dialect_of
from ..._wire.frames import Frame
from ..._wire.meaning import ToolRequest
from ..session import Session
from ..state.failures import observer
from ..state.steps import StepCall
from .sources import FrameSource, Item, RowReader


class Relay:
    """Passes on a stream that is not a model step."""

    def __init__(self, source: FrameSource) -> None:
        self.source = source

    async def pull(self) -> Iterable[bytes] | None:
        """The events that can follow without a wait or a gate, or None at the end. Take all before the next pull."""
        __tracebackhide__ = True
        return [data for _, data, _ in await self.source.next()] or None

    async def close(self) -> None:
        await self.source.close()


class StreamOwner(Protocol):
    """The model call that opened the stream."""

    async def recover(self, error: Exception, committed: bool) -> FrameSource | None: ...

    def stream_error(self, event: Frame) -> Exception: ...

    def take_reply(self, body: JsonObject, complete: bool) -> None: ...


def _with_rows_joined(events: list[Frame | RowReader]) -> Iterator[Frame]:
    for event, equal in groupby(events):
        if isinstance(event, RowReader):
            yield event.joined(len([*equal]))
        else:
            yield from cast(Iterable[Frame], equal)


class StepRelay(Relay):
    def __init__(self, source: FrameSource, session: Session, step: StepCall, io: IO, owner: StreamOwner) -> None:
        super().__init__(source)
        self._session, self._step, self._io, self._owner = session, step, io, owner
        self.failures = session.failures
        self._reader = dialect_of(step.request).stream_reader()
        self._ready: deque[Item] = deque()
        self._delivered = 0
        self._counted = False
        # The numbers of events after which a hold waits.
        self._stops = session.gates.stream_stops()
        self._timer: threading.Timer | None = None
        # Events that have gone out but are not yet read, and when their batch of tokens is due.
        self._unread: list[Frame | RowReader] = []
        self._due: float | None = None
        step.run.on_abort[self._on_abort] = session.runs.open_streams[self.leave] = None

    async def pull(self) -> Iterable[bytes] | None:
        __tracebackhide__ = True
        run, ready = self._step.run, self._ready
        try:
            while True:
                self.failures.check_alive(run)
                if self._delivered in self._stops:
                    await self._pass_stream_gate()
                if not ready:
                    self._flush_on_time()
                    try:
                        ready.extend(await self.source.next())
                    except Exception as error:
                        if not run.aborted.is_set() and not await self._recovers_from(error):
                            raise
                        continue
                    self.failures.check_alive(run)
                frame, _, kind = ready[0] if ready else ("", b"", "end")
                if isinstance(frame, RowReader):
                    return self._pass_on()
                if kind == "other":
                    self._check_wrapped(frame)
                elif kind == "end":
                    self._check_wrapped(frame)
                    self._unread.append(frame)  # It may hold the usage, which the gate should know.
                    self._catch_up()
                    await self._pass_after_gate(complete=bool(ready) or self._reader.is_whole)
                elif kind == "error" and not self._step.status:
                    if await self._recovers_from(error_of_event := self._owner.stream_error(frame)):
                        continue
                    self._end(error_of_event)
                return self._pass_on() if ready else None
        except BaseException as error:
            self._end(error)
            await self.source.close()
            raise

    def _pass_on(self) -> Iterator[bytes]:
        """Events go out one by one, so that an abort can come between any two."""
        ready, unread, stops, aborted = self._ready, self._unread, self._stops, self._step.run.aborted.is_set
        while True:
            frame, data, kind = ready.popleft()
            unread.append(frame)
            self._delivered += 1
            if kind != "delta":
                self._catch_up()
            elif monotonic() >= (self._due or self._start_batch()):
                self._flush()
            yield data
            if not ready or ready[0][2] != "delta" or self._delivered in stops or aborted():
                return

    def _start_batch(self) -> float:
        interval = self._session.options.debugger.token_flush_interval
        self._due = due = monotonic() + interval if interval else 0.0
        return due

    def _check_wrapped(self, frame: Frame) -> None:
        __tracebackhide__ = True
        for request in dialect_of(self._step.request).opened_tool_requests(frame):
            self._session.playback.check_wrapped(self._step, request)

    def _flush_on_time(self) -> None:
        """The next event may be long in coming, and the tokens so far should not wait for it."""
        if self._due and self.source.is_live and not (self._timer and self._timer.is_alive()):
            self._timer = call_later(max(0, self._due - monotonic()), self._flush)

    async def _pass_stream_gate(self) -> None:
        __tracebackhide__ = True
        self._stops.remove(self._delivered)
        self._flush()
        await self._session.gates.in_stream(self._step, self._io, self._delivered, self._reader.body())

    @observer
    def _catch_up(self) -> None:
        """Reading deltas in bulk is several times faster than between the SDK's turns at each."""
        with self._session.lock:
            unread = self._unread[:]
            del self._unread[: len(unread)]  # The reader's thread may be adding more.
            for news in chain.from_iterable(map(self._reader.feed, _with_rows_joined(unread))):
                if isinstance(news, ToolRequest):
                    self._session.journal.announce(self._step, news, self._reader.reply_id)
                else:
                    self._step.tokens.append(news)

    def _flush(self) -> None:
        self._catch_up()
        self._session.journal.flush_tokens(self._step)
        self._due = None

    async def _pass_after_gate(self, complete: bool) -> None:
        __tracebackhide__ = True
        if not self._step.status:
            self._count(complete)
            await self._session.gates.after_stream(self._step, self._io)
            self.leave()

    async def _recovers_from(self, error: Exception) -> bool:
        """Passes the error gate. If nothing has been delivered yet, another stream can take this one's place."""
        __tracebackhide__ = True
        self._flush()
        if (other := await self._owner.recover(error, self._delivered > 0)) is None:
            return False
        await self.source.close()
        self.source = other
        self._ready.clear()
        return True

    def _count(self, complete: bool) -> None:
        with self._session.lock:
            if (self._delivered or complete) and not self._counted:
                self._counted = True
                self._catch_up()
                self._owner.take_reply(self._reader.body(), complete)

    def _end(self, error: BaseException | None) -> None:
        session, step = self._session, self._step
        with session.lock:
            self._count(complete=False)
            if self._timer:
                self._timer.cancel()
            step.run.on_abort.pop(self._on_abort, None)
            session.runs.open_streams.pop(self.leave, None)
            if error is None:
                session.journal.finish(step, "ok")
            else:
                session.journal.end_with(step, error, keep_output=True)

    def _on_abort(self) -> None:
        self.source.interrupt()
        self._end(self._step.run.abort_error())

    def leave(self) -> None:
        """The stream is over, or its reader has lost interest."""
        self._end(None)
        if not self.source.is_live:
            self.source.interrupt()

    async def close(self) -> None:
        self.leave()
        await self.source.close()
