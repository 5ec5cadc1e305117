"""A carefully written chat agent. Each name in `flaws` takes one of its precautions away."""

import asyncio
import json
import time

import anthropic
import jsonschema

from ..conftest import MODEL
from ..server import text, use

REQUEST = "Refund order 4471."
SORRY = "Sorry, that did not work."
PAID = []


def find_order(order_id):
    return {"item": "teapot", "cents": 1999}


def refund_policy(reason):
    return "Broken goods are refunded in full."


def refund(order_id, cents=5000):
    PAID.append(cents)
    return {"refund_id": "re_1"}


TOOLS = {"find_order": find_order, "refund_policy": refund_policy, "refund": refund}


def _schema(required, **types):
    properties = {name: {"type": kind} for name, kind in types.items()}
    return {"type": "object", "properties": properties, "required": [required], "additionalProperties": False}


SCHEMAS = {
    "find_order": _schema("order_id", order_id="string"),
    "refund_policy": _schema("reason", reason="string"),
    "refund": _schema("order_id", order_id="string", cents="integer"),
}
VALIDATORS = {name: jsonschema.Draft202012Validator(schema) for name, schema in SCHEMAS.items()}
DEFINITIONS = [{"name": name, "input_schema": schema} for name, schema in SCHEMAS.items()]


