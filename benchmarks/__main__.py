"""Records every workload from a loopback server, stops the server, and prints the figures as Markdown."""

import argparse
import json
import os
import platform
import statistics
import tempfile
import warnings
from importlib.metadata import version
from pathlib import Path

from pytest_graphmind import GraphMindWarning
from tests.model_server import ModelServer

from . import in_process, matching, processes
from .players import PLAYERS, RECORDERS, sdk_client, stem_of
from .workloads import WORKLOADS, model

PARTS = (
    "loops",
    "openai",
    "stream",
    "suite",
    "start-up",
    "size",
    "memory",
    "gate",
    "growth",
    "matching",
    "diff",
    "explore",
)
US = ("floor", "graphmind")


def record(folder, workloads, names):
    with ModelServer() as server, warnings.catch_warnings(action="ignore", category=GraphMindWarning):
        server.respond = lambda body: server.requests.clear() or model(body)
        Path(folder, "url").write_text(json.dumps(server.url))
        for workload in workloads:
            for name in set(US if "ready-made" in workload else names) & set(RECORDERS):
                client = sdk_client(workload, server.url)
                with RECORDERS[name](stem_of(folder, workload), client, record=True) as played:
                    WORKLOADS[workload](*played)


def row(*cells):
    print("| " + " | ".join(cells) + " |", flush=True)


def against_the_floor(folder, parts, names):
    def show(title, result, unit, scale):
        floor, ratios = result
        row(title, f"{floor * scale:.3g} {unit}", *(f"{ratios[name]:.2f}" for name in names[1:]))

    row("Against the floor", *names)
    row(*["---"] * (len(names) + 1))
    if "loops" in parts:
        show("10-turn loop", in_process.replay_time(folder, "10 turns", names, 61), "ms", 1e3)
        show("100-turn loop", in_process.replay_time(folder, "100 turns", names, 21, slow=["vcrpy, body"]), "s", 1)
    if "openai" in parts:
        for api in ("chat", "responses"):
            result = in_process.replay_time(folder, f"10 OpenAI {api} turns", names, 61)
            show(f"10-turn loop, OpenAI's {api}", result, "ms", 1e3)
    if "stream" in parts:
        show("5,000-delta stream", in_process.replay_time(folder, "stream", names, 41), "ms", 1e3)
    if "suite" in parts:
        show("200-test suite", processes.suite_time(folder, names, 200, 7), "s", 1)
    if "memory" in parts:
        names = [name for name in names if name != "vcrpy, body"]
        floor, ratios = processes.peak_memory(folder, "100 turns", names)
        print(
            f"\nPeak memory at 100 turns: floor {floor / 1e6:.0f} MB;", *(f"{n} {ratios[n]:.2f}x;" for n in names[1:])
        )


def other_figures(folder, parts, names):
    if "start-up" in parts:
        seconds, ratios = processes.start_up(folder, 31)
        print(f"Start-up: {ratios['graphmind']:.3f}x of {seconds:.2f} s with the plugin switched off")
    if "size" in parts:
        small, large = (in_process.file_size(folder, f"{turns} turns", ".json") for turns in (10, 100))
        print(f"Cassette at 100 turns: {large / 1e3:.0f} KB, {large / small:.1f}x the 10-turn size")
        if "vcrpy" in names:
            theirs = in_process.file_size(folder, "100 turns", ".vcrpy.yaml")
            print(f"vcrpy's at 100 turns: {theirs / 1e6:.2f} MB, {theirs / large:.0f}x ours")
    if "gate" in parts:
        seconds, ratios = in_process.gated_call(41)
        print(f"Gated tool call, detached: {ratios['graphmind']:.2f}x of graphmind-ai's {seconds * 1e6:.0f} us")
    if "growth" in parts:
        small, large = (in_process.own_share(folder, f"{turns} ready-made turns", 5) for turns in (100, 1000))
        grown = [f"{after / before:.0f}x" for before, after in zip(small, large, strict=True)]
        print("From 100 to 1,000 turns: bytes sent {}, our time {}, our memory {}".format(*grown))
        for tests in (200, 2000):
            floor, ours = (processes.suite(folder, name, tests) for name in US)
            extra = [[mine - bare for mine, bare in zip(ours(), floor(), strict=True)] for _ in range(3)]
            seconds, size = map(statistics.median, zip(*extra, strict=True))
            print(f"{tests} tests: we add {seconds / tests * 1e3:.1f} ms a test, and {size / 1e6:.1f} MB in all")
    if "matching" in parts:
        row("Ten times the size", "Size", "Bytes sent", "Our time", "Our memory")
        row(*["---"] * 5)
        with warnings.catch_warnings(action="ignore", category=GraphMindWarning):
            for cells in matching.growth(folder, 5):
                row(*cells)
    if "diff" in parts:
        seconds, ratios = processes.diff_time(folder, (200, 2000), 3)
        print(f"diff of 2,000 cassettes: {ratios[2000]:.1f}x of {seconds:.1f} s for 200")
    if "explore" in parts:
        from . import explore

        print("Explorer:", explore.measure())


def main():
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("--only", nargs="+", choices=PARTS, default=PARTS)
    parser.add_argument(
        "--no-peers", action="store_true", help="leave out vcrpy and cassetter, which take most of the time"
    )
    arguments = parser.parse_args()
    for name in [name for name in os.environ if name.startswith(("ANTHROPIC_", "OPENAI_", "GRAPHMIND"))]:
        del os.environ[name]
    names = list(US if arguments.no_peers else PLAYERS)
    packages = (
        "anthropic",
        "openai",
        "pytest",
        "graphmind-ai",
        *(() if arguments.no_peers else ("vcrpy", "cassetter")),
    )
    print(f"Python {platform.python_version()}, {platform.machine()}, {os.cpu_count()} cores;", end=" ")
    print(", ".join(f"{name} {version(name)}" for name in packages), end="\n\n")
    with tempfile.TemporaryDirectory() as folder:
        record(folder, [name for name in WORKLOADS if "ready-made" not in name or "growth" in arguments.only], names)
        against_the_floor(folder, arguments.only, names)
        other_figures(folder, arguments.only, names)


main()
