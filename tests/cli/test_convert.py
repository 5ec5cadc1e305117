"""`import` and `export`, against stock vcrpy and the real SDK."""

import json
import urllib.request
from types import SimpleNamespace

import anthropic
import pytest
import vcr
import yaml

from pytest_graphmind import GraphMind

from ..agents import TOOLS, loop, record_shop, run_shop, shop_model
from ..conftest import KEY, ask, connect
from ..files.frozen_run import CASSETTE
from ..server import COOKIE, ORGANIZATION, MessagesServer, Raw, Says, error, text

STRICT = {"record_mode": "none", "match_on": ["method", "scheme", "host", "port", "path", "query", "body"]}


def streamed(messages, /, **request):
    with messages.stream(**request) as stream:
        return stream.get_final_text()


def many_kinds(client):
    return [
        streamed(client.messages, **ask("Grüße \u2028 🙂")),
        client.beta.messages.create(**ask("in beta")).content[0].text,
        client.messages.count_tokens(model="m", messages=ask()["messages"]).input_tokens,
        client.models.list(limit=2).data,
    ]


@pytest.mark.parametrize(("name", "serializer"), [("out.yaml", "yaml"), ("out.json", "json")])
def test_stock_vcrpy_plays_an_export(cli, server, cassette, name, serializer):
    server.say(error(529))
    server.respond = lambda body: shop_model(body) if "tools" in body else "Süß 🙂"
    with GraphMind(cassette=cassette, mode="record") as gm:
        recorded = [run_shop(gm, server), *many_kinds(gm.wrap_client(connect(server)))]
    ran = cli("export", cassette, "-o", name)
    assert (ran.status, ran.err) == (0, f"pytest-graphmind: wrote 8 calls to {name}\n")

    server.connections = 0
    with vcr.use_cassette(name, serializer=serializer, **STRICT) as tape:
        assert [loop(connect(server), TOOLS), *many_kinds(connect(server))] == recorded
        assert tape.all_played
    assert server.connections == 0


def test_an_export_for_another_address(cli, server, cassette):
    record_shop(server, cassette)
    with MessagesServer() as other:
        gateway = SimpleNamespace(url=f"{other.url}/gateway/")
        assert cli("export", cassette, "-o", "out.yaml", "--base-url", gateway.url).status == 0
        with vcr.use_cassette("out.yaml", **STRICT):
            assert loop(connect(gateway), TOOLS) == "Paid."
    assert other.connections == 0


def test_an_export_of_a_bedrock_stream_with_an_arn(cli, server, cassette):
    from pytest_graphmind._wire.anthropic import events_of
    from pytest_graphmind._wire.frames import AwsFraming
    from pytest_graphmind._wire.response import Response

    def call(client):
        return streamed(client.messages, **ask(model="arn:aws:bedrock:us-east-1::foundation-model/claude:0"))

    def bedrock():
        keys = {"aws_access_key": "dummy", "aws_secret_key": "dummy", "aws_region": "us-east-1"}
        return connect(server, cls=anthropic.AnthropicBedrock, **keys)

    usage = {"input_tokens": 1, "output_tokens": 1}
    message = {"content": [text("From Bedrock")], "stop_reason": "end_turn", "stop_sequence": None, "usage": usage}
    response = Response(200, {"content-type": AwsFraming.content_type}, events=list(events_of(message)))
    server.say(Raw(200, response.content, response.headers))
    with GraphMind(cassette=cassette, mode="record") as gm:
        call(gm.wrap_client(bedrock()))
    assert cli("export", cassette, "-o", "out.yaml").status == 0
    with vcr.use_cassette("out.yaml", **STRICT):
        assert call(bedrock()) == "From Bedrock"
    assert len(server.requests) == 1
    assert "only vcrpy's YAML format" in cli("export", cassette, "-o", "out.json").err


def test_an_export_says_what_it_loses_and_holds_no_python_tags(cli, tmp_path):
    ran = cli("export", CASSETTE, "-o", "out.yaml")
    assert ran.status == 0
    for loss in ("will really run: 'charge', 'now'", "left out 1 request", "call 6 stops short", "call 7 stops short"):
        assert loss in ran.err
    assert len(yaml.safe_load((tmp_path / "out.yaml").read_text())["interactions"]) == 11


def test_an_export_that_would_be_huge_is_refused(cli, cassette, tmp_path):
    document = json.loads(CASSETTE.read_text("utf-8"))
    first = document["calls"][0]
    first["request"]["messages"] = [{"new": [{"role": "user", "content": "x" * 1_000_000}]}]
    again = {**first["request"], "messages": [{"from_call": 1, "start": 0, "stop": 1}] * 300}
    cassette.write_text(json.dumps(document | {"calls": [first, {**first, "call": 2, "request": again}]}))
    ran = cli("export", cassette, "-o", "out.yaml")
    assert ran.status == 2
    assert "larger than 256 MB" in ran.err
    assert not (tmp_path / "out.yaml").exists()


