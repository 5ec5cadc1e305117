"""A recording, call by call, as its dialect words it."""

from __future__ import annotations

from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from ..._cassettes import plain, store
from ..._cassettes.recording import Recording
from ..._cassettes.scrub import Scrubber
from ..._wire.dialects import DIALECTS, dialect_of, reply_in
from ..._wire.meaning import ModelReply
from ..._wire.request import Request
from ..._wire.response import Response
from ..._wire.wording import Entry, Message, Wording, as_json, fingerprint, words

ENDINGS = {"cut": "the connection broke", "abandoned": "closed early", "timeout": "it stalled"}


@dataclass(eq=False)
class WordedCall:
    number: int
    request: Request
    response: Response | None
    endpoint: str
    settings: dict[str, str]
    messages: list[Message]
    # What the model said, in the form in which an agent sends it back, and how the reply ended.
    said: Message = ()
    ending: Message = ()
    tokens: str = ""
    reply: ModelReply | None = None


class Transcript(NamedTuple):
    calls: list[WordedCall]
    served: Message
    # Without its secrets.
    recording: Recording
    wordings: dict[str, Wording]


def read(path: Path) -> Transcript:
    return transcript_of(store.load(path), Scrubber())


def transcript_of(recording: Recording, scrubber: Scrubber) -> Transcript:
    recording = store.scrubbed(recording, scrubber)
    wordings = {name: dialect.wording({}) for name, dialect in DIALECTS.items()}
    pairs: list[tuple[Request, Response | None]] = [(item.request, item.response) for item in recording.exchanges]
    pairs += [(request, None) for request in recording.unanswered]
    calls = [_call(number, *pair, wordings.get(pair[0].route.dialect)) for number, pair in enumerate(pairs, 1)]
    served = [Entry("tool", name) for name in sorted(recording.served_tools)]
    # Parallel tools are recorded in the order in which they finished, which is chance.
    for item in sorted(recording.tool_results, key=lambda item: (item.name, as_json(item.arguments))):
        verb = "raised" if item.raised else "returned"
        served.append(Entry(f"{item.name} {as_json(item.arguments)} {verb}", as_json(item.outcome)))
    return Transcript(calls, tuple(served), recording, wordings)


def _call(number: int, request: Request, response: Response | None, wording: Wording | None) -> WordedCall:
    if wording is None:
        assert response
        return _plain_call(number, request, response)
    asked = wording.request(number, request)
    call = WordedCall(number, request, response, f"{request.method} {wording.plain(request.endpoint)}", *asked)
    if request.betas:
        call.settings["betas"] = ", ".join(request.betas)
    if response is None:
        call.ending = (Entry("no reply", "a script, a fault or an abort dealt with this request"),)
        return call
    reply = reply_in(response, dialect_of(request)) if request.is_step else None
    if not (reply and (worded := wording.reply(number, reply, response.frames or []))):
        wording.learn_ids([response.json, response.frames])
        call.ending = (Entry(f"HTTP {response.status}", _whole_body(response, wording)),)
        return call
    call.said, call.ending = worded
    call.reply = reply
    if reply.model not in (None, request.model):
        call.ending = (call.ending[0], Entry("answered by", words(reply.model)), *call.ending[1:])
    if response.ended:
        call.ending += (Entry("stream", ENDINGS[response.ended]),)
    if counts := reply.usage.counts():
        # Whether the cache was warm is chance, so its share is not told apart.
        written = reply.usage.output_tokens or 0
        call.tokens = f"{sum(counts.values()) - written:,} in, {written:,} out"
    return call


def _plain_call(number: int, request: Request, response: Response) -> WordedCall:
    """The response's headers are left out, because most of them differ each time."""
    call = WordedCall(number, request, response, f"{request.method} {request.url}", {}, [])
    asked = [Entry(name, words(value)) for name, value in request.body.items() if value]
    value = plain.as_json(response.content)
    try:
        body = response.content.decode() if value is None else as_json(value)
    except UnicodeDecodeError:
        body = fingerprint(response.content, len(response.content))
    call.settings = dict(asked)
    call.ending = (Entry(f"HTTP {response.status}", body),)
    call.ending += (Entry("stream", ENDINGS[response.ended]),) if response.ended else ()
    return call


def _whole_body(response: Response, wording: Wording) -> str:
    if (frames := response.frames) is not None:
        return "\n".join(words(wording.plain(frame)) for frame in frames)
    if response.raw is None or response.json is not None:
        return as_json(wording.plain(response.json))
    try:
        return words(wording.plain(response.raw.decode()))
    except UnicodeDecodeError:
        return fingerprint(response.raw, len(response.raw))
