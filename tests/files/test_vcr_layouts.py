"""Each way in which projects store a call, as a small synthetic cassette, replayed through the real SDK."""

import base64
import gzip
import http
import io
import json
import zlib

import brotli
import pytest
import yaml
import zstandard

from pytest_graphmind import GraphMind
from pytest_graphmind._cassettes import store

from ..conftest import ask, connect
from ..server import Raw, sse, stream_events
from .conftest import MESSAGE, interaction, refusal

WORDS = MESSAGE["content"][0]["text"]
SENT, PLAIN = json.dumps(ask()).encode(), json.dumps(MESSAGE, ensure_ascii=False).encode()
STREAM = b"".join(map(sse, stream_events(MESSAGE)))
HIDDEN = ["**REDACTED**"]


def body(content, **headers):
    """A response. Its headers are named with underscores."""
    named = {name.replace("_", "-"): value for name, value in headers.items()}
    return {"body": {"string": content}, "headers": {"content-type": ["application/json"], **named}}


def raw_deflate(content):
    return zlib.compress(content, wbits=-15)


RESPONSES = {
    "usual": {},
    "parsed_body": {"body": ..., "parsed_body": MESSAGE},
    "old httpx": {"body": ..., "status": ..., "content": PLAIN.decode(), "status_code": 200},
    "old httpx, gzip": {"body": ..., "status": ..., "content": gzip.compress(PLAIN), "status_code": 200},
    "binary": body(PLAIN),
    "bare body and status": {"body": PLAIN.decode(), "status": 200},
    "status as text": {"status": {"code": "200"}},
    "status as an enum": {"status": {"code": http.HTTPStatus.OK}},
    "mapping as the string": body(MESSAGE),
    "base64_string": {"body": {"string": "", "base64_string": base64.b64encode(gzip.compress(PLAIN)).decode()}},
    "cassetter json": {"body": {"type": "json", "content": MESSAGE}, "status": 200},
    "cassetter binary": {"body": {"type": "binary", "content": PLAIN.hex()}, "status": 200},
    "gzip": body(gzip.compress(PLAIN), Content_Encoding=["gzip"]),
    "gzip, header filtered": body(gzip.compress(PLAIN)),
    "gzip as characters": body(gzip.compress(PLAIN).decode("latin-1")),
    "deflate": body(zlib.compress(PLAIN), content_encoding=["deflate"]),
    "raw deflate": body(raw_deflate(PLAIN), content_encoding=["deflate"]),
    "brotli": body(brotli.compress(PLAIN), content_encoding=["br"]),
    "brotli, headers redacted": body(brotli.compress(PLAIN), content_encoding=HIDDEN, content_type=HIDDEN),
    "zstd": body(zstandard.compress(PLAIN), content_encoding=["zstd"]),
    "zstd, header filtered": body(zstandard.compress(PLAIN)),
    **{f"stale {name}": body(PLAIN.decode(), content_encoding=[name]) for name in ("gzip", "br", "zstd", "deflate")},
    "stale length": body(PLAIN, content_length=["7"], transfer_encoding=["chunked"]),
    "no headers": {"headers": None},
    "single header values": {"headers": {"Content-Type": "application/json", "retry-after": 3}},
    "headers as pairs": {"headers": [("Content-Type", ["application/json"])]},
    "headers as bytes": {"headers": {b"Content-Type": [b"application/json"], "request-id": ["é\n"]}},
}
REQUESTS = {
    "parsed_body": {"body": ..., "parsed_body": ask()},
    "mapping, from aiohttp": {"body": ask()},
    "cassetter json": {"body": {"type": "json", "content": ask()}},
    "binary": {"body": SENT},
    "gzip": {"body": gzip.compress(SENT)},
    "BytesIO": {"body": io.BytesIO(SENT)},
    "bytearray": {"body": bytearray(SENT)},
    "iterator": {"body": iter([SENT[:5], SENT[5:]])},
    "indented": {"body": json.dumps(ask(), indent=2) + "\n"},
    "stream: false": {"body": json.dumps(ask(stream=False))},
    "lower-case method": {"method": "post"},
    "beta": {"uri": "https://api.anthropic.com:443/v1/messages?beta=true"},
    "gateway": {"uri": "http://127.0.0.1:9/v1/account/anthropic/v1/messages", "headers": {}},
    "redacted URL": {"uri": HIDDEN[0], "headers": {"anthropic-version": HIDDEN, "content-type": HIDDEN}},
}
STREAMS = {
    "text": body(STREAM.decode(), content_type=["text/event-stream; charset=utf-8"]),
    "gzip": body(gzip.compress(STREAM), content_type=["text/event-stream"]),
    "zstd in many frames": body(b"".join(zstandard.compress(sse(event)) for event in stream_events(MESSAGE))),
    "content type redacted": body(STREAM, content_type=HIDDEN),
    "CRLF": body(STREAM.replace(b"\n", b"\r\n")),
    "comments and padding": body(b": hello\n\n" + STREAM.replace(b"}\n", b"}   \n")),
    "last blank line trimmed": body(STREAM.rstrip() + b"\n"),
    "chunks": body([STREAM[:100], STREAM[100:]]),
    "cassetter text": {"body": {"type": "text", "content": STREAM.decode()}},
}


