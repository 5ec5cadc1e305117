"""The explorer finds each planted bug, its script reproduces it, and the corrected agent raises no alarm."""

import contextlib
import re

import anthropic
import pytest

from pytest_graphmind import AbortError

from . import agents

BUGS = [
    (
        agents.charges_again_after_a_timeout,
        "tool-error",
        "TimeoutError.*after_body=True",
        "repeated-effect:tool:charge",
    ),
    (agents.drops_a_failed_result, "tool-error", "'tool:stock', RuntimeError", "dead-conversation:llm:step"),
    (agents.pairs_results_as_threads_finish, "order", "'tool:price', 'tool:stock'", "silent:llm:step:crossed-results"),
    (agents.pairs_results_as_tasks_finish, "order", "'tool:price', 'tool:stock'", "silent:llm:step:crossed-results"),
    (agents.retries_a_tool_for_ever, "tool-error", r"Refused.*times=None.*\n.*limit_calls", "hang:tool:charge"),
    (agents.acts_on_half_a_stream, "broken-stream", "cut_stream|stream_error", "wrong-effect:tool:charge"),
    (agents.runs_tools_again_when_it_restarts_a_stream, "broken-stream", "stream_error.*call=2", "repeated-effect"),
    (agents.crashes_while_reporting_a_tool_error, "tool-error", "RuntimeError", "crash:tool:stock:AttributeError"),
    (agents.expects_a_status_on_every_api_error, "api-error", "connection_error", "crash:llm:step:AttributeError"),
    (agents.repeats_its_tools_when_the_api_fails, "api-error", "call=3, times=None", "repeated-effect:tool:charge"),
    (agents.swallows_an_abort, "abort", r"\.abort\(\)", "hang:"),
    (agents.nudges_with_empty_text, "api-error", "http_error", "dead-conversation:llm:step:text-empty"),
]


@pytest.mark.parametrize(("agent", "mishap", "planted", "id"), BUGS, ids=[bug[0].__name__ for bug in BUGS])
def test_found_reproduced_and_mended(shop, agent, mishap, planted, id):
    broken, mended = shop.scenario(agent, True), shop.scenario(agent, False)
    shop.record(mended)

    found = shop.finding(broken, [mishap])
    assert re.search(planted, found.script)
    assert found.report.findings[0].id.startswith(id)
    assert all(line in str(found) for line in found.script.splitlines())

    with pytest.raises(type(found.__cause__)) as again:
        shop.reproduce(found.script, broken)
    assert str(again.value).splitlines()[0] == str(found.__cause__).splitlines()[0]

    def regression_test(gm):
        with contextlib.suppress(anthropic.APIError, TimeoutError, AbortError):
            return mended(gm)

    if "stream" not in agent.__name__:  # Older SDKs let their HTTP library's error through.
        shop.reproduce(found.script, mended if "tasks" in agent.__name__ else regression_test)
    report = shop.explore(mended, [mishap])
    assert (set(report.covered), report.left_out) == ({mishap}, ())
