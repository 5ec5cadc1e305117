import copy
import json
from dataclasses import asdict
from pathlib import Path

import pytest
from anthropic import InternalServerError

from pytest_graphmind import UnsafeThinkingReplayError, UsageError, reply, thinking, tool_use
from pytest_graphmind.providers import Agent, Request, anthropic, with_fallback, with_retry

from .samples import ADAPTIVE, BOUND, TOOLS, said

REDACTED = {"type": "redacted_thinking", "data": "SECRET-data"}
FROZEN = Path(__file__).with_name("history-0.1.0.json")


def converse(api):
    """Two completed turns, at 1 and 3, and an active one at 5. It has been saved and loaded."""
    api.answers = [
        reply(thinking("SECRET one"), "One"),
        reply(thinking("SECRET two"), REDACTED, "Two"),
        reply(thinking("SECRET three"), "So", tool_use("look", id="call")),
    ]
    provider, history = api.provider(BOUND), []
    for text in "ABC":
        history.append(said(text))
        history.append(provider.complete(request(history)).message)
    history.append(said([{"type": "tool_result", "tool_use_id": "call", "content": "1"}]))
    return json.loads(json.dumps(history))


@pytest.fixture
def history(api):
    return converse(api)


def request(messages, **fields):
    return Request(messages, **{"system": "Be brief.", "tools": TOOLS, **fields})


def send(api, messages, **fields):
    before = copy.deepcopy(messages)
    try:
        return api.provider(BOUND).complete(request(messages, **fields))
    finally:
        assert messages == before


def omitted(response):
    return [(each.message_index, each.block_index, each.reason) for each in response.replay_omissions]


def with_thinking(body):
    return [index for index, message in enumerate(body["messages"]) if "SECRET" in json.dumps(message)]


def test_an_untouched_history_is_sent_whole_and_without_its_evidence(api, history):
    history[0]["content"] = [{"type": "text", "text": "A", "cache_control": {"type": "ephemeral"}}]
    history[5]["content"][2]["cache_control"] = {"type": "ephemeral"}
    assert omitted(send(api, history)) == []
    assert api.bodies[-1]["messages"] == [{"role": each["role"], "content": each["content"]} for each in history]
    assert "beta" not in json.dumps(list(api.headers[-1])) and "thinking" not in api.bodies[-1]
    evidence = json.dumps([each.get("replay") for each in history])
    assert "SECRET" not in evidence and "scripted-signature" not in evidence


def test_a_history_saved_by_the_first_release_still_verifies(api):
    saved = json.loads(FROZEN.read_text(encoding="utf-8"))
    assert omitted(send(api, saved)) == []
    with pytest.raises(UnsafeThinkingReplayError):
        send(api, saved, system="Be long.")


@pytest.mark.parametrize(
    ("reason", "tamper"),
    [
        ("missing-signature", lambda history: history[5]["content"][0].pop("signature")),
        ("content-changed", lambda history: history[5]["content"][0].update(thinking="SECRET edit")),
        ("content-changed", lambda history: history[5]["content"][0].update(signature="other")),
        ("content-changed", lambda history: history[5]["content"].pop(0)),
        ("content-changed", lambda history: history[5]["content"].reverse()),
        ("thinking-retired", lambda history: history[5]["replay"].update(retired=True)),
        ("prefix-changed", lambda history: history[0].update(content="a")),
        ("sequence-changed", lambda history: history[3].update(content="Two", replay=None)),
    ],
)
def test_an_unsafe_active_turn_stops_the_call(api, history, ask, reason, tamper):
    tamper(history)
    heard = []
    provider = with_retry(with_fallback(api.provider(BOUND), api.provider(ADAPTIVE)))
    with pytest.raises(UnsafeThinkingReplayError) as caught:
        ask(provider, request(history, on_replay_prepared=heard.append))
    error = caught.value
    assert (error.reason, error.message_index, error.provider, error.model) == (reason, 5, "anthropic", BOUND)
    assert "SECRET" not in str(error) and "scripted-signature" not in str(error)
    assert (len(api.bodies), heard) == (3, [])


def test_user_text_does_not_complete_a_turn_but_a_plain_end_turn_reply_does(api, history):
    with pytest.raises(UnsafeThinkingReplayError):
        send(api, [*history, said("Never mind")], tools=[])
    history += [send(api, history).message, said("Next")]
    assert [each[0] for each in omitted(send(api, history, tools=[]))] == [1, 3, 3, 5]


@pytest.mark.parametrize("model", [ADAPTIVE, "a-deployment-name"])
def test_only_bound_models_get_the_prefix_check(api, history, model):
    assert omitted(send(api, history, model=model, system="Be long.")) == []
    assert with_thinking(api.bodies[-1]) == [1, 3, 5]


def test_thinking_of_unknown_origin_is_left_to_the_server(api, history):
    bare = [{"role": each["role"], "content": each["content"]} for each in history]
    send(api, bare, system="Be long.")
    assert api.bodies[-1]["messages"] == bare


