"""A node's input and output, as text to read."""

from __future__ import annotations

import json
from collections.abc import Iterator
from typing import Any

from ..._base.diff import clip
from ..._wire.anthropic.messages import blocks_of, text_of
from ..graph.nodes import Node, listed, mapping, reported_result

_LONGEST_SECTION, _LONGEST_SUMMARY = 20_000, 140
_SHOWN_ELSEWHERE = ("model", "system", "messages", "messagesBefore")

_Sections = Iterator[tuple[str, Any]]


def sections(node: Node, tool_names: dict[str, str]) -> list[list[str]]:
    """Titles and texts. `tool_names` goes from the id of a `tool_use` to its tool."""
    found = _of_step(node, tool_names) if node.kind == "llm" else _of_tool(node)
    return [[title, shortened(pretty(value))] for title, value in found]


def pretty(value: Any, sort: bool = False) -> str:
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False, indent=2, sort_keys=sort)


def shortened(text: str) -> str:
    """Keeps both ends: the newest message of a long input is its last."""
    more, half = len(text) - _LONGEST_SECTION, _LONGEST_SECTION // 2
    return text if more <= 0 else f"{text[:half]}\n… {more:,} characters left out …\n{text[-half:]}"


def brief(value: Any) -> str:
    return clip(value if isinstance(value, str) else _inline(value), _LONGEST_SUMMARY)


def error_of(payload: dict[str, Any]) -> str:
    return f"{payload['error']['name']}: {payload['error']['message']}".removesuffix(": ")


def _inline(value: Any) -> str:
    return json.dumps(value, ensure_ascii=False)


def _errors(node: Node) -> _Sections:
    for event in node.incidents:
        if event["type"] == "node.error":
            yield "Planted error" if event["payload"].get("fault") else "Error", error_of(event["payload"])


def _output_title(node: Node) -> str:
    return "Injected output" if node.finished.get("injected") else "Output"


def _of_tool(node: Node) -> _Sections:
    if node.started.get("input") is not None:
        yield "Input", node.started["input"]
    yield from _errors(node)
    if "output" in node.finished:
        yield _output_title(node), node.finished["output"]
    if node.reported:
        yield "Reported error" if node.reported.get("is_error") else "Reported result", reported_result(node.reported)


def _of_step(node: Node, tool_names: dict[str, str]) -> _Sections:
    request = mapping(node.started.get("input"))
    earlier = request.get("messagesBefore")
    title = f"Input, after {brief(earlier)} earlier message{'s' * (earlier != 1)}" if earlier else "Input"
    messages = "\n\n".join(_message(message, tool_names) for message in listed(request.get("messages")))
    yield title, messages or node.started.get("input")
    yield from _errors(node)
    if node.reply:
        calls = map(mapping, listed(node.reply.get("toolCalls")))
        lines = [f"→ {call.get('name')} {call.get('inputText') or _inline(call.get('input'))}" for call in calls]
        yield _output_title(node), "\n".join(filter(None, [str(node.reply.get("text") or ""), *lines]))
    if request.get("system"):
        yield "System prompt", text_of({"content": request["system"]}) or request["system"]
    settings = {name: value for name, value in request.items() if name not in _SHOWN_ELSEWHERE}
    if "tools" in settings:
        settings["tools"] = [mapping(tool).get("name", tool) for tool in listed(settings["tools"])]
    if settings:
        yield "Settings", "\n".join(f"{name}: {_inline(value)}" for name, value in settings.items())


def _message(message: Any, tool_names: dict[str, str]) -> str:
    return f"{mapping(message).get('role')}:\n{_content(message, tool_names)}"


def _content(holder: Any, tool_names: dict[str, str]) -> str:
    return "\n".join(_block(block, tool_names) for block in blocks_of(holder)) or text_of(holder)


def _block(block: dict[str, Any], tool_names: dict[str, str]) -> str:
    match block:
        case {"type": "text", "text": str(text)}:
            return text
        case {"type": "tool_use", "name": name, "input": arguments}:
            return f"→ {name} {_inline(arguments)}"
        case {"type": "tool_result", "tool_use_id": str(use_id)}:
            failed = " (error)" if block.get("is_error") else ""
            return f"← {tool_names.get(use_id, use_id)}{failed} {_content(block, tool_names)}"
        case {"type": "thinking", "thinking": text}:
            return f"(thinking) {text}"
    return f"({block.get('type')}) {brief({name: value for name, value in block.items() if name != 'type'})}"
