"""Names for the values that a test makes anew in each run, so that to hand one on to a tool is no change."""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection, Iterable

from ..._base.json_values import Json
from ..._cassettes.volatile_values.finder import Finder, Value
from ..._options import VolatileKind
from ..transcript.transcript import Transcript

# A cassette does not say what its test declared. Once the model was told one of these, it needs no declaring.
_ALWAYS = ("uuid", "tmp_path")


class FreshValues:
    """Those of one recording. They are numbered as they first appear, so that two that swap still differ."""

    def __init__(self, transcript: Transcript, declared: Collection[VolatileKind]) -> None:
        self._finder, self._declared = Finder(dict.fromkeys([*declared, *_ALWAYS])), declared
        # Each value, and whether the test supplied it. What the model chose is behaviour.
        self._found: dict[Value, bool] = {}
        self._read: set[str] = set()
        self._names: dict[Value, str] = {}
        for call in transcript.calls:
            sent = [*call.settings.values(), *(entry.text for message in call.messages for entry in message)]
            self._note([call.endpoint, *sent], _ALWAYS if call.request.is_step else ())
            self._note((entry.text for entry in call.said), None)
            self._note((entry.text for entry in call.ending), ())
        self._note((text for entry in transcript.served for text in entry), ())

    def _note(self, texts: Iterable[str], also: Collection[str] | None) -> None:
        """`also` has the kinds that count here beside the declared ones. With None, none does."""
        for text in texts:
            for value in self._finder.values(text) if text not in self._read else ():
                kind = self._finder.forms[value.mask].kind
                self._found.setdefault(value, also is not None and (kind in self._declared or kind in also))
            self._read.add(text)

    def name_those_not_in(self, other: FreshValues) -> bool:
        numbers: Counter[str] = Counter()
        for value, is_supplied in self._found.items():
            if is_supplied and value not in other._found:
                numbers[value.mask] += 1
                is_numbered = self._finder.forms[value.mask].is_one_to_one
                self._names[value] = f"{value.mask[:-1]} #{numbers[value.mask]}>" if is_numbered else value.mask
        return bool(self._names)

    def named(self, value: Json) -> Json:
        text = value if isinstance(value, str) else repr(value)
        changed = self._finder.text(text, lambda found: self._names.get(found, found.text))
        return value if changed == text else changed
