"""What a graph shows, and what can be left out of it."""

import json
import re
from pathlib import Path

import anthropic
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from pytest_graphmind import AbortError, CassetteError, Graph, GraphMind, UsageError, http_error, reply, tool_use
from pytest_graphmind._views.graph import outline

from ..conftest import KEY, ask, connect
from .agents import TOOLS, loop
from .conftest import body

HERE = Path(__file__).parent
WEATHER = reply(tool_use("weather", {"city": "Oslo"}))
SEARCH = [
    {"type": "server_tool_use", "id": "srvtoolu_1", "name": "web_search", "input": {"query": "fjords"}},
    {
        "type": "web_search_tool_result",
        "tool_use_id": "srvtoolu_1",
        "content": [{"type": "web_search_result", "title": "Fjords", "url": "u", "encrypted_content": "x8Z"}],
    },
]


def eventful(gm, client):
    """Everything that a graph can show. frozen/ holds its events and its text as version 1 wrote them."""
    gm.fail("llm:step", http_error(529), call=1)
    gm.fail("tool:book", TimeoutError("no answer"), after_body=True)
    gm.on("tool:book", "error").retry()
    gm.on("tool:rates").inject([2])
    gm.answer(
        reply(*SEARCH, tool_use("ask_expert", {"topic": "ferries"}), tool_use("unwrapped", {"odd name": "é\n"})),
        reply(tool_use("rates", {"currency": "NOK"})),
        "Take the ferry. " * 20,
        reply(tool_use("book", {"city": "Oslo", "cents": 5})),
        reply("Booked, and", stop_reason="max_tokens"),
        WEATHER,
    )
    gm.on("tool:weather").abort()
    tools = gm.wrap_tools(TOOLS)

    @gm.tool
    def ask_expert(topic):
        with gm.run("expert"):
            return len(loop(client, tools, topic))

    with gm.run("plan a trip"):
        loop(client, {**tools, "ask_expert": ask_expert, "unwrapped": lambda **_: {"seen": False}})
        gm.tool("audit", lambda: None)()
        with pytest.raises(AbortError):
            loop(client, tools, "And the weather?")


def test_the_stored_format_has_not_changed(scripted):
    frozen = (HERE / "frozen/version-1.graph").read_text("utf-8")
    assert f"{scripted(eventful)}\n" == frozen
    assert f"{Graph.load(HERE / 'frozen/version-1.events.ndjson')}\n" == frozen
    assert outline.dumps(outline.loads(frozen)) + "\n" == frozen


def calling(function, *arguments):
    return lambda gm, _: gm.tool("f", function)(*arguments)


def test_calls_in_a_row_keep_their_order(scripted):
    graph = scripted(lambda gm, _: [gm.tool(name, lambda: None)() for name in "bab"])
    assert body(graph.shape()) == ["tool b", "tool a", "tool b"]


def test_a_model_error_shows_by_its_kind_alone(scripted):
    def agent(gm, client):
        gm.fail("llm:step", http_error(400, message="request req_123 is bad"))
        with pytest.raises(anthropic.BadRequestError):
            client.messages.create(**ask())

    assert body(scripted(agent))[-1] == '  raises: "BadRequestError"'


def test_hiding(scripted):
    def agent(gm, client):
        loop(client, gm.wrap_tools(TOOLS))

    graph = scripted(agent, WEATHER, "Cold.")
    tool, result, says = '  tool weather(city="Oslo")', '    returns: {"city": "Oslo", "degrees": 4}', '  says: "Cold."'
    assert body(graph.hide(arguments=True)) == ["step 1", "  tool weather", result, "step 2", says]
    assert body(graph.hide(results=True).hide(results=["city"])) == ["step 1", tool, "step 2", says]
    assert body(graph.hide(text=True)) == ["step 1", tool, result, "step 2"]
    assert body(graph.hide(results="degrees").hide(results=["city"]))[1:3] == [
        tool,
        '    returns: {"city": "<hidden>", "degrees": "<hidden>"}',
    ]
    assert body(graph.shape()) == ["step 1", "  tool weather", "step 2"]
    assert body(graph) == ["step 1", tool, result, "step 2", says]
    with pytest.raises(UsageError, match=r"hide\(results=\) takes True or the names of fields, not 3"):
        graph.hide(results=3)


def test_scrub_applies_and_keys_never_show(scripted):
    graph = scripted(calling(lambda to: f"sent with {KEY}", "ann@example.com"), scrub={r"\w+@example\.com": "EMAIL"})
    assert body(graph) == ['tool f(to="EMAIL")', '  returns: "sent with <redacted>"']


@pytest.mark.parametrize(
    "make",
    [
        lambda mark: "x" * 5000 + mark + "x" * 5000,
        lambda mark: [*range(2000), mark, *range(2000)],
        lambda mark: {"rows": [{"note": "n" * 300 + mark * (row == 70)} for row in range(100)]},
    ],
)
def test_a_long_value_is_clipped_but_a_change_in_it_shows(scripted, make):
    one, same, other = (scripted(calling(lambda value: value, make(mark))) for mark in "aab")
    assert len(str(one)) < 600
    assert one == same
    assert one != other
    assert len(other.changes_from(one)) == 2


