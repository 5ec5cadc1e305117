"""A damaged file is refused with its name, the place and the cause."""

import gzip
import json

import pytest
import yaml

from pytest_graphmind import CassetteError, GraphMind
from pytest_graphmind._cassettes import event_file, store

from ..conftest import ask, connect
from .conftest import interaction, refusal
from .frozen_run import CASSETTE, EVENTS

OURS = CASSETTE.read_bytes()
THEIRS = yaml.safe_dump({"interactions": [interaction()], "version": 1}).encode()
POINTER = b"version https://git-lfs.github.com/spec/v1\noid sha256:" + b"0" * 64 + b"\nsize 11374\n"


def in_conflict(content, newline=b"\n"):
    lines = content.split(b"\n")
    return newline.join([*lines[:4], b"<<<<<<< HEAD", lines[4], b"=======", lines[4], b">>>>>>> topic", *lines[5:]])


def edited(edit):
    document = json.loads(OURS)
    edit(document)
    return json.dumps(document).encode()


def call_2(**changes):
    return edited(lambda document: document["calls"][1].update(changes))


REQUEST = {"method": "POST", "endpoint": "/v1/messages"}
CASES = {
    "empty.json": (b"\n", "it is empty"),
    "conflict.json": (in_conflict(OURS), "line 5 is a merge conflict marker"),
    "conflict-crlf.json": (in_conflict(OURS, b"\r\n"), "line 5 is a merge conflict marker"),
    "conflict.yaml": (in_conflict(THEIRS), "line 5 is a merge conflict marker"),
    "conflict-at-once.json": (b"<<<<<<< HEAD\n" + OURS, "line 1 is a merge conflict marker"),
    "pointer.json": (POINTER, "Git LFS pointer"),
    "pointer.yaml.gz": (POINTER, "Git LFS pointer"),
    "newer.json": (edited(lambda it: it.update(version=3, calls="moved")), "newer format version, 3"),
    "unversioned.json": (edited(lambda it: it.pop("version")), "it has no 'version'"),
    "latin-1.json": (OURS.decode().encode("latin-1", "replace"), "is not UTF-8"),
    "typo.json": (OURS.replace(b'"version": 1,', b'"version": 1'), "line 4, column 3: this is not valid JSON"),
    "minified-typo.json": (edited(len).replace(b'"version": 1,', b'"version": 1'), "this is not valid JSON"),
    "short.json.gz": (gzip.compress(OURS)[:-200], "looks truncated"),
    "not-gzip.json.gz": (OURS, "gzip data is damaged"),
    "short.yaml": (THEIRS[: THEIRS.index(b"max_tokens")], "looks truncated"),
    "shorter.yaml": (THEIRS[: THEIRS.index(b"    status")], "interaction 1 has no 'status'; the file may be truncated"),
    "other.json": (b'{"name": "x"}', "neither a pytest-graphmind cassette nor a vcrpy one"),
    "events.json": (EVENTS.read_bytes(), "it is an events file"),
    "unknown-field.json": (
        call_2(colour="red"),
        "calls[1]: Object contains unknown field `colour`; take it out, or upgrade",
    ),
    "deleted-call.json": (edited(lambda it: it["calls"].pop(0)), "calls[0] refers to 1, which no earlier call holds"),
    "merged-badly.json": (call_2(call=1), "there is already a call 1"),
    "span.json": (call_2(request=REQUEST | {"messages": [{"from_call": 1, "stop": 9}]}), "no messages from 0 to 9"),
    "half-a-span.json": (call_2(request=REQUEST | {"messages": [{"stop": 1}]}), "0 to 1 need a 'from_call'"),
    "kind.json": (OURS.replace(b'"$kind": "tuple"', b'"$kind": []'), "tool_results[0] has a '$kind'"),
    "no-body.json": (call_2(response={"status": 200, "headers": {}, "events": None}), "needs exactly one of 'body'"),
}


@pytest.mark.parametrize("name", CASES)
def test_a_cassette(tmp_path, name):
    content, cause = CASES[name]
    (tmp_path / name).write_bytes(content)
    assert cause in refusal(tmp_path / name)


def test_wherever_it_is_truncated(cassette):
    first_accent = OURS.index("ë".encode())
    for size in [*range(1, 400), first_accent + 1, *range(400, len(OURS) - 1, 37), len(OURS) - 2]:
        cassette.write_bytes(OURS[:size])
        with pytest.raises(CassetteError, match=r"tape\.json: .*looks truncated"):
            store.load(cassette)


def test_markers_and_pointers_in_a_prompt_are_only_text(server, cassette):
    words = in_conflict(POINTER * 2).decode()
    for mode in ("record", "replay"):
        with GraphMind(cassette=cassette, mode=mode) as gm:
            assert gm.wrap_client(connect(server)).messages.create(**ask(words)).content[0].text.endswith(words)
    assert event_file.load(cassette.with_name("tape.events.ndjson"))


def test_only_rerecording_overwrites_a_damaged_file(server, cassette):
    cassette.write_bytes(in_conflict(OURS))
    with pytest.raises(CassetteError):
        GraphMind(cassette=cassette, mode="record")
    assert cassette.read_bytes() == in_conflict(OURS)
    with GraphMind(cassette=cassette, mode="rerecord") as gm:
        gm.wrap_client(connect(server)).messages.create(**ask())
    assert len(store.load(cassette).exchanges) == 1


LINES = EVENTS.read_bytes().splitlines(keepends=True)


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"".join(LINES)[:-20], rf"line {len(LINES)}, column \d+: .* looks truncated"),
        (in_conflict(b"".join(LINES)), "line 5 is a merge conflict marker"),
        (POINTER, "Git LFS pointer"),
        (OURS, "it is a cassette"),
        (json.dumps([json.loads(LINES[0])], indent=2).encode(), "one whole event on each line"),
        (LINES[0] + LINES[1].replace(b'"gm": 1', b'"gm": 2'), "line 2 has a newer format version, 2"),
        (LINES[0].replace(b'"seq": 1', b'"seq": "1"'), "line 1 is not an event: seq"),
        (LINES[0].replace(b'"app"', b'"nap"'), "line 1 is not an event: app: Field required"),
        (LINES[0] + b"[]", "line 2 is not an event"),
        (LINES[0] + b"[" * 300 + b"]" * 300, "line 2: it is nested more than 200 levels"),
    ],
    ids=lambda value: value[:30] if isinstance(value, str) else "",
)
def test_an_events_file(tmp_path, content, cause):
    (tmp_path / "run.ndjson").write_bytes(content)
    with pytest.raises(CassetteError, match=rf"cannot read .*run\.ndjson: .*{cause}"):
        event_file.load(tmp_path / "run.ndjson")
