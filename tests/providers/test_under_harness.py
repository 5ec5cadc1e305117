import asyncio
import json
import time

import anyio
import pytest
from anthropic import APIConnectionError, APIStatusError

from pytest_graphmind import (
    AbortError,
    CassetteError,
    GraphMind,
    ReplayError,
    RequestRefused,
    connection_error,
    cut_stream,
    http_error,
    reply,
    stream_error,
    thinking,
    timeout,
    tool_use,
)
from pytest_graphmind._base.io import ASYNC, SYNC
from pytest_graphmind.providers import (
    Agent,
    CircuitOpenError,
    Request,
    anthropic,
    invoke_model_gateway,
    mock,
    with_circuit_breaker,
    with_fallback,
    with_retry,
)

from .samples import ADAPTIVE, BUDGET, hi, said

pytestmark = pytest.mark.filterwarnings("error::pytest_graphmind.GraphMindWarning")

STRICT = "claude-opus-5-6"
SCRIPT = [reply(thinking("SECRET"), tool_use("get_order", {"order_id": "4471"})), '{"shipped": true}']


@pytest.fixture
def never_sleeps(monkeypatch):
    def short(sleep):
        def checked(seconds):
            assert seconds < 0.01, f"slept for {seconds} s"
            return sleep(seconds)

        return checked

    monkeypatch.setattr(time, "sleep", short(time.sleep))
    monkeypatch.setattr(anyio, "sleep", short(anyio.sleep))


def check_the_agent(provider):
    asked = []

    def get_order(order_id: str):
        asked.append(order_id)
        return "shipped"

    schema = {"type": "object", "required": ["shipped"]}
    agent = Agent(provider, STRICT, tools={"get_order": get_order}, thinking_budget=2000, output_schema=schema)
    assert agent.run("Has 4471 shipped?") == {"shipped": True}
    assert asked == ["4471"]


def test_one_agent_test_passes_on_the_mock_and_over_a_cassette(api, tmp_path):
    check_the_agent(mock(replies=SCRIPT))

    api.answers = list(SCRIPT)
    for mode, source in (("record", "live"), ("replay", "recorded")):
        with GraphMind(cassette=tmp_path / "agent.json", mode=mode) as gm:
            check_the_agent(anthropic(gm.wrap_client(api.client())))
        assert [request.source for request in gm.requests] == [source] * 2
        assert [request.body for request in gm.requests] == api.bodies


def test_the_gateway_is_recorded_and_replays_without_its_key(api, tmp_path, ask):
    api.answers = ["From the gateway"]
    for mode, keys in (("record", {BUDGET: "dummy-gate-key"}), ("replay", {})):
        with GraphMind(cassette=tmp_path / "gateway.json", mode=mode, capture=True) as gm:
            provider = invoke_model_gateway(api.url, api_key=keys.__getitem__, api_key_header="x-key", model=BUDGET)
            assert ask(provider, hi(temperature=0)).text == "From the gateway"
        assert len(gm.calls("llm:step")) == 1
    assert [headers["x-key"] for headers in api.headers] == ["dummy-gate-key"]
    assert "dummy-gate-key" not in "".join(path.read_text() for path in tmp_path.glob("gateway*"))


@pytest.mark.parametrize(
    "fault",
    [http_error(429), http_error(529), connection_error(), timeout(), cut_stream(after=1), stream_error(after=1)],
    ids=repr,
)
def test_faults_drive_retry_without_sleeping(client, ask, never_sleeps, fault):
    waits = []
    with GraphMind(mode="replay") as gm:
        gm.fail("llm:step", fault, times=2)
        gm.answer(reply("Hello"))
        provider = with_retry(anthropic(gm.wrap_client(client)), on_retry=lambda *heard: waits.append(heard[-1]))
        assert ask(provider, hi()).text == "Hello"
    assert [request.source for request in gm.requests] == ["fault", "fault", "scripted"]
    assert waits == [0.2, 0.4]


def test_faults_drive_the_breaker_and_the_fallback_without_sleeping(api, never_sleeps):
    now = [0]
    with GraphMind(mode="replay") as gm:
        gm.fail("llm:step", connection_error(), times=2)
        gm.answer(lambda body: reply(body["model"]))
        client = gm.wrap_client(api.client())
        breaker = with_circuit_breaker(anthropic(client, ADAPTIVE), 2, success_threshold=1, clock=lambda: now[0])
        with pytest.raises(CircuitOpenError) as caught:
            with_retry(breaker, 4).complete(hi())
        assert isinstance(caught.value.__cause__, APIConnectionError)

        agent = Agent(with_fallback(breaker, anthropic(client, BUDGET)))
        assert agent.run("Hi") == BUDGET
        now[0] = 30
        assert (agent.run("Hi"), breaker.state) == (ADAPTIVE, "closed")
    assert [request.body["model"] for request in gm.requests] == [ADAPTIVE, ADAPTIVE, BUDGET, ADAPTIVE]


