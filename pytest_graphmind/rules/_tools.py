"""Rules about tools: their definitions, the choice among them, and the pairing of calls with results."""

from __future__ import annotations

import re
from collections.abc import Iterator
from dataclasses import replace

from ._catalog import Violation, violation
from ._request import SERVER_CALLS, Block, Request, Turn, as_list, as_object, blocks_of, shown

_NAME = re.compile(r"[a-zA-Z0-9_-]{1,128}")
_PROPERTY = re.compile(r"[\w.-]{1,64}")
_ID = re.compile(r"[a-zA-Z0-9_-]+")


def definitions(request: Request) -> Iterator[Violation]:
    names: set[str] = set()
    for tool in request.tools:
        name = tool.text("name")
        if name and name in names:
            yield violation("tool-name-duplicate", f"{tool.path}.name", f"an earlier tool is named {shown(name)} too")
        names.add(name)
        if not _is_custom(tool):
            continue
        if not _NAME.fullmatch(name):
            message = f"{shown(tool.data.get('name'))} is not 1 to 128 letters, digits, '_' or '-'"
            yield violation("tool-name", f"{tool.path}.name", message)
        schema, path = as_object(tool.data.get("input_schema")), f"{tool.path}.input_schema"
        if schema.get("type") != "object":
            yield violation("tool-schema", path, f"the tool {shown(name)} needs a schema whose `type` is 'object'")
        elif combinator := next((key for key in ("oneOf", "anyOf", "allOf") if key in schema), None):
            yield violation("tool-schema", f"{path}.{combinator}", "this is not allowed at the root of a schema")
        for key in map(str, as_object(schema.get("properties"))):
            # Reports differ on whether letters beyond ASCII pass.
            if (illegal := not _PROPERTY.fullmatch(key)) or not key.isascii():
                message = f"{shown(key)} is not 1 to 64 ASCII letters, digits, '_', '.' or '-'"
                yield violation(
                    "tool-property-name", f"{path}.properties", message, sure=illegal and request.for_claude
                )
    if request.tools and all(tool.data.get("defer_loading") for tool in request.tools):
        message = "at least one tool must be without `defer_loading`"
        yield violation("tools-all-deferred", "tools", message, sure=not request.body.get("mcp_servers"))


def _is_custom(tool: Block) -> bool:
    return tool.type in ("", "custom")


def choice(request: Request) -> Iterator[Violation]:
    chosen = as_object(request.body.get("tool_choice"))
    kind = chosen.get("type")
    forced = kind in ("any", "tool")
    if forced and not request.model.forced_tool_choice:
        message = f"{request.model_id} takes no forced tool choice; send 'auto' and ask for the tool in the prompt"
        yield violation("forced-tool-unsupported", "tool_choice", message)
    elif forced and request.thinking_type == "enabled":
        yield violation("thinking-forced-tool", "tool_choice", "a tool cannot be forced with a thinking budget")

    if not chosen or request.declares_tools_elsewhere or request.body.get("mcp_servers"):
        return
    # A toolset has no name of its own, and may hold the chosen tool.
    names = [tool.text("name") for tool in request.tools]
    if not names:
        rule = "tool-choice-undeclared" if forced else "tool-choice-without-tools"
        yield violation(rule, "tool_choice", "the request has no tools; leave `tool_choice` out")
    elif kind == "tool" and all(names) and chosen.get("name") not in names:
        message = f"{shown(chosen.get('name'))} is not among the tools {shown(names)}"
        yield violation("tool-choice-undeclared", "tool_choice.name", message)


def calls(request: Request) -> Iterator[Violation]:
    turn_of: dict[str, Turn] = {}
    for turn in request.dialogue:
        for call in turn.of_type("tool_use"):
            call_id = call.text("id")
            if not _ID.fullmatch(call_id):
                message = f"{shown(call.data.get('id'))} is not made of letters, digits, '_' or '-'"
                yield violation("tool-use-id", f"{call.path}.id", message)
            elif call_id in turn_of:
                message = f"an earlier tool_use has the id {shown(call_id)} too"
                yield violation("tool-use-id-duplicate", f"{call.path}.id", message, sure=turn_of[call_id] is turn)
            turn_of[call_id] = turn
            if as_object(call.data.get("input")) is not call.data.get("input"):
                message = f"the input must be an object, not {shown(call.data.get('input'))}"
                yield violation("tool-use-input", f"{call.path}.input", message)


def error_results(request: Request) -> Iterator[Violation]:
    for result in request.blocks:
        if result.type != "tool_result" or result.data.get("is_error") is not True:
            continue
        path = f"{result.path}.content"
        if not result.data.get("content"):
            yield violation("tool-error-empty", path, "an error result needs content; str(error) can be empty")
        elif any(block.type != "text" for block in blocks_of(result.data["content"], path)):
            yield violation("tool-error-not-text", path, "an error result may hold only text")


