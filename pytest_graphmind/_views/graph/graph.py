"""`gm.graph`"""

from __future__ import annotations

import os
from collections.abc import Callable, Collection
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

from ..._base.json_values import Json
from ..._cassettes import event_file, store
from ..._engine.state.calls import ToolCall
from ...errors import UsageError
from . import changes, mermaid, outline
from .facts import Describer, View
from .nodes import Node, gather

if TYPE_CHECKING:
    from ..._engine.session import Session


class Graph:
    """What an agent did, as a tree of runs, steps and tools. Two graphs are equal if their texts are."""

    def __init__(self, root: Node, view: View) -> None:
        """Not for users: take `gm.graph`, or `Graph.load(path)`."""
        self._root, self._view = root, view

    @classmethod
    def load(cls, path: str | os.PathLike[str]) -> Graph:
        """The graph of an events file. Given a cassette, it reads the events file beside it."""
        file = Path(path)
        if file.name.removesuffix(".gz").endswith(".json"):
            file = store.companion(file, store.EVENTS)
        return cls(gather(event_file.load(file)), View())

    def hide(
        self, *, arguments: bool | Collection[str] = False, results: bool | Collection[str] = False, text: bool = False
    ) -> Graph:
        """A graph without the tools' arguments, their results or the model's text.

        For `arguments` and `results`, a list of field names hides only those, at any depth.
        """
        view = self._view
        arguments_hidden = _widened(view.arguments, arguments, "arguments")
        results_hidden = _widened(view.results, results, "results")
        return Graph(self._root, View(arguments_hidden, results_hidden, view.text or bool(text), view.rewrite))

    def shape(self) -> Graph:
        """Only what was called, in which order, with which decisions and kinds of error."""
        return self.hide(arguments=True, results=True, text=True)

    def changes_from(self, earlier: Graph) -> list[str]:
        """What differs, one sentence each, such as "step 2 now calls issue_refund with cents=2999, was 1999"."""
        return changes.changes(earlier._entries, self._entries)

    def to_mermaid(self) -> str:
        """The source of a Mermaid flowchart."""
        return mermaid.draw(self._entries)

    @cached_property
    def _entries(self) -> list[outline.GraphEntry]:
        return Describer(self._root, self._view).entries()

    def __repr__(self) -> str:
        # This is what syrupy's plain `snapshot` stores.
        return outline.dumps(self._entries)

    def __eq__(self, other: object) -> bool:
        return repr(self) == repr(other) if isinstance(other, Graph) else NotImplemented

    def __hash__(self) -> int:
        return hash(repr(self))


def rewritten(graph: Graph, rewrite: Callable[[Json, object], Json]) -> Graph:
    return Graph(graph._root, replace(graph._view, rewrite=rewrite))  # noqa: SLF001 (not a method, because Graph's are public)


def graph_of(session: Session) -> Graph:
    events = session.journal.log.snapshot()
    if events and events[0].seq > 1:
        raise UsageError(f"a live harness keeps only its last {len(events)} events, so its graph would be incomplete")
    root = gather(session.stored_events())
    tools: dict[Json, ToolCall] = {call.id: call for call in list(session.journal.calls) if isinstance(call, ToolCall)}
    for node in root.walk():
        if call := tools.get(node.started.get("callId")):
            node.given, node.returned = call.given, call.output
    return Graph(root, View())


def _widened(hidden: bool | frozenset[str], more: object, option: str) -> bool | frozenset[str]:
    if isinstance(more, bool):
        return more or hidden
    names = [more] if isinstance(more, str) else more
    if not isinstance(names, Collection) or not all(isinstance(name, str) for name in names):
        raise UsageError(f"hide({option}=) takes True or the names of fields, not {more!r}")
    return hidden if isinstance(hidden, bool) else hidden | frozenset(names)
