"""A conversation in the agent's terms, without what differs each time that it is recorded."""

from __future__ import annotations

import hashlib
import json
from typing import NamedTuple, Protocol

from .._base.json_values import Json, whole_numbers
from .frames import Frame
from .meaning import ModelReply
from .request import Request


class Entry(NamedTuple):
    """One thing that was said or set, such as `("user", "Hello")`."""

    label: str
    text: str


Message = tuple[Entry, ...]


class Wording(Protocol):
    """Takes the calls of one recording in order, and gives each id that the API made up a lasting name."""

    def request(self, number: int, request: Request) -> tuple[dict[str, str], list[Message]]:
        """Its settings and its history."""

    def reply(self, number: int, reply: ModelReply, frames: list[Frame]) -> tuple[Message, Message] | None:
        """What the model said, as an agent sends it back, and how it ended. None if the body is no message."""

    def setting(self, name: str, value: Json) -> list[Entry]: ...

    def message(self, message: Json) -> Message: ...

    def learn_ids(self, value: Json) -> None: ...

    def plain(self, value: Json) -> Json: ...


def as_json(value: Json) -> str:
    return json.dumps(whole_numbers(value), ensure_ascii=False, sort_keys=True)


def words(value: Json) -> str:
    return value if isinstance(value, str) else as_json(value)


def fingerprint(data: bytes, size: int) -> str:
    return f"<{size:,} bytes, {hashlib.sha256(data).hexdigest()[:12]}>"
