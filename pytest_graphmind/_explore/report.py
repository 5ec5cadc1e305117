"""What an exploration covered, and what it did not."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass

from .._base.diff import printable


@dataclass(frozen=True, repr=False)
class ExploreReport:
    """Print it for a summary."""

    # How often the scenario was called, the clean run included.
    runs: int
    # The number of runs in which each kind of mishap took effect.
    covered: Mapping[str, int]
    # How often each tool's body really ran.
    executions: Mapping[str, int]
    left_out: tuple[str, ...]
    # The number of runs in which an excused exception escaped the scenario.
    escapes: int

    def __repr__(self) -> str:
        covered = ", ".join(f"{kind}: {count}" for kind, count in self.covered.items())
        bodies = ", ".join(f"{name}: {count}" for name, count in self.executions.items())
        lines = [f"explored {self.runs} run{'s' * (self.runs != 1)}, and found nothing wrong"]
        lines += [f"  covered: {covered or 'only the clean run'}", f"  tool bodies run: {bodies or 'none'}"]
        if self.escapes:
            runs = f"{self.escapes} run{'s' * (self.escapes != 1)}"
            lines.append(
                f"  in {runs} what was planted escaped the scenario, and skipped any assertion not in a finally"
            )
        return "\n".join(map(printable, lines + [f"  left out: {line}" for line in self.left_out]))
