"""What is inside a tool's arguments counts, as it was at the call: for a served tool, a snapshot and an assertion."""

import collections
import dataclasses
import datetime
import hashlib
import io
import json
import subprocess
import sys
import threading
import time
import types
import uuid

import freezegun
import pydantic
import pytest
import time_machine

from pytest_graphmind import CassetteError, GraphMind, InvariantError, ReplayError, UsageError
from pytest_graphmind._views.graph.extension import GraphExtension

from ..conftest import connect


class Plain:
    def __init__(self, **attributes):
        vars(self).update(attributes)


class Slotted:
    __slots__ = ("_cents",)

    def __init__(self, cents):
        self._cents = cents


@dataclasses.dataclass
class Line:
    price: object


class Model(pydantic.BaseModel):
    price: object


def computed(cents):
    return type("Computed", (), {"cents": property(lambda self: cents)})()


def busy(cents):
    """All but the amount differs from one run to the next."""
    return Plain(cents=cents, _id=uuid.uuid4().hex, _since=time.time(), _lock=threading.Lock(), _owner=id(object()))


HOLDERS = {
    "nested": lambda cents: Plain(total=Plain(parts=[Plain(cents=cents)])),
    "private": lambda cents: Plain(currency="usd", _cents=cents),
    "slots": Slotted,
    "property": computed,
    "dataclass": lambda cents: Line(Plain(cents=cents)),
    "model": lambda cents: Model(price=Plain(cents=cents)),
    "set": lambda cents: {Plain(cents=cents), Plain(cents=1), Plain(cents=2)},
    "deque": lambda cents: collections.deque([Plain(cents=cents)]),
    "namespace": lambda cents: types.SimpleNamespace(total=Plain(cents=cents)),
    "bytes buffer": lambda cents: io.BytesIO(b"%d" % cents),
    "text buffer": lambda cents: Plain(body=io.StringIO(str(cents))),
    "memoryview": lambda cents: memoryview(b"%d" % cents),
    "bookkeeping": busy,
}


def pay(cassette, mode, order, body=lambda order: "paid"):
    with GraphMind(cassette=cassette, mode=mode) as gm:
        return gm.tool("pay", body, replay=True)(order)


@pytest.mark.parametrize("holder", HOLDERS)
def test_a_served_tool_sees_the_amount_and_stores_none_of_it(holder, cassette):
    pay(cassette, "record", HOLDERS[holder](19991999))
    assert "19991999" not in "".join(path.read_text() for path in cassette.parent.iterdir())
    assert pay(cassette, "replay", HOLDERS[holder](19991999)) == "paid"
    with pytest.raises(ReplayError, match="no recorded result"):
        pay(cassette, "replay", HOLDERS[holder](2999))


def graph_of(order, result=None):
    with GraphMind(mode="replay") as gm:
        gm.tool("pay", lambda order: result)(order)
    return gm.graph


@pytest.mark.parametrize("holder", HOLDERS)
def test_a_graph_sees_the_amount(holder):
    make = HOLDERS[holder]
    assert graph_of(make(1999)) == graph_of(make(1999)) != graph_of(make(2999))
    assert graph_of(0, make(1999)) == graph_of(0, make(1999)) != graph_of(0, make(2999))


def test_a_snapshot_without_digests_still_passes():
    def matches(stored, cents):
        extension = GraphExtension()
        return extension.matches(
            serialized_data=extension.serialize(graph_of(Plain(cents=cents))), snapshot_data=stored
        )

    old = '# graphmind graph 1\ntool pay(order="<tests.replay.test_arguments.Plain object>")\n  returns: null\n'
    new = GraphExtension().serialize(graph_of(Plain(cents=1999)))
    assert (matches(old, 1999), matches(new, 1999), matches(new, 2999)) == (True, True, False)


