"""Each framework's other kinds of tool, and its own ways to handle them."""

import asyncio
import contextlib
from typing import Annotated

import pytest

from pytest_graphmind import ErrorResult, GraphMind

from ..conftest import ask, connect
from ..integrations.offline import assert_kept_out
from ..server import use
from . import stacks
from .stacks import QUESTION, make_refund, need

ANSWER = "You said: refunded 4471"


@pytest.fixture
def twice(cassette):
    """Records and replays `run()` with all tools served. Returns what it gave both times, and the replay's harness."""

    def record_and_replay(run):
        results = []
        for mode in ("record", "replay"):
            with GraphMind(cassette=cassette, mode=mode, replay_tools=True) as gm:
                results.append(run())
        assert results[0] == results[1] and gm.stats.tools_run == 0
        return results[1], gm

    return record_and_replay


@pytest.mark.parametrize("is_async", [False, True], ids=["sync", "async"])
def test_langchain_a_tool_class_keeps_its_state_its_artifact_and_its_error_handler(twice, is_async):
    tools = need("langchain_core.tools")

    class Refund(tools.BaseTool):
        name: str = "refund"
        description: str = "Pays an order back."
        runs: int = 0

        def _run(self, order_id: str, run_manager=None):
            self.runs += 1
            if order_id == "0":
                raise tools.ToolException("no such order")
            return "refunded", {"cents": 1999}

    def invoke(order_id):
        call = {"type": "tool_call", "id": "1", "name": "refund", "args": {"order_id": order_id}}
        message = asyncio.run(tool.ainvoke(call)) if is_async else tool.invoke(call)
        return message.content, message.artifact, message.status

    tool = Refund(response_format="content_and_artifact", handle_tool_error=True)
    results, gm = twice(lambda: [invoke("1"), invoke("0")])
    assert results == [("refunded", {"cents": 1999}, "success"), ("no such order", None, "error")]
    assert (tool.runs, [call.input for call in gm.calls("tool:*")]) == (2, [{"order_id": "1"}, {"order_id": "0"}])


def test_langchain_what_the_graph_fills_in_stays_out(server, twice):
    prebuilt, config_type = need("langgraph.prebuilt"), need("langchain_core.runnables").RunnableConfig

    def refund(
        order_id: str,
        state: Annotated[dict, prebuilt.InjectedState],
        runtime: prebuilt.ToolRuntime,
        config: config_type,
    ) -> str:
        """Pays an order back."""
        assert state["messages"] and runtime.tool_call_id and config["configurable"]
        return f"refunded {order_id}"

    answer, gm = twice(lambda: stacks.langchain(server, "anthropic", refund))
    assert (answer, gm.calls("tool:refund")[0].input) == (ANSWER, {"order_id": "4471"})


def test_langchain_a_tool_that_calls_itself_is_a_node_each_time():
    @need("langchain_core.tools").tool
    def count(n: int) -> int:
        """Counts down."""
        return n and count.invoke({"n": n - 1})

    with GraphMind(mode="replay") as gm:
        count.invoke({"n": 2})
    assert [call.input["n"] for call in gm.calls("tool:count")] == [2, 1, 0]


def test_pydantic_ai_retries_context_and_the_output_tool(server, twice, cassette):
    library = need("pydantic_ai")
    agent = library.Agent(
        stacks.pydantic_model(server, "anthropic"), deps_type=str, output_type=library.ToolOutput(int)
    )

    @agent.tool
    def refund(context: library.RunContext[str], order_id: str) -> str:
        if order_id == "0":
            raise library.ModelRetry("Try 1")
        return "refunded"

    server.say([use("refund", order_id="0")], [use("refund", order_id="1")], [use("final_result", response=5)])
    output, gm = twice(lambda: asyncio.run(agent.run(QUESTION, deps="deps-secret")).output)
    assert (output, [call.status for call in gm.calls("tool:*")]) == (5, ["error", "ok"])
    assert_kept_out(cassette.parent, "deps-secret")


def test_pydantic_ai_asks_for_approval_before_any_gate(server):
    library = need("pydantic_ai")
    toolset = library.FunctionToolset([make_refund([])]).approval_required()
    outputs = [str, library.DeferredToolRequests]
    agent = library.Agent(stacks.pydantic_model(server, "anthropic"), toolsets=[toolset], output_type=outputs)
    with GraphMind(capture=True) as gm:
        asked = asyncio.run(agent.run(QUESTION))
        denied = library.DeferredToolResults(approvals={asked.output.approvals[0].tool_call_id: False})
        asyncio.run(agent.run(message_history=asked.all_messages(), deferred_tool_results=denied))
    assert gm.calls("tool:refund") == []


def test_openai_agents_a_tool_built_by_hand_and_a_handoff(server, twice):
    async def refund(context, text):
        return "refunded 4471"

    agents = need("agents")
    schema = {"type": "object", "properties": {"order_id": {"type": "string"}}}
    model = stacks.agents_model(server, "responses")
    billing = agents.Agent("billing", model=model, tools=[agents.FunctionTool("refund", "Pays.", schema, refund)])
    server.say([use("transfer_to_billing")], [use("refund", order_id="4471")])
    desk = agents.Agent("desk", model=model, handoffs=[billing])
    answer, gm = twice(lambda: asyncio.run(agents.Runner.run(desk, QUESTION)).final_output)
    assert (answer, [call.node for call in gm.calls("tool:*")]) == (ANSWER, ["tool:refund"])


