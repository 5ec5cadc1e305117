"""Which file belongs to which test."""

from __future__ import annotations

import hashlib
import os
import re
from collections import defaultdict
from collections.abc import Iterable
from pathlib import Path

import pytest

_MAX_NAME = 100
_UNSAFE = re.compile(r"[^A-Za-z0-9_\[\]=,+@.-]|\.\.+")
_RESERVED = re.compile(r"(?i)(con|prn|aux|nul|com\d|lpt\d)(\..*)?")


def cassette_dir(config: pytest.Config) -> Path:
    return config.rootpath / str(config.getini("graphmind_cassette_dir"))


def named_path(config: pytest.Config, name: object) -> object:
    """A bare name lives in the cassette folder. A `Path`, or a name with a file ending, starts at the rootdir."""
    if isinstance(name, str) and not name.endswith((".json", ".yaml", ".yml", ".gz")):
        return cassette_dir(config) / f"{name}.json"
    return Path(os.path.normpath(config.rootpath / name)) if isinstance(name, str | os.PathLike) else name


def _own_name(item: pytest.Item) -> str:
    classes = [node.name for node in item.listchain() if isinstance(node, pytest.Class)]
    return ".".join([*classes, item.name])


def _portable(name: str, hashed: bool = False) -> str:
    safe = _UNSAFE.sub("_", name).strip(".")
    if safe == name and len(name) <= _MAX_NAME and not hashed and not _RESERVED.fullmatch(name):
        return name
    # Windows reserves such a name whatever follows its first dot.
    safe = safe.replace(".", "_") if _RESERVED.fullmatch(safe) else safe
    return f"{safe[:_MAX_NAME]}-{hashlib.sha256(name.encode(errors='backslashreplace')).hexdigest()[:8]}"


def default_folder(config: pytest.Config, test_file: Path) -> Path:
    root = config.rootpath
    file = test_file.relative_to(root) if test_file.is_relative_to(root) else Path(test_file.name)
    return cassette_dir(config).joinpath(*map(_portable, (*file.parent.parts, file.name.removesuffix(".py"))))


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
