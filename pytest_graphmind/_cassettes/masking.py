"""Takes secrets, `scrub` patterns and noise out of plain HTTP, the same way before matching and before writing.

What it finds, it teaches the scrubber, so that it stays out of the model's calls and the events too. A value that may
be mere data is never replaced by a mask that matches anything.
"""

from __future__ import annotations

import hashlib
import json
import re
from collections.abc import Iterable, Iterator
from dataclasses import replace
from urllib.parse import unquote_plus

from .._base.json_values import Json, JsonObject, as_object
from .._base.secret_names import Secrecy, secrecy
from .._wire.request import Request
from .._wire.response import Response
from . import secrets
from .known_secrets import MASK, hash_of
from .plain import as_bytes, as_json, as_text, request_with
from .recording import Exchange
from .scrub import Scrubber
from .secrets import REDACTED

# A value that may be a credential or may be data. Its hash shows when it changes.
MARKED = re.compile(rf"{REDACTED}\.[0-9a-f]{{6}}(?![\w])")
_ANY_SECRET = re.compile(rf"{REDACTED}(?!\.[a-p]{{11}})")
_DIGEST = re.compile(r"sha256:[0-9a-f]{12}")
_MAY_BE_DATA = re.compile(r"(?i)key|code|appid|auth|(.*[-_])?token")
_NOISY_HEADER = re.compile(
    r"connection|keep-alive|te|expect|accept-encoding|(content|transfer)-encoding|content-(length|md5)|proxy-.*"
    r"|(x-(amz-|ms-|goog-)?)?date|(.*-)?(timestamp|nonce|signature(-input|-\d+)?|(content-)?digest|user-?agent)"
    r"|.*(request|correlation|trace|span|invocation)-?id|.*idempoten.*|traceparent|tracestate|(.*-)?baggage|b3"
    r"|(sentry|langsmith)-trace|newrelic|x-(b3|datadog|newrelic|stainless|stripe-client)-.*|x-cloud-trace-context"
    r"|amz-sdk-.*|x-amz-(content-sha256|trailer|decoded-content-length|sdk-checksum-algorithm|checksum-(crc|sha).*)"
    r"|x-goog-api-client"
)
_READABLE_HEADER = re.compile(
    r"accept(-language)?|content-(type|range|language)|range|if-.*|prefer|soapaction|x-amz-target|.*-version"
    r"|x-http-method-override"
)
_CREDENTIAL_HEADER = re.compile(r"(?i).*(key|token|secret|auth(?!or(?!i))|cookie|password|jwt|session|csrf|xsrf).*")
_DATA_HEADER = re.compile(
    r"(?i).*(partition|routing|shard|sort|row-?key|object|cache|page|next|cursor|continuation|sync|idempoten|keyword"
    r"|key-?id|key-enabled|ratelimit|token-count|authenticate).*"
)
_ACCOUNT_HEADER = re.compile(r"(?i).*(organi[sz]ation|workspace|account|profile-id).*")
CHECKSUM_HEADER = re.compile(r"(?i).*(checksum|crc32|content-md5|digest|goog-hash).*")
_COOKIE = re.compile(r"(?m)^([^=;\n]*)=([^;\n]+)")
_IN_TEXT = re.compile(r'(?:^|[?&])([\w-]+)=([^&#\s"<>]+)|"([\w-]+)": ?"([^"\\]+)"|://[^/\s:@"]*(:)([^/\s@"]+)@')
_FORM_PART = re.compile(r'(; name="([^"\r\n]+)"\r\n(?:[^\r\n]+\r\n)*\r\n)([^\r\n]*)')
_ANY_WORD, _DUMMY_WORD = r'[^\s/"]*', f"{REDACTED}|dummy|test|fake|"
_KEY_WORDS = {"key", "apikey", "token", "secret", "api", "sk", "pk", "access", "auth", "bearer", "my", "a", "value"}


