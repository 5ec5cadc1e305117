"""The harness: the one object that a test talks to. It puts the adapters in front of an engine, and delegates."""

from __future__ import annotations

import os
import sys
from collections.abc import Callable, Collection, Iterable, Mapping
from concurrent.futures import Future
from contextlib import AbstractContextManager
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, ParamSpec, Self, TypeVar, Unpack, overload

from ._base.io import ASYNC, IO, SYNC, run_sync
from ._debugger.saving import save_events
from ._engine import assertions
from ._engine.calls.run import RunScope
from ._engine.gates.hold import HeldGate, Hold
from ._engine.gates.order import FinishingOrder
from ._engine.gates.pause import Pause, Target, check_count, check_node
from ._engine.gates.scripts import Decisions
from ._engine.session import Session
from ._engine.state.calls import Point
from ._engine.state.records import CallRecord, Counts, SentRequest
from ._intercept import environment, network
from ._intercept import tools as tool_adapter
from ._intercept.direct import direct
from ._intercept.frameworks import capture as frameworks
from ._intercept.litellm import capture as litellm
from ._intercept.owners import RUNNERS
from ._intercept.sdk import capture, clients
from ._options import MAX_RUNS, Arguments, Options, seconds
from ._wire.faults import Fault
from ._wire.meaning import Reply
from .errors import UsageError
from .events import Event

if TYPE_CHECKING:
    from ._debugger.link import Link
    from ._explore.report import ExploreReport
    from ._intercept.server.server import Server
    from ._views.graph.graph import Graph

T = TypeVar("T")
E = TypeVar("E", bound=BaseException)
P = ParamSpec("P")
_Replay = bool | Collection[str] | None
_Where = Callable[[Pause], object] | None
_Answer = Reply | str | Callable[[dict[str, Any]], Reply | str]


def harness_for(session: Session) -> GraphMind:
    """For the plugin and the explorer, which keep the session in order to check and to save in their own time."""
    __tracebackhide__ = True
    harness = GraphMind.__new__(GraphMind)
    GraphMind._open(harness, session)  # noqa: SLF001
    return harness


