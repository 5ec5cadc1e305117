"""The agents that are measured, and the synthetic model that they are recorded from."""

import json
import random

MODEL, GPT = "claude-synthetic", "gpt-synthetic"
DELTAS = 5000
_WORDS = ("order", "refund", "parcel", "teapot", "policy", "customer", "arrived", "broken", "the", "was", "of", "and")


def prose(size, seed):
    return " ".join(random.Random(seed).choices(_WORDS, k=size // 3))[:size]


SYSTEM = prose(4096, "system")
SCHEMAS = [
    {
        "name": f"tool_{number}",
        "description": prose(160, number),
        "input_schema": {"type": "object", "properties": {"page": {"type": "integer"}}, "required": ["page"]},
    }
    for number in range(8)
]
FUNCTIONS = [
    {"name": schema["name"], "description": schema["description"], "parameters": schema["input_schema"]}
    for schema in SCHEMAS
]
_PAGES = [prose(1024, number) for number in range(1000)]
TOOLS = {schema["name"]: lambda page: _PAGES[page] for schema in SCHEMAS}


def model(body):
    """Answers for the loopback server. The first message says what to do."""
    from tests.server import Says, text, use

    if body.get("stream"):
        return Says([text(prose(DELTAS * 6, "stream"))], piece=6)
    turn, turns = len(body["messages"]) // 2, int(body["messages"][0]["content"])
    return "Done." if turn + 1 == turns else [text("Let me look."), use(f"tool_{turn % 8}", page=turn)]


def loop(client, tools, turns):
    messages = [{"role": "user", "content": str(turns)}]
    while True:
        reply = client.messages.create(model=MODEL, max_tokens=1024, system=SYSTEM, tools=SCHEMAS, messages=messages)
        if reply.stop_reason != "tool_use":
            assert len(messages) == 2 * turns - 1
            return
        call = reply.content[-1]
        result = {"type": "tool_result", "tool_use_id": call.id, "content": tools[call.name](**call.input)}
        messages += [{"role": "assistant", "content": reply.content}, {"role": "user", "content": [result]}]


def chat_loop(client, tools, turns):
    messages = [{"role": "system", "content": SYSTEM}, {"role": "user", "content": str(turns)}]
    offered = [{"type": "function", "function": function} for function in FUNCTIONS]
    while True:
        reply = client.chat.completions.create(model=GPT, tools=offered, messages=messages).choices[0].message
        if not reply.tool_calls:
            assert len(messages) == 2 * turns
            return
        [call] = reply.tool_calls
        result = tools[call.function.name](**json.loads(call.function.arguments))
        messages += [reply, {"role": "tool", "tool_call_id": call.id, "content": result}]


def responses_loop(client, tools, turns):
    items = [{"role": "user", "content": str(turns)}]
    offered = [{"type": "function", **function} for function in FUNCTIONS]
    while True:
        output = client.responses.create(model=GPT, instructions=SYSTEM, tools=offered, input=items).output
        if (call := output[-1]).type != "function_call":
            assert len(items) == 3 * turns - 2
            return
        result = tools[call.name](**json.loads(call.arguments))
        items += [*output, {"type": "function_call_output", "call_id": call.call_id, "output": result}]


def stream(client, tools):
    with client.messages.stream(model=MODEL, max_tokens=1024, messages=[{"role": "user", "content": "Go"}]) as events:
        assert sum(1 for _ in events.text_stream) == DELTAS


def ready_made_loop(client, tools, turns):
    """The same loop with the SDK's own encoding taken out, which would drown our share. Returns the bytes sent."""
    opening = {"model": MODEL, "max_tokens": 1024, "system": SYSTEM, "tools": SCHEMAS}
    body = json.dumps({**opening, "messages": [{"role": "user", "content": str(turns)}]}).encode()
    sent = 0
    while True:
        sent += len(body)
        options = {"headers": {"content-type": "application/json"}}
        reply = client.post("/v1/messages", cast_to=object, content=body, options=options)
        if reply["stop_reason"] != "tool_use":
            return sent
        call = reply["content"][-1]
        result = {"type": "tool_result", "tool_use_id": call["id"], "content": tools[call["name"]](**call["input"])}
        added = [{"role": "assistant", "content": reply["content"]}, {"role": "user", "content": [result]}]
        body = b"%b, %b}" % (body[:-2], json.dumps(added)[1:].encode())


WORKLOADS = {
    "3 turns": lambda client, tools: loop(client, tools, 3),
    "10 turns": lambda client, tools: loop(client, tools, 10),
    "10 OpenAI chat turns": lambda client, tools: chat_loop(client, tools, 10),
    "10 OpenAI responses turns": lambda client, tools: responses_loop(client, tools, 10),
    "100 turns": lambda client, tools: loop(client, tools, 100),
    "stream": stream,
    "100 ready-made turns": lambda client, tools: ready_made_loop(client, tools, 100),
    "1000 ready-made turns": lambda client, tools: ready_made_loop(client, tools, 1000),
}
