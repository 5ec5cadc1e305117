"""A recording in the agent's terms, without what differs each time that it is recorded. `show` and `diff` read this."""

from __future__ import annotations

import hashlib
import json
import re
from collections import Counter
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from .._base.json_values import as_object, whole_numbers
from .._cassettes import store
from .._cassettes.scrub import Scrubber
from .._wire.anthropic.messages import blocks_of
from .._wire.dialects import dialect_of, reply_in
from .._wire.request import Part, Request
from .._wire.response import Response

_OPAQUE = {"signature", "encrypted_content", "encrypted_index", "encrypted_stdout", "request_id"}
_VARYING = {"created_at", "ended_at", "expires_at", "updated_at", "retrieved_at", "latencyMs"}
_REPLY_BASICS = {"id", "type", "role", "model", "content", "stop_reason", "usage"}
_MINTED_ID = re.compile(r"\b(msgbatch|msg|file|container|skill|req|srvtoolu|mcptoolu|toolu|tooluse)_[\w-]+")
_MINTED_KEYS = {"id", "file_id", "toolUseId"}
_INPUT_TOKENS = ("input_tokens", "cache_read_input_tokens", "cache_creation_input_tokens")


class Entry(NamedTuple):
    """One thing that was said or set, such as `("user", "Hello")`."""

    label: str
    text: str


Message = tuple[Entry, ...]


@dataclass(eq=False)
class Call:
    number: int
    endpoint: str
    settings: dict[str, str]
    messages: list[Message]
    # What the model said, in the form in which an agent sends it back, and how the reply ended.
    said: Message = ()
    ending: Message = ()
    tokens: str = ""


@dataclass
class Transcript:
    calls: list[Call]
    served: Message


def read(path: Path) -> Transcript:
    recording = store.scrubbed(store.load(path), Scrubber())
    reader = _Reader()
    pairs: list[tuple[Request, Response | None]] = [(item.request, item.response) for item in recording.exchanges]
    pairs += [(request, None) for request in recording.unanswered]
    calls = [reader.call(number, *pair) for number, pair in enumerate(pairs, 1)]
    served = [Entry("tool", name) for name in sorted(recording.served_tools)]
    # Parallel tools are recorded in the order in which they finished, which is chance.
    for item in sorted(recording.tool_results, key=lambda item: (item.name, _json(item.arguments))):
        verb = "raised" if item.raised else "returned"
        served.append(Entry(f"{item.name} {_json(item.arguments)} {verb}", _json(item.outcome)))
    return Transcript(calls, tuple(served))


def _json(value: Any) -> str:
    return json.dumps(whole_numbers(value), ensure_ascii=False, sort_keys=True)


def _words(value: Any) -> str:
    return value if isinstance(value, str) else _json(value)


def _entry(label: str, text: str, rest: dict[str, Any]) -> Entry:
    """Whatever has no wording of its own follows as JSON, so that no change can hide."""
    return Entry(label, f"{text} {_json(rest)}" if rest and text else _json(rest) if rest else text)


