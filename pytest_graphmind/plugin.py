"""The pytest entry point: options, the marker and thin fixtures. It imports nothing heavy."""

from __future__ import annotations

from typing import TYPE_CHECKING

import pytest

from ._options import INI_HELP, KINDS
from ._pytest import budget
from ._pytest.board import Boards
from ._pytest.examples import graphmind_example as graphmind_example
from ._pytest.factory import graphmind_factory as graphmind_factory
from ._pytest.lifecycle import Lifecycle
from ._pytest.orphans import Orphans
from ._pytest.outsiders import Outsiders
from ._pytest.owners import Owners
from ._pytest.reserves import Reserves
from ._pytest.snapshots import Snapshots
from ._pytest.snapshots import graph_snapshot as graph_snapshot
from ._pytest.summary import Summary
from ._pytest.turns import Turns
from ._pytest.unused import Census

if TYPE_CHECKING:
    from ._harness import GraphMind


def pytest_addoption(parser: pytest.Parser) -> None:
    group = parser.getgroup("graphmind", "recording and replaying agents")
    flags = {
        "record": "Replay what still matches, call the API for the rest, and save the cassettes of passing tests.",
        "rerecord": "Like --graphmind-record, but ignore the cassettes that the tests own.",
        "prune": "After a full, passing run, delete the cassettes that no test owns or uses as base.",
        "explore": "Run each test that has a recording again with every mishap, and print how the agent breaks.",
        "attach": "Connect to the GraphMind debugger. Cassettes keep answering.",
    }
    for name, text in flags.items():
        group.addoption(f"--graphmind-{name}", action="store_true", help=text)
    group.addoption("--graphmind-max-calls", type=budget.calls, metavar="N", help="Send at most N live model calls.")
    group.addoption(
        "--graphmind-max-cost", type=budget.dollars, metavar="USD", help="Send no live model call once USD is spent."
    )
    group.addoption("--graphmind-report", metavar="FILE", help="Write the runs of the tests to one HTML page.")
    parser.addini("graphmind_cassette_dir", "Folder of the cassettes, from the rootdir.", default="cassettes")
    parser.addini("graphmind_accept", "Findings of --graphmind-explore to live with: ids or globs.", "linelist")
    for name, text in INI_HELP.items():
        kind = KINDS[name].ini_type
        parser.addini(f"graphmind_{name}", text, kind, {"bool": name == "capture", "string": ""}.get(kind, []))


def pytest_configure(config: pytest.Config) -> None:
    config.addinivalue_line(
        "markers", "graphmind(cassette=None, base=None, mode=None, ...): replay this test's model calls."
    )
    if config.getoption("graphmind_record") and config.getoption("graphmind_rerecord"):
        raise pytest.UsageError("give --graphmind-record or --graphmind-rerecord, not both")
    owners, boards = Owners(config), Boards(config)
    turns, census, meter = Turns(config, owners, boards.current), Census(config, owners), budget.Budget(config, boards)
    reserves = Reserves(config, Orphans(config, owners, census))
    summary = Summary(config, census, meter, reserves)
    lifecycle = Lifecycle(config, owners, turns, summary, meter, reserves)
    for part in (owners, boards, turns, census, meter, summary, lifecycle, Outsiders(config), Snapshots(config)):
        config.pluginmanager.register(part, f"graphmind-{type(part).__name__.lower()}")
    if config.getoption("graphmind_explore"):
        from ._pytest.exploring import Exploring
        from ._pytest.findings import Findings

        config.pluginmanager.register(findings := Findings(config), "graphmind-findings")
        config.pluginmanager.register(Exploring(config, lifecycle, findings), "graphmind-exploring")
    if config.getoption("graphmind_report"):
        from ._pytest.report import Report

        config.pluginmanager.register(Report(config), "graphmind-report")


@pytest.fixture
def graphmind_config() -> dict[str, object]:
    """Override this fixture to give a module or folder its options. A test's marker wins over them."""
    return {}


@pytest.fixture
def graphmind(request: pytest.FixtureRequest, graphmind_config: dict[str, object]) -> GraphMind:
    """This test's harness. It replays the test's cassette, and catches every Anthropic and OpenAI client."""
    __tracebackhide__ = True
    lifecycle: Lifecycle = request.config.pluginmanager.getplugin("graphmind-lifecycle")
    return lifecycle.open(request.node, graphmind_config)
