"""One logical SDK call, with all the HTTP attempts that the SDK makes for it."""

from __future__ import annotations

import contextlib
import copy
import datetime
from collections.abc import Awaitable, Callable
from dataclasses import replace
from typing import Any, NoReturn

from ..._base.io import IO
from ..._cassettes import secrets
from ..._cassettes.recording import Exchange, kept_headers
from ..._engine.calls.sources import LiveSource, Source
from ..._engine.calls.step import StepCall
from ..._engine.calls.stream import Relay, StepRelay
from ..._engine.gates.machine import Decision
from ..._engine.gates.scripts import take_fault
from ..._engine.gates.table import Work, run_gated
from ..._engine.playback.playback import Player, Question
from ..._engine.session import Session
from ..._engine.state.records import Source as SourceName
from ..._wire.anthropic.events import Json
from ..._wire.anthropic.replies import Reply
from ..._wire.faults import Fault
from ..._wire.frames import AwsFraming, Framing, framing_for
from ..._wire.request import Request
from ..._wire.response import Response
from ...errors import AbortError, UnsupportedClientError
from .bodies import streaming_types
from .headers import SentHeaders, read_headers
from .proxy import ClientProxy

_CUT = "peer closed connection without sending complete message body (incomplete chunked read)"
_NO_TIME = datetime.timedelta(0)
_ENCODING_HEADERS = {b"content-encoding", b"content-length", b"transfer-encoding"}


class _Escape(BaseException):
    """Carries an error past the SDK, which would retry an Exception and call it a connection error."""


class _Wire(Exception):
    """Carries an error of the network, real or planted, which the SDK must see and may retry."""


