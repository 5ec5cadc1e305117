import asyncio
import logging

import pytest
import trio
from anthropic import AnthropicBedrock, AsyncAnthropic, AsyncAnthropicVertex

from pytest_graphmind import UnsupportedThinkingError, UnsupportedToolChoiceError, UsageError, reply, thinking, tool_use
from pytest_graphmind.providers import ProviderError, Request, ToolCall, anthropic, forced_tool_choice_for

from .samples import ADAPTIVE, BOUND, BUDGET, NO_THINKING, TOOLS, events, hi, said

FORCED = {"tools": TOOLS, "tool_choice": {"type": "tool", "name": "look"}}
SUMMARIZED = {"type": "adaptive", "display": "summarized"}


def test_tool_calls_round_trip_with_their_blocks_in_order(api, client, ask):
    api.answers = [reply(thinking("Plan"), "Let me", tool_use("look", {"q": "é 1"}), "and", tool_use("look")), "Done"]
    provider = anthropic(client, BUDGET)
    first = ask(provider, hi(system="Be brief.", tools=TOOLS))
    assert (first.text, first.thinking, first.stop_reason) == ("Let meand", "Plan", "tool_use")
    assert first.tool_calls[0] == ToolCall("toolu_scripted_1_2", "look", {"q": "é 1"})
    assert first.usage == {"input_tokens": 0, "output_tokens": 0}

    results = said([{"type": "tool_result", "tool_use_id": call.id, "content": "1"} for call in first.tool_calls])
    assert ask(provider, Request([said("Hi"), first.message, results], system="Be brief.", tools=TOOLS)).text == "Done"
    api.bodies[1].pop("stream", None)
    assert api.bodies[1] == {
        "model": BUDGET,
        "max_tokens": 4096,
        "system": "Be brief.",
        "tools": TOOLS,
        "messages": [
            said("Hi"),
            {
                "role": "assistant",
                "content": [
                    {"type": "thinking", "thinking": "Plan", "signature": "scripted-signature-1-0"},
                    {"type": "text", "text": "Let me"},
                    {"type": "tool_use", "id": "toolu_scripted_1_2", "name": "look", "input": {"q": "é 1"}},
                    {"type": "text", "text": "and"},
                    {"type": "tool_use", "id": "toolu_scripted_1_4", "name": "look", "input": {}},
                ],
            },
            results,
        ],
    }


def test_without_a_client_it_builds_its_own_and_can_send_the_browser_header(api, ask):
    header = {"anthropic-dangerous-direct-browser-access": "true"}
    provider = anthropic(api_key="dummy", base_url=api.url, default_headers=header, parallel_tool_calls=False)
    for model in (None, BOUND):  # Twice, and so on two event loops.
        assert ask(provider, hi(model=model, tools=TOOLS)).text == "ok"
    assert [body["model"] for body in api.bodies] == ["claude-sonnet-4-5-20250929", BOUND]
    assert header.items() <= api.headers[0].items()
    assert api.bodies[0]["tool_choice"] == {"type": "auto", "disable_parallel_tool_use": True}


def test_a_sync_client_serves_async_callers(api, ask):
    assert ask(api.provider(), hi()).text == "ok"


def test_trio(api):
    assert trio.run(anthropic(api.client(AsyncAnthropic)).acomplete, hi()).text == "ok"


def test_cloud_clients(api):
    bedrock = AnthropicBedrock(base_url=api.url, aws_access_key="a", aws_secret_key="b", aws_region="us-east-1")
    vertex = AsyncAnthropicVertex(base_url=api.url, access_token="a", project_id="p", region="r")
    anthropic(bedrock, "us.anthropic.claude-sonnet-4-5-20250929-v1:0").complete(hi(thinking_budget=2000))
    asyncio.run(anthropic(vertex, "claude-opus-4-5@20251101").acomplete(hi(thinking_budget=2000)))
    assert [path.rpartition("/")[2] for path in api.paths] == ["invoke", "claude-opus-4-5@20251101:rawPredict"]
    assert [body["thinking"] for body in api.bodies] == [{"type": "enabled", "budget_tokens": 2000}] * 2


