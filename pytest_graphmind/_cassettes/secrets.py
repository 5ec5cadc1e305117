"""Finding credentials and account ids in headers, URLs and request fields."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator

from .._base.json_values import Json
from .._base.secret_names import Secrecy, secrecy
from .._wire.dialects import DIALECTS

REDACTED = "<redacted>"
_VOCABULARIES = [dialect.VOCABULARY for dialect in DIALECTS.values()]
_KEY_PREFIXES = [prefix for vocabulary in _VOCABULARIES for prefix in vocabulary.key_prefixes]
# How the secrets begin that `without_known_shapes` finds.
SHAPE_OPENINGS = (*_KEY_PREFIXES, "arn:aws")
# A mark that is quick to look for, the pattern, and its replacement.
_SHAPES = [
    *((prefix, re.compile(rf"{re.escape(prefix)}[\w-]{{8,}}"), REDACTED) for prefix in _KEY_PREFIXES),
    *(
        (domain, re.compile(rf"(?<![\w-])[\w-]+(?={re.escape(domain)})"), "resource")
        for vocabulary in _VOCABULARIES
        for domain in vocabulary.account_domains
    ),
    ("arn:aws", re.compile(r"(arn:aws[\w-]*:[\w-]+:[\w-]*:)\d{12}"), r"\g<1>000000000000"),
]
_USER_DATA = {name for vocabulary in _VOCABULARIES for name in vocabulary.user_data}
_HARMLESS_HEADER = re.compile(r"(?i)ratelimit|token-count|idempotency|authenticate|code$")
_URL_SECRET = re.compile(r"(?<=[?&])(?P<name>[\w-]+)=(?P<value>[^&#]+)|(?<=://)(?P<login>[^/@]+)@")


def is_secret(name: str, value: object, in_url: bool = False) -> bool:
    """Whether a parameter or a field of somebody else's API holds a credential."""
    if not isinstance(value, str):
        return False
    if (level := secrecy(name)) is Secrecy.IN_URL:
        return in_url and len(value) >= 12 and is_distinctive(value)
    # A token can be "ETH", and a signature "Yours, Ann".
    return bool(re.fullmatch(r"(Bearer )?\S{6,}", value)) if level is Secrecy.LIKELY else level > Secrecy.LIKELY


def in_headers(headers: Iterable[tuple[str, str]]) -> Iterator[str]:
    for name, value in headers:
        if not secrecy(name) or _HARMLESS_HEADER.search(name):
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
    for mark, shape, replacement in _SHAPES:
        if mark in text:
            text = shape.sub(replacement, text)
    return text


def redact_url(url: str, found: list[str]) -> str:
    def redact(match: re.Match[str]) -> str:
        if match["login"]:
            found.append(match["login"].rpartition(":")[2])
            return f"{REDACTED}@"
        if secrecy(match["name"]) >= Secrecy.AT_GATEWAY:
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
        name: REDACTED if isinstance(item, str) and secrecy(name) is Secrecy.KEY else without_credentials(item)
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
    if isinstance(value, str) and secrecy(name) >= (Secrecy.LIKELY if name.endswith("_token") else Secrecy.KEY):
        found.append(value.rpartition(" ")[2])
        return REDACTED
    return redact_url(value, found) if isinstance(value, str) and name.endswith("url") else value
