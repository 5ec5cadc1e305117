"""A model step, the server tools in its reply, and how both read in events."""

from __future__ import annotations

from collections.abc import Mapping
from typing import cast

from msgspec import Struct

from ..._base.event_log import STEP
from ..._base.json_values import Json, JsonObject, private_copy
from ..._cassettes.match import digest
from ..._wire.dialects import DEFAULT, dialect_of
from ..._wire.meaning import Channel, ModelReply, ToolRequest, Usage
from ..._wire.request import Request
from ..._wire.response import Response
from .calls import Call, Run, ToolUse
from .conversations import Invocation
from .tally import total

_SERVER_MARKS = {"serverExecuted": True, "ungated": True}
_EVENT_USAGE = dict(
    zip(Usage._fields, ("inputTokens", "outputTokens", "cacheReadTokens", "cacheCreationTokens"), strict=True)
)


class StepAttempt(Struct):
    """One request of a step, or an injected reply. It has no event of its own, and only the report reads it."""

    # The number of the latest event before its reply was whole, or else before it was made.
    after: int
    source: str
    fault: str = ""
    # That of the network.
    error: str = ""
    # Not that of a stream.
    response: Response | None = None
    reply: ModelReply | None = None
    complete: bool = False


class StepCall(Call):
    kind = "llm"
    reply: ModelReply | None = None
    complete = False

    def __init__(self, run: Run, within: Call | None, request: Request, invocation: Invocation) -> None:
        super().__init__(run, "step", f"{invocation.id}:s{invocation.steps - 1}", within)
        self.request, self.invocation = request, invocation
        self.attempts: list[StepAttempt] = []
        # Streamed text that is in no event yet.
        self.tokens: list[tuple[Channel, str]] = []
        # The places in the reply of the tool calls that have arrived whole.
        self.announced: set[int] = set()

    def announce(self, request: ToolRequest, reply_id: str) -> None:
        """Lets the tool that the model asks for find its id."""
        if request.index not in self.announced:
            self.announced.add(request.index)
            self.run.awaited.append(ToolUse(request, self.invocation, self.id, reply_id))

    @property
    def faults(self) -> list[str]:
        """How each planted fault was written."""
        return [attempt.fault for attempt in self.attempts if attempt.fault]

    @property
    def input(self) -> Json:
        return private_copy(self.request.portable_body)

    def exposed(self, output: object) -> object:
        return private_copy(output)

    def details(self) -> JsonObject:
        return {"input": shown_request(self.request)}

    def hint(self, members: dict[str, list[str]], gated: set[str]) -> JsonObject:
        """The payload of `graph.hint`, given the members of each toolset and the tools that have gates."""
        agent = self.run.agent
        nodes: list[Json] = [{"nodeId": agent.node, "kind": "agent", "name": agent.name}] if agent else []
        nodes.append({"nodeId": STEP, "kind": "llm", "name": "step", **({"parentId": agent.node} if agent else {})})
        for tool in dialect_of(self.request).tools(self.request):
            for name in members.get(tool.name, [tool.name]):
                marks = {"builtin": tool.is_builtin, "ungated": tool.runs_on_server or name not in gated}
                node = {"nodeId": f"tool:{name}", "kind": "tool", "name": name, "parentId": STEP}
                nodes.append({**node, **{mark: True for mark, is_so in marks.items() if is_so}})
        return {"nodes": nodes}

    def summary(self) -> JsonObject:
        summary: JsonObject = {"sources": [*self.sources]}
        if "fault" in self.sources:
            summary["faults"] = self.faults
        if usage := total(attempt.reply.usage for attempt in self.attempts if attempt.reply).counts():
            summary["usage"] = shown_usage(usage)
        if self.reply and self.output is not None:
            summary["output"] = shown_reply(self.reply, self.complete)
        return summary


class ServerToolCall(Call):
    """A tool that ran on the vendor's side. It has no gates, and its result may come in a later step."""

    kind = "tool"
    gated = False

    def __init__(self, step: StepCall, request: ToolRequest) -> None:
        super().__init__(step.run, request.name, request.id, None)
        self._step_id, self.request = step.id, request

    def parentage(self) -> JsonObject:
        place = {"parentId": STEP, "parentCallId": self._step_id, "toolUseIndex": self.request.index}
        return cast(JsonObject, place | _SERVER_MARKS)

    def details(self) -> JsonObject:
        return {"input": self.request.input}

    @property
    def input(self) -> Json:
        return private_copy(self.request.input)

    def exposed(self, output: object) -> object:
        return private_copy(output)

    def summary(self) -> JsonObject:
        return {**({} if self.status == "aborted" else {"output": cast(Json, self.output)}), **_SERVER_MARKS}


_tool_hashes: dict[tuple[str, bytes], Json] = {}


def shown_request(request: Request) -> JsonObject:
    dialect = dialect_of(request)
    shown: JsonObject = {"model": request.model, "stream": request.streamed, **dialect.settings(request)}
    if dialect is not DEFAULT:
        shown["dialect"] = request.route.dialect
    if tools := request.fields.get("tools"):
        if (hashes := _tool_hashes.get(key := (request.route.dialect, tools.text))) is None:
            if len(_tool_hashes) > 16:
                _tool_hashes.clear()
            hashes = _tool_hashes[key] = [
                {"name": tool.name, "schemaHash": digest(tool.definition).hex()[:16]} for tool in dialect.tools(request)
            ]
        shown["tools"] = hashes
    shown["messages"] = [part.value for part in request.messages or ()]
    return shown


def shown_usage(counts: Mapping[str, int]) -> JsonObject:
    return {"inputTokens": 0, "outputTokens": 0, **{_EVENT_USAGE[name]: count for name, count in counts.items()}}


def shown_reply(reply: ModelReply, complete: bool) -> JsonObject:
    calls = [
        {"id": call.id, "name": call.name, "input": call.input}
        | ({} if call.input_text is None else {"inputText": call.input_text})
        for call in reply.requests
    ]
    return {
        "text": reply.text,
        "model": reply.model,
        "stopReason": reply.stop_reason,
        "finishReason": reply.finish_reason,
        "toolCalls": calls,
        **({} if complete else {"incomplete": True}),
    }
