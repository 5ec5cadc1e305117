"""Reads the public recordings in ../shared/corpus with no help from the package."""

import gzip
import json
import re
from dataclasses import dataclass
from urllib.parse import unquote, urlsplit

import yaml

from .conftest import SHARED

FILES = sorted(path for path in SHARED.glob("corpus/*/*") if path.name.endswith((".yaml", ".yaml.gz")))


class _Loader(yaml.CSafeLoader):
    pass


_Loader.add_multi_constructor("tag:yaml.org,2002:python/", lambda loader, _, node: loader.construct_sequence(node)[0])


@dataclass
class RecordedCall:
    path: str
    headers: dict
    body: dict
    status: int
    content: bytes

    @property
    def bedrock_model(self):
        found = re.search(r"/model/(.+)/invoke", self.path)
        return found and found[1]


def content_of(side):
    if "parsed_body" in side:
        return json.dumps(side["parsed_body"]).encode()
    body = side.get("content", side.get("body"))
    body = body["string"] if isinstance(body, dict) else body
    body = body.encode() if isinstance(body, str) else body or b""
    return gzip.decompress(body) if body[:2] == b"\x1f\x8b" else body


def interactions(path):
    data = path.read_bytes()
    return yaml.load(gzip.decompress(data) if path.suffix == ".gz" else data, _Loader).get("interactions", [])


def messages_calls(path):
    """Every call to the Messages API in a file, token counts included."""
    calls = []
    for item in interactions(path):
        request, response = item["request"], item["response"]
        url_path = unquote(urlsplit(request["uri"]).path)
        if re.search(r"/v1/messages|/invoke", url_path):
            headers = {name.lower(): values[0] for name, values in request["headers"].items()}
            status = response.get("status_code") or response["status"]["code"]
            calls.append(RecordedCall(url_path, headers, json.loads(content_of(request)), status, content_of(response)))
    return calls
