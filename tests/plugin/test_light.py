"""Every pytest run of every user loads the plugin, so it must load nothing heavy."""

import re

HEAVY = (
    "anthropic",
    "httpx",
    "httpx2",
    "pydantic",
    "vcr",
    "hypothesis",
    "websockets",
    "jinja2",
    "syrupy",
    "anyio",
    "yaml",
)


def test_an_unused_plugin_imports_nothing_heavy(pytester, monkeypatch):
    monkeypatch.setenv("PYTEST_DISABLE_PLUGIN_AUTOLOAD", "1")
    pytester.makeconftest(f"""
        import sys
        def pytest_unconfigure():
            print("loaded:", [name for name in {(*HEAVY, "pytest_graphmind")} if name in sys.modules])
    """)
    pytester.makepyfile("def test_nothing(): pass")
    result = pytester.runpytest_subprocess("-p", "pytest_graphmind.plugin")
    result.assert_outcomes(passed=1)
    assert "loaded: ['pytest_graphmind']" in result.outlines


SUITE = """
import pytest, unittest

@pytest.fixture(scope="module")
def wide(): yield
@pytest.fixture(autouse=True)
def first(): yield
@pytest.fixture
def graphmind(): return "a fixture of the project's own"

def test_own_fixture(wide, tmp_path, graphmind): assert "own" in graphmind
@pytest.mark.parametrize("graphmind", [1])
def test_own_parameter(wide, graphmind): pass
def test_fails(): assert [1, 2] == [1, 3]
@pytest.mark.xfail(reason="known")
def test_xfails(): raise ValueError
@pytest.fixture
def broken(): yield; raise KeyError
def test_skips(broken): pytest.skip("no")
class TestOld(unittest.TestCase):
    def test_fails(self): self.assertEqual(1, 2)
"""
WITNESS = """
import json, sys, threading
seen = []
def pytest_runtest_logreport(report):
    seen.append([report.nodeid, report.when, report.outcome, sorted(vars(report))])
def pytest_sessionfinish(session):
    seen.extend([item.nodeid, item.fixturenames, [mark.name for mark in item.iter_markers()]] for item in session.items)
def pytest_unconfigure():
    roots = {name.partition(".")[0] for name in sys.modules} - set(sys.stdlib_module_names) - {"pytest_graphmind"}
    print(json.dumps([seen, sorted(roots), threading.active_count()], indent=0))
"""


def test_a_run_that_does_not_use_the_plugin_is_the_same_without_it(pytester, monkeypatch):
    monkeypatch.setenv("PYTEST_DISABLE_PLUGIN_AUTOLOAD", "1")
    pytester.makeconftest(WITNESS)
    pytester.makepyfile(test_it=SUITE)

    def observe(*plugin):
        result = pytester.runpytest_subprocess("-q", "-ra", "--setup-show", "-p", "no:cacheprovider", *plugin)
        files = sorted(path.name for path in pytester.path.iterdir() if not path.name.startswith("runpytest"))
        return result.ret, re.sub(r" in \d.*s\b.*|0x\w+", "", result.stdout.str()), result.errlines, files

    without = observe()
    assert "2 failed, 2 passed, 1 skipped, 1 xfailed, 1 error" in without[1]
    assert observe("-p", "pytest_graphmind.plugin") == without
