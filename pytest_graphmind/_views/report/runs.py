"""A run as a transcript: its events give the order, and its steps' talks the words."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping

from ..._base.diff import count
from ..._base.event_log import Envelope
from ..._base.json_values import Json, JsonObject, as_list
from ..._cassettes.recording import Exchange, ToolResult
from ..._cassettes.scrub import Scrubber
from ..._wire.blocks import Block, Kind
from ...events import _PAYLOADS
from ..graph.nodes import Node, stages
from .histories import Conversation, Histories, News
from .incidents import incidents
from .sayings import Sayings, passages
from .talks import Attempt, Talk
from .texts import Item, item, parsed, pretty

_TOOL_SOURCES = {"live": "ran", "recorded": "served"}


class Transcriber:
    """`held` has what tools had returned when they paused at their `after` gate, by the id of the pause."""

    def __init__(self, talks: Mapping[Node, Talk], scrubber: Scrubber, held: Mapping[str, Json] = {}) -> None:
        self._talks, self._held, self._sayings = talks, held, Sayings(scrubber)
        histories = Histories()
        in_order = sorted(talks, key=lambda step: step.start["seq"])
        self._news = {step: histories.add(talks[step]) for step in in_order}
        self._results = histories.results
        self._calls = {result: call for call, result in self._results.items()}
        self._steps_of = {block: step for step, talk in talks.items() for block in talk.said}
        self._numbers: dict[Node, int] = {}
        self._ids: Counter[str] = Counter()
        self._custom: list[Envelope] = []

    def run(
        self,
        root: Node,
        envelopes: Iterable[Envelope] = (),
        others: Iterable[Exchange] = (),
        served: Iterable[ToolResult] = (),
    ) -> JsonObject:
        """All of these have been scrubbed."""
        for parent in (root, *root.walk()):
            self._numbers.update((step, at) for at, step in enumerate(filter(self._talks.get, parent.children), 1))
        self._custom = [event for event in envelopes if event["type"] not in _PAYLOADS]
        items = [*self._inside(root), *self._emitted(math.inf), *map(self._served, served)]
        attempts = [attempt for talk in self._talks.values() for attempt in talk.attempts]
        facts = [count(len(self._talks), "step")] if self._talks else []
        facts += [count(self._ids["tool"], "tool call")] if self._ids["tool"] else []
        return item("transcript", items=items, facts=facts + _tokens(attempts), others=[*self._others(others)])

    def _others(self, exchanges: Iterable[Exchange]) -> Iterator[Item]:
        return ({**each, "id": self._id("http")} for each in self._sayings.other_requests(exchanges))

    def _id(self, kind: str) -> str:
        self._ids[kind] += 1
        return f"{kind}-{self._ids[kind]}"

    def _emitted(self, before: float) -> Iterator[Item]:
        while self._custom and self._custom[0]["seq"] < before:
            event = self._custom.pop(0)
            yield item("incident", title=event["type"], text=pretty(event["payload"]) if event["payload"] else "")

    # What is in a run or in a tool

    def _inside(self, parent: Node) -> Iterator[Item]:
        conversations = [*{self._news[child].conversation: None for child in parent.children if child in self._news}]
        latest: Conversation | None = None
        begun: set[Conversation] = set()

        def chain(nodes: list[Node]) -> Iterator[Item]:
            nonlocal latest
            for node in nodes:
                yield from self._emitted(node.start["seq"])
                if node in self._news and len(conversations) > 1 and (now := self._news[node].conversation) != latest:
                    title = f"Conversation {conversations.index(now) + 1}{', continued' * (now in begun)}"
                    yield item("conversation", title=title)
                    begun.add(latest := now)
                yield self._node(node)

        for stage in stages(parent):
            if len(stage) == 1:
                yield from chain(stage[0])
            else:
                yield item("fork", items=[item("branch", items=[*chain(nodes)]) for nodes in stage])

    def _node(self, node: Node) -> Item:
        if node in self._talks:
            return self._step(node)
        if node.kind != "agent":
            return self._tool(node, None)
        id = self._id("run")
        items = [*self._inside(node), *(each for _, each in incidents(node, {}))]
        return item("run", id=id, title=node.name, items=items, **_state(node))

    # A step

    def _step(self, node: Node) -> Item:
        talk, id = self._talks[node], self._id("step")
        sent = [*self._sent(talk, self._news[node])]
        tools = [child for child in node.children if child.kind != "asked" and not child.started.get("serverExecuted")]
        placed: list[tuple[float, Item]] = [*incidents(node, {})]
        last_incident = max((seq for seq, _ in placed), default=-1)
        for number, attempt in enumerate(talk.attempts, 1):
            is_last = attempt is talk.attempts[-1]
            for each in self._attempt(node, attempt, number, tools if is_last else []):
                # A tool runs only after its step has passed its gates.
                waits = is_last and attempt.succeeded and each["kind"] == "tool" and not each.get("server")
                placed.append((max(attempt.after, last_incident * waits) + 0.5, each))
        items = [each for _, each in sorted(placed, key=lambda pair: pair[0])] + [*map(self._node, tools)]
        return item(
            "step",
            id=id,
            title=f"Step {self._numbers[node]}",
            sent=sent,
            items=items,
            facts=[*filter(None, [self._sayings.text(talk.request.model or "")]), *_tokens(talk.attempts)],
            tags=[attempt.source for attempt in talk.attempts[-1:] if attempt.source not in ("", "fault")],
            **_state(node),
        )

    def _sent(self, talk: Talk, news: News) -> Iterator[Item]:
        if news.settings:
            yield self._sayings.settings(talk.request, news.settings, news.is_first)
        yield from (self._sayings.passage([block]) for block in news.instructions)
        if news.dropped:
            yield item("incident", title=f"The agent no longer sends {count(news.dropped, 'part')} of the history")
        if news.is_repeat:
            yield item("incident", title="The agent sends the conversation back, and adds nothing")
        yield from self._blocks(news.blocks, None, [])

    def _attempt(self, step: Node, attempt: Attempt, number: int, tools: list[Node]) -> Iterator[Item]:
        talk = self._talks[step]
        blocks = [*self._blocks(attempt.blocks or [], step, tools)]
        if attempt.source == "injected":
            yield item("incident", tone="choice", title="This reply stands in for the model's", planted=True)
        elif attempt.succeeded and number > 1:
            yield item("incident", tone="good", title=f"Attempt {number} succeeded")
        yield from blocks if attempt is talk.attempts[-1] or not blocks else [item("discarded", items=blocks)]
        if attempt.problem or attempt.fault:
            yield self._sayings.failure(attempt, number if len(talk.attempts) > 1 else None)
        elif attempt.blocks == []:
            yield item("incident", tone="warn", title="The reply is empty")
        if attempt.stop and not attempt.problem:
            yield item("incident", tone="warn", title=f"The reply stopped: {self._sayings.text(attempt.stop)}")

    def _blocks(self, blocks: list[Block], step: Node | None, tools: list[Node]) -> Iterator[Item]:
        """Takes the nodes that it finds calls for from `tools`."""
        for passage in passages(blocks):
            block = passage[0]
            if block.kind is Kind.CALL:
                if node := next((tool for tool in tools if tool.instance_id == block.id), None):
                    tools.remove(node)
                yield self._tool(node, block)
            elif block.kind is not Kind.RESULT:
                yield self._sayings.passage(passage)
            elif (call := self._calls.get(block)) is None:
                yield self._sayings.result(block, "Result of a call that is not in this conversation") | {"alone": True}
            elif (origin := self._steps_of.get(call)) is not step and origin:
                title = f"Result of {self._sayings.text(call.name)}, from step {self._numbers[origin]}"
                yield self._sayings.result(block, title) | {"alone": True}

    # A tool

    def _tool(self, node: Node | None, call: Block | None) -> Item:
        """The model's call, the node that ran for it, or both."""
        id, sayings = self._id("tool"), self._sayings
        report = self._results.get(call) if call else None
        if node is None:
            assert call
            tags = ["server tool"] if call.on_server else []
            items, state = [self._reported(call, report)], {"status": "error" if report and report.failed else ""}
            name, given = sayings.text(call.name), sayings.arguments(call.value)
            return item("tool", id=id, title=name, text=given, tags=tags, items=items, server=call.on_server, **state)
        given = "" if (arguments := node.started.get("input")) is None else pretty(arguments)
        items = []
        if call and not _agree(asked := sayings.arguments(call.value), given):
            items.append(item("outcome", title="Called with", text=given))
            given = asked
        held = {pause: sayings.value(value) for pause, value in self._held.items()} if node.waits else {}
        ended = [*incidents(node, held)]
        began = min((child.start["seq"] for child in node.children), default=0)
        items += [each for seq, each in ended if seq < began]
        items += [*self._inside(node), *(each for seq, each in ended if seq >= began)]
        items += self._returned(node, report)
        sources = as_list(node.finished.get("sources"))
        tags = [word for source, word in _TOOL_SOURCES.items() if source in sources]
        return item("tool", id=id, title=node.name, text=given, tags=tags, items=items, **_state(node))

    def _served(self, result: ToolResult) -> Item:
        title, given = "Raised" if result.raised else "Result", self._sayings.arguments(result.arguments)
        outcome = item("outcome", title=title, text=self._sayings.value(result.outcome), failed=result.raised)
        return item("tool", id=self._id("tool"), title=result.name, text=given, tags=["served"], items=[outcome])

    def _reported(self, call: Block, report: Block | None) -> Item:
        if report is None:
            return item(
                "incident",
                title="The reply holds no result of it" if call.on_server else "No result was sent to the model",
            )
        if (later := self._steps_of.get(report)) and later is not self._steps_of.get(call):
            return item("incident", title=f"Its result comes in step {self._numbers[later]}")
        return self._sayings.result(report, "Error" if report.failed else "Result")

    def _returned(self, node: Node, report: Block | None) -> Iterator[Item]:
        output = node.finished.get("output")
        if "output" in node.finished:
            is_injected = bool(node.finished.get("injected"))
            yield item("outcome", title="Result", text=pretty(output), planted=is_injected)
        if report:
            told = self._sayings.result(report, "Told the model")
            is_same = "output" in node.finished and _agree(str(told.get("text", "")), pretty(output))
            if report.failed or not is_same:
                yield told