def test_a_generator_is_seen_whatever_it_reads_and_the_body_gets_all_of_it(cassette):
    def amounts():
        yield from prices

    prices = [1, 1999]
    assert pay(cassette, "record", amounts(), lambda order: sum(order)) == pay(cassette, "replay", amounts()) == 2000
    prices[1] = 2999
    with pytest.raises(ReplayError):
        pay(cassette, "replay", amounts())


def test_a_file_counts_by_its_content_and_is_left_where_it_was(cassette, tmp_path):
    (path := tmp_path / "order.txt").write_text("1999")
    with path.open() as file:
        assert pay(cassette, "record", file, lambda order: order.read()) == pay(cassette, "replay", file) == "1999"
        path.write_text("2999")
        with pytest.raises(ReplayError):
            pay(cassette, "replay", file)


@pytest.mark.parametrize("make", [lambda: [iter([1])], lambda: Plain(lines=(n for n in [1])), lambda: iter(int, 1)])
def test_what_cannot_be_seen_is_refused_with_a_cure(make, cassette):
    with pytest.raises(UsageError, match=r"any order=(?s:.*)Pass a list"):
        pay(cassette, "record", make())
    with pytest.raises(UsageError, match=r"cannot see(?s:.*)graph\.hide"):
        GraphExtension().serialize(graph_of(make()))
    assert "<hidden>" in GraphExtension().serialize(graph_of(make()).hide(arguments=["order"]))


def test_a_client_counts_by_its_settings_not_its_key_or_its_connections(server, cassette):
    used = connect(server, api_key="a-real-key-0123456789")
    used.get("/v1/models", cast_to=object)
    pay(cassette, "record", Plain(client=used))
    assert pay(cassette, "replay", Plain(client=connect(server, api_key="dummy"))) == "paid"


@dataclasses.dataclass
class Card:
    owner: Plain
    pin: str = dataclasses.field(repr=False)


def test_the_digests_of_the_first_release_still_match(cassette):
    name, dsn = "<tests.replay.test_arguments.Plain object", "mysql://app:0123456789@db"
    public = {"api_key": "<redacted>", "cents": 1999, "dsn": dsn, "part": f"{name}>"}
    digest = hashlib.sha256(json.dumps(public, separators=(",", ":")).encode()).hexdigest()[:12]
    stored = {
        "order": [f"{name}, attributes {digest}>", {"owner": f"{name}>", "pin": "1234"}, "<list_iterator object>"]
    }
    result = {"tool": "pay", "arguments": stored, "returned": "old"}
    document = {"format": "pytest-graphmind", "version": 1, "calls": [], "tool_results": [result]}
    cassette.write_text(json.dumps(document))

    def order(cents):
        return [Plain(api_key="k", cents=cents, dsn=dsn, part=Plain(a=1)), Card(Plain(a=1), "1234"), iter([1])]

    assert pay(cassette, "replay", order(1999)) == "old"
    with pytest.raises((ReplayError, UsageError)):
        pay(cassette, "replay", order(2999))


@pytest.mark.parametrize("kind", [Plain, Line, Model, types.SimpleNamespace])
def test_a_call_keeps_its_arguments_as_they_were(kind):
    receipts = iter(range(9))
    with GraphMind(mode="replay") as gm:
        settle = gm.tool("settle", lambda order: order.price.append(next(receipts)))
        settle(kind(price=[1999])), settle(kind(price=[1999]))
        gm.tool("read", lambda order: None)(untouched := kind(price=[1]))
    assert [call.input["order"].price for call in gm.calls("tool:settle")] == [[1999], [1999]]
    assert gm.calls("tool:read")[0].input["order"] is untouched
    with pytest.raises(InvariantError, match="2 times"):
        gm.assert_at_most_once("tool:settle")


