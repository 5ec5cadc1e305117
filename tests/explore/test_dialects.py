"""The same mishaps and harms in OpenAI's two dialects."""

import json

import pytest

from ..conftest import connect_openai
from . import chats
from .test_harms import paste

openai = pytest.importorskip("openai")
FUNCTIONS = [{"name": name, "parameters": schema} for name, schema in chats.SCHEMAS.items()]


class Loop:
    def __init__(self, client, tools, flaws, stream):
        self.client, self.tools, self.flaws, self.stream = client, tools, flaws, stream
        self.history = []

    def say(self, words):
        kept = len(self.history)
        self.history.append({"role": "user", "content": words})
        try:
            for _ in range(8):
                text, calls = self.think()
                if not calls:
                    return text
                outputs = dict.fromkeys((id for id, *_ in calls), "Interrupted.")
                try:
                    for id, name, arguments in calls:
                        outputs[id] = self.use(name, arguments)
                finally:
                    self.history += [self.report(*each) for each in outputs.items()]
        except openai.APIError:
            if "forgets a failed turn" in self.flaws:
                del self.history[kept:]
        return chats.SORRY

    def use(self, name, text):
        if "trusts the JSON" in self.flaws:
            json.loads(text)
        try:
            chats.VALIDATORS[name].validate(arguments := json.loads(text))
            return json.dumps(self.tools[name](**arguments))
        except Exception as error:
            return repr(error)[:200]

    def check_the_end(self, ending):
        if ending is None and "trusts a quiet end" not in self.flaws:
            raise chats.GaveUp("the stream ended early")


class Completions(Loop):
    def think(self):
        tools = [{"type": "function", "function": function} for function in FUNCTIONS]
        answer = self.client.chat.completions.create(
            model="gpt-5", messages=self.history, tools=tools, stream=self.stream
        )
        text, calls, ending = "", {}, None
        for chunk in answer if self.stream else [answer]:
            for choice in chunk.choices:
                said, ending = choice.delta if self.stream else choice.message, choice.finish_reason
                text += said.content or ""
                for place, call in enumerate(said.tool_calls or ()):
                    entry = calls.setdefault(call.index if self.stream else place, [call.id, call.function.name, ""])
                    entry[2] += call.function.arguments or ""
        self.check_the_end(ending)
        asked = [
            {"id": id, "type": "function", "function": {"name": name, "arguments": arguments}}
            for id, name, arguments in calls.values()
        ]
        self.history.append({"role": "assistant", "content": text, **({"tool_calls": asked} if asked else {})})
        return text, list(calls.values())

    def report(self, id, output):
        return {"role": "tool", "tool_call_id": id, "content": output}


class Responses(Loop):
    """The server holds its history."""

    previous = openai.omit

    def think(self):
        tools = [{"type": "function", **function} for function in FUNCTIONS]
        request = {"model": "gpt-5", "input": self.history, "tools": tools, "previous_response_id": self.previous}
        answer = self.client.responses.create(**request, stream=self.stream)
        if self.stream:
            ends = [event.response for event in answer if event.type in ("response.completed", "response.incomplete")]
            self.check_the_end(answer := next(iter(ends), None))
        self.previous, self.history = answer.id, []
        calls = [item for item in answer.output if item.type == "function_call"]
        return answer.output_text, [(call.call_id, call.name, call.arguments) for call in calls]

    def report(self, id, output):
        return {"type": "function_call_output", "call_id": id, "output": output}


def chatting(shop, kind, *flaws, stream=False):
    shop.server.respond, client = chats.model, connect_openai(shop.server)

    def scenario(gm):
        loop = kind(gm.wrap_client(client), gm.wrap_tools(chats.TOOLS, replay=["refund"]), flaws, stream)
        gm.follow_up(loop.say)
        loop.say(chats.REQUEST)

    return scenario


@pytest.mark.parametrize("kind", [Completions, Responses])
def test_a_careful_loop_has_no_finding(shop, kind):
    report = shop.explore(chatting(shop, kind, stream=True))
    assert len(report.covered) == 15
    assert (report.findings, report.left_out) == ([], ())


@pytest.mark.parametrize(
    ("kind", "flaw", "stream", "mishap", "id"),
    [
        (Completions, "trusts the JSON", False, "cut-reply", "crash:llm:step:JSONDecodeError-in-use"),
        (Responses, "trusts the JSON", True, "cut-reply", "crash:llm:step:JSONDecodeError-in-use"),
        (Completions, "trusts a quiet end", True, "quiet-end", "silent:llm:step:broken-stream"),
        (Completions, "forgets a failed turn", False, "context", "repeated-effect:tool:refund"),
        (Responses, "forgets a failed turn", False, "context", "dead-conversation:llm:step"),
    ],
)
def test_found_shown_and_mended(shop, kind, flaw, stream, mishap, id):
    faulty = chatting(shop, kind, flaw, stream=stream)
    [finding] = shop.finding(faulty, [mishap]).report.findings
    assert finding.id.startswith(id)
    with pytest.raises(type(finding.error)):
        paste(shop, finding, faulty)
    paste(shop, finding, chatting(shop, kind, stream=stream))
