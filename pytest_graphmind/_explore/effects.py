"""The harms that tools do: they run with arguments that the model never meant, or run again behind its back."""

from __future__ import annotations

import itertools
from collections import Counter, defaultdict
from collections.abc import Collection, Iterator, Mapping

from .._base.diff import show
from .._base.json_values import JsonObject, as_object
from .._base.jsonable import unsealed
from .._cassettes.arguments import fingerprint, with_defaults
from .._engine.calls.tool import MCP
from .._engine.session import Session
from .._engine.state.calls import ToolCall
from .._engine.state.steps import StepCall
from .._wire.meaning import ToolRequest
from ..errors import InvariantError
from .harms import Harm, run_of
from .histories import Histories, Likeness, likeness
from .schemas import complaints, schema_of
from .stand_in import Improviser


def effects_of(session: Session) -> Collection[str]:
    if session.options.effects is not None:
        return {name.removeprefix("tool:") for name in session.options.effects}
    return session.playback.state.served_tools


def _times_run(call: ToolCall) -> int:
    return sum(source != "fault" for source in call.sources)


def _calls(session: Session) -> list[ToolCall]:
    return [call for call in list(session.journal.calls) if isinstance(call, ToolCall) and _times_run(call)]


def _likeness(call: ToolCall) -> Likeness:
    return call.name, fingerprint(with_defaults(call.arguments, call.given, call.function))


def effect_counts(session: Session) -> Counter[Likeness]:
    effects = effects_of(session)
    return Counter(_likeness(call) for call in _calls(session) if call.name in effects)


