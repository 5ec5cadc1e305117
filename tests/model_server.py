"""A loopback API that answers one script in three dialects: Messages, Chat Completions and Responses.

A script is written as for `MessagesServer`: `say()` takes the same answers, and `respond(body)` sees each request as a
Messages request. `requests` has what really arrived. OpenAI's clients take `server.openai_url`.
"""

import json

from .server import ORGANIZATION, Handler, MessagesServer, Raw, cut, sse

PROJECT = "proj_synthetic0123456789"
_FINISH = {"tool_use": "tool_calls", "max_tokens": "length", "refusal": "content_filter"}
_INCOMPLETE = {"max_tokens": "max_output_tokens", "refusal": "content_filter"}


class ModelServer(MessagesServer):
    def __init__(self, respond=None):
        super().__init__(respond)
        self.openai_url = f"{self.url}/v1"
        self.stored = {}

    def handler(self):
        return _Handler


class _Handler(Handler):
    def usual_headers(self):
        if "/messages" in self.path:
            return super().usual_headers()
        return {"x-request-id": "req_synthetic", "openai-organization": ORGANIZATION, "openai-project": PROJECT}

    def reply(self, owner, body):
        path = self.path.partition("?")[0]
        if path.endswith("/chat/completions"):
            self._answer(owner, body, _from_chat(body["messages"]), _completion, _chunks)
        elif path.endswith("/responses"):
            previous = body.get("previous_response_id")
            if previous and previous not in owner.stored:
                problem = {"message": f"Previous response with id '{previous}' not found."}
                return self._refuse(Raw(400, {"error": problem | {"code": "previous_response_not_found"}}))
            items = body.get("input", [])
            items = [{"role": "user", "content": items}] if isinstance(items, str) else items
            items = [*owner.stored.get(previous, []), *items]
            if response := self._answer(owner, body, _from_items(items), _response, _response_frames):
                owner.stored[response["id"]] = items + response["output"]
        elif path.endswith("/embeddings"):
            data = [{"object": "embedding", "index": 0, "embedding": [0.25, 0.5]}]
            usage = {"prompt_tokens": 2, "total_tokens": 2}
            self._send(Raw(200, {"object": "list", "data": data, "model": body["model"], "usage": usage}))
        else:
            super().reply(owner, body)

    def _answer(self, owner, body, turns, render, frames):
        tools = [tool.get("function", tool) for tool in body.get("tools") or []]
        asked = {"model": body.get("model", "synthetic"), "messages": _joined(turns)}
        if tools:
            asked["tools"] = [{"name": tool.get("name"), "input_schema": tool.get("parameters")} for tool in tools]
        says, message = owner.answer(asked)
        if message is None:
            return self._refuse(says)
        reply = render(message, body)
        self._deliver(says, reply, body.get("stream") and frames(reply, body, says.piece))
        return reply

    def _refuse(self, raw):
        if isinstance(raw.body, dict) and "error" in raw.body:
            usual = {"type": "invalid_request_error", "param": None, "code": None}
            raw = Raw(raw.status, {"error": usual | raw.body["error"]}, raw.headers)
        self._send(raw)


def _words(content):
    return content if isinstance(content, str) else "".join(part.get("text", "") for part in content or [])


def _said(role, content):
    words = _words(content)
    return [(role, {"type": "text", "text": words})] if words and role in ("user", "assistant") else []


def _called(call_id, function):
    try:
        arguments = json.loads(function["arguments"])
    except ValueError:
        arguments = function["arguments"]
    return "assistant", {"type": "tool_use", "id": call_id, "name": function["name"], "input": arguments}


def _returned(call_id, content):
    return "user", {"type": "tool_result", "tool_use_id": call_id, "content": _words(content)}


def _from_chat(messages):
    for message in messages:
        if message["role"] == "tool":
            yield _returned(message["tool_call_id"], message["content"])
        yield from _said(message["role"], message.get("content"))
        yield from (_called(call["id"], call["function"]) for call in message.get("tool_calls") or [])


def _from_items(items):
    for item in items:
        if item.get("type") == "function_call":
            yield _called(item["call_id"], item)
        elif item.get("type") == "function_call_output":
            yield _returned(item["call_id"], item["output"])
        else:
            yield from _said(item.get("role"), item.get("content"))


def _joined(turns):
    """Neighbouring blocks of one role are one message, and a user's lone text is a string."""
    messages = []
    for role, block in turns:
        if not messages or messages[-1]["role"] != role:
            messages.append({"role": role, "content": []})
        messages[-1]["content"].append(block)
    for message in messages:
        if message["role"] == "user" and [block["type"] for block in message["content"]] == ["text"]:
            message["content"] = message["content"][0]["text"]
    return messages


def _call_id(block):
    return block["id"].replace("toolu_", "call_")


def _arguments(block):
    return block["input"] if isinstance(block["input"], str) else json.dumps(block["input"])


def _usage(message, asked, answered):
    counts = message["usage"]
    cached = counts.get("cache_read_input_tokens", 0)
    return {
        f"{asked}_tokens": counts["input_tokens"] + cached,
        f"{answered}_tokens": counts["output_tokens"],
        "total_tokens": counts["input_tokens"] + cached + counts["output_tokens"],
        f"{asked}_tokens_details": {"cached_tokens": cached},
        f"{answered}_tokens_details": {"reasoning_tokens": 0},
    }


