"""The `graphmind_factory` fixture, which gives a fixture of wider scope a harness and a cassette of its own."""

from __future__ import annotations

import contextlib
import inspect
from collections.abc import Generator, Iterator
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple, Unpack

import pytest

from .._options import Arguments, Options, Owner
from ..errors import UsageError
from . import advice, settings
from .lifecycle import Lifecycle
from .names import owner_name, relative
from .owners import Owners
from .unused import Census
from .verdict import Verdict

if TYPE_CHECKING:
    from .._engine.session import Session
    from .._harness import GraphMind


class _Stay(NamedTuple):
    """The fixture that opened a harness, and the attempts at tests since then."""

    fixture: settings.Definition | None
    attempts: dict[Verdict, pytest.Item]


class Factory:
    """Also a plugin, which is how it knows the fixture that calls it, and the tests that run meanwhile."""

    def __init__(self, session: pytest.Session) -> None:
        self._session, self._config = session, session.config
        self._lifecycle: Lifecycle = self._config.pluginmanager.getplugin("graphmind-lifecycle")
        self._fixtures: list[settings.Definition] = []
        self._open: dict[Session, _Stay] = {}

    def __repr__(self) -> str:
        return "graphmind_factory"

    @pytest.hookimpl(wrapper=True)
    def pytest_fixture_setup(self, fixturedef: settings.Definition) -> Generator[None, object, object]:
        __tracebackhide__ = True
        self._fixtures.append(fixturedef)
        try:
            return (yield)
        finally:
            self._fixtures.pop()
            for session, stay in self._open.items():
                session.playback.state.in_teardown |= stay.fixture is fixturedef

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtest_makereport(self, item: pytest.Item) -> None:
        for stay in self._open.values():
            stay.attempts[self._lifecycle.verdict] = item

    @contextlib.contextmanager
    def __call__(self, name: str | Path, /, **arguments: Unpack[Arguments]) -> Iterator[GraphMind]:
        __tracebackhide__ = True
        from .._harness import harness_for

        item, config = self._lifecycle.item, self._config
        if item is None or not isinstance(name, str | Path) or not name or "cassette" in arguments:
            raise UsageError('graphmind_factory takes the name of its cassette first: graphmind_factory("name", ...)')
        fixture = self._fixtures[-1] if self._fixtures else None
        owner = _owner_name(fixture, config) if fixture else owner_name(item)
        options = Options.parse(settings.resolve(self._session, {**arguments, "cassette": name}))
        attempts: dict[Verdict, pytest.Item] = {}
        session = self._lifecycle.start(
            replace(options, owner=Owner(owner, advice.target(item))),
            # Tests that share a harness may build on each other, so one of them alone would not do.
            lambda mode: advice.for_run(config, mode) if attempts else advice.for_test(item, mode),
            advice.about_mode(arguments, "the call of graphmind_factory"),
        )
        verdict = Verdict(began=True)
        self._open[session] = _Stay(fixture, attempts)
        try:
            yield harness_for(session)
            session.closing.let_jobs_finish()
            self._judge(verdict, session)
            # A test that has failed may have hidden a miss behind its failure.
            verdict.blame(session, None)
        except BaseException as error:
            verdict.cut_off(error)
            verdict.blame(session, error)
            raise
        finally:
            del self._open[session]
            self._lifecycle.finish(session, verdict)

    def _judge(self, verdict: Verdict, session: Session) -> None:
        """A harness that stayed open across a fixture's `yield` holds the calls of its tests too."""
        fixture, attempts = self._open[session]
        if self._lifecycle.verdict.timer.expired:
            verdict.obstacle = "it timed out"
        if not attempts:
            return
        if any(attempt.failed for attempt in attempts):
            verdict.obstacle = "a test failed while it was open"
        census: Census = self._config.pluginmanager.getplugin("graphmind-census")
        owners: Owners = self._config.pluginmanager.getplugin("graphmind-owners")
        users = {
            item for item in owners.collected if fixture and fixture in settings.definitions(item, fixture.argname)
        }
        verdict.shared = bool(
            hasattr(self._config, "workerinput")
            or census.why_filtered()
            or not users <= set(attempts.values())
            or not all(attempt.ran_in_full for attempt in attempts)
        )
        # The calls of the fixture's own setup are due in any run.
        verdict.partial = verdict.shared and session.holds_late_calls


def _owner_name(fixture: settings.Definition, config: pytest.Config) -> str:
    function = inspect.unwrap(fixture.func)
    return f"{relative(inspect.getfile(function), config.rootpath)}::{function.__name__}"


@pytest.fixture(scope="session")
def graphmind_factory(request: pytest.FixtureRequest) -> Iterator[Factory]:
    """`with graphmind_factory("name", **options) as gm:` is a harness for a wider fixture. It owns that cassette."""
    factory = Factory(request.session)
    request.config.pluginmanager.register(factory, "graphmind-factory")
    yield factory
    request.config.pluginmanager.unregister(factory)
