"""One refund conversation: the synthetic model's side of it, and a small agent on the plain SDK."""

import asyncio
import contextlib
import inspect

import pytest

from pytest_graphmind import AbortError

from ..conftest import MODEL
from ..server import last_text, use

QUESTION = "Please refund order 4471."
ANSWER = "You said: refunded 4471"
SCHEMA = {"name": "refund", "input_schema": {"type": "object", "properties": {"order_id": {"type": "string"}}}}


def respond(body):
    if len(body["messages"]) == 1:
        return [use("refund", order_id="4471")]
    result = body["messages"][-1]["content"][-1]["content"]
    return f"You said: {result if isinstance(result, str) else last_text({'messages': [{'content': result}]})}"


def refund(order_id: str) -> str:
    """Pays an order back."""
    return f"refunded {order_id}"


async def _resolved(value):
    return await value if inspect.isawaitable(value) else value


async def _think(client, streamed, **request):
    if not streamed:
        return await _resolved(client.messages.create(**request))
    async with contextlib.AsyncExitStack() as stack:
        manager = client.messages.stream(**request)
        enter = stack.enter_async_context if hasattr(manager, "__aenter__") else stack.enter_context
        return await _resolved((await _resolved(enter(manager))).get_final_message())


async def converse(client, tool=refund, streamed=False, model=MODEL):
    """Takes a sync or an async client."""
    messages = [{"role": "user", "content": QUESTION}]
    while True:
        reply = await _think(client, streamed, model=model, max_tokens=100, tools=[SCHEMA], messages=messages)
        [block] = reply.content
        if block.type == "text":
            return block.text
        result = {"type": "tool_result", "tool_use_id": block.id, "content": tool(**block.input)}
        messages += [{"role": "assistant", "content": reply.content}, {"role": "user", "content": [result]}]


def run(client, *arguments, **options):
    async def once():
        try:
            return await converse(client, *arguments, **options)
        finally:
            await _resolved(client.close())

    return asyncio.run(once())


def assert_holds_and_aborts(gm, agent):
    """`agent()` makes the recorded run, with its `refund` tool wrapped."""
    hold = gm.hold("tool:refund")
    job = gm.start(agent)
    with hold as pause:
        assert (pause.input, pause.requests) == ({"order_id": "4471"}, [])
        assert pause.instance_id.startswith("toolu_synthetic")
        pause.abort()
    with pytest.raises(AbortError):
        job.result(10)
    assert [sent.source for sent in gm.requests] == ["recorded"]
    assert gm.calls("tool:refund")[0].executions == 0
