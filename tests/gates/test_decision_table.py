"""Every cell of the decision table, for tools and model steps, on threads, asyncio and trio.

Each cell is decided once by a script and once from a hold. The work counts what it really did.
"""

import anthropic
import pytest

from pytest_graphmind import AbortError, GraphMind, InvariantError, cut_stream, reply, stream_error

from ..agents import payloads
from ..conftest import ask
from ..flavors import done, listed, on_each_flavor
from ..server import error

ORIGINAL = "the original error"
# (gate, decision): (what the caller gets, how often the work ran). At the error gate, the first run failed.
TABLE = {
    ("before", "proceed"): ("run 1", 1),
    ("before", "inject"): ("injected", 0),
    ("before", "retry"): ("run 1", 1),
    ("before", "abort"): (AbortError, 0),
    ("after", "proceed"): ("run 1", 1),
    ("after", "inject"): ("injected", 1),
    ("after", "retry"): ("run 2", 2),
    ("after", "abort"): (AbortError, 1),
    ("error", "proceed"): (ORIGINAL, 1),
    ("error", "inject"): ("injected", 1),
    ("error", "retry"): ("run 2", 2),
    ("error", "abort"): (AbortError, 1),
}


class Tool:
    node, error, injected = "tool:work", KeyError, "injected"

    def __init__(self, gm, flavor, server, fails):
        self.runs = 0

        def work():
            self.runs += 1
            if fails and self.runs == 1:
                raise KeyError(ORIGINAL)
            return f"run {self.runs}"

        self._work = gm.tool("work", flavor.tool(work))

    async def __call__(self):
        return await done(self._work())


class PlainStep:
    node, error, injected = "llm:step", anthropic.BadRequestError, reply("injected")

    def __init__(self, gm, flavor, server, fails):
        server.say(error(400, message=ORIGINAL) if fails else "run 1", "run 2")
        self._flavor, self._server, self._messages = flavor, server, gm.wrap_client(flavor.client(server)).messages

    @property
    def runs(self):
        return len(self._server.requests)

    async def __call__(self):
        message = await done(self._messages.create(**ask()))
        assert type(message) is anthropic.types.Message
        return message.content[0].text


class StreamedStep(PlainStep):
    async def __call__(self):
        async with self._flavor.entered(self._messages.stream(**ask())) as stream:
            return "".join(await listed(stream.text_stream))


def decide(target, decision, work):
    getattr(target, decision)(*[work.injected] * (decision == "inject"))


@on_each_flavor
@pytest.mark.parametrize("by", ["script", "hold"])
@pytest.mark.parametrize(("point", "decision"), TABLE)
@pytest.mark.parametrize("kind", [Tool, PlainStep, StreamedStep])
async def test_cell(flavor, kind, point, decision, by, server, cassette):
    expected, runs = TABLE[point, decision]
    too_late = kind is StreamedStep and point == "after" and decision in ("inject", "retry")
    with GraphMind(cassette=cassette, mode="record") as gm:
        work = kind(gm, flavor, server, fails=point == "error")
        if by == "script":
            decide(gm.on(work.node, point), decision, work)
        else:
            hold = gm.hold(work.node, point, dwell=0, timeout=20)

        async def attend():
            if by == "hold":
                async with flavor.entered(hold) as pause:
                    assert work.runs == (point != "before")
                    assert (pause.error is not None, pause.output is not None) == (point == "error", point == "after")
                    decide(pause, decision, work)

        if too_late:
            with gm.raises(InvariantError, match="only proceed and abort can apply"):
                outcome, attended = await flavor.together(work, attend)
            expected, runs = InvariantError, 1
        else:
            outcome, attended = await flavor.together(work, attend)

    assert attended is None
    if expected == ORIGINAL:
        assert isinstance(outcome, work.error) and ORIGINAL in str(outcome)
    else:
        assert (type(outcome) if isinstance(outcome, Exception) else outcome) == expected
    [call] = gm.calls(work.node)
    status = "aborted" if decision == "abort" else "error" if isinstance(outcome, Exception) else "ok"
    assert (work.runs, call.executions, call.status, call.injected) == (runs, runs, status, expected == "injected")
    assert [paused["point"] for paused in payloads(gm, "exec.paused")] == [point]
    assert [resumed["action"] for resumed in payloads(gm, "exec.resumed")] == [decision.replace("proceed", "continue")]


@on_each_flavor
@pytest.mark.parametrize("fault", [cut_stream, stream_error])
@pytest.mark.parametrize("delivered", [0, 3])
@pytest.mark.parametrize("decision", ["proceed", "inject", "retry", "abort"])
async def test_the_error_gate_inside_a_stream(flavor, fault, delivered, decision, server):
    with GraphMind(mode="replay") as gm:
        gm.answer(reply("the whole reply"))
        gm.fail("llm:step", fault(after=delivered))
        work = StreamedStep(gm, flavor, server, fails=False)
        decide(gm.on("llm:step", "error"), decision, work)
        if delivered and decision in ("inject", "retry"):
            with gm.raises(InvariantError, match="already been delivered"):
                await work()
        elif decision in ("inject", "retry"):
            assert await work() == {"inject": "injected", "retry": "the whole reply"}[decision]
        else:
            with pytest.raises(Exception, match="aborted" if decision == "abort" else "(?i)connection|overloaded"):
                await work()
    assert server.connections == 0


@on_each_flavor
@pytest.mark.parametrize("kind", [Tool, PlainStep])
async def test_a_retry_passes_the_before_gate_again(flavor, kind, server, cassette):
    with GraphMind(cassette=cassette, mode="record") as gm:
        work = kind(gm, flavor, server, fails=True)
        gm.on(work.node, "error").retry()
        gm.on(work.node).proceed().inject(work.injected)
        assert await work() == "injected"
    assert [paused["point"] for paused in payloads(gm, "exec.paused")] == ["before", "error", "before"]


@on_each_flavor
async def test_a_streams_after_gate_comes_just_before_message_stop(flavor, server):
    events = []
    with GraphMind(mode="replay") as gm:
        gm.answer(reply("Hi"))
        gm.on("llm:step", "after").decide(lambda pause: events.append(pause.output["content"][0]["text"]))
        await listed(await done(gm.wrap_client(flavor.client(server)).messages.create(**ask(stream=True))), events)
    assert [getattr(event, "type", event) for event in events[-3:]] == ["message_delta", "Hi", "message_stop"]
