"""A tour of the plugin. Read it from the top; `pytest tests/example` replays it with no key."""

import pytest

from pytest_graphmind import AbortError, cut_stream, http_error, reply, tool_use

from .support import BUSY, REFUNDS, TICKET, CardDeclined, handle


# 1. Record once, with --graphmind-record. From then on this replays cassettes/refund.json,
#    and fails if the agent sends anything else. The snapshot, in __snapshots__/, pins what the agent did.
@pytest.mark.graphmind(cassette="refund")
def test_refund(graphmind, client, tools, graph_snapshot):
    with graphmind.run("handle-ticket"):
        answer = handle(client, tools, TICKET)

    assert "refund" in answer.lower()
    [refund] = graphmind.calls("tool:issue_refund")
    assert refund.input == {"order_id": "4471", "cents": 1999}
    # The shop makes up a new refund id at each recording.
    assert graphmind.graph.hide(results=["refund_id"]) == graph_snapshot


# 2. A test that names no cassette gets its own file. Streams stay streams.
def test_streamed_reply(graphmind, client, tools):
    pieces = []
    answer = handle(client, tools, TICKET, on_text=pieces.append)

    assert len(pieces) > 1
    assert "".join(pieces).endswith(answer)


# 3. `base` starts from another test's recording. The refund was served from it, so no money moved.
@pytest.mark.graphmind(base="refund")
def test_replay_pays_nothing(graphmind, client, tools):
    handle(client, tools, TICKET)

    assert graphmind.calls("tool:issue_refund")[0].output["cents"] == 1999
    assert REFUNDS == []


# 4. A branch. Recording it replays the shared start, and only asks the model what it says to a declined card.
@pytest.mark.graphmind(base="refund")
def test_card_declined(graphmind, client, tools):
    graphmind.fail("tool:issue_refund", CardDeclined("the card has expired"), times=None)

    assert "card" in handle(client, tools, TICKET).lower()
    assert REFUNDS == []


# 5. An approval. The agent runs in the background and waits at the gate while the test looks and decides.
#    This never leaves the recording, so it needs no file of its own.
@pytest.mark.graphmind(base="refund")
def test_refund_waits_for_approval(graphmind, client, tools):
    hold = graphmind.hold("tool:issue_refund")
    job = graphmind.start(handle, client, tools, TICKET)

    with hold as pause:
        assert pause.input == {"order_id": "4471", "cents": 1999}
        assert pause.requests == []
        pause.abort()

    with pytest.raises(AbortError):
        job.result()


# 6. An overloaded API. The SDK's own retries absorb two failures, without the waits.
@pytest.mark.graphmind(base="refund")
def test_brief_overload_goes_unnoticed(graphmind, client, tools):
    graphmind.fail("llm:step", http_error(529), call=2, times=2)

    assert "refund" in handle(client, tools, TICKET).lower()
    assert [request.source for request in graphmind.requests][:4] == ["recorded", "fault", "fault", "recorded"]


@pytest.mark.graphmind(base="refund")
def test_lasting_overload_gets_an_apology(graphmind, client, tools):
    graphmind.fail("llm:step", http_error(529), times=None)

    assert handle(client, tools, TICKET) == BUSY


# 7. A stream that breaks off. The agent must not act on half a reply.
@pytest.mark.graphmind(base="tests/example/test_support/test_streamed_reply")
def test_cut_stream_runs_no_tool(graphmind, client, tools):
    graphmind.fail("llm:step", cut_stream(after=4))

    assert handle(client, tools, TICKET, on_text=print) == BUSY
    assert graphmind.calls("tool:*") == []


# 8. No recording at all: script the model, for a case that it rarely produces.
def test_unknown_order_is_reported_to_the_model(graphmind, client, tools):
    graphmind.answer(reply(tool_use("find_order", {"order_id": "0000"})), reply("I cannot find that order."))

    assert handle(client, tools, "Where is order 0000?") == "I cannot find that order."
    [result] = graphmind.requests[-1].body["messages"][-1]["content"]
    assert result["is_error"]
