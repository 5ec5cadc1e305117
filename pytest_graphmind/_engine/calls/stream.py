"""A streamed reply on its way to the SDK, one event at a time, past its after and error gates."""

from __future__ import annotations

import time
from collections import deque
from collections.abc import Iterator
from typing import Any, Protocol

from ..._base.io import IO
from ..._wire.anthropic.events import Json, MessageBuilder
from ..._wire.frames import EXCEPTION_TYPE
from ...errors import AbortError, GraphMindError
from ..gates.machine import Decision
from .sources import Source
from .step import StepCall


class Owner(Protocol):
    """The transaction that opened the stream."""

    async def replace_stream(self, decision: Decision) -> Source: ...

    def status_error(self, event: Json) -> Exception: ...

    def take_reply(self, message: Json, complete: bool) -> None: ...


class Relay:
    """Passes on a stream that is not a model step."""

    def __init__(self, source: Source) -> None:
        self.source = source

    async def pull(self) -> bytes | None:
        __tracebackhide__ = True
        item = await self.source.next()
        return item and item[1]

    def burst(self) -> Iterator[bytes]:
        """What can follow a `pull` without passing a gate or waiting, at a fraction of its cost."""
        return iter(())

    async def close(self) -> None:
        await self.source.close()


class StepRelay(Relay):
    def __init__(self, source: Source, call: StepCall, io: IO, owner: Owner) -> None:
        super().__init__(source)
        self._call, self._io, self._owner = call, io, owner
        self._builder = MessageBuilder()
        self._reply_id: Any = None
        self._delivered = self._counted = False
        # Deltas that have gone out but are not yet in the builder or the events, and when their batch is due.
        self._unread: deque[Json] = deque()
        self._due: float | None = None
        self._aborted = call.run.aborted.is_set
        with call.session.lock:
            call.run.on_abort[self._on_abort] = None
            call.session.open_streams[self.leave] = None

    async def pull(self) -> bytes | None:
        __tracebackhide__ = True
        call = self._call
        try:
            while True:
                if self._aborted():
                    call.session.check_alive(call.run)
                try:
                    item = await self.source.next()
                except Exception as error:
                    if not self._aborted() and not await self._recovers_from(error):
                        raise
                    continue
                if self._aborted():
                    continue
                if item is None:
                    await self._pass_after_gate(complete=False)
                    return None
                frame, data = item
                if type(frame) is dict:
                    if frame.get("type") == "content_block_delta":
                        self._note_delta(frame)
                    elif not await self._observe(frame):
                        continue
                self._delivered = True
                return data
        except BaseException as error:
            self._end(error)
            await self.source.close()
            raise

    def burst(self) -> Iterator[bytes]:
        aborted, note = self._aborted, self._note_delta
        while deltas := self.source.deltas():
            for frame, data in deltas:
                if aborted():
                    return
                note(frame)
                yield data

    def _note_delta(self, frame: Json) -> None:
        self._unread.append(frame)
        now = time.perf_counter()
        if self._due is None:
            self._due = now + self._call.session.options.token_flush_interval
        if now >= self._due:
            self._flush()

    def _catch_up(self) -> None:
        """Reading deltas in bulk is several times faster than between the SDK's turns at each."""
        with self._call.session.lock:
            frames = [self._unread.popleft() for _ in range(len(self._unread))]
            self._call.add_deltas(list(filter(None, map(self._builder.feed, frames))))

    def _flush(self) -> None:
        self._catch_up()
        self._call.flush()
        self._due = None

    async def _observe(self, event: Json) -> bool:
        """Returns whether to deliver the event."""
        __tracebackhide__ = True
        self._catch_up()
        kind = event.get("type")
        if kind == "error" or EXCEPTION_TYPE in event:
            error = self._owner.status_error(event)
            if await self._recovers_from(error):
                return False
            self._end(error)
        elif kind == "message_stop":
            await self._pass_after_gate(complete=True)
        else:
            self._builder.feed(event)
            if kind == "message_start":
                self._reply_id = self._builder.message().get("id")
            elif kind == "content_block_stop" and isinstance(index := event.get("index"), int):
                self._call.announce(index, self._builder.block(index), self._reply_id)
        return True

    async def _pass_after_gate(self, complete: bool) -> None:
        __tracebackhide__ = True
        call = self._call
        if not call.status:
            self._count(complete)
            if not call.injected:
                await call.gate(self._io, "after", call.output, committed=True)
            self.leave()

    async def _recovers_from(self, error: Exception) -> bool:
        """Passes the error gate. If nothing has been delivered yet, another stream can take this one's place."""
        __tracebackhide__ = True
        call = self._call
        if call.status or isinstance(error, GraphMindError):
            return False
        self._flush()
        call.report_error(error)
        decision = await call.gate(self._io, "error", committed=self._delivered)
        if decision.action == "continue":
            return False
        await self.source.close()
        try:
            self.source = await self._owner.replace_stream(decision)
        except Exception as again:
            if not await self._recovers_from(again):
                raise
        return True

    def _count(self, complete: bool) -> None:
        with self._call.session.lock:
            if self._delivered and not self._counted:
                self._counted = True
                self._catch_up()
                self._owner.take_reply(self._builder.message(), complete)

    def _forget(self) -> None:
        self._count(complete=False)
        self._call.run.on_abort.pop(self._on_abort, None)
        self._call.session.open_streams.pop(self.leave, None)

    def _end(self, error: BaseException) -> None:
        with self._call.session.lock:
            self._forget()
            self._call.end_with(error, keep_output=True)

    def _on_abort(self) -> None:
        run = self._call.run
        self.source.interrupt()
        self._end(AbortError(f"{run.title} was aborted {run.abort_reason}"))

    def leave(self) -> None:
        """The stream is over, or its reader has lost interest."""
        with self._call.session.lock:
            self._forget()
            self._call.finish("ok")

    async def close(self) -> None:
        self.leave()
        await self.source.close()
