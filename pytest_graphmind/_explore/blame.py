"""Tells an exception that somebody meant from a crash and from a failed assertion."""

from __future__ import annotations

import asyncio
import concurrent.futures
import dis
import sys
import traceback
from collections.abc import Iterator
from types import TracebackType

from .._base.stacks import is_the_users, package_of
from .._engine.state.failures import Runaway
from ..errors import GraphMindError, InvariantError

_INTERRUPTS = (KeyboardInterrupt, asyncio.CancelledError, concurrent.futures.CancelledError, SystemExit, TimeoutError)
# A `raise`, or the wait for a future on which the error was set.
_MEANT = ("RAISE_VARARGS", "SEND", "YIELD_VALUE", "RESUME")
# What these raise, the language raises.
_OPERATORS = ("__getattr__", "__getattribute__", "__getitem__", "__missing__")


def leaves(error: BaseException | None) -> Iterator[BaseException]:
    if isinstance(error, BaseExceptionGroup):
        for inner in error.exceptions:
            yield from leaves(inner)
    elif error is not None:
        yield error


def _entries(error: BaseException) -> list[TracebackType]:
    entries, entry = [], error.__traceback__
    while entry:
        entries.append(entry)
        entry = entry.tb_next
    return entries


def is_assertion(error: BaseException) -> bool:
    """One of the scenario's own. An `assert` in the agent is its way to raise."""
    if isinstance(error, InvariantError) or type(error).__name__ == "Failed":
        return True
    own = [entry.tb_frame for entry in _entries(error) if is_the_users(entry.tb_frame.f_code.co_filename)]
    if not (isinstance(error, AssertionError) and own):
        return False
    last = _entries(error)[-1]
    is_direct = last.tb_frame is own[-1] or package_of(last.tb_frame) in ("unittest", "numpy", "pandas")
    return is_direct and (own[-1].f_globals is own[0].f_globals or "@pytest_ar" in own[-1].f_globals)


def is_crash(error: BaseException) -> bool:
    """One of Python's own errors, which no `raise` of the agent or of a library asked for."""
    is_pythons = type(error).__module__.partition(".")[0] in sys.stdlib_module_names
    if not is_pythons or isinstance(error, (*_INTERRUPTS, GraphMindError, Runaway)) or not (entries := _entries(error)):
        return False
    last = entries[-1]
    code = last.tb_frame.f_code
    if is_raised_by_us(error):
        return isinstance(error, TypeError)  # A call did not fit the tool's signature.
    if package_of(last.tb_frame) in sys.stdlib_module_names or code.co_name in _OPERATORS:
        return package_of(last.tb_frame) not in ("asyncio", "concurrent")
    return dis.opname[code.co_code[last.tb_lasti]] not in _MEANT


def ends_pytest(error: BaseException | None) -> bool:
    """A Ctrl-C that was planted has a text."""
    return type(error).__name__ == "Exit" or (isinstance(error, KeyboardInterrupt) and not error.args)


def is_raised_by_us(error: BaseException) -> bool:
    return any(package_of(last.tb_frame) == "pytest_graphmind" for last in _entries(error)[-1:])


def place_of(error: BaseException) -> traceback.FrameSummary | None:
    """The innermost line of the user's, or else of a library's."""
    entries = [
        entry
        for entry in _entries(error)
        if package_of(entry.tb_frame) not in (*sys.stdlib_module_names, "pytest_graphmind")
    ]
    own = [entry for entry in entries if is_the_users(entry.tb_frame.f_code.co_filename)]
    # The scenario is always the user's, and says nothing of a crash in the library that it calls.
    chosen = own if len(own) > 1 or is_assertion(error) else entries
    return traceback.extract_tb(chosen[-1], limit=1)[0] if chosen else None


def trim(error: BaseException | None, seen: set[int]) -> None:
    """pytest prints the causes too, in which the agent's few frames would be lost among ours and the SDK's."""
    if error is None or id(error) in seen:
        return
    seen.add(id(error))
    plumbing = {"pytest_graphmind", "anthropic", "openai", "httpx", "httpx2", "anyio", "trio", *sys.stdlib_module_names}
    kept = None
    for each in reversed(_entries(error)):
        if package_of(each.tb_frame) not in plumbing:
            kept = TracebackType(kept, each.tb_frame, each.tb_lasti, each.tb_lineno)
    error.__traceback__ = kept
    grouped = error.exceptions if isinstance(error, BaseExceptionGroup) else ()
    for other in (error.__cause__, error.__context__, *grouped):
        trim(other, seen)
