"""What the recording runs of one cassette have paid for, for as long as none of them has been saved."""

from __future__ import annotations

import contextlib
import hashlib
import shutil
from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path

from ..errors import CassetteError
from . import files, format, store
from .recording import Exchange, Recording, ToolResult
from .scrub import Scrubber

Item = Exchange | ToolResult
_ATTEMPTS = 8
# A long run is written in parts, so that no call has to write all the earlier ones again.
_PART = 16


class Drafts:
    """A folder of cassettes, named `<attempt>-<part>.json.gz`. No attempt changes the files of another.

    They are compressed, so that a search of the project does not turn up answers that were never saved.
    """

    def __init__(self, folder: Path, cassette: Path) -> None:
        self._folder, self._cassette = folder, cassette
        self._marker = folder / "replaces"
        self._attempt: int | None = None
        # How many items of this attempt are on disk.
        self.written = 0

    def _attempts(self) -> dict[int, list[Path]]:
        """The newest first."""
        found = defaultdict(list)
        for path in sorted(self._folder.glob(f"{'[0-9]' * 6}-*.json.gz")):
            found[int(path.name[:6])].append(path)
        return dict(reversed(found.items()))

    def earlier(self) -> Iterator[Recording]:
        """One that cannot be read only means that its calls are made again."""
        for attempt, paths in self._attempts().items():
            with contextlib.suppress(CassetteError):
                if attempt != self._attempt:
                    yield _joined([store.load(path) for path in paths])

    def write(self, items: Sequence[Item], scrubber: Scrubber, afresh: bool, whole: bool = False) -> None:
        """`items` only ever grows. `afresh` says that they are meant to replace what the cassette holds."""
        if self._attempt is None:
            attempts = self._attempts()
            self._attempt = max(attempts, default=0) + 1
            for paths in list(attempts.values())[_ATTEMPTS - 1 :]:
                files.replace_files(dict.fromkeys(paths))
            if afresh:
                files.replace_files({self._marker: self._digest()})
        for start in range(0 if whole else self.written - self.written % _PART, len(items), _PART):
            part = items[start : start + _PART]
            recording = Recording(
                [item for item in part if isinstance(item, Exchange)],
                tool_results=[item for item in part if isinstance(item, ToolResult)],
            )
            text = format.encode(store.scrubbed(recording, scrubber.for_storing()))
            files.replace_files({self._folder / f"{self._attempt:06}-{start // _PART:06}.json.gz": text})
        self.written = len(items)

    @property
    def replace_the_cassette(self) -> bool:
        """They began as a recording from scratch, and nobody has brought a newer cassette since."""
        return self._marker.is_file() and self._marker.read_text() == self._digest()

    def _digest(self) -> str:
        return hashlib.sha256(self._cassette.read_bytes() if self._cassette.is_file() else b"").hexdigest()

    def drop(self) -> None:
        shutil.rmtree(self._folder, ignore_errors=True)


def _joined(parts: list[Recording]) -> Recording:
    return Recording(
        [item for part in parts for item in part.exchanges],
        tool_results=[item for part in parts for item in part.tool_results],
        secrets={secret for part in parts for secret in part.secrets},
    )
