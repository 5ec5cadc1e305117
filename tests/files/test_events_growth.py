"""An events file is linear in turns whatever part of the history changes, and gives each input back whole."""

import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from pytest_graphmind import Graph, GraphMind
from pytest_graphmind._base.event_log import RawEvent
from pytest_graphmind._cassettes import event_file, files
from pytest_graphmind._cassettes.scrub import Scrubber
from pytest_graphmind._views.report.page import report_of_files

from ..conftest import ask, connect
from ..report.conftest import data_of

EDITS = {
    "the first": lambda history, note: [note, *history[1:]],
    "the middle": lambda history, note: [
        *history[: len(history) // 4 * 2],
        note,
        *history[len(history) // 4 * 2 + 1 :],
    ],
    "both ends": lambda history, note: [note, *history[1:-1], note],
    "a window": lambda history, note: history[len(history) // 6 * 2 :],
}


def saved(server, path, turns, edit, **options):
    history = [{"role": "user", "content": "start"}]
    with GraphMind(cassette=path.with_suffix(".json"), mode="rerecord", rules="off", **options) as gm:
        client, sent = gm.wrap_client(connect(server)), []
        for turn in range(turns):
            sent.append(edit(history, {"role": "user", "content": f"{turns - turn} turns left"}))
            client.messages.create(**ask(messages=sent[-1]))
            history = [*history, {"role": "assistant", "content": f"a{turn}"}]
            history += [{"role": "user", "content": f"{turn} " + "x" * 300}]
    return gm.save_events(path), sent


def histories(envelopes):
    events = event_file.with_whole_inputs(envelopes)
    return [event.payload["input"]["messages"] for event in events if event.payload.get("kind") == "llm"]


def steps(*inputs):
    return [
        RawEvent(seq, 0, "run", "node.started", {"kind": "llm", "instanceId": f"{invocation}:s0", "input": given})
        for seq, (invocation, given) in enumerate(inputs, 1)
    ]


@pytest.mark.parametrize("edit", EDITS.values(), ids=EDITS)
def test_it_is_linear_and_whole(server, tmp_path, edit):
    small, _ = saved(server, tmp_path / "small.ndjson", 10, edit)
    large, sent = saved(server, tmp_path / "large.ndjson", 80, edit)
    assert large.stat().st_size < 10 * small.stat().st_size
    assert histories(event_file.load(large)) == sent


def test_the_views_read_it_and_a_pattern_for_numbers_does_not_break_it(server, tmp_path):
    path, sent = saved(server, tmp_path / "run.ndjson", 6, EDITS["the first"], scrub={r"^\d$": "N"})
    assert histories(event_file.load(path)) == sent
    assert str(Graph.load(path)).count("step") == 6
    shown = json.dumps(data_of(report_of_files([path]))["tests"][0]["run"]["items"][-1])
    assert "1 turns left" in shown and "a4" in shown


@given(st.lists(st.tuples(st.sampled_from("ab"), st.lists(st.sampled_from([1, True, "x", {"k": 2}]), max_size=9))))
def test_any_histories_come_back(sent):
    stored = event_file.stored_form(steps(*((name, {"messages": messages}) for name, messages in sent)), Scrubber())
    assert json.dumps(histories(stored)) == json.dumps([messages for _, messages in sent])


def test_references_that_double_at_each_step_meet_a_limit(monkeypatch):
    monkeypatch.setattr(event_file, "_MAX_REPEATED", 1000)
    twice = ([{"at": 0, "seq": seq, "start": 0, "stop": 10**9}] * 2 for seq in range(40))
    events = steps(*(("a", {"messages": ["x"], "messagesBefore": 0, "messagesRepeated": item}) for item in twice))
    with pytest.raises(files.Unreadable, match="more than 1,000 messages"):
        histories([event.to_wire() for event in events])
