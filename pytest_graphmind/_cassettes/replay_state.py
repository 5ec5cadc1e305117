"""The recordings of one run: what is left to play, and what the run would save."""

from __future__ import annotations

from collections import defaultdict
from dataclasses import replace
from functools import cached_property
from itertools import takewhile
from pathlib import Path

from .._base.json_values import Json
from .._wire.dialects import dialect_of
from .._wire.request import Request
from .._wire.response import Response
from .format import encode
from .masking import scrubbed_response
from .match import Key, Matcher, ToolKey, digest
from .near_requests import NearRequests
from .recording import Exchange, Recording, ToolResult
from .store import learn_from_tools, scrubbed
from .volatile.run import VolatileRun


class IndexedCassette:
    """One file, which may be missing. It is indexed on first use, when the run's credentials are known."""

    def __init__(self, path: Path | None, recording: Recording | None, matcher: Matcher) -> None:
        self.path = path
        self.found = recording is not None
        self.recording = recording or Recording()
        self._matcher = matcher
        matcher.scrubber.learn(self.recording.secrets)
        matcher.expect(self.recording.requests)
        learn_from_tools(self.recording, matcher.scrubber)

    @cached_property
    def exchanges(self) -> dict[Key, list[Exchange]]:
        index = defaultdict(list)
        for exchange in self.recording.exchanges:
            index[self._matcher.key(exchange.request)].append(exchange)
        # All at once, this is several times faster than one by one between the SDK's calls.
        for exchange in self.recording.exchanges:
            if exchange.response.events is None and (reply := exchange.reply):
                exchange.response.ready = exchange.response.content, reply
        return dict(index)

    @cached_property
    def held(self) -> dict[Exchange, str]:
        """The steps that are part of a conversation on the server, with its id."""
        steps = [item for item in self.recording.exchanges if item.request.is_step]
        return {item: id for item in steps if (id := dialect_of(item.request).held_conversation(item.request))}

    @cached_property
    def unanswered(self) -> dict[Key, Request]:
        return {self._matcher.key(request): request for request in self.recording.unanswered}

    @cached_property
    def tool_results(self) -> dict[ToolKey, list[ToolResult]]:
        index = defaultdict(list)
        for result in self.recording.tool_results:
            index[self._matcher.tool_key(result.name, result.arguments)].append(result)
        return dict(index)

    @cached_property
    def tool_calls(self) -> set[tuple[str, bytes]]:
        """The name of each, and the digest of its arguments as they are stored."""
        return {(result.name, digest(result.arguments)) for result in self.recording.tool_results}


