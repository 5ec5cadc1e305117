"""Secrets, the commands, and files from elsewhere."""

import json

import pytest
import vcr
import yaml

from pytest_graphmind import CassetteError, GraphMind
from pytest_graphmind._cli.main import main

from ..conftest import OPENAI_KEY, connect_openai
from ..model_server import PROJECT
from ..server import COOKIE, ORGANIZATION, Raw, Says, text, use
from .apis import Chat, Responses, each, each_plain
from .conftest import ANSWER, script, weather

CARD = "4111111111111111"


def all_files(folder):
    return "".join(path.read_text() for path in folder.iterdir())


@each(Chat, Responses)
def test_no_key_cookie_or_account_reaches_a_file(api, server, cassette):
    told = f"{OPENAI_KEY} {ORGANIZATION} {PROJECT} {COOKIE}"
    login = {"authorization": "mcp-token-0123456789", "headers": {"X-Account-Token": "header-secret-0123456789"}}
    server.say(Says([text(told), use("weather", city=told)], piece=5))
    with GraphMind(cassette=cassette, mode="record"):
        tools = [{"type": "mcp", "server_label": "wiki", "server_url": "https://wiki.test/mcp", **login}]
        assert api.ask(api.client(server), extra_body={"tools": tools}).text == told
    with GraphMind(cassette=cassette) as gm:
        said = api.ask(api.client(server), extra_body={"tools": tools})
    assert server.requests[0].body["tools"] == tools
    stored = all_files(cassette.parent) + said.text + repr(said.calls)
    assert [word for word in [*told.split(), "mcp-token", "header-secret"] if word in stored] == []
    assert len(gm.calls("llm:step")) == 1


def test_the_key_of_a_search_index_on_azure_stays_out(server, cassette):
    index = {"authentication": {"type": "api_key", "key": "search-key-0123456789"}}
    with GraphMind(cassette=cassette, mode="record"):
        Chat().ask(connect_openai(server), extra_body={"data_sources": [{"type": "azure_search", "parameters": index}]})
    assert "search-key" not in all_files(cassette.parent)


@each()
@pytest.mark.parametrize("arguments", [{"city": f"card {CARD}"}, {"city": int(CARD)}], ids=["text", "number"])
def test_scrubbed_arguments_stay_json_and_replay(api, arguments, server, cassette):
    written = arguments if api.name == "messages" else json.dumps(arguments, separators=(",", ":"))
    server.say([{"type": "tool_use", "name": "weather", "input": written}], "Done.")
    for mode in ("record", "replay"):
        with GraphMind(cassette=cassette, mode=mode, scrub={r"\d{16}": "<card>"}) as gm:
            assert api.loop(api.client(server), gm.wrap_tools({"weather": lambda city: "sunny"})) == "Done."
    assert CARD not in all_files(cassette.parent) + repr(gm.calls("tool:weather"))


def chunks(*deltas, end="data: [DONE]\n\n"):
    events = [{"id": "c", "choices": [{"index": 0, "delta": delta}]} for delta in deltas]
    events[-1]["choices"][0]["finish_reason"] = "stop"
    content = "".join(f"data: {json.dumps(event)}\n\n" for event in events) + end
    return Raw(200, content.encode(), {"content-type": "text/event-stream"})


def test_a_secret_is_found_in_each_text_of_a_chunk(server, cassette):
    halves = OPENAI_KEY[:4], OPENAI_KEY[4:]
    server.say(chunks(*({"content": "", "reasoning": half, "reasoning_details": [{"text": half}]} for half in halves)))
    with GraphMind(cassette=cassette, mode="record"):
        list(Chat().open_stream(connect_openai(server)))
    assert halves[1] not in all_files(cassette.parent)


def call(arguments, name=None, **more):
    return {"function": {"name": name, "arguments": arguments}, **more}


@pytest.mark.parametrize(
    "deltas",
    [
        [[call('{"n": 1}', "f", id=""), call('{"n": 2}', "f", id="")]],
        [[call('{"n": 1}', "f", id="a", index=0)], [call('{"n":', "f", id="b", index=0)], [call("2}", index=0)]],
        [[call('{"n":', "f", id="a", index=0)], [call('{"n": 2}', "f", id="b", index=1)], [call("1}", index=0)]],
        [[call('{"n":', "f", id="a", index=0)], [call("1}", "f", id="a", index=0)], [call({"n": 2}, "f", index=1)]],
    ],
    ids=["no ids or numbers", "all numbered 0", "interleaved", "name repeated, and an object"],
)
def test_odd_streams_of_calls_with_no_last_event_are_read(deltas, server, cassette):
    server.say(chunks(*({"tool_calls": calls} for calls in deltas), end=""))
    for mode in ("record", "replay"):
        with GraphMind(cassette=cassette, mode=mode) as gm:
            list(Chat().open_stream(connect_openai(server)))
        assert str(gm.graph).splitlines()[1:] == ["step 1", "  asks for f(n=1)", "  asks for f(n=2)"]


