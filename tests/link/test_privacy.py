"""What reaches the debugger: no secret, nothing hidden, and nothing past the protocol's limits."""

import json
import random
import re
import threading

import pytest

from pytest_graphmind import GraphMindWarning, reply, tool_use

from ..conftest import ask, connect
from ..server import Says, text, use
from .conftest import attached, echo

GATEWAY_KEY = "gateway-0123456789-keys"
LIMIT = 512 * 1024


def streamed(debugger, channel):
    deltas = [delta for payload in debugger.payloads("node.token") for delta in payload["deltas"]]
    return "".join(delta["v"] for delta in deltas if delta["t"] == channel)


@pytest.mark.parametrize("piece", [1, 5, 1000])
@pytest.mark.parametrize(
    ("secret", "shown", "scrub"),
    [
        (GATEWAY_KEY, "<redacted>", {}),
        ("sk-ant-dummy-of-someone-else", "<redacted>", {}),
        ("4111 1111 1111 1111", "<card>", {r"\d{4}( \d{4}){3}": "<card>"}),
    ],
)
def test_a_secret_is_nowhere_however_a_stream_splits_it(debugger, server, secret, shown, scrub, piece):
    def fails(value):
        raise ValueError(value)

    server.say(Says([text(f"It is {secret}, yes"), use("pay", card=secret)], piece=piece))
    debugger.decide = lambda _: ("inject", secret)
    with attached(debugger, {"point": "error"}, scrub=scrub, token_flush_interval=0, meta={"note": secret}) as gm:
        client = gm.wrap_client(connect(server, api_key=GATEWAY_KEY))
        with gm.run("ticket"):
            gm.tool(echo)({secret: secret})
            debugger.wait_for("node.finished")  # Before any request has shown the key.
            assert gm.tool(fails)(secret) == secret
            gm.emit("shop.note", {"note": secret})
            with client.messages.stream(**ask(secret, system=secret)) as stream:
                assert stream.get_final_text() == f"It is {secret}, yes"
    assert secret not in json.dumps(debugger.frames)
    assert streamed(debugger, "text") == f"It is {shown}, yes"
    assert json.loads(streamed(debugger, "tool-args")) == {"card": shown}
    assert [event["seq"] for event in debugger.events] == [event.seq for event in gm.events]


def test_keys_from_headers_and_the_environment_are_known_too(debugger, server, monkeypatch):
    monkeypatch.setenv("ANTHROPIC_AUTH_TOKEN", "token-0123456789")
    with attached(debugger, capture=True) as gm:
        gm.tool(echo)("token-0123456789")
        connect(server, default_headers={"x-gateway-key": GATEWAY_KEY}).messages.create(**ask(GATEWAY_KEY))
    assert "0123456789" not in json.dumps([frame["payload"] for frame in debugger.frames])
    assert debugger.payloads("node.finished")[0]["output"] == "<redacted>"


def test_ordinary_tokens_arrive_while_the_stream_is_open(debugger, server):
    heard = threading.Event()
    server.say(Says([text("Good morning, friend")], at={4: lambda: debugger.wait_for("node.token") and heard.set()}))
    with attached(debugger, token_flush_interval=0) as gm:
        list(gm.wrap_client(connect(server)).messages.create(**ask(stream=True)))
    assert heard.is_set()
    assert streamed(debugger, "text") == "Good morning, friend"


def test_an_event_that_cannot_be_scrubbed_is_not_sent(debugger):
    scrub = {"private": lambda match: 1 / 0}
    with pytest.warns(GraphMindWarning, match="kept from the debugger"), attached(debugger, {}, scrub=scrub) as gm:
        assert gm.tool("private", echo)("private") == "private"
    assert "private" not in json.dumps(debugger.frames)


