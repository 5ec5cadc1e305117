"""Keeps signed thinking valid across a history that its owner may edit, save and load.

Each reply carries JSON evidence made of digests. Before a request is sent, thinking that contradicts its evidence
stops the call if its turn is still active, and is removed for good if its turn is complete.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import asdict, fields, replace
from typing import Any

from .._base.json_values import JsonObject, as_text
from ..errors import UnsafeThinkingReplayError, UsageError
from ..rules import _request as wire
from ..rules._binding import Prefix, digest, essence, signature, thinking_with_prefixes
from ..rules._models import find_model, is_claude
from ._types import ReplayPreparation, Request, Response, ThinkingOmission, ThinkingReplayReason

_VERSION = 1
_PREFIX_KEYS = {field.name for field in fields(Prefix)}
_FIRST_PREFIX_KEYS = {"system", "tools", "messages", "summary"}
_CAUSES = {
    "missing-signature": "has lost its signature",
    "thinking-retired": "was removed earlier, and is back",
    "content-changed": "was edited, removed or reordered, or the blocks beside it were",
    "prefix-changed": "was written for another system prompt, other tools or other earlier messages",
    "sequence-changed": "no longer follows the thinking that it followed",
}


def _view(request: Request, *more: wire.Data) -> wire.Request:
    return wire.Request({"system": request.system, "tools": request.tools, "messages": [*request.messages, *more]})


def _fingerprint(reply_id: object, turn: wire.Turn) -> str:
    return digest([reply_id, *map(essence, turn.blocks)])


def _is_bound(model: object) -> bool:
    known = find_model(model)
    return known is not None and known.prefix_check is not None


def _position(earlier: Sequence[wire.Block]) -> JsonObject:
    return {"earlier": len(earlier), "previous": digest(signature(earlier[-1])) if earlier else None}


def response_to(request: Request, model: str, message: Mapping[str, Any]) -> Response:
    """The reply, with the evidence that binds it to the request as it was sent."""
    # The API writes empty text blocks, yet refuses to read them.
    content = [block for block in message["content"] if (block["type"], block.get("text")) != ("text", "")]
    # Some servers stream a call without arguments as one without `input`.
    content = [
        {**block, "input": block.get("input", {})} if block["type"] == "tool_use" else block for block in content
    ]
    reply_id, stop_reason = message.get("id"), message.get("stop_reason")
    evidence: JsonObject = {"version": _VERSION, "id": reply_id, "stop_reason": stop_reason}
    if any(block["type"] in wire.THINKING for block in content):
        view = _view(request, {"role": "assistant", "content": content})
        evidence |= {"model": model, "fingerprint": _fingerprint(reply_id, view.messages[-1])}
        found = list(thinking_with_prefixes(view))
        earlier = [block for block, _ in found if block.message < len(request.messages)]
        if own := found[len(earlier) :]:
            evidence |= {"prefix": asdict(own[0][1]), **_position(earlier)}
    return Response(
        content=content,
        stop_reason=stop_reason,
        usage=message.get("usage") or {},
        id=reply_id,
        model=message.get("model") or model,
        replay=evidence,
    )


def _evidence(message: wire.Data, index: int) -> wire.Data:
    evidence = wire.as_object(message.get("replay"))
    match message.get("replay"):
        case None | {"version": 1} if "prefix" not in evidence:
            return evidence
        case {"version": 1, "prefix": dict(prefix), "earlier": int(), "previous": _} if (
            _FIRST_PREFIX_KEYS <= set(prefix) <= _PREFIX_KEYS
        ):
            return evidence
    raise UsageError(
        f"messages[{index}].replay is damaged or comes from a later release. "
        "Delete that key to send the message unchecked."
    )


class _Pass:
    """One walk over a history, oldest message first."""

    def __init__(self, request: Request, provider: str, model: str) -> None:
        self.provider, self.model, self.bound = provider, model, _is_bound(model)
        self.messages = list(request.messages)
        self.evidence = [_evidence(message, index) for index, message in enumerate(self.messages)]
        view = _view(request)
        self.turns = view.messages
        self.prefixes: dict[int, Prefix] = {}
        for block, prefix in thinking_with_prefixes(view):
            self.prefixes.setdefault(block.message, prefix)
        self.completed = self._last_completed()
        self.omissions: list[ThinkingOmission] = []
        self.kept: list[wire.Block] = []
        self.has_gap = False

    def _last_completed(self) -> int:
        last = -1
        unanswered: set[str] = set()
        for turn in self.turns:
            unanswered |= {block.text("id") for block in turn.of_type("tool_use")}
            unanswered -= {block.text("id") for block in turn.abandoned}
            unanswered -= {block.text("tool_use_id") for block in turn.of_type("tool_result")}
            if self.evidence[turn.message].get("stop_reason") == "end_turn" and not unanswered:
                last = turn.message
        return last

    def visit(self, turn: wire.Turn) -> None:
        __tracebackhide__ = True
        index, thinking = turn.message, turn.of_type(*wire.THINKING)
        reason = self._reason(turn, thinking)
        if reason == "sequence-changed" and self.has_gap and self.kept[-1].message <= self.completed:
            self._retire_kept()  # The caller removed some from the middle; without all before it, this is valid.
            reason = None
        if reason is None:
            self.kept += thinking if index in self.prefixes else []
        elif index > self.completed and not self._came_unsigned(turn):
            raise UnsafeThinkingReplayError(
                f"{self.provider} did not send this request to {self.model}: the thinking in messages[{index}] "
                f"{_CAUSES[reason]} ({reason}). Until a turn ends, keep its replies, the system prompt, the tools and "
                "earlier messages exactly as they were.",
                reason=reason,
                message_index=index,
                provider=self.provider,
                model=self.model,
            )
        else:
            if thinking and self.bound:
                self._retire_kept()  # Only the oldest thinking may be missing.
            self.has_gap |= not thinking
            self._retire(turn, reason)

    def _came_unsigned(self, turn: wire.Turn) -> bool:
        """Only another vendor's server writes such thinking. It takes it back, and Claude has no need of it."""
        evidence = self.evidence[turn.message]
        if evidence.get("retired") or all(map(signature, turn.of_type(*wire.THINKING))):
            return False
        return evidence.get("fingerprint") == _fingerprint(evidence.get("id"), turn)

    def _reason(self, turn: wire.Turn, thinking: list[wire.Block]) -> ThinkingReplayReason | None:
        evidence = self.evidence[turn.message]
        if self._came_unsigned(turn):
            return "missing-signature" if is_claude(self.model) and evidence.get("model") != self.model else None
        if not all(map(signature, thinking)) and (evidence or is_claude(self.model)):
            return "missing-signature"
        if evidence.get("retired"):
            return "thinking-retired" if thinking else None
        if "fingerprint" not in evidence:
            return "content-changed" if thinking and evidence else None
        if evidence["fingerprint"] != _fingerprint(evidence.get("id"), turn):
            return "content-changed"
        prefix, original = self.prefixes.get(turn.message), wire.as_object(evidence.get("prefix"))
        if not (prefix and original and self.bound and _is_bound(evidence.get("model"))):
            return None
        change = prefix.changed_since(Prefix(**{part: str(value) for part, value in original.items()}))
        # In doubt, removing completed thinking is safe, and an active turn is left to the server.
        if change and (change.sure or turn.message <= self.completed):
            return "prefix-changed"
        grew = isinstance(earlier := evidence["earlier"], int) and len(self.kept) > earlier
        if self.kept and (grew or _position(self.kept)["previous"] != evidence["previous"]):
            return "sequence-changed"
        return None

    def _retire_kept(self) -> None:
        for index in dict.fromkeys(block.message for block in self.kept):
            self._retire(self.turns[index], "sequence-changed")
        self.kept, self.has_gap = [], False

    def _retire(self, turn: wire.Turn, reason: ThinkingReplayReason) -> None:
        index, evidence = turn.message, self.evidence[turn.message]
        message = {**self.messages[index], "replay": {"version": _VERSION, **evidence, "retired": True}}
        if thinking := turn.of_type(*wire.THINKING):
            message["content"] = [block.data for block in turn.blocks if block.type not in wire.THINKING]
        self.messages[index] = message
        reply_id, fingerprint = (as_text(evidence.get(key)) or None for key in ("id", "fingerprint"))
        source = (self.provider, self.model, reply_id, fingerprint)
        self.omissions += [ThinkingOmission(index, block.index or 0, reason, *source) for block in thinking]


def prepare(request: Request, provider: str, model: str) -> ReplayPreparation:
    """The request without the thinking that has become invalid. The one passed in is left alone."""
    __tracebackhide__ = True
    walk = _Pass(request, provider, model)
    for turn in walk.turns:
        if turn.role == "assistant":
            walk.visit(turn)
    return ReplayPreparation(replace(request, messages=walk.messages), tuple(walk.omissions))
