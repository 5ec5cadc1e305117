"""What a decision, a fault or a failure of the harness looks like from inside each framework."""

import contextlib

import pytest

from pytest_graphmind import AbortError, GraphMind, InvariantError, ReplayError, UsageError, reply, tool_use

from ..server import use
from .stacks import SEAMS, langchain, make_refund, openai_agents, over, pydantic_ai, strands, tool_runner

pytestmark = over(SEAMS)
both_kinds = pytest.mark.parametrize("is_async", [False, True], ids=["sync", "async"])
# What the model is told of a tool that raises. The other frameworks end their run with the error.
TOLD = {
    openai_agents: "An error occurred while running the tool",
    strands: "Error: KeyError - 'no such order'",
    tool_runner: "KeyError('no such order')",
}


def outcome(run):
    try:
        return run()
    except KeyError as error:
        return repr(error)


@both_kinds
def test_an_error_arrives_alike_if_it_is_real_planted_or_served(server, cassette, stack, dialect, is_async):
    def run(ledger):
        return outcome(lambda: stack(server, dialect, make_refund(ledger, is_async)))

    unobserved = run([KeyError("no such order")])
    assert TOLD.get(stack, "KeyError('no such order')") in unobserved
    assert unobserved.startswith("You said") == (stack not in (langchain, pydantic_ai))
    for mode, ledger in (("record", [KeyError("no such order")]), ("replay", [])):
        with GraphMind(cassette=cassette, mode=mode, replay_tools=True) as gm:
            assert (run(ledger), ledger) == (unobserved, [])
        assert [(call.status, type(call.error)) for call in gm.calls("tool:*")] == [("error", KeyError)]
    with GraphMind(capture=True) as gm:
        gm.fail("tool:refund", KeyError("no such order"))
        assert (run(ledger), ledger) == (unobserved, [])


@both_kinds
def test_a_retry_hides_the_error_and_a_result_can_be_replaced(server, stack, dialect, is_async):
    ledger = [KeyError("busy")]
    with GraphMind(capture=True) as gm:
        gm.on("tool:refund", "error").retry()
        gm.on("tool:refund", "after").inject("later")
        assert stack(server, dialect, make_refund(ledger, is_async)) == "You said: later"
    assert ([call.executions for call in gm.calls("tool:*")], ledger) == ([2], ["4471"])


def test_after_an_abort_nothing_runs_and_nothing_is_sent(server, stack, dialect):
    ledger = []
    with GraphMind(capture=True) as gm:
        gm.on("tool:refund").abort()
        with pytest.raises(Exception, match="was aborted") as raised:
            stack(server, dialect, make_refund(ledger))
    assert AbortError in (type(raised.value), type(raised.value.__cause__))
    assert (ledger, len(server.requests), gm.calls("tool:refund")[0].status) == ([], 1, "aborted")


def test_a_missing_result_fails_the_test_although_it_is_swallowed(server, stack, dialect):
    ledger = []
    with pytest.raises(ReplayError, match="refund"), GraphMind(mode="replay", replay_tools=["refund"]) as gm:
        gm.answer(reply(tool_use("refund", {"order_id": "1"})), lambda body: "Sorry.")
        with contextlib.suppress(Exception):
            stack(server, dialect, make_refund(ledger))
    assert ledger == []


@both_kinds
@pytest.mark.parametrize("name", ["refund", "pay_back"])
def test_a_wrapped_tool_is_one_node(server, cassette, stack, dialect, is_async, name):
    ledger = []
    for mode in ("record", "replay"):
        with GraphMind(cassette=cassette, mode=mode) as gm:
            tool = gm.tool(name, make_refund(ledger, is_async), replay=True)
            assert stack(server, dialect, tool) == "You said: refunded 4471"
        assert [call.node for call in gm.calls("tool:*")] == [f"tool:{name}"]
    assert ledger == ["4471"]
    if name != "refund":
        with pytest.raises(UsageError, match="its calls are tool:pay_back"):
            gm.calls("tool:refund")


def test_a_tool_that_calls_its_wrapped_worker_is_one_node_and_keeps_its_own_work(server, cassette, stack, dialect):
    def refund(order_id: str) -> str:
        """Pays an order back."""
        return worker(order_id).upper()

    ledger = []
    for mode in ("record", "replay"):
        with GraphMind(cassette=cassette, mode=mode) as gm:
            worker = gm.tool(make_refund(ledger), replay=True)
            assert stack(server, dialect, refund) == "You said: REFUNDED 4471"
        assert [call.output for call in gm.calls("tool:*")] == ["refunded 4471"]
    assert ledger == ["4471"]


def test_the_original_of_a_wrapped_tool_is_served_too(server, cassette, stack, dialect):
    original = make_refund(ledger := [])
    for mode in ("record", "replay"):
        with GraphMind(cassette=cassette, mode=mode) as gm:
            gm.wrap_tools([original], replay=True)
            stack(server, dialect, original)
    assert (ledger, len(gm.calls("tool:refund"))) == (["4471"], 1)


def test_a_tool_that_was_never_called_is_known_and_has_gates(server, stack, dialect):
    server.say("No.")
    with GraphMind(capture=True) as gm:
        stack(server, dialect, make_refund([]))
    [hint] = [event for event in gm.events if event.type == "graph.hint"]
    assert gm.calls("tool:refund") == []
    assert (hint.payload.nodes[-1].node_id, hint.payload.nodes[-1].ungated) == ("tool:refund", False)


def test_parallel_calls_keep_their_ids(server, stack, dialect):
    server.say([use("refund", order_id="1"), use("refund", order_id="1"), use("refund", order_id="2")], "Done.")
    with GraphMind(capture=True) as gm:
        stack(server, dialect, make_refund([]))
    calls = sorted(gm.calls("tool:refund"), key=lambda call: call.instance_id)
    assert [(call.instance_id[-4:], call.input["order_id"]) for call in calls] == [
        ("_1_0", "1"),
        ("_1_1", "1"),
        ("_1_2", "2"),
    ]
    with pytest.raises(InvariantError):
        gm.assert_at_most_once("tool:refund")


def test_a_misspelt_name_stops_the_body(server, cassette, stack, dialect):
    ledger = []
    with (
        pytest.raises(UsageError, match=r"names 'refnud', which is no tool of this test\. Did you mean 'refund'"),
        GraphMind(cassette=cassette, mode="record", replay_tools=["refnud"]),
        contextlib.suppress(Exception),
    ):
        stack(server, dialect, make_refund(ledger))
    assert ledger == [] and not cassette.exists()
