import json
import re

import pytest

from ..agents import SCHEMAS, TOOLS, record_shop
from ..conftest import ask, needs_shared
from ..corpus import FILES
from ..files.frozen_run import CASSETTE
from ..server import Raw, Says, error, text, use
from .conftest import CONTROLS, is_inert


def body(ran):
    """The lines of a diff below the two file names."""
    assert (ran.status, ran.err) == (1, "")
    return [line for line in ran.out.splitlines()[2:] if line]


@pytest.fixture
def shop_diff(cli, server, tmp_path):
    def run(**change):
        return cli("diff", record_shop(server, tmp_path / "a.json"), record_shop(server, tmp_path / "b.json", **change))

    return run


def test_new_ids_are_no_change(shop_diff):
    same = shop_diff()
    assert (same.status, same.out, same.err) == (0, "", "")


def test_nor_are_signatures_token_counts_or_where_a_stream_is_cut(cli, server, record):
    for number in (1, 2):
        thought = {"type": "thinking", "thinking": "Let me see.", "signature": f"signature-{number}"}
        server.say(Says([thought, text("Hello there")], usage={"cache_read_input_tokens": number}, piece=number))
    assert cli("diff", record("a.json", ask(stream=True)), record("b.json", ask(stream=True))).status == 0


def test_nor_is_the_order_of_unrelated_calls(cli, record):
    assert cli("diff", record("a.json", ask("x"), ask("y")), record("b.json", ask("y"), ask("x"))).status == 0


def test_nor_the_id_of_a_thread_or_a_file(cli, server, record):
    def recorded(name, number):
        output = {"type": "container_upload", "file_id": f"file_0{number}"}
        server.say(Raw(200, {"id": f"msg_{number}", "content": [output]}), "Thanks.")
        server.threads[f"msg_{number}"] = {"messages": []}
        thread = {"type": "continue", "previous_message_id": f"msg_{number}"}
        return record(name, ask(), ask([output], extra_body={"thread": thread}))

    assert cli("diff", recorded("a.json", 1), recorded("b.json", 2)).status == 0


def test_a_changed_prompt_is_told_once(shop_diff):
    ran = shop_diff(system="Be brief.")
    assert ran.out.startswith("--- a.json\n+++ b.json\n")
    assert body(ran) == ["call 1", "  - system: Be kind.", "  + system: Be brief."]


def test_a_changed_message_is_told_once(shop_diff):
    assert body(shop_diff(words="Refund B2")) == ["call 1", "  - user: Refund A1", "  + user: Refund B2"]


def test_a_changed_tool_result_is_told_once(shop_diff):
    assert body(shop_diff(functions={**TOOLS, "look_up": lambda order: 404})) == [
        "call 2",
        '  - look_up returns: {"order": "A1", "cents": 500}',
        "  + look_up returns: 404",
    ]


def test_the_same_change_in_a_later_turn_is_told_again(cli, server, record):
    def recorded(word):
        turn = [{"role": "assistant", "content": "Go on."}, {"role": "user", "content": word}]
        return record(f"{word}.json", *(ask(messages=ask()["messages"] + turn * count) for count in range(3)))

    server.respond = lambda body: "Go on."
    change = ["  - user: yes", "  + user: no"]
    assert body(cli("diff", recorded("yes"), recorded("no"))) == ["call 2", *change, "call 3", *change]


def test_tools_are_compared_by_name(shop_diff):
    assert body(shop_diff(tools=[{**SCHEMAS[1], "description": "Pays."}])) == [
        "call 1",
        "  - tools: look_up, pay",
        "  + tools: pay",
        '  - tool look_up: input_schema: {"type": "object"}',
        "  + tool pay: Pays.",
    ]


def test_served_results(shop_diff):
    assert body(shop_diff(replay=["pay"])) == [
        "served from the cassette",
        "  + tool: pay",
        '  + pay {"cents": 500} returned: "paid 500"',
    ]


