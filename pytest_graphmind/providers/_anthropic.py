"""The provider for Claude, over any client of the Anthropic SDK."""

from __future__ import annotations

import inspect
import logging
from collections.abc import AsyncGenerator, Callable
from dataclasses import asdict, replace
from functools import cache
from typing import Any, Protocol, cast, get_args

from anyio.lowlevel import RunVar

from .._base.io import IO
from .._engine.state.scope import active_harness
from .._wire.anthropic.events import MessageBuilder
from ..errors import UsageError
from ..rules import find_model
from ._foreign import is_elsewhere, own_headers
from ._provider import IN_THREAD, Provider, WrittenOnce, reading
from ._replay import prepare, response_to
from ._shape import body_of, check_thinking, forced_choice_refused, table_mode
from ._types import BrokenToolInput, Chunk, ProviderError, ReplayPreparation, Request, Response, ThinkingMode

ModeOverride = ThinkingMode | Callable[[str], ThinkingMode | None] | None

_DEFAULT_MODEL = "claude-sonnet-4-5-20250929"
_CREDENTIALS = ("api_key", "auth_token", "credentials", "config", "profile")
_SLOWEST_TOKENS_PER_SECOND = 128_000 / 3600  # The SDK's own estimate.
_log = logging.getLogger("pytest_graphmind.providers")


class Client(Protocol):
    """What every client of the SDK has, whether sync, async or for a cloud."""

    @property
    def timeout(self) -> object: ...
    @property
    def post(self) -> Callable[..., object]: ...


def anthropic(
    client: Client | None = None,
    default_model: str | None = None,
    parallel_tool_calls: bool = True,
    thinking_mode: ModeOverride = None,
    **client_options: Any,
) -> Provider:
    """Claude, through `client`, or through clients that are built at the first call from `client_options`.

    `thinking_mode` is a mode, or a function from a model id to a mode, or to None for the table's answer.
    """
    if client is not None and not hasattr(client, "post"):
        raise UsageError(f"anthropic() takes a client of the Anthropic SDK first, not a {type(client).__name__}")
    if client is not None and client_options:
        raise UsageError(f"anthropic() got a client, so it has no use for {', '.join(client_options)}")
    elsewhere = is_elsewhere(client_options.get("base_url"))
    if elsewhere and not any(map(client_options.get, _CREDENTIALS)):
        raise UsageError(
            "anthropic(base_url=...) does not send the environment's key to another server. "
            "Pass api_key= as well (any text, if the server needs none), or set ANTHROPIC_BASE_URL instead."
        )

    def build(is_async: bool) -> Client:
        from anthropic import Anthropic, AsyncAnthropic

        if client is not None:
            return client
        if elsewhere:
            client_options["default_headers"] = own_headers(client_options)
        built = (AsyncAnthropic if is_async else Anthropic)(**client_options)
        # Given one kind of credential, older SDKs add the other from the environment, and send both to any host.
        if client_options.get("api_key") or client_options.get("auth_token"):
            built.api_key, built.auth_token = client_options.get("api_key"), client_options.get("auth_token")
        return built

    return SdkProvider("anthropic", build, default_model or _DEFAULT_MODEL, parallel_tool_calls, thinking_mode)


class SdkProvider(WrittenOnce):
    carries_forced_tool_choice = True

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
        self._told_of_unsent_budget: set[str] = set()

    def _model(self, model: str | None) -> str:
        if chosen := model or self.default_model:
            return chosen
        raise UsageError(f"{self.name} has no default model, so the request must name one")

    def thinking_mode(self, model: str | None = None) -> ThinkingMode:
        model = self._model(model)
        mode = self._override(model)
        if mode is not None and mode not in get_args(ThinkingMode):
            raise UsageError(f"thinking_mode must give 'adaptive', 'budget', 'none' or None, not {mode!r} for {model}")
        return mode or table_mode(model)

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

    def _prepare(self, request: Request) -> tuple[ReplayPreparation, dict[str, object]]:
        __tracebackhide__ = True
        model = self._model(request.model)
        mode = self.thinking_mode(model)
        check_thinking(request, mode, self.name, model)
        if request.forces_tool and not request.tools:
            raise UsageError("tool_choice forces a tool, but the request has no tools")
        if request.forces_tool and not self.supports_forced_tool_choice(model):
            raise forced_choice_refused(self.name, model)
        prepared = prepare(request, self.name, model)

        if request.thinking_budget is not None and mode == "adaptive" and model not in self._told_of_unsent_budget:
            self._told_of_unsent_budget.add(model)
            _log.info("%s decides for itself how much to think, so the thinking budget is not sent", model)
        if request.on_replay_prepared:
            request.on_replay_prepared(prepared)
        if harness := active_harness():
            for omission in prepared.omissions:
                harness.emit("thinking_omitted", {**asdict(omission), "phase": "prepared"})
        return prepared, body_of(prepared.request, model, mode, self._parallel_tool_calls)

    async def _complete(self, io: IO, request: Request) -> Response:
        __tracebackhide__ = True
        client, io = self._client(io)
        prepared, body = self._prepare(request)
        return _response(prepared, body, await _post(io, client, body, request))

    async def _stream(self, io: IO, request: Request) -> AsyncGenerator[Chunk, None]:
        __tracebackhide__ = True
        client, io = self._client(io)
        prepared, body = self._prepare(request)
        builder, ended = MessageBuilder(), False
        async with reading(io, await _post(io, client, {**body, "stream": True}, request)) as events:
            async for event in events:
                ended = ended or event.get("type") == "message_stop"
                match builder.feed(event):
                    case [("text" | "reasoning" as kind, str(piece))] if piece:
                        yield Chunk(piece) if kind == "text" else Chunk(thinking=piece)
        if not ended:
            raise ProviderError("the stream ended before the reply was complete")
        response = _response(prepared, body, builder.body())
        for block in response.content:
            if "partial_json" in block:
                raise BrokenToolInput(block.get("name"), response)
        yield Chunk(response=response)


async def _post(io: IO, client: Client, body: dict[str, object], request: Request) -> Any:
    """Uses `post`, not `messages.create`, whose keywords and reply types differ from one SDK version to the next."""
    __tracebackhide__ = True
    from anthropic import DEFAULT_TIMEOUT, APIConnectionError, AsyncStream, Stream

    options: dict[str, object] = {} if request.max_retries is None else {"max_retries": request.max_retries}
    longest = cast(int, body["max_tokens"]) / _SLOWEST_TOKENS_PER_SECOND
    if client.timeout == DEFAULT_TIMEOUT and longest > (DEFAULT_TIMEOUT.read or 0) and "stream" not in body:
        options["timeout"] = type(DEFAULT_TIMEOUT)(longest, connect=DEFAULT_TIMEOUT.connect)
    try:
        return await io.call(
            client.post,
            "/v1/messages",
            body=dict(body),  # Cloud clients move `model` out of it.
            cast_to=object,
            options=options,
            stream="stream" in body,
            stream_cls=AsyncStream[object] if io.is_async else Stream[object],
        )
    except APIConnectionError as error:
        # The SDK reports whatever its HTTP client raises as a connection error, even a gateway's missing key.
        if isinstance(mistake := error.__cause__, UsageError):
            raise mistake from mistake.__cause__
        raise


def _response(prepared: ReplayPreparation, body: dict[str, object], message: object) -> Response:
    if not isinstance(message, dict) or not isinstance(message.get("content"), list):
        raise ProviderError(f"the server's answer is not a message: {message!r:.200}", retryable=False)
    return replace(response_to(prepared.request, str(body["model"]), message), replay_omissions=prepared.omissions)
