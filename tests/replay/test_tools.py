"""Wrapped tools: run on replay, or served from the cassette."""

import collections
import dataclasses
import datetime
import decimal
import enum
import functools
import inspect
import itertools
import pathlib
import typing
import uuid
from concurrent.futures import ThreadPoolExecutor

import pydantic
import pytest

from pytest_graphmind import CassetteError, GraphMind, ReplayError, UsageError, reply, tool_use

from ..agents import TOOLS, record_shop, run_shop
from ..conftest import ask, connect
from ..flavors import done, on_each_flavor


class Size(enum.Enum):
    SMALL = "s"


@dataclasses.dataclass(frozen=True)
class Parcel:
    size: Size
    sent: datetime.date


class Order(pydantic.BaseModel):
    parcels: list[Parcel]
    total: decimal.Decimal


class Point(typing.NamedTuple):
    x: int
    y: float


class Declined(Exception):
    def __init__(self, *, code):
        super().__init__(f"declined with {code}")
        self.code = code


VALUES = [
    None,
    {"a": [1, 2.5, True, "é"], "z": {}, "$kind": "tuple"},
    {1: "one", (2, 3): "pair"},
    (1, {2}, frozenset("a")),
    b"\xff\x00",
    float("inf"),
    uuid.UUID(int=7),
    datetime.datetime(2026, 1, 2, 3, 4, tzinfo=datetime.UTC),
    datetime.timedelta(days=-1, microseconds=3),
    pathlib.Path("a/b"),
    collections.OrderedDict(b=1, a=2),
    Point(1, 2.0),
    Order(parcels=[Parcel(Size.SMALL, datetime.date(2026, 1, 2))], total=decimal.Decimal("19.90")),
]


def never(**_):
    pytest.fail("a served tool must not run")


@pytest.mark.parametrize("value", VALUES, ids=lambda value: type(value).__name__)
def test_a_served_result_comes_back_as_the_type_it_had(value, cassette):
    with GraphMind(cassette=cassette, mode="record") as gm:
        assert gm.tool("get", lambda: value, replay=True)() is value
    with GraphMind(cassette=cassette) as gm:
        served = gm.tool("get", never, replay=True)()
    assert (served, type(served), repr(served)) == (value, type(value), repr(value))


@on_each_flavor
@pytest.mark.parametrize(
    "error", [Declined(code=51), KeyError("k"), FileNotFoundError(2, "missing", "a.txt")], ids=repr
)
async def test_a_served_exception_is_raised_again(flavor, error, cassette):
    def fail():
        raise error

    for mode, body in (("record", fail), ("replay", never)):
        with GraphMind(cassette=cassette, mode=mode) as gm, pytest.raises(type(error)) as raised:
            await done(gm.tool("pay", flavor.tool(body), replay=True)())
    assert raised.value is not error
    assert (str(raised.value), vars(raised.value)) == (str(error), vars(error))


def local_dataclass():
    @dataclasses.dataclass
    class Local:
        pass

    return Local()


def cyclic():
    value = []
    value.append(value)
    return value


@pytest.mark.parametrize("make", [object, local_dataclass, cyclic, lambda: iter("a")])
def test_what_could_not_come_back_is_refused_while_recording(make, cassette):
    refusal = "cannot record what the tool get returned"
    with pytest.raises(CassetteError, match=refusal), GraphMind(cassette=cassette, mode="record") as gm:
        gm.tool("get", make, replay=True)()
    assert not cassette.exists()


@pytest.mark.parametrize("name", ["this:s", "os:system", "subprocess:Popen"])
def test_a_cassette_cannot_make_us_import_or_call_anything(name, cassette, capsys):
    with GraphMind(cassette=cassette, mode="record") as gm:
        gm.tool("get", lambda: Point(1, 2), replay=True)()
    cassette.write_text(cassette.read_text().replace(f"{__name__}:Point", name))
    with pytest.raises(CassetteError, match="cannot restore"), GraphMind(cassette=cassette) as gm:
        gm.tool("get", never)()
    assert capsys.readouterr().out == ""


