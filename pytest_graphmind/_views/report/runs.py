"""What the page shows of a run, as plain data. The events that come in are already scrubbed."""

from __future__ import annotations

import json
import math
from collections import Counter
from collections.abc import Iterator
from typing import Any

from ..._cassettes.event_file import Envelope
from ...events import _PAYLOADS
from ..graph.nodes import Node, gather, listed, mapping, stages
from .details import brief, error_of, sections

_TOKENS = {
    "inputTokens": "input",
    "outputTokens": "output",
    "cacheReadTokens": "cache read",
    "cacheCreationTokens": "cache written",
}
_TOOL_SOURCES = {"live": "ran", "recorded": "served"}
_KINDS = {"agent": "run", "llm": "step", "asked": "asked"}


def describe(envelopes: list[Envelope]) -> dict[str, Any]:
    """`nodes` is flat, in reading order. `stages` holds indexes into it, here and in each node."""
    root = gather(envelopes)
    nodes: list[dict[str, Any]] = []
    tool_names = {node.instance_id: node.name for node in root.walk()}

    def arrange(parent: Node, depth: int) -> list[list[list[int]]]:
        steps = 0

        def add(node: Node) -> int:
            nonlocal steps
            steps += node.kind == "llm"
            index = len(nodes)
            nodes.append({**_node(node, steps, tool_names), "depth": depth})
            nodes[index]["stages"] = arrange(node, depth + 1)
            return index

        return [[[add(node) for node in chain] for chain in stage] for stage in stages(parent)]

    steps = [node for node in root.walk() if node.kind == "llm"]
    tokens = sum((Counter(_tokens(step)) for step in steps), Counter[str]())
    custom = [event for event in envelopes if event["type"] not in _PAYLOADS]
    return {
        "stages": arrange(root, 0),
        "nodes": nodes,
        "marks": [_mark(event, "custom", f"{event['type']} {brief(event['payload'])}") for event in custom],
        "tokens": dict(tokens),
        "sources": dict(Counter(str(source) for step in steps for source in listed(step.finished.get("sources")))),
    }


def _finite(number: Any) -> Any:
    """Python reads NaN from a file, and a browser's JSON has no word for it."""
    return None if isinstance(number, float) and not math.isfinite(number) else number


def _moment(event: Envelope | None) -> dict[str, Any] | None:
    return {"order": event["seq"], "time": _finite(event["ts"]) or 0} if event else None


def _mark(event: Envelope, kind: str, text: str) -> dict[str, Any]:
    return {"at": _moment(event), "kind": kind, "text": text}


def _tokens(node: Node) -> dict[str, int]:
    usage = mapping(node.finished.get("usage"))
    return {word: usage[name] for name, word in _TOKENS.items() if usage.get(name)}


def _node(node: Node, step_number: int, tool_names: dict[str, str]) -> dict[str, Any]:
    kind, finished = _KINDS.get(node.kind, "tool"), node.finished
    given = node.started.get("input")
    if kind == "step":
        called = ", ".join(child.name for child in node.children)
        summary = node.reply.get("text") or (called and f"→ {called}")
    else:
        pairs = (f"{name}={json.dumps(value, ensure_ascii=False)}" for name, value in mapping(given).items())
        summary = ", ".join(pairs) if isinstance(given, dict) else given or ""
    marks, holds = list(_marks(node)), list(_holds(node))
    facts = {
        "model": mapping(given).get("model") if kind == "step" else None,
        "stop reason": node.reply.get("stopReason"),
        "tokens": ", ".join(f"{count:,} {word}" for word, count in _tokens(node).items()),
        "id": node.started.get("instanceId") if kind != "run" else None,
    }
    return {
        "kind": kind,
        "title": f"step {step_number}" if kind == "step" else node.name,
        "summary": brief(summary),
        "status": finished.get("status") or ("" if kind == "asked" else "unfinished"),
        "tags": list(_tags(node, marks, holds)),
        "began": None if kind == "asked" else _moment(node.start),
        "ended": _moment(node.end),
        "ms": _finite(finished.get("durationMs")),
        "marks": marks,
        "holds": holds,
        "facts": [[name, brief(value)] for name, value in facts.items() if value],
        "sections": sections(node, tool_names),
    }


def _tags(node: Node, marks: list[dict[str, Any]], holds: list[dict[str, Any]]) -> Iterator[list[str]]:
    """Each is a style and a word."""
    for source, count in Counter(map(str, listed(node.finished.get("sources")))).items():
        word = source if node.kind == "llm" else _TOOL_SOURCES.get(source, source)
        yield ["ran" if word == "ran" else source, word if count == 1 else f"{count} \xd7 {word}"]
    if node.started.get("serverExecuted"):
        yield ["ran", "server tool"]
    if node.kind == "asked":
        yield ["ran", "asked for"]
    if holds:
        yield ["hold", "held"]
    for action in dict.fromkeys(mark["text"].partition(" ")[0] for mark in marks if mark["kind"] == "decision"):
        yield ["decision", action]
    if node.reply.get("incomplete"):
        yield ["fault", "incomplete"]


def _marks(node: Node) -> Iterator[dict[str, Any]]:
    # A model fault has no event of its own: the SDK may have retried before anyone could see it.
    if faults := listed(node.finished.get("faults")):
        counted = Counter(map(str, faults)).items()
        yield _mark(node.start, "fault", ", ".join(f"{count} \xd7 " * (count > 1) + name for name, count in counted))
    began = {event["payload"]["pauseId"]: event["payload"] for event, _ in node.pauses()}
    for event in node.incidents:
        payload = event["payload"]
        if event["type"] == "node.error":
            yield _mark(
                event, "fault" if payload.get("fault") else "error", brief(error_of(payload).partition("\n")[0])
            )
        elif event["type"] == "exec.resumed" and payload["action"] != "continue" and not payload.get("cause"):
            yield _mark(event, "decision", f"{payload['action']} at the {began[payload['pauseId']]['point']} gate")


def _holds(node: Node) -> Iterator[dict[str, Any]]:
    for began, ended in node.pauses():
        by, point = began["payload"].get("by"), began["payload"]["point"]
        if by != "script":
            text = "waited for its turn to finish" if by == "order" else f"held at the {point} gate"
            yield {"began": _moment(began), "ended": _moment(ended), "text": text}
