"""The rules against real traffic: what the API answered decides what is right."""

import json

import pytest

from pytest_graphmind import RequestRefused
from pytest_graphmind._wire.dialects import DEFAULT, reply_in
from pytest_graphmind._wire.frames import AWS, SSE
from pytest_graphmind._wire.response import Response
from pytest_graphmind.rules import check_request
from pytest_graphmind.rules._guard import Guard

from ..conftest import needs_shared
from ..corpus import FILES, messages_calls

pytestmark = [needs_shared, pytest.mark.filterwarnings("error::pytest_graphmind.GraphMindWarning")]

REFUSED_BY_THE_API = {
    "anthropic_completion_error.yaml": [("message-shape", "messages[0]")],
    "test_anthropic_explicit_effort_xhigh_unsupported_model_errors.yaml": [
        ("effort-unsupported", "output_config.effort")
    ],
}


def as_sent(call):
    body = {"model": call.bedrock_model, **call.body}
    return body, call.headers.get("anthropic-version", "2023-06-01"), call.headers.get("anthropic-beta", "")


def reply_to(call):
    kind = AWS if call.path.endswith("-response-stream") else SSE if call.body.get("stream") else "application/json"
    reply = reply_in(Response.of_content(call.status, {"content-type": kind}, call.content), DEFAULT)
    return reply.raw if reply else {}


@pytest.mark.parametrize("path", FILES, ids=lambda path: path.name)
def test_only_what_got_a_400_is_refused(path):
    guard, predicted = Guard("refuse"), []
    for call in messages_calls(path):
        found = [(each.rule, each.path) for each in check_request(*as_sent(call))]
        assert bool(found) == (call.status == 400)
        predicted += found
        if call.status == 200:
            guard.check(*as_sent(call))
            guard.observe(as_sent(call)[0], reply_to(call))
    assert predicted == REFUSED_BY_THE_API.get(path.name, [])


@pytest.mark.parametrize(
    ("change", "rule"),
    [
        (lambda messages: messages[1]["content"][0].update(thinking="Something else"), "thinking-edited"),
        (lambda messages: messages[1]["content"][0].update(signature="AAAA"), "thinking-signature-changed"),
        (lambda messages: messages[2].update(content="Well?"), "tool-result-missing"),
    ],
)
def test_a_real_tool_loop_is_refused_once_it_is_damaged(change, rule):
    (path,) = [path for path in FILES if path.name == "test_anthropic_tool_with_thinking.yaml"]
    first, second = messages_calls(path)
    guard = Guard("refuse")
    guard.observe(first.body, json.loads(first.content))
    change(second.body["messages"])
    with pytest.raises(RequestRefused) as caught:
        guard.check(second.body)
    assert [each.rule for each in caught.value.violations] == [rule]