@pytest.mark.parametrize(
    "row", [[], ["text"], [{"choices": []}, "text"], [{"choices": [{"delta": {"content": ""}}]}, 1]]
)
def test_a_damaged_row_of_deltas_is_named(row, server, cassette):
    with GraphMind(cassette=cassette, mode="record"):
        list(Chat().open_stream(connect_openai(server)))
    document = json.loads(cassette.read_text())
    document["calls"][0]["response"]["events"].insert(0, row)
    cassette.write_text(json.dumps(document))
    with pytest.raises(CassetteError, match=r"calls\[0\]: a row of deltas"), GraphMind(cassette=cassette):
        pass


@each()
def test_show_words_each_dialect_alike_and_without_ids(api, recorded, capsys):
    assert main(["show", str(recorded)]) == 0
    shown = " ".join(capsys.readouterr().out.split())
    for words in (
        "user: Weather?",
        "assistant thinks: Two cities.",
        "weather #2 returns: rainy",
        f"assistant: {ANSWER}",
    ):
        assert shown.count(words) == 1
    assert shown.count('assistant calls weather #2: {"city": "Rome"}') == 1
    assert "synthetic_" not in shown


@each()
def test_stock_vcrpy_plays_an_export(api, server, cassette, tmp_path):
    script(server)
    address = server.url if api.name == "messages" else f"{server.url}/api/v1"
    with GraphMind(cassette=cassette, mode="record"):
        api.loop(api.client(server, base_url=address), {"weather": weather})
    assert main(["export", str(cassette), "-o", str(tmp_path / "same.yaml")]) == 0
    assert main(["export", str(cassette), "-o", str(tmp_path / "moved.yaml"), "--base-url", f"{server.url}/gate"]) == 0
    for name, url in (("same.yaml", address), ("moved.yaml", f"{server.url}/gate")):
        with vcr.use_cassette(str(tmp_path / name), record_mode="none", match_on=["method", "uri", "body"]):
            assert api.loop(api.client(server, base_url=url, max_retries=0), {"weather": weather}) == ANSWER
    assert len(server.requests) == 2


@each(Chat, Responses)
def test_calls_in_the_http_file_of_version_1_replay_as_steps(api, agent, server, cassette, tmp_path):
    script(server)
    with vcr.use_cassette(str(beside := tmp_path / "tape.http.yaml"), filter_headers=["authorization"]):
        api.loop(api.client(server), {"weather": weather})
    beside.write_text(yaml.safe_dump({"graphmind": 1, **yaml.safe_load(beside.read_text())}))
    with GraphMind(cassette=cassette, http=True) as gm:
        assert agent(gm) == ANSWER
    assert (len(gm.calls("llm:step")), gm.usage.output_tokens, len(server.requests)) == (2, 12, 2)


def test_the_responses_of_another_api_are_not_a_models(tmp_path, capsys):
    request = {"method": "POST", "uri": "https://surveys.test/7/responses", "body": '{"input": "Yes"}', "headers": {}}
    response = {"status": {"code": 200}, "body": {"string": "{}"}, "headers": {}}
    (file := tmp_path / "survey.yaml").write_text(
        json.dumps({"interactions": [{"request": request, "response": response}]})
    )
    assert main(["show", str(file)]) == 0
    assert "https://surveys.test/7/responses" in capsys.readouterr().out


@each_plain
def test_the_report_reads_each_dialect(api, recorded, tmp_path):
    assert main(["report", str(recorded), "-o", str(page := tmp_path / "report.html")]) == 0
    assert all(words in page.read_text() for words in ("Two cities.", "Let me look.", "rainy", ANSWER))


def test_events_with_no_names_are_read_and_scrubbed_and_stay_nameless(server, cassette):
    events = [{"type": "response.output_text.delta", "output_index": 0, "delta": half} for half in (CARD[:9], CARD[9:])]
    usage = {"input_tokens": 3, "output_tokens": 2}
    events.append({"type": "response.completed", "response": {"created_at": int(CARD), "output": [], "usage": usage}})
    content = "".join(f"data: {json.dumps(event)}\n\n" for event in events) + "data: [DONE]\n\n"
    server.say(Raw(200, content.encode(), {"content-type": "text/event-stream"}))
    for mode in ("record", "replay"):
        with GraphMind(cassette=cassette, mode=mode, scrub={r"\d{16}": "<card>"}) as gm:
            assert len(list(Responses().open_stream(connect_openai(server)))) == 3
    assert (str(gm.graph).splitlines()[-1], gm.usage.output_tokens) == ('  says: "<card>"', 2)
    assert "event:" not in cassette.read_text()


@each_plain
@pytest.mark.parametrize("mode", ["record", "rerecord"])
def test_only_its_own_vendors_key_lets_a_run_without_calls_remove_a_recording(api, mode, recorded, monkeypatch):
    own, other = ["ANTHROPIC_API_KEY", "OPENAI_API_KEY"][:: 1 if api.name == "messages" else -1]
    monkeypatch.delenv(own, raising=False)
    monkeypatch.setenv(other, "dummy")
    with pytest.raises(CassetteError, match=f"made no call and {own}"), GraphMind(cassette=recorded, mode=mode):
        pass
    assert recorded.exists()
    monkeypatch.delenv(other)
    monkeypatch.setenv(own, "dummy")
    with GraphMind(cassette=recorded, mode=mode):
        pass
    assert not recorded.exists()
