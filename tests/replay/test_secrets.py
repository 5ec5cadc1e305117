"""Nothing secret reaches a file, and a request that held a secret still replays."""

import contextlib
import json

import anthropic
import pytest

from pytest_graphmind import GraphMind, ReplayError, providers

from ..agents import loop
from ..conftest import KEY, ask, connect
from ..server import COOKIE, ORGANIZATION, Says, error, text, use

CARD = "4111111111111111"
CARDS = {r"\d{16}": "<card>"}


def written(cassette):
    """Everything on disk, with the pieces of each stream joined again."""
    files = [path.read_text() for path in cassette.parent.iterdir()]
    assert len(files) == 2
    pieces = []

    def collect(item):
        pieces.extend(
            item[name] for name in ("text", "thinking", "partial_json", "v") if isinstance(item.get(name), str)
        )
        pieces.extend(text for row in item.get("events", ()) if isinstance(row, list) for text in row[2:])
        return item

    json.loads(cassette.read_text(), object_hook=collect)
    for line in cassette.with_name("tape.events.ndjson").read_text().splitlines():
        json.loads(line, object_hook=collect)
    return "".join(files + pieces)


def test_no_credential_is_written_wherever_it_turns_up(server, cassette):
    def agent(gm, key, header, query, token):
        client = connect(server, api_key=key, default_headers={"X-Gateway-TOKEN": header}, max_retries=0)
        client = gm.wrap_client(client)
        servers = [{"type": "url", "name": "m", "url": "https://mcp.example/", "authorization_token": token}]
        client.beta.messages.create(**ask(f"My key is {key}", mcp_servers=servers), extra_query={"api_key": query})
        with pytest.raises(anthropic.PermissionDeniedError):
            client.messages.create(**ask())

    secrets = ["gateway-key-0123456789", "header-secret-0123456789", "query-secret-0123456789", "mcp-token-0123456789"]
    server.say(f"Hi {ORGANIZATION}, {COOKIE}", error(403, "permission_error", f"bad key {' '.join(secrets)}"))
    with GraphMind(cassette=cassette, mode="record") as gm:
        agent(gm, *secrets)
    assert secrets[3] in json.dumps(server.requests[0].body)
    assert [secret for secret in (*secrets, COOKIE, ORGANIZATION) if secret in written(cassette)] == []

    with GraphMind(cassette=cassette) as gm:
        agent(gm, *[f"another-{secret[::-1]}" for secret in secrets])
    assert len(server.requests) == 2


def test_a_key_in_a_tools_arguments_result_or_error_is_not_written(server, cassette):
    def pay(key):
        raise ValueError(f"refused {key}")

    server.say([use("look_up", key=KEY), use("pay", key=KEY)], "Done.")
    with GraphMind(cassette=cassette, mode="record") as gm:
        loop(gm.wrap_client(connect(server)), gm.wrap_tools({"look_up": lambda key: {key: key}, "pay": pay}, True))
    assert KEY not in written(cassette)


@pytest.mark.parametrize("piece", [1, 5, 100])
def test_scrubbing_catches_text_that_is_split_over_deltas(piece, server, cassette):
    thought = {"type": "thinking", "thinking": f"It is {CARD}.", "signature": "c2ln"}
    server.say(Says([thought, text(f"Charging {CARD} now, key {KEY}."), use("pay", card=CARD)], piece=piece))

    def agent(gm):
        with gm.wrap_client(connect(server)).messages.stream(**ask(f"Use {CARD}")) as stream:
            thinking, words, call = stream.get_final_message().content
        return thinking.thinking, words.text, call.input

    with GraphMind(cassette=cassette, mode="record", scrub=CARDS, token_flush_interval=0) as gm:
        assert agent(gm)[2] == {"card": CARD}
    assert CARD not in written(cassette)
    assert KEY not in written(cassette)
    with GraphMind(cassette=cassette, scrub=CARDS) as gm:
        assert agent(gm) == ("It is <card>.", "Charging <card> now, key <redacted>.", {"card": "<card>"})
    assert len(server.requests) == 1


