"""How the plugin's cost grows where a request is not simply the next recorded one."""

import json
import random
import uuid
from functools import partial
from pathlib import Path

import anthropic
import httpx2

from pytest_graphmind import GraphMind
from tests.server import MessagesServer, last_text, use

from .in_process import share_of
from .players import KEY, floor_client
from .workloads import MODEL, prose

VOLATILE = {"volatile": ["uuid", "date", "timestamp", "duration", "tmp_path"]}
SCRUB = {"scrub": {r"[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}": "<id>", r"\d\.\d{3}s": "<time>"}}
_PAGE = prose(1024, "page")


class Run:
    """Sends ready-made bodies, since the SDK's encoding would drown our share. `seed` chooses its fresh values."""

    def __init__(self, client, serve, seed):
        self.client, self.serve, self.random, self.sent = client, serve, random.Random(seed), 0

    def fresh(self):
        return f"{uuid.UUID(int=self.random.getrandbits(128), version=4)} after {self.random.random():.3f}s"

    def send(self, history, words):
        """`history` holds the messages as JSON."""
        history.append(json.dumps({"role": "user", "content": words}))
        body = f'{{"model": "{MODEL}", "max_tokens": 99, "messages": [{", ".join(history)}]}}'.encode()
        self.sent += len(body)
        options = {"headers": {"content-type": "application/json"}}
        content = self.client.post("/v1/messages", cast_to=object, content=body, options=options)["content"]
        history.append(json.dumps({"role": "assistant", "content": content}))
        return content[0]

    def shuffled(self, items):
        return self.random.sample(items, len(items))


def questions(run, size):
    for number in run.shuffled(range(size)):
        run.send([], f"Question {number}: {_PAGE}")


def lookalikes(run, size):
    """Conversations that differ in their fresh values alone, and go on in any order."""
    histories = [[] for _ in range(size)]
    for history in histories:
        run.send(history, f"{run.fresh()} {_PAGE}")
    for history in run.shuffled(histories):
        run.send(history, "Go on.")


def numbered(run, size):
    for number in run.shuffled(range(size)):
        run.send([], f"Question {number}: {run.fresh()} {_PAGE}")


def one_conversation(run, size):
    history = []
    for _ in range(size):
        run.send(history, f"{run.fresh()} {_PAGE}")


def served_calls(run, size):
    save = run.serve(lambda note: f"saved {note}")
    for number in range(size):
        save(**run.send([], f"Save {number} {run.fresh()} {_PAGE}")["input"])


# Each has its agent, its options, and the smaller of its two sizes.
CASES = {
    "Requests in any order": (questions, {}, 100),
    "`volatile`, lookalike conversations in any order": (lookalikes, VOLATILE, 50),
    "`volatile`, one conversation": (one_conversation, VOLATILE, 50),
    "`volatile`, served tools": (served_calls, VOLATILE, 100),
    "`scrub`, requests in any order": (numbered, SCRUB, 100),
    "`scrub`, one conversation": (one_conversation, SCRUB, 50),
    "`scrub`, served tools": (served_calls, SCRUB, 100),
}


def _model(body):
    words = last_text(body)[:70]
    return [use("save", note=words)] if words.startswith("Save") else f"About {words}"


def _share(folder, agent, options, size, rounds):
    stem = Path(folder, f"matching-{agent.__name__}-{''.join(options)}-{size}")

    def ours(client, mode, seed):
        with GraphMind(cassette=f"{stem}.json", mode=mode, **options) as gm:
            agent(Run(gm.wrap_client(client), partial(gm.tool, "save", replay=True), seed), size)

    def bare(client):
        agent(run := Run(client, lambda tool: tool, "now"), size)
        return run.sent

    with MessagesServer(_model) as server:

        def answer(request):
            return httpx2.Response(200, json=server.answer(json.loads(request.content))[1])

        # Thousands of calls are recorded, so they skip the socket.
        http = httpx2.Client(transport=httpx2.MockTransport(answer))
        client = anthropic.Anthropic(api_key=KEY, base_url=server.url, http_client=http)
        ours(client, "record", "then")
        replies = []
        http.event_hooks["response"] = [lambda response: replies.append(("application/json", response.read()))]
        bare(client)
        http.event_hooks["response"] = []
    ready = floor_client(replies, server.url)
    return share_of(partial(ours, client, "replay", "now"), partial(bare, ready), rounds)


def growth(folder, rounds):
    """For each case: its sizes, and the factors by which the bytes sent, our time and our memory grow."""
    for title, (agent, options, size) in CASES.items():
        small, large = (_share(folder, agent, options, each, rounds) for each in (size, 10 * size))
        factors = (f"{after / before:.1f}x" for before, after in zip(small, large, strict=True))
        yield title, f"{size:,} to {10 * size:,}", *factors
