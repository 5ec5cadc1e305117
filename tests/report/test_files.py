"""Reports of saved files, and the comparison of two texts."""

import json
import random
import shutil

import pytest

from pytest_graphmind import CassetteError, Graph, GraphMind
from pytest_graphmind._views.report import sides
from pytest_graphmind._views.report.page import report_of_files

from ..conftest import KEY, ask, connect
from ..dialects.apis import Chat, Responses
from ..server import Raw, error, text, use
from .conftest import data_of, items_in
from .screenshot import ROOT

EVENTS = ROOT / "tests/graph/frozen/version-1.events.ndjson"


def run_of(path):
    [test] = data_of(report_of_files([path]))["tests"]
    return test["run"]


def titles(run, *kinds):
    return [item["title"] for item in items_in(run) if item["kind"] in kinds]


def test_a_cassette_reads_alike_with_its_events_without_them_and_by_them_alone(tmp_path):
    alone = tmp_path / shutil.copy(ROOT / "cassettes/refund.json", tmp_path)
    runs = [run_of(path) for path in (ROOT / "cassettes/refund.json", alone, ROOT / "cassettes/refund.events.ndjson")]
    for run in runs:
        assert titles(run, "step", "tool") == [
            "Step 1",
            "find_order",
            "refund_policy",
            "Step 2",
            "issue_refund",
            "Step 3",
        ]
        assert [said["who"] for said in items_in(run, "said")] == ["System", "User", "Model", "Model"]
        assert json.loads(next(items_in(run, "outcome"))["text"])["item"] == "teapot"
        assert run["facts"] == ["3 steps", "3 tool calls", "1,046 tokens in, 104 out"]
    assert ["span" in next(items_in(run, "step")) for run in runs] == [True, False, True]


def test_a_served_call_that_no_model_asked_for_is_shown_from_the_cassette_alone(cassette):
    with GraphMind(cassette=cassette, mode="record") as gm:
        gm.tool("pay", lambda cents: "paid", replay=True)(5)
    cassette.with_suffix(".events.ndjson").unlink()
    assert [item["text"] for item in items_in(run_of(cassette))] == ['{"cents": 5}', "paid"]


def test_recorded_attempts_that_failed_keep_their_status_and_error(server, cassette):
    busy = error(529, "overloaded_error", "Overloaded", {"retry-after-ms": "1"})
    server.say(busy, busy, "Hello.")
    with GraphMind(cassette=cassette, mode="record") as gm:
        gm.wrap_client(connect(server)).messages.create(**ask())
    with_events = run_of(cassette)
    cassette.with_suffix(".events.ndjson").unlink()
    for run in (with_events, run_of(cassette)):
        assert [(item["title"], item.get("text")) for item in items_in(run, "incident")] == [
            ("Attempt 1 failed: HTTP 529", "overloaded_error: Overloaded"),
            ("Attempt 2 failed: HTTP 529", "overloaded_error: Overloaded"),
            ("Attempt 3 succeeded", None),
        ]


@pytest.mark.parametrize("api", [Chat(), Chat(streams=True), Responses(), Responses(streams=True)], ids=repr)
def test_openai_conversations_read_alike_from_each_kind_of_file(server, cassette, api):
    server.say([text("Looking."), use("weather", city="Oslo")], "Rain.")
    with GraphMind(cassette=cassette, mode="record") as gm:
        api.loop(gm.wrap_client(api.client(server)), gm.wrap_tools({"weather": lambda city: "wet"}), system="Be brief.")
    events = cassette.with_suffix(".events.ndjson")
    runs = [run_of(cassette), run_of(events)]
    events.unlink()
    for run in [*runs, run_of(cassette)]:
        told = [item.get("text") for item in items_in(run) if item["kind"] not in ("step", "folded")]
        assert told == ["Be brief.", "Weather?", "Looking.", '{"city": "Oslo"}', "wet", "Rain."]
    assert "note" not in runs[0]


