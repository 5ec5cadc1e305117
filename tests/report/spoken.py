"""Every text, thought, tool name and argument in a vcrpy cassette, found with no help from the package."""

import gzip
import json
import re
from collections import defaultdict

import yaml

from ..corpus import _Loader, content_of

_WORDS = {"text", "thinking", "content", "reasoning", "reasoning_content", "refusal", "output", "cited_text"}
_WORDS |= {"system", "instructions", "input", "name"}
_ARGUMENTS = {"input", "arguments", "partial_json", "action"}
_OF_REQUESTS = ("messages", "system", "input", "instructions")
# What a reply repeats of its request, and pieces that are also there whole.
_NOT_SPOKEN = {"tools", "tool_choice", "logprobs", "prompt_filter_results", "metadata", "format", "usage"}


def spoken_in(path):
    data = path.read_bytes()
    found = []
    document = yaml.load(gzip.decompress(data) if path.suffix == ".gz" else data, _Loader)
    pairs = [(item["request"], item["response"]) for item in document.get("interactions", ())]
    for sent, received in pairs or zip(document["requests"], document["responses"], strict=True):
        if not re.search(r"/messages|/invoke|/converse|/chat/completions|/responses", sent["uri"]):
            continue
        request, reply = json.loads(content_of(sent) or "{}"), content_of(received)
        found += _texts({name: request[name] for name in _OF_REQUESTS if name in request})
        try:
            found += _texts(json.loads(reply))
        except ValueError:
            events = re.findall(r"(?m)^data: ?(\{.*)", reply.decode(errors="replace"))
            found += _streamed(map(json.loads, events))
    return [text for text in dict.fromkeys(found) if text.strip()]


def _texts(value, name="", is_argument=False):
    if isinstance(value, dict):
        for key, each in value.items():
            # An agent may sign the reply that it sends back. That name is no tool's, and nobody said it.
            is_signature = (key, value.get("role")) == ("name", "assistant")
            if (key not in _NOT_SPOKEN and not is_signature) or is_argument:
                is_given = key in _ARGUMENTS and bool(name) and not isinstance(each, list)
                yield from _texts(each, key, (is_argument or is_given) and key != "type")
    elif isinstance(value, list):
        for each in value:
            yield from _texts(each, name, is_argument)
    elif isinstance(value, str) and (is_argument or name in _WORDS):
        try:
            inner = json.loads(value)
        except ValueError:
            inner = None
        yield from _texts(inner, name, True) if isinstance(inner, dict | list) else [value]


def _streamed(events):
    joined = defaultdict(str)

    def add(delta, place):
        for key, each in delta.items():
            if isinstance(each, str) and key in _WORDS | _ARGUMENTS:
                joined[*place, key] += each
        for detail in delta.get("reasoning_details") or ():
            add(detail, (*place, "details"))
        for call in delta.get("tool_calls") or ():
            add(call.get("function", {}), (*place, call.get("index")))

    for event in events:
        if event.get("type") in ("content_block_start", "response.output_item.done"):
            yield from _texts(event)
        elif event.get("type") == "content_block_delta":
            add(event["delta"], [event["index"]])
        for choice in event.get("choices") or ():
            add(choice.get("delta") or {}, [choice.get("index")])
    for (*_, key), text in joined.items():
        yield from _texts(text, key, key in _ARGUMENTS)
