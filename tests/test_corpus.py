"""Real recordings from public test suites replay through the real SDK, and survive our own format."""

import base64
import json

import anthropic
import jsonschema
import pytest

from pytest_graphmind import GraphMind

from .conftest import SHARED, connect, needs_shared
from .corpus import FILES, messages_calls
from .dialects.test_corpus import calls_in as openai_calls

pytestmark = [needs_shared, pytest.mark.filterwarnings("ignore:The model .* is deprecated")]


def expected(call):
    if call.status != 200:
        return call.status, json.loads(call.content)
    if call.path.endswith("-response-stream"):
        from botocore.eventstream import EventStreamBuffer

        frames = EventStreamBuffer()
        frames.add_data(call.content)
        return [json.loads(base64.b64decode(json.loads(frame.payload)["bytes"])) for frame in frames]
    if not call.body.get("stream"):
        return json.loads(call.content)
    events = [json.loads(line[5:]) for line in call.content.splitlines() if line.startswith(b"data:")]
    return [event for event in events if event["type"] != "ping"]


def replayed(gm, server, call):
    body = dict(call.body)
    if call.bedrock_model:
        client = connect(server, cls=anthropic.AnthropicBedrock, aws_region="us-east-1", max_retries=0, timeout=5)
        body |= {"model": call.bedrock_model, "stream": call.path.endswith("-response-stream")}
    else:
        client = connect(server, api_key=None, max_retries=0, timeout=5)
    messages = gm.wrap_client(client).messages
    named = {name: body.pop(name, None) for name in ("model", "messages")}
    # A newer version of the API does refuse some of these requests.
    named["extra_headers"] = {"anthropic-version": "2023-06-01"}
    try:
        if call.path.endswith("count_tokens"):
            return messages.count_tokens(**named, extra_body=body).to_dict()
        named |= {name: body.pop(name) for name in ("max_tokens", "stream") if name in body}
        result = messages.create(**{"max_tokens": anthropic.NOT_GIVEN, **named}, extra_body=body)
    except anthropic.APIStatusError as error:
        return error.status_code, error.body
    if named.get("stream"):
        return [event.to_dict(mode="json", warnings=False) for event in result]
    return result.to_dict(mode="json", warnings=False)


@pytest.fixture(scope="module")
def protocol():
    """One validator for each event type, which is quicker than trying all sixteen."""
    schema = json.loads((SHARED / "facts/proto-data/schema.json").read_text())
    return lambda kind: jsonschema.Draft202012Validator({"$defs": schema["$defs"], "$ref": f"#/$defs/envelope.{kind}"})


def test_the_corpus_is_there():
    assert len(FILES) >= 47
    assert sum(len(messages_calls(path)) for path in FILES) >= 70


@pytest.mark.parametrize("path", FILES, ids=lambda path: path.name)
def test_replays_and_survives_our_format(path, server, cassette, protocol):
    calls = messages_calls(path)
    # Two of these runs fell back from OpenAI, and all that was recorded is due.
    others = openai_calls(path)
    results = [call.expected() for call in others] + [expected(call) for call in calls]

    def all_replayed(gm):
        return [call.replayed(server) for call in others] + [replayed(gm, server, call) for call in calls]

    with GraphMind(base=path) as gm:
        assert all_replayed(gm) == results
    assert server.connections == 0
    for event in gm.events:
        protocol(event.type).validate(json.loads(json.dumps(event.to_wire(), allow_nan=False)))

    # A run that its base answers in full writes nothing, so this one adds a live call.
    with GraphMind(cassette=cassette, base=path, mode="record") as gm:
        assert all_replayed(gm) == results
        gm.wrap_client(connect(server)).models.list()
    with GraphMind(cassette=cassette) as gm:
        assert all_replayed(gm) == results
        gm.wrap_client(connect(server)).models.list()
    assert len(server.requests) == 1
