"""Reports of saved files, and the comparison of two texts."""

import json
import random
import shutil

import pytest

from pytest_graphmind import CassetteError, Graph
from pytest_graphmind._views.report import sides
from pytest_graphmind._views.report.page import report_of_files

from .. import corpus
from ..conftest import KEY, needs_shared
from .conftest import data_of
from .screenshot import ROOT

EVENTS = ROOT / "tests/graph/frozen/version-1.events.ndjson"


def run_of(path):
    [test] = data_of(report_of_files([path]))["tests"]
    return test["run"]


def test_a_cassette_is_shown_through_the_events_beside_it():
    assert run_of(ROOT / "cassettes/refund.json") == run_of(ROOT / "cassettes/refund.events.ndjson")


def test_a_cassette_alone_shows_the_conversation(tmp_path):
    run = run_of(tmp_path / shutil.copy(ROOT / "cassettes/refund.json", tmp_path))
    titles = ["step 1", "find_order", "refund_policy", "step 2", "issue_refund", "step 3"]
    assert [node["title"] for node in run["nodes"]] == titles
    assert json.loads(dict(run["nodes"][1]["sections"])["Reported result"])["item"] == "teapot"
    assert run["tokens"] == run_of(ROOT / "cassettes/refund.json")["tokens"]
    assert not run["timed"]


@needs_shared
@pytest.mark.parametrize("path", corpus.FILES[::4], ids=lambda path: path.name[:40])
def test_a_vcrpy_cassette_shows_each_of_its_steps(path):
    steps = [call for call in corpus.messages_calls(path) if "count" not in call.path and "batches" not in call.path]
    assert sum(node["kind"] == "step" for node in run_of(path)["nodes"]) == len(steps)


def test_events_under_any_name_and_line_ending_lose_their_keys(tmp_path):
    text = EVENTS.read_text("utf-8").replace("ferries", KEY)
    (tmp_path / "run.log").write_text(text, "utf-8-sig", newline="\r\n")
    assert run_of(tmp_path / "run.log")["nodes"][3]["summary"] == 'topic="<redacted>"'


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
