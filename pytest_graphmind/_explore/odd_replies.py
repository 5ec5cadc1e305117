"""What else the model might have said at one step, made from what it did say and from the tools' schemas."""

from __future__ import annotations

import json
import re
from collections.abc import Container, Iterator, Sequence

from .._base.event_log import STEP
from .._base.json_values import Json, JsonObject, as_list, as_object
from .._engine.state.steps import StepCall
from .._wire.anthropic.odd_replies import REDACTED_THINKING, Said, cut_off, paused, refusal
from .._wire.anthropic.replies import reply, thinking, tool_use
from .._wire.dialects import dialect_of
from .._wire.meaning import ModelReply, Reply, ToolRequest
from .mishaps import Injection
from .schemas import complaints, is_strict, schema_of

_THOUGHT = "Let me think about this."


class OddReplies:
    def __init__(self, step: StepCall, said: ModelReply, effects: Container[str]) -> None:
        self._step, self._text, self._calls, self._effects = step, said.text, said.requests, effects
        dialect = dialect_of(step.request)
        self._habits = dialect.habits(step.request)
        # The API holds such a reply to its format.
        self._is_forced = bool(dialect.forced_format(step.request))
        self._thoughts: list[Said] = [thinking(_THOUGHT)] * self._habits.thinks
        self._opening = self._thoughts + [said.text] * bool(said.text.strip())

    def __iter__(self) -> Iterator[Injection]:
        for mishap, variants in (
            ("cut-reply", self._cut()),
            ("bad-call", self._bad_calls()),
            ("empty-reply", self._empty()),
            ("reply-shape", self._shapes()),
            ("refusal", self._refusals()),
        ):
            yield from (Injection(STEP, self._step.number, mishap, odd, words) for odd, words in variants)
        if tool := self._habits.pauses_in:
            once, ever = (paused(self._thoughts, tool, owes_the_result) for owes_the_result in (True, False))
            yield Injection(
                STEP, self._step.number, "pause-turn", once, f"pauses its turn during {tool}", if_lasting=ever
            )
        if calls := [call for call in self._calls if call.name not in self._effects and not self._is_forced]:
            again, words = reply(*self._thoughts, *_uses(calls[:1])), f"calls {calls[0].name} again"
            yield Injection(STEP, self._step.number, "never-stops", again, words, lasting=True)

    def _cut(self) -> Iterator[tuple[Reply, str]]:
        endings: list[tuple[list[Said], str]] = []
        for place, call in enumerate(self._calls):
            before = [*self._opening, *_uses(self._calls[:place])]
            for text, where in _cut_arguments(as_object(call.input), self._schema(call)):
                endings.append(([*before, tool_use(call.name, text)], f"{where} in its call of {call.name}"))
        if half := self._text[: len(self._text) // 2].rstrip():
            endings.append(([*self._thoughts, half], "in its text"))
        if self._thoughts:
            endings.append((self._thoughts, "in its thinking"))
        for blocks, where in endings:
            yield cut_off(blocks), f"runs out of tokens {where}"
        for blocks, where in endings[: self._habits.fills_its_window]:
            yield cut_off(blocks, by_the_window=True), f"fills the context window {where}"

    def _bad_calls(self) -> Iterator[tuple[Reply, str]]:
        for place, call in enumerate(self._calls):
            given = as_object(call.input)
            spoilt = () if is_strict(self._step.request, call.name) else _spoilt(given, self._schema(call))
            uses = [(tool_use(call.name, bad), f"calls {call.name} {how}") for bad, how in spoilt]
            if not self._is_forced:
                unknown = f"{call.name[:50]}_v2"
                uses.append((tool_use(unknown, given), f"calls {unknown}, which is no tool"))
            before, after = _uses(self._calls[:place]), _uses(self._calls[place + 1 :])
            yield from ((reply(*self._opening, *before, use, *after), words) for use, words in uses)

    def _empty(self) -> Iterator[tuple[Reply, str]]:
        if self._is_forced:
            return
        if self._calls:
            yield reply(*self._thoughts, "", *_uses(self._calls)), "has an empty text beside its call"
        yield reply(), "has no content"
        yield reply(*self._thoughts, "\n\n"), "is blank"
        if not self._calls:
            yield reply(*self._thoughts, ""), "is an empty text"

    def _shapes(self) -> Iterator[tuple[Reply, str]]:
        uses, text = _uses(self._calls), self._opening[len(self._thoughts) :]
        harmless = [call for call in self._calls if call.name not in self._effects]
        if harmless and self._habits.calls_in_parallel and not self._is_forced:
            yield reply(*self._opening, *uses, *_uses(harmless[:1])), f"calls {harmless[0].name} twice"
        if uses and not self._is_forced:
            yield reply(*self._opening, *uses, "One moment, please."), "has text after its call"
        if self._thoughts and (text or uses):
            yield reply(*self._thoughts, thinking("One more thing."), *text, *uses), "has two thinking blocks"
            yield reply(*self._thoughts, REDACTED_THINKING, *text, *uses), "has redacted thinking"

    def _refusals(self) -> Iterator[tuple[Reply, str]]:
        yield refusal([]), "is a refusal with no content"
        if half := self._text[: len(self._text) // 2].rstrip():
            yield refusal([*self._thoughts, half]), "turns into a refusal in its text"

    def _schema(self, call: ToolRequest) -> JsonObject:
        return schema_of(self._step.request, call.name)


def _uses(calls: Sequence[ToolRequest]) -> list[Said]:
    return [tool_use(call.name, as_object(call.input)) for call in calls]


def _cut_arguments(given: JsonObject, schema: JsonObject) -> Iterator[tuple[str, str]]:
    """Beginnings of the JSON text. A model may write the keys in any order, so the one that matters comes last."""

    def ending_in(name: str) -> tuple[str, str]:
        others = {key: value for key, value in given.items() if key != name}
        return json.dumps(others)[:-1], json.dumps({**others, name: given[name]})[:-1]

    for name in [name for name in given if name not in as_list(schema.get("required"))][-2:]:
        yield ending_in(name)[0], f"before {name}"
    for name in [name for name, value in given.items() if re.fullmatch(r"-?\d[\d.]+", json.dumps(value))][-1:]:
        yield ending_in(name)[1][: -(len(json.dumps(given[name])) // 2)], f"inside the number {name}"
    if given:
        text = json.dumps(given)
        yield text[: len(text) // 2], "halfway"


def _spoilt(given: JsonObject, schema: JsonObject) -> Iterator[tuple[JsonObject, str]]:
    declared = [name for name in given if name in as_object(schema.get("properties"))]
    required = [name for name in declared if name in as_list(schema.get("required"))]
    # Only an optional argument has a default to take its place.
    for name in [name for name in declared if name not in required][-2:] or required[-1:]:
        renamed = {f"the_{key}" if key == name else key: value for key, value in given.items()}
        yield renamed, f"with the_{name} in place of {name}"
    for name in required[-1:]:
        yield {key: value for key, value in given.items() if key != name}, f"without {name}"
    nested = [name for name in declared if isinstance(given[name], dict | list)]
    for name in nested[-1:] + [name for name in declared if name not in nested][-1:]:
        bad = {**given, name: _of_another_type(given[name])}
        if name in complaints(bad, schema):
            yield bad, f"with {name} as a JSON string" if name in nested else f"with {name} of the wrong type"


def _of_another_type(value: Json) -> Json:
    """No scalar that a lenient validator would turn back, since that is no harm."""
    if isinstance(value, dict | list):
        return json.dumps(value)
    return [value] if isinstance(value, str) else f"about {json.dumps(value)}"
