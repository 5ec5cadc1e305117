"""Whether the user's own code heard that a turn did not end well.

Neither the wire nor a gate shows what an agent returns or raises to a caller that catches it, and an agent that
apologises must not be blamed for keeping quiet.
"""

from __future__ import annotations

import dataclasses
import sys
from collections.abc import Callable, Iterable
from functools import lru_cache
from types import FrameType
from typing import Any

from .._base.stacks import is_the_users, stack

_is_the_users = lru_cache(4096)(is_the_users)


def _is_an_outcome(value: object) -> bool:
    """One of the forms in which an agent may return a status."""
    return type(value) in (dict, tuple) or (dataclasses.is_dataclass(value) and _is_the_users(_file_of(type(value))))


def _file_of(kind: type) -> str:
    return getattr(sys.modules.get(kind.__module__), "__file__", None) or ""


class Witness:
    def __init__(self, count_calls: Callable[[], float]) -> None:
        self._count_calls = count_calls
        self._earlier: Any = None
        self._listens = self._has_listened = False
        # Each with the number of calls that had been made by then.
        self._raised: list[tuple[float, BaseException]] = []
        self._returned: tuple[float, object] = -1.0, ""

    def listen(self) -> None:
        """On this thread, until `stop`."""
        self._earlier, self._listens, self._has_listened = sys.gettrace(), True, True
        sys.settrace(self._on_call)
        for frame in stack(sys._getframe()):
            frame.f_trace = frame.f_trace or self._on_call(frame, "call", None)

    def stop(self) -> None:
        self._listens = False
        if sys.gettrace() == self._on_call:
            sys.settrace(self._earlier)

    def _on_call(self, frame: FrameType, event: str, value: object) -> Any:
        if not _is_the_users(frame.f_code.co_filename):
            return None
        frame.f_trace_lines = False
        return self._on_event

    def _on_event(self, frame: FrameType, event: str, value: Any) -> Any:
        if not self._listens:
            frame.f_trace_lines = True
        elif event == "exception" and not issubclass(value[0], StopIteration | StopAsyncIteration | GeneratorExit):
            self._raised.append((self._count_calls(), value[1]))
        elif event == "return" and type(value) is str:
            self._returned = self._count_calls(), value.strip()
        elif event == "return" and _is_an_outcome(value):
            self._returned = self._count_calls(), value
        return self._on_event

    def overlook(self, error: BaseException) -> None:
        """A test's failed assertion is not the agent's notice."""
        self._raised = [each for each in self._raised if each[1] is not error]

    @property
    def _last_words(self) -> object:
        return self._returned[1] if self._returned[0] >= self._count_calls() else ""

    def saw_returned(self, text: str) -> bool:
        return bool(text.strip()) and self._last_words == text.strip()

    def saw_no_notice(self, texts: Iterable[str]) -> bool:
        """Since the last call, nothing was raised, and no text returned but these of the model's."""
        words, texts = self._last_words, [text.strip() for text in texts if text.strip()]
        if isinstance(words, str):
            # A generator hands the text over in pieces.
            is_the_models = not words or words.endswith(tuple(texts)) or any(words in text for text in texts[-1:])
        else:
            is_the_models = any(repr(text)[1:-1] in repr(words) for text in texts[-1:])
        was_raised = any(calls >= self._count_calls() for calls, _ in self._raised)
        return self._has_listened and not was_raised and is_the_models
