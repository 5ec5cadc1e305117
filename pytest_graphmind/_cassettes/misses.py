"""The wording of every ReplayError: what differs, where, and the command that mends it."""

from __future__ import annotations

import difflib
from collections.abc import Callable, Container, Iterator
from itertools import chain, islice, zip_longest
from pathlib import Path

from .._base.diff import ABSENT, Difference, clip, count, differences, printable, shared_length, show
from .._base.json_values import Json
from .._wire.dialects import dialect_of
from .._wire.meaning import ToolRequest
from .._wire.request import Request
from ..errors import Reason, ReplayError
from .files import shown
from .masking import MARKED
from .recording import Exchange, ToolResult
from .replay_state import IndexedCassette, ReplayState
from .volatile.advice import cure_for_request, cure_for_tool, unbound

_NOT_DUE = "  (if that request is not the agent's, such as a tracer's, name its host in allow_hosts=)"
_IF_INTENDED = "If the change is intended, record it"


class Misses:
    def __init__(self, state: ReplayState, record_command: Callable[[str], str], wrapped: Container[str]) -> None:
        self._state = state
        self._record_command = record_command
        self._wrapped = wrapped

    def command(self, mode: str = "record") -> str:
        return f"  {self._record_command(mode)}"

    def no_cassette(self, what: str, call: int | None = None, is_plain: bool = False) -> ReplayError:
        own, base = self._state.own, self._state.base
        path = base.path if base.path and not base.found else own.path
        cost = "(this sends the request)" if is_plain else "(this calls the API, so it needs a key)"
        if path is None:
            lines = [f"{what} has no answer: there is no cassette, and no scripted reply is left"]
            lines += ["Queue a reply with answer(reply(...)), or record a cassette:", self.command()]
        else:
            lines = [f"{what} has no recording: {shown(path)} does not exist"]
            if similar := _similar_files(path):
                lines.append(f"  similar files beside it: {', '.join(similar)}")
            if path == base.path:
                lines.append("It is this test's base. Record the test that owns it, or let this one record its own:")
            else:
                lines.append(f"To record it {cost}:")
            lines.append(self.command())
        return ReplayError("\n".join(lines), reason="no-cassette", cassette=path, call=call)

    def renamed(self, what: str, orphan: Path, call: int | None = None) -> ReplayError:
        path = self._state.own.path or orphan
        lines = [
            f"{what} has no recording: {shown(path)} does not exist",
            f"  {shown(orphan)} holds that call, and no test owns that file any more",
            "If this test was renamed or moved, let it take the file over. What that holds needs no key:",
            self.command(),
        ]
        return ReplayError("\n".join(lines), reason="no-cassette", cassette=path, call=call)

    def request(self, request: Request, call: int, is_branch: bool, after_script: bool) -> ReplayError:
        state = self._state
        key = state.key(request)
        if early := state.comes_too_early(key):
            return self._out_of_turn(call, *early, after_script)
        candidates = [item for item in state.recorded_requests() if item[1].is_plain == request.is_plain]
        if state.knows(key) or not candidates or (not is_branch and not any(waiting for *_, waiting in candidates)):
            return self._exhausted(request, call)
        file, recorded, _ = min(candidates, key=lambda item: (*self._distance(request, item[1]), not item[2]))
        old, new = state.matcher.sides(recorded, request)
        found, why = list(islice(state.matcher.differences(recorded, request), 50)), list[str]()
        if not found:
            old, new = state.matcher.with_volatile(()).sides(recorded, request)
            values = [state.matcher.form_as_sent(each).values for each in (recorded, request)]
            found, why = unbound(state.volatile, old, new, *values)
        if not found:
            return self._exhausted(request, call)
        first = found[0]
        verb = "is on a branch that was never recorded," if is_branch else "differs from its recording"
        lines = [f"{self.name(request, call)} {verb} at {first.where}: {first.brief()}", *_sides(first)]
        if tool := self._tool_at(request, first):
            lines.append(f"  this is the result of the tool {printable(tool)}")
        if len(found) > 1:
            more = ", ".join(clip(item.where, 50) for item in found[1:4])
            lines.append(f"  also differs at: {more}{', ...' if len(found) > 4 else ''}")
        cure = cure_for_request(state.volatile, request, (item for _, item, is_waiting in candidates if is_waiting))
        if self._is_unwrapped(tool):
            cure = []  # To match its result away would leave its body running.
        lines += why + self._file(file) + (cure or _cures(first, request.is_plain))
        if request.is_plain:
            cause = "A decision or fault changed the run. To record this branch" if is_branch else _IF_INTENDED
            lines += [f"{cause} {_cost(request)}:", self.command()]
        else:
            lines += self._branch_advice() if is_branch else self._advice(file, None if cure else tool, after_script)
        reason: Reason = "branch-not-recorded" if is_branch else "changed"
        error = ReplayError("\n".join(lines), reason=reason, cassette=file.path, call=call, path=first.where)
        return with_sides(error, old, new)

    def _out_of_turn(self, call: int, file: IndexedCassette, left_out: Exchange, is_branch: bool) -> ReplayError:
        number = file.recording.exchanges.index(left_out) + 1
        lines = [
            f"call {call} goes on with a conversation that the server holds. Its recorded reply came after "
            f"recorded call {number} of that conversation, which this run has not played",
            *self._file(file),
            *(self._branch_advice() if is_branch else self._advice(file, None, False)),
        ]
        reason: Reason = "branch-not-recorded" if is_branch else "changed"
        return ReplayError("\n".join(lines), reason=reason, cassette=file.path, call=call)

    def name(self, request: Request, number: int) -> str:
        return f"request {number} ({self._summary(request)})" if request.is_plain else f"call {number}"

    def _distance(self, request: Request, recorded: Request) -> tuple[int, int]:
        if request.is_plain:
            found = list(islice(self._state.matcher.differences(recorded, request), 50))
            return sum(item.path[0] in ("method", "url") for item in found), len(found)
        one, other = self._state.matcher.form(request), self._state.matcher.form(recorded)
        names = {name for name, _ in one.fields ^ other.fields}
        ours, theirs = one.messages or (), other.messages or ()
        unequal = sum(mine != its for mine, its in zip_longest(ours, theirs))
        elsewhere = 1000 * (request.is_step != recorded.is_step) + (one[:2] != other[:2]) + (one.betas != other.betas)
        return elsewhere + len(names) + unequal - shared_length(ours, theirs), abs(len(ours) - len(theirs))

    def _tool_at(self, request: Request, difference: Difference) -> str | None:
        match difference.path:
            case (name, int(at), *rest) if name == request.route.history_field and at < len(request.messages or ()):
                reports = dialect_of(request).turn((request.messages or [])[at].value).reports
                found = [report.id for report in reports if tuple(rest[: len(report.place)]) == report.place]
                earlier = (dialect_of(request).turn(part.value) for part in (request.messages or [])[:at][::-1])
                asked = chain(*(turn.requests for turn in earlier), self._recorded_requests())
                return next((use.name for use in asked if use.id in found), None)
        return None

    def _recorded_requests(self) -> Iterator[ToolRequest]:
        """A server-held history repeats no call, so only the replies can say whose result something is."""
        replies = (exchange.reply for exchange in self._state.main.recording.exchanges)
        return (use for reply in replies if reply for use in reply.requests)

    def _file(self, file: IndexedCassette) -> list[str]:
        return [f"  {'base' if file is self._state.base else 'cassette'}: {shown(file.path or Path())}"]

    def _branch_advice(self) -> list[str]:
        return [
            "A decision or fault changed the conversation, so the recorded reply does not apply. Either",
            "record the model's real reaction:",
            self.command(),
            'or script it with graphmind.answer(reply("...")), or end the run with an abort.',
        ]

    def _is_unwrapped(self, tool: str | None) -> bool:
        return tool in self._state.served_tools and tool not in self._wrapped

    def _advice(self, file: IndexedCassette, tool: str | None, after_script: bool) -> list[str]:
        lines = []
        if tool and self._is_unwrapped(tool):
            lines.append(_wrap_advice(tool))
        elif tool:
            serve = f"replay=[{tool!r}] or replay_tools=[{tool!r}]"
            lines.append(f"If that result varies by itself, serve it with {serve}, or mask it with scrub=.")
        if after_script:
            lines.append("If the agent does this in reaction to a fault, script it: answer(..., anywhere=True).")
        if file is self._state.base:
            lines.append("If the change is intended, record the test that owns the base again, or record this one:")
        else:
            lines.append("If the change is intended, record it (this calls the API):")
        return [*lines, self.command()]

    def _exhausted(self, request: Request, call: int) -> ReplayError:
        state = self._state
        file = state.main
        key, what = state.key(request), self.name(request, call)
        if times := state.times_played(key):
            headline = f"{what} repeats a request that was recorded only {count(times, 'time')}"
        elif state.knows(key):
            headline = f"{what} has no recorded reply: a script, fault or abort dealt with it while recording"
        else:
            headline = f"{what} comes after the recording's end ({count(len(file.recording.exchanges), 'call')})"
        lines = [headline, *[f"  request: {self._summary(request)}"] * (not request.is_plain), *self._file(file)]
        if request.is_plain:
            lines.append(f"To leave that host alone, pass allow_hosts=[{printable(request.host)!r}].")
        lines += [f"If the extra call is intended, record it {_cost(request)}:", self.command()]
        return ReplayError("\n".join(lines), reason="exhausted", cassette=file.path, call=call)

    def past_abandoned_stream(self, call: int) -> ReplayError:
        file = self._state.main
        lines = [f"call {call} reads further than the recorded stream, which was closed early", *self._file(file)]
        return self._only_afresh([*lines, "To record the whole stream (this calls the API):"], "exhausted", call)

    def held_with_old_values(self, call: int) -> ReplayError:
        file = self._state.main
        lines = [f"call {call} goes on from a replayed reply, whose history the API holds with older volatile values"]
        lines += [*self._file(file), "Record the whole conversation afresh (this calls the API):"]
        return self._only_afresh(lines, "changed", call)

    def unwritten(self, call: int, subject: str, number: int) -> ReplayError:
        file = self._state.main
        problem = (
            f"the stream of call {call} waits for write {number} to {printable(subject)}, which the run has not made"
        )
        lines = [
            problem,
            *self._file(file),
            "If a slow tool makes it, wrap that tool, and the stream waits while it runs.",
            "If the change is intended, record again (this calls the API):",
        ]
        return self._only_afresh(lines, "unplayed", call)

    def _only_afresh(self, lines: list[str], reason: Reason, call: int) -> ReplayError:
        message = "\n".join([*lines, self.command("rerecord")])
        error = ReplayError(message, reason=reason, cassette=self._state.main.path, call=call)
        vars(error)["_needs_rerecording"] = True
        return error

    def unplayed(self, exchanges: list[Exchange]) -> ReplayError:
        file = self._state.main
        call = file.recording.exchanges.index(exchanges[0]) + 1
        lines = [
            f"the run never made {len(exchanges)} of its {count(len(file.recording.exchanges), 'recorded call')}",
            f"  the first is call {call}: {self._summary(exchanges[0].request)}",
            *[_NOT_DUE] * exchanges[0].request.is_plain,
            *self._shortfall_advice(file),
        ]
        return ReplayError("\n".join(lines), reason="unplayed", cassette=file.path, call=call)

    def _shortfall_advice(self, file: IndexedCassette) -> list[str]:
        cure = "give this test a recording of its own" if file is self._state.base else "bring the recording up to date"
        return [
            *self._file(file),
            "If the test stops early on purpose, pass allow_unplayed=True.",
            f"If the agent is meant to do less than it did, {cure}:",
            self.command(),
        ]

    def unserved(self, result: ToolResult) -> ReplayError:
        file, arguments = self._state.main, show(self._state.scrubber.arguments(result.arguments), 80)
        lines = [f"the run never made a recorded call of the tool {printable(result.name)}, with {arguments}"]
        lines += (
            self._shortfall_advice(file)
            if result.name in self._wrapped
            else [*self._file(file), _wrap_advice(result.name)]
        )
        return ReplayError("\n".join(lines), reason="unplayed", cassette=file.path)

    def unwrapped(self, name: str, call: int) -> ReplayError:
        file = self._state.main
        lines = [f"the reply to call {call} asks for {printable(name)}, which would really run", *self._file(file)]
        lines += [_wrap_advice(name), "If the test wraps it only later, record that:", self.command()]
        return ReplayError("\n".join(lines), reason="changed", cassette=file.path, call=call)

    def tool(self, name: str, arguments: Json, is_branch: bool) -> ReplayError:
        state = self._state
        if not state.has_recording:
            return self.no_cassette(f"the tool {printable(name)}, which is served from the cassette,")
        lines = [f"the tool {printable(name)} has no recorded result for these arguments"]
        now = state.scrubber.arguments(arguments)
        options = [
            (state.scrubber.arguments(result.arguments), file)
            for file in (state.own, state.base)
            for result in file.recording.tool_results
            if result.name == name
        ]
        finder, waiting = state.matcher.finder, [result for result in state.unserved() if result.name == name]
        due = [state.scrubber.arguments(result.arguments) for result in waiting]

        def unlike(old: Json) -> list[Difference]:
            return list(differences(finder.masked(old, []), finder.masked(now, [])))

        old, file = min(options, key=lambda it: (len(unlike(it[0])), it[0] not in due), default=(now, state.own))
        found, why = unlike(old), list[str]()
        if options and not found:
            found, why = unbound(state.volatile, old, now, finder.values(old), finder.values(now))
        file = file if file.found else state.base
        if options and not found:
            times = count(sum(not any(differences(each, old)) for each, where in options if where is file), "time")
            lines = [f"the tool {printable(name)} is called again with {show(now, 80)}, but was recorded only {times}"]
            lines += [*self._file(file), "If it is meant to run again, record that:", self.command()]
            return ReplayError("\n".join(lines), reason="exhausted", cassette=file.path)
        if found:
            lines[0] += f", at {found[0].where}: {found[0].brief()}"
        lines += _sides(found[0] if found else Difference((), ABSENT, now)) + why + self._file(file)
        lines += cure_for_tool(state.volatile, name, arguments, waiting)
        lines += ["It is served from the cassette, so its body was not run. To run it and record the result:"]
        reason: Reason = "branch-not-recorded" if is_branch else "changed"
        error = ReplayError("\n".join([*lines, self.command()]), reason=reason, cassette=file.path)
        return with_sides(error, old, now) if found else error

    def _summary(self, request: Request) -> str:
        if request.is_plain:
            return printable(clip(" ".join(self._state.matcher.form(request)[:2]), 120))
        where = printable(self._state.scrubber.text(f"{request.method} {request.endpoint}"))
        if not request.messages:
            return where
        last = self._state.scrubber.value(request.messages[-1].value)
        ending = show(dialect_of(request).turn(last).text or last, 80)
        return f"{where}, {count(len(request.messages), 'message')}, ending in {ending}"


