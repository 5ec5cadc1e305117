"""The SDK's cloud clients with dummy credentials, and a loopback server that also speaks Bedrock's binary streams."""

import base64
import json
import struct
import zlib
from types import SimpleNamespace

import anthropic
import pytest

from .. import server as messages_server
from ..conftest import connect

AWS_KEY, AWS_SECRET, AWS_TOKEN = "AKIADUMMY0123456789", "dummy/aws+secret0123456789", "dummy-session-0123456789"
TOKEN, PROJECT, WORKSPACE, ACCOUNT = "dummy-token-0123456789", "shop-project-4471", "wrkspc_dummy0123", "123456789012"
SECRETS = (AWS_KEY, AWS_SECRET, AWS_TOKEN, TOKEN, PROJECT, WORKSPACE, ACCOUNT)


class LookedForCredentials(Exception):
    pass


def refuse(*_, **__):
    raise LookedForCredentials


class UntouchableGoogleCredentials:
    project_id = quota_project_id = None
    token = expired = valid = property(refuse)
    refresh = refuse


def _aws(key=AWS_KEY):
    return {
        "aws_access_key": key,
        "aws_secret_key": AWS_SECRET,
        "aws_session_token": AWS_TOKEN,
        "aws_region": "eu-west-1",
    }


def _google():
    return SimpleNamespace(token=TOKEN, expired=False, valid=True)


def _untouchable_aws(**more):
    return lambda: _aws("AKIAOTHER") | more


# For each: the class, the arguments for recording, and arguments whose use raises LookedForCredentials.
CLOUDS = {
    "bedrock": ("AnthropicBedrock", _aws, _untouchable_aws()),
    "mantle": ("AnthropicBedrockMantle", _aws, _untouchable_aws()),
    "aws": ("AnthropicAWS", lambda: _aws() | {"workspace_id": WORKSPACE}, _untouchable_aws(workspace_id="other")),
    "vertex": (
        "AnthropicVertex",
        lambda: {"region": "us-east5", "project_id": PROJECT, "credentials": _google()},
        lambda: {"region": "global", "project_id": "other", "credentials": UntouchableGoogleCredentials()},
    ),
    "google-cloud": (
        "AnthropicGoogleCloud",
        lambda: {"project": PROJECT, "workspace_id": WORKSPACE, "credentials": _google()},
        lambda: {"workspace_id": "other", "credentials": UntouchableGoogleCredentials()},
    ),
    "foundry-key": ("AnthropicFoundry", lambda: {"api_key": TOKEN}, lambda: {"azure_ad_token_provider": refuse}),
    "foundry-entra": (
        "AnthropicFoundry",
        lambda: {"azure_ad_token_provider": lambda: TOKEN},
        lambda: {"azure_ad_token_provider": refuse},
    ),
}


def cloud_client(name, server, is_async=False, working=True, **more):
    class_name, usable, untouchable = CLOUDS[name]
    cls = getattr(anthropic, "Async" * is_async + class_name, None)
    if cls is None:
        pytest.skip(f"this SDK has no {class_name}")
    return connect(server, is_async, cls, **(usable() if working else untouchable()) | more)


def aws_frame(payload, **headers):
    packed = b"".join(
        struct.pack(f">B{len(name) + 1}sBH", len(name) + 1, f":{name.replace('_', '-')}".encode(), 7, len(value))
        + value.encode()
        for name, value in headers.items()
    )
    body = json.dumps(payload).encode()
    start = struct.pack(">II", 16 + len(packed) + len(body), len(packed))
    start += struct.pack(">I", zlib.crc32(start)) + packed + body
    return start + struct.pack(">I", zlib.crc32(start))


class _Handler(messages_server.Handler):
    def do_POST(self):
        if not self.path.endswith("/invoke-with-response-stream"):
            return super().do_POST()
        owner = self.server.owner
        body = json.loads(self.rfile.read(int(self.headers["content-length"])))
        headers = {name.lower(): value for name, value in self.headers.items()}
        owner.requests.append(messages_server.Received(self.command, self.path, headers, body))
        says, message = owner.answer(body)
        self._begin(200, {"content-type": "application/vnd.amazon.eventstream", "transfer-encoding": "chunked"})
        for number, event in enumerate(messages_server.stream_events(message, says.piece)):
            says.at.get(number, lambda: None)()
            if number == says.cut_after:
                frame = aws_frame(
                    {"message": "Slow down"}, exception_type="throttlingException", message_type="exception"
                )
            else:
                payload = {"bytes": base64.b64encode(json.dumps(event).encode()).decode(), "p": "abcdefgh"}
                frame = aws_frame(payload, event_type="chunk", content_type="application/json", message_type="event")
            for piece in (frame[:5], frame[5:]):
                self.wfile.write(b"%x\r\n%b\r\n" % (len(piece), piece))
            if number == says.cut_after:
                break
        self.wfile.write(b"0\r\n\r\n")


def speak_bedrock(server):
    """In a binary stream, `cut_after` sends an exception frame instead of hanging up."""
    server._http.RequestHandlerClass = _Handler
    return server
