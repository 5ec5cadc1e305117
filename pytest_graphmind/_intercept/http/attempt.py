"""One request of a tool, between the library that sends it and the harness."""

from __future__ import annotations

import contextlib
import re
from collections.abc import Callable, Iterator
from dataclasses import replace
from email.utils import parsedate_to_datetime
from typing import NamedTuple
from urllib.parse import unquote, unquote_plus, urlsplit

from ..._base.diff import printable
from ..._base.io import IO
from ..._cassettes import plain
from ..._cassettes.files import Unreadable, shown
from ..._cassettes.masking import Masker
from ..._cassettes.plain import Headers, Sent, header
from ..._cassettes.recording import Exchange
from ..._cassettes.secrets import REDACTED
from ..._engine.playback import playback
from ..._engine.session import Session
from ..._wire.dialects import DIALECTS
from ..._wire.reader import split_url
from ..._wire.request import CONTENT, Part, Request
from ..._wire.response import Ending, Response
from ...errors import CassetteError
from ..direct import direct

# How long the reader of a stream that was left unfinished may wait for more, while the run makes no other request.
PATIENCE_SECONDS = 10.0
_TICK_SECONDS = 0.01
# Takes a function that says whether the reader has closed the stream.
Reading = Callable[[Callable[[], bool]], contextlib.AbstractContextManager[Callable[[bytes], bytes]]]


class Head(NamedTuple):
    status: int
    reason: str
    headers: Headers

    @property
    def is_chunked(self) -> bool:
        return "chunked" in header(self.headers, "transfer-encoding").lower()

    def has_no_body(self, method: str) -> bool:
        return method == "HEAD" or self.status in (204, 304)

    def is_open_ended(self, method: str) -> bool:
        """Such a body is handed on as it arrives, since it may never end. Any other is read whole first."""
        return not self.has_no_body(method) and (self.is_chunked or not header(self.headers, "content-length"))

    def encode(self) -> bytes:
        lines = [f"HTTP/1.1 {self.status} {self.reason}", *(f"{name}: {value}" for name, value in self.headers)]
        return "\r\n".join([*lines, "", ""]).encode("latin-1", "replace")

    def framed(self, piece: bytes) -> bytes:
        """An empty piece is the end of the body."""
        return b"%x\r\n%s\r\n" % (len(piece), piece) if self.is_chunked else piece


class Recorded(NamedTuple):
    head: Head
    body: bytes
    ended: Ending | None


