"""Runs: the scope of an abort, of invocations, and of the tool calls that the model has asked for."""

from __future__ import annotations

import os
import threading
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, TypeVar

from ..._cassettes.match import without_cache_marks
from ..._wire.request import Part, Request

_REMEMBERED = 1000
K = TypeVar("K")
V = TypeVar("V")


@dataclass(eq=False)
class Invocation:
    """A chain of model steps over one growing conversation."""

    id: str
    root: Request
    steps: int = 0
    length: int = 0


@dataclass(eq=False)
class ToolUse:
    """A tool call that the model has asked for."""

    id: str
    name: str
    input: Any
    index: int
    invocation: Invocation
    step_id: int
    reply_id: str | None


class Run:
    """Not thread-safe: its owner holds a lock."""

    def __init__(self, name: str | None, outer: Run | None = None) -> None:
        self.name = name
        # The debugger refuses a run id that it has seen before, so this is never a counter.
        self.id = f"run_{os.urandom(6).hex()}"
        self.aborted = threading.Event()
        self.abort_reason = ""
        self.refusals = 0
        self.outer = outer
        self.agent: Any = None
        self.finished = False
        self.on_abort: dict[Callable[[], None], None] = {}
        self.awaited: list[ToolUse] = []
        self.history_length = 0
        self.last_step_id: int | None = None
        self._by_opening: dict[str, Invocation] = {}
        self._by_reply: dict[str, Invocation] = {}
        self._opening: tuple[Part | None, str] = None, ""

    @property
    def title(self) -> str:
        return "the implicit run" if self.name is None else f"run {self.name!r}"

    def within(self, other: Run) -> bool:
        return self is other or (self.outer is not None and self.outer.within(other))

    def chain(self, request: Request, numbers: Iterator[int]) -> Invocation:
        """The invocation that this step continues, or a new one."""
        messages = request.messages or []
        if previous := request.previous_message_id:
            invocation = self._by_reply.get(previous) or Invocation(f"inv_{next(numbers)}", request)
            invocation.length += 1 + len(messages)
        else:
            opening = self._opening_of(messages[0]) if messages else ""
            known = self._by_opening.get(opening)
            # When the server has lost a thread, the SDK sends the same turn again with its history.
            restarts = known and "thread" in request.fields and len(messages) > len(known.root.messages or ())
            if known and (restarts or len(messages) > known.length):
                invocation = known
            else:
                invocation = _remember(self._by_opening, opening, Invocation(f"inv_{next(numbers)}", request))
            invocation.root, invocation.length = request, len(messages)
        invocation.steps += 1
        self.history_length = len(messages)
        self.awaited = [use for use in self.awaited[-_REMEMBERED:] if use.invocation is not invocation]
        return invocation

    def _opening_of(self, first: Part) -> str:
        if self._opening[0] is not first:
            self._opening = first, repr(without_cache_marks(first.value))
        return self._opening[1]

    def note_reply(self, reply_id: str, invocation: Invocation) -> None:
        _remember(self._by_reply, reply_id, invocation)

    def forget_tool_uses(self, step_id: int) -> None:
        self.awaited = [use for use in self.awaited if use.step_id != step_id]

    def find_tool_use(self, name: str, arguments: dict[str, Any], exact: bool) -> ToolUse | None:
        """With `exact`, the arguments must agree, whether spread out or passed as one mapping."""
        named = [use for use in self.awaited if use.name == name]
        for use in named:
            if use.input == arguments or [use.input] == list(arguments.values()):
                return use
        for use in named:
            # The agent may add arguments of its own, such as a context.
            if isinstance(use.input, dict) and use.input and use.input.items() <= arguments.items():
                return use
        return named[0] if named and not exact else None


def _remember(memory: dict[K, V], key: K, value: V) -> V:
    memory.pop(key, None)
    memory[key] = value
    if len(memory) > _REMEMBERED:
        del memory[next(iter(memory))]
    return value
