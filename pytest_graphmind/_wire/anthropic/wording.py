"""The words for Anthropic's requests, messages and replies."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Container, Mapping

from ..._base.json_values import Json, JsonObject, as_object
from ..frames import Frame
from ..meaning import ModelReply
from ..request import Part, Request
from ..wording import Entry, Message, as_json, fingerprint, words
from .messages import blocks_of
from .requests import continued_reply

_OPAQUE = {"signature", "encrypted_content", "encrypted_index", "encrypted_stdout", "request_id"}
_REPLY_BASICS = {"id", "type", "role", "model", "content", "stop_reason", "usage"}


def _entry(label: str, text: str, rest: JsonObject) -> Entry:
    """Whatever has no wording of its own follows as JSON, so that no change can hide."""
    return Entry(label, f"{text} {as_json(rest)}" if rest and text else as_json(rest) if rest else text)


class MessageWording:
    minted_id = re.compile(r"\b(msgbatch|msg|file|container|skill|req|srvtoolu|mcptoolu|toolu|tooluse)_[\w-]+")
    minted_keys = frozenset({"id", "file_id", "toolUseId"})
    varying = frozenset({"created_at", "ended_at", "expires_at", "updated_at", "retrieved_at", "latencyMs"})

    def __init__(self, tool_names: Mapping[str, str]) -> None:
        self._names = dict(tool_names)
        self._minted: Counter[str] = Counter()
        self._replies: dict[str, int] = {}
        # Successive requests share their parts, so each is worded once.
        self._messages: dict[Part, tuple[Message, list[tuple[int, Json]]]] = {}
        self._fields: dict[tuple[str, Part], list[Entry]] = {}

    def request(self, number: int, request: Request) -> tuple[dict[str, str], list[Message]]:
        settings, messages = self.worded(request)
        if earlier := self.earlier_reply(number, continued_reply(request)):
            rest = {**as_object(request.get("thread")), "previous_message_id": earlier}
            settings["thread"] = as_json(self.plain(rest))
        return settings, messages

    def earlier_reply(self, number: int, id: Json) -> str | None:
        return f"<the reply {number - self._replies[str(id)]} back>" if id and str(id) in self._replies else None

    def worded(self, request: Request) -> tuple[dict[str, str], list[Message]]:
        settings: dict[str, str] = {}
        for item in sorted(request.fields.items(), key=lambda item: (item[0] in ("system", "tools"), item[0])):
            if item not in self._fields:
                self._fields[item] = self.setting(item[0], item[1].value)
            settings.update(self._fields[item])
        messages, marks = [], {}
        for index, part in enumerate(request.messages or (), -len(request.messages or ())):
            if part not in self._messages:
                blocks = enumerate(blocks_of(part.value))
                marked = [(place, block["cache_control"]) for place, block in blocks if block.get("cache_control")]
                self._messages[part] = self.blocks(part.value), marked
            message, marked = self._messages[part]
            messages.append(message)
            marks.update({f"messages[{index}].content[{place}]": mark for place, mark in marked})
        if marks:  # Agents move these along. Counted from the end, they stay the same from turn to turn.
            settings["cache marks"] = as_json(self.plain(marks))
        return settings, messages

    def setting(self, name: str, value: Json) -> list[Entry]:
        if name == "stream" and value is False:
            return []
        if name == "tools" and isinstance(value, list) and all(isinstance(tool, dict) for tool in value):
            names = [words(tool.get("name", tool.get("type"))) for tool in value]
            if len(set(names)) == len(names):
                return [Entry("tools", ", ".join(names)), *map(self._tool, names, value)]
        if name == "system" and isinstance(value, list):
            blocks = (self._block("system", block, keep_mark=True) for block in value)
            return [Entry("system", "\n".join(entry.text for entry in blocks))]
        # A schema is the user's own, whatever its keys are called.
        return [Entry(name, words(value if name.startswith("output_") else self.plain(value)))]

    def _tool(self, name: str, tool: JsonObject) -> Entry:
        rest = {key: item for key, item in tool.items() if key not in ("name", "description") and item is not None}
        lines = [words(tool.get("description") or ""), *(f"{key}: {as_json(rest[key])}" for key in sorted(rest))]
        return Entry(f"tool {name}", "\n".join(filter(None, lines)))

    def message(self, message: Json) -> Message:
        return self.blocks(message)

    def blocks(self, message: Json) -> Message:
        if not isinstance(message, dict) or not isinstance(message.get("content"), str | list):
            return (Entry("message", as_json(self.plain(message))),)
        role, content = words(message.get("role")), message["content"]
        self._name_tool_uses(message)
        entries = [self._block(role, block) for block in ([content] if isinstance(content, str) else content)]
        rest = self._rest(message, ("role", "content"))
        return (*entries, _entry(role, "", rest)) if rest or not entries else tuple(entries)

    def _name_tool_uses(self, message: JsonObject) -> None:
        """An id gives way to the tool's name, which no call added elsewhere can shift."""
        seen: Counter[str] = Counter()
        for block in blocks_of(message):
            if str(block.get("type")).endswith("tool_use") and isinstance(block.get("id"), str):
                seen[name := words(block.get("name"))] += 1
                self._names[str(block["id"])] = name if seen[name] == 1 else f"{name} #{seen[name]}"

    def _block(self, role: str, block: Json, keep_mark: bool = False) -> Entry:
        if not isinstance(block, dict):
            return Entry(role, words(self.plain(block)))
        rest = self._rest(block, () if keep_mark else ("cache_control",))
        kind = words(rest.pop("type", ""))
        if kind == "text":
            return _entry(role, words(rest.pop("text", "")), rest)
        if kind == "refusal":
            return _entry(f"{role} refuses", words(rest.pop("refusal", "")), rest)
        if kind == "thinking":
            return _entry(f"{role} thinks", words(rest.pop("thinking", "")), rest)
        if kind == "redacted_thinking":
            return Entry(f"{role} thinks", "(redacted)")
        if kind.endswith("tool_use"):
            name, _ = rest.pop("id", None), rest.pop("name", None)
            label = f"{role} calls {words(name or block.get('name'))}{'' if kind == 'tool_use' else ' on the server'}"
            return _entry(label, as_json(rest.pop("input", None)), rest)
        if kind.endswith("tool_result"):
            verb = "fails" if rest.pop("is_error", False) else "returns"
            content = rest.pop("content", "")
            if isinstance(content, list) and all(isinstance(item, dict) and "text" in item for item in content):
                content = "\n".join(self._block("", item, keep_mark=True).text for item in content)
            label = f"{words(rest.pop('tool_use_id', 'a tool'))} {verb}"
            is_usual = (role == "user") == (kind == "tool_result") and role in ("user", "assistant")
            return _entry(label if is_usual else f"{label} (as {role})", words(content), rest)
        return _entry(f"{role} {kind}".rstrip(), "", rest)

    def reply(self, number: int, reply: ModelReply, frames: list[Frame]) -> tuple[Message, Message] | None:
        if not isinstance(content := reply.raw.get("content"), list):
            return None
        self._replies[reply.id] = number
        self._name_tool_uses(reply.raw)
        self.learn_ids([content, reply.raw.get("container")])
        said = self.blocks({"role": "assistant", "content": content}) if content else ()
        ending = [_entry("stop", words(reply.stop_reason or "(none)"), self._rest(reply.raw, _REPLY_BASICS))]
        for frame in frames:
            if isinstance(frame, str) and re.search(r"(?m)^data:", frame):
                ending.append(Entry("unread event", words(self.plain(frame.strip()))))
            elif isinstance(frame, dict) and frame.get("type") in (None, "error"):
                ending.append(Entry("stream error", as_json(self.plain(frame.get("error", frame)))))
        return said, tuple(ending)

    def _rest(self, fields: JsonObject, worded: Container[str]) -> JsonObject:
        return as_object(self.plain({key: item for key, item in fields.items() if key not in worded}))

    def learn_ids(self, value: Json, key: str = "") -> None:
        """Numbers the ids that the API made up for files, containers and batches."""
        if isinstance(value, dict):
            for name in sorted(value.keys() - {"input"}):
                self.learn_ids(value[name], name)
        elif isinstance(value, list):
            for item in value:
                self.learn_ids(item, key)
        elif (
            key in self.minted_keys
            and (minted := self.minted_id.fullmatch(str(value)))
            and minted[0] not in self._names
        ):
            self._minted[minted[1]] += 1
            self._names[minted[0]] = f"<{minted[1]} {self._minted[minted[1]]}>"

    def plain(self, value: Json, key: str = "") -> Json:
        """The value without ids, signatures, times, and the nulls and defaults that some SDK versions add."""
        if isinstance(value, str):
            if key.endswith("id") and value in self._names:
                return self._names[value]
            return self.minted_id.sub(lambda found: self._names.get(found[0], found[0]), value)
        if isinstance(value, list):
            return [self.plain(item, key) for item in value]
        if not isinstance(value, dict):
            return value
        if key in ("input", "input_schema", "metadata"):  # The user's own, where every key counts.
            return {name: self.plain(item, "input") for name, item in value.items()}
        if value.get("type") == "base64" and isinstance(data := value.get("data"), str):
            value = {**value, "data": fingerprint(data.encode(errors="replace"), len(data) * 3 // 4)}
        return {
            name: self.plain(item, name)
            for name, item in value.items()
            if item is not None
            and name not in _OPAQUE
            and name not in self.varying
            and (name, item) not in (("caller", {"type": "direct"}), ("citations", []))
        }


wording = MessageWording
