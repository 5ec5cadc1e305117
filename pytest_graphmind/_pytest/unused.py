"""Finds the cassettes that no test uses. In any doubt, a file counts as used."""

from __future__ import annotations

import json
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import pytest

from .._options import OPENED_FILES
from . import settings
from .lifecycle import Lifecycle, uses_graphmind
from .names import cassette_dir, default_folder, named_path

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


class _TestFile(NamedTuple):
    path: Path
    text: str
    ran: bool


class Census:
    def __init__(self, config: pytest.Config) -> None:
        self._config = config
        self._used: set[str] = set()
        self._ran: set[str] = set()
        self._expected: set[str] = set()
        self._skipped: set[str] = set()
        self._doubt: str | None = None
        self._opened_earlier = OPENED_FILES.copy()

    def pytest_collectreport(self, report: pytest.CollectReport) -> None:
        if not report.passed:
            self._doubt = f"{report.nodeid} was not collected, and its tests may use any cassette"

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        if report.when == "teardown":
            self._ran.add(report.nodeid)
        if outcome := getattr(report, "graphmind", None):
            self._used.update(outcome["files"])
        if report.skipped and not hasattr(report, "wasxfail"):
            self._skipped.add(report.nodeid)

    @pytest.hookimpl(tryfirst=True)
    def pytest_sessionfinish(self) -> None:
        if hasattr(self._config, "workeroutput"):
            self._config.workeroutput["graphmind"] = self._findings()

    @pytest.hookimpl(optionalhook=True)
    def pytest_testnodedown(self, node: Any) -> None:
        self._merge(getattr(node, "workeroutput", {}).get("graphmind") or {"doubt": "a worker crashed"})

    def _findings(self) -> dict[str, Any]:
        """What the process that collected the tests knows of their files, whether or not they ran."""
        lifecycle: Lifecycle = self._config.pluginmanager.getplugin("graphmind-lifecycle")
        used, doubt = set(OPENED_FILES - self._opened_earlier), self._doubt
        for item in lifecycle.collected:
            used.add(lifecycle.names.default_path(item))
            marked = settings.from_markers(item)
            used.update(
                path
                for name in ("cassette", "base")
                if isinstance(path := named_path(self._config, marked.get(name)), Path)
            )
            if item.nodeid in self._skipped and _may_name_files_later(item):
                doubt = f"{item.nodeid} was skipped, and only running it shows which cassettes it uses"
        return {"used": list(map(str, used)), "tests": [item.nodeid for item in lifecycle.collected], "doubt": doubt}

    def _merge(self, findings: dict[str, Any]) -> None:
        self._used.update(findings.get("used", ()))
        self._expected.update(findings.get("tests", ()))
        self._doubt = self._doubt or findings["doubt"]

    def why_incomplete(self, session: pytest.Session) -> str | None:
        config = self._config
        for name, flag in _FILTERS.items():
            if config.getoption(name, None):
                return f"{flag} leaves tests out"
        if not self._covers_the_suite():
            return "only a part of the tests was named; run pytest from the rootdir, without paths"
        self._merge(self._findings())
        # xdist's loadgroup mode adds "@group" to a test's id.
        ran = self._ran | {nodeid.rpartition("@")[0] for nodeid in self._ran}
        if session.shouldstop or session.shouldfail or not self._expected or self._expected - ran:
            return self._doubt or "not every test ran"
        return self._doubt

    def _covers_the_suite(self) -> bool:
        config, root = self._config, self._config.rootpath
        given = [Path(os.path.normpath(config.invocation_params.dir / argument)) for argument in config.args]
        suite = [path for pattern in config.getini("testpaths") for path in root.glob(pattern) if pattern != "."]
        return all(any(path.is_relative_to(folder) for folder in given) for path in suite or [root])

    def unused(self) -> list[Path]:
        used = {str(Path(path).resolve()).casefold() for path in self._used}
        folder = cassette_dir(self._config)
        found = sorted([*folder.rglob("*.json"), *folder.rglob("*.json.gz")])
        unclaimed = [path for path in found if str(path.resolve()).casefold() not in used and _is_our_cassette(path)]
        for file in self._test_files() if unclaimed else ():
            unclaimed = [path for path in unclaimed if not self._may_use(file, path)]
        return unclaimed

    def _test_files(self) -> Iterator[_TestFile]:
        """All that look like one, also those that `testpaths`, `collect_ignore` or a hook keep out of this run."""
        config, root = self._config, self._config.rootpath
        patterns = {*config.getini("python_files"), "test_*.py", "*_test.py", "conftest.py"}
        collected = {root / nodeid.partition("::")[0] for nodeid in self._expected}
        for folder, subfolders, names in os.walk(root):
            subfolders[:] = [name for name in subfolders if not _is_foreign(Path(folder, name))]
            for path in (Path(folder, name) for name in names):
                if any(map(path.match, patterns)) and path.is_file():
                    yield _TestFile(path, path.read_text("utf-8", "replace"), path in collected)

    def _may_use(self, file: _TestFile, cassette: Path) -> bool:
        """A test that ran may hand a file to another process. Of one that did not, we only have the text."""
        if cassette.name in file.text:
            return True
        if file.ran or file.path.name == "conftest.py":
            return False
        name = cassette.name.removesuffix(".gz").removesuffix(".json")
        return name in file.text or cassette.parent == default_folder(self._config, file.path)

    def delete(self, cassettes: list[Path]) -> None:
        from .._cassettes.store import companion

        for path in cassettes:
            for file in (companion(path, ".events.ndjson"), companion(path, ".http.yaml"), path):
                file.unlink(missing_ok=True)


def _is_foreign(folder: Path) -> bool:
    return folder.name.startswith(".") or folder.name == "node_modules" or (folder / "pyvenv.cfg").exists()


def _may_name_files_later(item: pytest.Item) -> bool:
    """It may have a `graphmind_config` of its own, or its module can build a harness by hand."""
    definitions = getattr(getattr(item, "_fixtureinfo", None), "name2fixturedefs", {})
    only_ours = len(definitions.get("graphmind_config", ())) == 1
    module = vars(getattr(item, "module", None) or object)
    return (uses_graphmind(item) and not only_ours) or "GraphMind" in module or "pytest_graphmind" in module


def _is_our_cassette(path: Path) -> bool:
    from .._cassettes import files, format

    try:
        document = json.loads(files.read_text(path))
    except (files.Unreadable, ValueError, RecursionError):
        return False
    return not path.is_symlink() and isinstance(document, dict) and document.get("format") == format.NAME
