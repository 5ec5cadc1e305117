"""A tool loop on each of LiteLLM's ways to either vendor."""

import asyncio
import inspect
import json
from dataclasses import dataclass

import pytest

TOOL = {"name": "look_up", "description": "A price"}
SCHEMA = {"type": "object", "properties": {"order": {"type": "string"}}}
CLAUDE, GPT = "anthropic/claude-sonnet-4-5", "openai/gpt-4o"


@dataclass
class Way:
    function: str
    model: str
    stream: bool

    def __repr__(self):
        return f"{self.function}-{self.model.partition('/')[0]}-{'stream' if self.stream else 'plain'}"

    def __call__(self, look_up, words="Price of A1?", **options):
        """A tool loop. It returns the model's last words."""

        async def loop():
            turn = getattr(self, "_" + self.function.removeprefix("a").replace("create", "messages"))
            history = [{"role": "user", "content": words}]
            while not (said := await turn(history, look_up, options)):
                pass
            return said

        if self.function.startswith("a"):
            return asyncio.run(loop())
        with pytest.raises(StopIteration) as stopped:
            loop().send(None)
        return stopped.value.value

    async def _call(self, **request):
        import litellm

        function = getattr(litellm.anthropic.messages if "create" in self.function else litellm, self.function)
        result = function(model=self.model, stream=self.stream, **request)
        result = await result if inspect.isawaitable(result) else result
        if not self.stream:
            return result
        return [chunk async for chunk in result] if self.function.startswith("a") else list(result)

    async def _completion(self, history, look_up, options):
        import litellm

        tools = [{"type": "function", "function": {**TOOL, "parameters": SCHEMA}}]
        result = await self._call(messages=history, tools=tools, **options)
        message = (litellm.stream_chunk_builder(result) if self.stream else result).choices[0].message
        for call in message.tool_calls or ():
            answer = look_up(**json.loads(call.function.arguments))
            history += [message, {"role": "tool", "tool_call_id": call.id, "content": answer}]
        return message.content

    async def _responses(self, history, look_up, options):
        result = await self._call(input=history, tools=[{"type": "function", **TOOL, "parameters": SCHEMA}], **options)
        result = result[-1].response if self.stream else result
        for call in (item for item in result.output if item.type == "function_call"):
            answer = look_up(**json.loads(call.arguments))
            echo = {"type": "function_call", "call_id": call.call_id, "name": call.name, "arguments": call.arguments}
            history += [echo, {"type": "function_call_output", "call_id": call.call_id, "output": answer}]
        return result.output_text

    async def _messages(self, history, look_up, options):
        result = await self._call(messages=history, max_tokens=50, tools=[{**TOOL, "input_schema": SCHEMA}], **options)
        [block] = [read_block(b"".join(result))] if self.stream else result["content"]
        if block["type"] == "text":
            return block["text"]
        answer = {"type": "tool_result", "tool_use_id": block["id"], "content": look_up(**block["input"])}
        history += [{"role": "assistant", "content": [block]}, {"role": "user", "content": [answer]}]


def read_block(stream):
    events = [json.loads(line[5:]) for line in stream.splitlines() if line.startswith(b"data:")]
    [block] = [event["content_block"] for event in events if "content_block" in event]
    deltas = [event["delta"] for event in events if event["type"] == "content_block_delta"]
    text = "".join(delta.get("text", delta.get("partial_json")) for delta in deltas)
    return block | ({"text": text} if block["type"] == "text" else {"input": json.loads(text)})


ROUTES = [("completion", CLAUDE), ("completion", GPT), ("responses", GPT)]
WAYS = [Way(a + name, model, stream) for name, model in ROUTES for a in ("", "a") for stream in (False, True)]
# Its Rust extension sends these, and has no sync form.
WAYS += [Way("acreate", CLAUDE, stream) for stream in (False, True)]
each_way = pytest.mark.parametrize("way", WAYS, ids=repr)
