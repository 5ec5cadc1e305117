"""The stored file: its frozen form, what vcrpy makes of it, and what users do to it."""

import contextlib
import gzip
import json
import random
from pathlib import Path

import pytest
import requests
import vcr

from pytest_graphmind import CassetteError, GraphMind, GraphMindWarning, ReplayError
from pytest_graphmind._cli.main import main

from ..conftest import KEY, ask, connect
from ..integrations.offline import assert_kept_out, contents, no_sockets

FROZEN = Path(__file__).with_name("format-1.http.yaml")
SHOP = {r"127\.0\.0\.1:\d+": "shop.invalid"}
ANSWERS = [(200, "application/json", '{"status": "déjà"}'.encode()), (404, "image/png", b"\x89PNG\x00")]


def shop(url, headers=None):
    responses = [
        requests.post(f"{url}/orders", params={"api_key": "dummy", "page": 1}, json={"id": "4471"}),
        requests.get(f"{url}/logo", headers=headers),
    ]
    return [(item.status_code, item.headers["content-type"], item.content) for item in responses]


@pytest.fixture
def replay(harness, service):
    def replay():
        with no_sockets(), harness(scrub=SHOP):
            return shop(service.url)

    return replay


@pytest.mark.parametrize(
    "resave",
    [
        lambda text: text.encode(),
        lambda text: text.replace("\n", "\r\n").encode("utf-8-sig"),
        lambda text: text.rstrip().encode("utf-16"),
    ],
    ids=["as-is", "crlf-bom", "utf-16"],
)
def test_the_frozen_sample_replays(replay, tape, resave):
    tape.write_bytes(resave(FROZEN.read_text("utf-8")))
    assert replay() == ANSWERS


@pytest.mark.parametrize("serializer", ["yaml", "json"])
def test_a_vcrpy_cassette_is_a_base_for_the_model_and_the_tools(harness, service, server, tmp_path, serializer):
    def agent(client, order="4471"):
        found = requests.post(service.url, json={"order": order}, headers={"X-Key": "shop-key-0123"}).json()
        return client.messages.create(**ask(str(found))).content[0].text

    old, new = tmp_path / f"old.{serializer}", tmp_path / "new"
    with vcr.use_cassette(str(old), serializer=serializer):
        expected = agent(connect(server))
    with no_sockets(), harness(cassette=None, base=old) as gm:
        assert agent(gm.wrap_client(connect(server))) == expected
    with no_sockets(), pytest.raises(ReplayError, match=r"body\.order"), harness(cassette=None, base=old) as gm:
        agent(gm.wrap_client(connect(server)), "1")
    with harness("record", cassette=new / "tape.json", base=old) as gm:
        agent(gm.wrap_client(connect(server)))
        requests.get(service.url)
    assert_kept_out(new, KEY, "shop-key-0123")


@pytest.mark.parametrize(
    ("damage", "cause"),
    [
        (lambda text: text[: text.rindex("- request:")], "looks truncated"),
        (lambda text: text.replace("graphmind: 1", "graphmind: 2"), "version 2, not 1; upgrade"),
        (lambda text: text.replace("- request:", "<<<<<<< HEAD\n- request:"), "line 3 is a merge conflict"),
        (lambda text: text.replace("method: GET", "verb: GET"), "interaction 2 has no 'method'"),
        (lambda text: text.replace("code: 404", "code: [404]"), "interaction 2 is not laid out"),
        (lambda text: text.replace("GET", "!!python/object/apply:os.getcwd []"), "unsupported YAML tag"),
        (lambda text: "version https://git-lfs.github.com/spec/v1\n", "Git LFS pointer"),
        (lambda text: "- a list\n", "neither a pytest-graphmind cassette nor a vcrpy one"),
    ],
)
def test_a_damaged_file_is_named_with_its_cause_and_can_be_recorded_again(harness, service, tape, damage, cause):
    tape.write_text(damage(FROZEN.read_text("utf-8")), "utf-8")
    with pytest.raises(CassetteError, match=rf"tape\.http\.yaml: .*{cause}"):
        harness()
    with harness("rerecord"):
        requests.get(service.url)
    with harness():
        assert requests.get(service.url).ok


def test_a_mutated_file_gives_a_result_or_an_error_of_ours(replay, tape):
    rng, lines, outcomes = random.Random(7), FROZEN.read_text("utf-8").splitlines(), set()
    for _ in range(200):
        changed, at = list(lines), rng.randrange(len(lines))
        value = rng.choice(["", "null", "1", "[]", "{}", "[[1]]", "{a: 1}", "'x'", "true", "!!binary /w==", "'//['"])
        changed[at] = rng.choice(["", f"{lines[at].partition(':')[0]}: {value}"])
        tape.write_text("\n".join(changed), "utf-8")
        try:
            with contextlib.suppress(KeyError):  # The scenario reads a header that may be gone.
                replay()
            outcomes.add("result")
        except (CassetteError, ReplayError) as error:
            outcomes.add(type(error).__name__)
    assert outcomes == {"result", "CassetteError", "ReplayError"}


