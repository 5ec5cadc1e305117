"""What a mode means."""

from __future__ import annotations

from dataclasses import dataclass

from ..._options import Mode

# A live harness may stay up for weeks, so it keeps only the recent past.
_KEPT_WHEN_WATCHING = 5000


@dataclass(slots=True)
class Policy:
    may_go_live: bool
    saves: bool
    reads_own_cassette: bool
    # It watches an app that must go on: nothing is checked, and once it is closed it gets out of the way.
    only_watches: bool
    # How many events, calls and requests it remembers.
    memory: int | None

    def stop_watching(self) -> None:
        """A harness that was live only for want of a mode has turned out to be a test's."""
        self.may_go_live = self.only_watches = False

    @classmethod
    def of(cls, mode: Mode) -> Policy:
        watches = mode == "live"
        memory = _KEPT_WHEN_WATCHING if watches else None
        return cls(mode != "replay", mode in ("record", "rerecord"), mode != "rerecord", watches, memory)
