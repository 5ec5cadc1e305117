"""What a thinking block is bound to: the system prompt, the tools and all that was said before it.

Only digests leave this file. They leave out whatever the API is known, or may be, to overlook. Saved histories
hold them, so the way that each is computed must never change.
"""

from __future__ import annotations

import hashlib
import json
from collections.abc import Iterator, Mapping
from dataclasses import dataclass

from ._request import THINKING, Block, Request, blocks_of


def _encoded(value: object) -> bytes:
    return json.dumps(value, sort_keys=True, default=repr).encode()


def digest(value: object) -> str:
    return hashlib.sha256(_encoded(value)).hexdigest()[:32]


def signature(block: Block) -> str:
    return block.text("signature" if block.type == "thinking" else "data")


@dataclass(frozen=True)
class Change:
    part: str
    sure: bool = True


@dataclass(frozen=True)
class Prefix:
    system: str
    tools: str
    messages: str
    summary: str
    """The compaction block that the messages start from, if any."""
    without_urls: str | None = None
    """Like `messages`, less the URLs of images and documents: the API binds their bytes, which we cannot see."""
    addresses: str | None = None
    """Those URLs, less the query that signs them. A history from release 0.1.0 has neither of these two."""

    def changed_since(self, original: Prefix) -> Change | None:
        """The first part that differs."""
        if self.summary != original.summary:
            return None  # The server keeps thinking valid across its own summaries.
        if self.system != original.system:
            return Change("the system prompt")
        if self.tools != original.tools:
            return Change("the tools")
        if self.messages == original.messages:
            return None
        if original.without_urls is None:
            return Change("an earlier message", sure=self.without_urls == self.messages)
        if self.without_urls != original.without_urls:
            return Change("an earlier message")
        if self.addresses != original.addresses:
            return Change("the address of an image or document, and perhaps its bytes,", sure=False)
        return None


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


def _without_urls(value: object, urls: list[str]) -> object:
    """Moves the URLs of images and documents from a block's essence to `urls`."""
    match value:
        case {"type": "image" | "document", "source": {"type": "url", "url": str(url)}, **rest}:
            urls.append(url)
            return rest
        case Mapping():
            return {key: _without_urls(v, urls) if key in ("content", "source") else v for key, v in value.items()}
        case list() | tuple():
            return [_without_urls(item, urls) for item in value]
    return value


def thinking_with_prefixes(request: Request) -> Iterator[tuple[Block, Prefix]]:
    """Each thinking block that the API reads, in one pass over the conversation."""
    system = digest("".join(block.text() for block in request.system))
    tools = digest(sorted(digest(essence(tool)) for tool in request.tools if not tool.data.get("defer_loading")))
    spoken = [(turn.role, block) for turn in request.turns for block in turn.blocks]
    summaries = [at for at, (_, block) in enumerate(spoken) if block.type == "compaction" and block.data.get("content")]
    start = summaries[-1] + 1 if summaries else 0
    summary = digest(spoken[start - 1][1].data["content"]) if summaries else ""

    said, without_urls, addresses = hashes = [hashlib.sha256() for _ in range(3)]
    speaker = None
    for role, block in spoken[start:]:
        if block.type in THINKING:
            messages, *rest = (each.hexdigest()[:32] for each in hashes)
            yield block, Prefix(system, tools, messages, summary, *rest)
        elif block.type != "text" or block.text().strip():
            turn = b"" if role == speaker else b"\0" + _encoded(speaker := role)
            urls: list[str] = []
            bare = _without_urls(whole := essence(block), urls)
            # Text goes in unquoted, so that it does not matter how it is split into blocks.
            piece = _encoded(whole)[1:-1] if block.type == "text" else b"\1" + _encoded(whole)
            said.update(turn + piece)
            without_urls.update(turn + (b"\1" + _encoded(bare) if urls else piece))
            addresses.update(b"".join(_encoded(url.partition("?")[0]) for url in urls))
