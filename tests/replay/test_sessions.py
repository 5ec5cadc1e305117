"""Managed agents: a session's stream answers what is sent to the session while the stream is open."""

import collections
import contextlib
import json
import queue
import threading

import anthropic
import anyio
import pytest

from pytest_graphmind import GraphMind, ReplayError
from pytest_graphmind._engine.calls import feeds

from ..conftest import SDK_VERSION, connect
from ..flavors import PATIENCE
from ..server import Handler, MessagesServer, Raw, sse

pytestmark = pytest.mark.skipif(SDK_VERSION < (2, 25), reason="this SDK has no session runner, or an earlier one")


class Sessions(Handler):
    """Each session asks for two refunds, the second once it has the first one's result, and then ends as told."""

    def emit(self, session, kind, **fields):
        owner = self.server.owner
        event = {"id": f"sevt_{next(owner._numbers)}", "type": kind, "processed_at": "2030-01-01T00:00:00Z", **fields}
        owner.history[session].append(event)
        owner.feeds[session].put(event)
        return event["id"]

    def ask(self, session, order):
        id = self.emit(session, "agent.custom_tool_use", name="refund", input={"order": order})
        self.emit(session, "session.status_idle", stop_reason={"type": "requires_action", "event_ids": [id]})

    def do_GET(self):
        session, *rest = self.path.partition("?")[0].split("/")[3:]
        history = self.server.owner.history[session]
        if not rest:
            return self._send(Raw(200, {"id": session, "status": "idle" if len(history) > 2 else "running"}))
        if rest == ["events"]:
            return self._send(Raw(200, {"data": history[:] if len(history) > 2 else [], "next_page": None}))
        if not history:
            self.ask(session, f"{session}-1")
        self._begin(200, {"content-type": "text/event-stream", "transfer-encoding": "chunked"})
        self.close_connection = True
        while event := self.server.owner.feeds[session].get(timeout=PATIENCE):
            self.wfile.write(b"%x\r\n%b\r\n" % (len(sse(event)), sse(event)))

    def do_POST(self):
        owner, session = self.server.owner, self.path.split("/")[3]
        [result] = json.loads(self.rfile.read(int(self.headers["content-length"])))["events"]
        if owner.drops:
            owner.drops -= 1
            return self._hang_up()
        owner.requests.append(result)
        self.emit(session, result.pop("type"), **result)
        if result["content"][0]["text"].endswith("-1"):
            self.ask(session, f"{session}-2")
        else:
            self.emit(session, owner.ending, stop_reason={"type": "end_turn"})
        self._send(Raw(200, {"data": []}))


@pytest.fixture
def server():
    with MessagesServer() as running:
        running._http.RequestHandlerClass = Sessions
        running.feeds, running.history = collections.defaultdict(queue.Queue), collections.defaultdict(list)
        running.ending, running.drops = "session.status_terminated", 0
        yield running
        for feed in running.feeds.values():
            for _ in range(running.connections):
                feed.put(None)


def run_sessions(gm, server, sessions=("a",), backend="asyncio", replay=None, says="refunded", pause=0.0, **options):
    """What each session's runner reports."""
    reports = {}

    @anthropic.beta_async_tool
    async def refund(order: str) -> str:
        """Pays an order back."""
        await anyio.sleep(pause if order.startswith("a") else 0)
        return f"{says} {order}"

    async def run_one(client, session):
        tools = gm.wrap_tools([refund], replay=replay)
        runner = client.beta.sessions.events.tool_runner(session, tools=tools, **options)
        reports[session] = [(call.result["content"][0]["text"], call.posted) async for call in runner]

    async def run_all():
        with anyio.fail_after(PATIENCE):
            async with connect(server, True) as client, anyio.create_task_group() as group:
                for session in sessions:
                    group.start_soon(run_one, gm.wrap_client(client), session)

    anyio.run(run_all, backend=backend)
    return reports


def refunds(*sessions):
    return {session: [(f"refunded {session}-{number}", True) for number in (1, 2)] for session in sessions}


@pytest.mark.parametrize(
    "options",
    [{}, {"backend": "trio"}, {"replay": True}, {"environment_key": "sk-ant-dummy-environment"}],
    ids=["asyncio", "trio", "served", "environment-key"],
)
def test_the_session_runner_replays(server, cassette, options):
    for mode in ("record", "replay"):
        with GraphMind(cassette=cassette, mode=mode) as gm:
            assert run_sessions(gm, server, **options) == refunds("a")
    assert len(server.requests) == 2


def test_each_session_waits_for_its_own_slow_tool(server, cassette, monkeypatch):
    with GraphMind(cassette=cassette, mode="record") as gm:
        run_sessions(gm, server, "ab")
    monkeypatch.setattr(feeds, "_PATIENCE", 0.1)
    with GraphMind(cassette=cassette) as gm:
        assert run_sessions(gm, server, "ab", pause=0.3) == refunds("a", "b")


def test_a_runner_may_stay_until_it_has_been_idle_for_long(server, cassette, monkeypatch):
    server.ending = "session.status_idle"
    monkeypatch.setattr(feeds, "_PATIENCE", 0.1)
    for mode in ("record", "replay"):
        with GraphMind(cassette=cassette, mode=mode) as gm:
            assert run_sessions(gm, server, max_idle=0.4) == refunds("a")


def test_a_result_that_had_to_be_sent_twice_is_awaited_once(server, cassette):
    server.drops = 1
    for mode in ("record", "replay"):
        with GraphMind(cassette=cassette, mode=mode) as gm:
            assert run_sessions(gm, server) == refunds("a")


def test_a_changed_result_is_a_miss(server, cassette):
    with GraphMind(cassette=cassette, mode="record") as gm:
        run_sessions(gm, server)
    with pytest.raises(ReplayError, match="declined a-1"), GraphMind(cassette=cassette) as gm:  # noqa: SIM117
        with contextlib.suppress(ExceptionGroup):
            run_sessions(gm, server, says="declined")


def converse(gm, server, answers=2):
    """A loop written by hand, whose results are sent from other threads. Returns what happened, in order."""
    events, seen = gm.wrap_client(connect(server)).beta.sessions.events, []

    def answer(asked):
        seen.append("sent")
        content = [{"type": "text", "text": asked.input["order"]}]
        events.send(
            "a", events=[{"type": "user.custom_tool_result", "custom_tool_use_id": asked.id, "content": content}]
        )

    senders = []
    with events.stream("a") as stream:
        for event in stream:
            if event.type == "session.status_terminated":
                break
            if event.type == "user.custom_tool_result":
                seen.append("echoed")
            if event.type == "agent.custom_tool_use" and len(senders) < answers:
                senders.append(threading.Timer(0.05, answer, [event]))
                senders[-1].start()
    for sender in senders:
        sender.join()
    return seen


def test_no_event_comes_before_its_cause(server, cassette, monkeypatch):
    for mode in ("record", "replay"):
        with GraphMind(cassette=cassette, mode=mode) as gm:
            assert converse(gm, server) == ["sent", "echoed"] * 2
    monkeypatch.setattr(feeds, "_PATIENCE", 0.1)
    with pytest.raises(ReplayError, match="waits for write 1 to /v1/sessions/a"), GraphMind(cassette=cassette) as gm:
        converse(gm, server, answers=0)
