"""The engine takes plain requests. It needs no SDK and no httpx."""

import subprocess
import sys

PROGRAM = """
import http.client, json, sys
from urllib.parse import urlsplit

sys.modules.update(dict.fromkeys(["anthropic", "httpx", "httpx2"]))  # Importing one of these now raises.

from pytest_graphmind import ReplayError, http_error, reply
from pytest_graphmind._base.io import SYNC, run_sync
from pytest_graphmind._engine.calls.model import answer
from pytest_graphmind._engine.calls.upstream import Outgoing, Upstream
from pytest_graphmind._engine.gates.pause import Target
from pytest_graphmind._engine.gates.scripts import DecisionChain, Decisions, PlannedFault
from pytest_graphmind._engine.session import Session
from pytest_graphmind._options import Options

url, cassette = sys.argv[1:]


class Live(Upstream):
    def __init__(self, outgoing):
        self.outgoing = outgoing

    async def send(self):
        connection = http.client.HTTPConnection(urlsplit(url).netloc)
        connection.request("POST", "/v1/messages", self.outgoing.content, self.outgoing.headers)
        self.response = connection.getresponse()
        self.status, self.headers = self.response.status, self.response.getheaders()
        return self

    async def read(self):
        return self.response.read1() or None

    async def close(self):
        self.response.close()

    def interrupt(self):
        pass


def ask(session, words, **more):
    body = {"model": "claude-synthetic", "max_tokens": 9, "messages": [{"role": "user", "content": words}], **more}
    outgoing = Outgoing("POST", url + "/v1/messages", {"content-type": "application/json"}, json.dumps(body).encode())
    delivery = run_sync(answer(session, outgoing, Live(outgoing), SYNC))
    if delivery.stream is None:
        return delivery.status, json.loads(delivery.content).get("content")
    return b"".join(data for events in iter(lambda: run_sync(delivery.stream.pull()), None) for data in events)


for mode in ("record", "replay"):
    session = Session(Options.parse({"cassette": cassette, "mode": mode}))
    session.enter()
    assert ask(session, "Hi") == (200, [{"type": "text", "text": "You said: Hi"}])
    assert ask(session, "Go", stream=True).count(b"text_delta") == 2
    session.leave(None)
    print(mode, [request.source for request in session.journal.requests])

session = Session(Options.parse({"base": cassette}))
session.arrange(PlannedFault(session.policy, Target("llm:step", "before", None, None), http_error(529), 2, False))
assert ask(session, "Hi") == (529, None)
session.arrange(chain := DecisionChain(session.gates.machine, Target("llm:step", "error", None, None)))
Decisions(chain).inject(reply("Injected."))
assert ask(session, "Hi") == (200, [{"type": "text", "text": "Injected."}])
try:
    ask(session, "Bye", max_tokens=10)
except ReplayError as miss:
    print(miss.reason)
"""


def test_it_records_replays_fails_and_injects(server, cassette):
    done = subprocess.run([sys.executable, "-c", PROGRAM, server.url, cassette], capture_output=True, text=True)
    assert done.stderr == ""
    assert done.stdout.splitlines() == ["record ['live', 'live']", "replay ['recorded', 'recorded']", "changed"]
    assert len(server.requests) == 2
