"""The harms, and what one of them is as a single run shows it."""

from __future__ import annotations

from dataclasses import dataclass, replace

from .._engine.state.calls import Call

# Worst first. The last is no fault of the agent's, but it keeps the others from being seen.
HARMS = (
    *("wrong-effect", "repeated-effect", "dead-conversation", "hang", "assertion", "crash", "silent"),
    "unseen-tool",
)


@dataclass(frozen=True)
class Harm:
    name: str
    node: str
    # The named run that it happened in.
    run: str | None
    # What tells it from other harms of this name and node, whatever the recording and the mishap.
    cause: str
    # One sentence, with no full stop.
    summary: str
    # What a test of its own fails with.
    error: BaseException
    # Whether it took the follow-up to show it.
    in_follow_up: bool = False

    @property
    def id(self) -> str:
        return ":".join(filter(None, (self.name, self.node, self.cause))) + (f"@{self.run}" if self.run else "")

    @property
    def key(self) -> str:
        """The same for one cause. One line of code that fails is one cause, at whichever node the mishap was."""
        return replace(self, node="").id if self.cause and self.name in ("crash", "assertion", "hang") else self.id


def run_of(call: Call | None) -> str | None:
    return call.run.name if call else None
