"""What the providers over a vendor's SDK share: their clients, their checks, and the course of one call."""

from __future__ import annotations

import inspect
import os
from abc import abstractmethod
from collections.abc import AsyncGenerator, Callable, Collection, Mapping
from dataclasses import asdict, replace
from functools import cache
from importlib import import_module
from types import ModuleType
from typing import Any, Protocol, get_args

from anyio.lowlevel import RunVar

from .._base.io import IO
from .._base.json_values import JsonObject
from .._engine.state.scope import active_harness
from .._wire.dialect import Dialect
from .._wire.meaning import Access
from ..errors import UsageError
from ..rules import find_model
from ._provider import IN_THREAD, WrittenOnce, reading
from ._replay import response_to
from ._shape import check_thinking, forced_choice_refused
from ._types import BrokenToolInput, Chunk, ProviderError, ReplayPreparation, Request, Response, ThinkingMode

ModeOverride = ThinkingMode | Callable[[str], ThinkingMode | None] | None
Body = dict[str, object]


class Client(Protocol):
    """What every client of the SDKs has, whether sync, async or for a cloud."""

    @property
    def timeout(self) -> object: ...
    @property
    def post(self) -> Callable[..., object]: ...


def check_client(vendor: str, client: object, resource: str, options: Mapping[str, object]) -> None:
    __tracebackhide__ = True
    name = vendor.lower()
    if client is not None and not (hasattr(client, "post") and hasattr(client, resource)):
        raise UsageError(f"{name}() takes a client of the {vendor} SDK first, not a {type(client).__name__}")
    if client is not None and options:
        raise UsageError(f"{name}() got a client, so it has no use for {', '.join(options)}")


def is_elsewhere(name: str, access: Access, options: Mapping[str, object], credentials: Collection[str]) -> bool:
    """Whether these client options name another server than the one that the environment's key is meant for."""
    __tracebackhide__ = True
    url, variable = options.get("base_url"), access.url_variables[0]
    if url is None or str(url).rstrip("/") in (access.url, os.environ.get(variable, "").rstrip("/")):
        return False
    if not any(map(options.get, credentials)):
        raise UsageError(
            f"{name}(base_url=...) does not send the environment's key to another server. "
            f"Pass api_key= as well (any text, if the server needs none), or set {variable} instead."
        )
    return True


def own_headers(variable: str, omit: object, options: Mapping[str, object], own: Mapping[str, object]) -> Body:
    """The `default_headers` of these client options, with every header from that variable overridden."""
    given, token = options.get("default_headers"), options.get("auth_token") or options.get("api_key")
    headers = dict(given) if isinstance(given, Mapping) else {}
    values = {**own, "authorization": isinstance(token, str) and f"Bearer {token}"}
    values |= {name.lower(): value for name, value in headers.items()}
    names = [line.partition(":")[0].strip() for line in os.environ.get(variable, "").split("\n") if ":" in line]
    return {**{name: values.get(name.lower()) or omit for name in names}, **headers}


