"""Two mistakes that neither the API nor a stand-in's reply would ever show, so the closing check looks for them."""

from __future__ import annotations

import json
import re
from collections.abc import Iterator, Sequence
from itertools import islice, takewhile

from ..._base.diff import printable, show
from ..._base.jsonable import error_text
from ..._cassettes.scrub import Scrubber
from ..._wire.dialects import dialect_of
from ..._wire.meaning import Turn
from ..gates.table import Gates
from ..state.calls import ToolCall
from ..state.journal import Journal
from ..state.steps import StepCall

# The call that it is about, and what is wrong.
Mistake = tuple[ToolCall, str]
_ESCAPE = re.compile(r"\\(?:u([0-9a-f]{4})|[nrt])")


def mistakes_with_tools(journal: Journal, gates: Gates, half_calls: bool = True) -> Iterator[Mistake]:
    last_step: dict[object, StepCall] = {}
    tools: list[ToolCall] = []
    any_failed, scrubber = False, journal.failures.scrubber
    for call in list(journal.calls):
        if isinstance(call, StepCall):
            last_step[call.run, call.within] = call
            for order in gates.orders:
                yield from _crossed_results(
                    [each for each in order.calls if isinstance(each, ToolCall)], call, scrubber
                )
            if any_failed:
                yield from _shifted_results(tools, call, scrubber)
        elif isinstance(call, ToolCall):
            tools.append(call)
            any_failed |= call.status == "error"
            if half_calls and (step := last_step.get((call.run, call.within))):
                yield from _half_a_call(call, step, scrubber)


def _half_a_call(call: ToolCall, step: StepCall, scrubber: Scrubber) -> Iterator[Mistake]:
    """Only a block that has ended lends its id to a call."""
    if step.faults and step.status == "error" and step.reply and call.use is None:
        for request in step.reply.requests:
            if request.name == call.name and request.index not in step.announced:
                arguments = show(scrubber.arguments(call.arguments), 80)
                yield (
                    call,
                    f"{call} was made with {arguments}, although the stream of {step} broke off inside that call",
                )


def _turns(step: StepCall) -> Iterator[Turn]:
    """The newest first."""
    return (dialect_of(step.request).turn(part.value) for part in reversed(step.request.messages or ()))


def _crossed_results(calls: Sequence[ToolCall], step: StepCall, scrubber: Scrubber) -> Iterator[Mistake]:
    """Agents reword results, so this goes by the words that only one of the parallel calls returned."""
    done = {call.instance_id: call for call in calls if call.status == "ok" and call.id < step.id}
    turns = [*islice(_turns(step), len(calls) + 1)][::-1]
    sent = {report.id: report.text for turn in turns for report in turn.reports if report.id in done}
    returned = {id: _words(json.dumps(done[id].shown_output)) for id in sent}
    sources = {}
    for id, text in sent.items():
        words = _words(text)
        likeness = {
            other: len(words & (returned[other] - returned[id]))
            for other in sent
            if not words & (returned[id] - returned[other])
        }
        if likeness[best := max(likeness, key=likeness.__getitem__)]:
            sources[id] = best
    for id, other in sources.items():
        # One result that mentions another proves nothing. A swap does, and so does a copy.
        if other in sources or sent[id] == sent[other]:
            yield _crossing(step, done[id], done[other], sent[id], scrubber)


def _shifted_results(tools: Sequence[ToolCall], step: StepCall, scrubber: Scrubber) -> Iterator[Mistake]:
    """A call that failed has no result, and an agent that pairs by position gives it its neighbour's."""
    latest = {call.instance_id: call for call in tools}
    newest = takewhile(lambda turn: not turn.by_model, _turns(step))
    sent = {latest[report.id]: report for turn in newest for report in turn.reports if report.id in latest}
    failed = [call for call in sent if call.status == "error"]
    for call in failed:
        text = sent[call].text
        if sent[call].is_error or _names(text, call.error):
            continue
        sources = [other for other in tools if other.status == "ok" and _carries(text, other)]
        # A retry, a fallback or a cache may rightly have given the same.
        if any(other not in sent or (other.name, other.arguments) == (call.name, call.arguments) for other in sources):
            continue
        for other in sources:
            theirs = sent[other].text
            # One word, or what the same tool said, may be the agent's default.
            copied = theirs == text and other.name != call.name and len(_words(text)) > 1
            if copied or not any(_carries(sent[each].text, other) for each in sent if each is not call):
                yield _crossing(step, call, other, text, scrubber)
    if failed:
        yield from _crossed_results(list(sent), step, scrubber)


def _names(text: str, error: BaseException | None) -> bool:
    return error is not None and any(part and part in text for part in (type(error).__name__, error_text(error)))


def _carries(text: str, call: ToolCall) -> bool:
    """Whether the text holds all of the call's result, or nothing else."""
    words = _words(text) - {"true", "false"}
    returned = _words(json.dumps(call.shown_output)) - {"true", "false"}
    return bool(words and returned) and (words >= returned or words <= returned)


def _crossing(step: StepCall, call: ToolCall, other: ToolCall, text: str, scrubber: Scrubber) -> Mistake:
    outcome = f"returned {show(scrubber.result(call.shown_output), 80)}" if call.status == "ok" else "failed"
    return call, (
        f"{step} gives the model the result of {other} as that of {call}\n"
        f"  {call} {outcome}\n"
        f"  but its id, {printable(call.instance_id)}, carries {show(scrubber.text(text), 80)}"
    )


def _words(text: str) -> set[str]:
    """The same for a value as JSON, as Python's repr and as plain text."""
    plain = _ESCAPE.sub(lambda match: chr(int(match[1], 16)) if match[1] else " ", text)
    return set(re.findall(r"\w+", plain.lower())) - {"null", "none"}
