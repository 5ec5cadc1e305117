"""What an explored run of the example agent costs, against a plain replay: `python -m benchmarks.explore`."""

import statistics
import time
from pathlib import Path

from pytest_graphmind import GraphMind
from tests.conftest import connect
from tests.example import support
from tests.server import MessagesServer

CASSETTES = Path(__file__).parents[1] / "cassettes"
WORKLOADS = {
    "plain": (CASSETTES / "refund.json", None),
    "streamed": (CASSETTES / "tests/example/test_support/test_streamed_reply.json", len),
}


def _compare(client, cassette, on_text, rounds):
    def scenario(gm):
        tools = gm.wrap_tools(support.TOOLS, replay=["issue_refund"])
        support.handle(gm.wrap_client(client), tools, support.TICKET, on_text)
        gm.assert_at_most_once("tool:issue_refund")

    def replay():
        for _ in range(20):
            with GraphMind(base=cassette) as gm:
                scenario(gm)
        return 20

    def explore():
        with GraphMind(base=cassette) as gm:
            return gm.explore(scenario, accept="*").runs

    def per_run(work):
        # CPU time of all threads, because other work on the machine would show in the clock's.
        start, clock = time.process_time(), time.perf_counter()
        runs = work()
        return (time.process_time() - start) / runs, (time.perf_counter() - clock) / runs

    runs, _ = explore(), replay()  # The SDK builds its models on first use.
    pairs = [(per_run(replay), per_run(explore)) for _ in range(rounds)]
    return {
        "runs": runs,
        "seconds": round(statistics.median(explored[1] for _, explored in pairs) * runs, 2),
        "replay_ms": round(statistics.median(plain[0] for plain, _ in pairs) * 1e3, 2),
        "explored_ms": round(statistics.median(explored[0] for _, explored in pairs) * 1e3, 2),
        "ratio": round(statistics.median(explored[0] / plain[0] for plain, explored in pairs), 2),
        "clock_ratio": round(statistics.median(explored[1] / plain[1] for plain, explored in pairs), 2),
    }


def measure(rounds: int = 7) -> dict:
    """Medians over interleaved rounds. The client points at a running server, which counts what reaches it."""
    with MessagesServer() as server:
        client = connect(server)
        figures = {name: _compare(client, *workload, rounds) for name, workload in WORKLOADS.items()}
        return {**figures, "requests_sent": len(server.requests), "connections": server.connections}


if __name__ == "__main__":
    for name, figure in measure().items():
        print(f"{name}: {figure}")
