"""What needs a process of its own: whole pytest runs, start-up, and peak memory."""

import os
import re
import resource
import shutil
import subprocess
import sys
from functools import partial
from pathlib import Path

from .players import KEY, stem_of, url_of
from .rounds import compare

_ROOT = Path(__file__).parents[1]
_ENDINGS = {"floor": ".pickle", "graphmind": ".json", "vcrpy": ".vcrpy.yaml", "cassetter": ".cassetter.yaml"}
_HEAD = """
import pytest
from anthropic import Anthropic
from benchmarks.players import PLAYERS, floor_client, ready_bytes
from benchmarks.workloads import TOOLS, loop

@pytest.mark.parametrize("number", range({tests}))
"""
_TESTS = {
    "floor": """def test_agent(number):
    loop(floor_client(ready_bytes(f"cassettes/test_suite/test_agent[{{number}}].pickle"), {url!r}), TOOLS, 3)
""",
    "graphmind": """def test_agent(number, graphmind):
    loop(Anthropic(), graphmind.wrap_tools(TOOLS), 3)
""",
    "peer": """def test_agent(number):
    with PLAYERS[{name!r}](f"cassettes/test_suite/test_agent[{{number}}]", None, record=False):
        loop(Anthropic(), TOOLS, 3)
""",
}
# A child inherits the parent's figure for peak memory, but not this one.
_PEAK = "import atexit; atexit.register(lambda: print(open('/proc/self/status').read()))\n"


def _run(folder, cwd, *arguments, **variables):
    """Returns the CPU seconds and the output of a Python process."""
    private = ("ANTHROPIC_", "GRAPHMIND", "PYTHONDONTWRITEBYTECODE")
    environment = {name: value for name, value in os.environ.items() if not name.startswith(private)}
    environment |= {"ANTHROPIC_API_KEY": KEY, "ANTHROPIC_BASE_URL": url_of(folder), "PYTHONPATH": str(_ROOT)}
    before = resource.getrusage(resource.RUSAGE_CHILDREN)
    done = subprocess.run(
        [sys.executable, *arguments], cwd=cwd, env=environment | variables, capture_output=True, text=True
    )
    if done.returncode:
        raise RuntimeError(done.stdout[-3000:] + done.stderr[-3000:])
    after = resource.getrusage(resource.RUSAGE_CHILDREN)
    return after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime, done.stdout


def _peak_bytes(output):
    return int(re.search(r"VmHWM:\s*(\d+)", output)[1]) * 1024


def _project(folder, name, files):
    project = Path(folder) / name
    project.mkdir(exist_ok=True)
    for file, text in {"pytest.ini": "[pytest]\n", **files}.items():
        (project / file).write_text(text)
    return project


def suite(folder, name, tests):
    """Lays out a suite with a cassette for each test. Returns a function that gives its CPU seconds and peak bytes."""
    source = (_HEAD + _TESTS.get(name, _TESTS["peer"])).format(tests=tests, name=name, url=url_of(folder))
    project = _project(folder, f"suite {name} {tests}", {"test_suite.py": source, "conftest.py": _PEAK})
    cassettes, ending = project / "cassettes/test_suite", _ENDINGS[name.partition(",")[0]]
    cassettes.mkdir(parents=True, exist_ok=True)
    for number in range(tests):
        shutil.copy(f"{stem_of(folder, '3 turns')}{ending}", cassettes / f"test_agent[{number}]{ending}")
    plugins = ["-p", "pytest_graphmind.plugin"] * (name == "graphmind")

    def run():
        seconds, output = _run(folder, project, "-m", "pytest", "-q", *plugins, PYTEST_DISABLE_PLUGIN_AUTOLOAD="1")
        assert f"{tests} passed" in output
        return seconds, _peak_bytes(output)

    return run


def suite_time(folder, names, tests, rounds):
    runs = {name: suite(folder, name, tests) for name in names}
    return compare({name: lambda run=run: run()[0] for name, run in runs.items()}, rounds)


def diff_time(folder, sizes, rounds):
    """Every cassette has a new prompt, and every tenth a new argument too."""
    recorded = Path(f"{stem_of(folder, '3 turns')}.json").read_text()

    def run(size):
        seconds, output = _run(folder, folder, "-m", "pytest_graphmind", "diff", *sides[size], "--fail-on", "never")
        assert f"{size - size // 10} reworded" in output and f"{size // 10} changed" in output
        return seconds

    sides = {size: (f"old {size}", f"new {size}") for size in sizes}
    for size, (old, new) in sides.items():
        edited = recorded.replace('"system": "', '"system": "Be terse. ')
        texts = (edited if at % 10 else edited.replace('"page": 1', f'"page": {at + 2}') for at in range(size))
        _project(folder, old, {f"{at}.json": recorded for at in range(size)})
        _project(folder, new, {f"{at}.json": text for at, text in enumerate(texts)})
    return compare({size: partial(run, size) for size in sizes}, rounds)


def start_up(folder, rounds):
    project = _project(folder, "empty", {"test_empty.py": "def test_nothing(): pass\n"})

    def run(*arguments):
        return _run(folder, project, "-m", "pytest", "-q", "-p", "no:cassetter", *arguments)[0]

    run()
    return compare({"switched off": partial(run, "-p", "no:graphmind"), "graphmind": run}, rounds)


def peak_memory(folder, workload, names):
    def run(name):
        source = f"""{_PEAK}
from benchmarks.players import PLAYERS, client_for
from benchmarks.workloads import WORKLOADS
client = client_for({name!r}, {folder!r}, {workload!r})
with PLAYERS[{name!r}]({str(stem_of(folder, workload))!r}, client, record=False) as played:
    WORKLOADS[{workload!r}](*played)
"""
        return _peak_bytes(_run(folder, folder, "-c", source)[1])

    return compare({name: partial(run, name) for name in names}, 1)
