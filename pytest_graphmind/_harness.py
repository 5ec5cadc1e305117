"""The harness: the one object that a test talks to."""

from __future__ import annotations

import contextlib
import functools
import os
import warnings
from collections.abc import Callable, Collection, Iterable, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self, TypeVar, Unpack, overload

from ._base.io import ASYNC, IO, SYNC, run_sync
from ._debugger.saving import save_events
from ._engine.calls.run import RunScope
from ._engine.checks.closing import Closing
from ._engine.playback.playback import Player
from ._engine.session import Session
from ._engine.state.scope import OPEN_SESSIONS, OPENED_FILES, SCOPE, Scope
from ._inspecting import Inspecting
from ._intercept.sdk import capture, clients
from ._intercept.tools import name_of, wrap_tool
from ._options import Arguments, Options, seconds
from ._scripting import Scripting
from .errors import GraphMindWarning, UnsupportedClientError, UsageError

if TYPE_CHECKING:
    from ._debugger.link import Link
    from ._explore.report import ExploreReport

T = TypeVar("T")
_Replay = bool | Collection[str] | None


class GraphMind(Scripting, Inspecting):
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
            from ._intercept.http.traffic import ToolTraffic

            self._closing.traffic = ToolTraffic(session)
        OPEN_SESSIONS.append(session)
        if options.capture:
            capture.start(session, self._player)
        if url := options.debugger_url:
            from ._debugger.link import open_link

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
            named = [(None if isinstance(tool, Mapping) else name_of(tool), tool) for tool in tools]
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
        return wrap_tool(self._session, name or name_of(fn), fn, replay) if self.enabled else fn

    def run(self, name: str) -> RunScope:
        """`with gm.run(name) as run:` or `async with`. The calls inside are one run, which an abort ends."""
        return RunScope(self._session, name)

    def explore(
        self, scenario: Callable[[GraphMind], object], depth: int = 1, *, max_runs: int = 500, timeout: float = 10
    ) -> ExploreReport:
        """Runs `scenario(fresh_harness)` clean, then once for each fault, abort and finishing order."""
        __tracebackhide__ = True
        from ._explore.explorer import explore

        return explore(self, scenario, depth, max_runs, timeout)
