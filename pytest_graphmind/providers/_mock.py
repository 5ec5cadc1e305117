"""A provider that answers from a script, in process."""

from __future__ import annotations

import json
import math
import re
import threading
from collections.abc import AsyncGenerator, Callable, Iterable
from dataclasses import replace

from .._base.io import IO
from .._wire.anthropic import render
from .._wire.anthropic.replies import as_reply
from ..errors import UsageError
from ..rules._request import blocks_of
from ._provider import WrittenOnce
from ._replay import response_to
from ._types import Chunk, Request, Response

_Respond = Callable[[Request], object] | None


def mock(
    reply: object = None, *, replies: Iterable[object] | None = None, respond: _Respond = None, chunk_delay: float = 0.0
) -> MockProvider:
    """Answers with the next of `replies`, else `reply`, else `respond(request)`, else the last user text.

    An answer is a string, a `reply(...)`, one block, or an exception to raise.
    """
    if isinstance(replies, str):
        raise UsageError("replies takes a list; for one fixed answer, use mock(reply=...)")
    return MockProvider(reply, replies, respond, chunk_delay)


class MockProvider(WrittenOnce):
    name = default_model = "mock"
    carries_forced_tool_choice = True

    def __init__(self, reply: object, replies: Iterable[object] | None, respond: _Respond, chunk_delay: float) -> None:
        self._reply, self._respond, self._chunk_delay = reply, respond or _last_user_text, chunk_delay
        self._replies = None if replies is None else list(replies)
        self._lock = threading.Lock()
        self.requests: list[Request] = []

    def reset(self) -> None:
        """Starts `replies` again, and forgets `requests`."""
        self.requests = []

    async def _complete(self, io: IO, request: Request) -> Response:
        __tracebackhide__ = True
        with self._lock:
            self.requests.append(replace(request, messages=list(request.messages)))
            number = len(self.requests)
        if self._replies is None:
            answer = self._respond(request) if self._reply is None else self._reply
        elif number <= len(self._replies):
            answer = self._replies[number - 1]
        else:
            raise UsageError(f"the mock got request {number}, but has only {len(self._replies)} in `replies`")
        if isinstance(answer, BaseException):
            raise answer

        model = request.model or self.name
        message = render(scripted := as_reply(answer), model, number)
        asked = [request.system, *(each.get("content") for each in request.messages)]
        if "usage" not in scripted.details:
            message["usage"] = {"input_tokens": _tokens(*asked), "output_tokens": _tokens(message["content"])}
        return response_to(request, model, message)

    async def _stream(self, io: IO, request: Request) -> AsyncGenerator[Chunk, None]:
        response = await self._complete(io, request)
        for block in response.content:
            if block["type"] in ("text", "thinking"):
                for word in re.findall(r"\S+\s*|\s+", block[block["type"]]):
                    await io.sleep(self._chunk_delay)
                    yield Chunk(**{block["type"]: word})
        yield Chunk(response=response)


def _last_user_text(request: Request) -> str:
    said = (message.get("content") for message in reversed(request.messages) if message.get("role") == "user")
    texts = ("".join(block.text() for block in blocks_of(content, "")) for content in said)
    return next(filter(None, texts), "")


def _tokens(*contents: object) -> int:
    blocks = [block for content in contents for block in blocks_of(content, "")]
    return math.ceil(sum(len(block.text() or json.dumps(block.data, default=str)) for block in blocks) / 4)
