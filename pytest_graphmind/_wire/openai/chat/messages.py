"""Messages, in a history or as a reply."""

from __future__ import annotations

from ...._base.json_values import Json, JsonObject, as_object, objects_in
from ...meaning import ModelReply, ToolReport, ToolRequest, Turn, Usage
from ..content import INSTRUCTING, comparable_content, text_of, tool_request, usage_of

_FINISH_REASONS = {
    "stop": "stop",
    "tool_calls": "tool-calls",
    "function_call": "tool-calls",
    "length": "length",
    "content_filter": "content-filter",
}
# Where the hosts that show the model's thinking put it.
THINKING = ("reasoning_content", "reasoning")


def call_request(call: JsonObject, index: int) -> ToolRequest:
    # Some hosts write every field of their schema, empty.
    if any((custom := as_object(call.get("custom"))).values()):
        return ToolRequest(str(call.get("id")), str(custom.get("name") or ""), custom.get("input"), index)
    function = as_object(call.get("function"))
    return tool_request(call.get("id"), function.get("name"), function.get("arguments"), index)


def requests_of(message: JsonObject) -> list[ToolRequest]:
    calls = objects_in(message.get("tool_calls"))
    if not calls and (name := as_object(message.get("function_call")).get("name")):
        # In the API's older form a call has no id, and its result names the function.
        calls = [{"id": name, "function": message["function_call"]}]
    return [call_request(call, index) for index, call in enumerate(calls)]


def turn(message: Json) -> Turn:
    fields = as_object(message)
    role, content = fields.get("role"), fields.get("content")
    if role in ("tool", "function"):
        id = str(fields.get("tool_call_id") or fields.get("name"))
        return Turn(False, "", [], [ToolReport(id, text_of(content), content, False, (), fields)])
    return Turn(role == "assistant", text_of(content), requests_of(fields), [], role in INSTRUCTING)


def with_sorted_reports(message: Json) -> Json:
    return message


def with_tools_masked(message: Json, arguments: str | None, results: str | None) -> Json:
    def masked(value: Json) -> Json:
        if isinstance(value, list):
            return [*map(masked, value)]
        if not isinstance(value, dict):
            return value
        hidden = ("arguments", "parsed_arguments", "input")
        return {name: arguments if name in hidden else masked(item) for name, item in value.items()}

    fields = as_object(message)
    if results and fields.get("role") in ("tool", "function"):
        return {**fields, "content": results}
    calls = {name: masked(fields[name]) for name in ("tool_calls", "function_call") if arguments and name in fields}
    return fields | calls if calls else message


def comparable_message(message: Json) -> Json:
    """An agent may echo the SDK's object, whose empty fields differ from one version of the SDK to the next."""
    if not isinstance(message, dict):
        return message
    if message.get("role") == "assistant":
        message = _without_nulls(message)
        if message.get("annotations") == []:
            del message["annotations"]
        if isinstance(calls := message.get("tool_calls"), list):
            message["tool_calls"] = [*map(_comparable_call, calls)]
    if isinstance(content := message.get("content"), list):
        return {**message, "content": comparable_content(content, "text")}
    return message


def _comparable_call(call: Json) -> Json:
    match call:
        case {"function": {"parsed_arguments": None, **function}}:
            return {**as_object(call), "function": as_object(function)}
    return call


def _without_nulls(fields: JsonObject) -> JsonObject:
    return {name: item for name, item in fields.items() if item is not None}


def reply(body: JsonObject) -> ModelReply:
    choice = _choice(body)
    message, stop = as_object(choice.get("message")), choice.get("finish_reason") or None
    requests, reason = requests_of(message), _FINISH_REASONS.get(str(stop), "other")
    if reason == "stop":
        reason = "tool-calls" if requests else "content-filter" if message.get("refusal") else reason
    text = text_of(message.get("content")) or text_of(message.get("refusal"))
    return ModelReply(body, str(body.get("id")), body.get("model"), text, requests, (), (), stop, reason, _usage)


def _choice(body: JsonObject) -> JsonObject:
    return next(iter(objects_in(body.get("choices"))), {})


def _usage(body: JsonObject) -> Usage:
    counts = body.get("usage") or _choice(body).get("usage") or as_object(body.get("x_groq")).get("usage")
    return usage_of(counts, "prompt", "completion")
