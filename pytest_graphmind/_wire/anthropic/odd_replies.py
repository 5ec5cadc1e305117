"""Replies that a model really gives now and then, and that a happy recording lacks."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from ..._base.json_values import Json, as_object
from ..meaning import Habits, Reply
from ..request import Request
from .messages import blocks_of
from .replies import reply
from .requests import tools

Said = str | Mapping[str, object]
REDACTED_THINKING = {"type": "redacted_thinking", "data": "c2NyaXB0ZWQ="}
_SEARCHES = {"web_search": "query", "web_fetch": "url", "code_execution": "code"}


def habits(request: Request) -> Habits:
    return Habits(
        thinks=as_object(request.get("thinking")).get("type") in ("enabled", "adaptive"),
        calls=as_object(request.get("tool_choice")).get("type") != "none",
        calls_in_parallel=not as_object(request.get("tool_choice")).get("disable_parallel_tool_use"),
        pauses_in=next((tool.name for tool in tools(request) if tool.runs_on_server and tool.name in _SEARCHES), None),
        fills_its_window=True,
    )


def cut_off(blocks: Sequence[Said], by_the_window: bool = False) -> Reply:
    return reply(*blocks, stop_reason="model_context_window_exceeded" if by_the_window else "max_tokens")


def refusal(blocks: Sequence[Said]) -> Reply:
    return reply(*blocks, stop_reason="refusal")


def paused(blocks: Sequence[Said], tool: str, owes_the_result: bool) -> Reply:
    call = {"type": "server_tool_use", "id": None, "name": tool, "input": {_SEARCHES[tool]: "more"}}
    return reply(*blocks, call, *[_result(tool, None)] * (not owes_the_result), stop_reason="pause_turn")


def _result(tool: Json, id: Json) -> Said:
    failure = {"type": f"{tool}_tool_result_error", "error_code": "unavailable"}
    return {"type": f"{tool}_tool_result", "tool_use_id": id, "content": failure}


def resumed(messages: Sequence[Json]) -> list[Said]:
    """How a reply begins that goes on with a paused turn: with the results that the server still owed."""
    blocks = []
    for message in reversed(messages):
        if as_object(message).get("role") != "assistant":
            break
        blocks += blocks_of(message)
    ended = {block.get("tool_use_id") for block in blocks}
    return [
        _result(block.get("name"), block.get("id"))
        for block in blocks
        if block.get("type") == "server_tool_use" and block.get("id") not in ended
    ]
