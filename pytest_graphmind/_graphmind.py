"""The harness: the one object that a test talks to."""

from __future__ import annotations

import contextlib
import functools
import os
import re
import warnings
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from concurrent.futures import Future
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, Generic, Self, TypeVar, Unpack, overload

from pydantic import ValidationError

from . import _assertions, _tools
from ._anthropic import capture, clients
from ._closing import Closing
from ._context import OPEN_SESSIONS, OPENED_FILES, SCOPE, Scope
from ._explore.stand_in import StandIn
from ._faults import Fault
from ._gates.hold import HeldGate, Hold
from ._gates.jobs import Job
from ._gates.machine import Point
from ._gates.order import FinishingOrder
from ._gates.pause import Pause, Target, check_count, check_node
from ._gates.run_scope import RunScope
from ._gates.scripts import Decisions, PlannedFault, Script
from ._io import ASYNC, IO, SYNC, run_sync
from ._jsonable import jsonable
from ._link.saving import save_events
from ._options import Arguments, Options, seconds
from ._player import Player
from ._records import CallRecord, Counts, SentRequest
from ._replies import Reply
from ._session import Session
from .errors import GraphMindWarning, InvariantError, UnsupportedClientError, UsageError
from .events import _PAYLOADS, Event

if TYPE_CHECKING:
    from ._explore.report import ExploreReport
    from ._graph.graph import Graph
    from ._link.link import Link

T = TypeVar("T")
E = TypeVar("E", bound=BaseException)
_Where = Callable[[Pause], object] | None
_Answer = Reply | str | Callable[[dict[str, Any]], Reply | str]
_Replay = bool | Collection[str] | None
_STATS = ("requests", "live", "recorded", "scripted", "fault", "tools_run", "tools_served", "pauses")


@dataclass
class Raised(Generic[E]):
    """`value` is the error, once the block has ended."""

    value: E = None  # type: ignore[assignment]


