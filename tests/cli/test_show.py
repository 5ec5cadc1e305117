import base64
import os
import shutil
import subprocess

import pytest

from pytest_graphmind import GraphMind

from ..agents import record_shop
from ..conftest import ask, connect, needs_shared
from ..corpus import FILES, messages_calls
from ..files.frozen_run import CASSETTE
from ..server import use
from .conftest import COMMAND, CONTROLS, is_inert


def test_a_tool_loop_reads_as_a_conversation(cli, server, cassette):
    shown = cli("show", record_shop(server, cassette, replay=["pay"]))
    assert (shown.status, shown.err) == (0, "")
    assert [line for line in shown.out.splitlines() if not line.startswith("  tokens: ")] == [
        "call 1: POST /v1/messages",
        "  max_tokens: 100",
        "  model: claude-synthetic",
        "  system: Be kind.",
        "  tools: look_up, pay",
        '  tool look_up: input_schema: {"type": "object"}',
        '  tool pay: input_schema: {"type": "object"}',
        "  user: Refund A1",
        '  assistant calls look_up: {"order": "A1"}',
        "  stop: tool_use",
        "",
        "call 2: POST /v1/messages, continuing call 1",
        '  look_up returns: {"order": "A1", "cents": 500}',
        '  assistant calls pay: {"cents": 500}',
        "  stop: tool_use",
        "",
        "call 3: POST /v1/messages, continuing call 2",
        '  pay returns: "paid 500"',
        "  assistant: Paid.",
        "  stop: end_turn",
        "",
        "served from the cassette",
        "  tool: pay",
        '  pay {"cents": 500} returned: "paid 500"',
    ]


def test_errors_broken_streams_and_other_endpoints(cli):
    shown = cli("show", CASSETTE).out
    for line in [
        '  HTTP 529: {"error": {"message": "synthetic error", "type": "overloaded_error"}, "type": "error"}',
        "POST /v1/messages, with the messages of call 4 again",
        "  assistant thinks: They want a greeting.",
        "  stream: the connection broke",
        "  stream: closed early",
        "GET /v1/models?limit=2",
        "  no reply: a script, a fault or an abort dealt with this request",
    ]:
        assert f"{line}\n" in shown


def test_a_new_recording_of_the_same_run_reads_the_same(cli, server, tmp_path):
    first, second = (record_shop(server, tmp_path / name) for name in ("first.json", "second.json"))
    assert first.read_text() != second.read_text()
    assert cli("show", first).out == cli("show", second).out


def test_text_cannot_steer_the_terminal_or_pass_for_an_entry(cli, server, record):
    server.say([use(CONTROLS, **{CONTROLS: CONTROLS})])
    forged = f"{CONTROLS}\ncall 9: POST /v1/messages\n  assistant: forged"
    shown = cli("show", record("tape.json", ask(forged, extra_body={CONTROLS: CONTROLS}))).out
    assert is_inert(shown)
    assert "\\x1b]0;owned\\x07" in shown
    assert "\n    | call 9: POST /v1/messages\n    |   assistant: forged\n" in shown


def test_an_image_is_its_size_and_a_digest(cli, record):
    source = {"type": "base64", "media_type": "image/png", "data": base64.b64encode(bytes(30_000)).decode()}
    shown = cli("show", record("tape.json", ask([{"type": "image", "source": source}]))).out
    assert "<30,000 bytes, " in shown
    assert len(shown) < 500


def test_each_message_is_shown_once_although_its_cache_mark_moves(cli, server, cassette):
    server.respond = lambda body: "Go on."
    with GraphMind(cassette=cassette, mode="record") as gm:
        client, history = gm.wrap_client(connect(server)), []
        for turn in range(20):
            block = {"type": "text", "text": f"turn {turn}.", "cache_control": {"type": "ephemeral"}}
            reply = client.messages.create(**ask(messages=[*history, {"role": "user", "content": [block]}]))
            history += [{"role": "user", "content": block["text"]}, {"role": "assistant", "content": reply.content}]
    shown = cli("show", cassette).out
    assert [shown.count(words) for words in ("turn 0.", "Go on.", "cache marks", "continuing")] == [1, 20, 1, 19]


@pytest.mark.skipif(not shutil.which("git"), reason="git is not installed")
def test_as_a_git_textconv_in_an_ascii_locale(server, record, tmp_path):
    def git(*words):
        environment = {**os.environ, "LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"}
        done = subprocess.run(["git", *words], cwd=tmp_path, env=environment, capture_output=True, check=True)
        return done.stdout.decode()

    server.say("Grüezi", "Grüß Gott")
    record("tape.json", ask())
    (tmp_path / ".gitattributes").write_text("*.json diff=graphmind\n")
    git("init", "-q")
    git("add", "tape.json")
    record("tape.json", ask())
    patch = git("-c", f"diff.graphmind.textconv='{COMMAND[0]}' -m pytest_graphmind show", "diff")
    assert "\n-  assistant: Grüezi\n+  assistant: Grüß Gott\n" in patch
    assert "msg_" not in patch


@needs_shared
@pytest.mark.parametrize("path", FILES, ids=lambda path: path.name)
def test_public_recordings(cli, path):
    shown = cli("show", path)
    assert (shown.status, shown.err) == (0, "")
    assert is_inert(shown.out)
    assert sum(line.startswith("call ") for line in shown.out.splitlines()) >= max(1, len(messages_calls(path)))
    assert "toolu_0" not in shown.out
    assert "msg_0" not in shown.out