def test_values_that_look_alike_stay_apart(scripted):
    values = [1, True, "1", None, "null", "a\nb", "a\\nb", "\u2028", "\\u2028", "", " ", [], {}]
    texts = {str(scripted(calling(lambda value: None, value))) for value in values}
    assert len(texts) == len(values)
    assert {len(text.splitlines()) for text in texts} == {3}


JSON = st.recursive(
    st.none() | st.booleans() | st.integers() | st.text(),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text(), inner, max_size=3),
    max_leaves=5,
)


@settings(max_examples=60, derandomize=True, database=None, deadline=None)
@given(name=st.text(min_size=1), arguments=st.dictionaries(st.text(), JSON, max_size=3), result=JSON)
def test_any_text_stays_on_its_line_and_reads_back(name, arguments, result):
    with GraphMind(mode="replay") as gm, gm.run(name):
        gm.tool(name, lambda **_: result)(**arguments)
    text = str(gm.graph)
    assert len(text.splitlines()) == 4
    assert outline.dumps(outline.loads(text)) == text
    for label in re.findall(r'"(.*)"', gm.graph.to_mermaid()):
        assert re.fullmatch(r"(#\d+;|<br>|[\w ,=()?.:-])*", label)


def test_mermaid(scripted):
    def agent(gm, client):
        gm.on("tool:rates").inject(1)
        with gm.run("my-trip"):
            loop(client, gm.wrap_tools(TOOLS))

    calls = reply(tool_use("weather", {"city": "Oslo"}), tool_use("rates", {"currency": "NOK"}))
    assert scripted(agent, calls, '"] --> <b>x</b>').hide(arguments=True, results=True).to_mermaid() == (
        "flowchart TD\n"
        '  subgraph n1 ["run my-trip"]\n'
        "    direction TB\n"
        '    n2(["step 1"])\n'
        '    n3["weather"]\n'
        '    n4["rates<br>decision: inject at before"]:::decided\n'
        '    n5(["step 2<br>says: #34;#92;#34;#93; #45;#45;#62; #60;b#62;x#60;#47;b#62;#34;"])\n'
        "  end\n"
        "  n2 --> n3\n  n2 --> n4\n  n3 --> n5\n  n4 --> n5\n"
        "  classDef decided stroke:#bf8700,stroke-width:2px\n"
    )


def test_mermaid_takes_neither_maths_nor_line_breaks_from_a_text(scripted):
    chart = scripted(calling(lambda: "$$x$$\nfa:fa-car direction TB")).to_mermaid()
    assert "#36;#8203;#36;x#36;#8203;#36;#92;#8203;nfa#58;#8203;fa-car direction#32;TB" in chart


def test_an_events_file_loads_as_windows_saves_it(tmp_path):
    original = HERE / "frozen/version-1.events.ndjson"
    saved = tmp_path / "run.events.ndjson"
    saved.write_text(original.read_text("utf-8"), "utf-8-sig", newline="\r\n")
    assert Graph.load(str(saved)) == Graph.load(original)


def test_events_of_another_client_of_the_protocol_load(tmp_path):
    def node(kind, name, **more):
        return {"nodeId": f"{kind}:{name}", "kind": kind, "name": name, "instanceId": name, **more}

    events = [
        ("node.started", node("agent", "a")),
        ("node.started", node("retriever", "docs", parentId="agent:a", input="fjords")),
        ("node.finished", {"nodeId": "retriever:docs", "status": "ok", "durationMs": 1, "output": 3}),
    ]
    lines = [
        json.dumps({"gm": 1, "seq": seq, "ts": 0, "runId": "r", "type": kind, "payload": payload})
        for seq, (kind, payload) in enumerate(events)
    ]
    (tmp_path / "other.ndjson").write_text("\n".join(lines))
    assert body(Graph.load(tmp_path / "other.ndjson")) == ["run a", '  node docs(input="fjords")', "    returns: 3"]


def test_a_bad_events_file_is_named(tmp_path):
    (tmp_path / "bad.ndjson").write_text('{"gm": 1}\n')
    with pytest.raises(CassetteError, match=r"bad\.ndjson: line 1 is not an event"):
        Graph.load(tmp_path / "bad.ndjson")
    with pytest.raises(CassetteError, match=r"gone\.events\.ndjson: No such file"):
        Graph.load(tmp_path / "gone.json")


def test_a_live_harness_that_has_forgotten_events_gives_no_partial_graph(server):
    with GraphMind() as gm:
        gm.wrap_client(connect(server)).messages.create(**ask())
        assert body(gm.graph) == ["step 1", '  says: "You said: Hello"']
        for _ in range(5000):
            gm.emit("tick")
        with pytest.raises(UsageError, match="keeps only its last 5000 events"):
            _ = gm.graph
