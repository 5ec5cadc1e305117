"""What is particular to OpenAI's SDK: its keys, its clients, its helpers and its other endpoints."""

import inspect
import json
import subprocess
import sys
import textwrap

import pydantic
import pytest

from pytest_graphmind import CassetteError, GraphMind, ReplayError, http_error

from ..conftest import OPENAI_KEY, connect_openai
from ..flavors import done, on_each_flavor
from ..server import Raw
from .apis import Chat, Responses, each

openai = pytest.importorskip("openai")
HELLO = {"model": "gpt-synthetic", "messages": [{"role": "user", "content": "Hello"}]}


def hello(client):
    return client.chat.completions.create(**HELLO).choices[0].message.content


@pytest.fixture
def recorded(server, cassette):
    with GraphMind(cassette=cassette, mode="record"):
        hello(connect_openai(server))
    yield cassette
    assert len(server.requests) == 1


def test_a_replay_needs_no_key_and_asks_for_none(recorded, server):
    def no_token():
        pytest.fail("a replay asked for a token")

    provider = {"token_type": "jwt", "get_token": no_token}
    identity = {"identity_provider_id": "idp", "service_account_id": "account", "provider": provider}
    for options in ({"api_key": None}, {"api_key": no_token}, {"api_key": None, "workload_identity": identity}):
        with GraphMind(cassette=recorded):
            assert hello(connect_openai(server, **options)) == "You said: Hello"
    with pytest.raises(openai.OpenAIError, match="OPENAI_API_KEY"):
        connect_openai(server, api_key=None)


def test_a_library_that_reads_the_clients_arguments_finds_them_all():
    usual = inspect.getfullargspec(openai.AsyncOpenAI.__init__)
    with GraphMind():
        assert inspect.getfullargspec(openai.AsyncOpenAI.__init__) == usual
    assert {"api_key", "base_url"} < set(usual.kwonlyargs)


def test_recording_without_a_key_sends_and_saves_nothing(server, cassette):
    with (
        pytest.raises(CassetteError, match="OPENAI_API_KEY"),
        GraphMind(cassette=cassette, mode="record"),
        pytest.raises(openai.OpenAIError, match="Missing credentials"),
    ):
        hello(connect_openai(server, api_key=None))
    assert not server.requests
    assert not cassette.exists()


def test_the_modules_own_client_is_caught_and_left_as_it_was(recorded, server, monkeypatch):
    for name in ("_client", "api_key", "http_client", "api_type"):
        monkeypatch.setattr(openai, name, None)
    monkeypatch.setattr(openai, "base_url", f"{server.openai_url}/")
    for _ in range(2):
        with GraphMind(cassette=recorded):
            assert hello(openai) == "You said: Hello"
        assert openai.http_client is None or type(openai.http_client).__module__.startswith("openai")


def test_the_sdk_is_caught_if_it_is_imported_late_and_is_never_imported_for_it(recorded, server):
    program = f"""
        import sys
        from pytest_graphmind import GraphMind

        finders = list(sys.meta_path)
        with GraphMind(cassette={str(recorded)!r}) as gm:
            assert "openai" not in sys.modules
            import openai

            print(openai.OpenAI(base_url={server.openai_url!r}).chat.completions.create(**{HELLO}).id)
        assert "graphmind" not in repr([sys.meta_path, openai._base_client.__loader__])
        assert not hasattr(openai._base_client.SyncAPIClient.request, "__wrapped__")
    """
    ran = subprocess.run([sys.executable, "-c", textwrap.dedent(program)], capture_output=True, text=True, check=False)
    assert (ran.stdout, ran.stderr) == ("chatcmpl-synthetic_1\n", "")


@each(Chat, Responses)
def test_azure_replays_without_its_credentials_and_in_another_version(api, server, cassette):
    def client(version, **options):
        return openai.AzureOpenAI(azure_endpoint=server.url, api_version=version, **options)

    with GraphMind(cassette=cassette, mode="record"):
        api.ask(
            client("2024-10-21", azure_ad_token_provider=lambda: "entra-token-0123456789"), "entra-token-0123456789"
        )
    assert server.requests[0].headers["authorization"] == "Bearer entra-token-0123456789"
    assert "entra-token" not in cassette.read_text()
    assert "api-version=2024-10-21" in cassette.read_text()

    with GraphMind(cassette=cassette, mode="rerecord"):
        api.ask(client("2024-10-21", api_key="azure-key-0123456789"))
    for options in ({}, {"azure_ad_token_provider": lambda: pytest.fail("a replay asked for a token")}):
        with GraphMind(cassette=cassette) as gm:
            assert api.ask(client("2025-04-01-preview", **options)).text == "You said: Weather?"
        assert len(gm.calls("llm:step")) == 1
    assert len(server.requests) == 2


