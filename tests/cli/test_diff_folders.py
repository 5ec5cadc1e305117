import gzip
import json
import re
import shutil
import subprocess

import pytest

from ..conftest import SHARED, ask, needs_shared
from ..files.frozen_run import CASSETTE
from ..server import Says, use
from .conftest import CONTROLS, is_inert

MODEL = "claude-haiku-4-5"


@pytest.fixture
def one(server, record):
    def run(name, *blocks, system="Be friendly.", model=MODEL):
        server.say(Says(list(blocks), usage={"input_tokens": 100_000, "output_tokens": 2000}))
        return record(name, ask(system=system, model=model))

    return run


@pytest.fixture
def folders(one):
    for name in ("a", "b", "c", "deep/d", "gone", "kept"):
        one(f"old/{name}.json", use("policy"), use("refund", cents=1999))
    for name in ("a", "b"):
        one(f"new/{name}.json", use("refund", cents=2999), system="Be terse.")
    one("new/c.json", use("refund", cents=1999), use("mail", to="x"), system="Be terse.")
    one("new/deep/d.json", use("policy"), use("refund", cents=1999), system="Be terse.")
    one("new/kept.json.gz", use("policy"), use("refund", cents=1999))
    for name in ("fresh", "fresher"):
        one(f"new/{name}.json", use("policy"))


def verdicts(ran):
    return {item["path"]: item["verdict"] for item in json.loads(ran.out)["cassettes"]}


def test_text(cli, folders):
    ran = cli("diff", "old", "new")
    assert (ran.status, ran.err) == (1, "")
    assert ran.out.splitlines() == [
        "1 same",
        "1 reworded",
        "3 changed:",
        "  no longer call policy (a.json, b.json, c.json)",
        "  refund cents 1999 -> 2999 (a.json, b.json)",
        '  now calls mail(to="x") (c.json)',
        "2 added: fresh.json, fresher.json",
        "1 removed: gone.json",
        "the requests differ in:",
        '  system: "friendly" -> "terse" (4 cassettes)',
        "before: 6 calls (600k tokens in, 12k out, about $0.66)",
        "now:    7 calls (700k tokens in, 14k out, about $0.77), $0.11 more",
    ]


def test_json(cli, folders):
    found = json.loads(cli("diff", "old", "new", "--format", "json").out)
    assert found["counts"] == {"same": 1, "reworded": 1, "changed": 3, "added": 2, "removed": 1}
    assert found["cassettes"][0]["changes"] == ["no longer calls policy", "refund cents 1999 -> 2999"]
    assert [item["path"] for item in found["cassettes"]][3] == "deep/d.json"
    assert found["new"] == {"calls": 7, "tokens_in": 700_000, "tokens_out": 14_000, "dollars": 0.77, "unpriced": []}


def test_a_model_without_a_price_is_not_free(cli, one):
    one("old/a.json", use("policy"))
    one("new/a.json", use("policy"), model="home-made")
    assert cli("diff", "old", "new").out.endswith("2k out, no known price for home-made)\n")
    assert json.loads(cli("diff", "old", "new", "--format", "json").out)["new"]["dollars"] is None


def test_exit_statuses(cli, one):
    def statuses():
        choices = ([], ["--fail-on", "changed"], ["--fail-on", "never"])
        return [cli("diff", "old", "new", *words).status for words in choices]

    one("old/a.json", use("policy"))
    one("new/a.json", use("policy"))
    assert statuses() == [0, 0, 0]
    one("new/a.json", use("policy"), system="Be terse.")
    assert statuses() == [1, 0, 0]
    one("old/b.json", use("policy"))
    assert statuses() == [1, 1, 0]


