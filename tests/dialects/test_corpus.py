"""Real recordings of OpenAI and of compatible hosts replay through the real SDK, and survive our own format."""

import json
import re
from urllib.parse import parse_qsl, urlsplit

import pytest

from pytest_graphmind import GraphMind
from pytest_graphmind._cli.main import main

from ..conftest import SHARED, connect_openai, needs_shared
from ..corpus import content_of, interactions
from .conftest import payloads

openai = pytest.importorskip("openai")
pytestmark = needs_shared
FILES = sorted(SHARED.glob("corpus-openai/*/*.yaml"))
LLAMA = [
    path
    for path in sorted(SHARED.glob("facts/llama-server/wire/*.txt"))
    if re.search("chat|responses", path.name) and "=== client left" not in path.read_text()
]


class Call:
    """One recorded call, read with no help from the package."""

    def __init__(self, method, url, sent, status, content):
        self.method, self.url, self.status, self.content = method.lower(), urlsplit(url), status, content
        self.body = json.loads(sent) if sent else None
        self.is_step = method == "POST" and self.url.path.endswith(("/chat/completions", "/responses"))
        self.streams = status == 200 and bool(self.body and self.body.get("stream"))

    def expected(self):
        if not self.streams:
            return json.loads(self.content) if self.status == 200 else self.status
        data = (line[5:].strip() for line in self.content.splitlines() if line.startswith(b"data:"))
        return [json.loads(each) for each in data if each != b"[DONE]"]

    def replayed(self, server):
        client = connect_openai(server, base_url=server.url, max_retries=0)
        more = {"body": self.body, "stream": self.streams, "stream_cls": openai.Stream[object]}
        options = {"params": dict(parse_qsl(self.url.query))}
        try:
            send = getattr(client, self.method)
            result = send(self.url.path, cast_to=object, options=options, **(more if self.method == "post" else {}))
        except openai.APIStatusError as error:
            return error.status_code
        return list(result) if self.streams else result

    def calls_and_usage(self):
        """The tool calls, all the tokens in, those of them that were cached, and the tokens out."""
        whole = self.expected() if self.status == 200 else {}
        if self.url.path.endswith("/responses"):
            whole = whole[-1]["response"] if self.streams else whole
            calls = [item for item in whole.get("output", []) if item["type"] == "function_call"]
            usage, names = whole.get("usage"), ("input", "output")
        elif self.streams:
            deltas = [c for chunk in whole for one in chunk["choices"] for c in one["delta"].get("tool_calls") or []]
            calls = [{"name": "", "arguments": ""} for _ in {delta["index"] for delta in deltas}]
            for delta in deltas:
                for name, part in delta["function"].items():
                    calls[delta["index"]][name] += part or ""
            usage = next((chunk["usage"] for chunk in reversed(whole) if chunk.get("usage")), None)
            names = "prompt", "completion"
        else:
            [choice] = whole.get("choices") or [{"message": {}}]
            calls = [call["function"] for call in choice["message"].get("tool_calls") or []]
            usage, names = whole.get("usage"), ("prompt", "completion")
        asked, answered = ((usage or {}).get(f"{name}_tokens", 0) for name in names)
        cached = ((usage or {}).get(f"{names[0]}_tokens_details") or {}).get("cached_tokens") or 0
        return [(call["name"], _parsed(call["arguments"] or "{}")) for call in calls], asked, cached, answered


def _parsed(text):
    try:
        return json.loads(text)
    except ValueError:
        return text


def calls_in(path):
    calls = []
    for item in interactions(path):
        request, response = item["request"], item["response"]
        if re.search(r"/chat/completions|/responses|api\.openai\.com", request["uri"]):
            status = response.get("status_code") or response["status"]["code"]
            calls.append(Call(request["method"], request["uri"], content_of(request), status, content_of(response)))
    return calls


def seen(step):
    usage, output = step.get("usage", {}), step.get("output") or {}
    cached = usage.get("cacheReadTokens", 0)
    calls = [(call["name"], call.get("inputText", call["input"])) for call in output.get("toolCalls", [])]
    asked = usage.get("inputTokens", 0) + cached + usage.get("cacheCreationTokens", 0)
    assert "incomplete" not in output
    return calls, asked, cached, usage.get("outputTokens", 0)


def check(path, calls, server, tmp_path, capsys):
    imported, exported = tmp_path / "imported.json", tmp_path / "exported.yaml"
    assert main(["import", str(path), "-o", str(imported)]) == 0
    assert main(["export", str(imported), "-o", str(exported)]) == 0
    for file in (path, imported, exported):
        # Other requests, such as a library's telemetry, are in these files too.
        with GraphMind(base=file, allow_unplayed=True) as gm:
            assert [call.replayed(server) for call in calls] == [call.expected() for call in calls]
        steps = [payload for payload in payloads(gm, "node.finished") if payload["nodeId"] == "llm:step"]
        assert [*map(seen, steps)] == [call.calls_and_usage() for call in calls if call.is_step]
    assert server.connections == 0
    capsys.readouterr()
    assert main(["show", str(path)]) == main(["diff", str(path), str(imported)]) == 0
    shown = capsys.readouterr().out
    assert "unread event" not in shown
    assert all(f"calls {name}" in shown for step in steps for name, _ in seen(step)[0])
    assert main(["report", str(imported), "-o", str(tmp_path / "report.html")]) == 0


def test_the_corpus_is_there():
    assert len(FILES) >= 48
    assert len(LLAMA) >= 20


@pytest.mark.parametrize("path", FILES, ids=lambda path: path.name)
def test_a_public_recording_replays_as_steps(path, server, tmp_path, capsys):
    calls = calls_in(path)
    assert any(call.is_step for call in calls)
    check(path, calls, server, tmp_path, capsys)


@pytest.mark.parametrize("path", LLAMA, ids=lambda path: path.name)
def test_what_llama_cpp_sent_replays_as_steps(path, server, tmp_path, capsys):
    exchange = r">>> POST (\S+)\n(.*?)\n<<< (\d+)\n.*?\n\n(.*?)\n=== end of body"
    items = [
        {
            "request": {"method": "POST", "uri": f"http://llama.test{url}", "body": sent, "headers": {}},
            "response": {"status": {"code": int(status)}, "body": {"string": content}, "headers": {}},
        }
        for url, sent, status, content in re.findall(exchange, path.read_text(), re.DOTALL)
    ]
    assert items
    (file := tmp_path / "wire.json").write_text(json.dumps({"interactions": items, "version": 1}))
    check(file, calls_in(file), server, tmp_path, capsys)