def pairing(request: Request) -> Iterator[Violation]:
    if request.continues_thread:
        return
    start = request.read_from
    # A summary may have replaced the start of a call that is still running.
    hidden = start >= 0 and any(tool.type.startswith("wait_") for tool in request.tools)
    abandoned = {block.path for turn in request.dialogue for block in turn.abandoned}
    asked: list[Block] = []
    running: set[str] = set()
    for turn in request.dialogue:
        found = list(_answers(asked, turn, running, sure_of_orphans=not hidden))
        yield from _excused(found, abandoned, request) if turn.message > start else ()
        asked = turn.of_type("tool_use") if turn.role == "assistant" else []
    if not request.resumes_turn:
        found = [_unanswered(call, "no message follows", sure=request.generates) for call in asked]
        yield from _excused(found, abandoned, request)


def _excused(found: list[Violation], abandoned: set[str], request: Request) -> Iterator[Violation]:
    """With the resumption beta, a call before a `fallback` block gets no result. Without it, no source says."""
    for each in found:
        if each.rule != "tool-result-missing" or each.path not in abandoned:
            yield each
        elif not request.has_beta("resumption-") and "resumption" not in request.body:
            yield replace(each, severity="warn")


def _answers(asked: list[Block], turn: Turn, running: set[str], sure_of_orphans: bool) -> Iterator[Violation]:
    """Keeps `running` up to date: the calls whose last result said so, and which may get more in any later turn."""
    expected = {call.text("id") for call in asked}
    answered: set[str] = set()
    other: Block | None = None
    for block in turn.blocks:
        if block.type != "tool_result":
            other = other or block
            continue
        call_id = block.text("tool_use_id")
        if call_id in running:
            pass
        elif call_id not in expected:
            message = f"the turn before has no tool_use with the id {shown(block.data.get('tool_use_id'))}"
            yield violation("tool-result-orphan", f"{block.path}.tool_use_id", message, sure=sure_of_orphans)
        elif call_id in answered:
            yield violation("tool-result-duplicate", block.path, f"the call {shown(call_id)} already has a result")
        elif other:
            message = f"this stands before the result at {block.path}; tool results must come first"
            yield violation("tool-result-not-first", other.path, message)
        answered.add(call_id)
        (running.add if block.data.get("status") == "running" else running.discard)(call_id)
    for call in asked:
        if call.text("id") not in answered:
            yield _unanswered(call, f"{turn.path} has none")


def _unanswered(call: Block, why: str, sure: bool = True) -> Violation:
    message = f"the call {shown(call.text('id'))} to {shown(call.text('name'))} needs a tool_result, but {why}"
    return violation("tool-result-missing", call.path, message, sure=sure)


def server_pairing(request: Request) -> Iterator[Violation]:
    if request.continues_thread:
        return
    start = request.read_from
    seen: set[str] = set()
    open_calls: dict[str, Block] = {}
    for block in request.blocks:
        if block.type in SERVER_CALLS:
            seen.add(block.text("id"))
            open_calls[block.text("id")] = block
        elif block.type in ("compaction", "fallback"):
            open_calls.clear()
        elif block.is_server_result:
            call_id = block.text("tool_use_id")
            open_calls.pop(call_id, None)
            if call_id not in seen and block.message >= start:
                message = f"no earlier server tool call has the id {shown(call_id)}"
                yield violation("server-tool-result-orphan", f"{block.path}.tool_use_id", message)
    if not open_calls:
        return

    said = (b for turn in request.turns if turn.role == "user" for b in turn.blocks if b.type != "tool_result")
    last_said = max((block.message for block in said), default=-1)
    elsewhere = request.declares_tools_elsewhere
    declared = {tool.text("name") for tool in request.tools if not _is_custom(tool)}
    servers = as_list(request.body.get("mcp_servers"))
    for call in open_calls.values():
        name = call.text("name")
        if call.type == "mcp_tool_use":
            available = bool(servers)
        else:
            # Code execution goes by several names, and comes with other server tools too.
            available = name in declared if name in ("web_search", "web_fetch", "advisor") else bool(declared)
        if call.message < last_said:
            message = f"the call to {shown(name)} has no result yet, so only tool results may follow it"
            yield violation("server-tool-unanswered", call.path, message)
        elif not available and not elsewhere:
            message = f"the call to {shown(name)} has no result yet, so its tool must still be declared"
            yield violation("server-tool-unanswered", call.path, message)


CHECKS = (definitions, choice, calls, error_results, pairing, server_pairing)
