"""What both dialects put into messages: parts of content, a tool's arguments, and counts of tokens."""

from __future__ import annotations

from ..._base.json_values import Json, JsonObject, as_list, as_object, load_json, objects_in
from ..meaning import ToolRequest, Usage

_TEXT_PARTS = ("text", "input_text", "output_text")
INSTRUCTING = ("system", "developer")


def text_of(content: Json) -> str:
    if isinstance(content, str):
        return content
    return "".join([str(part.get("text") or "") for part in objects_in(content) if part.get("type") in _TEXT_PARTS])


def comparable_content(content: Json, text_type: str) -> Json:
    """A string is short for a single part of text."""
    match content:
        case [{"type": kind, "text": str(text), **rest}] if kind == text_type and not rest:
            return text
    return content


def without_cache_marks(message: Json) -> Json:
    """Some gateways take Anthropic's marks. Only a part can carry one, so a string is read as one part."""
    if not isinstance(message, dict) or not isinstance(content := message.get("content"), str | list):
        return message
    parts = [
        {key: item for key, item in part.items() if key != "cache_control"} if isinstance(part, dict) else part
        for part in as_list(content)
    ]
    plain = content if isinstance(content, str) else comparable_content(parts, "text")
    return {**message, "content": plain}


def tool_request(id: Json, name: Json, arguments: Json, index: int) -> ToolRequest:
    """Some servers give a call no id, send no text for no arguments, or send an object in place of the text."""
    id, name = str(id or f"unnamed_{index}"), str(name or "")
    if not isinstance(arguments, str) or not arguments:
        return ToolRequest(id, name, arguments or {}, index)
    try:
        return ToolRequest(id, name, load_json(arguments), index)
    except (ValueError, RecursionError):
        return ToolRequest(id, name, {}, index, arguments)


def usage_of(usage: Json, asked: str, answered: str) -> Usage:
    """The API counts cached tokens as input too, and we do not."""
    counts = as_object(usage)
    details = as_object(counts.get(f"{asked}_tokens_details"))
    read = _count(details.get("cached_tokens"), counts.get("prompt_cache_hit_tokens"), counts.get("cached_tokens"))
    written = _count(details.get("cache_write_tokens"), counts.get("cache_creation_input_tokens"))
    total = _count(counts.get(f"{asked}_tokens"))
    fresh = total and max(0, total - (read or 0) - (written or 0))
    return Usage(fresh, _count(counts.get(f"{answered}_tokens")), read, written)


def _count(*candidates: Json) -> int | None:
    for count in candidates:
        if type(count) is int and count >= 0:
            return count
    return None


def usage_body(usage: Usage, asked: str, answered: str) -> JsonObject:
    fresh, output, read, written = (count or 0 for count in usage)
    return {
        f"{asked}_tokens": fresh + read + written,
        f"{answered}_tokens": output,
        "total_tokens": fresh + read + written + output,
        f"{asked}_tokens_details": {"cached_tokens": read, "cache_write_tokens": written},
        f"{answered}_tokens_details": {"reasoning_tokens": 0},
    }