class GraphMind:
    """Records, replays and gates the calls of an agent. docs/reference.md lists the options.

    Leaving a `with` block disposes of it, runs the closing checks and, if all passed, saves.
    """

    def __init__(self, **options: Unpack[Arguments]) -> None:
        __tracebackhide__ = True
        self._open(Session(Options.parse(options)))

    def _open(self, session: Session) -> None:
        __tracebackhide__ = True
        self._session, self._enabled, options = session, not session.failures.closed, session.options
        self._link: Link | None = None
        if not self._enabled:
            return
        try:
            if options.http:
                from ._intercept.http import traffic

                traffic.start(session)
            self._catch_calls()
            if url := options.debugger_url:
                from ._debugger.link import open_link

                with direct():
                    self._link = open_link(session, url)
        except BaseException:
            session.dispose()
            raise

    def _catch_calls(self) -> None:
        session = self._session
        if not session.policy.only_watches:
            network.start(session)
            environment.start(session)
        if session.options.capture:
            capture.start(session)
            litellm.start(session)
            frameworks.start(session)
        if RUNNERS and session.options.owner.test_id and not session.options.exploring:
            session.failures.on_late = partial(RUNNERS[-1].note_late, RUNNERS[-1].test_id)

    def __enter__(self) -> Self:
        self._session.enter()
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        __tracebackhide__ = True
        self._session.leave(error)

    async def __aenter__(self) -> Self:
        return self.__enter__()

    async def __aexit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        __tracebackhide__ = True
        self._session.leave(error)

    def dispose(self) -> None:
        """Releases held calls, hangs up and undoes `capture`. It saves nothing, and may be repeated.

        Its one check is for an error of the harness that was caught, which it raises.
        """
        __tracebackhide__ = True
        was_open = not self._session.failures.closed
        self._session.dispose()
        if (
            was_open
            and not self._session.failures.fails_open
            and (caught := self._session.closing.cause_of(sys.exception()))
        ):
            raise caught

    @property
    def mode(self) -> str:
        return self._session.options.mode

    # Clients, tools and runs

    def wrap_client(self, client: T) -> T:
        """A client of the same type whose requests go through this harness. Yours is left alone."""
        __tracebackhide__ = True
        return clients.wrap_client(self._session, client) if self._enabled else client

    @overload
    def wrap_tools(self, tools: Mapping[str, T], replay: _Replay = None) -> dict[str, T]: ...  # type: ignore[overload-overlap]
    @overload
    def wrap_tools(self, tools: Iterable[T], replay: _Replay = None) -> list[T]: ...
    def wrap_tools(self, tools: object, replay: _Replay = None) -> object:
        """Gates each tool. Those in `replay` (True for all) are served from the cassette instead of being run."""
        __tracebackhide__ = True
        return tool_adapter.wrap_tools(self._session, tools, replay) if self._enabled else tools

    @overload
    def tool(self, name: str | None = None, *, replay: bool | None = None) -> Callable[[T], T]: ...
    @overload
    def tool(self, name: str, fn: T, replay: bool | None = None) -> T: ...
    @overload
    def tool(self, name: T, *, replay: bool | None = None) -> T: ...
    def tool(self, name: Any = None, fn: object = None, replay: bool | None = None) -> object:
        """Gates one tool: `gm.tool("search", fn)`, `@gm.tool`, or `@gm.tool("search", replay=True)`."""
        __tracebackhide__ = True
        if name is not None and not isinstance(name, str):
            name, fn = None, name
        if fn is None:
            return partial(self.tool, name, replay=replay)
        return (
            tool_adapter.wrap_tool(self._session, name or tool_adapter.name_of(fn), fn, replay) if self._enabled else fn
        )

    def run(self, name: str) -> RunScope:
        """`with gm.run(name) as run:` or `async with`. The calls inside are one run, which an abort ends."""
        return RunScope(self._session, name)

    def serve(self) -> AbstractContextManager[Server]:
        """`with gm.serve() as server:`. The model calls of a process that has `server.env` are this harness's steps."""
        from ._intercept.server.server import serving

        return serving(self._session)

    # Steering

    def on(self, node: str, point: Point = "before", *, call: int | None = None, where: _Where = None) -> Decisions:
        """Scripts decisions for a gate: `gm.on("tool:search", "error").retry(times=2).inject([])`."""
        __tracebackhide__ = True
        return Decisions(self._session.script(Target(node, point, call, where)))

    def hold(
        self,
        node: str,
        point: Point = "before",
        *,
        call: int | None = None,
        where: _Where = None,
        after: int | None = None,
        timeout: float = 5,
        dwell: float = 0.05,
        allow_requests: bool = False,
    ) -> Hold:
        """Arms a gate. `with hold as pause:` waits for a call to reach it, and keeps it there for the block."""
        __tracebackhide__ = True
        session, target = self._session, Target(node, point, call, where, after)
        session.arrange(
            gate := HeldGate(session.gates.machine, session.journal, target, timeout, dwell, allow_requests)
        )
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
        self._session.plant(node, fault, call, where, times, after_body)

    def finish_in_order(self, *nodes: str, timeout: float = 5) -> None:
        """Makes parallel tools return in this order. A `tool_use` id can stand for a node."""
        __tracebackhide__ = True
        self._session.arrange(FinishingOrder(self._session.gates.machine, self._session.journal, nodes, timeout))

    def answer(self, *replies: _Answer, anywhere: bool = False, stand_in: bool = False) -> None:
        """Queues model replies for requests that no recording answers. A function answers any number of them.

        A stand-in is the last resort: one reply for every request left over once the test has disturbed the run.
        """
        __tracebackhide__ = True
        self._session.begin_scripting()
        if self._session.close_the_network():
            self._catch_calls()
        if not stand_in:
            return self._session.playback.queue(replies, anywhere)
        if len(replies) != 1:
            raise UsageError(f"a stand-in is one reply or one function, not {len(replies)}")
        self._session.playback.stand_by(replies[0])

    def limit_calls(self, most: int) -> None:
        """Fails the test at the first model or tool call past this many. `except Exception` cannot catch it."""
        __tracebackhide__ = True
        check_count("most", most)
        self._session.journal.call_limit = most

    def start(self, fn: Callable[P, object], /, *args: P.args, **kwargs: P.kwargs) -> Future[Any]:
        """Runs a sync or async agent in the background."""
        __tracebackhide__ = True
        return self._session.start_job(partial(fn, *args, **kwargs), getattr(fn, "__name__", type(fn).__name__))

    def raises(
        self, expected: type[E] | tuple[type[E], ...], match: str | None = None
    ) -> AbstractContextManager[assertions.Raised[E]]:
        """Expects an error in the block, whether or not the agent catches it. It then no longer fails the test."""
        return assertions.raises(self._session.journal, expected, match)

    def explore(
        self,
        scenario: Callable[[GraphMind], object],
        depth: int = 1,
        *,
        mishaps: Collection[str] | None = None,
        accept: Collection[str] = (),
        max_runs: int = MAX_RUNS,
        timeout: float = 10,
    ) -> ExploreReport:
        """Runs `scenario(fresh_harness)` clean, then once for each mishap, and fails on the harms that it finds."""
        __tracebackhide__ = True
        from ._explore.explorer import explore
        from ._explore.search import Search

        return explore(self._session, self, harness_for, scenario, Search(depth, mishaps, accept, max_runs), timeout)

    def follow_up(self, say: Callable[[str], object]) -> None:
        """Tells the explorer how to say one more turn after a mishap. Outside an exploration it does nothing."""
        __tracebackhide__ = True
        if not callable(say):
            raise UsageError(f"follow_up() takes a function of one text, such as chat.say, not {say!r}")
        self._session.closing.follow_up = say

    def watch_for_harm(
        self, *, follow_up: str | None = None, then: Callable[[GraphMind], object] | None = None
    ) -> None:
        """Plays this run as the explorer would, and fails at its end on any harm. A finding's script ends with it.

        Before that, it calls `then(harness)`, and says `follow_up` through the function given to `follow_up()`.
        """
        __tracebackhide__ = True
        from ._explore.watch import watch_a_test

        self.answer()
        watch_a_test(self._session, follow_up, then and partial(then, self))

    # Looking

    @property
    def events(self) -> list[Event]:
        return [Event.from_wire(event.to_wire()) for event in self._session.journal.log.snapshot()]

    @property
    def requests(self) -> list[SentRequest]:
        """One for each HTTP attempt."""
        return list(self._session.journal.requests)

    @property
    def graph(self) -> Graph:
        """The runs, steps and tools so far, ordered by cause. Compare it with `graph_snapshot`."""
        from ._views.graph.graph import graph_of

        return graph_of(self._session)

    def calls(self, node: str) -> list[CallRecord]:
        """One for each logical call of a node, in the order in which they started."""
        __tracebackhide__ = True
        assertions.check_visible(self._session.journal, check_node(node, kinds="tool|agent"))
        return [call.record() for call in list(self._session.journal.calls) if call.is_of(node)]

    @property
    def usage(self) -> Counts:
        """Tokens summed over all replies, under the SDK's field names."""
        return Counts(self._session.journal.usage.counts())

    @property
    def stats(self) -> Counts:
        return self._session.stats

    def emit(self, type: str, payload: Mapping[str, object] | None = None) -> None:
        """Adds an event of your own to the current run."""
        __tracebackhide__ = True
        self._session.emit_checked(type, payload)

    def save_events(self, path: str | os.PathLike[str]) -> Path:
        """Writes the events so far, scrubbed, for `pytest-graphmind script`, `push` and `report`."""
        __tracebackhide__ = True
        return save_events(self._session, Path(path))

    def assert_no_requests_during_holds(self) -> None:
        """Fails if any request left, from any call, while a call was held."""
        __tracebackhide__ = True
        self._session.closing.note_assertion("assert_no_requests_during_holds")
        assertions.no_requests_during_holds(self._session.gates)

    def assert_order(self, *nodes: str) -> None:
        """Fails unless these nodes started in this order. Others may come between."""
        __tracebackhide__ = True
        self._session.closing.note_assertion("assert_order", *nodes)
        assertions.order(self._session.journal, nodes)

    def assert_at_most_once(self, node: str, *, by: Collection[str] | None = None) -> None:
        """Fails if this tool had its effect twice with the same arguments. A served result counts as an effect.

        With `by`, only the arguments of these names are compared.
        """
        __tracebackhide__ = True
        self._session.closing.note_assertion("assert_at_most_once", node, by=by)
        assertions.at_most_once(self._session, node, by)

    def assert_usage(self, *, max_input_tokens: int | None = None, max_output_tokens: int | None = None) -> None:
        __tracebackhide__ = True
        self._session.closing.note_assertion(
            "assert_usage", max_input_tokens=max_input_tokens, max_output_tokens=max_output_tokens
        )
        assertions.usage(self._session.journal, max_input_tokens, max_output_tokens)

    # The debugger

    @property
    def enabled(self) -> bool:
        """False if a switch has turned this live harness off, so that it wraps nothing."""
        return self._enabled

    @property
    def attached(self) -> bool:
        return self._session.gates.debugger is not None

    def ready(self, timeout: float = 2.0) -> bool:
        """Waits for a debugger. After True its breakpoints apply to the very next call; after False, carry on."""
        return run_sync(self._ready(SYNC, timeout))

    async def ready_async(self, timeout: float = 2.0) -> bool:
        """`ready` for asyncio and trio."""
        return await self._ready(ASYNC, timeout)

    async def _ready(self, io: IO, timeout: float) -> bool:
        timeout = seconds("timeout", timeout)
        return self._link is not None and await self._link.ready(io, timeout)
