"""From an edit to new cassettes: the estimate, the limits, renamed tests and merge conflicts."""

import json
import re

import pytest

from pytest_graphmind._pytest import progress
from tests.server import Says, last_text, text, use

from .conftest import HEAD, RECORD, XDIST, advised, cassettes, said

SHOP = """
def refund(order, cents):
    with open("ledger", "a") as ledger:
        ledger.write("x")
    return f"paid {cents}"

def handle(gm, ticket):
    tool, client = gm.tool("refund", refund, replay=True), anthropic.Anthropic(max_retries=0)
    messages = [dict(role="user", content=ticket)]
    while True:
        system = f"You are a {'terse' if CHANGED else 'friendly'} agent."
        reply = client.messages.create(model="claude-haiku-4-5", max_tokens=99, system=system, messages=messages)
        if reply.stop_reason != "tool_use":
            return reply.content[0].text
        try:
            result = tool(**reply.content[0].input)
        except OSError:
            result = "the bank is closed"
        report = dict(type="tool_result", tool_use_id=reply.content[0].id, content=result)
        messages += [dict(role="assistant", content=reply.content), dict(role="user", content=[report])]

@pytest.mark.parametrize("n", range(4))
@pytest.mark.graphmind(base="shared")
def test_user(graphmind, n): handle(graphmind, "refund 1")

@pytest.mark.graphmind(base="shared")
def test_branch(graphmind):
    graphmind.fail("tool:refund", OSError())
    handle(graphmind, "refund 1")

@pytest.mark.parametrize("order", range(10, 20))
def test_refund(graphmind, order): handle(graphmind, f"refund {order}")

@pytest.mark.parametrize("n", range(8))
def test_question(graphmind, n): handle(graphmind, f"question {n}")

def test_judged(graphmind): priced(handle(graphmind, "judged"), system="Judge this.")

def test_beside_another_agent(graphmind): handle(graphmind, "question"), priced("oui", system="You translate.")

def test_untouched(graphmind): priced("non", system="You translate.")

@pytest.mark.graphmind(cassette="shared")
def test_owner(graphmind): handle(graphmind, "refund 1")
"""


def shop(body):
    words, is_terse = last_text(body), "terse" in body["system"]
    if words.startswith("refund"):
        order = int(words.split()[1])
        return [use("refund", order=order, cents=2999 if is_terse and order in (12, 17) else 1999)]
    return "Done." if is_terse else "Gladly done!" if "friendly" in body["system"] else "Noted."


@pytest.mark.parametrize("workers", [(), XDIST], ids=["serial", "xdist"])
def test_one_prompt_edit_in_a_suite_of_27(run, project, server, workers, monkeypatch):
    monkeypatch.setenv("CI", "true")
    server.respond, ledger = shop, project.path / "ledger"
    run(RECORD, source=PRICED + SHOP, passed=27)
    red = run(*workers, changed=True, failed=26, passed=1).stdout
    start = next(place for place, line in enumerate(red.lines) if line.startswith("graphmind: "))
    estimate = red.lines[start + 1 : next(at for at, line in enumerate(red.lines) if "short test summary" in line)]
    assert len(estimate) == 3
    assert re.fullmatch(r'22 cassettes are stale, for one reason: system\S*: "friendly" -> "terse"', estimate[0])
    pattern = (
        r"recording would make about (\d+) calls \(.* in, .* out, about \$0\.\d+\), and really run refund (\d+) times"
    )
    calls, refunds = map(int, re.fullmatch(pattern, estimate[1]).groups())
    for part in red.str().split("short test summary"):
        assert part.count("recorded: ") == 2, "the same failure is not shown in full 26 times"

    ledger.write_text("")
    result = run(*workers, *estimate[2].split()[1:], "--graphmind-max-cost=1", changed=True, passed=27)
    assert (result.paid, len(ledger.read_text())) == (calls, refunds) == (34, 11)
    sent = [json.dumps(request.body) for request in server.requests[-result.paid :]]
    assert len(set(sent)) == len(sent)
    summary = result.stdout.str().partition("graphmind: ")[2]
    assert re.findall(r"test_\w+(?:\[\d+\])?", summary) == ["test_refund[12]", "test_refund[17]"]
    run(changed=True, passed=27)


