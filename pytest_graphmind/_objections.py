"""Two mistakes that neither the API nor a stand-in's reply would ever show, so the closing check looks for them."""

from __future__ import annotations

import json
import re
from collections.abc import Iterator, Sequence
from typing import Any

from ._diff import printable, show
from ._session import Session
from ._wire.message import blocks_of, text_of

_ESCAPE = re.compile(r"\\(?:u([0-9a-f]{4})|[nrt])")


def objections(session: Session) -> Iterator[str]:
    last_step: dict[object, Any] = {}
    for call in list(session.calls):
        if call.kind == "llm":
            last_step[call.run, call.within] = call
            for order in session.orders:
                yield from _crossed_results(order.calls, call)
        elif call.kind == "tool" and call.gated and (step := last_step.get((call.run, call.within))):
            yield from _half_a_call(call, step)


def _half_a_call(call: Any, step: Any) -> Iterator[str]:
    """Only a block that has ended lends its id to a call."""
    if step.faults and step.status == "error" and call._use is None:
        for index, block in enumerate(blocks_of(step.output)):
            if (block.get("type"), block.get("name")) == ("tool_use", call.name) and index not in step._announced:
                arguments = show(call.arguments, 80)
                yield f"{call} was made with {arguments}, although the stream of {step} broke off inside that call"


def _crossed_results(calls: Sequence[Any], step: Any) -> Iterator[str]:
    """Agents reword results, so this goes by the words that only one of the parallel calls returned."""
    done = {call.instance_id: call for call in calls if call.status == "ok" and call.id < step.id}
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
        likeness = {
            other: len(words & (returned[other] - returned[id]))
            for other in sent
            if not words & (returned[id] - returned[other])
        }
        if likeness[best := max(likeness, key=likeness.__getitem__)]:
            sources[id] = best
    for id, other in sources.items():
        # One result that mentions another proves nothing. A swap does, and so does a copy.
        if other in sources or sent[id] == sent[other]:
            yield (
                f"{step} gives the model the result of {done[other]} as that of {done[id]}\n"
                f"  {done[id]} returned {show(done[id].shown_output, 80)}\n"
                f"  but its id, {printable(id)}, carries {show(sent[id], 80)}"
            )


def _words(text: str) -> set[str]:
    """The same for a value as JSON, as Python's repr and as plain text."""
    plain = _ESCAPE.sub(lambda match: chr(int(match[1], 16)) if match[1] else " ", text)
    return set(re.findall(r"\w+", plain.lower())) - {"null", "none"}
