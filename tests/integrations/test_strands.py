import pytest

from pytest_graphmind import GraphMind, UsageError

from ..conftest import KEY, MODEL
from .agents import ANSWER, QUESTION, refund

strands = pytest.importorskip("strands")
from strands.models.anthropic import AnthropicModel  # noqa: E402
from strands.tools.tools import PythonAgentTool  # noqa: E402

# Strands has OpenTelemetry patch threads, on top of the harness's patches.
pytestmark = pytest.mark.filterwarnings("error::pytest.PytestUnhandledThreadExceptionWarning")
paid = []


def agent_on(server, tools):
    model = AnthropicModel(client_args={"api_key": KEY, "base_url": server.url}, model_id=MODEL, max_tokens=100)
    return strands.Agent(model=model, tools=tools, callback_handler=None)


@strands.tool(name="refund")
def plain(order_id: str) -> str:
    """Pays an order back."""
    paid.append(order_id)
    return refund(order_id)


@strands.tool(name="refund", context="call")
async def with_context(order_id: str, agent, call: strands.ToolContext) -> str:
    """Pays an order back."""
    assert call.agent is agent
    return plain(order_id)


class Shop:
    @strands.tool
    def refund(self, order_id: str) -> str:
        """Pays an order back."""
        return plain(order_id)


@pytest.mark.parametrize("replay", [False, True], ids=["run", "served"])
@pytest.mark.parametrize("tool", [plain, with_context, Shop().refund], ids=["plain", "async-with-context", "method"])
def test_record_and_replay(server, cassette, tool, replay):
    paid.clear()
    for mode in ("record", "replay"):
        with GraphMind(cassette=cassette, mode=mode, capture=True) as gm:
            assert str(agent_on(server, gm.wrap_tools([tool], replay=replay))(QUESTION)).strip() == ANSWER
        [call] = gm.calls("tool:refund")
        assert (call.instance_id, call.input) == ("toolu_synthetic_1_0", {"order_id": "4471"})
    assert len(paid) == (1 if replay else 2)
    assert [[offer["name"] for offer in request.body["tools"]] for request in server.requests] == [["refund"]] * 2


def test_an_injected_result_reaches_the_model(server):
    paid.clear()
    with GraphMind(capture=True) as gm:
        gm.on("tool:refund").inject("declined")
        assert str(agent_on(server, gm.wrap_tools([plain]))(QUESTION)).strip() == "You said: declined"
    assert paid == []


def test_what_strands_would_drop_is_refused(server):
    @strands.tool
    async def progress():
        """Reports as it goes."""
        yield "half"

    with GraphMind() as gm:
        for tool in (progress, agent_on(server, []), PythonAgentTool("refund", plain.tool_spec, refund)):
            for tools in ([tool], {"refund": tool}):
                with pytest.raises(UsageError, match="cannot gate"):
                    gm.wrap_tools(tools)