@pytest.mark.parametrize("kind", [dict, Plain, Line, Model, types.SimpleNamespace])
def test_a_call_keeps_its_result_as_it_was(kind):
    order = kind(price=[])
    prices = order["price"] if kind is dict else order.price
    with GraphMind(mode="replay") as gm:
        add = gm.tool("add", lambda cents: prices.append(cents) or order)
        add(1), add(2)
    first, second = (call.output for call in gm.calls("tool:add"))
    assert (type(first), first["price"] if kind is dict else first.price) == (kind, [1])
    assert second is order


def test_an_object_that_the_agent_changes_between_calls_is_another_argument():
    with GraphMind(mode="replay") as gm:
        order, send = Plain(), gm.tool("send", lambda order: None)
        for order.number in (1, 2):
            send(order)
    gm.assert_at_most_once("tool:send")


def test_at_most_once_by_some_arguments():
    with GraphMind(mode="replay") as gm:
        refund = gm.tool("refund", lambda order, note, currency="usd": None)
        refund(1, "broken"), refund(2, "broken"), refund(1.0, "broken, again", "eur")
    gm.assert_at_most_once("tool:refund")
    gm.assert_at_most_once("tool:refund", by=["order", "currency"])
    for by, message in ((["order"], r'2 times.*\{"order": 1\}'), ("note", "2 times"), ([], "3 times")):
        with pytest.raises(InvariantError, match=message):
            gm.assert_at_most_once("tool:refund", by=by)
    for by, message in ((["ordre"], "'ordre'.*currency, note, order"), (3, "takes the names")):
        with pytest.raises(UsageError, match=message):
            gm.assert_at_most_once("tool:refund", by=by)


@pytest.mark.parametrize("freeze", [freezegun.freeze_time, lambda day: time_machine.travel(day, tick=False)])
def test_dates_are_served_under_a_frozen_clock_and_after_it(freeze, cassette):
    def now(order):
        return [datetime.datetime.now(), datetime.date.today()]

    with freeze(datetime.datetime(2024, 1, 1, 12)):
        recorded = pay(cassette, "record", 0, now)
        replayed = pay(cassette, "replay", 0)
        assert (replayed, [*map(type, replayed)]) == (recorded, [*map(type, recorded)])
    assert pay(cassette, "replay", 0) == recorded


def test_a_first_import_under_a_frozen_clock_does_no_lasting_harm():
    source = """if True:
        import datetime, freezegun, pydantic
        pydantic.BaseModel
        with freezegun.freeze_time("2024-01-01"):
            from pytest_graphmind._cassettes import values
        print(values.restore(values.store([datetime.date(2020, 1, 2), datetime.datetime(2020, 1, 2)])))
    """
    said = subprocess.run([sys.executable, "-c", source], capture_output=True, text=True, check=True).stdout
    assert said == "[datetime.date(2020, 1, 2), datetime.datetime(2020, 1, 2, 0, 0)]\n"


class Page(list):
    pass


class Row(dict):
    def __init__(self, *, only):
        super().__init__(only=only)


class Sku(str):
    pass


def test_a_subclass_of_a_plain_type_is_served_as_itself(cassette):
    page = Page([Row(only=Sku("a-1"))])
    page.cursor = "next"
    pay(cassette, "record", 0, lambda order: page)
    served = pay(cassette, "replay", 0)
    assert (served, served.cursor) == (page, "next")
    assert [type(served), type(served[0]), type(served[0]["only"])] == [Page, Row, Sku]
    with pytest.raises(CassetteError, match="defaultdict cannot be stored"):
        pay(cassette, "record", 1, lambda order: collections.defaultdict(list))


def test_the_blocks_of_an_mcp_tool_are_served_as_plain_ones(cassette):
    text = pytest.importorskip("mcp.types").TextContent(type="text", text="hi")
    block = pytest.importorskip("anthropic.lib.tools.mcp").mcp_content(text)
    assert type(block) is not dict
    pay(cassette, "record", 0, lambda order: [block])
    assert pay(cassette, "replay", 0) == [{"type": "text", "text": "hi"}]
    assert "_Tagged" not in cassette.read_text()
