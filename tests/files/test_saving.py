"""A save that is killed, runs out of room or meets another leaves the old recording or the new one, whole."""

import json
import os
import shutil
import subprocess
from concurrent.futures import ThreadPoolExecutor

import pytest

from pytest_graphmind import CassetteError, GraphMind, GraphMindWarning
from pytest_graphmind._cassettes import event_file, files, store

from ..conftest import ask, connect
from ..server import Raw
from .conftest import posix_only, run_python

# Each save is made in a fork, which spares importing everything again.
SAVER = """
import json, os, pathlib, resource, signal, sys, tempfile, warnings
from pytest_graphmind._cassettes import event_file
from pytest_graphmind._cassettes import files, store

warnings.simplefilter("ignore", DeprecationWarning)
folder = pathlib.Path(sys.argv[1])
cassette, events = folder / "tape.json", folder / "tape.events.ndjson"

def save(words):
    def sample(path):
        return pathlib.Path("tests/files/frozen", path.name.replace("tape", "version-1")).read_text("utf-8")
    files.replace_files({path: sample(path).replace("Charge", words) for path in (events, cassette)})

def start(function, *arguments):
    if pid := os.fork():
        return pid
    try:
        function(*arguments)
    except BaseException as error:
        print(json.dumps(f"{type(error).__name__}: {error}"), flush=True)
    os._exit(0)

def wait(pid):
    return os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])

def report():
    recorded = store.load(cassette).exchanges[0].request.messages[0].value["content"]
    step = next(event["payload"] for event in event_file.load(events) if event["payload"].get("kind") == "llm")
    logged = step["input"]["messages"][0]["content"]
    print(json.dumps([recorded[:3], logged[:3], sorted(os.listdir(folder))]), flush=True)
"""
RECORDER = """
from pytest_graphmind import GraphMind
from tests.conftest import ask, connect
from tests.server import MessagesServer

server = MessagesServer(lambda body: "Noted.").__enter__()

def record(words, before_saving=lambda: None, **more):
    with GraphMind(cassette=cassette, mode="rerecord") as gm:
        gm.wrap_client(connect(server)).messages.create(**ask(words, **more))
        before_saving()
"""
BOTH = ["tape.events.ndjson", "tape.json"]


def reports(source, folder, **options):
    return [json.loads(line) for line in run_python(SAVER + source, folder, **options).splitlines()]


@posix_only
def test_kill_9_at_every_step_of_a_save(tmp_path):
    source = """
def die_at(step):
    left = [step]
    def count(frame, event, function):
        if event == "c_call" and function.__name__ in ("open", "write", "flush", "fsync", "replace", "unlink"):
            left[0] -= 1
            if left[0] < 0:
                os.kill(os.getpid(), signal.SIGKILL)
    sys.setprofile(count)

record("old")
for step in range(200):
    save("old")
    assert sorted(os.listdir(folder)) == ["tape.events.ndjson", "tape.json"], "a killed save's files were not cleared"
    status = wait(start(record, "new" * 20_000, lambda: die_at(step)))
    report()
    if status == 0:
        break
"""
    seen = reports(RECORDER + source, tmp_path)
    assert len(seen) > 10
    assert seen[0] == ["old", "old", BOTH] and seen[-1] == ["new", "new", BOTH]
    assert any(name.endswith(".tmp") for *_, names in seen for name in names)
    # Replay reads only the cassette, so that is replaced last.
    assert {(recorded, logged) for recorded, logged, _ in seen} == {("old", "old"), ("old", "new"), ("new", "new")}


@posix_only
def test_a_write_that_fails_partway_in_either_file(tmp_path):
    source = """
record("old")
tools = [{"name": "t", "description": "x" * 20_000, "input_schema": {"type": "object"}}]
for room in (0, 3000, 12_000):
    limit = lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (room, room))
    wait(start(lambda: record("new" * 1000, limit, tools=tools)))
    report()
"""
    error = f"CassetteError: cannot write {tmp_path / 'tape.json'}: File too large"
    assert reports(RECORDER + source, tmp_path) == [error, ["old", "old", BOTH]] * 3


@posix_only
def test_a_disk_that_is_really_full(tmp_path):
    # A private mount namespace holds a disk of 64 KB, which goes away with the process.
    mounted = ["unshare", "-rm", "sh", "-c", 'mount -t tmpfs -o size=64k tmpfs "$0" && exec "$@"', tmp_path]
    if not shutil.which("unshare") or subprocess.run([*mounted, "true"], capture_output=True).returncode:
        pytest.skip("this user cannot mount a small disk")
    source = """
save("old")
wait(start(save, "new" * 5000))
report()
save("new")
report()
"""
    error = f"CassetteError: cannot write {tmp_path / 'tape.json'}: No space left on device"
    assert reports(source, tmp_path, inside=mounted) == [error, ["old", "old", BOTH], ["new", "new", BOTH]]


