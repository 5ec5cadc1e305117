"""The decisions in an event stream, as the `graphmind.on(...)` lines that make them again.

Whatever comes from the file is written with `repr`, so it can only ever be a literal.
"""

from __future__ import annotations

import ast
from collections import defaultdict
from collections.abc import Iterator
from itertools import groupby

from .._base.event_log import STEP, Envelope
from .._base.json_values import Json, as_list
from .._cassettes.files import Unreadable
from .._engine.gates.pause import check_node
from .._wire.anthropic.replies import reply_of_event
from ..errors import UsageError
from .graph.nodes import Node, Raised, gather

_PROCEED, _RETRY = "proceed()", "retry()"


def lines(envelopes: list[Envelope]) -> list[str]:
    root = gather(envelopes)
    for event in root.strays:
        missing = "its pause" if event["type"] == "exec.resumed" else "the start of its call"
        raise Unreadable(f"event {event['seq']} cannot be scripted: {missing} is not in the file")
    nodes = sorted(root.walk(), key=lambda node: node.start["seq"])
    asked_for = {str(use.get("id")): use.get("input") for node in nodes for use in node.tool_calls}
    calls = [node for node in nodes if node.kind != "asked" and not node.started.get("serverExecuted")]
    of_node: dict[str, list[Node]] = defaultdict(list)
    numbers = {}
    for call in calls:
        of_node[call.node_id].append(call)
        numbers[call] = len(of_node[call.node_id])
    statements = [
        f"graphmind.on({call.node_id!r}, {point!r}, "
        f"{_condition(call, of_node[call.node_id], asked_for) or f'call={numbers[call]}'}).{steps}"
        for call in calls
        for point, chain in _decisions(call).items()
        if (steps := ".".join(_shortened(chain)))
    ]
    faults = [
        f"# A fault was planted at {call.node_id!r}, call {numbers[call]}: {fault!r}. Plant it again."
        for call in calls
        for fault in _faults(call)
    ]
    called = (node.func for node in ast.walk(ast.parse("\n".join(statements))) if isinstance(node, ast.Call))
    imported = ", ".join(sorted({function.id for function in called if isinstance(function, ast.Name)}))
    imports = [f"from pytest_graphmind import {imported}", ""] if imported else []
    # A live harness keeps only its latest events.
    cut = ["# The file lacks the start of its run, so check each call= number."] * (envelopes[0]["seq"] > 1)
    return imports + cut + faults + (statements or ["# No decision changed this run."])


def _faults(call: Node) -> list[str]:
    raised = [item.name for item in call.incidents if isinstance(item, Raised) and item.planted]
    return (raised if call.node_id != STEP else []) + [*map(str, as_list(call.finished.get("faults")))]


def _decisions(call: Node) -> dict[str, list[str]]:
    """The chain of decisions at each of its gates."""
    gates: dict[str, list[str]] = defaultdict(list)
    retries = 0
    for wait in call.waits:
        # A finishing order pauses a call too, but takes no turn in a chain of decisions.
        if wait.ended is None or wait.by == "order":
            continue
        chain = gates[wait.point]
        if wait.point == "before":  # Earlier attempts may have passed this gate without a pause.
            chain += [_PROCEED] * (retries - len(chain))
        try:
            chain.append(_decision(call, wait.action, wait.point, wait.ended))
        except (UsageError, ValueError, SyntaxError, RecursionError) as error:
            raise Unreadable(f"event {wait.ended['seq']} cannot be scripted: {error}") from None
        retries += chain[-1] == _RETRY
    return gates


def _decision(call: Node, action: str, point: str, resumed: Envelope) -> str:
    if action != "continue":
        check_node(call.node_id)
    if action != "inject":
        return "abort()" if action == "abort" else _RETRY if action == "retry" and point != "before" else _PROCEED
    # With GraphMind's own clients, only `node.finished` tells the value.
    telling = resumed if "output" in resumed["payload"] else call.end
    if telling is None:
        raise Unreadable(f"it does not say what was injected at {call.node_id}; it may be truncated")
    value = telling["payload"].get("output")
    if not _is_literal(repr(value)):
        raise ValueError("the injected value cannot be written as Python")
    return f"inject({reply_of_event(value) if call.node_id == STEP else value!r})"


def _shortened(chain: list[str]) -> Iterator[str]:
    while chain and chain[-1] == _PROCEED:
        chain.pop()
    for step, group in groupby(chain):
        times = len(list(group))
        yield from [f"retry(times={times})"] if step == _RETRY and times > 1 else [step] * times


def _condition(call: Node, same_node: list[Node], asked_for: dict[str, Json]) -> str | None:
    """Parallel calls of one tool start in any order, so their numbers cannot tell them apart."""
    others = [other for other in same_node if other is not call]
    parent, arguments = call.started.get("parentCallId"), call.started.get("input")
    if call.instance_id not in asked_for or all(other.started.get("parentCallId") != parent for other in others):
        return None
    # Arguments outlast a new recording, which ids do not. But only plain ones are stored as they were.
    is_plain = arguments == asked_for[call.instance_id] and _is_literal(repr(arguments))
    if is_plain and all(other.started.get("input") != arguments for other in others):
        return f"where=lambda pause: pause.input == {arguments!r}"
    if all(other.instance_id != call.instance_id for other in others):
        return f"where=lambda pause: pause.instance_id == {call.instance_id!r}"
    return None


def _is_literal(source: str) -> bool:
    try:
        ast.literal_eval("(((" + source + ")))")  # As deep as it will stand in its statement.
    except (ValueError, SyntaxError, MemoryError):
        return False
    return True
