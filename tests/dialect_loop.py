"""One conversation with tools, written against each of the three dialects with the real SDKs."""

import json

from .conftest import MODEL, connect, connect_openai

DIALECTS = ["messages", "chat", "responses"]


class Talk:
    """`say` returns the model's last text. In a stream, text and arguments are put together from the deltas."""

    def __init__(self, gm, server, dialect="messages", stream=False, tools=None, system="Be kind.", model=MODEL):
        self.client = gm.wrap_client((connect if dialect == "messages" else connect_openai)(server, max_retries=0))
        self.stream, self.tools, self.system, self.model = stream, tools or {}, system, model
        self.history = []
        self._step = getattr(self, f"_{dialect}")

    def say(self, words):
        self.history.append({"role": "user", "content": words})
        while (text := self._step()) is None:
            pass
        return text

    def _run(self, name, arguments):
        result = self.tools[name](**arguments)
        return result if isinstance(result, str) else json.dumps(result, default=str)

    def _messages(self):
        request = {"model": self.model, "max_tokens": 99, "system": self.system, "messages": self.history}
        if self.stream:
            with self.client.messages.stream(**request) as stream:
                blocks = stream.get_final_message().content
        else:
            blocks = self.client.messages.create(**request).content
        self.history.append({"role": "assistant", "content": blocks})
        calls = [block for block in blocks if block.type == "tool_use"]
        if not calls:
            return blocks[-1].text
        results = [
            {"type": "tool_result", "tool_use_id": it.id, "content": self._run(it.name, it.input)} for it in calls
        ]
        self.history.append({"role": "user", "content": results})
        return None

    def _chat(self):
        request = {"model": self.model, "messages": [{"role": "system", "content": self.system}, *self.history]}
        if self.stream:
            with self.client.chat.completions.stream(**request) as stream:
                said = stream.get_final_completion().choices[0].message
        else:
            said = self.client.chat.completions.create(**request).choices[0].message
        calls = [
            {
                "id": it.id,
                "type": "function",
                "function": {"name": it.function.name, "arguments": it.function.arguments},
            }
            for it in said.tool_calls or ()
        ]
        self.history.append({"role": "assistant", "content": said.content, **({"tool_calls": calls} if calls else {})})
        for call in said.tool_calls or ():
            result = self._run(call.function.name, json.loads(call.function.arguments))
            self.history.append({"role": "tool", "tool_call_id": call.id, "content": result})
        return None if calls else said.content

    def _responses(self):
        request = {"model": self.model, "instructions": self.system, "input": self.history}
        if self.stream:
            events = list(self.client.responses.create(**request, stream=True))
            reply = events[-1].response
            whole = "".join(it.arguments if it.type == "function_call" else it.content[0].text for it in reply.output)
            assert "".join(event.delta for event in events if event.type.endswith(".delta")) == whole
        else:
            reply = self.client.responses.create(**request)
        self.history += [item.model_dump(exclude_none=True) for item in reply.output]
        calls = [item for item in reply.output if item.type == "function_call"]
        for call in calls:
            result = self._run(call.name, json.loads(call.arguments))
            self.history.append({"type": "function_call_output", "call_id": call.call_id, "output": result})
        return None if calls else reply.output_text