class SdkProvider(WrittenOnce):
    """A subclass says how its API spells a request and a reply."""

    carries_forced_tool_choice = True
    _package: str
    _path: str
    _dialect: Dialect

    def __init__(
        self,
        name: str,
        build_client: Callable[[bool], Client],
        default_model: str | None,
        parallel_tool_calls: bool,
        thinking_mode: ModeOverride,
    ) -> None:
        self.name, self.default_model = name, default_model
        self._parallel_tool_calls = parallel_tool_calls
        self._override = thinking_mode if callable(thinking_mode) else lambda model: thinking_mode
        self._build_client = build_client
        self._sync_client = cache(lambda: build_client(False))
        # An async client's connections belong to one event loop.
        self._async_client: RunVar[Client | None] = RunVar(name, None)

    @abstractmethod
    def _usual_mode(self, model: str) -> ThinkingMode: ...

    @abstractmethod
    def _shaped(
        self, request: Request, model: str, mode: ThinkingMode, streams: bool
    ) -> tuple[ReplayPreparation, Body]:
        """The request as it is sent, and its body."""

    @abstractmethod
    def _options(self, sdk: ModuleType, client: Client, body: Body) -> Body:
        """Those of the SDK's `post`."""

    @abstractmethod
    def _message(self, answer: JsonObject) -> JsonObject | None:
        """The reply as the Messages API would give it, if it is one."""

    def _model(self, model: str | None) -> str:
        if chosen := model or self.default_model:
            return chosen
        raise UsageError(f"{self.name} has no default model, so the request must name one")

    def thinking_mode(self, model: str | None = None) -> ThinkingMode:
        model = self._model(model)
        mode = self._override(model)
        if mode is not None and mode not in get_args(ThinkingMode):
            raise UsageError(f"thinking_mode must give 'adaptive', 'budget', 'none' or None, not {mode!r} for {model}")
        return mode or self._usual_mode(model)

    def supports_forced_tool_choice(self, model: str | None = None) -> bool:
        known = find_model(self._model(model))
        return known is None or known.forced_tool_choice

    def _client(self, io: IO) -> tuple[Client, IO]:
        """The client for this caller, and the way to wait for it."""
        if io.is_async and self._async_client.get() is None:
            self._async_client.set(self._build_client(True))
        client = (self._async_client.get() if io.is_async else None) or self._sync_client()
        if inspect.iscoroutinefunction(client.post) == io.is_async:
            return client, io
        if io.is_async:
            return client, IN_THREAD
        raise UsageError(f"{type(client).__name__} is an async client: use acomplete(), astream() or Agent.arun()")

    def _prepare(self, request: Request, streams: bool) -> tuple[ReplayPreparation, Body]:
        __tracebackhide__ = True
        model = self._model(request.model)
        mode = self.thinking_mode(model)
        check_thinking(request, mode, self.name, model)
        if request.forces_tool and not request.tools:
            raise UsageError("tool_choice forces a tool, but the request has no tools")
        if request.forces_tool and not self.supports_forced_tool_choice(model):
            raise forced_choice_refused(self.name, model)
        prepared, body = self._shaped(request, model, mode, streams)
        if request.on_replay_prepared:
            request.on_replay_prepared(prepared)
        if harness := active_harness():
            for omission in prepared.omissions:
                harness.emit("thinking_omitted", {**asdict(omission), "phase": "prepared"})
        return prepared, body

    async def _complete(self, io: IO, request: Request) -> Response:
        __tracebackhide__ = True
        client, io = self._client(io)
        prepared, body = self._prepare(request, streams=False)
        return self._response(prepared, body, await self._post(io, client, body, request))

    async def _stream(self, io: IO, request: Request) -> AsyncGenerator[Chunk, None]:
        __tracebackhide__ = True
        client, io = self._client(io)
        prepared, body = self._prepare(request, streams=True)
        reader, ended = self._dialect.stream_reader(), False
        async with reading(io, await self._post(io, client, body, request)) as events:
            async for event in events:
                ended = ended or self._dialect.event_kind(event) == "end"
                for news in reader.feed(event):
                    match news:
                        case ("text" | "reasoning" as kind, str(piece)) if piece:
                            yield Chunk(piece) if kind == "text" else Chunk(thinking=piece)
        if not (ended or reader.is_whole):
            raise ProviderError("the stream ended before the reply was complete")
        yield Chunk(response=self._response(prepared, body, reader.body()))

    async def _post(self, io: IO, client: Client, body: Body, request: Request) -> Any:
        """Uses `post`, not `create`, whose keywords and reply types differ from one SDK version to the next."""
        __tracebackhide__ = True
        sdk = import_module(self._package)
        retries = {} if request.max_retries is None else {"max_retries": request.max_retries}
        try:
            return await io.call(
                client.post,
                self._path,
                body=dict(body),  # Cloud clients move `model` out of it.
                cast_to=object,
                options={**retries, **self._options(sdk, client, body)},
                stream="stream" in body,
                stream_cls=(sdk.AsyncStream if io.is_async else sdk.Stream)[object],
            )
        except sdk.APIConnectionError as error:
            # The SDK reports whatever its HTTP client raises as a connection error, even a gateway's missing key.
            if isinstance(mistake := error.__cause__, UsageError):
                raise mistake from mistake.__cause__
            raise

    def _response(self, prepared: ReplayPreparation, body: Body, answer: object) -> Response:
        if (message := self._message(answer) if isinstance(answer, dict) else None) is None:
            raise ProviderError(f"the server's answer is not a message: {answer!r:.200}", retryable=False)
        response = response_to(prepared.request, str(body["model"]), message)
        response = replace(response, replay_omissions=prepared.omissions)
        for block in response.content:
            if "partial_json" in block:
                raise BrokenToolInput(block.get("name"), response)
        return response
