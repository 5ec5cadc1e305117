"""The options of one harness. Each is declared once, with its check and its ini key. The plugin loads this."""

from __future__ import annotations

import difflib
import fnmatch
import os
import re
from collections import Counter
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field, fields
from pathlib import Path
from typing import Any, Literal, NamedTuple, TypedDict, TypeVar, get_args

from ._base import switches
from .errors import UsageError

Mode = Literal["replay", "record", "rerecord", "live"]
Rules = Literal["refuse", "warn", "off"]
Replacement = str | Callable[[re.Match[str]], str]
VolatileKind = str | re.Pattern[str]
VOLATILE_NAMES = ("uuid", "date", "timestamp", "duration", "tmp_path")
T = TypeVar("T")
# Of one exploration, by default.
MAX_RUNS = 2000
_A_MONTH = 30 * 24 * 3600
# Every cassette that a harness of this process has named. A test may build one by hand, and pruning must know.
OPENED_FILES: Counter[str] = Counter()
# The "live" calls of the harnesses that were built by hand, which pytest's summary must not leave out.
BUILT_BY_HAND: Counter[str] = Counter()
# The `scrub` patterns of the ini file and of the running test. They hold for a harness that is built by hand too.
SHARED_SCRUB: list[Mapping[str, Replacement]] = []


def share_scrub(patterns: Mapping[str, Replacement]) -> Callable[[], None]:
    """Returns its undoing."""
    SHARED_SCRUB.append(patterns)
    return lambda: SHARED_SCRUB.remove(patterns)


class DebuggerArguments(TypedDict, total=False):
    app: str
    meta: Mapping[str, object]
    enabled: bool | None
    url: str | None
    wait_for_attach: bool | float | None
    pause_timeout: float | None
    token_flush_interval: float


class Arguments(DebuggerArguments, total=False):
    """The options as a type checker should see them, before they are read."""

    cassette: str | os.PathLike[str] | None
    base: str | os.PathLike[str] | None
    mode: Mode | None
    capture: bool
    ignore: Iterable[str]
    scrub: Mapping[Any, Replacement]
    volatile: Iterable[VolatileKind]
    rules: Rules | None
    skip_rules: Iterable[str]
    http: bool
    allow_hosts: Iterable[str]
    allow_unplayed: bool
    effects: Iterable[str] | None
    replay_tools: Iterable[str] | bool | None


class Kind(NamedTuple):
    """The values that an option takes."""

    words: str
    # A type, or a list of values.
    allowed: Any
    read: Callable[[str, Any], object] = lambda name, value: value
    ini_type: Literal["string", "bool", "args", "linelist"] = "string"


def seconds(name: str, value: object) -> float:
    if not isinstance(value, int | float) or not value >= 0:
        raise UsageError(f"{name}= takes a number of seconds from 0 up, not {value!r}")
    return min(value, _A_MONTH)  # Locks cannot wait for infinity.


def _one_of(*values: str) -> Kind:
    return Kind(f"{', '.join(map(repr, values[:-1]))} or {values[-1]!r}", list(values))


def _list_of(what: str) -> Kind:
    return Kind(
        f"a list of {what}", Iterable, lambda _, value: (value,) if isinstance(value, str) else (*value,), "args"
    )


def _volatile_kinds(name: str, value: Iterable[object] | re.Pattern[str]) -> tuple[VolatileKind, ...]:
    kinds: list[VolatileKind] = []
    for kind in [value] if isinstance(value, str | re.Pattern) else value:
        if isinstance(kind, re.Pattern) and isinstance(kind.pattern, str):
            kinds.append(kind)
        elif isinstance(kind, str) and re.fullmatch("/.+/", kind):  # As an ini file has to write it.
            try:
                kinds.append(re.compile(kind[1:-1]))
            except re.error as error:
                raise UsageError(f"{name}= cannot read the regular expression {kind}: {error}") from None
        elif isinstance(kind, str) and {*(names := kind.replace(",", " ").split())} <= {*VOLATILE_NAMES}:
            kinds += names
        else:
            raise UsageError(f"{name}= takes {_VOLATILE.words}, not {kind!r}")
    return tuple(dict.fromkeys(kinds))


