"""What an agent did, read from its cassette alone, as entries that the graph's differ compares. No wording is in it."""

from __future__ import annotations

import re
from collections.abc import Collection, Hashable, Iterator
from dataclasses import dataclass, field

from ..._base.json_values import Json, JsonObject, as_object, whole_numbers
from ..._cassettes.recording import ToolResult
from ..._wire.dialects import dialect_of
from ..._wire.meaning import ToolRequest, Turn
from ..._wire.request import Part
from ..._wire.wording import Message
from ..graph.outline import GraphEntry
from ..transcript.transcript import ENDINGS, Transcript, WordedCall
from .fresh_values import FreshValues

# The rest of an error's text is wording, and often holds an id or a path.
_ERROR_NAME = re.compile(r"\b[A-Z]\w*(?:Error|Exception)\b|^[A-Z][a-z]+[A-Z]\w*(?=[:(])")
# Not every dialect can mark a result as an error, and not every agent does.
_ERROR = re.compile(r"""\W{0,3}(?:\w*(?:Error|Exception)[:(]|(?i:error:|an error occurred|error": ?["{]))""")
_RECENT = 20


@dataclass(eq=False)
class Conversation:
    opening: WordedCall
    # Its children are the tool calls in their order, and its facts the unusual ends of steps.
    entry: GraphEntry = field(default_factory=lambda: GraphEntry("run"))
    steps: int = 0
    # For each tool call, the step that asked for it.
    places: list[int] = field(default_factory=list)
    # What a request would quote to go on from its last step.
    tip: set[Hashable] = field(default_factory=set)

    @property
    def settings(self) -> dict[str, str]:
        """Those of its first request, with the system prompt even where that is a message."""
        dialect = dialect_of(self.opening.request)
        turns = (dialect.turn(part.value) for part in self.opening.request.messages or ())
        instructions = "\n".join(turn.text for turn in turns if turn.instructs)
        return self.opening.settings | ({"system message": instructions} if instructions else {})


