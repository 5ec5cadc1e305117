"""Secrets that can be told by their looks alone."""

from __future__ import annotations

import re

from .._wire.dialects import VOCABULARIES

REDACTED = "<redacted>"
_KEY_PREFIXES = [prefix for vocabulary in VOCABULARIES for prefix in vocabulary.key_prefixes]
# What follows each prefix. The lengths keep words, and the samples in manuals, from passing for keys.
_TOKENS = {
    ("sk-",): r"(?=[\w-]*\d)(?=[\w-]*[A-Za-z0-9]{20})[\w-]{32,}",
    ("sk_live_", "rk_live_", "sk_test_", "whsec_"): r"[A-Za-z0-9+/=]{16,}",
    ("ghp_", "gho_", "ghs_", "ghu_", "hf_", "npm_"): r"[A-Za-z0-9]{30,}",
    ("github_pat_", "glpat-", "xoxb-", "xoxp-", "xapp-", "ya29."): r"(?=[\w-]*\d)[\w-]{20,}",
    ("AIza",): r"[\w-]{35}(?![\w+-])",
    ("AKIA", "ASIA"): r"[A-Z0-9]{16}(?<!EXAMPLE)(?![\w+])",
    ("eyJ",): r"[\w-]{8,}\.eyJ[\w-]{8,}\.[\w-]{8,}",
}
# Where the secret comes after something that may stay: the start of that, its rest, and the secret.
_PLACES = [
    ("/bot", r"\d{5,}:", r"[\w-]{30,}"),
    ("/services/T", r"\w+/B\w+/", r"\w{20,}"),
    ("/api/webhooks/", r"\d+/", r"[\w-]{30,}"),
    ("Bearer ", "", r"(?=[\w.~+/-]*\d)[\w.~+/-]{19,}[\w+/-]=*"),
    ("://", r"[^\s/:@\"']*:", r"(?=[^\s/@]{16}|[^\s/@]*\d)(?![$<{])[^\s/@\"']{8,}(?=@[\w\[])"),
]
_PEM = r"-----BEGIN [A-Z ]*PRIVATE KEY[A-Z ]*-----[\w\s\\+/=:,-]{16,}?-----END [A-Z ]*-----"
# A mark that is quick to look for, the pattern, and its replacement.
_SHAPES = [
    *((prefix, rf"{re.escape(prefix)}[\w-]{{8,}}", REDACTED) for prefix in _KEY_PREFIXES),
    *(
        (prefix, rf"{re.escape(prefix)}(?<![A-Za-z0-9+]{re.escape(prefix)}){rest}", REDACTED)
        for prefixes, rest in _TOKENS.items()
        for prefix in prefixes
    ),
    *((mark, f"({re.escape(mark)}{rest}){secret}", rf"\g<1>{REDACTED}") for mark, rest, secret in _PLACES),
    ("-----BEGIN ", _PEM, REDACTED),
    ("arn:aws", r"(arn:aws[\w-]*:[\w-]+:[\w-]*:)\d{12}", r"\g<1>000000000000"),
]
_OPENINGS = [mark for mark, _, _ in _SHAPES]
_SHAPES += [
    (domain, rf"(?<![\w-])[\w-]+(?={re.escape(domain)})", "resource")
    for vocabulary in VOCABULARIES
    for domain in vocabulary.account_domains
]
_MARKS = [mark for mark, _, _ in _SHAPES]
# One character is found many times faster than a word, so each mark waits for the one that is rarest in a text.
_BY_RAREST: dict[str, list[str]] = {}
for _mark in _MARKS:
    _BY_RAREST.setdefault(min(_mark, key=lambda letter: ("JABz9_-/:" + letter).index(letter)), []).append(_mark)


def may_hold_one(text: str) -> bool:
    for letter in _BY_RAREST if len(text) > 14 else ():
        if letter in text and any(map(text.__contains__, _BY_RAREST[letter])):
            return True
    return False


def without_known_shapes(text: str) -> str:
    for mark, shape, replacement in _SHAPES:
        if mark in text:
            text = re.sub(shape, replacement, text)
    return text


def may_end_inside_one(text: str) -> bool:
    last_word = re.split(r"(?<!Bearer)\s", text[-4096:])[-1]
    in_a_pem = "-----BEGIN " in text and not re.search(r"-----END [A-Z ]*-----", text.rpartition("-----BEGIN ")[2])
    return in_a_pem or any(mark in last_word or ends_inside(text, mark) for mark in _OPENINGS)


def ends_inside(text: str, secret: str) -> bool:
    return any(text.endswith(secret[:length]) for length in range(1, min(len(secret), len(text) + 1)))
