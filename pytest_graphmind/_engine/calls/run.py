"""`with gm.run(name):`"""

from __future__ import annotations

import threading
from typing import Self

from ..._base.io import ASYNC, IO, SYNC, run_sync
from ...errors import UsageError
from ..session import Session
from ..state.calls import Run
from ..state.records import Counts
from ..state.scope import SCOPE, Scope
from ..state.tally import Tally


class RunScope:
    """One run of an agent. `aborted` is set when it is aborted, so that a running tool can stop early."""

    id: str
    aborted: threading.Event

    def __init__(self, session: Session, name: str) -> None:
        if not isinstance(name, str) or not name:
            raise UsageError(f"a run's name is a string, not {name!r}")
        self.name = name
        self._session = session
        self._run: Run | None = None

    @property
    def usage(self) -> Counts:
        """The tokens of its steps so far, with those of the runs inside it."""
        return Counts((self._run.usage if self._run else Tally()).counts())

    def __enter__(self) -> Self:
        __tracebackhide__ = True
        return run_sync(self._enter(SYNC))

    async def __aenter__(self) -> Self:
        __tracebackhide__ = True
        return await self._enter(ASYNC)

    async def _enter(self, io: IO) -> Self:
        __tracebackhide__ = True
        session, failures = self._session, self._session.failures
        self.id, self.aborted = "", threading.Event()
        if first_use := session.gates.first_use:
            await first_use(io)
        if failures.passes_through:
            return self
        try:
            failures.check_open()
            agent = session.runs.start(self.name)
        except Exception as fault:
            if not failures.forgives(fault):
                raise
        else:
            self._run, self._outside, self.id, self.aborted = agent.run, SCOPE.get(), agent.run.id, agent.run.aborted
            SCOPE.set(Scope(session, agent.run, agent.within, self._outside))
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        if self._run:
            # Not a token reset: an async fixture may leave in another context than it entered in.
            SCOPE.set(self._outside)
            self._session.runs.finish(self._run, error)

    async def __aexit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        self.__exit__(kind, error, traceback)
