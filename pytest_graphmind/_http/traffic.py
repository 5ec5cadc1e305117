"""What answers a request that is not the SDK's, and what of it is saved."""

from __future__ import annotations

import contextlib
import http.client
import threading
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from .._cassettes.files import Unreadable
from .._session import Session
from .._wire.request import Part, Request
from ..errors import UsageError
from . import connections, file, transports
from .cleaning import Cleaner
from .direct import DIRECT, direct
from .messages import Interaction, Received, Sent, header
from .patches import Patches, Target
from .tapes import Tapes

_PATCHES: Patches[OtherTraffic] = Patches("http")


def _targets() -> Iterator[Target]:
    yield from connections.targets(_begin)
    yield from transports.targets(_begin)


def _begin() -> _Attempt | None:
    __tracebackhide__ = True
    claimed = None if DIRECT.get() else _PATCHES.claim()
    return claimed and _Attempt(claimed[1])


def _refuse_a_second_recorder() -> None:
    __tracebackhide__ = True
    if hasattr(http.client.HTTPConnection, "cassette"):
        raise UsageError(
            "http=True and a vcrpy cassette both want this test's HTTP requests, and each would miss some.\n"
            "Remove the vcr marker (its file can be the base=), or pass http=False and leave them to vcrpy."
        )


class OtherTraffic:
    def __init__(self, session: Session) -> None:
        __tracebackhide__ = True
        _refuse_a_second_recorder()
        self.session = session
        self.cleaner = Cleaner(session.scrubber)
        self.tapes = Tapes(session, self.cleaner)
        # What this run would save, under the numbers of its requests.
        self.used: dict[int, Interaction] = {}
        self.failures: list[tuple[Sent, Exception]] = []
        self.needs_a_file = self.went_live = False
        _PATCHES.start(session, self, _targets)

    def stop(self) -> None:
        _PATCHES.stop(self.session)

    def check(self, final: bool, on_course: bool) -> None:
        __tracebackhide__ = True
        if not final:
            _refuse_a_second_recorder()
        with self.session.lock:
            own, used = self.tapes.own, list(self.used.values())
            left = [item for item in own.waiting if final or not item.in_teardown]
        if left and on_course and self.session.options.mode == "replay" and not self.session.deck.own.recording.foreign:
            raise self.tapes.unplayed(left)
        if outage := self.tapes.outage(self.failures, used):
            raise outage

    def changes(self) -> dict[Path, str | None]:
        own = self.tapes.own
        assert own.path
        # A cassette of the model's calls must not depend on the base for the tools' requests.
        if not self.used or not (self.needs_a_file or self.session.deck.needs_a_file):
            return {own.path: None} if own.path.exists() else {}
        if not self.went_live and not own.waiting and len(self.used) == len(own.interactions):
            return {}
        return {own.path: file.render(own.path, (self.used[number] for number in sorted(self.used)), self.cleaner)}


class _Attempt:
    """One request, from the library that sends it."""

    def __init__(self, traffic: OtherTraffic) -> None:
        self._traffic, self._session = traffic, traffic.session
        self._in_served_tool = _in_served_tool(self._session)
        self.is_kept = self._session.options.recording and not self._in_served_tool

    def ask(self, sent: Sent) -> Received | None:
        __tracebackhide__ = True
        session, traffic, tapes = self._session, self._traffic, self._traffic.tapes
        with session.lock:
            if not session.passes_through:
                session.check_open()
            # A plain live harness writes nothing, and must not collect the secrets of weeks.
            is_plain = session.options.mode == "live" and not (tapes.own.found or tapes.base.found)
            with self._readable(sent):
                self._sent = sent if is_plain else traffic.cleaner.request(sent)
            found = None if self._in_served_tool else tapes.play(self._sent)
            if found is None and session.options.mode == "replay":
                raise session.latch(tapes.miss(self._sent, session.stats["requests"] + 1))
            # `offline` is about the model, whose retries need not wait in a replay.
            offline = session.offline
            self._number = session.note_request(_shown(sent, self._sent), "recorded" if found else "live").number
            session.offline = offline
            if found is None:
                return None
            traffic.used[self._number] = Interaction(found.sent, found.received, session.deck.in_teardown)
            traffic.needs_a_file |= len(tapes.own.waiting) < len(tapes.own.interactions)
        received = found.received
        if header(received.headers, "content-length"):
            return received
        headers = [*received.headers, ("content-length", str(len(received.body)))]
        return Received(received.status, received.reason, headers, received.body)

    @contextlib.contextmanager
    def sending(self) -> Iterator[None]:
        __tracebackhide__ = True
        try:
            with direct():
                yield
        except Exception as error:
            self.lost(error)
            raise

    def lost(self, error: Exception) -> None:
        if self.is_kept:
            self._traffic.failures.append((self._sent, error))

    def keep(self, received: Received) -> None:
        __tracebackhide__ = True
        session, traffic = self._session, self._traffic
        with session.lock, self._readable(self._sent):
            cleaned = traffic.cleaner.response(received)
            traffic.used[self._number] = Interaction(self._sent, cleaned, session.deck.in_teardown)
            traffic.needs_a_file = traffic.went_live = True

    def refuse(self, sent: Sent, cause: object) -> Exception:
        bare = self._traffic.cleaner.request(Sent(sent.method, sent.url, [], b""))
        return self._session.latch(self._traffic.tapes.unrecordable(bare, cause))

    @contextlib.contextmanager
    def _readable(self, sent: Sent) -> Iterator[None]:
        __tracebackhide__ = True
        try:
            yield
        except Unreadable as cause:
            raise self.refuse(sent, cause) from None


def _in_served_tool(session: Session) -> bool:
    """Replay never runs the body of a served tool, so the requests inside one are not recorded."""
    run, call = session.scope()
    if run is None and session.options.recording and threading.current_thread() is not threading.main_thread():
        # A thread that a tool started has lost the context, so go by which bodies are running.
        with session.lock:
            held = {stop.call for stop in session.gates.paused.values()}
            running = [item for item in session.calls if item.kind == "tool" and item.executions and not item.status]
            running = [item for item in running if item not in held]
        return bool(running) and all(map(_is_served, running))
    return _is_served(call)


def _is_served(call: Any) -> bool:
    return call is not None and (call.served or _is_served(call.within))


def _shown(sent: Sent, cleaned: Sent) -> Request:
    """For `gm.requests`. The endpoint appears in messages, so it comes without secrets."""
    content = sent.content if isinstance(sent.content, dict) else {"(content)": sent.content} if sent.body else {}
    parts = cleaned.parts
    endpoint = parts.path + (f"?{parts.query}" if parts.query and cleaned is not sent else "")
    return Request(cleaned.method, parts.hostname or "", endpoint, {k: Part(v) for k, v in content.items()}, None)