def _is_credential_header(name: str) -> bool:
    return bool(_CREDENTIAL_HEADER.fullmatch(name)) and not _DATA_HEADER.fullmatch(name)


def credentials_in(headers: Iterable[tuple[str, str]]) -> Iterator[str]:
    """An account's id is none: it says whom a request is about."""
    for name, value in headers:
        if _is_credential_header(name):
            yield from secrets.in_headers([(name if "cookie" in name.lower() else "authorization", value)])


def _is_placeholder(value: str) -> bool:
    """Such as "dummy" or "test-key", but not "latest" or "reports/test.csv"."""
    words = set(re.findall(r"[a-z]+", value.lower())) - _KEY_WORDS
    return not value or bool(words & {"dummy", "placeholder"}) or bool(words and words <= {"test", "fake", "unused"})


def _reads_as_data(value: str) -> bool:
    return secrets.is_made_of_words(value) and not re.search("(?i)key|token|secret|passw", value)


class Masker:
    def __init__(self, scrubber: Scrubber) -> None:
        self._scrubber = scrubber

    def request(self, request: Request) -> Request:
        fields = request.body
        # They come first, since they give away secrets that the rest may repeat.
        if "headers" in request.fields:
            fields["headers"] = self._request_headers(as_object(request.get("headers")))
        for name, part in request.fields.items():
            if name == "text":
                fields[name] = self._scrubber.text(_FORM_PART.sub(self._form_part, self._learned(str(part.value))))
            elif name != "headers":
                fields[name] = self._masked(part.value, in_url=name == "query")
        return request_with(request.method, self._scrubber.text(request.url), fields)

    def _request_headers(self, headers: JsonObject) -> JsonObject:
        given = {name: str(value) for name, value in headers.items()}
        self._scrubber.learn(credentials_in(given.items()))
        return {
            name: self._request_header(name, value)
            for name, value in given.items()
            if not (_is_credential_header(name) or _NOISY_HEADER.fullmatch(name) or (name, value) == ("accept", "*/*"))
        }

    def _request_header(self, name: str, value: str) -> str:
        if _DIGEST.fullmatch(value) or name == "content-type":
            return value
        text = self._scrubber.text(self._learned(value))
        if _READABLE_HEADER.fullmatch(name) or MASK.fullmatch(text):
            return text
        digest = hashlib.sha256(text.encode(errors="surrogatepass")).hexdigest()
        return REDACTED if _ANY_SECRET.search(text) else f"sha256:{digest[:12]}"

    def _masked(self, value: Json, name: str = "", in_url: bool = False) -> Json:
        if isinstance(value, dict):
            items = {key: self._masked(item, key, in_url) for key, item in value.items()}
            return self._scrubber.mapping(items, lambda item: item)
        if isinstance(value, list):
            return [self._masked(item, name, in_url) for item in value]
        mask = self._mask(name, value, in_url) if isinstance(value, str) else None
        return mask or self._scrubber.value(value, user_data=True)

    def _mask(self, name: str, value: str, in_url: bool = False) -> str | None:
        """What stands for a value that its name gives away."""
        if MARKED.fullmatch(value):
            return value
        may_be_data = secrecy(name) < Secrecy.CREDENTIAL and bool(_MAY_BE_DATA.fullmatch(name))
        if may_be_data and (in_url or secrecy(name) is Secrecy.LIKELY) and _is_placeholder(value):
            return REDACTED if secrets.is_secret(name, value, in_url) else None
        if not secrets.is_secret(name, value, in_url):
            self._learned(value)
            return None
        if not (may_be_data and _reads_as_data(value)):
            self._scrubber.learn([value])
        elif secrecy(name) is Secrecy.IN_URL:
            return None
        return f"{REDACTED}.{hash_of(value)[:6]}" if may_be_data and not _ANY_SECRET.search(value) else REDACTED

    def _form_part(self, match: re.Match[str]) -> str:
        return match[1] + (self._mask(match[2], match[3]) or match[3])

    def _learned(self, text: str) -> str:
        """Finds what is in signed URLs, in a token endpoint's form, and in JSON inside other text."""
        for match in _IN_TEXT.finditer(text):
            name, value = filter(None, match.groups())
            is_data = _MAY_BE_DATA.fullmatch(name) and _reads_as_data(unquote_plus(value))
            if name == ":" or (secrets.is_secret(name, value, in_url=match[1] is not None) and not is_data):
                self._scrubber.learn([value, unquote_plus(value)])
        return text

    def learn_from(self, response: Response) -> None:
        for name, values in response.headers.items():
            for value in values.split("\n"):
                self._learned(value)
                self._scrubber.learn(credentials_in([(name, value)]))
        if (body := as_json(response.content)) is None:
            self._learned(as_text(response.content))
        self._masked(body)

    def response(self, response: Response) -> Response:
        """A secret is replaced by value, not by name, because the tool's result must change in just the same way."""
        body = as_bytes(self._scrubber.text(as_text(response.content)))
        if (value := as_json(response.content)) is not None:
            scrubbed = self._scrubber.value(value, user_data=True)
            if scrubbed == value:
                body = response.content
            elif scrubbed != as_json(body):
                body = json.dumps(scrubbed, ensure_ascii=False).encode(errors="backslashreplace")
        is_same = body == response.content
        headers = {
            name: self._response_header(name, value)
            for name, value in response.headers.items()
            if is_same or not CHECKSUM_HEADER.fullmatch(name)
        }
        packed = response.compressed if is_same else None
        reason = self._scrubber.text(response.reason)
        return replace(response, headers=headers, raw=body, compressed=packed, reason=reason)

    def _response_header(self, name: str, value: str) -> str:
        if name.lower() in ("content-type", "content-length", "date") or CHECKSUM_HEADER.fullmatch(name):
            return value
        if name.lower() == "set-cookie":
            return self._scrubber.text(_COOKIE.sub(_cookie, value))
        is_private = _is_credential_header(name) or _ACCOUNT_HEADER.fullmatch(name)
        if is_private and (secrets.is_distinctive(value) or secrecy(name) >= Secrecy.LIKELY):
            return REDACTED
        return "\n".join(map(self._scrubber.text, value.split("\n")))


