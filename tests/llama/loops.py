"""A tool loop in each dialect, against a real model. `run` records these, replays them, and compares the outcomes."""

import json
import os
from pathlib import Path

import anthropic
import openai
import pytest

QUESTION = {"role": "user", "content": "Weather in Paris?"}
TOOL = {"name": "get_weather", "description": "The weather in a city"}
SCHEMA = {"type": "object", "properties": {"city": {"type": "string"}}, "required": ["city"]}


def messages(history, tools, stream, seen):
    api = anthropic.Anthropic().messages
    request = {"model": "smollm2", "max_tokens": 50, "messages": history, "tools": [{**TOOL, "input_schema": SCHEMA}]}
    if stream:
        with api.stream(**request) as events:
            seen += [event.type for event in events]
            reply = events.get_final_message()
    else:
        reply = api.create(**request)
    results = [
        {"type": "tool_result", "tool_use_id": block.id, "content": tools[block.name](**block.input)}
        for block in reply.content
        if block.type == "tool_use"
    ]
    return reply, results and [{"role": "assistant", "content": reply.content}, {"role": "user", "content": results}]


def chat(history, tools, stream, seen):
    api, offer = openai.OpenAI().chat.completions, {"type": "function", "function": {**TOOL, "parameters": SCHEMA}}
    request = {"model": "smollm2", "max_tokens": 50, "messages": history, "tools": [offer]}
    if stream:
        with api.stream(**request, stream_options={"include_usage": True}) as events:
            seen += [event.type for event in events]
            reply = events.get_final_completion()
    else:
        reply = api.create(**request)
    message = reply.choices[0].message
    results = [
        {
            "role": "tool",
            "tool_call_id": call.id,
            "content": tools[call.function.name](**json.loads(call.function.arguments)),
        }
        for call in message.tool_calls or ()
    ]
    return reply, results and [message, *results]


def responses(history, tools, stream, seen):
    api, offer = openai.OpenAI().responses, {"type": "function", **TOOL, "parameters": SCHEMA}
    reply = api.create(model="smollm2", max_output_tokens=50, input=history, tools=[offer], stream=stream)
    if stream:  # The SDK's own helper cannot read this server's streams, which number no items.
        events = list(reply)
        seen += [event.type for event in events]
        reply = events[-1].response
    results = [
        {
            "type": "function_call_output",
            "call_id": item.call_id,
            "output": tools[item.name](**json.loads(item.arguments)),
        }
        for item in reply.output
        if item.type == "function_call"
    ]
    return reply, results and [*reply.output, *results]


@pytest.mark.parametrize("stream", [False, True], ids=["plain", "streamed"])
@pytest.mark.parametrize("turn", [messages, chat, responses])
def test_a_tool_loop(graphmind, graph_snapshot, request, turn, stream):
    tools = graphmind.wrap_tools({"get_weather": lambda city: "sunny"})
    history, seen = [QUESTION], []
    with graphmind.run("weather"):
        for _ in range(2):
            reply, more = turn(history, tools, stream, seen)
            seen.append(reply.model_dump(mode="json", warnings=False))
            history += more
    assert not more, "the model should have answered in its second turn"
    assert [call.input for call in graphmind.calls("tool:get_weather")] == [{"city": "Paris"}]
    assert graphmind.stats.model_calls == 2
    assert graphmind.usage.output_tokens > 0
    assert graphmind.graph == graph_snapshot

    folder = Path(os.environ["OUTCOMES"])
    folder.mkdir(exist_ok=True)
    (folder / request.node.name).write_text(json.dumps([seen, dict(graphmind.usage)], indent=1))
