"""What a thinking block is bound to: the system prompt, the tools and all that was said before it.

Only digests leave this file. They leave out whatever the API is known, or may be, to overlook. Saved histories
hold them, so the way they are computed must never change.
"""

from __future__ import annotations

import hashlib
import json
from collections.abc import Iterator
from dataclasses import dataclass

from ._request import THINKING, Block, Request, blocks_of


def _encoded(value: object) -> bytes:
    return json.dumps(value, sort_keys=True, default=repr).encode()


def digest(value: object) -> str:
    return hashlib.sha256(_encoded(value)).hexdigest()[:32]


def signature(block: Block) -> str:
    return block.text("signature" if block.type == "thinking" else "data")


@dataclass(frozen=True)
class Prefix:
    system: str
    tools: str
    messages: str
    summary: str
    """The compaction block that the messages start from, if any."""

    def changed_since(self, original: Prefix) -> str | None:
        """Names the first part that differs."""
        if self.summary != original.summary:
            return None  # The server keeps thinking valid across its own summaries.
        parts = {"system": "the system prompt", "tools": "the tools", "messages": "an earlier message"}
        return next((name for part, name in parts.items() if getattr(self, part) != getattr(original, part)), None)


def essence(block: Block) -> object:
    """The part of a block that the model reads."""
    if block.type == "text":
        return block.text()
    if block.is_server_result:
        # Clients rebuild these from their own types, and the API has accepted the differences.
        return [block.type, block.text("tool_use_id")]
    kept = {
        key: value
        for key, value in block.data.items()
        if key not in ("cache_control", "caller") and value is not None and value is not False
    }
    if block.type == "tool_result":
        kept["content"] = [essence(part) for part in blocks_of(kept.get("content"), "")]
    elif block.type == "custom":
        del kept["type"]
    return kept


def thinking_with_prefixes(request: Request) -> Iterator[tuple[Block, Prefix]]:
    """Each thinking block that the API reads, in one pass over the conversation."""
    system = digest("".join(block.text() for block in request.system))
    tools = digest(sorted(digest(essence(tool)) for tool in request.tools if not tool.data.get("defer_loading")))
    spoken = [(turn.role, block) for turn in request.turns for block in turn.blocks]
    summaries = [at for at, (_, block) in enumerate(spoken) if block.type == "compaction" and block.data.get("content")]
    start = summaries[-1] + 1 if summaries else 0
    summary = digest(spoken[start - 1][1].data["content"]) if summaries else ""

    said, speaker = hashlib.sha256(), None
    for role, block in spoken[start:]:
        if block.type in THINKING:
            yield block, Prefix(system, tools, said.hexdigest()[:32], summary)
        elif block.type != "text" or block.text().strip():
            if role != speaker:
                said.update(b"\0" + _encoded(speaker := role))
            # Text goes in unquoted, so that it does not matter how it is split into blocks.
            said.update(_encoded(block.text())[1:-1] if block.type == "text" else b"\1" + _encoded(essence(block)))
