"""The engine's entry for a model call: a request and a way to send it live go in, and a response comes out."""

from __future__ import annotations

from collections.abc import Awaitable, Callable
from dataclasses import replace
from typing import Generic, TypeVar

from msgspec import Struct

from ..._base.io import IO
from ..._base.json_values import JsonObject
from ..._wire.dialects import dialect_of
from ..._wire.faults import Fault
from ..._wire.frames import Frame
from ..._wire.meaning import ModelReply, Reply
from ..._wire.response import Response
from ...errors import AbortError
from ..playback.playback import Attempt
from ..session import Session
from ..state.records import Source
from ..state.steps import StepAttempt, StepCall
from .feeds import LiveFeed, StoredFeed
from .live import LiveAttempt
from .sources import FrameSource, StoredSource
from .stream import Relay, StepRelay
from .upstream import Failure, Headers, NetworkError, Outgoing, Upstream

T = TypeVar("T")
_ENCODING_HEADERS = ("content-encoding", "content-length", "transfer-encoding")


class Delivery(Struct):
    """A response for the caller. Its body is `stream` if there is one, and otherwise `content`."""

    status: int
    headers: Headers
    content: bytes = b""
    stream: Relay | None = None


class HTTPStatusError(Exception):
    """Takes a response that says that the call failed to the error gate."""


async def answer(session: Session, outgoing: Outgoing, upstream: Upstream, io: IO) -> Delivery | None:
    """A call of one attempt, for an adapter that does not see its caller's retries. See `ModelCall.attempt`."""
    __tracebackhide__ = True
    call: ModelCall[Delivery | None] = ModelCall(session, io)
    deliveries = []

    async def send() -> Delivery | None:
        __tracebackhide__ = True
        try:
            deliveries.append(delivery := await call.attempt(outgoing, upstream))
        except NetworkError as network:
            raise network.error from None
        if delivery and delivery.status >= 400:
            raise HTTPStatusError(f"HTTP {delivery.status}")
        return delivery

    try:
        return await call.run(send)
    except HTTPStatusError:
        return deliveries[-1]


class _Passes(Generic[T]):
    """The work of a model call, as its gates see it: each pass is the adapter's, with all of its retries."""

    def __init__(self) -> None:
        self.call: StepCall | None = None
        self.send: Callable[[], Awaitable[T]] | None = None
        self.gate_ahead = True
        self.injection: object = None
        self.result: T | None = None

    def attempt(self) -> Awaitable[T]:
        self.gate_ahead = True
        return self.substitute(None)

    async def substitute(self, value: object) -> T:
        __tracebackhide__ = True
        assert self.send
        self.injection = value
        result = await self.send()
        if self.call and self.call.streaming:
            self.result = result  # An SDK closes a stream that is dropped, even one that only lends its events.
        return result


