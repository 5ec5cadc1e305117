"""Where each public call of LiteLLM passes, and some leave Python for its Rust extension.

No patch sees what that sends, so it is given the address of the harness's own server.
"""

from __future__ import annotations

import contextlib
import dataclasses
import functools
import os
import sys
import threading
import weakref
from collections.abc import Awaitable, Callable, Iterator
from typing import TYPE_CHECKING, Any
from urllib.parse import urlsplit

from ..._engine.session import Session
from ..._wire.dialects import DEFAULT
from ...errors import GraphMindError, UnsupportedClientError
from ..direct import goes_to_our_server
from ..owners import Patch
from .state import harness_of_this_call, set_while_open

if TYPE_CHECKING:
    from ..server.accounts import Account
    from ..server.server import Server

_lock = threading.Lock()
_servers: weakref.WeakKeyDictionary[Session, Server] = weakref.WeakKeyDictionary()


def targets(dispatch: type) -> Iterator[Patch]:
    yield dispatch, "run", _run
    yield dispatch, "arun", _arun


def _run(original: Callable[..., object]) -> Callable[..., object]:
    @functools.wraps(original)
    def run(self: object, *args: object, native: Callable[..., object], **options: object) -> object:
        __tracebackhide__ = True
        with _unwrapping() as accounts:
            return original(self, *args, native=functools.partial(_native, self, accounts, native), **options)

    return run


def _arun(original: Callable[..., Awaitable[object]]) -> Callable[..., object]:
    @functools.wraps(original)
    async def arun(self: object, *args: object, native: Callable[..., object], **options: object) -> object:
        __tracebackhide__ = True
        with _unwrapping() as accounts:
            return await original(self, *args, native=functools.partial(_native, self, accounts, native), **options)

    return arun


@contextlib.contextmanager
def _unwrapping() -> Iterator[list[Account]]:
    """LiteLLM calls any error that it does not know the API's. An agent would take a miss or an abort for an outage."""
    __tracebackhide__ = True
    handled = sys.exception()
    accounts: list[Account] = []
    try:
        yield accounts
    except Exception as error:
        cause: BaseException | None = (accounts and accounts[-1].refusal) or error
        for _ in range(20):  # A chain may be a circle.
            if cause is None or cause is handled:
                break
            if isinstance(cause, GraphMindError):
                raise cause from cause.__cause__
            cause = cause.__cause__ or cause.__context__
        raise


def _native(
    dispatch: Any, accounts: list[Account], original: Callable[..., object], hook: object, call: Any, *rest: object
) -> object:
    __tracebackhide__ = True
    given, access = call.resolved, DEFAULT.VOCABULARY.access
    url = given.get("api_base") or next(filter(None, map(os.environ.get, access.url_variables[::-1])), access.url)
    if goes_to_our_server(url) or (session := harness_of_this_call()) is None:
        return original(hook, call, *rest)
    route, provider = dispatch.route.name.lower(), dispatch.context(call).provider
    if (dispatch.route.name, provider) != ("MESSAGES", "anthropic"):
        _check_it_may_leave(session, f"{route} call to {provider}", given.get("api_base") or "")
        return original(hook, call, *rest)
    keys = {name: os.environ.get(name, "") for name in access.key_headers}
    keys |= {next(iter(keys)): given["api_key"]} if given.get("api_key") else {}
    base = url.rstrip("/").removesuffix("/messages").removesuffix("/v1")
    server = _server_of(session)
    accounts.append(account := server.open_account(access, {access.url_variables[0]: base, **keys}))
    redirected = {**call.kwargs, "api_base": server.url, "api_key": account.dummy}
    return original(hook, dataclasses.replace(call, kwargs=redirected), *rest)


def _check_it_may_leave(session: Session, call: str, url: str) -> None:
    __tracebackhide__ = True
    policy, host = session.policy, urlsplit(url).hostname
    if not (policy.only_watches or session.options.leaves_alone(host or "") or session.runs.in_served_tool()):
        error = UnsupportedClientError(
            f"LiteLLM's {call} was not sent: it would leave from its Rust extension, where nothing can record it.\n"
            f"Use completion(), or serve the tool that makes it, or let it go live with allow_hosts=[{host or '*'!r}]."
        )
        raise session.failures.latch(error)


def _server_of(session: Session) -> Server:
    from ..server.server import serving

    with _lock:
        if session not in _servers:
            _servers[session] = server = session.undo.enter_context(serving(session))
            for name in ("NO_PROXY", "no_proxy"):
                set_while_open(session, name, server.env[name])
        return _servers[session]
