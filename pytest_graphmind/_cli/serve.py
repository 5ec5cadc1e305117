"""A loopback Messages API that answers from one cassette, and the program that runs against it."""

from __future__ import annotations

import contextlib
import os
import signal
import subprocess
import threading
from collections.abc import Iterator, Mapping
from pathlib import Path

from .._cassettes import files, secrets
from .._cassettes.match import Matcher
from .._cassettes.misses import Misses
from .._cassettes.replay_state import IndexedCassette, ReplayState
from .._cassettes.scrub import Scrubber
from .._intercept.server import HOST, Refused, Server
from .._wire.request import RequestReader
from .._wire.response import Response
from ..errors import CassetteError, ReplayError, UsageError
from .terminal import count, tell

# The TypeScript SDK will not start without a key, and the user's real one has no business here.
_DUMMY_KEY = "pytest-graphmind-replay"


class _Misses(Misses):
    def command(self, mode: str = "record") -> str:
        return f"  run the test that owns this cassette with --graphmind-{mode}"


class Replayer:
    def __init__(self, path: Path, ignore: list[str], scrub: Mapping[str, str]) -> None:
        self._scrubber = scrubber = Scrubber(scrub)
        matcher = Matcher(scrubber, ignore)
        tape = IndexedCassette(path, matcher, scrubber)
        if not tape.found:
            raise CassetteError(f"cannot read {files.shown(path)}: No such file or directory")
        self._deck = ReplayState(tape, IndexedCassette(None, matcher, scrubber), matcher, scrubber)
        self._misses = _Misses(self._deck, None, lambda _: None)
        self._reader = RequestReader()
        self._lock = threading.Lock()
        self._calls = self._missed = 0

    def answer(self, method: str, url: str, headers: Mapping[str, str], content: bytes) -> tuple[int, Response]:
        deck = self._deck
        with self._lock:
            self._calls += 1
            self._scrubber.learn(secrets.in_headers(headers.items()))
            request = self._reader.read(method, url, content, headers.get("content-type", ""))
            exchange = deck.play(deck.matcher.key(request))
            if exchange is None:
                raise Refused(self._misses.request(request, self._calls, is_branch=False, after_script=False))
            response = exchange.response
            return self._calls, self._scrubber.response(response) if self._scrubber.patterns else response

    def past_the_end(self, call: int) -> ReplayError:
        return self._misses.past_abandoned_stream(call)

    def note_miss(self, message: str) -> None:
        with self._lock:
            self._missed += 1
            tell(message)

    def conclude(self, allow_unplayed: bool) -> bool:
        """Sums the run up, and says whether it was true to the recording."""
        with self._lock:
            unplayed, recorded = self._deck.unplayed(), len(self._deck.own.recording.exchanges)
            fell_short = bool(unplayed) and not allow_unplayed
            if fell_short and not self._missed:
                tell(f"{self._misses.unplayed(unplayed)}\nOr pass --allow-unplayed.")
            tell(f"replayed {recorded - len(unplayed)} of {count(recorded, 'call')}, {self._missed} missed")
            return not (fell_short or self._missed)


def serve_until_done(replayer: Replayer, port: int, program: list[str]) -> int:
    """Serves until the program ends, or without one until a signal. Returns the program's status."""
    try:
        server = Server(port, replayer)
    except (OSError, OverflowError) as error:
        raise UsageError(f"cannot listen on {HOST}:{port}: {getattr(error, 'strerror', None) or error}") from None
    with server.running(), _ending_on_sigterm():
        if program:
            return _run(program, server.url)
        with contextlib.suppress(KeyboardInterrupt):
            print(server.url, flush=True)
            tell("set ANTHROPIC_BASE_URL to that address, and stop with Ctrl-C")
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
    environment = {name: value for name, value in os.environ.items() if name != "ANTHROPIC_AUTH_TOKEN"}
    unproxied = ",".join(filter(None, [HOST, environment.get("no_proxy") or environment.get("NO_PROXY")]))
    environment |= {"ANTHROPIC_BASE_URL": url, "ANTHROPIC_API_KEY": _DUMMY_KEY}
    try:
        process = subprocess.Popen(program, env=environment | {"NO_PROXY": unproxied, "no_proxy": unproxied})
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
