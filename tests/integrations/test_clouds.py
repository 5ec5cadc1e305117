"""Bedrock, Vertex, Foundry and their kin. The credentials are dummies, and every request goes to loopback."""

import contextlib
import inspect
import json
import threading
import urllib.request
from types import SimpleNamespace

import anthropic
import pytest

from pytest_graphmind import CassetteError, GraphMind, ReplayError, http_error, reply, stream_error
from pytest_graphmind._intercept.httpx_objects import http_library

from ..conftest import MODEL, ask, connect
from ..server import COOKIE, ORGANIZATION, Says, error, text
from .agents import ANSWER, assert_holds_and_aborts, refund, run
from .clouds import ACCOUNT, CLOUDS, PROJECT, SECRETS, TOKEN, LookedForCredentials, cloud_client, refuse
from .offline import assert_kept_out, no_sockets

boto3 = pytest.importorskip("boto3")
every_cloud = pytest.mark.parametrize("cloud", CLOUDS)


@contextlib.contextmanager
def no_aws_credentials():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("boto3.Session.get_credentials", refuse)
        patch.setattr("botocore.auth.SigV4Auth.add_auth", refuse)
        yield


@every_cloud
@pytest.mark.parametrize("streamed", [False, True], ids=["plain", "streamed"])
@pytest.mark.parametrize("is_async", [False, True], ids=["sync", "async"])
def test_record_then_replay_and_hold_without_credentials(server, cassette, cloud, is_async, streamed):
    def agent(gm, wrap, **options):
        client = cloud_client(cloud, server, is_async, **options)
        client = gm.wrap_client(client) if wrap else client
        return lambda: run(client, gm.tool("refund", refund), streamed)

    with GraphMind(cassette=cassette, mode="record", capture=is_async) as gm:
        assert agent(gm, wrap=not is_async)() == ANSWER
    for request in server.requests:
        assert any(secret in json.dumps(request.headers) for secret in SECRETS), "the request was not signed"
    assert_kept_out(cassette.parent, *SECRETS, ORGANIZATION, COOKIE)

    for wrap in (True, False):
        with no_sockets(), no_aws_credentials(), GraphMind(cassette=cassette, capture=not wrap) as gm:
            assert agent(gm, wrap, working=False)() == ANSWER
        assert [call.input["model"] for call in gm.calls("llm:step")] == [MODEL] * 2
    with no_sockets(), no_aws_credentials(), GraphMind(base=cassette) as gm:
        assert_holds_and_aborts(gm, agent(gm, wrap=True, working=False))


@every_cloud
def test_the_stand_ins_do_raise_when_a_request_has_to_go_out(server, cassette, cloud):
    client = cloud_client(cloud, server, working=False)
    gm = GraphMind(cassette=cassette, mode="record")
    with no_aws_credentials(), pytest.raises((LookedForCredentials, CassetteError)) as caught, gm:
        gm.wrap_client(client).messages.create(**ask())
    assert ("LookedForCredentials" in caught.exconly(), server.requests) == (True, [])


@every_cloud
def test_derived_clients_stay_offline_and_the_model_is_matched(server, cassette, cloud):
    with GraphMind(cassette=cassette, mode="record") as gm:
        run(gm.wrap_client(cloud_client(cloud, server)))
    with no_sockets(), GraphMind(cassette=cassette) as gm:
        client = gm.wrap_client(cloud_client(cloud, server))
        assert run(client.with_options(max_retries=1).copy(timeout=3)) == ANSWER
    with no_sockets(), pytest.raises(ReplayError, match="claude-other"), GraphMind(cassette=cassette) as gm:
        run(gm.wrap_client(cloud_client(cloud, server)), model="claude-other")


