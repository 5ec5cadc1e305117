"""Finding credentials and account ids in headers, URLs and request fields."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator
from functools import lru_cache

from .._base.json_values import Json
from .._wire.dialects import DEFAULT
from .._wire.reader import SECRET_PARAMETER

REDACTED = "<redacted>"
# How the secrets begin that `without_known_shapes` finds.
SHAPE_OPENINGS = ("sk-ant-", "arn:aws")

_SECRET_HEADER = re.compile(r"key|token|secret|auth|cookie|password|organi[sz]ation|workspace|account|profile-id")
_HARMLESS_HEADER = re.compile(r"ratelimit|token-count|idempotency|authenticate")
_SECRET_FIELD = re.compile(r"(?i)(.*[-_])?(authorization|(api|private)[-_]?key|secret|password|cookie|[a-z]+_token)")
_CREDENTIAL = re.compile(
    r"(?i)(.*[-_])?(authorization|(api|private|secret)[-_]?key|secret|password|cookie|(access|auth|api|refresh)[-_]?token)"
)
# Below these, names are the user's own and say nothing about secrecy.
_USER_DATA = DEFAULT.VOCABULARY.user_data | {"page_token"}
_URL_SECRET = re.compile(r"(?<=[?&])(?P<name>[\w-]+)=(?P<value>[^&#]+)|(?<=://)(?P<login>[^/@]+)@")
_API_KEY = re.compile(r"sk-ant-[\w-]{8,}")
_ARN_ACCOUNT = re.compile(r"(arn:aws[\w-]*:[\w-]+:[\w-]*:)\d{12}")
_AZURE_RESOURCE = re.compile(r"(?<![\w-])[\w-]+(?=\.services\.ai\.azure\.com)")


@lru_cache(512)
def is_secret_header(name: str) -> bool:
    return bool(_SECRET_HEADER.search(name.lower())) and not _HARMLESS_HEADER.search(name.lower())


def in_headers(headers: Iterable[tuple[str, str]]) -> Iterator[str]:
    for name, value in headers:
        if not is_secret_header(name):
            continue
        if "cookie" in name.lower():
            cookies = value.split(";")
            yield from (cookie.partition("=")[2] for cookie in cookies[: 1 if "set-" in name.lower() else None])
        else:
            yield value.rpartition(" ")[2]


def in_request(url: str, headers: Iterable[tuple[str, str]]) -> list[str]:
    found = [*in_headers(headers)]
    if "?" in url or "@" in url:
        redact_url(url, found)
    return found


def is_distinctive(secret: object) -> bool:
    """A dummy such as "test" is also an ordinary word, and replacing it would mangle prompts."""
    return isinstance(secret, str) and (len(secret) >= 16 or (len(secret) >= 8 and any(map(str.isdigit, secret))))


def without_known_shapes(text: str) -> str:
    if "sk-ant-" in text:
        text = _API_KEY.sub(REDACTED, text)
    if ".services.ai.azure.com" in text:
        text = _AZURE_RESOURCE.sub("resource", text)
    return _ARN_ACCOUNT.sub(r"\g<1>000000000000", text) if "arn:aws" in text else text


def redact_url(url: str, found: list[str]) -> str:
    def redact(match: re.Match[str]) -> str:
        if match["login"]:
            found.append(match["login"].rpartition(":")[2])
            return f"{REDACTED}@"
        if SECRET_PARAMETER.fullmatch(match["name"]):
            found.append(match["value"])
            return f"{match['name']}={REDACTED}"
        return match[0]

    return _URL_SECRET.sub(redact, url)


def without_credentials(arguments: Json) -> Json:
    """Blanks what an app passes to a tool as a key, a password or such a header. Plain `token` is often a cursor."""
    if isinstance(arguments, list):
        return list(map(without_credentials, arguments))
    if not isinstance(arguments, dict):
        return arguments
    return {
        name: REDACTED if isinstance(item, str) and _CREDENTIAL.fullmatch(name) else without_credentials(item)
        for name, item in arguments.items()
    }


def redact_field(name: str, value: Json, found: list[str]) -> Json:
    """Blanks fields such as `mcp_servers[].authorization_token`, and adds what they held to `found`."""
    if name in _USER_DATA:
        return value
    if isinstance(value, dict):
        return {key: redact_field(key, item, found) for key, item in value.items()}
    if isinstance(value, list):
        return [redact_field(name, item, found) for item in value]
    if isinstance(value, str) and _SECRET_FIELD.fullmatch(name):
        found.append(value.rpartition(" ")[2])
        return REDACTED
    return redact_url(value, found) if isinstance(value, str) and name.endswith("url") else value
