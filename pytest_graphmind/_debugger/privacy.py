"""What a debugger may see of the events: no secret, nothing that `scrub` names, nothing that a switch hides."""

from __future__ import annotations

from .._base.event_log import RawEvent
from .._base.json_values import Json, JsonObject, as_list, as_object, objects_in
from .._base.switches import Hidden
from .._cassettes.event_file import scrubbed
from .._cassettes.scrub import Scrubber
from .._wire.dialects import DEFAULT, dialect_of_event

HIDDEN = "__REDACTED__"


class _Stream:
    """Token events that wait, because a secret may be split between them and the next."""

    def __init__(self) -> None:
        self.waiting: list[RawEvent] = []
        self.texts: dict[str, list[str]] = {}


class Censor:
    """Takes the events of one connection, in order."""

    def __init__(self, scrubber: Scrubber, hidden: Hidden) -> None:
        self._scrubber, self._hidden = scrubber, hidden
        self._streams: dict[tuple[str, int], _Stream] = {}
        self._paused_nodes: dict[Json, str] = {}

    def admit(self, event: RawEvent) -> list[RawEvent]:
        """The events that can be sent now."""
        payload = event.payload
        call_id = payload.get("callId")
        if not isinstance(call_id, int):
            return self._cleaned([event])
        key = event.run_id, call_id
        if event.type == "node.started" and payload["kind"] == "llm":
            self._streams[key] = _Stream()
        stream = self._streams.pop(key, None) if event.type == "node.finished" else self._streams.get(key)
        if stream is None:
            # Tokens whose beginning was lost could start in the middle of a secret.
            return [] if event.type == "node.token" else self._cleaned([event])
        stream.waiting.append(event)
        if event.type == "node.token" and self._is_open_ended(stream, objects_in(payload["deltas"])):
            return []
        ready, stream.waiting, stream.texts = stream.waiting, [], {}
        return self._cleaned(ready)

    def note_loss(self) -> None:
        self._streams.clear()

    def _is_open_ended(self, stream: _Stream, deltas: list[JsonObject]) -> bool:
        for delta in deltas:
            stream.texts.setdefault(str(delta["t"]), []).append(str(delta["v"]))
        return any(self._scrubber.may_continue("".join(pieces)) for pieces in stream.texts.values())

    def _cleaned(self, events: list[RawEvent]) -> list[RawEvent]:
        cleaned = scrubbed(events, self._scrubber)
        for event, safe in zip(events, cleaned, strict=True):
            # A file has no stacks, but a debugger shows them.
            if isinstance(stack := as_object(event.payload.get("error")).get("stack"), str):
                as_object(safe.payload.get("error"))["stack"] = self._scrubber.text(stack)
            if any(self._hidden):
                self._hide(event, safe.payload)
        return cleaned

    def _hide(self, event: RawEvent, payload: JsonObject) -> None:
        hidden, node = self._hidden, event.payload.get("nodeId")
        if event.type == "exec.paused":
            self._paused_nodes[payload["pauseId"]] = str(node)
        elif event.type == "exec.resumed":
            # It repeats an injected value. One whose node we never saw may be a tool's.
            node = self._paused_nodes.pop(payload["pauseId"], "tool:")
        of_tool = str(node).startswith("tool:") or payload.get("kind") == "tool"
        inputs = hidden.inputs or (of_tool and hidden.tool_args)
        outputs = hidden.outputs or (of_tool and hidden.tool_results)
        if event.type == "node.token":
            arguments = hidden.inputs or hidden.tool_args
            deltas = [
                delta for delta in objects_in(payload["deltas"]) if outputs or (arguments and delta["t"] == "tool-args")
            ]
            for delta in deltas:
                delta["v"] = ""
            if deltas:
                payload["redaction"] = {"count": len(deltas), "keys": ["deltas"]}
        elif event.type in ("node.started", "node.finished", "exec.resumed"):
            if not of_tool:
                self._hide_tools_in_step(payload)
            fields = [name for name, hide in (("input", inputs), ("output", outputs)) if hide and name in payload]
            if fields:
                payload |= {**dict.fromkeys(fields, HIDDEN), "redaction": {"count": len(fields), "keys": fields}}

    def _hide_tools_in_step(self, payload: JsonObject) -> None:
        """The model's reply holds a tool's arguments too, and the next prompt both them and its result."""
        arguments, results = (HIDDEN if on else None for on in (self._hidden.tool_args, self._hidden.tool_results))
        if messages := as_list((given := as_object(payload.get("input"))).get("messages")):
            dialect = dialect_of_event(given)
            given["messages"] = [dialect.with_tools_masked(message, arguments, results) for message in messages]
        if "output" in payload:  # An injected reply is a message.
            payload["output"] = DEFAULT.with_tools_masked(payload["output"], arguments, results)
        for call in objects_in(as_object(payload.get("output")).get("toolCalls")) if arguments else ():
            call.update({name: HIDDEN for name in ("input", "inputText") if name in call})