def _agree(one: str, other: str) -> bool:
    """As text or as JSON, with the arguments spread out or passed as one mapping."""
    first, second = parsed(one), parsed(other)
    return one == other or first == second or (isinstance(second, dict) and [*second.values()] == [first])


def _state(node: Node) -> dict[str, Json]:
    """How a node ended, and its place on the timeline."""
    status, ms = node.finished.get("status", "unfinished"), node.finished.get("durationMs")
    state: dict[str, Json] = {"status": "" if status == "ok" else status}
    if node.start["ts"]:
        holds = [[_moment(wait.event), _moment(wait.ended)] for wait in node.waits if wait.by != "script"]
        state |= {"span": [_moment(node.start), _moment(node.end)], "holds": holds, "ms": _finite(ms)}
    return state


def _moment(event: Envelope | None) -> Json:
    return [event["seq"], _finite(event["ts"]) or 0] if event else None


def _finite(number: Json) -> Json:
    """Python reads NaN from a file, and a browser's JSON has no word for it."""
    return number if isinstance(number, int | float) and math.isfinite(number) else None


def _tokens(attempts: list[Attempt]) -> list[str]:
    plain, written, *cached = (sum(attempt.usage[at] or 0 for attempt in attempts) for at in range(4))
    share = f" ({sum(cached):,} cached)" if any(cached) else ""
    return [f"{plain + sum(cached):,} tokens in{share}, {written:,} out"] if plain or written or share else []
