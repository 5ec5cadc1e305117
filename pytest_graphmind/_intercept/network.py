"""Keeps a test on this machine. A connection, a lookup or a packet for anywhere else is refused before it leaves."""

from __future__ import annotations

import asyncio
import contextlib
import functools
import ipaddress
import itertools
import os
import re
import socket
import ssl
import sys
import threading
import weakref
from collections import defaultdict
from collections.abc import Awaitable, Callable, Iterator
from functools import lru_cache, partial
from subprocess import Popen
from types import FrameType
from typing import Any
from urllib.parse import urlsplit

from .._base.diff import printable
from .._base.stacks import all_stacks, stack, users_line
from .._engine.session import Session
from ..errors import GraphMindError, ReplayError
from .direct import DIRECT
from .owners import Patch, handovers
from .patches import Patches

NETWORK: Patches[None] = Patches()
_LOOKUPS = ("getaddrinfo", "gethostbyname", "gethostbyname_ex", "gethostbyaddr", "getnameinfo")
# Among the arguments of `Popen.__init__`.
_PLACE_OF_ENV = 11
# What switches off each library that sends traces by itself, by the start of its modules' names.
_TRACERS = {
    "agents.tracing": "OPENAI_AGENTS_DISABLE_TRACING=1",
    "langsmith.": "LANGSMITH_TRACING=false",
    "logfire.": "LOGFIRE_SEND_TO_LOGFIRE=false",
    "opentelemetry.exporter.": "OTEL_SDK_DISABLED=true",
}
# The names under which each address was found, so that `allow_hosts` can go by name.
_names: dict[str, set[str]] = defaultdict(set)
# Connections that the harness itself uses, as to the API while recording.
_ours: weakref.WeakSet[socket.socket] = weakref.WeakSet()


def start(session: Session) -> None:
    NETWORK.start(session, None, targets)


def check_not_in_a_replay() -> None:
    """A live harness that has scripts of its own keeps its calls, but a replay around it keeps the network closed."""
    __tracebackhide__ = True
    if (test := NETWORK.owner()) and not test.policy.may_go_live:
        message = "a live harness inside a replay tried to call the API. Script all of its replies, or none."
        raise test.failures.latch(ReplayError(message, reason="connection"))


@functools.cache
def targets() -> list[Patch]:
    return [*_targets()]


def _targets() -> Iterator[Patch]:
    yield from handovers()
    # An audit hook would come too late: `connect` looks a name up before it reports.
    for name in _LOOKUPS:
        yield socket, name, _lookup
    yield asyncio.BaseEventLoop, "getaddrinfo", _loop_lookup
    for name, place in (
        ("connect", 0),
        ("connect_ex", 0),
        ("sendto", -1),
        ("sendmsg", 3),
        ("send", None),
        ("sendall", None),
    ):
        if hasattr(socket.socket, name):
            yield socket.socket, name, partial(_sending, place)
    for name in ("send", "write"):
        yield ssl.SSLSocket, name, partial(_sending, None)
    yield Popen, "__init__", _starting


def _starting(original: Callable[..., None]) -> Callable[..., None]:
    """A child's sockets are out of sight, but its SDKs take their address from its environment."""

    @functools.wraps(original)
    def __init__(*args: object, **kwargs: Any) -> None:
        __tracebackhide__ = True
        session = NETWORK.owner()
        is_replay = session and NETWORK.is_open(session) and not session.policy.may_go_live
        if session and is_replay and len(args) <= _PLACE_OF_ENV:
            from .dead_end import diverted

            given = os.environ if kwargs.get("env") is None else kwargs["env"]
            environment = {os.fsdecode(name): os.fsdecode(value) for name, value in given.items()}
            if variables := diverted(session, environment, partial(is_closed_to, session), _asking_line()):
                kwargs["env"] = environment | variables
        original(*args, **kwargs)

    return __init__


def _lookup(original: Callable[..., object]) -> Callable[..., object]:
    @functools.wraps(original)
    def lookup(*args: object, **kwargs: object) -> object:
        __tracebackhide__ = True
        asked = args[0] if args else kwargs.get("host")
        host = _text(asked[0] if isinstance(asked, tuple) else asked)
        is_reverse = original.__name__ in ("gethostbyaddr", "getnameinfo")
        if is_reverse or not _address(host):
            _check(host, args[1] if args[1:] and not is_reverse else None, is_lookup=True)
        found = original(*args, **kwargs)
        for address in () if is_reverse else re.findall(r"'([\da-f.:]+)'", repr(found)):
            _names[address].add(host)
        return found

    return lookup


def _loop_lookup(original: Callable[..., Awaitable[object]]) -> Callable[..., Awaitable[object]]:
    """The lookup itself runs in a pool, where the line that asked for it is out of sight."""

    @functools.wraps(original)
    async def lookup(loop: object, host: object, port: object, **options: object) -> object:
        __tracebackhide__ = True
        if not _address(_text(host)):
            _check(_text(host), port, is_lookup=True)
        return await original(loop, host, port, **options)

    return lookup


