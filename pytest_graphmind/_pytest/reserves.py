"""Where a harness finds what has already been paid for: its drafts in pytest's cache, and cassettes of no test."""

from __future__ import annotations

from functools import cache, partial
from pathlib import Path
from typing import TYPE_CHECKING

import pytest

from .._base.names import short_hash
from .names import identity, relative
from .orphans import Orphans

if TYPE_CHECKING:
    from .._engine.session import Session

_FOLDER = "graphmind-drafts"


class Reserves:
    def __init__(self, config: pytest.Config, orphans: Orphans) -> None:
        self._config, self._orphans = config, orphans
        self._root = cache(self._make_root)

    def give(self, session: Session, is_a_rerun: bool) -> None:
        """A plugin runs a failed test again to get another answer, so that attempt reads no draft."""
        from .._cassettes.drafts import Drafts
        from .._engine.playback.spares import Spares

        path, policy, state = session.options.cassette, session.policy, session.playback.state
        if path is None or policy.only_watches:
            return
        folder = self._folder(path) if policy.saves else None
        may_take_over = policy.reads_own_cassette and not path.exists()
        session.playback.spares = Spares(
            state,
            session.failures,
            Drafts(folder, path) if folder else None,
            partial(self._orphans.like, path) if may_take_over else tuple,
            afresh=not policy.reads_own_cassette,
            reads_drafts=not is_a_rerun,
        )

    def has_draft(self, cassette: Path | None) -> bool:
        return bool(cassette and (folder := self._folder(cassette)) and folder.exists())

    def _folder(self, cassette: Path) -> Path | None:
        """None without pytest's cache. Its name does not depend on where the project lies, as in CI."""
        name = relative(identity(cassette), Path(identity(self._config.rootpath)))
        return root / short_hash(name, 32) if (root := self._root()) else None

    def _make_root(self) -> Path | None:
        if (store := getattr(self._config, "cache", None)) is None:
            return None
        # In pytest 8.0, only this gives a new cache its .gitignore.
        store.set("graphmind/drafts", _FOLDER)
        try:
            return Path(store.mkdir(_FOLDER))
        except OSError:
            return None
