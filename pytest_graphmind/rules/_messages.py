"""Rules about messages: their shape, roles and text, and how the conversation ends."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping

from ._catalog import Violation, violation
from ._request import SERVER_CALLS, THINKING, Block, Request, as_list, as_object, blocks_of, shown

_IMAGE_TYPES = ("image/jpeg", "image/png", "image/gif", "image/webp")


def shape(request: Request) -> Iterator[Violation]:
    messages = request.body.get("messages")
    if not messages:
        # A thread resumes a paused turn with no new message; Text Completions and batches have other bodies.
        if not request.continues_thread and not {"prompt", "requests"} & request.body.keys():
            yield violation("messages-empty", "messages", "at least one message is needed")
        return
    if not isinstance(messages, list | tuple):
        yield wrong_type("messages", "a list", messages)
        return
    for index, message in enumerate(messages):
        path = f"messages[{index}]"
        if not isinstance(message, Mapping):
            yield wrong_type(path, "an object with `role` and `content`", message)
            continue
        role, content = message.get("role"), message.get("content")
        if role not in ("user", "assistant", "system"):
            yield violation("message-role", f"{path}.role", f"{shown(role)} is not 'user', 'assistant' or 'system'")
        if "id" in message and "model" in message:
            yield violation("message-is-response", path, "this is a whole response; send only `role` and `content`")
        if isinstance(content, list | tuple):
            yield from _not_blocks(content, f"{path}.content")
        elif not isinstance(content, str) and not (role == "system" and content is None):
            yield wrong_type(f"{path}.content", "a string or a list of blocks", content)


def _not_blocks(content: object, path: str) -> Iterator[Violation]:
    """The first only, as a list of plain values would fill the message."""
    for position, block in enumerate(as_list(content)):
        if not isinstance(block, Mapping):
            yield wrong_type(f"{path}[{position}]", "a content block", block)
            return
        if not isinstance(block.get("type"), str):
            yield violation("message-shape", f"{path}[{position}]", "a content block needs a `type`, such as 'text'")
            return


def other_shapes(request: Request) -> Iterator[Violation]:
    yield from _not_blocks(request.body.get("system"), "system")
    if isinstance(choice := request.body.get("tool_choice"), str):
        yield wrong_type("tool_choice", "an object such as {'type': 'auto'}", choice)
    for result in request.blocks:
        if result.type != "tool_result":
            continue
        content, path = result.data.get("content"), f"{result.path}.content"
        # No source shows what the API makes of null.
        if isinstance(content, Mapping | int | float):
            yield wrong_type(path, "a string, such as json.dumps(value), or a list of blocks", content)
        yield from _not_blocks(content, path)


def wrong_type(path: str, expected: str, value: object) -> Violation:
    # Only the type is named, as the value may hold thinking.
    found = "null" if value is None else f"a value of type {type(value).__name__}"
    return violation("message-shape", path, f"expected {expected}, not {found}")


def emptiness(request: Request) -> Iterator[Violation]:
    yield from _blank_text(request.system, "system")
    for turn in request.turns:
        last = turn is request.turns[-1]
        if last and request.resumes_turn:
            continue
        if turn.blocks:
            yield from _blank_text(turn.blocks, turn.role, prefill=last and turn.role == "assistant")
        elif as_object(as_list(request.body["messages"])[turn.message]).get("content") not in ("", [], ()):
            continue
        elif turn.role == "user":
            yield violation("user-content-empty", f"{turn.path}.content", "a user turn needs content")
        elif turn.role == "assistant" and not last:
            yield violation("assistant-content-empty", f"{turn.path}.content", "leave an empty reply out")


def _blank_text(blocks: list[Block], role: str, prefill: bool = False) -> Iterator[Violation]:
    blank = [block for block in blocks if block.type == "text" and not block.text().strip()]
    alone = len(blank) == len(blocks)
    for block in blank:
        if block.data.get("text") == "":
            message = "a text block must not be empty; leave it out"
            yield violation("text-empty", f"{block.path}.text", message, sure=not (prefill and alone))
        # The model writes such blocks between others itself, and sending them back is right.
        elif block.text() and (alone or role != "assistant"):
            yield violation("text-whitespace", block.path, "text must hold more than whitespace", sure=alone)


def prefill(request: Request) -> Iterator[Violation]:
    if not request.turns or request.turns[-1].role != "assistant" or not request.generates or request.resumes_turn:
        return
    turn = request.turns[-1]
    if all(block.type == "text" and not block.text() for block in turn.blocks):
        return
    if any(b.type in (*SERVER_CALLS, "compaction") or b.is_server_result for b in turn.blocks):
        return  # It resumes a turn that the server paused.
    if not request.model.prefill and not request.body.get("fallback_credit_token"):
        message = f"{request.model_id} takes no prefill; the conversation must end with a user turn"
        yield violation("prefill-unsupported", turn.path, message)
    elif request.thinking_type == "enabled":
        yield violation("prefill-with-thinking", turn.path, "a reply cannot be prefilled with a thinking budget")
    last = turn.blocks[-1]
    if last.type == "text" and last.text()[-1:].isspace():
        yield violation("prefill-whitespace", last.path, "a final assistant turn must not end in whitespace")


def system_role(request: Request) -> Iterator[Violation]:
    turns = request.turns
    for index, turn in enumerate(turns):
        if turn.role != "system":
            continue
        if not request.model.system_role:
            message = f"{request.model_id} takes no 'system' message; use the `system` parameter"
            yield violation("system-role-unsupported", turn.path, message)
        elif request.continues_thread:
            continue
        elif index == 0:
            yield violation("system-role-position", turn.path, "this cannot come first; use the `system` parameter")
        elif turns[index - 1].role != "user" and not any(
            block.is_server_result or block.type == "compaction" for block in turns[index - 1].blocks[-1:]
        ):
            yield violation("system-role-position", turn.path, "a 'system' message must follow a user turn")
        elif index + 1 < len(turns) and turns[index + 1].role != "assistant":
            yield violation("system-role-position", turn.path, "only an assistant turn may follow a 'system' message")


def placement(request: Request) -> Iterator[Violation]:
    newer = f"API version {request.api_version}" if request.since_2026_10_21 else None
    for turn in request.turns:
        finished = not (request.resumes_turn and turn is request.turns[-1])
        for block in turn.blocks:
            if turn.role == "user" and block.type in THINKING:
                yield violation("thinking-in-user-turn", block.path, "thinking belongs in an assistant turn")
            elif turn.role == "assistant" and block.type == "thinking" and block is turn.blocks[-1] and finished:
                yield violation("thinking-last-block", block.path, "an assistant turn must not end in thinking")
            elif newer and turn.role == "assistant" and block.type == "document":
                message = f"{newer} takes no document in an assistant turn"
                yield violation("assistant-document", block.path, message, sure=request.for_claude)
            elif newer and turn.role == "user" and block.type == "text" and block.data.get("citations"):
                message = f"{newer} takes none on user text"
                yield violation("user-citations", f"{block.path}.citations", message, sure=request.for_claude)


def fields(request: Request) -> Iterator[Violation]:
    results = [block for block in request.blocks if block.type == "tool_result"]
    nested = [part for result in results for part in blocks_of(result.data.get("content"), f"{result.path}.content")]
    for block in (*request.blocks, *nested):
        path, source = block.path, as_object(block.data.get("source"))
        if block.type == "text" and "parsed_output" in block.data:
            message = "only the SDK knows this field; send the block itself, or leave the key out"
            yield violation("sdk-only-field", f"{path}.parsed_output", message, sure=request.for_claude)
        elif block.type == "image" and source.get("type") == "base64" and source.get("media_type") not in _IMAGE_TYPES:
            message = f"{shown(source.get('media_type'))} is not one of {', '.join(_IMAGE_TYPES)}"
            yield violation("image-media-type", f"{path}.source.media_type", message, sure=request.for_claude)
        elif block.type == "tool_result" and block.data.get("is_error", False) is None:
            yield violation("null-field", f"{path}.is_error", "None is sent as null; leave the key out", sure=False)


def signatures(request: Request, came_unsigned: Callable[[str, Block], bool]) -> Iterator[Violation]:
    for block in request.blocks:
        key = "signature" if block.type == "thinking" else "data"
        if block.type in THINKING and not block.text(key) and not came_unsigned(request.model_id, block):
            message = f"this block has no `{key}`, which Claude needs; send thinking back exactly as it came"
            yield violation("thinking-signature-missing", f"{block.path}.{key}", message, sure=request.for_claude)


CHECKS = (shape, other_shapes, emptiness, prefill, system_role, placement, fields)
