"""How a forked child tells its parent what it was refused. All else that it knows dies with it."""

from __future__ import annotations

import json
import os
import tempfile
import weakref
from typing import IO


class ForkReports:
    def __init__(self) -> None:
        self.in_child = False
        self._file: IO[bytes] | None = None
        self._read = 0
        _ALL.add(self)

    def prepare(self) -> None:
        if self._file is None:
            self._file = tempfile.TemporaryFile("a+b", buffering=0)  # noqa: SIM115 (it lasts as long as the harness)
            weakref.finalize(self, self._file.close)

    def send(self, message: str) -> None:
        if self._file:
            self._file.write(json.dumps(message).encode() + b"\n")

    def receive(self) -> list[str]:
        if self._file is None or self.in_child:
            return []
        number = self._file.fileno()
        lines = os.pread(number, os.fstat(number).st_size, self._read).split(b"\n")[:-1]
        self._read += sum(len(line) + 1 for line in lines)
        return list(dict.fromkeys(map(json.loads, lines)))

    @property
    def has_children(self) -> bool:
        return self._file is not None


_ALL: weakref.WeakSet[ForkReports] = weakref.WeakSet()


def _mark_as_copies() -> None:
    for reports in list(_ALL):
        reports.in_child = True


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_mark_as_copies)
