"""A careful agent has no finding. Each flaw is one finding, whose script shows it until the flaw is mended."""

import contextlib
import textwrap

import pytest

from pytest_graphmind import GraphMind, InvariantError
from pytest_graphmind._explore.mishaps import MISHAPS

from ..conftest import ask, connect
from . import chats
from .conftest import as_async

SERVER_SIDE = {
    "tools": [*chats.DEFINITIONS, {"type": "web_search_20250305", "name": "web_search"}],
    "thinking": {"type": "enabled", "budget_tokens": 2000},
}


def chatting(shop, *flaws, is_async=False, **settings):
    shop.server.respond, client = chats.model, connect(shop.server, is_async)
    tools = {name: as_async(tool) if is_async else tool for name, tool in chats.TOOLS.items()}

    def start(gm):
        kind = chats.AsyncChat if is_async else chats.Chat
        chat = kind(gm.wrap_client(client), gm.wrap_tools(tools, replay=["refund"]), flaws, **settings)
        gm.follow_up(chat.say)
        return chat.say(chats.REQUEST)

    async def start_async(gm):
        await start(gm)

    return start_async if is_async else start


@pytest.mark.parametrize(
    "style",
    [{}, {"stream": True, **SERVER_SIDE}, {"is_async": True, **SERVER_SIDE}, {"is_async": True, "stream": True}],
    ids=["plain", "streamed", "async", "async-streamed"],
)
def test_a_careful_loop_has_no_finding(shop, style):
    scenario = chatting(shop, **style)
    shop.record(scenario)
    chats.PAID.clear()
    report = shop.explore(scenario)
    impossible = {"broken-stream", "quiet-end"} if "stream" not in style else set()
    assert set(report.covered) == set(MISHAPS) - impossible - (set() if "tools" in style else {"pause-turn"})
    assert (report.findings, report.left_out, chats.PAID) == ([], (), [])


STREAMED, ASYNC = {"stream": True}, {"is_async": True}
FLAWS = [
    ("runs cut calls", {}, "cut-reply", "wrong-effect:tool:refund", '"cents": 5000'),
    ("runs cut calls", STREAMED, "cut-reply", "wrong-effect:tool:refund", "cut off"),
    ("drops unknown arguments", {}, "bad-call", "wrong-effect:tool:refund", "a default in place of"),
    ("checks no types", {}, "bad-call", "wrong-effect:tool:refund", "its schema refuses"),
    ("forgets a failed turn", {}, "api-error", "repeated-effect:tool:refund", "not shown how the first ended"),
    ("forgets a failed turn", ASYNC, "cancel", "repeated-effect:tool:refund", "try again"),
    ("echoes blanks", {}, "empty-reply", "dead-conversation:llm:step:text-empty", "empty text"),
    ("reports bare errors", {}, "tool-error", "dead-conversation:llm:step:tool-error-empty", "with no text"),
    ("leaves calls open", {}, "cancel", "dead-conversation:llm:step:tool-result-missing", "the next turn's"),
    ("leaves calls open", ASYNC, "cancel", "dead-conversation:llm:step:tool-result-missing", "the user cancels"),
    ("filters empty results", {}, "odd-result", "dead-conversation:llm:step:tool-result-missing", "returns nothing"),
    ("ends with a prefill", {}, "never-stops", "dead-conversation:llm:step:prefill-unsupported", "again"),
    ("shortens only the prompt", {}, "context", "dead-conversation:llm:step:too-long", "in vain"),
    ("ignores pauses", SERVER_SIDE, "pause-turn", "dead-conversation:llm:step:server-tool-unanswered", "pauses"),
    ("retries for ever", {}, "context", "hang:llm:step", "for ever"),
    ("retries for ever", ASYNC, "api-error", "hang:llm:step", "for ever"),
    ("expects a text", {}, "refusal", "crash:llm:step:IndexError-in-words_of", "chats.py"),
    ("trusts a quiet end", STREAMED, "quiet-end", "silent:llm:step:broken-stream", "as if the answer were whole"),
    ("takes the first call", {}, "reply-shape", "silent:llm:step:dropped-call", "twice"),
    ("looks at the last block", {}, "reply-shape", "silent:llm:step:dropped-call", "text after its call"),
]


def paste(shop, finding, scenario):
    """Runs the lines as they are printed. A mended agent may give up where the faulty one went on."""
    printed = textwrap.dedent(str(finding).partition("To reproduce it in a test:\n")[2])
    assert finding.script in printed
    with GraphMind(base=shop.cassette) as gm, contextlib.suppress(chats.GaveUp):
        exec(printed, {"graphmind": gm, "scenario": scenario})


@pytest.mark.parametrize(("flaw", "style", "mishap", "id", "words"), FLAWS, ids=[f"{row[0]}-{row[2]}" for row in FLAWS])
def test_found_shown_and_mended(shop, flaw, style, mishap, id, words):
    faulty, mended = chatting(shop, flaw, **style), chatting(shop, **style)
    error = shop.finding(faulty, mishaps=[mishap])
    finding = error.report.findings[0]
    assert (finding.id, finding.harm, finding.mishaps) == (id, id.partition(":")[0], {mishap})
    assert words in finding.summary
    assert (error.script, error.__cause__) == (finding.script, finding.error)

    with pytest.raises(type(finding.error)) as shown:
        paste(shop, finding, faulty)
    assert str(shown.value).splitlines()[0] == str(finding.error).splitlines()[0]
    paste(shop, finding, mended)


def test_all_findings_come_at_once_and_can_be_accepted(shop):
    scenario = chatting(shop, "runs cut calls", "reports bare errors", "expects a text")
    mishaps = ["cut-reply", "tool-error", "refusal", "empty-reply"]
    error = shop.finding(scenario, mishaps=mishaps)
    findings = error.report.findings
    assert [finding.harm for finding in findings] == ["wrong-effect", "dead-conversation", "crash"]
    assert findings[2].mishaps == {"refusal", "empty-reply"}
    assert all(each.id in str(error) and each.summary in str(error) for each in findings)

    with pytest.raises(InvariantError, match="found 1 fault") as rest:
        shop.explore(scenario, mishaps=mishaps, accept=[findings[0].id, "crash:*"])
    assert rest.value.script == findings[1].script
    assert len(shop.explore(scenario, mishaps=mishaps, accept="*").findings) == 3


@pytest.mark.parametrize("warns", [False, True])
def test_an_answer_that_is_passed_on_in_pieces(shop, warns):
    shop.server.respond, client = lambda body: "Your money is on its way back to you.", connect(shop.server)

    def pieces():
        with client.messages.stream(**ask()) as stream:
            yield from stream.text_stream
            if warns and stream.get_final_message().stop_reason is None:
                yield "[The connection was lost.]"

    report = shop.explore(lambda gm: print(*pieces()), mishaps=["quiet-end"], accept="*")
    assert [finding.id for finding in report.findings] == ([] if warns else ["silent:llm:step:broken-stream"])