@pytest.mark.parametrize(
    ("switch", "value", "visible"),
    [
        ("INPUTS", "0", "prompt said asked tokens streamed argument result injected scripted"),
        ("INPUTS", "1", "said asked tokens result injected scripted"),
        ("OUTPUTS", "true", "prompt argument"),
        ("TOOL_ARGS", "YES", "prompt said tokens result injected scripted"),
        ("TOOL_RESULTS", " on ", "prompt said asked tokens streamed argument scripted"),
    ],
)
def test_what_each_switch_hides(debugger, server, monkeypatch, switch, value, visible):
    monkeypatch.setenv(f"GRAPHMIND_HIDE_{switch}", value)
    server.say([text("<said>"), use("pay", why="<asked>")])
    with attached(debugger) as gm:
        client = gm.wrap_client(connect(server))
        list(client.messages.create(**ask("<prompt>", stream=True)))
        assert gm.tool("pay", lambda why: "<result>")("<argument>") == "<result>"
        gm.on("tool:echo").inject("<injected>")
        gm.tool(echo)(1)
        gm.on("llm:step").inject(reply("<scripted>"))
        client.messages.create(**ask())
    rest = json.dumps([frame for frame in debugger.frames if frame["type"] != "node.token"])
    seen = set(re.findall(r"<(\w+)>", rest))
    seen |= {name for name, channel in [("tokens", "text"), ("streamed", "tool-args")] if streamed(debugger, channel)}
    assert seen == set(visible.split())
    assert gm.calls("tool:pay")[0].output == "<result>"


@pytest.mark.parametrize(("switch", "visible"), [("TOOL_ARGS", {"result"}), ("TOOL_RESULTS", {"asked", "injected"})])
def test_what_a_tool_switch_hides_is_not_in_a_step_either(debugger, server, monkeypatch, switch, visible):
    monkeypatch.setenv(f"GRAPHMIND_HIDE_{switch}", "1")
    server.say([use("pay", why="<asked>")])
    with attached(debugger) as gm:
        client, request = gm.wrap_client(connect(server)), ask()
        said = client.messages.create(**request).content
        result = {"type": "tool_result", "tool_use_id": said[0].id, "content": [text("<result>")]}
        request["messages"] += [{"role": "assistant", "content": said}, {"role": "user", "content": [result]}]
        gm.on("llm:step").inject(reply(tool_use("pay", {"why": "<injected>"})))
        client.messages.create(**request)
    assert set(re.findall(r"<(\w+)>", json.dumps(debugger.frames))) == visible
    assert {"asked", "result"} <= set(re.findall(r"<(\w+)>", json.dumps([event.to_wire() for event in gm.events])))


def nested(depth, width):
    return "\x01" * 300 if depth == 0 else {f"key {number}": nested(depth - 1, width) for number in range(width)}


@pytest.mark.parametrize(
    "make",
    [
        lambda: "é" * (LIMIT // 2),
        lambda: list(range(150_000)),
        lambda: nested(4, 6),
        lambda: {"k" * LIMIT: 1},
        lambda: [random.Random(1).randbytes(1000).hex()] * 300,
    ],
    ids=["text", "list", "nested", "key", "rows"],
)
def test_a_large_payload_is_cut_and_keeps_its_types(debugger, make):
    value = make()
    with attached(debugger) as gm:
        assert gm.tool("large", lambda: value)() is value
    [payload] = debugger.payloads("node.finished")
    assert max(debugger.sizes) < LIMIT + 200
    assert type(payload["output"]) is type(value) and payload["output"]
    assert (payload["__graphmindTruncated"], payload["fields"], payload["status"]) == (True, ["output"], "ok")
    assert payload["bytes"] > LIMIT and payload["preview"].startswith('{"nodeId":"tool:large"')


def test_the_limit_itself(debugger):
    with attached(debugger) as gm:
        for extra in (0, 1):
            gm.emit("shop.note", {"a": "x" * (LIMIT - len('{"a":""}') + extra)})
        gm.emit("shop.note", {f"field {number}": "x" * 100 for number in range(6000)})
    fits, over, wide = debugger.payloads("shop.note")
    assert (len(fits["a"]), len(over["a"]), over["bytes"]) == (LIMIT - 8, 2000, LIMIT + 1)
    assert sorted(wide) == ["__graphmindTruncated", "bytes", "preview"]


def test_a_model_that_says_nan_still_gives_json(debugger, server):
    server.say([use("pay", cents=float("nan"))])
    with attached(debugger) as gm:
        gm.wrap_client(connect(server)).messages.create(**ask())
    assert debugger.payloads("node.finished")[0]["output"]["toolCalls"][0]["input"] == {"cents": None}