@pytest.mark.parametrize("replay", [None, True], ids=["run", "served"])
def test_a_scrubbed_loop_replays_from_its_own_cassette(replay, server, cassette):
    server.say([use("pay", card=CARD)], "Done.")
    for mode in ("record", "replay"):
        with GraphMind(cassette=cassette, mode=mode, scrub=CARDS) as gm:
            tools = gm.wrap_tools({"pay": lambda card: f"paid with {card}"}, replay)
            assert loop(gm.wrap_client(connect(server)), tools, f"Use {CARD}") == "Done."
    assert CARD not in written(cassette)
    assert len(server.requests) == 2


def test_a_miss_shows_no_secret(server, cassette):
    with GraphMind(cassette=cassette, mode="record", scrub=CARDS) as gm:
        gm.wrap_client(connect(server)).messages.create(**ask())
    with pytest.raises(ReplayError, match="<card> <redacted>"), GraphMind(cassette=cassette, scrub=CARDS) as gm:
        gm.wrap_client(connect(server)).messages.create(**ask(f"{CARD} {KEY}"))


def test_a_dummy_key_that_is_an_ordinary_word_leaves_prompts_alone(server, cassette):
    with GraphMind(cassette=cassette, mode="record") as gm:
        gm.wrap_client(connect(server, api_key="test")).messages.create(**ask("This is a test"))
    assert "This is a test" in cassette.read_text()


def test_a_credential_in_the_environment_is_known_before_any_request_uses_it(server, cassette, monkeypatch):
    token = "environment-token-0123456789"
    monkeypatch.setenv("ANTHROPIC_AUTH_TOKEN", token)
    with pytest.raises(ReplayError) as miss, GraphMind(cassette=cassette) as gm:
        with contextlib.suppress(ReplayError):
            gm.wrap_client(connect(server)).messages.create(**ask())
        raise ValueError(f"{'x' * 130} {token}")
    assert miss.value.__notes__[0].endswith("<redacted>")


def test_credentials_that_the_app_passes_to_a_tool_are_neither_written_nor_matched(cassette):
    for mode, secret in (("record", "the-real-one"), ("replay", "a-dummy")):
        with GraphMind(cassette=cassette, mode=mode) as gm:
            fetch = gm.tool("fetch", lambda **_: "page", replay=True)
            assert fetch(page_token="p2", api_key=secret, headers={"Authorization": secret, "Cookie": secret}) == "page"
    assert ("the-real-one" in written(cassette), "p2" in written(cassette)) == (False, True)


def test_a_pattern_added_later_cleans_the_files_at_the_next_recording(server, cassette):
    for scrub in ({}, CARDS):
        with GraphMind(cassette=cassette, mode="record", scrub=scrub) as gm:
            gm.wrap_client(connect(server)).messages.create(**ask(f"Use {CARD}"))
        assert (CARD in written(cassette)) == (not scrub)
    assert len(server.requests) == 1


def test_a_gateways_key_is_secret_whatever_its_header_is_called(server, cassette):
    key = "gateway-0123456789"
    server.say(error(403, message=f"bad key {key}"))
    gateway = providers.invoke_model_gateway(server.url, api_key=key, api_key_header="x-gw", model="m")
    with GraphMind(cassette=cassette, mode="record", capture=True), pytest.raises(anthropic.APIError, match=key):
        gateway.complete(providers.Request(ask()["messages"]))
    assert key not in written(cassette)


def test_a_stored_endpoint_that_still_has_a_secret_parameter_matches(server, cassette):
    for mode in ("record", "replay"):
        with GraphMind(cassette=cassette, mode=mode) as gm:
            gm.wrap_client(connect(server)).messages.create(**ask(), extra_query={"accessToken": mode, "v": "1"})
        cassette.write_text(cassette.read_text().replace("/v1/messages?v=1", "/v1/messages?accessToken=old&v=1"))
    assert len(server.requests) == 1
