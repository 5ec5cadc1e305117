import contextlib
import dataclasses
import math

import pytest

from pytest_graphmind import GraphMind, InvariantError, UsageError, http_error, reply, tool_use

from ..conftest import KEY, ask, connect, needs_runner
from ..server import Says
from .agents import TOOLS, loop


@pytest.fixture
def gm():
    with GraphMind(mode="replay") as harness:
        yield harness


def failure(check, *arguments, **options):
    with pytest.raises(InvariantError) as raised:
        check(*arguments, **options)
    return str(raised.value).split("\n")


def test_order(gm, server):
    gm.answer(reply(tool_use("weather", {"city": "Oslo"})), reply(tool_use("rates", {"currency": "NOK"})), "Done.")
    with gm.run("trip"):
        loop(gm.wrap_client(connect(server)), gm.wrap_tools(TOOLS))
    gm.assert_order("tool:weather", "tool:rates")
    gm.assert_order("agent:trip", "llm:step", "tool:*", "llm:step", "tool:*", "llm:step")
    assert failure(gm.assert_order, "tool:rates", "tool:weather") == [
        "tool:weather did not start after tool:rates",
        "  expected: tool:rates, tool:weather",
        "  started:  agent:trip, llm:step, tool:weather, llm:step, tool:rates, llm:step",
    ]
    assert failure(gm.assert_order, "tool:book")[0] == "tool:book never started"
    assert failure(gm.assert_order, *["tool:rates"] * 2)[0] == "tool:rates did not start again after tool:rates"


def test_at_most_once_compares_arguments_however_they_are_passed(gm):
    book = gm.wrap_tools(TOOLS)["book"]
    gm.assert_at_most_once("tool:book")
    book("Oslo", 1), book("Oslo", 2), book("Oslo", True)
    gm.assert_at_most_once("tool:book")
    book(cents=2.0, city="Oslo")
    assert failure(gm.assert_at_most_once, "tool:*") == [
        'tool:book had its effect 2 times with the same arguments: {"city": "Oslo", "cents": 2}',
        "  tool:book call 2 ran",
        "  tool:book call 4 ran",
    ]


@pytest.mark.parametrize(
    ("script", "twice"),
    [
        (lambda gm: gm.on("tool:pay").inject(1), False),
        (lambda gm: gm.fail("tool:pay", TimeoutError()), False),
        (lambda gm: gm.fail("tool:pay", TimeoutError(), after_body=True), True),
        (lambda gm: gm.on("tool:pay", "after").inject(1), True),
    ],
)
@pytest.mark.parametrize("served", [False, True])
def test_at_most_once_counts_effects_not_calls(cassette, script, twice, served):
    with GraphMind(cassette=cassette, mode="record") as gm:
        gm.tool("pay", lambda key: 1, replay=served)(KEY)
    with GraphMind(cassette=cassette if served else None, mode="replay") as gm:
        script(gm)
        pay = gm.tool("pay", lambda key: 1)
        with contextlib.suppress(TimeoutError):
            pay(KEY)
        pay(KEY)
    if twice:
        headline, _, last = failure(gm.assert_at_most_once, "tool:pay")
        assert headline.endswith('{"key": "<redacted>"}')
        assert last == f"  tool:pay call 2 {'was served from the cassette' if served else 'ran'}"
    else:
        gm.assert_at_most_once("tool:pay")


def test_a_retry_within_one_call_is_a_second_effect(gm):
    gm.on("tool:pay", "after").retry()
    gm.tool("pay", lambda: 1)()
    assert failure(gm.assert_at_most_once, "tool:pay")[1] == "  tool:pay call 1 ran, then ran"


def test_a_step_has_its_effect_when_it_is_answered(gm, server):
    client = gm.wrap_client(connect(server))
    gm.fail("llm:step", http_error(529))
    gm.answer("one", "two")
    client.messages.create(**ask())
    gm.assert_at_most_once("llm:step")
    client.messages.create(**ask())
    assert failure(gm.assert_at_most_once, "llm:step")[1] == "  llm:step call 1 failed as planted, then was scripted"


