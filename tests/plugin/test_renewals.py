"""The lines on behaviour at the end of a recording run."""

import pytest

from ..server import use
from .conftest import RECORD, XDIST

SUITE = """
import datetime, json, uuid
SYSTEM = "Be terse." if CHANGED else "Be friendly."

def agent(gm, words):
    tools = gm.wrap_tools({"policy": lambda: "yes", "refund": lambda **given: str(uuid.uuid4())}, replay=["refund"])
    messages, client = [dict(role="user", content=words)], anthropic.Anthropic()
    while True:
        reply = client.messages.create(model="claude-haiku-4-5", max_tokens=99, system=SYSTEM, messages=messages)
        if reply.stop_reason != "tool_use":
            return
        results = []
        for call in reply.content:
            try:
                result = dict(content=tools[call.name](**call.input))
            except KeyError:
                result = dict(content="Declined", is_error=True)
            results.append(dict(type="tool_result", tool_use_id=call.id, **result))
        messages += [dict(role="assistant", content=reply.content), dict(role="user", content=results)]

@pytest.mark.parametrize("order", ["1", "2", "4471", "5120"])
def test_refund(graphmind, order):
    agent(graphmind, order)

@pytest.mark.graphmind("shared")
def test_owner(graphmind):
    agent(graphmind, "3")

@pytest.mark.graphmind(base="shared")
def test_branch(graphmind):
    graphmind.fail("tool:refund", KeyError())
    agent(graphmind, "3")

@pytest.mark.graphmind(volatile=["date"])
def test_today(graphmind):
    agent(graphmind, "2031-01-0" + "12"[CHANGED])
"""


def model(body):
    order = body["messages"][0]["content"]
    if len(body["messages"]) > 1:
        return f"Done. {body['system']}"
    if "terse" in body["system"] and order in ("4471", "5120"):
        return [use("refund", order=order, cents=2999)]
    return [use("policy"), use("refund", order=order, cents=1999)]


def summary(result):
    lines = result.stdout.lines
    return lines[next(at for at, line in enumerate(lines) if line.startswith("graphmind: ") and "written" in line) : -1]


@pytest.mark.parametrize("more", [(RECORD,), ("--graphmind-rerecord", *XDIST)], ids=["alone", "xdist"])
def test_only_the_tests_whose_calls_changed_are_named(run, server, more):
    server.respond = model
    first = summary(run(RECORD, source=SUITE, passed=7))
    assert first[1] == "7 added" and "  cassettes/shared.json" in first
    _, reworded, changed, before, now, paid = summary(run(*more, changed=True, passed=7))
    assert reworded == "5 reworded"
    assert (
        changed == "2 changed: no longer call policy; refund cents 1999 -> 2999 (test_refund[4471], test_refund[5120])"
    )
    assert before.startswith("before: 14 calls (") and now.startswith("now:    14 calls (") and "about $0.0" in now
    # The branch's cassette also holds the call that its base answered.
    assert paid.startswith("graphmind: this run made 13 calls (")
    assert len(summary(run(RECORD, changed=True, passed=7))) == 1


def test_a_new_scrub_pattern_covers_the_old_side_and_a_damaged_file_is_replaced(run, server, project):
    source = """
@pytest.mark.graphmind(scrub={"hunter\\\\d": "<secret>"} if CHANGED else {})
def test_one():
    ask(WORD)
"""
    server.say([use("log_in", word="hunter2")], [use("log_in", word="other")])
    run(RECORD, source=source, passed=1)
    assert summary(run(RECORD, changed=True, passed=1))[1] == '1 changed: log_in word "<secret>" -> "other" (test_one)'
    (project.path / "cassettes/test_it/test_one.json").write_text("<<<<<<< HEAD\n")
    assert summary(run("--graphmind-rerecord", passed=1))[1] == "1 added"
