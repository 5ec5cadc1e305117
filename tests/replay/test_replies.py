"""What a reply means: its tokens, its unfinished blocks, its server tools, and a whole message as a script."""

import json

import anthropic
import pydantic
import pytest

from pytest_graphmind import GraphMind, InvariantError, UsageError, http_error, reply
from pytest_graphmind._cassettes import store
from pytest_graphmind._wire.dialects import DEFAULT, reply_in

from ..conftest import SDK_VERSION, SHARED, ask, connect, needs_runner, needs_shared
from ..server import Raw, Says, sse, text, use

needs_newest = pytest.mark.skipif(SDK_VERSION < (2, 25), reason="this SDK lacks these fields")
plain_and_streamed = pytest.mark.parametrize("streamed", [False, True], ids=["plain", "streamed"])


def think(client, streamed, **request):
    if not streamed:
        return client.beta.messages.create(**ask(**request))
    with client.beta.messages.stream(**ask(**request)) as stream:
        return stream.get_final_message()


def as_stream(*events):
    return Raw(200, b"".join(map(sse, events)), {"content-type": "text/event-stream"})


def opening(**more):
    usage = {"input_tokens": 5, "output_tokens": 1}
    message = {"id": "msg_1", "type": "message", "role": "assistant", "model": "m", "content": [], "usage": usage}
    return {"type": "message_start", "message": message | more}


def ending(stop_reason, **usage):
    delta = {"type": "message_delta", "delta": {"stop_reason": stop_reason}, "usage": {"output_tokens": 2, **usage}}
    return delta, {"type": "message_stop"}


def iteration(kind, given, made, **more):
    return {"type": kind, "input_tokens": given, "output_tokens": made, **more}


@plain_and_streamed
@pytest.mark.parametrize(
    ("iterations", "totals"),
    [
        ([iteration("message", 4, 1), iteration("message", 6, 1)], (10, 2, 0)),
        ([iteration("compaction", 900, 70, cache_read_input_tokens=8), iteration("message", 10, 2)], (910, 72, 8)),
        ([iteration("compaction", 900, 70)], (910, 72, 0)),
        ([iteration("message", 10, 2), iteration("advisor_message", 300, 40)], (310, 42, 0)),
        ([iteration("message", 11, 5), iteration("fallback_message", 10, 2)], (21, 7, 0)),
        ([None, iteration("compaction", "many", None)], (10, 2, 0)),
    ],
    ids=["turns", "compaction", "only-compaction", "advisor", "declined-hop", "malformed"],
)
def test_usage_counts_each_iteration_once(server, cassette, streamed, iterations, totals):
    usage = {"input_tokens": 10, "output_tokens": 2, "iterations": iterations}
    server.say(as_stream(opening(), *ending("end_turn", **usage)) if streamed else Says([text("Hi")], usage=usage))
    for mode in ("record", "replay"):
        with GraphMind(cassette=cassette, mode=mode) as gm:
            think(gm.wrap_client(connect(server)), streamed)
        assert (gm.usage.input_tokens, gm.usage.output_tokens, gm.usage.cache_read_input_tokens) == totals
        gm.assert_usage(max_input_tokens=totals[0])
        with pytest.raises(InvariantError):
            gm.assert_usage(max_output_tokens=totals[1] - 1)


@needs_shared
@pytest.mark.parametrize(
    ("name", "totals"),
    [("compaction_usage_with_cache_streaming", (281, 91, 55096)), ("advisor_tool_stream", (4954, 163, 0))],
)
def test_the_usage_of_real_recordings(name, totals):
    first, *_ = stored_replies(SHARED / f"corpus/pydantic-pydantic-ai/test_anthropic_{name}.yaml")
    assert first.usage[:3] == totals


def stored_replies(path):
    return [reply_in(each.response, DEFAULT) for each in store.load(path).exchanges if each.request.is_step]


