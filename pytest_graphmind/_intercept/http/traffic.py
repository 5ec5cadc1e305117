"""What answers a request that is not the SDK's, and what of it is saved."""

from __future__ import annotations

import contextlib
import http.client
from collections.abc import Iterator
from pathlib import Path
from urllib.parse import unquote

from ..._cassettes.files import Unreadable
from ..._cassettes.secrets import REDACTED
from ..._engine.session import Session
from ..._wire.dialects import route_of
from ..._wire.request import Part, Request
from ...errors import UsageError
from ..direct import DIRECT, direct
from ..owners import Patch
from ..patches import Patches
from . import connections, file, transports
from .cleaning import Cleaner
from .messages import Interaction, Received, Sent, as_text, header
from .tapes import HttpCassettes

_PATCHES: Patches[ToolTraffic] = Patches("http")


def _targets() -> Iterator[Patch]:
    yield from connections.targets(_begin)
    yield from transports.targets(_begin)


def _begin() -> _Attempt | None:
    __tracebackhide__ = True
    claimed = None if DIRECT.get() else _PATCHES.claim()
    return claimed and _Attempt(claimed[1])


def _refuse_a_second_recorder(session: Session) -> None:
    __tracebackhide__ = True
    if "cassette" in vars(http.client.HTTPConnection):
        error = UsageError(
            "http=True and a vcrpy cassette both want this test's HTTP requests, and each would miss some.\n"
            "Remove the vcr marker (its file can be the base=), or pass http=False and leave them to vcrpy."
        )
        raise session.failures.latch(error)


class ToolTraffic:
    def __init__(self, session: Session) -> None:
        __tracebackhide__ = True
        _refuse_a_second_recorder(session)
        self.session = session
        self.cleaner = Cleaner(session.scrubber)
        self.tapes = HttpCassettes(session, self.cleaner)
        # What this run would save, under the numbers of its requests.
        self.used: dict[int, Interaction] = {}
        self.failures: list[tuple[Sent, Exception]] = []
        self.went_live = False
        # What the fresh harnesses of explore played in this one's place.
        self.lent: dict[Interaction, None] = {}
        lender = session.lender and session.lender.traffic
        self.lender = lender if isinstance(lender, ToolTraffic) else None
        if self.lender:
            self.tapes.own.hold(self.lender.recording())
        _PATCHES.start(session, self, _targets)

    def recording(self) -> list[Interaction]:
        with self.session.lock:
            return self._kept() if self.went_live else self.tapes.own.interactions

    def _kept(self) -> list[Interaction]:
        lent = [item for item in self.tapes.own.waiting if item in self.lent]
        return [self.used[number] for number in sorted(self.used)] + lent

    @property
    def needs_a_file(self) -> bool:
        own = self.tapes.own
        return (
            self.went_live or len(own.waiting) < len(own.interactions) or not self.lent.keys().isdisjoint(own.waiting)
        )

    def check(self, final: bool, on_course: bool) -> None:
        __tracebackhide__ = True
        _refuse_a_second_recorder(self.session)
        options = self.session.options
        with self.session.lock:
            used = list(self.used.values())
            left = [item for item in self.tapes.own.waiting if final or not item.in_teardown]
        plays_a_part = options.exploring or self.lent or self.session.playback.state.own.recording.foreign
        if left and on_course and not self.session.policy.may_go_live and not plays_a_part:
            raise self.tapes.unplayed(left)
        if outage := self.tapes.outage(self.failures, used):
            raise outage

    def changes(self) -> dict[Path, str | None]:
        own = self.tapes.own
        assert own.path
        kept = self._kept()
        # A cassette of the model's calls must not depend on the base for the tools' requests.
        if not kept or not (self.needs_a_file or self.session.playback.state.needs_a_file):
            return {own.path: None} if own.path.exists() else {}
        is_all_played = not own.waiting or self.lent
        if not self.went_live and is_all_played and len(kept) <= len(own.interactions):
            return {}
        return {own.path: file.render(own.path, kept, self.cleaner)}


class _Attempt:
    """One request, from the library that sends it."""

    def __init__(self, traffic: ToolTraffic) -> None:
        self._traffic, self._session = traffic, traffic.session
        self._in_served_tool = _in_served_tool(self._session)
        self.is_kept = self._session.policy.saves and not self._in_served_tool
        # A plain live harness writes nothing, and must not collect the secrets of weeks.
        tapes = traffic.tapes
        self._is_plain = self._session.policy.only_watches and not (tapes.own.found or tapes.base.found)

    def ask(self, sent: Sent) -> Received | None:
        __tracebackhide__ = True
        session, traffic, tapes = self._session, self._traffic, self._traffic.tapes
        _refuse_a_second_recorder(session)
        with session.lock:
            if not session.failures.passes_through:
                session.failures.check_open()
            if self.is_kept and header(sent.headers, "upgrade"):
                self.cannot_read(sent, "it opens a WebSocket; serve the tool with replay= instead")
            self._sent = sent
            with self._readable(sent):
                self._sent = sent if self._is_plain else traffic.cleaner.request(sent)
            found = None if self._in_served_tool else tapes.play(self._sent)
            if found is None and not session.policy.may_go_live:
                raise session.failures.latch(tapes.miss(self._sent, session.journal.stats["requests"] + 1))
            if found is None and self.is_kept and _carries_a_redaction(sent) and tapes.delivered_a_redaction:
                advice = "it would carry a secret that was replayed as <redacted>. Record afresh, without a base:"
                raise session.failures.latch(
                    tapes.unrecordable(self._sent, advice, session.playback.misses.command("rerecord"))
                )
            self._number = session.journal.note_request(
                _shown(sent, self._sent), "recorded" if found else "live"
            ).number
            if found is None:
                return None
            traffic.used[self._number] = Interaction(found.sent, found.received, session.playback.state.in_teardown)
            if traffic.lender:
                traffic.lender.lent[found] = None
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
            traffic.used[self._number] = Interaction(self._sent, cleaned, session.playback.state.in_teardown)
            traffic.went_live = True

    def cannot_read(self, sent: Sent, cause: object) -> None:
        __tracebackhide__ = True
        if not (self._is_plain or self._in_served_tool):
            bare = self._traffic.cleaner.request(Sent(sent.method, sent.url, [], b""))
            raise self._session.failures.latch(self._traffic.tapes.unrecordable(bare, cause)) from None

    @contextlib.contextmanager
    def _readable(self, sent: Sent) -> Iterator[None]:
        __tracebackhide__ = True
        try:
            yield
        except Unreadable as cause:
            self.cannot_read(sent, cause)


def _carries_a_redaction(sent: Sent) -> bool:
    return REDACTED in unquote(f"{sent.url} {sent.headers} {as_text(sent.body)}")


def _in_served_tool(session: Session) -> bool:
    """Replay never runs the body of a served tool, so the requests inside one are not recorded."""
    if session.policy.saves and session.runs.may_be_in_a_served_tool():
        return True
    _, call = session.runs.scope()
    return call is not None and bool(call.served or call.in_served_tool)


def _shown(sent: Sent, cleaned: Sent) -> Request:
    """For `gm.requests`. The endpoint appears in messages, so it comes without secrets."""
    content = sent.content if isinstance(sent.content, dict) else {"(content)": sent.content} if sent.body else {}
    parts = cleaned.parts
    endpoint = parts.path + (f"?{parts.query}" if parts.query and cleaned is not sent else "")
    return Request(
        cleaned.method, parts.hostname or "", endpoint, route_of("", ""), {k: Part(v) for k, v in content.items()}, None
    )