def _completion(message, body):
    blocks = message["content"]
    said = {"role": "assistant", "content": _words(blocks) or None, "refusal": None, "annotations": []}
    if thinking := "".join(block.get("thinking", "") for block in blocks):
        said["reasoning_content"] = thinking
    calls = [
        {"id": _call_id(block), "type": "function", "function": {"name": block["name"], "arguments": _arguments(block)}}
        for block in blocks
        if block["type"] == "tool_use"
    ]
    if calls:
        said["tool_calls"] = calls
    finish = _FINISH.get(message["stop_reason"], "stop")
    return {
        "id": message["id"].replace("msg_", "chatcmpl-"),
        "object": "chat.completion",
        "created": 1_700_000_000,
        "model": message["model"],
        "choices": [{"index": 0, "message": said, "logprobs": None, "finish_reason": finish}],
        "usage": _usage(message, "prompt", "completion"),
    }


def _chunks(completion, body, piece):
    [choice] = completion["choices"]
    said = choice["message"]
    deltas = [{"role": "assistant", "content": None if said["content"] is None else "", "refusal": None}]
    for name in ("reasoning_content", "content"):
        deltas += [{name: part} for part in cut(said.get(name) or "", piece)]
    for index, call in enumerate(said.get("tool_calls", [])):
        function = call["function"]
        deltas.append({"tool_calls": [{"index": index, **call, "function": {**function, "arguments": ""}}]})
        parts = cut(function["arguments"], piece)
        deltas += [{"tool_calls": [{"index": index, "function": {"arguments": part}}]} for part in parts]
    chunks = [{"choices": [{"index": 0, "delta": delta, "finish_reason": None}]} for delta in deltas]
    chunks.append({"choices": [{"index": 0, "delta": {}, "finish_reason": choice["finish_reason"]}]})
    if (body.get("stream_options") or {}).get("include_usage"):
        chunks.append({"choices": [], "usage": completion["usage"]})
    head = {name: completion[name] for name in ("id", "created", "model")} | {"object": "chat.completion.chunk"}
    for chunk in chunks:
        yield f"data: {json.dumps(head | chunk, ensure_ascii=False)}\n\n".encode()
    yield b"data: [DONE]\n\n"


def _item(block, tag):
    if block["type"] == "tool_use":
        call = {"call_id": _call_id(block), "name": block["name"], "arguments": _arguments(block)}
        return {"id": f"fc_{tag}", "type": "function_call", "status": "completed", **call}
    if block["type"] == "thinking":
        summary = [{"type": "summary_text", "text": block["thinking"]}]
        return {"id": f"rs_{tag}", "type": "reasoning", "summary": summary, "encrypted_content": block.get("signature")}
    if block["type"] == "text":
        content = [{"type": "output_text", "text": block["text"], "annotations": [], "logprobs": []}]
        return {"id": f"msg_{tag}", "type": "message", "status": "completed", "role": "assistant", "content": content}
    return block


def _response(message, body):
    tag, reason = message["id"].removeprefix("msg_"), _INCOMPLETE.get(message["stop_reason"])
    echoed = ("instructions", "metadata", "previous_response_id", "user")
    return {
        "id": f"resp_{tag}",
        "object": "response",
        "created_at": 1_700_000_000,
        "status": "incomplete" if reason else "completed",
        "error": None,
        "incomplete_details": reason and {"reason": reason},
        "model": message["model"],
        "output": [_item(block, f"{tag}_{index}") for index, block in enumerate(message["content"])],
        "parallel_tool_calls": True,
        "tool_choice": body.get("tool_choice", "auto"),
        "tools": body.get("tools", []),
        "usage": _usage(message, "input", "output"),
        **{name: body.get(name) for name in echoed},
    }


def _item_events(item, piece):
    if item["type"] == "function_call":
        yield "output_item.added", {"item": {**item, "status": "in_progress", "arguments": ""}}
        yield from (("function_call_arguments.delta", {"delta": part}) for part in cut(item["arguments"], piece))
        yield "function_call_arguments.done", {"name": item["name"], "arguments": item["arguments"]}
    elif item["type"] == "message":
        [part], at = item["content"], {"content_index": 0}
        yield "output_item.added", {"item": {**item, "status": "in_progress", "content": []}}
        yield "content_part.added", {**at, "part": {**part, "text": ""}}
        yield from (("output_text.delta", {**at, "delta": words, "logprobs": []}) for words in cut(part["text"], piece))
        yield "output_text.done", {**at, "text": part["text"], "logprobs": []}
        yield "content_part.done", {**at, "part": part}
    else:
        yield "output_item.added", {"item": item}
    yield "output_item.done", {"item": item}


def _response_frames(response, body, piece):
    opening = {**response, "status": "in_progress", "incomplete_details": None, "output": [], "usage": None}
    events = [("created", {"response": opening}), ("in_progress", {"response": opening})]
    for index, item in enumerate(response["output"]):
        for name, fields in _item_events(item, piece):
            events.append(
                (name, {"output_index": index, **({} if "item" in fields else {"item_id": item["id"]}), **fields})
            )
    events.append((response["status"], {"response": response}))
    for number, (name, fields) in enumerate(events):
        yield sse({"type": f"response.{name}", "sequence_number": number, **fields})
