"""Faults that were reported in public projects, by the repository and number of each report."""

import inspect
from typing import NamedTuple

import anthropic
import jsonschema
import pytest

from pytest_graphmind import InvariantError

from ..conftest import MODEL, connect, needs_threads
from ..server import use
from . import chats, libraries
from . import reported as agents
from .chats import AsyncChat, Chat
from .conftest import as_async
from .reported import flawed

pytestmark = pytest.mark.filterwarnings("ignore:explore left out .* since like ones hang")

STREAMED = {"stream": True}
THINKING = {"thinking": {"type": "enabled", "budget_tokens": 2000}}
SEARCHING = {"tools": [*chats.DEFINITIONS, {"type": "web_search_20250305", "name": "web_search"}]}
ONE_BY_ONE, BESIDE = {"model_says": agents.one_call_at_a_time}, {"model_says": agents.refund_beside_a_look_up}
ANY_ARGUMENTS = {"refund": lambda order_id=None, cents=5000: "Refunded."}
DEAD, OPEN_CALL = "dead-conversation:llm:step", "dead-conversation:llm:step:tool-result-missing"
WRONG, REPEATED = "wrong-effect:tool:refund", "repeated-effect:tool:refund"


class Case(NamedTuple):
    agent: object
    mishap: str
    # The id of a finding, or None for a fault that is not caught.
    found: str | None
    setting: dict = {}  # noqa: RUF012


CAUGHT = {
    "pydantic-ai-7977": Case(agents.TakesNoPromptAfterAnOpenCall, "cancel", f"{DEAD}:GaveUp-in-begin"),
    "tunacode-258": Case(flawed("leaves calls open"), "cancel", OPEN_CALL),
    "livekit-agents-995": Case(agents.DropsTheInterruptedReply, "cancel", f"{DEAD}:tool-result-orphan"),
    "CopilotKit-2974": Case(agents.KeepsHalfACall, "cancel", f"{DEAD}:JSONDecodeError-in-begin", STREAMED),
    "claude-code-12162": Case(agents.NotesTheInterruptFirst, "cancel", f"{DEAD}:tool-result-not-first"),
    "openai-agents-js-665": Case(agents.EndsTheRunAtAFailure, "tool-error", OPEN_CALL),
    "anthropic-sdk-python-975": Case(agents.AsksAgainForMissingArguments, "cut-reply", "hang:llm:step", ONE_BY_ONE),
    "humux-77": Case(agents.TakesBadJsonForNoArguments, "cut-reply", WRONG, ANY_ARGUMENTS | BESIDE),
    "harness-sdk-495": Case(agents.StopsAtMaxTokens, "cut-reply", OPEN_CALL),
    "agenc-core-2111": Case(agents.KnowsOnlyMaxTokens, "cut-reply", WRONG, BESIDE),
    "genaiscript-1388": Case(flawed("echoes blanks"), "empty-reply", f"{DEAD}:text-empty", THINKING),
    "gajae-code-1655": Case(agents.RetriesARefusalForEver, "refusal", "hang:llm:step"),
    "anthropic-sdk-python-1170": Case(
        agents.TakesAPauseForTheEnd, "pause-turn", "crash:llm:step:AttributeError-in-words_of", SEARCHING
    ),
    "pydantic-ai-3051": Case(
        agents.AsksForAnAnswerAfterAPause, "pause-turn", f"{DEAD}:server-tool-unanswered", SEARCHING
    ),
    "instructor-2485": Case(agents.AsksAgainAboutTheLastCall, "bad-call", OPEN_CALL),
    "crewAI-7449": Case(agents.TriesAnotherWayToCall, "tool-error", REPEATED),
    "langgraph-3126": Case(agents.ResumesTheWholeBatch, "cancel", REPEATED, BESIDE),
    "smolagents-2457": Case(agents.ThrowsTheBatchAway, "tool-error", REPEATED, BESIDE),
    "smallest-python-sdk-118": Case(agents.LosesTheIdOfACancelledCall, "cancel", OPEN_CALL),
    "dynamiq-902": Case(agents.KeepsTheFirstCall, "reply-shape", "silent:llm:step:dropped-call", ONE_BY_ONE),
    "sinas-195": Case(agents.AnswersTheFirstCall, "reply-shape", OPEN_CALL, ONE_BY_ONE),
    "defog-268": Case(agents.JoinsItsThinking, "reply-shape", f"{DEAD}:thinking-edited", THINKING),
    "trae-agent-231": Case(flawed("reports bare errors"), "tool-error", f"{DEAD}:tool-error-empty"),
    "positron-7770": Case(flawed("filters empty results"), "odd-result", OPEN_CALL),
    "langchain-34282": Case(agents.KeepsTheLastMessage, "context", f"{DEAD}:tool-result-orphan"),
    "OpenHands-8630": Case(agents.CondensesForEver, "context", "hang:llm:step"),
    "cline-5251": Case(agents.DropsOnlyOldMessages, "context", f"{DEAD}:too-long"),
    "crewAI-7450": Case(flawed("ends with a prefill"), "never-stops", f"{DEAD}:prefill-unsupported"),
    "hermes-agent-6847": Case(agents.RepairsBrokenArguments, "broken-stream", WRONG, STREAMED | BESIDE),
    "hermes-agent-32086": Case(flawed("trusts a quiet end"), "quiet-end", "silent:llm:step:broken-stream", STREAMED),
}
# Choices of design, but for the last: a planted stall always ends in a timeout, even where the client has none.
NOT_CAUGHT = {
    "cline-9920": Case(agents.ComplainsOfEachCut, "cut-reply", None, BESIDE),
    "open-chat-studio-3773": Case(Chat, "empty-reply", None),
    "hermes-agent-43084": Case(agents.RetriesARefusal, "refusal", None),
    "openai-agents-python-325": Case(agents.GivesUpAtAnUnknownTool, "bad-call", None),
    "OpenHands-7960": Case(agents.HasNoStepLimit, "never-stops", None),
    "pydantic-ai-4729": Case(agents.FallsBackOnlyBeforeTheStream, "broken-stream", None, STREAMED | BESIDE),
    "claude-code-25979": Case(agents.SetsNoTimeout, "quiet-end", None, STREAMED | BESIDE),
}


