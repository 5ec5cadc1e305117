"""One small agent in each of the three dialects, written as each SDK's users write it."""

import json
from dataclasses import dataclass

import anthropic
import pytest

from ..conftest import MODEL, connect, connect_openai
from ..flavors import Flavor, done, listed

SCHEMA = {"type": "object", "properties": {"city": {"type": "string"}}, "required": ["city"]}
THREADS = Flavor("threads")


@dataclass
class Said:
    """A reply. Each call is its id, its tool's name and its arguments, and `echo` is what goes into the history."""

    text: str
    calls: list
    stop: str
    echo: list


@dataclass
class Api:
    streams: bool = False
    flavor: Flavor = THREADS

    def ask(self, client, words="Weather?", **more):
        return self.flavor.run(lambda: self.step(client, [{"role": "user", "content": words}], **more))

    def loop(self, client, tools, words="Weather?", **more):
        return self.flavor.run(lambda: self.converse(client, tools, words, **more))

    async def converse(self, client, tools, words="Weather?", **more):
        history = [{"role": "user", "content": words}]
        offered = [self.offer(name) for name in tools]
        while (said := await self.step(client, history, tools=offered, **more)).calls:
            results = []
            for id, name, arguments in said.calls:
                try:
                    results.append((id, str(await done(tools[name](**arguments)))))
                except LookupError as error:
                    results.append((id, repr(error)))
            history += [*said.echo, *self.reports(results)]
        return said.text

    async def step(self, client, history, **more):
        if not self.streams:
            return self.read(await done(self.resource(client).create(**self.request(history, **more))))
        async with self.flavor.entered(self.resource(client).stream(**self.request(history, **more))) as stream:
            await listed(stream)
            return self.read(await done(getattr(stream, self.final)()))

    def open_stream(self, client, words="Weather?"):
        return self.resource(client).create(**self.request([{"role": "user", "content": words}]), stream=True)


class Messages(Api):
    name, final, history, limit, cut_short = "messages", "get_final_message", "messages", "max_tokens", "max_tokens"
    sdk, auto, text_part = anthropic, {"type": "auto"}, "text"

    def client(self, server, **options):
        return connect(server, self.flavor.is_async, **options)

    def resource(self, client):
        return client.messages

    def request(self, history, system=None, **more):
        return {
            "model": MODEL,
            "max_tokens": 100,
            "messages": history,
            **({"system": system} if system else {}),
            **more,
        }

    def offer(self, name):
        return {"name": name, "input_schema": SCHEMA}

    def read(self, message):
        calls = [(block.id, block.name, block.input) for block in message.content if block.type == "tool_use"]
        words = "".join(block.text for block in message.content if block.type == "text")
        return Said(words, calls, message.stop_reason, [{"role": "assistant", "content": message.content}])

    def reports(self, results):
        blocks = [{"type": "tool_result", "tool_use_id": id, "content": text} for id, text in results]
        return [{"role": "user", "content": blocks}]


class OpenAI(Api):
    auto = "auto"

    @property
    def sdk(self):
        return pytest.importorskip("openai")

    def client(self, server, **options):
        return connect_openai(server, self.flavor.is_async, **options)


class Chat(OpenAI):
    name, final, history, limit = "chat", "get_final_completion", "messages", "max_completion_tokens"
    cut_short, text_part = "length", "text"

    def resource(self, client):
        return client.chat.completions

    def request(self, history, system=None, **more):
        usage = {"stream_options": {"include_usage": True}} if self.streams else {}
        messages = [{"role": "system", "content": system}] * bool(system) + history
        return {"model": "gpt-synthetic", "messages": messages, **usage, **more}

    def offer(self, name):
        return {"type": "function", "function": {"name": name, "parameters": SCHEMA}}

    def read(self, completion):
        message, stop = completion.choices[0].message, completion.choices[0].finish_reason
        calls = [
            (call.id, call.function.name, json.loads(call.function.arguments)) for call in message.tool_calls or ()
        ]
        return Said(message.content or "", calls, stop, [message])

    def reports(self, results):
        return [{"role": "tool", "tool_call_id": id, "content": text} for id, text in results]


class Responses(OpenAI):
    name, final, history, limit = "responses", "get_final_response", "input", "max_output_tokens"
    cut_short, text_part = "max_output_tokens", "input_text"

    def resource(self, client):
        return client.responses

    def request(self, history, system=None, **more):
        return {"model": "gpt-synthetic", "input": history, **({"instructions": system} if system else {}), **more}

    def offer(self, name):
        return {"type": "function", "name": name, "parameters": SCHEMA}

    def read(self, response):
        calls = [item for item in response.output if item.type == "function_call"]
        stop = response.incomplete_details.reason if response.incomplete_details else response.status
        calls = [(call.call_id, call.name, json.loads(call.arguments)) for call in calls]
        return Said(response.output_text, calls, stop, response.output)

    def reports(self, results):
        return [{"type": "function_call_output", "call_id": id, "output": text} for id, text in results]


def each(*kinds, streams=(False, True), flavors=("threads",)):
    """Runs a test with each of these as its `api`."""
    apis = [
        kind(streamed, Flavor(flavor))
        for kind in kinds or (Messages, Chat, Responses)
        for streamed in streams
        for flavor in flavors
    ]
    names = [f"{api.name}-{'streamed' if api.streams else 'plain'}-{api.flavor.name}" for api in apis]
    return pytest.mark.parametrize("api", apis, ids=names)


each_plain, each_streamed = each(streams=[False]), each(streams=[True])