def test_any_body_survives_saving(harness, service):
    rng = random.Random(7)
    pieces = [*"a '\"#:-\\\n\r\t\0\x1b\x85\u2028\ufeffé😀{}[]", "\n<<<<<<< ", "null", "1e3", "\udcff", '{"a": NaN}']
    bodies = ["".join(rng.choices(pieces, k=rng.randrange(6))).encode(errors="surrogateescape") for _ in range(150)]
    bodies += [
        b"[" * 197 + b"]" * 197,
        b"[" * 3000 + b"]" * 3000,
        b'{"b":1,"a":1.0}',
        b'{"a": NaN}',
        b'["\\ud800"]',
        gzip.compress(b"a"),
    ]
    service.routes = {f"/{number}": (200, {}, body) for number, body in enumerate(bodies)}
    with requests.Session() as session:
        for mode in ("record", "replay"):
            with harness(mode):
                assert [
                    session.post(f"{service.url}/{n}", data=body).content for n, body in enumerate(bodies)
                ] == bodies
    assert len(service.requests) == len(bodies)


def test_a_large_file_is_warned_about(harness, service):
    service.routes["/"] = (200, {}, b"word " * 500_000)
    with pytest.warns(GraphMindWarning, match=r"tape\.json is unusually large: 2\.5 MB"), harness("record"):
        requests.get(service.url)


def test_version_1_is_rewritten_only_by_a_change_and_then_as_one_file(harness, service, tape, cassette, tmp_path):
    tape.write_bytes(FROZEN.read_bytes())
    cassette.write_text('{"format": "pytest-graphmind", "version": 1, "calls": []}')
    before = contents(tmp_path)
    with no_sockets(), harness("record", scrub=SHOP, http=False):
        assert shop(service.url, {"X-Any": "header"}) == ANSWERS
    assert contents(tmp_path) == before

    for mode in ("record", "replay"):
        with harness(mode, scrub=SHOP):
            assert shop(service.url, {"X-Any": "header"}) == ANSWERS
            assert requests.get(f"{service.url}/more").json()["number"] == 1
    assert sorted(contents(tmp_path)) == ["tape.events.ndjson", "tape.json"]
    assert json.loads(cassette.read_bytes())["version"] == 2
    with pytest.raises(ReplayError, match=r"headers\.x-any"), harness(scrub=SHOP):
        shop(service.url)


def test_a_companion_that_a_killed_save_left_is_not_read(harness, service, tape):
    with harness("record"):
        requests.get(service.url)
    tape.write_bytes(FROZEN.read_bytes())
    with harness():
        assert requests.get(service.url).ok


@pytest.mark.parametrize("role", ["cassette", "base"])
def test_a_recording_that_holds_requests_replays_them_without_the_option(harness, service, cassette, role):
    with harness("record"):
        requests.post(f"{service.url}/pay")
    with no_sockets(), GraphMind(**{role: cassette}):
        assert requests.post(f"{service.url}/pay").json()["number"] == 1
    for mode in ("rerecord", "replay"):
        with GraphMind(cassette=cassette, mode=mode):
            assert requests.post(f"{service.url}/pay").json()["number"] == 2


@pytest.mark.parametrize("record_mode", ["none", "all"])
def test_unless_vcrpy_is_there_to_take_them(service, fetch, tmp_path, record_mode):
    old = tmp_path / "old.yaml"
    with vcr.use_cassette(str(old)):
        fetch("GET", f"{service.url}/")
    with vcr.use_cassette(str(old), record_mode=record_mode), GraphMind(base=old) as gm:
        number = json.loads(fetch("GET", f"{service.url}/")[2])["number"]
    assert (number, gm.requests) == (1 if record_mode == "none" else 2, [])


def test_the_commands_take_the_tools_requests_along(harness, service, cassette, tmp_path, capsys):
    def agent(cents=5):
        form = requests.post(f"{service.url}/a b?q=ü", data={"cents": cents}, headers={"X-Tenant": "ann"})
        return [form.content, requests.post(f"{service.url}/file", json={"c": 2}).content]

    service.routes["/file"] = (200, {"Content-Encoding": "gzip"}, gzip.compress(b"\xff\0"))
    exported, imported, other = tmp_path / "out.yaml", tmp_path / "in.json", tmp_path / "other.json"
    with harness("record"):
        expected = agent()
    assert main(["export", str(cassette), "-o", str(exported)]) == 0
    with no_sockets(), vcr.use_cassette(str(exported), record_mode="none", match_on=["method", "uri", "body"]):
        assert agent() == expected
    assert main(["import", str(exported), "-o", str(imported)]) == 0
    with no_sockets(), GraphMind(cassette=imported):
        assert agent() == expected

    with harness("record", cassette=other):
        agent(7)
    assert (main(["show", str(cassette)]), main(["diff", str(cassette), str(other)])) == (0, 1)
    shown = capsys.readouterr().out
    assert f"call 2: POST {service.url}/file" in shown
    assert '  - form: {"cents": "5"}\n  + form: {"cents": "7"}' in shown


def test_a_tools_own_call_of_the_model_replays_from_a_vcrpy_cassette(harness, server, tmp_path):
    with vcr.use_cassette(str(tmp_path / "old.yaml")):
        expected = requests.post(f"{server.url}/v1/messages", json=ask()).json()
    with no_sockets(), harness(cassette=None, base=tmp_path / "old.yaml"):
        assert requests.post(f"{server.url}/v1/messages", json=ask()).json() == expected
