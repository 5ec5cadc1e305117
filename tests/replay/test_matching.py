"""Which recorded reply answers a request, and what is said when none does."""

import contextlib
import json
import random
import urllib.request

import anthropic
import pytest

from pytest_graphmind import GraphMind, ReplayError, UsageError

from ..agents import SCHEMAS, TOOLS, record_shop, run_shop, sources
from ..conftest import ask, connect
from ..flavors import done, on_each_flavor


def say(gm, server, words="Hello", **more):
    return gm.wrap_client(connect(server)).messages.create(**ask(words, **more)).content[0].text


def record(server, cassette, *requests, **options):
    with GraphMind(cassette=cassette, mode="record", **options) as gm:
        for request in requests:
            say(gm, server, **request)


@pytest.mark.parametrize(
    ("change", "path"),
    [
        ({"system": "Be blunt."}, "system"),
        ({"words": "Refund A2"}, "messages[0].content"),
        ({"model": "claude-other"}, "model"),
        ({"tools": SCHEMAS[:1]}, "tools[1]"),
        ({"max_tokens": 101}, "max_tokens"),
        ({"stream": True}, "stream"),
        ({"metadata": {"user_id": "u1"}}, "metadata"),
    ],
)
def test_any_change_is_a_miss_that_is_neither_retried_nor_sent(change, path, server, cassette):
    record_shop(server, cassette)
    with pytest.raises(ReplayError) as miss, GraphMind(cassette=cassette) as gm:
        run_shop(gm, server, **change)
    assert (miss.value.reason, miss.value.call, miss.value.path) == ("changed", 1, path)
    assert not isinstance(miss.value, anthropic.APIError)
    assert (server.connections, gm.requests, len(gm.calls("llm:step"))) == (0, [], 1)


def test_a_miss_fails_even_if_the_agent_catches_everything(server, cassette):
    record_shop(server, cassette)
    with pytest.raises(ReplayError, match="kind") as miss, GraphMind(cassette=cassette) as gm:  # noqa: SIM117
        with contextlib.suppress(BaseException):
            run_shop(gm, server, system="Be blunt.")
    assert "was caught" in miss.value.__notes__[0]


def test_an_agent_that_retries_every_miss_for_ever_is_stopped(server, cassette):
    with pytest.raises(ReplayError, match="does not exist"), GraphMind(cassette=cassette) as gm:
        while True:
            with contextlib.suppress(Exception):
                say(gm, server)


def test_an_expected_miss_passes(server, cassette):
    record_shop(server, cassette)
    with GraphMind(cassette=cassette) as gm, gm.raises(ReplayError, match="blunt") as raised:  # noqa: SIM117
        with contextlib.suppress(Exception):
            run_shop(gm, server, system="Be blunt.")
    assert raised.value.reason == "changed"


def test_expecting_a_miss_that_does_not_come_fails(server, cassette):
    record_shop(server, cassette)
    with pytest.raises(AssertionError, match="ReplayError was expected"), GraphMind(cassette=cassette) as gm:  # noqa: SIM117
        with gm.raises(ReplayError):
            run_shop(gm, server)


@pytest.mark.parametrize("ignore", ["metadata.user_id", "metadata.*", "metadata"])
def test_ignored_fields_may_vary(ignore, server, cassette):
    record(server, cassette, {"metadata": {"user_id": "u1"}})
    with GraphMind(cassette=cassette, ignore=[ignore]) as gm:
        assert say(gm, server, metadata={"user_id": "u2"}) == "You said: Hello"
    with pytest.raises(ReplayError, match="Bye"), GraphMind(cassette=cassette, ignore=[ignore]) as gm:
        say(gm, server, "Bye", metadata={"user_id": "u1"})


def test_key_order_host_headers_and_echoed_nulls_do_not_count(server, cassette):
    def history(block):
        return [{"role": "assistant", "content": [block]}, {"content": "Go on", "role": "user"}]

    record(server, cassette, {"messages": [*ask()["messages"], *history({"type": "text", "text": "Hi"})]})
    with GraphMind(cassette=cassette) as gm:
        client = gm.wrap_client(connect(server, base_url=f"{server.url}/gateway", default_headers={"x-a": "b"}))
        messages = [*ask()["messages"], *history({"citations": None, "text": "Hi", "type": "text"})]
        assert client.beta.messages.create(**ask(messages=messages)).content[0].text == "You said: Go on"
    assert len(server.requests) == 1


@pytest.mark.parametrize(("old", "new"), [(None, "absent"), (1, True), (0, False), ("1", 1), ([1, 2], [2, 1])])
def test_near_equal_tool_arguments_do_count(old, new, server, cassette):
    def request(value):
        call = {"type": "tool_use", "id": "t1", "name": "f", "input": {} if value == "absent" else {"a": value}}
        result = {"type": "tool_result", "tool_use_id": "t1", "content": "ok"}
        turns = [{"role": "assistant", "content": [call]}, {"role": "user", "content": [result]}]
        return {"messages": [*ask()["messages"], *turns]}

    record(server, cassette, request(old))
    with pytest.raises(ReplayError, match=r"input\.a"), GraphMind(cassette=cassette) as gm:
        say(gm, server, **request(new))


