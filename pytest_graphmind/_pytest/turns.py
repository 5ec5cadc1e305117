"""Who records when: the owner of a file before the tests that start from it, and each file once in a run."""

from __future__ import annotations

from collections.abc import Generator
from functools import partial
from pathlib import Path

import pytest

from .._options import Mode, Options
from ..errors import UsageError
from . import settings
from .board import Board
from .names import identity, owner_name
from .owners import Owners, two_owners


class Turns:
    def __init__(self, config: pytest.Config, owners: Owners, board: Board) -> None:
        self._owners, self._board = owners, board
        self._held: set[str] = set()
        # The selected test that owns each base, and those whose files only show when they run.
        self._owner_of: dict[str, str] = {}
        self._possible_owners: list[str] = []
        self._given_up: set[str] = set()
        if settings.flag(config) and hasattr(config.option, "loadscopereorder"):
            # xdist would hand out the largest files first, whatever they wait for.
            config.option.loadscopereorder = False

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_collection_modifyitems(self, items: list[pytest.Item]) -> Generator[None, None, None]:
        """After every other plugin has had its say in the order."""
        yield
        if not self._owners.run_records():
            return
        plans = {item: self._owners.plan(item) for item in items}
        owner_of = {plan.cassette: item for item, plan in reversed(plans.items()) if plan.cassette}
        bases = {plan.base: None for plan in plans.values() if plan.base}
        if any(not (plan.is_certain or plan.base) for plan in plans.values()):
            bases |= dict.fromkeys(owner_of)
        ahead: dict[pytest.Item, None] = {}
        if bases.keys() - owner_of.keys():
            for item, plan in plans.items():
                may_own = not (plan.is_certain or plan.cassette) or settings.definitions(item, "graphmind_factory")
                if may_own and not plan.base:
                    self._possible_owners.append(owner_name(item))
                    ahead[item] = None
        first: dict[pytest.Item, None] = {}

        def place(base: str | None) -> None:
            if base in owner_of and base not in self._owner_of:
                self._owner_of[base] = owner_name(item := owner_of[base])
                place(its_base := plans[item].base)
                if its_base and its_base not in owner_of:
                    first.update(ahead)
                first.setdefault(item)

        for base in bases:
            place(base)
        first.update(ahead)
        items[:] = [*first, *(item for item in items if item not in first)]

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_runtest_protocol(self, item: pytest.Item) -> Generator[None, object, object]:
        """The wait comes before pytest-timeout starts the test's clock."""
        if not self._owners.run_records():
            return (yield)
        self._wait_for_owner(self._owners.plan(item).base, owner_name(item))
        with self._board.at_work():
            return (yield)

    def _wait_for_owner(self, base: str | None, me: str) -> str | None:
        """Returns what is wrong with it."""
        if base is None:
            return None
        unknown = [] if me in self._possible_owners else self._possible_owners
        for owner in [self._owner_of[base]] if base in self._owner_of else unknown:
            has_ended = partial(self._board.get, f"ended {owner}")
            if owner != me and not (has_ended() or (owner not in self._given_up and self._board.wait(has_ended))):
                self._given_up.add(owner)
                return "has not run yet. Run the command again"
        return "failed in this run. Mend that first" if self._board.get(f"failed {base}") else None

    def end(self, item: pytest.Item, failed: bool) -> None:
        """After the last attempt at a test, which may not have got as far as its harness."""
        if self._owners.run_records():
            if cassette := self._owners.plan(item).cassette:
                self._board.put(f"failed {cassette}", "yes" * failed)
            self._board.put(f"ended {owner_name(item)}", "yes")

    def tell_users(self, cassette: Path | None, failed: bool) -> None:
        if cassette and (self._owners.run_records() or (self._held and identity(cassette) in self._held)):
            self._board.put(f"failed {identity(cassette)}", "yes" * failed)

    def take(self, options: Options) -> tuple[Mode, list[str]]:
        """Waits for this harness's turn at its file. Returns its mode, and why that is not the one asked for."""
        __tracebackhide__ = True
        path, owner = options.cassette, str(options.owner.name)
        if options.mode not in settings.SAVING or path is None:
            return options.mode, []
        if options.base and (trouble := self._wait_for_owner(base := identity(options.base), owner)):
            name = self._owner_of.get(base, "the owner of its base")
            return "replay", [f"It did not go live, lest it record a private copy of its base: {name} {trouble}."]
        if (file := identity(path)) in self._held or not self._board.lock(file):
            raise UsageError(
                f"{owner} cannot record {path.name}, which another harness keeps open while it waits for this one.\n"
                "Give each harness a name of its own, and open them in the same order everywhere."
            )
        self._held.add(file)
        if (other := self._board.get(f"owner {file}") or owner) != owner:
            self.give_back(options)
            raise two_owners(owner, other, path)
        self._board.put(f"owner {file}", owner)
        recorded = self._board.get(f"recorded {file}")
        if recorded == "whole":
            self.give_back(options)
            return "replay", [f"{path.name} was recorded earlier in this run, and each file is recorded only once."]
        return "record" if recorded else options.mode, []

    def note_recorded(self, options: Options, whole: bool) -> None:
        if options.cassette and options.mode in settings.SAVING:
            self._board.put(f"recorded {identity(options.cassette)}", "whole" if whole else "in part")

    def give_back(self, options: Options) -> None:
        if options.cassette and options.mode in settings.SAVING and (file := identity(options.cassette)) in self._held:
            self._held.remove(file)
            self._board.unlock(file)
