"""The secrets that a run has met, and the masks that stand for them.

A secret that differs from one machine to the next is masked as `<redacted>`, which matches any other such secret.
One that may be mere data is masked as `<redacted>.` and a tag, so that a change still shows.

A replay may need a secret sooner than it would meet it, as when a prompt holds what a later header does. So in a
cassette the first kind has a tag too, after `~`. It does not count in matching, but the secret can be recognised by it.

A guess is a secret that only the environment or a tool's free text gave away. It is masked after the `scrub` patterns,
since a pattern for it also covers the dummy that another machine has in its place.
"""

from __future__ import annotations

import hashlib
import re
import threading
from typing import NamedTuple
from urllib.parse import quote, quote_plus

from . import shapes
from .shapes import REDACTED

MASK = re.compile(rf"{REDACTED}(?:([.~])([a-p]{{11}}))?")
_HINT = re.compile(rf"(?<={REDACTED})~[a-p]{{11}}")
# Tags have no digits, which `scrub` patterns are apt to replace.
_TO_LETTERS = str.maketrans("0123456789abcdef", "abcdefghijklmnop")
_FROM_LETTERS = str.maketrans("abcdefghijklmnop", "0123456789abcdef")
_SCHEME = re.compile(r"(?i)^(bearer|basic|token|bot|api-?key|key) (?=\S+$)")
_WORD_START = re.compile(r"(?<![^\W_])\S")
_NEVER_ESCAPED = re.compile(r"[\w.~+=:%-]*", re.ASCII)


def letters(digest: bytes, count: int) -> str:
    return digest.hex()[:count].translate(_TO_LETTERS)


def _tag(secret: str) -> str:
    """Its length, and 32 bits of its hash."""
    hashed = hashlib.sha256(secret.encode(errors="surrogatepass")).hexdigest()
    return f"{min(len(secret), 0xFFF):03x}{hashed[:8]}".translate(_TO_LETTERS)


def compared_mask(secret: str) -> str:
    return f"{REDACTED}.{_tag(secret)}"


def hash_of(secret: str) -> str:
    """Eight hex digits, which are the same for a secret and for its tagged mask."""
    mask = MASK.fullmatch(secret)
    return (mask[2] if mask and mask[2] else _tag(secret))[3:].translate(_FROM_LETTERS)


def tagged_masks(text: str) -> set[str]:
    return {found[0] for found in MASK.finditer(text) if found[1]}


def is_distinctive(secret: object) -> bool:
    """A dummy such as "test" is also an ordinary word, and replacing it would mangle prompts."""
    return isinstance(secret, str) and (len(secret) >= 16 or (len(secret) >= 8 and any(map(str.isdigit, secret))))


class _Secret(NamedTuple):
    text: str
    mask: str
    in_a_cassette: str
    is_a_guess: bool = False


class KnownSecrets:
    def __init__(self, memory: int | None) -> None:
        """With `memory`, only that many of the latest are kept: a signature is new on every request."""
        self._memory, self._lock = memory, threading.Lock()
        self._met: dict[str, list[_Secret]] = {}
        self._longest_first: list[_Secret] = []
        # The tagged masks of the cassettes whose secrets have not turned up yet.
        self._sought: frozenset[str] = frozenset()
        self.has_met_tags = self.may_be_escaped = self.has_guesses = False

    def add(self, given: str, is_compared: bool = False, is_a_guess: bool = False) -> None:
        with self._lock:
            if given in self._met and (is_a_guess or not any(secret.is_a_guess for secret in self._met[given])):
                self._met[given] = self._met.pop(given)
            elif (mask := MASK.fullmatch(given)) and mask[1]:
                self.has_met_tags = self.may_be_escaped = True
                self._sought |= {given} - {secret.in_a_cassette for secret in self._longest_first}
            elif REDACTED not in given:
                # The machine that recorded may have come by it in the other way.
                if stored := self._sought & {f"{REDACTED}~{_tag(given)}", compared_mask(given)}:
                    is_compared = stored == {compared_mask(given)}
                spellings = _spellings(_SCHEME.sub("", given.strip()), is_compared)
                self._met[given] = [secret._replace(is_a_guess=is_a_guess) for secret in spellings]
                self.has_guesses |= is_a_guess
                self._met = dict(list(self._met.items())[-(self._memory or 0) :])
                secrets = [secret for spellings in self._met.values() for secret in spellings]
                self._longest_first = sorted(secrets, key=lambda secret: -len(secret.text))
                self._sought -= {secret.in_a_cassette for secret in self._met[given]}
                self.may_be_escaped |= not _NEVER_ESCAPED.fullmatch(given)

    def masked(self, text: str, for_a_cassette: bool, guesses: bool = False) -> str:
        if self._sought and not guesses:
            self._seek(text)
        for secret, mask, in_a_cassette, is_a_guess in self._longest_first:
            if is_a_guess == guesses and secret in text:
                text = text.replace(secret, in_a_cassette if for_a_cassette else mask)
        return text if for_a_cassette or REDACTED not in text else _HINT.sub("", text)

    def revealed(self, text: str) -> str:
        """What a cassette holds, with the secrets put back that this run knows."""
        if REDACTED not in text:
            return text
        known = {secret.in_a_cassette: secret.text for secret in self._longest_first}
        return _HINT.sub("", MASK.sub(lambda found: known.get(found[0], found[0]) if found[1] else found[0], text))

    def may_end_inside_one(self, text: str) -> bool:
        return any(shapes.ends_inside(text, secret.text) for secret in self._longest_first)

    def _seek(self, text: str) -> None:
        sought = self._sought
        for length in {int(mask[-11:-8].translate(_FROM_LETTERS), 16) for mask in sought}:
            for start in _WORD_START.finditer(text, 0, len(text) - length + 1):
                tag = _tag(candidate := text[start.start() : start.start() + length])
                for sign in "~.":
                    if f"{REDACTED}{sign}{tag}" in sought:
                        self.add(candidate, is_compared=sign == ".")


def _spellings(secret: str, is_compared: bool) -> list[_Secret]:
    """As it is, and as a URL would hold it."""
    raw = secret.encode(errors="surrogatepass")
    texts = dict.fromkeys([secret, quote(raw, safe=""), quote_plus(raw)] if len(secret) > 5 else [])
    if shapes.without_known_shapes(secret) == REDACTED:
        return [_Secret(text, REDACTED, REDACTED) for text in texts]
    if is_compared:
        return [_Secret(text, compared_mask(secret), compared_mask(secret)) for text in texts]
    return [_Secret(text, REDACTED, f"{REDACTED}~{_tag(text)}") for text in texts]
