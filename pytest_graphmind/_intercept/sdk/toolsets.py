"""The SDK's computer and browser toolsets: one object with a state of its own, and many member tools."""

from __future__ import annotations

import copy
import functools
import sys
from collections.abc import Mapping
from types import FunctionType
from typing import Any, get_args

from ..._base.json_values import as_object


def is_sdk_tool(tool: object) -> bool:
    """`@beta_tool` objects and the SDK's built-in tools. Old SDK versions have no class to test for."""
    return type(tool) is not FunctionType and hasattr(type(tool), "call") and hasattr(type(tool), "to_dict")


def is_toolset(tool: object) -> bool:
    return is_sdk_tool(tool) and hasattr(tool, "toolset_name")


def members(tool: Any) -> list[str]:
    """The names of the members that are not switched off. Any other tool has none."""
    if not is_toolset(tool):
        return []
    names = getattr(sys.modules.get("anthropic.types.beta"), f"Beta{tool.toolset_name.title()}MemberName", None)
    configs = as_object(tool.to_dict().get("configs"))
    return [name for name in get_args(names) if as_object(configs.get(name)).get("enabled") is not False]


def view_of(toolset: object, attributes: Mapping[str, object]) -> object:
    """The same toolset or tool, but for these attributes. A copy would not close what the original's calls open."""
    kind = type(toolset)
    fixed = {name: property(functools.partial(lambda value, _: value, value)) for name, value in attributes.items()}
    view = copy.copy(toolset)
    view.__class__ = type(kind.__name__, (kind,), {"__slots__": (), "__module__": kind.__module__, **fixed})
    view.__dict__ = toolset.__dict__
    return view
