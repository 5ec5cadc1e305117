"""Acts on a library once it is imported, be that before a harness opens or in the middle of its test."""

from __future__ import annotations

import contextlib
import sys
from collections.abc import Callable, Iterator, Sequence
from importlib.abc import Loader
from importlib.machinery import ModuleSpec
from types import ModuleType


@contextlib.contextmanager
def when_imported(names: Sequence[str], act: Callable[[str], object]) -> Iterator[None]:
    """Calls `act` with each of these modules' names: now if it is imported, else if the block imports it."""
    __tracebackhide__ = True
    watcher = _Watcher([name for name in names if not sys.modules.get(name)], act)
    # Never in place: an import on another thread may be going through the list.
    sys.meta_path = [watcher, *sys.meta_path]
    try:
        for name in names:
            if name not in watcher.names:
                act(name)
        yield
    finally:
        watcher.names = ()
        sys.meta_path = [finder for finder in sys.meta_path if finder is not watcher]


class _Watcher:
    def __init__(self, names: Sequence[str], act: Callable[[str], object]) -> None:
        self.names, self.act = names, act

    def find_spec(self, name: str, path: Sequence[str] | None, target: ModuleType | None = None) -> ModuleSpec | None:
        if name not in self.names:
            return None
        later = sys.meta_path[sys.meta_path.index(self) + 1 :]
        later = [finder for finder in later if hasattr(finder, "find_spec")]
        spec = next(filter(None, (finder.find_spec(name, path, target) for finder in later)), None)
        if spec and spec.loader:
            spec.loader = _ThenAct(spec.loader, self)
        return spec


class _ThenAct(Loader):
    def __init__(self, loader: Loader, watcher: _Watcher) -> None:
        self._loader, self._watcher = loader, watcher

    def __getattr__(self, name: str) -> object:
        return getattr(self._loader, name)

    def create_module(self, spec: ModuleSpec) -> ModuleType | None:
        return self._loader.create_module(spec)

    def exec_module(self, module: ModuleType) -> None:
        __tracebackhide__ = True
        assert module.__spec__
        module.__loader__ = module.__spec__.loader = self._loader
        self._loader.exec_module(module)
        if module.__name__ in self._watcher.names:
            self._watcher.act(module.__name__)
