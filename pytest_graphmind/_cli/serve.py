"""A loopback Messages API that answers from one cassette, and the program that runs against it."""

from __future__ import annotations

import contextlib
import os
import shutil
import signal
import subprocess
import threading
from collections.abc import Iterator, Mapping
from dataclasses import replace
from pathlib import Path

from .._base.diff import count
from .._cassettes import files
from .._engine.session import Session
from .._intercept.server import HOST, Server
from .._options import Options
from .._wire.dialects import DEFAULT, KEY_VARIABLES
from ..errors import CassetteError, UsageError
from .terminal import tell

# The TypeScript SDK will not start without a key, and the user's real one has no business here.
_DUMMY_KEY = "pytest-graphmind-replay"
_WORDS = DEFAULT.VOCABULARY


class Service:
    """An engine that replays one cassette, and the tally of its misses."""

    def __init__(self, path: Path, ignore: list[str], scrub: Mapping[str, str], run_tools: bool = False) -> None:
        if not path.exists():
            raise CassetteError(f"cannot read {files.shown(path)}: No such file or directory")
        options = Options.parse(
            {"cassette": path, "ignore": ignore, "scrub": scrub, "rules": "off", "allow_unplayed": True}
        )
        command = "run the test that owns this cassette with --graphmind-{}".format
        self.session = Session(replace(options, record_command=command))
        self._misses: list[str] = []
        if not run_tools and (served := self.session.playback.state.own.recording.served_tools):
            self.session.dispose()
            raise UsageError(
                f"{files.shown(path)} serves the results of {', '.join(sorted(served))} to a test, but a program "
                "would really run the tools. If that is safe, pass --run-tools"
            )

    @contextlib.contextmanager
    def listening(self, port: int) -> Iterator[Server]:
        with contextlib.ExitStack() as stack:
            stack.callback(self.session.dispose)
            try:
                server = Server(port, self.session, self._note_miss)
            except (OSError, OverflowError) as error:
                cause = getattr(error, "strerror", None) or error
                raise UsageError(f"cannot listen on {HOST}:{port}: {cause}") from None
            with server.running():
                yield server

    def _note_miss(self, message: str) -> None:
        self._misses.append(message)
        tell(message)

    def conclude(self, allow_unplayed: bool) -> bool:
        """Sums the run up, and says whether it was true to the recording."""
        playback = self.session.playback
        # The tools' own requests do not come here.
        unplayed = [item for item in playback.state.unplayed() if not item.request.is_plain]
        recorded = sum(not item.request.is_plain for item in playback.state.own.recording.exchanges)
        fell_short = bool(unplayed) and not allow_unplayed
        if fell_short and not self._misses:
            tell(f"{playback.misses.unplayed(unplayed)}\nOr pass --allow-unplayed.")
        tell(f"replayed {recorded - len(unplayed)} of {count(recorded, 'call')}, {len(self._misses)} missed")
        return not (fell_short or self._misses)


def serve_until_done(service: Service, port: int, program: list[str]) -> int:
    """Serves until the program ends, or without one until a signal. Returns the program's status."""
    with service.listening(port) as server, _ending_on_sigterm():
        if program:
            return _run(program, server.url)
        with contextlib.suppress(KeyboardInterrupt):
            print(server.url, flush=True)
            tell(f"set {_WORDS.url_variable} to that address, and stop with Ctrl-C")
            while True:
                threading.Event().wait(0.5)  # Windows delivers Ctrl-C only between waits.
    return 0


@contextlib.contextmanager
def _ending_on_sigterm() -> Iterator[None]:
    # A shell starts a background job with SIGINT ignored, so that one is set too.
    earlier = {number: signal.signal(number, signal.default_int_handler) for number in (signal.SIGINT, signal.SIGTERM)}
    try:
        yield
    finally:
        for number, handler in earlier.items():
            signal.signal(number, handler)


def _run(program: list[str], url: str) -> int:
    environment = {name: value for name, value in os.environ.items() if name not in KEY_VARIABLES}
    unproxied = ",".join(filter(None, [HOST, environment.get("no_proxy") or environment.get("NO_PROXY")]))
    environment |= {_WORDS.url_variable: url, _WORDS.key_variables[0]: _DUMMY_KEY}
    # Windows only finds `npm.cmd` under its full name.
    command = [shutil.which(program[0]) or program[0], *program[1:]]
    try:
        process = subprocess.Popen(command, env=environment | {"NO_PROXY": unproxied, "no_proxy": unproxied})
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
