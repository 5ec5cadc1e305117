"""The rules as an agent on the plain SDK meets them."""

import pytest

from pytest_graphmind import (
    GraphMind,
    GraphMindWarning,
    RequestRefused,
    UnsafeThinkingReplayError,
    reply,
    thinking,
    tool_use,
)

from ..conftest import ask, connect
from ..providers.conftest import api  # noqa: F401
from .bodies import BOUND, OLD, assistant, result, tool, user

pytestmark = pytest.mark.filterwarnings("error::pytest_graphmind.GraphMindWarning")

PLAN = reply(thinking("SECRET plan"), tool_use("look", id="a"))
FIRST = ask(model=BOUND, tools=[tool()])


def first_reply(client, streamed):
    if not streamed:
        return client.messages.create(**FIRST).to_dict()["content"]
    with client.messages.stream(**FIRST) as stream:
        return stream.get_final_message().to_dict()["content"]


@pytest.mark.parametrize("streamed", [False, True], ids=["plain", "streamed"])
@pytest.mark.parametrize("source", ["live", "recorded", "scripted"])
def test_evidence_comes_from_every_kind_of_reply(api, cassette, source, streamed):  # noqa: F811
    api.answers = [PLAN]
    if source == "recorded":
        with GraphMind(cassette=cassette, mode="record") as gm:
            first_reply(gm.wrap_client(api.client()), streamed)

    with GraphMind(cassette=cassette, mode="record") as gm:
        if source == "scripted":
            api.answers = []
            gm.answer(PLAN)
        client = gm.wrap_client(api.client())
        thought, called = first_reply(client, streamed)

        def go_on(block, **fields):
            messages = [*FIRST["messages"], assistant(block, called), user(result())]
            return client.messages.create(**{**FIRST, "messages": messages, **fields})

        for block, fields in [({**thought, "thinking": "SECRET edit"}, {}), (thought, {"system": "New."})]:
            with gm.raises(UnsafeThinkingReplayError):
                go_on(block, **fields)
        go_on(thought)
    assert [request.source for request in gm.requests] == [source, "live"]
    errors = [str(call.error) for call in gm.calls("llm:step") if call.error]
    assert ["thinking-edited" in errors[0], "thinking-prefix-changed" in errors[1]] == [True, True]
    assert "SECRET" not in str(errors) and thought["signature"] not in str(errors)


@pytest.mark.parametrize("options", [{"rules": "off"}, {"skip_rules": ["user-content-empty"]}])
def test_a_request_that_a_recording_answers_is_not_checked(server, cassette, options):
    with GraphMind(cassette=cassette, mode="record", **options) as gm:
        gm.wrap_client(connect(server)).messages.create(**ask(""))
    with GraphMind(cassette=cassette) as gm:
        gm.wrap_client(connect(server)).messages.create(**ask(""))
    assert [request.source for request in gm.requests] == ["recorded"]


def test_the_warn_policy_sends_the_request(server, cassette):
    with GraphMind(cassette=cassette, mode="record", rules="warn") as gm:
        with pytest.warns(GraphMindWarning, match="user-content-empty"):
            gm.wrap_client(connect(server)).messages.create(**ask(""))
        assert len(server.requests) == 1


@pytest.mark.parametrize(
    ("fields", "refused", "accepted"),
    [
        ({"temperature": 0}, {"anthropic-version": "2026-10-21"}, {"anthropic-version": "2023-06-01"}),
        (
            {"thinking": {"type": "enabled", "budget_tokens": 2000}},
            {},
            {"anthropic-beta": "other, interleaved-thinking-2025-05-14"},
        ),
    ],
)
def test_the_version_and_betas_are_read_from_the_headers(server, cassette, fields, refused, accepted):
    with GraphMind(cassette=cassette, mode="record") as gm:
        create = gm.wrap_client(connect(server)).messages.create
        with gm.raises(RequestRefused):
            create(**ask(model=OLD), extra_body=fields, extra_headers=refused)
        assert server.connections == 0
        create(**ask(model=OLD), extra_body=fields, extra_headers=accepted)
    assert len(server.requests) == 1
