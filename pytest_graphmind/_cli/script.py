"""The decisions in an event stream, as the `graphmind.on(...)` lines that make them again.

Whatever comes from the file is written with `repr`, so it can only ever be a literal.
"""

from __future__ import annotations

import ast
from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import groupby
from typing import Any

from .._base.event_log import STEP
from .._cassettes.event_file import Envelope
from .._cassettes.files import Unreadable
from .._engine.gates.pause import check_node
from .._wire.anthropic.replies import as_reply, reply
from ..errors import UsageError

_PROCEED, _RETRY = "proceed()", "retry()"


@dataclass(eq=False)
class _Call:
    started: dict[str, Any]
    number: int
    gates: dict[str, list[str]] = field(default_factory=lambda: defaultdict(list))
    attempts: int = 1
    faults: list[str] = field(default_factory=list)
    # The point of an inject whose value only `node.finished` tells, as with GraphMind's own clients.
    awaits_value: str | None = None


def lines(envelopes: list[Envelope]) -> list[str]:
    run = _Run()
    for envelope in envelopes:
        try:
            run.read(envelope)
        except (UsageError, ValueError, SyntaxError, RecursionError) as error:
            raise Unreadable(f"event {envelope['seq']} cannot be scripted: {error}") from None
    if waiting := next((call for call in run.calls if call.awaits_value), None):
        raise Unreadable(f"it does not say what was injected at {waiting.started['nodeId']}; it may be truncated")
    statements = [line for call in run.calls for line in run.statements(call)]
    faults = [
        f"# A fault was planted at {call.started['nodeId']!r}, call {call.number}: {fault!r}. Plant it again."
        for call in run.calls
        for fault in call.faults
    ]
    names = {node.id for node in ast.walk(ast.parse("\n".join(statements))) if isinstance(node, ast.Name)}
    imported = ", ".join(sorted(names & {"reply", "thinking", "tool_use"}))
    imports = [f"from pytest_graphmind import {imported}", ""] if imported else []
    # A live harness keeps only its latest events.
    cut = ["# The file lacks the start of its run, so check each call= number."] * (envelopes[0]["seq"] > 1)
    return imports + cut + faults + (statements or ["# No decision changed this run."])


