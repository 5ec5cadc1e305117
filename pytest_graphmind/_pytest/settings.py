"""A test's options: its markers, over the `graphmind_config` fixture, over the ini keys."""

from __future__ import annotations

import re
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Protocol

import pytest

from .._options import INI_HELP, ForTheSuite
from ..errors import UsageError
from .names import named_path

SAVING = ("record", "rerecord")


class Definition(Protocol):
    """pytest's FixtureDef, which 8.0 does not export."""

    @property
    def func(self) -> Callable[..., object]: ...
    @property
    def argname(self) -> str: ...
    @property
    def argnames(self) -> tuple[str, ...]: ...
    @property
    def scope(self) -> str: ...


def definitions(item: pytest.Item, name: str) -> Sequence[Definition]:
    """Those of a fixture that the test takes, directly or not. The last overrides the others."""
    known: Mapping[str, Sequence[Definition]] = getattr(getattr(item, "_fixtureinfo", None), "name2fixturedefs", {})
    return known.get(name, ())


def is_ours(definition: Definition) -> bool:
    return str(getattr(definition.func, "__module__", "")).startswith("pytest_graphmind.")


def takes_the_fixture(item: pytest.Item) -> bool:
    """A project may have a fixture or a parameter of its own by that name."""
    for definition in reversed(definitions(item, "graphmind")):
        if is_ours(definition) or "graphmind" not in definition.argnames:
            return is_ours(definition)
    return False


def uses_graphmind(item: pytest.Item) -> bool:
    return takes_the_fixture(item) or item.get_closest_marker("graphmind") is not None


def own_config(item: pytest.Item) -> Definition | None:
    """The `graphmind_config` that the project gives this test, which a marker alone does not request."""
    found = fixture_definitions(item, "graphmind_config")
    return found[-1] if found and not is_ours(found[-1]) else None


def fixture_definitions(item: pytest.Item, name: str) -> Sequence[Definition]:
    if not hasattr(item, "_fixtureinfo"):
        return ()
    # pytest 8.0 looks them up by the node's id, and later ones by the node.
    node = item.nodeid if pytest.version_tuple < (8, 1) else item
    manager = item.config.pluginmanager.getplugin("funcmanage")
    return definitions(item, name) or manager.getfixturedefs(name, node) or ()


def flag(config: pytest.Config) -> str | None:
    return next((mode for mode in SAVING if config.getoption(f"graphmind_{mode}")), None)


def from_markers(item: pytest.Item | pytest.Session) -> dict[str, Any]:
    options: dict[str, Any] = {}
    for marker in reversed(list(item.iter_markers("graphmind"))):
        if marker.args:
            options["cassette"] = marker.args[0] if len(marker.args) == 1 else marker.args
        options |= {**marker.kwargs} | {"scrub": _added_up(options.get("scrub"), marker.kwargs.get("scrub"))}
    return options


def _from_ini(config: pytest.Config) -> dict[str, Any]:
    options = {name: value for name in INI_HELP if (value := config.getini(f"graphmind_{name}")) != ""}
    tools = ForTheSuite(options["replay_tools"])
    served = {"true": True, "false": False}.get(" ".join(tools).lower(), tools)
    return options | {"scrub": _ini_scrub(config), "replay_tools": served, "effects": options["effects"] or None}


def _ini_scrub(config: pytest.Config) -> dict[str, str]:
    patterns = {}
    for line in config.getini("graphmind_scrub"):
        pattern, arrow, replacement = line.rpartition("=>")
        if not arrow:
            raise UsageError(f"graphmind_scrub takes lines such as `\\d{{16}} => <card>`, not {line!r}")
        patterns[pattern.strip()] = replacement.strip()
    return patterns


def usable_ini_scrub(config: pytest.Config) -> dict[str, str]:
    """A wrong line is reported by the tests that have a harness, and must not end a run in which none has."""
    try:
        patterns = _ini_scrub(config)
        for pattern, replacement in patterns.items():
            re.sub(pattern, replacement, "")
    except (UsageError, re.error, IndexError):
        return {}
    return patterns


def _added_up(*scrubs: object) -> object:
    """What must stay secret in one place must stay secret everywhere. What is no mapping is refused later."""
    patterns: dict[object, object] = {}
    for scrub in scrubs:
        if not isinstance(scrub, Mapping | None):
            return scrub
        patterns |= scrub or {}
    return patterns


def resolve(item: pytest.Item | pytest.Session, configured: object) -> dict[str, Any]:
    if not isinstance(configured, Mapping):
        raise UsageError(f"the graphmind_config fixture must return a mapping of options, not {configured!r}")
    config = item.config
    chosen = {**configured, **from_markers(item)}
    options = _from_ini(config)
    # A flag outranks the ini file. A test that names its own mode keeps it: it may never be meant to go live.
    options["mode"] = flag(config) or options.get("mode", "replay")
    scrub = _added_up(*(source.get("scrub") for source in (options, configured, chosen)))
    options |= {name: value for name, value in chosen.items() if value is not None} | {"scrub": scrub}
    return options | {name: named_path(config, options[name]) for name in ("cassette", "base") if name in options}
