"""One harness's connection to a debugger. It lives in a thread of its own, so the agent never waits for a socket."""

from __future__ import annotations

import asyncio
import atexit
import contextlib
import os
import threading

from websockets.asyncio.client import ClientConnection

from .._base import clock, switches
from .._base.io import IO, Signal
from .._engine.session import Session
from ..errors import UsageError
from . import protocol
from .controls import Controls
from .outbox import Outbox
from .protocol import NETWORK_ERRORS, Malformed

READY_SECONDS = 2.0
_FLUSH_SECONDS = 2.0
_FIRST_RETRY, _LAST_RETRY, _EAGER_RETRY = 0.2, 10.0, 0.05

_open_links: set[Link] = set()


def open_link(session: Session, url: str) -> Link | None:
    """A bad address is an error in a test, but must not stop a live app."""
    __tracebackhide__ = True
    try:
        protocol.check_address(url)
    except UsageError as error:
        if not session.policy.only_watches:
            raise
        session.failures.warn("address", str(error))
        return None
    return Link(session, url)


class Link:
    def __init__(self, session: Session, url: str) -> None:
        self._session, self._url, self._hidden = session, url, switches.hidden()
        self._outbox: Outbox | None = None
        self._token: str | None = None
        self._sent = 0
        self._closing = False
        self._waiters: set[Signal] = set()
        # Set once the first attempt has attached or failed.
        self._tried = Signal()
        self._first_use_ends: float | None = None
        self._loop: asyncio.AbstractEventLoop | None = None
        self._news = asyncio.Event()
        self._thread = threading.Thread(target=self._run, name="graphmind-link", daemon=True)
        self._thread.start()
        _open_links.add(self)
        session.undo.callback(self.close)
        wait = session.options.debugger.wait_for_attach
        if wait or (wait is None and not session.policy.only_watches):
            session.gates.first_use = self._wait_on_first_use

    # In the app's threads and tasks

    async def ready(self, io: IO, timeout: float | None) -> bool:
        attached = Signal()
        with self._session.lock:
            if self._session.gates.debugger or self._closing:
                return not self._closing
            self._waiters.add(attached)
        try:
            self._wake()
            await io.wait(attached, timeout)
        finally:
            with self._session.lock:
                self._waiters.discard(attached)
        return self._session.gates.debugger is not None

    async def _wait_on_first_use(self, io: IO) -> None:
        """Calls that start while the first one waits share its deadline, or they would slip past the gates."""
        session, wait = self._session, self._session.options.debugger.wait_for_attach
        with session.lock:
            seconds = READY_SECONDS if wait is None or wait is True else wait
            self._first_use_ends = self._first_use_ends or clock.monotonic() + seconds
        remaining = max(0, self._first_use_ends - clock.monotonic())
        # A test is over in milliseconds, so it waits unasked, but only for as long as a debugger may be answering.
        await (io.wait(self._tried, remaining) if wait is None else self.ready(io, remaining))
        session.gates.first_use = None
        if session.options.attach and not session.gates.debugger:
            session.failures.warn("absent", f"--graphmind-attach: no debugger answered at {protocol.shown(self._url)}")

    def close(self) -> None:
        """Sends what is left, unless the debugger is too slow to take it."""
        if self._closing:
            return
        self._closing = True
        self._wake()
        if self._thread is not threading.current_thread():
            self._thread.join(_FLUSH_SECONDS)
        if self._loop and self._thread.is_alive():
            with contextlib.suppress(RuntimeError):  # It has ended just now.
                self._loop.call_soon_threadsafe(self._task.cancel)
            self._thread.join(_FLUSH_SECONDS)
        self._end()

    def leave_to_the_parent(self) -> None:
        """A forked child has no link thread, so nobody would ever release a call that it held."""
        self._loop = None
        self._session.lock._at_fork_reinit()  # type: ignore[attr-defined]  # noqa: SLF001
        self._end()

    def _wake(self) -> None:
        if self._loop:
            with contextlib.suppress(RuntimeError):  # The loop has ended.
                self._loop.call_soon_threadsafe(self._news.set)

    def _end(self) -> None:
        self._closing = True
        self._detach()
        self._session.gates.first_use = None
        self._tell_waiters()
        _open_links.discard(self)

    def _tell_waiters(self) -> None:
        with self._session.lock:
            for waiter in (self._tried, *self._waiters):
                waiter.set()

    def _detach(self) -> None:
        session = self._session
        with session.lock:
            controls, session.gates.debugger = session.gates.debugger, None
            session.journal.keeps_stacks = False
            if self._outbox is not None:
                session.journal.log.sinks.remove(self._outbox.add)
                self._sent, self._outbox = self._outbox.sent, None
            if isinstance(controls, Controls):
                for visit in controls.held():
                    controls.release(visit, "detached")

    # In the link's thread

    def _run(self) -> None:
        try:
            with contextlib.suppress(asyncio.CancelledError), protocol.runner() as runner:
                runner.run(self._keep_dialling())
        except Exception as fault:  # Such as a test plugin that forbids sockets.
            self._warn_of(fault)
        finally:
            self._end()

    def _warn_of(self, fault: Exception) -> None:
        self._session.failures.warn(
            "fault", f"the link to the debugger failed with {type(fault).__name__}; calls go on"
        )

    async def _keep_dialling(self) -> None:
        task = asyncio.current_task()
        assert task
        self._task, self._loop = task, asyncio.get_running_loop()
        delay = _FIRST_RETRY
        while True:
            began = clock.monotonic()
            await self._attend_one_debugger()
            self._tried.set()
            if clock.monotonic() - began > _LAST_RETRY:
                delay = _FIRST_RETRY
            self._news.clear()
            if not self._closing:
                with contextlib.suppress(TimeoutError):
                    await asyncio.wait_for(self._news.wait(), _EAGER_RETRY if self._waiters else delay)
            if self._closing:
                return
            delay = delay if self._waiters else min(delay * 2, _LAST_RETRY)

    async def _attend_one_debugger(self) -> None:
        session = self._session
        try:
            app = session.scrubber.text(session.options.debugger.app)
            async with protocol.attach(self._url, app=app, resumeToken=self._token) as (socket, ack):
                self._token = ack.session_token or self._token
                controls = Controls(session, ack)
                with session.lock:
                    self._outbox = outbox = Outbox(session, controls, self._hidden, self._sent, self._wake)
                    session.journal.log.sinks.append(outbox.add)
                    session.gates.debugger, session.journal.keeps_stacks = controls, True
                    self._tell_waiters()
                await self._converse(socket, controls, outbox)
        except NETWORK_ERRORS:
            pass
        except Malformed as fault:
            session.failures.warn(
                "frame", f"{protocol.shown(self._url)} does not answer as a GraphMind debugger ({fault})"
            )
        except Exception as fault:
            self._warn_of(fault)
        finally:
            self._detach()

    async def _converse(self, socket: ClientConnection, controls: Controls, outbox: Outbox) -> None:
        tasks = [asyncio.create_task(work) for work in (self._listen(socket, controls), self._tell(socket, outbox))]
        try:
            done, _ = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
            await done.pop()
        finally:
            for task in tasks:
                task.cancel()
            await asyncio.gather(*tasks, return_exceptions=True)

    async def _listen(self, socket: ClientConnection, controls: Controls) -> None:
        async for text in socket:
            try:
                if isinstance(text, str):
                    controls.obey(text)
            except Malformed as fault:
                self._session.failures.warn("frame", f"a malformed frame from the debugger was ignored ({fault})")

    async def _tell(self, socket: ClientConnection, outbox: Outbox) -> None:
        while not self._closing or len(outbox):
            self._news.clear()
            for event in outbox.take():
                await protocol.send(socket, event)
                await asyncio.sleep(0)  # A backlog must not keep decisions from being read.
            if not self._closing and not len(outbox):
                await self._news.wait()
        await socket.close()


@atexit.register
def _flush_at_exit() -> None:
    for link in list(_open_links):
        link.close()


def _leave_to_the_parent() -> None:
    for link in list(_open_links):
        link.leave_to_the_parent()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_leave_to_the_parent)
