"""Whoever pays for the live calls of a harness: a pytest run, which adds them up and may refuse further ones."""

from __future__ import annotations

from typing import TYPE_CHECKING, Protocol

if TYPE_CHECKING:
    from ..._wire.request import Request
    from ..._wire.response import Response


class Meter(Protocol):
    def admit(self, request: Request) -> None:
        """Counts a request that is about to be sent, or raises BudgetError."""

    def charge(self, request: Request, response: Response) -> None: ...


# Those of the runs that have a budget. It holds for a harness that is built by hand too.
BUDGETS: list[Meter] = []
