"""Answers that have been paid for, although no cassette of this test holds them.

They are in the drafts of runs that were not saved, and in the cassettes of tests that were renamed. To the rest of the
engine, such an answer is a live one that cost nothing.
"""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterable
from dataclasses import replace
from functools import cached_property
from pathlib import Path

from ..._base.json_values import Json
from ..._cassettes import store
from ..._cassettes.drafts import Drafts, Item
from ..._cassettes.match import Key
from ..._cassettes.recording import Exchange, Recording, ToolResult
from ..._cassettes.replay_state import IndexedCassette, ReplayState
from ..._wire.request import Request
from ...errors import CassetteError
from ..state.failures import Failures


class _Spare:
    """One recording, which is replayed beside the run, with volatile values of its own."""

    def __init__(self, orphan: Path | None, recording: Recording, run: ReplayState) -> None:
        self.orphan, matcher = orphan, run.matcher.fresh()
        files = IndexedCassette(orphan, recording, matcher), IndexedCassette(None, None, matcher)
        self.state = ReplayState(*files, matcher)
        # How many of the run's items it has been through, and whether it held them all.
        self.position, self.is_followed = 0, True

    def catch_up(self, done: list[Item]) -> None:
        for item in done[self.position :]:
            found = self.reply(item.request) if isinstance(item, Exchange) else self.result(item.name, item.arguments)
            self.is_followed &= found is not None
        self.position = len(done)

    def reply(self, request: Request) -> Exchange | None:
        if (exchange := self.state.play(self.state.key(request))) is None:
            return None
        return replace(exchange, request=request, response=self.state.delivered(exchange, request))

    def result(self, name: str, arguments: Json) -> ToolResult | None:
        result = self.state.play_tool(name, arguments, may_repeat=False)
        return result and replace(result, arguments=arguments)


class Spares:
    """Not thread-safe: its owner holds a lock."""

    def __init__(
        self,
        state: ReplayState,
        failures: Failures,
        drafts: Drafts | None = None,
        orphans: Callable[[], Iterable[Path]] = tuple,
        *,
        afresh: bool = False,
        reads_drafts: bool = True,
    ) -> None:
        self._state, self._failures, self._drafts, self._orphans = state, failures, drafts, orphans
        self._afresh, self._reads_drafts = afresh, reads_drafts
        if drafts and afresh:
            drafts.drop()
        # The drafts are newer than the cassette's own answers.
        self.come_first = bool(drafts and drafts.replace_the_cassette)
        # All that this run was given, in its own values and in the order of completion.
        self._done: list[Item] = []
        self._known: set[Item] = set()
        self._went_live = False
        self._used: _Spare | None = None
        self._has_read_a_draft = False
        # How many requests they have answered.
        self.from_drafts = 0
        self._paid: set[Exchange] = set()

    @cached_property
    def _spares(self) -> list[_Spare]:
        found = []
        with contextlib.suppress(OSError):
            for draft in self._drafts.earlier() if self._drafts and self._reads_drafts else ():
                found.append(_Spare(None, draft, self._state))
            for path in self._orphans():
                with contextlib.suppress(CassetteError):
                    found.append(_Spare(path, store.load(path), self._state))
        return found

    # Answering

    def come_before(self, key: Key) -> bool:
        return self.come_first and key not in self._state.base.exchanges and not self._state.awaits(key)

    def reply(self, request: Request) -> Exchange | None:
        exchange = self._draw(lambda spare: spare.reply(request))
        assert not isinstance(exchange, ToolResult)
        if exchange:
            self._state.add_live(exchange)
        return exchange

    def result(self, name: str, arguments: Json) -> ToolResult | None:
        """Only from a recording that the run has followed so far: the live model is never told a stale result."""
        if self._went_live:
            return None
        result = self._draw(lambda spare: spare.result(name, arguments) if spare.is_followed else None)
        assert not isinstance(result, Exchange)
        if result:
            self._state.add_live_tool(result)
        return result

    def _draw(self, ask: Callable[[_Spare], Item | None]) -> Item | None:
        """The one that answered last is asked first, so that a run stays with one recording while it can."""
        for spare in sorted(self._spares, key=lambda spare: spare is not self._used):
            spare.catch_up(self._done)
            if item := ask(spare):
                self._done.append(item)
                self._known.add(item)
                spare.position, self._used = len(self._done), spare
                self.from_drafts += spare.orphan is None and isinstance(item, Exchange)
                self._has_read_a_draft |= spare.orphan is None
                self._state.served_tools |= spare.state.served_tools
                return item
        return None

    def orphan_holding(self, call: Request | tuple[str, Json]) -> Path | None:
        """For a replay, which only names it."""
        for spare in self._spares:
            if spare.reply(call) if isinstance(call, Request) else spare.result(*call):
                self._used = spare
                return spare.orphan
        return None

    def hold_old_values(self, request: Request) -> bool:
        return bool(self._used and self._used.state.volatile.is_held_with_old_values(request))

    @property
    def orphan(self) -> Path | None:
        """The cassette of no test that answered last, or that would."""
        return self._used.orphan if self._used else None

    @property
    def taken_over(self) -> Path | None:
        """One that only shares its start with this run may be another renamed test's."""
        if not (self._used and self.orphan and self._state.own.path):
            return None
        self._used.catch_up(self._done)
        return self.orphan if self.orphan.name == self._state.own.path.name or not self._used.state.unplayed() else None

    # Keeping

    def note_played(self, recorded: Item, given: Item) -> None:
        if recorded not in self._known:
            self._done.append(given)

    def note_live(self) -> None:
        self._went_live = True

    def note_paid(self, item: Item) -> None:
        """For a live answer that is complete."""
        self._known.add(item)
        if isinstance(item, Exchange):
            self._paid.add(item)
        if isinstance(item, ToolResult) or _is_an_answer(item):
            self._done.append(item)
            self.write()

    def write(self, whole: bool = False) -> None:
        """`whole` also takes the secrets that have become known since out of what was written earlier."""
        if not (self._drafts and self._went_live):
            return
        items = self._done.copy()
        # The test may fail for this very reason, and once that is mended it must not get the same again.
        while items and _broke_off(items[-1]):
            items.pop()
        try:
            if any(item in self._known for item in items):
                self._drafts.write(items, self._state.scrubber, self._afresh, whole)
        except Exception as error:
            self._drafts = None
            self._failures.warn("draft", f"live calls are not kept as a draft ({self._failures.one_line(error)})")

    @property
    def has_draft(self) -> bool:
        return bool(self._drafts and (self._drafts.written or self._has_read_a_draft))

    @property
    def drafted(self) -> int:
        """How many of this run's live answers its draft holds."""
        return sum(item in self._paid for item in self._done[: self._drafts.written if self._drafts else 0])

    def note_saved(self) -> None:
        """A run that needed no draft leaves them, for they may be those of another branch."""
        if self._drafts and self._state.went_live:
            self._drafts.drop()


def _is_an_answer(exchange: Exchange) -> bool:
    """The API charges nothing for a refusal, which may be about the account. A tool's 404 is an answer."""
    response = exchange.response
    is_refused = response.is_unavailable if exchange.request.is_plain else response.status >= 400
    return not (is_refused or exchange.is_outage or response.ended in ("cut", "timeout"))


def _broke_off(item: Item) -> bool:
    return item.raised if isinstance(item, ToolResult) else item.response.ended is not None