def test_equal_requests_get_their_replies_in_order_once_each(server, cassette):
    server.say("first", "second")
    record(server, cassette, {}, {})
    assert len(server.requests) == 2
    with pytest.raises(ReplayError, match="recorded only 2 times") as miss, GraphMind(cassette=cassette) as gm:
        replies = [say(gm, server), say(gm, server)]
        say(gm, server)
    assert (replies, miss.value.reason, len(server.requests)) == (["first", "second"], "exhausted", 2)


@on_each_flavor
async def test_concurrent_calls_are_all_recorded_and_never_crossed(flavor, server, cassette):
    words = [f"question {number}" for number in range(16)]
    for mode in ("record", "replay", "replay"):
        random.Random(len(server.requests)).shuffle(words)
        with GraphMind(cassette=cassette, mode=mode) as gm:
            client = gm.wrap_client(flavor.client(server))

            async def one(word, client=client):
                return (await done(client.messages.create(**ask(word)))).content[0].text

            replies = await flavor.together(*[lambda word=word: one(word) for word in words])
        assert replies == [f"You said: {word}" for word in words]
    assert len(server.requests) == 16


def test_a_miss_in_a_megabyte_is_told_in_a_few_lines(server, cassette):
    filler = "lorem ipsum " * 45_000
    record(server, cassette, {"system": f"{filler}red {filler}"})
    with pytest.raises(ReplayError) as miss, GraphMind(cassette=cassette) as gm:
        say(gm, server, system=f"{filler}green {filler}")
    message = str(miss.value)
    assert len(message) < 1000
    assert all(word in message.splitlines()[0] for word in ("call 1", "system", "red", "green"))
    assert "tape.json" in message


def test_each_kind_of_miss_has_its_own_words_and_a_way_out(server, cassette):
    def miss(path, *words):
        with pytest.raises(ReplayError) as raised, GraphMind(cassette=path) as gm:
            for word in words:
                say(gm, server, word)
        assert 'mode="record"' in str(raised.value)
        return raised.value.reason, str(raised.value)

    record(server, cassette, {})
    expected = {
        ("no-cassette", "tapes.json does not exist\n  similar files beside it: tape.json"): (
            cassette.with_name("tapes.json"),
            "Hello",
        ),
        ("exhausted", "call 2 comes after the recording's end"): (cassette, "Hello", "More"),
        ("changed", "call 1 differs from its recording"): (cassette, "Bye"),
        ("unplayed", "never made 1 of its 1 recorded call"): (cassette,),
    }
    for (reason, words), arguments in expected.items():
        found_reason, message = miss(*arguments)
        assert found_reason == reason
        assert words in message


@pytest.mark.parametrize(("now", "words"), [("Hi. Bye. Now", 'added " Now"'), ("Hi.", 'removed " Bye."')])
def test_added_and_removed_words_are_called_so(now, words, server, cassette):
    record(server, cassette, {"words": "Hi. Bye."})
    with pytest.raises(ReplayError, match=f"content: {words}"), GraphMind(cassette=cassette) as gm:
        say(gm, server, now)


def test_a_base_need_not_be_played_out_if_the_test_says_so(server, cassette):
    record(server, cassette, {}, {"words": "More"})
    with GraphMind(base=cassette, allow_unplayed=True) as gm:
        say(gm, server)
    assert sources(gm) == ["recorded"]


def test_a_tool_that_broke_is_noticed_and_named(server, cassette):
    record_shop(server, cassette)
    with pytest.raises(ReplayError, match="result of the tool pay") as miss, GraphMind(cassette=cassette) as gm:
        run_shop(gm, server, {**TOOLS, "pay": lambda cents: 1 / 0})
    assert (miss.value.reason, miss.value.call) == ("changed", 3)
    assert "ZeroDivisionError" in str(miss.value)


def test_other_traffic_neither_enters_the_cassette_nor_uses_up_a_call(server, cassette):
    for mode in ("record", "replay"):
        with GraphMind(cassette=cassette, mode=mode, capture=True) as gm:
            with urllib.request.urlopen(f"{server.url}/prices") as response:
                assert json.load(response)["data"] == []
            say(gm, server)
    assert [request.path for request in server.requests] == ["/prices", "/v1/messages", "/prices"]
    assert "prices" not in cassette.read_text()


def test_control_characters_in_a_miss_stay_text(server, cassette):
    record(server, cassette, {})
    with pytest.raises(ReplayError) as miss, GraphMind(cassette=cassette) as gm:
        say(gm, server, "\x1b[2J\x9b\u202eHello")
    assert all(line.isprintable() for line in str(miss.value).split("\n"))


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"casette": "a.json"}, "Did you mean 'cassette'"),
        ({"mode": "once"}, "'replay', 'record'"),
        ({"mode": "record"}, "needs cassette="),
        ({"mode": "replay", "ignore": ["a..b"]}, "dotted paths"),
        ({"mode": "replay", "scrub": {"(": ""}}, "scrub cannot replace"),
        ({"mode": "record", "cassette": "a.json", "base": "a.json"}, "never written"),
    ],
)
def test_a_bad_option_is_named(options, words):
    with pytest.raises(UsageError, match=words):
        GraphMind(**options)