def test_added_and_removed_calls_do_not_shift_the_rest(cli, record):
    short, long = record("a.json", ask("x"), ask("z")), record("b.json", ask("x"), ask("y"), ask("z"))
    lines = ["user: y", "assistant: You said: y", "stop: end_turn"]
    assert body(cli("diff", short, long)) == ["call 2 was added: POST /v1/messages", *(f"  + {it}" for it in lines)]
    assert body(cli("diff", long, short)) == ["call 2 was removed: POST /v1/messages", *(f"  - {it}" for it in lines)]


def test_an_error_ahead_of_a_reply(cli, server, record):
    plain = record("a.json", ask())
    server.say(error(529, "overloaded_error"))
    assert any(line.startswith("  + HTTP 529") for line in body(cli("diff", plain, record("b.json", ask()))))


def test_a_long_text_is_cut_to_its_change(cli, server, record):
    server.respond = lambda body: "Fine."
    old, new = (record(f"{word}.json", ask("intro\n" + "la " * 5000 + word + " la" * 5000)) for word in ("cat", "dog"))
    _, before, after = body(cli("diff", old, new))
    assert "la cat la" in before and "la dog la" in after
    assert len(before) < 200


def test_text_cannot_steer_the_terminal(cli, server, record):
    server.say("Fine.", [use(CONTROLS, x=CONTROLS)])
    ran = cli("diff", record("a.json", ask()), record("b\x1b.json", ask(CONTROLS), ask(CONTROLS * 2)))
    assert ran.status == 1
    assert is_inert(ran.out)


@pytest.mark.parametrize("key", ["id", "signature", "created_at", "caller"])
def test_a_tool_argument_counts_whatever_its_name(cli, server, record, key):
    server.say([use("sign", **{key: "one"})], [use("sign", **{key: "two"})])
    assert cli("diff", record("a.json", ask()), record("b.json", ask())).status == 1


def test_results_that_swap_their_calls_are_a_change(cli, record):
    def request(*ids):
        calls = [{"id": f"toolu_{name}", **use("look_up", order=name)} for name in "ab"]
        results = [
            {"type": "tool_result", "tool_use_id": f"toolu_{name}", "content": "?!"[n]} for n, name in enumerate(ids)
        ]
        return ask(messages=[{"role": "assistant", "content": calls}, {"role": "user", "content": results}])

    assert "  + look_up #2 returns: ?" in body(
        cli("diff", record("a.json", request(*"ab")), record("b.json", request(*"ba")))
    )


def test_no_edit_of_a_request_goes_unseen(cli, tmp_path):
    document = json.loads(CASSETTE.read_text("utf-8"))

    def leaves(value):
        for key, item in value.items() if isinstance(value, dict) else enumerate(value):
            if isinstance(item, dict | list):
                yield from leaves(item)
            elif item is not None and key not in ("id", "signature", "from_call", "start", "stop"):
                yield value, key

    parts = [call["request"].get(name, []) for call in document["calls"] for name in ("body", "messages")]
    places = list(leaves(parts))
    assert len(places) > 50
    for holder, key in places:
        original = holder[key]
        holder[key] = original + "x" if isinstance(original, str) else not original
        (tmp_path / "edited.json").write_text(json.dumps(document))
        assert cli("diff", CASSETTE, "edited.json").status == 1, (key, original)
        holder[key] = original


@needs_shared
@pytest.mark.parametrize("path", FILES, ids=lambda path: path.name)
def test_a_public_recording_equals_its_import_under_new_ids_and_its_export(cli, path, tmp_path):
    assert cli("import", path, "-o", "ours.json").status == 0
    ours = tmp_path / "ours.json"
    ours.write_text(
        re.sub(r"((?:toolu|msg|req|container|file)_(?:bdrk_)?0)", r"\1new", ours.read_text("utf-8")), "utf-8"
    )
    assert cli("export", ours, "-o", "back.yaml").status == 0
    for other in ("ours.json", "back.yaml"):
        ran = cli("diff", path, other)
        assert (ran.status, ran.out) == (0, "")
    assert cli("diff", path, CASSETTE).status == 1
