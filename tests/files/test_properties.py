"""Seeded property tests of the stored formats."""

import contextlib
import io
import json
import random

import pytest
import yaml
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from pytest_graphmind import CassetteError, GraphMind, GraphMindError
from pytest_graphmind._cassettes import event_file, files, format, store
from pytest_graphmind._cassettes.recording import Exchange, Recording, ToolResult
from pytest_graphmind._cli.main import main
from pytest_graphmind._wire import anthropic
from pytest_graphmind._wire.frames import AwsFraming, Framing
from pytest_graphmind._wire.reader import RequestReader
from pytest_graphmind._wire.response import Response

from ..conftest import ask, connect
from ..server import Raw, sse, stream_events
from .conftest import MESSAGE, interaction
from .frozen_run import CASSETTE, EVENTS

seeded = settings(derandomize=True, database=None, deadline=None, suppress_health_check=list(HealthCheck))

# A high surrogate is left out because JSON joins it with a low one that follows.
texts = st.text('az \n\r\0"\\é🙂\u2028\x85\ufeff\udc80', max_size=6)
keys = texts | st.sampled_from(["input", "events", "messages", "system", "type", "new"])
scalars = st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False, allow_infinity=False) | texts
values = st.recursive(scalars, lambda inner: st.lists(inner, max_size=3) | st.dictionaries(keys, inner), max_leaves=6)
objects = st.dictionaries(keys, values, max_size=3)
statuses = st.integers(100, 599)
responses = st.one_of(
    st.builds(Response, statuses, st.just({"content-type": "application/json"}), json=values),
    st.builds(Response, statuses, st.just({}), raw=st.binary(max_size=8)),
    st.builds(
        Response,
        statuses,
        st.just({"content-type": "text/event-stream"}),
        events=st.lists(objects | texts, max_size=3),
        ended=st.sampled_from([None, "cut", "abandoned"]),
    ),
)


@st.composite
def recordings(draw):
    # Requests draw on one small pool, so that they share, repeat and reorder their parts.
    pool = st.sampled_from([*draw(st.lists(values, min_size=1, max_size=4)), "long " * 30, 1, 1.0, True])
    fields = st.dictionaries(st.sampled_from(["system", "tools", "model", "messages"]), pool)
    bodies = st.builds(
        lambda some, more: some | more, fields, st.fixed_dictionaries({}, optional={"messages": st.lists(pool)})
    )
    urls = st.sampled_from(["https://a/v1/messages", "http://b:1/v1/messages?beta=true", "https://c/v1/files?x=%20"])
    reader = RequestReader()
    requests = st.builds(lambda url, body: reader.read("POST", url, json.dumps(body).encode(), {}), urls, bodies)
    return Recording(
        draw(st.lists(st.builds(Exchange, requests, responses, st.booleans()), max_size=5)),
        draw(st.lists(requests, max_size=1)),
        draw(st.sets(texts, max_size=2)),
        draw(st.lists(st.builds(ToolResult, texts, objects, values, st.booleans()), max_size=2)),
    )


def essence(recording):
    """As text, in which 1, 1.0 and true differ. The order of keys counts in a tool's result."""

    def request(it):
        return it.method, it.host, it.endpoint, it.url, it.body

    exchanges = [(request(it.request), vars(it.response), it.in_teardown) for it in recording.exchanges]
    results = [(it.name, it.arguments, json.dumps(it.outcome), it.raised) for it in recording.tool_results]
    whole = [exchanges, [*map(request, recording.unanswered)], sorted(recording.served_tools), results]
    return json.dumps(whole, sort_keys=True, default=repr)


@settings(seeded, max_examples=100)
@given(recordings())
def test_any_recording_survives_save_load_and_a_formatter(tmp_path, recording):
    path = tmp_path / "tape.json"
    files.replace_files({path: format.encode(recording)})
    assert essence(store.load(path)) == essence(recording)
    path.write_text(json.dumps(json.loads(path.read_bytes()), sort_keys=True))
    assert essence(store.load(path)) == essence(recording)


EVENTS_OF_A_REPLY = list(stream_events(MESSAGE, piece=3))
STREAM = b"".join(map(sse, EVENTS_OF_A_REPLY))


@pytest.mark.parametrize(
    ("framing", "content"),
    [
        (Framing, STREAM),
        (Framing, STREAM.replace(b"\n", b"\r\n")),
        (Framing, STREAM.replace(b"\n", b"\r")),
        (Framing, STREAM.replace(b"\n\n", b"\n\r\n")),
        (AwsFraming, b"".join(map(AwsFraming.encode, EVENTS_OF_A_REPLY))),
    ],
    ids=["LF", "CRLF", "CR", "mixed", "AWS"],
)
def test_a_stream_split_at_any_byte_has_the_same_frames(framing, content):
    splits = [[content[:at], content[at:]] for at in range(len(content))]
    for chunks in [*splits, [bytes([byte]) for byte in content]]:
        splitter = framing()
        items = [item for chunk in chunks for item in splitter.feed(chunk)] + splitter.finish()
        assert [frame for frame, _ in items] == EVENTS_OF_A_REPLY
        assert b"".join(data for _, data in items) == content


