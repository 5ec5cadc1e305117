"""Gathers events into nodes, and puts the nodes in order of cause."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any

from ..._cassettes import files
from ..._cassettes.event_file import Envelope
from ..._wire.anthropic.messages import blocks_of, text_of

# Every reader recurses, so a tree from a file must not be deeper than this.
_MAX_DEPTH = 50

Chain = list["Node"]


@dataclass(eq=False)
class Node:
    """A run, a step or a tool call. The root has no event; a tool that was only asked for has its step's."""

    kind: str
    name: str
    start: Envelope
    started: dict[str, Any]
    depth: int = 0
    end: Envelope | None = None
    # Its errors, pauses and resumes, in order.
    incidents: list[Envelope] = field(default_factory=list)
    children: list[Node] = field(default_factory=list)
    # Of a tool that was only asked for: the `tool_result` block that the agent sent back.
    reported: dict[str, Any] | None = None

    @property
    def finished(self) -> dict[str, Any]:
        return self.end["payload"] if self.end else {}

    @property
    def reply(self) -> dict[str, Any]:
        return mapping(self.finished.get("output")) if self.kind == "llm" else {}

    @property
    def instance_id(self) -> str:
        return str(self.started.get("instanceId"))

    @property
    def opens_conversation(self) -> bool:
        request = mapping(self.started.get("input"))
        alone = not request.get("messagesBefore") and len(listed(request.get("messages"))) == 1
        return self.kind == "llm" and self.instance_id.endswith(":s0") and alone

    def walk(self) -> Iterator[Node]:
        for child in self.children:
            yield child
            yield from child.walk()

    def pauses(self) -> list[tuple[Envelope, Envelope | None]]:
        """Each pause, with the event that ended it."""
        ends = {event["payload"]["pauseId"]: event for event in self.incidents if event["type"] == "exec.resumed"}
        began = [event for event in self.incidents if event["type"] == "exec.paused"]
        return [(event, ends.get(event["payload"]["pauseId"])) for event in began]


def mapping(value: Any) -> dict[str, Any]:
    """Events may come from a file, and the protocol leaves most fields open."""
    return value if isinstance(value, dict) else {}


def listed(value: Any) -> list[Any]:
    return value if isinstance(value, list) else []


def reported_result(block: dict[str, Any]) -> Any:
    """What a `tool_result` block says. Agents mostly write JSON there."""
    text = text_of(block)
    try:
        return files.parse_json(text)
    except files.Unreadable:
        return text or block.get("content")


def gather(envelopes: Iterable[Envelope]) -> Node:
    """The root, whose children are the runs and the calls made outside any."""
    root = Node("root", "", {}, {})
    known: dict[tuple[str, ...], Node] = {}
    for event in envelopes:
        kind, payload, run = event["type"], event["payload"], event["runId"]
        if kind == "node.started":
            # Other clients of the protocol have no call ids, and name a parent by its node alone.
            parent = known.get(("call", str(payload.get("parentCallId"))))
            parent = parent or known.get((run, str(payload.get("parentId"))), root)
            parent = parent if parent.depth < _MAX_DEPTH else root
            node = Node(payload["kind"], payload["name"], event, payload, parent.depth + 1)
            parent.children.append(node)
            known[_identity(event)] = known[run, payload["nodeId"]] = node
        elif kind in ("node.finished", "node.error", "exec.paused"):
            found = known.get(_identity(event))
            if found and kind == "node.finished":
                found.end = event
            elif found:
                found.incidents.append(event)
                known["pause", run, str(payload.get("pauseId"))] = found
        elif kind == "exec.resumed" and (found := known.get(("pause", run, payload["pauseId"]))):
            found.incidents.append(event)
    steps = [node for node in root.walk() if node.kind == "llm"]
    results = {
        str(block.get("tool_use_id")): block
        for step in steps
        for message in listed(mapping(step.started.get("input")).get("messages"))
        for block in blocks_of(message)
        if block.get("type") == "tool_result"
    }
    for step in steps:
        _settle_tools(step, results)
    return root


def _identity(event: Envelope) -> tuple[str, ...]:
    payload = event["payload"]
    if payload.get("callId") is not None:
        return "call", str(payload["callId"])
    return event["runId"], payload["nodeId"], *filter(None, [payload.get("instanceId")])


def _settle_tools(step: Node, results: dict[str, dict[str, Any]]) -> None:
    """Puts a step's tools in the model's order, and adds those that it asked for but that nobody saw run."""
    asked = {str(call.get("id")): call for call in map(mapping, listed(step.reply.get("toolCalls")))}
    seen = {child.instance_id for child in step.children}
    for use_id, call in asked.items():
        if use_id not in seen:
            started = {"instanceId": use_id, "input": call.get("inputText", call.get("input"))}
            step.children.append(Node("asked", str(call.get("name")), step.end or step.start, started))
            step.children[-1].reported = results.get(use_id)
    places = {use_id: place for place, use_id in enumerate(asked)}
    # Server tools have no place among these. They ran first, while the model wrote.
    step.children.sort(key=lambda child: (places.get(child.instance_id, -1), _number(child, "toolUseIndex")))


def stages(parent: Node) -> list[list[Chain]]:
    """The children as stages that follow each other. The chains of one stage have no order among themselves.

    A step's tools are one stage. Elsewhere, the calls of one lane (a thread, a task or a pool's job) or of one
    conversation are a chain. The parent's own lane gives the stages, and the others go where they left it.
    """
    if parent.kind == "llm":
        return [[[child] for child in parent.children]] if parent.children else []
    chains: dict[int, Chain] = defaultdict(list)
    conversations: dict[str, int] = {}
    for child in parent.children:
        lane = _number(child, "lane")
        if child.kind == "llm":
            lane = conversations.setdefault(child.instance_id.rpartition(":")[0], lane)
        chains[lane].append(child)
    spine = chains.pop(_main_lane(parent, chains), [])
    forks = defaultdict(list)
    for chain in chains.values():
        forks[sum(_precedes(node, chain[0]) for node in spine)].append(chain)
    result = [forks[0]]
    for place, node in enumerate(spine, 1):
        result += [[[node]], forks[place]]
    return [stage for stage in result if stage]


def _main_lane(parent: Node, chains: dict[int, Chain]) -> int:
    """Where the parent's lane made no call itself, a single lane that was forked before all others stands in."""
    own = _number(parent, "lane")
    forked = {lane: _number(chain[0], "forkedAfter", -1) for lane, chain in chains.items()}
    earliest = min((after for after in forked.values() if after >= 0), default=None)
    first = [lane for lane, after in forked.items() if after == earliest]
    return first[0] if own not in chains and len(first) == 1 else own


def _precedes(node: Node, fork: Node) -> bool:
    if (after := _number(fork, "forkedAfter", -1)) >= 0:
        return _number(node, "callId") <= after
    # A plain thread is told nothing of where it was started.
    return node.end is not None and int(node.end["seq"]) < int(fork.start["seq"])


def _number(node: Node, name: str, default: int = 0) -> int:
    value = node.started.get(name)
    return value if isinstance(value, int) else default
