"""Which SDK a client is from. Neither is imported here: a client exists only once its SDK has been."""

from __future__ import annotations

import sys
from collections.abc import Iterator
from functools import lru_cache
from types import ModuleType
from typing import TYPE_CHECKING, NamedTuple, TypeAlias

if TYPE_CHECKING:
    from anthropic._base_client import AsyncAPIClient, SyncAPIClient

# OpenAI's classes have the same shape.
SdkClient: TypeAlias = "SyncAPIClient | AsyncAPIClient"
PACKAGES = ("anthropic", "openai")
BASES = [f"{package}._base_client" for package in PACKAGES]


class Sdk(NamedTuple):
    package: str
    is_async: bool

    def module(self, name: str) -> ModuleType:
        return sys.modules[f"{self.package}.{name}"]


def sdk_of(client: object) -> Sdk | None:
    kind: type = type(client)
    return _sdk_of_type(kind)


@lru_cache(64)
def _sdk_of_type(kind: type) -> Sdk | None:
    for base in kind.__mro__:
        if base.__module__ in BASES and base.__name__ in ("SyncAPIClient", "AsyncAPIClient"):
            return Sdk(base.__module__.partition(".")[0], base.__name__ == "AsyncAPIClient")
    return None


def sdk_of_client(client: SdkClient) -> Sdk:
    kind: type = type(client)
    sdk = _sdk_of_type(kind)
    assert sdk
    return sdk


def imported(module: str, *names: str) -> Iterator[type]:
    """The classes of these names, once their module has made them."""
    return filter(None, map(getattr(sys.modules.get(module), "__dict__", {}).get, names))
