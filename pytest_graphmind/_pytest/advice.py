"""The commands that a miss advises. Each must work as printed, from the folder where pytest was started."""

from __future__ import annotations

import os
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

import pytest

from .._base.shell import quote
from .._options import Options
from ..errors import CassetteError
from .names import address, former_path, identity, name_of, relative
from .owners import Owners

_ROOT_FILES = ("pytest.ini", ".pytest.ini", "pytest.toml", ".pytest.toml", "pyproject.toml", "tox.ini", "setup.cfg")


def target(item: pytest.Item) -> str:
    name = address(item, item.config.invocation_params.dir, item.name)
    return quote(f"./{name}" if name.startswith(("-", "@")) else name)


def for_test(item: pytest.Item, mode: str) -> str:
    config, more = item.config, []
    if name_of(item) != item.name and not item.get_closest_marker("repeat"):
        more.append(f"--count={config.getoption('count')}")
    if isinstance(item, pytest.DoctestItem):
        is_module = item.path.suffix == ".py"
        more.append("--doctest-modules" if is_module else f"--doctest-glob={item.path.name}")
    # The ini file's own -m would deselect the test.
    if any(word.startswith("-m") for word in config.getini("addopts")):
        more += ["-m", config.getoption("markexpr")]
    words = map(quote, [*_same_setup(config, [item.path]), *more])
    return " ".join(["pytest", *words, target(item), f"--graphmind-{mode}"])


def for_run(config: pytest.Config, mode: str) -> str:
    """Selects the same tests again."""
    here, words = config.invocation_params.dir, []
    for option, flag in (("keyword", "-k"), ("markexpr", "-m")):
        words += [flag, config.getoption(option)] if config.getoption(option) else []
    named = config.getoption("file_or_dir") or []
    places = [Path(os.path.normpath(here / name.partition("::")[0])) for name in named]
    return " ".join(["pytest", *map(quote, [*_same_setup(config, places), *words, *named]), f"--graphmind-{mode}"])


def _same_setup(config: pytest.Config, places: Sequence[Path]) -> Iterator[str]:
    """Naming a file moves the rootdir to the nearest ini file, and the cassettes would move with it."""
    here, root, ini = config.invocation_params.dir, config.rootpath, config.inipath
    between = {folder for place in places for folder in (place, *place.parents) if not root.is_relative_to(folder)}
    nested = any((folder / name).is_file() for folder in between for name in _ROOT_FILES)
    strays = nested or any((folder / "setup.py").is_file() for folder in between)
    strays = strays or not all(place.is_relative_to(root) for place in places)
    moved = config.getoption("inifilename") or config.getoption("rootdir") or strays
    if moved and (ini or nested):
        yield from ("-c", relative(ini, here) if ini else os.devnull)
    if ini.parent != root if ini else moved or here != root:
        yield f"--rootdir={relative(root, here)}"
    standing = " ".join(config.getini("addopts"))
    given = [("-p", name) for name in config.getoption("plugins") if not name.startswith(("no:", "pytest_graphmind"))]
    given += [("-o", line) for line in config.getoption("override_ini") or () if not line.startswith("strict")]
    given += [("--import-mode", mode) for mode in [config.getoption("importmode")] if mode != "prepend"]
    given += [("--confcutdir", folder) for folder in [config.getoption("confcutdir")] if folder]
    for flag, value in given:
        yield from () if value in standing else (flag, value)


def about_mode(options: Mapping[str, object], place: str) -> list[str]:
    if (mode := options.get("mode")) is None:
        return []
    return [f'But first remove mode="{mode}" from {place}: a mode that is named there beats the flag.']


def add_to_conflict(error: CassetteError, options: Options, owners: Owners, own_advice: list[str]) -> None:
    """Only its owner can record a file again, and only from scratch."""
    from .._cassettes.files import RECORD_AGAIN

    if not (error.path and str(error).endswith(RECORD_AGAIN)):
        return
    lines = own_advice
    if options.base and identity(error.path) == (base := identity(options.base)):
        owner = next((item for item in owners.collected if owners.plan(item).cassette == base), None)
        lines = [for_test(owner, "rerecord") if owner else "run the test that owns it with --graphmind-rerecord"]
    error.args = (f"{error} (this calls the API):\n  " + "\n".join(lines),)


def about_former_name(item: pytest.Item, cassette: Path) -> list[str]:
    former, here = former_path(item), item.config.invocation_params.dir
    if former.name.casefold() == cassette.name.casefold() and former.parent == cassette.parent:
        return []
    if cassette.exists() or not former.is_file():
        return []
    return [
        f"To keep the recording of an earlier release, move {relative(former, here)} to {relative(cassette, here)}."
    ]
