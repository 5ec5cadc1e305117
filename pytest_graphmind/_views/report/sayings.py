"""Blocks and failures as items of the page. What comes from the wire is scrubbed here."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator

from ..._base.json_values import Json, as_object
from ..._cassettes.recording import Exchange
from ..._cassettes.scrub import Scrubber
from ..._wire.blocks import Block, Citation, Kind, Speaker
from ..._wire.dialects import dialect_of
from ..._wire.frames import AWS, AwsFraming
from ..._wire.request import Request
from .talks import Attempt, body_of
from .texts import Item, brief, item, parsed, pretty, shortened

_SPEAKERS = {Speaker.SYSTEM: "System", Speaker.USER: "User", Speaker.MODEL: "Model"}
_PAYLOAD = re.compile(r'\{".*\}', re.DOTALL)


class Sayings:
    def __init__(self, scrubber: Scrubber) -> None:
        self._scrubber = scrubber

    def text(self, text: str) -> str:
        return shortened(self._scrubber.text(text))

    def arguments(self, value: Json) -> str:
        return pretty(self._scrubber.arguments(value))

    def value(self, value: Json) -> str:
        return pretty(self._scrubber.result(value))

    def passage(self, blocks: list[Block]) -> Item:
        """One block that is neither a call nor a result, or the pieces into which citations have cut a text."""
        first, who = blocks[0], _SPEAKERS[blocks[0].speaker]
        if first.kind is Kind.OTHER:
            value = self._scrubber.value(self._scrubber.field("", first.value), user_data=True)
            return item("folded", who=who, title=self.text(first.name), text=pretty(value))
        if first.kind is Kind.THINKING:
            return item("thought", who=who, text=self.text(first.text))
        numbers: dict[Citation, int] = {}
        marks, length = [], 0
        pieces = self._scrubber.pieces([block.text for block in blocks])
        for block, piece in zip(blocks, pieces, strict=True):
            # As a browser counts.
            length += len(piece.encode("utf-16-le", "surrogatepass")) // 2
            marks += [[length, numbers.setdefault(cited, len(numbers) + 1)] for cited in block.citations]
        text = shortened("".join(pieces))
        return item("said", who=who, title=self.text(first.name), text=text, marks=marks, cited=self._cited(numbers))

    def result(self, block: Block, title: str) -> Item:
        # Short JSON reads best as it was written.
        value = self._scrubber.result(block.text if len(block.text) < 80 else parsed(block.text))
        texts = [pretty(value), "" if block.value is None else self.value(block.value)]
        text = "\n".join(filter(None, texts))
        return item("outcome", title=title, text=text, cited=self._cited(block.citations), failed=block.failed)

    def _cited(self, citations: Iterable[Citation]) -> list[Json]:
        return [[*map(self.text, cited)] for cited in citations]

    def failure(self, attempt: Attempt, number: int | None) -> Item:
        detail = parsed(attempt.detail) if isinstance(attempt.detail, str) else attempt.detail
        detail = self._scrubber.value(self._scrubber.field("", detail), user_data=True)
        error = as_object(as_object(detail).get("error"))
        words = ": ".join(str(error[name]) for name in ("type", "message") if error.get(name))
        more = (
            {name: each for name, each in error.items() if name not in ("type", "message") and each}
            if words
            else detail
        )
        text = "\n".join(filter(None, [words, pretty(more) if more else ""]))
        problem = self.text(attempt.problem)
        title = ": ".join(filter(None, [f"Attempt {number} failed" if number else "Failed", problem]))
        return item("incident", tone="bad", title=title, text=text, planted=self.text(attempt.fault))

    def settings(self, request: Request, changed: dict[str, Json], is_first: bool) -> Item:
        safe = {name: self._scrubber.field(name, value) for name, value in changed.items()}
        offered = dialect_of(request).tools(request) if "tools" in changed else []
        names = [name for name in safe if name != "tools"]
        gist = "tools: " + ", ".join(self.text(tool.name) for tool in offered) if offered else ", ".join(names)
        text = pretty(self._scrubber.value(safe, user_data=True))
        return item("folded", title="settings" if is_first else "changed settings", gist=brief(gist), text=text)

    def other_requests(self, exchanges: Iterable[Exchange]) -> Iterator[Item]:
        """Those that are no steps, such as token counts and the tools' own HTTP. They have been scrubbed."""
        for exchange in exchanges:
            request, response = exchange.request, exchange.response
            if request.is_step:
                continue
            sent = {name: value for name, value in request.body.items() if value and name != "headers"}
            body = body_of(response)
            if response.events is None and AWS in response.headers.values():
                payloads = (_PAYLOAD.search(str(frame)) for frame in AwsFraming.split(response.content))
                body = [parsed(payload[0]) for payload in payloads if payload]
            body = parsed(body) if isinstance(body, str) else body
            failed = response.status >= 400
            answer = item("outcome", title=f"HTTP {response.status}", text=self.value(body), failed=failed)
            title = f"{request.method} {request.endpoint if request.is_plain else request.host + request.endpoint}"
            yield item("http", title=title, text=pretty(sent) if sent else "", items=[answer], failed=failed)


def passages(blocks: Iterable[Block]) -> Iterator[list[Block]]:
    """Citations cut one text into many blocks."""
    run: list[Block] = []
    for block in blocks:
        joins = run and run[-1].kind is block.kind is Kind.TEXT and (run[-1].citations or block.citations)
        if run and not joins:
            yield run
            run = []
        run.append(block)
    if run:
        yield run
