"""One `llm:step` node: the events that a model call gives rise to."""

from __future__ import annotations

import hashlib
import json
from functools import lru_cache
from itertools import groupby
from operator import itemgetter
from typing import Any

from ..._wire.anthropic.events import Json, blocks_of, text_of
from ..._wire.anthropic.replies import Reply
from ..._wire.request import Part, Request
from ..gates.table import Call
from ..session import USAGE_FIELDS, Session
from ..state.failures import observer
from ..state.records import private_copy
from ..state.runs import ToolUse

_SHOWN_FIELDS = ("system", "max_tokens", "temperature", "top_p", "top_k", "stop_sequences", "thinking", "tool_choice")
_CHANNELS = {"text": "text", "thinking": "reasoning", "partial_json": "tool-args"}
_SERVER_TOOLS = ("web_search", "web_fetch", "code_execution", "tool_search", "advisor", "mcp_toolset")
_SERVER_MARKS = {"serverExecuted": True, "ungated": True}
_FINISH_REASONS = {
    "end_turn": "stop",
    "stop_sequence": "stop",
    "tool_use": "tool-calls",
    "max_tokens": "length",
    "model_context_window_exceeded": "length",
    "refusal": "content-filter",
}
_EVENT_USAGE = dict(
    zip(USAGE_FIELDS, ("inputTokens", "outputTokens", "cacheReadTokens", "cacheCreationTokens"), strict=True)
)


class StepCall(Call):
    kind = "llm"

    def __init__(self, session: Session, request: Request) -> None:
        __tracebackhide__ = True
        self.request = request
        # What answered each attempt, and how each fault was written.
        self.sources: list[str] = []
        self.faults: list[str] = []
        self.complete = False
        self._usage: dict[str, int] = {}
        self._batch: list[tuple[str, str]] = []
        self._announced: set[int] = set()
        with session.lock:
            run, within = session.place()
            session.check_alive(run)
            self.invocation = invocation = run.chain(request, session.invocation_ids)
            super().__init__(session, run, "step", f"{invocation.id}:s{invocation.steps - 1}", within)
            if invocation.steps == 1:
                session.log.emit(run.id, "graph.hint", {"nodes": self._roster()})
            parent = within if within and within.run is run else run.agent
            place = {"parentId": parent.node, "parentCallId": parent.id} if parent else {}
            self.start(**place, input=self._shown_input())

    @property
    def input(self) -> Any:
        return private_copy(self.request.portable_body)

    @property
    def is_kept(self) -> bool:
        """Replay never runs the body of a served tool, so the model calls inside one are not recorded."""
        return not self.in_served_tool

    def exposed(self, output: Any) -> Any:
        return private_copy(output)

    def show_injected(self, value: Reply) -> Any:
        blocks = [{key: item for key, item in block.items() if item is not None} for block in value.blocks]
        return {"content": blocks, "stop_reason": value.stop_reason}

    def note_changed(self, reply_id: str | None = None) -> None:
        session = self.session
        if session.deck.has_recording:
            session.branches.note_step(
                session.deck.matcher.key(self.request), self.request, self.invocation.root, reply_id
            )
        super().note_changed()

    def _roster(self) -> list[Json]:
        agent = self.run.agent
        nodes: list[Json] = [{"nodeId": agent.node, "kind": "agent", "name": agent.name}] if agent else []
        nodes.append(
            {"nodeId": self.node, "kind": "llm", "name": "step", **({"parentId": agent.node} if agent else {})}
        )
        for tool in _definitions(self.request.fields.get("tools")):
            name, kind = _tool_name(tool), str(tool.get("type") or "custom")
            node: Json = {"nodeId": f"tool:{name}", "kind": "tool", "name": name, "parentId": self.node}
            if kind != "custom":
                node["builtin"] = True
            if name not in self.session.tool_names or kind.startswith(_SERVER_TOOLS):
                node["ungated"] = True
            nodes.append(node)
        return nodes

    def _shown_input(self) -> Json:
        request = self.request
        shown: Json = {"model": request.model, "stream": request.streamed}
        shown.update({name: request.fields[name].value for name in _SHOWN_FIELDS if name in request.fields})
        if "tools" in request.fields:
            shown["tools"] = _tool_hashes(request.fields["tools"].text)
        return {**shown, "messages": [part.value for part in request.messages or ()]}

    # The reply

    def begin_reply(self) -> None:
        """Whatever an earlier attempt announced no longer stands."""
        self.output, self.complete = None, False
        if self._announced:
            self._announced.clear()
            with self.session.lock:
                self.run.forget_tool_uses(self.id)

    @observer
    def add_deltas(self, deltas: list[tuple[str, str]]) -> None:
        """Each is a field of a block, and the text that is added to it."""
        self._batch += deltas

    @observer
    def flush(self) -> None:
        with self.session.lock:
            batch, self._batch = self._batch, []
            joined = [(field, "".join(map(itemgetter(1), run))) for field, run in groupby(batch, itemgetter(0))]
            deltas = [{"t": _CHANNELS[field], "v": text} for field, text in joined if text and field in _CHANNELS]
            if deltas and not self.status:
                self.session.log.emit(self.run.id, "node.token", {**self.event(), "deltas": deltas})

    @observer
    def announce(self, index: int, block: Json, reply_id: Any) -> None:
        """Lets the tool that this block calls find its id, which may be before the stream ends."""
        if block.get("type") == "tool_use" and index not in self._announced:
            self._announced.add(index)
            name, arguments = str(block.get("name")), block.get("input")
            use = ToolUse(str(block.get("id")), name, arguments, index, self.invocation, self.id, str(reply_id))
            with self.session.lock:
                self.run.awaited.append(use)

    @observer
    def take_reply(self, message: Json, complete: bool) -> None:
        if self._batch:
            self.flush()
        self.output, self.complete = message, complete
        with self.session.lock:
            self.run.note_reply(str(message.get("id")), self.invocation)
            for name, count in _counts(message.get("usage")).items():
                self.session.usage[name] += count
                self._usage[name] = self._usage.get(name, 0) + count
            for index, block in enumerate(blocks_of(message) if complete else ()):
                self.announce(index, block, message.get("id"))

    def finish(self, status: Any) -> None:
        with self.session.lock:
            if self._batch:
                self.flush()
            if not self.status and not self.run.aborted.is_set():
                self._report_server_tools()
            super().finish(status)

    @observer
    def _report_server_tools(self) -> None:
        blocks = blocks_of(self.output)
        for index, block in enumerate(blocks):
            if block.get("type") in ("server_tool_use", "mcp_tool_use"):
                result = next((other for other in blocks if other.get("tool_use_id") == block.get("id")), {})
                _ServerToolCall(self, index, block, result)

    def summary(self) -> Json:
        summary: Json = {"sources": list(self.sources), **({"faults": list(self.faults)} if self.faults else {})}
        if self._usage:
            usage = {_EVENT_USAGE[name]: count for name, count in self._usage.items()}
            summary["usage"] = {"inputTokens": 0, "outputTokens": 0, **usage}
        if self.output is not None:
            summary["output"] = _shown_output(self.output, self.complete)
        return summary


