"""Short forms of a name, for a file or for a reader."""

from __future__ import annotations

import hashlib


def short_hash(text: str, length: int = 8) -> str:
    return hashlib.sha256(text.encode(errors="backslashreplace")).hexdigest()[:length]


def without_file(test: str) -> str:
    return test.partition("::")[2] or test
