"""Takes secrets, `scrub` patterns and noise out of requests and responses, before matching and before writing."""

from __future__ import annotations

import hashlib
import json
import re
from collections.abc import Callable
from urllib.parse import quote, unquote_plus, urlencode

from ..._base.json_values import Json
from ..._cassettes import secrets
from ..._cassettes.files import MAX_BYTES, check_nesting
from ..._cassettes.scrub import Scrubber
from ..._cassettes.secrets import REDACTED
from ..._cassettes.vcr_layouts import unpack
from .messages import Headers, Received, Sent, as_bytes, as_json, as_text, header, parameters

_KEPT_HEADER = re.compile(
    r"content-(type|language|range|disposition)|location|link|allow|etag|last-modified|cache-control|retry-after"
    r"|(x-)?rate-?limit.*|x-(total|next|per)?-?(count|pages?|total)"
)
# These may just as well name an object, a coupon or a coin. A few digits of a hash show when the value changes.
_MAY_BE_DATA = re.compile(r"(?i)key|code|token")
MARKED = re.compile(rf"{REDACTED}\.[0-9a-f]{{6}}")
DUMMY = re.compile(r"(?i)dummy|test|fake|placeholder")
_IN_TEXT = re.compile(r'(?:^|[?&])([\w-]+)=([^&#\s"<>]+)|"([\w-]+)": ?"([^"\\]+)"|://[^/\s:@"]*(:)([^/\s@"]+)@')
_BOUNDARY = re.compile(r'boundary="?([^";]+)')
_FORM_PART = re.compile(r'(; name="([^"\r\n]+)"\r\n(?:[^\r\n]+\r\n)*\r\n)([^\r\n]*)')


def _decoded(body: bytes, headers: Headers) -> bytes:
    encoding = header(headers, "content-encoding")
    return unpack(body, {"content-encoding": encoding}, MAX_BYTES) if encoding else body


class Cleaner:
    """What it finds, it teaches the scrubber, so that it stays out of the model's cassette and the events too."""

    def __init__(self, scrubber: Scrubber) -> None:
        self._scrubber = scrubber

    def request(self, sent: Sent) -> Sent:
        self._scrubber.learn([*secrets.in_headers(sent.headers), unquote_plus(sent.parts.password or "")])
        kind, body = header(sent.headers, "content-type"), _decoded(sent.body, sent.headers)
        query = self._query(sent.parts.query, in_url=True)
        if (value := as_json(body)) is not None:
            body = self._json(body, value, self._redacted)
        elif Sent("", "", sent.headers, body).is_form:
            body = as_bytes(self._query(as_text(body)))
        elif boundary := _BOUNDARY.search(kind):
            text = _FORM_PART.sub(self._form_part, as_text(body).replace(f"--{boundary[1]}", "--boundary"))
            kind, body = kind.replace(boundary[1], "boundary"), as_bytes(self._scrubber.text(text))
        else:
            body = as_bytes(self._text(as_text(body)))
        url = quote(self._scrubber.text(sent.address), safe="/:@%[]<>!$&'()*+,;=") + (f"?{query}" if query else "")
        return Sent(sent.method.upper(), url, [("content-type", kind)] if kind else [], body)

    def response(self, received: Received) -> Received:
        """A secret is replaced by value, not by name, because the tool's result must change in just the same way."""
        self._scrubber.learn(secrets.in_headers(received.headers))
        body = _decoded(received.body, received.headers)
        if (value := as_json(body)) is not None:
            body = self._json(body, value, self._learned)
        else:
            body = as_bytes(self._text(as_text(body)))
        headers = [
            (name.lower(), value if name.lower() == "content-type" else self._text(value))
            for name, value in received.headers
            # The answer to a HEAD request has a length but no body.
            if _KEPT_HEADER.fullmatch(name.lower()) or (name.lower() == "content-length" and not received.body)
        ]
        return Received(received.status, self._scrubber.text(received.reason), headers, body)

    def _json(self, body: bytes, value: Json, prepare: Callable[[Json], Json]) -> bytes:
        check_nesting(value)
        cleaned = self._scrubber.value(prepare(value), user_data=True)
        return body if cleaned == value else json.dumps(cleaned, ensure_ascii=False).encode(errors="backslashreplace")

    def _learned(self, value: Json) -> Json:
        self._redacted(value)
        return value

    def _redacted(self, value: Json, name: str = "") -> Json:
        if isinstance(value, dict):
            return {key: self._redacted(item, key) for key, item in value.items()}
        if isinstance(value, list):
            return [self._redacted(item, name) for item in value]
        return self._parameter(name, value) if isinstance(value, str) else value

    def _parameter(self, name: str, value: str, in_url: bool = False) -> str:
        if MARKED.fullmatch(value):
            return value
        if not secrets.is_secret(name, value, in_url):
            self._learn_from_text(value)
            return value
        self._scrubber.learn([value])
        if _MAY_BE_DATA.fullmatch(name) and secrets.is_distinctive(value) and not DUMMY.search(value):
            return f"{REDACTED}.{hashlib.sha256(as_bytes(value)).hexdigest()[:6]}"
        return REDACTED

    def _query(self, query: str, in_url: bool = False) -> str:
        redacted = [(name, self._parameter(name, value, in_url)) for name, value in parameters(query)]
        scrubbed = [(self._scrubber.text(name), self._scrubber.text(value)) for name, value in redacted]
        return urlencode(scrubbed, safe="<>", errors="surrogateescape")

    def _form_part(self, match: re.Match[str]) -> str:
        return f"{match[1]}{self._parameter(match[2], match[3])}"

    def _text(self, text: str) -> str:
        self._learn_from_text(text)
        return self._scrubber.text(text)

    def _learn_from_text(self, text: str) -> None:
        """Finds what is in signed URLs, in a token endpoint's form, and in JSON inside other text."""
        for match in _IN_TEXT.finditer(text):
            name, value = filter(None, match.groups())
            if name == ":" or secrets.is_secret(name, value, in_url=match[1] is not None):
                self._scrubber.learn([value, unquote_plus(value)])