def test_a_recorded_failure_replays_without_the_wait(api, tmp_path, request):
    api.answers = [(429, {"retry-after-ms": "50"}), "Hello"]
    for mode in ("record", "replay"):
        with GraphMind(cassette=tmp_path / "busy.json", mode=mode) as gm:
            assert (
                with_retry(anthropic(gm.wrap_client(api.client())), initial_delay=0.02).complete(hi()).text == "Hello"
            )
        assert len(gm.requests) == 2
        request.getfixturevalue("never_sleeps")


@pytest.mark.parametrize("kind", [ReplayError, RequestRefused, AbortError])
def test_the_harness_errors_pass_through_the_wrappers(api, kind):
    second = mock()
    with GraphMind(mode="replay") as gm:
        if kind is AbortError:
            gm.on("llm:step").abort()
        breaker = with_circuit_breaker(anthropic(gm.wrap_client(api.client())), 1)
        with gm.raises(kind):
            with_retry(with_fallback(breaker, second)).complete(Request([said("" if kind is RequestRefused else "Hi")]))
    assert (second.requests, breaker.state, api.bodies, len(gm.calls("llm:step"))) == ([], "closed", [], 1)


@pytest.mark.parametrize("is_async", [False, True])
def test_an_abort_ends_a_real_wait(api, is_async, cassette, monkeypatch):
    api.answers, slept = [(429, {"retry-after": "600"})], []

    async def sleep_and_be_aborted(io, seconds):
        slept.append(seconds)
        run.aborted.set()

    monkeypatch.setattr(type(ASYNC if is_async else SYNC), "sleep", sleep_and_be_aborted)
    gm = GraphMind(cassette=cassette, mode="record")
    with pytest.raises(CassetteError, match="429 as its last answer"), gm, gm.run("job") as run:
        provider = with_retry(anthropic(gm.wrap_client(api.client())), max_delay=600)
        with pytest.raises(AbortError):
            asyncio.run(provider.acomplete(hi())) if is_async else provider.complete(hi())
    assert (len(api.bodies), slept) == (1, [0.05])


def test_a_fault_in_the_middle_of_a_stream_is_not_hidden(api):
    with GraphMind(mode="replay") as gm:
        gm.fail("llm:step", stream_error(after=3))
        gm.answer(lambda body: reply("One two"))
        with pytest.raises(APIStatusError):
            Agent(with_retry(anthropic(gm.wrap_client(api.client())))).run("Hi", on_text=print)
    assert len(gm.requests) == 1


def test_each_omitted_block_is_one_event_and_the_repaired_request_passes_the_rules(api):
    history = []
    with GraphMind(mode="replay") as gm:
        gm.answer(reply(thinking("SECRET a"), thinking("SECRET b"), "One"), reply(thinking("c"), "Two"), reply("Three"))
        provider = with_retry(anthropic(gm.wrap_client(api.client()), STRICT))
        Agent(provider, system="Old").run("A", history=history)
        gm.fail("llm:step", http_error(500))
        for text in "BC":
            Agent(provider, system="New").run(text, history=history)
    omitted = [wire for event in gm.events if "thinking_omitted" in json.dumps(wire := event.to_wire())]
    expected = {"message_index": 1, "reason": "prefix-changed", "provider": "anthropic", "model": STRICT}
    assert len(omitted) == 2
    for index, event in enumerate(omitted):
        assert event["payload"].items() >= {**expected, "block_index": index, "phase": "prepared"}.items()
    assert "SECRET" not in json.dumps(omitted) and "scripted-signature" not in json.dumps(omitted)


def test_wrapped_tools_keep_their_schema_and_their_gates(api):
    def refund(cents: int):
        raise AssertionError("the body must not run")

    with GraphMind(mode="replay") as gm:
        gm.answer(reply(tool_use("refund", {"cents": 5}, id="toolu_1")), reply("Done"))
        gm.on("tool:refund").inject("refunded")
        Agent(anthropic(gm.wrap_client(api.client())), tools=gm.wrap_tools({"refund": refund})).run("Go")
    assert [(call.instance_id, call.input) for call in gm.calls("tool:refund")] == [("toolu_1", {"cents": 5})]
    assert gm.requests[0].body["tools"][0]["input_schema"]["properties"] == {"cents": {"type": "integer"}}
    assert gm.requests[1].body["messages"][2]["content"][0]["content"] == "refunded"
