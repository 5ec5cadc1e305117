"""The sentences that open a failure."""

import pytest

from pytest_graphmind import http_error, reply, tool_use

from .agents import TOOLS, loop

OSLO, BERGEN = (tool_use("weather", {"city": city}) for city in ("Oslo", "Bergen"))
RATES = tool_use("rates", {"currency": "NOK"})


def book(cents=1999):
    return reply(tool_use("book", {"city": "Oslo", "cents": cents}))


USUAL = (reply(OSLO, RATES), book(), "Done.")
CASES = {
    "nothing": ({}, []),
    "argument": (
        {"replies": (USUAL[0], book(2999), "Done.")},
        [
            "step 2 now calls book with cents=2999, was 1999",
            'book in step 2 now returns "booked Oslo for 2999", was "booked Oslo for 1999"',
        ],
    ),
    "extra call": (
        {"replies": (reply(BERGEN, OSLO, RATES), *USUAL[1:])},
        ['step 1 now also calls weather(city="Bergen")'],
    ),
    "missing call": ({"replies": (reply(OSLO), *USUAL[1:])}, ["rates is no longer called in step 1"]),
    "extra step": (
        {"replies": (reply(BERGEN), *USUAL)},
        ['step 1 now calls weather(city="Bergen")', "step 1 is new"],
    ),
    "missing step": (
        {"replies": (USUAL[0], "Done, I think.")},
        [
            "book is no longer called in step 2",
            "the former step 2 is gone",
            'step 2 now says "Done, I think.", was "Done."',
        ],
    ),
    "order": ({"replies": (reply(RATES, OSLO), *USUAL[1:])}, ["rates now comes before weather in step 1"]),
    "decision": (
        {"script": lambda gm: gm.on("tool:book", "after").retry()},
        [
            "the decision of book in step 2 is now retry at after, was none",
            "the count of effects of book in step 2 is now 2",
        ],
    ),
    "fault": (
        {"script": lambda gm: gm.fail("llm:step", http_error(529), call=3)},
        ["the fault of step 3 is now http_error(529), was none"],
    ),
    "field of a result": (
        {"tools": {"weather": lambda city: {"city": city, "wind": 3}}},
        ["weather in step 1 now returns no degrees, was 4; wind=3, was absent"],
    ),
    "error": (
        {"tools": {"rates": lambda currency: {}[currency]}},
        ["rates in step 1 now raises \"KeyError: 'NOK'\"", "rates in step 1 no longer returns [1.25, 1.5]"],
    ),
    "skipped tool": (
        {"skipped": {"book": lambda **_: "skipped"}},
        ["book is no longer called in step 2, though the model still asks for it"],
    ),
    "name": ({"name": "journey"}, ["run trip is now named journey"]),
}


@pytest.fixture
def trip(scripted):
    def run(replies=USUAL, script=lambda gm: None, tools=(), skipped=(), name="trip"):
        def agent(gm, client):
            script(gm)
            with gm.run(name):
                loop(client, gm.wrap_tools(TOOLS | dict(tools)) | dict(skipped))

        return scripted(agent, *replies)

    return run


@pytest.mark.parametrize("case", CASES)
def test_a_change_is_told_in_the_agents_terms(trip, case):
    change, sentences = CASES[case]
    before, after = trip(), trip(**change)
    assert after.changes_from(before) == sentences
    assert (after == before) == (not sentences)


def test_a_change_in_a_sub_agent_says_where_it_is(scripted):
    def agent(gm, client):
        def expert():
            with gm.run("expert"):
                loop(client, gm.wrap_tools(TOOLS), "Advise")

        loop(client, {"expert": gm.tool("expert", expert)})

    before, after = (scripted(agent, reply(tool_use("expert")), book(cents), "Ok.", "Ok.") for cents in (1, 2))
    assert (
        after.changes_from(before)[0] == "step 1 in run expert in expert in step 1 now calls book with cents=2, was 1"
    )


A = "a" * 20
LONG_TEXTS = [
    (
        A * 15 + "x",
        A * 15 + "yz",
        f'"{A}{A[:10]}..." (302 characters, changed after the first 120), was 301 characters',
    ),
    (A * 10, A * 11, f'"{A}{A[:10]}..." (220 characters, changed after the first 120), was 200 characters'),
    (A * 5 + "x" + A * 9, A * 5 + "y" + A * 9, f'"...{A}y{A[1:]}...", was "...{A}x{A[1:]}..."'),
    (A * 5 + "x", A * 5 + "y", f'"...{A}y", was "...{A}x"'),
    ("Done.", A * 15, f'"{A * 3}...", was "Done."'),
]


@pytest.mark.parametrize(("old", "new", "words"), LONG_TEXTS, ids=range(len(LONG_TEXTS)))
def test_a_change_in_a_long_text_is_quoted(trip, old, new, words):
    assert trip(replies=[new]).changes_from(trip(replies=[old])) == [f"step 1 now says {words}"]
