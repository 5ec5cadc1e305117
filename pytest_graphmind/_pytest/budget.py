"""What the live calls of a run have cost, in all of its processes: the limits on that, and the progress lines."""

from __future__ import annotations

import argparse
import json
import math
from typing import TYPE_CHECKING

import pytest

from .._base.diff import count, printable
from ..errors import BudgetError
from .board import Boards
from .progress import Progress

if TYPE_CHECKING:
    from .._wire.prices import Bill
    from .._wire.request import Request
    from .._wire.response import Response

_INSTEAD = "To go on without a price, also give --graphmind-max-calls=N."


def calls(text: str) -> int:
    if not text.isdecimal():
        raise argparse.ArgumentTypeError(f"it takes a whole number from 0 up, not {text!r}")
    return int(text)


def dollars(text: str) -> float:
    try:
        if 0 <= (amount := float(text)) < math.inf:
            return amount
    except ValueError:
        pass
    raise argparse.ArgumentTypeError(f"it takes a number of dollars, such as 0.50, not {text!r}")


class Budget:
    def __init__(self, config: pytest.Config, boards: Boards) -> None:
        self._config, self._boards = config, boards
        self._calls: int | None = config.getoption("graphmind_max_calls")
        self._dollars: float | None = config.getoption("graphmind_max_cost")
        self._session: pytest.Session | None = None
        self._finished: set[str] = set()
        self._progress = Progress(config)
        if self._calls is not None or self._dollars is not None:
            from .._engine.state.meter import BUDGETS

            BUDGETS.append(self)
            config.add_cleanup(lambda: BUDGETS.remove(self))

    # For the harnesses

    def admit(self, request: Request) -> None:
        __tracebackhide__ = True
        from .._wire.prices import Bill

        board = self._boards.current
        with board.alone():
            spent = self._spent()
            if refusal := self._refusal(request, spent or Bill()):
                board.put("refused", refusal[0])
            else:
                self._add(Bill(calls=1))
        if refusal:
            raise BudgetError(f"this call was not sent, because {refusal[0]}.\n{refusal[1]}")

    def charge(self, request: Request, response: Response) -> None:
        from .._wire.prices import Bill

        bill = Bill.of_exchange(request, response)._replace(calls=0)
        with self._boards.current.alone():
            self._add(bill)

    def _refusal(self, request: Request, spent: Bill) -> tuple[str, str] | None:
        """Its cause and its cure."""
        from .._wire.prices import has_price, money

        again = "Run it again to go on from here, or raise the limit."
        if self._calls is not None and spent.calls >= self._calls:
            return f"the run has reached --graphmind-max-calls={self._calls}", again
        if self._dollars is None:
            return None
        flag = f"--graphmind-max-cost={self._dollars:g}"
        if spent.dollars >= self._dollars:
            return f"the run has reached {flag}, at {money(spent.dollars)}", again
        unpriced = spent.unpriced
        if request.is_step and not has_price(request.model, request.host):
            unpriced = (request.model or "an unnamed model",)
        if unpriced and self._calls is None:
            return f"{flag} cannot be kept: there is no known price for {printable(unpriced[0])}", _INSTEAD
        return None

    def _spent(self) -> Bill | None:
        if (note := self._boards.current.get("spent")) is None:
            return None
        from .._wire.prices import Bill

        return Bill(*json.loads(note))

    def _add(self, bill: Bill) -> None:
        self._boards.current.put("spent", json.dumps(bill.total(filter(None, [self._spent(), bill]))))

    # For the terminal

    def pytest_sessionstart(self, session: pytest.Session) -> None:
        self._session = session

    @pytest.hookimpl(trylast=True)
    def pytest_runtest_logfinish(self, nodeid: str) -> None:
        self._finished.add(nodeid)
        self._progress.say(self._so_far)

    def _so_far(self) -> str | None:
        done, total = len(self._finished), self._session.testscollected if self._session else 0
        spent = self._spent() if done < total else None
        return f"{done} of {count(total, 'test')} done, {spent} so far" if spent else None

    @pytest.hookimpl(trylast=True)
    def pytest_sessionfinish(self, session: pytest.Session) -> None:
        """Also where the test expected the error, or a thread that it left behind got it."""
        if session.exitstatus == pytest.ExitCode.OK and self._boards.current.get("refused"):
            session.exitstatus = pytest.ExitCode.TESTS_FAILED

    def summary_lines(self, already_said: str) -> list[str]:
        spent, refused = self._spent(), self._boards.current.get("refused")
        lines = [f"this run made {spent}"] if spent and f" {spent}" not in already_said else []
        return [*lines, f"further calls were refused, because {refused}"] if refused else lines
