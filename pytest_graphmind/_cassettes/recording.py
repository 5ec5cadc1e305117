"""What a cassette holds, whichever format it came from."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, field

from .._base.json_values import Json
from .._wire.dialects import dialect_of, reply_in
from .._wire.meaning import ModelReply
from .._wire.request import Request
from .._wire.response import Response

_KEPT_HEADERS = {"content-type", "request-id", "retry-after", "retry-after-ms", "x-amzn-errortype", "x-should-retry"}
_KEPT_HEADERS |= {"content-disposition", "content-language", "content-range", "etag", "last-modified", "link"}
_KEPT_HEADERS |= {"x-request-id"}
_RATE_LIMITS = ("anthropic-ratelimit-", "x-ratelimit-")


def kept_headers(headers: Iterable[tuple[str, str]]) -> dict[str, str]:
    """The headers of an SDK's response that it or an agent acts on. No others are stored."""
    return {
        name: value
        for given, value in headers
        if (name := given.lower()) in _KEPT_HEADERS or name.startswith(_RATE_LIMITS)
    }


@dataclass(eq=False)
class Exchange:
    request: Request
    response: Response
    in_teardown: bool = False
    # It may have come from inside a served tool, and then no replay will ask for it.
    optional: bool = False
    # While recording: the response says more of the network or the account than of the request.
    is_outage: bool = False

    @property
    def reply(self) -> ModelReply | None:
        """The model's, if this is a step. It is read anew each time."""
        return reply_in(self.response, dialect_of(self.request)) if self.request.is_step else None


@dataclass(eq=False)
class ToolResult:
    """One outcome of a tool that is served from the cassette, encoded as `values` does."""

    name: str
    arguments: Json
    outcome: Json
    raised: bool = False
    in_teardown: bool = False
    optional: bool = False


@dataclass
class Recording:
    exchanges: list[Exchange] = field(default_factory=list)
    # Requests that a script, a fault or an abort dealt with. They have no reply, but still show prompt drift.
    unanswered: list[Request] = field(default_factory=list)
    served_tools: set[str] = field(default_factory=set)
    tool_results: list[ToolResult] = field(default_factory=list)
    # How the test that recorded it left the usual course, and the served tools that it wrapped only once asked for.
    departures: set[str] = field(default_factory=set)
    wrapped_late: set[str] = field(default_factory=set)
    # Of a vcrpy cassette: the credentials found in its headers, which must not reach a file of ours.
    # Of one of ours: the masks by which a secret can be recognised.
    secrets: set[str] = field(default_factory=set)
    foreign: bool = False
    # How many of its other requests could not be read.
    passed_over: int = 0

    @property
    def requests(self) -> list[Request]:
        return [*(exchange.request for exchange in self.exchanges), *self.unanswered]
