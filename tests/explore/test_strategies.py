"""Scripts and replies for Hypothesis, and the harness of an example."""

import datetime
import decimal
import enum
import ipaddress
import json
import pathlib
import uuid
from typing import Annotated, Literal, NamedTuple

import anthropic
import jsonschema
import pydantic
import pytest
from hypothesis import HealthCheck, Phase, assume, find, given, settings
from hypothesis import strategies as st

from pytest_graphmind import GraphMindWarning, UsageError
from pytest_graphmind.strategies import replies, scripts

from ..conftest import connect, needs_runner
from ..example import support
from ..server import MessagesServer
from . import agents
from .conftest import arrange

QUICK = settings(max_examples=40, deadline=None, derandomize=True, database=None, phases=[Phase.generate, Phase.shrink])


@pytest.fixture(scope="module")
def client():
    with MessagesServer() as server:
        yield connect(server)
        assert server.requests == []


def handle(gm, client):
    return support.handle(gm.wrap_client(client), gm.wrap_tools(support.TOOLS), support.TICKET)


@pytest.mark.filterwarnings("ignore:scripts.. names the tool 'never_called'")
@pytest.mark.graphmind(base="refund")
def test_any_script_leaves_a_correct_agent_correct(graphmind_example, client):
    answers, harnesses = set(), []

    @settings(QUICK, max_examples=80)
    @given(scripts(tools=[*support.TOOLS, "never_called"]))
    def check(script):
        with graphmind_example(script) as gm:
            harnesses.append(gm)
            answers.add(handle(gm, client))
            gm.assert_at_most_once("tool:issue_refund")

    check()
    assert len(set(harnesses)) == 80
    assert len(answers) == 2  # The recorded one, with which the stand-in ends too, and the apology.


@pytest.mark.graphmind(base="refund")
@QUICK
@given(script=scripts(tools=["issue_refund"]))
def test_the_source_of_a_script_does_what_the_script_does(graphmind_example, client, script):
    assume("finish_in_order" not in repr(script))

    def outcome(gm):
        calls = gm.calls("llm:step") + gm.calls("tool:issue_refund")
        return [(call.status, type(call.error)) for call in calls], [request.source for request in gm.requests]

    with graphmind_example(script) as drawn:
        handle(drawn, client)
    with graphmind_example() as pasted:
        arrange(repr(script), pasted)
        handle(pasted, client)
    assert outcome(pasted) == outcome(drawn)


def test_a_failing_script_shrinks_and_prints_as_source(project, server):
    project.makepyfile(
        """
        import pytest
        from hypothesis import HealthCheck, Phase, given, settings
        from pytest_graphmind.strategies import scripts

        @pytest.mark.graphmind(mode="replay")
        @settings(derandomize=True, database=None, deadline=None, phases=[Phase.generate, Phase.shrink])
        @given(script=scripts(tools=["look", "charge"]))
        def test_it(graphmind_example, script):
            with graphmind_example(script) as gm:
                charge = gm.tool("charge", int)
                try:
                    charge()
                except TimeoutError:
                    charge()
                gm.assert_at_most_once("tool:charge")
        """
    )
    result = project.runpytest("-p", "no:asyncio")
    result.assert_outcomes(failed=1)
    result.stdout.fnmatch_lines(
        [
            "*script=",
            "* graphmind.fail('tool:charge', TimeoutError('planted by graphmind'), call=1, after_body=True)",
            "* graphmind.watch_for_harm()*",
        ],
        consecutive=True,
    )


@pytest.mark.parametrize("flags", [(), ("--graphmind-record",)])
def test_examples_leave_the_own_cassette_alone(project, shop, flags):
    shop.record(shop.scenario(agents.loop))
    recorded = shop.cassette.read_bytes()
    project.makepyfile(
        f"""
        import pytest
        from anthropic import Anthropic

        @pytest.fixture
        def graphmind_config():
            return {{"cassette": {str(shop.cassette)!r}}}

        def test_it(graphmind_example):
            with graphmind_example() as gm:
                Anthropic().messages.create(**{agents.request([{"role": "user", "content": "Buy me a teapot."}])!r})
            assert [request.source for request in gm.requests] == ["recorded"]
        """
    )
    project.runpytest("-p", "no:asyncio", *flags).assert_outcomes(passed=1)
    assert (shop.cassette.read_bytes(), len(shop.server.requests)) == (recorded, 3)


