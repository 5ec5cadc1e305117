"""Which requests of the process are a harness's to record and replay."""

from __future__ import annotations

import http.client
import sys
from collections.abc import Iterator
from functools import partial
from urllib.parse import urlsplit

from ..._base.stacks import stack
from ..._engine.session import Session
from ...errors import UsageError
from ..direct import DIRECT, goes_to_our_server
from ..owners import Patch
from ..patches import Patches
from . import connections, connectors, transports
from .attempt import Attempt

_PATCHES: Patches[None] = Patches("http")


def start(session: Session) -> None:
    __tracebackhide__ = True
    _excuse(session, everything=False)
    session.checks.append(check := partial(_is_left_to_vcrpy, session))
    check()
    _PATCHES.start(session, None, _targets)


def _targets() -> Iterator[Patch]:
    for library in (connections, transports, connectors):
        yield from library.targets(_begin)


def _begin(url: str) -> Attempt | None:
    __tracebackhide__ = True
    if DIRECT.get() or goes_to_our_server(url) or not (claimed := _PATCHES.claim()):
        return None
    session = claimed[0]
    if session.options.leaves_alone(urlsplit(url).hostname or "") or session.is_in_a_served_tools_child:
        return None
    return None if _is_left_to_vcrpy(session) else Attempt(session)


def _is_left_to_vcrpy(session: Session) -> bool:
    __tracebackhide__ = True
    # vcrpy lifts its patches while it sends.
    modules = (str(frame.f_globals.get("__name__")) for frame in stack(sys._getframe()))
    if "cassette" not in vars(http.client.HTTPConnection) and not any(name.startswith("vcr.") for name in modules):
        return False
    if not session.http_is_implied:
        error = UsageError(
            "http=True and a vcrpy cassette both want this test's HTTP requests, and each would miss some.\n"
            "Remove the vcr marker (its file can be the base=), or pass http=False and leave them to vcrpy."
        )
        raise session.failures.latch(error)
    _excuse(session, everything=True)
    return True


def _excuse(session: Session, everything: bool) -> None:
    """A recorded request that this run will not be shown is not due."""
    state = session.playback.state
    for exchange in (*state.own.recording.exchanges, *state.base.recording.exchanges):
        if exchange.request.is_plain and (everything or session.options.leaves_alone(exchange.request.host)):
            exchange.optional = True