def _sending(place: int | None, original: Callable[..., object]) -> Callable[..., object]:
    """`place` is that of the address among the arguments. Without one it is the peer's: a pool may be warm."""

    @functools.wraps(original)
    def method(self: socket.socket, /, *args: object, **kwargs: object) -> object:
        __tracebackhide__ = True
        if DIRECT.get():
            _ours.add(self)
        elif self not in _ours:
            address = args[place] if place is not None and len(args) > max(place, 0) else None
            with contextlib.suppress(OSError):  # It is not connected, of which the call itself will complain.
                address = address or self.getpeername()
            if isinstance(address, tuple) and address[1:] and self.family in (socket.AF_INET, socket.AF_INET6):
                try:
                    _check(_text(address[0]), address[1])
                except GraphMindError:
                    if place == 0:
                        self.close()  # Callers clean up only after an OSError.
                    raise
        return original(self, *args, **kwargs)

    return method


def _text(host: object) -> str:
    return host.decode(errors="replace") if isinstance(host, bytes | bytearray) else str(host or "")


@lru_cache(256)
def _address(host: str) -> ipaddress.IPv4Address | ipaddress.IPv6Address | None:
    try:
        address = ipaddress.ip_address(host)
    except ValueError:
        return None
    return getattr(address, "ipv4_mapped", None) or address


def _is_local(host: str) -> bool:
    if address := _address(host):
        return address.is_loopback or address.is_unspecified
    return host.lower().removesuffix(".").rpartition(".")[2] in ("", "localhost")


def _is_proxy(port: object) -> bool:
    """A proxy on loopback leads off the machine."""
    for name in ("http_proxy", "https_proxy", "all_proxy", "HTTP_PROXY", "HTTPS_PROXY", "ALL_PROXY"):
        if proxy := os.environ.get(name):
            with contextlib.suppress(ValueError):
                parts = urlsplit(proxy if "//" in proxy else f"//{proxy}")
                if parts.port == port and _is_local(parts.hostname or ""):
                    return True
    return False


def _check(host: str, port: object, is_lookup: bool = False) -> None:
    __tracebackhide__ = True
    local = _is_local(host) or (is_lookup and host == socket.gethostname())
    if DIRECT.get() or (local and (is_lookup or not _is_proxy(port))):
        return
    session = NETWORK.owner()
    if session is None or _is_allowed(session, host) or (session.policy.saves and session.runs.in_served_tool()):
        return
    name = min(_names.get(host) or [host])
    place = printable(session.scrubber.text(f"{name}:{port}" if port else name))
    where = f"  at {line}\n" if (line := _asking_line()) else ""
    what = f"the proxy at {place}" if local else place
    tracer = _tracer_advice()
    failures = session.failures
    if failures.closed or failures.forks.in_child:
        failures.check_open(f"a connection to {what}", where + tracer)
    verb = "was made while recording, but a replay would refuse it" if session.policy.saves else "was refused"
    cures = (
        f"{tracer}Otherwise"
        if tracer
        else (
            "Either serve the tool that makes it, with replay_tools=[name] or wrap_tools(tools, replay=[name]),\n"
            "or record such requests, with http=True,\nor"
        )
    )
    error = ReplayError(
        f"a connection to {what} {verb}: a replay does not leave this machine\n{where}{cures}"
        f" leave this host alone, with allow_hosts=[{name!r}].",
        reason="connection",
    )
    if not session.policy.saves:
        raise failures.latch(error)
    # A lookup, a connect and each send all come here.
    if not any(str(known).startswith(f"a connection to {printable(name)}") for known in failures.errors):
        failures.latch(error)


def is_closed_to(session: Session, host: str) -> bool:
    return not (session.policy.only_watches or _is_local(host) or session.options.leaves_alone(host))


def _tracer_advice() -> str:
    # A tracer may as well be far up the stack, around the user's own function.
    inner = itertools.takewhile(lambda frame: not users_line([frame]), stack(sys._getframe()))
    modules = (frame.f_globals.get("__name__", "") for frame in inner)
    switch = next((cure for name in modules for start, cure in _TRACERS.items() if name.startswith(start)), None)
    return f"A library is sending traces. Switch that off in tests, with the variable {switch}.\n" if switch else ""


def _is_allowed(session: Session, host: str) -> bool:
    options = session.options
    if _address(host) and host not in _names:
        # The connection may be older than the patches. A lookup of an allowed name is allowed.
        for name in options.allow_hosts:
            if not (_address(name) or re.search(r"[*?[]", name)):
                with contextlib.suppress(OSError, UnicodeError):
                    socket.getaddrinfo(name, None)
    return any(map(options.leaves_alone, (host, *_names.get(host, ()))))


def _asking_line() -> str | None:
    """A library may connect from a task or a thread of its own. Then some other one waits in the user's code."""
    here = [*stack(sys._getframe())]
    in_task = itertools.takewhile(lambda frame: frame.f_globals.get("__name__") != "asyncio.events", here)
    tasks = asyncio.all_tasks() if asyncio._get_running_loop() else ()
    waiting = [_awaiting(task.get_coro()) for task in tasks]
    candidates = [[*in_task], *waiting, here, all_stacks().get(threading.main_thread().ident, [])]
    return next(filter(None, map(users_line, candidates)), None)


def _awaiting(coroutine: object) -> list[FrameType]:
    frames = []
    while frame := getattr(coroutine, "cr_frame", None):
        frames.append(frame)
        coroutine = getattr(coroutine, "cr_await", None)
    return frames[::-1]