@every_cloud
@pytest.mark.parametrize("streamed", [False, True], ids=["plain", "streamed"])
def test_scripts_and_faults_arrive_in_the_clouds_own_form(server, cloud, streamed):
    with no_sockets(), no_aws_credentials(), GraphMind(mode="replay") as gm:
        gm.fail("llm:step", http_error(429))
        gm.answer(reply("Scripted"))
        assert run(gm.wrap_client(cloud_client(cloud, server, working=False)), streamed=streamed) == "Scripted"
    assert [sent.source for sent in gm.requests] == ["fault", "scripted"]


def test_a_bedrock_stream_stays_a_stream_and_is_stored_as_text(server, cassette):
    arrived, in_time = threading.Event(), []
    server.say(Says([text("One two three four")], at={4: lambda: in_time.append(arrived.wait(3))}))
    seen = []
    for mode in ("record", "replay"):
        with GraphMind(cassette=cassette, mode=mode) as gm:
            stream = gm.wrap_client(cloud_client("bedrock", server)).messages.create(**ask(stream=True))
            seen.append([(event.type == "content_block_delta" and arrived.set(), event.to_dict()) for event in stream])
    assert in_time == [True]
    assert seen[0] == seen[1]
    assert len(seen[0]) == 8
    assert "One two three four" in cassette.with_suffix(".events.ndjson").read_text()
    assert "One two" in cassette.read_text()


def test_an_exception_frame_raises_as_it_does_unwatched_and_is_not_recorded(server, cassette):
    def failure(client):
        with pytest.raises(Exception, match=r"Slow down|Overloaded") as caught:
            list(client.messages.create(**ask(stream=True)))
        return type(caught.value)

    server.say(*[Says([text("One two three")], cut_after=3)] * 2)
    unwatched = failure(cloud_client("bedrock", server))
    with pytest.raises(CassetteError, match="outage") as refusal, GraphMind(cassette=cassette, mode="record") as gm:
        assert failure(gm.wrap_client(cloud_client("bedrock", server))) is unwatched
    assert (gm.calls("llm:step")[0].status, hasattr(refusal.value, "__notes__")) == ("error", False)
    with GraphMind(mode="replay") as gm:
        gm.answer("One two three")
        gm.fail("llm:step", stream_error(after=2))
        assert issubclass(failure(gm.wrap_client(cloud_client("bedrock", server))), ValueError | anthropic.APIError)


def test_bedrock_with_middleware(server, cassette):
    if "middleware" not in inspect.signature(anthropic.AnthropicBedrock).parameters:
        pytest.skip("this SDK has no middleware")
    seen = []

    def watch(request, call_next):
        seen.append(request)
        return call_next(request)

    for mode in ("record", "replay"):
        with GraphMind(cassette=cassette, mode=mode) as gm:
            assert run(gm.wrap_client(cloud_client("bedrock", server, middleware=[watch])), streamed=True) == ANSWER
    assert (len(seen), len(server.requests)) == (4, 2)


@pytest.mark.parametrize("streamed", [False, True], ids=["plain", "streamed"])
def test_the_account_in_an_arn_is_not_stored(server, cassette, streamed):
    def arn(account):
        return f"arn:aws:bedrock:eu-west-1:{account}:application-inference-profile/shop"

    for mode, account in (("record", ACCOUNT), ("replay", "210987654321")):
        with GraphMind(cassette=cassette, mode=mode) as gm:
            assert run(gm.wrap_client(cloud_client("bedrock", server)), streamed=streamed, model=arn(account)) == ANSWER
    assert_kept_out(cassette.parent, ACCOUNT)


@pytest.mark.parametrize(
    ("cloud", "message"),
    [
        ("bedrock", f"User: arn:aws:sts::{ACCOUNT}:assumed-role/ci is not authorized"),
        ("vertex", f"Permission denied on projects/{PROJECT}/locations/us-east5"),
        ("google-cloud", f"Permission denied on projects/{PROJECT}/locations/global"),
        ("foundry-entra", f"The token {TOKEN} has expired"),
    ],
)
def test_an_account_that_an_error_names_is_not_stored(server, cassette, cloud, message):
    server.say(error(403, "permission_error", message))
    for mode in ("record", "replay"):
        with GraphMind(cassette=cassette, mode=mode) as gm, pytest.raises(anthropic.PermissionDeniedError):
            gm.wrap_client(cloud_client(cloud, server)).messages.create(**ask())
    assert_kept_out(cassette.parent, *SECRETS)


