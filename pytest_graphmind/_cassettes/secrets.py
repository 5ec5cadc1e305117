"""Finding credentials and account ids in headers, URLs, request fields and what tools take and give, by their names."""

from __future__ import annotations

import contextlib
import json
import os
import re
from collections.abc import Iterable, Iterator, Mapping
from functools import lru_cache

from .._base.json_values import Json, as_object
from .._base.jsonable import HIDDEN, Sealed
from .._base.secret_names import Secrecy, secrecy
from .._wire.dialects import VOCABULARIES
from .known_secrets import compared_mask
from .known_secrets import is_distinctive as is_distinctive
from .shapes import REDACTED as REDACTED

_USER_DATA = {name for words in VOCABULARIES for name in words.user_data}
_LOGINS = ("auth", "authentication", "headers")
_HARMLESS_HEADER = re.compile(r"(?i)ratelimit|token-count|idempotency|authenticate|code$")
_URL_SECRET = re.compile(r"(?<=[?&])(?P<name>[\w-]+)=(?P<value>[^&#]+)|(?<=://)(?P<login>[^/@]+)@")
_ADDRESS_NAME = re.compile(r"(?i)dsn|conn")
_IN_ADDRESS = re.compile(r"(?<![\w-])([\w-]+)=([^\s&;#]+)|://[^\s/:@]*:([^\s/@]+)@")
_IN_REPR = re.compile(r"'([\w-]+)': '([^'\\]+)'")
# These are also words of commerce: an authorization can be "approved", and a cookie "chocolate chip".
_VAGUE_NAME = re.compile(r"(?i)(authorization|cookie|credential)s?$")
_WORDS = re.compile(r"(?!Bearer |Basic )[A-Za-z][a-z]{0,15}([ _][A-Za-z][a-z]{0,15})*[.!]?")
# What an API says of a field, such as "The password is too short."
_SENTENCE = re.compile(r"[A-Z][a-z]*( [\w,']+){2,}\.")
# A word of any script, or a small number.
_IN_A_PHRASE = re.compile(r"[A-Z]?[a-z]{0,19}|[A-Z]{1,19}|\d{1,4}|.*[^\0-\x7f].*")
# These name a thing more than they open one, so a change must show.
_NAMES_A_THING = re.compile(r"(?i)licen[cs]e|key[-_]?id$")
# Only in a URL does this open something. Elsewhere it is of a function, a letter or a transaction.
_SIGNED = re.compile(r"(?i)sig(nature)?$")
_TOKEN = re.compile(r"(Bearer )?(?!0x)((?=\S*\d)[\w.~+/=:|%-]{12,}|[\w.~+/=:|%-]{20,})")
_WORD = re.compile(r"[A-Za-z]{0,19}\d{0,6}")
_UUID = re.compile(r"(?i)[\da-f]{8}(-[\da-f]{4}){3}-[\da-f]{12}")
# The sign is looked for first, and the name only then, which keeps a long text quick.
_ASSIGNED = re.compile(r"""[=:,](?<![^"'],) ?["']?([\w~+%-][\w.~+/%-]{10,510}[\w+/]=*)(?![\w(\[])""", re.ASCII)
_ASSIGNED_TO = re.compile(r"""(?<![\w-])(?:(?<=([?&]))|)([\w-]+)["']? ?\Z""")
_SETTING = re.compile(r"[A-Z\d_]+_TOKEN|Pwd")
_IN_QUERY = re.compile(r"(?i)key|appid|token")


def is_made_of_words(value: str) -> bool:
    """Of words and short numbers, like a path, a coupon or `tok_visa`, and not of random signs."""
    return all(map(_WORD.fullmatch, re.split(r"[\W_]+", value)))


def _is_a_phrase(value: str) -> bool:
    """Such as "must be longer" or `already_expired`. It may be a passphrase, or what an API says of one."""
    has_gaps = " " in value or not value.isascii() or re.fullmatch(r"[a-z]+(_[a-z]+)+", value)
    is_a_header = value.startswith(("Bearer ", "Basic ")) or "=" in value
    return bool(has_gaps) and not is_a_header and all(map(_IN_A_PHRASE.fullmatch, re.split(r"[\W_]+", value)))


def _is_a_key(name: str, value: str, in_query: bool = False) -> bool:
    """Where there is no field to go by, the name and the value must both look the part."""
    if secrecy(name) >= Secrecy.CREDENTIAL:
        is_named = not _NAMES_A_THING.search(name)
    else:
        is_token = _SETTING.fullmatch(name) and (name == "Pwd" or secrecy(name) is Secrecy.LIKELY)
        is_named = bool(is_token or (in_query and _IN_QUERY.fullmatch(name))) and not _UUID.fullmatch(value)
    return is_named and bool(_TOKEN.fullmatch(value)) and not value.startswith("/") and not is_made_of_words(value)


def in_environment(variables: Mapping[str, str]) -> list[str]:
    return [value for name, value in variables.items() if secrecy(name) and _is_a_key(name, value)]


def in_free_text(value: Json) -> Iterator[str]:
    """Such as the URL in an HTTP error, a `.env` file, a log or a pair of a name and a value."""
    match value:
        case [str(label), str(text)] if _is_a_key(label, text):
            yield text
    if isinstance(value, dict | list):
        for item in value.values() if isinstance(value, dict) else value:
            yield from in_free_text(item)
    elif isinstance(value, str):
        for match in _ASSIGNED.finditer(value):
            name = _ASSIGNED_TO.search(value, max(0, match.start() - 64), match.start())
            if name and _is_a_key(name[2], match[1], in_query=bool(name[1])):
                yield match[1]


