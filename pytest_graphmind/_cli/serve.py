"""The server of `gm.serve()` for one cassette, and the program that runs against it."""

from __future__ import annotations

import contextlib
import os
import shutil
import signal
import subprocess
import threading
from argparse import Namespace
from collections.abc import Iterator, Mapping
from dataclasses import replace

from .._base.diff import count
from .._base.shell import quote
from .._cassettes import files
from .._engine.session import Session
from .._intercept.server.server import Server, serving
from .._options import Options
from ..errors import CassetteError, GraphMindError, UsageError
from .terminal import tell, write


class Service:
    """An engine that replays or records one cassette, and the tally of the requests that it refused."""

    def __init__(self, arguments: Namespace) -> None:
        self._arguments, self._path, self._refused = arguments, files.shown(arguments.file), 0
        if not (arguments.record or arguments.file.exists()):
            raise CassetteError(f"cannot read {self._path}: No such file or directory. To make it, pass --record")
        given = {"cassette": arguments.file, "ignore": arguments.ignore, "scrub": dict(arguments.scrub)}
        mode = "record" if arguments.record else "replay"
        options = Options.parse({**given, "mode": mode, "rules": "off", "allow_unplayed": True})
        self._session = session = Session(replace(options, record_command=self._record_command))
        served = session.playback.state.served_tools
        if served and not arguments.run_tools:
            session.dispose()
            raise UsageError(
                f"{self._path} serves the results of {', '.join(sorted(served))} to a test, but a program "
                "would really run the tools. If that is safe, pass --run-tools"
            )
        session.journal.tool_names.update(served)

    def _record_command(self, mode: str) -> str:
        arguments = self._arguments
        words = ["pytest-graphmind", "serve", self._path, "--record", *["--run-tools"] * arguments.run_tools]
        words += ["--port", str(arguments.port)] * bool(arguments.port)
        words += [word for path in arguments.ignore for word in ("--ignore", path)]
        words += [word for pair in arguments.scrub for word in ("--scrub", *pair)]
        command = " ".join(map(quote, [*words, *(["--", *arguments.program] if arguments.program else ())]))
        return command if mode == "record" else f"delete {self._path}, and run {command}"

    def run(self) -> int:
        """Serves until the program ends, or without one until a signal."""
        program = self._arguments.program
        try:
            with serving(self._session, self._arguments.port, self._note_refusal) as server, _ending_on_sigterm():
                status = _run(program, server.env) if program else self._wait(server)
        finally:
            self._session.dispose()
        is_true = self._save(status) if self._arguments.record else self._sum_up()
        return status or (0 if is_true else 1)

    def _wait(self, server: Server) -> int:
        with contextlib.suppress(KeyboardInterrupt):
            write([server.url, *(f"export {name}={value}" for name, value in server.pointers.items())])
            print(end="", flush=True)
            tell("give the program these variables, and stop with Ctrl-C")
            while True:
                threading.Event().wait(0.5)  # Windows delivers Ctrl-C only between waits.
        return 0

    def _note_refusal(self, message: str) -> None:
        self._refused += 1
        tell(message)

    def _sum_up(self) -> bool:
        playback = self._session.playback
        # The tools' own requests do not come here.
        unplayed = [item for item in playback.state.unplayed() if not item.request.is_plain]
        recorded = sum(not item.request.is_plain for item in playback.state.own.recording.exchanges)
        fell_short = bool(unplayed) and not self._arguments.allow_unplayed
        if fell_short and not self._refused:
            tell(f"{playback.misses.unplayed(unplayed)}\nOr pass --allow-unplayed.")
        tell(f"replayed {recorded - len(unplayed)} of {count(recorded, 'call')}, {self._refused} missed")
        return not (fell_short or self._refused)

    def _save(self, status: int) -> bool:
        session, stats = self._session, self._session.journal.stats
        try:
            if not self._refused:
                session.check(final=True)
        except GraphMindError as error:
            tell(str(error))
            return False
        if self._refused or status or not stats["requests"]:
            cause = "a request was refused" if self._refused else "the program failed" if status else "no call came"
            tell(f"nothing was saved, because {cause}")
            return False
        # With no program, a run that needed nothing new may just have been stopped early.
        if self._arguments.allow_unplayed or not (self._arguments.program or stats["live"]):
            session.stop_short()
        session.playback.state.keep_the_tools_part()
        outcome = "saved" if session.save() else "did not change"
        tell(f"recorded {count(stats['live'], 'call')}, replayed {stats['recorded']}, and {outcome} {self._path}")
        return True


@contextlib.contextmanager
def _ending_on_sigterm() -> Iterator[None]:
    # A shell starts a background job with SIGINT ignored, so that one is set too.
    earlier = {number: signal.signal(number, signal.default_int_handler) for number in (signal.SIGINT, signal.SIGTERM)}
    try:
        yield
    finally:
        for number, handler in earlier.items():
            signal.signal(number, handler)


def _run(program: list[str], variables: Mapping[str, str]) -> int:
    # Windows only finds `npm.cmd` under its full name.
    command = [shutil.which(program[0]) or program[0], *program[1:]]
    try:
        process = subprocess.Popen(command, env={**os.environ, **variables})
    except OSError as error:
        raise UsageError(f"cannot run {program[0]}: {error.strerror}") from None
    try:
        status = process.wait()
    except KeyboardInterrupt:
        process.terminate()
        with contextlib.suppress(subprocess.TimeoutExpired):
            process.wait(5)
        raise
    finally:
        process.kill()
    return status if status >= 0 else 128 - status