@pytest.mark.parametrize("cloud", ["bedrock", "vertex"])
def test_the_api_version_does_not_count_although_it_is_in_the_body(server, cassette, cloud):
    for mode, version in (("record", f"{cloud}-2023-05-31"), ("replay", "2026-10-21")):
        with GraphMind(cassette=cassette, mode=mode) as gm:
            client = gm.wrap_client(cloud_client(cloud, server))
            client.messages.create(**ask(), extra_body={"anthropic_version": version})
        assert gm.requests[0].body["anthropic_version"] == version


def test_vertex_replays_without_a_project(server, cassette):
    with GraphMind(cassette=cassette, mode="record") as gm:
        run(gm.wrap_client(cloud_client("vertex", server)))
    with no_sockets(), GraphMind(cassette=cassette) as gm:
        client = cloud_client("vertex", server, working=False, project_id=anthropic.NOT_GIVEN)
        assert run(gm.wrap_client(client)) == ANSWER


def test_the_foundry_resource_is_not_stored(server, cassette):
    """The host is only a name here: the transport answers in this process."""
    httpx = http_library(connect(server)._client)
    transport = httpx.MockTransport(lambda request: httpx.Response(200, json=server.answer(ask())[1]))
    options = {"base_url": None, "resource": "acme-shop", "http_client": httpx.Client(transport=transport)}
    with no_sockets(), GraphMind(cassette=cassette, mode="record") as gm:
        gm.wrap_client(cloud_client("foundry-key", server, **options)).messages.create(**ask())
    assert "services.ai.azure.com" in cassette.read_text()
    assert_kept_out(cassette.parent, "acme-shop")


@pytest.mark.parametrize("mode", ["record", "live"])
@pytest.mark.parametrize("is_async", [False, True], ids=["sync", "async"])
@pytest.mark.parametrize("cloud", ["vertex", "foundry-entra"])
def test_fetching_a_token_is_not_the_tools_traffic(server, cassette, cloud, is_async, mode):
    def fetch_token(*_):
        urllib.request.urlopen(f"{server.url}/token").close()
        google.token = TOKEN
        return TOKEN

    google = SimpleNamespace(token=None, expired=False, refresh=fetch_token)
    options = {"credentials": google} if cloud == "vertex" else {"azure_ad_token_provider": fetch_token}
    with GraphMind(cassette=cassette, mode=mode, http=True) as gm:
        assert run(gm.wrap_client(cloud_client(cloud, server, is_async, **options))) == ANSWER
    assert server.requests[0].path == "/token"
    assert len(gm.requests) == 2
    assert not cassette.with_suffix(".http.yaml").exists()


@pytest.mark.parametrize("is_async", [False, True], ids=["sync", "async"])
def test_a_first_party_credentials_provider_is_not_asked_in_replay(server, cassette, is_async):
    if "credentials" not in inspect.signature(anthropic.Anthropic).parameters:
        pytest.skip("this SDK has no credentials providers")
    from anthropic.lib.credentials import AccessToken

    for mode, provider in (("record", lambda **_: AccessToken(token=TOKEN, expires_at=None)), ("replay", refuse)):
        with GraphMind(cassette=cassette, mode=mode) as gm:
            assert run(gm.wrap_client(connect(server, is_async, api_key=None, credentials=provider))) == ANSWER
    assert server.requests[0].headers["authorization"] == f"Bearer {TOKEN}"
    assert_kept_out(cassette.parent, TOKEN)
