"""Messages and their content blocks, in a history or as a reply."""

from __future__ import annotations

from ..._base.json_values import Json, JsonObject, as_object, objects_in
from ..meaning import ModelReply, ServerToolResult, ToolReport, ToolRequest, Turn, Usage

_FINISH_REASONS = {
    "end_turn": "stop",
    "stop_sequence": "stop",
    "tool_use": "tool-calls",
    "max_tokens": "length",
    "model_context_window_exceeded": "length",
    "refusal": "content-filter",
}
# The fields of content blocks that the SDK's types let be null. The API refuses any other null.
_NULLABLE = frozenset(
    {"cache_control", "caller", "category", "citations", "clear_at", "content", "context", "description"}
    | {"document_title", "effort", "encrypted_content", "error", "error_message", "file_id", "lines", "new_lines"}
    | {"new_start", "num_lines", "old_lines", "old_start", "output_config", "page_age", "path", "retrieved_at"}
    | {"signature", "size_bytes", "start_line", "state_changes", "stop_reason", "title", "tool_changes"}
    | {"toolset_name", "total_lines", "transformations"}
)
_OWN_ITERATIONS = ("message", "fallback_message", None)


def blocks_of(message: object) -> list[JsonObject]:
    """The content blocks of a message, whatever else a malformed one holds."""
    return objects_in(message.get("content")) if isinstance(message, dict) else []


def text_of(message: object) -> str:
    if isinstance(content := as_object(message).get("content"), str):
        return content
    return "".join([str(block.get("text") or "") for block in objects_in(content) if block.get("type") == "text"])


def tool_request(block: JsonObject, index: int) -> ToolRequest:
    id, name = str(block.get("id")), str(block.get("name"))
    return ToolRequest(id, name, block.get("input"), index, block.get("partial_json"))


def _requests(blocks: list[JsonObject]) -> list[ToolRequest]:
    return [tool_request(block, index) for index, block in enumerate(blocks) if block.get("type") == "tool_use"]


def turn(message: Json) -> Turn:
    blocks = blocks_of(message)
    reports = [
        ToolReport(str(id), text_of(block), block.get("content"), bool(block.get("is_error")), ("content", at), block)
        for at, block in enumerate(blocks)
        if (id := block.get("tool_use_id")) is not None and block.get("type") == "tool_result"
    ]
    return Turn(as_object(message).get("role") == "assistant", text_of(message), _requests(blocks), reports)


def with_sorted_reports(message: Json) -> Json:
    blocks, reports = blocks_of(message), turn(message).reports
    # The API takes results only at the start of a message.
    if len(reports) < 2 or blocks[: len(reports)] != [report.raw for report in reports]:
        return message
    ordered = [report.raw for report in sorted(reports, key=lambda report: report.id)]
    return {**as_object(message), "content": ordered + blocks[len(reports) :]}


def with_tools_masked(message: Json, arguments: str | None, results: str | None) -> Json:
    def masked(block: Json) -> Json:
        match block:
            case {"type": str(kind)} if arguments and kind.endswith("tool_use"):
                return {**as_object(block), "input": arguments}
            case {"type": str(kind), "content": _} if results and kind.endswith("tool_result"):
                return {**as_object(block), "content": results}
        return block

    content = as_object(message).get("content")
    return {**as_object(message), "content": [*map(masked, content)]} if isinstance(content, list) else message


def comparable_message(message: Json) -> Json:
    if isinstance(message, dict) and isinstance(content := message.get("content"), list):
        return {**message, "content": comparable_content(content)}
    return message


def comparable_content(content: Json) -> Json:
    """A string is short for a single text block."""
    match blocks := _without_sdk_defaults(content):
        case [{"type": "text", "text": str(text), **rest}] if not rest:
            return text
    return blocks


def _without_sdk_defaults(value: Json) -> Json:
    """SDK versions differ in the nulls and defaults that they echo. A tool's arguments are left alone."""
    if isinstance(value, list):
        return [_without_sdk_defaults(item) for item in value]
    if not isinstance(value, dict):
        return value
    kept = {
        key: item if type(item) is str or key == "input" else _without_sdk_defaults(item)
        for key, item in value.items()
        if (key not in _NULLABLE if item is None else key != "caller" or item != {"type": "direct"})
    }
    if type(kept.get("content")) is list and kept.get("type") in ("tool_result", "mcp_tool_result"):
        kept["content"] = comparable_content(kept["content"])
    return kept


def without_cache_marks(message: Json) -> Json:
    if not isinstance(message, dict):
        return message
    content = message.get("content")
    if isinstance(content, str):
        content = [{"type": "text", "text": content}]  # Only a block can carry a mark.
    elif isinstance(content, list):
        content = [
            {key: item for key, item in block.items() if key != "cache_control"} if isinstance(block, dict) else block
            for block in content
        ]
    return {**message, "content": content}


def reply(body: JsonObject) -> ModelReply:
    blocks, stop = blocks_of(body), body.get("stop_reason")
    requests = _requests(blocks)
    reason = _FINISH_REASONS.get(str(stop), "other")
    reason = "tool-calls" if requests and reason == "stop" else reason
    started = [
        tool_request(block, index)
        for index, block in enumerate(blocks)
        if block.get("type") in ("server_tool_use", "mcp_tool_use")
    ]
    ended = [
        ServerToolResult(str(id), block.get("content"), has_failed(block))
        for block in blocks
        if (id := block.get("tool_use_id"))
    ]
    id, model = str(body.get("id")), body.get("model")
    return ModelReply(body, id, model, text_of(body), requests, started, ended, stop, reason, _total_usage)


def has_failed(result: JsonObject) -> bool:
    return bool(result.get("is_error")) or str(as_object(result.get("content")).get("type")).endswith("_error")


def _total_usage(body: JsonObject) -> Usage:
    """The top-level counts leave out compactions, advisors, and the models that declined before a fallback."""
    top = _usage(usage := as_object(body.get("usage")))
    if not (iterations := objects_in(usage.get("iterations"))):
        return top
    own = [_usage(each) for each in iterations if each.get("type") in _OWN_ITERATIONS]
    apart = [_usage(each) for each in iterations if each.get("type") not in _OWN_ITERATIONS]
    totals = top.counts()
    for name in {name for part in own + apart for name in part.counts()}:
        own_sum, apart_sum = (sum(part.counts().get(name, 0) for part in parts) for parts in (own, apart))
        totals[name] = max(totals.get(name, 0), own_sum) + apart_sum
    return Usage(**totals)


def _usage(usage: JsonObject) -> Usage:
    if usage.get("cache_creation_input_tokens") is None and isinstance(split := usage.get("cache_creation"), dict):
        usage = {**usage, "cache_creation_input_tokens": sum(n for n in split.values() if type(n) is int)}
    return Usage(*[count if type(count := usage.get(name)) is int and count >= 0 else None for name in Usage._fields])