_VOLATILE = Kind(
    f"a list of {', '.join(map(repr, VOLATILE_NAMES))} or re.compile(...)",
    Iterable | re.Pattern,
    _volatile_kinds,
    "linelist",
)


class ForTheSuite(tuple[str, ...]):
    """Names from the ini file, of which any one test may have only some."""


def _tool_names(name: str, value: Iterable[str] | bool) -> tuple[str, ...] | bool:
    if isinstance(value, bool | ForTheSuite):
        return value
    names = (value,) if isinstance(value, str) else (*value,)
    if odd := [each for each in names if not isinstance(each, str)]:
        raise UsageError(f"{name}= takes the names of tools, not {odd[0]!r}")
    return names


_TOOLS = Kind("a list of tool names, or True", Iterable | bool, _tool_names, "args")
_PATH = Kind("a path", str | os.PathLike, lambda _, value: Path(value).absolute())
_SWITCH = Kind("True or False", bool, ini_type="bool")
_SECONDS = Kind("a number of seconds", int | float, seconds)
_PATTERNS = Kind("a mapping from regular expressions to their replacements", Mapping, ini_type="linelist")


def _option(default: T, kind: Kind, ini_help: str | None = None) -> T:
    """With `ini_help`, it is also the ini key `graphmind_<name>`."""
    metadata = {"kind": kind, "ini_help": ini_help}
    if isinstance(default, dict):
        return field(default_factory=lambda: default, metadata=metadata)
    return field(default=default, metadata=metadata)


@dataclass(frozen=True, eq=False)
class DebuggerOptions:
    """Those for the events and the link."""

    app: str = _option("pytest-graphmind", Kind("a name", str), "The app's name in events.")
    meta: Mapping[str, object] = _option({}, Kind("a mapping", Mapping))
    enabled: bool | None = _option(None, _SWITCH)
    url: str | None = _option(None, Kind("a ws:// address", str), "The address of the GraphMind debugger.")
    wait_for_attach: bool | float | None = _option(None, _SECONDS._replace(words="True, or a number of seconds"))
    pause_timeout: float | None = _option(None, _SECONDS)
    token_flush_interval: float = _option(0.034, _SECONDS)


class Owner(NamedTuple):
    """The test or fixture that a harness belongs to. One that is built by hand has none."""

    # As the saved files name it.
    name: str | None = None
    # As a command selects it.
    test_id: str | None = None
    cassette_is_default: bool = False