def _wrap_advice(name: str) -> str:
    return printable(f"The recording serves {name}, but this test has not wrapped it. Use graphmind.wrap_tools(tools).")


def with_sides(error: ReplayError, recorded: Json, now: Json) -> ReplayError:
    vars(error)["_sides"] = recorded, now
    return error


def sides_of(error: BaseException) -> tuple[Json, Json] | None:
    """What was recorded and what came now, scrubbed, for a miss that had something to be compared with."""
    return vars(error).get("_sides")


def needs_rerecording(error: BaseException) -> bool:
    """Whether a run that keeps the recorded calls would miss in the same way."""
    return "_needs_rerecording" in vars(error)


def _cost(request: Request) -> str:
    return "(this sends the request)" if request.is_plain else "(this calls the API)"


def _cures(first: Difference, is_plain: bool) -> list[str]:
    """For a difference that is not meant to count."""
    if not is_plain:
        if first.path[0] == "betas":
            return ['Betas count in matching. If these cannot change the reply, pass ignore=["betas"].']
        is_null = {type(first.old), type(first.new)} == {type(None), type(ABSENT)} and "input" not in first.path[1:]
        return ["A null counts unless the API is known to take it. Leave the field out of the request."] * is_null
    if first.path[0] == "headers":
        return [f'If that header varies by itself, or is a credential, pass ignore=["{first.where}"].']
    is_marked = isinstance(first.old, str) and bool(MARKED.fullmatch(first.old))
    return ['If that is a credential, replay with "dummy" for it, or with none.'] * is_marked + [
        "If that value varies by itself, leave it out with ignore=, or mask it with scrub=."
    ]


def _sides(difference: Difference) -> list[str]:
    old, new = difference.sides()
    return [f"  recorded: {old}", f"  now:      {new}"]


def _similar_files(path: Path) -> list[str]:
    names = [file.name for file in path.parent.glob("*") if file.suffix in (".json", ".yaml", ".yml", ".gz")]
    return [printable(name) for name in difflib.get_close_matches(path.name, names, n=3)]
