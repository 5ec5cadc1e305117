"""The recordings of one run: what is left to play, and what the run would save."""

from __future__ import annotations

from collections import Counter, defaultdict, deque
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any

from .._wire.request import Request
from .format import encode
from .match import Key, Matcher, Verbatim, digest
from .recording import Exchange, Recording, ToolResult
from .scrub import Scrubber
from .store import load, scrubbed


class IndexedCassette:
    """One file, which may be missing. It is indexed on first use, when the run's credentials are known."""

    def __init__(self, path: Path | None, matcher: Matcher, scrubber: Scrubber, read: bool = True) -> None:
        self.path = path
        self.found = read and path is not None and path.exists()
        self.recording = load(path) if path and self.found else Recording()
        self._matcher = matcher
        self._scrubber = scrubber
        scrubber.learn(self.recording.secrets)

    @cached_property
    def exchanges(self) -> dict[Key, list[Exchange]]:
        index = defaultdict(list)
        for exchange in self.recording.exchanges:
            index[self._matcher.key(exchange.request)].append(exchange)
        return dict(index)

    @cached_property
    def unanswered(self) -> dict[Key, Request]:
        return {self._matcher.key(request): request for request in self.recording.unanswered}

    @cached_property
    def tool_results(self) -> dict[tuple[str, bytes], list[ToolResult]]:
        index = defaultdict(list)
        for result in self.recording.tool_results:
            index[result.name, digest(self._scrubber.arguments(result.arguments))].append(result)
        return dict(index)


class ReplayState:
    """Not thread-safe: its owner holds a lock."""

    def __init__(self, own: IndexedCassette, base: IndexedCassette, matcher: Matcher, scrubber: Scrubber) -> None:
        self.own, self.base, self.matcher, self.scrubber = own, base, matcher, scrubber
        self.served_tools = own.recording.served_tools | base.recording.served_tools
        self.in_teardown = False
        # Fresh harnesses have replayed the own cassette, so what this run leaves unplayed is not stale.
        self.lent = False
        self._counts: Counter[Key] = Counter()
        self._uncounted: list[Request] = []
        self._verbatim = Verbatim()
        # The calls still to come, for as long as the run repeats its recording in order and to the letter.
        self._ahead = deque((own if own.found else base).recording.exchanges)
        self._tool_calls: Counter[tuple[str, bytes]] = Counter()
        # In the order of use. Each maps to whether the run reached it during teardown.
        self._exchanges: dict[Exchange, bool] = {}
        self._tool_results: dict[ToolResult, bool] = {}
        self._unanswered: dict[Key, Request] = {}
        self._set_aside: dict[Key, Exchange] = {}
        self.went_live = False

    @property
    def has_recording(self) -> bool:
        return self.own.found or self.base.found

    @property
    def _played(self) -> Counter[Key]:
        self._counts.update(map(self.matcher.key, self._uncounted))
        self._uncounted.clear()
        return self._counts

    def play_next(self, request: Request) -> Exchange | None:
        """A shortcut to what `play` would give, for the usual run. The first `play` closes it."""
        if not (self._ahead and self._verbatim.same(request, self._ahead[0].request)):
            return None
        exchange = self._ahead.popleft()
        self._uncounted.append(exchange.request)
        self._exchanges[exchange] = self.in_teardown
        return exchange

    def play(self, key: Key, consume: bool = True) -> Exchange | None:
        """The next reply to this request. The two files share their start, so one count serves both."""
        self._ahead.clear()
        if key in self._set_aside:
            return self._set_aside.pop(key) if consume else self._set_aside[key]
        for tape in (self.own, self.base):
            replies = tape.exchanges.get(key, ())
            if (turn := self._played[key]) < len(replies):
                self._played[key] += consume
                self._exchanges.setdefault(replies[turn], self.in_teardown)
                return replies[turn]
        return None

    def knows(self, key: Key) -> bool:
        return any(key in tape.exchanges or key in tape.unanswered for tape in (self.own, self.base))

    def times_played(self, key: Key) -> int:
        return self._played[key]

    def recorded_requests(self) -> list[tuple[IndexedCassette, Request, bool]]:
        """Each recorded request, with its file and whether the run has yet to make it."""
        return [
            (tape, exchange.request, turn >= self._played[key])
            for tape in (self.own, self.base)
            for key, replies in tape.exchanges.items()
            for turn, exchange in enumerate(replies)
        ] + [
            (tape, request, key not in self._unanswered)
            for tape in (self.own, self.base)
            for key, request in tape.unanswered.items()
        ]

    def unplayed(self) -> list[Exchange]:
        return [item for item in self.own.recording.exchanges if item not in self._exchanges and not item.optional]

    def unserved(self) -> list[ToolResult]:
        due = [item for item in self.own.recording.tool_results if item.name in self.served_tools and not item.optional]
        return [item for item in due if item not in self._tool_results]

    def add_live(self, exchange: Exchange) -> None:
        self.went_live = True
        self._exchanges[exchange] = self.in_teardown

    def set_aside(self, key: Key, exchange: Exchange) -> None:
        """Keeps a live reply for the next attempt, because a fault uses up no reply."""
        self._set_aside[key] = exchange

    def add_unanswered(self, key: Key, request: Request) -> None:
        self._unanswered.setdefault(key, request)

    def play_tool(self, name: str, arguments: Any) -> ToolResult | None:
        key = name, digest(self.scrubber.arguments(arguments))
        results = self.own.tool_results.get(key) or self.base.tool_results.get(key)
        if not results:
            return None
        result = results[min(self._tool_calls[key], len(results) - 1)]
        self._tool_calls[key] += 1
        self._tool_results.setdefault(result, self.in_teardown)
        return result

    def add_live_tool(self, result: ToolResult) -> None:
        self.went_live = True
        self._tool_results[result] = self.in_teardown

    def this_run(self) -> Recording:
        answered = {self.matcher.key(exchange.request) for exchange in self._exchanges}
        return Recording(
            [replace(exchange, in_teardown=late) for exchange, late in self._exchanges.items()],
            [request for key, request in self._unanswered.items() if key not in answered],
            self.served_tools,
            [replace(result, in_teardown=late) for result, late in self._tool_results.items()],
        )

    def needs_saving(self) -> bool:
        if self.went_live or not self.own.found:
            return self.went_live
        old, new = self.own.recording, self.this_run()
        return (
            not set(self._exchanges) <= set(old.exchanges)
            or not set(self._tool_results) <= set(old.tool_results)
            or bool(self.unplayed() or self.unserved())
            or new.served_tools != old.served_tools
            or set(map(self.matcher.key, new.unanswered)) != set(self.own.unanswered)
            # A pattern may have been added because the file holds a secret.
            or bool(self.scrubber.patterns and encode(scrubbed(old, self.scrubber)) != encode(old))
        )

    @property
    def needs_a_file(self) -> bool:
        """False when `base` and scripts answered everything."""
        own = self.own.recording
        used = {*self._exchanges, *self._tool_results}
        return self.went_live or not used.isdisjoint([*own.exchanges, *own.tool_results])
