import asyncio
import datetime
import json
from functools import partial
from typing import Literal

import pytest
from pydantic import BaseModel

from pytest_graphmind import (
    AbortError,
    UnsupportedThinkingError,
    UnsupportedToolChoiceError,
    UsageError,
    reply,
    tool_use,
)
from pytest_graphmind.providers import Agent, AgentError, anthropic, mock

from .samples import BOUND, BUDGET, NO_THINKING, said


class Verdict(BaseModel):
    ok: bool
    appeal: "Verdict | None" = None


SCHEMA = {"type": "object", "properties": {"ok": {"type": "boolean"}}, "required": ["ok"]}
both_kinds = pytest.mark.parametrize(("schema", "parsed"), [(SCHEMA, {"ok": True}), (Verdict, Verdict(ok=True))])


def forecast(day: "datetime.date", schema: Literal["C", "F"] = "C"):
    """Tell the weather."""
    return {"day": day, "weekday": day.weekday(), "unit": f"°{schema}"}


def results_of(tools, *calls):
    history = []
    Agent(mock(replies=[reply(*calls), "Done"]), tools=tools).run("Go", history=history)
    return [(block["content"], block.get("is_error", False)) for block in history[2]["content"]]


def test_the_loop_offers_typed_tools_and_answers_a_batch_in_one_turn(api, client, way):
    calls = tool_use("forecast", {"day": "2026-12-25"}), tool_use("forecast", {"day": "2026-12-26", "schema": "F"})
    api.answers, pieces = [reply("Looking.", *calls), "Cold today"], []
    agent = Agent(anthropic(client, BOUND), model=BUDGET, system="Be brief.", tools={"forecast": forecast})
    on_text = pieces.append if "stream" in way else None
    answer = asyncio.run(agent.arun("Go", on_text=on_text)) if way[0] == "a" else agent.run("Go", on_text=on_text)

    assert answer == "Cold today"
    assert pieces == (["Looking.", "Cold", " today"] if on_text else [])
    first, second = api.bodies
    assert (first["model"], first["system"], first["messages"]) == (BUDGET, "Be brief.", [said("Go")])
    properties = {
        "day": {"type": "string", "format": "date"},
        "schema": {"type": "string", "enum": ["C", "F"], "default": "C"},
    }
    schema = {"type": "object", "properties": properties, "required": ["day"], "additionalProperties": False}
    assert first["tools"] == [{"name": "forecast", "description": "Tell the weather.", "input_schema": schema}]
    assert [(block["tool_use_id"], block["content"]) for block in second["messages"][2]["content"]] == [
        ("toolu_scripted_1_1", '{"day":"2026-12-25","weekday":4,"unit":"°C"}'),
        ("toolu_scripted_1_2", '{"day":"2026-12-26","weekday":5,"unit":"°F"}'),
    ]


def test_the_model_hears_of_what_went_wrong():
    tools = {"forecast": forecast, "empty": lambda: next(iter([])), "divide": lambda: 1 / 0}
    invalid, *others = results_of(tools, *map(tool_use, ["forecast", "empty", "divide", "missing"]))
    assert invalid == ("Invalid arguments. day: Field required", True)
    assert others == [
        ("StopIteration", True),
        ("ZeroDivisionError: division by zero", True),
        ("There is no tool 'missing'. The tools are ['forecast', 'empty', 'divide'].", True),
    ]


def test_any_callable_is_a_tool():
    tools = {"open": lambda **given: given, "bound": partial(forecast, datetime.date(2026, 1, 1))}
    first, second = results_of(tools, tool_use("open", {"a": 1}), tool_use("bound"))
    assert (first[0], json.loads(second[0])["weekday"]) == ('{"a":1}', 3)


def test_an_async_tool_needs_arun():
    async def wait():
        await asyncio.sleep(0)
        return "waited"

    provider = mock(replies=[tool_use("wait"), "Done"])
    agent = Agent(provider, tools={"wait": wait})
    with pytest.raises(UsageError, match="arun"):
        agent.run("Go")
    assert asyncio.run(agent.arun("Go")) == "Done"
    assert provider.requests[1].messages[2]["content"][0]["content"] == "waited"


def test_an_abort_in_a_tool_ends_the_run_and_leaves_a_history_that_resumes(api):
    def stop():
        raise AbortError("stop")

    api.answers, history = [tool_use("stop")], []
    agent = Agent(api.provider(), tools={"stop": stop})
    with pytest.raises(AbortError):
        agent.run("Go", history=history)
    assert agent.run(history=history) == "ok"
    assert api.bodies[0] == api.bodies[1]


def test_a_runaway_loop_and_a_cut_off_call_are_errors():
    ran = []
    tools = {"again": lambda: ran.append(1)}
    with pytest.raises(AgentError, match="max_steps=3"):
        Agent(mock(tool_use("again")), tools=tools, max_steps=3).run("Go")
    with pytest.raises(AgentError, match="raise max_tokens"):
        Agent(mock(reply(tool_use("again"), stop_reason="max_tokens")), tools=tools).run("Go")
    assert len(ran) == 3


