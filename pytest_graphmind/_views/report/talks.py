"""What passed between the agent and the model in a step, from a harness, from a cassette, or from events alone."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field

from ..._base.json_values import Json, as_list, as_object, as_text
from ..._cassettes.recording import Exchange
from ..._engine.state.steps import StepAttempt, StepCall
from ..._wire.blocks import Block, Kind, Speaker
from ..._wire.dialects import DIALECTS, dialect_of, dialect_of_event, reply_in
from ..._wire.meaning import Usage
from ..._wire.request import Part, Request, Route
from ..._wire.response import Response
from ..graph.nodes import Node

_ENDINGS = {"cut": "the connection broke", "abandoned": "the reader left the stream", "timeout": "the stream stalled"}
_USUAL_ENDS = ("stop", "tool-calls")
_COUNTS = ("inputTokens", "outputTokens", "cacheReadTokens", "cacheCreationTokens")


@dataclass
class Attempt:
    # The number of the latest event before it.
    after: int
    source: str
    fault: str = ""
    # What went wrong, such as "HTTP 529", and the body that came with it.
    problem: str = ""
    detail: Json = None
    # None if no reply came.
    blocks: list[Block] | None = None
    reply_id: str = ""
    # Why the reply stopped, unless that is for a usual reason.
    stop: str = ""
    usage: Usage = field(default_factory=Usage)

    @property
    def succeeded(self) -> bool:
        return self.blocks is not None and not self.problem


@dataclass(eq=False)
class Talk:
    request: Request
    attempts: list[Attempt]

    @property
    def said(self) -> list[Block]:
        """The reply that the agent was left with, or as much of it as came."""
        return (self.attempts[-1].blocks or []) if self.attempts else []

    @property
    def succeeded(self) -> bool:
        return bool(self.attempts) and self.attempts[-1].succeeded


def of_step(step: StepCall) -> Talk:
    return Talk(step.request, [_attempt(step.request, attempt) for attempt in step.attempts])


def of_exchanges(exchanges: Iterable[Exchange]) -> list[Talk]:
    """A request that follows its own failure is another attempt at the same step."""
    talks: list[Talk] = []
    failed: list[Talk] = []
    for exchange in exchanges:
        request, response = exchange.request, exchange.response
        if not request.is_step:
            continue
        if talk := next((talk for talk in failed if talk.request.body == request.body), None):
            failed.remove(talk)
        else:
            talks.append(talk := Talk(request, []))
        reply = reply_in(response, dialect_of(request))
        stored = StepAttempt(0, "", response=response, reply=reply, complete=response.ended is None)
        talk.attempts.append(_attempt(request, stored))
        failed += [talk] if response.status >= 300 else []
    return talks


def _attempt(request: Request, made: StepAttempt) -> Attempt:
    attempt, reply, response = Attempt(made.after, made.source, made.fault, made.error), made.reply, made.response
    dialect = dialect_of(request)
    if response and (response.status >= 300 or reply is None):
        attempt.problem, attempt.detail = f"HTTP {response.status}", body_of(response)
    elif reply:
        attempt.blocks, attempt.reply_id, attempt.usage = dialect.reply_blocks(reply.raw), reply.id, reply.usage
        attempt.stop = "" if reply.finish_reason in _USUAL_ENDS else as_text(reply.stop_reason)
        frames = (response and response.frames) or []
        if last := next((frame for frame in frames[-3:] if dialect.event_kind(frame) == "error"), None):
            attempt.problem, attempt.detail = "the stream ended in an error", last
        elif error := reply.raw.get("error"):
            attempt.problem, attempt.detail = "the reply holds an error", {"error": error}
        elif not made.complete:
            attempt.problem = _ENDINGS.get(str(response and response.ended), "the stream stopped short")
        elif response and not (attempt.blocks or reply.stop_reason):
            attempt.problem, attempt.detail = f"HTTP {response.status}, but no reply", body_of(response)
    return attempt


def body_of(response: Response) -> Json:
    if response.json is not None:
        return response.json
    try:
        return response.content.decode()
    except UnicodeDecodeError:
        return f"<{len(response.content):,} bytes that are not text>"


def of_events(step: Node, parts: dict[int, Part]) -> Talk:
    """Events keep a reply's text and calls, but not its thinking. `parts` lets steps share their messages."""
    given = step.request
    messages = [parts.setdefault(id(message), Part(message)) for message in as_list(given.get("messages"))]
    fields = {name: Part(value) for name, value in given.items() if name not in ("messages", "dialect")}
    name = next(name for name, dialect in DIALECTS.items() if dialect is dialect_of_event(given))
    request = Request("POST", "", "", Route(name, "messages", is_step=True), fields, messages)
    sources = [*map(str, as_list(step.finished.get("sources"))), *["injected"] * bool(step.finished.get("injected"))]
    attempts = [Attempt(0, source, problem="no reply was kept") for source in sources or [""] * bool(step.reply)]
    if step.reply:
        last = attempts[-1]
        last.blocks, last.problem = [*_said(step)], "the stream stopped short" * bool(step.reply.get("incomplete"))
        last.stop = "" if step.reply.get("finishReason") in _USUAL_ENDS else as_text(step.reply.get("stopReason"))
        counts = map(as_object(step.finished.get("usage")).get, _COUNTS)
        last.usage = Usage(*(count if isinstance(count, int) else None for count in counts))
    return _placed(Talk(request, attempts), step)


