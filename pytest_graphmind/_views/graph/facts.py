"""Chooses what a graph says of each node: whatever the agent did, and nothing that varies by itself."""

from __future__ import annotations

import re
from collections.abc import Callable, Container, Iterator
from dataclasses import dataclass, replace

from ... import errors
from ..._base.json_values import Json, as_list, as_object
from ..._base.jsonable import ADDRESS, HIDDEN
from ..._wire.dialects import VOCABULARIES
from .nodes import Node, Raised, reported_result, stages
from .outline import GraphEntry, clipped

_KINDS = {"agent": "run", "llm": "step", "tool": "tool", "asked": "asks for"}
_USUAL_STOPS = [None, *(stop for words in VOCABULARIES for stop in words.usual_stops)]
_ID = re.compile("|".join([*(words.tool_call_id for words in VOCABULARIES), "run_[A-Za-z0-9_]+"]))
_SERVER_NOISE = re.compile("|".join(words.server_noise for words in VOCABULARIES))


@dataclass(frozen=True)
class View:
    """What to leave out. `arguments` and `results` are True for all, or the names of fields."""

    arguments: bool | frozenset[str] = frozenset()
    results: bool | frozenset[str] = frozenset()
    text: bool = False
    # Rewrites a tool's arguments or its result, for syrupy's filters and matchers. It also gets the original.
    rewrite: Callable[[Json, object], Json] = lambda value, original: value


class Describer:
    def __init__(self, root: Node, view: View) -> None:
        self._root, self._view = root, view
        self._ids = {node.instance_id for node in root.walk()}

    def entries(self) -> list[GraphEntry]:
        return self._children(self._root)

    def _children(self, parent: Node) -> list[GraphEntry]:
        # A served tool has calls inside it only while recording.
        if parent.started.get("served"):
            return []
        entries = []
        for number, stage in enumerate(stages(parent)):
            chains = [[self._entry(node) for node in chain] for chain in stage]
            if parent.kind != "llm" and len(chains) > 1:
                chains.sort(key=lambda chain: [line for entry in chain for line in entry.lines()])
            entries += [replace(entry, stage=number, chain=at) for at, chain in enumerate(chains) for entry in chain]
        for number, step in enumerate((entry for entry in entries if entry.kind == "step"), 1):
            step.name = str(number)
            step.opens_conversation &= number > 1
        return entries

    def _entry(self, node: Node) -> GraphEntry:
        kind = "server tool" if node.started.get("serverExecuted") else _KINDS.get(node.kind, "node")
        entry = GraphEntry(
            kind, node.name, None, list(self._facts(node)), self._children(node), node.opens_conversation
        )
        if kind not in ("run", "step") and self._view.arguments is not True:
            given = node.started.get("input")
            named = given if isinstance(given, dict) else {} if given is None else {"input": given}
            arguments = as_object(self._view.rewrite(self._steady(named, self._view.arguments or ()), node.given))
            entry.arguments = {name: clipped(value) for name, value in arguments.items()}
        return entry

    def _facts(self, node: Node) -> Iterator[tuple[str, Json]]:
        view, finished, status = self._view, node.finished, node.finished.get("status")
        for fault in as_list(finished.get("faults")):
            yield "fault", fault
        yield from self._incidents(node)
        if node.kind == "llm":
            if node.reply.get("text") and not view.text:
                yield "says", clipped(self._steady(node.reply["text"]))
            if node.reply.get("stopReason") not in _USUAL_STOPS:
                yield "stops", node.reply["stopReason"]
            if node.reply.get("incomplete") and status == "ok":
                yield "status", "not read to its end"
        elif node.kind != "agent":
            sources = as_list(finished.get("sources"))
            effects = sum(source != "fault" for source in sources)
            if effects > 1 or effects < len(sources):
                yield "effects", effects
            if view.results is not True and "output" in finished:
                output = _without_noise(finished["output"]) if finished.get("serverExecuted") else finished["output"]
                yield "returns", clipped(view.rewrite(self._steady(output, view.results or ()), node.returned))
            if view.results is not True and node.reported:
                told = self._steady(reported_result(node.reported), view.results or ())
                yield "reports error" if node.reported.is_error else "reports", clipped(view.rewrite(told, told))
        if status == "aborted" or (status == "error" and not node.incidents):
            yield "status", status
        elif status is None and node.kind not in ("agent", "asked"):
            waits = [wait.point for wait in node.waits if not wait.ended]
            yield "status", f"held at {waits[-1]}" if waits else "running"

    def _incidents(self, node: Node) -> Iterator[tuple[str, Json]]:
        for item in node.incidents:
            if isinstance(item, Raised):
                name, message = item.name, ADDRESS.sub("", item.message)
                # Our own messages name files, and the SDK's hold request ids.
                in_full = node.kind == "tool" and message and self._view.results is not True
                text = f"{name}: {self._steady(message)}" if in_full and name not in errors.__all__ else name
                yield "raises as planted" if item.planted else "raises", clipped(text)
            elif item.action != "continue":
                yield "decision", f"{item.action} at {item.point}"

    def _steady(self, value: Json, hidden: Container[str] = ()) -> Json:
        """Without the hidden fields, and without the ids of this recording, which an agent may hand to a tool."""
        if isinstance(value, str):
            return _ID.sub(lambda found: "<id>" if found[0] in self._ids else found[0], value)
        if isinstance(value, list):
            return [self._steady(item, hidden) for item in value]
        if isinstance(value, dict):
            return {key: HIDDEN if key in hidden else self._steady(item, hidden) for key, item in value.items()}
        return value


def _without_noise(value: Json) -> Json:
    if isinstance(value, list):
        return [_without_noise(item) for item in value]
    if not isinstance(value, dict):
        return value
    kept = {key: item for key, item in value.items() if item is not None and not _SERVER_NOISE.fullmatch(key)}
    return {key: _without_noise(item) for key, item in kept.items()}
