"""The run that frozen/ holds: one of everything that each version of the formats can store. Its replies are synthetic.

Those files are never written again. A new format version gets new files beside them.
"""

import datetime
import decimal
from pathlib import Path

import anthropic
import pytest
import requests

from ..conftest import ask, connect

CASSETTE = Path(__file__).with_name("frozen") / "version-1.json"
EVENTS = CASSETTE.with_name("version-1.events.ndjson")

TOOLS = [{"name": name, "input_schema": {"type": "object"}} for name in ("now", "charge")]
EXPECTED = {
    "arguments": [[], [("user", "Zoë"), ("cents", 5)]],
    "now": {
        "when": datetime.datetime(2026, 1, 2, 3, 4, tzinfo=datetime.UTC),
        "fee": (decimal.Decimal("0.10"), b"\xff"),
    },
    "charge": "PermissionError('declined')",
    "plain": "Your card was declined.",
    "streamed": ["Grüezi ", "🙂\u2028bye"],
    "signature": "synthetic-signature",
    "retried": "After the overload.",
    "cut": 3,
    "left": "message_start",
    "error": (404, "not_found_error"),
    "other": [["claude-synthetic"], b"\x89PNG\xff", "plain text"],
    "scripted": "Scripted.",
}


def never_run(**arguments):
    raise AssertionError("a served tool ran")


def play(gm, server, now=never_run, charge=never_run, **serving):
    """Returns what the agent saw, which is EXPECTED."""
    client = gm.wrap_client(connect(server))
    tools = gm.wrap_tools({"now": now, "charge": charge}, **serving)
    with gm.run("frozen"):
        seen = _tool_loop(client, tools) | _streams_and_errors(client)
        seen["other"] = [
            [model.id for model in client.models.list(limit=2).data],
            client.get("/v1/files/file_1/content", cast_to=bytes),
            client.get("/v1/files/file_2/content", cast_to=str),
        ]
        gm.on("llm:step").inject("Scripted.")
        seen["scripted"] = client.messages.create(**ask("Never sent")).content[0].text
        gm.emit("custom.note", {"kept": True})
    return seen


def _tool_loop(client, tools):
    request = ask("Charge Zoë", system="Be kind.", tools=TOOLS)
    uses = client.messages.create(**request).content
    seen = {"arguments": [list(use.input.items()) for use in uses], "now": tools["now"]()}
    with pytest.raises(PermissionError) as raised:
        tools["charge"](**uses[1].input)
    seen["charge"] = repr(raised.value)
    results = [
        {"type": "tool_result", "tool_use_id": uses[0].id, "content": " ".join(seen["now"])},
        {"type": "tool_result", "tool_use_id": uses[1].id, "content": seen["charge"], "is_error": True},
    ]
    request["messages"] += [{"role": "assistant", "content": uses}, {"role": "user", "content": results}]
    return seen | {"plain": client.messages.create(**request).content[0].text}


def _streams_and_errors(client):
    seen = {"cut": 0}
    with client.beta.messages.stream(**ask("Greet me")) as stream:
        seen["streamed"] = list(stream.text_stream)
        seen["signature"] = stream.get_final_message().content[0].signature
    seen["retried"] = client.messages.create(**ask("Try twice")).content[0].text
    with pytest.raises(Exception, match=r"(?i)connection"):
        for _ in client.messages.create(**ask("Break off", stream=True)):
            seen["cut"] += 1
    with client.messages.create(**ask("Leave", stream=True)) as stream:
        seen["left"] = next(stream).type
    with pytest.raises(anthropic.NotFoundError) as raised:
        client.messages.create(**ask(model="no-such-model"))
    return seen | {"error": (raised.value.status_code, raised.value.body["error"]["type"])}


VERSION_2 = CASSETTE.with_name("version-2.json")
SHOP = {r"127\.0\.0\.1:\d+": "shop.invalid"}
EXPECTED_OF_2 = {
    "beta": "With a beta.",
    "stalled": 1,
    "download": (b'{ "rows": [1.0] }\n', "attachment"),
    "order": (201, "Made", ["lang", "sid"], "gzip", '{"z":1,"status":"déjà"}'.encode()),
    "others": [b"paid", b"\x89PNG\xff"],
}


def play_version_2(gm, server):
    """What version 2 adds to that run. It returns EXPECTED_OF_2."""
    client, seen = gm.wrap_client(connect(server)), {"stalled": 0}
    seen["beta"] = client.beta.messages.create(**ask("Use a beta"), betas=["b-2", "a-1"]).content[0].text
    with pytest.raises(Exception, match=r"(?i)timed out"):
        for _ in client.messages.create(**ask("Stall", stream=True)):
            seen["stalled"] += 1
    file = client.beta.files.download("file_3", extra_headers={"anthropic-beta": "files"})
    seen["download"] = file.read(), file.headers["content-disposition"]
    query, headers = {"api_key": "dummy", "id": [1, 2]}, {"Range": "items=0-1", "X-Tenant": "ann"}
    made = requests.post(f"{server.url}/orders", params=query, headers=headers, json={"token": "tok_visa"})
    cookies = sorted(made.cookies.keys())
    seen["order"] = made.status_code, made.reason, cookies, made.headers["content-encoding"], made.content
    others = [requests.post(f"{server.url}/pay", data={"cents": 5}), requests.put(f"{server.url}/logo", data=b"\xff")]
    return seen | {"others": [response.content for response in others]}
