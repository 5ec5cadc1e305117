"""Input past a limit is refused, in a process that has too little memory to do it any other way."""

import gzip
import json
import sys
import zlib

import brotli
import pytest
import yaml
import zstandard

from pytest_graphmind import CassetteError, GraphMind
from pytest_graphmind._cassettes import store

from ..conftest import ask, connect
from ..server import use
from .conftest import interaction, refusal, run_python

MEGABYTE = bytes(1 << 20)
TOO_LARGE, TOO_DEEP = "larger than 256 MB", "nested more than 200 levels"
LOAD_UNDER_A_CAP = """
    import pathlib, resource, sys
    import brotli, yaml, zstandard
    from pytest_graphmind import CassetteError
    from pytest_graphmind._cassettes import store

    in_use = int(open("/proc/self/statm").read().split()[0]) * resource.getpagesize()
    resource.setrlimit(resource.RLIMIT_AS, (in_use + (200 << 20),) * 2)
    for path in sorted(pathlib.Path(sys.argv[1]).iterdir()):
        try:
            store.load(path)
        except CassetteError as error:
            print(path.name, error)
"""


def nested(depth):
    return json.loads("[" * depth + "]" * depth)


def with_body(content, encoding):
    response = {"body": {"string": content}, "headers": {"content-encoding": [encoding]}}
    return yaml.dump({"interactions": [interaction(response=response)]}, Dumper=yaml.CSafeDumper).encode()


def squeezed(feed, finish):
    return b"".join(feed(MEGABYTE) for _ in range(260)) + finish()


def aliases(step):
    lines = ["a0: &a0 {x: y}", *(f"a{n}: &a{n} " + step % ", ".join([f"*a{n - 1}"] * 9) for n in range(1, 12))]
    return "\n".join([*lines, "interactions: []"]).encode()


def doubling_references():
    def call(number, messages):
        request = {"method": "POST", "endpoint": "/v1/messages", "messages": messages}
        return {"call": number, "host": "", "request": request, "response": None}

    calls = [call(0, [{"new": [1]}]), *(call(n + 1, [{"from_call": n, "stop": 2**n}] * 2) for n in range(60))]
    return json.dumps({"format": "pytest-graphmind", "version": 1, "calls": calls}).encode()


def bombs():
    deflater, squeezer = zlib.compressobj(1, wbits=31), brotli.Compressor(quality=1)
    zstd = zstandard.ZstdCompressor().compressobj()
    return {
        "file.json.gz": (gzip.compress(MEGABYTE) * 4000, TOO_LARGE),
        "gzip-body.yaml": (with_body(squeezed(deflater.compress, deflater.flush), "gzip"), TOO_LARGE),
        "brotli-body.yaml": (with_body(squeezed(squeezer.process, squeezer.finish), "br"), TOO_LARGE),
        "zstd-body.yaml": (with_body(squeezed(zstd.compress, zstd.flush), "zstd"), TOO_LARGE),
        "aliases.yaml": (aliases("[%s]"), "aliases expand to more than 256 MB"),
        "merge-keys.yaml": (aliases("{<<: [%s]}"), "aliases expand to more than 256 MB"),
        "cycle.yaml": (b"interactions: &a [*a]", "refers to itself"),
        "references.json": (doubling_references(), "more than 20,000,000 messages"),
        "deep.json": (b'{"a":' * 1_000_000, TOO_DEEP),
        "deep.yaml": (b"interactions: " + b"[" * 1_000_000, TOO_DEEP),
        "deep-aliases.yaml": (
            "\n".join(["- &a0 []", *(f"- &a{n + 1} [*a{n}]" for n in range(300))]).encode(),
            TOO_DEEP,
        ),
        "deep-body.yaml": (with_body(json.dumps({"content": nested(300)}), "identity"), TOO_DEEP),
        "within-the-limit.json.gz": (gzip.compress(b"[") + gzip.compress(b"[]," * 300_000) * 20, "not enough memory"),
    }


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux enforces a cap on address space")
def test_under_a_memory_cap(tmp_path):
    cases = bombs()
    for name, (content, _) in cases.items():
        (tmp_path / name).write_bytes(content)
    with (tmp_path / "sparse.json").open("wb") as file:
        file.truncate(257 << 20)
    said = dict(line.split(" ", 1) for line in run_python(LOAD_UNDER_A_CAP, tmp_path).splitlines())
    causes = {name: cause for name, (_, cause) in cases.items()} | {"sparse.json": TOO_LARGE}
    assert {name: said.get(name) for name, cause in causes.items() if cause not in said.get(name, "")} == {}


def test_the_limit_of_nesting_is_exact(cassette):
    cassette.write_text(json.dumps({"interactions": [], "extra": nested(199)}))
    assert store.load(cassette).exchanges == []
    cassette.write_text(json.dumps({"interactions": [], "extra": nested(200)}))
    assert TOO_DEEP in refusal(cassette)


def test_deep_arguments_within_the_limit_are_recorded_and_replayed(server, cassette):
    server.say([use("deep", value=nested(185))])
    for mode in ("record", "replay"):
        with GraphMind(cassette=cassette, mode=mode) as gm:
            assert gm.wrap_client(connect(server)).messages.create(**ask()).content[0].input == {"value": nested(185)}


def test_what_could_not_be_loaded_is_not_saved(server, cassette):
    server.say([use("deep", value=nested(220))])
    with (
        pytest.raises(CassetteError, match=f"cannot write .*{TOO_DEEP}"),
        GraphMind(cassette=cassette, mode="record") as gm,
    ):
        gm.wrap_client(connect(server)).messages.create(**ask())
    assert not cassette.exists()
