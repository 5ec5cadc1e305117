"""The harms of which nobody hears: half an answer passes for a whole one, or a call or its result goes missing."""

from __future__ import annotations

from collections.abc import Iterator

from .._base.event_log import STEP
from .._engine.checks.tool_results import mistakes_with_tools
from .._engine.session import Session
from .._engine.state.calls import Call, ToolCall
from .._engine.state.steps import StepCall
from .._wire.dialects import dialect_of
from ..errors import InvariantError
from .harms import Harm, run_of
from .histories import Histories, likeness, prompt_of
from .stand_in import Improviser
from .witness import Witness


def _harm(call: Call, node: str, cause: str, text: str) -> Harm:
    return Harm("silent", node, run_of(call), cause, text.partition("\n")[0], InvariantError(text))


def lost_results(session: Session, histories: Histories, steps: list[StepCall]) -> Iterator[Harm]:
    for crossed, mistake in mistakes_with_tools(session.journal, session.gates, half_calls=False):
        yield _harm(crossed, STEP, "crossed-results", mistake)
    ran = {call.instance_id: call for call in list(session.journal.calls) if isinstance(call, ToolCall)}
    for place, step in enumerate(steps):
        said = step.reply
        if not (said and step.complete and said.finish_reason == "tool-calls"):
            continue
        calls = [ran.get(request.id) for request in said.requests]
        if not (step.injected or any(call and (call.injected or "fault" in call.sources) for call in calls)):
            continue
        after = next((later for later in steps[place + 1 :] if later.invocation is step.invocation), None)
        if after is None:
            continue
        news = histories.turns(after.request)[len(histories.turns(step.request)) :]
        reports = {report.id for turn in news for report in turn.reports}
        offered = {tool.name for tool in dialect_of(step.request).tools(step.request)}
        # With no result at all, the agent has put the whole reply aside, or told of it in words.
        is_told_otherwise = not reports and (not any(calls) or bool(prompt_of(news)))
        if len(reports) >= len(said.requests) or is_told_otherwise:
            continue
        for request, call in zip(said.requests, calls, strict=True):
            if request.id not in reports and call and call.status == "ok":
                yield _harm(step, STEP, "lost-result", f"{call} ran, and its result never reached the model")
            elif request.id not in reports and request.name in offered and not prompt_of(news):
                yield _harm(step, STEP, "dropped-call", f"the model's call of {request.name} was dropped unanswered")


def unfinished_turn(session: Session, model: Improviser, calls: list[Call], witness: Witness) -> Iterator[Harm]:
    """For a scenario that has returned after these calls."""
    steps = [call for call in calls if isinstance(call, StepCall)]
    # After several odd replies, a limit of its steps may have stopped the agent.
    is_first_oddity = sum(call.injected for call in calls) == 1
    last = {(step.run, step.within): step for step in steps}
    texts = [step.reply.text for step in steps if step.reply]
    for step in last.values():
        if not (said := step.reply) or step.run.aborted.is_set() or (step.run.agent and step.run.agent.error):
            continue
        if step.within and step.within.error:
            continue
        # One that tried again has noticed.
        if step.faults and not step.complete and not said.stop_reason and sum(bool(it.faults) for it in steps) == 1:
            # An agent that has caught an error knows of it, so it takes more to show that it kept quiet.
            if witness.saw_no_notice(texts) if step.status == "ok" else witness.saw_returned(said.text):
                words = f"the stream of {step} broke off, and the agent returned as if the answer were whole"
                yield _harm(step, STEP, "broken-stream", words)
        elif step.injected and is_first_oddity and witness.saw_no_notice(texts):
            if {call.id for call in said.server_requests} - {result.id for result in said.server_results}:
                yield _harm(step, STEP, "paused-turn", f"{step} paused its turn, and the agent took that for the end")
            elif said.finish_reason == "tool-calls" and _was_ignored(session, model, step, calls):
                words = f"the model's call of {said.requests[0].name} was dropped unanswered, and the agent returned"
                yield _harm(step, STEP, "dropped-call", words)


def _was_ignored(session: Session, model: Improviser, step: StepCall, calls: list[Call]) -> bool:
    """Whether the agent made none of its calls, although it made them all when it was recorded."""
    assert step.reply
    if any(call.kind == "tool" and call.id > step.id for call in calls):
        return False
    earlier = model.recorded[:-1]
    recorded = {likeness(call) for said in earlier for call in said.requests if call.name in session.journal.tool_names}
    return all(likeness(call) in recorded for call in step.reply.requests)