class GraphMind:
    """Records, replays and gates the calls of an agent. docs/reference.md lists the options.

    Leaving a `with` block disposes of it, runs the closing checks and, if all passed, saves.
    """

    def __init__(self, **options: Unpack[Arguments]) -> None:
        __tracebackhide__ = True
        self._open(Options.parse(options))

    @classmethod
    def _of(cls, options: Options) -> Self:
        __tracebackhide__ = True
        harness = cls.__new__(cls)
        harness._open(options)
        return harness

    def _open(self, options: Options) -> None:
        __tracebackhide__ = True
        OPENED_FILES.update(filter(None, (options.cassette, options.base)))
        self._session = session = Session(options)
        self._player = Player(session)
        self._closing = Closing(session)
        self._closing.arranged.append(self._player)
        self._link: Link | None = None
        self._disabled_by = options.disabled_by
        if self._disabled_by:
            session.closed = True  # A live session that is closed gets out of the way.
            return
        if options.http:
            from ._http.traffic import OtherTraffic

            self._closing.traffic = OtherTraffic(session)
        OPEN_SESSIONS.append(session)
        if options.capture:
            capture.start(session, self._player)
        if url := options.debugger_url:
            from ._link.link import open_link

            with contextlib.ExitStack() as on_failure:
                on_failure.callback(self.dispose)
                self._link = open_link(session, url)
                on_failure.pop_all()

    def __enter__(self) -> Self:
        self._outside = SCOPE.get()
        if self.enabled:
            SCOPE.set(Scope(self._session, None, None, self._outside))
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        __tracebackhide__ = True
        SCOPE.set(self._outside)
        try:
            if error is None:
                self._closing.let_jobs_finish()
        finally:
            self.dispose()
        if error is None:
            self._closing.check(final=True)
            self._closing.save()
        elif cause := self._closing.cause_of(error):
            raise cause

    async def __aenter__(self) -> Self:
        return self.__enter__()

    async def __aexit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        __tracebackhide__ = True
        self.__exit__(kind, error, traceback)

    def dispose(self) -> None:
        """Releases held calls, hangs up and undoes `capture`. It neither checks nor saves, and may be repeated."""
        try:
            self._closing.dispose()
        finally:
            if self._link:
                self._link.close()
            capture.stop(self._session)
            with contextlib.suppress(ValueError):
                OPEN_SESSIONS.remove(self._session)

    @property
    def mode(self) -> str:
        return self._session.options.mode

    # The debugger

    @property
    def enabled(self) -> bool:
        """False if a switch has turned this live harness off, so that it wraps nothing."""
        return self._disabled_by is None

    @property
    def attached(self) -> bool:
        return self._session.debugger is not None

    def ready(self, timeout: float = 2.0) -> bool:
        """Waits for a debugger. After True its breakpoints apply to the very next call; after False, carry on."""
        return run_sync(self._ready(SYNC, timeout))

    async def ready_async(self, timeout: float = 2.0) -> bool:
        """`ready` for asyncio and trio."""
        return await self._ready(ASYNC, timeout)

    async def _ready(self, io: IO, timeout: float) -> bool:
        timeout = seconds("timeout", timeout)
        return self._link is not None and await self._link.ready(io, timeout)

    def save_events(self, path: str | os.PathLike[str]) -> Path:
        """Writes the events so far, scrubbed, for `pytest-graphmind script`, `push` and `report`."""
        __tracebackhide__ = True
        return save_events(self._session, Path(path))

    # Clients, tools and runs

    def wrap_client(self, client: T) -> T:
        """A client of the same type whose requests go through this harness. Yours is left alone."""
        __tracebackhide__ = True
        if not self.enabled:
            return client
        try:
            clients.check_client(client)
        except UnsupportedClientError as error:
            if self.mode != "live":
                raise
            warnings.warn(str(error), GraphMindWarning, stacklevel=2)
            return client
        # A tool's event may hold the key, and reach the debugger, before any request has shown it to us.
        with self._session.lock:
            self._session.scrubber.learn(getattr(client, name, None) for name in ("api_key", "auth_token"))
        return clients.wrap_client(self._session, self._player, client)  # type: ignore[no-any-return]

    @overload
    def wrap_tools(self, tools: Mapping[str, T], replay: _Replay = None) -> dict[str, T]: ...  # type: ignore[overload-overlap]
    @overload
    def wrap_tools(self, tools: Iterable[T], replay: _Replay = None) -> list[T]: ...
    def wrap_tools(self, tools: Any, replay: _Replay = None) -> Any:
        """Gates each tool. Those in `replay` (True for all) are served from the cassette instead of being run."""
        __tracebackhide__ = True
        if not self.enabled:
            return tools
        if not isinstance(tools, Iterable) or isinstance(tools, str):
            raise UsageError(f"wrap_tools() takes a mapping or a list of tools, not {tools!r}")
        if isinstance(tools, Mapping):
            named = list(tools.items())
        else:
            # A tool runner's list may hold plain definitions too, such as that of web search.
            named = [(None if isinstance(tool, Mapping) else _tools.name_of(tool), tool) for tool in tools]
        listed = (
            None if replay is None or isinstance(replay, bool) else {replay} if isinstance(replay, str) else {*replay}
        )
        if unknown := sorted((listed or set()) - {name for name, _ in named}):
            known = ", ".join(str(name) for name, _ in named if name)
            raise UsageError(f"replay= names {unknown[0]!r}, which is not among these tools: {known}")

        def wrap(name: str | None, tool: Any) -> Any:
            served = replay if listed is None else (name in listed or None)
            return tool if name is None else self.tool(name, tool, served)  # type: ignore[arg-type]

        wrapped = [wrap(name, tool) for name, tool in named]
        return dict(zip(tools, wrapped, strict=True)) if isinstance(tools, Mapping) else wrapped

    @overload
    def tool(self, name: str | None = None, *, replay: bool | None = None) -> Callable[[T], T]: ...
    @overload
    def tool(self, name: str, fn: T, replay: bool | None = None) -> T: ...
    @overload
    def tool(self, name: T, *, replay: bool | None = None) -> T: ...
    def tool(self, name: Any = None, fn: Any = None, replay: bool | None = None) -> Any:
        """Gates one tool: `gm.tool("search", fn)`, `@gm.tool`, or `@gm.tool("search", replay=True)`."""
        __tracebackhide__ = True
        if name is not None and not isinstance(name, str):
            name, fn = None, name
        if fn is None:
            return functools.partial(self.tool, name, replay=replay)
        return _tools.wrap_tool(self._session, name or _tools.name_of(fn), fn, replay) if self.enabled else fn

    def run(self, name: str) -> RunScope:
        """`with gm.run(name) as run:` or `async with`. The calls inside are one run, which an abort ends."""
        return RunScope(self._session, name)

    # Scripts

    def on(self, node: str, point: Point = "before", *, call: int | None = None, where: _Where = None) -> Decisions:
        """Scripts decisions for a gate: `gm.on("tool:search", "error").retry(times=2).inject([])`."""
        __tracebackhide__ = True
        script = Script(self._session, Target(node, point, call, where))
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
        """Ends an agent that makes more model and tool calls than this, whatever it catches, and fails the test."""
        __tracebackhide__ = True
        check_count("most", most)
        self._session.call_limit = most

    def start(self, fn: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Future[Any]:
        """Runs a sync or async agent in the background."""
        __tracebackhide__ = True
        if self.enabled:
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

    # What happened

    @property
    def events(self) -> list[Event]:
        return [Event.from_wire(event.to_wire()) for event in self._session.log.snapshot()]

    @property
    def requests(self) -> list[SentRequest]:
        """One for each HTTP attempt."""
        with self._session.lock:
            return list(self._session.requests)

    @property
    def graph(self) -> Graph:
        """The runs, steps and tools so far, ordered by cause. Compare it with `graph_snapshot`."""
        from ._graph.graph import graph_of

        return graph_of(self._session)

    def calls(self, node: str) -> list[CallRecord]:
        """One for each logical call of a node, in the order in which they started."""
        __tracebackhide__ = True
        check_node(node, kinds="tool|agent")
        with self._session.lock:
            return [call.record() for call in self._session.calls if node in (call.node, f"{call.kind}:*")]

    @property
    def usage(self) -> Counts:
        """Tokens summed over all replies, under the SDK's field names."""
        return Counts(self._session.usage)

    @property
    def stats(self) -> Counts:
        session = self._session
        calls = {"model_calls": session.call_numbers["llm"], "tool_calls": session.call_numbers["tool"]}
        now = {"held": len(session.gates.paused), "events": session.log.seq}
        return Counts({**{name: session.stats[name] for name in _STATS}, **calls, **now})

    def emit(self, type: str, payload: Mapping[str, Any] | None = None) -> None:
        """Adds an event of your own to the current run."""
        __tracebackhide__ = True
        data = jsonable({} if payload is None else payload)
        if not isinstance(type, str) or not isinstance(data, dict):
            raise UsageError(f"emit() takes a type name and a mapping, not {type!r} and {payload!r}")
        if type in _PAYLOADS:
            try:
                _PAYLOADS[type].model_validate(data)
            except ValidationError as error:
                raise UsageError(f"that is not the payload of a {type} event: {error}") from None
        if not self._session.closed:
            self._session.emit(type, data)

    # Assertions and exploring

    def assert_no_requests_during_holds(self) -> None:
        """Fails if any request left, from any call, while a call was held."""
        __tracebackhide__ = True
        _assertions.no_requests_during_holds(self._session)

    def assert_order(self, *nodes: str) -> None:
        """Fails unless these nodes started in this order. Others may come between."""
        __tracebackhide__ = True
        _assertions.order(self._session, nodes)

    def assert_at_most_once(self, node: str) -> None:
        """Fails if this tool had its effect twice with the same arguments. A served result counts as an effect."""
        __tracebackhide__ = True
        _assertions.at_most_once(self._session, node)

    def assert_usage(self, *, max_input_tokens: int | None = None, max_output_tokens: int | None = None) -> None:
        __tracebackhide__ = True
        _assertions.usage(self._session, max_input_tokens, max_output_tokens)

    def explore(
        self, scenario: Callable[[GraphMind], object], depth: int = 1, *, max_runs: int = 500, timeout: float = 10
    ) -> ExploreReport:
        """Runs `scenario(fresh_harness)` clean, then once for each fault, abort and finishing order."""
        __tracebackhide__ = True
        from ._explore.explorer import explore

        return explore(self, scenario, depth, max_runs, timeout)