def test_another_azure_deployment_is_another_model(server, cassette):
    def client(name):
        return openai.AzureOpenAI(azure_endpoint=server.url, api_version="1", api_key="key", azure_deployment=name)

    with GraphMind(cassette=cassette, mode="record"):
        hello(client("small"))
    with pytest.raises(ReplayError, match=r"small.*large"), GraphMind(cassette=cassette):
        hello(client("large"))
    with GraphMind(cassette=cassette, ignore=["model"]):
        hello(client("large"))


@pytest.mark.parametrize("prefix", ["", "/api/v1", "/v1beta/openai", "/v1/account-0123/gateway/openai"])
def test_a_hosts_prefix_does_not_count(prefix, recorded, server):
    with GraphMind(cassette=recorded) as gm:
        assert hello(connect_openai(server, base_url=server.url + prefix)) == "You said: Hello"
    assert len(gm.calls("llm:step")) == 1


class Sky(pydantic.BaseModel):
    colour: str


@on_each_flavor
async def test_parsed_raw_and_streaming_responses(flavor, server, cassette):
    async def run():
        client = connect_openai(server, flavor.is_async)
        completion = await done(client.chat.completions.parse(**HELLO, response_format=Sky))
        response = await done(client.responses.parse(model="gpt-synthetic", input="Hello", text_format=Sky))
        raw = await done(client.chat.completions.with_raw_response.create(**HELLO))
        streaming = client.responses.with_streaming_response.create(model="gpt-synthetic", input="Hi", stream=True)
        async with flavor.entered(streaming) as opened:
            lines = (await done(opened.read())).splitlines()
        events = [json.loads(line[5:]) for line in lines if line.startswith(b"data:")]
        return completion.choices[0].message.parsed, response.output_parsed, raw.request_id, raw.parse().id, events

    server.say('{"colour": "blue"}', '{"colour": "grey"}')
    with GraphMind(cassette=cassette, mode="record"):
        live = await run()
    with GraphMind(cassette=cassette) as gm:
        assert await run() == live
    assert live[:3] == (Sky(colour="blue"), Sky(colour="grey"), "req_synthetic")
    assert [call.status for call in gm.calls("llm:step")] == ["ok"] * 4
    assert len(server.requests) == 4


def test_other_endpoints_are_recorded_and_matched_but_are_no_steps(server, cassette):
    def run(words):
        client = connect_openai(server)
        vector = client.embeddings.create(model="embedder", input=words).data[0].embedding
        speech = client.audio.speech.create(model="voice", voice="alloy", input="Hi").read()
        file = client.files.create(file=("notes.txt", b"some notes"), purpose="user_data")
        chunks = [chunk.choices[0].text for chunk in client.completions.create(model="old", prompt="Hi", stream=True)]
        return vector, speech, file.id, chunks

    stream = b'data: {"choices": [{"text": "Ho"}]}\n\ndata: [DONE]\n\n'
    server.say(
        Raw(200, b"\xff\xfb sound", {"content-type": "audio/mpeg"}),
        Raw(200, {"id": "file-synthetic"}),
        Raw(200, stream, {"content-type": "text/event-stream"}),
    )
    with GraphMind(cassette=cassette, mode="record"):
        assert run("Hi") == ([0.25, 0.5], b"\xff\xfb sound", "file-synthetic", ["Ho"])
    with GraphMind(cassette=cassette) as gm:
        assert run("Hi") == ([0.25, 0.5], b"\xff\xfb sound", "file-synthetic", ["Ho"])
    assert (len(gm.requests), gm.calls("llm:step")) == (4, [])
    assert "abandoned" not in cassette.read_text()
    with pytest.raises(ReplayError, match='at input: "Hi" -> "Ho"'), GraphMind(cassette=cassette):
        run("Ho")
    assert len(server.requests) == 4


def test_the_callback_for_retries_is_called_as_it_is_live(recorded, server):
    retries = []
    with GraphMind(cassette=recorded) as gm:
        gm.fail("llm:step", http_error(429, retry_after=59), times=2)
        hello(connect_openai(server, api_key=OPENAI_KEY, on_retry=retries.append))
    assert len(retries) == 2


def test_a_wider_fixture_makes_a_client_without_a_key(project, monkeypatch, server):
    monkeypatch.delenv("OPENAI_API_KEY")
    project.makepyfile(
        """
        import openai, pytest

        @pytest.fixture(scope="session")
        def client():
            return openai.OpenAI()

        def test_scripted(client, graphmind):
            graphmind.answer("Hi.")
            assert client.responses.create(model="gpt-synthetic", input="Hello").output_text == "Hi."

        def test_without_a_harness():
            with pytest.raises(openai.OpenAIError):
                openai.OpenAI()
        """
    )
    project.runpytest().assert_outcomes(passed=2)
    assert server.connections == 0