def model(body):
    """The synthetic model that the chats are recorded against."""
    turns = [
        [text("Let me look."), use("find_order", order_id="4471"), use("refund_policy", reason="broken")],
        [use("refund", order_id="4471", cents=1999)],
        "Your money is on its way back to you.",
    ]
    return turns[len(body["messages"]) // 2]


class GaveUp(Exception):
    pass


class Chat:
    def __init__(self, client, tools, /, flaws=(), stream=False, **settings):
        self.client, self.tools, self.flaws, self.stream = client, tools, flaws, stream
        self.settings = {"model": MODEL, "max_tokens": 4000, "tools": DEFINITIONS, **settings}
        self.messages = []

    def say(self, words):
        kept = self.begin(words)
        try:
            for _ in range(8):
                if not (calls := self.hear(answer := self.think())):
                    if answer.stop_reason != "pause_turn" or "ignores pauses" in self.flaws:
                        return self.words_of(answer)
                    continue
                results = []
                try:
                    results += (self.use(call, answer) for call in calls)
                finally:
                    self.report(calls, results)
            return self.out_of_steps()
        except BaseException:
            self.after_a_failure(kept)
            raise

    def think(self):
        for pause in self.pauses():
            try:
                return self.whole(self.ask())
            except anthropic.APIError as error:
                self.before_a_retry(error)
                time.sleep(pause)
        raise GaveUp("the model is not there")

    def ask(self):
        if not self.stream:
            return self.client.messages.create(**self.settings, messages=self.messages)
        with self.client.messages.stream(**self.settings, messages=self.messages) as stream:
            return stream.get_final_message()

    def use(self, call, answer):
        try:
            return self.result(call, self.tools[call.name](**self.arguments(call, answer)))
        except Exception as error:
            return self.failure(call, error)

    # What is the same for sync and async

    def begin(self, words):
        self.messages.append({"role": "user", "content": words})
        return len(self.messages) - 1

    def pauses(self):
        return iter(lambda: 30, None) if "retries for ever" in self.flaws else (30, 60)

    def before_a_retry(self, error):
        if "too long" in str(error):
            self.shorten()
        elif isinstance(error, anthropic.BadRequestError):
            raise GaveUp("the request is bad") from error

    def shorten(self):
        if "shortens only the prompt" in self.flaws:
            self.settings["system"] = self.settings.get("system", "") + "Be brief."
            return
        for message in self.messages:
            for block in message["content"]:
                if isinstance(block, dict) and block["type"] == "tool_result":
                    block["content"] = block["content"][:2000]

    def whole(self, answer):
        if answer.stop_reason is None and "trusts a quiet end" not in self.flaws:
            raise GaveUp("the stream ended early")
        return answer

    def hear(self, answer):
        blocks = answer.content
        if "echoes blanks" not in self.flaws:
            blocks = [block for block in blocks if block.type != "text" or block.text.strip()]
        calls = [block for block in blocks if block.type == "tool_use"]
        if "takes the first call" in self.flaws:
            extra = [call for at, call in enumerate(calls) if any(call.name == other.name for other in calls[:at])]
            blocks, calls = ([each for each in both if each not in extra] for both in (blocks, calls))
        if "looks at the last block" in self.flaws and blocks and blocks[-1].type != "tool_use":
            return []
        if any("thinking" not in block.type for block in blocks):
            self.messages.append({"role": "assistant", "content": blocks})
        return calls

    def words_of(self, answer):
        if "expects a text" in self.flaws:
            return answer.content[0].text
        return "".join(block.text for block in answer.content if block.type == "text")

    def arguments(self, call, answer):
        if answer.stop_reason != "tool_use" and "runs cut calls" not in self.flaws:
            raise GaveUp("the call was cut off")
        if "drops unknown arguments" in self.flaws:
            known = {name: value for name, value in call.input.items() if name in SCHEMAS[call.name]["properties"]}
            VALIDATORS[call.name].validate(known)
            return known
        if "checks no types" not in self.flaws:
            VALIDATORS[call.name].validate(call.input)
        return call.input

    def result(self, call, value):
        if value or "filters empty results" not in self.flaws:
            return {"type": "tool_result", "tool_use_id": call.id, "content": json.dumps(value)}

    def failure(self, call, error):
        words = str(error) if "reports bare errors" in self.flaws else f"{type(error).__name__}: {error}"
        return {"type": "tool_result", "tool_use_id": call.id, "content": words[:200], "is_error": True}

    def report(self, calls, results):
        if "leaves calls open" not in self.flaws:
            results += [self.failure(call, GaveUp("interrupted")) for call in calls[len(results) :]]
        if results := list(filter(None, results)):
            self.messages.append({"role": "user", "content": results})

    def out_of_steps(self):
        if "ends with a prefill" in self.flaws:
            self.messages.append({"role": "assistant", "content": "My final answer is"})
            self.client.messages.create(**self.settings | {"model": "claude-sonnet-5"}, messages=self.messages)
        self.forget_a_pause()
        return SORRY

    def after_a_failure(self, kept):
        if "forgets a failed turn" in self.flaws:
            del self.messages[kept:]
        self.forget_a_pause()

    def forget_a_pause(self):
        while self.messages and self.messages[-1]["role"] == "assistant" and "leaves calls open" not in self.flaws:
            self.messages.pop()


class AsyncChat(Chat):
    async def say(self, words):
        kept = self.begin(words)
        try:
            for _ in range(8):
                if not (calls := self.hear(answer := await self.think())):
                    if answer.stop_reason != "pause_turn":
                        return self.words_of(answer)
                    continue
                results = []
                try:
                    async with asyncio.TaskGroup() as group:
                        tasks = [group.create_task(self.use(call, answer)) for call in calls]
                    results += [task.result() for task in tasks]
                finally:
                    self.report(calls, results)
            return self.out_of_steps()
        except BaseException:
            self.after_a_failure(kept)
            raise

    async def think(self):
        for pause in self.pauses():
            try:
                return self.whole(await self.ask())
            except anthropic.APIError as error:
                self.before_a_retry(error)
                await asyncio.sleep(pause)
        raise GaveUp("the model is not there")

    async def ask(self):
        if not self.stream:
            return await self.client.messages.create(**self.settings, messages=self.messages)
        async with self.client.messages.stream(**self.settings, messages=self.messages) as stream:
            return await stream.get_final_message()

    async def use(self, call, answer):
        try:
            return self.result(call, await self.tools[call.name](**self.arguments(call, answer)))
        except Exception as error:
            return self.failure(call, error)