def test_streamed_thinking_beside_an_empty_text_stays_thinking(server, cassette):
    deltas = [{"content": "", "reasoning_details": [{"index": 0, "text": "Add them."}]}, {"content": "4"}]
    chunks = [{"choices": [{"index": 0, "delta": delta}]} for delta in deltas]
    stream = "".join(f"data: {chunk}\n\n" for chunk in [*map(json.dumps, chunks), "[DONE]"])
    server.say(Raw(200, stream.encode(), {"content-type": "text/event-stream"}))
    with GraphMind(cassette=cassette, mode="record") as gm:
        list(Chat().open_stream(gm.wrap_client(Chat().client(server))))
    [step] = run_of(cassette)["items"]
    assert [(item["kind"], item.get("text")) for item in step["items"]] == [("thought", "Add them."), ("said", "4")]


def test_events_under_any_name_and_line_ending_lose_their_keys(tmp_path):
    text = EVENTS.read_text("utf-8").replace("ferries", KEY)
    (tmp_path / "run.log").write_text(text, "utf-8-sig", newline="\r\n")
    assert '{"topic": "<redacted>"}' in [tool.get("text") for tool in items_in(run_of(tmp_path / "run.log"), "tool")]


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("gone.json", None, "No such file"),
        ("empty.json", "", "it is empty"),
        ("other.json", '{"a": 1}', "neither a pytest-graphmind cassette nor a vcrpy one"),
        ("cut.events.ndjson", EVENTS.read_text("utf-8")[:300], "line 2"),
    ],
)
def test_a_bad_file_is_named_in_one_line(tmp_path, name, content, cause):
    if content is not None:
        (tmp_path / name).write_text(content)
    with pytest.raises(CassetteError, match=rf"\Acannot read .*{name}: .*{cause}.*\Z"):
        report_of_files([tmp_path / name])


def test_events_with_any_field_changed_are_drawn_or_refused(tmp_path):
    chance, path, drawn = random.Random(1), tmp_path / "odd.ndjson", 0
    for _ in range(150):
        events = [json.loads(line) for line in EVENTS.read_text("utf-8").splitlines()]
        holder = chance.choice(events)["payload"]
        while isinstance(inner := holder[key := chance.choice(_keys(holder))], dict | list) and inner:
            if chance.random() < 0.3:
                break
            holder = inner
        holder[key] = chance.choice([None, 1, -1.5, True, "x", [], [1], {}, {"a": []}, float("nan")])
        path.write_text("\n".join(map(json.dumps, events)))
        try:
            html, graph = report_of_files([path]), Graph.load(path)
        except CassetteError:
            continue
        json.dumps(data_of(html), allow_nan=False)
        assert graph.changes_from(graph) == []
        assert graph.to_mermaid().startswith("flowchart")
        drawn += 1
    assert drawn > 50


def _keys(holder):
    return list(holder) if isinstance(holder, dict) else range(len(holder))


def test_equal_lines_fold_and_changed_words_are_marked():
    old = [f"line {number}" for number in range(100)]
    new = [*old[:50], "row 50", "added", *old[51:]]
    rows = sides.rows("\n".join(old), "\n".join(new))
    assert (rows[0], rows[-1]) == (46, 45)
    assert rows[4:8] == [
        {"same": "line 49"},
        {"old": ["", "line", " 50"], "new": ["", "row", " 50"]},
        {"old": None, "new": ["", "added", ""]},
        {"same": "line 51"},
    ]


def test_huge_differences_stay_small_and_say_so():
    [row] = sides.rows("word " * 50_000 + "old" + " word" * 50_000, "word " * 50_000 + "new" + " word" * 50_000)
    assert (row["old"][1], row["new"][1]) == ("old", "new")
    assert len(json.dumps(row)) < 2000
    rows = sides.rows("\n".join(map(str, range(5000))), "\n".join(f"-{number}" for number in range(5000)))
    assert (len(rows), rows[-1]) == (301, {"omitted": 4700})