def scenario_of(shop, agent, model_says=chats.model, refund=chats.refund, **settings):
    is_async = inspect.iscoroutinefunction(getattr(agent, "say", None))
    shop.server.respond, client = model_says, connect(shop.server, is_async)
    tools = {name: as_async(tool) if is_async else tool for name, tool in (chats.TOOLS | {"refund": refund}).items()}

    def scenario(gm):
        chat = agent(gm.wrap_client(client), gm.wrap_tools(tools, replay=["refund"]), **settings)
        gm.follow_up(chat.say)
        return chat.say(chats.REQUEST)

    async def async_scenario(gm):
        await scenario(gm)

    return async_scenario if is_async else scenario


def findings(shop, agent, case):
    scenario = scenario_of(shop, agent, **case.setting)
    return shop.explore(scenario, mishaps=[case.mishap], accept="*").findings


@pytest.mark.parametrize("case", CAUGHT.values(), ids=CAUGHT)
def test_the_fault_is_caught_and_the_mended_agent_is_clean(shop, case):
    found = findings(shop, case.agent, case)
    assert case.found in [finding.id for finding in found]
    is_async = inspect.iscoroutinefunction(getattr(case.agent, "say", None))
    assert findings(shop, AsyncChat if is_async else Chat, case) == []


@pytest.mark.parametrize("case", NOT_CAUGHT.values(), ids=NOT_CAUGHT)
def test_the_others_have_no_finding(shop, case):
    assert findings(shop, case.agent, case) == []


def test_an_object_that_arrives_as_a_string(shop, monkeypatch):
    """inkeep-agents-1285"""
    schema = {"type": "object", "properties": {"order": {"type": "object"}}, "required": ["order"]}
    monkeypatch.setitem(chats.VALIDATORS, "refund", jsonschema.Draft202012Validator(schema))
    setting = {
        "model_says": lambda body: [[use("refund", order={"id": "4471"})], "It is refunded."][
            len(body["messages"]) // 2
        ],
        "refund": lambda order: "Refunded.",
        "tools": [{"name": "refund", "input_schema": schema}],
    }
    case = Case(flawed("checks no types"), "bad-call", WRONG, setting)
    [finding] = findings(shop, case.agent, case)
    assert finding.id == WRONG and "order as a JSON string" in finding.summary
    assert findings(shop, Chat, case) == []


@needs_threads
def test_a_fault_that_needs_no_mishap_fails_the_clean_run(shop):
    """anthropic-sdk-python-1536"""
    shop.server.respond, client = chats.model, connect(shop.server)

    def scenario(gm, appends=False):
        tools = gm.wrap_tools([*map(anthropic.beta_tool, libraries.TOOLS)], replay=["refund"])
        asked = [{"role": "user", "content": chats.REQUEST}]
        runner = client.beta.messages.tool_runner(model=MODEL, max_tokens=100, tools=tools, messages=asked)
        for _ in runner:
            if appends:
                runner.append_messages({"role": "user", "content": "Be brief."})

    assert shop.explore(scenario, mishaps=["tool-error"]).findings == []
    with pytest.raises(InvariantError, match="run 1 fails with nothing planted"):
        shop.explore(lambda gm: scenario(gm, appends=True))
