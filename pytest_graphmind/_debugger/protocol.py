"""Protocol v1 on a socket: dialling, the handshake, and reading what a debugger sends."""

from __future__ import annotations

import asyncio
import contextlib
import importlib.metadata
import logging
import time
from collections.abc import AsyncIterator
from typing import Literal, TypeVar

from pydantic import ValidationError
from websockets.asyncio.client import ClientConnection, connect
from websockets.exceptions import InvalidURI, WebSocketException
from websockets.uri import parse_uri

from .._base import clock
from .._base.diff import clip, dotted, printable
from .._base.event_log import RawEvent
from .._base.json_values import Json, JsonObject
from .._cassettes.secrets import redact_url
from .._engine.gates.machine import Action
from .._engine.state.calls import Point
from .._engine.state.runs import sdk_info
from ..errors import UsageError
from ..events import Payload
from .limits import encode

CAPABILITIES = ["pause", "step", "inject", "retry", "abort", "run-claim"]
# What a debugger that is absent, gone or stuck looks like. TimeoutError is an OSError.
NETWORK_ERRORS = (OSError, WebSocketException)
HANDSHAKE_SECONDS = 2.0
# A debugger that neither reads nor answers a ping for this long counts as lost.
SILENCE_SECONDS = 15.0
_MAX_FRAME = 16 * 2**20
# Outside the tree of loggers, since at DEBUG it would copy every prompt into the app's log.
_SILENT = logging.Logger(__name__, logging.CRITICAL)

P = TypeVar("P", bound=Payload)


class Malformed(Exception):
    """A frame breaks the protocol. The message never quotes it."""


class Frame(Payload):
    gm: Literal[1]
    type: str
    payload: dict[str, object]


class Matcher(Payload):
    kind: str | None = None
    name: str | None = None
    point: Point | None = None


class Breakpoint(Payload):
    matcher: Matcher


class Mode(Payload):
    mode: Literal["run", "step"]


class Ack(Mode):
    breakpoints: list[Matcher]
    session_token: str | None = None


class Resume(Payload):
    pause_id: str
    action: Action
    output: object = None


def read(model: type[P], data: str | dict[str, object]) -> P:
    try:
        return model.model_validate_json(data) if isinstance(data, str) else model.model_validate(data)
    except ValidationError as error:
        first = error.errors()[0]
        raise Malformed(f"{dotted(first['loc'])}: {first['msg']}".removeprefix(": ")) from None


def shown(url: str) -> str:
    return clip(printable(redact_url(url, [])), 120)


def check_address(url: str) -> None:
    try:
        parse_uri(url)
    except (InvalidURI, ValueError):
        raise UsageError(f"a debugger's address looks like ws://host:port/ingest, not like '{shown(url)}'") from None


class _RealTimeLoop(asyncio.SelectorEventLoop):
    """Its timeouts come even while a test has frozen the clock."""

    def time(self) -> float:
        return clock.monotonic()


def runner() -> asyncio.Runner:
    return asyncio.Runner(loop_factory=_RealTimeLoop)


@contextlib.asynccontextmanager
async def attach(url: str, **about: Json) -> AsyncIterator[tuple[ClientConnection, Ack]]:
    """Dials and shakes hands. `about` goes into the hello."""
    async with asyncio.timeout(HANDSHAKE_SECONDS):
        socket = await connect(
            url,
            proxy=None,  # The debugger is on this machine, and a proxy is not.
            compression=None,
            max_size=_MAX_FRAME,
            ping_interval=SILENCE_SECONDS / 3,
            ping_timeout=SILENCE_SECONDS,
            close_timeout=HANDSHAKE_SECONDS,
            logger=_SILENT,
        )
    try:
        async with asyncio.timeout(HANDSHAKE_SECONDS):
            ack = await _shake_hands(socket, about)
        yield socket, ack
    finally:
        socket.transport.abort()


async def _shake_hands(socket: ClientConnection, about: JsonObject) -> Ack:
    versions: JsonObject = {"protocol": 1, "client": importlib.metadata.version("pytest-graphmind")}
    given = {name: value for name, value in about.items() if value is not None}
    hello: JsonObject = {"versions": versions, "capabilities": CAPABILITIES, "sdk": sdk_info(), **given}
    await send(socket, RawEvent(0, time.time_ns() // 1_000_000, "*", "hello", hello))
    while True:
        if isinstance(text := await socket.recv(), str) and (frame := read(Frame, text)).type == "hello.ack":
            return read(Ack, frame.payload)


async def send(socket: ClientConnection, event: RawEvent) -> None:
    frame = encode(event)
    async with asyncio.timeout(SILENCE_SECONDS):
        await socket.send(frame, text=True)
