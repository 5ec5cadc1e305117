"""A test's options: its markers, over the `graphmind_config` fixture, over the ini keys."""

from __future__ import annotations

import re
from collections.abc import Mapping
from typing import Any

import pytest

from .._options import INI_HELP
from ..errors import UsageError
from .names import named_path


def from_markers(item: pytest.Item) -> dict[str, Any]:
    options: dict[str, Any] = {}
    for marker in reversed(list(item.iter_markers("graphmind"))):
        if marker.args:
            options["cassette"] = marker.args[0] if len(marker.args) == 1 else marker.args
        options |= {**marker.kwargs} | {"scrub": _added_up(options.get("scrub"), marker.kwargs.get("scrub"))}
    return options


def _from_ini(config: pytest.Config) -> dict[str, Any]:
    options = {name: value for name in INI_HELP if (value := config.getini(f"graphmind_{name}")) != ""}
    return options | {"scrub": _ini_scrub(config)}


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


def resolve(item: pytest.Item, configured: object) -> dict[str, Any]:
    if not isinstance(configured, Mapping):
        raise UsageError(f"the graphmind_config fixture must return a mapping of options, not {configured!r}")
    config = item.config
    chosen = {**configured, **from_markers(item)}
    options = _from_ini(config)
    # A flag outranks the ini file. A test that names its own mode keeps it: it may never be meant to go live.
    flags = [mode for mode in ("record", "rerecord") if config.getoption(f"graphmind_{mode}")]
    options["mode"] = flags[0] if flags else options.get("mode", "replay")
    scrub = _added_up(*(source.get("scrub") for source in (options, configured, chosen)))
    options |= {name: value for name, value in chosen.items() if value is not None} | {"scrub": scrub}
    return options | {name: named_path(config, options[name]) for name in ("cassette", "base") if name in options}
