"""A real child process, with the real SDKs, behind `gm.serve()`."""

import contextlib
import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

from pytest_graphmind import GraphMind, ReplayError, cut_stream, http_error, reply

from ..agents import sources
from ..conftest import KEY, OPENAI_KEY
from ..server import use

pytest.importorskip("openai")
WAYS = [f"{dialect} {how}" for dialect in ("messages", "chat", "responses") for how in ("plain", "stream")]


@contextlib.contextmanager
def child_of(gm):
    """Gives a function that has the child run one loop. Starting it costs seconds, so one child runs many."""
    command = [sys.executable, Path(__file__).with_name("child.py")]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with gm.serve() as served, subprocess.Popen(command, env=os.environ | served.env, **pipes) as process:

        def run(way, words="Price of A1?"):
            print(way, words, file=process.stdin, flush=True)
            return json.loads(process.stdout.readline())

        try:
            yield run
        finally:
            process.kill()


def test_a_child_is_recorded_replayed_held_and_faulted(upstream, cassette, monkeypatch):
    upstream.respond = lambda body: [use("look_up", order="A1")] if len(body["messages"]) == 1 else "It is 500 €."
    with GraphMind(cassette=cassette, mode="record") as recorded, child_of(recorded) as run:
        assert [run(way) for way in WAYS] == ["It is 500 €."] * 6
    keys = [sent.headers.get("x-api-key") or sent.headers["authorization"] for sent in upstream.requests]
    assert keys == [KEY] * 4 + [f"Bearer {OPENAI_KEY}"] * 8
    paths = [sent.path for sent in upstream.requests[::4]]
    assert paths == ["/v1/messages", "/v1/chat/completions", "/v1/responses"]
    assert "dummy" not in "".join(path.read_text(encoding="utf-8") for path in cassette.parent.iterdir())

    upstream.connections = 0
    monkeypatch.delenv("ANTHROPIC_API_KEY")
    monkeypatch.delenv("OPENAI_API_KEY")
    with GraphMind(cassette=cassette, mode="replay") as gm, child_of(gm) as run:
        assert [run(way) for way in WAYS] == ["It is 500 €."] * 6
        assert (sources(gm), dict(gm.usage)) == (["recorded"] * 12, dict(recorded.usage))
        assert gm.graph == recorded.graph
        for way in WAYS:
            with gm.raises(ReplayError):
                assert run(way, "Price of B2?").startswith("BadRequestError: ")

    with GraphMind(base=cassette, mode="replay") as gm, child_of(gm) as run:
        for number, way in enumerate(WAYS):
            gm.fail("llm:step", http_error(503, retry_after=60), call=number * 4 + 1)
            hold = gm.hold("llm:step", call=number * 4 + 3, timeout=60)
            job = gm.start(run, way)
            with hold as pause:
                assert sources(gm)[-2:] == ["fault", "recorded"] and not job.done()
                pause.inject(reply("It is free."))
            assert job.result() == "It is free."
            gm.fail("llm:step", http_error(400) if "plain" in way else cut_stream(2), call=number * 4 + 4)
            if "stream" in way:
                gm.answer("Never read to its end.", anywhere=True)
            assert "Error: " in run(way, "Other words" if "stream" in way else "Price of A1?")
    assert upstream.connections == 0