class Transaction(Work):
    call: StepCall | None = None

    def __init__(self, session: Session, player: Player, client: Any, io: IO) -> None:
        self._session, self._player, self._client, self._io = session, player, client, io
        self._view = ClientProxy(client, io, self._send, lambda: self._last_source == "live", session.options.mode)
        self._invoke: Callable[[], Awaitable[Any]]
        self._last_source: SourceName | None = None
        self._gate_ahead = True
        self._injection: Reply | None = None
        self._in_sdk = False
        self._sent_anything = False
        self._relay: Relay | None = None
        self._replacing = False

    async def run(self, request: Callable[..., Any], cast_to: Any, options: Any, keywords: dict[str, Any]) -> Any:
        __tracebackhide__ = True
        view = self._view
        options = await view.prepare(options)
        self._invoke = lambda: self._io.call(request, view.sdk, cast_to, copy.copy(options), **keywords)
        result = await run_gated(self, self._io)
        if not self._sent_anything and not view.has_middleware and self._session.options.mode != "live":
            message = f"{type(self._client).__name__} answered a call without its HTTP client, out of our sight"
            raise self._session.latch(UnsupportedClientError(message))
        if self._relay is None and not view.has_middleware:
            # Nothing more can be sent. As a cycle, this would keep a copy of the history until the collector came.
            del self._invoke, self._view, view.sdk
        return result

    async def attempt(self) -> Any:
        __tracebackhide__ = True
        self._gate_ahead, self._injection = True, None
        return await self._through_sdk()

    async def substitute(self, value: Any) -> Any:
        __tracebackhide__ = True
        self._injection = value
        return await self._through_sdk()

    async def _through_sdk(self) -> Any:
        __tracebackhide__ = True
        self._in_sdk = True
        try:
            return await self._invoke()
        except _Escape as escape:
            error: BaseException = escape.args[0]
        finally:
            self._in_sdk = False
        raise error

    async def _send(self, http_request: Any, options: dict[str, Any]) -> Any:
        """The HTTP client's `send`, as the SDK sees it."""
        __tracebackhide__ = True
        self._sent_anything = True
        try:
            if self.call and (self.call.status or not self._in_sdk):
                return await self._follow_up(http_request, options)
            return await self._answer(http_request, options)
        except _Wire as wire:
            error: BaseException = wire.args[0]
        except Exception as ours:
            error = _Escape(ours) if self._in_sdk else ours
        raise error

    async def _follow_up(self, http_request: Any, options: dict[str, Any]) -> Any:
        """Middleware that resumes or falls back sends again after the first stream. That is a step of its own."""
        __tracebackhide__ = True
        other = Transaction(self._session, self._player, self._client, self._io)
        other._invoke = lambda: other._send(http_request, options)
        try:
            return await run_gated(other, self._io)
        except self._view.httpx.TransportError as error:
            raise _Wire(error) from None
        finally:
            self._last_source = other._last_source

    async def _answer(self, http_request: Any, options: dict[str, Any]) -> Any:
        __tracebackhide__ = True
        session, player = self._session, self._player
        self._http_request, self._send_options = http_request, options
        self._last_source = None
        if self._view.is_closed:
            raise _Wire(RuntimeError("Cannot send a request, as the client has been closed."))
        content = await self._io.call(http_request.aread if self._io.is_async else http_request.read)
        try:
            question = self._read(http_request, content)
        except Exception as fault:
            if not session.forgives(fault):
                raise
            question = None
        if question is None:
            return await self._send_unobserved()
        request, call = question.request, self.call
        if call:
            call.begin_reply()
            call.streaming = False
            if self._gate_ahead:
                await self._pass_before_gate(call, question)
            if self._injection is not None:
                return self._deliver(self._scripted(self._injection, request))
            if session.faults and (planned := take_fault(call)):
                return await self._fail(call, planned.raised, question)
        found = player.find(question)
        if isinstance(found, Reply):
            self._note(request, "scripted")
            return self._deliver(self._scripted(found, request))
        if call and session.faults:
            with session.lock:
                if key := player.key(request):
                    session.branches.note_answered(key)
        if found is None:
            return await self._live(request)
        self._note(request, "recorded")
        return self._deliver(found, question.number)

    async def _send_unobserved(self) -> Any:
        __tracebackhide__ = True
        self._last_source = "live"
        try:
            return await self._io.call(self._client._client.send, self._http_request, **self._send_options)
        except Exception as error:
            raise _Wire(error) from None

    def _read(self, http_request: Any, content: bytes) -> Question:
        __tracebackhide__ = True
        session, url = self._session, str(http_request.url)
        sent = read_headers(http_request)
        with session.lock:
            session.check_open()
            self._learn_secrets(url, sent)
            request = session.reader.read(http_request.method, url, content, sent.content_type)
            if request.is_step and self.call is None:
                self.call = StepCall(session, request)
        self._request = request
        number = self.call.number if self.call else session.stats["requests"] + 1
        return Question(request, number, sent.api_version, sent.betas)

    def _learn_secrets(self, url: str, sent: SentHeaders) -> None:
        found = [*filter(None, self._view.credentials()), *sent.secrets]
        if "?" in url or "@" in url:
            secrets.redact_url(url, found)
        self._session.scrubber.learn(found)

    async def _pass_before_gate(self, call: StepCall, question: Question) -> None:
        __tracebackhide__ = True
        self._gate_ahead = False
        try:
            decision = await call.gate(self._io, "before")
        except AbortError:
            if not self._session.closed:
                self._player.vet(question)
            raise
        if decision.action == "inject":
            self._injection = decision.value
            self._player.vet(question)

    def _note(self, request: Request, source: SourceName) -> None:
        __tracebackhide__ = True
        self._session.note_request(request, source, self.call)
        self._last_source = source
        if self.call:
            self.call.sources.append(source)
            self.call.executions += source != "fault"

    def _scripted(self, reply: Reply, request: Request) -> Response:
        message = self._player.message(reply, request)
        if self.call:
            with self._session.lock:
                self.call.note_changed(message["id"])
        binary = self._view.is_bedrock and request.endpoint.endswith("-response-stream")
        return Response.of_message(message, (AwsFraming if binary else Framing) if request.streamed else None)

    async def _fail(self, call: StepCall, fault: Fault, question: Question) -> Any:
        __tracebackhide__ = True
        session, request, httpx = self._session, question.request, self._view.httpx
        in_stream = fault.after is not None and request.streamed
        if in_stream:
            # The events before the fault are those of the reply that a later attempt will get.
            found = self._player.find(question, consume=False)
            response = self._scripted(found, request) if isinstance(found, Reply) else found
            response = response or await self._fetch_whole(request)
        else:
            self._player.vet(question)
        self._note(request, "fault")
        call.faults.append(repr(fault))
        with session.lock:
            call.note_changed()
            if key := self._player.key(request):
                session.branches.note_fault(key)
        if fault.response:
            return self._deliver(fault.response)
        if fault.kind == "timeout":
            raise _Wire(httpx.ReadTimeout("The read operation timed out", request=self._http_request))
        if fault.kind == "connection_error":
            raise _Wire(httpx.ConnectError("[Errno 111] Connection refused", request=self._http_request))
        if not in_stream or response is None or response.frames is None:
            raise _Wire(httpx.RemoteProtocolError(_CUT, request=self._http_request))
        frames = response.frames[: min(fault.after or 0, len(response.frames) - (response.ended is None))]
        if fault.kind == "cut_stream":
            return self._deliver(replace(response, frames=frames, ended="cut"))
        frames.append(response.framing.error_frame("overloaded_error", "Overloaded"))
        return self._deliver(replace(response, frames=frames, ended=None))

    # The network

    async def _open(self, request: Request) -> tuple[Any, Exchange]:
        __tracebackhide__ = True
        session = self._session
        try:
            live = await self._view.send_live(self._http_request, self._send_options)
        except BaseException as error:
            self._give_up(request, error)
        if session.options.recording and live.status_code == 401:
            advice = "If the key was wrong, mend it and use --graphmind-rerecord, or the 401 will be replayed."
            session.warn("key", f"{request.host} refused the key while recording. {advice}")
        if session.options.recording:
            self._learn_secrets(str(live.request.url), read_headers(live.request))
            session.scrubber.learn(secrets.in_headers(live.headers.multi_items()))
        return live, Exchange(request, Response(live.status_code, kept_headers(live.headers.items())))

    def _give_up(self, request: Request, error: BaseException) -> NoReturn:
        """No reply came, so a replay would have none to give. That goes for a call that the agent cancelled, too."""
        __tracebackhide__ = True
        if self.call is None or (self.call.is_kept and not self.call.run.aborted.is_set()):
            self._session.note_unreachable(request, error)
        if isinstance(error, Exception):
            raise _Wire(error) from None
        raise error

    def _keep(self, exchange: Exchange) -> None:
        session = self._session
        if session.options.recording and (self.call is None or self.call.is_kept):
            with session.lock:
                exchange.optional = session.may_be_in_a_served_tool()
                session.deck.add_live(exchange)

    async def _read_whole(self, live: Any, exchange: Exchange) -> bytes:
        __tracebackhide__ = True
        try:
            content: bytes = await self._io.call(live.aread if self._io.is_async else live.read)
        except BaseException as error:
            await LiveSource(self._io, live, Framing, None).close()
            self._give_up(exchange.request, error)
        exchange.response = Response.of_content(live.status_code, exchange.response.headers, content)
        self._keep(exchange)
        return content

    async def _fetch_whole(self, request: Request) -> Response:
        __tracebackhide__ = True
        await self._view.authenticate(self._http_request)
        live, exchange = await self._open(request)
        await self._read_whole(live, exchange)
        with self._session.lock:
            self._session.stats["live"] += 1
            self._session.deck.set_aside(self._session.deck.matcher.key(request), exchange)
        return exchange.response

    async def _live(self, request: Request) -> Any:
        __tracebackhide__ = True
        await self._view.authenticate(self._http_request)
        self._note(request, "live")
        live, exchange = await self._open(request)
        recording = self._session.options.recording
        if not self.call and not recording:
            if not self._send_options.get("stream"):
                await self._read_whole(live, exchange)
            return live
        headers = [(name, value) for name, value in live.headers.raw if name.lower() not in _ENCODING_HEADERS]
        framing = framing_for(live.headers.get("content-type", ""))
        if framing is None or not live.is_success:
            content = await self._read_whole(live, exchange)
            return self._whole(exchange.response, [*headers, (b"content-length", b"%d" % len(content))], content, live)
        exchange.response.frames = []
        self._keep(exchange)
        source = LiveSource(self._io, live, framing, exchange.response if recording else None)
        return self._streamed(live.status_code, headers, source, live)

    # Handing a response to the SDK

    def _deliver(self, response: Response, number: int = 0) -> Any:
        if response.frames is None or response.status >= 300:
            content = response.content
            return self._whole(response, {**response.headers, "content-length": str(len(content))}, content)
        endings: dict[str | None, Callable[[], BaseException]] = {
            "cut": lambda: self._view.httpx.RemoteProtocolError(_CUT, request=self._http_request),
            "abandoned": lambda: self._session.latch(self._session.misses.past_abandoned_stream(number)),
        }
        return self._streamed(response.status, response.headers, Source(response, endings.get(response.ended)))

    def _whole(self, response: Response, headers: Any, content: bytes, live: Any = None) -> Any:
        if self.call and (message := response.message) is not None:
            self.take_reply(message, complete=True)
        whole = self._http_response(response.status, headers, live, self._view.httpx.ByteStream(content))
        whole.mark_read(content)
        return whole

    def _streamed(self, status: int, headers: Any, source: Source, live: Any = None) -> Any:
        if self.call:
            self.call.streaming = True
        if self._replacing or self.call is None:
            self._relay = Relay(source)
        else:
            self._relay = StepRelay(source, self.call, self._io, self)
        _, body_type = streaming_types(self._view.httpx, self._io.is_async)
        return self._http_response(status, headers, live, body_type(self._relay))

    def _http_response(self, status: int, headers: Any, live: Any, body: Any) -> Any:
        kind, _ = streaming_types(self._view.httpx, self._io.is_async)
        request = live.request if live else self._http_request
        extensions = live.extensions if live else None
        response = kind(status, headers=headers, request=request, extensions=extensions, stream=body)
        response.elapsed = _NO_TIME
        if live:
            with contextlib.suppress(RuntimeError):  # It is still open, or came from a mock transport.
                response.elapsed = live.elapsed
        return response

    # For the stream

    def take_reply(self, message: Json, complete: bool) -> None:
        assert self.call
        self.call.take_reply(message, complete)
        if complete:
            self._player.observe(self._request, message)

    def status_error(self, event: Json) -> Exception:
        return self._view.status_error(event, self._whole(Response(200, {}), {}, b""))

    async def replace_stream(self, decision: Decision) -> Source:
        __tracebackhide__ = True
        self._replacing = True
        # The SDK closes a stream that is dropped, so the one that lends its frames has to be kept.
        self._lender = await (self.substitute(decision.value) if decision.action == "inject" else self.attempt())
        assert self._relay
        return self._relay.source
