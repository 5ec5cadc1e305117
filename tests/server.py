"""A loopback Messages API. Its replies are synthetic, and it shares no code with the package."""

import gzip
import itertools
import json
import socket
import threading
from collections import deque
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

ORGANIZATION = "0a1b2c3d-0000-4000-8000-synthetic0org"
COOKIE = "synthetic-cookie-0123456789"


def text(words):
    return {"type": "text", "text": words}


def use(name, **arguments):
    return {"type": "tool_use", "name": name, "input": arguments}


@dataclass
class Says:
    """A reply. A stream calls `at[n]()` before its nth event, and drops the connection after `cut_after` events."""

    content: list
    stop_reason: str | None = None
    usage: dict = field(default_factory=dict)
    at: dict = field(default_factory=dict)
    cut_after: int | None = None
    piece: int = 7
    gzipped: bool = False


@dataclass
class Raw:
    status: int
    body: object
    headers: dict = field(default_factory=dict)


def error(status, kind="api_error", message="synthetic error", headers=None, **more):
    body = {"type": "error", "error": {"type": kind, "message": message, **more}}
    return Raw(status, body, {"retry-after-ms": "1", **(headers or {})})


@dataclass
class Received:
    method: str
    path: str
    headers: dict
    body: object


class MessagesServer:
    """Answers with what `say()` queued, and otherwise with `respond(body)`.

    An answer is a string, a list of blocks, a `Says` or a `Raw`. `respond` sees a thread's whole history.
    """

    def __init__(self, respond=None):
        self.respond = respond or (lambda body: f"You said: {last_text(body)}")
        self.requests = []
        self.connections = 0
        self.threads = {}
        self._queue = deque()
        self._numbers = itertools.count(1)
        self._http = ThreadingHTTPServer(("127.0.0.1", 0), self.handler(), bind_and_activate=False)
        self._http.request_queue_size = 128
        self._http.server_bind()
        self._http.server_activate()
        self._http.owner = self
        self._http.handle_error = lambda *_: None  # Clients hang up on purpose.
        self.url = f"http://127.0.0.1:{self._http.server_port}"

    def handler(self):
        return Handler

    def __enter__(self):
        self._thread = threading.Thread(target=self._http.serve_forever, args=(0.005,), daemon=True)
        self._thread.start()
        return self

    def __exit__(self, *_):
        self._http.shutdown()
        self._http.server_close()
        self._thread.join()

    def say(self, *answers):
        self._queue.extend(answers)

    def answer(self, body):
        thread = body.get("thread") or {}
        if thread.get("type") == "continue":
            earlier = self.threads.get(thread["previous_message_id"])
            if earlier is None:
                return error(404, "not_found_error", "no such thread", details={"error_code": "thread_not_found"}), None
            body = {**earlier, **body, "messages": earlier["messages"] + body["messages"]}
        answer = self._queue.popleft() if self._queue else self.respond(body)
        if isinstance(answer, Raw):
            return answer, None
        says = answer if isinstance(answer, Says) else Says([text(answer)] if isinstance(answer, str) else answer)
        message = self._message(says, body)
        if thread:
            turn = {"role": "assistant", "content": message["content"]}
            self.threads[message["id"]] = {**body, "messages": [*body["messages"], turn]}
        return says, message

    def _message(self, says, body):
        number = next(self._numbers)
        content = [
            {"id": f"toolu_synthetic_{number}_{index}", **block} if block["type"] == "tool_use" else block
            for index, block in enumerate(says.content)
        ]
        calls_tools = any(block["type"] == "tool_use" for block in content)
        counts = {"input_tokens": len(json.dumps(body)) // 4, "output_tokens": len(json.dumps(says.content)) // 4}
        return {
            "id": f"msg_synthetic_{number}",
            "type": "message",
            "role": "assistant",
            "model": body.get("model", "synthetic"),
            "content": content,
            "stop_reason": says.stop_reason or ("tool_use" if calls_tools else "end_turn"),
            "stop_sequence": None,
            "usage": counts | says.usage,
        }


def last_text(body):
    content = body["messages"][-1]["content"]
    return content if isinstance(content, str) else " ".join(str(b.get("text", b.get("content"))) for b in content)


def stream_events(message, piece=7):
    opening = {**message, "content": [], "stop_reason": None, "usage": {**message["usage"], "output_tokens": 1}}
    yield {"type": "message_start", "message": opening}
    for index, block in enumerate(message["content"]):
        start, deltas = block, []
        if block["type"] in ("text", "thinking"):
            name = block["type"]
            start = {**block, name: ""}
            deltas = [{"type": f"{name}_delta", name: part} for part in cut(block[name], piece)]
            if "signature" in block:
                start["signature"] = ""
                deltas.append({"type": "signature_delta", "signature": block["signature"]})
        elif "input" in block:
            start = {**block, "input": {}}
            parts = cut(json.dumps(block["input"]), piece)
            deltas = [{"type": "input_json_delta", "partial_json": part} for part in parts]
        yield {"type": "content_block_start", "index": index, "content_block": start}
        yield from ({"type": "content_block_delta", "index": index, "delta": delta} for delta in deltas)
        yield {"type": "content_block_stop", "index": index}
    ending = {"stop_reason": message["stop_reason"], "stop_sequence": None}
    yield {"type": "message_delta", "delta": ending, "usage": {"output_tokens": message["usage"]["output_tokens"]}}
    yield {"type": "message_stop"}


def sse(event):
    return f"event: {event['type']}\ndata: {json.dumps(event, ensure_ascii=False)}\n\n".encode()


def cut(whole, size):
    return [whole[start : start + size] for start in range(0, len(whole), size)]


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def log_message(self, *_):
        pass

    def setup(self):
        super().setup()
        self.server.owner.connections += 1

    def do_POST(self):
        owner = self.server.owner
        content = self.rfile.read(int(self.headers.get("content-length", 0)))
        body = json.loads(content) if "json" in self.headers.get("content-type", "") and content else content
        headers = {name.lower(): value for name, value in self.headers.items()}
        owner.requests.append(Received(self.command, self.path, headers, body))
        self.reply(owner, body)

    do_GET = do_POST

    def reply(self, owner, body):
        if "count_tokens" in self.path:
            return self._send(Raw(200, {"input_tokens": len(json.dumps(body)) // 4}))
        if not isinstance(body, dict) or "messages" not in body:
            return self._send(owner._queue.popleft() if owner._queue else Raw(200, {"data": [], "has_more": False}))
        answer, message = owner.answer(body)
        if message is None:
            self._send(answer)
        else:
            self._deliver(answer, message, body.get("stream") and map(sse, stream_events(message, answer.piece)))

    def _deliver(self, answer, message, frames):
        if frames:
            self._stream(answer, frames)
        elif answer.cut_after is not None:
            self._hang_up()
        elif answer.gzipped:
            self._send(Raw(200, gzip.compress(json.dumps(message).encode()), {"content-encoding": "gzip"}))
        else:
            self._send(Raw(200, message))

    def usual_headers(self):
        return {"request-id": "req_synthetic", "Anthropic-Organization-Id": ORGANIZATION}

    def _begin(self, status, headers):
        self.send_response(status)
        for name, value in (self.usual_headers() | {"Set-Cookie": f"visit={COOKIE}; Path=/"} | headers).items():
            self.send_header(name, value)
        self.end_headers()

    def _send(self, raw):
        content = raw.body if isinstance(raw.body, bytes) else json.dumps(raw.body).encode()
        self._begin(raw.status, {"content-type": "application/json", "content-length": len(content), **raw.headers})
        self.wfile.write(content)

    def _stream(self, says, frames):
        self._begin(200, {"content-type": "text/event-stream; charset=utf-8", "transfer-encoding": "chunked"})
        for number, data in enumerate(frames):
            if number == says.cut_after:
                return self._hang_up()
            says.at.get(number, lambda: None)()
            self.wfile.write(b"%x\r\n%b\r\n" % (len(data), data))
        self.wfile.write(b"0\r\n\r\n")

    def _hang_up(self):
        self.close_connection = True
        self.connection.shutdown(socket.SHUT_RDWR)
