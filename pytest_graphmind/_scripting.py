"""The methods of the harness with which a test steers a run."""

from __future__ import annotations

import contextlib
import functools
import re
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Generic, TypeVar

from ._engine.checks.closing import Closing
from ._engine.gates.hold import HeldGate, Hold
from ._engine.gates.machine import Point
from ._engine.gates.order import FinishingOrder
from ._engine.gates.pause import Pause, Target, check_count
from ._engine.gates.scripts import DecisionChain, Decisions, PlannedFault
from ._engine.playback.playback import Player
from ._engine.playback.stand_in import StandIn
from ._engine.session import Session
from ._engine.state.jobs import Job
from ._engine.state.scope import SCOPE, Scope
from ._wire.anthropic.replies import Reply
from ._wire.faults import Fault
from .errors import InvariantError, UsageError

if TYPE_CHECKING:
    pass

E = TypeVar("E", bound=BaseException)
_Where = Callable[[Pause], object] | None
_Answer = Reply | str | Callable[[dict[str, Any]], Reply | str]


@dataclass
class Raised(Generic[E]):
    """`value` is the error, once the block has ended."""

    value: E = None  # type: ignore[assignment]


class Scripting:
    _session: Session
    _player: Player
    _closing: Closing
    _disabled_by: str | None

    def on(self, node: str, point: Point = "before", *, call: int | None = None, where: _Where = None) -> Decisions:
        """Scripts decisions for a gate: `gm.on("tool:search", "error").retry(times=2).inject([])`."""
        __tracebackhide__ = True
        script = DecisionChain(self._session, Target(node, point, call, where))
        self._arrange(script, self._session.deciders)
        return Decisions(script)

    def hold(
        self,
        node: str,
        point: Point = "before",
        *,
        call: int | None = None,
        where: _Where = None,
        timeout: float = 5,
        dwell: float = 0.05,
        allow_requests: bool = False,
    ) -> Hold:
        """Arms a gate. `with hold as pause:` waits for a call to reach it, and keeps it there for the block."""
        __tracebackhide__ = True
        target = Target(node, point, call, where)
        gate = HeldGate(self._session, target, timeout, dwell, allow_requests, self._closing.explain)
        self._arrange(gate, self._session.deciders)
        return Hold(gate)

    def fail(
        self,
        node: str,
        fault: Fault | BaseException | type[Exception],
        *,
        call: int | None = None,
        where: _Where = None,
        times: int | None = 1,
        after_body: bool = False,
    ) -> None:
        """Makes a tool raise, or a model request fail. `times` counts attempts; None fails them all."""
        __tracebackhide__ = True
        planned = PlannedFault(self._session, Target(node, "before", call, where), fault, times, after_body)
        self._arrange(planned, self._session.faults)

    def finish_in_order(self, *nodes: str, timeout: float = 5) -> None:
        """Makes parallel tools return in this order. A `tool_use` id can stand for a node."""
        __tracebackhide__ = True
        self._arrange(FinishingOrder(self._session, nodes, timeout, self._closing.explain), self._session.orders)

    def _begin_scripting(self) -> None:
        """From here on, a call that went unobserved would do for real what the test meant to fake."""
        __tracebackhide__ = True
        if self._disabled_by:
            raise UsageError(
                f"{self._disabled_by} has disabled this live harness, so its calls would ignore the script and "
                "really happen.\nUse mode='replay', which no switch disables."
            )
        self._session.fails_open = False

    def _arrange(self, item: Any, among: list[Any]) -> None:
        __tracebackhide__ = True
        self._begin_scripting()
        with self._session.lock:
            among.append(item)
            self._closing.arranged.append(item)

    def answer(self, *replies: _Answer, anywhere: bool = False, stand_in: bool = False) -> None:
        """Queues model replies for requests that no recording answers. A function answers any number of them.

        A stand-in is the last resort: one reply for every request left over once the test has disturbed the run.
        """
        __tracebackhide__ = True
        self._begin_scripting()
        if not stand_in:
            return self._player.queue(replies, anywhere)
        if len(replies) != 1:
            raise UsageError(f"a stand-in is one reply or one function, not {len(replies)}")
        self._player.stand_in = self._closing.stand_in = StandIn(self._session, replies[0])

    def limit_calls(self, most: int) -> None:
        """Fails the test at the first model or tool call past this many. `except Exception` cannot catch it."""
        __tracebackhide__ = True
        check_count("most", most)
        self._session.call_limit = most

    def start(self, fn: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Future[Any]:
        """Runs a sync or async agent in the background."""
        __tracebackhide__ = True
        if not self._disabled_by:
            self._session.check_open()
        run, call = self._session.scope()
        token = SCOPE.set(Scope(self._session, run, call, SCOPE.get()))
        job = Job(functools.partial(fn, *args, **kwargs), getattr(fn, "__name__", type(fn).__name__))
        SCOPE.reset(token)
        self._closing.jobs.append(job)
        job.thread.start()
        return job

    @contextlib.contextmanager
    def raises(self, expected: type[E] | tuple[type[E], ...], match: str | None = None) -> Iterator[Raised[E]]:
        """Expects an error in the block, whether or not the agent catches it. It then no longer fails the test."""
        __tracebackhide__ = True
        session, raised = self._session, Raised[E]()
        earlier = list(session.errors)
        escaped: list[Any] = []
        try:
            yield raised
        except expected as error:
            escaped = [error]
        new = [error for error in list(session.errors) if not any(error is old for old in earlier)]
        found = escaped + [error for error in new if isinstance(error, expected)]
        if not found:
            raise self._closing.explain(f"{getattr(expected, '__name__', expected)} was expected, but not raised.")
        if match is not None and not re.search(match, str(found[0])):
            raise InvariantError(f"the error does not match {match!r}:\n{found[0]}")
        raised.value = found[0]
        with session.lock:
            remaining = [error for error in session.errors if not any(error is seen for seen in found)]
            self._closing.expected_an_error |= len(remaining) < len(session.errors)
            session.errors.clear()
            session.errors.extend(remaining)