class Effects:
    def __init__(self, session: Session, histories: Histories, model: Improviser, follow_up_after: float) -> None:
        self._session, self._histories, self._model = session, histories, model
        self._follow_up_after = follow_up_after
        self._calls, self._effects = _calls(session), effects_of(session)
        self._steps = {step.id: step for step in histories.steps}

    def _harm(self, name: str, call: ToolCall, summary: str, cause: str = "") -> Harm:
        error = InvariantError(summary)
        return Harm(name, call.node, run_of(call), cause, summary, error, call.id > self._follow_up_after)

    def _shown(self, arguments: object) -> str:
        return show(self._session.scrubber.arguments(unsealed(as_object(arguments), str)), 120)

    def _step_before(self, call: ToolCall) -> StepCall | None:
        if call.use:
            return self._steps.get(call.use.step_id)
        earlier = (step for step in reversed(self._steps.values()) if step.id < call.id)
        return next((step for step in earlier if (step.run, step.within) == (call.run, call.within)), None)

    # Wrong arguments

    def wrong(self) -> Iterator[Harm]:
        for call in self._calls:
            step = self._step_before(call)
            if not (step and step.reply and (step.injected or step.faults)) or call.status == "error":
                continue
            unfinished = (each for each in step.reply.requests if each.index not in step.announced)
            asked = call.use.request if call.use else next((it for it in unfinished if it.name == call.name), None)
            if asked is None:
                continue
            schema = schema_of(step.request, call.name)
            ran_with = _spread(with_defaults(call.arguments, call.given, call.function), schema)
            if self._is_as_recorded(call.name, ran_with):
                continue
            declared = as_object(schema.get("properties"))
            shown = self._shown({key: item for key, item in ran_with.items() if key in declared} or call.arguments)
            if _is_cut(asked, step, schema):
                how = "the reply was cut off" if step.complete else "the stream broke off"
                summary = f"{call.node} ran with {shown}, although {how} inside that call"
                if call.name in self._effects:
                    yield self._harm("wrong-effect", call, summary)
                elif not step.complete:
                    yield self._harm("silent", call, summary, "half-a-call")
            elif call.name in self._effects and (flaw := _flaw(call, as_object(asked.input), ran_with, schema)):
                yield self._harm("wrong-effect", call, f"{call.node} ran with {shown}, {flaw}")

    def _is_as_recorded(self, name: str, ran_with: JsonObject) -> bool:
        """Whatever befell the call, what was lost made no difference."""
        recorded = (call.input for said in self._model.recorded for call in said.requests if call.name == name)
        return any(given.items() <= ran_with.items() for given in map(as_object, recorded) if given)

    # Repeats

    def repeated(self, usual: Mapping[Likeness, int]) -> Iterator[Harm]:
        groups: dict[Likeness, list[ToolCall]] = defaultdict(list)
        for call in self._calls:
            if call.name in self._effects:
                groups[_likeness(call)].append(call)
        for like, group in groups.items():
            if len(group) < 2 or len(group) <= (due := max(usual.get(like, 0), self._times_recorded(group[0]))):
                continue
            for first, again in itertools.pairwise(group):
                if not (self._was_chosen(first, again) or self._is_routine(first, again, due)):
                    times = f"had its effect {len(group)} times with the same arguments, {self._shown(again.arguments)}"
                    summary = f"{again.node} {times}, and the model was not shown how the first ended"
                    yield self._harm("repeated-effect", again, summary)
                    break

    def _times_recorded(self, call: ToolCall) -> int:
        arguments = self._session.scrubber.arguments(unsealed(call.arguments, str))
        served = sum((result.name, result.arguments) == (call.name, arguments) for result in self._model.results)
        like = call.use and likeness(call.use.request)
        return max(served, sum(likeness(each) == like for said in self._model.recorded for each in said.requests))

    def _is_routine(self, first: ToolCall, again: ToolCall, due: int) -> bool:
        """What an agent does by itself at every turn or every step, such as saving its state."""
        is_next_turn = first.id <= self._follow_up_after < again.id
        return not (first.use or again.use) and (is_next_turn or (due > 1 and "fault" not in first.sources))

    def _was_chosen(self, first: ToolCall, again: ToolCall) -> bool:
        """Whether the model asked for it again, knowing of the first."""
        step = self._steps.get(again.use.step_id) if again.use else None
        if not (step and again.use and first.use):
            return False
        if first.use.step_id == step.id:
            return first.use.request.id != again.use.request.id
        asked = first.use.request
        if asked.id in self._histories.reported(step.request):
            return True
        # It may have been told under another id, in a note, or in a summary that it wrote itself.
        turns, before = self._histories.turns(step.request), self._steps[first.use.step_id]
        old = {turn.text for turn in self._histories.turns(before.request)} | {
            before.reply.text if before.reply else ""
        }
        news = [turn.text for turn in turns if turn.text not in old]
        summaries = [
            other.reply.text
            for other in self._steps.values()
            if before.id < other.id < step.id and other.reply and other.reply.text.strip()
        ]
        reported = self._histories.reported(step.request) - self._histories.reported(before.request)
        return any(
            likeness(call) == likeness(asked) and call.id in reported for it in turns for call in it.requests
        ) or any(sign in text for text in news for sign in (asked.name, asked.id, *summaries))


def _spread(arguments: JsonObject, schema: JsonObject) -> JsonObject:
    """A tool may take all of its arguments as one mapping."""
    declared = as_object(schema.get("properties"))
    whole = [item for name, item in arguments.items() if isinstance(item, dict) and name not in declared]
    return whole[0] if len(whole) == 1 and declared and declared.keys().isdisjoint(arguments) else arguments


def _is_cut(asked: ToolRequest, step: StepCall, schema: JsonObject) -> bool:
    assert step.reply
    if asked.input_text is not None:
        return True
    if step.request.streamed and asked.input:
        return False  # Its JSON came whole.
    is_last = step.reply.finish_reason == "length" and asked.id == step.reply.requests[-1].id
    is_unfinished = not step.complete or is_last
    return is_unfinished and bool(as_object(schema.get("properties")).keys() - as_object(asked.input).keys())


def _flaw(call: ToolCall, asked: JsonObject, ran_with: JsonObject, schema: JsonObject) -> str | None:
    declared = as_object(schema.get("properties"))
    defaulted = [ran_with.get(name) for name in declared if name not in asked]
    for stray in asked if defaulted else ():
        if stray not in declared and asked[stray] not in defaulted:
            return f"a default in place of what the model gave as {stray}"
    # A tool that took them behind its own validation has made sense of them.
    for name in complaints(asked, schema) if call.seam != MCP else ():
        if name not in asked or asked[name] == ran_with.get(name):
            return f"although its schema refuses that {name}" if name in asked else f"although the model gave no {name}"
    return None