@QUICK
@given(said=st.lists(replies(support.SCHEMAS), min_size=1, max_size=3))
def test_drawn_replies_fit_their_schemas_and_make_a_valid_conversation(graphmind_example, client, said):
    schemas = {tool["name"]: tool["input_schema"] for tool in support.SCHEMAS}
    with graphmind_example() as gm:
        gm.answer(*said)
        assert isinstance(handle(gm, client), str)
    for call in gm.calls("tool:*"):
        schema = schemas[call.node.removeprefix("tool:")]
        jsonschema.validate(call.input, {**schema, "additionalProperties": False})
    names = {}
    exec("from pytest_graphmind import *", names)
    assert eval(repr(said), names) == said


def pay(cents: int, note: str = "") -> str:
    """Pays."""
    return note


@pytest.mark.parametrize(
    "tools",
    [
        lambda: [pay],
        lambda: {"pay": pay},
        lambda: {"pay": {"properties": {"cents": {"type": "integer"}}, "required": ["cents"]}},
        pytest.param(
            lambda: [anthropic.beta_tool(pay), {"type": "web_search_20250305", "name": "web_search"}],
            marks=needs_runner,
        ),
    ],
)
def test_replies_shrink_to_the_smallest_call(tools):
    def refunds(reply):
        return any(block.get("input", {}).get("cents", 0) < 0 for block in reply.blocks)

    smallest = find(replies(tools()), refunds, settings=settings(QUICK, max_examples=200))
    assert repr(smallest) == "reply(tool_use('pay', {'cents': -1}))"


class Colour(enum.Enum):
    RED, BLUE = "red", "blue"


class Point(NamedTuple):
    x: int
    label: str = ""


class Tree(pydantic.BaseModel):
    id: uuid.UUID
    children: list["Tree"] = []


class Number(pydantic.BaseModel):
    kind: Literal["number"] = "number"
    value: int


class Sum(pydantic.BaseModel):
    kind: Literal["sum"] = "sum"
    left: "Term"
    right: "Term"


Term = Annotated[Number | Sum, pydantic.Field(discriminator="kind")]
Sum.model_rebuild()


def inputs_drawn(tools):
    drawn = []

    @settings(QUICK, max_examples=25, suppress_health_check=[HealthCheck.too_slow])
    @given(replies(tools))
    def draw(said):
        drawn.extend(block["input"] for block in said.blocks if block["type"] == "tool_use")

    draw()
    assert drawn
    return drawn


@pytest.mark.filterwarnings("error::hypothesis.errors.HypothesisWarning")
@pytest.mark.parametrize(
    "annotation",
    [
        *(uuid.UUID, pydantic.UUID1, pydantic.UUID4, decimal.Decimal, bytes, pathlib.Path, Colour, float),
        *(datetime.datetime, datetime.date, datetime.time, datetime.timedelta, pydantic.HttpUrl, pydantic.Base64Str),
        *(ipaddress.IPv4Network, ipaddress.IPv6Interface, pydantic.IPvAnyAddress, pydantic.Json),
        *(tuple[int, str], tuple[()], tuple[int, ...], list[tuple[uuid.UUID, Colour]], Point),
        *(set[Colour], dict[Colour, int], dict[uuid.UUID, int], Tree, Tree | None, Term),
    ],
    ids=lambda annotation: str(annotation)[-40:],
)
def test_drawn_arguments_pass_the_functions_own_validation(annotation):
    def look(value: annotation):
        pass

    adapter = pydantic.TypeAdapter(annotation)
    for arguments in inputs_drawn([look]):
        adapter.validate_python(json.loads(json.dumps(arguments["value"])))


