"""Puts each library's adapter in place, once that library is imported."""

from __future__ import annotations

import importlib
import importlib.metadata
import sys
import warnings
from functools import cache, partial
from typing import NamedTuple

from ..._engine.session import Session
from ...errors import GraphMindWarning, UsageError
from ..imports import ImportWatcher
from .seam import SEAMS, checked


class _Library(NamedTuple):
    adapter: str
    distribution: str
    # A part that tells it from a package of the user's own by the same name.
    part: str = ""
    targets: str = "targets"


_LIBRARIES = {
    "anthropic.lib.tools": _Library("tool_runner", "anthropic"),
    "anthropic.lib.tools._beta_session_runner": _Library("tool_runner", "anthropic", targets="session_targets"),
    "mcp": _Library("mcp", "mcp", "mcp.client.session"),
    "langchain_core.tools.base": _Library("langchain", "langchain-core"),
    "langchain_core.language_models.chat_models": _Library("langchain", "langchain-core", targets="model_targets"),
    "pydantic_ai": _Library("pydantic_ai", "pydantic-ai-slim"),
    "agents": _Library("openai_agents", "openai-agents", "agents.run_context"),
    "strands": _Library("strands", "strands-agents", "strands.agent.agent"),
}

_imported = cache(importlib.import_module)


def start(session: Session) -> None:
    __tracebackhide__ = True
    if SEAMS.is_open(session):
        return
    SEAMS.start(session, None, tuple)
    imported = [*filter(sys.modules.get, _LIBRARIES)]
    watcher = ImportWatcher(_LIBRARIES.keys() - imported, partial(_adapt, session))
    watcher.start()
    session.undo.callback(watcher.stop)
    for module in imported:
        _adapt(session, module)


def _adapt(session: Session, module: str) -> None:
    __tracebackhide__ = True
    library = _LIBRARIES[module]
    if library.part and library.part not in sys.modules:
        return
    adapter = _imported(f"{__package__}.{library.adapter}")
    try:
        SEAMS.add(checked(getattr(adapter, library.targets)()))
    except (ImportError, AttributeError) as lack:
        message = (
            f"the tools of {library.distribution} {_version(library)} cannot be gated unless they are wrapped, "
            f"since this version differs from those that pytest-graphmind knows ({lack}).\n"
            "Upgrade pytest-graphmind, or wrap them: graphmind.wrap_tools(tools, replay=[names])."
        )
        if session.options.replay_tools:
            raise session.failures.latch(UsageError(f"replay_tools= might let a body run: {message}")) from None
        warnings.warn(message, GraphMindWarning, stacklevel=1)


def _version(library: _Library) -> str:
    try:
        return importlib.metadata.version(library.distribution)
    except importlib.metadata.PackageNotFoundError:
        return "(of no known version)"
