"""The words for the requests and replies of either dialect. They are Anthropic's, so that vendors can be compared."""

from __future__ import annotations

import itertools
import re
from collections.abc import Callable, Mapping
from dataclasses import replace

from msgspec import structs

from ..._base.json_values import Json, JsonObject, as_list, as_object, objects_in
from ..anthropic.wording import MessageWording
from ..frames import Frame, event_of
from ..meaning import ModelReply
from ..request import Part, Request
from ..wording import Entry, Message, as_json, fingerprint
from .requests import counts_in_matching
from .streams import is_done

_DATA_URL = re.compile(r"(data:[\w/+.-]*;base64,)(.*)", re.DOTALL)


class OpenAIWording(MessageWording):
    minted_id = re.compile(r"\b(resp|conv|msg|fc|rs|ws|mcpl?|mcpr|ci|cntr|cfile|file|vs|batch|call|chatcmpl)[_-][\w-]+")
    minted_keys = frozenset({"id", "file_id", "container_id"})
    varying = MessageWording.varying | {"created", "completed_at", "system_fingerprint", "timings", "obfuscation"}
    varying |= {"thought_signature"}

    def __init__(
        self,
        shown_message: Callable[[Json], Json],
        shown_reply: Callable[[JsonObject], JsonObject],
        tool_names: Mapping[str, str],
    ) -> None:
        super().__init__(tool_names)
        self._shown_message, self._shown_reply = shown_message, shown_reply
        self._shown: dict[Part, Json] = {}
        self._turns: dict[tuple[Part, ...], Part] = {}

    def request(self, number: int, request: Request) -> tuple[dict[str, str], list[Message]]:
        fields = {
            name: part
            for name, part in request.fields.items()
            if counts_in_matching(name, part.value) and name != request.route.history_field
        }
        turns = [self._turn(tuple(parts)) for _, parts in itertools.groupby(request.messages or (), self._side)]
        settings, messages = self.worded(replace(request, fields=fields, messages=turns))
        if earlier := self.earlier_reply(number, request.get("previous_response_id")):
            settings["previous_response_id"] = earlier
        return settings, messages

    def _side(self, part: Part) -> object:
        """The items of one reply are one turn, and so are the results that follow them."""
        if part not in self._shown:
            self._shown[part] = self._shown_message(part.value)
        match self._shown[part]:
            case {"role": "assistant", "content": list(), **rest} if not rest:
                return "model"
            case {"content": [{"type": "tool_result"}]}:
                return "results"
        return object()

    def _turn(self, parts: tuple[Part, ...]) -> Part:
        if parts not in self._turns:
            first, *rest = shown = [self._shown[part] for part in parts]
            blocks = [block for each in shown for block in as_list(as_object(each).get("content"))]
            self._turns[parts] = Part({**as_object(first), "content": blocks} if rest else first)
        return self._turns[parts]

    def setting(self, name: str, value: Json) -> list[Entry]:
        if name == "tools" and isinstance(value, list) and len(tools := objects_in(value)) == len(value):
            value = [*map(_flat_tool, tools)]
        elif name in ("response_format", "text"):  # A schema is the user's own, whatever its keys are called.
            return [Entry(name, as_json(value))]
        return super().setting(name, value)

    def message(self, message: Json) -> Message:
        return self.blocks(self._shown_message(message))

    def reply(self, number: int, reply: ModelReply, frames: list[Frame]) -> tuple[Message, Message] | None:
        events = [event_of(frame) or frame for frame in frames if not is_done(frame)]
        notes: list[Frame] = [each for each in events if isinstance(each, str)]
        notes += ({"type": "error", "error": each.get("error") or each} for each in objects_in(events) if _fails(each))
        return super().reply(number, structs.replace(reply, raw=self._shown_reply(reply.raw)), notes)

    def plain(self, value: Json, key: str = "") -> Json:
        if isinstance(value, str) and (data := _DATA_URL.fullmatch(value)):
            return data[1] + fingerprint(data[2].encode(errors="replace"), len(data[2]) * 3 // 4)
        return super().plain(value, key)


def _flat_tool(tool: JsonObject) -> JsonObject:
    kind = str(tool.get("type"))
    flat = {name: item for name, item in tool.items() if name != kind and item != "function"}
    return flat | as_object(tool.get(kind))


def _fails(event: JsonObject) -> bool:
    return bool(event.get("error")) or event.get("type") == "error"
