"""Puts LiteLLM's patches in place once it is imported, and keeps it from needing a key or the network."""

from __future__ import annotations

import functools
import os
import sys
import warnings
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager
from importlib.util import find_spec

from ..._engine.session import Session
from ...errors import GraphMindWarning
from ..owners import Patch
from ..sdk.keys import NO_KEY
from . import dispatch, handlers
from .state import CAPTURE, set_while_open

# Otherwise it downloads two tables, and what is in them that day shapes its requests.
_BUNDLED_TABLES = ("LITELLM_LOCAL_MODEL_COST_MAP", "LITELLM_LOCAL_ANTHROPIC_BETA_HEADERS")


def start(session: Session) -> None:
    if _is_installed():
        CAPTURE.start(session, None, _targets)
        for name in () if session.policy.only_watches else _BUNDLED_TABLES:
            set_while_open(session, name, os.environ.get(name, "True"))


def pinned() -> AbstractContextManager[None]:
    return CAPTURE.pinned(_targets)


@functools.cache
def _is_installed() -> bool:
    return "litellm" in sys.modules or find_spec("litellm") is not None


def _targets() -> Iterator[Patch]:
    if "litellm.llms" not in sys.modules:
        return
    from litellm.llms.anthropic.common_utils import AnthropicModelInfo

    yield AnthropicModelInfo, "validate_environment", _without_a_key
    yield from handlers.targets()
    if seam := getattr(sys.modules.get("litellm.rust_bridge.dispatch"), "PublicDispatch", None):
        yield from dispatch.targets(seam)
    elif "litellm.rust_bridge" in sys.modules:
        message = "pytest-graphmind cannot see the calls that this version of LiteLLM sends from its Rust extension"
        warnings.warn(message, GraphMindWarning, stacklevel=1)


def _without_a_key(original: Callable[..., object]) -> Callable[..., object]:
    @functools.wraps(original)
    def validate_environment(*args: object, **kwargs: object) -> object:
        session = CAPTURE.owner()
        if session is None or session.policy.only_watches or kwargs.get("api_key", True):
            return original(*args, **kwargs)
        if session.policy.may_go_live:  # It may have a token, or a way to fetch one.
            try:
                return original(*args, **kwargs)
            except sys.modules["litellm"].AuthenticationError:
                pass
        return original(*args, **kwargs | {"api_key": NO_KEY})

    return validate_environment
