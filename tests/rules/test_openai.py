import copy
import json
import random
import re

import pytest

from pytest_graphmind import GraphMind, GraphMindWarning, RequestRefused, UsageError, reply, tool_use
from pytest_graphmind.rules import check_request
from pytest_graphmind.rules._guard import Guard

from ..conftest import SHARED, ask, connect, connect_openai, needs_shared
from ..corpus import content_of, interactions
from . import bodies

HI = {"role": "user", "content": "Hi"}


def chat(*messages):
    return {"model": "gpt-5", "messages": list(messages)}


def calling(*ids, arguments="{}"):
    calls = [{"id": id, "type": "function", "function": {"name": "look", "arguments": arguments}} for id in ids]
    return {"role": "assistant", "content": None, "tool_calls": calls}


def told(id="a", content="ok"):
    return {"role": "tool", "tool_call_id": id, "content": content}


def items(*input, **fields):
    return {"model": "gpt-5", "input": list(input), **fields}


def call(call_id="a", **fields):
    return {"type": "function_call", "call_id": call_id, "name": "look", "arguments": "{}", **fields}


def output(call_id="a", output="ok"):
    return {"type": "function_call_output", "call_id": call_id, "output": output}


REASONING, CALL = {"type": "reasoning", "id": "rs_1", "summary": []}, call(id="fc_1")
AFTER = {"previous_response_id": "resp_1"}
# A rule, where it strikes, what breaks it, and a near miss. The guard has seen a reply of REASONING and CALL.
CASES = [
    ("messages-empty", "messages", chat(), chat(HI)),
    ("tool-result-missing", "messages[1].tool_calls[0]", chat(HI, calling("a")), chat(HI, calling("a"), told())),
    (
        "tool-result-missing",
        "messages[0].tool_calls[1]",
        chat(calling("a", "b"), told(), HI),
        chat(calling("a", "b"), told("b"), told(), HI),
    ),
    ("tool-result-orphan", "messages[1].tool_call_id", chat(HI, told()), chat(HI, calling("a"), told())),
    (
        "tool-result-orphan",
        "messages[3].tool_call_id",
        chat(calling("a"), told(), HI, told()),
        chat(calling("a"), told(), calling("a"), told()),
    ),
    ("tool-result-duplicate", "messages[2].tool_call_id", chat(calling("a"), told(), told()), chat(HI)),
    ("tool-calls-empty", "messages[0].tool_calls", chat(calling() | {"content": "Hi"}), chat(HI)),
    (
        "assistant-content-null",
        "messages[0].content",
        chat({"role": "assistant", "content": None}),
        chat({"role": "assistant", "content": ""}),
    ),
    (
        "tool-call-id-length",
        "messages[0].tool_calls[0].id",
        chat(calling("a" * 41), told("a" * 41)),
        chat(calling("a" * 40), told("a" * 40)),
    ),
    ("message-shape", "messages[1].content", chat(calling("a"), told(content=None)), chat(calling("a"), told("a", ""))),
    (
        "message-shape",
        "messages[0].tool_calls[0].function.arguments",
        chat(calling("a", arguments={}), told()),
        chat(calling("a", arguments='{"cut'), told()),
    ),
    ("tool-result-missing", "input[0]", items(call(), HI), items(call(), HI, output())),
    ("tool-result-missing", "input[0]", items(call()), items(call(**{"async": True}))),
    ("tool-result-missing", "previous_response_id", items(HI, **AFTER), items(output(), **AFTER)),
    ("tool-result-orphan", "input[0].call_id", items(output()), items(output(), conversation="conv_1")),
    ("tool-result-orphan", "input[0].call_id", items(output()), items(output(), previous_response_id="resp_unseen")),
    ("tool-result-orphan", "input[1].call_id", items(HI, output()), items({"id": "fc_9"}, output())),
    ("tool-result-orphan", "input[1].call_id", items(output(), output("b"), **AFTER), items(output(), HI, **AFTER)),
    ("message-shape", "input[1].output", items(call(), output(output={})), items(call(), output(output=[]))),
    (
        "tool-call-id-length",
        "input[0].call_id",
        items(call("a" * 65), output("a" * 65)),
        items(call("a" * 64), output("a" * 64)),
    ),
    ("item-id-duplicate", "input[0].id", items(CALL, output(), **AFTER), items(REASONING, CALL, output())),
    ("reasoning-alone", "input[0]", items(REASONING, HI), items(REASONING, call(), output())),
    ("reasoning-missing", "input[0]", items(CALL, output()), items(CALL, output(), store=False)),
]


def api_of(body):
    return "responses" if "input" in body else "chat"


@pytest.mark.filterwarnings("error::pytest_graphmind.GraphMindWarning")
@pytest.mark.parametrize(("rule", "path", "broken", "near_miss"), CASES)
def test_a_broken_history_is_refused_and_a_near_miss_is_not(rule, path, broken, near_miss):
    guard = Guard("refuse")
    guard.observe(items(HI), {"id": "resp_1", "output": [REASONING, CALL]}, "responses")
    guard.check(near_miss, api=api_of(near_miss))
    with pytest.raises(RequestRefused) as caught:
        guard.check(broken, api=api_of(broken))
    assert [(each.rule, each.path) for each in caught.value.violations] == [(rule, path)]


