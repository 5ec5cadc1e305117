import asyncio
import functools
import operator
from typing import Annotated

import pytest

from pytest_graphmind import GraphMind, ReplayError, UsageError

from ..conftest import KEY, connect
from .agents import ANSWER, QUESTION, assert_holds_and_aborts, refund
from .offline import assert_kept_out, no_sockets

ChatAnthropic = pytest.importorskip("langchain_anthropic").ChatAnthropic
pytest.importorskip("langgraph")
from langchain_core.runnables import RunnableConfig  # noqa: E402
from langchain_core.tools import BaseTool, tool  # noqa: E402
from langgraph.graph import START, MessagesState, StateGraph  # noqa: E402
from langgraph.prebuilt import InjectedState, ToolNode, ToolRuntime, tools_condition  # noqa: E402

START_STATE = {"messages": [("user", QUESTION)]}


def graph_on(model, tools, is_async=False, **options):
    model = model.bind_tools(tools)

    async def think_async(state):
        return {"messages": [await model.ainvoke(state["messages"])]}

    graph = StateGraph(MessagesState)
    graph.add_node("model", think_async if is_async else lambda state: {"messages": [model.invoke(state["messages"])]})
    graph.add_node("tools", ToolNode(tools, **options))
    graph.add_edge(START, "model").add_conditional_edges("model", tools_condition).add_edge("tools", "model")
    return graph.compile()


def answer(graph, is_async=False):
    state = asyncio.run(graph.ainvoke(START_STATE)) if is_async else graph.invoke(START_STATE)
    return state["messages"][-1].text


@pytest.fixture
def chat(server):
    return functools.partial(ChatAnthropic, model="claude-sonnet-4-5", max_tokens=100, base_url=server.url)


@pytest.mark.parametrize("streaming", [False, True], ids=["plain", "streamed"])
@pytest.mark.parametrize("is_async", [False, True], ids=["sync", "async"])
@pytest.mark.parametrize("wrap", [True, False], ids=["wrapped", "captured"])
def test_record_replay_and_hold(server, chat, cassette, wrap, is_async, streaming):
    def agent(gm, key=None):
        options = {"api_key": key} if key else {}
        if wrap:
            options = {"async_client" if is_async else "client": gm.wrap_client(connect(server, is_async, api_key=key))}
        graph = graph_on(chat(streaming=streaming, **options), gm.wrap_tools([refund]), is_async)
        return lambda: answer(graph, is_async)

    with GraphMind(cassette=cassette, mode="record", capture=not wrap) as gm:
        assert agent(gm, KEY)() == ANSWER
    assert [request.body.get("stream", False) for request in server.requests] == [streaming] * 2
    assert_kept_out(cassette.parent, KEY)
    with no_sockets(), GraphMind(cassette=cassette, capture=not wrap) as gm, gm.run("ticket"):
        assert agent(gm)() == ANSWER
    assert [call.status for call in gm.calls("llm:step") + gm.calls("tool:refund")] == ["ok"] * 3
    with no_sockets(), GraphMind(base=cassette, capture=not wrap) as gm:
        assert_holds_and_aborts(gm, agent(gm))


@pytest.mark.parametrize("is_async", [False, True], ids=["sync", "async"])
def test_a_tool_object_is_wrapped_and_the_original_left_alone(server, chat, cassette, is_async):
    original = tool(refund)
    with GraphMind(cassette=cassette, mode="record", capture=True) as gm:
        answer(graph_on(chat(api_key=KEY), [original], is_async), is_async)
    with GraphMind(base=cassette, capture=True) as gm:
        [wrapped] = gm.wrap_tools([original])
        assert (type(wrapped), original.func) == (type(original), refund)
        assert_holds_and_aborts(gm, lambda: answer(graph_on(chat(), [wrapped], is_async), is_async))


def test_a_served_tool_that_takes_the_graphs_state(chat, cassette):
    paid = []

    def refund(
        order_id: str, state: Annotated[dict, InjectedState], runtime: ToolRuntime, config: RunnableConfig
    ) -> str:
        """Pays an order back."""
        paid.append(len(state["messages"]))
        return f"refunded {order_id}"

    for mode in ("record", "replay"):
        with GraphMind(cassette=cassette, mode=mode, capture=True) as gm:
            assert answer(graph_on(chat(api_key=KEY), gm.wrap_tools([refund], replay=True))) == ANSWER
        assert gm.calls("tool:refund")[0].input == {"order_id": "4471"}
    assert paid == [2]


def test_an_abort_ends_the_run_although_the_graph_turns_errors_into_results(chat, cassette):
    with GraphMind(cassette=cassette, mode="record", capture=True) as gm:
        answer(graph_on(chat(api_key=KEY), [refund]))
    with GraphMind(base=cassette, capture=True) as gm:
        graph = graph_on(chat(), gm.wrap_tools([refund]), handle_tool_errors=True)
        assert_holds_and_aborts(gm, lambda: answer(graph))


def test_a_miss_fails_the_test_although_a_fallback_answers(chat, cassette):
    with pytest.raises(ReplayError, match="does not exist"), GraphMind(cassette=cassette, capture=True):
        fallback = tool(refund) | operator.methodcaller("upper")
        assert chat().with_fallbacks([fallback]).invoke("4471") == "REFUNDED 4471"


def test_a_tool_class_is_refused_in_a_list_and_in_a_mapping():
    class Refund(BaseTool):
        name: str = "refund"
        description: str = "Pays an order back."

        def _run(self, order_id: str) -> str:
            return refund(order_id)

    with GraphMind() as gm:
        for tools in ([Refund()], {"refund": Refund()}):
            with pytest.raises(UsageError, match=r"cannot gate Refund.*methods of its own"):
                gm.wrap_tools(tools)