def test_invalid_thinking_of_completed_turns_is_removed_and_reported_before_sending(api, history, ask):
    heard = []
    hook = lambda prepared: heard.append((prepared, len(api.bodies)))  # noqa: E731
    response = ask(api.provider(BOUND), request(history[:5], system="Be long.", on_replay_prepared=hook))
    ((prepared, sent_by_then),) = heard
    assert omitted(response) == [(1, 0, "prefix-changed"), (3, 0, "prefix-changed"), (3, 1, "prefix-changed")]
    assert (prepared.omissions, sent_by_then) == (response.replay_omissions, 3)
    assert asdict(prepared.omissions[0]).items() >= {("provider", "anthropic"), ("reply_id", "msg_scripted_1")}
    assert "SECRET" not in repr(prepared) and "scripted-signature" not in repr(prepared)
    assert api.bodies[-1]["messages"][3] == {"role": "assistant", "content": [{"type": "text", "text": "Two"}]}
    assert with_thinking(api.bodies[-1]) == []


@pytest.mark.parametrize(("model", "kept"), [(BOUND, [5]), (ADAPTIVE, [1, 5])])
def test_on_a_bound_model_earlier_thinking_goes_too(api, history, model, kept):
    history[3]["content"][0]["thinking"] = "SECRET edit"
    earlier = [(1, 0, "sequence-changed")] if model == BOUND else []
    assert omitted(send(api, history, model=model)) == [*earlier, (3, 0, "content-changed"), (3, 1, "content-changed")]
    assert with_thinking(api.bodies[-1]) == kept


def test_thinking_that_the_caller_removed_is_not_reported(api, history):
    history[3]["content"] = "Two"
    assert omitted(send(api, history[:5])) == []
    # Later thinking is valid only if all before the gap goes.
    assert omitted(send(api, history)) == [(1, 0, "sequence-changed")]
    history[1]["content"] = "One"
    assert omitted(send(api, history)) == []
    assert with_thinking(api.bodies[-1]) == [5]


def test_retirement_survives_a_failed_call_and_saving(api):
    api.answers = [reply(thinking("SECRET"), "One"), 500]
    provider, history = anthropic(api.client().with_options(max_retries=0), BOUND), []
    Agent(provider, system="Old").run("A", history=history)
    original = history[1]["content"]
    with pytest.raises(InternalServerError):
        Agent(provider, system="New").run("B", history=history)

    history, heard = json.loads(json.dumps(history)), []
    old = Agent(provider, system="Old", on_replay_prepared=heard.append)
    old.run(history=history)
    history[1]["content"] = original
    old.run("C", history=history)
    assert [[each.reason for each in prepared.omissions] for prepared in heard] == [[], ["thinking-retired"]]
    assert [with_thinking(body) for body in api.bodies] == [[]] * 4


def test_retirement_survives_retry_and_fallback_and_is_reported_once(api, history, ask):
    api.answers = [500, 500, 500]
    heard = []
    provider = with_retry(with_fallback(api.provider(BOUND), api.provider(ADAPTIVE)), initial_delay=0)
    response = ask(provider, request(history[:3], system="Be long.", on_replay_prepared=heard.append))
    assert [with_thinking(body) for body in api.bodies[3:]] == [[]] * 4
    assert [len(prepared.omissions) for prepared in heard] == [1, 0, 0, 0]
    assert omitted(response) == [(1, 0, "prefix-changed")]


@pytest.mark.parametrize("damage", [{"version": 2}, "text", {"version": 1, "fingerprint": "x", "prefix": {"a": 1}}])
def test_damaged_evidence_is_named(api, history, damage):
    history[1]["replay"] = damage
    with pytest.raises(UsageError, match=r"messages\[1\].replay is damaged"):
        send(api, history)


def picture(url):
    return said([{"type": "image", "source": {"type": "url", "url": url}}, {"type": "text", "text": "A"}])


@pytest.fixture
def pictured(api):
    """A completed turn at 1 and an active one at 3, both after a picture."""
    api.answers = [reply(thinking("SECRET one"), "One"), reply(thinking("SECRET two"), tool_use("look", id="call"))]
    history = []
    for message in (picture("https://files.test/a.png?sig=1"), said("B")):
        history.append(message)
        history.append(send(api, history).message)
    return json.loads(json.dumps([*history, said([{"type": "tool_result", "tool_use_id": "call", "content": "1"}])]))


def test_a_url_that_is_signed_again_changes_nothing(api, pictured):
    pictured[0] = picture("https://files.test/a.png?sig=2")
    assert omitted(send(api, pictured)) == []
    pictured[0]["content"][1]["text"] = "a"
    with pytest.raises(UnsafeThinkingReplayError):
        send(api, pictured)


def test_another_address_may_serve_the_same_bytes_so_only_completed_thinking_goes(api, pictured):
    pictured[0] = picture("https://files.test/signed-2/a.png")
    assert omitted(send(api, pictured)) == [(1, 0, "prefix-changed")]
    assert with_thinking(api.bodies[-1]) == [3]


def test_the_first_releases_evidence_about_a_url_still_verifies(api, pictured):
    for message in pictured[1::2]:
        prefix = message["replay"]["prefix"]
        message["replay"]["prefix"] = {part: prefix[part] for part in ("system", "tools", "messages", "summary")}
    assert (
        pictured[1]["replay"]["prefix"]["messages"] == "5e8f7eb5a38237c2e75e7abec5f13e00"
    )  # As that release computed it.
    assert omitted(send(api, pictured)) == []
    pictured[0] = picture("https://files.test/a.png?sig=2")
    send(api, pictured)
    assert with_thinking(api.bodies[-1]) == [3]
    with pytest.raises(UnsafeThinkingReplayError):
        send(api, pictured, system="Be long.")