@dataclass(frozen=True)
class Options:
    cassette: Path | None = _option(None, _PATH)
    base: Path | None = _option(None, _PATH)
    mode: Mode = _option("replay", _one_of(*get_args(Mode)), "replay (the default), record, rerecord or live.")
    capture: bool = _option(True, _SWITCH, "Also catch clients that were never wrapped.")
    ignore: tuple[str, ...] = _option((), _list_of("dotted paths"), "Request fields left out of matching.")
    scrub: Mapping[str, Replacement] = _option({}, _PATTERNS, "One `regex => replacement` a line.")
    volatile: tuple[VolatileKind, ...] = _option((), _VOLATILE, "Kinds of values that differ in every run, or /regex/.")
    rules: Rules = _option(
        "refuse", _one_of(*get_args(Rules)), "For a request that the API would refuse: refuse, warn or off."
    )
    skip_rules: tuple[str, ...] = _option((), _list_of("rule names"), "Names of request rules to switch off.")
    http: bool = _option(False, _SWITCH, "Also record the tools' own HTTP requests.")
    allow_hosts: tuple[str, ...] = _option((), _list_of("host names"), "Hosts that are neither refused nor recorded.")
    allow_unplayed: bool = _option(False, _SWITCH, "Let a test end without making all of its recorded calls.")
    effects: tuple[str, ...] | None = _option(
        None, _list_of("tool names"), "The tools with side effects, for the explorer. By default, the served ones."
    )
    replay_tools: tuple[str, ...] | bool = _option((), _TOOLS, "Tools to serve from the cassette, or `true` for all.")
    debugger: DebuggerOptions = DebuggerOptions()
    # Only the pytest plugin, the command line and the explorer set these.
    owner: Owner = field(default_factory=Owner)
    # How to record again in a given mode, for messages.
    record_command: Callable[[str], str] = 'GraphMind(cassette=..., mode="{}")'.format
    # The options that were not given, of those whose default depends on the others.
    defaults: frozenset[str] = frozenset()
    attach: bool = False
    exploring: bool = False

    @property
    def disabled_by(self) -> str | None:
        """The switch that takes the whole harness out. Where a recording should answer, that would be a live call."""
        is_plain = self.mode == "live" and not (self.cassette or self.base)
        return switches.switched_off_by(self.debugger.enabled) if is_plain else None

    @property
    def debugger_url(self) -> str | None:
        """The address to dial, if any."""
        wanted = (self.mode == "live" or self.debugger.url or self.attach) and not self.exploring
        return (
            switches.address(self.debugger.url)
            if wanted and not switches.switched_off_by(self.debugger.enabled)
            else None
        )

    def serves(self, tool: str) -> bool | None:
        """None leaves it to the recording."""
        return self.replay_tools if isinstance(self.replay_tools, bool) else tool in self.replay_tools or None

    def leaves_alone(self, host: str) -> bool:
        name = host.lower().strip("[]").removesuffix(".")
        return any(fnmatch.fnmatchcase(name, pattern.lower().strip("[]")) for pattern in self.allow_hosts)

    @classmethod
    def parse(cls, arguments: Mapping[str, object]) -> Options:
        given: dict[str, Any] = {}
        for name, value in arguments.items():
            if (kind := KINDS.get(name)) is None:
                near = difflib.get_close_matches(str(name), KINDS, n=1)
                hint = f"Did you mean {near[0]!r}?" if near else f"The options are {', '.join(KINDS)}."
                raise UsageError(f"{name!r} is not an option of graphmind. {hint}")
            if value is None:
                continue
            if not (value in kind.allowed if isinstance(kind.allowed, list) else isinstance(value, kind.allowed)):
                raise UsageError(f"{name}= takes {kind.words}, not {value!r}")
            given[name] = kind.read(name, value)
        given["defaults"] = frozenset({"mode", "capture"} - given.keys())
        mode = given.setdefault("mode", "replay" if "cassette" in given or "base" in given else "live")
        given.setdefault("capture", mode != "live")
        given.setdefault("rules", "off" if mode == "live" else "refuse")
        if names := _FOR_THE_DEBUGGER & given.keys():
            given["debugger"] = DebuggerOptions(**{name: given.pop(name) for name in names})
        options = cls(**given)
        if mode in ("record", "rerecord"):
            _check_files(options)
        return options


_FOR_THE_DEBUGGER = {item.name for item in fields(DebuggerOptions)}
_DECLARED = [*fields(Options), *fields(DebuggerOptions)]
KINDS: dict[str, Kind] = {item.name: item.metadata["kind"] for item in _DECLARED if item.metadata}
INI_HELP: dict[str, str] = {item.name: text for item in _DECLARED if (text := item.metadata.get("ini_help"))}


def _check_files(options: Options) -> None:
    if options.cassette is None:
        raise UsageError(f"mode={options.mode!r} needs cassette=, the file to write")
    if options.base and options.cassette.resolve() == options.base.resolve():
        raise UsageError(f"{options.base.name} is both cassette= and base=, but a base is never written")
    if options.cassette.name.removesuffix(".gz").endswith((".yaml", ".yml")):
        raise UsageError(f"recordings are saved as JSON, so {options.cassette.name} can only be a base=")