def test_usage(server, cassette):
    server.respond = lambda _: Says([], usage={"input_tokens": 50, "output_tokens": 4})
    with GraphMind(cassette=cassette, mode="record") as gm:
        for _ in range(2):
            gm.wrap_client(connect(server)).messages.create(**ask())
    gm.assert_usage(max_input_tokens=100, max_output_tokens=8)
    assert failure(gm.assert_usage, max_input_tokens=99) == [
        "2 model calls used 100 input tokens, over the limit of 99"
    ]
    assert failure(gm.assert_usage, max_output_tokens=0) == ["2 model calls used 8 output tokens, over the limit of 0"]


@pytest.mark.parametrize(
    ("check", "message"),
    [
        (lambda gm: gm.assert_order(), "takes the nodes in their order"),
        (lambda gm: gm.assert_order("book"), "Did you mean 'tool:book'"),
        (lambda gm: gm.assert_at_most_once("tool:boook"), "not a wrapped tool.*tool:book, tool:rates"),
        (lambda gm: gm.assert_usage(), "takes max_input_tokens="),
        (lambda gm: gm.assert_usage(max_input_tokens=float("nan")), "is a number of tokens"),
    ],
)
def test_a_check_that_could_not_fail_is_refused(gm, check, message):
    gm.wrap_tools(TOOLS)
    with pytest.raises(UsageError, match=message):
        check(gm)


def pay(order, currency="usd"):
    return "paid"


def test_an_omitted_default_is_the_same_argument(gm):
    wrapped = gm.tool(pay)
    wrapped(5), wrapped(5, "eur")
    gm.assert_at_most_once("tool:pay")
    wrapped(5, currency="usd")
    assert "2 times" in failure(gm.assert_at_most_once, "tool:pay")[0]
    assert gm.calls("tool:pay")[0].input == {"order": 5}


@needs_runner
def test_the_defaults_of_an_sdk_tool_count_too(gm):
    from anthropic import beta_tool

    wrapped = gm.tool(beta_tool(pay))
    wrapped.call({"order": 5}), wrapped.call({"order": 5, "currency": "usd"})
    assert "2 times" in failure(gm.assert_at_most_once, "tool:pay")[0]


class Order:
    def __init__(self, card):
        self.card, self.itself = card, self


class Slotted:
    __slots__ = ("card",)

    def __init__(self, card):
        self.card = card


@dataclasses.dataclass
class Basket:
    order: Order


HOLDERS = [
    Order,
    Slotted,
    lambda card: Order(Slotted(card)),
    lambda card: Basket(Order(card)),
    lambda card: {"orders": [{Order(card)}]},
    lambda card: math.inf if card == "SECRET-1" else math.nan,
]


@pytest.mark.parametrize("holding", HOLDERS)
def test_objects_are_compared_by_contents_that_are_never_shown(gm, holding):
    wrapped = gm.tool(pay)
    wrapped(holding("SECRET-1")), wrapped(holding("SECRET-2"))
    gm.assert_at_most_once("tool:pay")
    wrapped(holding("SECRET-1"))
    lines = failure(gm.assert_at_most_once, "tool:pay")
    assert lines[1:] == ["  tool:pay call 1 ran", "  tool:pay call 3 ran"]
    assert "SECRET" not in f"{lines} {gm.graph} {[event.to_wire() for event in gm.events]}"


def test_an_object_that_the_tool_changes_is_still_the_same_argument(gm):
    order, wrapped = Order(0), gm.tool("pay", lambda order: setattr(order, "card", order.card + 1))
    wrapped(order), wrapped(order)
    assert "2 times" in failure(gm.assert_at_most_once, "tool:pay")[0]
