"""The explorer finds each planted bug, its script reproduces it, and the corrected agent raises no alarm."""

import contextlib
import re

import anthropic
import pytest

from pytest_graphmind import AbortError, InvariantError, RequestRefused

from . import agents

BUGS = [
    (agents.charges_again_after_a_timeout, "TimeoutError.*call=1, after_body=True", InvariantError, "tool:charge"),
    (agents.drops_a_failed_result, "'tool:stock', RuntimeError", RequestRefused, "tool_result"),
    (agents.pairs_results_as_threads_finish, "order.'tool:price', 'tool:stock'", InvariantError, "as that of"),
    (agents.pairs_results_as_tasks_finish, "order.'tool:price', 'tool:stock'", InvariantError, "as that of"),
    (agents.retries_the_model_for_ever, r"429.*pause.call >= 2.*\n.*limit_calls", InvariantError, "without stopping"),
    (agents.retries_a_tool_for_ever, r"Refused.*times=None.*\n.*limit_calls", InvariantError, "without stopping"),
    (agents.acts_on_half_a_stream, "cut_stream", InvariantError, "broke off inside that call"),
    (agents.runs_tools_again_when_it_restarts_a_stream, "stream_error.*call=2", InvariantError, "tool:charge"),
    (agents.crashes_while_reporting_a_tool_error, "RuntimeError", AttributeError, "no attribute 'message'"),
    (agents.expects_a_status_on_every_api_error, "connection_error", AttributeError, "no attribute 'status_code'"),
    (agents.repeats_its_tools_when_the_api_fails, "529.*call=3, times=None", InvariantError, "tool:charge"),
    (agents.swallows_an_abort, r"\.abort\(\)", InvariantError, "caught AbortError 100 times"),
    (agents.nudges_with_empty_text, "http_error", RequestRefused, "text-empty"),
]


@pytest.mark.parametrize(("agent", "planted", "kind", "words"), BUGS, ids=[bug[0].__name__ for bug in BUGS])
def test_found_reproduced_and_mended(shop, agent, planted, kind, words):
    broken, mended = shop.scenario(agent, True), shop.scenario(agent, False)
    shop.record(mended)

    found = shop.finding(broken)
    assert re.search(planted, found.script)
    assert type(found.__cause__) is kind
    assert words in str(found)
    assert all(line in str(found) for line in found.script.splitlines())

    with pytest.raises(kind) as again:
        shop.reproduce(found.script, broken)
    assert str(again.value).splitlines()[0] == str(found.__cause__).splitlines()[0]

    def regression_test(gm):
        with contextlib.suppress(anthropic.APIError, TimeoutError, AbortError):
            return mended(gm)

    if "stream" not in agent.__name__:  # Older SDKs let their HTTP library's error through.
        shop.reproduce(found.script, mended if "tasks" in agent.__name__ else regression_test)
    report = shop.explore(mended)
    assert report.runs > 40
    assert report.left_out == ()
