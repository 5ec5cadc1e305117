"""Applies the rules to the requests of one harness, and turns violations into errors and warnings."""

from __future__ import annotations

import re
import warnings
from collections.abc import Collection, Iterable, Sequence
from functools import cached_property
from typing import Literal

from .._base.json_values import as_text
from ..errors import (
    GraphMindWarning,
    RequestRefused,
    UnsafeThinkingReplayError,
    UnsupportedThinkingError,
    UnsupportedToolChoiceError,
)
from ._catalog import Violation, rule_names
from ._check import Api, Checker
from ._request import as_object

_SHOWN = 5

_THINKING_REASONS = {
    "thinking-unsupported": "no-thinking",
    "thinking-type": "thinking-type",
    "thinking-budget": "budget",
    "thinking-budget-max-tokens": "budget",
    "thinking-sampling": "temperature",
    "thinking-forced-tool": "forced-tool-choice",
    "thinking-off-effort": "effort",
    "thinking-block-binding": "block-binding",
}
_REPLAY_REASONS = {
    "thinking-signature-missing": "missing-signature",
    "thinking-signature-changed": "content-changed",
    "thinking-edited": "content-changed",
    "thinking-rearranged": "content-changed",
    "thinking-reintroduced": "thinking-retired",
    "thinking-sequence-changed": "sequence-changed",
    "thinking-prefix-changed": "prefix-changed",
}


class Guard:
    def __init__(self, policy: Literal["refuse", "warn"], skip: Collection[str] = ()) -> None:
        self._refuses = policy == "refuse"
        self._skip = rule_names(skip)
        self._warned: set[tuple[str, str]] = set()

    @cached_property
    def _checker(self) -> Checker:
        return Checker(saw_headers=True)

    def observe(self, body: object, message: object, api: Api = "messages") -> None:
        """Notes one complete reply, and the request that it answered."""
        self._checker.observe(as_object(body), as_object(message), api)

    def check(
        self,
        body: object,
        api_version: str | None = None,
        betas: Iterable[str] = (),
        api: Api = "messages",
        host: str | None = None,
    ) -> None:
        __tracebackhide__ = True
        found = self._checker.violations(as_object(body), api_version, betas, api, host)
        found = [each for each in found if each.rule not in self._skip]
        if self._refuses and (refused := [each for each in found if each.severity == "refuse"]):
            raise _refusal(refused, as_text(as_object(body).get("model")) or None)
        for each in found:
            # A history is sent again with every turn, and once is enough to hear of it.
            if (each.rule, each.path) not in self._warned:
                self._warned.add((each.rule, each.path))
                verb = "would" if each.severity == "refuse" else "may"
                text = f"The API {verb} refuse this request. {each}\nTo silence this: skip_rules={[each.rule]}."
                warnings.warn(text, GraphMindWarning, stacklevel=2)


def _refusal(refused: Sequence[Violation], model: str | None) -> RequestRefused:
    lines = ["The API would refuse this request with a 400, so it was not sent."]
    lines += [f"  {each}" for each in refused[:_SHOWN]]
    if len(refused) > _SHOWN:
        lines.append(f"  ... and {len(refused) - _SHOWN} more, in this error's `violations`")
    names = list(dict.fromkeys(each.rule for each in refused))
    lines.append(f"If the API does accept it, switch the rule off with skip_rules={names}, or all with rules='off'.")
    text = "\n".join(lines)

    for each in refused:
        if each.rule in _THINKING_REASONS:
            return UnsupportedThinkingError(text, reason=_THINKING_REASONS[each.rule], violations=refused, model=model)
        if each.rule == "forced-tool-unsupported":
            return UnsupportedToolChoiceError(text, violations=refused, model=model)
        if each.rule in _REPLAY_REASONS:
            reason, index = _REPLAY_REASONS[each.rule], int(re.findall(r"\d+", each.path)[0])
            return UnsafeThinkingReplayError(text, reason=reason, message_index=index, violations=refused, model=model)
    return RequestRefused(text, violations=refused, model=model)