def holding(schema, **more):
    return {"type": "object", "properties": {"value": schema}, "required": ["value"], **more}


INTEGER, TEXT = {"type": "integer"}, {"type": "string"}
PAIR = {"type": "object", "properties": {"a": INTEGER, "b": TEXT}}


@pytest.mark.parametrize(
    "schema",
    [
        holding({"type": "array", "prefixItems": [INTEGER], "items": TEXT, "minItems": 2}),
        holding({"type": "array", "prefixItems": [INTEGER], "unevaluatedItems": False}),
        holding({"type": "array", "items": {"type": "boolean"}, "contains": {"const": True}, "minContains": 2}),
        holding({**PAIR, "required": ["a"], "dependentRequired": {"a": ["b"]}}),
        holding({**PAIR, "required": ["a"], "dependentSchemas": {"a": {"required": ["b"]}}}),
        holding({**PAIR, "unevaluatedProperties": False}),
        holding({"$ref": "#small", "minimum": 3}, **{"$defs": {"x": {"$anchor": "small", **INTEGER, "maximum": 5}}}),
        holding({"const": {"$ref": "no reference", "prefixItems": 1}}),
        holding({"type": "array", "items": {"$ref": "#"}}),
        holding({"oneOf": [INTEGER, {"type": "number", "minimum": 0}]}),
        holding({"type": "array", "items": [INTEGER, TEXT]}, **{"$schema": "http://json-schema.org/draft-07/schema#"}),
        holding(INTEGER, **{"$schema": "https://json-schema.org/draft/2020-12/schema"}),
        {"properties": {"$ref": INTEGER, "prefixItems": TEXT}, "required": ["$ref", "undescribed"]},
        Tree.model_json_schema(),
    ],
)
def test_drawn_arguments_fit_a_schema_in_its_own_dialect(schema):
    for arguments in inputs_drawn({"look": schema}):
        jsonschema.validate(arguments, schema)


def test_a_recursive_model_is_drawn_with_children():
    def nests(reply):
        return any(block.get("input", {}).get("children") for block in reply.blocks)

    assert nests(find(replies({"plant": Tree.model_json_schema()}), nests, settings=settings(QUICK, max_examples=200)))


@pytest.mark.parametrize(
    ("build", "words"),
    [
        (lambda: scripts(tools="pay"), "a list or a mapping"),
        (lambda: scripts(tools=[{"input_schema": {}}]), "has none"),
        (lambda: scripts(max_calls=0), "max_calls="),
        (lambda: replies(["pay"]), "needs the schema of 'pay'"),
        (lambda: replies({"pay": holding({"$ref": "#/$defs/gone"})}), "'pay'.*defs/gone"),
        (lambda: replies({"pay": holding({"$ref": "#"})}), "no arguments.*'pay'"),
        (lambda: replies({"pay": holding({"type": "dict"})}), "'pay'.*dict"),
    ],
)
def test_bad_arguments(build, words):
    with pytest.raises(UsageError, match=words):
        build()


def test_an_example_takes_only_a_script(graphmind_example):
    with pytest.raises(UsageError, match=r"strategies\.scripts"), graphmind_example("graphmind.fail(...)"):
        pass


def test_a_stand_in_is_one_reply(graphmind):
    with pytest.raises(UsageError, match="one reply"):
        graphmind.answer("one", "two", stand_in=True)


def test_a_misspelt_tool_warns_once(graphmind_example):
    @QUICK
    @given(scripts(tools=["chrage", "charge"]))
    def check(script):
        with graphmind_example(script):
            pass
        with graphmind_example(script) as gm:
            gm.wrap_tools(agents.TOOLS)

    with pytest.warns(GraphMindWarning, match="'chrage', which is not wrapped.*charge, price, stock") as caught:
        check()
    assert [warning.category for warning in caught].count(GraphMindWarning) == 1