def test_a_stream_that_arrives_byte_by_byte_is_recorded_and_replayed_the_same(server, tmp_path):
    chunked = b"".join(b"1\r\n%c\r\n" % byte for byte in STREAM) + b"0\r\n\r\n"
    kind = {"content-type": "text/event-stream"}
    server.say(Raw(200, STREAM, kind), Raw(200, chunked, kind | {"transfer-encoding": "chunked"}))
    for name in ("whole.json", "bytes.json"):
        for mode in ("record", "replay"):
            with GraphMind(cassette=tmp_path / name, mode=mode) as gm:
                stream = gm.wrap_client(connect(server)).messages.create(**ask(stream=True))
                assert [event.to_dict() for event in stream] == EVENTS_OF_A_REPLY
    assert (tmp_path / "whole.json").read_bytes() == (tmp_path / "bytes.json").read_bytes()


ODD_VALUES = [None, True, -1, 10**30, 1.5, "", "x\ud800\x1b", [], [None], [[]], {}, {"type": []}, "tool_use", "error"]
ODD_BYTES = [
    b"",
    b"\0",
    b"\xff",
    b'"',
    b"\n",
    b"{",
    b"]",
    b": ",
    b"- ",
    b"*a ",
    b"&a ",
    b"!!set ",
    b"!!binary ",
    b"1e999",
]


def with_odd_bytes(content, chance):
    at = chance.randrange(len(content))
    return content[:at] + chance.choice(ODD_BYTES) + content[at + chance.choice([0, 1, 1, 30]) :]


def with_an_odd_value(document, chance):
    def places(value):
        for key in list(value) if isinstance(value, dict) else range(len(value)):
            yield value, key
            if isinstance(value[key], dict | list):
                yield from places(value[key])

    document = json.loads(json.dumps(document))
    holder, key = chance.choice(list(places(document)))
    if chance.random() < 0.2:
        del holder[key]
    else:
        holder[key] = chance.choice(ODD_VALUES)
    return document


OURS = json.loads(CASSETTE.read_bytes())
THEIRS = {
    "interactions": [
        interaction({"body": ..., "parsed_body": ask()}, {"body": ..., "parsed_body": MESSAGE}),
        interaction({"body": json.dumps(ask(stream=True))}, {"body": {"string": STREAM.decode()}}),
    ]
}
ENVELOPES = [json.loads(line) for line in EVENTS.read_bytes().splitlines()]
MUTANTS = {
    "bytes.json": lambda chance: with_odd_bytes(CASSETTE.read_bytes(), chance),
    "values.json": lambda chance: json.dumps(with_an_odd_value(OURS, chance)).encode(),
    "bytes.yaml": lambda chance: with_odd_bytes(yaml.safe_dump(THEIRS).encode(), chance),
    "values.yaml": lambda chance: json.dumps(with_an_odd_value(THEIRS, chance)).encode(),
    "bytes.ndjson": lambda chance: with_odd_bytes(EVENTS.read_bytes(), chance),
    "values.ndjson": lambda chance: "\n".join(map(json.dumps, with_an_odd_value(ENVELOPES, chance))).encode(),
}


def use_cassette(path, server):
    """Whatever opens can also be shown, compared, exported, drawn, and asked for a reply."""
    store.load(path)
    assert main(["show", str(path)]) == 0
    assert main(["diff", str(path), str(CASSETTE)]) in (0, 1)
    assert main(["export", str(path), "-o", str(path.with_name("out.yaml"))]) in (0, 2)
    assert main(["report", str(path), "-o", str(path.with_name("out.html"))]) in (0, 2)
    with pytest.raises(GraphMindError), GraphMind(base=path) as gm:
        gm.wrap_client(connect(server)).messages.create(**ask("Never recorded"))


def use_events(path, server):
    event_file.load(path)
    assert main(["script", str(path)]) in (0, 2)
    assert main(["report", str(path), "-o", str(path.with_name("out.html"))]) in (0, 2)


@pytest.mark.parametrize("name", MUTANTS)
def test_a_mutated_file_opens_or_is_refused(tmp_path, server, name):
    seeds, refused = range(40), 0
    for seed in seeds:
        (tmp_path / name).write_bytes(MUTANTS[name](random.Random(seed)))
        try:
            with contextlib.redirect_stdout(io.TextIOWrapper(io.BytesIO())):
                (use_events if name.endswith("ndjson") else use_cassette)(tmp_path / name, server)
        except CassetteError as error:
            assert name in str(error) and str(error).isprintable()
            refused += 1
    assert 0 < refused < len(seeds)


@pytest.mark.parametrize("framing", [Framing, AwsFraming])
@pytest.mark.parametrize("odd", ["", '","', '""', "a\nb\r\u2028\x00\x7f", "\\", "é🙂", "\ud83d"])
def test_a_row_of_deltas_is_sent_as_its_events_would_be(framing, odd):
    frames = [
        {"type": "content_block_delta", "index": index, "delta": {"type": "text_delta", "text": text}}
        for index in (0, 1)
        for text in ["a", odd, odd] * 7
    ]
    rows = anthropic.unpacked(anthropic.packed(frames))
    assert len(rows) == 2
    assert [data for row in rows for data in framing.encode_row(row)] == [*map(framing.encode, frames)]