@pytest.mark.parametrize(
    ("parallel", "fields", "sent"),
    [
        (False, {"tools": TOOLS}, {"type": "auto", "disable_parallel_tool_use": True}),
        (False, {}, None),
        (True, {"tools": TOOLS}, None),
        (False, FORCED, FORCED["tool_choice"]),
        (False, {**FORCED, "tool_choice": {"type": "any"}}, {"type": "any", "disable_parallel_tool_use": True}),
    ],
)
def test_one_tool_per_reply(api, parallel, fields, sent):
    api.provider(parallel_tool_calls=parallel).complete(hi(**fields))
    assert api.bodies[0].get("tool_choice") == sent


@pytest.mark.parametrize(
    ("model", "budget", "limit", "shape", "sent_limit"),
    [
        (BOUND, 4000, 4096, SUMMARIZED, 4096),
        (BOUND, 4096, 4096, SUMMARIZED, 5120),
        (BOUND, 10, 4096, SUMMARIZED, 4096),
        ("an-alias", 4000, 100, SUMMARIZED, 5024),
        (BUDGET, 4000, 4001, {"type": "enabled", "budget_tokens": 4000}, 4001),
        (BUDGET, 32_000, 4096, {"type": "enabled", "budget_tokens": 32_000}, 33_024),
        ("claude-opus-4-6", 1024, 4096, {"type": "enabled", "budget_tokens": 1024}, 4096),
    ],
)
def test_thinking_takes_the_shape_of_its_model(api, model, budget, limit, shape, sent_limit):
    api.provider().complete(hi(model=model, thinking_budget=budget, max_tokens=limit, temperature=1))
    assert api.bodies == [{"model": model, "max_tokens": sent_limit, "messages": [said("Hi")], "thinking": shape}]


def test_sampling_is_sent_without_thinking(api):
    api.provider(BUDGET).complete(hi(temperature=0, stop_sequences=["END"]))
    assert (api.bodies[0]["temperature"], api.bodies[0]["stop_sequences"]) == (0, ["END"])


def test_an_unsent_budget_is_logged_once_per_model(api, caplog):
    caplog.set_level(logging.INFO, "pytest_graphmind")
    provider = api.provider()
    for model in (BOUND, BOUND, BUDGET, ADAPTIVE):
        provider.complete(hi(model=model, thinking_budget=2000))
    assert [record.args for record in caplog.records if "budget" in record.msg] == [(BOUND,), (ADAPTIVE,)]


def test_an_override_changes_what_is_declared_and_sent_but_only_for_thinking(api):
    provider = api.provider(thinking_mode={"haiku-fast": "budget", "claude-opus-4-6": "adaptive", BOUND: "budget"}.get)
    modes = [provider.thinking_mode(model) for model in ("haiku-fast", "claude-opus-4-6", "other", NO_THINKING)]
    assert modes == ["budget", "adaptive", "adaptive", "none"]
    provider.complete(hi(model="haiku-fast", thinking_budget=2000))
    provider.complete(hi(model="claude-opus-4-6", thinking_budget=2000, **FORCED))
    assert [body["thinking"]["type"] for body in api.bodies] == ["enabled", "adaptive"]
    assert not forced_tool_choice_for(provider, BOUND)
    assert anthropic(thinking_mode="budget").thinking_mode("any") == "budget"


