"""The options of one harness, checked."""

from __future__ import annotations

import difflib
import os
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, fields
from pathlib import Path
from typing import Any, Literal, TypedDict

from ._base import switches
from .errors import UsageError

Mode = Literal["replay", "record", "rerecord", "live"]


class Arguments(TypedDict, total=False):
    cassette: str | os.PathLike[str] | None
    base: str | os.PathLike[str] | None
    mode: Mode | None
    capture: bool
    ignore: Iterable[str]
    scrub: Mapping[Any, Any]
    rules: Literal["refuse", "warn", "off"] | None
    skip_rules: Iterable[str]
    http: bool
    app: str
    meta: Mapping[str, Any]
    enabled: bool | None
    url: str | None
    wait_for_attach: bool | float | None
    pause_timeout: float | None
    token_flush_interval: float


@dataclass(frozen=True)
class Options:
    mode: Mode
    rules: Literal["refuse", "warn", "off"]
    cassette: Path | None = None
    base: Path | None = None
    capture: bool = False
    ignore: tuple[str, ...] = ()
    scrub: Mapping[Any, Any] = field(default_factory=dict)
    skip_rules: tuple[str, ...] = ()
    http: bool = False
    app: str = "pytest-graphmind"
    meta: Mapping[str, Any] = field(default_factory=dict)
    enabled: bool | None = None
    url: str | None = None
    wait_for_attach: bool | float | None = None
    pause_timeout: float | None = None
    token_flush_interval: float = 0.034
    # Only the pytest plugin and the explorer set these.
    test_id: str | None = None
    cassette_is_default: bool = False
    attach: bool = False
    exploring: bool = False

    @property
    def recording(self) -> bool:
        return self.mode in ("record", "rerecord")

    @property
    def disabled_by(self) -> str | None:
        """The switch that takes the whole harness out. Where a recording should answer, that would be a live call."""
        is_plain = self.mode == "live" and not (self.cassette or self.base)
        return switches.switched_off_by(self.enabled) if is_plain else None

    @property
    def debugger_url(self) -> str | None:
        """The address to dial, if any."""
        wanted = (self.mode == "live" or self.url or self.attach) and not self.exploring
        return switches.address(self.url) if wanted and not switches.switched_off_by(self.enabled) else None

    @classmethod
    def parse(cls, arguments: Mapping[str, Any], **internal: Any) -> Options:
        check_names(arguments)
        given = {name: value for name, value in arguments.items() if value is not None}
        for name, value in given.items():
            kinds, expected = _KINDS[name]
            if not (value in kinds if isinstance(kinds, list) else isinstance(value, kinds)):
                raise UsageError(f"{name}= takes {expected}, not {value!r}")
            if name in ("cassette", "base"):
                given[name] = Path(value).absolute()
            elif name in ("ignore", "skip_rules"):
                given[name] = (value,) if isinstance(value, str) else tuple(value)
            elif name in ("wait_for_attach", "pause_timeout", "token_flush_interval"):
                given[name] = seconds(name, value)
        mode = given.setdefault("mode", "replay" if "cassette" in given or "base" in given else "live")
        given.setdefault("rules", "off" if mode == "live" else "refuse")
        options = cls(**given, **{item.name: internal[item.name] for item in fields(cls) if item.name in internal})
        options._check_files()
        return options

    def _check_files(self) -> None:
        if not self.recording:
            return
        if self.cassette is None:
            raise UsageError(f"mode={self.mode!r} needs cassette=, the file to write")
        if self.base and self.cassette.resolve() == self.base.resolve():
            raise UsageError(f"{self.base.name} is both cassette= and base=, but a base is never written")
        if self.cassette.name.removesuffix(".gz").endswith((".yaml", ".yml")):
            raise UsageError(f"recordings are saved as JSON, so {self.cassette.name} can only be a base=")


_A_MONTH = 30 * 24 * 3600
_SECONDS = (int | float, "a number of seconds")
_KINDS: dict[str, tuple[Any, str]] = {
    "cassette": (str | os.PathLike, "a path"),
    "base": (str | os.PathLike, "a path"),
    "mode": (["replay", "record", "rerecord", "live"], "'replay', 'record', 'rerecord' or 'live'"),
    "capture": (bool, "True or False"),
    "ignore": (Iterable, "a list of dotted paths"),
    "scrub": (Mapping, "a mapping from regular expressions to their replacements"),
    "rules": (["refuse", "warn", "off"], "'refuse', 'warn' or 'off'"),
    "skip_rules": (Iterable, "a list of rule names"),
    "http": (bool, "True or False"),
    "app": (str, "a name"),
    "meta": (Mapping, "a mapping"),
    "enabled": (bool, "True or False"),
    "url": (str, "a ws:// address"),
    "wait_for_attach": (int | float, "True, or a number of seconds"),
    "pause_timeout": _SECONDS,
    "token_flush_interval": _SECONDS,
}


def seconds(name: str, value: object) -> float:
    if not isinstance(value, int | float) or not value >= 0:
        raise UsageError(f"{name}= takes a number of seconds from 0 up, not {value!r}")
    return min(value, _A_MONTH)  # Locks cannot wait for infinity.


def check_names(arguments: Iterable[str]) -> None:
    for name in arguments:
        if name not in _KINDS:
            near = difflib.get_close_matches(str(name), _KINDS, n=1)
            hint = f"Did you mean {near[0]!r}?" if near else f"The options are {', '.join(_KINDS)}."
            raise UsageError(f"{name!r} is not an option of graphmind. {hint}")