@pytest.fixture
def leaky(server, tmp_path):
    """What stock vcrpy writes by default."""
    server.say(Says([text(f"Your key is {KEY}, ann@example.com")], gzipped=True), "Streamed.")
    with vcr.use_cassette(str(tmp_path / "theirs.yaml")):
        client = connect(server, default_query={"api_key": "query-secret-0123456789"})
        client.messages.create(**ask(), extra_body={"mcp_servers": [{"authorization_token": "mcp-secret-0123456789"}]})
        streamed(client.messages, **ask())
    return tmp_path / "theirs.yaml"


SECRETS = [KEY, COOKIE, ORGANIZATION, "query-secret", "mcp-secret"]


def test_an_import_replays_and_drops_secrets(cli, server, leaky, tmp_path):
    original = leaky.read_text()
    assert all(secret in original for secret in SECRETS)
    (tmp_path / "ours.events.ndjson").write_text("the events of another recording")

    ran = cli("import", leaky, "-o", "ours.json", "--force", "--scrub", r"\w+@example\.com", "<email>")
    assert (ran.status, ran.err) == (0, "pytest-graphmind: wrote 2 calls to ours.json\n")
    assert sorted(path.name for path in tmp_path.iterdir()) == ["ours.json", "theirs.yaml"]
    assert leaky.read_text() == original
    assert not [secret for secret in SECRETS if secret in (tmp_path / "ours.json").read_text()]
    with GraphMind(cassette="ours.json") as gm:
        client = gm.wrap_client(connect(server))
        reply = client.messages.create(**ask(), extra_body={"mcp_servers": [{"authorization_token": "another"}]})
        assert reply.content[0].text == "Your key is <redacted>, <email>"
        assert streamed(client.messages, **ask()) == "Streamed."
    assert len(server.requests) == 2


def test_no_other_command_passes_those_secrets_on(cli, leaky, tmp_path):
    cli("export", leaky, "-o", "out.yaml")
    written = cli("show", leaky).out + cli("diff", leaky, CASSETTE).out + (tmp_path / "out.yaml").read_text()
    assert written.count("Your key is <redacted>") >= 2
    assert not [secret for secret in SECRETS if secret in written]


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        ("import tape.json -o tape.json", "tape.json is also the input"),
        ("export tape.json -o ./tape.json", "tape.json is also the input"),
        ("import tape.json -o out.yaml", "its name must end in .json or .json.gz"),
        ("export tape.json -o out.yaml --base-url localhost", "--base-url takes an address"),
        ("import tape.json -o out.json --scrub ( x", "scrub cannot replace '('"),
        ("import tape.json -o tape.json/out.json", "cannot write tape.json/out.json"),
        ("import none.yaml -o tape.json --force", "none.yaml holds no request"),
    ],
)
def test_a_refusal_changes_nothing(cli, cassette, tmp_path, words, cause):
    cassette.write_bytes(CASSETTE.read_bytes())
    (tmp_path / "none.yaml").write_text("interactions: []\nversion: 1\n")
    ran = cli(*words.split())
    assert ran.status == 2
    assert cause in ran.err
    assert sorted(path.name for path in tmp_path.iterdir()) == ["none.yaml", "tape.json"]
    assert cassette.read_bytes() == CASSETTE.read_bytes()


def test_an_import_drops_a_tools_key_and_keeps_its_request(cli, server, tmp_path):
    secret = "tool-key-0123456789"
    with vcr.use_cassette("old.yaml"):
        urllib.request.urlopen(urllib.request.Request(f"{server.url}/stock", headers={"X-Api-Key": secret})).close()
        connect(server).messages.create(**ask(f"The tool said {secret}"))
    assert "wrote 2 calls" in cli("import", "old.yaml", "-o", "new.json").err
    assert secret in (tmp_path / "old.yaml").read_text()
    assert secret not in (tmp_path / "new.json").read_text()


@pytest.mark.parametrize(
    ("command", "output", "victim"),
    [
        ("import", "mine.json", "mine.json"),
        ("import", "mine.json", "mine.events.ndjson"),
        ("export", "package.json", "package.json"),
        ("export", "compose.yaml", "compose.yaml"),
        ("report", "index.html", "index.html"),
    ],
)
def test_a_file_is_only_replaced_by_force(cli, record, tmp_path, command, output, victim):
    source, file = record("source.json", ask()), tmp_path / victim
    file.write_text("precious")
    ran = cli(command, source, "-o", output)
    assert (ran.status, file.read_text()) == (2, "precious")
    assert f"{victim} exists" in ran.err and "--force" in ran.err
    assert cli(command, source, "-o", output, "--force").status == 0
    assert not file.exists() or file.read_text() != "precious"


def test_a_report_replaces_an_earlier_report(cli, record, tmp_path):
    for words in ("first words", "second words"):
        assert cli("report", record("source.json", ask(words)), "-o", "report.html").status == 0
        assert words in (tmp_path / "report.html").read_text("utf-8")
