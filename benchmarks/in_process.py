"""What can be measured inside this process: replay time, file size, growth, and the cost of a gate."""

import socket
import statistics
import tracemalloc
import warnings
from functools import partial

from pytest_graphmind import GraphMind

from .players import PLAYERS, client_for, stem_of
from .rounds import compare, cpu_seconds
from .workloads import WORKLOADS


def player(folder, workload, name):
    """A function that opens the cassette and replays it. The client is built beforehand."""
    stem, client = stem_of(folder, workload), client_for(name, folder, workload)

    def play():
        with PLAYERS[name](stem, client, record=False) as (played, tools):
            return WORKLOADS[workload](played, tools)

    return play


def replay_time(folder, workload, names, rounds, slow=()):
    players = {name: player(folder, workload, name) for name in names}
    for name in set(names) - set(slow):
        players[name]()
    return compare({name: partial(cpu_seconds, play) for name, play in players.items()}, rounds, slow)


def file_size(folder, workload, ending):
    stem = stem_of(folder, workload)
    return stem.with_name(stem.name + ending).stat().st_size


def own_share(folder, workload, rounds):
    return share_of(*(player(folder, workload, name) for name in ("graphmind", "floor")), rounds)


def share_of(ours, floor, rounds):
    """The bytes that the SDK sends, and the CPU seconds and peak bytes that we add to the floor."""

    def peak(action):
        tracemalloc.start()
        action()
        _, most = tracemalloc.get_traced_memory()
        tracemalloc.stop()
        return most

    sent = floor()
    ours()
    seconds = statistics.median(cpu_seconds(ours) - cpu_seconds(floor) for _ in range(rounds))
    return sent, seconds, peak(ours) - peak(floor)


def gated_call(rounds, calls=500):
    """A tool that does nothing, in a live harness whose debugger is not there."""
    import graphmind as peer

    def tool(order_id):
        return None

    def batch(gated, scope):
        def call_all():
            with scope("benchmark"):
                for number in range(calls):
                    gated(number)

        return cpu_seconds(call_all) / calls

    with socket.socket() as deaf, warnings.catch_warnings(action="ignore"):
        deaf.bind(("127.0.0.1", 0))
        url = f"ws://127.0.0.1:{deaf.getsockname()[1]}/ingest"
        theirs = peer.GraphMind(url=url, enabled=True, loop_guard=False)
        with GraphMind(url=url, enabled=True) as ours:
            harnesses = {"graphmind-ai": theirs, "graphmind": ours}
            result = compare({name: partial(batch, gm.tool(tool), gm.run) for name, gm in harnesses.items()}, rounds)
        theirs.dispose()
    return result
