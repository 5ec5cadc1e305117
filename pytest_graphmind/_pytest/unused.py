"""Finds the cassettes that no test uses. In any doubt, a file counts as used."""

from __future__ import annotations

import json
import os
import re
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

import pytest

from .._options import OPENED_FILES
from . import settings
from .names import cassette_dir, default_folder, identity, named_path, relative
from .owners import Owners, Roll, stored_owner

_BY_HAND = re.compile(r"\bGraphMind(\s*\(|\s+as\s)|partial\(\s*[\w.]*GraphMind\b")
_FILTERS = {
    "keyword": "-k",
    "markexpr": "-m",
    "deselect": "--deselect",
    "ignore": "--ignore",
    "ignore_glob": "--ignore-glob",
    "lf": "--last-failed",
    "stepwise": "--stepwise",
    "collectonly": "--collect-only",
    "setuponly": "--setup-only",
    "pyargs": "--pyargs",
}


class _Source(NamedTuple):
    path: Path
    text: str
    is_a_test_file: bool


class Census:
    def __init__(self, config: pytest.Config, owners: Owners) -> None:
        self._config, self._owners = config, owners
        self._used: set[str] = set()
        self._ran: set[str] = set()
        self._expected: set[str] = set()
        # The tests that were skipped or xfailed, in whole or in part, and whether any of that was a skip.
        self._stopped: dict[str, bool] = {}
        self._roll = Roll(config.rootpath)
        self._doubt: str | None = None
        self._opened_earlier = OPENED_FILES.copy()
        # Not cached properties: pytest 8 reads every attribute of a plugin when it is registered.
        self._unclaimed = cache(self._find_unclaimed)
        self._sources = cache(self._read_sources)

    def pytest_collectreport(self, report: pytest.CollectReport) -> None:
        if not report.passed:
            self._doubt = f"{report.nodeid} was not collected, and its tests may use any cassette"

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        if report.when == "teardown":
            self._ran.add(report.nodeid)
        if report.skipped:
            self._stopped[report.nodeid] = report.when == "setup" or not hasattr(report, "wasxfail")

    @pytest.hookimpl(trylast=True)
    def pytest_sessionfinish(self) -> None:
        if hasattr(self._config, "workeroutput"):
            self._config.workeroutput["graphmind"] = self._findings()

    @pytest.hookimpl(optionalhook=True)
    def pytest_testnodedown(self, node: Any) -> None:
        self._merge(getattr(node, "workeroutput", {}).get("graphmind") or {"doubt": "a worker crashed"})

    def _findings(self) -> dict[str, Any]:
        """What the process that collected the tests knows of their files, whether or not they ran."""
        used = {*map(Path, OPENED_FILES - self._opened_earlier)}
        doubt, items = self._doubt, self._owners.collected
        for item in items:
            used.add(self._owners.names.default_path(item))
            marked = settings.from_markers(item)
            used.update(
                path
                for name in ("cassette", "base")
                if isinstance(path := named_path(self._config, marked.get(name)), Path)
            )
            if item.nodeid in self._stopped and self._may_name_files_later(item):
                doubt = _unknown_files(item.nodeid)
        tests, owners = [item.nodeid for item in items], self._owners.present()
        return {"used": list(map(str, used)), "tests": tests, "owners": owners, "doubt": doubt}

    def _may_name_files_later(self, item: pytest.Item) -> bool:
        """Through a `graphmind_config` that it did not reach, a factory, or a harness that its module can build."""
        if not self._stopped[item.nodeid]:
            return False
        module = vars(getattr(item, "module", None) or object)
        has_config = (settings.uses_graphmind(item) or "graphmind_example" in getattr(item, "fixturenames", ())) and (
            settings.own_config(item) is not None
        )
        has_factory = bool(settings.definitions(item, "graphmind_factory"))
        return has_config or has_factory or "GraphMind" in module or "pytest_graphmind" in module

    def _merge(self, findings: dict[str, Any]) -> None:
        self._used.update(findings.get("used", ()))
        self._expected.update(findings.get("tests", ()))
        self._roll.add(findings.get("owners", ()))
        self._doubt = self._doubt or findings["doubt"]

    def why_filtered(self) -> str | None:
        for name, flag in _FILTERS.items():
            if self._config.getoption(name, None):
                return f"{flag} leaves tests out"
        if not self._covers_the_suite():
            return "only a part of the tests was named; run pytest from the rootdir, without paths"
        return self._doubt

    def why_incomplete(self, session: pytest.Session) -> str | None:
        if obstacle := self.why_filtered():
            return obstacle
        self._merge(self._findings())
        # xdist's loadgroup mode adds "@group" to a test's id.
        ran = self._ran | {nodeid.rpartition("@")[0] for nodeid in self._ran}
        if session.shouldstop or session.shouldfail or not self._expected or self._expected - ran:
            return self._doubt or "not every test ran"
        if self._stopped and self._unclaimed() and any(_BY_HAND.search(file.text) for file in self._sources()):
            return f"{_unknown_files(next(iter(self._stopped)))}, since this project builds a GraphMind by hand"
        return self._doubt

    def _covers_the_suite(self) -> bool:
        config, root = self._config, self._config.rootpath
        given = [Path(os.path.normpath(config.invocation_params.dir / argument)) for argument in config.args]
        suite = [path for pattern in config.getini("testpaths") for path in root.glob(pattern) if pattern != "."]
        return all(any(path.is_relative_to(folder) for folder in given) for path in suite or [root])

    def _find_unclaimed(self) -> list[Path]:
        used = set(map(identity, self._used))
        folder = cassette_dir(self._config)
        found = sorted([*folder.rglob("*.json"), *folder.rglob("*.json.gz")])
        return [path for path in found if identity(path) not in used and _is_our_cassette(path)]

    def unused(self) -> list[Path]:
        unclaimed = [path for path in self._unclaimed() if not self._roll.is_absent(stored_owner(path))]
        collected = {self._config.rootpath / nodeid.partition("::")[0] for nodeid in self._expected}
        for file in self._sources() if unclaimed else ():
            if file.is_a_test_file:
                unclaimed = [path for path in unclaimed if not self._may_use(file, file.path in collected, path)]
        return unclaimed

    def is_named(self, cassette: Path) -> bool:
        """Whether any source names this file with its folder, as a test does that starts from another's."""
        return any(f"{cassette.parent.name}/{cassette.stem}" in file.text for file in self._sources())

    def _read_sources(self) -> list[_Source]:
        """Also the test files that `testpaths`, `collect_ignore` or a hook keep out of this run."""
        patterns = {*self._config.getini("python_files"), "test_*.py", "*_test.py", "conftest.py"}
        sources = []
        for folder, subfolders, names in os.walk(self._config.rootpath):
            subfolders[:] = [name for name in subfolders if not _is_foreign(Path(folder, name))]
            for path in (Path(folder, name) for name in names if name.endswith(".py")):
                if path.is_file():
                    sources.append(_Source(path, path.read_text("utf-8", "replace"), any(map(path.match, patterns))))
        return sources

    def _may_use(self, file: _Source, collected: bool, cassette: Path) -> bool:
        """A test that ran may hand a file to another process. Of one that did not, we only have the text."""
        if cassette.name in file.text:
            return True
        if file.path.name == "conftest.py":
            return False
        name = cassette.name.removesuffix(".gz").removesuffix(".json")
        in_its_folder = cassette.parent == default_folder(self._config, file.path)
        if not collected:
            return name in file.text or in_its_folder
        if not (in_its_folder or f'"{name}"' in file.text or f"'{name}'" in file.text):
            return False
        # Such as a test that is only defined on another platform, or that has other parameters there.
        place = relative(file.path, self._config.rootpath)
        defined = re.findall(r"\bdef (test\w*)", file.text)
        absent = [test for test in defined if self._roll.is_absent(f"{place}::{test}")]
        return any(test in re.findall(r"\w+", name) for test in absent) if in_its_folder else bool(absent)

    def delete(self, cassettes: list[Path]) -> None:
        from .._cassettes.store import EVENTS, TOOLS_OF_VERSION_1, companion

        for path in cassettes:
            for file in (companion(path, EVENTS), companion(path, TOOLS_OF_VERSION_1), path):
                file.unlink(missing_ok=True)


def _is_foreign(folder: Path) -> bool:
    return folder.name.startswith(".") or folder.name == "node_modules" or (folder / "pyvenv.cfg").exists()


def _unknown_files(nodeid: str) -> str:
    return f"{nodeid} was skipped or stopped early, and only running it shows which cassettes it uses"


def _is_our_cassette(path: Path) -> bool:
    from .._cassettes import files, format

    try:
        document = json.loads(files.read_text(path))
    except (files.Unreadable, ValueError, RecursionError):
        return False
    return not path.is_symlink() and isinstance(document, dict) and document.get("format") == format.NAME