@pytest.mark.parametrize(
    ("reason", "fields"),
    [
        ("no-thinking", {"model": NO_THINKING, "thinking_budget": 1, "temperature": 0}),
        ("temperature", {"model": BUDGET, "thinking_budget": 1, "temperature": 0}),
        ("temperature", {"model": BOUND, "thinking_budget": 2000, "temperature": 0.5}),
        ("budget", {"model": BUDGET, "thinking_budget": 1023, **FORCED}),
        ("budget", {"model": BUDGET, "thinking_budget": 2000.5}),
        ("budget", {"model": BOUND, "thinking_budget": "2000"}),
        ("forced-tool-choice", {"model": BUDGET, "thinking_budget": 2000, **FORCED}),
    ],
)
def test_thinking_refusals_send_nothing(api, ask, reason, fields):
    with pytest.raises(UnsupportedThinkingError) as caught:
        ask(anthropic(base_url=api.url, api_key="dummy"), hi(**fields))
    error = caught.value
    assert (error.reason, error.provider, error.model, error.retryable) == (reason, "anthropic", fields["model"], False)
    assert api.bodies == []


@pytest.mark.parametrize("budget", [None, 2000])
def test_a_forced_choice_is_refused_only_where_the_model_is_known_to_refuse_it(api, budget):
    provider = api.provider()
    with pytest.raises(UnsupportedToolChoiceError) as caught:
        provider.complete(hi(model=BOUND, thinking_budget=budget, **FORCED))
    assert (caught.value.provider, caught.value.model, caught.value.retryable) == ("anthropic", BOUND, False)
    for model in ("claude-haiku-5-5", "claude-opus-5-5-prod"):
        provider.complete(hi(model=model, thinking_budget=budget, **FORCED))
    assert [body["tool_choice"] for body in api.bodies] == [FORCED["tool_choice"]] * 2
    assert provider.carries_forced_tool_choice


def test_one_streamed_request_gives_the_pieces_and_then_the_whole(api):
    api.answers = [reply(thinking("Hm so"), "One two", tool_use("look", {"a": 1}))]
    *pieces, last = api.provider().stream(hi(tools=TOOLS))
    assert [(chunk.thinking, chunk.text) for chunk in pieces] == [("Hm", ""), (" so", ""), ("", "One"), ("", " two")]
    assert not any(chunk.response for chunk in pieces)
    assert (last.text, last.response.text, last.response.tool_calls[0].input) == ("", "One two", {"a": 1})
    assert [body["stream"] for body in api.bodies] == [True]


def test_a_stream_that_just_stops_is_an_error_after_its_pieces(api):
    api.answers = [events("One two")[:3]]
    chunks = api.provider().stream(hi())
    assert next(chunks).text == "One"
    with pytest.raises(ProviderError, match="ended before"):
        next(chunks)


def test_half_a_tool_input_is_never_passed_on(api):
    whole = events(tool_use("look", {"a": 1}))
    api.answers = [whole[:3] + whole[4:]]
    with pytest.raises(ProviderError, match="'look' is not complete JSON") as caught:
        list(api.provider().stream(hi()))
    assert not caught.value.retryable


def test_an_answer_that_is_no_message(api):
    api.answers = [200]
    with pytest.raises(ProviderError, match="not a message"):
        api.provider().complete(hi())


def test_empty_text_and_empty_replies_are_not_sent_back(api):
    api.answers = [reply("")]
    provider = api.provider()
    provider.complete(Request([said("Hi"), provider.complete(hi()).message, said("Well?")]))
    assert api.bodies[1]["messages"] == [said("Hi"), said("Well?")]


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda api: anthropic(BUDGET), "takes a client"),
        (lambda api: api.provider(api_key="dummy"), "no use for api_key"),
        (lambda api: anthropic(api.client(AsyncAnthropic)).complete(hi()), "use acomplete"),
        (lambda api: api.provider(thinking_mode="enabled").complete(hi()), "not 'enabled'"),
        (lambda api: api.provider().complete(hi(tool_choice={"type": "any"})), "has no tools"),
        (lambda api: Request("Hi"), "list of dicts"),
        (lambda api: Request(iter([said("Hi")])), "list of dicts"),
        (lambda api: hi(tool_choice="any"), "tool_choice must be a dict"),
        (lambda api: api.provider().complete([said("Hi")]), "takes a Request.*not a list"),
    ],
)
def test_mistakes_are_named(api, mistake, message):
    with pytest.raises(UsageError, match=message):
        mistake(api)
