"""What a dialect reads out of a request or a reply, in words that belong to no vendor.

These are for looking only. What is stored and matched is always the raw wire.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from msgspec import Struct

from .._base.json_values import Json, JsonObject

Channel = Literal["text", "reasoning", "tool-args"]
# A "delta" adds to a text, and an "end" or an "error" is the stream's last event.
EventKind = Literal["delta", "ping", "other", "end", "error"]


class ToolOffer(NamedTuple):
    """A tool that a request offers to the model."""

    name: str
    definition: JsonObject
    is_builtin: bool
    runs_on_server: bool


class ToolRequest(Struct, frozen=True):
    """A call of a tool that the model asks for."""

    id: str
    name: str
    input: Json
    index: int
    # The arguments as they came, if they are not JSON.
    input_text: Json = None


# What an event of a stream brings: some text, or a tool call that is now whole.
News = tuple[Channel, str] | ToolRequest


class ServerToolResult(NamedTuple):
    """How a tool on the vendor's side ended. An earlier reply may have started it."""

    id: str
    output: Json
    failed: bool


class ToolReport(NamedTuple):
    """What an agent tells the model of a tool call."""

    id: str
    text: str
    content: Json
    is_error: bool
    # Its path within the message, and what stands there.
    place: tuple[str | int, ...]
    raw: JsonObject


class Turn(NamedTuple):
    """One message of a history."""

    by_model: bool
    text: str
    requests: list[ToolRequest]
    reports: list[ToolReport]
    # It is a system prompt, which many conversations may share.
    instructs: bool = False


class Usage(NamedTuple):
    """Tokens. A count that the reply does not give is None, and cached tokens are not part of `input_tokens`."""

    input_tokens: int | None = None
    output_tokens: int | None = None
    cache_read_input_tokens: int | None = None
    cache_creation_input_tokens: int | None = None

    def counts(self) -> dict[str, int]:
        return {name: count for name, count in zip(self._fields, self, strict=True) if count is not None}


class ModelReply(Struct, frozen=True):
    """A reply, or as much of it as arrived."""

    raw: JsonObject
    id: str
    model: Json
    text: str
    requests: list[ToolRequest]
    server_requests: Sequence[ToolRequest]
    server_results: Sequence[ServerToolResult]
    # The vendor's own word, and the event protocol's.
    stop_reason: Json
    finish_reason: str
    # Most runs never look at their tokens.
    count_tokens: Callable[[JsonObject], Usage]

    @property
    def usage(self) -> Usage:
        return self.count_tokens(self.raw)


class Piece(NamedTuple):
    """The text that one event of a stream adds. Pieces with one `block` and `channel` join up."""

    block: str
    channel: Channel
    text: str


class Habits(NamedTuple):
    """What the model may do in reply to one request."""

    thinks: bool = False
    calls: bool = True
    calls_in_parallel: bool = True
    # A tool on the vendor's side, during whose work the turn may be paused.
    pauses_in: str | None = None
    # Whether a full context window has a stop reason of its own.
    fills_its_window: bool = False


class Versions(NamedTuple):
    """What a request's headers say of the API that it means."""

    api: str | None = None
    betas: tuple[str, ...] = ()


class Access(NamedTuple):
    """How a vendor's SDKs find its API, and show their key."""

    url: str
    # The variables that name another address, the usual one first.
    url_variables: tuple[str, ...]
    # For each variable that can hold a key, the usual one first: its header, and the template of that header's value.
    key_headers: dict[str, tuple[str, str]]


class Vocabulary(NamedTuple):
    """The names that the scrubber and the file formats have to treat apart."""

    # An SDK cannot read a message once the value of one of these has changed.
    structure: frozenset[str]
    # Below this field stand a tool's arguments, where keys are data and their order can matter.
    arguments: str
    # Below these, names are the user's own and say nothing about secrecy.
    user_data: frozenset[str]
    # Long fields that every turn of a conversation repeats.
    repeated: tuple[str, ...]
    # The field that names the reply which a server-held history continues from.
    thread: str
    # The variables from which the vendor's SDKs take their credentials, the usual one first.
    key_variables: tuple[str, ...]
    # The field of the system prompt, and that of a tool's definition which describes its arguments.
    instructions: str
    schema: str
    # Why a reply stops when nothing is amiss.
    usual_stops: tuple[str, ...]
    # Regular expressions: the id of a tool call, and the fields of a server tool's result that vary by themselves.
    tool_call_id: str
    server_noise: str
    # How the vendor's keys begin, and the domains below which a host's name tells the account.
    key_prefixes: tuple[str, ...] = ()
    account_domains: tuple[str, ...] = ()
    # Where a cloud takes the betas in the body.
    betas: str = ""
    # The field of the reasoning whose text is signed, so that the API refuses it once it is changed.
    signed: str = ""
    access: Access = Access("", (), {})
    # The header of a response that names its request, and the parameter of a URL that names the API's version.
    request_id: str = "request-id"
    version_parameter: str = ""


@dataclass(frozen=True)
class Reply:
    """A scripted reply. Its repr is the source that builds it."""

    blocks: tuple[JsonObject, ...]
    stop_reason: str | None
    source: str
    # Only a recorded reply that is repeated has one.
    id: str | None = None
    # The other fields of a reply that was given as a whole message, such as its usage.
    details: JsonObject = field(default_factory=dict)
    # The whole body, if it was given in a dialect that has no such blocks. That dialect sends this in their place.
    verbatim: JsonObject | None = None

    def __repr__(self) -> str:
        return self.source
