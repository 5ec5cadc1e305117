"""A read-only view of a request body that rules can walk without minding its shape.

Whatever has the wrong JSON type reads as absent here; the `message-shape` rule reports it.
"""

from __future__ import annotations

import re
import reprlib
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field

from .._base.json_values import as_text
from ._models import Model, find_model, is_claude

Data = Mapping[str, object]  # A caller's body may hold any mapping, and tuples.

THINKING = ("thinking", "redacted_thinking")
SERVER_CALLS = ("server_tool_use", "mcp_tool_use")

_REPR = reprlib.Repr()
_REPR.maxstring = 80
shown = _REPR.repr
"""A user's value, short and escaped, for a message."""


def as_object(value: object) -> Data:
    return value if isinstance(value, Mapping) else {}


def as_list(value: object) -> list[object]:
    return list(value) if isinstance(value, list | tuple) else []


@dataclass(slots=True)
class Block:
    """A content block or tool, and where it is."""

    data: Data
    type: str
    parent: str
    index: int | None
    """None for content given as a plain string."""
    message: int = -1

    @property
    def path(self) -> str:
        return self.parent if self.index is None else f"{self.parent}[{self.index}]"

    @property
    def is_server_result(self) -> bool:
        return self.type.endswith("_tool_result")

    def text(self, key: str = "text") -> str:
        return as_text(self.data.get(key))


def blocks_of(content: object, path: str, message: int = -1) -> list[Block]:
    if isinstance(content, str):
        return [Block({"type": "text", "text": content}, "text", path, None, message)] if content else []
    return [
        Block(item, as_text(item.get("type")), path, index, message)
        for index, item in enumerate(as_list(content))
        if isinstance(item, Mapping)
    ]


@dataclass(slots=True)
class Turn:
    """Consecutive messages of one role, which the API reads as one."""

    role: str
    message: int
    blocks: list[Block] = field(default_factory=list)

    @property
    def path(self) -> str:
        return f"messages[{self.message}]"

    def of_type(self, *types: str) -> list[Block]:
        return [block for block in self.blocks if block.type in types]

    @property
    def abandoned(self) -> list[Block]:
        """What came before the last server-side fallback, from a model that then declined."""
        last = max((index for index, block in enumerate(self.blocks) if block.type == "fallback"), default=0)
        return self.blocks[:last]


def _merged(turns: Iterable[Turn]) -> list[Turn]:
    merged: list[Turn] = []
    for turn in turns:
        if not merged or merged[-1].role != turn.role:
            merged.append(Turn(turn.role, turn.message))
        merged[-1].blocks += turn.blocks
    return merged


class Request:
    def __init__(
        self, body: Data, api_version: str | None = None, betas: Iterable[str] | None = (), *, saw_headers: bool = False
    ) -> None:
        self.body = body
        self.model_id = as_text(body.get("model"))
        self.model = find_model(self.model_id) or Model()
        self.for_claude = is_claude(self.model_id)
        self.thinking = as_object(body.get("thinking"))
        self.thinking_type = as_text(self.thinking.get("type"))
        self.continues_thread = as_object(body.get("thread")).get("type") == "continue"
        self.resumes_turn = bool(as_object(body.get("resumption")).get("token"))

        # Bedrock and Vertex carry the version and the betas in the body.
        date = re.search(r"\d{4}-\d\d-\d\d", as_text(body.get("anthropic_version")) or as_text(api_version))
        self.api_version = date[0] if date else ""
        named = [*([betas] if isinstance(betas, str) else betas or ()), *as_list(body.get("anthropic_beta"))]
        self.betas = {beta.strip() for header in named for beta in as_text(header).split(",")} - {""}
        # Recordings often lack the header, so an empty list from a caller does not show that none was sent.
        self.knows_betas = saw_headers or bool(self.betas)

        self.tools = blocks_of(as_list(body.get("tools")), "tools")
        self.system = blocks_of(body.get("system"), "system")
        self.messages = [
            Turn(as_text(item.get("role")), index, blocks_of(item.get("content"), f"messages[{index}].content", index))
            for index, item in enumerate(as_list(body.get("messages")))
            if isinstance(item, Mapping)
        ]
        # A system message without content only sets options, and may stand anywhere.
        self.turns = _merged(turn for turn in self.messages if turn.role != "system" or turn.blocks)
        self.dialogue = _merged(turn for turn in self.turns if turn.role != "system")
        self.blocks = [block for turn in self.turns for block in turn.blocks]

    @property
    def since_2026_10_21(self) -> bool:
        return self.api_version >= "2026-10-21"

    def has_beta(self, name: str) -> bool:
        """In any of its dated versions."""
        return any(beta.startswith(name) for beta in self.betas)

    @property
    def read_from(self) -> int:
        """The message that holds the last summary. The API reads nothing before that."""
        return max((block.message for block in self.blocks if block.type == "compaction"), default=-1)

    @property
    def declares_tools_elsewhere(self) -> bool:
        """Whether `tools` is not the whole list."""
        return self.continues_thread or any(block.type in ("tool_addition", "compaction") for block in self.blocks)

    @property
    def generates(self) -> bool:
        """False for a body that only counts tokens or asks for a summary, and so may end anywhere."""
        return "max_tokens" in self.body and not self.body.get("compaction")