def test_openai_agents_refuses_bad_arguments_before_any_gate(server):
    server.say([use("refund", order="4471")])
    with GraphMind(capture=True) as gm:
        assert "error" in stacks.openai_agents(server, "responses", make_refund([]))
    assert gm.calls("tool:refund") == []


def test_openai_agents_an_agent_as_a_tool_has_its_steps_inside(server, cassette):
    agents = need("agents")
    model = stacks.agents_model(server, "responses")
    billing = agents.Agent("billing", model=model, tools=[agents.function_tool(make_refund(ledger := []))])
    server.say([use("billing", input=QUESTION)])
    for mode in ("record", "replay"):
        with GraphMind(cassette=cassette, mode=mode, replay_tools=["refund"]) as gm:
            answer = stacks.openai_agents(server, "responses", billing.as_tool("billing", "Handles money."))
    assert (answer, ledger) == (f"You said: {ANSWER}", ["4471"])
    assert [call.node for call in gm.calls("tool:*")] == ["tool:billing", "tool:refund"]


def test_strands_a_tool_that_yields_tells_its_progress_at_once(server, twice):
    library, order = need("strands"), []

    @library.tool
    async def refund(order_id: str):
        """Pays an order back."""
        yield "half"
        await asyncio.wait_for(heard.wait(), 10)
        order.append("ran")
        yield f"refunded {order_id}"

    def listen(**event):
        if event.get("tool_stream_event", {}).get("data") == "half":
            heard.set()

    heard, model = asyncio.Event(), stacks.strands_model(server, "anthropic")
    answer, _ = twice(lambda: str(library.Agent(model=model, tools=[refund], callback_handler=listen)(QUESTION)))
    assert (answer.strip(), order) == (ANSWER, ["ran"])


def test_strands_a_result_with_the_status_error_reaches_the_error_gate(server, twice):
    def refund(tool_use, **state):
        return {"toolUseId": tool_use["toolUseId"], "status": "error", "content": [{"text": "no such order"}]}

    spec = {"name": "refund", "description": "Pays.", "inputSchema": {"json": {"type": "object", "properties": {}}}}
    tool = need("strands.tools.tools").PythonAgentTool("refund", spec, refund)
    answer, gm = twice(lambda: stacks.strands(server, "anthropic", tool))
    assert (answer, type(gm.calls("tool:refund")[0].error)) == ("You said: no such order", ErrorResult)
    with GraphMind(capture=True) as gm:
        gm.on("tool:refund", "error").inject({"paid": True})
        assert stacks.strands(server, "anthropic", tool) == 'You said: {"paid": true}'


def test_strands_an_interrupt_is_resumed(server):
    library = need("strands")

    @library.tool(context=True)
    def refund(order_id: str, tool_context: library.ToolContext) -> str:
        """Pays an order back."""
        return f"{tool_context.interrupt('approve')} {order_id}"

    with GraphMind(capture=True) as gm:
        agent = library.Agent(model=stacks.strands_model(server, "anthropic"), tools=[refund], callback_handler=None)
        [interrupt] = agent(QUESTION).interrupts
        assert (
            str(agent([{"interruptResponse": {"interruptId": interrupt.id, "response": "refunded"}}])).strip() == ANSWER
        )
    calls = [(call.instance_id, call.input) for call in gm.calls("tool:refund")]
    assert calls == [("toolu_synthetic_1_0", {"order_id": "4471"})] * 2
    outline = [line.partition("(")[0] for line in str(gm.graph).splitlines() if not line.startswith("   ")]
    assert outline[1:5] == ["step 1", "  tool refund", "  tool refund", "step 2"]


def test_the_sdk_a_built_in_tool(server, twice):
    sdk = need("anthropic.lib.tools")

    class Refund(sdk.BetaBuiltinFunctionTool):
        def to_dict(self):
            return {"name": "refund", "input_schema": {"type": "object"}}

        def call(self, input):
            return f"refunded {input['order_id']}"

    def run():
        return connect(server).beta.messages.tool_runner(**ask(), tools=[Refund()]).until_done().content[0].text

    answer, gm = twice(run)
    assert (answer, gm.stats.tools_served) == (ANSWER, 1)


def test_the_sdk_closes_a_context_manager_tool_that_is_wrapped():
    functions, events = need("anthropic.lib.tools._beta_functions"), []
    if not hasattr(functions, "aclose_runnable_tool"):
        pytest.skip("this SDK has no tools that are context managers")

    @functions.beta_async_tool(input_schema={"type": "object"})
    @contextlib.asynccontextmanager
    async def refund():
        yield make_refund(events, is_async=True)
        events.append("closed")

    async def use_and_close(tool):
        await tool.call({"order_id": "1"})
        await functions.aclose_runnable_tool(tool)
        return [*events]

    with GraphMind(mode="replay") as gm:
        assert asyncio.run(use_and_close(gm.tool(refund))) == ["1", "closed"]
    assert len(gm.calls("tool:refund")) == 1