def test_the_estimate_tells_causes_apart_and_never_calls_an_unknown_price_free(run):
    source = """
@pytest.mark.parametrize("n", range(2))
def test_prompt(graphmind, n): ask(system=WORD)
def test_more(graphmind): [ask() for _ in range(1 + CHANGED)]
def test_fewer(graphmind): [ask() for _ in range(2 - CHANGED)]
def test_new(graphmind): CHANGED and ask()
"""
    run(RECORD, source=source, passed=5)
    run(changed=True, failed=5).stdout.fnmatch_lines(
        [
            "4 cassettes are stale, for 3 reasons:",
            '   2 for system*: "old" -> "new"',
            "   1 for the run makes fewer calls than were recorded",
            "   1 for the run makes more calls than were recorded",
            "1 test has no recording yet, and no estimate can be made for it",
            "recording would make about 3 calls (* in, * out, no known price for claude-synthetic)",
        ],
        consecutive=True,
    )


PRICED = """
def priced(words, **more):
    messages = [dict(role="user", content=words)]
    return anthropic.Anthropic().messages.create(model="claude-haiku-4-5", max_tokens=9, messages=messages, **more)
"""


def test_a_limit_on_calls_holds_across_workers_and_the_next_run_goes_on(run, project, server):
    project.makeini("[pytest]\n")
    source = (
        "@pytest.mark.parametrize('n', range(4))\ndef test_it(graphmind, n): ask(f'a{n}'), ask(f'b{n}'), ask(f'c{n}')"
    )
    result = run(RECORD, *XDIST, "--graphmind-max-calls=2", source=source, failed=4)
    result.stdout.fnmatch_lines(["*BudgetError*", "graphmind: this run made 2 calls (*no known price*", "*max-calls=2"])
    assert (result.paid, run(RECORD, "--graphmind-max-calls=10", passed=4).paid) == (2, 10)


def test_a_limit_on_cost_counts_streams_and_any_harness_and_fails_the_run(run, server, monkeypatch):
    source = """
from pytest_graphmind import BudgetError, GraphMind

def test_stream(graphmind): list(priced("a", stream=True))

@pytest.mark.graphmind(mode="live")
def test_live(graphmind): list(priced("b", stream=True))

def test_by_hand():
    with GraphMind(mode="live") as gm, gm.raises(BudgetError, match="reached --graphmind-max-cost=1.5, at .2.00"):
        gm.wrap_client(anthropic.Anthropic()).messages.create(model="claude-haiku-4-5", max_tokens=9, messages=[])
"""
    server.respond = lambda body: Says([text("Hi")], usage={"input_tokens": 1_000_000, "output_tokens": 0})
    monkeypatch.setattr(progress, "_SECONDS", 0)
    result = run(RECORD, "--graphmind-max-cost=1.5", source=PRICED + source, passed=3)
    result.stdout.fnmatch_lines(["graphmind: 1 of 3 tests done, 1 call (1.0M tokens in, 0 out, about $1.00) so far"])
    assert (result.paid, result.ret) == (2, pytest.ExitCode.TESTS_FAILED)


def test_a_model_with_no_price_is_not_free(run, project):
    result = run(RECORD, "--graphmind-max-cost=1", source="def test_it(graphmind): ask()", failed=1)
    result.stdout.fnmatch_lines(["*no known price for claude-synthetic*", "*also give --graphmind-max-calls=N*"])
    assert (result.paid, run(RECORD, "--graphmind-max-cost=1", "--graphmind-max-calls=5", passed=1).paid) == (0, 1)
    for flag in ("--graphmind-max-cost=nan", "--graphmind-max-cost=-1", "--graphmind-max-calls=1.5"):
        project.runpytest_inprocess(flag).stderr.fnmatch_lines(["*it takes a *"])


