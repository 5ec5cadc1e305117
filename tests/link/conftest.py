import contextlib
import subprocess
import sys
import textwrap

import pytest

from pytest_graphmind import GraphMind

from .debugger import PATIENCE, Debugger


@pytest.fixture
def debugger():
    with Debugger() as running:
        yield running


@pytest.fixture
def absent():
    """A debugger that is not running yet."""
    with Debugger(listening=False) as waiting:
        yield waiting


@contextlib.contextmanager
def attached(debugger, *breakpoints, **options):
    """A harness that `debugger` has attached to. After the block, the debugger has read all that it sent."""
    debugger.breakpoints += breakpoints
    with GraphMind(url=debugger.url, **options) as gm:
        assert gm.ready(PATIENCE)
        yield gm
    debugger.until(lambda: debugger.hangups >= len(debugger.hellos))


def run_script(source, *arguments):
    command = [sys.executable, "-c", textwrap.dedent(source), *map(str, arguments)]
    done = subprocess.run(command, capture_output=True, text=True, timeout=120)
    assert done.returncode == 0, done.stderr
    return done


def echo(value):
    return value
