"""Messages and replies as blocks to read."""

from __future__ import annotations

from ..._base.json_values import Json, JsonObject, as_object, as_text, objects_in
from ..blocks import Block, Citation, Kind, Speaker
from ..request import Request
from .messages import has_failed

_SPEAKERS = {"assistant": Speaker.MODEL, "system": Speaker.SYSTEM}
_PLUMBING = ("type", "cache_control", "signature")


def instruction_blocks(request: Request) -> list[Block]:
    return _blocks(request.get("system") or [], Speaker.SYSTEM)


def message_blocks(message: Json) -> list[Block]:
    fields = as_object(message)
    return _blocks(fields.get("content", message), _SPEAKERS.get(str(fields.get("role")), Speaker.USER))


def reply_blocks(body: JsonObject) -> list[Block]:
    return _blocks(body.get("content") or [], Speaker.MODEL)


def _blocks(content: Json, speaker: Speaker) -> list[Block]:
    return [_block(item, speaker) for item in (content if isinstance(content, list) else [content])]


def _block(block: Json, speaker: Speaker) -> Block:
    if isinstance(block, str):
        return Block(Kind.TEXT, speaker, block)
    if not isinstance(block, dict):
        return Block(Kind.OTHER, speaker, name="message", value=block)
    kind = str(block.get("type", "message"))
    if kind == "text":
        cited = tuple(map(_citation, objects_in(block.get("citations"))))
        return Block(Kind.TEXT, speaker, as_text(block.get("text")), citations=cited)
    if kind in ("thinking", "redacted_thinking"):
        return Block(Kind.THINKING, speaker, as_text(block.get("thinking")))
    if kind.endswith("tool_use"):
        name, id, given = str(block.get("name")), str(block.get("id")), block.get("partial_json", block.get("input"))
        return Block(Kind.CALL, speaker, name=name, id=id, value=given, on_server=kind != "tool_use")
    if kind.endswith("tool_result"):
        return _result(block, speaker, on_server=kind != "tool_result")
    if kind == "refusal":
        return Block(Kind.TEXT, speaker, as_text(block.get("refusal")), "refusal")
    if kind == "compaction":
        return Block(Kind.TEXT, speaker, as_text(block.get("content")), "summary of the conversation so far")
    rest = {name: item for name, item in block.items() if name not in _PLUMBING and item is not None}
    return Block(Kind.OTHER, speaker, name=kind.replace("_", " "), value=rest)


def _result(block: JsonObject, speaker: Speaker, on_server: bool) -> Block:
    content = block.get("content")
    texts, found, rest = [], [], []
    for item in content if isinstance(content, list) else [content]:
        match item:
            case str(text) | {"type": "text" | "advisor_result", "text": str(text)}:
                texts.append(text)
            case {"type": "web_search_result"}:
                found.append(_citation(as_object(item)))
            case _ if item is not None:
                rest.append(item)
    id, value = str(block.get("tool_use_id")), rest[0] if len(rest) == 1 else rest or None
    return Block(Kind.RESULT, speaker, "\n".join(texts), "", id, value, tuple(found), on_server, has_failed(block))


def _citation(cited: JsonObject) -> Citation:
    title = as_text(cited.get("title") or cited.get("document_title"))
    url = as_text(cited.get("url") or cited.get("source"))
    return Citation(title or ("" if url else "a document"), url, as_text(cited.get("cited_text")))