@both_kinds
@pytest.mark.parametrize("text", ['{"ok": true}', 'Here:\n```json\n{"ok": true}\n```\n'])
def test_instruct_asks_in_the_system_prompt(api, schema, parsed, text):
    api.answers = [text]
    assert Agent(api.provider(BOUND), system="Judge.", output_schema=schema).run("Go") == parsed
    assert api.bodies[0]["system"].startswith("Judge.\n\n") and '"boolean"' in api.bodies[0]["system"]
    assert not {"tools", "tool_choice"} & set(api.bodies[0])


@both_kinds
def test_tool_forced_answers_through_a_tool_and_the_history_can_go_on(api, schema, parsed):
    api.answers, history = [tool_use("final_answer", {"ok": True})] * 2, []
    agent = Agent(api.provider("claude-haiku-5-5"), output_schema=schema, strategy="tool-forced")
    assert [agent.run(text, history=history) for text in "AB"] == [parsed] * 2
    assert api.bodies[0]["tool_choice"] == {"type": "tool", "name": "final_answer"}
    assert api.bodies[0]["tools"][0]["input_schema"]["required"] == ["ok"]


def test_tool_forced_leaves_other_tools_usable(api):
    api.answers = [tool_use("look"), tool_use("final_answer", {"ok": False})]
    agent = Agent(api.provider(), tools={"look": lambda: "seen"}, output_schema=SCHEMA, strategy="tool-forced")
    assert agent.run("Go") == {"ok": False}
    assert [body["tool_choice"] for body in api.bodies] == [{"type": "any"}] * 2


@both_kinds
@pytest.mark.parametrize(
    ("strategy", "answer", "message"),
    [
        ("instruct", "I would rather not", "not JSON"),
        ("instruct", '{"ok": []}', r"does not match.*ok"),
        ("tool-forced", tool_use("final_answer"), r"does not match.*ok"),
    ],
)
def test_a_wrong_answer_is_an_error_that_keeps_the_reply(schema, parsed, strategy, answer, message):
    with pytest.raises(AgentError, match=message) as caught:
        Agent(mock(answer), output_schema=schema, strategy=strategy).run("Go")
    assert caught.value.response.content


@pytest.mark.parametrize(
    ("reason", "options"),
    [
        ("no-thinking", {"model": NO_THINKING}),
        ("temperature", {"temperature": 0.2}),
        ("budget", {"thinking_budget": 1000}),
        ("forced-tool-choice", {"output_schema": SCHEMA, "strategy": "tool-forced"}),
    ],
)
def test_thinking_is_refused_at_build(reason, options):
    options = {"model": BUDGET, "thinking_budget": 4000, **options}
    with pytest.raises(UnsupportedThinkingError) as caught:
        Agent(anthropic(), **options)
    assert (caught.value.reason, caught.value.model) == (reason, options["model"])


def test_thinking_is_sent_in_the_shape_of_each_model(api):
    for model in (BOUND, BUDGET):
        Agent(api.provider(), model=model, system="Think it through.", thinking_budget=4000).run("Go")
    assert [body["thinking"] for body in api.bodies] == [
        {"type": "adaptive", "display": "summarized"},
        {"type": "enabled", "budget_tokens": 4000},
    ]


def test_a_forced_choice_is_refused_at_run_start(api):
    history = []
    agent = Agent(api.provider(), model=BOUND, output_schema={"properties": {}}, strategy="tool-forced")
    with pytest.raises(UnsupportedToolChoiceError, match="strategy='instruct'"):
        agent.run("Go", history=history)
    assert api.bodies == history == []


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"strategy": "forced"}, "not 'forced'"),
        ({"strategy": "tool-forced"}, "needs an output_schema"),
        ({"strategy": "tool-forced", "output_schema": {"type": "array"}}, "one kind of object"),
        ({"strategy": "tool-forced", "output_schema": SCHEMA, "tools": {"final_answer": forecast}}, "for itself"),
        ({"output_schema": {"type": "dict"}}, r"not valid at \$.type"),
        ({"output_schema": dict}, "JSON Schema or a pydantic model"),
        ({"tools": [forecast]}, "maps names to functions"),
        ({"tools": {"a": len}}, "positional-only"),
        ({"tools": {"a": 5}}, "'a' cannot be described"),
    ],
)
def test_mistakes_are_named_at_build(options, message):
    with pytest.raises(UsageError, match=message):
        Agent(mock(), **options)


@pytest.mark.parametrize("text", [None, " ", ["Hi"]])
def test_a_run_needs_text(text):
    with pytest.raises(UsageError, match="needs some text"):
        Agent(mock()).run(text)