class Conduct:
    def __init__(self, transcript: Transcript, hide: Collection[str], fresh: FreshValues | None = None) -> None:
        self.transcript, self._hide, self._fresh = transcript, hide, fresh
        self.conversations: list[Conversation] = []
        self._turns: dict[Part, Turn] = {}
        # Whatever a later request may quote to show that it goes on with a conversation.
        self._handles: dict[Hashable, list[Conversation]] = {}
        # By the history that a retry would send again.
        self._failed: dict[Hashable, Conversation] = {}
        self._unanswered: dict[str, GraphEntry] = {}
        for call in transcript.calls:
            if call.request.is_step:
                self._add_step(call)

    @property
    def asked_for(self) -> set[str]:
        return {call.name for conversation in self.conversations for call in conversation.entry.children}

    def served(self, but: Collection[str]) -> list[GraphEntry]:
        return [self._served(result) for result in self.transcript.recording.tool_results if result.name not in but]

    def requests(self, with_headers: bool) -> list[GraphEntry]:
        """All but the model's steps. The SDK's other requests, such as token counts, hold the prompt."""
        entries = []
        for call in self.transcript.calls:
            request = call.request
            if call.response and not request.is_step:
                names = ("query", "body", "form", "text", *["headers"] * with_headers) if request.is_plain else ()
                given = {name: request.get(name) for name in names if request.get(name)}
                name = str(self._steady(call.endpoint.partition("?")[0]))
                entries.append(GraphEntry("request", name, self._arguments("", given), _failure(call)))
        return entries

    def _add_step(self, call: WordedCall) -> None:
        dialect, parts = dialect_of(call.request), call.request.messages or []
        fresh = {part: dialect.turn(part.value) for part in parts if part not in self._turns}
        self._turns |= fresh
        for report in {report.id: report for turn in fresh.values() for report in turn.reports}.values():
            if (asked := self._unanswered.pop(report.id, None)) and (report.is_error or _ERROR.match(report.text)):
                name = _ERROR_NAME.search(report.text[:200])
                asked.facts.append(("fails", name[0] if name else "an error"))
        if call.response is None:
            return
        history = _history(call.messages, len(call.messages))
        conversation = self._failed.pop(history, None) or self._continued(call)
        if conversation is None:
            self.conversations.append(conversation := Conversation(call))
        conversation.entry.facts += _failure(call)
        if (reply := call.reply) is None or call.response.ended:
            self._failed[history] = conversation
        if reply is None:
            return
        conversation.steps += 1
        if not call.response.ended and reply.stop_reason not in dialect.VOCABULARY.usual_stops:
            conversation.entry.facts.append(("stops", reply.stop_reason or "no reason"))
        for request in [*reply.server_requests, *reply.requests]:
            entry = self._unanswered[request.id] = self._asked(request)
            conversation.entry.children.append(entry)
            conversation.places.append(conversation.steps)
        for result in reply.server_results:
            if (asked := self._unanswered.pop(result.id, None)) and result.failed:
                asked.facts.append(("fails", "an error"))
        conversation.tip = {reply.id, history, (history, call.said), *(request.id for request in reply.requests)}
        for handle in conversation.tip:
            self._handles.setdefault(handle, []).append(conversation)

    def _continued(self, call: WordedCall) -> Conversation | None:
        """Of several that have been alike so far, one that has not gone on yet."""
        for handle in self._quoted(call):
            if alike := self._handles.get(handle):
                return next((it for it in reversed(alike) if handle in it.tip), alike[-1])
        return None

    def _quoted(self, call: WordedCall) -> Iterator[Hashable]:
        """The surest first. Histories get trimmed, replies are sent back in part, and some servers reuse ids."""
        messages, lengths = call.messages, range(len(call.messages) - 1, 0, -1)
        yield dialect_of(call.request).continued_reply(call.request)
        yield from ((_history(messages, length), messages[length]) for length in lengths[:_RECENT])
        yield from (it.id for part in reversed(call.request.messages or []) for it in self._turns[part].reports)
        yield from (_history(messages, length) for length in lengths)

    def _asked(self, request: ToolRequest) -> GraphEntry:
        given = request.input if request.input_text is None else request.input_text
        return GraphEntry("tool", request.name, self._arguments(request.name, given))

    def _served(self, result: ToolResult) -> GraphEntry:
        error = re.split(r"[.:]", str(as_object(result.outcome).get("class", "an error")))[-1]
        facts: list[tuple[str, Json]] = [("fails", error)] if result.raised else []
        return GraphEntry("tool", result.name, self._arguments(result.name, result.arguments), facts)

    def _arguments(self, tool: str, given: Json) -> JsonObject:
        hidden = {name.removeprefix(f"{tool}.") for name in self._hide}
        return as_object(self._steady(whole_numbers(given if isinstance(given, dict) else {"input": given}), hidden))

    def _steady(self, value: Json, hidden: Collection[str] = ()) -> Json:
        """Without the hidden fields, the ids that the API made up, and the values that the test made up."""
        if isinstance(value, dict):
            return {key: self._steady(item, hidden) for key, item in value.items() if key not in hidden}
        if isinstance(value, list):
            return [self._steady(item, hidden) for item in value]
        for wording in self.transcript.wordings.values() if isinstance(value, str) else ():
            value = wording.plain(value)
        return self._fresh.named(value) if self._fresh else value


def _history(messages: list[Message], length: int) -> Hashable:
    """Stands for the first messages. The very first may be a system prompt that all conversations share."""
    return length, *messages[: min(length, 2)], *messages[length - 1 : length]


def _failure(call: WordedCall) -> list[tuple[str, Json]]:
    assert call.response
    if call.response.status >= 400 or (call.request.is_step and call.reply is None):
        return [("fails", f"HTTP {call.response.status}")]
    return [("fails", f"a short stream ({ENDINGS[call.response.ended]})")] if call.response.ended else []
