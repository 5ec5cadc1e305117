"""Which of this run's values stands for which recorded one, and when one may not stand for another."""

from __future__ import annotations

from collections import ChainMap
from collections.abc import Container, Iterable, Mapping, Sequence
from typing import NamedTuple

from ..._base.diff import show
from ..volatile_values.finder import Value
from ..volatile_values.forms import Form

_Links = Mapping[Value, Value]
_SWAPPED = "two values have changed places"


class Conflict(NamedTuple):
    # Among the values that were compared.
    place: int
    recorded: Value
    now: Value
    reason: str


class Bindings:
    def __init__(self, forms: Mapping[str, Form]) -> None:
        self._forms = forms
        self.pairs: set[tuple[Value, Value]] = set()
        # Where values are not one to one, these have the latest.
        self._now: dict[Value, Value] = {}
        self._was: dict[Value, Value] = {}
        # The values that came from the recording itself, each with whether the model gave or used it.
        self._supplied: dict[Value, bool] = {}
        # Those that the recorded calls hold, and those that the test put into the run on purpose.
        self.recorded: set[Value] = set()
        self.scripted: set[Value] = set()

    def conflict(self, recorded: Sequence[Value], now: Sequence[Value]) -> Conflict | None:
        """The first thing that keeps these values from standing for the recorded ones, place by place."""
        pairs = [*zip(recorded, now, strict=True)]
        if self.pairs.issuperset(pairs):
            return None
        present = dict.fromkeys(pairs)
        forward, backward = ChainMap({}, self._now), ChainMap({}, self._was)
        for old, new in [pair for pair in present if pair not in self.pairs]:
            form = self._forms[old.mask]
            reason = self._objection(form, old, new, present)
            if not reason and form.is_one_to_one:
                reason = self._not_one_to_one(form, old, new, forward, backward)
            if reason := reason or _swap(form, old, new, present, forward, backward):
                return Conflict(pairs.index((old, new)), old, new, reason)
            forward.setdefault(old, new)
            backward.setdefault(new, old)
        return None

    def _objection(self, form: Form, old: Value, new: Value, present: Container[tuple[Value, Value]]) -> str | None:
        # Beside a served tool's reading of a clock, the agent may have had its own, which was equal by chance.
        if old in self._supplied and (form.is_one_to_one or self._supplied[old] or (old, old) not in present):
            return f"the recording itself supplied {show(old.text)}, so that may not change"
        if old != new and new in self.scripted:
            return f"the test scripted {show(new.text)}, and the recorded reply was not given to that"
        if old != new and not form.is_genuine(new.text):
            return f"{show(new.text)} only looks like a volatile value"
        return None

    def _not_one_to_one(self, form: Form, old: Value, new: Value, forward: _Links, backward: _Links) -> str | None:
        if old in forward:
            return f"elsewhere this run has {show(forward[old].text)} for the recorded {show(old.text)}"
        if new in backward:
            return f"elsewhere this run has {show(new.text)} for the recorded {show(backward[new].text)}"
        if old != new and new in self.recorded and form.step(old.text, new.text) is None:
            return f"{show(new.text)} is not new: the recording has it in another place"
        return None

    def bind(self, recorded: Sequence[Value], now: Sequence[Value]) -> bool:
        """Returns whether it could."""
        if len(recorded) != len(now) or self.conflict(recorded, now):
            return False
        self.pairs.update(pairs := [*zip(recorded, now, strict=True)])
        for old, new in pairs:
            if old not in self._supplied:
                self._now[old], self._was[new] = new, old
        return True

    def identifies(self, value: Value) -> bool:
        return self._forms[value.mask].identifies

    def recorded_for(self, value: Value) -> Value:
        return self._was.get(value, value)

    def current(self, value: Value) -> str:
        return self._now.get(value, value).text

    def current_unless_sent(self, value: Value) -> str:
        return value.text if value in self._was else self.current(value)

    def deliver(self, by_model: bool, value: Value) -> str:
        """This run's value for one in a reply or a result. One that the agent has not sent is the recording's own."""
        if value not in self._now:
            self._now[value], self._supplied[value] = value, by_model
            self._was.setdefault(value, value)
            self.pairs.add((value, value))
        return self.current(value)

    @property
    def holds_readings(self) -> bool:
        """Whether a tool may have supplied what a clock could give again by chance."""
        return bool(self._supplied) and not all(form.is_one_to_one for form in self._forms.values())

    def note_used(self, values: Iterable[Value]) -> None:
        """What a tool gave and the model passes on to another is data, and no reading of a clock."""
        self._supplied.update({value: True for value in values if value in self._supplied})


def _swap(
    form: Form, old: Value, new: Value, present: Container[tuple[Value, Value]], forward: _Links, backward: _Links
) -> str | None:
    if not form.identifies:
        return None
    # Each of two readings stands where the other one did.
    if forward.get(old, new) != new and backward.get(new, old) != old and (backward[new], forward[old]) in present:
        return _SWAPPED
    # Today's date may be the recording's tomorrow, if that has moved on in step. In a swap it has not.
    for start, end in ((new, forward.get(new, new)), (backward.get(old, old), old)):
        if old != new and start != end and form.step(start.text, end.text) != form.step(old.text, new.text):
            return _SWAPPED
    return None
