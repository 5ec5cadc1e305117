"""The pytest entry point: options, the marker and thin fixtures. It imports nothing heavy."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import pytest

from ._pytest.examples import graphmind_example as graphmind_example
from ._pytest.lifecycle import Lifecycle
from ._pytest.snapshots import graph_snapshot as graph_snapshot
from ._pytest.snapshots import pytest_assertrepr_compare as pytest_assertrepr_compare
from ._pytest.summary import Summary

if TYPE_CHECKING:
    from ._harness import GraphMind


def pytest_addoption(parser: pytest.Parser) -> None:
    group = parser.getgroup("graphmind", "recording and replaying Anthropic agents")
    flags = {
        "record": "Replay what still matches, call the API for the rest, and save the cassettes of passing tests.",
        "rerecord": "Like --graphmind-record, but ignore the cassettes that the tests own.",
        "prune": "After a full, passing run, delete the cassettes that no test owns or uses as base.",
        "attach": "Connect to the GraphMind debugger. Cassettes keep answering.",
    }
    for name, text in flags.items():
        group.addoption(f"--graphmind-{name}", action="store_true", help=text)
    group.addoption("--graphmind-report", metavar="FILE", help="Write the runs of the tests to one HTML page.")
    parser.addini("graphmind_cassette_dir", "Folder of the cassettes, from the rootdir.", default="cassettes")
    parser.addini("graphmind_mode", "replay (the default), record, rerecord or live.")
    parser.addini("graphmind_capture", "Also catch clients that were never wrapped.", type="bool", default=True)
    parser.addini("graphmind_ignore", "Request fields left out of matching, as dotted paths.", type="args")
    parser.addini("graphmind_scrub", "One `regex => replacement` a line.", type="linelist")
    parser.addini("graphmind_rules", "What to do about requests that the API would refuse: refuse, warn or off.")
    parser.addini("graphmind_skip_rules", "Names of request rules to switch off.", type="args")
    parser.addini("graphmind_http", "Also record the tools' own HTTP requests.", type="bool", default=False)
    parser.addini("graphmind_app", "The app's name in events.")
    parser.addini("graphmind_url", "The address of the GraphMind debugger.")


def pytest_configure(config: pytest.Config) -> None:
    config.addinivalue_line(
        "markers", "graphmind(cassette=None, base=None, mode=None, ...): replay this test's Anthropic calls."
    )
    if config.getoption("graphmind_record") and config.getoption("graphmind_rerecord"):
        raise pytest.UsageError("give --graphmind-record or --graphmind-rerecord, not both")
    config.pluginmanager.register(Lifecycle(config), "graphmind-lifecycle")
    config.pluginmanager.register(Summary(config), "graphmind-summary")
    if config.getoption("graphmind_report"):
        from ._pytest.report import Report

        config.pluginmanager.register(Report(config), "graphmind-report")


@pytest.fixture
def graphmind_config() -> dict[str, Any]:
    """Override this fixture to give a module or folder its options. A test's marker wins over them."""
    return {}


@pytest.fixture
def graphmind(request: pytest.FixtureRequest, graphmind_config: dict[str, Any]) -> GraphMind:
    """This test's harness. It replays the test's cassette, and catches every Anthropic client."""
    __tracebackhide__ = True
    lifecycle: Lifecycle = request.config.pluginmanager.getplugin("graphmind-lifecycle")
    return lifecycle.open(request.node, graphmind_config)