def test_renamed_tests_take_over_their_own_cassettes(run, project, server):
    source = """
def test_{0}(graphmind): assert ask(ask("same")) == "You said: 1"
@pytest.mark.parametrize("n", [{1}])
def test_case(graphmind, n): assert ask(ask("same")) == "You said: 2"
def test_{2}(graphmind): graphmind.tool("now", time.time, replay=True)(), ask("tool")
"""
    server.say("1", "You said: 1", "2", "You said: 2")
    run(RECORD, source=source.format("pays", 1, "first"), passed=3)
    red = run(source=source.format("pays_out", 2, "second"), failed=3)
    red.stdout.fnmatch_lines(["E*test_it/test_pays.json holds that call*", "3 tests would take over a cassette*"])
    red.stdout.no_fnmatch_line("*--graphmind-prune*")
    assert run(*advised(red), passed=1).paid == 0
    assert run(RECORD, passed=3).paid == 0
    (project.path / "cassettes/test_it/test_second.events.ndjson").unlink()
    (project.path / "test_it.py").rename(project.path / "test_moved.py")
    assert run(RECORD, passed=3).paid == 0
    names = ["test_case[2]", "test_pays_out", "test_second"]
    assert cassettes(project) == [f"cassettes/test_moved/{name}.json" for name in names]
    run(passed=3)


def test_no_cassette_is_taken_from_a_test_that_is_still_there(run, project):
    others = """
class Base:
    def test_inherited(self, graphmind): ask()
"""
    project.makepyfile(common=HEAD + others, test_other=HEAD + "import common\nclass TestIt(common.Base): pass")
    source = "def test_a(graphmind): ask()\nclass TestA:\n    def test_b(self, graphmind): ask()\n"
    run(RECORD, source=source + "def test_gone(graphmind): ask('else'), ask()", passed=4)
    before = cassettes(project)
    result = run(RECORD, "test_it.py::test_b", source=source + "def test_b(graphmind): ask()", passed=1)
    assert set(before) < set(cassettes(project)), "a file that only shares a call is kept too"
    assert "taken over" not in result.stdout.str()


def test_the_advice_after_a_merge_conflict_works(run, project):
    source = """
@pytest.mark.graphmind(base="shared")
def test_user(graphmind): ask(WORD)
@pytest.mark.graphmind(cassette="shared")
def test_owner(graphmind): ask(WORD)
"""
    run(RECORD, source=source, passed=2)
    for path in (project.path / "cassettes").iterdir():
        path.write_text("<<<<<<< HEAD\n{0}=======\n{0}>>>>>>> other\n".format(path.read_text()))
    commands = {tuple(advised(run("-k", name, changed=True, errors=1))) for name in ("user", "owner")}
    assert commands == {("test_it.py::test_owner", "--graphmind-rerecord")}
    run(*commands.pop(), changed=True, passed=1)
    run(changed=True, passed=2)
    assert said(project) == ["new"] and "<<<" not in (project.path / "cassettes/shared.events.ndjson").read_text()


def test_a_served_tool_that_lost_its_wrapping_is_not_put_down_to_chance(run):
    source = """
import uuid

def test_it(graphmind):
    refund = lambda: str(uuid.uuid4())
    result = (refund if CHANGED else graphmind.tool("refund", refund, replay=True))()
    call = dict(role="assistant", content=[dict(type="tool_use", id="toolu_1", name="refund", input={})])
    report = dict(role="user", content=[dict(type="tool_result", tool_use_id="toolu_1", content=result)])
    messages = [dict(role="user", content="Hi"), call, report]
    anthropic.Anthropic().messages.create(model="m", max_tokens=9, messages=messages)
"""
    run(RECORD, source=source, passed=1)
    printed = run(changed=True, failed=1).stdout.str()
    assert "has not wrapped it" in printed and "volatile=" not in printed


READS_ON = """
from pytest_graphmind._engine.calls import sources

def test_stream(graphmind, monkeypatch):
    monkeypatch.setattr(sources, "_LEAVING_SECONDS", 0.01)
    request = dict(model="claude-haiku-4-5", max_tokens=9, messages=[dict(role="user", content="Hi")])
    with anthropic.Anthropic().messages.create(**request, stream=True) as stream:
        list(stream) if CHANGED else next(stream)
"""


def test_a_miss_that_only_rerecording_mends_advises_nothing_else(run):
    run(RECORD, source=READS_ON, passed=1)
    red = run(changed=True, failed=1).stdout.str()
    assert set(re.findall(r"--graphmind-\w+", red)) == {"--graphmind-rerecord"}
    run("--graphmind-rerecord", changed=True, passed=1)
    run(changed=True, passed=1)
