"""The real key stays with the test, and only the child can have it used."""

import os
import subprocess
import sys

import pytest

from pytest_graphmind import GraphMind, GraphMindError, GraphMindWarning

from ..conftest import KEY, OPENAI_KEY
from ..server import error
from .conftest import send


def test_no_variable_of_a_child_holds_a_real_key(upstream, monkeypatch):
    monkeypatch.setenv("ANTHROPIC_AUTH_TOKEN", "real-token-0123456789")
    monkeypatch.setenv("OPENAI_ADMIN_KEY", "real-admin-0123456789")
    monkeypatch.setenv("SETTINGS", f'{{"key": "{KEY}"}}')
    monkeypatch.setenv("ANTHROPIC_API_BASE", upstream.url)
    with GraphMind(mode="replay") as gm, gm.serve() as served, gm.serve() as other:
        command = [sys.executable, "-c", "import os; print(os.environ)"]
        seen = subprocess.check_output(command, env=os.environ | served.env, text=True)
        assert served.env["ANTHROPIC_API_KEY"] != other.env["ANTHROPIC_API_KEY"]
    assert f"'OPENAI_BASE_URL': '{served.url}/v1'" in seen
    assert [real for real in (KEY, OPENAI_KEY, "real-token", "real-admin", upstream.url) if real in seen] == []


def test_a_key_that_the_api_quotes_is_hidden_from_the_child(upstream, cassette):
    upstream.say(error(403, message=f"{KEY} may not", headers={"x-seen": KEY}))
    with GraphMind(cassette=cassette, mode="record") as gm, gm.serve() as served:
        status, text = send(served)
    assert (status, "may not" in text, KEY in text) == (403, True, False)


@pytest.mark.parametrize("key", ["", "sk-ant-of-its-own-0123456789"])
def test_nothing_is_forwarded_without_the_dummy_key(upstream, cassette, key):
    with (
        GraphMind(cassette=cassette, mode="record") as gm,
        gm.serve() as served,
        pytest.warns(GraphMindWarning, match="dummy key"),
    ):
        assert send(served, **{"x-api-key": key})[0] == 401
    assert (upstream.connections, gm.requests) == (0, [])


def test_a_recording_with_no_key_fails_and_sends_nothing(upstream, cassette, monkeypatch):
    monkeypatch.delenv("ANTHROPIC_API_KEY")
    with (
        pytest.raises(GraphMindError, match="ANTHROPIC_API_KEY"),
        GraphMind(cassette=cassette, mode="record") as gm,
        gm.serve() as served,
    ):
        send(served)
    assert (upstream.connections, cassette.exists()) == (0, False)


def test_a_gateway_keeps_its_path_and_its_token_although_the_test_takes_on_the_variables(
    upstream, cassette, monkeypatch
):
    monkeypatch.delenv("ANTHROPIC_API_KEY")
    monkeypatch.setenv("ANTHROPIC_AUTH_TOKEN", "real-token-0123456789")
    monkeypatch.setenv("ANTHROPIC_BASE_URL", f"{upstream.url}/gateway/")
    with GraphMind(cassette=cassette, mode="record") as gm, gm.serve() as served:
        for name, value in served.env.items():
            monkeypatch.setenv(name, value)
        assert send(served)[0] == 200
    [sent] = upstream.requests
    assert (sent.path, sent.headers["authorization"]) == ("/gateway/v1/messages", "Bearer real-token-0123456789")
    assert "graphmind-dummy" not in str(sent.headers)


def test_a_path_that_both_vendors_have_goes_to_the_one_whose_key_it_carries(upstream, cassette):
    with GraphMind(cassette=cassette, mode="record") as gm, gm.serve() as served:
        bearer = {"x-api-key": "", "authorization": f"Bearer {served.env['OPENAI_API_KEY']}"}
        assert send(served, b"", "/v1/models", "GET", **bearer)[0] == send(served, b"", "/v1/models", "GET")[0] == 200
    keys = [(sent.path, sent.headers.get("authorization"), sent.headers.get("x-api-key")) for sent in upstream.requests]
    assert keys == [("/v1/models", f"Bearer {OPENAI_KEY}", None), ("/v1/models", None, KEY)]
