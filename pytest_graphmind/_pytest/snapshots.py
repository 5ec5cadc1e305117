"""The `graph_snapshot` fixture, the words for a graph that differs, and the guard on `--snapshot-update`."""

from __future__ import annotations

import sys
from collections import defaultdict
from collections.abc import Generator
from pathlib import Path
from typing import TYPE_CHECKING, cast

import pytest

from .settings import flag, uses_graphmind

if TYPE_CHECKING:
    from syrupy.assertion import SnapshotAssertion
    from syrupy.extensions.base import AbstractSyrupyExtension
    from syrupy.location import PyTestLocation
    from syrupy.session import SnapshotSession
    from syrupy.types import SerializedData, SnapshotIndex

_Explanations = list[list[str]]


@pytest.fixture
def graph_snapshot(snapshot: SnapshotAssertion, request: pytest.FixtureRequest) -> SnapshotAssertion:
    """`assert graphmind.graph == graph_snapshot`. `--snapshot-update` stores the graph as a text file."""
    from .._views.graph.extension import GraphExtension, tell_apart

    snapshots: Snapshots = request.config.pluginmanager.getplugin("graphmind-snapshots")
    tell_apart(snapshots.unnamed.pop(request.node.path, []))
    return snapshot.use_extension(GraphExtension)


def is_graph(value: object) -> bool:
    # Without that module there can be no graph, and other people's tests need not pay for importing it.
    graphs = sys.modules.get("pytest_graphmind._views.graph.graph")
    return graphs is not None and isinstance(value, graphs.Graph)


def _is_ours(item: pytest.Item) -> bool:
    return uses_graphmind(item) or "graph_snapshot" in getattr(item, "fixturenames", ())


class _HeldWrites:
    """Stands for syrupy's session in one test, and keeps its writes back until the run is known to be true."""

    def __init__(self, first: SnapshotAssertion) -> None:
        self._session, self._assertions = first.session, [first]
        self._writes: dict[object, tuple[AbstractSyrupyExtension, PyTestLocation, SerializedData, SnapshotIndex]] = {}
        self.passed = True

    def __getattr__(self, name: str) -> object:
        return getattr(self._session, name)

    def register_request(self, assertion: SnapshotAssertion) -> None:
        self._assertions.append(assertion)
        self._session.register_request(assertion)

    def queue_snapshot_write(
        self,
        extension: AbstractSyrupyExtension,
        test_location: PyTestLocation,
        data: SerializedData,
        index: SnapshotIndex,
    ) -> None:
        self._writes[type(extension), index] = extension, test_location, data, index

    def recall_snapshot(
        self, extension: AbstractSyrupyExtension, test_location: PyTestLocation, index: SnapshotIndex
    ) -> SerializedData | None:
        write = self._writes.get((type(extension), index))
        return write[2] if write else self._session.recall_snapshot(extension, test_location, index)

    def write(self) -> None:
        for write in self._writes.values():
            self._session.queue_snapshot_write(*write)

    def drop(self) -> None:
        """syrupy's summary must not count what was never written."""
        for result in (result for assertion in self._assertions for result in assertion.executions.values()):
            if result.created or result.updated:
                result.created = result.updated = result.success = False


def _settle(held: _HeldWrites, teardown: pytest.TestReport) -> None:
    if held.passed:
        try:
            return held.write()
        except (OSError, Warning) as error:
            teardown.outcome, teardown.longrepr = "failed", f"cannot write a snapshot: {error}"
    held.drop()


class Snapshots:
    """Only a test that passed may write a snapshot, and only a run that passed may delete one."""

    def __init__(self, config: pytest.Config) -> None:
        self._config = config
        self._is_used = False
        self._held: dict[object, _HeldWrites] = {}
        # The tests of each file, as collected and before any is deselected, so that no name depends on `-k`.
        self.unnamed: dict[Path, list[pytest.Item]] = defaultdict(list)

    @pytest.hookimpl(wrapper=True)
    def pytest_make_collect_report(self) -> Generator[None, pytest.CollectReport, pytest.CollectReport]:
        report = yield
        for item in report.result:
            if isinstance(item, pytest.Function):
                self.unnamed[item.path].append(item)
        return report

    @pytest.hookimpl(wrapper=True)
    def pytest_fixture_setup(self, request: pytest.FixtureRequest) -> Generator[None, object, object]:
        __tracebackhide__ = True
        value = yield
        syrupy, item = sys.modules.get("syrupy.assertion"), request.node
        is_assertion = syrupy is not None and type(value) is syrupy.SnapshotAssertion
        if is_assertion and request.fixturename == "snapshot" and _is_ours(item) and item not in self._held:
            assertion = cast("SnapshotAssertion", value)
            held = self._held[item] = _HeldWrites(assertion)
            assertion.session = cast("SnapshotSession", held)
        return value

    # The outermost wrapper, so that the report is final.
    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_runtest_makereport(
        self, item: pytest.Item, call: pytest.CallInfo[None]
    ) -> Generator[None, pytest.TestReport, pytest.TestReport]:
        report = yield
        if _is_ours(item):
            report.graphmind_guards_snapshots = True  # type: ignore[attr-defined]
        if held := self._held.get(item):
            held.passed &= report.passed
            if call.when == "teardown":
                del self._held[item]
                _settle(held, report)
        return report

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        """Under xdist, this is all that the process which deletes hears of a test."""
        self._is_used |= hasattr(report, "graphmind_guards_snapshots")

    @pytest.hookimpl(wrapper=True)
    def pytest_sessionfinish(self, session: pytest.Session, exitstatus: int) -> Generator[None, None, None]:
        for held in self._held.values():  # After Ctrl-C, a test has no teardown.
            held.drop()
        option = self._config.option
        # A test that stopped short never reached its snapshots, which syrupy would take for unused ones.
        is_at_risk = exitstatus and getattr(option, "update_snapshots", False)
        if is_at_risk and (self._is_used or any(map(_is_ours, session.items))):
            option.update_snapshots, option.warn_unused_snapshots = False, True
        return (yield)

    @pytest.hookimpl(wrapper=True)
    def pytest_assertrepr_compare(
        self, op: str, left: object, right: object
    ) -> Generator[None, _Explanations, _Explanations]:
        """pytest takes the first explanation, and syrupy has one for every snapshot."""
        others = yield
        if op != "==" or not (is_graph(left) or is_graph(right)):
            return others
        from .._views.graph.extension import explain_inequality

        # A test that fails saves no recording, so the next run has to record again.
        recording = f"--graphmind-{mode} " if (mode := flag(self._config)) else ""
        ours = explain_inequality(left, right, f"{recording}--snapshot-update")
        return [ours, *others] if ours else others