def test_recorded_text_stays_text(cli, one):
    markdown = pytest.importorskip("markdown_it").MarkdownIt("commonmark").enable("table")
    wild = "``` ` </details><script>x</script> [a](http://b) ![c](d) @team | *e*\n\n# f\n```\n"
    one("old/[a](b)`<i>.json", use("pay", note="plain"))
    one("new/[a](b)`<i>.json", use("pay", note=wild[:50]), use(wild, **{wild: CONTROLS}), system=wild, model=wild)
    one("new/`\x1b[31m<b>.json", use("pay"))
    outputs = [cli("diff", "old", "new", "--format", form).out for form in ("text", "json", "markdown")]
    assert all(map(is_inert, outputs))
    tokens = markdown.parse(outputs[-1])
    inline = [child for token in tokens for child in token.children or ()]
    assert {token.type for token in inline} == {"text", "code_inline", "strong_open", "strong_close"}
    outside = "".join(token.content for token in tokens + inline if token.type in ("text", "html_block"))
    assert outside.count("</details>") == 1
    assert not any(sign in outside for sign in ("script", "@", "](", "`", "|"))
    assert any("<script>" in token.content for token in inline)


def test_markdown_fits_in_a_comment(cli, one, tmp_path):
    old, new = (one(f"{name}/0.json", use("pay", note=name * 50)).read_text() for name in ("old", "new"))
    for number in range(1, 200):
        (tmp_path / f"old/{number}.json").write_text(old)
        (tmp_path / f"new/{number}.json").write_text(new.replace("newnew", f"{number}", 1))
    out = cli("diff", "old", "new", "--format", "markdown").out
    assert out.startswith("### Agent behaviour: 200 changed\n")
    assert len(out) < 65_536 and "would not fit" in out


def test_files_of_version_1_and_as_editors_save_them(cli, tmp_path):
    http = CASSETTE.parents[2] / "http/format-1.http.yaml"
    for side in ("old", "new"):
        (tmp_path / side).mkdir()
        for name in ("a", "b"):
            shutil.copy(CASSETTE, tmp_path / side / f"{name}.json")
        shutil.copy(http, tmp_path / side / "alone.http.yaml")
        (tmp_path / side / "orders.json").write_text("[1]")
    (tmp_path / "new/a.json").write_bytes(b"\xef\xbb\xbf" + CASSETTE.read_bytes().replace(b"\n", b"\r\n"))
    shutil.copy(http, tmp_path / "new/b.http.yaml")
    (tmp_path / "new/up").symlink_to(tmp_path / "new")
    ran = cli("diff", "old", "new", "--format", "json")
    assert verdicts(ran) == {"a.json": "same", "alone.json": "same", "b.json": "changed"}
    assert ran.err == "pytest-graphmind: warning: left out orders.json, which is no cassette\n"


@pytest.mark.parametrize(
    "damage", [b"", b"{}", b'{"format": "pytest-gr', b"<<<<<<< HEAD\n{}", gzip.compress(b"{}", mtime=0)]
)
def test_a_damaged_file_is_named_and_gets_no_verdict(cli, one, tmp_path, damage):
    one("old/a.json", use("pay"))
    one("new/a.json", use("pay")).write_bytes(damage)
    ran = cli("diff", "old", "new", "--fail-on", "never")
    assert (ran.status, ran.out) == (2, "")
    assert ran.err.startswith("pytest-graphmind: cannot read new/a.json: ")


def test_nothing_to_compare_is_an_error(cli, tmp_path):
    (tmp_path / "empty").mkdir()
    for words, said in [
        (["empty", "empty"], "neither empty nor empty holds a cassette"),
        (["empty", "typo"], "cannot read typo: there is no such folder"),
        (["empty"], "diff takes two cassettes, two folders, or --git"),
    ]:
        ran = cli("diff", *words)
        assert ran.status == 2 and said in ran.err


@pytest.fixture
def git(tmp_path, monkeypatch):
    monkeypatch.setenv("GIT_CONFIG_GLOBAL", str(tmp_path / "none"))
    monkeypatch.setenv("GIT_CEILING_DIRECTORIES", str(tmp_path.parent))

    def run(*words):
        command = ["git", "-c", "user.name=Test", "-c", "user.email=test@example.invalid", *words]
        return subprocess.run(command, cwd=tmp_path, check=True, capture_output=True).stdout

    return run


