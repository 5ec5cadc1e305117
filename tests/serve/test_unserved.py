"""A child that a replay starts without `gm.serve()`."""

import asyncio
import json
import os
import subprocess
import sys

import pytest

from pytest_graphmind import GraphMind, ReplayError

from ..conftest import KEY, OPENAI_KEY

# It sends nothing unless it has been pointed at loopback.
CALLS = """
import anthropic, openai
question = {"model": "synthetic", "max_tokens": 5, "messages": [{"role": "user", "content": "Open?"}]}
first, second = anthropic.Anthropic(), openai.OpenAI()
assert first.base_url.host == second.base_url.host == "127.0.0.1"
for create in first.messages.create, second.chat.completions.create:
    try:
        create(**question)
    except Exception as error:
        print(error)
"""
SHOWS = [sys.executable, "-c", "import json, os; print(json.dumps(dict(os.environ)))"]


def addresses(shown):
    return {name: value for name, value in json.loads(shown).items() if name.endswith(("_BASE_URL", "_API_BASE"))}


@pytest.fixture(autouse=True)
def _usual_addresses(monkeypatch):
    for name in ("ANTHROPIC_BASE_URL", "OPENAI_BASE_URL"):
        monkeypatch.delenv(name, raising=False)


def test_its_model_calls_are_not_sent_and_fail_the_test():
    pytest.importorskip("openai")
    keys = {"ANTHROPIC_API_KEY": KEY, "OPENAI_API_KEY": OPENAI_KEY}
    with pytest.raises(ReplayError, match=r"to api\.anthropic\.com was refused") as refusal, GraphMind(mode="replay"):
        said = subprocess.check_output([sys.executable, "-c", CALLS], env=os.environ | keys, text=True)
    assert "started at test_unserved.py:" in str(refusal.value)
    assert "api.openai.com was refused" in said
    assert KEY not in str(refusal.value) + said


def test_every_way_to_name_an_environment_is_covered_and_a_quiet_child_passes():
    async def shown():
        child = await asyncio.create_subprocess_exec(*SHOWS, stdout=subprocess.PIPE)
        return (await child.communicate())[0]

    with GraphMind(mode="replay"):
        given = {b"OPENAI_API_BASE": b"https://gateway.invalid/v1", b"OTHER": b"kept"}
        shows = [subprocess.check_output(SHOWS), asyncio.run(shown()), subprocess.check_output(SHOWS, env=given)]
        assert "OPENAI_BASE_URL" not in os.environ
    assert [len(addresses(each)) for each in shows] == [2, 2, 3]
    assert all(url.startswith("http://127.0.0.1:") for each in shows for url in addresses(each).values())
    assert json.loads(shows[2])["OTHER"] == "kept"


def test_loopback_an_allowed_host_and_a_recording_are_left_alone(cassette):
    own = {"OPENAI_BASE_URL": "http://localhost:1/v1"}
    with GraphMind(mode="replay", allow_hosts=["api.anthropic.com"]):
        assert addresses(subprocess.check_output(SHOWS, env=os.environ | own)) == own
    with GraphMind(cassette=cassette, mode="record"):
        assert addresses(subprocess.check_output(SHOWS)) == {}
