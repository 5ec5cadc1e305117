"""The model calls that LiteLLM sends with its own httpx clients."""

from __future__ import annotations

import functools
import sys
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any

from ..._base.io import ASYNC, IO, SYNC, run_sync
from ..._base.stacks import stack
from ..._engine.calls.model import answer
from ..._engine.calls.upstream import Outgoing
from ..._wire.dialects import DEFAULT, route_of
from ..._wire.reader import split_url
from ...errors import UsageError
from ..direct import DIRECT, goes_to_our_server
from ..httpx_objects import as_response, headers_of
from ..httpx_upstream import HttpxUpstream
from ..network import check_not_in_a_replay
from ..owners import Patch
from ..sdk.keys import NO_KEY
from .state import harness_of_this_call

if TYPE_CHECKING:
    import httpx2 as httpx

_HANDLERS = "litellm.llms.custom_httpx.http_handler"


def targets() -> Iterator[Patch]:
    library = sys.modules[_HANDLERS].httpx
    yield library.Client, "send", functools.partial(_captured, SYNC)
    yield library.AsyncClient, "send", functools.partial(_captured, ASYNC)


class _Upstream(HttpxUpstream):
    async def authenticate(self) -> None:
        __tracebackhide__ = True
        check_not_in_a_replay()
        if NO_KEY in self.request.headers.values():
            raise UsageError(f"LiteLLM has no key. Set {DEFAULT.VOCABULARY.key_variables[0]}")


def _is_a_step_of_litellm(request: httpx.Request) -> bool:
    if DIRECT.get() or goes_to_our_server(request.url):
        return False
    return route_of(request.method, split_url(str(request.url))[1]).is_step and any(
        frame.f_globals.get("__name__") == _HANDLERS for frame in stack(sys._getframe())
    )


def _captured(io: IO, original: Callable[..., object]) -> Callable[..., object]:
    async def send(client: object, request: httpx.Request, **options: object) -> Any:
        __tracebackhide__ = True
        if not (_is_a_step_of_litellm(request) and (session := harness_of_this_call())):
            return await io.call(original, client, request, **options)
        content = await request.aread() if io.is_async else request.read()
        upstream = _Upstream(client, functools.partial(original, client, **options), io, request)
        outgoing = Outgoing(request.method, str(request.url), headers_of(request), content)
        if (delivery := await answer(session, outgoing, upstream, io)) is None:
            return await upstream.send_untouched()
        response = as_response(delivery, upstream.library, io, request, upstream.live)
        if not options.get("stream"):
            await io.call(response.aread if io.is_async else response.read)
        return response

    def send_sync(*args: Any, **options: Any) -> object:
        __tracebackhide__ = True
        return run_sync(send(*args, **options))

    return functools.wraps(original)(send if io.is_async else send_sync)
