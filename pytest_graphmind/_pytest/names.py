"""Which file belongs to which test."""

from __future__ import annotations

import os
import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterable
from functools import lru_cache
from pathlib import Path

import pytest

from .._base.names import short_hash

_MAX_NAME = 100
_UNSAFE = re.compile(r"[^A-Za-z0-9_\[\]=,+@.-]|\.\.+")
_RESERVED = re.compile(r"(?i)(con|prn|aux|nul|com\d|lpt\d)(\..*)?")
_PLACES = (pytest.Session, pytest.Directory, pytest.File)
_REPEAT = "__pytest_repeat_step_number"


def cassette_dir(config: pytest.Config) -> Path:
    return config.rootpath / str(config.getini("graphmind_cassette_dir"))


def named_path(config: pytest.Config, name: object) -> object:
    """A bare name lives in the cassette folder. A `Path`, or a name with a file ending, starts at the rootdir."""
    if isinstance(name, str) and not name.endswith((".json", ".yaml", ".yml", ".gz")):
        return cassette_dir(config) / f"{name}.json"
    return Path(os.path.normpath(config.rootpath / name)) if isinstance(name, str | os.PathLike) else name


def identity(cassette: str | Path) -> str:
    """Equal for two paths that are one file on some file system, or that share their events file."""
    try:
        real = os.path.realpath(cassette)
    except ValueError:
        real = str(cassette)
    return unicodedata.normalize("NFC", real).casefold().removesuffix(".gz").removesuffix(".json")


def relative(path: str | Path, start: Path) -> str:
    try:
        return Path(os.path.relpath(path, start)).as_posix()
    except ValueError:  # It is on another drive.
        return Path(path).as_posix()


# The tests of one file come in a row.
_relative_file = lru_cache(8)(relative)


def name_of(item: pytest.Item) -> str:
    """The copies that pytest-repeat makes are one test, so their numbers are no part of it."""
    step = getattr(getattr(item, "callspec", None), "params", {}).get(_REPEAT)
    function, _, ids = item.name.partition("[")
    if step is None or not (found := re.fullmatch(rf"(?s)(.*)-{step + 1}-\d+(-.*)?", f"-{ids[:-1]}")):
        return item.name
    others = found[1] + (found[2] or "")
    return f"{function}[{others[1:]}]" if others else function


def address(item: pytest.Item, start: Path, name: str) -> str:
    """Like a node id, which will not do: xdist adds its group to one, and outside the rootdir it lacks the path."""
    groups = [node.name for node in item.listchain()[:-1] if not isinstance(node, _PLACES)]
    return "::".join([_relative_file(item.path, start), *groups, name])


def owner_name(item: pytest.Item) -> str:
    return address(item, item.config.rootpath, name_of(item))


def parts_of(owner: str) -> tuple[str, ...]:
    """Its file, its classes and its function."""
    file, _, rest = owner.partition("::")
    return file, *rest.partition("[")[0].split("::")


def _own_name(item: pytest.Item, name: str | None = None) -> str:
    classes = [node.name for node in item.listchain() if isinstance(node, pytest.Class)]
    return ".".join([*classes, name or name_of(item)])


def _portable(name: str, hashed: bool = False) -> str:
    safe = _UNSAFE.sub("_", name).strip(".")
    if safe == name and len(name) <= _MAX_NAME and not hashed and not _RESERVED.fullmatch(name):
        return name
    # Windows reserves such a name whatever follows its first dot.
    safe = safe.replace(".", "_") if _RESERVED.fullmatch(safe) else safe
    return f"{safe[:_MAX_NAME]}-{short_hash(name)}"


def default_folder(config: pytest.Config, test_file: Path) -> Path:
    return _folder(config.rootpath, str(config.getini("graphmind_cassette_dir")), test_file)


@lru_cache(64)
def _folder(root: Path, cassettes: str, test_file: Path) -> Path:
    stem = test_file.name.removesuffix(".py")
    if test_file.is_relative_to(root):
        return root.joinpath(cassettes, *map(_portable, (*test_file.relative_to(root).parent.parts, stem)))
    return root / cassettes / f"{_portable(stem)}-{short_hash(relative(test_file, root))}"


def former_path(item: pytest.Item) -> Path:
    """Where release 0.1 kept this test's file. It differs outside the rootdir, and for a repeated test."""
    root = item.config.rootpath
    folder = default_folder(item.config, item.path if item.path.is_relative_to(root) else root / item.path.name)
    return folder / f"{_portable(_own_name(item, item.name))}.json"


class Names:
    """Told of every test that is collected, before any is deselected, so that a name never depends on `-k`."""

    def __init__(self, config: pytest.Config) -> None:
        self._config = config
        self._spellings: dict[tuple[Path, str], set[str]] = defaultdict(set)

    def add(self, items: Iterable[pytest.Item]) -> None:
        """pytest may collect a file more than once."""
        for item in items:
            name = _own_name(item)
            self._spellings[item.path, name.casefold()].add(name)

    def default_path(self, item: pytest.Item) -> Path:
        name = _own_name(item)
        clashes = len(self._spellings[item.path, name.casefold()]) > 1
        return default_folder(self._config, item.path) / f"{_portable(name, hashed=clashes)}.json"