@pytest.mark.parametrize(
    ("api", "model", "host", "severity"),
    [
        ("chat", "gpt-5", "127.0.0.1", "refuse"),
        ("chat", "openai/o3-mini", "openrouter.ai", "refuse"),
        ("chat", "ft:gpt-4o:acme::1", "proxy.invalid", "refuse"),
        ("chat", "qwen3", "api.openai.com", "refuse"),
        ("chat", "support-bot", "acme.openai.azure.com", "refuse"),
        ("chat", "support-bot", None, "refuse"),
        ("chat", "DeepSeek-R1", "acme.openai.azure.com", "warn"),
        ("chat", "openai/gpt-oss-120b", "api.groq.com", "warn"),
        ("chat", "claude-haiku-4-5", "api.anthropic.com", "warn"),
        ("chat", "smollm2", "127.0.0.1", "warn"),
        ("chat", "smollm2", "api.openai.com.invalid", "warn"),
        ("messages", "claude-haiku-4-5", "127.0.0.1", "refuse"),
        ("messages", "support-bot", "api.anthropic.com", "refuse"),
        ("messages", "arn:aws:bedrock:profile/x1", "bedrock-runtime.us-east-1.amazonaws.com", "refuse"),
        ("messages", "smollm2", "127.0.0.1", "warn"),
        ("messages", "gpt-5", None, "warn"),
    ],
)
def test_only_the_vendors_own_model_or_host_is_refused_for(api, model, host, severity):
    body = chat(HI, told()) if api == "chat" else bodies.body(bodies.user(bodies.result()))
    assert [each.severity for each in check_request(body | {"model": model}, api=api, host=host)] == [severity]


def test_an_unknown_api_is_an_error():
    with pytest.raises(UsageError, match="api= takes"):
        check_request(chat(HI), api="openai")


def test_no_json_breaks_the_rules():
    rng = random.Random(1)
    for body in [copy.deepcopy(case[2]) for case in CASES for _ in range(40)]:
        api, at = api_of(body), body
        while isinstance(at, dict | list) and at:
            holder, key = at, rng.choice([*at] if isinstance(at, dict) else range(len(at)))
            at = holder[key] if rng.random() < 0.8 else None
        holder[key] = rng.choice([None, 7, "", [], {}, [[]], [{}], {"type": []}])
        Guard("warn").observe(body, body, api)
        assert all(each.path for each in check_request(body, api=api))


def recorded_calls():
    for path in sorted(SHARED.glob("corpus-openai/*/*.yaml")):
        for item in interactions(path):
            request, response = item["request"], item["response"]
            if re.search(r"/(chat/completions|responses)(\?|$)", request["uri"]) and request["method"] == "POST":
                status = response.get("status_code") or response["status"]["code"]
                yield request["uri"].split("/")[2], json.loads(content_of(request)), status
    for path in sorted(SHARED.glob("facts/llama-server/wire/*.txt")):
        for body, status in re.findall(
            r">>> POST /v1/(?:chat/completions|responses)\n(.*)\n<<< (\d+)", path.read_text()
        ):
            yield "127.0.0.1", json.loads(body), int(status)


@needs_shared
def test_nothing_that_a_real_server_took_is_refused_and_damage_to_it_is_found():
    found, damaged = [], 0
    for host, body, status in recorded_calls():
        api = api_of(body)
        if status == 200:
            found += [(host, each.rule, each.severity) for each in check_request(body, api=api, host=host)]
        history = body.get("messages") or body.get("input")
        if isinstance(history, list) and {"tool_call_id", "call_id"} & history[-1].keys() and len(history) > 2:
            history[-1] = HI
            assert "tool-result-missing" in [each.rule for each in check_request(body, api=api, host=host)]
            damaged += 1
    assert damaged > 15
    assert sorted(found) == [("127.0.0.1", "tool-result-missing", "warn"), ("127.0.0.1", "tool-result-orphan", "warn")]


def test_a_harness_only_warns_of_another_vendors_model_on_another_host(server):
    with GraphMind(mode="live", rules="refuse") as gm, pytest.warns(GraphMindWarning, match="tool-result-orphan"):
        gm.wrap_client(connect(server)).messages.create(**ask([bodies.result()], model="smollm2"))
    assert len(server.requests) == 1


@pytest.mark.parametrize("api", ["chat", "responses"])
def test_a_harness_refuses_a_dropped_result_before_it_is_sent(server, api):
    with GraphMind(mode="replay") as gm:
        gm.answer(reply(tool_use("look", {})))
        client = gm.wrap_client(connect_openai(server))
        if api == "chat":
            first = client.chat.completions.create(**chat(HI)).choices[0].message
            with gm.raises(RequestRefused, match="tool-result-missing"):
                client.chat.completions.create(**chat(HI, first, HI))
        else:
            first = client.responses.create(**items(HI), stream=True)
            previous = list(first)[-1].response.id
            with gm.raises(RequestRefused, match="previous_response_id: .*tool-result-missing"):
                client.responses.create(**items(HI, previous_response_id=previous))
    assert not server.requests


def test_what_a_lenient_server_answered_replays_without_its_address(server, cassette):
    broken = chat(HI, told()) | {"model": "smollm2"}
    with GraphMind(cassette=cassette, mode="record") as gm, pytest.warns(GraphMindWarning, match="orphan"):
        said = gm.wrap_client(connect_openai(server)).chat.completions.create(**broken)
    with GraphMind(cassette=cassette) as gm:
        assert gm.wrap_client(connect_openai(server, base_url=None)).chat.completions.create(**broken) == said
