"""What the page shows of a run, as plain data. The events that come in are already scrubbed."""

from __future__ import annotations

import json
import math
from collections import Counter
from collections.abc import Iterator

from ..._base.event_log import Envelope
from ..._base.json_values import Json, JsonObject, as_list, as_object
from ..._wire.dialects import DEFAULT
from ..._wire.wording import Wording
from ...events import _PAYLOADS
from ..graph.nodes import Node, Raised, gather, stages
from .details import brief, error_of, sections

_TOKENS = {
    "inputTokens": "input",
    "outputTokens": "output",
    "cacheReadTokens": "cache read",
    "cacheCreationTokens": "cache written",
}
_TOOL_SOURCES = {"live": "ran", "recorded": "served"}
_KINDS = {"agent": "run", "llm": "step", "asked": "asked"}


def describe(envelopes: list[Envelope]) -> JsonObject:
    """`nodes` is flat, in reading order. `stages` holds indexes into it, here and in each node."""
    root = gather(envelopes)
    nodes: list[JsonObject] = []
    wording = DEFAULT.wording({node.instance_id: node.name for node in root.walk()})

    def arrange(parent: Node, depth: int) -> list[list[list[int]]]:
        steps = 0

        def add(node: Node) -> int:
            nonlocal steps
            steps += node.kind == "llm"
            index = len(nodes)
            nodes.append({**_node(node, steps, wording), "depth": depth})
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
        "sources": dict(Counter(str(source) for step in steps for source in as_list(step.finished.get("sources")))),
    }


def _finite(number: Json) -> Json:
    """Python reads NaN from a file, and a browser's JSON has no word for it."""
    return None if isinstance(number, float) and not math.isfinite(number) else number


def _moment(event: Envelope | None) -> JsonObject | None:
    return {"order": event["seq"], "time": _finite(event["ts"]) or 0} if event else None


def _mark(event: Envelope, kind: str, text: str) -> JsonObject:
    return {"at": _moment(event), "kind": kind, "text": text}


def _tokens(node: Node) -> dict[str, int]:
    usage = as_object(node.finished.get("usage"))
    return {word: count for name, word in _TOKENS.items() if isinstance(count := usage.get(name), int) and count}


def _node(node: Node, step_number: int, wording: Wording) -> JsonObject:
    kind, finished = _KINDS.get(node.kind, "tool"), node.finished
    given = node.started.get("input")
    if kind == "step":
        called = ", ".join(child.name for child in node.children)
        summary = node.reply.get("text") or (called and f"→ {called}")
    else:
        pairs = (f"{name}={json.dumps(value, ensure_ascii=False)}" for name, value in as_object(given).items())
        summary = ", ".join(pairs) if isinstance(given, dict) else given or ""
    holds = list(_holds(node))
    facts = {
        "model": node.request.get("model"),
        "stop reason": node.reply.get("stopReason"),
        "tokens": ", ".join(f"{count:,} {word}" for word, count in _tokens(node).items()),
        "id": node.started.get("instanceId") if kind != "run" else None,
    }
    return {
        "kind": kind,
        "title": f"step {step_number}" if kind == "step" else node.name,
        "summary": brief(summary),
        "status": finished.get("status") or ("" if kind == "asked" else "unfinished"),
        "tags": list(_tags(node, bool(holds))),
        "began": None if kind == "asked" else _moment(node.start),
        "ended": _moment(node.end),
        "ms": _finite(finished.get("durationMs")),
        "marks": list(_marks(node)),
        "holds": holds,
        "facts": [[name, brief(value)] for name, value in facts.items() if value],
        "sections": sections(node, wording),
    }


def _tags(node: Node, is_held: bool) -> Iterator[list[str]]:
    """Each is a style and a word."""
    for source, count in Counter(map(str, as_list(node.finished.get("sources")))).items():
        word = source if node.kind == "llm" else _TOOL_SOURCES.get(source, source)
        yield ["ran" if word == "ran" else source, word if count == 1 else f"{count} \xd7 {word}"]
    if node.started.get("serverExecuted"):
        yield ["ran", "server tool"]
    if node.kind == "asked":
        yield ["ran", "asked for"]
    if is_held:
        yield ["hold", "held"]
    for action in dict.fromkeys(wait.action for wait in node.waits if wait.action != "continue"):
        yield ["decision", action]
    if node.reply.get("incomplete"):
        yield ["fault", "incomplete"]


def _marks(node: Node) -> Iterator[JsonObject]:
    # A model fault has no event of its own: the SDK may have retried before anyone could see it.
    if faults := as_list(node.finished.get("faults")):
        counted = Counter(map(str, faults)).items()
        yield _mark(node.start, "fault", ", ".join(f"{count} \xd7 " * (count > 1) + name for name, count in counted))
    for item in node.incidents:
        if isinstance(item, Raised):
            yield _mark(item.event, "fault" if item.planted else "error", brief(error_of(item).partition("\n")[0]))
        elif item.ended and item.action != "continue":
            yield _mark(item.ended, "decision", f"{item.action} at the {item.point} gate")


def _holds(node: Node) -> Iterator[JsonObject]:
    for wait in node.waits:
        if wait.by != "script":
            text = "waited for its turn to finish" if wait.by == "order" else f"held at the {wait.point} gate"
            yield {"began": _moment(wait.event), "ended": _moment(wait.ended), "text": text}
