"""What it would take to record a run again that has missed its recording. It assumes that the model does as it did."""

from __future__ import annotations

import json
from collections import Counter
from collections.abc import Callable, Iterable
from typing import NamedTuple

from .._base.diff import ABSENT, Difference, changed_words, differences
from .._base.json_values import Json, as_object
from .._wire.prices import Bill
from ..errors import ReplayError
from .misses import sides_of
from .recording import Exchange
from .replay_state import ReplayState

_CONTEXT = 12


class Forecast(NamedTuple):
    bill: Bill
    # How often the body of each served tool would run.
    runs: Counter[str]


def forecast(state: ReplayState, miss: ReplayError, base_is_renewed: bool) -> Forecast:
    """With `base_is_renewed`, the owner of the base has paid for what that holds."""
    unplayed = [item for item in state.unplayed() if not item.request.is_plain]
    if miss.reason == "unplayed":
        return Forecast(Bill(), Counter())
    # A base that is newer than the own file has answered in place of that file's start.
    free = unplayed[: state.played_from_base if state.own.found else 0]
    if base_is_renewed:
        in_base = {state.matcher.form(item.request)._replace(values=()) for item in state.base.recording.exchanges}
        free += [item for item in unplayed if state.matcher.form(item.request)._replace(values=()) in in_base]
    old, new = map(as_object, sides_of(miss) or (None, None))
    change = next(differences(old, new), None) if "(endpoint)" in old else None
    paid = _affected([item for item in unplayed if item not in free], change, state)
    if not (paid or base_is_renewed) and miss.call is not None and "url" not in old:
        # It goes on past its recording, so there is one call at least.
        paid = [item for item in state.main.recording.exchanges if item.request.is_step][-1:]
        free = unplayed
    unserved = Counter(result.name for result in state.unserved())
    runs = (unserved - _asked(free)) | (unserved & _asked(paid))
    bills = (_bill(item, old.get("model"), new.get("model")) for item in paid)
    return Forecast(Bill.total(bills), runs if paid or not base_is_renewed else Counter())


def _affected(exchanges: list[Exchange], change: Difference | None, state: ReplayState) -> list[Exchange]:
    """Those that hold what has changed, or the answer to one that does. Another agent's calls still match."""
    if change is None:
        return exchanges
    holds_the_change, found, traces = _finder(change), list[Exchange](), list[str]()
    for exchange in exchanges:
        body = state.matcher.comparable(exchange.request)
        text = json.dumps(body)
        if holds_the_change(body, text) or any(trace in text for trace in reversed(traces)):
            found.append(exchange)
            if reply := exchange.reply:
                traces += map(_inside_json, filter(None, [reply.id, reply.text, *(use.id for use in reply.requests)]))
    return found


def _finder(change: Difference) -> Callable[[Json, str], bool]:
    if isinstance(change.old, str) and isinstance(change.new, str):
        start, tail = changed_words(change.old, change.new)
        end = len(change.old) - tail
        words = change.old[start:end].strip() or change.old[max(0, start - _CONTEXT) : start] or change.old[:_CONTEXT]
        return lambda body, text: _inside_json(words) in text
    return lambda body, text: _at(body, change) == change.old


def _at(value: object, change: Difference) -> object:
    for step in change.path:
        if isinstance(value, list):
            value = dict(enumerate(value))
        value = value.get(step, ABSENT) if isinstance(value, dict) else ABSENT
    return value


def _inside_json(text: str) -> str:
    return json.dumps(text)[1:-1]


def _asked(exchanges: Iterable[Exchange]) -> Counter[str]:
    replies = filter(None, (exchange.reply for exchange in dict.fromkeys(exchanges)))
    return Counter(use.name for reply in replies for use in reply.requests)


def _bill(exchange: Exchange, old_model: Json, new_model: Json) -> Bill:
    request = exchange.request
    if old_model == request.model != new_model and isinstance(new_model, str) and (reply := exchange.reply):
        return Bill.of(new_model, reply.usage, request.host)
    return Bill.of_exchange(request, exchange.response)
