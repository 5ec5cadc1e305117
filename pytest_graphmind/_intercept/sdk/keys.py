"""OpenAI's clients cannot be made without a key, which a replay does not have and does not need."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable, Iterator

from ..owners import Patch
from .vendors import imported

NO_KEY = "graphmind-has-no-key"
MODULES = ("openai._client", "openai.lib.azure")


def targets(is_excused: Callable[[], bool]) -> Iterator[Patch]:
    for module in MODULES:
        for client_type in imported(module, "OpenAI", "AsyncOpenAI", "AzureOpenAI", "AsyncAzureOpenAI"):
            yield client_type, "__init__", functools.partial(_without_a_key, is_excused)


def _without_a_key(is_excused: Callable[[], bool], original: Callable[..., None]) -> Callable[..., None]:
    @functools.wraps(original)
    def __init__(client: object, *args: object, **kwargs: object) -> None:
        __tracebackhide__ = True
        try:
            return original(client, *args, **kwargs)
        except Exception as error:
            lacks_a_key = "Missing credentials" in str(error) or "OPENAI_API_KEY" in str(error)
            if not (lacks_a_key and is_excused()):
                raise
        original(client, *args, **kwargs | {"api_key": NO_KEY})

    # A library may pass on only the arguments that `getfullargspec` lists, and that looks through no wrapper.
    vars(__init__)["__signature__"] = inspect.signature(original)
    return __init__
