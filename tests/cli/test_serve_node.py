"""A run recorded from Python is replayed to the TypeScript SDK."""

import json
import shutil
import subprocess
from pathlib import Path

import pytest

from pytest_graphmind import GraphMind

from ..agents import SCHEMAS, shop_model
from ..conftest import ask, connect
from ..server import Says, error, text
from .conftest import COMMAND

NODE = Path(__file__).with_name("node")

pytestmark = pytest.mark.skipif(
    not (shutil.which("node") and (NODE / "node_modules").is_dir()),
    reason="the TypeScript SDK is not installed; run `npm ci` in tests/cli/node",
)


def record(server, cassette, how):
    """The Python twin of agent.js, against a model that is overloaded at first."""
    server.say(error(529, headers={"retry-after-ms": "50000", "x-should-retry": "true"}))
    server.respond = lambda body: (
        Says([text("Bezahlt, schöne Grüße 🙂")]) if len(body["messages"]) > 3 else shop_model(body)
    )
    request = ask("Refund A1", tools=SCHEMAS)
    with GraphMind(cassette=cassette, mode="record") as gm:
        messages = gm.wrap_client(connect(server, max_retries=0)).messages

        def think():
            if how == "plain":
                return messages.create(**request)
            with messages.stream(**request) as stream:
                return stream.get_final_message()

        with pytest.raises(Exception, match="529"):
            think()
        for result in ("order A1 cost 500", "paid 500"):
            content = think().content
            results = [{"type": "tool_result", "tool_use_id": content[0].id, "content": result}]
            request["messages"] += [{"role": "assistant", "content": content}, {"role": "user", "content": results}]
        think()
    server.connections = 0


def serve_to_node(cassette, *words):
    command = [*COMMAND, "serve", cassette, "--run-tools", "--", "node", NODE / "agent.js", *words]
    done = subprocess.run(command, capture_output=True, encoding="utf-8", timeout=45)
    return done, json.loads(done.stdout)


@pytest.mark.parametrize(("how", "pieces"), [("plain", []), ("stream", ["Bezahlt", ", schön", "e Grüße", " 🙂"])])
def test_a_tool_loop_with_a_retry(server, cassette, how, pieces):
    record(server, cassette, how)
    done, said = serve_to_node(cassette, how, "Refund A1")
    assert said == {"text": "Bezahlt, schöne Grüße 🙂", "pieces": pieces, "attempts": 4}
    assert (done.returncode, done.stderr) == (0, "pytest-graphmind: replayed 4 of 4 calls, 0 missed\n")
    assert server.connections == 0


@pytest.mark.parametrize("how", ["plain", "stream"])
def test_a_miss_is_not_retried_and_fails_the_command(server, cassette, how):
    record(server, cassette, how)
    done, said = serve_to_node(cassette, how, "Refund B2")
    assert (said["error"], said["attempts"], done.returncode) == ("BadRequestError", 1, 1)
    assert "call 1 differs from its recording at messages[0].content" in said["message"]
    assert '"A1" -> "B2"' in done.stderr
