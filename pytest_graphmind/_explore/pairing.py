"""Notices a tool's result that reaches the model under the id of another call."""

from __future__ import annotations

import json
import re
from collections.abc import Sequence
from typing import Any

from .._diff import printable, show
from .._wire.message import blocks_of, text_of
from ..errors import InvariantError

_ESCAPE = re.compile(r"\\(?:u([0-9a-f]{4})|[nrt])")


def check_pairing(calls: Sequence[Any], step: Any) -> None:
    """Agents reword results, so this goes by the words that only one of the parallel calls returned."""
    __tracebackhide__ = True
    done = {call.instance_id: call for call in calls if call.status == "ok"}
    sent = {
        id: text_of(block)
        for message in (step.request.messages or ())[-len(calls) - 1 :]
        for block in blocks_of(message.value)
        if (id := str(block.get("tool_use_id"))) in done
    }
    returned = {id: _words(json.dumps(done[id].shown_output)) for id in sent}
    sources = {}
    for id, text in sent.items():
        words = _words(text)
        for other in sent:
            if words & (returned[other] - returned[id]) and not words & (returned[id] - returned[other]):
                sources[id] = other
    for id, other in sources.items():
        # One result that mentions another proves nothing. A swap does, and so does a copy.
        if other in sources or sent[id] == sent[other]:
            raise InvariantError(
                f"{step} gives the model the result of {done[other]} as that of {done[id]}\n"
                f"  {done[id]} returned {show(done[id].shown_output, 80)}\n"
                f"  but its id, {printable(id)}, carries {show(sent[id], 80)}\n"
                "Pair each result with its own tool_use id, whatever order the tools finish in."
            )


def _words(text: str) -> set[str]:
    """The same for a value as JSON, as Python's repr and as plain text."""
    plain = _ESCAPE.sub(lambda match: chr(int(match[1], 16)) if match[1] else " ", text)
    return set(re.findall(r"\w+", plain.lower())) - {"null", "none"}