class Attempt:
    def __init__(self, session: Session) -> None:
        self._session, self._playback = session, session.playback
        # Replay never runs the body of a served tool, so the requests inside one are not recorded.
        self._in_served_tool = session.runs.in_served_tool() or (
            session.policy.saves and session.runs.may_be_in_a_served_tool()
        )
        # Whether a live response is to go through `keep`.
        self.is_kept = session.policy.saves and not self._in_served_tool
        # Whether the network is sure to answer. A live harness must not collect the secrets of weeks.
        self.only_passes = self._in_served_tool or (session.policy.only_watches and not session.holds_plain_http)

    def ask(self, sent: Sent) -> Recorded | None:
        """None means the network; where that is closed, this raises."""
        __tracebackhide__ = True
        session = self._session
        with session.lock:
            if not session.failures.passes_through:
                session.failures.check_open()
            self._number, self._name = session.journal.stats["requests"] + 1, "a request"
            with self._readable():
                self._request = request = plain.request_of(sent)
            is_watched = self.only_passes and session.policy.only_watches
            if not is_watched:
                session.scrubber.soon(session.scrubber.learn, [unquote_plus(urlsplit(sent.url).password or "")])
                self._name = self._playback.misses.name(request, self._number)
            found = None if self.only_passes else self._find(request, sent)
            if found is None and self.is_kept:
                self._refuse_what_no_replay_could_repeat(sent)
            listed = replace(request, endpoint=request.endpoint.partition("?")[0])
            listed = listed if is_watched else Masker(session.scrubber).request(request)
            session.journal.note_request(replace(listed, fields=_content(request)), "recorded" if found else "live")
        if found is None:
            return None
        headers, body = plain.on_the_wire(found)
        return Recorded(Head(found.status, found.reason, _with_fresh_cookies(headers)), body, found.ended)

    def _find(self, request: Request, sent: Sent) -> Response | None:
        __tracebackhide__ = True
        state = self._playback.state
        if self._session.options.exploring and not state.play(key := state.key(request), consume=False):
            # A planted fault makes agents try again, and exploring may not record the second request.
            for exchange in reversed(state.own.exchanges.get(key) or state.base.exchanges.get(key, [])):
                return state.delivered(exchange)
        headers = {name.lower(): value for name, value in sent.headers}
        # A vcrpy cassette does not say whether the SDK or a tool's own client called the model.
        if any(dialect.recognises(*split_url(sent.url), headers, sent.body) for dialect in DIALECTS.values()):
            as_call = self._session.reader.read(sent.method, sent.url, sent.body, headers)
            if not state.knows(state.key(request)) and state.play(state.key(as_call), consume=False):
                request = as_call
        found = self._playback.find(playback.Attempt(request, self._number, headers))
        assert found is None or isinstance(found, Response)
        return found

    def _refuse_what_no_replay_could_repeat(self, sent: Sent) -> None:
        __tracebackhide__ = True
        if header(sent.headers, "upgrade"):
            raise self._refusal("it opens a WebSocket. Serve the tool with replay=, or name the host in allow_hosts=.")
        carried = unquote(f"{sent.url} {sent.headers} {plain.as_text(sent.body)}")
        if REDACTED in carried and self._session.journal.stats["recorded"]:
            advice = "it would carry a secret that was replayed as <redacted>. Record afresh, without a base:"
            raise self._refusal(f"{advice}\n{self._playback.misses.command('rerecord')}")

    def _refusal(self, cause: str) -> BaseException:
        error = CassetteError(f"cannot record {self._name}: {cause}", path=self._session.options.cassette)
        return self._session.failures.latch(error)

    @contextlib.contextmanager
    def _readable(self) -> Iterator[None]:
        __tracebackhide__ = True
        try:
            yield
        except Unreadable as cause:
            raise self._refusal(printable(str(cause))) from None

    # The network

    @contextlib.contextmanager
    def sending(self) -> Iterator[None]:
        """Lets the request pass the other patches. If it gets no answer, the recording is not saved."""
        __tracebackhide__ = True
        try:
            with direct():
                yield
        except BaseException as error:
            if self.is_kept:
                self._playback.outages.insert(0, (self._request, f"got no answer ({type(error).__name__})"))
            raise

    def keep_whole(self, head: Head, body: bytes) -> bytes:
        with self.keep(head)(lambda: False) as keep:
            return keep(body)

    def keep(self, head: Head) -> Reading:
        """Returns the block in which the body is read. Each piece goes through the function that the block gives."""
        response, pieces = plain.response_of(*head), list[bytes]()
        response.ended, exchange = "abandoned", Exchange(self._request, response)

        def take(piece: bytes) -> bytes:
            pieces.extend([piece] * self.is_kept)
            return piece

        def finish() -> None:
            with self._session.lock:
                try:
                    plain.fill(response, b"".join(pieces))
                except Unreadable as cause:
                    self._refusal(printable(str(cause)))  # It is latched, and the client meets the damage by itself.
                Masker(self._session.scrubber).learn_from(response)

        @contextlib.contextmanager
        def reading(is_closed: Callable[[], bool]) -> Iterator[Callable[[bytes], bytes]]:
            __tracebackhide__ = True
            ended: Ending | None = "abandoned"
            try:
                yield take
                ended = None
            except Exception as error:
                ended = "timeout" if "timeout" in type(error).__name__.lower() else "cut"
                raise
            finally:
                if self.is_kept and not self._session.failures.closed:
                    response.ended = "abandoned" if is_closed() else ended
                    finish()
                    self._spare_a_good_file(exchange)
                    self._playback.note_complete(exchange, for_the_file=True)

        if self.is_kept:
            self._playback.keep(exchange, for_the_file=True, set_aside=False)
            # A stream may still be open when the test ends.
            self._session.undo.callback(lambda: finish() if response.ended else None)
        return reading

    def _spare_a_good_file(self, exchange: Exchange) -> None:
        """A service's error may be what the test is about, so it is recorded, but not in place of a cassette."""
        status, ended, cassette = exchange.response.status, exchange.response.ended, self._session.options.cassette
        is_broken = ended in ("cut", "timeout")
        if (is_broken or exchange.response.is_unavailable) and cassette and cassette.exists():
            exchange.is_outage = True
            cause = "a stream that broke off" if is_broken else f"HTTP {status} as its last answer"
            self._playback.outages.insert(0, (self._request, f"got {cause} (to record that, delete {shown(cassette)})"))

    # The end of a recorded stream that its reader left

    async def outwait(self, io: IO, is_closed: Callable[[], bool] = lambda: False) -> None:
        """Returns once the reader or the test has ended. A reader that stays gets a miss."""
        __tracebackhide__ = True
        session, waited = self._session, 0.0
        while not (is_closed() or session.failures.closed):
            if waited > PATIENCE_SECONDS:
                raise session.failures.latch_miss(lambda: self._playback.misses.past_abandoned_stream(self._number))
            requests = session.journal.stats["requests"]
            await io.sleep(_TICK_SECONDS)
            waited = waited + _TICK_SECONDS if requests == session.journal.stats["requests"] else 0


# Takes a request's URL, and returns None if that is no harness's business.
Begin = Callable[[str], Attempt | None]


def _content(request: Request) -> dict[str, Part]:
    """The fields of the body as it was sent, for `gm.requests`."""
    body = next((request.get(name) for name in plain.BODIES if name in request.fields), {})
    return {name: Part(value) for name, value in (body if isinstance(body, dict) else {CONTENT: body}).items()}


def _with_fresh_cookies(headers: Headers) -> Headers:
    """A cookie lasts as long from now as it did from then. One that ran out long ago would not be there at all."""

    def lifetime(match: re.Match[str]) -> str:
        try:
            left = parsedate_to_datetime(match[1]) - parsedate_to_datetime(header(headers, "date"))
        except (ValueError, TypeError):
            return match[0]
        return match[0] if left.days < 0 else f"{match[0]}; Max-Age={int(left.total_seconds())}"

    def fresh(cookie: str) -> str:
        return cookie if "max-age" in cookie.lower() else re.sub(r"(?i)expires=([^;]+)", lifetime, cookie)

    return [(name, fresh(value) if name.lower() == "set-cookie" else value) for name, value in headers]
