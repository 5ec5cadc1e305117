"""Records tests/example from a loopback server with synthetic replies: `python -m tests.record_example`."""

import os
import subprocess
import sys

from .server import MessagesServer, text, use


def support_model(body):
    last = body["messages"][-1]["content"]
    if len(body["messages"]) == 1:
        return [
            text("I am sorry about that. Let me check the order and our policy."),
            use("find_order", order_id="4471"),
            use("refund_policy", reason="broken"),
        ]
    if any(block.get("is_error") for block in last):
        return "I could not refund you, because the card was declined. Could you give us another one?"
    if len(body["messages"]) == 3:
        return [use("issue_refund", order_id="4471", cents=1999)]
    return "Your refund of $19.99 for the teapot is on its way."


def record(folder="."):
    private = ("ANTHROPIC_", "GRAPHMIND")
    environment = {name: value for name, value in os.environ.items() if not name.startswith(private)}
    with MessagesServer(support_model) as server:
        environment |= {"ANTHROPIC_BASE_URL": server.url, "ANTHROPIC_API_KEY": "dummy"}
        command = [sys.executable, "-m", "pytest", "tests/example", "--graphmind-rerecord", "--snapshot-update"]
        return subprocess.run(command, cwd=folder, env=environment, check=False).returncode, server.requests


if __name__ == "__main__":
    sys.exit(record()[0])
