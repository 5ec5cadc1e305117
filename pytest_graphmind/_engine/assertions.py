"""What a test can demand of a run."""

from __future__ import annotations

import contextlib
import re
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Generic, TypeVar

from .._base.diff import count, printable, show
from .._base.json_values import JsonObject, as_object
from .._base.jsonable import jsonable, unsealed
from .._cassettes.arguments import fingerprint, with_defaults
from .._cassettes.match import digest
from .._wire.dialects import dialect_of
from ..errors import InvariantError, UsageError
from .checks.unseen_tools import carried_out, unseen_tools
from .gates.pause import check_node
from .gates.table import Gates
from .session import Session
from .state.calls import Call, ToolCall
from .state.journal import Journal

E = TypeVar("E", bound=BaseException)
_LISTED = 12


@dataclass
class Raised(Generic[E]):
    """`value` is the error, once the block has ended."""

    value: E = None  # type: ignore[assignment]


@contextlib.contextmanager
def raises(journal: Journal, expected: type[E] | tuple[type[E], ...], match: str | None) -> Iterator[Raised[E]]:
    __tracebackhide__ = True
    raised, earlier, found = Raised[E](), journal.failures.errors, []
    journal.failures.open_expectations += 1
    try:
        yield raised
    except expected as error:
        found.append(error)
    finally:
        journal.failures.open_expectations -= 1
    new = [error for error in journal.failures.errors if not any(error is old for old in earlier)]
    found += [error for error in new if isinstance(error, expected)]
    if not found:
        raise journal.explain(f"{getattr(expected, '__name__', expected)} was expected, but not raised.")
    if match is not None and not re.search(match, str(found[0])):
        raise InvariantError(f"the error does not match {match!r}:\n{journal.failures.scrubber.text(str(found[0]))}")
    raised.value = found[0]
    journal.failures.expect(found)


def no_requests_during_holds(gates: Gates) -> None:
    __tracebackhide__ = True
    for visit in list(gates.holds):
        for sent in visit.requests:
            node = printable(f"{visit.call.node} ({visit.call.instance_id})")
            raise InvariantError(f"during the hold at the {visit.point} gate of {node}, {sent}")


def order(journal: Journal, nodes: Sequence[str]) -> None:
    __tracebackhide__ = True
    if not nodes:
        raise UsageError("assert_order() takes the nodes in their order, such as 'tool:search', 'tool:book'")
    for node in nodes:
        check_node(node, kinds="tool|agent")
    calls = list(journal.calls)
    remaining = iter(calls)
    for index, node in enumerate(nodes):
        if not any(call.is_of(node) for call in remaining):
            if any(call.is_of(node) for call in calls):
                problem = f"{node} did not start {'again ' * (node in nodes[:index])}after {nodes[index - 1]}"
            else:
                problem = f"{node} never started"
            started = _listed([call.node for call in calls]) or "nothing; are the client and the tools wrapped?"
            lines = [problem, f"  expected: {', '.join(nodes)}", f"  started:  {started}"]
            raise InvariantError("\n".join(map(printable, lines)))


def check_visible(journal: Journal, node: str) -> None:
    """A tool that is not wrapped has no calls here however often it runs, so "none" would be no answer."""
    __tracebackhide__ = True
    kind, _, name = node.partition(":")
    if kind != "tool":
        return
    if wrapper := journal.tools.renamed.get(name):
        raise UsageError(printable(f"{node} was wrapped under another name, so its calls are tool:{wrapper}"))
    calls, unseen = list(journal.calls), unseen_tools(journal)
    wrapped = journal.tool_names - unseen
    if name in wrapped or (name != "*" and any(call.node == node for call in calls)):
        return
    if name == "*":
        if not unseen:
            return
        node = f"tool:{min(unseen)}"
    elif any(
        tool.runs_on_server and tool.name == name
        for step in journal.steps
        for tool in dialect_of(step.request).tools(step.request)
    ):
        return
    known = (
        f"The wrapped tools are {_listed([f'tool:{name}' for name in sorted(wrapped)])}."
        if wrapped
        else "No tool is wrapped."
    )
    raise UsageError(
        printable(
            f"{node} is not a wrapped tool, so its calls cannot be seen. {known} Use graphmind.wrap_tools(tools)."
        )
    )


