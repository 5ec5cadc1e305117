"""Whether a test's own recording holds nothing that its `base` lacks."""

from __future__ import annotations

from collections import Counter

from .._wire.dialects import dialect_of
from .._wire.request import Request
from .match import Matcher
from .recording import Recording


def is_a_copy(own: Recording, base: Recording, matcher: Matcher, may_stop_early: bool) -> bool:
    """The model words each recording anew, so only the agent's side of the conversations is compared."""
    ours, theirs = _asked(own, matcher), _asked(base, matcher)
    return bool(own.exchanges) and (ours <= theirs if may_stop_early else ours == theirs)


def _asked(recording: Recording, matcher: Matcher) -> Counter[object]:
    requests = [_agents_side(exchange.request, matcher) for exchange in recording.exchanges]
    return Counter([*requests, *(matcher.tool_key(item.name, item.arguments)[:2] for item in recording.tool_results)])


def _agents_side(request: Request, matcher: Matcher) -> object:
    form = matcher.form(request)
    said = []
    for part, text in zip(request.messages or (), map(str, form.messages or ()), strict=False):
        turn = dialect_of(request).turn(part.value)
        for report in turn.reports:
            text = text.replace(report.id, "")
        said.append("" if turn.by_model else text)
    return form._replace(messages=None, values=()), tuple(said)
