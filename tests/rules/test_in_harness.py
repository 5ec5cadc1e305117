"""The rules as an agent on the plain SDK meets them."""

import anthropic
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

from ..conftest import ask, connect, needs_threads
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


@needs_threads
@pytest.mark.parametrize(("resumable", "ran"), [(True, ["after"]), (False, ["before", "after"])])
def test_the_sdks_tool_runner_goes_on_after_a_fallback(api, resumable, ran):  # noqa: F811
    hop = {"type": "fallback", "from": {"model": BOUND}, "to": {"model": OLD}}
    api.answers = [reply(tool_use("look", {"at": "before"}), hop, tool_use("look", {"at": "after"})), "Done"]
    api.extra_fields = {"incomplete_content": []} if resumable else {}
    looked = []

    @anthropic.beta_tool
    def look(at: str) -> str:
        """Looks."""
        looked.append(at)
        return "seen"

    with GraphMind(mode="live", rules="refuse") as gm:
        betas = {"betas": ["resumption-2026-10-08"]} if resumable else {}
        runner = gm.wrap_client(api.client()).beta.messages.tool_runner(**ask(tools=[look]), **betas)
        assert runner.until_done().content[0].text == "Done"
    assert looked == ran


def test_a_null_in_an_echoed_block_reaches_the_rules(api):  # noqa: F811
    echoed = assistant({"type": "text", "text": "Hello", "parsed_output": None})
    with GraphMind(mode="live", rules="refuse") as gm, gm.raises(RequestRefused, match="sdk-only-field"):
        gm.wrap_client(api.client()).messages.create(**{**ask(), "messages": [user("Hi"), echoed, user("Bye")]})
    assert api.bodies == []