def test_a_volatile_result_is_named_and_can_be_served_or_scrubbed(server, tmp_path):
    clock = itertools.count(1000)
    tools = {**TOOLS, "pay": lambda cents: f"paid at {next(clock)}"}
    plain = record_shop(server, tmp_path / "plain.json", functions=tools)
    with pytest.raises(ReplayError, match=r"replay=\['pay'\]"), GraphMind(cassette=plain) as gm:
        run_shop(gm, server, tools)
    with GraphMind(cassette=plain, scrub={r"at \d+": "at <time>"}) as gm:
        assert run_shop(gm, server, tools) == "Paid."
    with GraphMind(cassette=record_shop(server, tmp_path / "served.json", functions=tools, replay=["pay"])) as gm:
        assert run_shop(gm, server, tools, replay=["pay"]) == "Paid."


@pytest.mark.parametrize(("replay", "executions"), [(None, 0), (["look_up"], 0), (False, 1)])
def test_the_recording_remembers_which_tools_are_served(replay, executions, server, cassette):
    record_shop(server, cassette, replay=True)
    with GraphMind(cassette=cassette) as gm:
        run_shop(gm, server, replay=replay)
    assert [call.executions for call in gm.calls("tool:pay")] == [executions]


def test_recording_again_runs_a_served_body_only_for_new_arguments(cassette):
    ran = []
    for amounts in ([1], [1, 2]):
        with GraphMind(cassette=cassette, mode="record") as gm:
            pay = gm.tool("pay", lambda cents: ran.append(cents), replay=True)
            for cents in amounts:
                pay(cents)
    assert ran == [1, 2]


def test_repeated_calls_get_their_results_in_order_and_in_a_disturbed_run_the_last_again(cassette):
    with GraphMind(cassette=cassette, mode="record") as gm:
        now = gm.tool("now", itertools.count().__next__, replay=True)
        assert [now(), now()] == [0, 1]
    with GraphMind(cassette=cassette) as gm:
        now = gm.tool("now", never)
        gm.on("tool:now", call=3).inject(7)
        assert [now(), now(), now(), now()] == [0, 1, 7, 1]


def test_a_served_tool_with_other_arguments_is_a_miss(cassette):
    with GraphMind(cassette=cassette, mode="record") as gm:
        gm.tool("pay", TOOLS["pay"], replay=True)(1999)
    with (
        pytest.raises(ReplayError, match=r"pay has no recorded result.*1999.*2999"),
        GraphMind(cassette=cassette) as gm,
    ):
        gm.tool("pay", never)(cents=2999)


def test_wrapping_keeps_kind_and_signature():
    def search(query: str, *tags, limit: int = 3) -> list:
        """Finds things."""
        return [query, tags, limit]

    async def fetch(url: str):
        return url

    with GraphMind(mode="replay") as gm:
        wrapped, wrapped_async = gm.wrap_tools([search, fetch])
        assert wrapped("q", "t", limit=1) == ["q", ("t",), 1]
        assert inspect.iscoroutinefunction(gm.tool("partial", functools.partial(fetch, "u")))
    assert (inspect.signature(wrapped), wrapped.__doc__) == (inspect.signature(search), "Finds things.")
    assert [inspect.iscoroutinefunction(tool) for tool in (wrapped, wrapped_async)] == [False, True]
    assert gm.calls("tool:search")[0].input == {"query": "q", "tags": ("t",), "limit": 1}


def test_each_form_of_the_decorator():
    with GraphMind(mode="replay") as gm:

        @gm.tool
        def one():
            return 1

        @gm.tool("second")
        def two():
            return 2

        assert (one(), two()) == (1, 2)
    assert [call.node for call in gm.calls("tool:*")] == ["tool:one", "tool:second"]


def test_a_misspelt_served_tool_is_refused():
    with GraphMind(mode="replay") as gm, pytest.raises(UsageError, match=r"'pya'.*look_up, pay"):
        gm.wrap_tools(TOOLS, replay=["pya"])


def test_instance_ids_go_by_arguments_then_by_age_then_are_made_up(server):
    with GraphMind(mode="replay") as gm:
        gm.answer(reply(*[tool_use("pay", {"cents": cents}, id=f"id{cents}") for cents in (1, 2, 3)]))
        gm.wrap_client(connect(server)).messages.create(**ask())
        pay = gm.tool("pay", TOOLS["pay"])
        for cents in (3, 9, 2, 2):
            pay(cents)
    assert [call.instance_id for call in gm.calls("tool:pay")] == ["id3", "id1", "id2", "call_4"]


