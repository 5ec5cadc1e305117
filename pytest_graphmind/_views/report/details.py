"""A node's input and output, as text to read."""

from __future__ import annotations

import json
from collections.abc import Iterator

from ..._base.diff import clip, count
from ..._base.json_values import Json, as_list, as_object
from ..._cassettes.event_file import left_out
from ..._wire.dialects import DEFAULT
from ..._wire.wording import Wording
from ..graph.nodes import Node, Raised, reported_result

_LONGEST_SECTION, _LONGEST_SUMMARY = 20_000, 140
_INSTRUCTIONS = DEFAULT.VOCABULARY.instructions
_SHOWN_ELSEWHERE = ("model", _INSTRUCTIONS, "messages", "messagesBefore", "messagesRepeated")

_Sections = Iterator[tuple[str, Json]]


def sections(node: Node, wording: Wording) -> list[list[str]]:
    """Titles and texts."""
    found = _of_step(node, wording) if node.kind == "llm" else _of_tool(node)
    return [[title, shortened(pretty(value))] for title, value in found]


def pretty(value: object, sort: bool = False) -> str:
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False, indent=2, sort_keys=sort)


def shortened(text: str) -> str:
    """Keeps both ends: the newest message of a long input is its last."""
    more, half = len(text) - _LONGEST_SECTION, _LONGEST_SECTION // 2
    return text if more <= 0 else f"{text[:half]}\n… {more:,} characters left out …\n{text[-half:]}"


def brief(value: object) -> str:
    return clip(value if isinstance(value, str) else _inline(value), _LONGEST_SUMMARY)


def error_of(raised: Raised) -> str:
    return f"{raised.name}: {raised.message}".removesuffix(": ")


def _inline(value: object) -> str:
    return json.dumps(value, ensure_ascii=False)


def _errors(node: Node) -> _Sections:
    for item in node.incidents:
        if isinstance(item, Raised):
            yield "Planted error" if item.planted else "Error", error_of(item)


def _output_title(node: Node) -> str:
    return "Injected output" if node.finished.get("injected") else "Output"


def _of_tool(node: Node) -> _Sections:
    if node.started.get("input") is not None:
        yield "Input", node.started["input"]
    yield from _errors(node)
    if "output" in node.finished:
        yield _output_title(node), node.finished["output"]
    if node.reported:
        yield "Reported error" if node.reported.is_error else "Reported result", reported_result(node.reported)


def _of_step(node: Node, wording: Wording) -> _Sections:
    request = node.request
    earlier, where = left_out(request), "without" if "messagesRepeated" in request else "after"
    title = f"Input, {where} {count(earlier, 'earlier message')}" if earlier else "Input"
    entries = (entry for message in as_list(request.get("messages")) for entry in wording.message(message))
    messages = "\n\n".join(f"{label}:\n{text}" for label, text in entries)
    yield title, messages or node.started.get("input")
    yield from _errors(node)
    if node.reply:
        lines = [
            f"→ {call.get('name')} {call.get('inputText') or _inline(call.get('input'))}" for call in node.tool_calls
        ]
        yield _output_title(node), "\n".join(filter(None, [str(node.reply.get("text") or ""), *lines]))
    if instructions := request.get(_INSTRUCTIONS):
        yield "System prompt", wording.setting(_INSTRUCTIONS, instructions)[0].text
    settings = {name: value for name, value in request.items() if name not in _SHOWN_ELSEWHERE}
    if "tools" in settings:
        settings["tools"] = [as_object(tool).get("name", tool) for tool in as_list(settings["tools"])]
    if settings:
        yield "Settings", "\n".join(f"{name}: {_inline(value)}" for name, value in settings.items())
