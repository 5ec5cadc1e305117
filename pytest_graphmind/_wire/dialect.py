"""All that the rest of the package may know of a vendor's wire shape. A package that has these names is a dialect."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from typing import Protocol

from .._base.json_values import Json, JsonObject
from .blocks import Block
from .frames import Frame, Framing, Row
from .meaning import (
    EventKind,
    Habits,
    ModelReply,
    News,
    Piece,
    Reply,
    ToolOffer,
    ToolRequest,
    Turn,
    Versions,
    Vocabulary,
)
from .request import Request, Route
from .wording import Wording


class StreamReader(Protocol):
    """Joins the events of one stream into its reply."""

    @property
    def reply_id(self) -> str: ...

    @property
    def is_whole(self) -> bool:
        """Whether the reply is known to be complete, although its stream's last event may not have come."""

    def feed(self, frame: Frame) -> Sequence[News]: ...

    def body(self) -> JsonObject: ...


class Dialect(Protocol):
    @property
    def VOCABULARY(self) -> Vocabulary: ...

    # Addresses and headers

    def endpoint(self, path: str) -> str | None:
        """The path without a gateway's prefix, if it looks like one of this API."""

    def route(self, method: str, endpoint: str) -> Route | None:
        """None leaves the endpoint to another dialect."""

    def recognises(self, host: str, endpoint: str, headers: Mapping[str, str], content: bytes) -> bool:
        """Whether a request in another recorder's file went to this API."""

    def guessed_url(self, content: bytes, answer: Json) -> str:
        """Where a request went whose URL was blanked, to judge by the two bodies."""

    def versions(self, headers: Mapping[str, str]) -> Versions: ...

    # Requests

    def settings(self, request: Request) -> JsonObject:
        """The fields that an event shows, beside the model, the tools and the messages."""

    def tools(self, request: Request) -> list[ToolOffer]: ...

    def continued_reply(self, request: Request) -> str | None:
        """The id of the reply that a server-held history goes on from."""

    def held_conversation(self, request: Request) -> str | None:
        """The id of a conversation to which the server adds each turn, so that no request shows what came before."""

    def forced_format(self, request: Request) -> Json:
        """What keeps the model from answering in plain text, if anything."""

    def habits(self, request: Request) -> Habits: ...

    def turn(self, message: Json) -> Turn: ...

    def with_sorted_reports(self, message: Json) -> Json:
        """The message with its tool results in the order of their ids."""

    # Matching

    def counts_in_matching(self, field: str, value: Json) -> bool: ...

    def comparable_field(self, field: str, value: Json) -> Json:
        """One form for the values that the API takes to mean the same."""

    def comparable_message(self, message: Json) -> Json:
        """The same for a message, which also loses what only depends on the SDK that sent it."""

    def without_cache_marks(self, message: Json) -> Json: ...

    # Replies

    def reply(self, body: JsonObject) -> ModelReply: ...

    def stream_reader(self) -> StreamReader: ...

    def event_kind(self, frame: Frame) -> EventKind: ...

    def opened_tool_requests(self, frame: Frame) -> list[ToolRequest]:
        """The tool calls that this event begins, as far as they are known."""

    def pieces(self, frame: Frame) -> list[Piece]: ...

    def with_texts(self, frame: Frame, texts: list[str]) -> Frame:
        """The frame with other texts in place of its pieces'."""

    def packed(self, frames: list[Frame]) -> list[Json]:
        """A stream as a cassette holds it."""

    def unpacked(self, items: list[Json]) -> Sequence[Frame | Row]:
        """Raises ValueError for what `packed` cannot have given."""

    # Making replies up

    def render(self, reply: Reply, model: str | None, number: int) -> JsonObject:
        """The body of a reply. Its ids come from `number`, so that a recording that echoes them replays."""

    def events_of(self, body: JsonObject, request: Request | None = None) -> Iterator[Frame]:
        """Some events come only if `request` asks for them."""

    def repeated(self, body: JsonObject, keep_ids: bool) -> Reply:
        """A recorded reply, to give again. Without its ids it is only its text and its tool calls."""

    def error_body(self, status: int, message: str | None) -> JsonObject: ...

    def too_long_body(self) -> JsonObject:
        """That of the 400 for a request which does not fit the context window."""

    def error_event(self, status: int, message: str | None, framing: type[Framing]) -> Frame: ...

    # Showing and exporting

    def wording(self, tool_names: Mapping[str, str]) -> Wording:
        """`tool_names` has the names to show for ids of tool calls whose replies it will not be given."""

    def instruction_blocks(self, request: Request) -> list[Block]:
        """The system prompt, where it is no message."""

    def message_blocks(self, message: Json) -> list[Block]: ...

    def reply_blocks(self, body: JsonObject) -> list[Block]: ...

    def with_tools_masked(self, message: Json, arguments: str | None, results: str | None) -> Json:
        """The message with these texts in place of its tools' arguments and results. None leaves them."""

    def as_sent(self, path: str, request: Request) -> tuple[str, dict[str, str]]:
        """The path as the SDK escapes it, and the headers that say which API the request means."""
