"""The recorded calls that differ in their volatile values alone, and which of them a call stands for."""

from __future__ import annotations

from collections import defaultdict, deque
from collections.abc import Callable, Collection, Iterable
from itertools import chain
from typing import Generic, TypeVar

from ..match import Form, ToolKey
from ..volatile_values.finder import Value
from .bindings import Bindings

K = TypeVar("K", Form, ToolKey)


class _Group(Generic[K]):
    def __init__(self, own: Iterable[K], base: Iterable[K]) -> None:
        ours: dict[K, None] = dict.fromkeys(own)
        theirs: dict[K, None] = dict.fromkeys(base)
        # Both files hold the start of the run, each with its own values, and that start is played only once.
        further: list[K] = [key for key in theirs if key not in ours][len(ours.keys() - theirs.keys()) :]
        self.keys: dict[K, None] = dict.fromkeys(chain(ours, further))
        # These lose their heads as those are played, so that no call searches them all.
        self.queue: deque[K] = deque(self.keys)
        self.holding: dict[Value, deque[K]] = defaultdict(deque)
        for key in self.keys if len(self.keys) > 1 else ():
            for value in dict.fromkeys(key.values):
                self.holding[value].append(key)


class Lookalikes(Generic[K]):
    def __init__(self, own: Iterable[K], base: Iterable[K], bindings: Bindings) -> None:
        self._bindings = bindings
        files: dict[K, tuple[list[K], list[K]]] = defaultdict(lambda: ([], []))
        for file, keys in enumerate((own, base)):
            for key in keys:
                files[key._replace(values=())][file].append(key)
        self._groups: dict[K, _Group[K]] = {shape: _Group(*keys) for shape, keys in files.items()}

    def of(self, sent: K) -> Collection[K]:
        group = self._groups.get(sent._replace(values=()))
        return group.keys if group else ()

    def bind(self, sent: K, is_waiting: Callable[[K], bool]) -> K | None:
        """Tries those that share its rarest value, then the others that wait, in their order, then the played ones."""
        if (group := self._groups.get(sent._replace(values=()))) is None:
            return None
        bindings = self._bindings
        telling = (value for value in sent.values if group.holding and bindings.identifies(value))
        holding = (group.holding.get(bindings.recorded_for(value)) for value in telling)
        rarest: deque[K] = min(filter(None, holding), key=len, default=deque())
        for queue in (rarest, group.queue):
            while queue and not is_waiting(queue[0]):
                queue.popleft()
        same = [sent] if sent in group.keys else []
        is_told = all(map(bindings.identifies, sent.values))
        candidates = chain(filter(is_waiting, chain(same * is_told, rarest, group.queue)), same, group.keys)
        return next((key for key in candidates if bindings.bind(key.values, sent.values)), None)