def block_events(index, block, arguments=None, **stop):
    yield {"type": "content_block_start", "index": index, "content_block": block}
    if arguments:
        delta = {"type": "input_json_delta", "partial_json": arguments}
        yield {"type": "content_block_delta", "index": index, "delta": delta}
    yield {"type": "content_block_stop", "index": index, **stop}


@needs_newest
@pytest.mark.parametrize("kind", ["tool_use", "server_tool_use", "mcp_tool_use"])
@pytest.mark.parametrize("arguments", ['{"cents": 19', '{"cents": 19}'])
def test_an_incomplete_block_is_no_call(server, kind, arguments):
    cut = block_events(0, {"type": kind, "id": "toolu_cut", "name": "pay", "input": {}}, arguments, incomplete=True)
    server.say(as_stream(opening(incomplete_content=[]), *cut, *ending("max_tokens")))
    with GraphMind() as gm:
        message = think(gm.wrap_client(connect(server)), True)
        gm.tool("pay", lambda cents: "paid")(cents=19)
    [step] = gm.calls("llm:step")
    assert step.output["content"] == message.content == []
    assert step.output["incomplete_content"] == [block.to_dict() for block in message.incomplete_content]
    assert [call.instance_id for call in gm.calls("tool:pay")] == ["call_1"]
    assert "asks for" not in str(gm.graph)


@needs_newest
def test_a_fallback_takes_the_place_of_an_incomplete_block(server):
    pay = use("pay")
    server.say(
        as_stream(
            opening(incomplete_content=[]),
            *block_events(0, {**pay, "id": "toolu_cut"}, '{"cents": 19}', incomplete=True),
            *block_events(0, {"type": "fallback", "from": {"model": "m"}, "to": {"model": "n"}}),
            *block_events(1, {**pay, "id": "toolu_whole"}, '{"cents": 19}', incomplete=False),
            *ending("tool_use"),
        )
    )
    with GraphMind() as gm:
        think(gm.wrap_client(connect(server)), True)
        gm.tool("pay", lambda cents: "paid")(cents=19)
    assert gm.calls("llm:step")[0].output["incomplete_content"] == []
    assert gm.calls("tool:pay")[0].instance_id == "toolu_whole"


SEARCH = {"type": "server_tool_use", "id": "srvtoolu_1", "name": "web_search", "input": {"query": "tides"}}
UNAVAILABLE = {"type": "web_search_tool_result_error", "error_code": "unavailable"}
PAUSED = Says([SEARCH], "pause_turn")
RESUMED = {
    "messages": [{"role": "user", "content": "Hello"}, {"role": "assistant", "content": [SEARCH]}],
    "tools": [{"type": "web_search_20250305", "name": "web_search"}],
}


def found(content):
    return [{"type": "web_search_tool_result", "tool_use_id": "srvtoolu_1", "content": content}, text("So.")]


@plain_and_streamed
@pytest.mark.parametrize(("result", "status"), [(UNAVAILABLE, "error"), ([], "ok")])
def test_a_server_tool_ends_in_the_step_that_brings_its_result(server, cassette, streamed, result, status):
    server.say(PAUSED, found(result))
    for mode in ("record", "replay"):
        with GraphMind(cassette=cassette, mode=mode) as gm:
            client = gm.wrap_client(connect(server))
            think(client, streamed)
            assert [call.status for call in gm.calls("tool:web_search")] == [None]
            think(client, streamed, **RESUMED)
        [call] = gm.calls("tool:web_search")
        assert (call.input, call.output, call.status) == ({"query": "tides"}, result, status)

    ends = [end for each in stored_replies(cassette) for end in each.server_results]
    assert [(end.failed, end.output) for end in ends] == [(status == "error", result)]


def test_a_server_tool_that_outlasts_its_run_is_not_ok(server):
    server.say(PAUSED, found(UNAVAILABLE))
    with GraphMind() as gm:
        client = gm.wrap_client(connect(server))
        with gm.run("first"):
            think(client, False)
        with gm.run("second"):
            think(client, False, **RESUMED)
    assert [call.status for call in gm.calls("tool:web_search")] == ["aborted", "error"]


