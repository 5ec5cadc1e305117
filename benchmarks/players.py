"""The contenders. Each records a workload into a folder once, and replays it from there."""

import contextlib
import functools
import itertools
import json
import pickle
from pathlib import Path

import anthropic
import httpx2

from .workloads import TOOLS

KEY = "dummy"


def sdk_client(workload, url, **options):
    if "OpenAI" not in workload:
        return anthropic.Anthropic(api_key=KEY, base_url=url, **options)
    import openai

    return openai.OpenAI(api_key=KEY, base_url=f"{url}/v1", **options)


def floor_client(replies, url, workload=""):
    """The SDK over ready bytes, with no matching and no TLS context."""
    queue = itertools.cycle(replies)

    def answer(request):
        content_type, content = next(queue)
        return httpx2.Response(200, headers={"content-type": content_type}, content=content)

    return sdk_client(workload, url, http_client=httpx2.Client(transport=httpx2.MockTransport(answer)))


@functools.cache
def ready_bytes(path):
    return pickle.loads(Path(path).read_bytes())


def client_for(name, folder, workload):
    """One for each contender, or the cookie that one replays would slow down the others."""
    if name == "floor":
        return floor_client(ready_bytes(f"{stem_of(folder, workload)}.pickle"), url_of(folder), workload)
    return sdk_client(workload, url_of(folder))


@contextlib.contextmanager
def floor(stem, client, record):
    if not record:
        yield client, TOOLS
        return
    replies = []
    hooks = {"response": [lambda response: replies.append((response.headers["content-type"], response.read()))]}
    yield client.copy(http_client=httpx2.Client(event_hooks=hooks)), TOOLS
    Path(f"{stem}.pickle").write_bytes(pickle.dumps(replies))


@contextlib.contextmanager
def graphmind(stem, client, record):
    from pytest_graphmind import GraphMind

    with GraphMind(cassette=f"{stem}.json", mode="record" if record else "replay") as gm:
        yield gm.wrap_client(client), gm.wrap_tools(TOOLS)


@contextlib.contextmanager
def vcrpy(stem, client, record, body=False):
    import vcr

    match_on = ["method", "scheme", "host", "port", "path", "query", *["body"] * body]
    with vcr.use_cassette(f"{stem}.vcrpy.yaml", record_mode="all" if record else "none", match_on=match_on):
        yield client, TOOLS


@contextlib.contextmanager
def cassetter(stem, client, record, body=False):
    from cassetter import use_cassette

    match_on = ["method", "uri", *["json_body"] * body]
    with use_cassette(f"{stem}.cassetter.yaml", record_mode="all" if record else "none", match_on=match_on):
        yield client, TOOLS


RECORDERS = {"floor": floor, "graphmind": graphmind, "vcrpy": vcrpy, "cassetter": cassetter}
PLAYERS = {
    **RECORDERS,
    "vcrpy, body": functools.partial(vcrpy, body=True),
    "cassetter, body": functools.partial(cassetter, body=True),
}


def stem_of(folder, workload):
    return Path(folder) / workload.replace(" ", "-")


def url_of(folder):
    """The address that everything in this folder was recorded from."""
    return json.loads((Path(folder) / "url").read_text())
