"""When the adapters come and go, and what they say where they cannot see."""

import contextlib
import sys
import types

import pytest

from pytest_graphmind import GraphMind, GraphMindWarning, ReplayError, UsageError, reply, tool_use

from ..conftest import ask, connect
from .stacks import QUESTION, langchain_model, make_refund, need, tool_runner

LATE = """
import asyncio
import sys

import pytest

LIBRARIES = {"mcp", "langchain_core", "pydantic_ai", "agents", "strands"}

def refund(order_id: str) -> str:
    "Pays an order back."
    raise AssertionError("the body ran")

def test_nothing_is_touched_yet():
    assert not [name for name in sys.modules if name.startswith("pytest_graphmind._intercept.frameworks")]

@pytest.mark.filterwarnings("error::pytest_graphmind.GraphMindWarning")
def test_imports(graphmind):
    assert not LIBRARIES & set(sys.modules)
    for number in range(1, 6):
        graphmind.on("tool:refund", call=number).inject("declined")
    order = {"order_id": "1"}

    from langchain_core.tools import tool
    assert tool(refund).invoke(order) == "declined"

    import pydantic_ai
    assert "declined" in pydantic_ai.Agent("test", tools=[refund]).run_sync("Hi").output

    import agents.tool_context
    context = agents.tool_context.ToolContext(None, tool_name="refund", tool_call_id="1", tool_arguments="{}")
    call = agents.tool.invoke_function_tool(
        function_tool=agents.function_tool(refund), context=context, arguments='{"order_id": "1"}'
    )
    assert asyncio.run(call) == "declined"

    import mcp
    session = mcp.ClientSession.__new__(mcp.ClientSession)
    assert asyncio.run(session.call_tool("refund", order)).content[0].text == "declined"

    import strands.models.anthropic
    model = strands.models.anthropic.AnthropicModel(model_id="claude-synthetic", max_tokens=9)
    agent = strands.Agent(model=model, tools=[strands.tool(refund)])
    assert agent.tool.refund(**order)["content"] == [{"text": "declined"}]

def test_a_later_test_is_left_alone():
    from langchain_core.tools import tool
    with pytest.raises(AssertionError, match="the body ran"):
        tool(refund).invoke({"order_id": "1"})
    assert "graphmind" not in repr(sys.modules["strands"].__spec__.loader)
"""


def test_libraries_that_a_test_imports_as_it_runs(pytester):
    for name in ("mcp", "langchain_core", "pydantic_ai", "agents", "strands"):
        need(name)
    pytester.makepyfile(LATE)
    pytester.runpytest_subprocess("-p", "no:langsmith_plugin", timeout=240).assert_outcomes(passed=3)


@pytest.mark.filterwarnings("error::pytest_graphmind.GraphMindWarning")
@pytest.mark.parametrize("replay_tools", [True, False])
def test_a_package_of_the_users_may_be_called_agents(monkeypatch, replay_tools):
    monkeypatch.setitem(sys.modules, "agents", package := types.ModuleType("agents"))
    monkeypatch.delitem(sys.modules, "agents.run_context", raising=False)
    before = dict(vars(package))
    with GraphMind(mode="replay", replay_tools=replay_tools):
        assert vars(package) == before


@pytest.mark.parametrize(
    ("module", "seam", "distribution"),
    [
        ("mcp", "ClientSession.call_tool", "mcp"),
        ("langchain_core.tools.base", "BaseTool._filter_injected_args", "langchain-core"),
        ("pydantic_ai.tool_manager", "ToolManager.for_run_step", "pydantic-ai-slim"),
        ("agents.run_internal.tool_execution", "_invoke_function_tool_with_metadata", "openai-agents"),
        ("strands.tools.executors._executor", "_run_tool", "strands-agents"),
        ("anthropic.lib.tools._beta_runner", "BaseToolRunner", "anthropic"),
    ],
)
def test_a_missing_seam_is_told(module, seam, distribution, monkeypatch):
    need(module)
    monkeypatch.delattr(f"{module}.{seam}")
    told = rf"the tools of {distribution} \d.* cannot be gated.*{seam.rpartition('.')[2]}"
    with pytest.warns(GraphMindWarning, match=told), GraphMind(mode="replay"):
        pass
    with pytest.raises(UsageError, match=f"replay_tools= might let a body run: {told}"):
        GraphMind(mode="replay", replay_tools=["refund"])


def own_loop(server, tool):
    client, request = connect(server), ask(tools=[{"name": "refund", "input_schema": {"type": "object"}}])
    [call] = client.messages.create(**request).content
    result = {"type": "tool_result", "tool_use_id": call.id, "content": tool(**call.input)}
    request["messages"] += [{"role": "assistant", "content": [call]}, {"role": "user", "content": [result]}]
    return client.messages.create(**request).content[0].text


