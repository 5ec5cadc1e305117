"""What the environment says about the link. Every harness reads this, so it imports nothing heavy."""

from __future__ import annotations

import os
from typing import NamedTuple

DEFAULT_URL = "ws://127.0.0.1:4747/ingest"

# The first of these that is set says whether this is production.
STAGES = ("GRAPHMIND_ENV", "ENVIRONMENT", "APP_ENV", "PYTHON_ENV", "ENV", "DJANGO_ENV", "FLASK_ENV", "NODE_ENV")


class Hidden(NamedTuple):
    """What the debugger must not be shown."""

    inputs: bool
    outputs: bool
    tool_args: bool
    tool_results: bool


def _value(name: str) -> str:
    return os.environ.get(name, "").strip().lower()


def _is_on(name: str) -> bool:
    return _value(name) not in ("", "0", "false", "off", "no")


def switched_off_by(enabled: bool | None) -> str | None:
    """The switch that disables the link, as the user would write it."""
    if _is_on("GRAPHMIND_DISABLED"):
        return "GRAPHMIND_DISABLED"
    if enabled is not None:
        return None if enabled else "enabled=False"
    stage = next(filter(_value, STAGES), None)
    if stage and _value(stage) in ("production", "prod") and not _is_on("GRAPHMIND"):
        return f"{stage}={_value(stage)}"
    return None


def address(url: str | None) -> str:
    return url or os.environ.get("GRAPHMIND_URL", "").strip() or DEFAULT_URL


def hidden() -> Hidden:
    return Hidden(*(_is_on(f"GRAPHMIND_HIDE_{name.upper()}") for name in Hidden._fields))
