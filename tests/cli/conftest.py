import sys
from dataclasses import dataclass

import pytest

from pytest_graphmind import GraphMind
from pytest_graphmind._cli.main import main

from ..conftest import connect

COMMAND = [sys.executable, "-m", "pytest_graphmind"]
# Sets a terminal's title and colour, rubs out, rings, starts a C1 sequence and reverses the writing direction.
CONTROLS = "\x1b]0;owned\x07\x1b[31m\r\x08\x9b\u202e"


@dataclass
class Ran:
    status: int
    out: str
    err: str


@pytest.fixture
def cli(capsys, tmp_path, monkeypatch):
    """Runs the command in this process, from `tmp_path`."""
    monkeypatch.chdir(tmp_path)

    def run(*words):
        capsys.readouterr()
        try:
            status = main([str(word) for word in words])
        except SystemExit as exit:
            status = exit.code
        return Ran(status, *capsys.readouterr())

    return run


@pytest.fixture
def record(server, tmp_path):
    """`record(name, *requests)` records those requests, each read to its end."""

    def run(name, *requests):
        with GraphMind(cassette=tmp_path / name, mode="rerecord", rules="off") as gm:
            client = gm.wrap_client(connect(server))
            for request in requests:
                reply = client.messages.create(**request)
                if request.get("stream"):
                    list(reply)
        return tmp_path / name

    return run


def is_inert(output):
    return output.replace("\n", "").isprintable()
