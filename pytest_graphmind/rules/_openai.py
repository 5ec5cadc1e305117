"""The rules for the tool histories of OpenAI's two APIs, Chat Completions and Responses."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Mapping
from itertools import pairwise
from typing import NamedTuple

from .._base.json_values import as_text
from ._catalog import Violation, violation
from ._messages import wrong_type
from ._request import Block, Data, as_list, as_object, blocks_of, shown

LONGEST_CHAT_ID, _LONGEST_RESPONSES_ID = 40, 64
_CALLS = ("function_call", "custom_tool_call")
_OUTPUTS = ("function_call_output", "custom_tool_call_output")
_IN_PLACE_OF_CONTENT = ("tool_calls", "function_call", "audio", "refusal")


def _listed(value: object, path: str) -> list[Block]:
    return blocks_of(as_list(value), path)


def _not_text(data: Data, key: str, path: str, may_be_parts: bool = False) -> Iterator[Violation]:
    if not isinstance(value := data.get(key), str | list | tuple if may_be_parts else str):
        yield wrong_type(f"{path}.{key}", "a string or a list of parts" if may_be_parts else "a string", value)


def _long_id(call: Block, key: str, longest: int) -> Iterator[Violation]:
    if (length := len(call.text(key))) > longest:
        message = f"the id has {length} characters, and may have {longest}"
        yield violation("tool-call-id-length", f"{call.path}.{key}", message)


def chat(body: Data) -> Iterator[Violation]:
    if body.get("messages") in ([], ()):
        yield violation("messages-empty", "messages", "a request needs at least one message")
    calls: list[Block] = []
    # How many results each call of the latest message that is no result still lacks.
    due: Counter[str] = Counter()
    for message in _listed(body.get("messages"), "messages"):
        if message.text("role") != "tool":
            yield from _unanswered(calls, due, f"before {message.path}")
            calls = _listed(message.data.get("tool_calls"), f"{message.path}.tool_calls")
            due = Counter(call.text("id") for call in calls)
            yield from _chat_message(message, calls)
            continue
        id, path = message.text("tool_call_id"), f"{message.path}.tool_call_id"
        yield from _not_text(message.data, "content", message.path, may_be_parts=True)
        if id not in due:
            yield violation("tool-result-orphan", path, f"{shown(id)} is no call of the message before these results")
        elif not due[id]:
            yield violation("tool-result-duplicate", path, f"the call {shown(id)} already has a result")
        else:
            due[id] -= 1
    yield from _unanswered(calls, due, "after it")


def _unanswered(calls: list[Block], due: Mapping[str, int], where: str) -> Iterator[Violation]:
    for call in calls:
        if due[call.text("id")]:
            name = as_text(as_object(call.data.get(call.type or "function")).get("name"))
            message = f"the call {shown(call.text('id'))} to {shown(name)} needs a `tool` message {where}"
            yield violation("tool-result-missing", call.path, message)


def _chat_message(message: Block, calls: list[Block]) -> Iterator[Violation]:
    if message.text("role") != "assistant":
        return
    if message.data.get("tool_calls") in ([], ()):
        yield violation("tool-calls-empty", f"{message.path}.tool_calls", "leave the field out if there are no calls")
    if message.data.get("content") is None and not any(map(message.data.get, _IN_PLACE_OF_CONTENT)):
        problem = "a message with no tool calls needs content; leave an empty reply out of the history"
        yield violation("assistant-content-null", f"{message.path}.content", problem)
    for call in calls:
        yield from _long_id(call, "id", LONGEST_CHAT_ID)
        if call.type == "function":
            yield from _not_text(as_object(call.data.get("function")), "arguments", f"{call.path}.function")


class _Held(NamedTuple):
    """What the server keeps of a response, for the requests that go on from it."""

    items: list[Block]
    # Whether every request and reply that led to it was seen.
    is_whole: bool


class Responses:
    """Some of these rules go by the replies that were seen."""

    def __init__(self) -> None:
        self._held: dict[str, _Held] = {}
        self._call_ids: set[str] = set()
        # For the id of an item, that of the reasoning right before it.
        self._reasoning_of: dict[str, str] = {}

    def observe(self, body: Data, response: Data) -> None:
        items, sent = _listed(response.get("output"), "output"), _listed(body.get("input"), "input")
        self._held[as_text(response.get("id"))] = _Held(items, self._sees_all(body, sent))
        self._call_ids.update(item.text("call_id") for item in (*items, *sent))
        for before, item in pairwise(items):
            if before.type == "reasoning" and before.text("id") and item.text("id") and item.type != "reasoning":
                self._reasoning_of[item.text("id")] = before.text("id")

    def _continued(self, body: Data) -> _Held | None:
        previous = as_text(body.get("previous_response_id"))
        return self._held.get(previous) if previous else _Held([], is_whole=True)

    def _sees_all(self, body: Data, items: list[Block]) -> bool:
        held = self._continued(body)
        return bool(held and held.is_whole and not body.get("conversation") and not any(map(_hides_items, items)))

    def check(self, body: Data) -> Iterator[Violation]:
        items = _listed(body.get("input"), "input")
        earlier = held.items if (held := self._continued(body)) else []
        yield from self._pairs(body, items, earlier)
        yield from self._reasoning(body, items, earlier)
        seen = {item.text("id") for item in earlier}
        for item in items:
            # Frameworks give one made-up id to all the items that came from another vendor.
            if (id := item.text("id")) in seen and id.startswith(("rs_", "fc_", "msg_")):
                message = f"the conversation already holds the item {shown(id)}"
                yield violation("item-id-duplicate", f"{item.path}.id", message, sure=item.type != "message")
            seen.add(id)

    def _pairs(self, body: Data, items: list[Block], earlier: list[Block]) -> Iterator[Violation]:
        outputs = [item for item in items if item.type.endswith("_output")]
        answered = {item.text("call_id") for item in outputs}
        is_plain = not any(map(_hides_items, items))
        for call, path in (*((it, "previous_response_id") for it in earlier), *((it, it.path) for it in items)):
            id = call.text("call_id")
            if call.type in _CALLS and id not in answered and is_plain and not call.data.get("async"):
                message = f"the call {shown(id)} to {shown(call.text('name'))} needs a {call.type}_output in `input`"
                yield violation("tool-result-missing", path, message, sure=call.text("status") in ("", "completed"))
        for call in items:
            if call.type == "function_call":
                yield from _long_id(call, "call_id", _LONGEST_RESPONSES_ID)
                yield from _not_text(call.data, "arguments", call.path)
        called, sees_all = (
            {it.text("call_id") for it in items if it.type.endswith("_call")},
            self._sees_all(body, items),
        )
        held = self._call_ids if body.get("previous_response_id") else ()
        for output in outputs:
            if output.type in _OUTPUTS:
                yield from _not_text(output.data, "output", output.path, may_be_parts=True)
                if sees_all and (id := output.text("call_id")) and id not in called and id not in held:
                    yield violation("tool-result-orphan", f"{output.path}.call_id", f"no call has the id {shown(id)}")

    def _reasoning(self, body: Data, items: list[Block], earlier: list[Block]) -> Iterator[Violation]:
        # The API knows what belongs together from what it has stored.
        is_stored, ids = body.get("store") is not False, {item.text("id") for item in (*earlier, *items)}
        for item, following in zip(items, [*items[1:], None], strict=False):
            id = item.text("id")
            if item.type == "reasoning" and id.startswith("rs_") and not (following and _may_be_the_models(following)):
                message = f"the reasoning {shown(id)} needs the item that followed it; send both or neither"
                yield violation("reasoning-alone", item.path, message, sure=is_stored)
            if (reasoning := self._reasoning_of.get(id)) and reasoning not in ids and is_stored:
                message = (
                    f"the item {shown(id)} needs the reasoning {shown(reasoning)} before it, or must lose its `id`"
                )
                yield violation("reasoning-missing", item.path, message, sure=self._sees_all(body, items))


def _hides_items(item: Block) -> bool:
    return item.type in ("item_reference", "compaction") or not (item.type or item.text("role"))


def _may_be_the_models(item: Block) -> bool:
    return item.text("role") in ("", "assistant") and item.type not in _OUTPUTS