class ModelCall(Generic[T]):
    """One logical call, with all the HTTP attempts that are made for it."""

    def __init__(self, session: Session, io: IO) -> None:
        self._session, self._io = session, io
        self._journal, self._playback = session.journal, session.playback
        self._passes: _Passes[T] = _Passes()
        self._relay: Relay | None = None
        self._replacement: FrameSource | None = None
        # What answered the latest attempt.
        self.source: Source | None = None
        # None until the first attempt, and for an endpoint that is not a model step.
        self.step: StepCall | None = None

    async def run(self, send: Callable[[], Awaitable[T]]) -> T:
        """Takes the call through its gates. `send` makes attempts, and is called again after a retry or an inject."""
        __tracebackhide__ = True
        passes = self._passes
        passes.send = send
        try:
            return await self._session.gates.run(passes, self._io)
        finally:
            passes.result = None
            if self._relay is None:
                passes.send = None  # As a cycle, it would keep a copy of the history until the collector came.

    async def attempt(self, outgoing: Outgoing, upstream: Upstream) -> Delivery | None:
        """Answers one HTTP request. It raises NetworkError where the network would fail.

        None comes only from a live harness, for a request that it does not follow. The adapter sends that untouched.
        """
        __tracebackhide__ = True
        self._upstream, self.source = upstream, None
        try:
            return await self._answer(outgoing)
        except (NetworkError, AbortError) as failure:
            if self.step and self.source and isinstance(failure, NetworkError):
                self.step.attempts[-1].error = type(failure.error).__name__
            if self.source == "live":
                self._count_write(-1)  # It is not recorded, so no replay makes it.
            raise
        except Exception as error:
            # Whatever kept a recording from answering must fail the test, even if the agent catches it.
            if not self._session.policy.may_go_live:
                self._session.failures.latch(error)
            raise

    async def _answer(self, outgoing: Outgoing) -> Delivery | None:
        __tracebackhide__ = True
        session, passes = self._session, self._passes
        try:
            self._attempt = attempt = self._read(outgoing)
        except Exception as fault:
            if not session.failures.forgives(fault):
                raise
            self.source = "live"
            return None
        if step := passes.call:
            if step.attempts:
                self._journal.begin_reply(step)
            if passes.gate_ahead:
                passes.gate_ahead = False
                if session.gates.are_watched:
                    await self._pass_before_gate(step)
            if isinstance(passes.injection, Reply):
                step.attempts.append(StepAttempt(self._journal.log.seq, "injected"))
                return await self._deliver(self._playback.render(passes.injection, attempt.request, step))
            if session.gates.faults and (planned := session.gates.take_fault(step)):
                assert isinstance(planned.raised, Fault)
                return await self._fail(step, planned.raised)
        found = self._playback.find(attempt)
        if isinstance(found, Reply):
            self._note("scripted")
            return await self._deliver(self._playback.render(found, attempt.request, step))
        if step and session.gates.faults:
            self._playback.note_answered(attempt.request)
        if found is None:
            return await self._go_live()
        self._note("recorded")
        return await self._deliver(found)

    def _read(self, outgoing: Outgoing) -> Attempt:
        __tracebackhide__ = True
        session, url, headers = self._session, outgoing.url, outgoing.headers
        with session.lock:
            session.failures.check_open()
            session.scrubber.soon(session.scrubber.learn_from_request, url, headers, self._upstream.secrets())
            request = session.reader.read(outgoing.method, url, outgoing.content, headers)
            if request.is_step and self.step is None:
                self.step = self._passes.call = session.runs.start_step(request)
            return Attempt(request, self.step.number if self.step else self._journal.stats["requests"] + 1, headers)

    async def _pass_before_gate(self, step: StepCall) -> None:
        __tracebackhide__ = True
        try:
            inject = await self._session.gates.before(step, self._io)
        except AbortError:
            if not self._session.failures.closed:
                self._playback.check_drift(self._attempt)
            raise
        if inject:
            self._passes.injection = inject.value
            self._playback.check_drift(self._attempt)

    async def _let_others_run(self) -> None:
        """Live, other tasks run before a response comes. Otherwise their races and cancellations would not show."""
        __tracebackhide__ = True
        if self._io.is_async:
            await self._io.let_others_run()
            self._session.failures.check_alive(self.step.run if self.step else None)

    def _note(self, source: Source) -> None:
        __tracebackhide__ = True
        self._journal.note_request(self._attempt.request, source, self.step)
        self.source, self._journal.offline = source, source != "live"
        self._count_write(1)

    def _count_write(self, count: int) -> None:
        request, session = self._attempt.request, self._session
        if request.route.subject and request.method != "GET" and not session.runs.in_served_tool():
            self._journal.writes.add(request.route.subject, count)

    async def _fail(self, step: StepCall, fault: Fault) -> Delivery:
        __tracebackhide__ = True
        request, response = self._attempt.request, None
        dialect = dialect_of(request)
        if fault.after is not None and request.streamed:
            # The events before the fault are those of the reply that a later attempt will get.
            found = self._playback.find(self._attempt, consume=False)
            response = self._playback.render(found, request, step) if isinstance(found, Reply) else found
            response = response or await self._fetch_ahead()
        else:
            self._playback.check_drift(self._attempt)
        self._note("fault")
        step.attempts[-1].fault = repr(fault)
        self._playback.note_fault(step)
        if fault.status:
            return await self._deliver(fault.response(dialect))
        if response is None or response.events is None:
            await self._let_others_run()
            kinds: dict[str, Failure] = {"timeout": "timeout", "connection_error": "connection_error"}
            raise NetworkError(self._upstream.failure(kinds.get(fault.kind, "cut")))
        return await self._deliver(fault.breaking(response, dialect))

    # The network

    def _live(self) -> LiveAttempt:
        return LiveAttempt(self._session, self._attempt.request, self.step, self._upstream, self._io)

    async def _fetch_ahead(self) -> Response:
        __tracebackhide__ = True
        live = self._live()
        await live.authenticate()
        await live.send()
        await live.read_whole(set_aside=True)
        self._journal.stats["live"] += 1
        return live.response

    async def _go_live(self) -> Delivery | None:
        __tracebackhide__ = True
        live = self._live()
        await live.authenticate()
        self._note("live")
        if self.step is None and not self._session.policy.saves:
            return None
        headers = [(name, value) for name, value in await live.send() if name.lower() not in _ENCODING_HEADERS]
        if live.is_stream:
            source: FrameSource = live.stream()
            if subject := self._attempt.request.route.subject:
                source = LiveFeed(source, live.response, self._session, subject)
            return self._streamed(live.response.status, headers, source)
        content = await live.read_whole()
        return self._whole(live.response, headers, content)

    # Handing a response over

    async def _deliver(self, response: Response) -> Delivery:
        __tracebackhide__ = True
        if self._io.is_async:
            await self._let_others_run()
        headers = [*response.headers.items()]
        if response.events is None or response.status >= 300:
            return self._whole(response, headers, response.ready[0] if response.ready else response.content)
        session, upstream, number = self._session, self._upstream, self._attempt.number

        def past_the_end() -> Exception:
            return session.failures.latch_miss(lambda: session.playback.misses.past_abandoned_stream(number))

        subject, is_abandoned = self._attempt.request.route.subject, response.ended == "abandoned"
        events = replace(response, ended=None) if subject and is_abandoned else response
        source: FrameSource = StoredSource(events, dialect_of(self._attempt.request), self._io, upstream, past_the_end)
        if subject:
            source = StoredFeed(source, is_abandoned, session, upstream, self._io, subject, number)
        return self._streamed(response.status, headers, source)

    def _whole(self, response: Response, headers: Headers, content: bytes) -> Delivery:
        if step := self.step:
            step.attempts[-1].response = response
        if step and 200 <= response.status < 300 and isinstance(response.json, dict):
            self.take_reply(response.json, True, response.ready[1] if response.ready else None)
            for request in step.reply.requests if step.reply else ():
                self._playback.check_wrapped(step, request)
        return Delivery(response.status, [*headers, ("content-length", str(len(content)))], content)

    def _streamed(self, status: int, headers: Headers, source: FrameSource) -> Delivery:
        if step := self.step:
            step.streaming = True
        if step is None or self._relay:
            self._replacement = source
            return Delivery(status, headers, stream=Relay(source))
        self._relay = StepRelay(source, self._session, step, self._io, self)
        return Delivery(status, headers, stream=self._relay)

    # For the stream

    def take_reply(self, body: JsonObject, complete: bool, reply: ModelReply | None = None) -> None:
        assert self.step
        self._journal.take_reply(self.step, body, complete, reply)
        if complete:
            self._playback.observe(self._attempt.request, body)

    def stream_error(self, event: Frame) -> Exception:
        return self._upstream.stream_error(event)

    async def recover(self, error: Exception, committed: bool) -> FrameSource | None:
        __tracebackhide__ = True
        recovered = await self._session.gates.recover_stream(self._passes, self._io, error, committed)
        return self._replacement if recovered else None
