"""The cassettes whose tests were renamed, moved or deleted. Unlike pruning, this needs no full run."""

from __future__ import annotations

import re
from functools import cache
from pathlib import Path

import pytest

from .._base.diff import shared_length
from .names import cassette_dir, default_folder, identity, owner_name, parts_of
from .owners import Owners, stored_owner
from .unused import Census

_TRIED = 30


class Orphans:
    def __init__(self, config: pytest.Config, owners: Owners, census: Census) -> None:
        self._config, self._owners, self._census = config, owners, census
        self._all = cache(self._find)
        self._words = cache(self._read_words)

    def like(self, cassette: Path) -> list[Path]:
        """Those that may have been this test's, the likeliest first."""

        def likeness(path: Path) -> tuple[int, ...]:
            names = path.name, cassette.name
            same = names[0] == names[1], len({name.partition("[")[2] for name in names}) == 1
            ends = [shared_length(path.name[::step], cassette.name[::step]) for step in (1, -1)]
            return *same, path.parent.name == cassette.parent.name, sum(ends)

        return sorted(self._all(), key=likeness, reverse=True)[:_TRIED]

    def _find(self) -> list[Path]:
        plans = {owner_name(item): self._owners.plan(item) for item in self._owners.collected}
        used = {file for plan in plans.values() for file in (plan.cassette, plan.base)}
        holders = {parts_of(owner)[:-1] for owner in plans}
        functions = set(map(parts_of, plans))
        found = []
        for path in sorted(cassette_dir(self._config).rglob("*.json")):
            if identity(path) in used or path.is_symlink() or not (owner := self._former_owner(path)):
                continue
            file, *classes, function = parts = parts_of(owner)
            if plan := plans.get(owner):
                is_gone = plan.is_certain
            elif parts[:-1] in holders:
                is_gone = parts in functions or function not in self._words(file)
            else:
                # Its class, which was not collected, may inherit it.
                is_gone = (classes[-1] if classes else function) not in self._words(file)
            if is_gone and not self._census.is_named(path):
                found.append(path)
        return found

    def _former_owner(self, path: Path) -> str | None:
        """Only of a file that is named after its test. Release 0.1 did not write the owner down."""
        config = self._config
        if owner := stored_owner(path):
            is_default = path.parent == default_folder(config, config.rootpath / owner.partition("::")[0])
            return owner if is_default else None
        place = path.relative_to(cassette_dir(config))
        name = re.fullmatch(r"((?:Test\w*\.)*test\w*)(\[.*\])?", place.stem)
        if not (name and re.fullmatch(r"(\w+/)*(test_\w*|\w*_test)", place.parent.as_posix())):
            return None
        return f"{place.parent.as_posix()}.py::{name[1].replace('.', '::')}{name[2] or ''}"

    def _read_words(self, file: str) -> set[str]:
        path = self._config.rootpath / file
        return set(re.findall(r"\w+", path.read_text("utf-8", "replace"))) if path.is_file() else set()
