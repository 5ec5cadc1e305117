"""Every error and warning that the package raises."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path
from typing import Any, Literal

__all__ = [
    "AbortError",
    "BudgetError",
    "CassetteError",
    "ErrorResult",
    "GraphMindError",
    "GraphMindWarning",
    "InvariantError",
    "ReplayError",
    "RequestRefused",
    "UnsafeThinkingReplayError",
    "UnsupportedClientError",
    "UnsupportedThinkingError",
    "UnsupportedToolChoiceError",
    "UsageError",
]

Reason = Literal["no-cassette", "changed", "exhausted", "branch-not-recorded", "unplayed", "connection"]


class GraphMindError(Exception):
    """The base of our errors. Trying again never mends one."""

    retryable = False

    def __reduce__(self) -> tuple[object, ...]:
        # Keyword-only fields would otherwise break copying and pickling.
        return type(self).__new__, (type(self), *self.args), self.__dict__


class GraphMindWarning(UserWarning):
    """Something is probably wrong, but the run can go on."""


class UsageError(GraphMindError, ValueError):
    """An option or argument makes no sense."""


class UnsupportedClientError(GraphMindError, TypeError):
    """The client's requests cannot be intercepted, so using it could reach the network."""


class CassetteError(GraphMindError):
    """A recording cannot be read or written. The message names file, place and cause."""

    def __init__(self, message: str, *, path: Path | None = None) -> None:
        super().__init__(message)
        self.path = path


class BudgetError(GraphMindError):
    """A live call was not sent, because of `--graphmind-max-calls` or `--graphmind-max-cost`."""


class ReplayError(GraphMindError):
    """The run and its recording disagree. `reason` says how."""

    def __init__(
        self,
        message: str,
        *,
        reason: Reason,
        cassette: Path | None = None,
        call: int | None = None,
        path: str | None = None,
    ) -> None:
        super().__init__(message)
        self.reason = reason
        self.cassette = cassette
        self.call = call
        self.path = path


class InvariantError(GraphMindError, AssertionError):
    """Something that must hold did not, or something scripted never happened.

    From the explorer, `report` has all the findings, and `script` the lines that reproduce the first.
    """

    def __init__(self, message: str, *, script: str | None = None, report: Any = None) -> None:
        super().__init__(message)
        self.script = script
        self.report = report


class AbortError(GraphMindError):
    """The run was aborted. Every later model or tool call of that run raises this too."""


class ErrorResult(Exception):
    """How the gates see a tool that reports its failure in a result, as an MCP tool does. The agent gets `result`."""

    def __init__(self, message: str, result: dict[str, object]) -> None:
        super().__init__(message)
        self.result = result

    def __reduce__(self) -> tuple[object, ...]:
        return type(self), (*self.args, self.result)


class RequestRefused(GraphMindError):
    """The API would answer this request with a 400, so it was not sent."""

    def __init__(
        self,
        message: str,
        *,
        violations: Sequence[Any] = (),
        provider: str = "anthropic",
        model: str | None = None,
    ) -> None:
        super().__init__(message)
        self.violations = tuple(violations)
        self.provider = provider
        self.model = model


class UnsupportedThinkingError(RequestRefused):
    """The model cannot think in the way that the request asks."""

    def __init__(self, message: str, *, reason: str, **fields: Any) -> None:
        super().__init__(message, **fields)
        self.reason = reason


class UnsupportedToolChoiceError(RequestRefused):
    """The model takes no forced tool choice."""


class UnsafeThinkingReplayError(RequestRefused):
    """Signed thinking was changed, removed or reintroduced, or its conversation was."""

    def __init__(self, message: str, *, reason: str, message_index: int, **fields: Any) -> None:
        super().__init__(message, **fields)
        self.reason = reason
        self.message_index = message_index
