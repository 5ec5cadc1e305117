"""Each test runs the command that a miss advises, from the same folder."""

import os
import sys

import pytest

from pytest_graphmind._pytest import advice, names

from .conftest import HEAD, RECORD, advised, cassettes

ONE = HEAD + "def test_it(graphmind): ask()"
NESTED = {"shop/pyproject.toml": "[tool.pytest.ini_options]\ngraphmind_cassette_dir = 'tapes'"}
INI = {"pytest.ini": "[pytest]"}


@pytest.mark.parametrize(
    ("files", "folder", "arguments"),
    [
        (INI | NESTED, ".", []),
        (NESTED, ".", []),
        ({"shop/setup.py": ""}, ".", []),
        (INI, "shop/tests", []),
        ({"ci/other.ini": "[pytest]"}, ".", ["-c", "ci/other.ini", "shop"]),
        (INI, ".", ["--rootdir=shop"]),
        (INI, ".", ["-o", "graphmind_cassette_dir=my tapes"]),
        (INI, ".", ["--count=2"]),
        ({"pytest.ini": "[pytest]\naddopts = -m slow"}, ".", ["-m", "not slow"]),
    ],
    ids=["monorepo", "no root ini", "setup.py", "subfolder", "-c", "--rootdir", "-o", "--count", "-m"],
)
def test_the_command_records_the_file_that_was_missed(files, folder, arguments, run, project, monkeypatch):
    (project.path / "tox.ini").unlink()
    project.syspathinsert()
    for name, text in {**files, "shop/tests/test_shop.py": ONE}.items():
        (project.path / name).parent.mkdir(parents=True, exist_ok=True)
        (project.path / name).write_text(text)
    monkeypatch.chdir(project.path / folder)
    count = 2 if "--count=2" in arguments else 1
    run(*advised(run(*arguments, failed=count)), "-p", "no:cacheprovider", passed=1)
    run(*arguments, passed=count)


@pytest.mark.parametrize("name", ["{mode}", 'it\'s $HOME; `x` "y"', "a::b[c]", "é\n\\"])
def test_any_id_survives_the_shell(name, run, project):
    source = (
        f"class TestIt:\n  @pytest.mark.parametrize('p', [{name!r}, 'x'])\n  def test_it(self, graphmind, p): ask()"
    )
    run(*advised(run(source=source, failed=2)), passed=1)
    run(passed=1, failed=1).stdout.fnmatch_lines(["FAILED *test_it?x? *"])


def test_a_doctest_is_advised_with_its_flag(run, project):
    project.makeini("[pytest]\nusefixtures = graphmind")
    project.makeconftest("def pytest_itemcollected(item): item.add_marker('graphmind')")
    project.makepyfile(shop='""">>> import agent; _ = agent.ask()"""')
    run(*advised(run("--doctest-modules", failed=1)), passed=1)
    assert cassettes(project) == ["cassettes/shop/shop.json"]


@pytest.mark.parametrize(
    ("source", "place"),
    [
        ("@pytest.mark.graphmind(mode='replay')", "the test's marker"),
        ("@pytest.fixture\ndef graphmind_config(): return {'mode': 'replay'}", "graphmind_config"),
    ],
)
def test_a_mode_that_beats_the_flag_is_named(source, place, run):
    for flags in ([], [RECORD]):
        result = run(*flags, source=f"{source}\ndef test_it(graphmind): ask()", failed=1)
        result.stdout.fnmatch_lines([f'*remove mode="replay" from {place}: *beats the flag.'])


def test_windows_gets_its_own_quotes(monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(sys, "platform", "win32")
        quoted = [advice.quote(word) for word in ("a/b.py::test_c", "a.py::test[x&y]", 'a "b"', "a b\\")]
    assert quoted == ["a/b.py::test_c", '"a.py::test[x&y]"', r'"a \"b\""', r'"a b\\"']


def test_a_path_on_another_drive_is_given_whole(monkeypatch, tmp_path):
    def refuse(path, start):
        raise ValueError("path is on mount 'D:', start on mount 'C:'")

    with monkeypatch.context() as patch:
        patch.setattr(os.path, "relpath", refuse)
        shown = names.relative(tmp_path / "test_a.py", tmp_path)
    assert shown == (tmp_path / "test_a.py").as_posix()