def is_secret(name: str, value: object, in_url: bool = False) -> bool:
    """Whether a parameter or a field of somebody else's API holds a credential."""
    if not isinstance(value, str):
        return False
    if (level := secrecy(name)) is Secrecy.IN_URL:
        return in_url and len(value) >= 12 and is_distinctive(value)
    # A token can be "ETH", and a signature "Yours, Ann".
    return bool(re.fullmatch(r"(Bearer )?\S{6,}", value)) if level is Secrecy.LIKELY else level > Secrecy.LIKELY


@lru_cache(256)
def _is_secret_header(name: str) -> bool:
    return bool(secrecy(name)) and not _HARMLESS_HEADER.search(name)


def in_headers(headers: Iterable[tuple[str, str]]) -> Iterator[str]:
    for name, value in headers:
        if not _is_secret_header(name):
            continue
        if "cookie" in name.lower():
            cookies = value.split(";")
            yield from (cookie.partition("=")[2] for cookie in cookies[: 1 if "set-" in name.lower() else None])
        else:
            yield last if is_distinctive(last := value.rpartition(" ")[2]) else value


def in_request(url: str, headers: Iterable[tuple[str, str]]) -> list[str]:
    found = [*in_headers(headers)]
    if "?" in url or "@" in url:
        redact_url(url, found)
    return found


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


def redact_field(name: str, value: Json, found: list[str], in_login: bool = False) -> Json:
    """Blanks the credentials in a field of the API's own, and adds what they held to `found`."""
    if name in _USER_DATA:
        return value
    if isinstance(value, dict):
        return {key: redact_field(key, item, found, name in _LOGINS) for key, item in value.items()}
    if isinstance(value, list):
        return [redact_field(name, item, found) for item in value]
    if not isinstance(value, str):
        return value
    least = Secrecy.IN_HEADER if in_login else Secrecy.LIKELY if name.endswith("_token") else Secrecy.CREDENTIAL
    if (secrecy(name) >= least and not name.endswith("_id")) or (in_login and name in ("value", "connection_string")):
        found.append(value)
        return REDACTED
    return redact_url(value, found) if name.endswith("url") else value


def is_short_text(value: object) -> bool:
    """A class hides a long field to spare the reader, and a short one to keep it secret."""
    return isinstance(value, str) and 0 < len(value) <= 256 and "\n" not in value and REDACTED not in value


@lru_cache(256)
def _names_a_login(name: str) -> bool:
    return name == "auth" or secrecy(name.removesuffix("s")) >= Secrecy.CREDENTIAL


class Credentials:
    """Finds those in what a tool takes or gives."""

    def __init__(self, are_arguments: bool) -> None:
        self._are_arguments = are_arguments
        # Each, with whether it may be mere data.
        self.found: dict[str, bool] = {}

    def masked(self, value: Json, name: str = "", in_login: bool = False) -> Json:
        if isinstance(value, dict):
            in_login = _names_a_login(name)
            # Headers and variables often come as a name and a value.
            label = value["name"] if isinstance(value.get("name"), str) else "value"
            return {key: self.masked(item, label if key == "value" else key, in_login) for key, item in value.items()}
        if isinstance(value, list):
            return [self.masked(item, name, in_login) for item in value]
        if isinstance(value, Sealed):
            self.masked(value.contents)
            for item in as_object(value.contents).values() if value == HIDDEN else ():
                if isinstance(item, str) and is_short_text(item) and len(item) > 7:
                    self.found.setdefault(item, True)
            return REDACTED if secrecy(name) >= Secrecy.CREDENTIAL else value
        if not isinstance(value, str):
            return REDACTED if self._are_arguments and type(value) is int and secrecy(name) is Secrecy.KEY else value
        return self._mask(name, value, in_login or name == "auth") or self._inside(name, value)

    def _mask(self, name: str, value: str, is_suspect: bool) -> str | None:
        if (level := secrecy(name)) < Secrecy.LIKELY and not is_suspect:
            return None
        if level >= Secrecy.CREDENTIAL and not _NAMES_A_THING.search(name):
            if not (_SENTENCE.fullmatch(value) or (_VAGUE_NAME.search(name) and _WORDS.fullmatch(value))):
                if not self._are_arguments and _is_a_phrase(value) and value not in os.environ.values():
                    self.found.setdefault(value, True)
                    return compared_mask(value)
                self.found[value] = False
            return REDACTED if value in self.found or (self._are_arguments and level is Secrecy.KEY) else None
        if value and value in os.environ.values():
            self.found[value] = False
            return REDACTED
        if not _TOKEN.fullmatch(value) or (_SIGNED.search(name) and not is_suspect):
            return None
        self.found.setdefault(value, True)
        return compared_mask(value)

    def _inside(self, name: str, text: str) -> str:
        """A text may be JSON, a URL or a connection string."""
        if "{'" in text[:4]:  # Python's repr.
            self.masked([{key: value} for key, value in _IN_REPR.findall(text)])
        if text[:1] in '{["' and '":' in text:
            with contextlib.suppress(ValueError, RecursionError):
                masked = self.masked(value := json.loads(text))
                return text if masked == value else json.dumps(masked, ensure_ascii=False)
        is_address = ("://" in text and not any(map(str.isspace, text))) or ("=" in text and _ADDRESS_NAME.search(name))
        return _IN_ADDRESS.sub(self._in_address, text) if is_address else text

    def _in_address(self, match: re.Match[str]) -> str:
        name, value = match[1] or "password", match[2] or match[3]
        mask = self._mask("password" if name.lower() == "pwd" else name, value, bool(_SIGNED.search(name)))
        return (mask or value).join(match[0].rsplit(value, 1))
