"""What counts as a change in behaviour, for one pair of cassettes."""

import json
import random
import urllib.error
import urllib.request
import uuid

import pytest

from pytest_graphmind import GraphMind

from ..agents import loop
from ..conftest import ask, connect
from ..dialect_loop import DIALECTS, Talk
from ..server import Raw, Says, error, text, use

LOOK, POLICY, PAY = use("look_up", order="A1"), use("policy"), use("pay", cents=500)
TOOLS = {name: lambda **given: {"receipt": random.random()} for name in ("look_up", "policy", "pay")}


@pytest.fixture
def verdict(cli):
    def run(old, new, *options):
        ran = cli("diff", old, new, "--format", "json", "--fail-on", "changed", *options)
        (found,) = json.loads(ran.out)["cassettes"]
        assert (ran.status, ran.err) == (found["verdict"] == "changed", "")
        assert bool(found["changes"]) == (found["verdict"] == "changed")
        return found["changes"] or found["verdict"]

    return run


@pytest.fixture
def tape(server, tmp_path):
    """Records the loop over these replies."""

    def run(*replies, tools=TOOLS, replay=None, **more):
        server.say(*replies)
        path = tmp_path / f"{len(list(tmp_path.glob('*.json')))}.json"
        with GraphMind(cassette=path, mode="record") as gm:
            loop(gm.wrap_client(connect(server)), gm.wrap_tools(tools, replay=replay), **more)
        return path

    return run


@pytest.mark.parametrize(
    ("replies", "expected"),
    [
        ([[text("One moment."), LOOK, POLICY], [PAY], "It is paid."], "reworded"),
        ([[LOOK, POLICY], [use("pay", cents=500.0)], "Paid."], "reworded"),
        ([[LOOK], [use("pay", cents=900)], "Paid."], ["no longer calls policy", "pay cents 500 -> 900"]),
        ([[LOOK, POLICY], [use("pay", cents="500")], "Paid."], ['pay cents 500 -> "500"']),
        ([[LOOK, POLICY], [use("pay", cents=500, to="B")], "Paid."], ['pay to (absent) -> "B"']),
        ([[LOOK, POLICY], [PAY], [PAY], "Paid."], ["now calls pay 2 times, was 1"]),
        ([[PAY], [LOOK, POLICY], "Paid."], ["now calls pay before look_up"]),
        ([[LOOK, POLICY, PAY], "Paid."], ["now calls pay in step 1, was 2"]),
        ([[LOOK, POLICY], [PAY], Says([text("Pa")], "max_tokens")], ["the model now stops for max_tokens"]),
        ([[LOOK, POLICY], error(529), [PAY], "Paid."], ["the model now fails with HTTP 529"]),
    ],
)
@pytest.mark.parametrize("replay", [None, True], ids=["run", "served"])
def test_each_kind_of_change_is_told_once(verdict, tape, replies, expected, replay):
    old = tape([LOOK, POLICY], [PAY], "Paid.", replay=replay)
    assert verdict(old, tape(*replies, replay=replay, system="Be terse.")) == expected


def test_a_new_call_is_told_with_its_arguments(verdict, tape):
    assert verdict(tape("No."), tape([PAY], "Paid.")) == ["now calls pay(cents=500)"]


def test_new_ids_are_the_same(verdict, tape):
    tools = {"pay": lambda cents: "ok"}
    assert verdict(tape([PAY], "Paid.", tools=tools), tape([PAY], "Paid.", tools=tools)) == "same"


@pytest.mark.parametrize("replay", [None, True], ids=["run", "served"])
def test_the_kind_of_a_tools_error_counts_and_its_text_does_not(verdict, tape, replay):
    def failing(error):
        def pay(cents):
            raise error

        return tape([PAY], "Sorry.", tools={"pay": pay}, replay=replay)

    declined = failing(ValueError("declined at 9:00"))
    assert verdict(tape([PAY], "Paid.", replay=replay), declined) == ["pay now fails with ValueError"]
    assert verdict(declined, failing(ValueError("declined at 9:05"))) == "reworded"
    assert verdict(declined, failing(KeyError("cents"))) == ["pay now fails with KeyError, was ValueError"]


def test_hide_makes_an_argument_wording(verdict, tape):
    old = tape([use("pay", cents=500, more={"note": "Broken."})], "Paid.", replay=True)
    new = tape([use("pay", cents=500, more={"note": "It broke."}, note="Sorry")], "Paid.", replay=True)
    assert verdict(old, new, "--hide", "note") == verdict(old, new, "--hide", "pay.note") == "reworded"
    assert "It broke." in verdict(old, new, "--hide", "look_up.note")[0]
    dearer = tape([use("pay", cents=900, more={})], "Paid.", replay=True)
    assert verdict(old, dearer, "--hide", "note") == ["pay cents 500 -> 900"]