@posix_only
def test_processes_that_save_at_once_do_not_mix(tmp_path):
    source = """
def save_on_cue(number, ready, cue):
    tempfile.tempdir = f"/{number}"  # As in separate containers.
    os.write(ready, b".")
    os.read(cue, 1)
    save(f"#{number}#" * (9000 * number + 1))

save("old")
for _ in range(8):
    (all_ready, ready), (cue, give_cue) = os.pipe(), os.pipe()
    savers = [start(save_on_cue, number, ready, cue) for number in range(4)]
    for _ in savers:
        os.read(all_ready, 1)
    os.write(give_cue, b"....")
    while savers:
        store.load(cassette)
        savers = [pid for pid in savers if not os.waitpid(pid, os.WNOHANG)[0]]
    report()
"""
    seen = reports(source, tmp_path)
    assert len(seen) == 8
    assert all(recorded == logged != "old" and names == BOTH for recorded, logged, names in seen)


def record(server, path, words="Hello"):
    with GraphMind(cassette=path, mode="rerecord") as gm:
        return gm.wrap_client(connect(server)).messages.with_raw_response.create(**ask(words))


@posix_only
def test_a_link_stays_a_link(server, cassette, tmp_path):
    cassette.symlink_to(tmp_path / "elsewhere" / "real.json")
    record(server, cassette)
    assert cassette.is_symlink()
    assert os.listdir(tmp_path / "elsewhere") == ["real.json"]


def test_a_folder_in_the_way_changes_nothing(server, cassette, tmp_path):
    record(server, cassette)
    before = cassette.read_bytes()
    (tmp_path / BOTH[0]).unlink()
    (tmp_path / BOTH[0]).mkdir()
    with pytest.raises(CassetteError, match=r"tape\.events\.ndjson: it is not a regular file"):
        record(server, cassette, "new")
    assert cassette.read_bytes() == before


def test_an_unusually_large_cassette_warns_with_its_name_and_size(server, cassette):
    server.say("Noted.")
    with pytest.warns(GraphMindWarning, match=r"tape\.json is unusually large: 2\.5 MB"):
        record(server, cassette, "filler " * 360_000)
    assert len(store.load(cassette).exchanges) == 1


def test_odd_characters_in_a_header_or_a_reply_still_load(server, cassette):
    words = "a\u2028b\x85c\u202ed\x9b"
    server.say(Raw(200, {"content": [{"type": "text", "text": words + "\ud800"}]}, {"request-id": "req_\xe9\t1"}))
    record(server, cassette, words)
    with GraphMind(cassette=cassette) as gm:
        reply = gm.wrap_client(connect(server)).messages.create(**ask(words))
    assert (reply.content[0].text, reply._request_id) == (words + "\ud800", "req_??1")
    events = cassette.with_name(BOTH[0])
    assert cassette.read_bytes().isascii()
    assert len(events.read_text("ascii").splitlines()) == len(event_file.load(events))


def test_many_saves_at_once_take_turns_and_leave_nothing_behind(tmp_path, monkeypatch):
    inside, counts, write = [], [], files._write

    def counted(path, text, compress):
        inside.append(text)
        write(path, text, compress)
        counts.append(len(inside))
        inside.remove(text)

    monkeypatch.setattr(files, "_write", counted)
    with ThreadPoolExecutor(12) as pool:
        list(pool.map(lambda number: files.replace_files({tmp_path / "tape.json": str(number)}), range(240)))
    assert (counts, os.listdir(tmp_path)) == ([1] * 240, ["tape.json"])


@pytest.mark.parametrize("name", ["folder", "file/tape.json", "file/below/tape.json", "x" * 300])
def test_a_path_is_refused_in_advance_as_a_save_would_refuse_it(tmp_path, name):
    (tmp_path / "folder").mkdir()
    (tmp_path / "file").touch()
    for attempt in (files.check_writable, lambda path: files.replace_files({path: "text"})):
        with pytest.raises(CassetteError, match=f"cannot write .*{name}: "):
            attempt(tmp_path / name)
    files.check_writable(tmp_path / "new" / "tape.json")
    assert sorted(os.listdir(tmp_path)) == ["file", "folder"]


def test_a_path_is_shown_without_a_working_folder(tmp_path, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(os, "getcwd", lambda: 1 / 0)
        assert files.shown(tmp_path / "tape.json") == str(tmp_path / "tape.json")


def test_a_history_whose_messages_repeat_is_stored_as_one_run(server, cassette):
    with GraphMind(cassette=cassette, mode="record") as gm:
        client, messages = gm.wrap_client(connect(server)), []
        for _ in range(8):
            messages.append({"role": "user", "content": "Go on."})
            messages.append({"role": "assistant", "content": client.messages.create(**ask(messages=messages)).content})
    assert cassette.read_text().count('"from_call"') <= 2 * 8
    with GraphMind(cassette=cassette) as gm:
        for end in range(1, 16, 2):
            gm.wrap_client(connect(server)).messages.create(**ask(messages=messages[:end]))
