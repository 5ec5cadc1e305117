"""What the commands say. Results go to standard output, and everything else to standard error."""

from __future__ import annotations

import sys
from collections.abc import Iterable


def write(lines: Iterable[str]) -> None:
    sys.stdout.writelines(f"{line}\n" for line in lines)


def tell(message: str) -> None:
    print(f"pytest-graphmind: {message}", file=sys.stderr, flush=True)
