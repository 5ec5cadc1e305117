"""The parts of a message or a reply, in their order, for a person to read. Nothing that was said is left out."""

from __future__ import annotations

from dataclasses import dataclass
from enum import Enum, auto
from typing import NamedTuple

from .._base.json_values import Json


class Speaker(Enum):
    SYSTEM = auto()
    USER = auto()
    MODEL = auto()


class Kind(Enum):
    TEXT = auto()
    # Without a text, the vendor has kept it to itself.
    THINKING = auto()
    CALL = auto()
    RESULT = auto()
    # Such as an image, a document or a compaction. `name` says which.
    OTHER = auto()


class Citation(NamedTuple):
    """A page or a document that a text cites, or that a search has found."""

    title: str
    url: str = ""
    quote: str = ""


@dataclass(eq=False, frozen=True)
class Block:
    kind: Kind
    speaker: Speaker
    text: str = ""
    # Of a call: its tool. Of a text: what sets it apart, such as who wrote it.
    name: str = ""
    # Of a call, and of its result.
    id: str = ""
    # A call's arguments, or whatever else `text` does not hold.
    value: Json = None
    citations: tuple[Citation, ...] = ()
    on_server: bool = False
    failed: bool = False
