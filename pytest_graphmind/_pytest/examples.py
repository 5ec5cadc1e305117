"""The `graphmind_example` fixture, which gives each Hypothesis example a harness of its own."""

from __future__ import annotations

from collections.abc import Generator, Iterator
from contextlib import AbstractContextManager
from typing import TYPE_CHECKING, Any

import pytest

from ..errors import UsageError
from .lifecycle import SESSION

if TYPE_CHECKING:
    from .._explore.mishaps import FaultPlan
    from .._harness import GraphMind


class Examples:
    """Also a plugin, which is how it knows the current test."""

    def __init__(self) -> None:
        self._item: Any = None

    def __repr__(self) -> str:
        return "graphmind_example"

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_call(self, item: pytest.Item) -> Generator[None, None, None]:
        __tracebackhide__ = True
        if "graphmind_example" in getattr(item, "fixturenames", ()):
            # Opened now, so that loading the SDK does not count against the first example's deadline.
            item._request.getfixturevalue("graphmind")  # type: ignore[attr-defined]
        self._item = item
        try:
            return (yield)
        finally:
            self._item = None

    def __call__(self, script: FaultPlan | None = None) -> AbstractContextManager[GraphMind]:
        __tracebackhide__ = True
        from .._explore.example import example
        from .._harness import harness_for

        if self._item is None:
            raise UsageError("call graphmind_example() in the body of a test, where each example gets its own harness")
        self._item._request.getfixturevalue("graphmind")
        return example(self._item.stash[SESSION], harness_for, script)


# Hypothesis objects to a fixture of function scope, because all examples would share it.
@pytest.fixture(scope="session")
def graphmind_example(pytestconfig: pytest.Config) -> Iterator[Examples]:
    """`with graphmind_example(script) as gm:` is a fresh harness with the test's options, and the script arranged."""
    examples = Examples()
    pytestconfig.pluginmanager.register(examples, "graphmind-examples")
    yield examples
    pytestconfig.pluginmanager.unregister(examples)
