"""What a test can demand of a run."""

from __future__ import annotations

import dataclasses
import inspect
import itertools
import json
import math
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from typing import Any

from pydantic import BaseModel
from pydantic.fields import FieldInfo

from ..._base.diff import printable, show
from ..._base.jsonable import jsonable
from ...errors import InvariantError, UsageError
from ..gates.pause import check_node
from ..session import Session
from . import invariants

_LISTED = 12
# An argument may be a client, from which half the program can be reached.
_MAX_DEPTH, _MAX_OBJECTS = 32, 10_000


def no_requests_during_holds(session: Session) -> None:
    __tracebackhide__ = True
    with session.lock:
        events, deeds = session.log.snapshot(), list(session.deeds)
    if problem := next(invariants.requests_during_holds(events, deeds), None):
        raise InvariantError(problem)


def order(session: Session, nodes: Sequence[str]) -> None:
    __tracebackhide__ = True
    if not nodes:
        raise UsageError("assert_order() takes the nodes in their order, such as 'tool:search', 'tool:book'")
    for node in nodes:
        check_node(node, kinds="tool|agent")
    with session.lock:
        calls = list(session.calls)
    remaining = iter(calls)
    for index, node in enumerate(nodes):
        if not any(_is_of(call, node) for call in remaining):
            if any(_is_of(call, node) for call in calls):
                problem = f"{node} did not start {'again ' * (node in nodes[:index])}after {nodes[index - 1]}"
            else:
                problem = f"{node} never started"
            started = _listed([call.node for call in calls]) or "nothing; are the client and the tools wrapped?"
            lines = [problem, f"  expected: {', '.join(nodes)}", f"  started:  {started}"]
            raise InvariantError("\n".join(map(printable, lines)))


def at_most_once(session: Session, node: str) -> None:
    __tracebackhide__ = True
    check_node(node)
    with session.lock:
        calls = [call for call in session.calls if _is_of(call, node)]
        wrapped = sorted(f"tool:{name}" for name in session.tool_names)
    if not calls and node not in ("llm:step", "tool:*", *wrapped):
        known = f"The wrapped tools are {_listed(wrapped)}." if wrapped else "No tool is wrapped."
        raise UsageError(printable(f"{node} is not a wrapped tool, so its effects cannot be seen. {known}"))
    alike = defaultdict(list)
    for call in calls:
        alike[call.node, _fingerprint(call)].append(call)
    for group in alike.values():
        if (times := sum(map(_effects, group))) > 1:
            first = group[0]
            arguments = show(session.scrubber.value(_arguments(first), True), 200)
            lines = [f"{printable(first.node)} had its effect {times} times with the same arguments: {arguments}"]
            raise InvariantError("\n".join(lines + [f"  {_attempts(call)}" for call in group[:_LISTED]]))


def usage(session: Session, max_input_tokens: int | None, max_output_tokens: int | None) -> None:
    __tracebackhide__ = True
    given = {"input": max_input_tokens, "output": max_output_tokens}
    limits = {kind: limit for kind, limit in given.items() if limit is not None}
    if not limits:
        raise UsageError("assert_usage() takes max_input_tokens=, max_output_tokens= or both")
    with session.lock:
        used, steps = dict(session.usage), session.call_numbers["llm"]
    problems = []
    for kind, limit in limits.items():
        if isinstance(limit, bool) or not isinstance(limit, int | float) or not limit >= 0:
            raise UsageError(f"max_{kind}_tokens= is a number of tokens, not {limit!r}")
        if (count := used[f"{kind}_tokens"]) > limit:
            problems.append(f"{count} {kind} tokens, over the limit of {limit}")
    if problems:
        raise InvariantError(f"{steps} model call{'s' * (steps != 1)} used {', and '.join(problems)}")


def _is_of(call: Any, node: str) -> bool:
    return node in (call.node, f"{call.kind}:*")


def _listed(names: list[str]) -> str:
    more = len(names) - 3 * _LISTED
    return ", ".join(names[: 3 * _LISTED]) + (f" and {more} more" if more > 0 else "")


def _arguments(call: Any) -> Any:
    return call.arguments if hasattr(call, "arguments") else call.input


def _fingerprint(call: Any) -> Hashable:
    """Equal for the same arguments. It holds what is inside objects, so it is never shown or stored."""
    if not hasattr(call, "function"):
        return _canonical(_arguments(call))
    omitted = {name: value for name, value in _defaults_of(call.function).items() if name not in call._arguments}
    # Arguments too large to read have a text as their JSON form.
    snapshot = jsonable(omitted) | call.arguments if isinstance(call.arguments, dict) else call.arguments
    return _canonical(snapshot), tuple(_left_out(omitted | call._arguments, (), itertools.count()))


def _defaults_of(function: Callable[..., Any]) -> dict[str, Any]:
    try:
        parameters = inspect.signature(function).parameters.values()
    except (TypeError, ValueError):
        return {}
    found = {item.name: item.default for item in parameters if item.default is not item.empty}
    return {name: value.default if isinstance(value, FieldInfo) else value for name, value in found.items()}


def _canonical(snapshot: Any) -> str:
    """Charging 20 and charging 20.0 are the same effect."""
    plain = json.loads(
        json.dumps(snapshot), parse_float=lambda text: int(number) if (number := float(text)).is_integer() else number
    )
    return json.dumps(plain, sort_keys=True)


def _left_out(value: Any, parents: tuple[int, ...], visited: Iterator[int]) -> Iterator[str]:
    """What the JSON form does not tell apart: numbers that JSON lacks, and objects with no repr of their own."""
    if isinstance(value, float) and not math.isfinite(value):
        yield repr(float(value))
    if value is None or isinstance(value, str | int | float) or id(value) in parents:
        return
    if len(parents) >= _MAX_DEPTH or next(visited) >= _MAX_OBJECTS:
        return
    parents = (*parents, id(value))
    if isinstance(value, set | frozenset):
        yield from sorted(text for item in list(value) for text in _left_out(item, parents, visited))
        return
    try:
        parts, is_opaque = _parts(value)
    except Exception:
        return  # It is as unreadable in the JSON form.
    if is_opaque:
        yield _canonical(jsonable(parts))
    for part in parts:
        yield from _left_out(part, parents, visited)


def _parts(value: Any) -> tuple[list[Any], bool]:
    """What a value holds, and whether its JSON form hides that."""
    if isinstance(value, Mapping | BaseModel):
        return [part for item in sorted(dict(value).items(), key=lambda item: str(item[0])) for part in item], False
    if isinstance(value, list | tuple):
        return list(value), False
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        return [getattr(value, field.name) for field in dataclasses.fields(value)], False
    if inspect.getattr_static(type(value), "__repr__") is object.__repr__:
        return [object.__getstate__(value)], True  # Its attributes and its slots.
    return [], False


def _effects(call: Any) -> int:
    # A server tool has no attempts of its own: it ran once, before we heard of it.
    return sum(source != "fault" for source in call.sources) if call.gated else 1


def _attempts(call: Any) -> str:
    words = {"live": "ran", "recorded": "was served from the cassette", "fault": "failed as planted"}
    did = [words.get(source, "was scripted") for source in call.sources] if call.gated else ["ran on the server"]
    return f"{call} {', then '.join(did) or 'did not run'}"