def test_to_serve_a_tool_is_no_change_but_to_skip_its_body_is(verdict, tape, server, tmp_path):
    served = tape([PAY], "Paid.", replay=True)
    assert verdict(tape([PAY], "Paid."), served) == "reworded"
    server.say([PAY], "Paid.")
    with GraphMind(cassette=tmp_path / "guarded.json", mode="record") as gm:
        gm.wrap_tools(TOOLS, replay=True)
        loop(gm.wrap_client(connect(server)), {"pay": lambda cents: "over the limit"})
    assert verdict(served, tmp_path / "guarded.json") == ["no longer runs pay"]


def test_the_tools_own_requests_count(verdict, server, tmp_path):
    def posted(cents, status=200):
        server.say(Raw(status, {"id": str(uuid.uuid4())}))
        path = tmp_path / f"{uuid.uuid4()}.json"
        with GraphMind(cassette=path, mode="record", http=True):
            body = json.dumps({"messages": [], "cents": cents}).encode()
            try:
                urllib.request.urlopen(f"{server.url}/v1/messages", body).close()
            except urllib.error.HTTPError as refusal:
                refusal.close()
        return path

    old, name = posted(500), f"POST {server.url}/v1/messages"
    assert verdict(old, posted(500)) == "reworded"
    assert verdict(old, posted(900)) == [f"{name} body.cents 500 -> 900"]
    assert verdict(old, posted(500, 402)) == [f"{name} now fails with HTTP 402"]


def test_conversations_are_paired_by_what_they_were_asked(verdict, server, record):
    def recorded(name, system, *orders):
        server.say(*([use("pay", order=paid)] for _, paid in orders))
        return record(name, *(ask(f"{system} Refund {asked}", system=system) for asked, _ in orders))

    old = recorded("old.json", "Be kind.", "AA", "BB")
    assert verdict(old, recorded("turned.json", "Be terse.", "BB", "AA")) == "reworded"
    crossed = recorded("crossed.json", "Be terse.", "BA", "AB")
    assert verdict(old, crossed) == ['pay order "A" -> "B"', 'pay order "B" -> "A"']
    assert verdict(old, recorded("one.json", "Be kind.", "AA")) == [
        "no longer calls pay",
        "now holds 1 conversation, was 2",
    ]


def test_one_more_turn_is_a_change(verdict, record):
    turns = [*ask()["messages"], {"role": "assistant", "content": "You said: Hello"}, {"role": "user", "content": "Hm"}]
    assert verdict(record("a.json", ask()), record("b.json", ask(), ask(messages=turns))) == [
        "now takes 2 steps, was 1"
    ]


def test_a_uuid_that_the_test_made_may_be_handed_on_but_not_swapped(verdict, tape):
    def recorded(pick):
        ids = [str(uuid.uuid4()) for _ in range(3)]
        return tape([use("pay", order=ids[pick])], "Paid.", words=f"Refund {ids[0]}, not {ids[1]}")

    assert verdict(recorded(0), recorded(0)) == "reworded"
    assert verdict(recorded(0), recorded(1)) == ['pay order "<uuid #1>" -> "<uuid #2>"']
    assert verdict(recorded(2), recorded(2))[0].startswith("pay order")


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize("dialect", DIALECTS)
def test_every_dialect_gets_the_same_verdicts(verdict, cli, server, tmp_path, dialect, stream):
    def recorded(name, *replies, dialect=dialect, system="Be terse.", paid="ok"):
        server.say(*replies, "Goodbye.")
        tools = {"look_up": lambda order: 1, "policy": lambda: 2, "pay": lambda cents: paid}
        with GraphMind(cassette=tmp_path / name / "a.json", mode="record") as gm:
            talk = Talk(gm, server, dialect, stream, tools, system)
            talk.say("Refund A1")
            talk.say("Thanks")
        return tmp_path / name

    usual = [LOOK, POLICY], [PAY], "Paid."
    old = recorded("old", *usual, system="Be kind.")
    assert verdict(old, recorded("same", *usual, system="Be kind.")) == "same"
    assert verdict(old, recorded("terse", *usual)) == "reworded"
    assert '"kind" -> "terse" (1 cassette)' in cli("diff", old, "terse").out
    assert verdict(old, recorded("other vendor", *usual, dialect="messages")) == "reworded"
    changed = recorded("changed", [LOOK], [use("pay", cents=900)], "Paid.")
    assert verdict(old, changed) == ["no longer calls policy", "pay cents 500 -> 900"]
    assert verdict(old, recorded("failed", *usual, paid="Error: declined")) == ["pay now fails with an error"]


def test_how_equal_conversations_interleave_is_no_change(verdict, server, record):
    def step(turns):
        later = [{"role": "assistant", "content": "Go on."}, {"role": "user", "content": "More"}]
        return ask(messages=ask()["messages"] + later * turns)

    server.respond = lambda body: "Go on."
    apart, mixed = (record(f"{order}.json", *(step(int(it)) for it in order)) for order in ("012012", "001122"))
    assert verdict(apart, mixed) == "same"
