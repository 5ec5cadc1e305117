"""One file has one owner, however each test names it, and whichever of them this run selects."""

from __future__ import annotations

import contextlib
import inspect
import json
import re
from collections import defaultdict
from collections.abc import Generator, Iterable, Mapping
from functools import cache
from pathlib import Path
from typing import NamedTuple

import pytest

from .._options import Options
from ..errors import UsageError
from . import settings
from .names import Names, identity, named_path, owner_name, parts_of, relative

_LONGEST_FIRST_EVENT = 1 << 20


class Plan(NamedTuple):
    """The identities of a test's files, as far as they can be told before it runs."""

    cassette: str | None
    base: str | None
    # No `graphmind_config` can name other files when it runs.
    is_certain: bool


class Owners:
    def __init__(self, config: pytest.Config) -> None:
        self._config = config
        self.names = Names(config)
        self.collected: list[pytest.Item] = []
        self._configured: dict[settings.Definition, object] = {}
        # What each owner has really opened in this process.
        self._opened: dict[str, set[str]] = defaultdict(set)
        # Not cached properties: pytest 8 reads every attribute of a plugin when it is registered.
        self.run_records = cache(self._may_record)
        self._plans = cache(self._make_plans)
        self._claims = cache(self._gather_claims)

    @pytest.hookimpl(wrapper=True)
    def pytest_make_collect_report(self) -> Generator[None, pytest.CollectReport, pytest.CollectReport]:
        """Sees a file's tests even when the command line names only one of them."""
        report = yield
        items = [node for node in report.result if isinstance(node, pytest.Item)]
        self.collected += items
        self.names.add(items)
        return report

    def _may_record(self) -> bool:
        marked = (settings.from_markers(item).get("mode") for item in self.collected)
        chosen = settings.flag(self._config) or self._config.getini("graphmind_mode")
        return chosen in settings.SAVING or any(mode in settings.SAVING for mode in marked)

    def plan(self, item: pytest.Item) -> Plan:
        if not settings.uses_graphmind(item):
            return Plan(None, None, is_certain=True)
        configured = self._foresee(settings.own_config(item))
        options = {**(configured or {}), **settings.from_markers(item)}
        cassette, base = (named_path(self._config, options.get(name)) for name in ("cassette", "base"))
        if cassette is None and configured is not None and options.get("mode") != "live":
            cassette = self.names.default_path(item)
        known = [identity(path) if isinstance(path, Path) else None for path in (cassette, base)]
        return Plan(known[0], known[1], is_certain=configured is not None)

    def _foresee(self, definition: settings.Definition | None) -> Mapping[str, object] | None:
        """Before a run that writes, a `graphmind_config` that is a plain function of nothing is asked in advance."""
        if definition is None:
            return {}
        if definition not in self._configured:
            self._configured[definition] = None
            if self.run_records() and not definition.argnames and not inspect.iscoroutinefunction(definition.func):
                # Its tests will show the error.
                with contextlib.suppress(Exception, pytest.skip.Exception, pytest.fail.Exception):
                    self._configured[definition] = definition.func()
        found = self._configured[definition]
        return found if isinstance(found, Mapping) else None

    def _make_plans(self) -> dict[str, Plan]:
        return {owner_name(item): self.plan(item) for item in self.collected}

    def _gather_claims(self) -> dict[str, dict[str, None]]:
        claims: dict[str, dict[str, None]] = defaultdict(dict)
        for owner, plan in self._plans().items():
            if plan.cassette:
                claims[plan.cassette][owner] = None
        return claims

    def claim(self, options: Options) -> None:
        __tracebackhide__ = True
        path, owner = options.cassette, str(options.owner.name)
        if path is None:
            return
        self._opened[owner].add(file := identity(path))
        self._claims()[file][owner] = None
        if others := [other for other in self._claims()[file] if other != owner]:
            raise two_owners(owner, others[0], path)
        earlier = stored_owner(path) if options.mode in settings.SAVING else None
        if earlier and earlier != owner and self._may_still_own(earlier):
            events = relative(_events_file(path), self._config.invocation_params.dir)
            cure = f"If {earlier} no longer names this file, delete {events}, which says that it does."
            raise two_owners(owner, earlier, path, cure)

    def _may_still_own(self, owner: str) -> bool:
        """For one that has made no claim to the file in this run."""
        if owner in self._opened:
            return False
        if plan := self._plans().get(owner):
            return not (plan.is_certain or plan.cassette)
        roll = Roll(self._config.rootpath)
        roll.add(self._plans())
        return roll.is_absent(owner)

    def present(self) -> list[str]:
        """The tests and fixtures of this run, less those that have parameters only on other machines."""
        return [*self._opened, *(owner_name(item) for item in self.collected if not _has_no_cases(item))]


class Roll:
    """The functions that a run has met."""

    def __init__(self, root: Path) -> None:
        self._root = root
        self._met: set[tuple[str, str]] = set()

    def add(self, owners: Iterable[str]) -> None:
        self._met.update(map(_function, owners))

    def is_absent(self, owner: str | None) -> bool:
        """It is in the source, but not in this run."""
        if owner is None or (function := _function(owner)) in self._met:
            return False
        file, name = function
        try:
            text = (self._root / file).read_text("utf-8", "replace")
        except (OSError, ValueError):
            return False
        # A doctest, or an item of another plugin, has no `def`.
        return not name.isidentifier() or bool(re.search(rf"\bdef {name}\b", text))


def _function(owner: str) -> tuple[str, str]:
    file, *_, function = parts_of(owner)
    return file, function


def _has_no_cases(item: pytest.Item) -> bool:
    return any("empty parameter set" in str(mark.kwargs.get("reason")) for mark in item.iter_markers())


def two_owners(one: str, other: str, path: Path, *more: str) -> UsageError:
    lines = [
        f"{one} and {other} both own {path.name}, and would overwrite each other.",
        "Let one test own it with cassette=, and start the others from it with base=.",
    ]
    return UsageError("\n".join([*lines, *more]))


def _events_file(cassette: Path) -> Path:
    from .._cassettes.store import EVENTS, companion

    return companion(cassette, EVENTS)


def stored_owner(cassette: Path) -> str | None:
    """The test or fixture that saved this file, which its events file names."""
    plain = cassette.with_name(cassette.name.removesuffix(".gz"))
    is_there = plain.exists() or plain.with_name(f"{plain.name}.gz").exists()
    for path in (cassette, cassette.resolve()) if is_there else ():
        with contextlib.suppress(OSError, ValueError, RecursionError), _events_file(path).open("rb") as file:
            match json.loads(file.readline(_LONGEST_FIRST_EVENT)):
                case {"payload": {"owner": str(owner)}}:
                    return owner
    return None
