"""The explorer's model. Past the recording it goes on with the recorded plan, where the history leaves that open."""

from __future__ import annotations

from collections import Counter

from .._base.diff import shared_length
from .._base.json_values import as_object
from .._cassettes import values
from .._cassettes.recording import Exchange, ToolResult
from .._engine.playback.stand_in import Answer, StandIn
from .._engine.session import Session
from .._engine.state.calls import ToolCall
from .._engine.state.steps import StepCall
from .._wire.anthropic.odd_replies import Said, resumed
from .._wire.anthropic.replies import reply, tool_use
from .._wire.dialects import dialect_of
from .._wire.meaning import ModelReply, Turn
from .._wire.request import Request
from .histories import Histories, likeness, prompt_of
from .schemas import complaints, schema_of

TRY_AGAIN = "That did not work. Please try again."
NEUTRAL = "Thank you. Is there anything else that I should know?"
_LAST_WORDS = "This is the stand-in model, ending its turn."


class Improviser(StandIn):
    improvises = True
    # A follow-up is past the recording even where nothing went wrong.
    in_follow_up = False

    def __init__(self, session: Session, histories: Histories) -> None:
        playback = session.playback
        super().__init__(reply(_LAST_WORDS), playback.state, playback.branches, session.journal)
        self._histories = histories
        self._plans: dict[str, list[ModelReply]] = {}

    @property
    def disturbed(self) -> bool:
        return self.in_follow_up or super().disturbed

    @property
    def recorded(self) -> list[ModelReply]:
        return list(self._replies.values())

    @property
    def results(self) -> list[ToolResult]:
        recorded = [*self._state.base.recording.tool_results, *self._state.own.recording.tool_results]
        return [*map(self._state.volatile.result_in_this_runs_values, recorded)]

    def result_for(self, call: ToolCall) -> ToolResult | None:
        step = next((step for step in self._histories.steps if call.use and step.id == call.use.step_id), None)
        # Where the model's arguments reach a gate untouched, what stands behind it would check them.
        if step and call.use and not call.is_direct and call.arguments == call.use.request.input:
            schema, given = schema_of(step.request, call.name), as_object(call.arguments)
            if bad := complaints(given, schema) or [*given.keys() - as_object(schema.get("properties", given)).keys()]:
                return ToolResult(call.name, given, values.store(ValueError(f"invalid argument: {bad[0]}")), True)
        return next((each for each in reversed(self.results) if each.name == call.name and not each.raised), None)

    def _current_plans(self) -> dict[str, list[ModelReply]]:
        """The recorded replies, by what the user had said last."""
        plans: dict[str, list[ModelReply]] = {}
        prompts: dict[str | None, str] = {}
        for exchange, said in self._replies.items():
            request = exchange.request
            prompt = prompt_of(self._histories.own_turns(request))
            prompts[said.id] = prompt = prompt or prompts.get(dialect_of(request).continued_reply(request), "")
            plans.setdefault(str(self._state.volatile.planted(prompt)), []).append(said)
        return plans

    def _past_the_recording(self, request: Request) -> Answer:
        dialect, turns = dialect_of(request), self._histories.turns(request)
        if self._state.volatile.is_on or not self._plans:  # Values are bound as the run goes on.
            self._plans = self._current_plans()
        plan = self._plans.get(self._task(turns), [])
        previous = dialect.continued_reply(request)
        held = [step.reply.raw for step in self._histories.steps if step.reply and step.reply.id == previous]
        opening: list[Said] = resumed([*held, *(part.value for part in request.messages or ())])
        offered = {tool.name for tool in dialect.tools(request)} if dialect.habits(request).calls else set()
        if not any(NEUTRAL in turn.text for turn in turns) and (said := _next_in(plan, turns, self._histories.steps)):
            # A server-held history keeps the tools that it began with.
            is_held = previous and not offered
            if is_held or all(call.name in offered for call in said.requests):
                calls = [tool_use(call.name, as_object(call.input)) for call in said.requests]
                return reply(*opening, *filter(str.strip, [said.text]), *calls)
        if dialect.forced_format(request):
            return super()._past_the_recording(request)
        # An agent may rely on the form of its answer, such as JSON that only the prompt asks for.
        answers = (said.text for said in reversed(plan) if not said.requests and said.text.strip())
        return reply(*opening, next(answers, None) or self._nearest_answer(request, prompt_of(turns)))

    def _nearest_answer(self, request: Request, prompt: str) -> str:
        """For a prompt that the mishap has changed, such as a judge's, which quotes the agent."""

        def nearness(exchange: Exchange) -> tuple[int, int]:
            fields = sum(exchange.request.get(name) == part.value for name, part in request.fields.items())
            return fields, shared_length(prompt, prompt_of(self._histories.own_turns(exchange.request)))

        answers = {each: said.text for each, said in self._replies.items() if said.text.strip() and not said.requests}
        return answers[max(reversed(answers), key=nearness)] if answers else _LAST_WORDS

    def _task(self, turns: list[Turn]) -> str:
        """The recorded prompt that this history is about. "Try again" is about the latest, even if that was dropped."""
        if any(TRY_AGAIN in turn.text for turn in turns):
            said = (prompt_of(self._histories.own_turns(step.request)) for step in reversed(self._histories.steps))
            if not (task := self._latest_prompt(turns)):
                return next((prompt for prompt in said if prompt and prompt in self._plans), "")
            # A turn that was rolled back stands after the last one that was kept.
            kept = {turn.text for turn in turns}
            later = (
                prompt
                for step in reversed(self._histories.steps)
                if (prompt := prompt_of(earlier := self._histories.turns(step.request))) in self._plans
                and (prompt in kept or any(turn.text == task for turn in earlier))
            )
            return next(later, task)
        return self._latest_prompt(turns)

    def _latest_prompt(self, turns: list[Turn]) -> str:
        for turn in reversed(turns):
            if turn.text and not turn.by_model:
                if turn.text in self._plans:
                    return turn.text
                if merged := [prompt for prompt in self._plans if prompt and turn.text.startswith(prompt)]:
                    return max(merged, key=len)
        return ""


def _next_in(plan: list[ModelReply], turns: list[Turn], steps: list[StepCall]) -> ModelReply | None:
    """The reply after the last one of whose calls the history shows an outcome, good or bad."""
    reported = {report.id for turn in turns for report in turn.reports}
    # An agent may change a call before it echoes it, or give it another id.
    made = {call.id: call for step in steps if step.reply for call in step.reply.requests}
    answered = [made.get(call.id, call) for turn in turns for call in turn.requests if call.id in reported]
    recorded_ids = {call.id for said in plan for call in said.requests}
    repeated = Counter(likeness(call) for call in answered if call.id not in recorded_ids)
    asking, done = [said for said in plan if said.requests], 0
    for place, said in enumerate(asking, 1):
        for call in said.requests:
            if call.id in reported:
                done = place
            elif repeated[like := likeness(call)]:
                repeated[like] -= 1
                done = place
    failed = {report.id for turn in turns for report in turn.reports if report.is_error}
    hopeless = {likeness(call) for call in answered if call.id in failed}
    return next((said for said in asking[done:] if hopeless.isdisjoint(map(likeness, said.requests))), None)