class _Reader:
    def __init__(self) -> None:
        self._names: dict[str, str] = {}
        self._minted: Counter[str] = Counter()
        self._replies: dict[str, int] = {}
        # Successive requests share their parts, so each is worded once.
        self._messages: dict[Part, tuple[Message, list[tuple[int, Any]]]] = {}
        self._fields: dict[tuple[str, Part], list[Entry]] = {}

    def call(self, number: int, request: Request, response: Response | None) -> Call:
        settings: dict[str, str] = {}
        for item in sorted(request.fields.items(), key=lambda item: (item[0] in ("system", "tools"), item[0])):
            if item not in self._fields:
                self._fields[item] = self._setting(item[0], item[1].value)
            settings.update(self._fields[item])
        if (answered := self._replies.get(dialect_of(request).continued_reply(request) or "")) is not None:
            rest = {**as_object(request.get("thread")), "previous_message_id": f"<the reply {number - answered} back>"}
            settings["thread"] = _json(self._plain(rest))
        messages, marks = [], {}
        for index, part in enumerate(request.messages or (), -len(request.messages or ())):
            if part not in self._messages:
                blocks = enumerate(blocks_of(part.value))
                marked = [(place, block["cache_control"]) for place, block in blocks if block.get("cache_control")]
                self._messages[part] = self._message(part.value), marked
            message, marked = self._messages[part]
            messages.append(message)
            marks.update({f"messages[{index}].content[{place}]": mark for place, mark in marked})
        if marks:  # Agents move these along. Counted from the end, they stay the same from turn to turn.
            settings["cache marks"] = _json(self._plain(marks))
        call = Call(number, f"{request.method} {self._plain(request.endpoint)}", settings, messages)
        self._add_reply(call, request, response)
        return call

    def _setting(self, name: str, value: Any) -> list[Entry]:
        if name == "stream" and value is False:
            return []
        if name == "tools" and isinstance(value, list) and all(isinstance(tool, dict) for tool in value):
            names = [_words(tool.get("name", tool.get("type"))) for tool in value]
            if len(set(names)) == len(names):
                return [Entry("tools", ", ".join(names)), *map(self._tool, names, value)]
        if name == "system" and isinstance(value, list):
            blocks = (self._block("system", block, keep_mark=True) for block in value)
            return [Entry("system", "\n".join(entry.text for entry in blocks))]
        # A schema is the user's own, whatever its keys are called.
        return [Entry(name, _words(value if name.startswith("output_") else self._plain(value)))]

    def _tool(self, name: str, tool: dict[str, Any]) -> Entry:
        rest = {key: item for key, item in tool.items() if key not in ("name", "description") and item is not None}
        lines = [_words(tool.get("description") or ""), *(f"{key}: {_json(rest[key])}" for key in sorted(rest))]
        return Entry(f"tool {name}", "\n".join(filter(None, lines)))

    def _message(self, message: Any) -> Message:
        if not isinstance(message, dict) or not isinstance(message.get("content"), str | list):
            return (Entry("message", _json(self._plain(message))),)
        role, content = _words(message.get("role")), message["content"]
        self._name_tool_uses(message)
        entries = [self._block(role, block) for block in ([content] if isinstance(content, str) else content)]
        rest = self._plain({key: item for key, item in message.items() if key not in ("role", "content")})
        return (*entries, _entry(role, "", rest)) if rest or not entries else tuple(entries)

    def _name_tool_uses(self, message: dict[str, Any]) -> None:
        """An id gives way to the tool's name, which no call added elsewhere can shift."""
        seen: Counter[str] = Counter()
        for block in blocks_of(message):
            if str(block.get("type")).endswith("tool_use") and isinstance(block.get("id"), str):
                seen[name := _words(block.get("name"))] += 1
                self._names[str(block["id"])] = name if seen[name] == 1 else f"{name} #{seen[name]}"

    def _block(self, role: str, block: Any, keep_mark: bool = False) -> Entry:
        if not isinstance(block, dict):
            return Entry(role, _words(self._plain(block)))
        rest = self._plain({key: item for key, item in block.items() if keep_mark or key != "cache_control"})
        kind = _words(rest.pop("type", ""))
        if kind == "text":
            return _entry(role, _words(rest.pop("text", "")), rest)
        if kind == "thinking":
            return _entry(f"{role} thinks", _words(rest.pop("thinking", "")), rest)
        if kind == "redacted_thinking":
            return Entry(f"{role} thinks", "(redacted)")
        if kind.endswith("tool_use"):
            name, _ = rest.pop("id", None), rest.pop("name", None)
            label = f"{role} calls {_words(name or block.get('name'))}{'' if kind == 'tool_use' else ' on the server'}"
            return _entry(label, _json(rest.pop("input", None)), rest)
        if kind.endswith("tool_result"):
            verb = "fails" if rest.pop("is_error", False) else "returns"
            content = rest.pop("content", "")
            if isinstance(content, list) and all(isinstance(item, dict) and "text" in item for item in content):
                content = "\n".join(self._block("", item, keep_mark=True).text for item in content)
            label = f"{_words(rest.pop('tool_use_id', 'a tool'))} {verb}"
            is_usual = (role == "user") == (kind == "tool_result") and role in ("user", "assistant")
            return _entry(label if is_usual else f"{label} (as {role})", _words(content), rest)
        return _entry(f"{role} {kind}".rstrip(), "", rest)

    def _add_reply(self, call: Call, request: Request, response: Response | None) -> None:
        if response is None:
            call.ending = (Entry("no reply", "a script, a fault or an abort dealt with this request"),)
            return
        reply, frames = reply_in(response, dialect_of(request)), response.frames or []
        message: Any = reply and reply.raw
        if not request.is_step or message is None or not isinstance(message.get("content"), list):
            self._name_minted([response.json, frames])
            call.ending = (Entry(f"HTTP {response.status}", self._whole_body(response)),)
            return
        self._replies[_words(message.get("id"))] = call.number
        self._name_tool_uses(message)
        self._name_minted([message["content"], message.get("container")])
        call.said = self._message({"role": "assistant", "content": message["content"]}) if message["content"] else ()
        rest = self._plain({key: item for key, item in message.items() if key not in _REPLY_BASICS})
        ending = [_entry("stop", _words(message.get("stop_reason") or "(none)"), rest)]
        if message.get("model") not in (None, request.model):
            ending.append(Entry("answered by", _words(message["model"])))
        for frame in frames:
            if isinstance(frame, str) and re.search(r"(?m)^data:", frame):
                ending.append(Entry("unread event", self._plain(frame.strip())))
            elif isinstance(frame, dict) and frame.get("type") in (None, "error"):
                ending.append(Entry("stream error", _json(self._plain(frame.get("error", frame)))))
        if response.ended:
            ending.append(Entry("stream", "the connection broke" if response.ended == "cut" else "closed early"))
        call.ending, call.tokens = tuple(ending), _tokens(message.get("usage"))

    def _whole_body(self, response: Response) -> str:
        if response.frames is not None:
            return "\n".join(_words(self._plain(frame)) for frame in response.frames)
        if response.raw is None:
            return _json(self._plain(response.json))
        try:
            return _words(self._plain(response.raw.decode()))
        except UnicodeDecodeError:
            return _fingerprint(response.raw, len(response.raw))

    def _name_minted(self, value: Any, key: str = "") -> None:
        """Numbers the ids that the API made up for files, containers and batches."""
        if isinstance(value, dict):
            for name in sorted(value.keys() - {"input"}):
                self._name_minted(value[name], name)
        elif isinstance(value, list):
            for item in value:
                self._name_minted(item, key)
        elif key in _MINTED_KEYS and (minted := _MINTED_ID.fullmatch(str(value))) and value not in self._names:
            self._minted[minted[1]] += 1
            self._names[value] = f"<{minted[1]} {self._minted[minted[1]]}>"

    def _plain(self, value: Any, key: str = "") -> Any:
        """The value without ids, signatures, times, and the nulls and defaults that some SDK versions add."""
        if isinstance(value, str):
            if key.endswith("id") and value in self._names:
                return self._names[value]
            return _MINTED_ID.sub(lambda found: self._names.get(found[0], found[0]), value)
        if isinstance(value, list):
            return [self._plain(item, key) for item in value]
        if not isinstance(value, dict):
            return value
        if key in ("input", "input_schema", "metadata"):  # The user's own, where every key counts.
            return {name: self._plain(item, "input") for name, item in value.items()}
        if value.get("type") == "base64" and isinstance(data := value.get("data"), str):
            value = {**value, "data": _fingerprint(data.encode(errors="replace"), len(data) * 3 // 4)}
        return {
            name: self._plain(item, name)
            for name, item in value.items()
            if item is not None
            and name not in _OPAQUE
            and name not in _VARYING
            and (name, item) not in (("caller", {"type": "direct"}), ("citations", []))
        }


def _fingerprint(data: bytes, size: int) -> str:
    return f"<{size:,} bytes, {hashlib.sha256(data).hexdigest()[:12]}>"


def _tokens(usage: Any) -> str:
    counts = {name: number for name, number in usage.items() if type(number) is int} if type(usage) is dict else {}
    # Whether the cache was warm is chance, so its share is not told apart.
    read = sum(counts.get(name, 0) for name in _INPUT_TOKENS)
    return f"{read:,} in, {counts.get('output_tokens', 0):,} out" if counts else ""
