"""What an exploration found, what it covered, and what it did not."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass

from .._base.diff import count, printable
from .finding import Finding


@dataclass(frozen=True, repr=False)
class ExploreReport:
    """Print it for all of this in words."""

    # How often the scenario was called, the clean run included.
    runs: int
    # The number of runs in which each mishap took effect.
    covered: Mapping[str, int]
    # How often each tool's body really ran.
    executions: Mapping[str, int]
    left_out: tuple[str, ...]
    # The number of runs that an exception ended which was no harm.
    escapes: int
    # Worst first, the accepted ones too.
    findings: list[Finding]

    def __repr__(self) -> str:
        new = [finding for finding in self.findings if not finding.is_accepted]
        found = count(len(new), "fault") if new else "nothing new" if self.findings else "nothing wrong"
        covered = ", ".join(f"{kind}: {times}" for kind, times in self.covered.items())
        bodies = ", ".join(f"{name}: {times}" for name, times in self.executions.items())
        notes = [f"accepted: {finding.id}" for finding in self.findings if finding.is_accepted]
        notes += [f"covered: {covered or 'only the clean run'}", f"tool bodies run: {bodies or 'none'}"]
        if self.escapes:
            notes.append(f"an exception ended {count(self.escapes, 'run')} early, and skipped any plain assert")
        notes += [f"left out: {line}" for line in self.left_out]
        if new:
            notes.append(f"to live with a finding, pass its id or a glob: accept=[{new[-1].id!r}]")
        lines = [f"explored {count(self.runs, 'run')}, and found {found}", *(f"\n{finding}" for finding in new)]
        return "\n".join(lines + [""] * bool(new) + [f"  {printable(note)}" for note in notes])