@pytest.fixture
def write(tmp_path):
    def run(*interactions):
        (tmp_path / "theirs.yaml").write_text(yaml.dump({"interactions": list(interactions), "version": 1}))
        return tmp_path / "theirs.yaml"

    return run


@pytest.fixture
def replayed(server):
    def run(path, streamed=False):
        with GraphMind(cassette=path) as gm:
            messages = gm.wrap_client(connect(server)).messages
            if streamed:
                with messages.stream(**ask()) as stream:
                    reply = stream.get_final_message()
            else:
                reply = messages.create(**ask())
        assert server.connections == 0
        assert gm.usage["output_tokens"] == 1
        return reply.content[0].text

    return run


@pytest.mark.parametrize("layout", RESPONSES)
def test_a_response(write, replayed, layout):
    assert replayed(write(interaction(response=RESPONSES[layout]))) == WORDS


@pytest.mark.parametrize("layout", REQUESTS)
def test_a_request(write, replayed, layout):
    assert replayed(write(interaction(REQUESTS[layout]))) == WORDS


@pytest.mark.parametrize("layout", STREAMS)
def test_a_stream(write, replayed, layout):
    assert replayed(write(interaction({"body": json.dumps(ask(stream=True))}, STREAMS[layout])), streamed=True) == WORDS


def tagged_names(text):
    return text.replace("content-type:", "? !!python/object/apply:multidict._multidict.istr [Content-Type]\n      :")


ONE = interaction()
USUAL = yaml.safe_dump({"interactions": [ONE], "version": 1}, allow_unicode=True)
FILES = {
    "serializer.json": json.dumps({"version": 1, "interactions": [ONE]}).encode(),
    "lists.yaml.gz": gzip.compress(
        yaml.safe_dump({"requests": [ONE["request"]], "responses": [ONE["response"]]}).encode()
    ),
    "flow.yml": yaml.safe_dump({"interactions": [ONE]}, default_flow_style=True).encode(),
    "no-suffix": USUAL.encode(),
    "windows.yaml": USUAL.replace("\n", "\r\n").encode("utf-8-sig"),
    "commented.yaml": f"# Recorded once.\n---\n{USUAL}...\n".encode(),
    "aiohttp.yaml": tagged_names(USUAL).encode(),
    "python-2.yaml": USUAL.replace("method: ", "method: !!python/unicode ").encode(),
}


@pytest.mark.parametrize("name", FILES)
def test_a_file(tmp_path, replayed, name):
    (tmp_path / name).write_bytes(FILES[name])
    assert replayed(tmp_path / name) == WORDS


def test_other_traffic_is_passed_over_however_odd(write, replayed):
    odd = {"headers": {"content-encoding": ["gzip"]}, "body": b"\x1f\x8b damaged"}
    others = [
        interaction({"uri": uri, **odd}, {"status": None, "body": 7})
        for uri in ("https://example.com/traces", "https://docs.anthropic.com/en/home", HIDDEN[0])
    ]
    assert replayed(write(*others, ONE)) == WORDS


def test_an_alias_repeats_a_call(write):
    path = write(ONE, ONE)
    assert "*id001" in path.read_text()
    assert len(store.load(path).exchanges) == 2


def test_a_token_count_behind_a_redacted_url(write, server):
    request = {"model": "m", "messages": ask()["messages"]}
    path = write(interaction({"uri": HIDDEN[0], "body": json.dumps(request)}, body('{"input_tokens": 9}')))
    with GraphMind(cassette=path) as gm:
        assert gm.wrap_client(connect(server)).messages.count_tokens(**request).input_tokens == 9


@pytest.mark.parametrize(
    ("encoding", "compress"),
    [("gzip", gzip.compress), ("br", brotli.compress), ("zstd", zstandard.compress), ("deflate", zlib.compress)],
)
def test_a_compressed_body_that_stops_short_is_refused(write, encoding, compress):
    path = write(ONE, interaction(response=body(compress(PLAIN)[:-9], content_encoding=[encoding])))
    assert f"interaction 2: its {encoding} body is damaged" in refusal(path)


@pytest.mark.parametrize(("encoding", "compress"), [("gzip", gzip.compress), ("br", brotli.compress)])
def test_a_compressed_reply_is_recorded_as_readable_text(server, cassette, encoding, compress):
    server.say(Raw(200, compress(PLAIN), {"content-encoding": encoding}))
    for mode in ("record", "replay"):
        with GraphMind(cassette=cassette, mode=mode) as gm:
            reply = gm.wrap_client(connect(server)).messages.with_raw_response.create(**ask())
        assert reply.parse().content[0].text == WORDS
    # With no such header, the HTTP library needs no decoder.
    assert "content-encoding" not in reply.headers
    assert json.loads(cassette.read_bytes())["calls"][0]["response"]["body"] == MESSAGE


@pytest.mark.parametrize("tag", ["object/apply:os.mkdir", "object/new:os.mkdir", "name:os.mkdir", "module:antigravity"])
def test_an_unsupported_tag_is_named_and_never_run(tmp_path, tag):
    (tmp_path / "theirs.yaml").write_text(f"version: 1\ninteractions: !!python/{tag} ['{tmp_path / 'made'}']\n")
    assert f"line 2 has the unsupported YAML tag !!python/{tag}" in refusal(tmp_path / "theirs.yaml")
    assert not (tmp_path / "made").exists()
