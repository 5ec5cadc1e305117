"""`with gm.run(name):`"""

from __future__ import annotations

import threading
from typing import Self

from ..._base.io import ASYNC, SYNC, run_sync
from ...errors import AbortError, UsageError
from ..gates.table import Call
from ..session import Session
from ..state.failures import observer
from ..state.scope import SCOPE, Scope


class AgentCall(Call):
    kind = "agent"
    gated = False

    @observer
    def close(self, error: BaseException | None) -> None:
        if self.run.aborted.is_set():
            self.error = error or AbortError(f"{self.run.title} was aborted {self.run.abort_reason}")
            self.finish("aborted")
        elif error is None:
            self.finish("ok")
        else:
            self.end_with(error)
        details = {"error": self.describe(self.error)} if self.error else {}
        self.session.finish_run(self.run, {"status": self.status, **details})


class RunScope:
    """One run of an agent. `aborted` is set when it is aborted, so that a running tool can stop early."""

    id: str
    aborted: threading.Event

    def __init__(self, session: Session, name: str) -> None:
        if not isinstance(name, str) or not name:
            raise UsageError(f"a run's name is a string, not {name!r}")
        self.name = name
        self._session = session
        self._agent: AgentCall | None = None

    def __enter__(self) -> Self:
        __tracebackhide__ = True
        session = self._session
        self.id, self.aborted = "", threading.Event()
        if first_use := session.first_use:
            run_sync(first_use(SYNC))
        try:
            if not session.passes_through:
                self._begin()
        except Exception as fault:
            if not session.forgives(fault):
                raise
        return self

    def _begin(self) -> None:
        __tracebackhide__ = True
        session = self._session
        session.check_open()
        self._outside = SCOPE.get()
        outer, within = session.scope()
        with session.lock:
            session.check_alive(outer)
            run = session.start_run(self.name, outer)
            self._agent = run.agent = AgentCall(session, run, self.name, run.id, within)
            parent = within if within and within.run is outer else outer and outer.agent
            self._agent.start(**({"parentId": parent.node, "parentCallId": parent.id} if parent else {}))
        self.id, self.aborted = run.id, run.aborted
        SCOPE.set(Scope(session, run, within, self._outside))

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        if self._agent:
            # Not a token reset: an async fixture may leave in another context than it entered in.
            SCOPE.set(self._outside)
            self._agent.close(error)

    async def __aenter__(self) -> Self:
        __tracebackhide__ = True
        if first_use := self._session.first_use:
            await first_use(ASYNC)
        return self.__enter__()

    async def __aexit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        self.__exit__(kind, error, traceback)
