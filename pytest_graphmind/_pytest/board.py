"""Notes that the processes of one run share. Under xdist each is a file; otherwise they stay in memory."""

from __future__ import annotations

import contextlib
import os
import shutil
import tempfile
import threading
import uuid
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Protocol

import pytest

from .._base.clock import monotonic
from .._base.names import short_hash

_POLL_SECONDS = 0.02
# Longer than xdist takes to hand a worker its next test.
_STANDSTILL_SECONDS = 5.0


class Board:
    def __init__(self) -> None:
        self._notes: dict[str, str] = {}
        self._lock = threading.Lock()

    def get(self, key: str) -> str | None:
        return self._notes.get(key)

    def put(self, key: str, text: str) -> None:
        self._notes[key] = text

    @contextlib.contextmanager
    def alone(self) -> Iterator[None]:
        """For reading a note and changing it, with no other thread or process in between."""
        with self._lock:
            yield

    def lock(self, key: str) -> bool:
        """Waits for other processes to unlock it. False if they never will."""
        return True

    def unlock(self, key: str) -> None:
        pass

    def wait(self, condition: Callable[[], object]) -> bool:
        """False once nobody is left at work who could bring it about."""
        return bool(condition())

    @contextlib.contextmanager
    def at_work(self) -> Iterator[None]:
        yield


class SharedBoard(Board):
    def __init__(self, folder: Path, worker: str) -> None:
        self._folder, self._worker = folder, worker
        self._busy = folder / f"{worker}.busy"

    def _file(self, key: str, kind: str = "note") -> Path:
        return self._folder / f"{short_hash(key, 32)}.{kind}"

    def get(self, key: str) -> str | None:
        file = self._file(key)
        return file.read_text("utf-8", "surrogatepass") if file.exists() else None

    def put(self, key: str, text: str) -> None:
        self._folder.mkdir(0o700, exist_ok=True)
        draft = self._file(key, self._worker)
        draft.write_text(text, "utf-8", "surrogatepass")
        draft.replace(self._file(key))

    @contextlib.contextmanager
    def alone(self) -> Iterator[None]:
        from .._cassettes.files import locked

        self._folder.mkdir(0o700, exist_ok=True)
        with locked(self._folder / "alone"):
            yield

    def lock(self, key: str) -> bool:
        self._folder.mkdir(0o700, exist_ok=True)

        def take() -> bool:
            with contextlib.suppress(FileExistsError), self._file(key, "lock").open("x") as file:
                return bool(file.write(self._worker))
            return False

        if taken := self.wait(take):
            self._busy.touch()
        return taken

    def unlock(self, key: str) -> None:
        self._file(key, "lock").unlink(missing_ok=True)

    def wait(self, condition: Callable[[], object]) -> bool:
        self._folder.mkdir(0o700, exist_ok=True)
        was_busy, last_sign = self._busy.exists(), monotonic()
        try:
            while not condition():
                self._busy.unlink(missing_ok=True)
                if any(name.endswith(".busy") for name in os.listdir(self._folder)):
                    last_sign = monotonic()
                elif monotonic() - last_sign > _STANDSTILL_SECONDS:
                    return False
                threading.Event().wait(_POLL_SECONDS)
            return True
        finally:
            if was_busy:
                self._busy.touch()

    @contextlib.contextmanager
    def at_work(self) -> Iterator[None]:
        self._folder.mkdir(0o700, exist_ok=True)
        self._busy.touch()
        try:
            yield
        finally:
            self._busy.unlink(missing_ok=True)

    def clear_up(self) -> None:
        """For a worker that has ended, perhaps by a crash."""
        self._busy.unlink(missing_ok=True)
        for file in self._folder.glob("*.lock"):
            with contextlib.suppress(OSError):
                if file.read_text() == self._worker:
                    file.unlink()


class _Worker(Protocol):
    workerinput: dict[str, str]


class Boards:
    """Gives each process of a run its board, and xdist's controller the one of its workers."""

    def __init__(self, config: pytest.Config) -> None:
        self._config = config
        self._folder: Path | None = None
        shared = getattr(config, "workerinput", {})
        self.current = _board_of(shared) if "graphmind_board" in shared else Board()

    @pytest.hookimpl(optionalhook=True)
    def pytest_configure_node(self, node: _Worker) -> None:
        if self._folder is None:
            # It is made by the first worker that needs it.
            self._folder = folder = Path(tempfile.gettempdir(), f"graphmind-{uuid.uuid4().hex}")
            self._config.add_cleanup(lambda: shutil.rmtree(folder, ignore_errors=True))
            self.current = SharedBoard(folder, "controller")
        node.workerinput["graphmind_board"] = str(self._folder)

    @pytest.hookimpl(optionalhook=True)
    def pytest_testnodedown(self, node: _Worker) -> None:
        _board_of(node.workerinput).clear_up()


def _board_of(workerinput: dict[str, str]) -> SharedBoard:
    return SharedBoard(Path(workerinput["graphmind_board"]), workerinput["workerid"])
