"""What the test did to take a run off its recording. Until then, all that was recorded is due."""

from __future__ import annotations

from ..playback.playback import Playback
from ..state.calls import Call
from ..state.journal import Journal
from ..state.steps import StepCall

# What else was under way at an abort is chance, so no recording can hold such a run to the rest of its calls.
ABORTED = "aborted"


def departures(journal: Journal, playback: Playback) -> set[str]:
    """In words that a cassette keeps, since a run that it was recorded with is not off it.

    A fault that a gate or the SDK retried away is none: the agent never learned of it.
    """
    found = {f"expected {name}" for name in journal.failures.expected}
    for call in list(journal.calls):
        if call.run.aborted.is_set():
            return {ABORTED}
        if call.injected:
            found.add(f"{call}: injected")
        elif "fault" in call.sources and call.status != "ok" and not _was_answered_later(call, playback):
            found.add(f"{call}: fault")
        elif (
            isinstance(call, StepCall) and "scripted" in call.sources and not playback.state.was_scripted(call.request)
        ):
            found.add(f"{call}: scripted")
    return found


def _was_answered_later(call: Call, playback: Playback) -> bool:
    return isinstance(call, StepCall) and not playback.branches.is_faulted(call.request)