def _check_not_bypassed(journal: Journal, node: str) -> None:
    """One result with no call may be a refusal. Two for the same arguments look like a function that is not ours."""
    __tracebackhide__ = True
    calls = list(journal.calls)
    seen = {call.name for call in calls if call.kind == "tool"}
    unseen = [use for use in carried_out(journal) if use.name not in seen]
    for (name, _), times in Counter((use.name, digest(use.input)) for use in unseen).items():
        if times > 1 and node in ("tool:*", f"tool:{name}"):
            raise UsageError(
                printable(f"the agent reported {times} results of {name} for the same arguments")
                + ", but never called the wrapped tool, so its effects cannot be seen.\n"
                + "Hand the agent the tools that graphmind.wrap_tools(tools) returns."
            )


def at_most_once(session: Session, node: str, by: Collection[str] | None = None) -> None:
    __tracebackhide__ = True
    check_visible(session.journal, check_node(node))
    _check_not_bypassed(session.journal, node)
    names = [by] if isinstance(by, str) else by
    if names is not None and not (isinstance(names, Collection) and all(isinstance(name, str) for name in names)):
        raise UsageError(f"by= takes the names of arguments, such as ['order_id'], not {by!r}")
    calls = [call for call in list(session.journal.calls) if call.is_of(node)]
    given = {call: _arguments(call) for call in calls}
    taken = {name for arguments in given.values() for name in arguments}
    if calls and (unknown := [name for name in names or () if name not in taken]):
        listed = _listed(sorted(taken)) or "none"
        raise UsageError(printable(f"by= names {unknown[0]!r}, which no call of {node} has. Its arguments: {listed}"))
    for group in _alike(given, names):
        if (times := sum(map(_effects, group))) > 1:
            first = group[0]
            shown = first.arguments if isinstance(first, ToolCall) and names is None else _only(given[first], names)
            arguments = show(session.scrubber.arguments(unsealed(shown, str)), 200)
            lines = [f"{printable(first.node)} had its effect {times} times with the same arguments: {arguments}"]
            raise InvariantError("\n".join(lines + [f"  {_attempts(call)}" for call in group[:_LISTED]]))


def usage(journal: Journal, max_input_tokens: int | None, max_output_tokens: int | None) -> None:
    __tracebackhide__ = True
    given = {"input": max_input_tokens, "output": max_output_tokens}
    limits = {kind: limit for kind, limit in given.items() if limit is not None}
    if not limits:
        raise UsageError("assert_usage() takes max_input_tokens=, max_output_tokens= or both")
    used, steps = journal.usage.counts(), journal.call_numbers["llm"]
    problems = []
    for kind, limit in limits.items():
        if isinstance(limit, bool) or not isinstance(limit, int | float) or not limit >= 0:
            raise UsageError(f"max_{kind}_tokens= is a number of tokens, not {limit!r}")
        if (tokens := used[f"{kind}_tokens"]) > limit:
            problems.append(f"{tokens} {kind} tokens, over the limit of {limit}")
    if problems:
        raise InvariantError(f"{count(steps, 'model call')} used {', and '.join(problems)}")


def _listed(names: list[str]) -> str:
    more = len(names) - 3 * _LISTED
    return ", ".join(names[: 3 * _LISTED]) + (f" and {more} more" if more > 0 else "")


def _arguments(call: Call) -> JsonObject:
    if not isinstance(call, ToolCall):
        return as_object(jsonable(call.input))
    snapshot = call.arguments if call.is_sealed else jsonable(call.given, sealed=True)
    return with_defaults(snapshot, call.given, call.function)


def _only(arguments: JsonObject, names: Collection[str] | None) -> JsonObject:
    return arguments if names is None else {name: arguments.get(name) for name in names}


def _alike(given: Mapping[Call, JsonObject], names: Collection[str] | None) -> Iterable[list[Call]]:
    """The calls with equal arguments. An object that a call changed is still the same argument when it comes again."""
    groups: dict[tuple[str, bytes], list[Call]] = defaultdict(list)
    changed_from: dict[tuple[str, bytes], tuple[str, bytes]] = {}
    for call, arguments in given.items():
        key = call.node, fingerprint(_only(arguments, names))
        key = changed_from.get(key, key)
        groups[key].append(call)
        if isinstance(call, ToolCall) and (left := as_object(call.left)):
            changed = {name: item for name, item in left.items() if item == arguments.get(name)}
            changed_from[call.node, fingerprint(_only(arguments | changed, names))] = key
    return groups.values()


def _effects(call: Call) -> int:
    # A server tool has no attempts of its own: it ran once, before we heard of it.
    return sum(source != "fault" for source in call.sources) if call.gated else 1


def _attempts(call: Call) -> str:
    words = {"live": "ran", "recorded": "was served from the cassette", "fault": "failed as planted"}
    did = [words.get(source, "was scripted") for source in call.sources] if call.gated else ["ran on the server"]
    return f"{call} {', then '.join(did) or 'did not run'}"