def _cookie(match: re.Match[str]) -> str:
    is_secret = secrets.is_distinctive(match[2]) or secrecy(match[1]) or re.search("(?i)sess|sid|[cx]srf", match[1])
    return f"{match[1]}={REDACTED}" if is_secret else match[0]


def scrubbed_response(exchange: Exchange, scrubber: Scrubber) -> Response:
    """A body in which nothing is replaced keeps its very bytes."""
    response = exchange.response
    if exchange.request.is_plain:
        return Masker(scrubber).response(response)
    if response.raw is None or response.json is None:
        return scrubber.response(exchange)
    parsed = scrubber.response(replace(exchange, response=replace(response, raw=None)))
    return replace(parsed, raw=response.raw) if parsed.json == response.json else parsed


def is_excused(recorded: object, now: object) -> bool:
    """Whether two unequal values differ only by a secret, which a replay may do without. None is an absent one."""
    if isinstance(recorded, str) and MARKED.fullmatch(recorded):
        return now is None or now == REDACTED or (isinstance(now, str) and _is_placeholder(now))
    if recorded is None or now is None:
        return REDACTED in (recorded, now)
    if not (isinstance(recorded, str) and isinstance(now, str) and REDACTED in recorded):
        return False
    # Where the recording had a secret, a replay may have any one word, such as a dummy key.
    pieces = re.split(rf"({MARKED.pattern}|{_ANY_SECRET.pattern})", recorded)
    pattern = "".join(
        re.escape(piece) if at % 2 == 0 else _ANY_WORD if piece == REDACTED else f"({re.escape(piece)}|{_DUMMY_WORD})"
        for at, piece in enumerate(pieces)
    )
    return recorded == REDACTED or re.fullmatch(pattern, now) is not None
