"""Small shop agents. Each takes `bug=True` to have one planted bug, and is otherwise correct."""

import asyncio
import json
from concurrent.futures import ThreadPoolExecutor, wait

import anthropic

from ..conftest import MODEL
from ..server import text, use

SORRY = "Sorry, that did not work."
SCHEMAS = [{"name": name, "input_schema": {"type": "object"}} for name in ("stock", "price", "charge")]


def stock(item):
    return {"left": 7}


def price(item):
    return {"cents": 1999}


def charge(item, cents=0):
    return {"receipt": "r1"}


TOOLS = {"stock": stock, "price": price, "charge": charge}


def model(body):
    """The synthetic model that the agents are recorded against."""
    turns = [
        [text("Let me look."), use("stock", item="teapot"), use("price", item="teapot")],
        [use("charge", item="teapot", cents=1999)],
        "It is yours.",
    ]
    return turns[len(body["messages"]) // 2]


def request(messages):
    return {"model": MODEL, "max_tokens": 100, "tools": SCHEMAS, "messages": messages}


def ok(id, value):
    return {"type": "tool_result", "tool_use_id": id, "content": json.dumps(value)}


def failed(id, words):
    return {"type": "tool_result", "tool_use_id": id, "content": words, "is_error": True}


def use_tool(tools, call):
    try:
        return ok(call.id, tools[call.name](**call.input))
    except Exception as error:
        return failed(call.id, repr(error))


def loop(client, tools, think=None, act=None):
    """A correct agent. The others replace how it gets a reply, or how it runs the tools."""
    think = think or (lambda messages: client.messages.create(**request(messages)).content)
    act = act or (lambda calls: [use_tool(tools, call) for call in calls])
    messages = [{"role": "user", "content": "Buy me a teapot."}]
    while True:
        content = think(messages)
        if not (calls := [block for block in content if block.type == "tool_use"]):
            return "".join(block.text for block in content)
        messages += [{"role": "assistant", "content": content}, {"role": "user", "content": act(calls)}]


def charges_again_after_a_timeout(client, tools, bug):
    worth_retrying = (ConnectionError, TimeoutError) if bug else ConnectionError

    def attempt(call):
        try:
            return ok(call.id, tools[call.name](**call.input))
        except worth_retrying:
            return use_tool(tools, call)

    return loop(client, tools, act=lambda calls: list(map(attempt, calls)))


def drops_a_failed_result(client, tools, bug):
    def act(calls):
        results = [use_tool(tools, call) for call in calls]
        return [result for result in results if not (bug and result.get("is_error"))]

    return loop(client, tools, act=act)


def pairs_results_as_threads_finish(client, tools, bug):
    def act(calls):
        futures, done = {}, []
        with ThreadPoolExecutor() as pool:
            for call in calls:
                futures[future := pool.submit(tools[call.name], **call.input)] = call
                future.add_done_callback(done.append)
                # With this head start the bug stays hidden, as it does where the first tool is the quicker one.
                wait([future], timeout=0.03)
        owners = calls if bug else [futures[future] for future in done]
        return [ok(call.id, future.result()) for call, future in zip(owners, done, strict=True)]

    return loop(client, tools, act=act)


async def pairs_results_as_tasks_finish(client, tools, bug):
    async def run(call):
        return call, await tools[call.name](**call.input)

    messages = [{"role": "user", "content": "Buy me a teapot."}]
    while True:
        reply = await client.messages.create(**request(messages))
        if not (calls := [block for block in reply.content if block.type == "tool_use"]):
            return reply.content[0].text
        done = [await task for task in asyncio.as_completed([asyncio.create_task(run(call)) for call in calls])]
        results = [ok((asked if bug else call).id, value) for asked, (call, value) in zip(calls, done, strict=True)]
        messages += [{"role": "assistant", "content": reply.content}, {"role": "user", "content": results}]


def retries_a_tool_for_ever(client, tools, bug):
    def attempt(call):
        attempts = 0
        while bug or (attempts := attempts + 1) < 4:
            try:
                return ok(call.id, tools[call.name](**call.input))
            except ConnectionError:
                continue
        return failed(call.id, "unreachable")

    return loop(client, tools, act=lambda calls: list(map(attempt, calls)))


def acts_on_half_a_stream(client, tools, bug):
    def think(messages):
        with client.messages.stream(**request(messages)) as stream:
            called = False
            try:
                for event in stream:
                    called |= event.type == "input_json"
            except Exception:
                if not (bug and called):
                    raise
            return stream.current_message_snapshot.content

    return loop(client, tools, think=think)


def runs_tools_again_when_it_restarts_a_stream(client, tools, bug):
    results = {}

    def think(messages, attempts=2):
        try:
            with client.messages.stream(**request(messages)) as stream:
                for event in stream:
                    if event.type == "content_block_stop" and event.content_block.type == "tool_use":
                        call = event.content_block
                        if bug or call.id not in results:
                            results[call.id] = use_tool(tools, call)
                return stream.get_final_message().content
        except anthropic.APIStatusError:
            if attempts == 1:
                raise
            return think(messages, attempts - 1)

    return loop(client, tools, think=think, act=lambda calls: [results[call.id] for call in calls])


def crashes_while_reporting_a_tool_error(client, tools, bug):
    def attempt(call):
        try:
            return ok(call.id, tools[call.name](**call.input))
        except Exception as error:
            return failed(call.id, error.message if bug else repr(error))

    return loop(client, tools, act=lambda calls: list(map(attempt, calls)))


def expects_a_status_on_every_api_error(client, tools, bug):
    try:
        return loop(client, tools)
    except anthropic.APIError as error:
        return f"{SORRY} ({error.status_code if bug else type(error).__name__})"


def repeats_its_tools_when_the_api_fails(client, tools, bug):
    last = []

    def act(calls):
        last[:] = calls
        return [use_tool(tools, call) for call in calls]

    def think(messages):
        try:
            return client.messages.create(**request(messages)).content
        except anthropic.APIError:
            if bug and last:
                messages[-1] = {"role": "user", "content": act(last)}
            return client.messages.create(**request(messages)).content

    return loop(client, tools, think=think, act=act)


def swallows_an_abort(client, tools, bug):
    for _ in iter(int, 1) if bug else range(1):
        try:
            return loop(client, tools)
        except anthropic.APIError:
            return SORRY
        except Exception:
            continue


def nudges_with_empty_text(client, tools, bug):
    def think(messages):
        try:
            return client.messages.create(**request(messages)).content
        except anthropic.InternalServerError:
            again = [{"role": "user", "content": [text("" if bug else "Please try again.")]}]
            return client.messages.create(**request(messages + again)).content

    return loop(client, tools, think=think)
