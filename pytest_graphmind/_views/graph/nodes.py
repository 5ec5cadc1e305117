"""Gathers events into nodes, and puts the nodes in order of cause."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

from ..._base.event_log import Envelope, RawEvent
from ..._base.json_values import Json, JsonObject, as_list, as_object, objects_in
from ..._cassettes import files
from ..._cassettes.event_file import left_out
from ..._wire.dialects import dialect_of_event
from ..._wire.meaning import ToolReport

# Every reader recurses, so a tree from a file must not be deeper than this.
_MAX_DEPTH = 50

Chain = list["Node"]


class Raised(NamedTuple):
    event: Envelope
    name: str
    message: str
    planted: bool


@dataclass
class Wait:
    """A pause at a gate, and what was decided there."""

    event: Envelope
    point: str
    by: Json
    ended: Envelope | None = None
    action: str = "continue"


@dataclass(eq=False)
class Node:
    """A run, a step or a tool call. The root has no event; a tool that was only asked for has its step's."""

    kind: str
    name: str
    start: Envelope
    started: JsonObject
    depth: int = 0
    end: Envelope | None = None
    incidents: list[Raised | Wait] = field(default_factory=list)
    children: list[Node] = field(default_factory=list)
    # Of a tool that was only asked for: what the agent sent back.
    reported: ToolReport | None = None
    # Of a tool in this process: its arguments and its result as Python objects.
    given: object = None
    returned: object = None
    # Of the root: the pauses and resumes whose beginnings are not among the events.
    strays: list[Envelope] = field(default_factory=list)

    @property
    def finished(self) -> JsonObject:
        return self.end["payload"] if self.end else {}

    @property
    def reply(self) -> JsonObject:
        return as_object(self.finished.get("output")) if self.kind == "llm" else {}

    @property
    def request(self) -> JsonObject:
        return as_object(self.started.get("input")) if self.kind == "llm" else {}

    @property
    def tool_calls(self) -> list[JsonObject]:
        return objects_in(self.reply.get("toolCalls"))

    @property
    def waits(self) -> list[Wait]:
        return [item for item in self.incidents if isinstance(item, Wait)]

    @property
    def node_id(self) -> str:
        return str(self.started.get("nodeId"))

    @property
    def instance_id(self) -> str:
        return str(self.started.get("instanceId"))

    @property
    def opens_conversation(self) -> bool:
        alone = not left_out(self.request) and len(as_list(self.request.get("messages"))) == 1
        return alone and self.instance_id.endswith(":s0")

    def walk(self) -> Iterator[Node]:
        for child in self.children:
            yield child
            yield from child.walk()


def reported_result(report: ToolReport) -> Json:
    """Agents mostly write JSON there."""
    try:
        return files.parse_json(report.text)
    except files.Unreadable:
        return report.text or report.content


def gather(envelopes: Iterable[Envelope]) -> Node:
    """The root, whose children are the runs and the calls made outside any."""
    root = Node("root", "", RawEvent(0, 0, "", "", {}).to_wire(), {})
    known: dict[tuple[Json, ...], Node] = {}
    waits: dict[tuple[str, Json], Wait] = {}
    for event in envelopes:
        kind, payload, run = event["type"], event["payload"], event["runId"]
        if kind == "node.started":
            # Other clients of the protocol have no call ids, and name a parent by its node alone.
            parent = known.get(("call", str(payload.get("parentCallId"))))
            parent = parent or known.get((run, str(payload.get("parentId"))), root)
            parent = parent if parent.depth < _MAX_DEPTH else root
            node = Node(str(payload["kind"]), str(payload["name"]), event, payload, parent.depth + 1)
            parent.children.append(node)
            known[_identity(event)] = known[run, payload["nodeId"]] = node
        elif kind == "exec.resumed" and (wait := waits.pop((run, payload["pauseId"]), None)):
            # With a cause, nobody decided: the pause ended because its run, its caller or its time did.
            wait.ended, wait.action = event, "continue" if payload.get("cause") else str(payload["action"])
        elif kind in ("node.finished", "node.error", "exec.paused") and (found := known.get(_identity(event))):
            if kind == "node.finished":
                found.end = event
            elif kind == "node.error":
                name, message = (str(as_object(payload["error"])[part]) for part in ("name", "message"))
                found.incidents.append(Raised(event, name, message, bool(payload.get("fault"))))
            else:
                wait = waits[run, payload["pauseId"]] = Wait(event, str(payload["point"]), payload.get("by"))
                found.incidents.append(wait)
        elif kind in ("exec.paused", "exec.resumed"):
            root.strays.append(event)
    steps = [node for node in root.walk() if node.kind == "llm"]
    turns = (map(dialect_of_event(step.request).turn, as_list(step.request.get("messages"))) for step in steps)
    results = {report.id: report for of_step in turns for turn in of_step for report in turn.reports}
    for step in steps:
        _settle_tools(step, results)
    return root


def _identity(event: Envelope) -> tuple[Json, ...]:
    payload = event["payload"]
    if payload.get("callId") is not None:
        return "call", str(payload["callId"])
    return event["runId"], payload["nodeId"], *filter(None, [payload.get("instanceId")])


def _settle_tools(step: Node, results: dict[str, ToolReport]) -> None:
    """Puts a step's tools in the model's order, and adds those that it asked for but that nobody saw run."""
    asked = {str(call.get("id")): call for call in step.tool_calls}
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
    return node.end is not None and node.end["seq"] < fork.start["seq"]


def _number(node: Node, name: str, default: int = 0) -> int:
    value = node.started.get(name)
    return value if isinstance(value, int) else default
