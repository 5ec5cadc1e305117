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
    root, name = config.rootpath, test_file.name.removesuffix(".py")
    if test_file.is_relative_to(root):
        return cassette_dir(config).joinpath(*map(_portable, (*test_file.relative_to(root).parent.parts, name)))
    # Two files outside the rootdir can have one name. On Windows, no relative path leads to another drive.
    way = Path(os.path.relpath(test_file, root)) if test_file.anchor == root.anchor else test_file
    return cassette_dir(config) / f"{_portable(name)}-{hashlib.sha256(os.fsencode(way.as_posix())).hexdigest()[:8]}"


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

    def default_path(self, item: pytest.Item, only_read: bool = False) -> Path:
        name = _own_name(item)
        clashes = len(self._spellings[item.path, name.casefold()]) > 1
        path = default_folder(self._config, item.path) / f"{_portable(name, hashed=clashes)}.json"
        if only_read and not item.path.is_relative_to(self._config.rootpath) and not path.exists():
            # Release 0.1 left the digest out. Such a file may be another test's, so it is never written.
            earlier = path.parent.with_name(path.parent.name.rpartition("-")[0]) / path.name
            return earlier if earlier.exists() else path
        return path