@pytest.mark.parametrize("names", [["refund"], True])
def test_a_plain_function_cannot_be_served_unwrapped(server, cassette, names):
    refund = make_refund(ledger := [])
    with (
        pytest.raises(UsageError, match=r"(?s)should have served refund.*wrap_tools\(tools, replay=\['refund'\]\)"),
        GraphMind(cassette=cassette, mode="record", replay_tools=names),
    ):
        own_loop(server, refund)
    assert not cassette.exists()
    with pytest.raises(ReplayError, match="would really run"), GraphMind(mode="replay", replay_tools=names) as gm:
        gm.answer(reply(tool_use("refund", {"order_id": "2"})))
        own_loop(server, refund)
    for mode in ("record", "replay"):
        with GraphMind(cassette=cassette, mode=mode, replay_tools=names) as gm:
            own_loop(server, gm.tool(refund))
    assert ledger == ["4471"] * 2


def test_a_function_that_langchain_only_offers_is_not_taken_for_gated(server, cassette):
    def agent():
        model, said = langchain_model(server, "anthropic").bind_tools([refund]), [("user", QUESTION)]
        [call] = (asked := model.invoke(said)).tool_calls
        model.invoke([*said, asked, {"role": "tool", "tool_call_id": call["id"], "content": refund(**call["args"])}])

    refund = make_refund([])
    with GraphMind(capture=True) as gm:
        agent()
    with pytest.raises(UsageError, match="cannot be seen"):
        gm.calls("tool:refund")
    with (
        pytest.raises(UsageError, match="should have served"),
        GraphMind(cassette=cassette, mode="record", replay_tools=True),
    ):
        agent()


def test_a_name_that_is_nothing_like_a_tools(server, cassette):
    def run(**options):
        with GraphMind(cassette=cassette, **options), contextlib.suppress(Exception):
            tool_runner(server, "anthropic", make_refund(ledger))

    ledger, told = [], "names 'pay', which is no tool of this test. Its tools are: refund"
    with pytest.raises(UsageError, match=told):
        run(mode="record", replay_tools=["pay"])
    run(mode="record")
    with pytest.raises(UsageError, match=told):
        run(replay_tools=["pay"])
    assert ledger == ["4471"] * 2


def test_the_recording_remembers_what_is_served_and_false_overrules_it(server, cassette):
    ledger = []
    for options, runs in (({"mode": "record", "replay_tools": "refund"}, 1), ({}, 1), ({"replay_tools": False}, 2)):
        with GraphMind(cassette=cassette, **options):
            tool_runner(server, "anthropic", make_refund(ledger))
        assert len(ledger) == runs


def test_the_option_takes_names():
    with pytest.raises(UsageError, match="takes the names of tools, not <function"):
        GraphMind(replay_tools=[make_refund([])])


@pytest.mark.parametrize(("value", "served"), [("refund send_email", 1), ("true", 1), ("send_email", 0)])
def test_the_ini_key_names_the_tools_of_all_tests(project, value, served):
    need("anthropic.lib.tools")
    project.makepyfile(f"""
        from anthropic import beta_tool

        @beta_tool
        def refund(order_id: str) -> str:
            return "refunded"

        def test_it(graphmind):
            refund.call({{"order_id": "1"}})
            assert graphmind.stats.tools_served == {served} * (graphmind.mode == "replay")
    """)
    for flags in (["--graphmind-record"], []):
        project.runpytest("-p", "no:asyncio", "-o", f"graphmind_replay_tools={value}", *flags).assert_outcomes(passed=1)


@pytest.mark.parametrize(("allowed", "uploads"), [([], False), (["traces.invalid"], True)])
def test_the_traces_of_openai_agents_stay_here(allowed, uploads):
    tracing, sent = need("agents.tracing"), []
    exporter = types.SimpleNamespace(endpoint="https://traces.invalid/ingest", export=sent.extend)
    processor = tracing.processors.BatchTraceProcessor(exporter)
    with GraphMind(mode="replay", allow_hosts=allowed):
        processor.on_trace_start("a trace")
        processor.on_span_end("a span")
        processor.shutdown()
    assert sent == ["a trace", "a span"] * uploads


def test_a_refused_upload_of_traces_names_its_switch(server, monkeypatch):
    """Our own server stands for a proxy, which leads off the machine."""
    monkeypatch.setenv("http_proxy", server.url)
    exporter = need("agents.tracing.processors").BackendSpanExporter("dummy", endpoint=server.url, max_retries=1)
    trace = types.SimpleNamespace(tracing_api_key=None, export=lambda: {"id": "1"})
    told = r"sending traces.*OPENAI_AGENTS_DISABLE_TRACING=1\.\nOtherwise leave this host alone"
    with pytest.raises(ReplayError, match=told), GraphMind(mode="replay"):
        exporter.export([trace])
    assert server.requests == []


def test_an_older_snapshot_says_why_it_gains_tool_nodes(server):
    graphs = []
    for capture in (False, True):
        with GraphMind(capture=capture) as gm:
            messages, tool = gm.wrap_client(connect(server)).beta.messages, need("anthropic.lib.tools").beta_tool
            messages.tool_runner(**ask(), tools=[tool(make_refund([]))]).until_done()
        graphs.append(gm.graph)
    [change] = graphs[1].changes_from(graphs[0])
    assert "refund in step 1 is now a tool node" in change and "unwrapped tools of frameworks" in change
