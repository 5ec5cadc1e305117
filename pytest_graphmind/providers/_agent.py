"""A small tool loop over a provider."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any, Literal

import pydantic

from .._base.io import ASYNC, IO, SYNC, run_sync
from .._base.json_values import JsonObject
from ..errors import UsageError
from ._output import ANSWER_TOOL, Output
from ._provider import Provider, complete, forced_tool_choice_for, stream
from ._shape import check_thinking, forced_choice_refused
from ._tools import Tool, needs_arun, result
from ._types import AgentError, BrokenToolInput, ProviderError, ReplayPreparation, Request, Response, ToolCall
from ._wrapper import as_provider, at_least

_OnText = Callable[[str], object] | None
_History = list[dict[str, Any]]

_FINISHED = ("end_turn", "stop_sequence", "tool_use")
_PAUSED = ("pause_turn", "compaction")
_ADVICE = {
    "max_tokens": "raise max_tokens",
    "model_context_window_exceeded": "shorten the history",
    "refusal": "the model declined to go on",
    "server_timeout": "run it again",
    "schema_enforcement_failed": "run it again, or simplify the schema",
}


class Agent:
    """Asks the model, runs the tools that it calls, and repeats until it answers. It keeps no state between runs."""

    def __init__(
        self,
        provider: Provider,
        model: str | None = None,
        *,
        system: str | None = None,
        tools: Mapping[str, Callable[..., object]] | None = None,
        thinking_budget: int | None = None,
        output_schema: Mapping[str, object] | type[pydantic.BaseModel] | None = None,
        strategy: Literal["instruct", "tool-forced"] = "instruct",
        temperature: float | None = None,
        max_tokens: int = 4096,
        max_steps: int = 20,
        on_replay_prepared: Callable[[ReplayPreparation], object] | None = None,
    ) -> None:
        __tracebackhide__ = True
        at_least(1, max_tokens=max_tokens, max_steps=max_steps)
        if strategy not in ("instruct", "tool-forced"):
            raise UsageError(f"strategy is 'instruct' or 'tool-forced', not {strategy!r}")
        if not isinstance(tools, Mapping | None):
            raise UsageError(f"tools maps names to functions, and is not a {type(tools).__name__}")
        self._provider, self._max_steps, self._hook = as_provider(provider), max_steps, on_replay_prepared
        self._model = model or provider.default_model
        self._tools = {name: Tool(name, function) for name, function in (tools or {}).items()}
        self._output = None if output_schema is None else Output(output_schema)

        definitions, choice = [tool.definition for tool in self._tools.values()], None
        if strategy == "tool-forced":
            if self._output is None:
                raise UsageError("strategy='tool-forced' needs an output_schema")
            if ANSWER_TOOL in self._tools:
                raise UsageError(f"strategy='tool-forced' needs the tool name {ANSWER_TOOL!r} for itself")
            definitions.append(self._output.tool())
            # Forcing the answer by name would keep the model from using its other tools first.
            choice = {"type": "any"} if self._tools else {"type": "tool", "name": ANSWER_TOOL}
        elif self._output:
            system = "\n\n".join(filter(None, [system, self._output.instruction()]))
        self._request = Request(
            [],
            model=model,
            system=system,
            tools=definitions,
            tool_choice=choice,
            max_tokens=max_tokens,
            temperature=temperature,
            thinking_budget=thinking_budget,
        )
        check_thinking(self._request, provider.thinking_mode(model), provider.name, self._model)

    def run(self, text: str | None = None, *, history: _History | None = None, on_text: _OnText = None) -> Any:
        """The answer: its text, or with `output_schema` the parsed value.

        `history` is continued in place, and is plain JSON that can be sent again however the run ends. Without `text`,
        the run resumes it. With `on_text`, replies are streamed and it gets each piece.
        """
        __tracebackhide__ = True
        if waiting := [name for name, tool in self._tools.items() if tool.is_async]:
            raise needs_arun(waiting[0])
        return run_sync(self._run(SYNC, text, [] if history is None else history, on_text))

    async def arun(self, text: str | None = None, *, history: _History | None = None, on_text: _OnText = None) -> Any:
        __tracebackhide__ = True
        return await self._run(ASYNC, text, [] if history is None else history, on_text)

    async def _run(self, io: IO, text: str | None, history: _History, on_text: _OnText) -> object:
        __tracebackhide__ = True
        forced = self._request.forces_tool
        if forced and not forced_tool_choice_for(self._provider, self._request.model):
            raise forced_choice_refused(self._provider.name, self._model)
        if isinstance(text, str) and text.strip():
            history.append({"role": "user", "content": text})
        elif text is not None or not history:
            raise UsageError(f"a run needs some text, or a history to resume, not {text!r}")

        for _ in range(self._max_steps):
            response = await self._ask(io, history, on_text)
            _check_whole(response)
            calls = response.tool_calls
            results = [await self._answer(io, call) for call in calls]
            # Together, so that a run that stops in a tool leaves no call unanswered.
            history += [response.message, *([{"role": "user", "content": results}] if calls else [])]
            answers = [call.input for call in calls if forced and call.name == ANSWER_TOOL]
            if answers and self._output:
                return self._output.checked(answers[0], response)
            if not calls and response.stop_reason not in _PAUSED:
                return self._output.from_text(response) if self._output else response.text
        raise AgentError(f"the model had not answered after max_steps={self._max_steps} replies", response=response)

    async def _ask(self, io: IO, history: _History, on_text: _OnText) -> Response:
        __tracebackhide__ = True

        def keep_retirement(prepared: ReplayPreparation) -> None:
            # Before sending, so that it holds even if the call fails.
            history[:] = map(dict, prepared.request.messages)
            if self._hook:
                self._hook(prepared)

        request = replace(self._request, messages=list(history), on_replay_prepared=keep_retirement)
        response: Response | None = None
        try:
            if on_text is None:
                return await complete(io, self._provider, request)
            async with stream(io, self._provider, request) as chunks:
                async for chunk in chunks:
                    response = chunk.response
                    if chunk.text:
                        on_text(chunk.text)
        except BrokenToolInput as error:
            raise _cut_off(error.response, _ADVICE.get(error.response.stop_reason or "", str(error))) from None
        if response is None:
            raise ProviderError(f"the last chunk from {self._provider.name} held no response")
        return response

    async def _answer(self, io: IO, call: ToolCall) -> JsonObject:
        __tracebackhide__ = True
        if call.name in self._tools:
            return await self._tools[call.name].run(io, call)
        if call.name == ANSWER_TOOL and self._request.forces_tool:
            return result(call, "Received.")
        return result(call, f"There is no tool {call.name!r}. The tools are {list(self._tools)}.", is_error=True)


def _check_whole(response: Response) -> None:
    """A cut-off reply can look whole: 1999 that ends after "19" is still an integer."""
    __tracebackhide__ = True
    if response.stop_reason not in (*_FINISHED, *_PAUSED):
        unknown = "a provider reports a finished reply as 'end_turn', 'stop_sequence' or 'tool_use'"
        raise _cut_off(response, _ADVICE.get(response.stop_reason or "", unknown))
    if response.stop_reason == "tool_use" and not response.tool_calls:
        raise _cut_off(response, "it holds no tool call")


def _cut_off(response: Response, advice: str) -> AgentError:
    what = "the reply was cut off in a tool call" if response.tool_calls else "the answer was cut off"
    rest = "To use the text that came, catch AgentError and read its response.text."
    return AgentError(f"{what} (it stopped with {response.stop_reason}); {advice}. {rest}", response=response)
