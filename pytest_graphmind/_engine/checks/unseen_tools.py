"""Tools that run where the harness cannot see them, and names in `replay_tools` that stand for no tool."""

from __future__ import annotations

import difflib
from collections.abc import Collection, Iterable

from ..._base.diff import printable
from ..._cassettes.replay_state import ReplayState
from ..._options import ForTheSuite, Options
from ..._wire.dialects import dialect_of
from ..._wire.meaning import ToolRequest
from ..._wire.request import Request
from ...errors import UsageError
from ..state.journal import Journal


def carried_out(journal: Journal) -> list[ToolRequest]:
    """The model's tool calls of which the agent has reported a result."""
    steps = journal.steps
    messages = {part: dialect_of(step.request) for step in steps for part in step.request.messages or ()}
    done = {
        report.id
        for part, dialect in messages.items()
        for report in dialect.turn(part.value).reports
        if not report.is_error
    }
    return [use for step in steps if step.reply for use in step.reply.requests if use.id in done]


def unseen_tools(journal: Journal) -> set[str]:
    """The tools that the agent has run, by its own account, where no gate is."""
    tools = journal.tools
    called = {call.name for call in list(journal.calls) if call.kind == "tool"}
    sure = tools.gated - tools.presumed - tools.left_to_wrappers
    return {use.name for use in carried_out(journal)} - sure - called - tools.steering


def misnamed_before(name: str, options: Options, journal: Journal, state: ReplayState) -> UsageError | None:
    """Before this tool's body runs. Other tools may be yet to come, unless a recording says which there are."""
    if not isinstance(options.replay_tools, tuple) or journal.tools.gated.issuperset(options.replay_tools):
        return None
    is_all_known = options.mode == "replay" and state.has_recording
    return _misnamed([name], options, journal, state, is_all_known)


def unserved_at_the_end(options: Options, journal: Journal, state: ReplayState) -> UsageError | None:
    if not options.replay_tools:
        return None
    unseen = unseen_tools(journal)
    if name := min(filter(options.serves, unseen), default=None):
        return UsageError(
            printable(f"replay_tools= should have served {name}, but the agent ran it where the harness has no gate.")
            + f"\n{_wrapping_advice(name, options)}"
            + "\nIf a child process runs it, nothing can serve it: make it harmless there, and leave it out here."
        )
    ran = unseen | {call.name for call in list(journal.calls) if call.kind == "tool" and call.executions}
    return _misnamed(ran, options, journal, state, is_all_known=True) if ran or not options.capture else None


def _wrapping_advice(name: str, options: Options) -> str:
    why = (
        "Only the tools of a framework or of MCP are caught" if options.capture else "With capture off, none is caught"
    )
    return printable(f"{why} unwrapped. Hand the agent what graphmind.wrap_tools(tools, replay=[{name!r}]) returns.")


def _misnamed(
    bodies: Collection[str], options: Options, journal: Journal, state: ReplayState, is_all_known: bool
) -> UsageError | None:
    names = options.replay_tools if isinstance(options.replay_tools, tuple) else ()
    if not (unknown := set(names) - journal.tools.gated - state.served_tools):
        return None
    recorded = (exchange.request for file in (state.own, state.base) for exchange in file.recording.exchanges)
    known = journal.tools.gated | _offered([*recorded, *(step.request for step in journal.steps)])
    for name in sorted(unknown - known):
        near = difflib.get_close_matches(name, bodies, n=1, cutoff=0.8)
        # The ini file names the tools of all tests.
        if near or (is_all_known and not isinstance(names, ForTheSuite)):
            hint = f"Did you mean {near[0]!r}?" if near else f"Its tools are: {', '.join(sorted(known)) or 'none'}."
            return UsageError(printable(f"replay_tools= names {name!r}, which is no tool of this test. {hint}"))
    return None


def _offered(requests: Iterable[Request]) -> set[str]:
    return {tool.name for request in requests if request.is_step for tool in dialect_of(request).tools(request)}
