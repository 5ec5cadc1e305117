"""Living beside pytest-recording, and each step of docs/from-pytest-recording.md."""

import sys

import pytest
import vcr

from ..conftest import KEY
from .offline import assert_kept_out, contents, no_sockets

pytest.importorskip("pytest_recording._vcr")

AGENT = """
import os, anthropic, pytest, requests

def agent(words="Hello"):
    requests.post(os.environ["ANTHROPIC_BASE_URL"] + "/stock", json={"item": "teapot"}).raise_for_status()
    messages = [{"role": "user", "content": words}]
    with anthropic.Anthropic() as client:
        return client.messages.create(model="claude-synthetic", max_tokens=9, messages=messages).stop_reason
"""
OLD = "cassettes/test_shop/test_agent.yaml"


@pytest.fixture
def shop(project):
    def write(*markers, call="agent()", more=""):
        marks = "".join(f"@pytest.mark.{marker}\n" for marker in markers)
        project.makepyfile(test_shop=f"{AGENT}\n{marks}def test_agent():\n    assert {call} == 'tool_use'\n{more}")
        return project

    return write


def uris(path):
    with vcr.use_cassette(str(path), record_mode="none") as cassette:
        return [request.path for request in cassette.requests]


def test_each_plugin_records_only_its_own_tests_and_pruning_spares_the_other(shop, server):
    project = shop("vcr", more="@pytest.mark.graphmind(http=True)\ndef test_ours():\n    agent()\n")
    project.runpytest("--record-mode=once").assert_outcomes(passed=1, failed=1)
    assert list(contents(project.path / "cassettes")) == ["test_shop/test_agent.yaml"]
    project.runpytest("--graphmind-record").assert_outcomes(passed=2)
    files = contents(project.path / "cassettes")
    with no_sockets():
        project.runpytest("--graphmind-prune").assert_outcomes(passed=2)
    project.runpytest("--block-network").assert_outcomes(passed=2)
    assert (len(server.requests), len(files), contents(project.path / "cassettes")) == (4, 3, files)


def test_under_both_the_model_is_ours_and_the_rest_is_vcrpys(shop, monkeypatch):
    project = shop("vcr", "graphmind")
    project.runpytest("--record-mode=once", "--graphmind-record").assert_outcomes(passed=1)
    assert uris(project.path / OLD) == ["/stock"]
    assert_kept_out(project.path / "cassettes", KEY)
    monkeypatch.delenv("ANTHROPIC_API_KEY")
    with no_sockets():
        project.runpytest().assert_outcomes(passed=1)
        result = shop("vcr", "graphmind", call="agent('Changed')").runpytest()
    result.stdout.fnmatch_lines(['*ReplayError: call 1 differs*"Hello" -> "Changed"'])


def test_vcrpy_cannot_put_another_prompts_reply_into_a_recording(shop, server):
    shop("vcr").runpytest("--record-mode=once").assert_outcomes(passed=1)
    shop("vcr", "graphmind", call="agent('Changed')").runpytest("--graphmind-record").assert_outcomes(passed=1)
    assert server.requests[-1].body["messages"][0]["content"] == "Changed"


@pytest.mark.parametrize("transport", ["DefaultAsyncHttpxClient", "DefaultAioHttpClient"])
def test_async_clients_pass_vcrpy_by_too(project, server, transport):
    project.makepyfile(
        f"""
        import anthropic, pytest
        from tests.integrations.agents import ANSWER, run

        @pytest.mark.vcr
        def test_agent(graphmind):
            assert run(anthropic.AsyncAnthropic(http_client=anthropic.{transport}()), streamed=True) == ANSWER
        """
    )
    project.runpytest("--graphmind-record").assert_outcomes(passed=1)
    assert len(server.requests) == 2


@pytest.mark.parametrize("library", ["requests", "httpx"])
def test_under_both_vcrpy_keeps_the_requests_that_the_base_holds(shop, library):
    pytest.importorskip(library)
    more = f"import {library} as requests\n"
    shop("vcr", more=more).runpytest("--record-mode=once").assert_outcomes(passed=1)
    with no_sockets():
        shop("vcr", f"graphmind(base={OLD!r})", more=more).runpytest().assert_outcomes(passed=1)


def test_a_live_harness_leaves_the_model_to_vcrpy(shop):
    project = shop("vcr", "graphmind(mode='live', enabled=False)")
    project.runpytest("--record-mode=once").assert_outcomes(passed=1)
    assert uris(project.path / OLD) == ["/stock", "/v1/messages"]


def test_two_recorders_of_the_same_requests_are_refused(shop, server):
    result = shop("vcr", "graphmind(http=True)").runpytest("--record-mode=once", "--graphmind-record")
    result.assert_outcomes(failed=1)
    result.stdout.fnmatch_lines(["*UsageError: http=True and a vcrpy cassette both want*", "*Remove the vcr marker*"])
    assert server.requests == []
    shop("graphmind(http=True)").runpytest("--graphmind-record").assert_outcomes(passed=1)


def test_the_steps_of_moving(shop, server, monkeypatch):
    project = shop("vcr")
    project.runpytest("--record-mode=once").assert_outcomes(passed=1)
    old = contents(project.path / "cassettes")
    with no_sockets():
        shop("vcr", call="agent('Changed')").runpytest().assert_outcomes(passed=1)

    # The old file as a base: no key, nothing written, and drift now shows.
    based = f"graphmind(base={OLD!r})"
    with no_sockets(), monkeypatch.context() as patch:
        patch.delenv("ANTHROPIC_API_KEY")
        shop(based).runpytest().assert_outcomes(passed=1)
        project.runpytest("--graphmind-record").assert_outcomes(passed=1)
        result = shop(based, call="agent('Changed')").runpytest()
    result.stdout.fnmatch_lines(['*differs from its recording at messages[[]0].content: "Hello" -> "Changed"'])
    assert contents(project.path / "cassettes") == old

    # Recording sends only what changed, and the result needs the old file no more.
    project.runpytest("--graphmind-record").assert_outcomes(passed=1)
    assert [request.path for request in server.requests[2:]] == ["/v1/messages"]
    (project.path / OLD).unlink()
    assert_kept_out(project.path / "cassettes", KEY)
    with no_sockets():
        shop("graphmind(http=True)", call="agent('Changed')").runpytest().assert_outcomes(passed=1)


def test_moving_a_whole_folder_with_one_fixture(shop):
    project = shop("vcr")
    project.runpytest("--record-mode=once").assert_outcomes(passed=1)
    project.makeconftest(
        """
        from pathlib import Path
        import pytest

        @pytest.fixture
        def graphmind_config(vcr_cassette_dir, default_cassette_name):
            old = Path(vcr_cassette_dir, f"{default_cassette_name}.yaml")
            return {"base": old if old.exists() else None, "http": True}
        """
    )
    with no_sockets():
        shop("graphmind").runpytest().assert_outcomes(passed=1)


def test_moving_by_converting_the_file(shop, monkeypatch):
    project = shop("vcr")
    project.runpytest("--record-mode=once").assert_outcomes(passed=1)
    converted = project.run(
        sys.executable, "-m", "pytest_graphmind", "import", OLD, "-o", "cassettes/test_shop/test_agent.json"
    )
    assert converted.ret == 0
    (project.path / OLD).unlink()
    monkeypatch.delenv("ANTHROPIC_API_KEY")
    with no_sockets():
        shop("graphmind").runpytest().assert_outcomes(passed=1)
