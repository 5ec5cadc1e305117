"""What a dialect reads out of the wire, for people and for the debugger, also where the wire is malformed."""

import copy
import json
import random

import pytest

from pytest_graphmind import GraphMind, reply
from pytest_graphmind._cassettes import store
from pytest_graphmind._wire.blocks import Kind, Speaker
from pytest_graphmind._wire.dialects import DIALECTS, dialect_of, reply_in
from pytest_graphmind._wire.frames import unrolled
from pytest_graphmind._wire.pieces import rewritten
from pytest_graphmind._wire.reader import RequestReader
from pytest_graphmind._wire.response import Response

from .apis import Chat, Responses, each, each_plain
from .conftest import ANSWER

ODD = [None, True, 0, -1, 1.5, "", "x", "{", [], [None], ["x"], [[]], [{}], {}, {"type": []}, {"name": {}}]


def exchanges(cassette):
    return store.load(cassette).exchanges


@each()
def test_a_history_and_a_reply_read_as_the_same_blocks(api, recorded):
    first, second = exchanges(recorded)
    dialect = dialect_of(first.request)
    blocks = dialect.reply_blocks(reply_in(first.response, dialect).raw)
    said = [(Kind.THINKING, "Two cities."), (Kind.TEXT, "Let me look."), (Kind.CALL, ""), (Kind.CALL, "")]
    assert [(block.kind, block.text) for block in blocks] == said
    history = [block for part in second.request.messages for block in dialect.message_blocks(part.value)]
    whole = [(Kind.TEXT, "Weather?"), *said, (Kind.RESULT, "sunny"), (Kind.RESULT, "rainy")]
    assert [(block.kind, block.text) for block in history] == whole
    assert [block.speaker for block in history] == [Speaker.USER, *[Speaker.MODEL] * 4, Speaker.USER, Speaker.USER]
    assert [block.id for block in history[-2:]] == [block.id for block in blocks[-2:]]
    assert blocks[-1].value == {"city": "Rome"}


@each_plain
def test_the_debuggers_masks_hide_arguments_and_results_apart(api, agent, recorded):
    with GraphMind(cassette=recorded) as gm:
        assert agent(gm) == ANSWER
    dialect, history = dialect_of(exchanges(recorded)[0].request), gm.requests[1].body[api.history]
    for masks, shown in ((("x", None), ["rainy"]), ((None, "x"), ["Rome"]), ((None, None), ["Rome", "rainy"])):
        masked = json.dumps([dialect.with_tools_masked(message, *masks) for message in history])
        assert [word for word in ("Rome", "rainy") if word in masked] == shown


def places(value):
    for key, item in value.items() if isinstance(value, dict) else enumerate(value) if isinstance(value, list) else ():
        yield value, key
        yield from places(item)


def damaged(value, draw):
    value = copy.deepcopy(value)
    for holder, key in draw.sample([*places(value)], 2):
        holder[key] = copy.deepcopy(draw.choice(ODD))
    return value


@each(Chat, Responses)
def test_no_malformed_request_or_reply_makes_a_dialect_raise(api, recorded):
    first, second = exchanges(recorded)
    dialect, draw = DIALECTS[api.name], random.Random(0)
    for _ in range(200):
        body = damaged(second.request.body, draw)
        request = RequestReader().read("POST", second.request.url, json.dumps(body).encode(), {})
        assert request.body == body
        wording = dialect.wording({})
        wording.request(1, request)
        for read in (dialect.tools, dialect.forced_format, dialect.held_conversation, dialect.instruction_blocks):
            read(request)
        for part in request.messages or ():
            for read in (dialect.turn, dialect.comparable_message, dialect.without_cache_marks, dialect.message_blocks):
                read(part.value)
            dialect.with_tools_masked(part.value, "x", "x")
        if api.streams:
            frames = [each for each in damaged(first.response.frames, draw) if isinstance(each, dict | str)]
            assert unrolled(dialect.unpacked(json.loads(json.dumps(dialect.packed(frames))))) == frames
            assert rewritten(frames, dialect, lambda rest: rest, lambda texts, _: texts) == frames
            for frame in frames:
                dialect.event_kind(frame), dialect.opened_tool_requests(frame)
            response = Response(200, {}, events=frames)
        else:
            response = Response(200, {}, json=damaged(first.response.json, draw))
        said = reply_in(response, dialect)
        wording.reply(1, said, response.frames or [])
        dialect.reply_blocks(said.raw)


@pytest.mark.parametrize("name", ["chat", "responses"])
def test_a_long_stream_is_stored_as_rows_of_texts(name):
    dialect = DIALECTS[name]
    frames = list(dialect.events_of(dialect.render(reply("word " * 1000), "gpt-synthetic", 1)))
    padded = [
        each | {"obfuscation": "x" * (at % 7)} if isinstance(each, dict) else each for at, each in enumerate(frames)
    ]
    for stream in (frames, padded):
        assert unrolled(dialect.unpacked(rows := dialect.packed(stream))) == stream
        assert len(rows) < 50
