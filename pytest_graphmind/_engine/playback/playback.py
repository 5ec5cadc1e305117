"""Decides what answers a request: the own cassette, `base`, a scripted reply, or the network."""

from __future__ import annotations

import itertools
from collections import deque
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

from ..._base.diff import clip, printable
from ..._cassettes.match import Key
from ..._cassettes.recording import Exchange
from ..._wire.anthropic.replies import Reply, as_reply
from ..._wire.request import Request
from ..._wire.response import Response
from ...errors import RequestRefused
from ...rules._guard import Guard
from ..session import Session
from ..state.records import private_copy
from .stand_in import StandIn


@dataclass(eq=False)
class _Scripted:
    answer: Reply | Callable[[dict[str, Any]], Any]
    anywhere: bool
    used: bool = False


@dataclass(slots=True)
class Question:
    """A request, with what the rules and the messages need to know about it."""

    request: Request
    number: int
    api_version: str | None = None
    betas: tuple[str, ...] = ()


class Player:
    def __init__(self, session: Session) -> None:
        self._session = session
        self._deck = session.deck
        options = session.options
        self._guard = None if options.rules == "off" else Guard(options.rules, options.skip_rules)
        self._scripted: deque[_Scripted] = deque()
        self.stand_in: StandIn | None = None
        self._drawn: dict[Key, Reply] = {}
        self._reply_numbers = itertools.count(1)
        # Evidence is only worked out when a request has to be checked, which a clean replay never needs.
        self._unexamined: list[tuple[Request, dict[str, Any]]] = []

    def queue(self, answers: tuple[Any, ...], anywhere: bool) -> None:
        entries = [_Scripted(answer if callable(answer) else as_reply(answer), anywhere) for answer in answers]
        with self._session.lock:
            self._scripted.extend(entries)

    def unused(self) -> Iterator[str]:
        for entry in self._scripted:
            if not entry.used:
                shown = getattr(entry.answer, "__name__", None) or clip(printable(repr(entry.answer)), 80)
                yield f"answer({shown}) never answered a request"

    def message(self, reply: Reply, request: Request) -> dict[str, Any]:
        return reply.to_message(request.model, next(self._reply_numbers))

    def observe(self, request: Request, message: dict[str, Any]) -> None:
        if self._guard:
            self._unexamined.append((request, message))

    def key(self, request: Request) -> Key | None:
        """None when nothing is ever matched or saved, so that a plain live harness remembers nothing."""
        if self._session.options.mode == "live" and not (self._deck.has_recording or self._scripted or self.stand_in):
            return None
        return self._deck.matcher.key(request)

    def find(self, question: Question, consume: bool = True) -> Response | Reply | None:
        """What answers this request. None means the network; where that is closed, this raises."""
        __tracebackhide__ = True
        session, request = self._session, question.request
        with session.lock:
            if consume and (exchange := self._deck.play_next(request)):
                return self._delivered(exchange)
            key = self.key(request)
            if key and (exchange := self._deck.play(key, consume)):
                return self._delivered(exchange)
            self._check_rules(question)
            if key in self._drawn:
                return self._drawn.pop(key) if consume else self._drawn[key]
            entry = (self._scripted_for(request, key) or self._standing_in(request)) if key else None
            if entry is None or key is None:
                if session.options.mode == "replay":
                    raise session.latch(self._miss(question))
                return None
            entry.used = True
            self._deck.add_unanswered(key, request)
        try:
            reply = entry.answer
            if not isinstance(reply, Reply):
                reply = as_reply(reply(private_copy(request.portable_body)))
        except Exception as error:
            raise session.latch(error) from error.__cause__
        if not consume:
            self._drawn[key] = reply
        return reply

    def vet(self, question: Question) -> None:
        """For a request that an inject, a fault or an abort keeps from its reply: it must not hide drift."""
        __tracebackhide__ = True
        session, request = self._session, question.request
        with session.lock:
            key = self.key(request)
            if key is None or not self._deck.knows(key):
                self._check_rules(question)
                lifted = any(entry.anywhere for entry in self._scripted) and session.branches.changed_the_run
                lifted = lifted or bool(self.stand_in and self.stand_in.covers(request))
                if key and session.options.mode == "replay" and not (lifted or self._on_course(request, key)):
                    raise session.latch(self._miss(question))
            if key:
                self._deck.add_unanswered(key, request)

    def _delivered(self, exchange: Exchange) -> Response:
        scrubber = self._session.scrubber
        return scrubber.response(exchange.response) if scrubber.patterns else exchange.response

    def _check_rules(self, question: Question) -> None:
        __tracebackhide__ = True
        if self._guard is None or not question.request.is_step:
            return
        while self._unexamined:
            request, message = self._unexamined.pop(0)
            self._guard.observe(request.portable_body, message)
        try:
            self._guard.check(question.request.portable_body, question.api_version, question.betas)
        except (RequestRefused, Warning) as error:
            raise self._session.latch(error) from None

    def _scripted_for(self, request: Request, key: Key) -> _Scripted | None:
        if not request.is_step or not self._scripted or self._named_file_is_missing():
            return None
        # A function answers any number of requests, but lets what was queued after it go first once it has.
        waiting = [entry for entry in self._scripted if not entry.used]
        functions = [entry for entry in reversed(self._scripted) if entry.used and callable(entry.answer)]
        on_course = self._on_course(request, key)
        return next((entry for entry in waiting + functions if on_course or entry.anywhere), None)

    def _standing_in(self, request: Request) -> _Scripted | None:
        answer = self.stand_in.answer_to(request) if self.stand_in and request.is_step else None
        return None if answer is None else _Scripted(answer, anywhere=True)

    def _named_file_is_missing(self) -> bool:
        options, deck = self._session.options, self._deck
        if options.mode != "replay":
            return False
        if options.base:
            return not deck.has_recording
        return bool(options.cassette) and not options.cassette_is_default and not deck.own.found

    def _on_course(self, request: Request, key: Key) -> bool:
        if not self._deck.has_recording:
            return not self._named_file_is_missing()
        return self._deck.knows(key) or self._session.branches.explains(request)

    def _miss(self, question: Question) -> Exception:
        session = self._session
        if not self._deck.has_recording:
            return session.misses.no_cassette(f"call {question.number}", question.number)
        is_branch = session.branches.explains(question.request)
        return session.misses.request(question.request, question.number, is_branch, session.branches.changed_the_run)