class _Run:
    def __init__(self) -> None:
        self.calls: list[_Call] = []
        self._of_node: dict[str, list[_Call]] = defaultdict(list)
        self._by_identity: dict[tuple[Any, ...], _Call] = {}
        self._pauses: dict[tuple[str, str], tuple[_Call, str]] = {}
        self._asked_for: dict[str, Any] = {}
        self._siblings: Counter[tuple[str, Any]] = Counter()

    def read(self, envelope: Envelope) -> None:
        kind, run, payload = envelope["type"], envelope["runId"], envelope["payload"]
        if kind == "exec.resumed":
            # With a cause, nobody decided: the pause ended because its run, its caller or its time did.
            if (pause := self._pauses.pop((run, payload["pauseId"]), None)) is None:
                raise ValueError("its pause is not in the file")
            self._decide(*pause, "continue" if payload.get("cause") else payload["action"], payload)
        elif kind in ("node.started", "node.error", "node.finished", "exec.paused"):
            identity = run, payload["nodeId"], payload.get("instanceId"), payload.get("callId")
            if kind == "node.started":
                self._by_identity[identity] = self._by_identity[*identity[:2], None, None] = self._start(payload)
            elif (call := self._by_identity.get(identity)) is None:
                if kind == "exec.paused":
                    raise ValueError("the start of its call is not in the file")
            elif kind == "exec.paused":
                # A finishing order pauses a call too, but takes no turn in a chain of decisions.
                self._pauses[run, payload["pauseId"]] = call, "" if payload.get("by") == "order" else payload["point"]
            else:
                self._note_outcome(call, payload)

    def _start(self, payload: dict[str, Any]) -> _Call:
        if payload.get("serverExecuted"):
            return _Call(payload, 0)
        same_node = self._of_node[payload["nodeId"]]
        same_node.append(call := _Call(payload, len(same_node) + 1))
        self.calls.append(call)
        self._siblings[payload["nodeId"], payload.get("parentCallId")] += 1
        return call

    def _note_outcome(self, call: _Call, payload: dict[str, Any]) -> None:
        output = payload.get("output")
        match payload:
            case {"fault": True, "error": {"name": str(name)}} if call.started["nodeId"] != STEP:
                call.faults.append(name)
            case {"faults": list(faults)}:
                call.faults += map(str, faults)
        match output:
            case {"toolCalls": list(uses)} if call.started["nodeId"] == STEP:
                self._asked_for.update({str(use.get("id")): use.get("input") for use in uses if isinstance(use, dict)})
        if call.awaits_value and "status" in payload:
            call.gates[call.awaits_value].append(_inject(call, output))
            call.awaits_value = None

    def _decide(self, call: _Call, point: str, action: str, payload: dict[str, Any]) -> None:
        if not point:
            return
        if action != "continue":
            check_node(call.started["nodeId"])
        chain = call.gates[point]
        if point == "before":  # Earlier attempts may have passed this gate without a pause.
            chain += [_PROCEED] * (call.attempts - 1 - len(chain))
        if action == "inject" and "output" not in payload:
            call.awaits_value = point
        elif action == "inject":
            chain.append(_inject(call, payload["output"]))
        elif action == "retry" and point != "before":
            chain.append(_RETRY)
            call.attempts += 1
        else:
            chain.append("abort()" if action == "abort" else _PROCEED)

    def statements(self, call: _Call) -> Iterator[str]:
        for point, chain in call.gates.items():
            while chain and chain[-1] == _PROCEED:
                chain.pop()
            steps = []
            for step, group in groupby(chain):
                times = len(list(group))
                steps += [f"retry(times={times})"] if step == _RETRY and times > 1 else [step] * times
            if steps:
                yield f"graphmind.on({call.started['nodeId']!r}, {point!r}, {self._choice(call)}).{'.'.join(steps)}"

    def _choice(self, call: _Call) -> str:
        """Parallel calls of one tool start in any order, so their numbers cannot tell them apart."""
        started, node = call.started, call.started["nodeId"]
        others = [other.started for other in self._of_node[node] if other is not call]
        is_requested = started["instanceId"] in self._asked_for
        if not is_requested or self._siblings[node, started.get("parentCallId")] == 1:
            return f"call={call.number}"
        arguments = started.get("input")
        # Arguments outlast a new recording, which ids do not. But only plain ones are stored as they were.
        is_plain = arguments == self._asked_for[started["instanceId"]] and _is_literal(repr(arguments))
        if is_plain and all(other.get("input") != arguments for other in others):
            return f"where=lambda pause: pause.input == {arguments!r}"
        if all(other["instanceId"] != started["instanceId"] for other in others):
            return f"where=lambda pause: pause.instance_id == {started['instanceId']!r}"
        return f"call={call.number}"


def _inject(call: _Call, value: Any) -> str:
    if not _is_literal(repr(value)):
        raise ValueError("the injected value cannot be written as Python")
    if call.started["nodeId"] != STEP:
        return f"inject({value!r})"
    scripted = as_reply(value)
    # An event leaves out the ids and signatures that the harness makes up.
    blanks = {"tool_use": {"id": None}, "thinking": {"signature": None}}
    blocks = [{**block, **blanks.get(str(block["type"]), {}), **block} for block in scripted.blocks]
    return f"inject({reply(*blocks, stop_reason=scripted.stop_reason)!r})"


def _is_literal(source: str) -> bool:
    try:
        ast.literal_eval("(((" + source + ")))")  # As deep as it will stand in its statement.
    except (ValueError, SyntaxError, MemoryError):
        return False
    return True
