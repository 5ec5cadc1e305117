"""Files of each version open whole in every release, also after people's tools have saved them again."""

import gzip
import json
import os

import pytest

from pytest_graphmind import GraphMind
from pytest_graphmind._cassettes import event_file, format, store
from pytest_graphmind.events import Event

from ..integrations.offline import no_sockets
from .conftest import run_python
from .frozen_run import CASSETTE, EVENTS, EXPECTED, EXPECTED_OF_2, SHOP, VERSION_2, play, play_version_2

TEXT = CASSETTE.read_text("utf-8")
AS_VERSION_2 = json.loads(TEXT) | {"version": 2}
EVENT_LINES = EVENTS.read_text("utf-8").splitlines()
ENVELOPES = [json.loads(line) for line in EVENT_LINES]

AS_BYTES = {
    "CRLF": lambda text: text.replace("\n", "\r\n").encode(),
    "CR": lambda text: text.replace("\n", "\r").encode(),
    "BOM": lambda text: text.encode("utf-8-sig"),
    "UTF-16, as PowerShell redirects": lambda text: text.encode("utf-16"),
    "no last newline": lambda text: text.rstrip().encode(),
    "blank lines and trailing spaces": lambda text: ("\n" + text.replace("\n", "  \n\n")).encode(),
}
AS_JSON = {
    "sorted keys": {"sort_keys": True},
    "tabs": {"indent": "\t"},
    "minified": {"separators": (",", ":")},
}


def replays(path, server):
    with GraphMind(cassette=path) as gm:
        assert play(gm, server) == EXPECTED
    assert server.connections == 0
    return gm


def test_the_cassette_replays(server):
    gm = replays(CASSETTE, server)
    assert (gm.stats["recorded"], gm.stats["tools_served"], gm.stats["tools_run"]) == (11, 2, 0)


def test_nothing_of_it_is_lost_in_loading():
    assert json.loads(format.encode(store.load(CASSETTE))) == AS_VERSION_2


def test_its_events_open_whole_and_are_those_of_a_replay(server):
    envelopes = event_file.load(EVENTS)
    assert [Event.from_wire(envelope).to_wire() for envelope in envelopes] == ENVELOPES

    def outline(envelopes):
        kept = ("nodeId", "status", "action")
        return [(it["type"], *map(it["payload"].get, kept)) for it in envelopes if it["type"] != "node.token"]

    assert outline(envelopes) == outline(event.to_wire() for event in replays(CASSETTE, server).events)


@pytest.mark.parametrize("how", AS_BYTES)
def test_saved_again_by_an_editor(server, cassette, how):
    cassette.write_bytes(AS_BYTES[how](TEXT))
    replays(cassette, server)
    cassette.write_bytes(AS_BYTES[how](EVENTS.read_text("utf-8")))
    assert event_file.load(cassette) == ENVELOPES


@pytest.mark.parametrize("how", AS_JSON)
def test_saved_again_by_a_formatter(server, cassette, how):
    cassette.write_text(json.dumps(json.loads(TEXT), **AS_JSON[how]))
    before = cassette.read_bytes()
    replays(cassette, server)
    with GraphMind(cassette=cassette, mode="record") as gm:
        play(gm, server)
    assert cassette.read_bytes() == before


def test_gzipped(server, tmp_path):
    (tmp_path / "tape.json.gz").write_bytes(gzip.compress(TEXT.encode()))
    replays(tmp_path / "tape.json.gz", server)


def test_reading_and_writing_in_an_ascii_locale(cassette):
    source = """
        import locale, pathlib, sys
        from pytest_graphmind._cassettes import event_file
        from pytest_graphmind._cassettes import scrub, store

        assert locale.getpreferredencoding().lower() != "utf-8" or sys.platform == "darwin"
        frozen, events, copy = map(pathlib.Path, sys.argv[1:])
        beside = {store.companion(copy, ".events.ndjson"): event_file.dumps(event_file.load(events))}
        store.save(copy, store.load(frozen), scrub.Scrubber(), beside)
    """
    ascii_only = {"LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"}
    run_python(source, CASSETTE, EVENTS, cassette, env=os.environ | ascii_only)
    assert "Grüezi" in cassette.read_text("utf-8")
    assert json.loads(cassette.read_bytes()) == AS_VERSION_2
    assert event_file.load(cassette.with_name("tape.events.ndjson")) == ENVELOPES


@pytest.mark.parametrize("how", [{}, *AS_JSON.values()])
@pytest.mark.parametrize("mode", ["replay", "record"])
def test_version_2_replays_and_stays_as_it_is(server, cassette, mode, how):
    cassette.write_text(json.dumps(json.loads(VERSION_2.read_bytes()), **how))
    before = cassette.read_bytes()
    with no_sockets(), GraphMind(cassette=cassette, mode=mode, scrub=SHOP) as gm:
        assert (play(gm, server), play_version_2(gm, server)) == (EXPECTED, EXPECTED_OF_2)
    assert cassette.read_bytes() == before


def test_version_2_uses_every_field_and_loses_none():
    document = json.loads(VERSION_2.read_bytes())
    calls = document["calls"]
    inner = [(format._Request, "request"), (format._PlainRequest, "http"), (format._Response, "response")]
    found = [(model, [call.get(name) or {} for call in calls]) for model, name in inner]
    for model, items in [
        (format._File, [document]),
        (format._Call, calls),
        (format._ToolResult, document["tool_results"]),
        *found,
    ]:
        assert set().union(*items) == set(model.__struct_fields__)
    assert json.loads(format.encode(store.load(VERSION_2))) == document