def with_recorded(talk: Talk, recorded: list[Talk]) -> Talk:
    """Fills in what the cassette has of a step that its events tell of, and takes that from `recorded`."""
    answered = [attempt for attempt in talk.attempts if attempt.source in ("live", "recorded")]
    found = next((other for other in recorded if answered and _is_same_reply(answered[-1], other)), None)
    if found is None:
        return talk
    recorded.remove(found)
    for attempt, stored in zip(reversed(answered), reversed(found.attempts), strict=False):
        stored.after, stored.source = attempt.after, attempt.source
        talk.attempts[[each is attempt for each in talk.attempts].index(True)] = stored
    return Talk(found.request, talk.attempts)


def _is_same_reply(attempt: Attempt, stored: Talk) -> bool:
    def outline(blocks: list[Block]) -> tuple[str, list[str]]:
        text = "".join(block.text for block in blocks if block.kind is Kind.TEXT and not block.name)
        return "".join(text.split()), [block.id for block in blocks if block.kind is Kind.CALL and not block.on_server]

    return outline(attempt.blocks or []) == outline(stored.said)


def _said(step: Node) -> Iterator[Block]:
    for tool in step.children:
        if tool.started.get("serverExecuted"):
            id, given, failed = tool.instance_id, tool.started.get("input"), tool.finished.get("status") == "error"
            yield Block(Kind.CALL, Speaker.MODEL, name=tool.name, id=id, value=given, on_server=True)
            if "output" in tool.finished:
                output = tool.finished["output"]
                yield Block(Kind.RESULT, Speaker.MODEL, id=id, value=output, on_server=True, failed=failed)
    if text := as_text(step.reply.get("text")):
        yield Block(Kind.TEXT, Speaker.MODEL, text)
    for call in step.tool_calls:
        given = call.get("inputText", call.get("input"))
        yield Block(Kind.CALL, Speaker.MODEL, name=str(call.get("name")), id=str(call.get("id")), value=given)


def _placed(talk: Talk, step: Node) -> Talk:
    """Attempts have no events. They follow a pause at the `before` gate, and an inject follows its decision."""
    before = [wait.ended["seq"] for wait in step.waits if wait.ended and wait.point == "before"]
    decided = [wait.ended["seq"] for wait in step.waits if wait.ended and wait.action in ("retry", "inject")]
    faults = iter(as_list(step.finished.get("faults")))
    for attempt in talk.attempts:
        attempt.after = max([step.start["seq"], *before[:1], *(decided if attempt is talk.attempts[-1] else ())])
        if attempt.source == "fault":
            attempt.fault = str(next(faults, "a fault"))
            attempt.problem = "" if attempt.blocks is None else attempt.problem
    return talk
