"""Checks thinking that is sent back against the reply that it came in.

The API checks each block against its own signature, so evidence is keyed by signature too, and a block that no
observed reply held is never judged.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass

from .._base.json_values import as_text
from ._binding import Prefix, digest, signature, thinking_with_prefixes
from ._catalog import Violation, violation
from ._request import THINKING, Block, Data, Request, Turn, as_list, as_object, blocks_of

_EDGE = "<edge>"
_OTHER = "<other>"
_AS_IT_CAME = "send the reply's content back exactly as it came"


@dataclass(frozen=True)
class _Origin:
    """How a thinking block first appeared."""

    text: str
    neighbours: tuple[str, str]
    """Each a signature, `_OTHER` for another kind of block, or `_EDGE` for an end of the reply."""
    bound: bool
    prefix: Prefix | None
    """None if the server held the conversation, or was allowed to drop from it."""
    previous: str | None
    earlier: int
    """The last known thinking block before it, and how many there were."""


def _with_neighbours(blocks: list[Block]) -> Iterator[tuple[Block, tuple[str, str]]]:
    marks = [_EDGE, *(signature(block) if block.type in THINKING else _OTHER for block in blocks), _EDGE]
    for index, block in enumerate(blocks):
        if block.type in THINKING:
            yield block, (marks[index], marks[index + 2])


def _on_mismatch(request: Request) -> object:
    return as_object(request.thinking.get("block_binding")).get("prefix_mismatch_behavior")


def _active_turns(request: Request) -> list[Turn]:
    """The assistant turns since the user last said something other than tool results."""
    active: list[Turn] = []
    for turn in request.dialogue:
        if turn.role == "assistant":
            active.append(turn)
        elif not turn.of_type("tool_result"):
            active.clear()
    return active


class Evidence:
    def __init__(self) -> None:
        # None marks a signature that came with two different stories, which only a fake does.
        self._origins: dict[str, _Origin | None] = {}
        self._calls_after_thinking: dict[str, bool] = {}
        self._said: set[tuple[Prefix, str]] = set()
        self._unsigned: set[tuple[str, str]] = set()

    def observe(self, body: Data, message: Data) -> None:
        content = blocks_of(message.get("content"), "")
        unsigned = (block for block in content if block.type in THINKING and not signature(block))
        self._unsigned |= {(as_text(body.get("model")), digest(block.text("thinking"))) for block in unsigned}
        # After a server-side fallback, the first model's thinking is meant to be dropped.
        fell_back = any(block.type == "fallback" for block in content)
        thought = not fell_back and any(block.type in THINKING and signature(block) for block in content)
        for call_id in (block.text("id") for block in content if block.type == "tool_use"):
            self._calls_after_thinking[call_id] = thought and self._calls_after_thinking.get(call_id, True)
        if not thought:
            return

        messages = [*as_list(body.get("messages")), {"role": "assistant", "content": message["content"]}]
        request = Request({**body, "messages": messages})
        neighbours = {block.index: pair for block, pair in _with_neighbours(content)}
        whole = not request.continues_thread and _on_mismatch(request) != "drop_block"
        bound = request.model.prefix_check is not None
        previous, earlier = None, 0
        for block, prefix in thinking_with_prefixes(request):
            key = signature(block)
            if key and block.message == len(messages) - 1:
                text = digest(block.text("thinking"))
                origin = _Origin(text, neighbours[block.index], bound, prefix if whole else None, previous, earlier)
                self._origins[key] = origin if self._origins.get(key, origin) == origin else None
                if block.text("thinking"):
                    self._said.add((prefix, text))
            if self._origins.get(key):
                previous, earlier = key, earlier + 1

    def came_unsigned(self, model_id: str, block: Block) -> bool:
        """Whether this model wrote it without a signature, as servers other than Anthropic's do."""
        return (model_id, digest(block.text("thinking"))) in self._unsigned

    def check(self, request: Request) -> Iterator[Violation]:
        if not self._origins:
            return
        active = {turn.message for turn in _active_turns(request)}
        prefixed = list(thinking_with_prefixes(request))
        prefixes = {block.path: prefix for block, prefix in prefixed}
        for turn in request.dialogue:
            if turn.role == "assistant":
                yield from self._check_turn(request, turn, turn.message in active, prefixes)
        if not request.continues_thread and _on_mismatch(request) != "drop_block":
            yield from self._check_bindings(request, prefixed)

    def _check_turn(
        self, request: Request, turn: Turn, active: bool, prefixes: dict[str, Prefix]
    ) -> Iterator[Violation]:
        calls = [call for call in turn.of_type("tool_use") if self._calls_after_thinking.get(call.text("id"))]
        thinking = turn.of_type(*THINKING)
        if calls and active and not thinking and request.thinking_type != "disabled":
            message = f"the thinking that came with this tool call is gone, so the model loses its plan; {_AS_IT_CAME}"
            yield violation("thinking-removed", turn.path, message)

        # Messages that hold a reply we saw, with its thinking, but none of its signatures.
        unsigned = {call.message for call in calls} - {b.message for b in thinking if signature(b) in self._origins}
        # Older models skip the thinking of finished turns.
        read = active or request.model.prefix_check is not None
        seen: set[str] = set()
        for block, neighbours in _with_neighbours(turn.blocks):
            key, text = signature(block), digest(block.text("thinking"))
            if not key or block.path not in prefixes:
                continue
            if key not in self._origins and (block.message in unsigned or (prefixes[block.path], text) in self._said):
                message = f"this is not the signature that the model gave; {_AS_IT_CAME}"
                yield violation("thinking-signature-changed", block.path, message)
            elif origin := self._origins.get(key):
                if text != origin.text:
                    message = f"this is not the thinking that the model wrote; {_AS_IT_CAME}"
                    yield violation("thinking-edited", f"{block.path}.thinking", message, sure=active)
                elif key in seen or not all(map(_fits, origin.neighbours, neighbours)):
                    message = f"a thinking block beside this one was dropped, repeated or moved; {_AS_IT_CAME}"
                    yield violation("thinking-rearranged", block.path, message, sure=read)
            seen.add(key)

    def _check_bindings(self, request: Request, prefixed: list[tuple[Block, Prefix]]) -> Iterator[Violation]:
        """Reports the first break only, as every later block fails with it."""
        enforced = request.model.prefix_check == "always" or _on_mismatch(request) == "error"
        advice = "only append to a conversation, or drop this thinking and all after it"
        if not enforced:
            advice = f"accounts made since 2026-08-31 get a 400, so {advice}"
        previous, earlier = None, 0
        # The API silently drops other models' blocks, so we cannot tell what their coming and going breaks.
        all_bound = True
        for block, prefix in prefixed:
            key = signature(block)
            if not (origin := self._origins.get(key)):
                continue
            bound = origin.bound and request.model.prefix_check is not None
            followed = self._origins.get(origin.previous or "")
            all_bound = all_bound and bound
            if origin.prefix and origin.prefix.summary == prefix.summary:
                if bound and (change := prefix.changed_since(origin.prefix)):
                    message = f"{change.part} changed after the model wrote this thinking; {advice}"
                    yield violation("thinking-prefix-changed", block.path, message, sure=enforced and change.sure)
                    if change.sure:
                        return
                if earlier > origin.earlier:
                    message = "earlier thinking is back that was left out when the model wrote this; leave it out"
                    yield violation("thinking-reintroduced", block.path, message, sure=enforced and all_bound)
                    return
                if all_bound and followed and followed.bound and previous not in (None, origin.previous):
                    message = f"the thinking block before this one was dropped or moved; {advice}"
                    yield violation("thinking-sequence-changed", block.path, message, sure=enforced)
                    return
            previous, earlier = key, earlier + 1


def _fits(original: str, now: str) -> bool:
    """Whether a block may have this neighbour. At an end of a reply, the next reply of a paused turn may adjoin."""
    return original in (now, _EDGE) or (original, now) == (_OTHER, _EDGE)
