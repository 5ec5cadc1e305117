"""One attempt that goes to the network, and what the recording keeps of it."""

from __future__ import annotations

import contextlib
from typing import NoReturn

from ..._base.io import IO, Signal
from ..._cassettes import secrets
from ..._cassettes.recording import Exchange, kept_headers
from ..._wire.dialects import dialect_of
from ..._wire.frames import framing_for
from ..._wire.request import Request
from ..._wire.response import Response
from ..session import Session
from ..state.steps import StepCall
from .sources import LiveSource
from .upstream import Headers, NetworkError, Upstream


class LiveAttempt:
    def __init__(self, session: Session, request: Request, step: StepCall | None, upstream: Upstream, io: IO) -> None:
        self._io = io
        self._session, self._request, self._step, self._upstream = session, request, step, upstream
        self._is_kept = not session.runs.in_served_tool()

    async def authenticate(self) -> None:
        __tracebackhide__ = True
        self._session.playback.check_writable()
        try:
            await self._upstream.authenticate()
        except Exception as error:
            self._note_outage(f"could not be sent ({self._session.failures.one_line(error)})")
            raise
        self._session.playback.check_budget(self._request)

    async def send(self) -> Headers:
        __tracebackhide__ = True
        session, run = self._session, self._step.run if self._step else None
        try:
            if run and session.gates.are_watched:
                with run.abort_signal() as aborted:
                    live = await self._io.unless(aborted, self._upstream.send, lambda late: late.close())
            else:
                live = await self._upstream.send()
        except BaseException as error:
            self._give_up(error)
        if live is None:
            assert run
            raise run.abort_error()
        self._live = live
        if session.policy.saves:
            with session.lock:
                session.scrubber.learn([*self._upstream.secrets(), *secrets.in_headers(live.headers)])
        self.response = Response(live.status, kept_headers(live.headers))
        return live.headers

    @property
    def is_stream(self) -> bool:
        return 200 <= self.response.status < 300 and bool(framing_for(self.response.headers.get("content-type", "")))

    def stream(self) -> LiveSource:
        self._keep()
        keeps = self._session.policy.saves or self._session.playback.meter is not None
        return LiveSource(self._live, dialect_of(self._request), self.response, keeps, self._on_break, self._on_end)

    def _on_end(self) -> None:
        self._session.playback.note_complete(self._exchange, self._is_kept)

    def _on_break(self, error: Exception | None) -> None:
        """An error event is an outage. A broken connection may be recorded, but not in place of a good file."""
        cassette = self._session.options.cassette
        if error is not None and self._upstream.is_timeout(error):
            self.response.ended = "timeout"
        if error is None or (cassette and cassette.exists()):
            self._exchange.is_outage = True
            cause = "an error event" if error is None else self._session.failures.one_line(error)
            self._note_outage(f"got a stream that ended in {cause}")

    async def read_whole(self, set_aside: bool = False) -> bytes:
        __tracebackhide__ = True
        chunks = []
        run = self._step.run if self._step else None
        try:
            with run.abort_signal() if run else contextlib.nullcontext(Signal()) as aborted:
                aborted.subscribe(self._live.interrupt)
                while (chunk := await self._live.read()) is not None:
                    chunks.append(chunk)
            self._session.failures.check_alive(run)
        except BaseException as error:
            await self._live.close()
            self._give_up(error)
        content = b"".join(chunks)
        self.response = Response.of_content(self.response.status, self.response.headers, content, self._step is None)
        self._keep(set_aside)
        self._on_end()
        return content

    def _keep(self, set_aside: bool = False) -> None:
        session = self._session
        optional = session.policy.saves and session.runs.may_be_in_a_served_tool()
        self._exchange, status = Exchange(self._request, self.response, optional=optional), self.response.status
        if self.response.is_unavailable:
            self._exchange.is_outage = True
            self._note_outage(f"got HTTP {status} as its last answer{' (is the key right?)' * (status == 401)}")
        session.playback.keep(self._exchange, self._is_kept, set_aside)

    def _note_outage(self, cause: str) -> None:
        if self._session.policy.saves and self._is_kept:
            self._session.playback.outages.insert(0, (self._request, cause))

    def _give_up(self, error: BaseException) -> NoReturn:
        """No reply came, so a replay would have none to give. That goes for a call that the agent cancelled, too."""
        __tracebackhide__ = True
        if self._step and self._step.run.aborted.is_set() and isinstance(error, Exception):
            raise self._step.run.abort_error() from None
        self._note_outage(f"got no answer ({self._session.failures.one_line(error)})")
        if isinstance(error, Exception):
            raise NetworkError(error) from None
        raise error
