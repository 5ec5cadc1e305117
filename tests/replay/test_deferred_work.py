"""A replay puts off or skips what it may never need. That must not change any result."""

import json
import threading

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from pytest_graphmind import GraphMind, ReplayError
from pytest_graphmind._base.backlog import Backlog
from pytest_graphmind._cassettes import files
from pytest_graphmind._cassettes.match import Matcher
from pytest_graphmind._cassettes.scrub import Scrubber
from pytest_graphmind._wire.reader import RequestReader

from ..agents import payloads, record_shop, run_shop
from ..conftest import ask, connect, connect_openai

seeded = settings(derandomize=True, database=None, deadline=None, max_examples=300)
URL = "https://example.invalid/v1/messages"
SECRET = "q7Lw0123456789Zxk4"
# Several of these have one form.
MESSAGES = [
    *({"role": "user", "content": words} for words in ("a", "b", [{"type": "text", "text": "a"}], '"}],')),
    {"content": "a", "role": "user"},
    *({"role": "user", "n": number} for number in (1, 1.0, True, None, float("nan"))),
]
histories = st.lists(st.sampled_from(MESSAGES), max_size=3)


def read(reader, content, url=URL, betas=""):
    return reader.read("POST", url, content, {"anthropic-beta": betas})


@st.composite
def requests(draw):
    body = {"messages": draw(histories), **draw(st.sampled_from([{}, {}, {"stream": False}, {"system": "a"}]))}
    url = URL + draw(st.sampled_from(["", "", "", "/count_tokens"]))
    return read(RequestReader(), json.dumps(body).encode(), url, draw(st.sampled_from(["", "", "", "beta"])))


@seeded
@given(st.lists(requests(), max_size=3), st.lists(requests(), max_size=3), st.data())
def test_requests_have_one_key_exactly_if_they_have_one_form(recorded, others, data):
    again = [read(RequestReader(), json.dumps(it.body).encode(), it.url, ",".join(it.betas)) for it in recorded]
    matcher, reference = (Matcher(Scrubber().for_matching()) for _ in range(2))
    matcher.expect(recorded)
    asked = data.draw(st.permutations(recorded + again + others))
    found = [(matcher.key(request), reference.form(request)) for request in asked]
    assert len(set(found)) == len({key for key, _ in found}) == len({form for _, form in found})


def test_a_run_that_repeats_its_recording_works_out_no_form(server, cassette, monkeypatch):
    record_shop(server, cassette)
    forms, form = [], Matcher.form
    monkeypatch.setattr(Matcher, "form", lambda *both: forms.append(1) or form(*both))
    with GraphMind(cassette=cassette) as gm:
        run_shop(gm, server)
    # Older HTTP libraries put spaces into their JSON.
    is_compact = b'": ' not in gm.requests[0]._request.messages[0].text
    assert (not forms) == is_compact


@seeded
@given(st.lists(histories, min_size=2, max_size=4), st.sampled_from([None, 1]), st.booleans(), st.data())
def test_a_growing_body_is_read_as_a_first_one_is(additions, indent, has_a_twin, data):
    reader, history = RequestReader(), []
    twin = {"before": additions[0]} if has_a_twin else {}
    for added in additions:
        # The twin may grow in place of the history.
        if twin and history and data.draw(st.booleans()):
            twin = {"before": twin["before"] + added}
        else:
            history = history + added
        content = json.dumps({**twin, "messages": history, "after": [1]}, indent=indent).encode()
        damage = data.draw(st.sampled_from([b"", b"", b"", b",", b'], "x": [0', b", \xff"]))
        content = content.replace(b'], "after"', damage + b'], "after"')
        assert json.dumps(read(reader, content).body) == json.dumps(read(RequestReader(), content).body)


@pytest.mark.parametrize("source", ["argument", "result", "header"])
def test_a_replay_hides_a_secret_that_it_met_long_before(source, server, cassette):
    with GraphMind(cassette=cassette, mode="record") as gm:
        for words in ("One", "Two"):
            gm.wrap_client(connect(server)).messages.create(**ask(words))
    first = {"default_headers": {"X-Shop-Key": SECRET}} if source == "header" else {}
    with pytest.raises(ReplayError, match="Key: <redacted>") as raised, GraphMind(cassette=cassette) as gm:
        log_in = gm.tool("log_in", lambda **given: {"password": SECRET} if source == "result" else None)
        log_in(**{"password": SECRET} if source == "argument" else {})
        gm.wrap_client(connect(server, **first)).messages.create(**ask("One"))
        gm.wrap_client(connect(server)).messages.create(**ask(f"Key: {SECRET}"))
    assert SECRET not in str(raised.value)


def test_whoever_catches_up_waits_for_work_that_another_thread_has_begun():
    backlog, begun, go_on, done = Backlog(), threading.Event(), threading.Event(), []
    backlog.add((lambda: (backlog.catch_up(), begun.set(), go_on.wait(10), done.append("work")),))
    first = threading.Thread(target=backlog.catch_up)
    first.start()
    assert begun.wait(10)
    threading.Timer(0.05, go_on.set).start()
    backlog.catch_up()
    assert done == ["work"]
    first.join()


def test_an_event_says_what_was_so_at_its_time(server):
    with GraphMind(mode="replay") as gm:
        gm.answer("Hi")
        gm.wrap_client(connect(server)).messages.create(
            **ask(tools=[{"name": "pay", "input_schema": {"type": "object"}}])
        )
        gm.tool("pay", lambda: None)
    assert payloads(gm, "graph.hint")[0]["nodes"][-1]["ungated"]


def test_usage_adds_up_over_many_replies_and_nested_runs(server):
    client = connect(server)
    with GraphMind(mode="live") as gm, gm.run("outer") as outer:
        one = gm.wrap_client(client).messages.create(**ask()).usage.output_tokens
        with gm.run("inner") as inner:
            for _ in range(110):
                gm.wrap_client(client).messages.create(**ask())
    assert one and [each.usage.output_tokens for each in (inner, outer, gm)] == [110 * one, 111 * one, 111 * one]


def test_a_retry_is_built_from_the_arguments_as_they_were_given(server):
    with GraphMind(mode="replay") as gm:
        gm.answer("One", "Two")
        gm.on("llm:step", "after", call=1).retry()
        chat = gm.wrap_client(connect_openai(server)).chat.completions
        # The SDK takes this header out of the call's options as it reads it.
        from openai._constants import OVERRIDE_CAST_TO_HEADER

        reply = chat.create(**ask(), extra_headers={OVERRIDE_CAST_TO_HEADER: object})
    assert reply["choices"][0]["message"]["content"] == "Two"


@pytest.mark.parametrize("innermost", ["[]", "{}", "[1]", '{"a": "b"}'])
def test_the_limit_of_nesting_is_exact(innermost):
    def nested(depth):
        return "[" * (depth - 1) + innermost + "]" * (depth - 1)

    assert files.parse_json(nested(files.MAX_NESTING))
    with pytest.raises(files.Unreadable, match="nested more than 200"):
        files.parse_json(nested(files.MAX_NESTING + 1))
