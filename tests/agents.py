"""A plain tool loop, and a recording of it, for tests of the harness."""

import json

from pytest_graphmind import GraphMind

from .conftest import ask, connect
from .server import use

SCHEMAS = [{"name": name, "input_schema": {"type": "object"}} for name in ("look_up", "pay")]
TOOLS = {"look_up": lambda order: {"order": order, "cents": 500}, "pay": lambda cents: f"paid {cents}"}


def shop_model(body):
    last = body["messages"][-1]["content"]
    if len(body["messages"]) == 1:
        return [use("look_up", order="A1")]
    if last[0].get("is_error"):
        return "That failed."
    return [use("pay", cents=500)] if len(body["messages"]) == 3 else "Paid."


def loop(client, tools, /, words="Refund A1", **more):
    """Reports a tool's exception to the model, as most agents do."""
    request = ask(words, **{"tools": SCHEMAS, "system": "Be kind.", **more})
    while True:
        reply = client.messages.create(**request)
        calls = [block for block in reply.content if block.type == "tool_use"]
        if not calls:
            return reply.content[0].text
        results = [_result(tools, call) for call in calls]
        request["messages"] += [{"role": "assistant", "content": reply.content}, {"role": "user", "content": results}]


def _result(tools, call):
    block = {"type": "tool_result", "tool_use_id": call.id}
    try:
        return {**block, "content": json.dumps(tools[call.name](**call.input), default=str)}
    except Exception as error:
        return {**block, "content": repr(error), "is_error": True}


def run_shop(gm, server, functions=TOOLS, replay=None, **more):
    return loop(gm.wrap_client(connect(server)), gm.wrap_tools(functions, replay=replay), **more)


def record_shop(server, path, **more):
    """Records three steps, and leaves the server's counts at zero."""
    server.respond = shop_model
    with GraphMind(cassette=path, mode="record") as gm:
        assert run_shop(gm, server, **more) == "Paid."
    server.requests.clear()
    server.connections = 0
    return path


def payloads(gm, kind):
    return [event.payload.to_wire() for event in gm.events if event.type == kind]


def sources(gm):
    return [request.source for request in gm.requests]