class ReplayState:
    """Not thread-safe: its owner holds a lock."""

    def __init__(self, own: IndexedCassette, base: IndexedCassette, matcher: Matcher) -> None:
        self.own, self.base, self.matcher, self.scrubber = own, base, matcher, matcher.scrubber
        self.served_tools = own.recording.served_tools | base.recording.served_tools
        self.volatile = VolatileRun(matcher, own.recording, base.recording)
        self.in_teardown = False
        # Fresh harnesses have replayed the own cassette, so what this run leaves unplayed is not stale.
        self.lent = False
        self._played: dict[Key, int] = defaultdict(int)
        self._tool_calls: dict[ToolKey, int] = defaultdict(int)
        # In the order of use. Each maps to whether the run reached it during teardown.
        self._exchanges: dict[Exchange, bool] = {}
        self._tool_results: dict[ToolResult, bool] = {}
        self._unanswered: dict[Key, Request] = {}
        self._set_aside: dict[Key, Exchange] = {}
        self._completed: dict[Exchange, Request] = {}
        self.went_live = False
        self.wrapped_late: set[str] = set()
        self._played_unchanged: int | None = None

    @property
    def has_recording(self) -> bool:
        return self.own.found or self.base.found

    @property
    def main(self) -> IndexedCassette:
        """The file to name where either could be meant."""
        return self.own if self.own.found else self.base

    def key(self, request: Request) -> Key:
        """A tool's request takes that of a recorded one which differs only in its secrets, if one does."""
        if self.volatile.is_on:
            self.volatile.match(request, lambda form: self._is_waiting(self.matcher.key_of(form)))
        key = self.matcher.key(request)
        if not request.is_plain or self._is_waiting(key):
            return key
        near = (recorded for recorded in self._near.to(request) if not any(self.matcher.differences(recorded, request)))
        played = None
        for recorded in near:
            if not self._is_waiting(self.matcher.key(recorded)):
                played = recorded
            elif self.volatile.takes_for(request, recorded):
                return self.matcher.key(recorded)
        return self.matcher.key(played) if played and self.volatile.takes_for(request, played) else key

    @cached_property
    def _near(self) -> NearRequests:
        files = (self.own, self.base)
        different = [replies[0].request for file in files for replies in file.exchanges.values()]
        return NearRequests([*different, *(it for file in files for it in file.unanswered.values())], self.matcher)

    def _is_waiting(self, key: Key) -> bool:
        return any(
            self._played[key] < len(file.exchanges.get(key, ()))
            or (key in file.unanswered and key not in self._unanswered)
            for file in (self.own, self.base)
        )

    def note_headers(self, exchange: Exchange, request: Request) -> None:
        """If a recording that did not say them is saved again, it is held to those of this run."""
        recorded = exchange.request
        if recorded.is_plain and "headers" not in recorded.fields:
            self._completed[exchange] = replace(
                recorded, fields=recorded.fields | {"headers": request.fields["headers"]}
            )
        elif recorded.betas is None:
            self._completed[exchange] = replace(recorded, betas=request.betas)

    def play(self, key: Key, consume: bool = True) -> Exchange | None:
        """The next reply to this request. The two files share their start, so one count serves both."""
        if self._set_aside and key in self._set_aside:
            return self._set_aside.pop(key) if consume else self._set_aside[key]
        for file in (self.own, self.base):
            replies, turn = file.exchanges.get(key, ()), self._played[key]
            if turn < len(replies) and not (file.held and self._turn_left_out(file, replies[turn])):
                self._played[key] += consume
                self._exchanges.setdefault(replies[turn], self.in_teardown)
                return replies[turn]
        return None

    def delivered(self, exchange: Exchange, request: Request | None = None) -> Response:
        """Its response as this run gets it. `request` is the one that it is played for, as opposed to repeated."""
        scrubber, response = self.scrubber, exchange.response
        response = scrubbed_response(exchange, scrubber.for_replaying()) if scrubber.changes_replies else response
        return self.volatile.reply(exchange, response, request)

    @property
    def played_from_base(self) -> int:
        return sum(item in self._exchanges and not item.request.is_plain for item in self.base.recording.exchanges)

    def _turn_left_out(self, file: IndexedCassette, exchange: Exchange) -> Exchange | None:
        """A reply in a conversation that the server holds is true only after each turn that came before it."""
        if not (held := file.held.get(exchange)):
            return None
        for earlier in takewhile(lambda other: other is not exchange, file.recording.exchanges):
            if earlier.response.status < 300 and file.held.get(earlier) == held:
                key = self.matcher.key(earlier.request)
                if file.exchanges[key].index(earlier) >= self._played[key]:
                    return earlier
        return None

    def comes_too_early(self, key: Key) -> tuple[IndexedCassette, Exchange] | None:
        """If that is why this request has no reply: the file, and the first turn that the run has left out."""
        for file in (self.own, self.base):
            for exchange in file.exchanges.get(key, [])[self._played[key] :][:1]:
                if earlier := self._turn_left_out(file, exchange):
                    return file, earlier
        return None

    def knows(self, key: Key) -> bool:
        return any(key in file.exchanges or key in file.unanswered for file in (self.own, self.base))

    def was_scripted(self, request: Request) -> bool:
        """While recording, too."""
        return self.has_recording and self.matcher.key(request) in self.main.unanswered

    def times_played(self, key: Key) -> int:
        return self._played[key]

    def recorded_requests(self) -> list[tuple[IndexedCassette, Request, bool]]:
        """Each recorded request, with its file and whether the run has yet to make it."""
        return [
            (file, exchange.request, turn >= self._played[key])
            for file in (self.own, self.base)
            for key, replies in file.exchanges.items()
            for turn, exchange in enumerate(replies)
        ] + [
            (file, request, key not in self._unanswered)
            for file in (self.own, self.base)
            for key, request in file.unanswered.items()
        ]

    def unplayed(self) -> list[Exchange]:
        return [item for item in self.main.recording.exchanges if item not in self._exchanges and not item.optional]

    def skipped(self) -> list[Exchange]:
        """Those that the run had passed over by the time that the test first changed it."""
        places = {item: place for place, item in enumerate(self.main.recording.exchanges)}
        reached = max((places.get(item, 0) for item in list(self._exchanges)[: self._played_unchanged or 0]), default=0)
        return [item for item in self.unplayed() if places[item] < reached]

    def note_changed(self) -> None:
        if self._played_unchanged is None:
            self._played_unchanged = len(self._exchanges)

    def unserved(self) -> list[ToolResult]:
        due = [
            item for item in self.main.recording.tool_results if item.name in self.served_tools and not item.optional
        ]
        return [item for item in due if item not in self._tool_results]

    def add_live(self, exchange: Exchange) -> None:
        self.went_live = True
        self._exchanges[exchange] = self.in_teardown

    def set_aside(self, exchange: Exchange) -> None:
        """Keeps a live reply for the next attempt, because a fault uses up no reply."""
        self._set_aside[self.matcher.key(exchange.request)] = exchange

    def awaits(self, key: Key) -> bool:
        """Whether a reply has been set aside for this request."""
        return key in self._set_aside

    def add_unanswered(self, key: Key, request: Request) -> None:
        self._unanswered.setdefault(key, request)

    def recorded_arguments(self, name: str) -> list[Json]:
        results = [*self.own.recording.tool_results, *self.base.recording.tool_results]
        return [result.arguments for result in results if result.name == name]

    def holds_call(self, name: str, arguments: Json) -> bool:
        """Whether one is recorded with these very arguments."""
        return (call := (name, digest(arguments))) in self.own.tool_calls or call in self.base.tool_calls

    def play_tool(self, name: str, arguments: Json, may_repeat: bool) -> ToolResult | None:
        """Equal calls get their results in order. With `may_repeat`, a further one gets the last again."""
        key = self.volatile.match_tool(self.matcher.tool_key(name, arguments), self._is_tool_waiting)
        results = self._results(key) if key else []
        if key is None or not results or (self._tool_calls[key] >= len(results) and not may_repeat):
            return None
        result = results[min(self._tool_calls[key], len(results) - 1)]
        self._tool_calls[key] += 1
        self._tool_results.setdefault(result, self.in_teardown)
        return self.volatile.result(result, arguments)

    def _results(self, key: ToolKey) -> list[ToolResult]:
        return self.own.tool_results.get(key) or self.base.tool_results.get(key, [])

    def _is_tool_waiting(self, key: ToolKey) -> bool:
        return self._tool_calls[key] < len(self._results(key))

    def knows_call(self, name: str, arguments: Json) -> bool:
        """Whether one is recorded with these arguments, be it with other volatile values."""
        key = self.matcher.tool_key(name, arguments)
        return bool(self.volatile.lookalikes[1].of(key) if self.volatile.is_on else self._results(key))

    def add_live_tool(self, result: ToolResult) -> None:
        self.went_live = True
        self._tool_results[result] = self.in_teardown

    def keep_the_tools_part(self) -> None:
        """For a run whose tools were out of sight. Their results and requests stay in the file."""
        own = self.own.recording
        self._exchanges |= {item: item.in_teardown for item in own.exchanges if item.request.is_plain}
        self._tool_results |= {result: result.in_teardown for result in own.tool_results}
        self.wrapped_late |= own.wrapped_late

    def this_run(self) -> Recording:
        answered = {self.matcher.key(exchange.request) for exchange in self._exchanges}
        return Recording(
            [replace(self._to_save(exchange), in_teardown=late) for exchange, late in self._exchanges.items()],
            [request for key, request in self._unanswered.items() if key not in answered],
            self.served_tools,
            [
                replace(self.volatile.result_in_this_runs_values(result), in_teardown=late)
                for result, late in self._tool_results.items()
            ],
            wrapped_late=self.wrapped_late & self.served_tools,
        )

    def _to_save(self, exchange: Exchange) -> Exchange:
        if (current := self.volatile.in_this_runs_values(exchange)) is not exchange:
            return current
        return replace(exchange, request=self._completed.get(exchange, exchange.request))

    def was_answered(self, request: Request) -> bool:
        """Whether some attempt at this request got an answer that is no outage."""
        key = self.matcher.key(request)
        return any(self.matcher.key(item.request) == key and not item.is_outage for item in self._exchanges)

    def not_renewed(self, old: Recording) -> Recording:
        """The part of an earlier recording for which this run has no answer of its own."""
        exchanges = [exchange for exchange in old.exchanges if not self.was_answered(exchange.request)]
        served = [(result.name, self.scrubber.arguments(result.arguments)) for result in self._tool_results]
        results = [result for result in old.tool_results if (result.name, result.arguments) not in served]
        return replace(old, exchanges=exchanges, tool_results=results)

    def to_keep(self) -> Recording:
        """What fresh harnesses play is still needed, although this run did not play it."""
        run = self.this_run()
        if not self.lent:
            return run
        exchanges = map(self.volatile.in_this_runs_values, self.unplayed() if self.own.found else ())
        unserved = (result for result in self.own.recording.tool_results if result not in self._tool_results)
        results = map(self.volatile.result_in_this_runs_values, unserved)
        return replace(run, exchanges=[*run.exchanges, *exchanges], tool_results=[*run.tool_results, *results])

    def needs_saving(self) -> bool:
        if self.went_live or not self.own.found:
            return self.went_live
        old, new = self.own.recording, self.this_run()
        return (
            not set(self._exchanges) <= set(old.exchanges)
            or not set(self._tool_results) <= set(old.tool_results)
            or bool(self.unplayed() or self.unserved())
            or new.served_tools != old.served_tools
            or not new.wrapped_late <= old.wrapped_late
            or set(map(self.matcher.key, new.unanswered)) != set(self.own.unanswered)
            # A pattern may have been added because the file holds a secret.
            or encode(scrubbed(old, self.scrubber.for_storing())) != encode(old)
        )

    @property
    def needs_a_file(self) -> bool:
        """False when `base` and scripts answered everything."""
        own = self.own.recording
        used = {*self._exchanges, *self._tool_results}
        return self.went_live or not used.isdisjoint([*own.exchanges, *own.tool_results])
