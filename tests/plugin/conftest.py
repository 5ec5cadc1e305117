import re
import shlex

import pytest

# pytester forgets what a test imports, and a second copy of the engine would patch on top of the first.
import pytest_graphmind._harness  # noqa: F401

AGENT = """
import anthropic

def ask(words="Hello", system="You are a friendly agent.", client=None):
    request = dict(model="claude-synthetic", max_tokens=9, system=system, messages=[dict(role="user", content=words)])
    try:
        return (client or anthropic.Anthropic()).messages.create(**request).content[0].text
    except Exception:
        return "Sorry!"
"""
HEAD = """import anthropic, os, pytest, threading, time, unittest
from agent import ask
CHANGED = "CHANGED" in os.environ
WORD = "new" if CHANGED else "old"
"""
RECORD = "--graphmind-record"

needs_subtests = pytest.mark.skipif(pytest.version_tuple < (9,), reason="this pytest has no subtests")


@pytest.fixture
def project(project, monkeypatch):
    """Loads only the plugins that these tests are about, which makes each inner run much quicker."""
    monkeypatch.setenv("PYTEST_DISABLE_PLUGIN_AUTOLOAD", "1")
    plugins = ("pytest_graphmind.plugin", "pytest_repeat", "pytest_timeout")
    monkeypatch.setenv("PYTEST_PLUGINS", ",".join(plugins))
    # That plugin collects the garbage of the whole process several times, at the end of each run.
    monkeypatch.setenv("PYTEST_ADDOPTS", "-p no:unraisableexception")
    return project


XDIST = ("-p", "xdist.plugin", "-n", "2")


@pytest.fixture
def run(project, server, monkeypatch):
    """Writes test_it.py if given a source, and runs pytest. `changed` turns WORD from "old" into "new"."""
    project.makepyfile(agent=AGENT)

    def run(*arguments, source=None, changed=False, **outcomes):
        if source:
            project.makepyfile(test_it=HEAD + source)
        before = len(server.requests)
        with monkeypatch.context() as patch:
            if changed:
                patch.setenv("CHANGED", "1")
            result = project.runpytest_inprocess(*arguments, no_reraise_ctrlc=True)
        result.assert_outcomes(**outcomes)
        result.paid = len(server.requests) - before
        return result

    return run


def cassettes(project):
    return sorted(path.relative_to(project.path).as_posix() for path in project.path.rglob("*.json"))


def stored(project):
    """The text of every cassette."""
    return {name: (project.path / name).read_text() for name in cassettes(project)}


def said(project):
    """What the user says in the cassettes, as the server echoed it."""
    return sorted(re.findall(r"You said: (\w+)", "".join(stored(project).values())))


def advised(result):
    """The arguments of the first command that a failure advises."""
    return shlex.split(re.search(r"(?m)^(?:E)? +pytest (.*--graphmind-(?:re)?record)$", result.stdout.str())[1])