def test_a_turn_may_stay_paused(server):
    with GraphMind(mode="replay") as gm:
        gm.answer(*[reply(SEARCH, stop_reason="pause_turn")] * 2)
        for _ in range(2):
            think(gm.wrap_client(connect(server)), False)
    assert [call.status for call in gm.calls("tool:web_search")] == ["aborted"] * 2


WHOLE = {
    "type": "message",
    "role": "assistant",
    "model": "claude-fallback",
    "content": [text("I will not")],
    "stop_reason": "refusal",
    "stop_sequence": None,
    "usage": {"input_tokens": 120, "output_tokens": 7, "cache_read_input_tokens": 30},
}
NEWER = {
    "stop_details": {"type": "refusal", "category": "cyber", "explanation": "No."},
    "container": {"id": "container_1", "expires_at": "2030-01-01T00:00:00Z"},
    "context_management": {"applied_edits": []},
    "usage": WHOLE["usage"] | {"iterations": [iteration("compaction", 0, 0)]},
    "incomplete_content": [{"type": "incomplete_tool_use", "tool_use_id": "t", "name": "pay", "partial_json": '{"a'}],
}


@plain_and_streamed
@pytest.mark.parametrize("form", ["dict", "object", "injected"])
@pytest.mark.parametrize("more", [{}, pytest.param(NEWER, marks=needs_newest)], ids=["old", "new"])
def test_a_whole_message_arrives_whole(server, streamed, form, more):
    whole = WHOLE | more
    with GraphMind(mode="replay") as gm:
        if form == "injected":
            gm.on("llm:step").inject(whole)
        else:
            gm.answer(whole if form == "dict" else anthropic.types.beta.BetaMessage.construct(**whole))
        message = think(gm.wrap_client(connect(server)), streamed).to_dict(mode="json", exclude_none=True)
    assert {name: message.get(name) for name in whole} == whole
    assert {name: gm.calls("llm:step")[0].output[name] for name in whole} == whole
    assert (gm.usage.input_tokens, gm.usage.output_tokens, gm.usage.cache_read_input_tokens) == (120, 7, 30)


@needs_runner
def test_what_the_sdk_parsed_is_no_part_of_a_reply(server):
    class Sum(pydantic.BaseModel):
        total: int

    server.say('{"total": 3}')
    parsed = connect(server).beta.messages.parse(**ask(), output_format=Sum)
    with GraphMind(mode="replay") as gm:
        gm.answer(parsed, reply(*parsed.content), {"content": parsed.content})
        for _ in range(3):
            think(gm.wrap_client(connect(server)), False)
    assert [call.output["content"] for call in gm.calls("llm:step")] == [[text('{"total": 3}')]] * 3


@pytest.mark.parametrize(("usage", "problem"), [(12, "a mapping of counts"), ({"input_tokens": {1}}, "JSON values")])
def test_a_bad_usage_is_refused(usage, problem):
    with GraphMind(mode="replay") as gm, pytest.raises(UsageError, match=problem):
        gm.answer(WHOLE | {"usage": usage})


@pytest.mark.parametrize(
    ("status", "kind"),
    [
        *{
            **dict.fromkeys([400, 408, 412, 422, 431, 499], "invalid_request_error"),
            **dict.fromkeys([500, 501, 502, 503], "api_error"),
            401: "authentication_error",
            402: "billing_error",
            403: "permission_error",
            404: "not_found_error",
            409: "conflict_error",
            413: "request_too_large",
            429: "rate_limit_error",
            504: "timeout_error",
            529: "overloaded_error",
        }.items()
    ],
)
def test_a_planted_status_has_its_error_type(server, status, kind):
    with GraphMind(mode="replay") as gm:
        gm.fail("llm:step", http_error(status))
        with pytest.raises(anthropic.APIStatusError) as raised:
            gm.wrap_client(connect(server, max_retries=0)).messages.create(**ask())
    assert json.loads(raised.value.response.content)["error"]["type"] == kind
