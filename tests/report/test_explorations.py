"""Whatever the explorer plants can be drawn, and is marked."""

import contextlib
import json

import pytest

from pytest_graphmind import GraphMind, InvariantError, reply, tool_use
from pytest_graphmind._explore.search import Search
from pytest_graphmind._views.report import recordings

from ..conftest import connect
from ..explore import chats
from .conftest import items_in


@pytest.mark.filterwarnings("ignore::pytest_graphmind.GraphMindWarning")
def test_each_mishap_is_marked_in_the_transcript_of_its_run(server, cassette, monkeypatch):
    def scenario(gm):
        tools = gm.wrap_tools(chats.TOOLS, replay=["refund"])
        chat = chats.Chat(gm.wrap_client(client), tools, stream=True)
        gm.follow_up(chat.say)
        chat.say(chats.REQUEST)

    client, server.respond, trials, note = connect(server), chats.model, [], Search.note
    with GraphMind(cassette=cassette, mode="record") as gm:
        scenario(gm)
    monkeypatch.setattr(Search, "note", lambda search, trial: trials.append(trial) or note(search, trial))
    with contextlib.suppress(InvariantError), GraphMind(cassette=cassette) as gm:
        gm.explore(scenario)

    unmarked, mishaps = [], set()
    for trial in trials:
        run = json.loads(json.dumps(recordings.of_session(trial.session)))
        mishaps |= {step.mishap for step in trial.script.steps}
        if trial.script.steps and not any("planted" in item for item in items_in(run)):
            unmarked.append(str(trial.script.steps[0]))
    assert not unmarked, "\n".join(unmarked)
    assert len(mishaps) >= 14


def test_a_cut_call_that_the_agent_sends_back_mended_is_drawn_once(graphmind):
    create = pytest.importorskip("openai").OpenAI().chat.completions.create
    graphmind.answer(reply(tool_use("refund", '{"order": "B7"'), stop_reason="max_tokens"), "Done.")
    history = [{"role": "user", "content": "Refund B7."}]
    [call] = create(model="m", messages=history).choices[0].message.tool_calls
    call.function.arguments += "}"
    history += [
        {"role": "assistant", "tool_calls": [call.to_dict()]},
        {"role": "tool", "tool_call_id": call.id, "content": "paid"},
    ]
    create(model="m", messages=history)

    [drawn] = items_in(json.loads(json.dumps(recordings.of_session(graphmind._session))), "tool")
    assert "paid" in str(drawn)