class _ServerToolCall(Call):
    """A tool that ran on Anthropic's side. It is over by the time we hear of it, so it has no gates."""

    kind = "tool"
    gated = False

    def __init__(self, step: StepCall, index: int, block: Json, result: Json) -> None:
        super().__init__(step.session, step.run, str(block.get("name")), str(block.get("id")), None)
        self._input, self.output = block.get("input"), result.get("content")
        self.start(parentId=step.node, parentCallId=step.id, toolUseIndex=index, input=self._input, **_SERVER_MARKS)
        kind = self.output.get("type") if isinstance(self.output, dict) else None
        self.finish("error" if result.get("is_error") or str(kind).endswith("_error") else "ok")

    @property
    def input(self) -> Any:
        return private_copy(self._input)

    def exposed(self, output: Any) -> Any:
        return private_copy(output)

    def summary(self) -> Json:
        return {"output": self.output, **_SERVER_MARKS}


def _definitions(tools: Part | None) -> list[Json]:
    return blocks_of({"content": tools and tools.value})


def _tool_name(tool: Json) -> str:
    return str(tool.get("name") or tool.get("mcp_server_name") or tool.get("type"))


@lru_cache(16)
def _tool_hashes(tools_json: str) -> list[Json]:
    def schema_hash(tool: Json) -> str:
        return hashlib.sha256(json.dumps(tool, sort_keys=True, separators=(",", ":")).encode()).hexdigest()[:16]

    tools = _definitions(Part(json.loads(tools_json)))
    return [{"name": _tool_name(tool), "schemaHash": schema_hash(tool)} for tool in tools]


def _counts(usage: Any) -> dict[str, int]:
    usage = dict(usage) if isinstance(usage, dict) else {}
    if usage.get("cache_creation_input_tokens") is None and isinstance(split := usage.get("cache_creation"), dict):
        usage["cache_creation_input_tokens"] = sum(count for count in split.values() if type(count) is int)
    return {name: count for name in USAGE_FIELDS if type(count := usage.get(name)) is int and count >= 0}


def _shown_output(message: Json, complete: bool) -> Json:
    calls = [
        {"id": block.get("id"), "name": block.get("name"), "input": block.get("input")}
        | ({"inputText": block["partial_json"]} if "partial_json" in block else {})
        for block in blocks_of(message)
        if block.get("type") == "tool_use"
    ]
    stop = message.get("stop_reason")
    reason = _FINISH_REASONS.get(str(stop), "other")
    return {
        "text": text_of(message),
        "model": message.get("model"),
        "stopReason": stop,
        "finishReason": "tool-calls" if calls and reason == "stop" else reason,
        "toolCalls": calls,
        **({} if complete else {"incomplete": True}),
    }
