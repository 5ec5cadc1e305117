"""The recorded requests of one run: which one answers a request, and why none does."""

from __future__ import annotations

import math
import re
from collections.abc import Iterator
from itertools import islice
from pathlib import Path
from typing import Any

from ..._base.diff import ABSENT, Difference, clip, differences, printable
from ..._cassettes.files import shown
from ..._cassettes.misses import with_sides
from ..._cassettes.secrets import REDACTED
from ..._engine.session import Session
from ...errors import CassetteError, Reason, ReplayError
from . import file
from .cleaning import DUMMY, MARKED, Cleaner
from .messages import Interaction, Sent


class HttpCassette:
    """One file, which may be missing."""

    def __init__(self, role: str, path: Path | None, cleaner: Cleaner, read: bool = True) -> None:
        self.role, self.path = role, path
        self.found = read and path is not None and path.exists()
        self.hold(file.load(path, cleaner) if path and self.found else [])

    def hold(self, interactions: list[Interaction]) -> None:
        self.found = self.found or bool(interactions)
        self.interactions, self.waiting = interactions, dict.fromkeys(interactions)

    def __str__(self) -> str:
        return f"  {self.role}: {shown(self.path or Path())}"


class HttpCassettes:
    """Not thread-safe: its owner holds a lock."""

    def __init__(self, session: Session, cleaner: Cleaner) -> None:
        self._session = session
        options, deck = session.options, session.playback.state
        own = options.cassette if deck.own.recording.foreign else file.beside(options.cassette)
        base = options.base if deck.base.recording.foreign else file.beside(options.base)
        self.own = HttpCassette("cassette", own, cleaner, read=session.policy.reads_own_cassette)
        self.base = HttpCassette("base", base, cleaner)

    def play(self, sent: Sent) -> Interaction | None:
        """The next reply to this request. The two files share their start, so both move on."""
        found = []
        for tape in (self.own, self.base):
            if match := next((item for item in tape.waiting if self._same(item.sent, sent)), None):
                del tape.waiting[match]
                found.append(match)
        if not found and self._session.options.exploring:
            # A planted fault makes agents try again, and exploring may not record the second request.
            played = reversed([*self.base.interactions, *self.own.interactions])
            return next((item for item in played if self._same(item.sent, sent)), None)
        return found[0] if found else None

    @property
    def delivered_a_redaction(self) -> bool:
        played = (item for tape in (self.own, self.base) for item in tape.interactions if item not in tape.waiting)
        return any(REDACTED.encode() in item.received.body or REDACTED in str(item.received.headers) for item in played)

    def _same(self, recorded: Sent, sent: Sent) -> bool:
        return next(self._differences(recorded, sent), None) is None

    def _differences(self, recorded: Sent, sent: Sent) -> Iterator[Difference]:
        if recorded.method != sent.method:
            yield Difference(("method",), recorded.method, sent.method)
        if not _fits(recorded.address, sent.address):
            yield Difference(("url",), recorded.address, sent.address)
        kept = self._session.playback.state.matcher.without_ignored
        for name, old, new in (("query", recorded.query, sent.query), ("body", recorded.content, sent.content)):
            yield from (item for item in differences(kept(old), kept(new), (name,)) if not _excused(item))

    def miss(self, sent: Sent, number: int) -> ReplayError:
        what = f"request {number} ({_brief(sent)})"
        own, base = self.own, self.base
        if not own.found and not base.found:
            path = base.path or own.path
            cause = f"{shown(path)} does not exist" if path else "there is no cassette"
            lines = [f"{what} has no recording: {cause}", "To record it (this sends the request):"]
            return self._error(lines, "no-cassette", path, number)
        tapes = (own, base)
        for tape in tapes:
            if times := sum(self._same(item.sent, sent) for item in tape.interactions):
                lines = [f"{what} was recorded only {times} time{'s' * (times != 1)}", str(tape)]
                return self._error(
                    [*lines, "If the extra request is intended, record it:"], "exhausted", tape.path, number
                )
        options = [
            (list(islice(self._differences(item.sent, sent), 50)), tape, item.sent)
            for tape in tapes
            for item in tape.waiting
        ]
        if not options:
            tape = own if own.found else base
            lines = [f"{what} comes after the recording's end", str(tape)]
            return self._error([*lines, "If the extra request is intended, record it:"], "exhausted", tape.path, number)
        found, tape, recorded = min(options, key=lambda item: (item[0][0].path[0] in ("method", "url"), len(item[0])))
        return with_sides(self._changed(what, found, tape, number), _side(recorded), _side(sent))

    def _changed(self, what: str, found: list[Difference], tape: HttpCassette, number: int) -> ReplayError:
        first, is_branch = found[0], self._session.playback.branches.changed_the_run
        old, new = first.sides()
        lines = [f"{what} differs from its recording at {first.where}", f"  recorded: {old}", f"  now:      {new}"]
        if found[1:]:
            more = ", ".join(clip(item.where, 50) for item in found[1:4])
            lines.append(f"  also differs at: {more}{', ...' if found[4:] else ''}")
        lines.append(str(tape))
        if is_branch:
            lines.append("A decision or fault changed the run, and this branch was never recorded. To record it:")
        else:
            if isinstance(first.old, str) and MARKED.fullmatch(first.old):
                lines.append("If that is a credential, replay with a value that has 'dummy' in it, or with none.")
            lines.append("If that value varies by itself, leave it out with ignore=, or mask it with scrub=.")
            lines.append("If the change is intended, record it (this sends the request):")
        return self._error(lines, "branch-not-recorded" if is_branch else "changed", tape.path, number, first.where)

    def unplayed(self, left: list[Interaction]) -> ReplayError:
        lines = [
            f"the run never made {len(left)} of the {len(self.own.interactions)} HTTP requests in its recording",
            f"  the first is {_brief(left[0].sent)}",
            str(self.own),
            "If it is meant to do without them, drop them from the recording:",
        ]
        return self._error(lines, "unplayed", self.own.path)

    def _error(
        self, lines: list[str], reason: Reason, cassette: Path | None, call: int | None = None, path: str | None = None
    ) -> ReplayError:
        message = "\n".join([*lines, self._session.playback.misses.command()])
        return ReplayError(message, reason=reason, cassette=cassette, call=call, path=path)

    def unrecordable(self, sent: Sent, cause: object, *more: str) -> CassetteError:
        lines = [f"cannot record {_brief(sent)}: {printable(str(cause))}", *more]
        return CassetteError("\n".join(lines), path=self.own.path)

    def outage(self, failures: list[tuple[Sent, Exception]], answered: list[Interaction]) -> CassetteError | None:
        """A replay could not repeat a request that never got an answer."""
        for sent, error in failures:
            if not any(self._same(item.sent, sent) for item in answered):
                return CassetteError(
                    f"nothing was saved, because {_brief(sent)} got no answer ({type(error).__name__}).\n"
                    "To test an outage, script it: graphmind.fail('tool:<name>', ConnectionError())",
                    path=self.own.path,
                )
        return None


def _side(sent: Sent) -> dict[str, Any]:
    body = {} if sent.content is ABSENT else {"body": sent.content}
    return {"method": sent.method, "url": sent.address, "query": sent.query, **body}


def _brief(sent: Sent) -> str:
    return printable(clip(str(sent), 120))


def _fits(recorded: str, now: str) -> bool:
    """Where the recording had a secret, a replay may have any one word, such as a dummy key."""
    if recorded == now or REDACTED not in recorded:
        return recorded == now
    return re.fullmatch(r'[^\s/"]*'.join(map(re.escape, recorded.split(REDACTED))), now) is not None


def _excused(difference: Difference) -> bool:
    _, old, new = difference
    if isinstance(old, str) and MARKED.fullmatch(old):
        return new in (ABSENT, None, "", REDACTED) or (isinstance(new, str) and bool(DUMMY.search(new)))
    if REDACTED in (old, new) and any(value is ABSENT or value is None for value in (old, new)):
        return True  # One side has no key at all.
    if isinstance(old, str) and isinstance(new, str):
        return old == REDACTED or _fits(old, new)
    return all(isinstance(value, float) and math.isnan(value) for value in (old, new))
