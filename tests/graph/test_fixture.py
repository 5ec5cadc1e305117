"""`graph_snapshot` and `snapshot`, in real pytest runs."""

import pytest

AGENT = """
import os, uuid
from anthropic import Anthropic
from syrupy.filters import props
from syrupy.matchers import path_type
from pytest_graphmind import reply, tool_use

def work(graphmind):
    change = os.environ.get("CHANGE")
    calls = [tool_use("search_orders", {"text": "teapot"})] * {"missing": 0, "extra": 2}.get(change, 1)
    cents = 2999 if change == "argument" else 1999
    graphmind.answer(reply(*calls, tool_use("issue_refund", {"cents": cents})))
    decisions = graphmind.on("tool:issue_refund", "after" if change == "decision" else "before")
    decisions.inject("paid")
    tools = graphmind.wrap_tools({"search_orders": lambda text: [4471], "issue_refund": lambda cents: "paid"})
    message = Anthropic().messages.create(model="m", max_tokens=9, messages=[{"role": "user", "content": "Hi"}])
    for call in message.content:
        tools[call.name](**call.input)
"""
ONE = """
def test_refund(graphmind, graph_snapshot):
    work(graphmind)
    assert graphmind.graph == graph_snapshot
"""


@pytest.fixture
def write(project):
    import pytest_graphmind._views.graph.extension  # noqa: F401

    return lambda tests: project.makepyfile(test_it=AGENT + tests)


def stored(project):
    return sorted(path.name for path in project.path.glob("__snapshots__/**/*.*"))


@pytest.mark.parametrize("fixture", ["graph_snapshot", "snapshot"])
def test_each_kind_of_change_fails_readably(project, write, monkeypatch, fixture):
    write(ONE.replace("graph_snapshot", fixture))
    missing = project.runpytest()
    missing.assert_outcomes(failed=1)
    missing.stdout.fnmatch_lines(["E * the snapshot 'test_refund' does not exist; --snapshot-update stores this:"])
    project.runpytest("--snapshot-update").assert_outcomes(passed=1)
    project.runpytest().assert_outcomes(passed=1)
    expected = {
        "argument": ["step 1 now calls issue_refund with cents=2999, was 1999", "- *cents=1999)", "+ *cents=2999)"],
        "extra": ['step 1 now also calls search_orders(text="teapot")', "+ * tool search_orders*"],
        "missing": ["search_orders is no longer called in step 1", "- * tool search_orders*"],
        "decision": ["the decision of issue_refund in step 1 is now inject at after, was inject at before", "+ *after"],
    }
    for change, (sentence, *diff) in expected.items():
        monkeypatch.setenv("CHANGE", change)
        result = project.runpytest()
        result.assert_outcomes(failed=1)
        lines = [f"E *assert {sentence}", *(f"E  * {line}" for line in diff), f"FAILED *{sentence}"]
        result.stdout.fnmatch_lines(lines)


def test_several_snapshots_updates_and_unused_ones(project, write, monkeypatch):
    more = "    assert graphmind.graph.shape() == graph_snapshot\n"
    named = "    assert graph_snapshot(name='bare') == graphmind.graph.hide(results=True)\n"
    write(ONE + more + named)
    project.runpytest("--snapshot-update").assert_outcomes(passed=1)
    assert stored(project) == ["test_refund.1.graph", "test_refund.graph", "test_refund[bare].graph"]
    project.runpytest().stdout.fnmatch_lines(["3 snapshots passed."])
    write(ONE)
    result = project.runpytest()
    result.stdout.fnmatch_lines(["1 snapshot passed. 2 snapshots unused."])
    assert result.ret == 1
    monkeypatch.setenv("CHANGE", "argument")
    assert project.runpytest("--snapshot-update").ret == 0
    assert stored(project) == ["test_refund.graph"]
    assert "cents=2999" in (project.path / "__snapshots__/test_it/test_refund.graph").read_text()


def test_xdist_writes_new_snapshots_and_deletes_unused_ones(project, write):
    pytest.importorskip("xdist")
    write(ONE.replace("test_refund", "test_old"))
    project.runpytest("--snapshot-update")
    assert stored(project) == ["test_old.graph"]
    write(ONE + ONE.replace("test_refund", "test_other"))
    project.runpytest("-n2", "--snapshot-update").assert_outcomes(passed=2)
    assert stored(project) == ["test_other.graph", "test_refund.graph"]
    project.runpytest().stdout.fnmatch_lines(["2 snapshots passed."])


def test_a_snapshot_as_editors_and_merges_leave_it(project, write):
    write(ONE)
    project.runpytest("--snapshot-update")
    file = project.path / "__snapshots__/test_it/test_refund.graph"
    text = file.read_text()
    file.write_text(text.replace("\n", " \n").rstrip(), "utf-8-sig", newline="\r\n")
    project.runpytest().assert_outcomes(passed=1)
    for damaged, cause in [
        (text.replace("step 1", "<<<<<<< HEAD\nstep 1"), "line 2 is not part of a graph"),
        (text.replace("graph 1", "graph 2"), "its first line is not '# graphmind graph 1'"),
    ]:
        file.write_text(damaged)
        project.runpytest().stdout.fnmatch_lines([f"FAILED *the stored graph cannot be read: {cause}"])


def test_syrupys_filters_and_matchers_apply_to_arguments_and_results(project, write):
    write("""
def test_random(graphmind, graph_snapshot):
    graphmind.tool("pay", lambda key, cents: {"ids": [uuid.uuid4().int], "cents": cents})(uuid.uuid4().hex, 5)
    assert graphmind.graph == graph_snapshot(exclude=props("key"), matcher=path_type({"ids.0": (int,)}))
""")
    project.runpytest("--snapshot-update")
    project.runpytest().assert_outcomes(passed=1)
    assert (project.path / "__snapshots__/test_it/test_random.graph").read_text().splitlines()[1:] == [
        "tool pay(cents=5)",
        '  returns: {"cents": 5, "ids": ["int"]}',
    ]


def test_two_graphs_and_a_thing_that_is_no_graph(project, write):
    write("""
def test_two(graphmind):
    before = graphmind.graph
    graphmind.tool("pay", lambda cents: None)(5)
    assert graphmind.graph == before

def test_wrong(graphmind, graph_snapshot):
    assert graphmind.events == graph_snapshot
""")
    result = project.runpytest("--snapshot-update")
    result.assert_outcomes(failed=2)
    result.stdout.fnmatch_lines(["E *the agent now calls pay(cents=5)", "E *stores a graph, * not a list"])
