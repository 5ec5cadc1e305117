"""Items, in a history or as the output of a reply."""

from __future__ import annotations

from ...._base.json_values import Json, JsonObject, as_object, objects_in
from ...meaning import ModelReply, ServerToolResult, ToolReport, ToolRequest, Turn, Usage
from ..content import INSTRUCTING, comparable_content, text_of, tool_request, usage_of

_FINISH_REASONS = {"completed": "stop", "max_output_tokens": "length", "content_filter": "content-filter"}
OWN_CALLS = ("function_call", "custom_tool_call")
# What a call was given, by the field that holds it, and the fields that say nothing of how it ended.
_GIVEN = ("arguments", "input", "action", "actions", "operation", "queries", "code")
_PLUMBING = ("type", "id", "call_id", "name", "status", "execution", "server_label")
# The API refuses a null for these. It takes one for any other field of an item as it takes none.
_NEVER_NULL = frozenset({"type", "role", "status", "name", "arguments", "output", "summary", "text"})


def kind_of(item: JsonObject) -> str:
    return str(item.get("type") or ("message" if "role" in item else "item_reference"))


def is_call(item: JsonObject) -> bool:
    return kind_of(item).endswith("_call")


def is_output(item: JsonObject) -> bool:
    return kind_of(item).endswith("_output")


def is_hosted(item: JsonObject) -> bool:
    """Whether the vendor runs this call. Only a call that the agent has to answer needs a `call_id`."""
    if kind_of(item) in OWN_CALLS:
        return False
    return item.get("execution") == "server" or not (item.get("call_id") or kind_of(item) == "local_shell_call_output")


def request_of(item: JsonObject, index: int) -> ToolRequest:
    id, name = item.get("call_id") or item.get("id"), item.get("name") or kind_of(item).removesuffix("_call")
    if "arguments" in item or kind_of(item) == "function_call":
        return tool_request(id, name, item.get("arguments"), index)
    given = {field: item[field] for field in _GIVEN if item.get(field) is not None}
    return ToolRequest(str(id), str(name), given.get("input", given.get("action", given)), index)


def outcome_of(item: JsonObject) -> ServerToolResult:
    """How a hosted call ended. Its item holds that too, or else an item of its own does."""
    rest = {name: value for name, value in item.items() if name not in _GIVEN + _PLUMBING and value is not None}
    failed = item.get("status") == "failed" or bool(item.get("error"))
    return ServerToolResult(str(item.get("call_id") or item.get("id")), rest.get("output", rest or None), failed)


def turn(message: Json) -> Turn:
    item = as_object(message)
    kind, role = kind_of(item), item.get("role")
    if kind == "message":
        return Turn(role == "assistant", text_of(item.get("content")), [], [], role in INSTRUCTING)
    if is_output(item) and not is_hosted(item):
        id, output = str(item.get("call_id") or item.get("id")), item.get("output")
        report = ToolReport(id, text_of(output), output, item.get("status") == "failed", (), item)
        return Turn(False, "", [], [report])
    requests = [request_of(item, 0)] if is_call(item) and not is_hosted(item) else []
    return Turn(bool(item) and role is None and kind != "mcp_approval_response", "", requests, [])


def with_sorted_reports(message: Json) -> Json:
    return message


def with_tools_masked(message: Json, arguments: str | None, results: str | None) -> Json:
    item = as_object(message)
    if not (is_call(item) or is_output(item) or kind_of(item) == "mcp_approval_request"):
        return message
    masks = {name: arguments if name in (*_GIVEN, "parsed_arguments") else results for name in item}
    return {name: value if name in _PLUMBING else masks[name] or value for name, value in item.items()}


def comparable_message(message: Json) -> Json:
    """An agent may echo the SDK's objects, whose empty fields differ from one version of the SDK to the next."""
    if not isinstance(message, dict):
        return message
    if kind_of(message) != "message":
        item = _without_defaults(message)
        return item | {"output": comparable_content(item["output"], "input_text")} if "output" in item else item
    item = {name: value for name, value in _without_defaults(message).items() if name != "type"}
    if isinstance(content := message.get("content"), list):
        parts = [_without_defaults(part) if isinstance(part, dict) else part for part in content]
        content = comparable_content(parts, "output_text" if item.get("role") == "assistant" else "input_text")
    return item | {"content": content} if "content" in message else item


def _without_defaults(fields: JsonObject) -> JsonObject:
    return {
        name: value
        for name, value in fields.items()
        if (name in _NEVER_NULL if value is None else value != [] or name not in ("annotations", "logprobs"))
    }


def without_cache_marks(message: Json) -> Json:
    """There are none here, but a message has several forms, and a history may go from one to another."""
    match message:
        case {"role": role, "content": str(text), **rest} if not rest:
            return {"role": role, "content": text}
    return message


def reply(body: JsonObject) -> ModelReply:
    items = objects_in(body.get("output"))
    answered = {str(item.get("call_id")) for item in items if is_output(item) and item.get("call_id")}
    requests, started, ended = list[ToolRequest](), list[ToolRequest](), list[ServerToolResult]()
    for index, item in enumerate(items):
        has_own_output = str(item.get("call_id")) in answered
        if is_call(item):
            (started if has_own_output or is_hosted(item) else requests).append(request_of(item, index))
        if has_own_output if is_output(item) else is_call(item) and is_hosted(item) and not has_own_output:
            ended.append(outcome_of(item))
    parts = [part for item in items if kind_of(item) == "message" for part in objects_in(item.get("content"))]
    refusal = "".join(text_of(part.get("refusal")) for part in parts)
    stop = as_object(body.get("incomplete_details")).get("reason") or body.get("status")
    stop = None if stop == "in_progress" else stop
    reason = "error" if stop == "failed" else _FINISH_REASONS.get(str(stop), "other")
    if reason == "stop":
        reason = "tool-calls" if requests else "content-filter" if refusal else reason
    id, text = str(body.get("id")), text_of(parts) or refusal
    return ModelReply(body, id, body.get("model"), text, requests, started, ended, stop, reason, _usage)


def _usage(body: JsonObject) -> Usage:
    return usage_of(body.get("usage"), "input", "output")
