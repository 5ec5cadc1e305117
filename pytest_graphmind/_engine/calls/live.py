"""One attempt that goes to the network, and what the recording keeps of it."""

from __future__ import annotations

from typing import NoReturn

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
    def __init__(self, session: Session, request: Request, step: StepCall | None, upstream: Upstream) -> None:
        self._session, self._request, self._step, self._upstream = session, request, step, upstream
        # Replay never runs the body of a served tool, so the model calls inside one are not recorded.
        self._is_kept = step is None or not step.in_served_tool

    async def send(self) -> Headers:
        __tracebackhide__ = True
        session = self._session
        try:
            self._live = live = await self._upstream.send()
        except BaseException as error:
            self._give_up(error)
        if session.policy.saves:
            if live.status == 401:
                advice = "If the key was wrong, mend it and use --graphmind-rerecord, or the 401 will be replayed."
                session.failures.warn("key", f"{self._request.host} refused the key while recording. {advice}")
            with session.lock:
                session.scrubber.learn([*self._upstream.secrets(), *secrets.in_headers(live.headers)])
        self.response = Response(live.status, kept_headers(live.headers))
        return live.headers

    @property
    def is_stream(self) -> bool:
        return 200 <= self.response.status < 300 and bool(framing_for(self.response.headers.get("content-type", "")))

    def stream(self) -> LiveSource:
        source = LiveSource(self._live, dialect_of(self._request), self.response, self._session.policy.saves)
        self._keep()
        return source

    async def read_whole(self, set_aside: bool = False) -> bytes:
        __tracebackhide__ = True
        chunks = []
        try:
            while (chunk := await self._live.read()) is not None:
                chunks.append(chunk)
        except BaseException as error:
            await self._live.close()
            self._give_up(error)
        content = b"".join(chunks)
        self.response = Response.of_content(self.response.status, self.response.headers, content, self._step is None)
        self._keep(set_aside)
        return content

    def _keep(self, set_aside: bool = False) -> None:
        session = self._session
        optional = session.policy.saves and session.runs.may_be_in_a_served_tool()
        session.playback.keep(Exchange(self._request, self.response, optional=optional), self._is_kept, set_aside)

    def _give_up(self, error: BaseException) -> NoReturn:
        """No reply came, so a replay would have none to give. That goes for a call that the agent cancelled, too."""
        __tracebackhide__ = True
        if self._session.policy.saves and self._is_kept and not (self._step and self._step.run.aborted.is_set()):
            self._session.playback.unreachable.append((self._request, error))
        if isinstance(error, Exception):
            raise NetworkError(error) from None
        raise error