def test_stop_iteration_leaves_a_tool_unchanged():
    with GraphMind(mode="replay") as gm, pytest.raises(StopIteration):
        gm.tool("next", iter(()).__next__)()
    assert isinstance(gm.calls("tool:next")[0].error, StopIteration)


@on_each_flavor
async def test_a_plain_function_that_returns_a_coroutine_is_gated_until_it_is_done(flavor):
    body = flavor.tool(TOOLS["pay"])
    with GraphMind(mode="replay") as gm:
        gm.fail("tool:pay", TimeoutError(), after_body=True)
        gm.on("tool:pay", "error").retry()
        assert await done(gm.tool("pay", lambda cents: body(cents))(5)) == "paid 5"
    assert [(call.output, call.executions) for call in gm.calls("tool:pay")] == [("paid 5", 2)]


class Basket:
    def __init__(self, order):
        self.order, self._connection = order, uuid.uuid4()


def test_a_served_tool_tells_plain_objects_apart_without_storing_them(cassette):
    with GraphMind(cassette=cassette, mode="record") as gm:
        gm.tool("pay", lambda baskets: "paid", replay=True)([Basket("order 4471")])
    assert "4471" not in cassette.read_text()
    with GraphMind(cassette=cassette) as gm:
        assert gm.tool("pay", never)(baskets=[Basket("order 4471")]) == "paid"
    with pytest.raises(ReplayError, match=r"baskets\[0\]"), GraphMind(cassette=cassette) as gm:
        gm.tool("pay", never)(baskets=[Basket("order 9999")])


def test_a_served_call_that_is_no_longer_made_fails_until_it_is_dropped(cassette):
    def run(mode, *addresses):
        with GraphMind(cassette=cassette, mode=mode) as gm:
            for address in addresses:
                gm.tool("mail", lambda to: None, replay=True)(address)

    run("record", "shop", "customer")
    with pytest.raises(ReplayError, match=r"never made a recorded call of the tool mail.*customer"):
        run("replay", "shop")
    run("record", "shop")
    run("replay", "shop")


@pytest.mark.parametrize("in_a_pool", [False, True])
def test_what_a_served_tool_does_inside_is_not_due_on_replay(in_a_pool, server, cassette):
    saved = []
    for mode in ("record", "replay", "record"):
        with GraphMind(cassette=cassette, mode=mode) as gm, ThreadPoolExecutor() as pool:
            client, inner = gm.wrap_client(connect(server)), gm.tool("inner", str, replay=True)

            def work(client=client, inner=inner):
                return inner() + client.messages.create(**ask()).content[0].text

            outer = gm.tool("outer", (lambda: pool.submit(work).result()) if in_a_pool else work, replay=True)
            assert outer() == "You said: Hello"
        saved.append(cassette.read_bytes())
    assert (len(server.requests), len(set(saved))) == (1, 1)


class ForeignTool:
    """As an unknown framework makes them: it looks like its function, but is run through a method."""

    def __init__(self, function):
        functools.update_wrapper(self, function)

    def __call__(self):
        return self.__wrapped__()

    def invoke(self):
        return self()


@pytest.mark.parametrize(
    "tool",
    [object(), "tools.search", itertools, [len], {"path": "search.py"}, {"name": "size", "run": len}, ForeignTool(len)],
    ids=["object", "string", "module", "list", "path", "dict-with-code", "foreign"],
)
def test_what_cannot_be_gated_is_refused_with_advice_that_helps(tool):
    with GraphMind() as gm, pytest.raises(UsageError, match=r"cannot gate .*\n.*gm.tool\(name, fn\)") as raised:
        gm.wrap_tools([tool])
    assert "mapping" not in str(raised.value)


@pytest.mark.parametrize("tool", [lambda: 2, functools.partial(len, "ab")], ids=["lambda", "partial"])
def test_a_mapping_is_advised_where_it_helps(tool):
    with GraphMind() as gm:
        with pytest.raises(UsageError, match="pass it in a mapping"):
            gm.wrap_tools([tool])
        assert gm.wrap_tools({"two": tool})["two"]() == 2