def test_git(cli, one, git, tmp_path, monkeypatch):
    folder = "app [1]/cassettes"
    for name in ("é[1].json", "b.json.gz", "gone.json"):
        one(f"{folder}/{name}", use("pay", cents=1))
    assert "not a git repository" in cli("diff", "--git", "HEAD", folder).err
    git("init")
    git("add", ".")
    git("commit", "-m", "Record")
    assert cli("diff", "--git", "HEAD", folder).status == 0
    one(f"{folder}/é[1].json", use("pay", cents=2))
    one(f"{folder}/untracked.json", use("pay"))
    git("rm", f":(literal){folder}/gone.json")
    status = git("status", "--short")
    monkeypatch.chdir(tmp_path / "app [1]")
    expected = {"b.json.gz": "same", "gone.json": "removed", "untracked.json": "added", "é[1].json": "changed"}
    assert verdicts(cli("diff", "--git", "HEAD", "--format", "json")) == expected
    assert git("status", "--short") == status

    for ref in ("nope", "", "--all", "0" * 40, "HEAD..HEAD"):
        ran = cli("diff", f"--git={ref}")
        assert (ran.status, ran.out) == (2, "") and f"git knows no commit {ref!r}" in ran.err
    assert "typo holds no cassette" in cli("diff", "--git", "HEAD", "typo").err

    shutil.rmtree("cassettes")
    assert cli("diff", "--git", "HEAD").out.startswith("3 removed")
    one(f"{folder}/a.json", use("pay")).write_text("{")
    git("add", ".")
    git("commit", "-m", "Break")
    one(f"{folder}/b.json", use("pay")).replace("cassettes/a.json")
    assert cli("diff", "--git", "HEAD").err.startswith(f"pytest-graphmind: cannot read HEAD:{folder}/a.json: line 1")


def rename_tools(value):
    """In any dialect's reply, with no help from the package. Returns how many calls it found."""
    if isinstance(value, list):
        return sum(map(rename_tools, value))
    if not isinstance(value, dict):
        return 0
    is_call = value.get("type") in ("tool_use", "server_tool_use", "mcp_tool_use") or "arguments" in value
    if is_call and value.get("name"):
        value["name"] += "_2"
        return 1
    return rename_tools(list(value.values()))


@needs_shared
@pytest.mark.parametrize("corpus", ["corpus", "corpus-openai"])
def test_public_recordings_change_only_where_a_tool_call_does(cli, corpus, tmp_path):
    expected = {}
    for side in ("new", "renamed"):
        (tmp_path / side).mkdir()
    for number, path in enumerate(sorted(SHARED.glob(f"{corpus}/*/*.yaml*"))):
        name = f"{number}.json"
        assert cli("import", path, "-o", f"old/{name}").status == 0
        stored = (tmp_path / "old" / name).read_text("utf-8")
        fresh = re.sub(r"\b((?:toolu|msg|call|resp|fc)_(?:bdrk_)?)(?=\w{16})(?!\w*_id\b)", r"\1N", stored)
        (tmp_path / "new" / name).write_text(fresh, "utf-8")
        document = json.loads(stored)
        renamed = sum(rename_tools(call["response"]) for call in document["calls"] if "request" in call)
        (tmp_path / "renamed" / name).write_text(json.dumps(document), "utf-8")
        expected[name] = renamed > 0
    assert sum(expected.values()) > 10
    assert {
        name: it for name, it in verdicts(cli("diff", "old", "new", "--format", "json")).items() if it != "same"
    } == {}
    found = verdicts(cli("diff", "old", "renamed", "--format", "json"))
    assert {name: it for name, it in found.items() if (it == "changed") != expected[name]} == {}
