"""One tool loop in its sync, async and streamed forms, and a model for it."""

import asyncio
import json
from concurrent.futures import ThreadPoolExecutor

from ..conftest import ask
from ..server import text, use

TOOLS = {
    "weather": lambda city: {"city": city, "degrees": len(city)},
    "rates": lambda currency: [1.25, 1.5],
    "book": lambda city, cents: f"booked {city} for {cents}",
}


def travel_model(body):
    if len(body["messages"]) == 1:
        looks = [use("weather", city="Oslo"), use("rates", currency="NOK"), use("weather", city="Bergen")]
        return [text("Let me look."), *looks]
    return [use("book", city="Oslo", cents=1999)] if len(body["messages"]) == 3 else "Oslo it is."


def asynchronous(tools):
    def convert(tool):
        async def run(**arguments):
            await asyncio.sleep(0)
            return tool(**arguments)

        return run

    return {name: convert(tool) for name, tool in tools.items()}


def _turn(message, calls, outcomes):
    results = [
        {"type": "tool_result", "tool_use_id": call.id, "content": json.dumps(outcome, default=str)}
        for call, outcome in zip(calls, outcomes, strict=True)
    ]
    return [{"role": "assistant", "content": message.content}, {"role": "user", "content": results}]


def loop(client, tools, words="Where to?", streamed=False, parallel=True):
    request = ask(words)
    while True:
        if streamed:
            with client.messages.stream(**request) as stream:
                message = stream.get_final_message()
        else:
            message = client.messages.create(**request)
        if not (calls := [block for block in message.content if block.type == "tool_use"]):
            return message.content[-1].text
        with ThreadPoolExecutor(8 if parallel else 1) as pool:
            jobs = [pool.submit(tools[call.name], **call.input) for call in calls]
        request["messages"] += _turn(message, calls, [job.exception() or job.result() for job in jobs])


async def async_loop(client, tools, words="Where to?", streamed=False):
    request = ask(words)
    while True:
        if streamed:
            async with client.messages.stream(**request) as stream:
                message = await stream.get_final_message()
        else:
            message = await client.messages.create(**request)
        if not (calls := [block for block in message.content if block.type == "tool_use"]):
            return message.content[-1].text
        outcomes = await asyncio.gather(*(tools[call.name](**call.input) for call in calls), return_exceptions=True)
        request["messages"] += _turn(message, calls, outcomes)
